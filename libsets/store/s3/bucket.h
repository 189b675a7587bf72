/* A bucket, and what its files share: requests (request.c), listings (list.c), uploads (upload.c).
 */
#ifndef SETS_STORE_S3_BUCKET_H
#define SETS_STORE_S3_BUCKET_H

#include "store/net/xml.h"
#include "store/s3/sign.h"

struct sets_bucket {
	struct sets_store store;
	const char *name;

	pthread_mutex_t lock; /* of the rest */
	pthread_cond_t loaded;
	struct sets_s3_account account;
	bool loading, usable;
	char region[SETS_REGION_MAX]; /* where the service has said that the bucket is, or "" */
	int64_t failed_at;	      /* by sets_wall(), with `failure` */
	struct sets_call failure;
};

struct sets_s3_request {
	const char *method; /* NULL for GET */
	const char *key;
	const char *query;	/* as sets_s3_url() takes it, or NULL */
	const char *headers[2]; /* as sets_s3_sign() takes them, or NULL */
	struct sets_upload upload;
	const struct sets_get *get;
	/* If set, this takes the reply's XML, and the reply is returned at its end. */
	sets_xml_fn *each;
	void *arg;
	bool insistent; /* it is one step of several, so try it again here rather than fail them all
			 */
};

/* The reply, if it is a success; otherwise NULL, with what the service says as the cause. */
struct sets_transfer *sets_s3_send(struct sets_bucket *bucket, struct sets_call *call,
				   const struct sets_s3_request *request);
/* The same, for a reply of no further interest. */
int sets_s3_run(struct sets_bucket *bucket, struct sets_call *call,
		const struct sets_s3_request *request);

/* The object with exactly this key. */
int sets_s3_head(struct sets_bucket *bucket, struct sets_call *call, const char *key,
		 struct sets_stat *st);

enum sets_s3_depth {
	SETS_S3_FIRST,	  /* only whether there is any */
	SETS_S3_CHILDREN, /* as a directory's entries */
	SETS_S3_ALL,	  /* every key, as a file */
};

/*
 * Keys in the directory `path`, without that path; its own marker has the name "". Returns whether
 * there is any, or -1. `each` may be NULL.
 */
int sets_s3_list(struct sets_bucket *bucket, struct sets_call *call, const char *path,
		 const char *prefix, enum sets_s3_depth depth, sets_entry_fn *each, void *arg);

/* As the store's commit. */
int sets_s3_commit(struct sets_store *store, struct sets_call *call, const char *key,
		   const struct sets_change *change, struct sets_stat *st);

/* Have the service copy an object of this size. */
int sets_s3_copy(struct sets_bucket *bucket, struct sets_call *call, const char *from,
		 const char *to, int64_t size);

#endif
