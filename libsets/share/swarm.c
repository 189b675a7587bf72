/* The table of swarms, their readers, and what those ask for. */
#include "config.h"

#include "share/swarm.h"

#include "base/io.h"
#include "share/hot.h"
#include "share/line.h"
#include "share/work.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* Blocks double in size rather than be more than this many, until they are the largest. */
#define BLOCKS_USUAL 1024
#define BLOCKS_MAX (1 << 20)
#define SWARMS_MAX 4096
/* A reader who wants this much ahead is taken to want the whole file. */
#define STREAMING (512 << 10)
#define PATIENCES_IN_TIMEOUT 8
/* A version settles as a second ends. A file of this size is worth waiting for so many to end. */
#define WORTH_WAITING (4 << 20)
#define WAITS_MAX 3
#define WAIT_MARGIN (20 * SETS_MS)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct sets_map swarms;
static TAILQ_HEAD(, sets_swarm) by_use = TAILQ_HEAD_INITIALIZER(by_use);
static size_t total_blocks;

void sets_swarm_release(struct sets_swarm *self)
{
	if (!self || atomic_fetch_sub(&self->references, 1) != 1)
		return;
	sets_node_release(self->node);
	free(self->wants.at);
	free(self->blocks);
	free(self);
}

/* The next three need the table's lock. */

static void unlist(struct sets_swarm *self)
{
	sets_map_remove(&swarms, self->label);
	TAILQ_REMOVE(&by_use, self, link);
	total_blocks -= self->block_count;
	sets_swarm_release(self);
}

static void make_room(size_t count, size_t blocks)
{
	for (struct sets_swarm *oldest = TAILQ_FIRST(&by_use), *next;
	     oldest && (swarms.count > count || total_blocks > blocks); oldest = next) {
		next = TAILQ_NEXT(oldest, link);
		unlist(oldest);
	}
}

static void enlist(struct sets_swarm *self)
{
	struct sets_swarm *old = sets_map_get(&swarms, self->label);

	if (old)
		unlist(old);
	make_room(SWARMS_MAX - 1, BLOCKS_MAX);
	if (sets_map_put(&swarms, self->label, self))
		return;
	TAILQ_INSERT_TAIL(&by_use, self, link);
	total_blocks += self->block_count;
	self->references++;
}

void sets_swarms_forget(void)
{
	pthread_mutex_lock(&lock);
	make_room(0, 0);
	pthread_mutex_unlock(&lock);
}

static void make_label(const struct sets_circle *circle, const char *name,
		       char label[2 * SETS_SHARE_NAME])
{
	snprintf(label, 2 * SETS_SHARE_NAME, "%p %.32s", (const void *)circle, name);
}

struct sets_swarm *sets_swarm_find(const struct sets_circle *circle, const char *name)
{
	char label[2 * SETS_SHARE_NAME];

	make_label(circle, name, label);
	pthread_mutex_lock(&lock);
	struct sets_swarm *self = sets_map_get(&swarms, label);
	if (self) {
		self->references++;
		TAILQ_REMOVE(&by_use, self, link);
		TAILQ_INSERT_TAIL(&by_use, self, link);
	}
	pthread_mutex_unlock(&lock);
	return self;
}

struct sets_range sets_swarm_range(const struct sets_swarm *self, uint32_t index)
{
	int64_t start = index * self->block_size;

	return (struct sets_range){start, MIN(start + self->block_size, self->size)};
}

size_t sets_swarm_read(const struct sets_swarm *self, const struct sets_body *body, uint32_t index,
		       void *bytes)
{
	struct sets_range range = sets_swarm_range(self, index);
	size_t length = (size_t)(range.end - range.start);
	bool read = sets_ranges_reach(&body->entry->have, range.start) >= range.end &&
		    sets_pread_all(body->entry->fd, bytes, length, range.start) == (ssize_t)length;

	return read ? length : 0;
}

size_t sets_swarm_lend(struct sets_swarm *self, uint32_t index, void *bytes)
{
	size_t length = 0;

	pthread_mutex_lock(&self->node->lock);
	if (index < self->block_count && self->blocks[index].held && !self->disputed) {
		struct sets_body *body = sets_body_find(self->node);

		if (body && !strcmp(body->entry->stat.version, self->version))
			length = sets_swarm_read(self, body, index, bytes);
		sets_body_release(body);
	}
	pthread_mutex_unlock(&self->node->lock);
	return length;
}

bool sets_swarm_declines(const struct sets_swarm *self)
{
	return self->disputed || self->circle->tracker.retry_at || self->body->streams ||
	       sets_work_stopping();
}

void sets_swarm_rest(struct sets_swarm *self)
{
	if (self->gathering || !LIST_EMPTY(&self->readers))
		return;
	sets_body_release(self->body);
	self->body = NULL;
}

/* Joining. */

static const char *why_not(const struct sets_body *body)
{
	const struct sets_stat *st = &body->entry->stat;

	if (!*st->version)
		return "its server gives no way to tell one version from another";
	if (*st->version == SETS_UNSETTLED)
		return "it had only just been written";
	if (body->streams || st->size == SETS_NO_SIZE)
		return "its server does not send parts of it";
	if (st->size > (int64_t)BLOCKS_MAX * SETS_SHARE_BLOCK_MAX)
		return "it is larger than 1 TiB";
	return NULL;
}

/*
 * What the file's key is made from. Credentials differ between machines, so they are left out: the
 * first bytes show that the origin lets this asker read it, and that it is the same file.
 */
static int describe(struct sets_reader *reader, struct sets_call *call, struct sets_buf *text)
{
	const struct sets_address *address = &reader->source->origin->address;
	const struct sets_entry *entry = reader->body->entry;
	struct sets_plan plan = {.now = {0, SETS_HOT_HEAD}};
	bool waited;

	sets_buf_printf(text, "%s%c%.*s%c%s%c%s%c%s%c%s%c%" PRId64 "%c", address->scheme->name, 0,
			(int)strcspn(address->user, ":"), address->user, 0, address->host, 0,
			reader->source->path, 0, address->query, 0, entry->stat.version, 0,
			entry->stat.size, 0);
	for (int64_t had = 0, more; had < SETS_HOT_HEAD; had += more)
		if ((more = sets_supply_await(reader, call, had, SETS_HOT_HEAD - had, &plan,
					      &waited)) <= 0)
			return -1;
	char *head = sets_buf_room(text, SETS_HOT_HEAD);
	if (!head)
		return sets_fail_errno(call, ENOMEM);
	if (sets_ranges_reach(&entry->have, 0) < SETS_HOT_HEAD ||
	    sets_pread_all(entry->fd, head, SETS_HOT_HEAD, 0) != SETS_HOT_HEAD)
		return sets_fail(call, EIO, "cannot read it back from the cache");
	text->length += SETS_HOT_HEAD;
	return 0;
}

static struct sets_swarm *new_swarm(struct sets_circle *circle, const struct sets_body *body,
				    const struct sets_mac *key, const char *name)
{
	struct sets_swarm *self = malloc(sizeof(*self));

	if (!self)
		return NULL;
	*self = (struct sets_swarm){.circle = circle,
				    .node = sets_node_hold(body->node),
				    .key = *key,
				    .size = body->entry->stat.size,
				    .block_size = SETS_SHARE_UNIT,
				    .references = 1};
	memcpy(self->name, name, sizeof(self->name));
	memcpy(self->version, body->entry->stat.version, sizeof(self->version));
	make_label(circle, name, self->label);
	while (self->block_size < SETS_SHARE_BLOCK_MAX &&
	       self->size > BLOCKS_USUAL * self->block_size)
		self->block_size *= 2;
	size_t count = self->block_count = (uint32_t)howmany(self->size, self->block_size);
	self->blocks = calloc(count, sizeof(*self->blocks));
	self->wants.at = calloc(3 * count, sizeof(uint32_t));
	if (!self->blocks || !self->wants.at) {
		sets_swarm_release(self);
		return NULL;
	}
	self->needs.at = self->wants.at + count;
	self->tells.at = self->needs.at + count;
	pthread_mutex_lock(&lock);
	enlist(self);
	pthread_mutex_unlock(&lock);
	return self;
}

static struct sets_swarm *swarm_for(struct sets_circle *circle, const struct sets_body *body,
				    const struct sets_buf *description)
{
	char name[SETS_SHARE_NAME + 1];
	struct sets_mac key;

	if (sets_mac_derive(&circle->secret.files, "file", description->data, description->length,
			    &key) ||
	    sets_mac_name(&key, name))
		return NULL;
	/* The same file is in the cache once for each set of credentials. */
	struct sets_swarm *self = sets_swarm_find(circle, name);
	if (self && self->node == body->node && (!self->body || self->body == body) &&
	    !(self->disputed && self->borrowed))
		return self;
	sets_swarm_release(self);
	return new_swarm(circle, body, &key, name);
}

static int enter(struct sets_reader *reader, struct sets_call *call, struct sets_swarm *self)
{
	struct sets_hot *hot = self ? malloc(sizeof(*hot)) : NULL;

	if (!hot) {
		sets_swarm_release(self);
		return sets_fail_errno(call, ENOMEM);
	}
	*hot = (struct sets_hot){.swarm = self, .source = reader->source};
	LIST_INSERT_HEAD(&self->readers, hot, link);
	if (!self->body)
		(self->body = reader->body)->references++;
	self->patience = MAX(reader->source->origin->timeout / PATIENCES_IN_TIMEOUT, 8 * SETS_MS);
	reader->hot = hot;
	/* The tracker may have forgotten us, or learnt that what we hold is in dispute. */
	if (self->epoch) {
		self->greet = true;
		sets_gather_start(self);
	}
	return 0;
}

/* Jobs often start the moment that their input is written. One that keeps changing is given up. */
static bool is_worth_waiting(const struct sets_body *body, const struct sets_call *call,
			     const struct sets_hot_wait *wait)
{
	const struct sets_stat *st = &body->entry->stat;

	return *st->version == SETS_UNSETTLED && st->size >= WORTH_WAITING && !body->streams &&
	       !sets_entry_is_whole(body->entry) && !call->max_time && wait->count < WAITS_MAX &&
	       (!wait->count || (st->mtime == wait->mtime && st->mtime <= sets_wall()));
}

static int await_next_second(struct sets_body *body, struct sets_call *call,
			     struct sets_hot_wait *wait)
{
	*wait = (struct sets_hot_wait){wait->count + 1, body->entry->stat.mtime};
	pthread_mutex_unlock(&body->node->lock);
	int result = sets_call_sleep(call, SETS_SECOND - sets_wall() % SETS_SECOND + WAIT_MARGIN);
	pthread_mutex_lock(&body->node->lock);
	call->fresh_after = sets_wall() - WAIT_MARGIN / 2;
	return result ? -1 : 1;
}

int sets_hot_join(struct sets_reader *reader, struct sets_call *call, struct sets_hot_wait *wait)
{
	struct sets_body *body = reader->body;
	struct sets_buf description = {0};
	struct sets_circle *circle;

	pthread_mutex_unlock(&body->node->lock);
	int result = sets_circle_find(call, &circle);
	pthread_mutex_lock(&body->node->lock);
	int64_t size = body->entry->stat.size;
	if (result || !circle || (size != SETS_NO_SIZE && size <= SETS_HOT_HEAD))
		return result;
	if (!circle->tracker.retry_at && is_worth_waiting(body, call, wait))
		return await_next_second(body, call, wait);
	if (why_not(body)) {
		sets_share_note(why_not(body));
		return 0;
	}
	result = describe(reader, call, &description)
			 ? -1
			 : enter(reader, call, swarm_for(circle, body, &description));
	sets_buf_free(&description);
	return result;
}

void sets_hot_leave(struct sets_hot *hot)
{
	if (!hot)
		return;
	struct sets_swarm *self = hot->swarm;
	pthread_mutex_lock(&self->node->lock);
	LIST_REMOVE(hot, link);
	sets_swarm_rest(self);
	pthread_cond_broadcast(&self->node->news);
	pthread_mutex_unlock(&self->node->lock);
	sets_swarm_release(self);
	free(hot);
}

/* Asking. */

/* While the tracker is away, it is tried now and then, with no reader waiting for it. */
static bool accepts(struct sets_swarm *self)
{
	int64_t retry_at = self->circle->tracker.retry_at;

	if (retry_at && !self->gathering && sets_now() >= retry_at) {
		self->greet = true;
		sets_gather_start(self);
	}
	return !sets_swarm_declines(self);
}

/* Each newcomer takes a random place, which keeps the list evenly shuffled. */
static void add_want(struct sets_swarm *self, uint32_t index)
{
	int64_t seed[] = {sets_now(), index, (int64_t)(uintptr_t)self};
	uint32_t last = self->wants.count++;
	uint32_t place = (uint32_t)(sets_hash(seed, sizeof(seed)) % self->wants.count);

	self->wants.at[last] = self->wants.at[place];
	self->wants.at[place] = index;
	self->blocks[index].wanted = true;
	if (self->blocks[index].state == SETS_BLOCK_ARRIVED)
		self->blocks[index].state = SETS_BLOCK_IDLE;
}

bool sets_hot_want(struct sets_hot *hot, struct sets_range range, bool exact)
{
	if (!hot || !accepts(hot->swarm))
		return false;
	struct sets_swarm *self = hot->swarm;
	uint32_t before = self->wants.count;

	/* The wider the choice, the less often two clients want the same block at once. */
	if (!exact && range.end - range.start >= STREAMING)
		range.end = MAX(range.end, range.start + sets_body_window());
	range.end = MIN(range.end, self->size);
	for (int64_t at = MAX(range.start, 0);
	     (at = sets_ranges_reach(&self->body->entry->have, at)) < range.end;) {
		uint32_t index = (uint32_t)(at / self->block_size);

		if (!self->blocks[index].wanted && self->blocks[index].state != SETS_BLOCK_FAILED)
			add_want(self, index);
		at = sets_swarm_range(self, index).end;
	}
	return self->wants.count == before || !sets_gather_start(self);
}

bool sets_hot_need(struct sets_hot *hot, int64_t offset)
{
	if (!hot || !accepts(hot->swarm))
		return false;
	struct sets_swarm *self = hot->swarm;
	uint32_t index = (uint32_t)(offset / self->block_size);
	struct sets_block *block = &self->blocks[index];

	bool failed = block->state == SETS_BLOCK_FAILED;
	if (failed || block->state == SETS_BLOCK_ARRIVED)
		block->state = SETS_BLOCK_IDLE;
	if (failed || (block->needed && self->gathering))
		return !failed;
	if (!block->needed)
		self->needs.at[self->needs.count++] = index;
	block->needed = true;
	block->ask_at = 0;
	return !sets_gather_start(self);
}

int sets_hot_check(const struct sets_hot *hot, struct sets_call *call)
{
	if (!hot || !hot->swarm->disputed || !hot->swarm->borrowed)
		return 0;
	return sets_fail(call, ESTALE,
			 "the server gave two clients different bytes as one version of it");
}
