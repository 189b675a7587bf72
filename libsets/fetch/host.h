/* A host's queue: which request goes next, how much at once, and whether to try one again. */
#ifndef SETS_FETCH_HOST_H
#define SETS_FETCH_HOST_H

#include "base/buf.h"
#include "base/call.h"
#include "wire/links.h"

#include <sys/queue.h>

struct sets_host;

/* A request's place in the queue. Zero it, and set the first three. */
struct sets_turn {
	enum sets_urgency urgency;
	bool changes;  /* it is a write: tried again only if the server refused to start on it */
	int64_t size;  /* what an attempt will bring: 0 for no content, or -1 if it is not known */
	bool advanced; /* an attempt sets this if it got somewhere, so that its failure is forgiven
			*/

	TAILQ_ENTRY(sets_turn) link;
	pthread_cond_t *called; /* while it waits */
	struct sets_client *client;
	unsigned width;
	bool admitted;
	int64_t began, answered, due, host_bytes;
};

/* The one host of this name, which is printed, and lasts for ever; or NULL. */
struct sets_host *sets_host_find(const char *name, unsigned width);

/* Wait for a turn and make the attempt, as often as that is worth while. */
int sets_host_run(struct sets_host *host, struct sets_call *call, struct sets_turn *turn,
		  int (*attempt)(struct sets_call *call, void *arg), void *arg);

/* From any thread: someone more urgent now depends on this request. */
void sets_host_hurry(struct sets_host *host, struct sets_turn *turn, enum sets_urgency urgency);

/* These three are called from within an attempt. Its reply has begun, and will be this long or -1.
 */
void sets_host_answered(struct sets_host *host, struct sets_turn *turn, int64_t size);

/* Content has arrived. It waits if that is over the cap on bandwidth, so hold no lock. */
int sets_host_received(struct sets_host *host, struct sets_call *call, struct sets_turn *turn,
		       int64_t bytes);

/* It is about to wait for its reader, so let another have its turn. */
void sets_host_yield(struct sets_host *host, struct sets_turn *turn);

/* Fix the window at this many bytes, or let it adapt if that is 0. */
void sets_host_fix(struct sets_host *host, int64_t bytes);

/* What is now known of the link. */
void sets_host_link(struct sets_host *host, struct sets_link *link);

/* Add to what is shown of the call's job, and of the host. */
void sets_host_tally(struct sets_host *host, const struct sets_call *call,
		     const struct sets_tally *tally);

/* Each host, with job 0, followed by each of its recent jobs. Returning -1 ends it. */
int sets_hosts_each(int (*each)(const char *host, const struct sets_link *link,
				const struct sets_usage *usage, void *arg),
		    void *arg);

#endif
