/* What a host's queue (queue.c) shares with the code that retries (retry.c) and lists hosts
 * (host.c). */
#ifndef SETS_FETCH_QUEUE_H
#define SETS_FETCH_QUEUE_H

#include "fetch/host.h"
#include "fetch/share.h"
#include "fetch/window.h"

/* A flow at one host. */
struct sets_client {
	struct sets_flow flow;
	TAILQ_ENTRY(sets_client) link;
	TAILQ_HEAD(, sets_turn) waiting[SETS_URGENCIES];
	struct sets_usage usage;
	int64_t used_at;
};

struct sets_host {
	pthread_mutex_t lock; /* of all of it */
	TAILQ_HEAD(, sets_client) clients;
	struct sets_share share;
	struct sets_window window;
	struct sets_usage usage;
	unsigned width;
	bool multiplexed;
	_Atomic int64_t fixed; /* the user's window */
	int64_t typical;       /* the size of a reply that is not known in advance */
	int64_t served_at, used_at;

	unsigned silences;
	int64_t given_up_at; /* by sets_wall() */
	struct sets_call silence;

	char name[];
};

/* These need the host's lock. */

/* The call's client, or NULL. */
struct sets_client *sets_queue_client(struct sets_host *host, const struct sets_call *call);

/* Wait to be admitted. Whatever the result, sets_queue_leave() follows. */
int sets_queue_enter(struct sets_host *host, struct sets_call *call, struct sets_turn *turn);
void sets_queue_leave(struct sets_host *host, struct sets_turn *turn);

unsigned sets_queue_most(const struct sets_host *host);

#endif
