/* The fields of SFTP's packets. */
#include "config.h"

#include "store/sftp/link.h"

#include "store/rules.h"

#include <endian.h>
#include <string.h>

#define HAS_SIZE 1U
#define HAS_OWNER 2U
#define HAS_MODE 4U
#define HAS_TIMES 8U
#define HAS_MORE 0x80000000U

/* By the status's code. Those past 8 are from later versions, which some servers use anyway. */
static const int errors[] = {
	[1] = SFTP_END,	  [2] = ENOENT,	  [3] = EACCES,	 [5] = EINVAL,	[8] = ENOTSUP,
	[10] = ENOENT,	  [11] = EEXIST,  [12] = EROFS,	 [14] = ENOSPC, [15] = EDQUOT,
	[18] = ENOTEMPTY, [19] = ENOTDIR, [24] = EISDIR,
};

static void put_number(struct sets_buf *out, uint32_t number)
{
	number = htobe32(number);
	sets_buf_add(out, &number, sizeof(number));
}

static void put_bytes(struct sets_buf *out, struct sets_span bytes)
{
	put_number(out, (uint32_t)bytes.length);
	sets_buf_add(out, bytes.at, bytes.length);
}

/* The server takes a relative path from the home directory. */
static void put_path(struct sets_buf *out, const char *path)
{
	bool home = *path == '~' && (!path[1] || path[1] == '/');

	put_number(out, (uint32_t)strlen(path) + !home);
	sets_buf_puts(out, home ? "." : "/");
	sets_buf_puts(out, path + home);
}

static uint32_t to_seconds(int64_t time)
{
	time /= SETS_SECOND;
	return time < 0 ? 0 : time > UINT32_MAX ? UINT32_MAX : (uint32_t)time;
}

static void put_attributes(struct sets_buf *out, const struct sets_attributes *attributes)
{
	bool owner = attributes->uid != SETS_NO_OWNER || attributes->gid != SETS_NO_OWNER;
	bool times = attributes->mtime != SETS_NO_TIME;

	put_number(out, (owner ? HAS_OWNER : 0) | (attributes->mode ? HAS_MODE : 0) |
				(times ? HAS_TIMES : 0));
	if (owner) {
		put_number(out, attributes->uid);
		put_number(out, attributes->gid);
	}
	if (attributes->mode)
		put_number(out, attributes->mode & ALLPERMS);
	if (times) {
		put_number(out, to_seconds(sets_wall()));
		put_number(out, to_seconds(attributes->mtime));
	}
}

void sets_sftp_compose(struct sets_buf *out, enum sets_sftp_type type, uint32_t id,
		       const char *format, va_list fields)
{
	size_t start = out->length;

	put_number(out, 0);
	sets_buf_add(out, &(uint8_t){type}, 1);
	put_number(out, id);
	for (; *format; format++) {
		if (*format == 's') {
			const char *text = va_arg(fields, const char *);

			put_bytes(out, (struct sets_span){text, strlen(text)});
		} else if (*format == 'p') {
			put_path(out, va_arg(fields, const char *));
		} else if (*format == 'b') {
			put_bytes(out, va_arg(fields, struct sets_span));
		} else if (*format == 'u') {
			put_number(out, va_arg(fields, uint32_t));
		} else if (*format == 'q') {
			uint64_t number = htobe64((uint64_t)va_arg(fields, int64_t));

			sets_buf_add(out, &number, sizeof(number));
		} else {
			put_attributes(out, va_arg(fields, const struct sets_attributes *));
		}
	}
	uint32_t length = htobe32((uint32_t)(out->length - start - sizeof(length)));
	if (!out->failed)
		memcpy(out->data + start, &length, sizeof(length));
}

static struct sets_span take(struct sets_sftp_ask *ask, size_t length)
{
	ask->bad |= length > ask->reply.length - ask->taken;
	if (ask->bad)
		return (struct sets_span){"", 0};
	ask->taken += length;
	return (struct sets_span){ask->reply.data + ask->taken - length, length};
}

uint32_t sets_sftp_number(struct sets_sftp_ask *ask)
{
	uint32_t number = 0;
	struct sets_span bytes = take(ask, sizeof(number));

	memcpy(&number, bytes.at, bytes.length);
	return be32toh(number);
}

struct sets_span sets_sftp_bytes(struct sets_sftp_ask *ask)
{
	return take(ask, sets_sftp_number(ask));
}

void sets_sftp_stat(struct sets_sftp_ask *ask, struct sets_stat *st)
{
	uint32_t has = sets_sftp_number(ask);

	sets_stat_init(st, S_IFREG);
	if (has & HAS_SIZE) {
		uint64_t high = sets_sftp_number(ask);

		st->size = (int64_t)((high << 32 | sets_sftp_number(ask)) & INT64_MAX);
	}
	if (has & HAS_OWNER) {
		st->uid = sets_sftp_number(ask);
		st->gid = sets_sftp_number(ask);
	}
	if (has & HAS_MODE)
		st->mode = sets_sftp_number(ask) & (S_IFMT | ALLPERMS);
	if (!(st->mode & S_IFMT))
		st->mode |= S_IFREG;
	if (has & HAS_TIMES) {
		sets_sftp_number(ask);
		st->mtime = sets_sftp_number(ask) * SETS_SECOND;
	}
	for (uint32_t more = has & HAS_MORE ? sets_sftp_number(ask) : 0; more && !ask->bad;
	     more--) {
		sets_sftp_bytes(ask);
		sets_sftp_bytes(ask);
	}
	if (S_ISREG(st->mode))
		sets_rule_version(st);
}

int sets_sftp_check(struct sets_call *call, const struct sets_sftp_ask *ask)
{
	return ask->bad ? sets_fail(call, EPROTO, "the server's reply is not SFTP") : 0;
}

int sets_sftp_expect(struct sets_call *call, struct sets_sftp_ask *ask, enum sets_sftp_type type)
{
	if (ask->reply.failed)
		return sets_fail_errno(call, ENOMEM);
	enum sets_sftp_type got = (uint8_t)*take(ask, 1 + sizeof(uint32_t)).at;
	uint32_t code = got == SFTP_STATUS ? sets_sftp_number(ask) : 0;
	if (!code) {
		ask->bad |= got != type;
		return sets_sftp_check(call, ask);
	}
	if (code < SETS_COUNT(errors) && errors[code])
		return sets_fail_errno(call, errors[code]);

	struct sets_span words = sets_sftp_bytes(ask);
	sets_fail(call, EIO, "the server answered \"%.*s\"", (int)words.length, words.at);
	sets_remote_make_printable(call->cause);
	return -1;
}
