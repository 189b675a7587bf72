/* Inside fetch/: an open remote file. open.c finds its version, and supply.c its bytes. */
#ifndef SETS_FETCH_READER_H
#define SETS_FETCH_READER_H

#include "fetch/body.h"
#include "share/hot.h"

/* What opening fetches of a file that will be read whole. */
#define SETS_FIRST_RANGE (256 << 10)

struct sets_reader {
	struct sets_file file;
	struct sets_source *source;
	struct sets_body *body;
	struct sets_cursor cursor;
	struct sets_ahead ahead;
	struct sets_pace byte_time; /* what the program spends on a byte, between reads */
	int64_t returned_at, returned;
	int64_t lead;	      /* that a player was given, which is kept up */
	struct sets_hot *hot; /* if it shares the file with other clients */

	/* unread.c's. */
	TAILQ_ENTRY(sets_reader) link;
	int64_t allowance;
	bool queued;
	atomic_bool unread;
};

extern const struct sets_file_ops sets_reader_ops;

/* These need the node's lock. */

void sets_supply_reach(struct sets_reader *reader, struct sets_reach *reach);

/* Start the pulls that a plan's `next` and units need. */
void sets_supply_ahead(struct sets_reader *reader, const struct sets_plan *plan);

/* Start all the pulls that the file needs. */
void sets_supply_all(struct sets_reader *reader);

/*
 * Carry out a plan, and wait until `least` bytes at offset are here, or the file ends or fails.
 * Returns how many are, or -1 if it has failed with none. *waited is set if it had to.
 */
int64_t sets_supply_await(struct sets_reader *reader, struct sets_call *call, int64_t offset,
			  int64_t least, const struct sets_plan *plan, bool *waited);

struct sets_pull *sets_supply_bringing(const struct sets_body *body, int64_t offset);

/*
 * Files that are open but not yet read share a budget for fetching beyond their first range, in
 * the order of their opening, which is the order of their reading. Hold no lock.
 */
void sets_unread_join(struct sets_reader *reader);
void sets_unread_leave(struct sets_reader *reader);

#endif
