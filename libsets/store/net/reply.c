/* A file as HTTP sends it: its version, its ranges and its encoding. */
#include "config.h"

#include "store/net/request.h"

#include "base/map.h"
#include "base/value.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#define ZLIB_CONST
#include <zlib.h>

#define TAG_MAX 100

struct sets_inflater {
	z_stream stream;
	bool ended; /* the last member is whole */
	unsigned char out[128 << 10];
};

/* A gzip file that is labelled as gzip-encoded is wanted as it is. */
static bool is_named_gzip(const char *url)
{
	static const char *const suffixes[] = {".gz", ".tgz", ".svgz"};
	size_t end = strcspn(url, "?");

	for (size_t i = 0; i < SETS_COUNT(suffixes); i++) {
		size_t length = strlen(suffixes[i]);

		if (end > length && !strncasecmp(url + end - length, suffixes[i], length))
			return true;
	}
	return false;
}

/* No encoding is asked for. Of those sent anyway, any but these is passed on, as curl does. */
static bool is_encoded(const struct sets_transfer *reply)
{
	const char *encoding = sets_transfer_header(reply, "Content-Encoding");

	return encoding && (!strcasecmp(encoding, "deflate") ||
			    ((!strcasecmp(encoding, "gzip") || !strcasecmp(encoding, "x-gzip")) &&
			     !is_named_gzip(sets_transfer_url(reply))));
}

int64_t sets_http_time(const char *text)
{
	time_t time = text ? curl_getdate(text, NULL) : -1;

	return time < 0 || time > INT64_MAX / SETS_SECOND ? SETS_NO_TIME : time * SETS_SECOND;
}

int64_t sets_http_now(const struct sets_transfer *reply)
{
	int64_t now = sets_http_time(sets_transfer_header(reply, "Date"));

	return now != SETS_NO_TIME ? now : sets_wall() / SETS_SECOND * SETS_SECOND;
}

/* "bytes FIRST-LAST/SIZE", where a star may stand for the range or the size. */
static void parse_range(const struct sets_transfer *reply, int64_t *first, int64_t *size)
{
	const char *text = sets_transfer_header(reply, "Content-Range");
	const char *slash = text ? strchr(text, '/') : NULL;
	char *end;

	*first = *size = SETS_NO_SIZE;
	if (!slash || strncasecmp(text, "bytes", 5) || !text[5])
		return;
	int64_t number = strtoll(text + 6, &end, 10);
	if (end > text + 6 && *end == '-')
		*first = number;
	sets_parse_number(slash + 1, 0, INT64_MAX, size);
}

void sets_http_version(struct sets_stat *st, const char *tag, int64_t now)
{
	/* Most servers make their tags from the time in seconds, too. */
	bool unsettled = st->mtime != SETS_NO_TIME && now != SETS_NO_TIME && st->mtime >= now &&
			 st->mtime - now <= 2 * SETS_SECOND;
	char *out = st->version;
	size_t size = sizeof(st->version) - 1;

	*out = '\0';
	if (unsettled)
		*out++ = SETS_UNSETTLED;
	if (tag && !strncmp(tag, "W/", 2))
		tag = st->mtime == SETS_NO_TIME ? NULL : tag + 2;
	if (tag && strlen(tag) <= TAG_MAX)
		snprintf(out, size, "%" PRId64 " E%s", st->size, tag);
	else if (tag)
		snprintf(out, size, "%" PRId64 " H%" PRIx64, st->size, sets_hash(tag, strlen(tag)));
	else if (st->mtime != SETS_NO_TIME)
		snprintf(out, size, "%" PRId64 " T%" PRId64, st->size, st->mtime / SETS_SECOND);
}

const char *sets_http_tag(const char *version)
{
	const char *space = version ? strchr(version, ' ') : NULL;

	return space && space[1] == 'E' ? space + 2 : NULL;
}

void sets_http_describe(const struct sets_transfer *reply, struct sets_stat *st)
{
	const char *length = sets_transfer_header(reply, "Content-Length");
	int64_t first;

	sets_stat_init(st, S_IFREG);
	if (sets_transfer_status(reply) == 206)
		parse_range(reply, &first, &st->size);
	else if (length && !sets_transfer_header(reply, "Transfer-Encoding"))
		sets_parse_number(length, 0, INT64_MAX, &st->size);
	if (is_encoded(reply))
		st->size = SETS_NO_SIZE;
	st->mtime = sets_http_time(sets_transfer_header(reply, "Last-Modified"));
	sets_http_version(st, sets_transfer_header(reply, "ETag"), sets_http_now(reply));
}

/* A part of a file is of use only if it can be placed, and its fellows told from another version's.
 */
static bool is_usable_part(const struct sets_transfer *reply, const struct sets_get *get)
{
	struct sets_stat st;
	int64_t first, size;

	sets_http_describe(reply, &st);
	parse_range(reply, &first, &size);
	return get->length != SETS_NO_SIZE && first == get->offset && st.size != SETS_NO_SIZE &&
	       (*st.version || (!first && size <= get->length));
}

struct sets_transfer *sets_http_get(struct sets_call *call, const struct sets_http *plain,
				    const struct sets_get *get)
{
	char range[64], unless[TAG_MAX + 32];
	const char *tag = sets_http_tag(get->unless);
	struct sets_http request = *plain;

	snprintf(range, sizeof(range), "Range: bytes=%" PRId64 "-%" PRId64, get->offset,
		 get->offset + get->length - 1);
	snprintf(unless, sizeof(unless), "If-None-Match: %s", tag ? tag : "");
	request.headers[SETS_HEADERS_MAX - 2] = get->length == SETS_NO_SIZE ? NULL : range;
	request.headers[SETS_HEADERS_MAX - 1] = tag ? unless : NULL;

	struct sets_transfer *reply = sets_http_send(call, &request);
	long status = reply ? sets_transfer_status(reply) : 0;
	if (status != 416 && (status != 206 || is_usable_part(reply, get)))
		return reply;
	sets_transfer_free(reply);
	return sets_http_send(call, plain);
}

int sets_http_deliver(struct sets_call *call, struct sets_transfer *reply, struct sets_get *get)
{
	long status = sets_transfer_status(reply);
	struct sets_answer answer = {.unchanged = status == 304 && get->unless,
				     .ranged = status == 206};
	struct sets_http_body body = {.reply = reply};
	const void *bytes;

	if (answer.unchanged)
		return get->answered(get, call, &answer);
	if (status / 100 != 2)
		return sets_http_fail(call, reply);
	if (answer.ranged && !is_usable_part(reply, get))
		return sets_fail(call, EPROTO, "the server sent a range that was not asked for");
	sets_http_describe(reply, &answer.stat);
	ssize_t got = get->answered(get, call, &answer) ? -1 : 1;
	while (got > 0) {
		got = sets_http_body_read(&body, call, &bytes, SIZE_MAX);
		if (got > 0 && get->data(get, call, bytes, (size_t)got))
			got = -1;
	}
	sets_http_body_end(&body);
	return (int)got;
}

static ssize_t read_inflated(struct sets_http_body *body, struct sets_call *call,
			     const void **bytes)
{
	struct sets_inflater *inflater = body->inflater;
	z_stream *stream = &inflater->stream;

	/* Output that did not fit last time may be waiting with no input left. */
	bool pending = !stream->avail_out && stream->next_out && !inflater->ended;
	stream->next_out = inflater->out;
	stream->avail_out = sizeof(inflater->out);
	for (; stream->avail_out == sizeof(inflater->out); pending = false) {
		if (!stream->avail_in && !pending) {
			ssize_t got = sets_transfer_read(body->reply, call, bytes);

			if (!got && !inflater->ended)
				return sets_fail_for_now(call, EIO,
							 "the server's gzip stream is cut short");
			if (got <= 0)
				return got;
			stream->next_in = *bytes;
			stream->avail_in = (uInt)got;
		}
		if (inflater->ended)
			inflateReset(stream);
		int status = inflate(stream, Z_NO_FLUSH);
		inflater->ended = status == Z_STREAM_END;
		if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
			return sets_fail(call, EIO, "the server's gzip stream is corrupt");
	}
	*bytes = inflater->out;
	return (ssize_t)(sizeof(inflater->out) - stream->avail_out);
}

static ssize_t read_decoded(struct sets_http_body *body, struct sets_call *call, const void **bytes)
{
	if (!body->inflater && !is_encoded(body->reply))
		return sets_transfer_read(body->reply, call, bytes);
	if (!body->inflater) {
		body->inflater = calloc(1, sizeof(*body->inflater));
		if (!body->inflater || inflateInit2(&body->inflater->stream, MAX_WBITS + 32))
			return sets_fail_errno(call, ENOMEM);
		body->inflater->ended = true;
	}
	return read_inflated(body, call, bytes);
}

ssize_t sets_http_body_read(struct sets_http_body *body, struct sets_call *call, const void **bytes,
			    size_t most)
{
	if (!body->left) {
		const void *piece = NULL;
		ssize_t got = read_decoded(body, call, &piece);

		if (got <= 0)
			return got;
		body->rest = piece;
		body->left = (size_t)got;
	}
	size_t length = body->left < most ? body->left : most;
	*bytes = body->rest;
	body->rest += length;
	body->left -= length;
	return (ssize_t)length;
}

void sets_http_body_end(struct sets_http_body *body)
{
	if (body->inflater)
		inflateEnd(&body->inflater->stream);
	free(body->inflater);
	body->inflater = NULL;
}
