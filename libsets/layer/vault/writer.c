/* Storing, syncing and removing a file's segments. */
#include "config.h"

#include "layer/vault/content.h"

#include "base/task.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define TABLE_GOAL 8192	     /* segments grow so that a file needs no more, while they can */
#define STREAM_BATCH 32	     /* segments asked at once of content whose size is not known */
#define IN_FLIGHT (16 << 20) /* bytes of plaintext */
#define SYNC_WIDTH 16

struct writing {
	struct sets_visit *visit;
	const struct sets_change *change;
	struct sets_node *node;
	struct sets_buf *table;
	const struct sets_buf *base;
	int64_t base_size, present; /* the content is known to have at least `present` bytes */
	size_t extent;		    /* the first that may touch the next segment */
	struct sets_buf todo;	    /* indexes, as size_t */
	_Atomic int64_t size;	    /* INT64_MAX until it is known */
};

static uint8_t *hash_at(const struct sets_buf *table, size_t index)
{
	return (uint8_t *)table->data + index * SETS_KEY;
}

static int fail_size(struct sets_call *call)
{
	return sets_fail(call, EIO, "the content is not of its stated size");
}

static int write_segment(struct sets_call *call, size_t position, void *arg)
{
	struct writing *self = arg;
	struct sets_vault *vault = self->visit->vault;
	struct sets_file *content = self->change->content;
	size_t index = ((const size_t *)self->todo.data)[position];
	int64_t offset = (int64_t)index << self->node->shift, size = self->size;
	struct sets_buf bytes = {0};
	char stored[SETS_STORED_MAX];

	if (offset >= size)
		return 0;
	size_t length = (size_t)MIN(1 << self->node->shift, size - offset);
	char *plain = malloc(length);
	ssize_t got = !plain ? sets_fail_errno(call, ENOMEM)
		      : sets_call_check(call)
			      ? -1
			      : sets_file_read_all(content, call, plain, length, offset);
	if (got >= 0 && (size_t)got < length) {
		while (offset + got < size &&
		       !atomic_compare_exchange_weak(&self->size, &size, offset + got))
			;
		if (content->stat.size != SETS_NO_SIZE)
			got = fail_size(call);
	}
	int result = got < 0 ||
		     (got && sets_segment_encode(call, self->visit->view->epochs.all, plain,
						 (size_t)got, &bytes, hash_at(self->table, index)));
	free(plain);

	/* Here they are synced later, all together. A server may know no other way to be asked. */
	struct sets_change how = sets_change_of(NULL);
	how.durable = vault->store.remote && self->change->durable;
	if (!result && got)
		result = sets_depot_write(&vault->depot, call,
					  sets_stored_name(SETS_DATA_AREA, self->node->id,
							   hash_at(self->table, index), stored),
					  &bytes, how, NULL);
	sets_buf_free(&bytes);
	return result ? -1 : 0;
}

/* It is asked of each segment in order. */
static bool is_untouched(struct writing *self, size_t index)
{
	const struct sets_change *change = self->change;
	int64_t start = (int64_t)index << self->node->shift;
	int64_t end = MIN(start + (1 << self->node->shift), self->size);

	if (!self->base || end != MIN(start + (1 << self->node->shift), self->base_size) ||
	    end > self->present)
		return false;
	for (; self->extent < change->extent_count; self->extent++) {
		const struct sets_extent *extent = &change->extents[self->extent];

		if (extent->length && extent->length > start - extent->offset)
			return extent->offset >= end;
	}
	return true;
}

static int write_batch(struct writing *self, size_t first, size_t count)
{
	struct sets_call *call = self->visit->call;
	unsigned shift = self->node->shift;

	if (first + count > SETS_SEGMENTS_MAX)
		return sets_fail(call, EFBIG, "a file has at most %d segments", SETS_SEGMENTS_MAX);
	char *room = sets_buf_room(self->table, count * SETS_KEY);
	if (!room)
		return sets_fail_errno(call, ENOMEM);
	memset(room, 0, count * SETS_KEY + 1);
	self->table->length += count * SETS_KEY;

	sets_buf_truncate(&self->todo, 0);
	for (size_t index = first; index < first + count; index++) {
		if (is_untouched(self, index))
			memcpy(hash_at(self->table, index), hash_at(self->base, index), SETS_KEY);
		else
			sets_buf_add(&self->todo, &index, sizeof(index));
	}
	if (self->todo.failed)
		return sets_fail_errno(call, ENOMEM);
	return sets_task_each(call, self->todo.length / sizeof(size_t),
			      MIN(sets_depot_width(&self->visit->vault->depot), IN_FLIGHT >> shift),
			      write_segment, self);
}

/* Whether content of unknown size has so many bytes; -1 on failure. */
static int reaches(struct sets_call *call, struct sets_file *content, int64_t size)
{
	char byte;

	return size ? (int)sets_file_read(content, call, &byte, 1, size - 1) : 1;
}

static int write_segments(struct writing *self)
{
	const struct sets_change *change = self->change;
	struct sets_call *call = self->visit->call;
	struct sets_node *node = self->node;

	self->present = self->size;
	if (self->base && self->size == INT64_MAX) {
		size_t count = change->extent_count;
		int64_t last = MIN(count ? change->extents[count - 1].offset : 0, self->base_size);
		int reached = reaches(call, change->content, last);

		if (reached < 0)
			return -1;
		self->present = reached ? last : 0;
	}
	for (size_t done = 0, count; (int64_t)done << node->shift < self->size; done += count) {
		count = self->size == INT64_MAX
				? STREAM_BATCH
				: (size_t)((self->size - 1) >> node->shift) + 1 - done;
		if (write_batch(self, done, count))
			return -1;
	}
	node->size = self->size;
	sets_buf_truncate(self->table, sets_body_length(node));
	return sets_digest_of("", 0, self->table->data, self->table->length, node->hash)
		       ? 0
		       : sets_fail_crypto(call);
}

static int write_inline(struct sets_visit *visit, struct sets_file *content, struct sets_node *node,
			struct sets_buf *body)
{
	int64_t size = content->stat.size;
	size_t length = size == SETS_NO_SIZE ? 1 << SETS_SHIFT_MIN : (size_t)size;
	char *plain = malloc(length + 1);
	ssize_t got = plain ? sets_file_read_all(content, visit->call, plain, length, 0)
			    : sets_fail_errno(visit->call, ENOMEM);

	if (got >= 0 && size != SETS_NO_SIZE && got != size)
		got = fail_size(visit->call);
	node->kind = SETS_INLINE;
	node->shift = SETS_SHIFT_MIN;
	node->size = got;
	memset(node->id, 0, SETS_ID);
	int result = got < 0 ? -1
			     : sets_segment_encode(visit->call, visit->view->epochs.all, plain,
						   (size_t)got, body, node->hash);
	free(plain);
	return result;
}

int sets_content_write(struct sets_visit *visit, const struct sets_change *change,
		       const struct sets_buf *base, struct sets_node *node, struct sets_buf *body)
{
	int64_t size = change->content->stat.size;
	int big = size == SETS_NO_SIZE
			  ? reaches(visit->call, change->content, (1 << SETS_SHIFT_MIN) + 1)
			  : size > 1 << SETS_SHIFT_MIN;
	struct writing writing = {.visit = visit,
				  .change = change,
				  .node = node,
				  .table = body,
				  .base = node->kind == SETS_SEGMENTED ? base : NULL,
				  .base_size = node->size,
				  .size = size == SETS_NO_SIZE ? INT64_MAX : size};
	char stored[SETS_STORED_MAX];

	if (big <= 0)
		return big ? -1 : write_inline(visit, change->content, node, body);
	if (!writing.base) {
		node->kind = SETS_SEGMENTED;
		node->shift = SETS_SHIFT_MIN;
		while (node->shift < SETS_SHIFT_MAX && size >> node->shift > TABLE_GOAL)
			node->shift++;
		if (!sets_random(node->id, SETS_ID))
			return sets_fail_crypto(visit->call);
		/* Or each segment in flight would be sent twice. */
		if (sets_depot_prepare(
			    &visit->vault->depot, visit->call,
			    sets_stored_name(SETS_DATA_AREA, node->id, node->id, stored)))
			return -1;
	}
	int result = write_segments(&writing);
	if (result)
		sets_content_discard(visit, node, body, writing.base);
	sets_buf_free(&writing.todo);
	return result;
}

/* Work on each of the segments that a body has and another lacks. */
struct sweep {
	struct sets_vault *vault;
	const struct sets_node *node;
	const struct sets_buf *body;
	bool whole;
	struct sets_buf todo;
};

static int sweep(struct sets_visit *visit, struct sets_call *call, const struct sets_node *node,
		 const struct sets_buf *body, const struct sets_buf *except, unsigned width,
		 int (*each)(struct sets_call *call, size_t position, void *arg))
{
	struct sweep self = {visit->vault, node, body, !except, {0}};

	for (size_t index = 0; index < body->length / SETS_KEY; index++)
		if (!sets_is_zero(hash_at(body, index), SETS_KEY) &&
		    (!except || index >= except->length / SETS_KEY ||
		     memcmp(hash_at(body, index), hash_at(except, index), SETS_KEY)))
			sets_buf_add(&self.todo, &index, sizeof(index));
	int result = self.todo.failed ? sets_fail_errno(call, ENOMEM)
				      : sets_task_each(call, self.todo.length / sizeof(size_t),
						       width, each, &self);
	sets_buf_free(&self.todo);
	return result;
}

static size_t swept(const struct sweep *self, size_t position, char stored[SETS_STORED_MAX])
{
	size_t index = ((const size_t *)self->todo.data)[position];

	sets_stored_name(SETS_DATA_AREA, self->node->id, hash_at(self->body, index), stored);
	return index;
}

static int sync_segment(struct sets_call *call, size_t position, void *arg)
{
	const struct sweep *self = arg;
	char stored[SETS_STORED_MAX];

	swept(self, position, stored);
	return sets_depot_sync(&self->vault->depot, call, stored);
}

int sets_content_sync(struct sets_visit *visit, const struct sets_node *node,
		      const struct sets_buf *body, const struct sets_buf *except)
{
	char folder[SETS_STORED_MAX];

	if (node->kind != SETS_SEGMENTED)
		return 0;
	if (sweep(visit, visit->call, node, body, except, SYNC_WIDTH, sync_segment))
		return -1;
	return except ? 0
		      : sets_depot_sync(&visit->vault->depot, visit->call,
					sets_stored_name(SETS_DATA_AREA, node->id, NULL, folder));
}

static int discard_segment(struct sets_call *call, size_t position, void *arg)
{
	const struct sweep *self = arg;
	char stored[SETS_STORED_MAX];
	size_t index = swept(self, position, stored);

	if (sets_content_is_needed(self->vault, hash_at(self->body, index), index, self->whole))
		return 0;
	return sets_depot_remove(&self->vault->depot, call, stored, false);
}

void sets_content_discard(struct sets_visit *visit, const struct sets_node *node,
			  const struct sets_buf *body, const struct sets_buf *except)
{
	const struct sets_depot *depot = &visit->vault->depot;
	struct sets_call call = *visit->call;
	char folder[SETS_STORED_MAX];

	/* It may be clearing up after the very call that was cancelled. */
	call.stop = NULL;
	call.peer = NULL;
	if (node->kind == SETS_SEGMENTED &&
	    !sweep(visit, &call, node, body, except, sets_depot_width(depot), discard_segment) &&
	    !except)
		sets_depot_remove(depot, &call,
				  sets_stored_name(SETS_DATA_AREA, node->id, NULL, folder), true);
}
