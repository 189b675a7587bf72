/* One connection to the daemon, on which many threads have requests in progress. */
#ifndef SETS_WIRE_CHANNEL_H
#define SETS_WIRE_CHANNEL_H

#include "base/call.h"
#include "wire/wire.h"

#include <sys/queue.h>

struct sets_channel;

/* A request and its replies. Zero it, and fill in the first three if a payload is expected. */
struct sets_exchange {
	void *payload;	 /* where it goes; if NULL it is allocated, for the caller to free */
	size_t capacity; /* of payload, if that is given */
	size_t received;

	struct sets_msg reply; /* the latest; take its fd by setting that to -1 */

	struct sets_channel *channel;
	LIST_ENTRY(sets_exchange) link;
	STAILQ_HEAD(, sets_arrival) arrivals;
	struct sets_arrival *current;
	pthread_cond_t arrived;
	uint32_t id;
	bool filling, finished;
};

struct sets_channel *sets_channel_open(struct sets_call *call, unsigned flags);
struct sets_channel *sets_channel_hold(struct sets_channel *channel);
void sets_channel_release(struct sets_channel *channel); /* takes NULL */

/* Fail what is in progress, and all that follows, with this errno. */
void sets_channel_break(struct sets_channel *channel, int error);
bool sets_channel_broken(struct sets_channel *channel);

/* Send a request whose answer does not matter. */
void sets_channel_tell(struct sets_channel *channel, struct sets_msg *request);

/* Send a request. Whatever the result, sets_exchange_end() must follow. */
int sets_exchange_begin(struct sets_exchange *exchange, struct sets_channel *channel,
			struct sets_call *call, const struct sets_msg *request, const void *payload,
			size_t length);

/* Wait for the next reply: 1 for a PART, 0 for the DONE, or -1. */
int sets_exchange_next(struct sets_exchange *exchange, struct sets_call *call);

/* Cancel the request if it is unfinished, and free the replies. */
void sets_exchange_end(struct sets_exchange *exchange);

#endif
