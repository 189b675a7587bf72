/* A host's queue: which request goes next, how many at once, and whether to try one again. */
#ifndef SETS_FETCH_HOST_H
#define SETS_FETCH_HOST_H

#include "base/buf.h"
#include "base/call.h"

#include <sys/queue.h>

struct sets_host;

/* A request's place in the queue. Zero it, and set the first two. */
struct sets_turn {
	enum sets_urgency urgency;
	bool changes;  /* it is a write: tried again only if the server refused to start on it */
	bool advanced; /* an attempt sets this if it got somewhere, so that its failure is forgiven
			*/

	TAILQ_ENTRY(sets_turn) link;
	pthread_cond_t *called; /* while it waits */
	unsigned width;
	bool admitted;
};

/* The one host of this name, which is printed, and lasts for ever; or NULL. */
struct sets_host *sets_host_find(const char *name, unsigned width);

/* Wait for a turn and make the attempt, as often as that is worth while. */
int sets_host_run(struct sets_host *host, struct sets_call *call, struct sets_turn *turn,
		  int (*attempt)(struct sets_call *call, void *arg), void *arg);

/* From any thread: someone more urgent now depends on this request. */
void sets_host_hurry(struct sets_host *host, struct sets_turn *turn, enum sets_urgency urgency);

/* From within an attempt: it is about to wait for its reader, so let another have its turn. */
void sets_host_yield(struct sets_host *host, struct sets_turn *turn);

void sets_host_count(struct sets_host *host, size_t bytes);

/* Add a line for each host. */
void sets_hosts_status(struct sets_buf *text);

#endif
