#include "config.h"

#include "layer/compress/splice.h"

#include "store/local.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* The local store reads in order. Others send several parts at once, and may repeat one. */
#define LOCAL_WINDOW (4 << 20)
#define WINDOW (64 << 20)
#define FIRST_STEP (16 << 10)
#define STEP (1 << 20)

struct spliced {
	struct sets_file file;
	const struct sets_splice *splice;
	pthread_mutex_t lock;
	struct sets_stream *stream;
	int64_t made; /* the ring holds the bytes just before this offset in the stream */
	bool ended;
	int64_t window;
	struct sets_buf ring; /* grows to the window */
};

static ssize_t read_start(const struct sets_splice *splice, struct sets_call *call, void *bytes,
			  size_t length, int64_t offset)
{
	size_t low = 0, high = splice->edit_count;

	while (low < high) { /* the first edit that ends after the offset */
		size_t middle = (low + high) / 2;
		const struct sets_edit *edit = &splice->edits[middle];

		if (edit->offset + (int64_t)edit->bytes.length > offset)
			high = middle;
		else
			low = middle + 1;
	}
	const struct sets_edit *edit = low < splice->edit_count ? &splice->edits[low] : NULL;
	if (edit && edit->offset <= offset) {
		length = MIN(length, edit->bytes.length - (size_t)(offset - edit->offset));
		memcpy(bytes, edit->bytes.data + (offset - edit->offset), length);
		return (ssize_t)length;
	}
	length = MIN(length, (size_t)((edit ? edit->offset : splice->cut) - offset));
	ssize_t got = sets_file_read(splice->old, call, bytes, length, offset);
	return got ? got : sets_fail(call, ESTALE, "the file changed while it was being read");
}

/* Get the stream's byte at this offset into the ring, unless it ends before. */
static int reach(struct spliced *self, struct sets_call *call, int64_t offset)
{
	if (!self->stream || offset < self->made - self->window) {
		sets_stream_close(self->stream);
		self->made = 0;
		self->ended = false;
		self->stream = self->splice->start(call, self->splice->arg);
	}
	while (self->stream && !self->ended && self->made <= offset) {
		int64_t at = self->made % self->window;
		size_t step = (size_t)MIN(self->window - at, MIN(self->made + FIRST_STEP, STEP));

		self->ring.length = (size_t)at;
		char *room = self->made < self->window ? sets_buf_room(&self->ring, step)
						       : self->ring.data + at;
		ssize_t got = room ? sets_stream_read(self->stream, call, room, step)
				   : sets_fail_errno(call, ENOMEM);

		if (got < 0) {
			sets_stream_close(self->stream);
			self->stream = NULL;
		} else {
			self->made += got;
			self->ended = !got;
		}
	}
	return self->stream ? 0 : -1;
}

static ssize_t spliced_read(struct sets_file *file, struct sets_call *call, void *bytes,
			    size_t length, int64_t offset)
{
	struct spliced *self = (struct spliced *)file;

	if (offset < self->splice->cut)
		return read_start(self->splice, call, bytes, length, offset);
	offset -= self->splice->cut;
	pthread_mutex_lock(&self->lock);
	ssize_t got = reach(self, call, offset);
	if (!got && offset < self->made) {
		int64_t at = offset % self->window;

		got = (ssize_t)MIN(length, (size_t)MIN(self->made - offset, self->window - at));
		memcpy(bytes, self->ring.data + at, (size_t)got);
	}
	pthread_mutex_unlock(&self->lock);
	return got;
}

static void spliced_close(struct sets_file *file)
{
	sets_stream_close(((struct spliced *)file)->stream);
	sets_buf_free(&((struct spliced *)file)->ring);
	free(file);
}

struct sets_file *sets_splice_open(struct sets_call *call, const struct sets_splice *splice,
				   const struct sets_store *store)
{
	static const struct sets_file_ops ops = {.read = spliced_read, .close = spliced_close};
	size_t window = store == sets_store_local() ? LOCAL_WINDOW : WINDOW;
	struct spliced *self = malloc(sizeof(*self));

	if (!self) {
		sets_fail_errno(call, ENOMEM);
		return NULL;
	}
	*self = (struct spliced){.file.ops = &ops,
				 .splice = splice,
				 .lock = PTHREAD_MUTEX_INITIALIZER,
				 .window = (int64_t)window};
	sets_stat_init(&self->file.stat, S_IFREG);
	if (!splice->endless && reach(self, call, LOCAL_WINDOW - STEP)) {
		spliced_close(&self->file);
		return NULL;
	}
	if (self->ended)
		self->file.stat.size = splice->cut + self->made;
	return &self->file;
}

int sets_splice_commit(struct sets_store *store, struct sets_call *call, const char *path,
		       struct sets_file *content, struct sets_change change, struct sets_stat *st)
{
	const struct sets_splice *splice = ((struct spliced *)content)->splice;
	int64_t size = content->stat.size == SETS_NO_SIZE ? INT64_MAX : content->stat.size;
	struct sets_extent *extents = calloc(splice->edit_count + 1, sizeof(*extents));
	size_t count = 0;

	if (!extents)
		return sets_fail_errno(call, ENOMEM);
	for (const struct sets_edit *edit = splice->edits; count < splice->edit_count; edit++)
		extents[count++] = (struct sets_extent){edit->offset, (int64_t)edit->bytes.length};
	if (size > splice->cut)
		extents[count++] = (struct sets_extent){splice->cut, size - splice->cut};
	change.content = content;
	change.extents = extents;
	change.extent_count = change.patch ? count : 0;
	int result = sets_store_commit(store, call, path, &change, st);
	free(extents);
	return result;
}
