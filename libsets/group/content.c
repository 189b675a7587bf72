/* Content in blocks: summed on its way to the stores, and checked on its way back. */
#include "config.h"

#include "group/parts.h"

#include <sys/param.h>

/* Enough for the parts of an upload that go at once, each of which is read in small pieces. */
#define SLOTS 16
/* How long a copy may take over a block, while there is another to try. */
#define HASTE (3 * SETS_SECOND)

/* A file that is got a whole block at a time. */
struct blocks {
	struct sets_file file;
	int64_t block;
	/* The block's length, which is short only at the end. */
	ssize_t (*fill)(struct blocks *self, struct sets_call *call, int64_t index, char *bytes);
	pthread_mutex_t lock;
	uint64_t uses;
	struct slot {
		char *bytes;
		int64_t index;
		size_t length;
		uint64_t used;
	} slots[SLOTS];
};

static ssize_t copy_out(struct blocks *self, struct slot *slot, void *bytes, size_t length,
			size_t skip)
{
	length = skip < slot->length ? MIN(length, slot->length - skip) : 0;
	memcpy(bytes, slot->bytes + (length ? skip : 0), length);
	slot->used = ++self->uses;
	return (ssize_t)length;
}

static ssize_t read_part(struct blocks *self, struct sets_call *call, void *bytes, size_t length,
			 int64_t offset)
{
	int64_t index = offset / self->block, size = self->file.stat.size;
	size_t skip = (size_t)(offset % self->block);
	ssize_t got = -1;

	pthread_mutex_lock(&self->lock);
	for (struct slot *slot = self->slots; got < 0 && slot < self->slots + SLOTS; slot++)
		if (slot->bytes && slot->index == index)
			got = copy_out(self, slot, bytes, length, skip);
	pthread_mutex_unlock(&self->lock);
	if (got >= 0)
		return got;

	char *whole = malloc((size_t)(size == SETS_NO_SIZE ? self->block : MIN(self->block, size)));
	got = whole ? self->fill(self, call, index, whole) : sets_fail_errno(call, ENOMEM);
	if (got < 0) {
		free(whole);
		return -1;
	}
	pthread_mutex_lock(&self->lock);
	struct slot *oldest = self->slots;
	for (struct slot *slot = self->slots; slot < self->slots + SLOTS; slot++)
		oldest = slot->used < oldest->used ? slot : oldest;
	free(oldest->bytes);
	*oldest = (struct slot){whole, index, (size_t)got, 0};
	got = copy_out(self, oldest, bytes, length, skip);
	/* A reader who has reached a block's end is unlikely to come back. */
	if (skip + (size_t)got == oldest->length)
		oldest->used = 0;
	pthread_mutex_unlock(&self->lock);
	return got;
}

static ssize_t blocks_read(struct sets_file *file, struct sets_call *call, void *bytes,
			   size_t length, int64_t offset)
{
	struct blocks *self = (struct blocks *)file;
	int64_t size = file->stat.size, done = 0;

	for (;; done += self->block) {
		int64_t at = offset + done;
		int64_t whole = size == SETS_NO_SIZE ? self->block : MIN(self->block, size - at);

		if (whole <= 0)
			return done;
		if (at % self->block || (int64_t)length - done < whole)
			return done ? done : read_part(self, call, bytes, length, offset);
		ssize_t got = self->fill(self, call, at / self->block, (char *)bytes + done);
		if (got < self->block)
			return got >= 0 ? done + got : done ? done : -1;
	}
}

static void *new_blocks(struct sets_call *call, size_t size, const struct sets_file_ops *ops)
{
	struct blocks *self = calloc(1, size);

	if (!self) {
		sets_fail_errno(call, ENOMEM);
		return NULL;
	}
	self->file.ops = ops;
	self->block = SETS_SUM_BLOCK;
	pthread_mutex_init(&self->lock, NULL);
	return self;
}

static void free_blocks(struct blocks *self)
{
	for (size_t i = 0; i < SLOTS; i++)
		free(self->slots[i].bytes);
	pthread_mutex_destroy(&self->lock);
	free(self);
}

/* Summing */

struct summing {
	struct blocks blocks;
	struct sets_file *content;
	int64_t end;	      /* or SETS_NO_SIZE */
	struct sets_buf sums; /* of uint64_t; 0 for a block that has not been read */
};

static int note_sum(struct summing *self, struct sets_call *call, size_t index, uint64_t sum)
{
	size_t needed = (index + 1) * sizeof(sum), more = needed - MIN(needed, self->sums.length);
	char *room = sets_buf_room(&self->sums, more);

	if (!room)
		return sets_fail_errno(call, ENOMEM);
	memset(room, 0, more);
	self->sums.length += more;

	uint64_t *noted = (uint64_t *)self->sums.data + index;
	if (*noted && *noted != sum)
		return sets_fail(call, EIO, "the content changed while it was being stored");
	*noted = sum;
	return 0;
}

static ssize_t sum_block(struct blocks *blocks, struct sets_call *call, int64_t index, char *bytes)
{
	struct summing *self = (struct summing *)blocks;
	int64_t offset = index * blocks->block, size = blocks->file.stat.size;
	ssize_t wanted = size == SETS_NO_SIZE ? blocks->block : MIN(blocks->block, size - offset);
	ssize_t got = sets_file_read_all(self->content, call, bytes, (size_t)wanted, offset);

	if (got < 0)
		return -1;
	if (got < wanted && size != SETS_NO_SIZE)
		return sets_fail(call, EIO, "the content is not of its stated size");
	uint64_t sum = sets_checksum(bytes, (size_t)got);
	pthread_mutex_lock(&blocks->lock);
	if (got < wanted && (self->end == SETS_NO_SIZE || offset + got < self->end))
		self->end = offset + got;
	if (got && note_sum(self, call, (size_t)index, sum))
		got = -1;
	pthread_mutex_unlock(&blocks->lock);
	return got;
}

static void summing_close(struct sets_file *file)
{
	sets_buf_free(&((struct summing *)file)->sums);
	free_blocks((struct blocks *)file);
}

struct sets_file *sets_summing_open(struct sets_call *call, struct sets_file *content)
{
	static const struct sets_file_ops ops = {.read = blocks_read, .close = summing_close};
	struct summing *self = new_blocks(call, sizeof(*self), &ops);

	if (!self)
		return NULL;
	self->blocks.file.stat = content->stat;
	self->blocks.fill = sum_block;
	self->content = content;
	self->end = content->stat.size;
	return &self->blocks.file;
}

int sets_summing_finish(struct sets_file *summing, struct sets_call *call, int64_t *size,
			struct sets_buf *sums)
{
	struct summing *self = (struct summing *)summing;
	char byte;

	for (int64_t index = 0; self->end == SETS_NO_SIZE || index * SETS_SUM_BLOCK < self->end;
	     index++)
		if (((size_t)index >= self->sums.length / sizeof(uint64_t) ||
		     !((uint64_t *)self->sums.data)[index]) &&
		    blocks_read(summing, call, &byte, 1, index * SETS_SUM_BLOCK) < 0)
			return -1;
	*size = self->end;
	*sums = self->sums;
	self->sums = (struct sets_buf){0};
	return 0;
}

/* Checking */

struct reader {
	struct blocks blocks;
	struct sets_store_group *group;
	struct sets_finding *finding;
	struct sets_label label;
	struct sets_copies copies;
	struct sets_buf sums;
	sets_mask from;
	unsigned flags;
	atomic_bool patient; /* a copy that was given up on was the only one */
	atomic_bool told;    /* of damage */
	_Atomic sets_mask current;
	struct source {
		struct sets_file *_Atomic file;
		_Atomic int64_t bytes, time;
	} sources[SETS_REPLICAS_MAX];
};

static struct sets_file *open_source(struct reader *self, struct sets_call *call, unsigned member)
{
	struct source *source = &self->sources[member];
	struct sets_file *file = source->file, *first = NULL;

	if (file)
		return file;
	if (sets_replica_open(self->group, member, call,
			      sets_copy_path(self->finding->path, self->label.data), self->flags,
			      &file))
		return NULL;
	if (atomic_compare_exchange_strong(&source->file, &first, file))
		return file;
	sets_file_close(file);
	return first;
}

/* With no bytes, only open it. EBADMSG if it is damaged. */
static int try_source(struct reader *self, struct sets_call *call, unsigned member, int64_t index,
		      char *bytes, size_t length)
{
	struct source *source = &self->sources[member];
	int64_t began = sets_now();
	struct sets_file *file = open_source(self, call, member);
	ssize_t got =
		!file	? -1
		: bytes ? sets_file_read_all(file, call, bytes, length, index * self->blocks.block)
			: 0;

	source->time += sets_now() - began;
	if (got < 0)
		return -1;
	source->bytes += file->stat.cached ? 0 : got;
	if (bytes && ((size_t)got != length ||
		      sets_checksum(bytes, length) != ((const uint64_t *)self->sums.data)[index]))
		return sets_fail(call, EBADMSG, "a copy is damaged");
	return 0;
}

static unsigned next_source(struct reader *self, sets_mask rest)
{
	const sets_mask choices[] = {self->current, self->copies.cached, self->copies.holders,
				     ~self->finding->answered, rest};
	const sets_mask *choice = choices;

	while (!(*choice & rest))
		choice++;
	return sets_group_fastest(self->group, *choice & rest, self->label.size);
}

static int explain(struct reader *self, struct sets_call *call, sets_mask failed, sets_mask damaged)
{
	struct sets_store_group *group = self->group;

	if (failed)
		return sets_group_blame(group, call, failed,
					"no %scopy of its newest version answered",
					damaged ? "intact " : "");
	if (damaged)
		return sets_fail(call, EBADMSG, "every copy of it is damaged");
	return self->copies.holders
		       ? sets_fail(call, ESTALE, "it was replaced while it was being read")
		       : sets_fail(call, ENODATA, "no store has a copy of it");
}

static int fail_over(struct reader *self, struct sets_call *call, int64_t index, char *bytes,
		     size_t length)
{
	struct sets_store_group *group = self->group;
	sets_mask rest = self->from, late = 0, given_up = 0, failed = 0, damaged = 0;

	while (rest || (late && !given_up)) {
		if (!rest)
			rest = given_up = late;
		unsigned member = next_source(self, rest);
		struct sets_call reading = sets_finding_call(self->finding, call);
		sets_mask bit = SETS_BIT(member);
		int64_t soon = sets_now() + HASTE;

		rest &= ~bit;
		bool hasty = (rest & (self->copies.holders | ~self->finding->answered) &
			      group->stores) &&
			     !self->patient && !given_up &&
			     (!call->deadline || soon < call->deadline);
		reading.deadline = hasty ? soon : call->deadline;
		if (!try_source(self, &reading, member, index, bytes, length)) {
			self->current = bit;
			self->patient |= given_up != 0;
			return 0;
		}
		if (sets_call_check(call))
			return -1;
		if (reading.error == ENOENT || reading.error == ESTALE)
			continue;
		sets_replica_failed(group, member, &reading);
		late |= hasty && sets_now() >= soon ? bit : 0;
		*(reading.error == EBADMSG ? &damaged : &failed) |= bit;
		if (damaged && self->from == (group->stores | group->journal) &&
		    !atomic_exchange(&self->told, true))
			group->hooks->unsettled(group, &reading, self->finding->path,
						SETS_GROUP_VERIFY);
	}
	return explain(self, call, failed, damaged);
}

static ssize_t check_block(struct blocks *blocks, struct sets_call *call, int64_t index,
			   char *bytes)
{
	size_t length = (size_t)MIN(blocks->block, blocks->file.stat.size - index * blocks->block);

	return fail_over((struct reader *)blocks, call, index, bytes, length) ? -1
									      : (ssize_t)length;
}

static void reader_advise(struct sets_file *file, struct sets_call *call, int64_t offset,
			  int64_t length)
{
	struct reader *self = (struct reader *)file;
	sets_mask current = self->current;

	if (current)
		sets_file_advise(self->sources[sets_mask_first(current)].file, call, offset,
				 length);
}

static void reader_close(struct sets_file *file)
{
	struct reader *self = (struct reader *)file;

	for (unsigned i = 0; i <= self->group->count; i++) {
		sets_replica_measured(self->group, i, self->sources[i].bytes,
				      self->sources[i].time);
		sets_file_close(self->sources[i].file);
	}
	sets_buf_free(&self->sums);
	sets_finding_release(self->finding);
	sets_store_release(&self->group->store);
	free_blocks(&self->blocks);
}

/* The sum of a file of one block is in its head's name. */
static int load_sums(struct reader *self, struct sets_call *call,
		     const struct sets_group_version *version)
{
	struct sets_group_head head;

	if (self->label.size <= SETS_SUM_BLOCK) {
		sets_buf_add(&self->sums, &self->label.digest, sizeof(self->label.digest));
		return self->sums.failed ? sets_fail_errno(call, ENOMEM) : 0;
	}
	if (sets_head_load(self->group, call, self->finding, version, &head, NULL))
		return -1;
	self->blocks.block = head.block;
	self->sums = head.sums;
	head.sums = (struct sets_buf){0};
	sets_head_free(&head);
	return 0;
}

/* Nothing says that two plain files are equal, so one that is open has no other to turn to. */
static struct sets_file *open_plain(struct sets_store_group *group, struct sets_call *call,
				    const struct sets_finding *finding,
				    const struct sets_group_version *version, unsigned flags)
{
	struct sets_call reading = sets_finding_call(finding, call);
	struct sets_file *file;

	for (sets_mask rest = version->holders; rest;)
		if (!sets_replica_open(group, sets_mask_take(&rest), &reading,
				       strdup(finding->path), flags, &file))
			return file;
	if (reading.error == ENOENT)
		sets_fail_errno(&reading, ESTALE);
	sets_fail_as(call, &reading);
	return NULL;
}

struct sets_file *sets_version_open(struct sets_store_group *group, struct sets_call *call,
				    const struct sets_finding *finding,
				    const struct sets_group_version *version, unsigned flags,
				    sets_mask from)
{
	static const struct sets_file_ops ops = {
		.read = blocks_read, .advise = reader_advise, .close = reader_close};

	if (sets_version_is_plain(version))
		return open_plain(group, call, finding, version, flags);
	struct reader *self = new_blocks(call, sizeof(*self), &ops);
	if (!self)
		return NULL;
	sets_version_stat(version, &self->blocks.file.stat);
	self->blocks.fill = check_block;
	self->group = (struct sets_store_group *)sets_store_hold(&group->store);
	self->finding = (struct sets_finding *)finding;
	self->finding->references++;
	self->label = version->label;
	self->copies = sets_finding_copies(finding, version);
	self->from = from;
	self->flags = flags;
	if (self->label.size &&
	    (load_sums(self, call, version) || fail_over(self, call, 0, NULL, 0))) {
		reader_close(&self->blocks.file);
		return NULL;
	}
	if (self->current)
		self->blocks.file.stat.cached =
			self->sources[sets_mask_first(self->current)].file->stat.cached;
	return &self->blocks.file;
}
