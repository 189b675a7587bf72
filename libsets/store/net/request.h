/* HTTP requests, for every store that speaks it. */
#ifndef SETS_STORE_NET_REQUEST_H
#define SETS_STORE_NET_REQUEST_H

#include "store/net/transfer.h"
#include "store/remote.h"

#define SETS_HEADERS_MAX 12

struct sets_http {
	const char *method; /* NULL for GET */
	const char *url;
	const char *user; /* user[:password], escaped; sent only to url's own origin */
	const char *headers[SETS_HEADERS_MAX]; /* whole lines; NULLs are passed over */
	struct sets_upload upload;
	/*
	 * Optional: the last word on each transfer, as to sign it. If it is set, redirects are not
	 * followed, since they would carry what it adds to another origin.
	 */
	int (*prepare)(struct sets_call *call, struct sets_transfer *transfer,
		       const struct sets_http *request);
	void *arg;
};

/*
 * Send it, and wait for the reply to begin, whatever its status. Redirects are followed, but only
 * to HTTP and HTTPS, and not from HTTPS to HTTP.
 */
struct sets_transfer *sets_http_send(struct sets_call *call, const struct sets_http *request);

/* Fail with what the reply's status means. */
int sets_http_fail(struct sets_call *call, const struct sets_transfer *reply);

/* What a 200 or 206 says of the whole file. Its size is unknown if the body needs decoding. */
void sets_http_describe(const struct sets_transfer *reply, struct sets_stat *st);

/* An HTTP date, which may be NULL; or SETS_NO_TIME. */
int64_t sets_http_time(const char *text);

/* When the reply was made, by the server's clock if it says. */
int64_t sets_http_now(const struct sets_transfer *reply);

/* The entity tag, with its quotes, in a version that sets_http_describe() made; or NULL. */
const char *sets_http_tag(const char *version);

/* The version of a file with this size, tag (or NULL) and time, as the server saw it at `now`. */
void sets_http_version(struct sets_stat *st, const char *tag, int64_t now);

/* Send a GET for what `get` asks. If the reply is 2xx or 304, it suits sets_http_deliver(). */
struct sets_transfer *sets_http_get(struct sets_call *call, const struct sets_http *request,
				    const struct sets_get *get);

/* Pass such a reply to get's functions, or fail with its status. */
int sets_http_deliver(struct sets_call *call, struct sets_transfer *reply, struct sets_get *get);

/* A reply's body, decoded. Zero it, set `reply`, and end with sets_http_body_end(). */
struct sets_http_body {
	struct sets_transfer *reply;
	struct sets_inflater *inflater;
	const char *rest;
	size_t left;
};

/* Up to `most` of the next bytes, which last until the next call; 0 at the true end. */
ssize_t sets_http_body_read(struct sets_http_body *body, struct sets_call *call, const void **bytes,
			    size_t most);
void sets_http_body_end(struct sets_http_body *body);

/* The URL of a path in a store, with `suffix` after the path; a new string, or NULL. */
char *sets_http_url(struct sets_call *call, const char *scheme, const struct sets_address *address,
		    const char *path, const char *suffix);

/* A reference resolved against a URL, if that gives an HTTP(S) one; free it with
 * curl_url_cleanup(). */
CURLU *sets_http_resolve(const char *base, const char *reference);

/* Whether two URLs have one scheme, host and port. */
bool sets_http_same_origin(CURLU *one, CURLU *other);

#endif
