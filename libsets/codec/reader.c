#include "config.h"

#include "codec/reader.h"

#include "codec/library.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ISO_EXTENT_MAX (INT64_C(0xffffffff) - 2048)

/* clang-format off */
#define FUNCTIONS(F) \
	F(archive_read_new) F(archive_read_free) F(archive_read_open1) F(archive_error_string) \
	F(archive_read_support_format_tar) F(archive_read_support_format_zip_streamable) \
	F(archive_read_support_format_7zip) F(archive_read_support_format_cpio) \
	F(archive_read_support_format_ar) F(archive_read_support_format_iso9660) \
	F(archive_read_support_format_raw) F(archive_read_support_format_empty) \
	F(archive_read_support_filter_compress) F(archive_read_set_callback_data) \
	F(archive_read_set_read_callback) F(archive_read_set_skip_callback) \
	F(archive_read_set_seek_callback) F(archive_read_next_header) F(archive_read_data_block) \
	F(archive_read_header_position) F(archive_filter_bytes) F(archive_filter_count) \
	F(archive_entry_pathname) F(archive_entry_hardlink) F(archive_entry_symlink) \
	F(archive_entry_mode) F(archive_entry_uid) F(archive_entry_gid) F(archive_entry_size) \
	F(archive_entry_size_is_set) F(archive_entry_mtime) F(archive_entry_mtime_nsec) \
	F(archive_entry_mtime_is_set) F(archive_entry_sparse_count) F(archive_entry_nlink) \
	F(archive_entry_is_encrypted)
/* clang-format on */
SETS_LIBRARY(lib, "libarchive.so.13", FUNCTIONS);

struct sets_reader {
	struct sets_stream content;
	struct archive *archive;
	enum sets_format format;
	struct sets_stream *source;
	struct sets_file_stream file; /* the source, if it can seek */
	int64_t start;		      /* in that file */
	bool opened, drained;

	struct sets_call *call;	 /* the present one, for the callbacks */
	struct sets_call fatal;	 /* once its error is set, nothing more can be read */
	struct sets_call passed; /* damage that was stepped over */

	struct sets_buf path, link;
	uint32_t ordinal;
	int64_t total; /* the sizes of the members so far */

	/* The member: what libarchive last gave, which may start after a hole. */
	int64_t size, offset;
	const char *block;
	int64_t block_start, block_end;
	bool sparse, encrypted, ended;

	char buffer[64 << 10];
};

/*
 * libarchive turns names into the locale's encoding. Those stored as UTF-16 need one that has every
 * character. A tar's are wanted as they are: in the C locale it leaves them, where in UTF-8 it
 * would compose their accents.
 */
static locale_t plain_locale, unicode_locale;

static void make_locales(void)
{
	plain_locale = newlocale(LC_ALL_MASK, "C", NULL);
	unicode_locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
}

static la_ssize_t on_read(struct archive *archive, void *arg, const void **bytes)
{
	struct sets_reader *self = arg;
	ssize_t got = sets_call_check(self->call)
			      ? -1
			      : sets_stream_read(self->source, self->call, self->buffer,
						 sizeof(self->buffer));

	(void)archive;
	*bytes = self->buffer;
	self->drained = !got;
	return got < 0 ? sets_fail_as(&self->fatal, self->call) : got;
}

static la_int64_t on_skip(struct archive *archive, void *arg, la_int64_t length)
{
	struct sets_reader *self = arg;
	char last;

	(void)archive;
	/* A skip past the end would pass for a clean end. Declined, it is read, and that fails. */
	if (length <= 0 || length > INT64_MAX - self->file.offset ||
	    sets_file_read(self->file.file, self->call, &last, 1, self->file.offset + length - 1) !=
		    1)
		return 0;
	self->file.offset += length;
	return length;
}

static la_int64_t on_seek(struct archive *archive, void *arg, la_int64_t offset, int whence)
{
	struct sets_reader *self = arg;
	int64_t base = whence == SEEK_SET   ? 0
		       : whence == SEEK_CUR ? self->file.offset
					    : self->file.file->stat.size;

	(void)archive;
	if (base < 0 || offset < -base || offset > INT64_MAX - base)
		return ARCHIVE_FATAL;
	return self->file.offset = base + offset;
}

static int refuse_encrypted(struct sets_call *call)
{
	return sets_fail(call, ENOTSUP, "encrypted archives are not supported");
}

/* Fail with the source's error, or else with libarchive's. */
static int fail(struct sets_reader *self, struct sets_call *call, int status)
{
	const char *why = lib.archive_error_string(self->archive);
	const char *name = sets_format_name(self->format);

	if (self->fatal.error)
		return sets_fail_as(call, &self->fatal);
	if (why && strcasestr(why, "encrypted"))
		refuse_encrypted(call);
	else if (why && strstr(why, "Unsupported"))
		sets_fail(call, ENOTSUP, "%s", why);
	else if (self->drained && status == ARCHIVE_FATAL)
		sets_fail_cut(call, name);
	else
		sets_fail_damaged(call, name, why ? why : "it cannot be read");
	return status == ARCHIVE_FATAL ? sets_fail_as(&self->fatal, call) : -1;
}

static int next_block(struct sets_reader *self, struct sets_call *call)
{
	const void *block = NULL;
	size_t length = 0;
	la_int64_t offset = 0;

	if (self->encrypted)
		return refuse_encrypted(call);
	if (self->fatal.error)
		return sets_fail_as(call, &self->fatal);
	self->call = call;
	int status = lib.archive_read_data_block(self->archive, &block, &length, &offset);
	if (status == ARCHIVE_EOF && !self->fatal.error) {
		if (!self->sparse && self->offset < self->size)
			return sets_fail_cut(call, sets_format_name(self->format));
		self->ended = true;
		self->block_start = self->block_end = MAX(self->size, self->offset);
		return 0;
	}
	if (status != ARCHIVE_OK)
		return fail(self, call, status);
	if (!length)
		return 0;
	if (offset < self->offset ||
	    (offset > self->offset && offset > self->size - (int64_t)length))
		return sets_fail_damaged(call, sets_format_name(self->format), "bad map of holes");
	self->block = block;
	self->block_start = offset;
	self->block_end = offset + (int64_t)length;
	return 0;
}

static ssize_t content_read(struct sets_stream *stream, struct sets_call *call, void *bytes,
			    size_t length)
{
	struct sets_reader *self = (struct sets_reader *)stream;

	while (self->offset == self->block_end) {
		if (self->ended)
			return 0;
		if (next_block(self, call))
			return -1;
	}
	if (self->offset < self->block_start) {
		length = MIN(length, (size_t)(self->block_start - self->offset));
		memset(bytes, 0, length);
	} else {
		length = MIN(length, (size_t)(self->block_end - self->offset));
		memcpy(bytes, self->block + (self->offset - self->block_start), length);
	}
	self->offset += (int64_t)length;
	return (ssize_t)length;
}

static void content_close(struct sets_stream *stream)
{
	sets_reader_free((struct sets_reader *)stream);
}

/* One format only: given them all, libarchive takes plain text for an archive. */
static void enable(struct archive *archive, enum sets_format format)
{
	int (*const supports[])(struct archive *) = {
		[SETS_FORMAT_TAR] = lib.archive_read_support_format_tar,
		[SETS_FORMAT_ZIP] = lib.archive_read_support_format_zip_streamable,
		[SETS_FORMAT_7Z] = lib.archive_read_support_format_7zip,
		[SETS_FORMAT_CPIO] = lib.archive_read_support_format_cpio,
		[SETS_FORMAT_AR] = lib.archive_read_support_format_ar,
		[SETS_FORMAT_ISO] = lib.archive_read_support_format_iso9660,
		[SETS_FORMAT_LZW] = lib.archive_read_support_format_raw,
	};

	supports[format](archive);
	if (format == SETS_FORMAT_LZW) {
		lib.archive_read_support_format_empty(archive);
		lib.archive_read_support_filter_compress(archive);
	}
}

struct sets_reader *sets_reader_of_stream(struct sets_call *call, enum sets_format format,
					  struct sets_stream *source)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	if (sets_library_load(&lib.library, call))
		return NULL;
	pthread_once(&once, make_locales);

	struct sets_reader *self = calloc(1, sizeof(*self));
	if (!self || !(self->archive = lib.archive_read_new())) {
		free(self);
		sets_fail_errno(call, ENOMEM);
		return NULL;
	}
	self->content = (struct sets_stream){.read = content_read, .close = content_close};
	self->format = format;
	self->source = source;
	self->ended = true;
	enable(self->archive, format);
	lib.archive_read_set_read_callback(self->archive, on_read);
	lib.archive_read_set_callback_data(self->archive, self);
	return self;
}

struct sets_reader *sets_reader_of_file(struct sets_call *call, enum sets_format format,
					struct sets_file *file, int64_t offset)
{
	struct sets_reader *self = sets_reader_of_stream(call, format, NULL);

	if (!self)
		return NULL;
	self->file = sets_stream_of_file(file, offset);
	self->source = &self->file.stream;
	self->start = offset;
	lib.archive_read_set_skip_callback(self->archive, on_skip);
	if (format == SETS_FORMAT_7Z)
		lib.archive_read_set_seek_callback(self->archive, on_seek);
	return self;
}

static void choose_route(struct sets_reader *self, struct sets_member *member)
{
	member->ordinal = self->ordinal;
	if (self->format == SETS_FORMAT_7Z) {
		member->route = SETS_ROUTE_SOLID;
		member->offset = self->total;
		if (S_ISREG(member->mode) && member->size > 0)
			self->total += MIN(member->size, INT64_MAX - self->total);
	} else if (self->format == SETS_FORMAT_ISO && member->size >= ISO_EXTENT_MAX) {
		member->route = SETS_ROUTE_REREAD;
	} else if (self->format == SETS_FORMAT_ZIP || self->sparse) {
		member->route = SETS_ROUTE_REREAD;
		member->offset = self->start + lib.archive_read_header_position(self->archive);
		member->ordinal = 0;
	} else {
		member->offset = self->start + lib.archive_filter_bytes(self->archive, 0);
	}
}

static int describe(struct sets_reader *self, struct sets_call *call, struct archive_entry *found,
		    struct sets_entry *entry)
{
	const char *name = lib.archive_entry_pathname(found),
		   *hard = lib.archive_entry_hardlink(found);
	uint32_t mode = lib.archive_entry_mode(found);
	bool owned = self->format != SETS_FORMAT_7Z && self->format != SETS_FORMAT_ZIP;

	if (!name)
		return sets_fail_damaged(call, sets_format_name(self->format),
					 "a member has no readable name");
	self->size =
		lib.archive_entry_size_is_set(found) ? lib.archive_entry_size(found) : SETS_NO_SIZE;
	self->sparse = lib.archive_entry_sparse_count(found) > 0;
	self->encrypted = lib.archive_entry_is_encrypted(found);
	self->offset = self->block_start = self->block_end = 0;
	self->ended = false;

	*entry = (struct sets_entry){
		.member = {.size = self->size,
			   .mtime = lib.archive_entry_mtime_is_set(found)
					    ? sets_member_time(lib.archive_entry_mtime(found),
							       lib.archive_entry_mtime_nsec(found))
					    : SETS_NO_TIME,
			   .mode = mode & S_IFMT ? mode : mode | S_IFREG,
			   .uid = owned ? (uint32_t)lib.archive_entry_uid(found) : SETS_NO_OWNER,
			   .gid = owned ? (uint32_t)lib.archive_entry_gid(found) : SETS_NO_OWNER,
			   .hard = hard != NULL},
		.link = S_ISLNK(mode) ? lib.archive_entry_symlink(found) : NULL,
		.elsewhere = S_ISREG(mode) && lib.archive_entry_nlink(found) > 1};
	entry->elsewhere = (entry->elsewhere || hard) && self->size <= 0;
	choose_route(self, &entry->member);
	if (sets_member_path(call, name, S_ISDIR(mode), &self->path) ||
	    (hard && sets_member_path(call, hard, false, &self->link)))
		return -1;
	entry->path = self->path.data;
	if (hard)
		entry->link = self->link.data;
	return 1;
}

/* ar keeps its symbols and its long names in members that it does not list. */
static bool is_bookkeeping(const struct sets_reader *self, struct archive_entry *found)
{
	const char *name = lib.archive_entry_pathname(found);

	return self->format == SETS_FORMAT_AR && name &&
	       (*name == '/' || !strncmp(name, "__.SYMDEF", strlen("__.SYMDEF")));
}

static int next(struct sets_reader *self, struct sets_call *call, struct sets_entry *entry)
{
	struct archive_entry *found;

	if (!self->opened && lib.archive_read_open1(self->archive) != ARCHIVE_OK)
		return fail(self, call, ARCHIVE_FATAL);
	self->opened = true;
	if (lib.archive_filter_count(self->archive) > 2)
		return sets_fail(call, ENOTSUP, "a .Z file inside another is not supported");
	for (;;) {
		int status = lib.archive_read_next_header(self->archive, &found);

		if (self->fatal.error || status < ARCHIVE_WARN)
			return fail(self, call, ARCHIVE_FATAL);
		if (status == ARCHIVE_EOF)
			return self->passed.error ? sets_fail_as(call, &self->passed) : 0;
		if (status == ARCHIVE_RETRY)
			sets_fail_damaged(&self->passed, sets_format_name(self->format),
					  "bad header");
		else if (!is_bookkeeping(self, found))
			return describe(self, call, found, entry);
	}
}

int sets_reader_next(struct sets_reader *self, struct sets_call *call, struct sets_entry *entry)
{
	if (self->fatal.error)
		return sets_fail_as(call, &self->fatal);

	locale_t before =
		uselocale(self->format == SETS_FORMAT_TAR ? plain_locale : unicode_locale);
	self->call = call;
	int result = next(self, call, entry);
	self->ordinal++;
	uselocale(before);
	return result;
}

struct sets_stream *sets_reader_content(struct sets_reader *self)
{
	return &self->content;
}

void sets_reader_free(struct sets_reader *self)
{
	if (!self)
		return;
	lib.archive_read_free(self->archive);
	sets_buf_free(&self->path);
	sets_buf_free(&self->link);
	free(self);
}
