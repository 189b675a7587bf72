/*
 * Looking after the copies that nobody is asking about: those whose writers were killed or went
 * without a word, logs that stay open, and those that readers have finished with.
 */
#include "config.h"

#include "daemon/write/copy.h"

#include "base/task.h"

#include <stdlib.h>

#define ROUND (50 * SETS_MS)
#define PERIOD (3 * SETS_SECOND)

static pthread_t thread;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t woken = PTHREAD_COND_INITIALIZER;
static bool wanted, stopping;

static bool has_waited(const struct sets_copy *copy)
{
	return sets_now() - copy->committed_at > PERIOD;
}

/* A file that is read as well as written may be a database, whose writer knows when it is whole. */
static bool is_overdue(const struct sets_copy *copy)
{
	return has_waited(copy) && sets_copy_is_bound(copy) &&
	       !sets_copy_place(copy)->store->remote &&
	       (!copy->exists || sets_copy_size(copy) != copy->stored.size) &&
	       (copy->appended || !sets_copy_has_readers(copy));
}

static bool is_swollen(const struct sets_copy *copy)
{
	return sets_copy_memory(copy) > SETS_COPY_AHEAD && (!copy->error || has_waited(copy)) &&
	       !copy->unguarded && !sets_copy_has_readers(copy);
}

static void tend(void *arg)
{
	struct sets_copy *copy = arg;
	struct sets_call call;

	sets_call_init(&call);
	sets_copy_take(copy, &call);
	if (copy->writing && !copy->stuck) {
		if (!sets_copy_has_writers(copy))
			sets_copy_finish(copy, &call);
		else if (is_overdue(copy))
			sets_copy_commit(copy, &call, SETS_COMMIT_PLAIN);
		else if (sets_copy_memory(copy) > SETS_COPY_SMALL)
			sets_copy_relieve(copy, &call);
	}
	sets_copy_reap(copy);
	sets_copies_lock();
	copy->tended = false;
	copy->references--;
	sets_copies_unlock();
	sets_copy_give(copy);
}

void sets_copy_tend(struct sets_copy *copy)
{
	if (!copy->tended && !sets_task_start(tend, copy)) {
		copy->tended = true;
		copy->references++;
	}
}

/* Set tasks on the copies that may take long, and pick those that need only be dropped. */
static bool look_at(const struct sets_copy *seen, const void *arg)
{
	struct sets_copy *copy = (struct sets_copy *)seen;

	(void)arg;
	sets_tending_wake();
	if (!copy->writing)
		return !copy->taken && !sets_copy_has_readers(copy);
	futimens(copy->fd, (struct timespec[]){{0, UTIME_NOW}, {0, UTIME_OMIT}});
	if (!copy->taken && !copy->stuck &&
	    (!sets_copy_has_writers(copy) || is_overdue(copy) || is_swollen(copy)))
		sets_copy_tend(copy);
	return false;
}

static bool await_copies(void)
{
	pthread_mutex_lock(&lock);
	while (!wanted && !stopping)
		pthread_cond_wait(&woken, &lock);
	bool going_on = !stopping;
	wanted = false;
	pthread_mutex_unlock(&lock);
	return going_on;
}

static void *run(void *arg)
{
	struct sets_call call;
	size_t count;

	sets_call_init(&call);
	while (await_copies()) {
		sets_call_sleep(&call, ROUND);
		struct sets_copy **unused = sets_copies_pick(&call, look_at, NULL, &count);
		for (size_t i = 0; i < count; i++) {
			if (sets_copy_try(unused[i])) {
				sets_copy_reap(unused[i]);
				sets_copy_give(unused[i]);
			}
			sets_copy_release(unused[i]);
		}
		free(unused);
	}
	return arg;
}

void sets_tending_wake(void)
{
	pthread_mutex_lock(&lock);
	wanted = true;
	pthread_cond_signal(&woken);
	pthread_mutex_unlock(&lock);
}

int sets_tending_start(struct sets_call *call)
{
	int error = sets_thread_start(&thread, run, NULL);

	return error ? sets_fail_errno(call, error) : 0;
}

void sets_tending_stop(void)
{
	pthread_mutex_lock(&lock);
	stopping = true;
	pthread_cond_signal(&woken);
	pthread_mutex_unlock(&lock);
	pthread_join(thread, NULL);
}
