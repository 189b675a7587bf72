/*
 * The content of a file in one of the layouts.
 *
 * An append rewrites the end of the file under its readers. They go on with the version that they
 * opened, by taking its blocks from the version that is there now, whenever the checksums agree.
 */
#include "config.h"

#include "layer/compress/index.h"

#include "base/task.h"
#include "codec/decoded.h"
#include "layer/carry.h"
#include "store/local.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <xxhash.h>
#include <zstd.h>

#define SLOTS 16
#define SLOTS_MIN 4
#define SLOT_BYTES (4 << 20)	   /* in all, if the blocks are small */
#define PATIENCE (2 * SETS_SECOND) /* with a file that is being changed */

struct version {
	struct sets_file *raw;
	struct sets_index index;
};

/* Block n is decoded in slot n % slot_count. */
struct slot {
	pthread_mutex_t lock;
	struct reader *reader;
	size_t held; /* its number plus one, or 0 */
	struct sets_buf plain, stored;
	ZSTD_DCtx *context;
	size_t wanted; /* likewise, for reading ahead; under the reader's lock */
	bool busy;
};

struct reader {
	struct sets_file file;
	struct version own;
	struct sets_file *taken;  /* raw, if we close it */
	struct sets_store *store; /* with path: where to find later versions, unless it is local */
	char *path;
	struct sets_carried cues;
	bool ahead; /* other threads may read raw: they lack the asker's call, which a server needs
		     */
	struct slot slots[SLOTS];
	size_t slot_count;

	pthread_mutex_t lock;
	pthread_cond_t idle;
	int64_t next, run; /* where the last read ended, and the bytes read in order up to there */

	pthread_mutex_t later_lock;
	struct version later;

	/* A stream's frames that are too long for a slot, stored and decoded. */
	pthread_mutex_t long_lock;
	struct sets_file long_frames, *long_content;
};

static int changed(struct sets_call *call)
{
	return sets_fail(call, ESTALE, "the file changed while it was being read");
}

static void drop(struct version *version)
{
	sets_file_close(version->raw);
	version->raw = NULL;
	sets_index_free(&version->index);
}

/* The file as it is now. A descriptor follows it through renames, as when a log is rotated. */
static struct sets_file *reopen(struct reader *self, struct sets_call *call, struct sets_file *raw)
{
	struct sets_file *file = NULL;

	if (self->store) {
		struct sets_call cued = *call;

		sets_carry_to(&cued, &self->cues);
		if (!sets_store_open(self->store, &cued, self->path, 0, &file))
			return file;
		sets_fail_as(call, &cued);
		return NULL;
	}
	int fd = sets_file_descriptor(raw, call, false);
	return fd < 0 ? NULL : sets_file_of_fd(call, fd);
}

/*
 * Load the index of `first`, or of the file as it is now if that is NULL. While the file changes,
 * try again. version->raw is set only if the file had to be opened.
 */
static int load(struct reader *self, struct sets_call *call, struct sets_file *first,
		struct version *version)
{
	struct sets_file *source = first ? first : self->own.raw;
	int64_t until = sets_now() + PATIENCE;

	if (!first && !(version->raw = reopen(self, call, source)))
		return 0;
	for (;;) {
		struct sets_file *raw = version->raw ? version->raw : first;
		int result = sets_index_load(call, raw, &version->index);
		if (result > 0)
			return result;

		struct sets_call quiet = *call;
		struct sets_file *now = sets_now() < until ? reopen(self, &quiet, source) : NULL;
		bool again = now && ((result && call->error == ESTALE) ||
				     (!self->store && now->stat.ino == raw->stat.ino &&
				      strcmp(now->stat.version, raw->stat.version)));

		drop(version);
		version->raw = now;
		if (!again || sets_call_sleep(call, SETS_MS)) {
			drop(version);
			return again ? -1 : result;
		}
	}
}

static int decode(struct slot *slot, struct sets_call *call, size_t number, void *plain)
{
	const struct version *version = &slot->reader->own;
	const struct sets_block *block = &version->index.blocks[number];
	size_t stored = (size_t)block->stored;
	char *frame = sets_buf_room(&slot->stored, stored);

	if (!frame || (!slot->context && !(slot->context = ZSTD_createDCtx())))
		return sets_fail_errno(call, ENOMEM);
	ssize_t got = sets_file_read_all(version->raw, call, frame, stored, block->at);
	if (got < 0)
		return -1;
	if ((size_t)got != stored || sets_frame_check(frame + stored) != block->check ||
	    ZSTD_decompressDCtx(slot->context, plain, (size_t)block->length, frame, stored) !=
		    (size_t)block->length)
		return sets_fail(call, EIO, "the zstd frame at byte %lld is damaged",
				 (long long)block->at);
	return 0;
}

/* What the later version has where our block was. ESTALE unless that is the same. */
static int decode_later(struct reader *self, struct sets_call *call, const struct sets_block *ours,
			char *plain)
{
	const struct sets_index *index = &self->later.index;
	int64_t done = 0;
	ssize_t got = ours->start + ours->length <= index->size;

	while (got > 0 && done < ours->length) {
		const struct sets_block *block =
			&index->blocks[sets_index_find(index, ours->start + done)];
		struct sets_file_stream frame = sets_stream_of_file(self->later.raw, block->at);
		struct sets_stream *content = sets_decode(call, &sets_codec_zstd, &frame.stream);
		int64_t at = block->start,
			end = MIN(at + block->length, ours->start + ours->length);

		/* What comes before our block is read into its room, and dropped. */
		for (got = content ? 1 : -1; got > 0 && at < end; at += got) {
			int64_t before = ours->start - at;

			got = sets_stream_read(content, call, plain + MAX(-before, 0),
					       before > 0 ? MIN(before, ours->length) : end - at);
		}
		sets_stream_close(content);
		done = end - ours->start;
	}
	if (got < 0)
		return -1;
	return got && (uint32_t)XXH64(plain, (size_t)ours->length, 0) == ours->check
		       ? 0
		       : changed(call);
}

/* With later_lock held, after a read has failed: true if there is a newer version to try. */
static bool renew(struct reader *self, struct sets_call *call)
{
	const struct sets_file *last = self->later.raw ? self->later.raw : self->own.raw;
	struct sets_call quiet = *call;
	struct version now = {0};

	if ((call->error != ESTALE && call->error != EIO) || load(self, &quiet, NULL, &now) <= 0)
		return false;
	/* A cached copy of the same version is another inode, and no newer. */
	if (!strcmp(now.raw->stat.version, last->stat.version) ||
	    (!self->store && now.raw->stat.ino != last->stat.ino)) {
		drop(&now);
		return false;
	}
	drop(&self->later);
	self->later = now;
	return true;
}

static int fetch(struct reader *self, struct slot *slot, struct sets_call *call, size_t number,
		 char *plain)
{
	if (!decode(slot, call, number, plain))
		return 0;

	int result = -1;
	pthread_mutex_lock(&self->later_lock);
	for (bool more = self->later.raw || renew(self, call); more;) {
		result = decode_later(self, call, &self->own.index.blocks[number], plain);
		more = result < 0 && renew(self, call);
	}
	pthread_mutex_unlock(&self->later_lock);
	return result;
}

/* With the slot's lock held. */
static int fill(struct slot *slot, struct sets_call *call, size_t number)
{
	struct reader *self = slot->reader;

	if (slot->held == number + 1)
		return 0;
	slot->held = 0;
	if (!sets_buf_room(&slot->plain, (size_t)self->own.index.blocks[number].length))
		return sets_fail_errno(call, ENOMEM);
	if (fetch(self, slot, call, number, slot->plain.data))
		return -1;
	slot->held = number + 1;
	return 0;
}

/* A failure is met again, and reported, by the read that needs the block. */
static void fill_ahead(void *arg)
{
	struct slot *slot = arg;
	struct reader *self = slot->reader;
	struct sets_call call;

	sets_call_init(&call);
	pthread_mutex_lock(&slot->lock);
	fill(slot, &call, slot->wanted - 1);
	pthread_mutex_unlock(&slot->lock);
	pthread_mutex_lock(&self->lock);
	slot->busy = false;
	pthread_cond_broadcast(&self->idle);
	pthread_mutex_unlock(&self->lock);
}

/* Decode on other cores while a reader in order uses its bytes. */
static void read_ahead(struct reader *self, size_t number, int64_t offset, size_t length)
{
	const struct sets_index *index = &self->own.index;

	pthread_mutex_lock(&self->lock);
	self->run = (offset == self->next ? self->run : 0) + (int64_t)length;
	self->next = offset + (int64_t)length;
	for (size_t n = number + 1; n <= number + self->slot_count / 2 && n < index->count; n++) {
		struct slot *slot = &self->slots[n % self->slot_count];

		if (self->run <= index->shape.block_size || slot->busy || slot->wanted == n + 1 ||
		    index->blocks[n].length > index->shape.block_size)
			continue;
		slot->wanted = n + 1;
		slot->busy = !sets_task_start(fill_ahead, slot);
	}
	pthread_mutex_unlock(&self->lock);
}

static bool still_holds(const struct reader *self, size_t number)
{
	const struct sets_block *ours = &self->own.index.blocks[number];
	const struct sets_index *later = &self->later.index;

	return number < later->count && later->blocks[number].at == ours->at &&
	       later->blocks[number].stored == ours->stored &&
	       later->blocks[number].check == ours->check;
}

static ssize_t long_frames_read(struct sets_file *file, struct sets_call *call, void *bytes,
				size_t length, int64_t offset)
{
	struct reader *self =
		(struct reader *)((char *)file - offsetof(struct reader, long_frames));
	const struct sets_block *blocks = self->own.index.blocks;
	int64_t at = SETS_LAYOUT_HEADER + offset;
	size_t number = 0;

	if (offset >= file->stat.size)
		return 0;
	length = MIN(length, (size_t)(file->stat.size - offset));
	ssize_t got = sets_file_read(self->own.raw, call, bytes, length, at);
	if (got >= 0)
		return got;

	while (blocks[number].at + blocks[number].stored <= at)
		number++;
	length = MIN(length, (size_t)(blocks[number].at + blocks[number].stored - at));
	pthread_mutex_lock(&self->later_lock);
	for (bool more = self->later.raw || renew(self, call); more && still_holds(self, number);) {
		got = sets_file_read(self->later.raw, call, bytes, length, at);
		more = got < 0 && renew(self, call);
	}
	pthread_mutex_unlock(&self->later_lock);
	return got;
}

static void long_frames_close(struct sets_file *file)
{
	(void)file;
}

static ssize_t read_long(struct reader *self, struct sets_call *call, void *bytes, size_t length,
			 int64_t offset)
{
	static const struct sets_file_ops ops = {.read = long_frames_read,
						 .close = long_frames_close};
	const struct sets_index *index = &self->own.index;
	const struct sets_block *last = &index->blocks[index->count - 1];

	while (last->length <= index->shape.block_size)
		last--;
	pthread_mutex_lock(&self->long_lock);
	if (!self->long_content) {
		self->long_frames = (struct sets_file){&ops, self->own.raw->stat};
		self->long_frames.stat.size = last->at + last->stored - SETS_LAYOUT_HEADER;
		self->long_content =
			sets_decoded_open(call, &sets_codec_zstd, &self->long_frames, NULL, NULL);
	}
	struct sets_file *content = self->long_content;
	pthread_mutex_unlock(&self->long_lock);

	ssize_t got = content ? sets_file_read(content, call, bytes, length, offset) : -1;
	char beyond;
	/* The last frame's checksum comes after its last byte. */
	if (got > 0 && offset + got == last->start + last->length &&
	    sets_file_read(content, call, &beyond, 1, offset + got) < 0)
		return -1;
	return got ? got : sets_fail(call, EIO, "the content is shorter than its table says");
}

static ssize_t reader_read(struct sets_file *file, struct sets_call *call, void *bytes,
			   size_t length, int64_t offset)
{
	struct reader *self = (struct reader *)file;
	const struct sets_index *index = &self->own.index;

	if (offset >= index->size)
		return 0;
	size_t number = sets_index_find(index, offset);
	const struct sets_block *block = &index->blocks[number];
	struct slot *slot = &self->slots[number % self->slot_count];

	length = MIN(length, (size_t)(block->start + block->length - offset));
	if (block->length > index->shape.block_size)
		return read_long(self, call, bytes, length, offset);
	if (self->ahead)
		read_ahead(self, number, offset, length);

	pthread_mutex_lock(&slot->lock);
	int result = fill(slot, call, number);
	if (!result)
		memcpy(bytes, slot->plain.data + (offset - block->start), length);
	pthread_mutex_unlock(&slot->lock);
	return result ? -1 : (ssize_t)length;
}

static void reader_advise(struct sets_file *file, struct sets_call *call, int64_t offset,
			  int64_t length)
{
	const struct version *own = &((struct reader *)file)->own;
	const struct sets_index *index = &own->index;

	if (offset >= index->size || index->scattered)
		return;
	const struct sets_block *first = &index->blocks[sets_index_find(index, offset)];
	const struct sets_block *last =
		&index->blocks[sets_index_find(index, offset + MIN(length, index->size) - 1)];
	sets_file_advise(own->raw, call, first->at, last->at + last->stored - first->at);
}

static void reader_close(struct sets_file *file)
{
	struct reader *self = (struct reader *)file;

	for (struct slot *slot = self->slots; slot < self->slots + SLOTS; slot++) {
		pthread_mutex_lock(&self->lock);
		while (slot->busy)
			pthread_cond_wait(&self->idle, &self->lock);
		pthread_mutex_unlock(&self->lock);
		sets_buf_free(&slot->plain);
		sets_buf_free(&slot->stored);
		ZSTD_freeDCtx(slot->context);
	}
	sets_file_close(self->long_content);
	drop(&self->later);
	sets_index_free(&self->own.index);
	sets_file_close(self->taken);
	sets_store_release(self->store);
	free(self->path);
	free(self);
}

int sets_layout_adopt(struct sets_call *call, struct sets_file *raw, struct sets_store *store,
		      const char *path, struct sets_file **plain)
{
	static const struct sets_file_ops ops = {
		.read = reader_read, .advise = reader_advise, .close = reader_close};
	struct reader *self = malloc(sizeof(*self));

	if (!self)
		return sets_fail_errno(call, ENOMEM);
	*self = (struct reader){.file = {&ops, raw->stat},
				.cues = sets_carry_from(call),
				.lock = PTHREAD_MUTEX_INITIALIZER,
				.idle = PTHREAD_COND_INITIALIZER,
				.later_lock = PTHREAD_MUTEX_INITIALIZER,
				.long_lock = PTHREAD_MUTEX_INITIALIZER};
	for (int i = 0; i < SLOTS; i++)
		self->slots[i] = (struct slot){.lock = PTHREAD_MUTEX_INITIALIZER, .reader = self};
	if (store && store != sets_store_local()) {
		self->store = sets_store_hold(store);
		self->path = strdup(path);
	}

	int result = self->store && !self->path ? sets_fail_errno(call, ENOMEM)
						: load(self, call, raw, &self->own);
	if (result <= 0) {
		reader_close(&self->file);
		return result;
	}
	self->taken = self->own.raw;
	if (!self->own.raw)
		self->own.raw = raw;
	if (store && self->taken)
		sets_file_close(raw);
	else if (store)
		self->taken = raw;
	self->slot_count =
		MAX(SLOTS_MIN, MIN(SLOTS, SLOT_BYTES / self->own.index.shape.block_size));
	self->ahead = store == sets_store_local();
	self->file.stat = self->own.raw->stat;
	self->file.stat.size = self->own.index.size;
	*plain = &self->file;
	return 1;
}

int sets_layout_open(struct sets_call *call, struct sets_file *raw, struct sets_file **plain)
{
	return sets_layout_adopt(call, raw, NULL, NULL, plain);
}
