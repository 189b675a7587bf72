/*
 * Reading a file. Whole blocks go straight to the caller; other reads are served from a window of
 * plaintext, which grows while the reading is sequential so that its segments are fetched at once.
 * At its full size, the next one is decoded while the reader uses this one.
 */
#include "config.h"

#include "layer/vault/content.h"

#include "base/task.h"
#include "layer/carry.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define LOCAL_WINDOW (1 << 20)
#define LOCAL_ADVICE (8 << 20)
#define REMOTE_WINDOW (8 << 20)

struct sets_reader {
	struct sets_file file;
	struct sets_vault *vault;
	struct sets_view *view;
	struct sets_slot slot;
	struct sets_node node;
	struct sets_buf table;
	struct sets_carried cues;

	/* Under the vault's lock: the segments to discard on closing, as a body with gaps. */
	LIST_ENTRY(sets_reader) link;
	struct sets_buf doomed;
	bool all_doomed;

	pthread_mutex_t lock; /* of the rest */
	char *window;
	int64_t start, end;
	int64_t next; /* where the last decoding ended */
	size_t ahead;
	int64_t advised;
	struct following {
		struct sets_call *call; /* while it is being decoded */
		char *bytes;
		int64_t start, end; /* empty if there is none, or if it failed */
	} following;
	pthread_cond_t followed;
};

struct decoding {
	struct sets_reader *reader;
	int64_t start, end;
	char *plain;
	pthread_mutex_t lock;
	int64_t good; /* where the first failure is */
	struct sets_call *call;
};

static int explain_missing(struct sets_reader *self, struct sets_call *call)
{
	struct sets_visit visit = {.vault = self->vault, .view = self->view, .call = call};
	struct sets_dentry now;

	call->fresh_after = sets_wall();
	if (sets_dentry_load(&visit, &self->slot, &now, NULL) || !now.exists ||
	    memcmp(now.head.node.hash, self->node.hash, SETS_KEY))
		return sets_fail(call, ESTALE, "the file was changed while it was being read");
	return sets_fail(call, EIO, "a segment is missing: not yet synced, or removed");
}

/* A failure is kept, not returned: the segments before it are still wanted. */
static int decode_segment(struct sets_call *call, size_t index, void *arg)
{
	struct decoding *decoding = arg;
	struct sets_reader *self = decoding->reader;
	unsigned shift = self->node.shift;
	int64_t number = (decoding->start >> shift) + (int64_t)index, base = number << shift;
	int64_t limit = MIN(base + (1 << shift), self->node.size);
	int64_t start = MAX(base, decoding->start), end = MIN(limit, decoding->end);
	const uint8_t *hash = (const uint8_t *)self->table.data + number * SETS_KEY;
	char stored[SETS_STORED_MAX];
	struct sets_file *file = NULL;

	sets_stored_name(SETS_DATA_AREA, self->node.id, hash, stored);
	sets_carry_to(call, &self->cues);
	int result =
		sets_depot_open(&self->vault->depot, call, stored,
				end - start > SETS_BLOCK ? SETS_OPEN_SEQUENTIAL : 0, &file) ||
		sets_segment_decode(call, &self->view->epochs, file, hash, (size_t)(limit - base),
				    (size_t)(start - base), (size_t)(end - start),
				    decoding->plain + (start - decoding->start));
	sets_file_close(file);
	if (!result)
		return 0;
	if (call->error == ENOENT)
		explain_missing(self, call);
	if (call->error == EIO)
		sets_blame(call, stored);
	pthread_mutex_lock(&decoding->lock);
	if (start < decoding->good) {
		decoding->good = start;
		sets_fail_as(decoding->call, call);
	}
	pthread_mutex_unlock(&decoding->lock);
	return 0;
}

/* How many bytes from start were decoded; -1 if none. */
static ssize_t decode(struct sets_reader *self, struct sets_call *call, int64_t start, int64_t end,
		      char *plain)
{
	struct sets_call failure = *call;
	struct decoding decoding = {self, start,   end, plain, PTHREAD_MUTEX_INITIALIZER,
				    end,  &failure};
	unsigned shift = self->node.shift;

	/* Twice the width, so that the processors have work while the disk has. */
	sets_task_each(call, (size_t)(((end - 1) >> shift) - (start >> shift) + 1),
		       2 * sets_depot_width(&self->vault->depot), decode_segment, &decoding);
	return decoding.good > start ? decoding.good - start : sets_fail_as(call, &failure);
}

/* The kernel reads ahead within a file, but cannot know which segment comes next. */
static void advise(struct sets_reader *self, const struct sets_call *call, int64_t start,
		   int64_t end)
{
	unsigned shift = self->node.shift;
	struct sets_call quiet = *call;
	char stored[SETS_STORED_MAX];
	struct sets_file *file;

	for (int64_t number = howmany(start, 1 << shift); number << shift < end; number++) {
		sets_stored_name(SETS_DATA_AREA, self->node.id,
				 (const uint8_t *)self->table.data + number * SETS_KEY, stored);
		if (sets_depot_open(&self->vault->depot, &quiet, stored, 0, &file))
			return;
		sets_file_advise(file, &quiet, 0, (int64_t)sets_segment_length(1 << shift));
		sets_file_close(file);
	}
}

static size_t copy_window(struct sets_reader *self, void *bytes, size_t length, int64_t offset)
{
	if (!self->window || offset < self->start || offset >= self->end)
		return 0;
	length = MIN(length, (size_t)(self->end - offset));
	memcpy(bytes, self->window + (offset - self->start), length);
	return length;
}

/* A failure is left for the reader's own attempt to find. */
static void decode_following(void *arg)
{
	struct sets_reader *self = arg;
	struct following *following = &self->following;

	advise(self, following->call, following->start + LOCAL_ADVICE,
	       MIN(following->end + LOCAL_ADVICE, self->node.size));
	ssize_t got =
		decode(self, following->call, following->start, following->end, following->bytes);
	pthread_mutex_lock(&self->lock);
	following->end = following->start + MAX(got, 0);
	free(following->call);
	following->call = NULL;
	pthread_cond_broadcast(&self->followed);
	pthread_mutex_unlock(&self->lock);
}

/* With the lock: begin to decode from where the last decoding ended. */
static void follow(struct sets_reader *self, const struct sets_call *call)
{
	struct following *following = &self->following;

	if (following->call || self->next >= self->node.size ||
	    (!following->bytes && !(following->bytes = malloc(LOCAL_WINDOW))) ||
	    !(following->call = sets_call_keep(call)))
		return;
	following->start = self->next;
	following->end = MIN(self->next + LOCAL_WINDOW, self->node.size);
	if (!sets_task_start(decode_following, self))
		return;
	free(following->call);
	following->call = NULL;
	following->end = following->start;
}

/* With the lock: if the following window has this offset, make it the window. */
static bool advance(struct sets_reader *self, const struct sets_call *call, int64_t offset)
{
	struct following *following = &self->following;

	while (following->call && offset >= following->start && offset < following->end)
		pthread_cond_wait(&self->followed, &self->lock);
	if (offset < following->start || offset >= following->end)
		return false;
	char *spare = self->end - self->start >= LOCAL_WINDOW ? self->window : NULL;
	if (!spare)
		free(self->window);
	self->window = following->bytes;
	self->start = following->start;
	self->next = self->end = following->end;
	*following = (struct following){.bytes = spare};
	follow(self, call);
	return true;
}

static ssize_t reader_read(struct sets_file *file, struct sets_call *call, void *bytes,
			   size_t length, int64_t offset)
{
	struct sets_reader *self = (struct sets_reader *)file;
	int64_t size = file->stat.size, start = offset - offset % SETS_BLOCK;
	size_t most = self->vault->store.remote ? REMOTE_WINDOW : LOCAL_WINDOW;

	if (offset >= size || !length)
		return 0;
	length = MIN(MIN(length, REMOTE_WINDOW), (size_t)(size - offset));
	int64_t wanted = offset + (int64_t)length;

	pthread_mutex_lock(&self->lock);
	size_t copied = copy_window(self, bytes, length, offset);
	if (!copied && advance(self, call, offset))
		copied = copy_window(self, bytes, length, offset);
	int64_t end = wanted, advised = 0, advice = 0;
	if (!copied) {
		self->ahead = start == self->next ? MIN(MAX(4 * self->ahead, SETS_BLOCK), most) : 0;
		end = MAX(roundup(wanted, SETS_BLOCK), start + (int64_t)self->ahead);
		self->next = end = MIN(end, size);
		if (self->ahead > SETS_BLOCK && !self->vault->store.remote) {
			advised = MAX(self->advised, start);
			advice = MIN(end + LOCAL_ADVICE / (int64_t)(most / self->ahead), size);
		}
		self->advised = advice;
		if (self->ahead == LOCAL_WINDOW && !self->vault->store.remote)
			follow(self, call);
	}
	pthread_mutex_unlock(&self->lock);
	if (copied)
		return (ssize_t)copied;
	advise(self, call, advised, advice);
	if (start == offset && end == wanted)
		return decode(self, call, start, end, bytes);

	char *window = end > start ? malloc((size_t)(end - start)) : NULL;
	ssize_t got =
		window ? decode(self, call, start, end, window) : sets_fail_errno(call, ENOMEM);
	if (got > 0) {
		pthread_mutex_lock(&self->lock);
		char *old = self->window;
		self->window = window;
		self->start = start;
		self->end = start + got;
		got = (ssize_t)copy_window(self, bytes, length, offset);
		pthread_mutex_unlock(&self->lock);
		window = old;
	}
	free(window);
	return got;
}

bool sets_content_is_needed(struct sets_vault *vault, const uint8_t *hash, size_t index, bool whole)
{
	size_t at = index * SETS_KEY;
	struct sets_reader *reader;

	pthread_mutex_lock(&vault->lock);
	LIST_FOREACH (reader, &vault->readers, link)
		if (at < reader->table.length && !memcmp(reader->table.data + at, hash, SETS_KEY))
			break;
	if (reader && !reader->doomed.length &&
	    sets_buf_room(&reader->doomed, reader->table.length))
		memset(reader->doomed.data, 0, (reader->doomed.length = reader->table.length) + 1);
	if (reader && reader->doomed.length) {
		memcpy(reader->doomed.data + at, hash, SETS_KEY);
		reader->all_doomed |= whole;
	}
	pthread_mutex_unlock(&vault->lock);
	return reader;
}

static void reader_close(struct sets_file *file)
{
	struct sets_reader *self = (struct sets_reader *)file;

	pthread_mutex_lock(&self->lock);
	while (self->following.call)
		pthread_cond_wait(&self->followed, &self->lock);
	pthread_mutex_unlock(&self->lock);
	free(self->following.bytes);
	if (self->node.kind == SETS_SEGMENTED) {
		pthread_mutex_lock(&self->vault->lock);
		LIST_REMOVE(self, link);
		pthread_mutex_unlock(&self->vault->lock);
	}
	if (self->doomed.length) {
		struct sets_call call;
		struct sets_visit visit = {.vault = self->vault, .view = self->view, .call = &call};

		sets_call_init(&call);
		sets_content_discard(&visit, &self->node, &self->doomed,
				     self->all_doomed ? NULL : &(struct sets_buf){0});
	}
	sets_buf_free(&self->doomed);
	sets_buf_free(&self->table);
	free(self->window);
	sets_view_release(self->view);
	sets_store_release(&self->vault->store);
	free(self);
}

static int decode_inline(struct sets_reader *self, struct sets_call *call)
{
	size_t size = (size_t)self->node.size;
	struct sets_file *stored = sets_file_of_bytes(call, self->table.data, self->table.length);

	self->window = malloc(size + 1);
	self->end = self->node.size;
	int result = stored && self->window
			     ? sets_segment_decode(call, &self->view->epochs, stored,
						   self->node.hash, size, 0, size, self->window)
			     : sets_fail_errno(call, ENOMEM);
	sets_file_close(stored);
	sets_buf_free(&self->table);
	return result;
}

struct sets_file *sets_content_open(struct sets_visit *visit, const struct sets_dentry *entry,
				    struct sets_buf *body)
{
	static const struct sets_file_ops ops = {.read = reader_read, .close = reader_close};
	struct sets_reader *self = calloc(1, sizeof(*self));
	struct sets_vault *vault = visit->vault;
	char stored[SETS_STORED_MAX];

	if (!self) {
		sets_buf_free(body);
		sets_fail_errno(visit->call, ENOMEM);
		return NULL;
	}
	self->file.ops = &ops;
	self->vault = vault;
	self->cues = sets_carry_from(visit->call);
	sets_store_hold(&vault->store);
	self->view = sets_view_hold(visit->view);
	self->slot = entry->head.slot;
	self->node = entry->head.node;
	self->table = *body;
	*body = (struct sets_buf){0};
	pthread_mutex_init(&self->lock, NULL);
	pthread_cond_init(&self->followed, NULL);
	sets_node_stat(&self->node, &self->file.stat);

	if (self->node.kind == SETS_SEGMENTED) {
		pthread_mutex_lock(&vault->lock);
		LIST_INSERT_HEAD(&vault->readers, self, link);
		pthread_mutex_unlock(&vault->lock);
		sets_stored_name(SETS_DATA_AREA, self->node.id, self->node.id, stored);
		/* A folder that is missing is explained when it is read from. */
		if (!sets_depot_check(&vault->depot, visit->call, stored) ||
		    visit->call->error == ENOENT)
			return &self->file;
	} else if (!decode_inline(self, visit->call)) {
		return &self->file;
	} else if (visit->call->error == EIO) {
		sets_blame(visit->call, sets_dentry_stored(entry, stored));
	}
	reader_close(&self->file);
	return NULL;
}
