#include "config.h"

#include "sgrep/recode.h"

#include "sgrep/memory.h"

#include <errno.h>
#include <iconv.h>
#include <langinfo.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define REPLACEMENT "\xef\xbf\xbd"
#define ROOM_MIN 16

struct recoder {
	iconv_t converter;
	const char *mark;
	size_t unit; /* the bytes to skip when one cannot be converted */
	int64_t consumed, damage;
	bool begun, ended;
	char *next;
	size_t left;
	char raw[65536];
};

static iconv_t open_converter(const char *to, const char *from)
{
	iconv_t converter = iconv_open(to, from);

	if (!*from || (intptr_t)converter == -1)
		sets_tool_die("unknown encoding '%s'; iconv -l lists the known ones", from);
	return converter;
}

/* What a second newline adds, since the first may come with a byte-order mark. */
static size_t unit_of(const char *encoding)
{
	iconv_t converter = iconv_open(encoding, "UTF-8");
	size_t unit = 1;

	if ((intptr_t)converter == -1)
		return unit;
	for (int i = 0; i < 2; i++) {
		char newline = '\n', bytes[ROOM_MIN], *in = &newline, *out = bytes;

		iconv(converter, &in, &(size_t){1}, &out, &(size_t){sizeof(bytes)});
		unit = out > bytes ? (size_t)(out - bytes) : 1;
	}
	iconv_close(converter);
	return unit;
}

struct recoder *sets_recoder_new(const char *encoding)
{
	const char *codeset = nl_langinfo(CODESET);
	bool utf8 = !strcmp(codeset, "UTF-8") || !strcmp(codeset, "ANSI_X3.4-1968");
	iconv_t converter = open_converter(utf8 ? "UTF-8" : codeset, encoding);
	struct recoder *recoder = sets_must(calloc(1, sizeof(*recoder)));

	recoder->converter = converter;
	recoder->mark = utf8 ? REPLACEMENT : "?";
	recoder->unit = unit_of(encoding);
	recoder->damage = -1;
	recoder->next = recoder->raw;
	return recoder;
}

void sets_recoder_free(struct recoder *recoder)
{
	if (recoder)
		iconv_close(recoder->converter);
	free(recoder);
}

/* Convert what has been read. Returns how many bytes that makes. */
static size_t convert(struct recoder *recoder, char *bytes, size_t room)
{
	char *out = bytes;

	while (recoder->left && room >= ROOM_MIN) {
		size_t before = recoder->left;
		bool failed = iconv(recoder->converter, &recoder->next, &recoder->left, &out,
				    &room) == (size_t)-1;

		recoder->consumed += (int64_t)(before - recoder->left);
		if (!failed || errno == E2BIG || room < ROOM_MIN ||
		    (errno == EINVAL && !recoder->ended))
			break;
		size_t skipped = recoder->unit < recoder->left ? recoder->unit : recoder->left;

		if (recoder->damage < 0)
			recoder->damage = recoder->consumed;
		recoder->next += skipped;
		recoder->left -= skipped;
		out = stpcpy(out, recoder->mark);
		room -= strlen(recoder->mark);
	}
	/* Some converters hold a letter back, to see whether an accent follows. */
	if (recoder->ended && !recoder->left)
		iconv(recoder->converter, NULL, NULL, &out, &room);
	size_t length = (size_t)(out - bytes), mark = strlen(BYTE_ORDER_MARK);
	bool first = !recoder->begun;

	recoder->begun |= length > 0;
	if (first && length >= mark && !memcmp(bytes, BYTE_ORDER_MARK, mark))
		memmove(bytes, bytes + mark, length -= mark);
	return length;
}

ssize_t sets_recoder_read(struct recoder *recoder, struct sets_member *member, char *bytes,
			  size_t length)
{
	size_t made;

	while (!(made = convert(recoder, bytes, length)) && !recoder->ended) {
		recoder->next = memmove(recoder->raw, recoder->next, recoder->left);
		ssize_t got = sets_read(member, recoder->raw + recoder->left,
					sizeof(recoder->raw) - recoder->left);

		if (got < 0)
			return -1;
		recoder->left += (size_t)got;
		recoder->ended = !got;
	}
	return (ssize_t)made;
}

int64_t sets_recoder_damage(const struct recoder *recoder)
{
	return recoder->damage;
}
