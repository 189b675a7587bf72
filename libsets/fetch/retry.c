/* Making a request: what its failure says of the host, and whether to try it again. */
#include "config.h"

#include "fetch/queue.h"

#include "base/map.h"

#include <errno.h>

#define ATTEMPTS 5
#define FIRST_PAUSE (50 * SETS_MS)
#define LONGEST_PAUSE (2 * SETS_SECOND)
/* A server that refuses one request and serves others is asked again for this many timeouts. */
#define REFUSAL_PATIENCE 8
/* After so many requests in a row met silence, the rest of their job is not made to wait too. */
#define SILENCES_MAX 3

static int check_alive(const struct sets_host *host, struct sets_call *call)
{
	if (host->silences >= SILENCES_MAX && call->fresh_after <= host->given_up_at &&
	    sets_wall() - host->given_up_at < call->timeout)
		return sets_fail_as(call, &host->silence);
	return 0;
}

static int await_turn(struct sets_host *host, struct sets_call *call, struct sets_turn *turn)
{
	pthread_mutex_lock(&host->lock);
	int result = check_alive(host, call);
	if (!result && (sets_queue_enter(host, call, turn) || check_alive(host, call))) {
		sets_queue_leave(host, turn);
		result = -1;
	}
	pthread_mutex_unlock(&host->lock);
	return result;
}

/* Learn from an attempt, and return when the host last served one. */
static int64_t learn(struct sets_host *host, const struct sets_call *call, struct sets_turn *turn,
		     int error, int64_t began)
{
	int64_t now = sets_now();

	pthread_mutex_lock(&host->lock);
	host->usage.tally.requests++;
	turn->client->usage.tally.requests++;
	if (!error || error == ENOENT || error == EISDIR) {
		host->multiplexed = call->multiplexed;
		host->served_at = now;
		host->silences = 0;
		if (!turn->size && !turn->changes && turn->urgency != SETS_LISTING)
			sets_window_answer(&host->window, now - began);
		sets_window_succeed(&host->window, sets_queue_most(host), host->usage.waiting);
	} else if (error == EAGAIN) {
		sets_window_cut(&host->window, (unsigned)host->usage.active, began, now);
	} else if (error == ETIMEDOUT && (!call->deadline || now < call->deadline) &&
		   host->served_at < began && !turn->advanced) {
		host->silences++;
		host->given_up_at = sets_wall();
		sets_fail_as(&host->silence, call);
	}
	sets_queue_leave(host, turn);
	int64_t served_at = host->served_at;
	pthread_mutex_unlock(&host->lock);
	return served_at;
}

static int64_t pause_before(unsigned failures, const struct sets_call *call)
{
	int64_t pause = failures < 8 ? FIRST_PAUSE << (failures - 1) : LONGEST_PAUSE;

	if (pause > LONGEST_PAUSE)
		pause = LONGEST_PAUSE;
	/* Spread out those that failed together. */
	int64_t now = sets_now();
	pause = pause / 2 + (int64_t)(sets_hash(&now, sizeof(now)) % (uint64_t)(pause / 2));
	return pause > call->retry_after ? pause : call->retry_after;
}

int sets_host_run(struct sets_host *host, struct sets_call *call, struct sets_turn *turn,
		  int (*attempt)(struct sets_call *call, void *arg), void *arg)
{
	int64_t failing_since = 0;

	for (unsigned failures = 1;; failures++) {
		if (await_turn(host, call, turn))
			return -1;
		int64_t began = sets_now();
		turn->advanced = false;
		int error = attempt(call, arg) ? call->error : 0;
		int64_t served_at = learn(host, call, turn, error, began);
		if (!error)
			return 0;
		if (!call->transient || (turn->changes && error != EAGAIN))
			return -1;
		if (turn->advanced) {
			failures = 0;
			failing_since = 0;
			continue;
		}

		failing_since = failing_since ? failing_since : began;
		int64_t pause = pause_before(failures, call), then = sets_now() + pause;
		int64_t hopeful_since = served_at > failing_since ? served_at : failing_since;
		if (error == EAGAIN && (then - hopeful_since > 2 * call->timeout ||
					then - failing_since > REFUSAL_PATIENCE * call->timeout))
			return sets_fail(call, EBUSY, "%s", call->cause);
		if ((error != EAGAIN && failures == ATTEMPTS) || sets_call_sleep(call, pause))
			return -1;
	}
}
