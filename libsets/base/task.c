#include "config.h"

#include "base/task.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/queue.h>
#include <time.h>

#define STACK_SIZE (1 << 20)
#define IDLE_SECONDS 2

/*
 * Since Linux 6.16 a process's futex table is sized by its processors, so that with hundreds of
 * waiting threads every wake-up walks a long chain. Older kernels refuse this, and do not need it.
 */
#define CROWD 32
#define FUTEX_HASH 78
#define FUTEX_HASH_SET_SLOTS 1
#define FUTEX_SLOTS 2048

struct worker {
	LIST_ENTRY(worker) link;
	pthread_cond_t wake;
	void (*run)(void *);
	void *arg;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, worker) idle = LIST_HEAD_INITIALIZER(idle);

int sets_thread_start(pthread_t *thread, void *(*run)(void *), void *arg)
{
	pthread_attr_t attributes;
	sigset_t blocked;

	sigfillset(&blocked);
	sigdelset(&blocked, SIGBUS);
	sigdelset(&blocked, SIGSEGV);
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_SIZE);
	pthread_attr_setsigmask_np(&attributes, &blocked);
	int error = pthread_create(thread, &attributes, run, arg);
	pthread_attr_destroy(&attributes);
	return error;
}

static void await_task(struct worker *self)
{
	struct timespec until;

	clock_gettime(CLOCK_MONOTONIC, &until);
	until.tv_sec += IDLE_SECONDS;
	pthread_mutex_lock(&lock);
	self->run = NULL;
	LIST_INSERT_HEAD(&idle, self, link);
	while (!self->run && !pthread_cond_clockwait(&self->wake, &lock, CLOCK_MONOTONIC, &until))
		;
	if (!self->run)
		LIST_REMOVE(self, link);
	pthread_mutex_unlock(&lock);
}

static void *work(void *arg)
{
	struct worker *self = arg;

	while (self->run) {
		self->run(self->arg);
		await_task(self);
	}
	pthread_cond_destroy(&self->wake);
	free(self);
	return NULL;
}

/* A child of fork() has none of the idle threads. */
static void forget_workers(void)
{
	pthread_mutex_init(&lock, NULL);
	LIST_INIT(&idle);
}

static void prepare_for_fork(void)
{
	pthread_atfork(NULL, NULL, forget_workers);
}

int sets_task_start(void (*run)(void *), void *arg)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	static atomic_uint started;
	pthread_t thread;

	pthread_once(&once, prepare_for_fork);
	pthread_mutex_lock(&lock);
	struct worker *worker = LIST_FIRST(&idle);
	if (worker) {
		LIST_REMOVE(worker, link);
		worker->run = run;
		worker->arg = arg;
		pthread_cond_signal(&worker->wake);
	}
	pthread_mutex_unlock(&lock);
	if (worker)
		return 0;

	if (atomic_fetch_add(&started, 1) == CROWD)
		prctl(FUTEX_HASH, FUTEX_HASH_SET_SLOTS, FUTEX_SLOTS, 0, 0);
	worker = malloc(sizeof(*worker));
	if (!worker)
		return ENOMEM;
	*worker = (struct worker){.wake = PTHREAD_COND_INITIALIZER, .run = run, .arg = arg};
	int error = sets_thread_start(&thread, work, worker);
	if (error)
		free(worker);
	else
		pthread_detach(thread);
	return error;
}

struct loop {
	pthread_mutex_t lock;
	pthread_cond_t finished;
	struct sets_call *call;
	int (*each)(struct sets_call *call, size_t index, void *arg);
	void *arg;
	size_t next, count;
	unsigned running;
	bool failed;
};

static void run_loop(void *arg)
{
	struct loop *loop = arg;

	pthread_mutex_lock(&loop->lock);
	struct sets_call call = *loop->call;
	while (!loop->failed && loop->next < loop->count) {
		size_t index = loop->next++;

		pthread_mutex_unlock(&loop->lock);
		int result = loop->each(&call, index, loop->arg);
		pthread_mutex_lock(&loop->lock);
		if (result && !loop->failed) {
			loop->failed = true;
			sets_fail_as(loop->call, &call);
		}
	}
	if (!--loop->running)
		pthread_cond_signal(&loop->finished);
	pthread_mutex_unlock(&loop->lock);
}

int sets_task_each(struct sets_call *call, size_t count, unsigned width,
		   int (*each)(struct sets_call *call, size_t index, void *arg), void *arg)
{
	struct loop loop = {.lock = PTHREAD_MUTEX_INITIALIZER,
			    .finished = PTHREAD_COND_INITIALIZER,
			    .call = call,
			    .each = each,
			    .arg = arg,
			    .count = count,
			    .running = 1};

	pthread_mutex_lock(&loop.lock);
	while (loop.running < width && loop.running < count && !sets_task_start(run_loop, &loop))
		loop.running++;
	pthread_mutex_unlock(&loop.lock);
	run_loop(&loop);
	pthread_mutex_lock(&loop.lock);
	while (loop.running)
		pthread_cond_wait(&loop.finished, &loop.lock);
	pthread_mutex_unlock(&loop.lock);
	return loop.failed ? -1 : 0;
}

unsigned sets_processors(void)
{
	cpu_set_t set;

	return sched_getaffinity(0, sizeof(set), &set) ? 1 : (unsigned)CPU_COUNT(&set);
}
