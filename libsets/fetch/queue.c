/*
 * Who goes next at a host. A flow's own requests go by urgency, and flows go by their tickets.
 * Prefetch waits for room in the byte window. Listings and demands do not, so they never wait
 * behind it; and since a blocked reader's request becomes a demand, it has all its flow's tickets
 * behind it.
 */
#include "config.h"

#include "fetch/queue.h"

#include "fetch/limit.h"

#include <errno.h>
#include <stdlib.h>

#define STREAMS_MAX 512
#define FORGET_AFTER (30 * SETS_SECOND)
#define CLIENT_SHOWN (10 * SETS_SECOND)
/* A reply must be this long to say anything of the link. */
#define GLIMPSE_LEAST (32 << 10)

unsigned sets_queue_most(const struct sets_host *host)
{
	return host->multiplexed ? STREAMS_MAX : host->width;
}

struct sets_client *sets_queue_client(struct sets_host *host, const struct sets_call *call)
{
	struct sets_client *found = NULL;
	int64_t now = sets_now();

	for (struct sets_client *client = TAILQ_FIRST(&host->clients), *next; client;
	     client = next) {
		next = TAILQ_NEXT(client, link);
		if (client->flow.job == call->job &&
		    client->flow.tickets == sets_call_tickets(call)) {
			found = client;
		} else if (!client->flow.requests && now - client->used_at > CLIENT_SHOWN) {
			TAILQ_REMOVE(&host->clients, client, link);
			free(client);
		}
	}
	if (!found && (found = calloc(1, sizeof(*found)))) {
		found->usage.job = found->flow.job = call->job;
		found->usage.tickets = found->flow.tickets = sets_call_tickets(call);
		for (int i = 0; i < SETS_URGENCIES; i++)
			TAILQ_INIT(&found->waiting[i]);
		TAILQ_INSERT_HEAD(&host->clients, found, link);
	}
	if (found)
		found->used_at = now;
	return found;
}

#define ADD(host, turn, field, amount)                                                             \
	do {                                                                                       \
		(host)->usage.field += (amount);                                                   \
		(turn)->client->usage.field += (amount);                                           \
	} while (0)

/* A flow pays when it asks, and is repaid what does not come. */
static void expect(struct sets_host *host, struct sets_turn *turn, int64_t bytes)
{
	int64_t more = bytes - turn->due;

	ADD(host, turn, due, more);
	sets_share_charge(&host->share, &turn->client->flow, more);
	turn->due = bytes;
}

static bool has_room(const struct sets_host *host, const struct sets_turn *turn)
{
	unsigned limit = host->window.requests;

	/* A width that the user chose gives way only to a server that has objected. */
	if (turn->width && (!host->window.cut_at || turn->width < limit))
		limit = turn->width;
	return turn->width && !host->window.cut_at ? turn->client->usage.active < limit
						   : host->usage.active < limit;
}

static int64_t byte_window(const struct sets_host *host)
{
	int64_t cap = sets_limit_get(), bytes = host->fixed ? host->fixed : host->window.bytes;
	/* Under a cap, more than this would only wait in the sockets' buffers, unfairly. */
	int64_t enough =
		(int64_t)((double)cap * (2 * (double)host->window.latency / SETS_SECOND + 0.1));

	return cap && enough < bytes ? enough + 1 : bytes;
}

static struct sets_turn *first_of(struct sets_client *client)
{
	for (int i = 0; i < SETS_URGENCIES; i++)
		if (!TAILQ_EMPTY(&client->waiting[i]))
			return TAILQ_FIRST(&client->waiting[i]);
	return NULL;
}

static struct sets_turn *next_turn(struct sets_host *host)
{
	struct sets_turn *fairest = NULL, *urgent = NULL;
	struct sets_flow *flow;

	LIST_FOREACH (flow, &host->share.active, link) {
		struct sets_turn *turn = first_of((struct sets_client *)flow);

		if (!turn || !has_room(host, turn))
			continue;
		if (!fairest || flow->pass < fairest->client->flow.pass)
			fairest = turn;
		if (turn->urgency != SETS_PREFETCH &&
		    (!urgent || flow->pass < urgent->client->flow.pass))
			urgent = turn;
	}
	if (!fairest)
		return NULL;
	if (fairest->client->flow.pass > host->share.now)
		host->share.now = fairest->client->flow.pass;
	/* A flow may jump the queue until it has had a quarter of a window more than its share. */
	if (urgent && (urgent->client->flow.pass - host->share.now) *
				      sets_share_weight(&host->share, &urgent->client->flow) <=
			      (double)byte_window(host) / 4)
		return urgent;
	return host->usage.due < byte_window(host) || !fairest->size ? fairest : NULL;
}

static void unqueue(struct sets_host *host, struct sets_turn *turn)
{
	TAILQ_REMOVE(&turn->client->waiting[turn->urgency], turn, link);
	ADD(host, turn, waiting, -1);
	turn->called = NULL;
}

static void admit_waiting(struct sets_host *host)
{
	for (struct sets_turn *turn; host->usage.waiting && (turn = next_turn(host));) {
		pthread_cond_signal(turn->called);
		unqueue(host, turn);
		ADD(host, turn, active, 1);
		turn->admitted = true;
		turn->began = sets_now();
		turn->answered = 0;
		expect(host, turn, turn->size < 0 ? host->typical : turn->size);
	}
}

int sets_queue_enter(struct sets_host *host, struct sets_call *call, struct sets_turn *turn)
{
	pthread_cond_t called = PTHREAD_COND_INITIALIZER;
	int result = 0;

	turn->client = sets_queue_client(host, call);
	if (!turn->client)
		return sets_fail_errno(call, ENOMEM);
	if (!host->usage.active && sets_now() - host->used_at > FORGET_AFTER)
		sets_window_init(&host->window);
	if (!host->usage.active)
		host->window.round.began = 0;
	sets_share_enter(&host->share, &turn->client->flow);
	turn->called = &called;
	turn->width = call->width;
	TAILQ_INSERT_TAIL(&turn->client->waiting[turn->urgency], turn, link);
	ADD(host, turn, waiting, 1);
	admit_waiting(host);
	while (turn->called && !result)
		result = sets_call_wait(call, &called, &host->lock);
	if (turn->called)
		unqueue(host, turn);
	turn->called = NULL;
	return result;
}

static void end_turn(struct sets_host *host, struct sets_turn *turn)
{
	if (turn->admitted) {
		expect(host, turn, 0);
		ADD(host, turn, active, -1);
	}
	turn->admitted = false;
	host->used_at = turn->client->used_at = sets_now();
	admit_waiting(host);
}

void sets_queue_leave(struct sets_host *host, struct sets_turn *turn)
{
	int64_t bytes = host->usage.tally.fetched - turn->host_bytes, now = sets_now();

	if (!turn->client)
		return;
	if (turn->admitted && turn->answered && bytes >= GLIMPSE_LEAST)
		sets_window_glimpse(&host->window, bytes, now - turn->answered, host->usage.due,
				    now);
	end_turn(host, turn);
	sets_share_leave(&turn->client->flow);
	turn->client = NULL;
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
			TAILQ_REMOVE(&turn->client->waiting[turn->urgency], turn, link);
			TAILQ_INSERT_TAIL(&turn->client->waiting[urgency], turn, link);
		}
		turn->urgency = urgency;
		admit_waiting(host);
	}
	pthread_mutex_unlock(&host->lock);
}

void sets_host_answered(struct sets_host *host, struct sets_turn *turn, int64_t size)
{
	pthread_mutex_lock(&host->lock);
	/* A reply that cannot be split must not shut everyone else out. */
	int64_t most = host->window.bytes / 2 > turn->size ? host->window.bytes / 2 : turn->size;

	size = size < 0 || size > most ? most : size;
	if (turn->size < 0)
		host->typical += (size - host->typical) / 8;
	turn->answered = sets_now();
	turn->host_bytes = host->usage.tally.fetched;
	sets_window_answer(&host->window, turn->answered - turn->began);
	expect(host, turn, size);
	admit_waiting(host);
	pthread_mutex_unlock(&host->lock);
}

int sets_host_received(struct sets_host *host, struct sets_call *call, struct sets_turn *turn,
		       int64_t bytes)
{
	if (sets_limit_spend(call, bytes))
		return -1;
	pthread_mutex_lock(&host->lock);
	int64_t paid = bytes < turn->due ? bytes : turn->due;
	host->served_at = sets_now();
	host->silences = 0;
	sets_window_deliver(&host->window, bytes, host->usage.due, host->served_at);
	ADD(host, turn, due, -paid);
	ADD(host, turn, tally.fetched, bytes);
	turn->due -= paid;
	sets_share_charge(&host->share, &turn->client->flow, bytes - paid);
	admit_waiting(host);
	pthread_mutex_unlock(&host->lock);
	return 0;
}
