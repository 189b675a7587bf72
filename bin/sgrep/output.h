/*
 * Standard output, shared by threads. Each member's text comes out in one piece. A member collects
 * its text, and takes the turn to write only when it has ended or has too much; what ends while
 * another has the turn waits in a queue of bounded size.
 */
#ifndef SETS_SGREP_OUTPUT_H
#define SETS_SGREP_OUTPUT_H

#include "base/buf.h"

#include <stdint.h>
#include <sys/stat.h>

/* Pass text on once this much is collected. */
#define OUTPUT_BATCH 65536

/* One thread's. A zeroed struct is ready for sets_output_begin(). */
struct output {
	struct sets_buf text;
	bool has_group;	     /* this member has begun a group of context */
	bool owes_separator; /* before its text, if an earlier member had a group */
	bool remote;	     /* it may stall, so it is slow to take the turn, and quick to flush */
	bool has_ticket, has_turn;
	uint64_t ticket;
	int64_t held_since;
};

/* What standard output is. */
extern struct destination {
	struct stat status;
	bool terminal, null;
} sets_destination;

/* The separator is what goes between groups of context, or NULL. */
void sets_output_open(const char *separator);
void sets_output_flush(void);

/* Every member that the set yields passes between these two. */
void sets_output_begin(struct output *output, uint64_t position, bool remote);
void sets_output_end(struct output *output);

/* Start a group of context. `apart` if it does not continue the one before. */
void sets_output_group(struct output *output, bool apart, bool shown);

/* Call these between lines: once a batch is collected, and before reading more. */
void sets_output_pass(struct output *output);
void sets_output_pause(struct output *output, bool may_wait_long);

/*
 * Put out what has been collected and, in the classic order, all that comes before it: for a
 * message. Returns false if sets_output_stop() came first.
 */
bool sets_output_sync(struct output *output);

/* Nothing more is wanted. */
void sets_output_stop(void);
bool sets_output_stopped(void);

#endif
