/*
 * One worker's view of a queue in Redis: the three operations of work.lua. Each may be repeated
 * after a failure. They fail with ESTALE if the server no longer has the job whole.
 */
#ifndef SETS_REDIS_WORK_H
#define SETS_REDIS_WORK_H

#include "redis/redis.h"

#define SETS_WORK_NAME_MAX 200
#define SETS_WORK_ID_SIZE 48
/* The script passes lists through Lua's stack, which holds 8,000 values. */
#define SETS_WORK_HELD_MAX 1024
/* A member that has been drawn more often than this comes alone. */
#define SETS_WORK_SHARED_TRIES 2

extern const char sets_work_script[];

struct sets_work;

/* A member, as the stream holds it. */
struct sets_work_entry {
	const char *name, *cause;
	int64_t spec, type, depth, error;
	/* Of one that is drawn: */
	const char *id;
	int64_t tries; /* this one included */
};

/* Join the job, or begin it. NULL, with EEXIST, if the queue has a job with another digest. */
struct sets_work *sets_work_join(struct sets_call *call, const char *name, uint64_t digest);
void sets_work_free(struct sets_work *work); /* takes NULL */

/*
 * The expander adds entries, after the `sent` that it has added since it began; those that the job
 * has had are passed over. Returns 1, or 0 if this expansion no longer counts.
 */
int sets_work_add(struct sets_work *work, struct sets_call *call, int64_t sent,
		  const struct sets_work_entry *entries, size_t count, bool last);

/* What became of an entry. */
struct sets_work_result {
	struct sets_work_result *next;
	char id[SETS_WORK_ID_SIZE];
	bool returned, failed;
	char *cause; /* of a failure, or NULL */
};

/* A turn hands in results, renews the worker's lease, and draws entries. */
struct sets_work_turn {
	const struct sets_work_result *results;
	int64_t lease;
	size_t held, wanted;
	bool leaving; /* give back all that is held */
	/* After a failed turn, it may also be given entries that the worker holds already. */
	void (*draw)(const struct sets_work_entry *entry, void *arg);
	void *arg;

	bool expanded, finished;
	bool expands; /* this worker is to expand the set */
	int64_t added, done, failed, workers;
};

int sets_work_turn(struct sets_work *work, struct sets_call *call, struct sets_work_turn *turn);

#endif
