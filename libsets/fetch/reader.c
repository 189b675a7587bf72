/* The operations of an open remote file. */
#include "config.h"

#include "fetch/reader.h"

#include "base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/param.h>

#define READ_MAX (8 << 20)
/* How long the link is watched before a player is let start on the strength of its rate. */
#define WATCH_LEAST (250 * SETS_MS)

/* Wait for more of the file from offset on, with the link kept full. Returns how much is there. */
static int64_t await_more(struct sets_reader *self, struct sets_call *call, int64_t offset)
{
	struct sets_plan plan = {.now = {offset, offset + SETS_FIRST_RANGE},
				 .next = {offset, offset + sets_body_window()}};
	bool waited;

	self->body->keep_whole = true;
	int64_t deadline = sets_call_bound(call, self->source->call->max_time);
	int64_t ready = sets_supply_await(self, call, offset, 1, &plan, &waited);
	call->deadline = deadline;
	return ready;
}

/* Hold a player back until the rest will arrive in time. A failure is left for its reads to meet.
 */
static void await_lead(struct sets_reader *self, struct sets_call *call, int64_t offset)
{
	const struct sets_structure *structure = &self->ahead.structure;
	const struct sets_entry *entry = self->body->entry;
	int64_t began = sets_now(), had = entry->have.bytes, end = offset;

	for (int64_t more;
	     entry->stat.size != SETS_NO_SIZE && (more = await_more(self, call, end)) > 0;) {
		int64_t time = MAX(sets_now() - began, WATCH_LEAST);

		end += more;
		self->lead = sets_foresights[structure->type].lead(
			structure, entry->stat.size - offset,
			(double)(entry->have.bytes - had) * SETS_SECOND / (double)time);
		if (end - offset >= self->lead)
			return;
	}
}

static struct sets_plan plan_read(struct sets_reader *self, struct sets_call *call, int64_t offset,
				  int64_t length)
{
	struct sets_reach reach;

	if (self->returned)
		sets_pace_add(&self->byte_time,
			      (double)(sets_now() - self->returned_at) / (double)self->returned);
	self->cursor.position = offset;
	sets_supply_reach(self, &reach);
	struct sets_plan plan = sets_ahead_read(&self->ahead, offset, length, &reach);
	if (sets_foresights[self->ahead.structure.type].lead && self->ahead.runs[0].start == offset)
		await_lead(self, call, offset);
	plan.next.end += self->lead;
	return plan;
}

static ssize_t reader_read(struct sets_file *file, struct sets_call *call, void *bytes, size_t size,
			   int64_t offset)
{
	struct sets_reader *self = (struct sets_reader *)file;
	struct sets_body *body = self->body;
	int64_t length = MIN((int64_t)size, MIN(READ_MAX, sets_body_window()));
	bool waited = false;
	ssize_t got;

	offset = MIN(offset, INT64_MAX / 4);
	sets_unread_leave(self);
	pthread_mutex_lock(&body->node->lock);
	int64_t deadline = sets_call_bound(call, self->source->call->max_time);
	struct sets_plan plan = plan_read(self, call, offset, length);
	for (;;) {
		/* A record is wanted whole, and a stream as it comes. */
		bool record = self->ahead.jumps && length <= SETS_FIRST_RANGE && !body->streams;
		int64_t ready =
			sets_supply_await(self, call, offset, record ? length : 1, &plan, &waited);
		unsigned trims = body->trims;

		got = (ssize_t)MIN(ready, length);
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
	call->deadline = deadline;
	self->returned = MAX(got, 0);
	self->returned_at = sets_now();
	body->unused -= self->returned;
	pthread_mutex_unlock(&body->node->lock);
	if (got > 0)
		sets_host_tally(self->source->origin->host, self->source->call,
				&(struct sets_tally){.reads = 1, .hits = !waited});
	return got;
}

static int reader_descriptor(struct sets_file *file, struct sets_call *call, bool wait)
{
	struct sets_reader *self = (struct sets_reader *)file;
	struct sets_body *body = self->body;
	int64_t ready = 1;

	if (wait)
		sets_unread_leave(self);
	pthread_mutex_lock(&body->node->lock);
	for (int64_t offset = 0; ready > 0 && !sets_entry_is_whole(body->entry); offset += ready)
		ready = wait ? await_more(self, call, offset) : sets_fail_errno(call, EAGAIN);
	if (ready >= 0 && !(ready = sets_hot_check(self->hot, call)))
		body->unused = 0;
	pthread_mutex_unlock(&body->node->lock);
	if (ready < 0)
		return -1;
	int fd = sets_reopen(body->entry->fd, O_RDONLY);
	return fd < 0 ? sets_fail_errno(call, errno) : fd;
}

static void reader_advise(struct sets_file *file, struct sets_call *call, int64_t offset,
			  int64_t length)
{
	struct sets_reader *self = (struct sets_reader *)file;

	(void)call;
	offset = MIN(offset, INT64_MAX / 4);
	length = MIN(length, INT64_MAX / 4);
	pthread_mutex_lock(&self->body->node->lock);
	sets_ahead_advise(&self->ahead, (struct sets_range){offset, offset + length});
	sets_supply_ahead(self, &(struct sets_plan){
					.next = {offset, offset + MIN(length, sets_body_window())},
					.exact = true});
	pthread_mutex_unlock(&self->body->node->lock);
}

static void reader_close(struct sets_file *file)
{
	struct sets_reader *self = (struct sets_reader *)file;
	struct sets_source *source = self->source;
	struct sets_tally tally = {0};

	sets_unread_leave(self);
	sets_hot_leave(self->hot);
	pthread_mutex_lock(&source->node->lock);
	if (self->body) {
		LIST_REMOVE(&self->cursor, link);
		/* A file that nobody began on was opened to be cached. */
		if (LIST_EMPTY(&self->body->cursors) && self->returned_at)
			tally.wasted = MAX(self->body->unused, 0);
		self->body->unused -= tally.wasted;
		sets_body_rest(self->body);
		sets_body_release(self->body);
	}
	pthread_mutex_unlock(&source->node->lock);
	if (tally.wasted)
		sets_host_tally(source->origin->host, source->call, &tally);
	sets_source_release(source);
	free(self);
}

const struct sets_file_ops sets_reader_ops = {.read = reader_read,
					      .descriptor = reader_descriptor,
					      .advise = reader_advise,
					      .pour = sets_reader_pour,
					      .close = reader_close};

int64_t sets_reader_size(struct sets_file *file)
{
	struct sets_body *body = ((struct sets_reader *)file)->body;

	pthread_mutex_lock(&body->node->lock);
	int64_t size = body->entry->stat.size;
	pthread_mutex_unlock(&body->node->lock);
	return size;
}
