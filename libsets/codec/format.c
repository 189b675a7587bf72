#include "config.h"

#include "codec/format.h"

#include "name/cue.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

/* Each test asks for more than a magic number, so that text which starts with one stays text. */

#define TAR_BLOCK 512

static bool starts(const unsigned char *head, size_t length, const char *magic)
{
	return length >= strlen(magic) && !memcmp(head, magic, strlen(magic));
}

/* The value of a field that is all digits, or -1. */
static int64_t digits(const unsigned char *field, size_t length, int base)
{
	int64_t value = 0;

	for (size_t i = 0; i < length; i++) {
		int digit = isdigit(field[i]) ? field[i] - '0' : tolower(field[i]) - 'a' + 10;

		if (!isxdigit(field[i]) || digit >= base)
			return -1;
		value = value * base + digit;
	}
	return value;
}

/* The oldest tars have no magic, but all have a checksum. */
static bool is_tar(const unsigned char *head, size_t length)
{
	enum {
		SUM = 148,
		SUM_END = 156
	};
	size_t first = SUM, end;

	if (length < TAR_BLOCK)
		return false;
	while (first < SUM_END && head[first] == ' ')
		first++;
	for (end = first; end < SUM_END && isdigit(head[end]);)
		end++;
	if (end == first || !memchr(head, '\0', TAR_BLOCK))
		return false;

	int64_t stated = digits(head + first, end - first, 8), sum = 0, signed_sum = 0;
	for (size_t i = 0; i < TAR_BLOCK; i++) {
		int byte = i >= SUM && i < SUM_END ? ' ' : head[i];

		sum += byte;
		signed_sum += byte < 0x80 ? byte : byte - 0x100;
	}
	return stated == sum || stated == signed_sum;
}

static bool is_zip(const unsigned char *head, size_t length)
{
	if (starts(head, length, "PK\5\6"))
		return length >= 22 && !sets_little_endian(head + 8, 4);
	/* A split archive that fitted in one piece starts with a marker. */
	size_t at = starts(head, length, "PK\7\10") || starts(head, length, "PK00") ? 4 : 0;
	return length >= at + 10 && starts(head + at, length - at, "PK\3\4") && !head[at + 9];
}

static bool is_7z(const unsigned char *head, size_t length)
{
	return starts(head, length, "7z\xbc\xaf\x27\x1c");
}

/* Whether a name of `size` bytes, its NUL included, follows a header; as far as can be seen. */
static bool name_follows(const unsigned char *head, size_t length, size_t header, int64_t size)
{
	if (size < 2 || size > SETS_MEMBER_PATH_MAX || length <= header)
		return false;

	const unsigned char *nul = memchr(head + header, '\0', length - header);
	return nul ? nul == head + header + size - 1
		   : length >= TAR_BLOCK && length < header + (size_t)size &&
			       !memchr(head, '\n', length);
}

static bool is_cpio(const unsigned char *head, size_t length)
{
	if (starts(head, length, "070701") || starts(head, length, "070702"))
		return length > 110 && name_follows(head, length, 110, digits(head + 94, 8, 16));
	if (starts(head, length, "070707"))
		return length > 76 && name_follows(head, length, 76, digits(head + 59, 6, 8));
	if (starts(head, length, "\xc7\x71"))
		return length > 26 && name_follows(head, length, 26, head[20] | head[21] << 8);
	return starts(head, length, "\x71\xc7") && length > 26 &&
	       name_follows(head, length, 26, head[20] << 8 | head[21]);
}

static bool is_ar(const unsigned char *head, size_t length)
{
	return starts(head, length, "!<arch>\n") && length >= 68 && !memcmp(head + 66, "`\n", 2);
}

static bool is_iso(const unsigned char *head, size_t length)
{
	enum {
		DESCRIPTOR = 32768
	};

	return length >= DESCRIPTOR + 7 && head[DESCRIPTOR] <= 2 &&
	       !memcmp(head + DESCRIPTOR + 1, "CD001\1", 6);
}

static const struct {
	const char *name;
	bool (*recognises)(const unsigned char *head, size_t length);
} formats[] = {
	[SETS_FORMAT_TAR] = {"tar", is_tar}, [SETS_FORMAT_ZIP] = {"zip", is_zip},
	[SETS_FORMAT_7Z] = {"7z", is_7z},    [SETS_FORMAT_CPIO] = {"cpio", is_cpio},
	[SETS_FORMAT_AR] = {"ar", is_ar},    [SETS_FORMAT_ISO] = {"ISO 9660", is_iso},
	[SETS_FORMAT_LZW] = {".Z", NULL},
};

const char *sets_format_name(enum sets_format format)
{
	return formats[format].name;
}

enum sets_format sets_format_of_content(const void *head, size_t length)
{
	for (enum sets_format format = 0; format < SETS_COUNT(formats); format++)
		if (formats[format].recognises && formats[format].recognises(head, length))
			return format;
	return SETS_FORMAT_NONE;
}

int sets_member_path(struct sets_call *call, const char *name, bool directory,
		     struct sets_buf *path)
{
	struct sets_span rest = {name, strlen(name)}, part;

	sets_buf_add(path, "", 0);
	sets_buf_truncate(path, 0);
	while (sets_path_next(&rest, &part)) {
		if (sets_span_is(part, "."))
			continue;
		if (path->length)
			sets_buf_puts(path, "/");
		size_t hide =
			sets_span_is(part, "..") || sets_cue_find(part, NULL) != SETS_CUE_NONE;
		if (hide)
			sets_buf_puts(path, "%2E");
		sets_buf_add(path, part.at + hide, part.length - hide);
	}
	if (!path->length && !directory)
		sets_buf_puts(path, "%2E");
	if (path->failed)
		return sets_fail_errno(call, ENOMEM);
	if (path->length >= SETS_MEMBER_PATH_MAX)
		return sets_fail(call, EFBIG, "a member's name is over the limit of %d bytes",
				 SETS_MEMBER_PATH_MAX - 1);
	return 0;
}

int64_t sets_member_time(int64_t seconds, int64_t nanoseconds)
{
	int64_t most = INT64_MAX / SETS_SECOND - 2;

	return seconds > most || seconds < -most
		       ? SETS_NO_TIME
		       : seconds * SETS_SECOND + nanoseconds % SETS_SECOND;
}
