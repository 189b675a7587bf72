/*
 * Splitting a set among processes: by a hash (shard.c), or through a queue.
 *
 * A set with a queue gets its members from Redis (draw.c), as many at a time as appetite.c allows,
 * and only those that its specifications could have named (bounds.c). One worker also runs the
 * specifications, as a second set, and adds their members to the queue (deal.c).
 */
#ifndef SETS_SET_SPLIT_H
#define SETS_SET_SPLIT_H

#include "set/set.h"

struct sets_work;

/* Whether a member belongs to another shard than its set's. */
bool sets_shard_excludes(const struct sets_member *member);

/* draw.c */

/* Join the set's queue, and add the job that draws from it to a batch. */
int sets_draw_open(struct sets_set *set, struct sets_call *call, struct sets_batch *batch);
/* That job: wait for members. Returns 1 at the end, and otherwise 0 or -1. */
int sets_draw_feed(struct sets_draw *draw, struct sets_call *call, struct sets_batch *results);
/* A drawn member is being released. */
void sets_draw_settle(struct sets_member *member);
/* Draw no more. Both take NULL, and closing gives back what was not done. */
void sets_draw_quit(struct sets_draw *draw);
void sets_draw_close(struct sets_draw *draw);

/* deal.c */

/* Add all the set's members to the queue, unless the expansion is taken away. */
int sets_deal(struct sets_set *set, struct sets_call *call, struct sets_work *work);

/* bounds.c */

/* A new string: the text without credentials, as a queue and the hash of a shard have it. */
char *sets_bounds_public(const char *text);
/* The member that a name from a queue stands for, which has failed if it is out of bounds. */
struct sets_member *sets_bounds_member(struct sets_set *set, size_t spec, const char *name);

/* appetite.c: how many members a worker should hold. A zeroed struct is ready. */

struct sets_appetite {
	double extra;	  /* members, beyond the least */
	int64_t quickest; /* that one has been held */
	double own, all;  /* members lately done by this worker, and by all */
	int64_t done;	  /* by all, when last told */
	bool told;
	int64_t since, cpu; /* the time, and the process's CPU time, when last looked at */
};

/* A member is done, after it was held so long. `full` if it was the limit that kept others out. */
void sets_appetite_fed(struct sets_appetite *appetite, int64_t held_for, bool full);
/* The job has done so many in all. */
void sets_appetite_told(struct sets_appetite *appetite, int64_t done);
/* `left` is how many the job has yet to do, or -1 if that is not known. */
size_t sets_appetite_limit(struct sets_appetite *appetite, size_t held, size_t least, int64_t left);

#endif
