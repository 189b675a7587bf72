/* An open remote file: finding its current version, and keeping pulls ahead of its reads. */
#include "config.h"

#include "fetch/body.h"

#include "base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

/* What opening fetches of a file that will be read whole. */
#define FIRST_RANGE (256 << 10)
#define PIECE_MAX (8 << 20)
/* What all the files that are open but not yet read may have fetched beyond that. */
#define UNREAD_MAX (256 << 20)

struct reader {
	struct sets_file file;
	struct sets_source *source;
	struct sets_body *body;
	struct sets_cursor cursor;
	struct sets_ahead ahead;

	/* Under unread_lock. */
	TAILQ_ENTRY(reader) link;
	int64_t allowance;
	bool queued;
	atomic_bool unread;
};

static pthread_mutex_t unread_lock = PTHREAD_MUTEX_INITIALIZER; /* before a node's */
static TAILQ_HEAD(, reader) unread_queue = TAILQ_HEAD_INITIALIZER(unread_queue);
static int64_t unread_total;

static int64_t least(int64_t one, int64_t other)
{
	return one < other ? one : other;
}

static struct sets_pull *pull_bringing(const struct sets_body *body, int64_t offset)
{
	struct sets_pull *pull;

	LIST_FOREACH (pull, &body->pulls, link)
		if (pull->next <= offset && offset < pull->end && !pull->stop)
			break;
	return pull;
}

/* The first part of a range that is neither here nor on its way. */
static struct sets_range first_gap(const struct sets_body *body, struct sets_range range)
{
	const struct sets_ranges *have = &body->entry->have;
	const struct sets_pull *pull;

	if (body->entry->stat.size != SETS_NO_SIZE)
		range.end = least(range.end, body->entry->stat.size);
	while ((pull = pull_bringing(body, range.start = sets_ranges_reach(have, range.start))))
		range.start = pull->end;

	const struct sets_range *next = sets_ranges_from(have, range.start);
	if (next)
		range.end = least(range.end, next->start);
	LIST_FOREACH (pull, &body->pulls, link)
		if (pull->next > range.start && !pull->stop)
			range.end = least(range.end, pull->next);
	return range;
}

/* A window's last piece waits until it is whole, unless that is all that is `needed`. */
static void fetch_ahead(struct reader *self, struct sets_range range, bool needed)
{
	struct sets_body *body = self->body;
	struct sets_call unheard;
	struct sets_link link;

	if (range.end > body->wanted) {
		body->wanted = range.end;
		if (body->streams)
			pthread_cond_broadcast(&body->node->news);
	}
	if (body->streams || body->entry->stat.size == SETS_NO_SIZE)
		return;
	sets_host_link(self->source->origin->host, &link);
	int64_t piece =
		least(link.piece, needed ? INT64_MAX : (range.end - range.start) / 4 + SETS_BLOCK);
	/* Twice the window keeps it full while the oldest piece is still arriving. */
	range.end = least(range.end, range.start + 2 * link.bytes + 4 * piece);
	for (;;) {
		struct sets_range gap = first_gap(body, range);

		if (gap.start >= gap.end)
			return;
		if (gap.end - gap.start < piece && gap.end == range.end && !needed &&
		    gap.end < body->entry->stat.size)
			return;
		gap.end = least(gap.end, gap.start + piece);
		struct sets_pull *pull =
			sets_pull_start(self->source, &unheard, body, gap, SETS_PREFETCH, false);
		if (!pull)
			return;
		sets_pull_release(pull);
		range.start = gap.end;
	}
}

static struct sets_pull *demand(struct reader *self, struct sets_call *call, int64_t offset,
				int64_t length)
{
	struct sets_pull *pull = pull_bringing(self->body, offset);

	if (pull) {
		pull->references++;
		return pull;
	}
	struct sets_range gap = {offset - offset % SETS_BLOCK, 0};
	int64_t end = offset + least(length, sets_body_window()) + SETS_BLOCK - 1;
	do {
		gap = first_gap(self->body, (struct sets_range){gap.end ? gap.end : gap.start,
								end - end % SETS_BLOCK});
	} while (gap.end <= offset);
	return sets_pull_start(self->source, call, self->body, gap, call->urgency, false);
}

static bool is_past_end(const struct sets_entry *entry, int64_t offset)
{
	return entry->stat.size != SETS_NO_SIZE && offset >= entry->stat.size;
}

/* Wait until the byte at offset is here, or is past the end. Returns how many follow it, or -1. */
static int64_t await_bytes(struct reader *self, struct sets_call *call, int64_t offset,
			   int64_t length, struct sets_range ahead)
{
	const struct sets_entry *entry = self->body->entry;
	struct sets_pull *pull = NULL;
	int64_t ready = 0;

	self->cursor.position = offset;
	if (self->body->wanted < offset + length)
		self->body->wanted = offset + length;
	for (int result = 0; !is_past_end(entry, offset);) {
		ready = sets_ranges_reach(&entry->have, offset) - offset;
		if (ready)
			break;
		if (pull && pull->done && pull->call.error && !pull->stop)
			result = sets_fail_as(call, &pull->call);
		if (!result && (!pull || pull->done || pull->next > offset)) {
			if (pull)
				sets_pull_release(pull);
			pull = demand(self, call, offset, length);
			fetch_ahead(self, ahead, false);
			pthread_cond_broadcast(&self->body->node->news);
		}
		if (result || !pull) {
			ready = -1;
			break;
		}
		result = sets_node_wait(self->body->node, self->source->origin, call, &pull->turn);
	}
	if (pull)
		sets_pull_release(pull);
	else if (ready > 0)
		fetch_ahead(self, ahead, false);
	return ready;
}

static void admit_unread(void)
{
	int64_t most = least(UNREAD_MAX, sets_cache_limit() / 4);

	for (struct reader *next;
	     (next = TAILQ_FIRST(&unread_queue)) && unread_total + next->allowance <= most;) {
		TAILQ_REMOVE(&unread_queue, next, link);
		next->queued = false;
		unread_total += next->allowance;
		pthread_mutex_lock(&next->body->node->lock);
		fetch_ahead(next, (struct sets_range){0, next->allowance}, true);
		pthread_mutex_unlock(&next->body->node->lock);
	}
}

/* Files are fetched further in the order of their opening, which is the order of their reading. */
static void join_unread(struct reader *self)
{
	int64_t size = self->file.stat.size;

	self->allowance = least(size == SETS_NO_SIZE ? INT64_MAX : size,
				least(PIECE_MAX, sets_body_window() / 4));
	if (self->allowance <= FIRST_RANGE)
		return;
	pthread_mutex_lock(&unread_lock);
	self->unread = self->queued = true;
	TAILQ_INSERT_TAIL(&unread_queue, self, link);
	admit_unread();
	pthread_mutex_unlock(&unread_lock);
}

static void leave_unread(struct reader *self)
{
	if (!atomic_exchange(&self->unread, false))
		return;
	pthread_mutex_lock(&unread_lock);
	if (self->queued)
		TAILQ_REMOVE(&unread_queue, self, link);
	else
		unread_total -= self->allowance;
	admit_unread();
	pthread_mutex_unlock(&unread_lock);
}

static ssize_t reader_read(struct sets_file *file, struct sets_call *call, void *bytes, size_t size,
			   int64_t offset)
{
	struct reader *self = (struct reader *)file;
	struct sets_body *body = self->body;
	int64_t length = least((int64_t)size, PIECE_MAX);
	ssize_t got;

	offset = least(offset, INT64_MAX / 2);
	leave_unread(self);
	pthread_mutex_lock(&body->node->lock);
	for (;;) {
		struct sets_ahead guess = self->ahead;
		int64_t ready =
			await_bytes(self, call, offset, length,
				    sets_ahead_read(&guess, offset, length, sets_body_window()));
		unsigned trims = body->trims;

		got = (ssize_t)least(ready, length);
		if (got <= 0)
			break;
		pthread_mutex_unlock(&body->node->lock);
		if (sets_pread_all(body->entry->fd, bytes, (size_t)got, offset) != got)
			got = sets_fail(call, EIO, "cannot read it back from the cache");
		pthread_mutex_lock(&body->node->lock);
		/* Otherwise the bytes may have been freed as they were read. */
		if (trims == body->trims)
			break;
	}
	if (got > 0)
		sets_ahead_read(&self->ahead, offset, got, sets_body_window());
	pthread_mutex_unlock(&body->node->lock);
	return got;
}

static int reader_descriptor(struct sets_file *file, struct sets_call *call, bool wait)
{
	struct reader *self = (struct reader *)file;
	struct sets_body *body = self->body;
	int64_t window = sets_body_window(), ready = 1;

	if (wait)
		leave_unread(self);
	pthread_mutex_lock(&body->node->lock);
	body->keep_whole |= wait;
	for (int64_t offset = 0; ready > 0 && !sets_entry_is_whole(body->entry); offset += ready)
		ready = wait ? await_bytes(self, call, offset, FIRST_RANGE,
					   (struct sets_range){offset, offset + window})
			     : sets_fail_errno(call, EAGAIN);
	pthread_mutex_unlock(&body->node->lock);
	if (ready < 0)
		return -1;
	int fd = sets_reopen(body->entry->fd, O_RDONLY);
	return fd < 0 ? sets_fail_errno(call, errno) : fd;
}

static void reader_advise(struct sets_file *file, struct sets_call *call, int64_t offset,
			  int64_t length)
{
	struct reader *self = (struct reader *)file;

	(void)call;
	offset = least(offset, INT64_MAX / 4);
	length = least(length, INT64_MAX / 4);
	pthread_mutex_lock(&self->body->node->lock);
	sets_ahead_advise(&self->ahead, (struct sets_range){offset, offset + length});
	fetch_ahead(self, (struct sets_range){offset, offset + least(length, sets_body_window())},
		    true);
	pthread_mutex_unlock(&self->body->node->lock);
}

static void reader_close(struct sets_file *file)
{
	struct reader *self = (struct reader *)file;
	struct sets_node *node = self->source->node;

	leave_unread(self);
	pthread_mutex_lock(&node->lock);
	if (self->body) {
		LIST_REMOVE(&self->cursor, link);
		sets_body_rest(self->body);
		sets_body_release(self->body);
	}
	pthread_mutex_unlock(&node->lock);
	sets_source_release(self->source);
	free(self);
}

int64_t sets_reader_size(struct sets_file *file)
{
	struct sets_body *body = ((struct reader *)file)->body;

	pthread_mutex_lock(&body->node->lock);
	int64_t size = body->entry->stat.size;
	pthread_mutex_unlock(&body->node->lock);
	return size;
}

/* Takes a reference. */
static void adopt(struct reader *self, struct sets_body *body, bool cached)
{
	self->body = body;
	LIST_INSERT_HEAD(&body->cursors, &self->cursor, link);
	self->file.stat = body->entry->stat;
	self->file.stat.cached = cached && sets_entry_is_whole(body->entry);
}

static bool is_current(const struct reader *self, const struct sets_call *call,
		       const struct sets_body *body, const struct sets_stat *listed,
		       int64_t listed_at)
{
	const struct sets_node *node = self->source->node;
	const struct sets_origin *origin = self->source->origin;
	const struct sets_entry *entry = body->entry;
	bool newer = node->asked > entry->confirmed;

	if (!*entry->stat.version && !sets_entry_is_whole(entry) &&
	    (body->trims || !pull_bringing(body, entry->have.bytes)))
		return false;
	if (listed && listed_at > entry->confirmed && listed_at > node->asked && *listed->version)
		return !strcmp(listed->version, entry->stat.version) &&
		       sets_node_trusts(node, origin, call, listed_at);
	if (newer && (node->missing ||
		      (*entry->stat.version && strcmp(node->stat.version, entry->stat.version))))
		return false;
	return sets_node_trusts(node, origin, call,
				newer && *entry->stat.version ? node->asked : entry->confirmed);
}

/* Ask the server, with body, which may be NULL, as the version to confirm. */
static int open_anew(struct reader *self, struct sets_call *call, struct sets_body *body)
{
	struct sets_source *source = self->source;
	struct sets_range first = {0, self->ahead.sequential ? FIRST_RANGE : SETS_BLOCK};
	struct sets_pull *pull = sets_pull_start(source, call, body, first, call->urgency, true);
	int result = 0;

	if (!pull)
		return -1;
	while (pull->opening && !pull->done && !result)
		result = sets_node_wait(source->node, source->origin, call, &pull->turn);
	if (pull->opening) {
		atomic_store(&pull->stop, true);
		result = result ? result : sets_fail_as(call, &pull->call);
	} else {
		pull->body->references++;
		adopt(self, pull->body, pull->unchanged);
	}
	/* A file that is opened only to warm the cache is closed at once, which would end the pull.
	 */
	while (!result && !pull->done && !pull->streaming && call->guest &&
	       call->urgency == SETS_PREFETCH)
		result = sets_node_wait(source->node, source->origin, call, &pull->turn);
	sets_pull_release(pull);
	return result;
}

static int open_body(struct reader *self, struct sets_call *call, const struct sets_stat *listed,
		     int64_t listed_at)
{
	struct sets_origin *origin = self->source->origin;
	struct sets_node *node = self->source->node;

	for (;;) {
		if (sets_node_trusts(node, origin, call, node->asked) && node->missing && !listed &&
		    !(self->source->flags & SETS_OPEN_DIR))
			return sets_fail_errno(call, ENOENT);
		if (node->opening) {
			if (sets_node_wait(node, origin, call, &node->opening->turn))
				return -1;
			continue;
		}
		struct sets_body *body = sets_body_find(node);
		if (body && is_current(self, call, body, listed, listed_at)) {
			adopt(self, body, true);
			return 0;
		}
		int result = open_anew(self, call, body);
		sets_body_release(body);
		return result;
	}
}

int sets_origin_open(struct sets_store *store, struct sets_call *call, const char *path,
		     unsigned flags, struct sets_file **file)
{
	static const struct sets_file_ops ops = {.read = reader_read,
						 .descriptor = reader_descriptor,
						 .advise = reader_advise,
						 .close = reader_close};
	struct sets_origin *origin = (struct sets_origin *)store;
	struct sets_stat st;
	int64_t listed_at = 0;
	int listed = sets_listing_recall(origin, call, path, &st, &listed_at);

	if (listed < 0)
		return -1;
	/* In a store of keys, an object may have a directory's name. */
	if (listed && S_ISDIR(st.mode) && !origin->remote->lists_prefix)
		return sets_fail_errno(call, EISDIR);
	struct reader *self = calloc(1, sizeof(*self));
	if (!self)
		return sets_fail_errno(call, ENOMEM);
	self->file.ops = &ops;
	self->ahead.sequential = flags & SETS_OPEN_SEQUENTIAL;
	self->source = sets_source_new(origin, call, path, flags);
	if (!self->source) {
		free(self);
		return -1;
	}

	pthread_mutex_lock(&self->source->node->lock);
	int result = open_body(self, call, listed ? &st : NULL, listed_at);
	pthread_mutex_unlock(&self->source->node->lock);
	if (result) {
		reader_close(&self->file);
		return -1;
	}
	if (self->ahead.sequential && !self->file.stat.cached)
		join_unread(self);
	*file = &self->file;
	return 0;
}
