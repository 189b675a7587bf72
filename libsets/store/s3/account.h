/* What the asker's variables and AWS files say: where the service is, and who is asking. */
#ifndef SETS_STORE_S3_ACCOUNT_H
#define SETS_STORE_S3_ACCOUNT_H

#include "store/remote.h"

#define SETS_REGION_MAX 64

/* Each string is its own, or NULL. With no key, requests are anonymous. */
struct sets_s3_account {
	char *endpoint; /* scheme://host[:port][/path], with no slash at the end; NULL for Amazon's
			 */
	char *authorities;
	bool virtual_hosts; /* the endpoint wants the bucket in its host name */
	char region[SETS_REGION_MAX];
	char *key, *secret, *token;
	int64_t renew_at; /* by sets_wall(); 0 for never */
};

/* This may run the profile's credential_process. Free the account after a failure too. */
int sets_s3_account_load(struct sets_call *call, struct sets_s3_account *account);
void sets_s3_account_free(struct sets_s3_account *account);

void sets_s3_identify(const struct sets_call *call, struct sets_buf *identity);

/* Copy a region's name, if it is one: it will stand in a host name. */
bool sets_s3_set_region(char region[SETS_REGION_MAX], const char *name);

/* An ISO 8601 time, to the second; or SETS_NO_TIME. */
int64_t sets_s3_time(const char *text);

#endif
