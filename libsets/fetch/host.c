#include "config.h"

#include "fetch/host.h"

#include "base/map.h"
#include "base/value.h"
#include "fetch/window.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define STREAMS_MAX 512
#define ATTEMPTS 5
#define FIRST_PAUSE (50 * SETS_MS)
#define LONGEST_PAUSE (2 * SETS_SECOND)
/* A server that refuses one request and serves others is asked again for this many timeouts. */
#define REFUSAL_PATIENCE 8
/* After so many requests in a row met silence, the rest of their job is not made to wait too. */
#define SILENCES_MAX 3
#define FORGET_AFTER (30 * SETS_SECOND)

struct sets_host {
	pthread_mutex_t lock;
	TAILQ_HEAD(, sets_turn) waiting[SETS_URGENCIES];
	struct sets_window window;
	unsigned width, active;
	bool multiplexed;
	int64_t served_at, used_at;

	unsigned silences;
	int64_t given_up_at; /* by sets_wall() */
	struct sets_call silence;

	uint64_t requests;
	_Atomic int64_t bytes;
	char name[];
};

static pthread_mutex_t hosts_lock = PTHREAD_MUTEX_INITIALIZER;
static struct sets_map hosts;

static struct sets_host *new_host(const char *name, unsigned width)
{
	struct sets_host *host = calloc(1, sizeof(*host) + strlen(name) + 1);

	if (!host)
		return NULL;
	pthread_mutex_init(&host->lock, NULL);
	for (int i = 0; i < SETS_URGENCIES; i++)
		TAILQ_INIT(&host->waiting[i]);
	sets_window_init(&host->window);
	host->width = width;
	memcpy(host->name, name, strlen(name));
	if (!sets_map_put(&hosts, host->name, host))
		return host;
	free(host);
	return NULL;
}

struct sets_host *sets_host_find(const char *name, unsigned width)
{
	pthread_mutex_lock(&hosts_lock);
	struct sets_host *host = sets_map_get(&hosts, name);
	if (!host)
		host = new_host(name, width);
	pthread_mutex_unlock(&hosts_lock);
	return host;
}

static unsigned most(const struct sets_host *host)
{
	return host->multiplexed ? STREAMS_MAX : host->width;
}

static bool has_room(const struct sets_host *host, const struct sets_turn *turn)
{
	unsigned limit = host->window.limit < most(host) ? host->window.limit : most(host);

	/* A width that the user chose gives way only to a server that has objected. */
	if (turn->width && (!host->window.cut_at || turn->width < limit))
		limit = turn->width;
	return host->active < limit;
}

static struct sets_turn *first_waiting(struct sets_host *host)
{
	for (int i = 0; i < SETS_URGENCIES; i++)
		if (!TAILQ_EMPTY(&host->waiting[i]))
			return TAILQ_FIRST(&host->waiting[i]);
	return NULL;
}

static void admit_waiting(struct sets_host *host)
{
	for (struct sets_turn *turn; (turn = first_waiting(host)) && has_room(host, turn);) {
		TAILQ_REMOVE(&host->waiting[turn->urgency], turn, link);
		host->active++;
		turn->admitted = true;
		pthread_cond_signal(turn->called);
		turn->called = NULL;
	}
}

static int check_alive(const struct sets_host *host, struct sets_call *call)
{
	if (host->silences >= SILENCES_MAX && call->fresh_after <= host->given_up_at &&
	    sets_wall() - host->given_up_at < call->timeout)
		return sets_fail_as(call, &host->silence);
	return 0;
}

static int await_turn(struct sets_host *host, struct sets_call *call, struct sets_turn *turn)
{
	pthread_cond_t called = PTHREAD_COND_INITIALIZER;

	pthread_mutex_lock(&host->lock);
	int result = check_alive(host, call);
	if (!host->active && sets_now() - host->used_at > FORGET_AFTER)
		sets_window_init(&host->window);
	if (!result) {
		turn->called = &called;
		turn->width = call->width;
		TAILQ_INSERT_TAIL(&host->waiting[turn->urgency], turn, link);
		admit_waiting(host);
	}
	while (turn->called && !result)
		result = sets_call_wait(call, &called, &host->lock);
	if (turn->called)
		TAILQ_REMOVE(&host->waiting[turn->urgency], turn, link);
	turn->called = NULL;
	result = result ? result : check_alive(host, call);
	pthread_mutex_unlock(&host->lock);
	return result;
}

static void end_turn(struct sets_host *host, struct sets_turn *turn)
{
	host->active -= turn->admitted;
	turn->admitted = false;
	host->used_at = sets_now();
	admit_waiting(host);
}

void sets_host_yield(struct sets_host *host, struct sets_turn *turn)
{
	pthread_mutex_lock(&host->lock);
	end_turn(host, turn);
	pthread_mutex_unlock(&host->lock);
}

void sets_host_hurry(struct sets_host *host, struct sets_turn *turn, enum sets_urgency urgency)
{
	pthread_mutex_lock(&host->lock);
	if (urgency < turn->urgency) {
		if (turn->called) {
			TAILQ_REMOVE(&host->waiting[turn->urgency], turn, link);
			TAILQ_INSERT_TAIL(&host->waiting[urgency], turn, link);
		}
		turn->urgency = urgency;
	}
	pthread_mutex_unlock(&host->lock);
}

/* Learn from an attempt, and return when the host last served one. */
static int64_t learn(struct sets_host *host, const struct sets_call *call, struct sets_turn *turn,
		     int error, int64_t began)
{
	int64_t now = sets_now();

	pthread_mutex_lock(&host->lock);
	host->requests++;
	if (!error || error == ENOENT || error == EISDIR) {
		/* Streams cost a server little, and it says itself how many it takes. */
		if (call->multiplexed && !host->window.cut_at)
			host->window.limit = STREAMS_MAX;
		else if (host->window.limit < 64 && !host->window.cut_at)
			host->window.limit = 64;
		host->multiplexed = call->multiplexed;
		host->served_at = now;
		host->silences = 0;
		if (first_waiting(host))
			sets_window_grow(&host->window, most(host));
	} else if (error == EAGAIN) {
		sets_window_cut(&host->window, host->active, began, now);
	} else if (error == ETIMEDOUT && (!call->deadline || now < call->deadline) &&
		   host->served_at < began && !turn->advanced) {
		host->silences++;
		host->given_up_at = sets_wall();
		sets_fail_as(&host->silence, call);
	}
	end_turn(host, turn);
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
		if (await_turn(host, call, turn)) {
			sets_host_yield(host, turn);
			return -1;
		}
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

void sets_host_count(struct sets_host *host, size_t bytes)
{
	atomic_fetch_add(&host->bytes, (int64_t)bytes);
}

void sets_hosts_status(struct sets_buf *text)
{
	char size[SETS_SIZE_TEXT];
	size_t cursor = 0;

	pthread_mutex_lock(&hosts_lock);
	for (struct sets_host *host; (host = sets_map_next(&hosts, &cursor));) {
		pthread_mutex_lock(&host->lock);
		sets_buf_printf(text,
				"%s: %" PRIu64 " requests, %s fetched, %u in flight, window %u\n",
				host->name, host->requests, sets_size_text(host->bytes, size),
				host->active, host->window.limit);
		pthread_mutex_unlock(&host->lock);
	}
	pthread_mutex_unlock(&hosts_lock);
}
