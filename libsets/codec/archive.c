#include "config.h"

#include "codec/archive.h"

#include "codec/decoded.h"
#include "codec/reader.h"
#include "codec/seeker.h"
#include "codec/slice.h"
#include "codec/unpack.h"
#include "codec/zip.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct sets_archive {
	struct sets_file *file; /* with its compression undone */
	struct sets_identity identity;
	enum sets_format format;
	bool compressed, blank, has_directory;
	struct sets_zip_directory directory;

	pthread_mutex_t lock;
	pthread_cond_t changed;
	enum {
		UNREAD,
		READING,
		READ
	} state;
	struct sets_catalog catalog;
	struct sets_call damage;
	bool doubtful; /* the compression around it is damaged, so any member may be wrong */

	struct sets_file *solid; /* 7z: the bytes of all members, one after another */
	atomic_uint opened;
};

int sets_nest(struct sets_call *call, unsigned *depth)
{
	if (++*depth <= SETS_NESTING_MAX)
		return 0;
	return sets_fail(call, EFBIG,
			 "archives and compression are nested over the limit of %d deep",
			 SETS_NESTING_MAX);
}

/* Producing members with libarchive: one of them, or all that it comes to. */
struct rereading {
	struct sets_producer producer;
	struct sets_archive *archive;
	int64_t offset;
	uint32_t ordinal;
};

static struct sets_stream *start_one(struct sets_producer *producer, struct sets_call *call,
				     int64_t *offset)
{
	const struct rereading *self = (struct rereading *)producer;
	struct sets_reader *reader =
		sets_reader_of_file(call, self->archive->format, self->archive->file, self->offset);
	struct sets_entry entry;
	int found = reader ? 1 : -1;

	*offset = 0;
	for (uint64_t passed = 0; found > 0 && passed <= self->ordinal; passed++)
		found = sets_reader_next(reader, call, &entry);
	if (found > 0)
		return sets_reader_content(reader);
	if (!found)
		sets_fail_damaged(call, sets_format_name(self->archive->format), "bad header");
	sets_reader_free(reader);
	return NULL;
}

struct joined {
	struct sets_stream stream;
	struct sets_reader *reader;
	bool inside; /* a regular file */
};

static ssize_t joined_read(struct sets_stream *stream, struct sets_call *call, void *bytes,
			   size_t length)
{
	struct joined *self = (struct joined *)stream;
	struct sets_entry entry;

	for (;;) {
		ssize_t got = self->inside ? sets_stream_read(sets_reader_content(self->reader),
							      call, bytes, length)
					   : 0;

		if (got)
			return got;
		int found = sets_reader_next(self->reader, call, &entry);
		if (found <= 0)
			return found;
		self->inside = S_ISREG(entry.member.mode);
	}
}

static void joined_close(struct sets_stream *stream)
{
	sets_reader_free(((struct joined *)stream)->reader);
	free(stream);
}

static struct sets_stream *start_all(struct sets_producer *producer, struct sets_call *call,
				     int64_t *offset)
{
	const struct sets_archive *archive = ((struct rereading *)producer)->archive;
	struct sets_reader *reader = sets_reader_of_file(call, archive->format, archive->file, 0);
	struct joined *self = reader ? malloc(sizeof(*self)) : NULL;

	*offset = 0;
	if (!self) {
		if (reader)
			sets_fail_errno(call, ENOMEM);
		sets_reader_free(reader);
		return NULL;
	}
	*self = (struct joined){.stream = {.read = joined_read, .close = joined_close},
				.reader = reader};
	return &self->stream;
}

static void rereading_close(struct sets_producer *producer)
{
	free(producer);
}

static struct sets_file *reread(struct sets_archive *archive, struct sets_call *call, bool all,
				int64_t offset, uint32_t ordinal)
{
	struct rereading *self = malloc(sizeof(*self));

	if (!self) {
		sets_fail_errno(call, ENOMEM);
		return NULL;
	}
	*self = (struct rereading){.producer = {.start = all ? start_all : start_one,
						.close = rereading_close,
						.secret = archive->identity.secret},
				   .archive = archive,
				   .offset = offset,
				   .ordinal = ordinal};
	return sets_seeker_open(call, &self->producer);
}

/* Whether mkzftree compressed a member of a disc image. */
static bool is_zisofs(struct sets_archive *archive, struct sets_call *call,
		      const struct sets_member *member)
{
	char head[8];

	return archive->format == SETS_FORMAT_ISO && member->size &&
	       sets_file_read_all(archive->file, call, head, sizeof(head), member->offset) ==
		       sizeof(head) &&
	       !memcmp(head, "\x37\xe4\x53\x96\xc9\xdb\xd6\x07", sizeof(head));
}

struct sets_file *sets_archive_read(struct sets_archive *archive, struct sets_call *call,
				    const struct sets_member *member)
{
	struct sets_slice slice = {.takes = true,
				   .exact = true,
				   .length = member->size,
				   .format = sets_format_name(archive->format),
				   .checked = member->route == SETS_ROUTE_ZIP,
				   .crc = member->crc,
				   .doubt = archive->doubtful ? &archive->damage : NULL};

	if (member->route == SETS_ROUTE_NONE) {
		sets_fail_damaged(call, slice.format, "a hard link to a member that is not there");
	} else if (member->route == SETS_ROUTE_ZIP && sets_zip_decodes(member)) {
		slice.file = sets_zip_open(archive->file, call, &archive->identity, member);
	} else if (member->route == SETS_ROUTE_ZIP || member->route == SETS_ROUTE_REREAD) {
		slice.file = reread(archive, call, false, member->offset, member->ordinal);
	} else if (member->route == SETS_ROUTE_SOLID ? !archive->opened++
						     : is_zisofs(archive, call, member)) {
		/* For one member of a 7z, libarchive skips what it can. For many, that is
		 * quadratic. */
		slice.file = reread(archive, call, false, 0, member->ordinal);
	} else {
		slice.file = member->route == SETS_ROUTE_SOLID ? archive->solid : archive->file;
		slice.offset = member->offset;
		slice.takes = slice.exact = false;
	}
	return sets_slice_open(call, &slice);
}

static int scan(struct sets_archive *self, struct sets_call *call)
{
	struct sets_reader *reader = sets_reader_of_file(call, self->format, self->file, 0);
	struct sets_entry entry;
	int found = reader ? 1 : -1;

	while (found > 0 && (found = sets_reader_next(reader, call, &entry)) > 0)
		if (sets_catalog_add(&self->catalog, call, &entry))
			found = -1;
	sets_reader_free(reader);
	if (self->format == SETS_FORMAT_ZIP && !found)
		found = sets_fail_damaged(call, "zip", "its directory is missing");
	return found;
}

/* Read the last of the compression, where its checksum is. */
static int verify(struct sets_archive *self, struct sets_call *call)
{
	struct sets_call trial = *call;
	int64_t size = sets_decoded_size(self->file, &trial);
	char byte;

	if (size >= 0 && sets_file_read(self->file, &trial, &byte, 1, MAX(size - 1, 0)) >= 0)
		return 0;
	self->doubtful = !sets_failed_cut(&trial);
	return sets_fail_as(call, &trial);
}

static int fill(struct sets_archive *self, struct sets_call *call)
{
	struct sets_catalog *catalog = &self->catalog;
	struct sets_buf record = {0};

	self->doubtful = false;
	if (sets_catalog_init(catalog, call))
		return -1;
	if (self->blank)
		return 0;
	if (self->has_directory)
		return sets_zip_list(self->file, call, &self->directory, catalog);
	if (sets_cache_load(&self->identity, "members", &record)) {
		int replayed = sets_catalog_replay(catalog, call, &record);

		sets_buf_free(&record);
		return replayed;
	}

	catalog->recording = self->identity.key && !self->identity.secret;
	int result = scan(self, call);
	if (self->compressed && (!result || sets_failed_for_good(call)) && verify(self, call))
		result = -1;
	if (!result && catalog->recording && !catalog->record.failed &&
	    sets_decoded_size(self->file, call) >= SETS_CACHE_WORTH)
		sets_cache_save(&self->identity, "members", catalog->record.data,
				catalog->record.length);
	sets_buf_free(&catalog->record);
	return result;
}

const struct sets_catalog *sets_archive_catalog(struct sets_archive *self, struct sets_call *call,
						const struct sets_call **damage)
{
	pthread_mutex_lock(&self->lock);
	while (self->state == READING && !sets_call_wait(call, &self->changed, &self->lock))
		;
	if (self->state == UNREAD) {
		self->state = READING;
		pthread_mutex_unlock(&self->lock);
		bool failed = fill(self, call);
		/* Only what is wrong with the archive itself will be wrong for the next caller too.
		 */
		bool keep = !failed || sets_failed_for_good(call) || call->error == EFBIG;
		if (!keep)
			sets_catalog_free(&self->catalog);
		else if (failed)
			sets_fail_as(&self->damage, call);
		pthread_mutex_lock(&self->lock);
		self->state = keep ? READ : UNREAD;
		pthread_cond_broadcast(&self->changed);
	}
	bool ready = self->state == READ;
	*damage = self->damage.error ? &self->damage : NULL;
	pthread_mutex_unlock(&self->lock);
	return ready ? &self->catalog : NULL;
}

/* Undo compressions until the format shows, or there are no more. */
static int peel(struct sets_archive *self, struct sets_call *call, unsigned *depth,
		unsigned char *head)
{
	for (;;) {
		size_t length = 0;
		ssize_t got = 1;

		/* What comes before damage may be enough to tell. */
		for (; got > 0 && length < SETS_UNPACK_LONG_HEAD; length += (size_t)MAX(got, 0))
			got = sets_file_read(self->file, call, head + length,
					     SETS_UNPACK_LONG_HEAD - length, (int64_t)length);
		if (got < 0 && !sets_failed_for_good(call))
			return -1;

		self->format = sets_format_of_content(head, length);
		/* A tar with no members is one record of zeros. */
		self->blank = !got && (length == 1024 || length == 10240) && !*head &&
			      !memcmp(head, head + 1, length - 1);
		const struct sets_codec *codec = sets_codec_of_content(head, length);
		if (self->format || !codec)
			return 0;
		if (sets_nest(call, depth))
			return -1;

		struct sets_identity inner = sets_identity_within(&self->identity, codec->name, 0);
		self->file = sets_decoded_open_as(call, codec, self->file, &self->identity);
		self->compressed = true;
		free(self->identity.key);
		self->identity = inner;
		if (!self->file)
			return -1;
	}
}

static int recognise(struct sets_archive *self, struct sets_call *call, unsigned *depth)
{
	unsigned char *head = malloc(SETS_UNPACK_LONG_HEAD);
	int result = head ? peel(self, call, depth, head) : sets_fail_errno(call, ENOMEM);

	free(head);
	if (result)
		return -1;

	/* A zip may have anything before it, such as a program that unpacks it. */
	bool maybe_zip = self->format == SETS_FORMAT_ZIP || (!self->format && !self->compressed);
	if (maybe_zip || self->format == SETS_FORMAT_7Z) {
		int64_t size = sets_decoded_size(self->file, call);

		if (size < 0 && (!maybe_zip || !sets_failed_for_good(call)))
			return -1;
		self->file->stat.size = size;
		result = maybe_zip && size > 0
				 ? sets_zip_locate(self->file, call, size, &self->directory)
				 : 0;
		if (result < 0)
			return -1;
		self->has_directory = result;
	}
	if (self->has_directory)
		self->format = SETS_FORMAT_ZIP;
	if (!self->format && !self->blank)
		return sets_fail_errno(call, ENOTDIR);
	if (self->format == SETS_FORMAT_7Z && !(self->solid = reread(self, call, true, 0, 0)))
		return -1;
	return sets_nest(call, depth);
}

struct sets_archive *sets_archive_open(struct sets_call *call, struct sets_file *file,
				       const struct sets_identity *identity, unsigned *depth)
{
	struct sets_archive *self = malloc(sizeof(*self));

	if (!self) {
		sets_fail_errno(call, ENOMEM);
		return NULL;
	}
	*self = (struct sets_archive){
		.file = sets_file_lend(call, file),
		.identity = {.key = identity->key ? strdup(identity->key) : NULL,
			     .secret = identity->secret},
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.changed = PTHREAD_COND_INITIALIZER};
	if (self->file && !recognise(self, call, depth))
		return self;
	sets_archive_close(self);
	return NULL;
}

void sets_archive_close(struct sets_archive *self)
{
	if (!self)
		return;
	sets_catalog_free(&self->catalog);
	sets_file_close(self->solid);
	sets_file_close(self->file);
	pthread_cond_destroy(&self->changed);
	pthread_mutex_destroy(&self->lock);
	free(self->identity.key);
	free(self);
}
