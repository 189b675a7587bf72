#include "config.h"

#include "share/work.h"

#include "base/task.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/param.h>

#define STOP_PATIENCE (5 * SETS_SECOND)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t ended = PTHREAD_COND_INITIALIZER;
static unsigned running;
static atomic_bool stopping;
static int stop_event = -1;

struct task {
	void (*run)(void *);
	void *arg;
};

static void run_task(void *arg)
{
	struct task task = *(struct task *)arg;

	free(arg);
	task.run(task.arg);
	pthread_mutex_lock(&lock);
	if (!--running)
		pthread_cond_signal(&ended);
	pthread_mutex_unlock(&lock);
}

int sets_work_start(void (*run)(void *), void *arg)
{
	struct task *task = malloc(sizeof(*task));

	if (!task)
		return -1;
	*task = (struct task){run, arg};
	pthread_mutex_lock(&lock);
	if (stop_event < 0)
		stop_event = eventfd(0, EFD_CLOEXEC);
	bool started = !stopping && stop_event >= 0 && !sets_task_start(run_task, task);
	running += started;
	pthread_mutex_unlock(&lock);
	if (!started)
		free(task);
	return started ? 0 : -1;
}

bool sets_work_stopping(void)
{
	return stopping;
}

int sets_work_poll(struct sets_call *call, int fd, short events)
{
	struct pollfd watched[] = {{fd, events, 0}, {stop_event, POLLIN, 0}};
	int64_t now = sets_now(), end = call->deadline ? call->deadline : INT64_MAX;

	if (call->timeout)
		end = MIN(end, now + call->timeout);
	poll(watched, SETS_COUNT(watched),
	     end == INT64_MAX ? -1 : (int)MIN(MAX(end - now, 0) / SETS_MS, INT32_MAX));
	if (watched[1].revents)
		return sets_fail_errno(call, ECANCELED);
	if (watched[0].revents && (!call->deadline || now < call->deadline))
		return 0;
	return sets_fail(call, ETIMEDOUT, "it is too slow, or does not answer");
}

struct sets_call sets_work_call(void)
{
	return (struct sets_call){.stop = &stopping};
}

void sets_work_stop(void)
{
	struct sets_call call = {.deadline = sets_now() + STOP_PATIENCE};

	pthread_mutex_lock(&lock);
	stopping = true;
	if (stop_event >= 0)
		eventfd_write(stop_event, 1);
	while (running && !sets_call_wait(&call, &ended, &lock))
		;
	pthread_mutex_unlock(&lock);
}
