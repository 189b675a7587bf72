/* What the daemon has measured of hosts and their jobs, for sets top and sets explain. */
#ifndef SETS_WIRE_LINKS_H
#define SETS_WIRE_LINKS_H

#include "wire/wire.h"

struct sets_link {
	int64_t requests; /* the window, in requests and in bytes */
	int64_t bytes;
	int64_t piece;	 /* the size in which big files are asked for */
	int64_t latency; /* nanoseconds to a first byte with no queue; 0 until known */
	int64_t rate;	 /* bytes a second that it has been seen to carry; 0 until known */
	int64_t multiplexed;
};

struct sets_tally {
	int64_t requests, fetched; /* made, and the bytes that they brought */
	int64_t reads, hits;	   /* by programs, and those that did not wait */
	int64_t wasted;		   /* bytes that were fetched for a reader who never read them */
};

struct sets_usage {
	int64_t job; /* a process id; 0 for the whole host */
	int64_t tickets;
	int64_t active, waiting; /* requests */
	int64_t due;		 /* bytes that the active ones have yet to bring */
	struct sets_tally tally;
};

/* The fields of a PART of SETS_OP_LINKS. What is got points into the message. */
void sets_msg_put_link(struct sets_msg *msg, const char *host, const struct sets_link *link,
		       const struct sets_usage *usage);
const char *sets_msg_get_link(struct sets_msg *msg, struct sets_link *link,
			      struct sets_usage *usage);

#endif
