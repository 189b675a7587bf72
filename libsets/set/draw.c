/*
 * Drawing members from a queue. A thread of the set's own takes turns with the server, so the lease
 * lasts as long as the process does, however long the caller spends on one member.
 */
#include "config.h"

#include "set/split.h"

#include "base/task.h"
#include "redis/work.h"
#include "set/queue.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define LEASE (10 * SETS_SECOND)
#define TURNS_A_LEASE 5
#define OUTAGE_LEASES 3 /* for which a server that does not answer is tried again */
#define TRIES_MAX (SETS_WORK_SHARED_TRIES + 2)
#define UNREPORTED_MAX (4 * (size_t)SETS_WORK_HELD_MAX)
#define GATHER (50 * SETS_MS) /* results wait this long for others, if there is work in hand */
#define RETRY_AFTER (100 * SETS_MS)
#define LEAVE_WITHIN (2 * SETS_SECOND)
/* A worker with nothing to draw asks ever less often, so that all together ask 1,000 times a
 * second. */
#define IDLE_LEAST (2 * SETS_MS)
#define IDLE_MOST(workers) (MAX(25, workers) * SETS_MS)

/* A drawn member's part in the queue, which outlives it until the server has the result. */
struct sets_claim {
	struct sets_work_result result;
	int64_t since;
};

struct sets_draw {
	struct sets_set *set;
	struct sets_work *work;
	struct sets_call call; /* for the threads, which `closing` stops */
	int64_t lease;
	atomic_bool closing, dealt;
	pthread_t agent, dealer, saver;
	bool started, dealing, saving;

	pthread_mutex_t lock;
	pthread_cond_t wanted, arrived, settled;
	struct sets_map claims;			    /* by id */
	size_t held, limit;			    /* of those that are not settled */
	struct sets_work_result *unsaved, *results; /* of the rest, before and after a checkpoint */
	size_t fresh;				    /* drawn in this turn */
	struct sets_appetite appetite;
	struct sets_batch drawn;
	int64_t idle; /* until it asks again, if the queue had too few; or 0 */
	int64_t left, failed_here, done_here;
	bool alone, quitting, finished, ended;
	struct sets_call failure;
};

static void free_claim(void *claim)
{
	free(((struct sets_claim *)claim)->result.cause);
	free(claim);
}

/* With the lock held. The first failure stands. */
static void end(struct sets_draw *draw, const struct sets_call *failure)
{
	if (failure && !draw->ended)
		sets_fail_as(&draw->failure, failure);
	draw->ended = true;
	pthread_cond_broadcast(&draw->arrived);
}

static void *deal(void *arg)
{
	struct sets_draw *draw = arg;
	struct sets_call call = draw->call;
	int result = sets_deal(draw->set, &call, draw->work);

	pthread_mutex_lock(&draw->lock);
	if (result)
		end(draw, &call);
	draw->dealt = true;
	pthread_cond_signal(&draw->wanted);
	pthread_mutex_unlock(&draw->lock);
	return NULL;
}

static struct sets_member *member_of(struct sets_set *set, const struct sets_work_entry *entry)
{
	struct sets_member *member = sets_bounds_member(set, (size_t)entry->spec, entry->name);
	struct sets_call call = {0};

	if (!member)
		return NULL;
	member->source = &set->sources[set->source_count];
	member->index = (size_t)entry->spec < set->source_count ? (size_t)entry->spec : 0;
	member->depth = (unsigned)entry->depth;
	member->type = entry->type == S_IFMT ? S_IFDIR : (uint32_t)entry->type & S_IFMT;
	member->traits = (entry->depth ? 0 : SETS_IS_NAMED) |
			 (entry->type == S_IFMT && entry->error ? SETS_IS_LOOP : 0);
	member->outcome = SETS_OUTCOME_UNTOUCHED;
	if (entry->error)
		sets_fail(&call, (int)entry->error, "%s", entry->cause);
	else if (entry->tries > TRIES_MAX)
		sets_fail(&call, EOWNERDEAD, "given up: %d workers drew it and did not finish it",
			  TRIES_MAX);
	if (call.error)
		sets_member_fail(member, &call);
	return member;
}

static void on_entry(const struct sets_work_entry *entry, void *arg)
{
	struct sets_draw *draw = arg;
	struct sets_member *member = member_of(draw->set, entry);
	struct sets_claim *claim = calloc(1, sizeof(*claim));
	struct sets_call call = {0};

	if (claim) {
		snprintf(claim->result.id, sizeof(claim->result.id), "%s", entry->id);
		claim->since = sets_now();
	}
	pthread_mutex_lock(&draw->lock);
	bool fresh = !sets_map_get(&draw->claims, entry->id);
	if (fresh && member && claim && !sets_map_put(&draw->claims, claim->result.id, claim)) {
		member->claim = claim;
		draw->held++;
		draw->fresh++;
		draw->alone |= entry->tries > SETS_WORK_SHARED_TRIES;
		sets_batch_add(&draw->drawn, member);
		member = NULL;
		claim = NULL;
	} else if (fresh) {
		sets_fail_errno(&call, ENOMEM);
		end(draw, &call);
	}
	pthread_mutex_unlock(&draw->lock);
	sets_release(member);
	free(claim);
}

void sets_draw_settle(struct sets_member *member)
{
	struct sets_set *set = member->set;
	struct sets_draw *draw = set->draw;
	struct sets_claim *claim = member->claim;
	struct sets_work_result *result = &claim->result;
	int64_t now = sets_now();

	result->returned = member->outcome == SETS_OUTCOME_RETURNED;
	result->failed = member->outcome == SETS_OUTCOME_FAILED ||
			 (member->outcome == SETS_OUTCOME_DEFAULT && member->error &&
			  !(member->traits & SETS_IS_LOOP));
	/* What was cut short stays held, and so goes back when the worker leaves. */
	if (member->outcome == SETS_OUTCOME_UNTOUCHED || set->halt ||
	    (result->failed && set->call.deadline && now >= set->call.deadline))
		return;
	if (result->failed)
		result->cause = strdup(member->error ? sets_cause(member) : "the worker failed");

	pthread_mutex_lock(&draw->lock);
	sets_appetite_fed(&draw->appetite, now - claim->since,
			  (double)draw->limit > draw->appetite.extra / 2 && !draw->idle);
	draw->held--;
	draw->failed_here += result->failed;
	draw->done_here += !result->returned;
	struct sets_work_result **list = draw->saving ? &draw->unsaved : &draw->results;
	if (!*list || draw->held <= draw->limit / 2)
		pthread_cond_signal(&draw->wanted);
	if (!*list || !draw->held)
		pthread_cond_signal(&draw->settled);
	result->next = *list;
	*list = result;
	pthread_mutex_unlock(&draw->lock);
}

static void prepend(struct sets_work_result **list, struct sets_work_result *more)
{
	struct sets_work_result **last = &more;

	while (*last)
		last = &(*last)->next;
	*last = *list;
	*list = more;
}

static void wait_until(struct sets_draw *draw, pthread_cond_t *cond, int64_t time)
{
	pthread_cond_clockwait(
		cond, &draw->lock, CLOCK_MONOTONIC,
		&(struct timespec){.tv_sec = time / SETS_SECOND, .tv_nsec = time % SETS_SECOND});
}

/* Checkpoints have a thread of their own, since one may take longer than the lease. */
static void *save(void *arg)
{
	struct sets_draw *draw = arg;
	const struct sets_options *options = &draw->set->options;
	int error = 0;

	pthread_mutex_lock(&draw->lock);
	while (!error && (draw->unsaved || !draw->closing)) {
		if (!draw->unsaved) {
			pthread_cond_wait(&draw->settled, &draw->lock);
			continue;
		}
		if (draw->held && !draw->closing)
			wait_until(draw, &draw->settled, sets_now() + GATHER);
		struct sets_work_result *saved = draw->unsaved;
		draw->unsaved = NULL;
		pthread_mutex_unlock(&draw->lock);
		error = options->checkpoint(options->checkpoint_arg);
		pthread_mutex_lock(&draw->lock);
		if (!error)
			prepend(&draw->results, saved);
		pthread_cond_signal(&draw->wanted);
	}
	if (error) {
		struct sets_call call = {0};

		sets_fail_errno(&call, error);
		sets_fail(&call, error, "the output could not be saved: %s", call.cause);
		end(draw, &call);
	}
	pthread_mutex_unlock(&draw->lock);
	return NULL;
}

static size_t wanted(struct sets_draw *draw)
{
	draw->alone &= draw->claims.count > 0;
	draw->limit = sets_appetite_limit(&draw->appetite, draw->held,
					  draw->set->options.concurrency, draw->left);
	return draw->alone || draw->quitting || draw->held >= draw->limit ||
			       draw->claims.count > UNREPORTED_MAX
		       ? 0
		       : draw->limit - draw->held;
}

static void forget(struct sets_draw *draw, const struct sets_work_result *result)
{
	if (sets_map_get(&draw->claims, result->id) == result)
		sets_map_remove(&draw->claims, result->id);
}

/* With the lock held, which it lets go meanwhile. */
static int take_turn(struct sets_draw *draw, struct sets_call *call, struct sets_work_turn *turn)
{
	struct sets_work_result *results = draw->results;

	/* From here on, one that was returned is new if it comes again. */
	for (const struct sets_work_result *result = results; result; result = result->next)
		forget(draw, result);
	draw->results = NULL;
	turn->results = results;
	turn->lease = draw->lease;
	turn->held = draw->claims.count;
	turn->draw = on_entry;
	turn->arg = draw;
	pthread_mutex_unlock(&draw->lock);
	int result = sets_work_turn(draw->work, call, turn);
	pthread_mutex_lock(&draw->lock);
	if (result) {
		prepend(&draw->results, results);
		return -1;
	}
	for (struct sets_work_result *next; results; results = next) {
		next = results->next;
		free_claim(results);
	}
	return 0;
}

/* A worker that did not meet the job's failures itself must not pass for a success. */
static void finish(struct sets_draw *draw, const struct sets_work_turn *turn)
{
	struct sets_call call = {0};

	draw->finished = true;
	draw->set->counters[SETS_COUNT_ELSEWHERE] = MAX(0, turn->done - draw->done_here);
	if (turn->failed > draw->failed_here)
		sets_fail(&call, EREMOTEIO,
			  "%" PRId64 " of its %" PRId64 " members failed, on this or other workers",
			  turn->failed, turn->added);
	end(draw, call.error ? &call : NULL);
}

static void heed(struct sets_draw *draw, const struct sets_work_turn *turn)
{
	sets_appetite_told(&draw->appetite, turn->done);
	draw->left = turn->expanded ? turn->added - turn->done : -1;
	if (draw->drawn.first)
		pthread_cond_broadcast(&draw->arrived);
	if (turn->finished)
		finish(draw, turn);
	if (!turn->expands || draw->dealing || draw->quitting)
		return;
	draw->dealt = false;
	int error = sets_thread_start(&draw->dealer, deal, draw);
	draw->dealing = !error;
	if (error) {
		struct sets_call call = {0};

		sets_fail_errno(&call, error);
		end(draw, &call);
	}
}

/* Wait until there is reason for another turn. */
static void rest(struct sets_draw *draw)
{
	int64_t since = sets_now(), idle = draw->idle;

	while (!draw->closing && !draw->ended && !(draw->dealing && draw->dealt)) {
		size_t more = wanted(draw);
		int64_t pause = draw->lease / TURNS_A_LEASE, now = sets_now();

		if (draw->results)
			pause = MIN(pause, draw->held <= (idle ? 0 : draw->limit / 2) ? 0 : GATHER);
		if (more)
			pause = MIN(pause, idle				   ? idle
					   : draw->held <= draw->limit / 2 ? 0
									   : GATHER);
		if (now >= since + pause)
			return;
		wait_until(draw, &draw->wanted, MIN(since + pause, now + 2 * GATHER));
	}
}

static void *serve(void *arg)
{
	struct sets_draw *draw = arg;
	int64_t failing_since = 0;

	pthread_mutex_lock(&draw->lock);
	while (!draw->closing && !draw->ended) {
		struct sets_call call = draw->call;
		struct sets_work_turn turn = {.wanted = wanted(draw)};

		/* Before the turn, so that its answer is newer than the dealer's last word. */
		if (draw->dealing && draw->dealt) {
			pthread_join(draw->dealer, NULL);
			draw->dealing = false;
		}
		draw->fresh = 0;
		int64_t began = failing_since ? failing_since : sets_now();
		failing_since = take_turn(draw, &call, &turn) ? began : 0;
		if (!failing_since) {
			heed(draw, &turn);
			draw->idle = draw->fresh >= turn.wanted ? 0
				     : draw->fresh		? IDLE_LEAST
								: MIN(2 * draw->idle + IDLE_LEAST,
								      IDLE_MOST(turn.workers));
			rest(draw);
		} else if (call.transient &&
			   sets_now() - failing_since < OUTAGE_LEASES * draw->lease) {
			for (int64_t until = sets_now() + RETRY_AFTER; sets_now() < until;)
				wait_until(draw, &draw->wanted, until);
		} else {
			end(draw, &call);
		}
	}
	pthread_mutex_unlock(&draw->lock);
	return NULL;
}

int sets_draw_feed(struct sets_draw *draw, struct sets_call *call, struct sets_batch *results)
{
	int result = 0;

	pthread_mutex_lock(&draw->lock);
	if (!draw->started) {
		bool saves = draw->set->options.checkpoint;
		int error = saves ? sets_thread_start(&draw->saver, save, draw) : 0;

		draw->saving = saves && !error;
		if (!error)
			error = sets_thread_start(&draw->agent, serve, draw);
		draw->started = !error;
		result = error ? sets_fail_errno(call, error) : 0;
	}
	while (!result && !draw->drawn.first && !draw->ended)
		result = sets_call_wait(call, &draw->arrived, &draw->lock);
	if (!result && draw->ended)
		result = draw->failure.error ? sets_fail_as(call, &draw->failure) : 1;
	while (!result && draw->drawn.first)
		sets_batch_add(results, sets_batch_take(&draw->drawn));
	draw->quitting |= result != 0;
	pthread_mutex_unlock(&draw->lock);
	return result;
}

/* What tells one job from another. Credentials may differ between its workers. */
static int digest_of(const struct sets_set *set, uint64_t *digest)
{
	const struct sets_options *options = &set->options;
	unsigned flags = options->flags & (SETS_RECURSE | SETS_FOLLOW | SETS_DEVICES | SETS_TREE |
					   SETS_LITERAL | SETS_PLAIN);
	struct sets_buf text = {0};

	sets_buf_printf(&text, "%" PRIx64 " %u %u/%u", options->purpose, flags, options->shard,
			options->shards);
	for (size_t i = 0; i < set->source_count; i++) {
		char *spec = sets_bounds_public(set->sources[i].text ? set->sources[i].text : "");

		if (spec)
			sets_buf_printf(&text, "%c%s", '\0', spec);
		text.failed |= !spec;
		free(spec);
	}
	int result = text.failed ? -1 : 0;
	*digest = result ? 0 : sets_hash(text.data, text.length);
	sets_buf_free(&text);
	return result;
}

int sets_draw_open(struct sets_set *set, struct sets_call *call, struct sets_batch *batch)
{
	const struct sets_options *options = &set->options;
	char label[sizeof(options->queue) + 8];
	uint64_t digest;

	if (!*options->queue)
		return sets_fail(call, EINVAL, "its name must have from 1 to %d bytes",
				 SETS_WORK_NAME_MAX);
	snprintf(label, sizeof(label), "queue %s", options->queue);
	struct sets_member *job = sets_member_new(set, SETS_ROUTE_DIRECT, label);
	if (job) {
		job->job = SETS_JOB_FEED;
		job->source = &set->sources[set->source_count];
		job->traits = SETS_IS_NAMED;
		sets_batch_add(batch, job);
	}
	if (!job || digest_of(set, &digest) || !(set->draw = malloc(sizeof(*set->draw))))
		return sets_fail_errno(call, ENOMEM);

	struct sets_draw *draw = set->draw;
	*draw = (struct sets_draw){.set = set,
				   .lease = options->lease ? options->lease : LEASE,
				   .lock = PTHREAD_MUTEX_INITIALIZER,
				   .wanted = PTHREAD_COND_INITIALIZER,
				   .arrived = PTHREAD_COND_INITIALIZER,
				   .settled = PTHREAD_COND_INITIALIZER,
				   .left = -1};
	sets_call_init(&draw->call);
	draw->call.stop = &draw->closing;
	draw->work = sets_work_join(call, options->queue, digest);
	return draw->work ? 0 : -1;
}

void sets_draw_quit(struct sets_draw *draw)
{
	if (!draw)
		return;
	pthread_mutex_lock(&draw->lock);
	draw->quitting = true;
	pthread_mutex_unlock(&draw->lock);
}

void sets_draw_close(struct sets_draw *draw)
{
	if (!draw)
		return;
	pthread_mutex_lock(&draw->lock);
	draw->closing = true;
	pthread_cond_signal(&draw->settled);
	pthread_cond_signal(&draw->wanted);
	pthread_mutex_unlock(&draw->lock);
	if (draw->started)
		pthread_join(draw->agent, NULL);
	if (draw->dealing)
		pthread_join(draw->dealer, NULL);
	if (draw->saving)
		pthread_join(draw->saver, NULL);

	/* If this fails, the lease runs out instead. */
	pthread_mutex_lock(&draw->lock);
	if (draw->started && !draw->finished)
		take_turn(draw, &(struct sets_call){.deadline = sets_now() + LEAVE_WITHIN},
			  &(struct sets_work_turn){.leaving = true});
	pthread_mutex_unlock(&draw->lock);
	sets_batch_free(&draw->drawn);
	for (struct sets_work_result *result; (result = draw->results); free_claim(result)) {
		draw->results = result->next;
		forget(draw, result);
	}
	sets_map_free(&draw->claims, free_claim);
	sets_work_free(draw->work);
	free(draw);
}
