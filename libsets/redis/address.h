/* The value of SETS_REDIS, taken apart. */
#ifndef SETS_REDIS_ADDRESS_H
#define SETS_REDIS_ADDRESS_H

#include "base/call.h"

struct sets_redis_address {
	char name[300]; /* as it may be printed */
	char host[256], port[8];
	char path[108]; /* of a Unix socket, or empty */
	char user[256], password[1024];
	int64_t database;
};

/*
 * Take away the blanks, line ends and pair of quotes that a file of variables or secrets may leave
 * around a value.
 */
void sets_setting_trim(char *text);

int sets_redis_parse(struct sets_call *call, const char *text, struct sets_redis_address *address);

#endif
