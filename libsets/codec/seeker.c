#include "config.h"

#include "codec/seeker.h"

#include "codec/decoded.h"
#include "codec/spool.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define BLOCK_SIZE (128 << 10)
#define BLOCKS 12
#define CURSORS 4
#define WASTE_FREE 64 /* blocks that may be wasted before spooling is considered */

struct block {
	char *bytes;
	int64_t number;
	size_t length; /* short at the end of the content, or where it is damaged */
	bool valid, busy;
	struct sets_call *damage;
	uint64_t used;
};

struct cursor {
	struct sets_stream *stream;
	int64_t offset;
	bool busy;
	uint64_t used;
};

struct seeker {
	struct sets_file file;
	struct sets_producer *producer;
	pthread_mutex_t lock; /* over all below; whoever made something busy uses it unlocked */
	pthread_cond_t changed;
	struct block blocks[BLOCKS];
	struct cursor cursors[CURSORS];
	uint64_t clock;
	int64_t size;	  /* once a stream has ended */
	int64_t frontier; /* the first block that was never reached */
	int64_t waste;	  /* blocks produced again only to get past them */
	struct sets_spool *spool;
};

static struct block *find_block(struct seeker *self, int64_t number)
{
	for (struct block *block = self->blocks; block < self->blocks + BLOCKS; block++)
		if (block->valid && block->number == number)
			return block;
	return NULL;
}

static void drop_block(struct block *block)
{
	free(block->damage);
	*block = (struct block){.bytes = block->bytes};
}

/* The block used longest ago, or NULL if all are busy. */
static struct block *spare_block(struct seeker *self)
{
	struct block *oldest = NULL;

	for (struct block *block = self->blocks; block < self->blocks + BLOCKS; block++)
		if (!block->busy && (!oldest || block->used < oldest->used))
			oldest = block;
	return oldest;
}

/* The cursor that reaches offset soonest, which may be busy; or else one to start anew, or NULL. */
static struct cursor *choose_cursor(struct seeker *self, int64_t offset, bool *restart)
{
	struct sets_producer *producer = self->producer;
	int64_t point = producer->nearest ? producer->nearest(producer, offset) : 0;
	struct cursor *best = NULL, *oldest = NULL;

	for (struct cursor *cursor = self->cursors; cursor < self->cursors + CURSORS; cursor++) {
		if ((cursor->busy || cursor->stream) && cursor->offset <= offset &&
		    cursor->offset >= point && (!best || cursor->offset > best->offset))
			best = cursor;
		if (!cursor->busy && (!oldest || cursor->used < oldest->used))
			oldest = cursor;
	}
	*restart = !best;
	if (!best && oldest)
		oldest->offset = point;
	return best ? best : oldest;
}

/* Read up to the next boundary between blocks. Returns 1 if it got there, 0 at the end, or -1. */
static int produce(struct cursor *cursor, struct sets_call *call, struct block *block)
{
	size_t wanted = BLOCK_SIZE - (size_t)(cursor->offset % BLOCK_SIZE);

	while (block->length < wanted) {
		ssize_t got = sets_stream_read(cursor->stream, call, block->bytes + block->length,
					       wanted - block->length);

		if (got <= 0)
			return (int)got;
		block->length += (size_t)got;
		cursor->offset += got;
	}
	return 1;
}

/* Move a cursor one block towards block `target`. The lock is released meanwhile. */
static int advance(struct seeker *self, struct sets_call *call, struct cursor *cursor, bool restart,
		   struct block *block, int64_t target)
{
	struct sets_spool *spool = self->spool;
	struct cursor moved = *cursor;

	cursor->busy = true;
	pthread_mutex_unlock(&self->lock);
	if (restart) {
		sets_stream_close(moved.stream);
		moved.offset = target * BLOCK_SIZE;
		moved.stream = self->producer->start(self->producer, call, &moved.offset);
	}
	int64_t number = moved.offset / BLOCK_SIZE;
	bool aligned = moved.offset % BLOCK_SIZE == 0;
	int more = moved.stream ? produce(&moved, call, block) : -1;
	if (aligned && more >= 0 && spool)
		sets_spool_put(spool, number, block->bytes, block->length);
	if (more <= 0)
		sets_stream_close(moved.stream);
	pthread_mutex_lock(&self->lock);

	*cursor = more > 0 ? (struct cursor){moved.stream, moved.offset, false, ++self->clock}
			   : (struct cursor){0};
	if (!more)
		self->size = moved.offset;
	/* Other failures belong to this call alone, and are not kept for the next. */
	if (more < 0 && call->error == EIO && aligned && number == target &&
	    (block->damage = calloc(1, sizeof(*call))))
		sets_fail_as(block->damage, call);
	else if (more < 0)
		return -1;
	block->number = number;
	block->valid = aligned && !find_block(self, number);

	self->waste += number < self->frontier && number != target;
	self->frontier = MAX(self->frontier, number + 1);
	if (!self->spool && self->waste > MAX(self->frontier, WASTE_FREE))
		self->spool = sets_spool_new(self->producer->secret);
	return 0;
}

static void unspool(struct seeker *self, struct block *block, int64_t number)
{
	struct sets_spool *spool = self->spool;

	pthread_mutex_unlock(&self->lock);
	ssize_t length = sets_spool_get(spool, number, block->bytes, BLOCK_SIZE);
	pthread_mutex_lock(&self->lock);
	block->number = number;
	block->length = (size_t)length;
	block->valid = length >= 0 && !find_block(self, number);
}

/* Do, or wait for, one step of the work that brings a block. */
static int approach(struct seeker *self, struct sets_call *call, int64_t number)
{
	struct block *block = spare_block(self);
	bool spooled = self->spool && sets_spool_has(self->spool, number), restart = false;
	struct cursor *cursor =
		block && !spooled ? choose_cursor(self, number * BLOCK_SIZE, &restart) : NULL;
	int result = 0;

	if (!block || (!spooled && (!cursor || cursor->busy)))
		return sets_call_wait(call, &self->changed, &self->lock);
	if (sets_call_check(call))
		return -1;
	drop_block(block);
	if (!block->bytes && !(block->bytes = malloc(BLOCK_SIZE)))
		return sets_fail_errno(call, ENOMEM);

	block->busy = true;
	if (spooled)
		unspool(self, block, number);
	else
		result = advance(self, call, cursor, restart, block, number);
	block->busy = false;
	block->used = block->valid ? ++self->clock : 0;
	pthread_cond_broadcast(&self->changed);
	return result;
}

static ssize_t take(struct seeker *self, struct sets_call *call, struct block *block, void *bytes,
		    size_t length, size_t start)
{
	if (start < block->length) {
		length = MIN(length, block->length - start);
		memcpy(bytes, block->bytes + start, length);
		block->used = ++self->clock;
		return (ssize_t)length;
	}
	if (!block->damage)
		return 0;
	/* The fault may be the store's, and pass: the next read tries again. */
	sets_fail_as(call, block->damage);
	drop_block(block);
	return -1;
}

static ssize_t seeker_read(struct sets_file *file, struct sets_call *call, void *bytes,
			   size_t length, int64_t offset)
{
	struct seeker *self = (struct seeker *)file;
	ssize_t got = 0;

	pthread_mutex_lock(&self->lock);
	while (!got && (self->size == SETS_NO_SIZE || offset < self->size)) {
		struct block *block = find_block(self, offset / BLOCK_SIZE);

		if (block) {
			got = take(self, call, block, bytes, length, (size_t)(offset % BLOCK_SIZE));
			break;
		}
		got = approach(self, call, offset / BLOCK_SIZE);
	}
	pthread_mutex_unlock(&self->lock);
	return got;
}

static void seeker_close(struct sets_file *file)
{
	struct seeker *self = (struct seeker *)file;

	for (size_t i = 0; i < CURSORS; i++)
		sets_stream_close(self->cursors[i].stream);
	for (size_t i = 0; i < BLOCKS; i++) {
		free(self->blocks[i].damage);
		free(self->blocks[i].bytes);
	}
	sets_spool_free(self->spool);
	self->producer->close(self->producer);
	pthread_cond_destroy(&self->changed);
	pthread_mutex_destroy(&self->lock);
	free(self);
}

static const struct sets_file_ops seeker_ops = {.read = seeker_read, .close = seeker_close};

struct sets_file *sets_seeker_open(struct sets_call *call, struct sets_producer *producer)
{
	struct seeker *self = malloc(sizeof(*self));

	if (!self) {
		producer->close(producer);
		sets_fail_errno(call, ENOMEM);
		return NULL;
	}
	*self = (struct seeker){.file.ops = &seeker_ops,
				.producer = producer,
				.lock = PTHREAD_MUTEX_INITIALIZER,
				.changed = PTHREAD_COND_INITIALIZER,
				.size = SETS_NO_SIZE,
				.spool = producer->once ? sets_spool_new(producer->secret) : NULL};
	sets_stat_init(&self->file.stat, S_IFREG);
	return &self->file;
}

int64_t sets_decoded_size(struct sets_file *file, struct sets_call *call)
{
	struct sets_file_stream whole = sets_stream_of_file(file, 0);
	struct seeker *self = (struct seeker *)file;
	char byte;

	if (file->stat.size != SETS_NO_SIZE)
		return file->stat.size;
	if (file->ops != &seeker_ops)
		return sets_stream_drain(&whole.stream, call);
	if (seeker_read(file, call, &byte, 1, INT64_MAX) < 0)
		return -1;
	pthread_mutex_lock(&self->lock);
	int64_t size = self->size;
	pthread_mutex_unlock(&self->lock);
	return size;
}

struct loan {
	struct sets_producer producer;
	struct sets_stream view; /* of lent, which closing it leaves open */
	struct sets_stream *lent;
	bool started;
	struct sets_call failure;
};

static ssize_t loan_read(struct sets_stream *stream, struct sets_call *call, void *bytes,
			 size_t length)
{
	struct loan *loan = (struct loan *)((char *)stream - offsetof(struct loan, view));
	ssize_t got = sets_stream_read(loan->lent, call, bytes, length);

	if (got < 0)
		sets_fail_as(&loan->failure, call);
	return got;
}

static struct sets_stream *loan_start(struct sets_producer *producer, struct sets_call *call,
				      int64_t *offset)
{
	struct loan *loan = (struct loan *)producer;

	*offset = 0;
	if (!loan->started) {
		loan->started = true;
		return &loan->view;
	}
	if (loan->failure.error)
		sets_fail_as(call, &loan->failure);
	else
		sets_fail(call, EFBIG,
			  "too big to read from a pipe or while inside another file: "
			  "name it with a slash after it");
	return NULL;
}

static void loan_close(struct sets_producer *producer)
{
	free(producer);
}

struct sets_file *sets_seeker_of_stream(struct sets_call *call, struct sets_stream *stream,
					bool secret)
{
	struct loan *loan = malloc(sizeof(*loan));

	if (!loan) {
		sets_fail_errno(call, ENOMEM);
		return NULL;
	}
	*loan = (struct loan){.producer = {.start = loan_start,
					   .close = loan_close,
					   .secret = secret,
					   .once = true},
			      .view.read = loan_read,
			      .lent = stream};
	return sets_seeker_open(call, &loan->producer);
}
