/* Sending a signed request to the bucket's region, and what the service's errors mean. */
#include "config.h"

#include "store/s3/bucket.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ATTEMPTS 6
#define FIRST_PAUSE (100 * SETS_MS)
/* A credential_process that failed is not run again for each member of a set. */
#define FAILURE_KEPT (2 * SETS_SECOND)

#define CHECK_KEYS                                                                                 \
	"check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the profile in AWS_PROFILE"
#define RENEW "renew the credentials, and AWS_SESSION_TOKEN with them"

static const struct {
	const char *code;
	int error;
	bool transient, renew;
	const char *words;
} errors[] = {
	{"NoSuchBucket", ENXIO, false, false,
	 "there is no such bucket; check its name and AWS_ENDPOINT_URL, or create it"},
	{"InvalidBucketName", ENXIO, false, false, "no bucket can have this name"},
	{"InvalidAccessKeyId", EKEYREJECTED, false, true, "the access key is unknown; " CHECK_KEYS},
	{"SignatureDoesNotMatch", EKEYREJECTED, false, true,
	 "the secret key is wrong; " CHECK_KEYS},
	{"ExpiredToken", EKEYEXPIRED, false, true, "the session has expired; " RENEW},
	{"InvalidToken", EKEYREJECTED, false, true, "the session token is wrong; " RENEW},
	{"InvalidTokenId", EKEYREJECTED, false, true, "the session token is wrong; " RENEW},
	{"RequestTimeTooSkewed", EKEYREJECTED, false, false,
	 "this machine's clock is too far from the server's; set it"},
	{"InvalidObjectState", EACCES, false, false, "the object is archived; restore it first"},
	{"KeyTooLongError", ENAMETOOLONG, false, false, "the key is longer than 1,024 bytes"},
	{"EntityTooLarge", EFBIG, false, false, "the object is too large for the server"},
	{"NoSuchUpload", EIO, false, false, "the server has dropped the upload"},
	{"ConditionalRequestConflict", ESTALE, false, false, "someone else is writing it"},
	{"PreconditionFailed", ESTALE, false, false, "it has been changed by someone else"},
	{"RequestTimeout", EIO, true, false, "the server tired of waiting for the upload"},
	{"InternalError", EIO, true, false, "the server had an internal error"},
	{"SlowDown", EAGAIN, true, false, "the server asks for fewer requests"},
};

/* One attempt, and what the service said against it. */
struct exchange {
	struct sets_bucket *bucket;
	const struct sets_s3_request *request;
	bool succeeding, anonymous;
	char signed_for[SETS_REGION_MAX], region[SETS_REGION_MAX];
	char code[64], message[256];
};

/* With the lock, which it gives up meanwhile. */
static int load_account(struct sets_bucket *bucket, struct sets_call *call)
{
	struct sets_s3_account account;

	bucket->loading = true;
	pthread_mutex_unlock(&bucket->lock);
	int result = sets_s3_account_load(call, &account);
	pthread_mutex_lock(&bucket->lock);
	bucket->loading = false;
	pthread_cond_broadcast(&bucket->loaded);
	if (result) {
		sets_s3_account_free(&account);
		bucket->failed_at =
			call->error == ECANCELED || call->error == ETIMEDOUT ? 0 : sets_wall();
		sets_fail_as(&bucket->failure, call);
		return -1;
	}
	sets_s3_account_free(&bucket->account);
	bucket->account = account;
	bucket->usable = true;
	return 0;
}

/* With the lock. */
static int need_account(struct sets_bucket *bucket, struct sets_call *call)
{
	while (!bucket->usable ||
	       (bucket->account.renew_at && sets_wall() >= bucket->account.renew_at)) {
		if (call->fresh_after <= bucket->failed_at &&
		    sets_wall() - bucket->failed_at < FAILURE_KEPT)
			return sets_fail_as(call, &bucket->failure);
		if (!bucket->loading)
			return load_account(bucket, call);
		if (sets_call_wait(call, &bucket->loaded, &bucket->lock))
			return -1;
	}
	return 0;
}

static int prepare(struct sets_call *call, struct sets_transfer *transfer,
		   const struct sets_http *http)
{
	struct exchange *exchange = http->arg;
	struct sets_bucket *bucket = exchange->bucket;
	CURL *handle = sets_transfer_handle(transfer);
	struct sets_buf lines = {0};

	pthread_mutex_lock(&bucket->lock);
	struct sets_s3_account account = bucket->account;
	memcpy(account.region, exchange->signed_for, SETS_REGION_MAX);
	exchange->anonymous = !account.key;
	if (account.key)
		sets_s3_sign(&account, http, (time_t)(sets_wall() / SETS_SECOND), &lines);
	if (account.authorities)
		curl_easy_setopt(handle, CURLOPT_CAINFO, account.authorities);
	pthread_mutex_unlock(&bucket->lock);

	curl_easy_setopt(handle, CURLOPT_NETRC, (long)CURL_NETRC_IGNORED);
	for (size_t at = 0; !lines.failed && at < lines.length; at += strlen(lines.data + at) + 1)
		sets_transfer_add_header(transfer, lines.data + at);
	bool failed = lines.failed;
	sets_buf_free(&lines);
	return failed ? sets_fail_errno(call, ENOMEM) : 0;
}

static struct sets_transfer *transmit(struct exchange *exchange, struct sets_call *call)
{
	const struct sets_s3_request *request = exchange->request;
	struct sets_bucket *bucket = exchange->bucket;
	char *url = NULL;

	pthread_mutex_lock(&bucket->lock);
	if (!need_account(bucket, call)) {
		if (*bucket->region)
			memcpy(bucket->account.region, bucket->region, SETS_REGION_MAX);
		memcpy(exchange->signed_for, bucket->account.region, SETS_REGION_MAX);
		url = sets_s3_url(&bucket->account, bucket->name, request->key, request->query);
		if (!url)
			sets_fail_errno(call, ENOMEM);
	}
	pthread_mutex_unlock(&bucket->lock);
	if (!url)
		return NULL;

	bool bodiless = !request->upload.file && request->method && *request->method == 'P';
	struct sets_http http = {.method = request->method,
				 .url = url,
				 .headers = {request->headers[0], request->headers[1],
					     bodiless ? "Content-Length: 0" : NULL},
				 .upload = request->upload,
				 .prepare = prepare,
				 .arg = exchange};
	struct sets_transfer *reply = request->get ? sets_http_get(call, &http, request->get)
						   : sets_http_send(call, &http);
	free(url);
	return reply;
}

/* An error may come with status 200, after a long copy. */
static int take_element(struct sets_call *call, const char *path, const char *text, void *arg)
{
	struct exchange *exchange = arg;

	if (!strcmp(path, "/Error/Code"))
		snprintf(exchange->code, sizeof(exchange->code), "%s", text);
	else if (!strcmp(path, "/Error/Message"))
		snprintf(exchange->message, sizeof(exchange->message), "%s", text);
	else if (!strcmp(path, "/Error/Region"))
		sets_s3_set_region(exchange->region, text);
	else if (exchange->succeeding)
		return exchange->request->each(call, path, text, exchange->request->arg);
	return 0;
}

static void fail_as_told(struct exchange *exchange, struct sets_call *call,
			 const struct sets_transfer *reply)
{
	long status = sets_transfer_status(reply);
	size_t row = 0;

	while (row < SETS_COUNT(errors) && strcmp(errors[row].code, exchange->code))
		row++;
	sets_http_fail(call, reply);
	if (row < SETS_COUNT(errors)) {
		sets_fail(call, errors[row].error, "%s (%s)", errors[row].words, exchange->code);
		call->transient = errors[row].transient;
		pthread_mutex_lock(&exchange->bucket->lock);
		exchange->bucket->usable &= !errors[row].renew;
		pthread_mutex_unlock(&exchange->bucket->lock);
	} else if (status == 404) {
		sets_fail_errno(call, ENOENT);
	} else if (status == 403 || status == 401) {
		sets_fail(call, EACCES, "access is denied%s",
			  exchange->anonymous
				  ? ", and no credentials were found; set AWS_ACCESS_KEY_ID and "
				    "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
				  : " to these credentials; check AWS_PROFILE and the bucket's "
				    "policy");
	} else if (status / 100 == 3) {
		sets_fail(call, EPROTO,
			  "the server redirects elsewhere; check AWS_REGION and AWS_ENDPOINT_URL");
	} else if (*exchange->code && !call->transient) {
		sets_fail(call, call->error, "the server answered %s: %s", exchange->code,
			  exchange->message);
		sets_remote_make_printable(call->cause);
	}
}

static struct sets_transfer *send_once(struct exchange *exchange, struct sets_call *call)
{
	const struct sets_s3_request *request = exchange->request;
	struct sets_transfer *reply = transmit(exchange, call);

	if (!reply)
		return NULL;
	long status = sets_transfer_status(reply);
	const char *region = sets_transfer_header(reply, "x-amz-bucket-region");
	exchange->succeeding = status / 100 == 2 || (status == 304 && request->get);
	if (exchange->succeeding && !request->each) {
		/* An object is the bytes that were stored, whatever it was labelled with. */
		sets_transfer_hide_header(reply, "Content-Encoding");
		return reply;
	}

	int result = sets_xml_read(call, reply, exchange->succeeding ? NULL : "Error", take_element,
				   exchange);
	if (exchange->succeeding && !result && !*exchange->code)
		return reply;
	if (!exchange->succeeding && region)
		sets_s3_set_region(exchange->region, region);
	if (status != 400 && status / 100 != 3)
		*exchange->region = '\0';
	if (!exchange->succeeding || !result)
		fail_as_told(exchange, call, reply);
	sets_transfer_free(reply);
	return NULL;
}

struct sets_transfer *sets_s3_send(struct sets_bucket *bucket, struct sets_call *call,
				   const struct sets_s3_request *request)
{
	for (unsigned attempt = 1;; attempt++) {
		struct exchange exchange = {.bucket = bucket, .request = request};
		struct sets_transfer *reply = send_once(&exchange, call);

		if (reply || attempt == ATTEMPTS)
			return reply;
		/* A redirect gives only the region: its address is never followed. */
		if (*exchange.region && strcmp(exchange.region, exchange.signed_for)) {
			pthread_mutex_lock(&bucket->lock);
			memcpy(bucket->region, exchange.region, SETS_REGION_MAX);
			pthread_mutex_unlock(&bucket->lock);
		} else if (!request->insistent || !call->transient ||
			   sets_call_sleep(call, FIRST_PAUSE << (attempt - 1))) {
			return NULL;
		}
	}
}

int sets_s3_run(struct sets_bucket *bucket, struct sets_call *call,
		const struct sets_s3_request *request)
{
	struct sets_transfer *reply = sets_s3_send(bucket, call, request);

	sets_transfer_free(reply);
	return reply ? 0 : -1;
}

int sets_s3_head(struct sets_bucket *bucket, struct sets_call *call, const char *key,
		 struct sets_stat *st)
{
	struct sets_transfer *reply =
		sets_s3_send(bucket, call, &(struct sets_s3_request){.method = "HEAD", .key = key});

	if (!reply)
		return -1;
	sets_http_describe(reply, st);
	sets_http_version(st, sets_transfer_header(reply, "ETag"), SETS_NO_TIME);
	sets_transfer_free(reply);
	return 0;
}
