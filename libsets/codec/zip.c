/* Offsets within records are those of PKWARE's APPNOTE. */
#include "config.h"

#include "codec/zip.h"

#include "codec/decoded.h"
#include "codec/engine.h"
#include "codec/slice.h"

#include <errno.h>
#include <iconv.h>
#include <isa-l/crc.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
	LOCAL_SIZE = 30,
	CENTRAL_SIZE = 46,
	END_SIZE = 22,
	END64_SIZE = 56,
	LOCATOR_SIZE = 20
};
enum {
	ENCRYPTED = 1,
	UTF8_NAME = 0x800
};
enum {
	HOST_DOS = 0,
	HOST_UNIX = 3,
	HOST_MAC = 19
};
enum {
	EXTRA_ZIP64 = 1,
	EXTRA_NTFS = 0xa,
	EXTRA_TIME = 0x5455,
	EXTRA_UNICODE = 0x7075
};

#define FIELD_MAX 0xffff
#define RECORD_MAX (CENTRAL_SIZE + 3 * FIELD_MAX)
#define WINDOW_SIZE (1 << 20)
#define ADVICE_MAX (8 << 20)

static int64_t number(const unsigned char *record, size_t offset, size_t length)
{
	return (int64_t)(sets_little_endian(record + offset, length) & INT64_MAX);
}

/* 1 if the record is at offset, 0 if not, or -1. */
static int read_record(struct sets_file *file, struct sets_call *call, int64_t offset,
		       const char *signature, unsigned char *record, size_t length)
{
	ssize_t got = offset < 0 ? 0 : sets_file_read_all(file, call, record, length, offset);

	return got < 0 ? -1 : (size_t)got == length && !memcmp(record, signature, 4);
}

/* Whether what looks like an end record, at this offset, leads to a directory. */
static int follow_end(struct sets_file *file, struct sets_call *call, const unsigned char *end,
		      int64_t offset, struct sets_zip_directory *directory)
{
	unsigned char record[END64_SIZE];
	int64_t disk = number(end, 4, 2), length = number(end, 12, 4), start = number(end, 16, 4);
	int found = read_record(file, call, offset - LOCATOR_SIZE, "PK\6\7", record, LOCATOR_SIZE);

	if (found > 0) {
		int64_t stated = number(record, 8, 8), usual = offset - LOCATOR_SIZE - END64_SIZE;

		found = read_record(file, call, usual, "PK\6\6", record, END64_SIZE);
		offset = found ? usual : stated;
		if (!found)
			found = read_record(file, call, stated, "PK\6\6", record, END64_SIZE);
		if (found <= 0)
			return found;
		disk = number(record, 16, 4);
		length = number(record, 40, 8);
		start = number(record, 48, 8);
	}
	if (found < 0)
		return -1;
	if (length > offset || (!length && offset))
		return 0;
	*directory = (struct sets_zip_directory){
		.start = offset - length, .length = length, .shift = offset - length - start};
	found = length ? read_record(file, call, directory->start, "PK\1\2", record, 4) : 1;
	if (found > 0 && disk)
		return sets_fail(call, ENOTSUP,
				 "zips that are split into several files are not supported");
	return found > 0 && directory->shift < 0 ? 0 : found;
}

int sets_zip_locate(struct sets_file *file, struct sets_call *call, int64_t size,
		    struct sets_zip_directory *directory)
{
	/* Few zips have a comment, so a little of the end is nearly always enough. */
	static const int64_t tails[] = {1024, END_SIZE + FIELD_MAX};
	unsigned char *tail = malloc(END_SIZE + FIELD_MAX);
	int found = 0;

	if (!tail)
		return sets_fail_errno(call, ENOMEM);
	for (size_t i = 0; !found && i < SETS_COUNT(tails); i++) {
		int64_t start = MAX(size - tails[i], 0);
		ssize_t got = sets_file_read_all(file, call, tail, (size_t)(size - start), start);

		found = got < 0 ? -1 : 0;
		for (ssize_t at = got - END_SIZE; !found && at >= 0; at--)
			if (!memcmp(tail + at, "PK\5\6", 4))
				found = follow_end(file, call, tail + at, start + at, directory);
	}
	free(tail);
	return found;
}

/* What one listing keeps between members. */
struct listing {
	struct sets_buf name, path;
	iconv_t from_dos;
	bool converts;
	int64_t stamp, time; /* the last DOS time, since mktime is slow */
};

static int64_t dos_time(struct listing *listing, int64_t stamp)
{
	struct tm local = {.tm_sec = (int)(stamp & 31) * 2,
			   .tm_min = (int)(stamp >> 5 & 63),
			   .tm_hour = (int)(stamp >> 11 & 31),
			   .tm_mday = (int)(stamp >> 16 & 31),
			   .tm_mon = (int)(stamp >> 21 & 15) - 1,
			   .tm_year = (int)(stamp >> 25) + 80,
			   .tm_isdst = -1};

	if (stamp != listing->stamp)
		listing->time = sets_member_time(mktime(&local), 0);
	listing->stamp = stamp;
	return listing->time;
}

/* Apply a central record's extra fields. One of them may replace the name. */
static bool read_extras(const unsigned char *record, struct sets_member *member,
			struct sets_span *name)
{
	const unsigned char *field = record + CENTRAL_SIZE + name->length;
	const unsigned char *end = field + number(record, 30, 2);
	int64_t *wide[] = {&member->size, &member->packed, &member->offset};
	bool renamed = false;

	while (end - field >= 4 && number(field, 2, 2) <= end - field - 4) {
		const unsigned char *data = field + 4;
		size_t length = (size_t)number(field, 2, 2);
		int64_t id = number(field, 0, 2);

		for (size_t i = 0, at = 0; id == EXTRA_ZIP64 && i < 3 && at + 8 <= length; i++) {
			if (*wide[i] == UINT32_MAX) {
				*wide[i] = number(data, at, 8);
				at += 8;
			}
		}
		if (id == EXTRA_TIME && length >= 5 && data[0] & 1)
			member->mtime = sets_member_time(number(data, 1, 4), 0);
		if (id == EXTRA_NTFS && length >= 16 && number(data, 4, 2) == 1) {
			int64_t ticks = number(data, 8, 8); /* of 100 ns, since 1601 */

			member->mtime = sets_member_time(ticks / 10000000 - INT64_C(11644473600),
							 ticks % 10000000 * 100);
		}
		if (id == EXTRA_UNICODE && length > 5 && !renamed &&
		    number(data, 1, 4) == crc32_gzip_refl(0, record + CENTRAL_SIZE, name->length)) {
			*name = (struct sets_span){(const char *)data + 5, length - 5};
			renamed = true;
		}
		field = data + length;
	}
	return renamed;
}

static bool is_utf8(struct sets_span text)
{
	int owed = 0;

	for (size_t i = 0; i < text.length; i++) {
		unsigned char byte = (unsigned char)text.at[i];

		if (((byte & 0xc0) == 0x80) != (owed > 0))
			return false;
		owed = owed ? owed - 1 : (byte >= 0xc0) + (byte >= 0xe0) + (byte >= 0xf0);
	}
	return !owed;
}

/* Append a name that is in the IBM PC's code page, as UTF-8. */
static bool convert(struct listing *listing, struct sets_span name)
{
	size_t room = 3 * name.length;
	char *in = (char *)name.at, *out = sets_buf_room(&listing->name, room);

	if (!listing->converts) {
		listing->from_dos = iconv_open("UTF-8", "CP437");
		listing->converts = (intptr_t)listing->from_dos != -1;
	}
	if (!out || !listing->converts || iconv(listing->from_dos, &in, &name.length, &out, &room))
		return false;
	*out = '\0';
	listing->name.length = (size_t)(out - listing->name.data);
	return true;
}

static int add_member(struct listing *listing, struct sets_call *call, const unsigned char *record,
		      int64_t shift, struct sets_catalog *catalog)
{
	struct sets_span name = {(const char *)record + CENTRAL_SIZE,
				 (size_t)number(record, 28, 2)};
	bool from_unix = record[5] == HOST_UNIX || record[5] == HOST_MAC;
	uint32_t mode = from_unix ? (uint32_t)number(record, 40, 2) : 0;
	struct sets_member member = {.flags = (uint16_t)number(record, 8, 2),
				     .method = (uint16_t)number(record, 10, 2),
				     .crc = (uint32_t)number(record, 16, 4),
				     .packed = number(record, 20, 4),
				     .size = number(record, 24, 4),
				     .offset = number(record, 42, 4),
				     .mtime = SETS_NO_TIME,
				     .uid = SETS_NO_OWNER,
				     .gid = SETS_NO_OWNER,
				     .route = SETS_ROUTE_ZIP};
	bool unicode = read_extras(record, &member, &name) || member.flags & UTF8_NAME;

	member.offset = MIN(member.offset, INT64_MAX / 4) + shift;
	if (member.mtime == SETS_NO_TIME)
		member.mtime = dos_time(listing, number(record, 12, 4));

	/* Many programs write UTF-8 and do not say so. */
	sets_buf_truncate(&listing->name, 0);
	if (unicode || from_unix || is_utf8(name) || !convert(listing, name))
		sets_buf_add(&listing->name, name.at, name.length);
	if (listing->name.failed)
		return sets_fail_errno(call, ENOMEM);
	char *text = listing->name.data;
	if (record[5] == HOST_DOS && !strchr(text, '/'))
		for (char *at = text; (at = strchr(at, '\\'));)
			*at = '/';

	/* zip gives what it read from a pipe the pipe's type. */
	bool directory = S_ISDIR(mode) || (*text && text[strlen(text) - 1] == '/');
	member.mode = (directory       ? S_IFDIR
		       : S_ISLNK(mode) ? S_IFLNK
				       : S_IFREG) |
		      (mode	   ? mode & ~S_IFMT
		       : directory ? 0755
				   : 0644);
	if (sets_member_path(call, text, directory, &listing->path))
		return -1;
	return sets_catalog_add(catalog, call,
				&(struct sets_entry){.member = member, .path = listing->path.data});
}

int sets_zip_list(struct sets_file *file, struct sets_call *call,
		  const struct sets_zip_directory *directory, struct sets_catalog *catalog)
{
	struct listing listing = {.stamp = -1};
	unsigned char *window = calloc(1, WINDOW_SIZE);
	int64_t offset = directory->start, end = offset + directory->length;
	size_t at = 0, filled = 0;
	int result = 0;

	if (!window)
		return sets_fail_errno(call, ENOMEM);
	sets_file_advise(file, call, offset, MIN(directory->length, ADVICE_MAX));
	while (!result && offset < end) {
		if (filled - at < (size_t)MIN(RECORD_MAX, end - offset)) {
			ssize_t got = sets_file_read_all(
				file, call, window, (size_t)MIN(WINDOW_SIZE, end - offset), offset);

			if (got < 0) {
				result = -1;
				break;
			}
			at = 0;
			filled = (size_t)got;
		}

		const unsigned char *record = window + at;
		size_t length = CENTRAL_SIZE;
		if (filled - at >= 4 && !memcmp(record, "PK\5\5", 4))
			break; /* a digital signature comes last */
		if (filled - at >= length)
			length += (size_t)(number(record, 28, 2) + number(record, 30, 2) +
					   number(record, 32, 2));
		if (filled - at < length || memcmp(record, "PK\1\2", 4))
			result = sets_fail_damaged(call, "zip", "bad directory");
		else
			result = add_member(&listing, call, record, directory->shift, catalog);
		at += length;
		offset += (int64_t)length;
	}
	if (listing.converts)
		iconv_close(listing.from_dos);
	sets_buf_free(&listing.name);
	sets_buf_free(&listing.path);
	free(window);
	return result;
}

static const struct sets_codec *const methods[] = {
	[8] = &sets_codec_deflate,
	[12] = &sets_codec_bzip2,
	[93] = &sets_codec_zstd,
	[95] = &sets_codec_xz,
};

bool sets_zip_decodes(const struct sets_member *member)
{
	return !(member->flags & ENCRYPTED) &&
	       (!member->method ||
		(member->method < SETS_COUNT(methods) && methods[member->method]));
}

/* As a gzip member, its checksum is verified even by a pass that began at a restart point. */
static void wrap_as_gzip(struct sets_slice *slice, const struct sets_member *member)
{
	uint64_t trailer = (uint64_t)member->size << 32 | member->crc;

	memcpy(slice->before, "\x1f\x8b\x08", 3);
	slice->before_length = 10;
	for (; slice->after_length < sizeof(trailer); trailer >>= 8)
		slice->after[slice->after_length++] = (unsigned char)trailer;
}

struct sets_file *sets_zip_open(struct sets_file *file, struct sets_call *call,
				const struct sets_identity *identity,
				const struct sets_member *member)
{
	const struct sets_codec *codec = member->packed ? methods[member->method] : NULL;
	unsigned char header[LOCAL_SIZE];

	sets_file_advise(file, call, member->offset, LOCAL_SIZE + MIN(member->packed, ADVICE_MAX));
	int found = read_record(file, call, member->offset, "PK\3\4", header, LOCAL_SIZE);
	if (!found)
		sets_fail_damaged(call, "zip", "bad header");
	if (found <= 0)
		return NULL;

	struct sets_slice slice = {.file = file,
				   .offset = member->offset + LOCAL_SIZE + number(header, 26, 2) +
					     number(header, 28, 2),
				   .length = member->packed,
				   .format = "zip"};
	if (codec == &sets_codec_deflate)
		wrap_as_gzip(&slice, member);
	struct sets_file *packed = sets_slice_open(call, &slice);
	if (!codec)
		return packed;

	struct sets_identity inner = {.secret = identity->secret};
	if (member->size >= SETS_CACHE_WORTH)
		inner = sets_identity_within(identity, "member", member->offset);
	struct sets_file *plain = sets_decoded_open_as(call, codec, packed, &inner);
	free(inner.key);
	return plain;
}
