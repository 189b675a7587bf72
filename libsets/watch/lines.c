#include "config.h"

#include "watch/lines.h"

#include "base/call.h"

#include <errno.h>
#include <openssl/evp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define READ_SIZE 65536
#define BOM "\xef\xbb\xbf"

static const char *const op_names[SETS_WATCH_OPS] = {"open",   "read",	 "write",   "lseek",
						     "close",  "stat",	 "readdir", "truncate",
						     "rename", "unlink", "change"};

const char *sets_lines_op_name(unsigned op)
{
	return op_names[sets_watch_index(op)];
}

unsigned sets_lines_op(const char *name, size_t length)
{
	for (unsigned i = 0; i < SETS_WATCH_OPS; i++)
		if (strlen(op_names[i]) == length && !strncasecmp(op_names[i], name, length))
			return 1U << i;
	return 0;
}

struct twin {
	char key[32];
};

static struct twin twin_of(const char *key)
{
	struct twin twin;

	snprintf(twin.key, sizeof(twin.key), "%s_base64", key);
	return twin;
}

static void put_base64(json_t *object, const char *key, const void *bytes, size_t length)
{
	char *text = malloc(length / 3 * 4 + 5);

	if (text) {
		EVP_EncodeBlock((unsigned char *)text, bytes, (int)length);
		json_object_set_new(object, twin_of(key).key, json_string_nocheck(text));
	}
	free(text);
}

void sets_lines_put_text(json_t *object, const char *key, const char *text)
{
	struct sets_buf likeness = {0};

	if (!json_object_set_new(object, key, json_string(text)))
		return;
	for (const char *at = text; *at; at++) {
		if (*at & 0x80)
			sets_buf_puts(&likeness, "\xef\xbf\xbd");
		else
			sets_buf_add(&likeness, at, 1);
	}
	json_object_set_new(object, key, json_string(likeness.data));
	put_base64(object, key, text, strlen(text));
	sets_buf_free(&likeness);
}

void sets_lines_put_data(json_t *object, const void *bytes, size_t length, bool readable)
{
	if (readable && !memchr(bytes, '\0', length))
		json_object_set_new(object, "data", json_stringn(bytes, length));
	put_base64(object, "data", bytes, length);
}

int sets_lines_get(const json_t *object, const char *key, struct sets_buf *out)
{
	const json_t *coded = json_object_get(object, twin_of(key).key);
	const json_t *value = coded ? coded : json_object_get(object, key);
	const char *text = json_string_value(value);
	size_t length = json_string_length(value);

	if (!text)
		return value ? -1 : 0;
	if (!coded) {
		sets_buf_add(out, text, length);
		return out->failed ? -1 : 1;
	}
	EVP_ENCODE_CTX *decoder = EVP_ENCODE_CTX_new();
	unsigned char *room = (unsigned char *)sets_buf_room(out, length + 4);
	int first = 0, last = 0;

	if (decoder)
		EVP_DecodeInit(decoder);
	/* OpenSSL takes a dash for the end. */
	bool good = decoder && room && !memchr(text, '-', length) &&
		    EVP_DecodeUpdate(decoder, room, &first, (const unsigned char *)text,
				     (int)length) >= 0 &&
		    EVP_DecodeFinal(decoder, room + first, &last) >= 0;
	EVP_ENCODE_CTX_free(decoder);
	if (!good)
		return -1;
	out->length += (size_t)first + (size_t)last;
	out->data[out->length] = '\0';
	return 1;
}

static int add_piece(const char *piece, size_t length, void *out)
{
	sets_buf_add(out, piece, length);
	return 0;
}

void sets_lines_add(struct sets_buf *out, json_t *object)
{
	out->failed |= json_dump_callback(object, add_piece, out, JSON_COMPACT) != 0;
	sets_buf_add(out, "\n", 1);
	json_decref(object);
}

static bool read_more(struct sets_lines *lines, int64_t deadline)
{
	char *room = sets_buf_room(&lines->buf, READ_SIZE);
	int64_t left = (deadline - sets_now()) / SETS_MS + 1;

	errno = lines->buf.length > SETS_LINE_MAX ? EMSGSIZE : room ? ETIMEDOUT : ENOMEM;
	if (errno != ETIMEDOUT ||
	    (deadline && (left <= 0 || poll(&(struct pollfd){lines->fd, POLLIN, 0}, 1,
					    left > INT_MAX ? INT_MAX : (int)left) <= 0)))
		return false;
	ssize_t got = TEMP_FAILURE_RETRY(read(lines->fd, room, READ_SIZE));
	errno = got ? errno : EPIPE;
	lines->buf.length += got > 0 ? (size_t)got : 0;
	return got > 0;
}

char *sets_lines_next(struct sets_lines *lines, int64_t deadline)
{
	struct sets_buf *buf = &lines->buf;

	for (size_t searched = lines->taken;;) {
		char *end = searched < buf->length
				    ? memchr(buf->data + searched, '\n', buf->length - searched)
				    : NULL;

		if (end) {
			char *line = buf->data + lines->taken;

			*end = '\0';
			searched = lines->taken = (size_t)(end + 1 - buf->data);
			line += strncmp(line, BOM, strlen(BOM)) ? 0 : strlen(BOM);
			if (line[strspn(line, " \t\r")])
				return line;
			continue;
		}
		searched = buf->length -= lines->taken;
		if (lines->taken)
			memmove(buf->data, buf->data + lines->taken, buf->length);
		lines->taken = 0;
		if (!read_more(lines, deadline))
			return NULL;
	}
}
