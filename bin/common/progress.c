/* A thread that shows progress on a terminal, and ends a run that outstays --max-time. */
#include "config.h"

#include "common/parts.h"

#include "base/task.h"
#include "base/value.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TICK (100 * SETS_MS)
#define QUIET_TICKS 10	      /* without output, before progress is shown */
#define GRACE (500 * SETS_MS) /* for the tool to name what it had to give up */
#define CLEAR_LINE "\r\033[K"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct sets_set *watched;
static atomic_uint quiet;
static bool shown;

static void clear(void)
{
	if (shown)
		fputs(CLEAR_LINE, stderr);
	shown = false;
}

static void show(void)
{
	int64_t found = sets_tool.found;
	char bytes[SETS_SIZE_TEXT];

	if (tcgetpgrp(STDERR_FILENO) != getpgrp())
		return;
	fprintf(stderr, CLEAR_LINE "%s: %" PRId64 " of %" PRId64 " files, %s\r", sets_tool.name,
		found ? sets_tool.done : sets_count(watched, SETS_COUNT_YIELDED),
		found ? found : sets_count(watched, SETS_COUNT_FOUND),
		sets_size_text(sets_count(watched, SETS_COUNT_BYTES), bytes));
	shown = true;
}

static void *tick(void *arg)
{
	for (struct sets_call forever = {0}; !sets_call_sleep(&forever, TICK);) {
		pthread_mutex_lock(&lock);
		if (sets_tool.deadline && sets_now() > sets_tool.deadline + GRACE) {
			clear();
			dprintf(STDERR_FILENO, "%s: the time limit was reached\n", sets_tool.name);
			_exit(sets_tool.trouble);
		}
		if (watched && quiet++ >= QUIET_TICKS)
			show();
		pthread_mutex_unlock(&lock);
	}
	return arg;
}

/* Not in a pipeline, where another program may be writing to the terminal. */
static bool wants_progress(struct sets_set *set)
{
	const char *terminal = getenv("TERM");

	return set && isatty(STDERR_FILENO) && !(terminal && !strcmp(terminal, "dumb")) &&
	       (isatty(STDOUT_FILENO) || lseek(STDOUT_FILENO, 0, SEEK_CUR) >= 0);
}

void sets_progress_watch(struct sets_set *set)
{
	static bool running;
	pthread_t thread;

	pthread_mutex_lock(&lock);
	clear();
	watched = wants_progress(set) ? set : NULL;
	if (!running && (watched || sets_tool.deadline) &&
	    !sets_thread_start(&thread, tick, NULL)) {
		running = true;
		pthread_detach(thread);
	}
	pthread_mutex_unlock(&lock);
}

void sets_progress_pause(void)
{
	pthread_mutex_lock(&lock);
	clear();
}

void sets_progress_resume(void)
{
	pthread_mutex_unlock(&lock);
}

void sets_tool_hush(void)
{
	static atomic_int terminal = -1;

	if (terminal < 0)
		terminal = quiet ? isatty(STDOUT_FILENO) : -1;
	if (terminal > 0 && quiet && atomic_exchange(&quiet, 0) > QUIET_TICKS) {
		sets_progress_pause();
		sets_progress_resume();
	}
}
