/* Turning a reader's plans into pulls, and waiting for them. */
#include "config.h"

#include "fetch/reader.h"

#include "base/io.h"

#include <sys/param.h>

/* However slow the reader, and until its speed is known. */
#define PACED_LEAST (512 << 10)
#define PACED_SAMPLES 4
#define GRAIN_LEAST (2 << 10)
#define GRAIN_MOST (1 << 20)
#define WHOLE_PIECES 128

struct sets_pull *sets_supply_bringing(const struct sets_body *body, int64_t offset)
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
		range.end = MIN(range.end, body->entry->stat.size);
	while ((pull = sets_supply_bringing(body,
					    range.start = sets_ranges_reach(have, range.start))))
		range.start = pull->end;

	const struct sets_range *next = sets_ranges_from(have, range.start);
	if (next)
		range.end = MIN(range.end, next->start);
	LIST_FOREACH (pull, &body->pulls, link)
		if (pull->next > range.start && !pull->stop)
			range.end = MIN(range.end, pull->next);
	return range;
}

static int64_t peek(void *arg, char *bytes, int64_t length, int64_t offset)
{
	const struct sets_entry *entry = ((struct sets_reader *)arg)->body->entry;

	length = MIN(length, sets_ranges_reach(&entry->have, offset) - offset);
	return sets_pread_all(entry->fd, bytes, (size_t)length, offset);
}

void sets_supply_reach(struct sets_reader *self, struct sets_reach *reach)
{
	struct sets_link link;

	sets_host_link(self->source->origin->host, &link);
	double latency = (double)link.latency / SETS_SECOND, rate = (double)link.rate;
	/* Twice the window keeps it full while the oldest piece is still arriving. */
	int64_t most = MIN(2 * link.bytes + 4 * link.piece, sets_body_window());
	*reach = (struct sets_reach){
		.most = most,
		.paced = most,
		.grain = MIN(MAX((int64_t)(rate * latency) / link.requests, GRAIN_LEAST),
			     GRAIN_MOST),
		.requests = MIN(2 * link.requests, 256),
		.peek = peek,
		.arg = self};

	/* A request may have to connect, and then waits its turn among the window's. */
	double request_time = 2 * latency + (rate > 0 ? (double)link.bytes / rate : 0);
	double enough = 2 * request_time / (self->byte_time.mean / SETS_SECOND) +
			4 * (double)self->returned;
	if (self->byte_time.samples >= PACED_SAMPLES && self->byte_time.mean > 0 &&
	    enough < (double)most)
		reach->paced = MIN(MAX((int64_t)enough, PACED_LEAST), most);
}

static bool start(struct sets_reader *self, struct sets_range range)
{
	struct sets_call unheard;
	struct sets_pull *pull =
		sets_pull_start(self->source, &unheard, self->body, range, SETS_PREFETCH, false);

	if (pull)
		sets_pull_release(pull);
	return pull;
}

/* A window's last piece waits until it is whole, unless the range is `exact`. */
static void fill(struct sets_reader *self, struct sets_range range, int64_t piece, bool exact)
{
	if (sets_hot_want(self->hot, range, exact))
		return;
	for (;;) {
		struct sets_range gap = first_gap(self->body, range);

		if (gap.start >= gap.end || (gap.end - gap.start < piece && gap.end == range.end &&
					     !exact && gap.end < self->body->entry->stat.size))
			return;
		range.start = gap.end = MIN(gap.end, gap.start + piece);
		if (!start(self, gap))
			return;
	}
}

/* On a grid, so that each piece is asked for once, whole. */
static void fill_backward(struct sets_reader *self, struct sets_range range, int64_t piece)
{
	int64_t step = INT64_C(1) << (63 - __builtin_clzll((uint64_t)piece));

	for (int64_t end = roundup(range.end, step); end > range.start; end -= step)
		fill(self, (struct sets_range){end - step, MIN(end, range.end)}, step, true);
}

static bool takes_ranges(struct sets_body *body, int64_t wanted)
{
	if (wanted > body->wanted) {
		body->wanted = wanted;
		if (body->streams)
			pthread_cond_broadcast(&body->node->news);
	}
	return !body->streams && body->entry->stat.size != SETS_NO_SIZE &&
	       !sets_entry_is_whole(body->entry);
}

void sets_supply_ahead(struct sets_reader *self, const struct sets_plan *plan)
{
	struct sets_range next = plan->next;
	int64_t length = next.end - next.start;
	struct sets_link link;

	if (!takes_ranges(self->body, next.end))
		return;
	sets_host_link(self->source->origin->host, &link);
	for (int64_t index = plan->first; index < plan->end; index++)
		fill(self, sets_ahead_unit(&self->ahead, index), link.piece, true);
	if (length <= 0)
		return;
	int64_t piece = MIN(link.piece,
			    plan->exact ? length : length / 4 + MIN(length / 2 + 1, SETS_BLOCK));
	if (plan->backward) {
		fill_backward(self, next, piece);
		return;
	}
	/* Each pull has a thread, so no more are queued than the link will soon want. */
	next.start = sets_ranges_reach(&self->body->entry->have, next.start);
	int64_t soon = next.start + 2 * link.bytes + 4 * link.piece;
	fill(self, (struct sets_range){next.start, MIN(next.end, soon)}, piece,
	     plan->exact && next.end <= soon);
}

void sets_supply_all(struct sets_reader *self)
{
	int64_t size = self->body->entry->stat.size;
	struct sets_link link;

	self->body->keep_whole = true;
	if (!takes_ranges(self->body, INT64_MAX / 2))
		return;
	sets_host_link(self->source->origin->host, &link);
	fill(self, (struct sets_range){0, size}, MAX(link.piece, size / WHOLE_PIECES), true);
}

static struct sets_pull *demand(struct sets_reader *self, struct sets_call *call, int64_t offset,
				struct sets_range range)
{
	struct sets_pull *pull = sets_supply_bringing(self->body, offset);

	if (pull) {
		pull->references++;
		return pull;
	}
	struct sets_range gap = {.end = MIN(range.start, offset)};
	do
		gap = first_gap(self->body,
				(struct sets_range){gap.end, MAX(range.end, offset + 1)});
	while (gap.end <= offset);
	return sets_pull_start(self->source, call, self->body, gap, call->urgency, false);
}

int64_t sets_supply_await(struct sets_reader *self, struct sets_call *call, int64_t offset,
			  int64_t least, const struct sets_plan *plan, bool *waited)
{
	struct sets_body *body = self->body;
	const struct sets_entry *entry = body->entry;
	struct sets_plan rest = *plan, units = {.first = plan->first, .end = plan->end};
	struct sets_pull *pull = NULL;
	bool shared = false;
	int64_t reach;
	int result = 0;

	/* The read may lie in the first unit. Otherwise it goes before what is ahead of it. */
	sets_supply_ahead(self, &units);
	rest.first = rest.end = 0;
	takes_ranges(body, plan->now.end);
	while ((reach = sets_ranges_reach(&entry->have, offset)) < offset + least && !result &&
	       (entry->stat.size == SETS_NO_SIZE || reach < entry->stat.size)) {
		if (pull && pull->done && pull->call.error && !pull->stop && pull->next <= reach &&
		    reach < pull->end) {
			result = sets_fail_as(call, &pull->call);
			break;
		}
		if (!pull || pull->done || pull->next > reach || pull->end <= reach) {
			if (pull)
				sets_pull_release(pull);
			shared = !sets_supply_bringing(body, reach) &&
				 sets_hot_need(self->hot, reach);
			pull = shared ? NULL : demand(self, call, reach, plan->now);
			sets_supply_ahead(self, &rest);
		}
		*waited = true;
		if (pull)
			result =
				sets_node_wait(body->node, self->source->origin, call, &pull->turn);
		else
			result = shared ? sets_call_wait(call, &body->node->news, &body->node->lock)
					: -1;
	}
	if (pull)
		sets_pull_release(pull);
	else if (!result)
		sets_supply_ahead(self, &rest);
	if (sets_hot_check(self->hot, call))
		return -1;
	return result && reach == offset ? -1 : reach - offset;
}
