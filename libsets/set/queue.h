/* Members that wait, best first. */
#ifndef SETS_SET_QUEUE_H
#define SETS_SET_QUEUE_H

#include "set/set.h"

/* A zeroed struct is empty. */
struct sets_queue {
	struct sets_member *top;
	size_t count;
};

/* By turn, then higher rank, then cached ones, then position. */
void sets_queue_push(struct sets_queue *queue, struct sets_member *member);
struct sets_member *sets_queue_pop(struct sets_queue *queue);

/* Release every member. */
void sets_queue_free(struct sets_queue *queue);
void sets_batch_free(struct sets_batch *batch);

/* Into the classic order: by position, then as the locale collates their names. */
void sets_batch_sort(struct sets_batch *batch);

#endif
