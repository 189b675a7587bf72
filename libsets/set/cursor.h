/* One pass over some jobs' results. Any number of threads may take from it. */
#ifndef SETS_SET_CURSOR_H
#define SETS_SET_CURSOR_H

#include "set/set.h"

/* What is done for a member before it is yielded. */
enum sets_goal {
	SETS_GOAL_NAME,
	SETS_GOAL_DIGEST,
	SETS_GOAL_CONTENT
};

struct sets_cursor *sets_cursor_new(struct sets_set *set, enum sets_order order);

/* Add a source's first batch, which it takes unless memory runs out. Call before starting. */
int sets_cursor_begin(struct sets_cursor *cursor, struct sets_batch *batch);

/* Take the results, so far, of a job that is running. */
void sets_cursor_add(struct sets_cursor *cursor, const struct sets_member *job,
		     struct sets_batch *batch);

struct sets_take {
	enum sets_goal goal; /* the first take starts the work, and decides this */
	bool wait;
	struct sets_call *call; /* optional: it can end the wait */

	struct sets_member *member;
	bool more; /* others may follow */
};

/* SETS_YES with a member, SETS_NO at the end, and SETS_UNKNOWN if there is none yet. */
enum sets_answer sets_cursor_take(struct sets_cursor *cursor, struct sets_take *take);

/* End it early. Both take NULL. */
void sets_cursor_stop(struct sets_cursor *cursor);
void sets_cursor_free(struct sets_cursor *cursor);

#endif
