#include "config.h"

#include "base/call.h"

#include "wire/places.h"

#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define CHECK_INTERVAL (100 * SETS_MS)

static int64_t read_clock(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * SETS_SECOND + now.tv_nsec;
}

static struct timespec to_timespec(int64_t time)
{
	return (struct timespec){.tv_sec = time / SETS_SECOND, .tv_nsec = time % SETS_SECOND};
}

int64_t sets_now(void)
{
	return read_clock(CLOCK_MONOTONIC);
}

int64_t sets_wall(void)
{
	return read_clock(CLOCK_REALTIME);
}

void sets_call_init(struct sets_call *call)
{
	*call = (struct sets_call){.fresh_after = sets_wall()};
}

struct sets_call *sets_call_keep(const struct sets_call *call)
{
	char *const *env = call->env ? call->env : environ;
	size_t count = 0, size = call->cwd ? strlen(call->cwd) + 1 : 0;

	for (; env && env[count]; count++)
		size += strlen(env[count]) + 1;
	struct sets_call *copy = malloc(sizeof(*copy) + (count + 1) * sizeof(*env) + size);
	if (!copy)
		return NULL;

	char **entries = (char **)(copy + 1), *text = (char *)(entries + count + 1);
	*copy = *call;
	copy->env = entries;
	copy->stop = NULL;
	copy->peer = NULL;
	copy->deadline = 0;
	for (size_t i = 0; i < count; i++) {
		entries[i] = text;
		text = stpcpy(text, env[i]) + 1;
	}
	entries[count] = NULL;
	if (call->cwd)
		copy->cwd = memcpy(text, call->cwd, strlen(call->cwd) + 1);
	return copy;
}

const char *sets_call_getenv(const struct sets_call *call, const char *name)
{
	return sets_env_get(call->env, name);
}

unsigned sets_call_tickets(const struct sets_call *call)
{
	return call->tickets ? call->tickets : 100;
}

int sets_fail(struct sets_call *call, int error, const char *format, ...)
{
	char cause[SETS_CAUSE_MAX];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(cause, sizeof(cause), format, arguments);
	va_end(arguments);
	memcpy(call->cause, cause, strlen(cause) + 1);
	call->error = error;
	call->transient = false;
	call->retry_after = 0;
	return -1;
}

int sets_fail_for_now(struct sets_call *call, int error, const char *cause)
{
	sets_fail(call, error, "%s", cause);
	call->transient = true;
	return -1;
}

int sets_fail_errno(struct sets_call *call, int error)
{
	char text[128];

	return sets_fail(call, error, "%s", strerror_r(error, text, sizeof(text)));
}

int sets_fail_as(struct sets_call *call, const struct sets_call *failed)
{
	bool transient = failed->transient;

	sets_fail(call, failed->error, "%s", failed->cause);
	call->transient = transient;
	return -1;
}

static bool hung_up(int socket)
{
	struct pollfd peer = {.fd = socket, .events = POLLRDHUP};

	return poll(&peer, 1, 0) > 0;
}

int sets_call_check(struct sets_call *call)
{
	if ((call->stop && atomic_load(call->stop)) || (call->peer && hung_up(*call->peer)))
		return sets_fail_errno(call, ECANCELED);
	if (call->deadline && sets_now() >= call->deadline)
		return sets_fail(call, ETIMEDOUT, "the time limit was reached");
	return 0;
}

/* When a wait that would end at `until` must next look at the call. */
static struct timespec next_check(const struct sets_call *call, int64_t until)
{
	int64_t next = sets_now() + CHECK_INTERVAL;

	if (until < next)
		next = until;
	if (call->deadline && call->deadline < next)
		next = call->deadline;
	return to_timespec(next);
}

int sets_call_wait(struct sets_call *call, pthread_cond_t *cond, pthread_mutex_t *lock)
{
	struct timespec until = next_check(call, INT64_MAX);

	pthread_cond_clockwait(cond, lock, CLOCK_MONOTONIC, &until);
	return sets_call_check(call);
}

int sets_call_sleep(struct sets_call *call, int64_t duration)
{
	for (int64_t end = sets_now() + duration; sets_now() < end;) {
		struct timespec until = next_check(call, end);

		clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
		if (sets_call_check(call))
			return -1;
	}
	return 0;
}
