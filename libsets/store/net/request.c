/* Sending a request, following its redirects, and what a status means. */
#include "config.h"

#include "store/net/request.h"

#include "base/value.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define REDIRECTS_MAX 20
/* A longer body waits a round trip to hear that the server wants it. */
#define WORTH_ASKING (1 << 20)

static const struct {
	long status;
	const char *name;
	int error;
	bool transient;
} statuses[] = {
	{400, "Bad Request", EINVAL, false},
	{401, "Unauthorized; put a login for this host in ~/.netrc, or correct it", EACCES, false},
	{403, "Forbidden", EACCES, false},
	{404, "Not Found", ENOENT, false},
	{405, "Method Not Allowed", EPERM, false},
	{407, "Proxy Authentication Required", EACCES, false},
	{408, "Request Timeout", EIO, true},
	{409, "Conflict", EIO, false},
	{410, "Gone", ENOENT, false},
	{412, "Precondition Failed", ESTALE, false},
	{413, "Content Too Large", EFBIG, false},
	{414, "URI Too Long", ENAMETOOLONG, false},
	{423, "Locked", EBUSY, false},
	{429, "Too Many Requests", EAGAIN, true},
	{500, "Internal Server Error", EIO, true},
	{501, "Not Implemented", ENOTSUP, false},
	{502, "Bad Gateway", EIO, true},
	{503, "Service Unavailable", EAGAIN, true},
	{504, "Gateway Timeout", EIO, true},
	{507, "Insufficient Storage", ENOSPC, false},
};

static int64_t asked_delay(const struct sets_transfer *reply)
{
	const char *text = sets_transfer_header(reply, "Retry-After");
	int64_t seconds;

	if (!text)
		return 0;
	if (sets_parse_number(text, 0, INT32_MAX, &seconds))
		seconds = curl_getdate(text, NULL) - time(NULL);
	return seconds > 0 && seconds <= INT32_MAX ? seconds * SETS_SECOND : 0;
}

int sets_http_fail(struct sets_call *call, const struct sets_transfer *reply)
{
	long status = sets_transfer_status(reply);

	for (size_t i = 0; i < SETS_COUNT(statuses); i++) {
		if (statuses[i].status != status)
			continue;
		if (statuses[i].error == ENOENT)
			return sets_fail(call, ENOENT, "%s (%ld %s)", strerror(ENOENT), status,
					 statuses[i].name);
		sets_fail(call, statuses[i].error, "the server answered %ld %s", status,
			  statuses[i].name);
		call->transient = statuses[i].transient;
		call->retry_after = asked_delay(reply);
		return -1;
	}
	return sets_fail(call, EIO, "the server answered with status %ld", status);
}

static struct sets_transfer *send_once(struct sets_call *call, const struct sets_http *request,
				       long authentication)
{
	struct sets_transfer *transfer = sets_transfer_new(call, request->url);

	if (!transfer)
		return NULL;
	CURL *handle = sets_transfer_handle(transfer);
	for (size_t i = 0; i < SETS_HEADERS_MAX; i++)
		if (request->headers[i])
			sets_transfer_add_header(transfer, request->headers[i]);
	if (request->user && *request->user)
		sets_transfer_set_user(transfer, request->user);
	if (request->upload.file)
		sets_transfer_set_upload(transfer, &request->upload);
	if (request->upload.length >= 0 && request->upload.length < WORTH_ASKING)
		sets_transfer_add_header(transfer, "Expect:");
	curl_easy_setopt(handle, CURLOPT_HTTPAUTH, authentication);
	if (request->method && !strcmp(request->method, "HEAD"))
		curl_easy_setopt(handle, CURLOPT_NOBODY, 1L);
	else
		curl_easy_setopt(handle, CURLOPT_CUSTOMREQUEST, request->method);
	if ((!request->prepare || !request->prepare(call, transfer, request)) &&
	    !sets_transfer_start(transfer, call))
		return transfer;
	sets_transfer_free(transfer);
	return NULL;
}

/* Basic goes unasked, as with curl, which saves a round trip. Other kinds need the challenge. */
static struct sets_transfer *send_authenticated(struct sets_call *call,
						const struct sets_http *request)
{
	struct sets_transfer *reply = send_once(call, request, (long)CURLAUTH_BASIC);
	const char *challenge = reply ? sets_transfer_header(reply, "WWW-Authenticate") : NULL;

	if (!challenge || sets_transfer_status(reply) != 401 ||
	    !(strcasestr(challenge, "Digest") || strcasestr(challenge, "NTLM")))
		return reply;
	sets_transfer_free(reply);
	return send_once(call, request, (long)(CURLAUTH_DIGEST | CURLAUTH_NTLM));
}

static const char *redirection(const struct sets_http *request, const struct sets_transfer *reply)
{
	long status = sets_transfer_status(reply);
	bool reads = !request->method || !strcmp(request->method, "HEAD");

	if (request->prepare || !(status == 301 || status == 302 || (status == 303 && reads) ||
				  status == 307 || status == 308))
		return NULL;
	return sets_transfer_header(reply, "Location");
}

/* The new URL, for curl_free(). The user is dropped unless it has the first URL's origin. */
static char *redirect(struct sets_call *call, const struct sets_http *first, struct sets_http *next,
		      const char *location)
{
	CURLU *origin = sets_http_resolve(first->url, ""),
	      *target = sets_http_resolve(next->url, location);
	char *url = NULL;

	if (origin && target) {
		next->user = sets_http_same_origin(origin, target) ? first->user : NULL;
		curl_url_set(target, CURLUPART_USER, NULL, 0);
		curl_url_set(target, CURLUPART_PASSWORD, NULL, 0);
		curl_url_get(target, CURLUPART_URL, &url, 0);
	}
	curl_url_cleanup(origin);
	curl_url_cleanup(target);
	if (!url) {
		sets_fail(call, EPROTO,
			  "the server redirects to something that is not an HTTP address");
	} else if (!strncmp(next->url, "https:", 6) && strncmp(url, "https:", 6)) {
		sets_fail(call, EPROTO, "the server redirects from HTTPS to unprotected HTTP");
		curl_free(url);
		url = NULL;
	}
	return url;
}

struct sets_transfer *sets_http_send(struct sets_call *call, const struct sets_http *request)
{
	struct sets_http next = *request;
	struct sets_transfer *reply = send_authenticated(call, request);
	const char *location;

	for (int count = 0; reply && (location = redirection(request, reply)); count++) {
		const void *note;
		char *url = NULL;

		next.url = sets_transfer_url(reply);
		if (count == REDIRECTS_MAX)
			sets_fail(call, EPROTO, "more than %d redirects", REDIRECTS_MAX);
		else
			url = redirect(call, request, &next, location);
		/* The rest of its note is already on the way, and taking it keeps the connection.
		 */
		for (int piece = 0; url && piece < 2; piece++)
			sets_transfer_read(reply, call, &note);
		sets_transfer_free(reply);
		next.url = url;
		reply = url ? send_authenticated(call, &next) : NULL;
		curl_free(url);
	}
	return reply;
}
