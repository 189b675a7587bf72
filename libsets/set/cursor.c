/*
 * Who does what, and in which order members come out.
 *
 * Order is a row of slots, each emptied before the next: one for the whole set, one for each
 * specification, or in the classic order one for each member. There a slot splits into a row when
 * its jobs end. A slot's members are held back until no earlier slot can gain any, so what is
 * fetched ahead is always what will be wanted next.
 *
 * Local work is done by the threads that take members. Whatever may wait for a server goes to that
 * server's lane, whose threads run a bounded distance ahead; so one server cannot delay another.
 */
#include "config.h"

#include "set/cursor.h"

#include "base/pace.h"
#include "base/task.h"
#include "set/lead.h"
#include "set/queue.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define WINDOW_IN_ALL 1024	/* members being fetched or fetched and waiting, on all lanes */
#define WINDOW SETS_LEAD_MOST	/* on one lane */
#define WINDOW_LEAST 2		/* however many lanes there are */
#define WINDOW_ON_MOUNT 128	/* where each holds a descriptor */
#define WINDOW_BYTES (64 << 20) /* on one lane, counting each member up to WEIGHT_MAX */
#define WEIGHT_MAX (4 << 20)
#define JOBS_AT_ONCE 128
#define BACKLOG_MAX 100000 /* members found and not yet taken, past which no listing starts */

/* Lanes that are no server's. */
#define LANE_DAEMON "/daemon"
#define LANE_MOUNT "/mount"
#define LANE_FEED "/feed"

struct sets_slot {
	struct sets_slot *next;
	uint64_t turn; /* 0 while its members are held back */
	size_t jobs, members;
	struct sets_batch held;
	struct sets_queue ready, local_jobs;
	bool sorts;
};

struct sets_lane {
	struct sets_cursor *cursor;
	struct sets_lane *next_short; /* in the list of those that are owed threads */
	struct sets_queue jobs, waiting;
	unsigned listing, opening, ahead;
	unsigned starting, owed; /* threads that have yet to look for work, and yet to be made */
	int64_t bytes;
	struct sets_lead lead;
	bool busy, mount, feed;
	char key[];
};

struct sets_cursor {
	struct sets_set *set;
	enum sets_order order;
	enum sets_goal goal;
	atomic_bool stop;
	_Atomic uint64_t yielded;

	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct sets_slot *first, *last,
		*frontier;	/* the frontier is the first that may gain members */
	struct sets_batch cold; /* local members that are not in the page cache */
	size_t cold_count, backlog;
	uint64_t turns, positions;
	struct sets_map lanes;
	struct sets_lane *short_lanes;
	unsigned busy_lanes, threads;
	struct sets_pace appetite; /* the takers' time for each member, less their waits */
	int64_t last_taken, waited_since;
	bool started, slow, paused, starved;
};

static size_t least(size_t a, size_t b)
{
	return a < b ? a : b;
}

static size_t room(size_t limit, size_t used)
{
	return limit > used ? limit - used : 0;
}

static size_t lane_window(const struct sets_lane *lane)
{
	unsigned lanes = lane->cursor->busy_lanes, share = WINDOW_IN_ALL / (lanes ? lanes : 1);

	return least(share > WINDOW_LEAST ? share : WINDOW_LEAST,
		     lane->mount ? WINDOW_ON_MOUNT : WINDOW);
}

static size_t jobs_to_start(const struct sets_lane *lane)
{
	struct sets_cursor *cursor = lane->cursor;
	size_t width = lane->feed ? 0 : cursor->set->options.concurrency;

	if (cursor->backlog > BACKLOG_MAX) {
		cursor->paused = true;
		return 0;
	}
	return least(lane->jobs.count,
		     room(least(width ? width : JOBS_AT_ONCE, lane_window(lane)), lane->listing));
}

static size_t opens_to_start(const struct sets_lane *lane)
{
	size_t width = lane->cursor->set->options.concurrency;
	size_t window =
		sets_lead_ahead(&lane->lead, lane->cursor->appetite.mean, lane_window(lane));

	if (lane->bytes >= WINDOW_BYTES)
		return 0;
	return least(least(lane->waiting.count, room(window, lane->ahead)),
		     width ? room(width, lane->opening)
			   : room(lane->mount ? WINDOW : lane->lead.opens, lane->opening));
}

/* After any change to a lane: see that it has a thread for all that it may start. */
static void staff(struct sets_lane *lane)
{
	struct sets_cursor *cursor = lane->cursor;
	bool busy = lane->jobs.count || lane->waiting.count || lane->listing || lane->ahead;

	cursor->busy_lanes += busy - lane->busy;
	lane->busy = busy;
	if (!cursor->started || cursor->stop)
		return;
	unsigned more = room(jobs_to_start(lane) + opens_to_start(lane), lane->starting);
	if (more && !lane->owed) {
		lane->next_short = cursor->short_lanes;
		cursor->short_lanes = lane;
	}
	lane->owed += more;
	lane->starting += more;
	cursor->threads += more;
}

static void staff_all(struct sets_cursor *cursor)
{
	struct sets_lane *lane;

	for (size_t at = 0; (lane = sets_map_next(&cursor->lanes, &at));)
		staff(lane);
}

static void serve(void *arg);

/* Make the threads that lanes are owed, without the lock, which they need at once. */
static void hire(struct sets_cursor *cursor)
{
	struct sets_lane *lane;

	while ((lane = cursor->short_lanes)) {
		unsigned owed = lane->owed;

		cursor->short_lanes = lane->next_short;
		lane->owed = 0;
		pthread_mutex_unlock(&cursor->lock);
		while (owed && !sets_task_start(serve, lane))
			owed--;
		pthread_mutex_lock(&cursor->lock);
		if (owed) {
			lane->starting -= owed;
			cursor->threads -= owed;
			cursor->starved = true;
			pthread_cond_broadcast(&cursor->changed);
		}
	}
}

static void unlock(struct sets_cursor *cursor)
{
	hire(cursor);
	pthread_mutex_unlock(&cursor->lock);
}

/* The key of the lane for what must be done next with a member; absent if none is needed. */
static struct sets_span lane_key(const struct sets_cursor *cursor, const struct sets_member *member)
{
	const char *key = NULL;
	struct sets_name name;

	if (member->job == SETS_JOB_FEED)
		key = LANE_FEED;
	else if (member->route == SETS_ROUTE_DAEMON && !sets_name_parse(member->text, &name) &&
		 name.host.length)
		return name.host;
	else if (member->route == SETS_ROUTE_DAEMON ||
		 (member->visit && member->visit->kind == SETS_VISIT_GENERATE))
		key = LANE_DAEMON;
	else if (cursor->slow && member->route == SETS_ROUTE_DIRECT &&
		 !(member->traits & SETS_IS_STDIN))
		key = LANE_MOUNT;
	return (struct sets_span){key, key ? strlen(key) : 0};
}

/* NULL leaves the member to a taker, which is slower but will do when memory runs out too. */
static struct sets_lane *find_lane(struct sets_cursor *cursor, const struct sets_member *member)
{
	struct sets_span span = lane_key(cursor, member);
	char key[256];

	if (!span.at)
		return NULL;
	size_t length = least(span.length, sizeof(key) - 1);
	memcpy(key, span.at, length);
	key[length] = '\0';
	struct sets_lane *lane = sets_map_get(&cursor->lanes, key);
	if (lane || !(lane = malloc(sizeof(*lane) + length + 1)))
		return lane;
	*lane = (struct sets_lane){.cursor = cursor,
				   .lead.opens = SETS_LEAD_FIRST,
				   .mount = !strcmp(key, LANE_MOUNT),
				   .feed = !strcmp(key, LANE_FEED)};
	memcpy(lane->key, key, length + 1);
	if (!sets_map_put(&cursor->lanes, lane->key, lane))
		return lane;
	free(lane);
	return NULL;
}

static bool needs_work(const struct sets_cursor *cursor, const struct sets_member *member)
{
	if (member->error || cursor->goal == SETS_GOAL_NAME)
		return false;
	if (cursor->goal == SETS_GOAL_CONTENT)
		return !member->content;
	return !member->type || !(member->info[0] || member->route == SETS_ROUTE_DIRECT ||
				  (cursor->set->options.flags & SETS_TYPES_ONLY));
}

static void enqueue(struct sets_cursor *cursor, struct sets_member *member)
{
	bool job = member->job;
	struct sets_lane *lane =
		job || needs_work(cursor, member) ? find_lane(cursor, member) : NULL;

	member->position = cursor->positions++;
	member->turn = job ? 0 : member->slot->turn;
	/* Deep first, which keeps few directories open and comes soon to the end of a loop. */
	if (job)
		member->rank = member->depth;
	if (lane) {
		sets_queue_push(job ? &lane->jobs : &lane->waiting, member);
		staff(lane);
	} else {
		sets_queue_push(job ? &member->slot->local_jobs : &member->slot->ready, member);
	}
}

static bool is_repeat(struct sets_cursor *cursor, const struct sets_member *member)
{
	struct sets_source *source = member->source;

	if (!source->repeats || member->error || (member->job && member->job != SETS_JOB_WALK))
		return false;
	/* The two halves of a union remember their names together. */
	struct sets_map *seen = source->from ? &cursor->set->sources->seen : &source->seen;
	/* A directory that is both walked and yielded is two things. */
	char *key = source->from  ? sets_set_key(cursor->set, member->text)
		    : member->job ? sets_format("%s//", member->text)
				  : strdup(member->text);
	bool repeat = key && sets_map_get(seen, key);
	if (key && (repeat || sets_map_put(seen, key, key)))
		free(key);
	return repeat;
}

static void put_in_slot(struct sets_cursor *cursor, struct sets_slot *slot,
			struct sets_member *member)
{
	/* Which half of a union keeps a name is settled in their order, by give_turn(). */
	bool unsettled = member->source->from && !member->job && !slot->turn;

	if (!unsettled && is_repeat(cursor, member)) {
		sets_release(member);
		return;
	}
	member->slot = slot;
	*(member->job ? &slot->jobs : &slot->members) += 1;
	cursor->backlog += !member->job && slot->turn;
	if (member->job || slot->turn)
		enqueue(cursor, member);
	else
		sets_batch_add(&slot->held, member);
}

static void add(struct sets_cursor *cursor, struct sets_slot *slot, struct sets_batch *batch)
{
	struct sets_member *member;
	int64_t found = 0;

	while ((member = sets_batch_take(batch))) {
		bool searches = member->job == SETS_JOB_VISIT || member->job == SETS_JOB_PROBE;

		found += !member->job;
		if (cursor->order == SETS_ORDER_CLASSIC && !searches)
			sets_batch_add(&slot->held, member);
		else
			put_in_slot(cursor, slot, member);
	}
	if (cursor != cursor->set->cursor || (cursor->set->options.flags & SETS_ONE_PASS))
		cursor->set->counters[SETS_COUNT_FOUND] += found;
	pthread_cond_broadcast(&cursor->changed);
}

/* Give each of a finished slot's results a slot. Without memory, some share one. */
static void split(struct sets_cursor *cursor, struct sets_slot *slot)
{
	struct sets_batch batch = slot->held;
	struct sets_member *member;

	slot->held = (struct sets_batch){0};
	slot->members = 0;
	if (slot->sorts)
		sets_batch_sort(&batch);
	slot->sorts = false;
	while ((member = sets_batch_take(&batch))) {
		struct sets_slot *next = slot->jobs || slot->members ? malloc(sizeof(*next)) : NULL;

		if (next) {
			*next = (struct sets_slot){.next = slot->next};
			slot = slot->next = next;
		}
		put_in_slot(cursor, slot, member);
	}
}

static void give_turn(struct sets_cursor *cursor, struct sets_slot *slot)
{
	slot->turn = ++cursor->turns;
	for (struct sets_member *member; (member = sets_batch_take(&slot->held));) {
		if (member->source->from && is_repeat(cursor, member)) {
			slot->members--;
			sets_release(member);
		} else {
			enqueue(cursor, member);
		}
	}
	cursor->backlog += slot->members;
}

static void advance_frontier(struct sets_cursor *cursor)
{
	for (struct sets_slot *slot; (slot = cursor->frontier); cursor->frontier = slot->next) {
		if (!slot->turn && !(slot->jobs && cursor->order == SETS_ORDER_CLASSIC))
			give_turn(cursor, slot);
		if (slot->jobs)
			return;
	}
}

static struct sets_call call_of(struct sets_cursor *cursor, enum sets_urgency urgency)
{
	struct sets_call call = cursor->set->call;

	call.stop = &cursor->stop;
	call.urgency = urgency;
	return call;
}

static void run_job(struct sets_cursor *cursor, struct sets_member *job)
{
	struct sets_slot *slot = job->slot;
	struct sets_batch results = {0};

	unlock(cursor);
	struct sets_call call = call_of(cursor, SETS_LISTING);
	sets_job_run(cursor, job, &call, &results);
	pthread_mutex_lock(&cursor->lock);
	add(cursor, slot, &results);
	if (!--slot->jobs && cursor->order == SETS_ORDER_CLASSIC)
		split(cursor, slot);
	advance_frontier(cursor);
}

static void prepare(struct sets_cursor *cursor, struct sets_member *member, enum sets_opening how)
{
	struct sets_call call =
		call_of(cursor, how == SETS_OPEN_AHEAD ? SETS_PREFETCH : SETS_DEMAND);

	if (cursor->goal == SETS_GOAL_CONTENT)
		sets_member_open(member, &call, how);
	else
		sets_member_stat(member, &call, false);
}

static void weigh(struct sets_lane *lane, struct sets_member *member)
{
	const struct sets_file *file = sets_content_file(member);
	int64_t size = lane->cursor->goal != SETS_GOAL_CONTENT ? 0
		       : file ? (file->stat.size < 0 ? WEIGHT_MAX : file->stat.size)
		       : member->info[0] && member->info[0]->size > 0 ? member->info[0]->size
								      : 0;

	lane->bytes -= member->weight;
	member->weight = least((size_t)size, WEIGHT_MAX);
	lane->bytes += member->weight;
}

/* Do one piece of a lane's work, if it may start any. */
static bool work(struct sets_lane *lane)
{
	struct sets_cursor *cursor = lane->cursor;

	if (jobs_to_start(lane)) {
		lane->listing++;
		run_job(cursor, sets_queue_pop(&lane->jobs));
		lane->listing--;
		return true;
	}
	if (!opens_to_start(lane))
		return false;

	struct sets_member *member = sets_queue_pop(&lane->waiting);
	member->lane = lane;
	lane->ahead++;
	lane->opening++;
	weigh(lane, member);
	unlock(cursor);
	int64_t since = sets_now();
	prepare(cursor, member, SETS_OPEN_AHEAD);
	pthread_mutex_lock(&cursor->lock);
	sets_lead_note(&lane->lead, sets_now() - since, member->cached, member->error);
	lane->opening--;
	weigh(lane, member);
	sets_queue_push(&member->slot->ready, member);
	if (member->slot == cursor->first)
		pthread_cond_signal(&cursor->changed);
	return true;
}

static void serve(void *arg)
{
	struct sets_lane *lane = arg;
	struct sets_cursor *cursor = lane->cursor;

	pthread_mutex_lock(&cursor->lock);
	lane->starting--;
	while (!cursor->stop && work(lane))
		;
	staff(lane);
	hire(cursor);
	if (!--cursor->threads)
		pthread_cond_broadcast(&cursor->changed);
	pthread_mutex_unlock(&cursor->lock);
}

/* With no more threads to be had, a taker does the lanes' work. */
static bool stand_in(struct sets_cursor *cursor)
{
	struct sets_lane *lane;

	for (size_t at = 0; cursor->starved && (lane = sets_map_next(&cursor->lanes, &at));)
		if (!lane->starting && !lane->listing && !lane->opening && work(lane))
			return true;
	return false;
}

/* On a mount where each call is a round trip, what takers were to do goes to a lane. */
static void turn_slow(struct sets_cursor *cursor)
{
	cursor->slow = true;
	for (struct sets_slot *slot = cursor->first; slot; slot = slot->next) {
		struct sets_queue queues[] = {slot->local_jobs, slot->ready};

		slot->local_jobs = slot->ready = (struct sets_queue){0};
		for (size_t i = 0; i < SETS_COUNT(queues); i++) {
			for (struct sets_member *member; (member = sets_queue_pop(&queues[i]));) {
				if (member->lane)
					sets_queue_push(&slot->ready, member);
				else
					enqueue(cursor, member);
			}
		}
	}
}

static void start(struct sets_cursor *cursor, enum sets_goal goal)
{
	cursor->goal = goal;
	for (struct sets_slot *slot = cursor->first, *next; slot; slot = next) {
		next = slot->next;
		if (!slot->jobs && cursor->order == SETS_ORDER_CLASSIC)
			split(cursor, slot);
	}
	cursor->frontier = cursor->first;
	advance_frontier(cursor);
	cursor->started = true;
	staff_all(cursor);
}

static struct sets_slot *current_slot(struct sets_cursor *cursor)
{
	struct sets_slot *slot;

	while ((slot = cursor->first) && slot != cursor->frontier && !slot->members) {
		cursor->first = slot->next;
		free(slot);
		pthread_cond_broadcast(&cursor->changed);
	}
	return slot;
}

static void time_taker(struct sets_cursor *cursor)
{
	int64_t now = sets_now(), busy = now - cursor->last_taken - cursor->waited_since;

	if (cursor->last_taken)
		sets_pace_add(&cursor->appetite, busy > 1000 ? (double)busy : 1000);
	cursor->last_taken = now;
	cursor->waited_since = 0;
}

static struct sets_member *pop_ready(struct sets_cursor *cursor, struct sets_slot *slot)
{
	struct sets_member *member = sets_queue_pop(&slot->ready);

	slot->members--;
	cursor->backlog--;
	if (member->lane) {
		time_taker(cursor);
		member->lane->ahead--;
		member->lane->bytes -= member->weight;
		staff(member->lane);
	}
	if (cursor->paused && cursor->backlog <= BACKLOG_MAX / 2) {
		cursor->paused = false;
		staff_all(cursor);
	}
	return member;
}

static int await(struct sets_cursor *cursor, struct sets_call *call)
{
	int64_t since = sets_now();
	int result = call ? sets_call_wait(call, &cursor->changed, &cursor->lock)
			  : pthread_cond_wait(&cursor->changed, &cursor->lock);

	int64_t waited = sets_now() - since;

	/* The signal that one member is ready may have come to a taker that is giving up. */
	if (result)
		pthread_cond_signal(&cursor->changed);
	cursor->waited_since += waited;
	if (cursor->goal != SETS_GOAL_NAME)
		cursor->set->counters[SETS_COUNT_WAITED] += waited;
	return result;
}

static enum sets_answer find(struct sets_cursor *cursor, struct sets_take *take)
{
	bool ranked = cursor->set->options.rank;

	while (!cursor->stop) {
		if (!cursor->slow && cursor->set->slow)
			turn_slow(cursor);

		struct sets_slot *slot = current_slot(cursor);
		bool ready = slot && slot->ready.count, job = slot && slot->local_jobs.count;
		if (cursor->cold.first && (cursor->cold_count > BACKLOG_MAX || !(ready || job))) {
			cursor->cold_count--;
			take->member = sets_batch_take(&cursor->cold);
			return SETS_YES;
		}
		if (ready && !(job && ranked)) {
			take->member = pop_ready(cursor, slot);
			return SETS_YES;
		}
		if (job)
			run_job(cursor, sets_queue_pop(&slot->local_jobs));
		else if (!slot)
			break;
		else if (cursor->short_lanes)
			hire(cursor);
		else if (!stand_in(cursor) && (!take->wait || await(cursor, take->call)))
			return SETS_UNKNOWN;
	}
	return SETS_NO;
}

enum sets_answer sets_cursor_take(struct sets_cursor *cursor, struct sets_take *take)
{
	bool any_order = cursor->order == SETS_ORDER_ANY && !cursor->set->options.rank;

	pthread_mutex_lock(&cursor->lock);
	if (!cursor->started)
		start(cursor, take->goal);
	for (;;) {
		take->member = NULL;
		enum sets_answer answer = find(cursor, take);
		struct sets_member *member = take->member;

		take->more = current_slot(cursor) || cursor->cold.first;
		if (member && !any_order)
			member->position = cursor->yielded++;
		unlock(cursor);
		if (!member)
			return answer;

		bool defer = any_order && take->more && !member->cold;
		if (needs_work(cursor, member))
			prepare(cursor, member, defer ? SETS_OPEN_IF_CACHED : SETS_OPEN_NOW);
		if (!defer || !member->cold) {
			if (any_order)
				member->position = cursor->yielded++;
			return SETS_YES;
		}
		sets_direct_detach(member);
		pthread_mutex_lock(&cursor->lock);
		sets_batch_add(&cursor->cold, member);
		cursor->cold_count++;
	}
}

struct sets_cursor *sets_cursor_new(struct sets_set *set, enum sets_order order)
{
	struct sets_cursor *cursor = malloc(sizeof(*cursor));

	if (cursor)
		*cursor = (struct sets_cursor){.set = set,
					       .order = order,
					       .lock = PTHREAD_MUTEX_INITIALIZER,
					       .changed = PTHREAD_COND_INITIALIZER};
	return cursor;
}

int sets_cursor_begin(struct sets_cursor *cursor, struct sets_batch *batch)
{
	if (!cursor->first || cursor->order != SETS_ORDER_ANY) {
		struct sets_slot *slot = calloc(1, sizeof(*slot));

		if (!slot)
			return -1;
		slot->sorts = batch->first && batch->first->job != SETS_JOB_FEED;
		*(cursor->first ? &cursor->last->next : &cursor->first) = slot;
		cursor->last = slot;
	}
	add(cursor, cursor->last, batch);
	return 0;
}

void sets_cursor_add(struct sets_cursor *cursor, const struct sets_member *job,
		     struct sets_batch *batch)
{
	pthread_mutex_lock(&cursor->lock);
	add(cursor, job->slot, batch);
	unlock(cursor);
}

void sets_cursor_stop(struct sets_cursor *cursor)
{
	if (!cursor)
		return;
	pthread_mutex_lock(&cursor->lock);
	cursor->stop = true;
	pthread_cond_broadcast(&cursor->changed);
	pthread_mutex_unlock(&cursor->lock);
}

static void free_lane(void *arg)
{
	struct sets_lane *lane = arg;

	sets_queue_free(&lane->jobs);
	sets_queue_free(&lane->waiting);
	free(lane);
}

void sets_cursor_free(struct sets_cursor *cursor)
{
	if (!cursor)
		return;
	pthread_mutex_lock(&cursor->lock);
	cursor->stop = true;
	while (cursor->threads)
		pthread_cond_wait(&cursor->changed, &cursor->lock);
	pthread_mutex_unlock(&cursor->lock);
	for (struct sets_slot *slot; (slot = cursor->first);) {
		cursor->first = slot->next;
		sets_batch_free(&slot->held);
		sets_queue_free(&slot->ready);
		sets_queue_free(&slot->local_jobs);
		free(slot);
	}
	sets_batch_free(&cursor->cold);
	sets_map_free(&cursor->lanes, free_lane);
	free(cursor);
}
