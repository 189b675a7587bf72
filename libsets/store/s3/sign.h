/* An S3 request's address, and its signature (AWS Signature Version 4). */
#ifndef SETS_STORE_S3_SIGN_H
#define SETS_STORE_S3_SIGN_H

#include "store/net/request.h"
#include "store/s3/account.h"

/* Append text as the signature wants it escaped, leaving the bytes in `kept`. */
void sets_s3_escape(struct sets_buf *out, const char *text, const char *kept);

/* A new string, or NULL. The query is escaped and sorted, and each name in it has an = sign. */
char *sets_s3_url(const struct sets_s3_account *account, const char *bucket, const char *key,
		  const char *query);

/*
 * Append the header lines that sign a request at this time, each with its NUL. The request's own
 * headers that start with "x-amz-" are signed: they are "x-amz-copy-…", in order, with no blank
 * after the colon. The body is not signed.
 */
void sets_s3_sign(const struct sets_s3_account *account, const struct sets_http *request,
		  time_t now, struct sets_buf *lines);

#endif
