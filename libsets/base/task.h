/* Threads. Stores and layers block, and concurrency comes from calling them on many threads. */
#ifndef SETS_BASE_TASK_H
#define SETS_BASE_TASK_H

#include "base/call.h"

#include <stddef.h>

/* Start a joinable thread with a small stack and no signals. Returns 0 or an errno. */
int sets_thread_start(pthread_t *thread, void *(*run)(void *), void *arg);

/*
 * Run a function at once on an idle or a new thread. Tasks never queue, so one may wait for
 * another. Returns 0 or an errno.
 */
int sets_task_start(void (*run)(void *), void *arg);

/*
 * Call each(call, index, arg) for every index below count, on up to `width` threads, the caller's
 * included, each with its own copy of the call. The first failure ends it, and is the result.
 */
int sets_task_each(struct sets_call *call, size_t count, unsigned width,
		   int (*each)(struct sets_call *call, size_t index, void *arg), void *arg);

/* The processors that this process may use. */
unsigned sets_processors(void);

#endif
