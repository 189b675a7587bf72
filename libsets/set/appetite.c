/*
 * A worker needs several members at once to hide its latency and fill its processors, but what it
 * holds no other can take. So the limit grows while members are done about as soon as the quickest
 * was, or while each keeps a processor busy, and shrinks when they only wait for one another.
 * Towards the end, it is no more than the worker will do while the others do the rest.
 */
#include "config.h"

#include "set/split.h"

#include "redis/work.h"

#include <sys/param.h>
#include <time.h>

#define LEAST 2 /* one to work on, and one on its way */
#define SLACK (200 * SETS_MS)
#define CPU_INTERVAL (50 * SETS_MS)
#define BUSY 0.75
#define REMEMBERED 64 /* of its own members, by which its share is judged */
#define SHARE_MARGIN 1.25

void sets_appetite_fed(struct sets_appetite *appetite, int64_t held_for, bool full)
{
	if (!appetite->quickest || held_for < appetite->quickest)
		appetite->quickest = held_for;
	if (held_for > SLACK + 2 * appetite->quickest)
		appetite->extra = MAX(0, appetite->extra - 0.5);
	else if (full)
		appetite->extra = MIN(SETS_WORK_HELD_MAX, appetite->extra + 1);
	appetite->own++;
}

void sets_appetite_told(struct sets_appetite *appetite, int64_t done)
{
	if (appetite->told)
		appetite->all += (double)MAX(0, done - appetite->done);
	appetite->done = done;
	appetite->told = true;
	if (appetite->own > REMEMBERED) {
		appetite->all *= REMEMBERED / appetite->own;
		appetite->own = REMEMBERED;
	}
}

static void watch_processors(struct sets_appetite *appetite, size_t held)
{
	int64_t now = sets_now();
	struct timespec time;

	if (now - appetite->since < CPU_INTERVAL || !held)
		return;
	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
	int64_t cpu = time.tv_sec * SETS_SECOND + time.tv_nsec;
	double busy = (double)(cpu - appetite->cpu) / (double)(now - appetite->since);
	if (appetite->since && busy > BUSY * (double)held)
		appetite->extra = MAX(appetite->extra, busy / BUSY + 1 - LEAST);
	appetite->since = now;
	appetite->cpu = cpu;
}

size_t sets_appetite_limit(struct sets_appetite *appetite, size_t held, size_t least, int64_t left)
{
	watch_processors(appetite, held);
	double limit = MAX((double)least, LEAST + appetite->extra);

	/* The ones keep a worker that has yet to finish anything from being judged too harshly. */
	if (left >= 0)
		limit = MIN(limit, 0.5 + SHARE_MARGIN * (double)left * (appetite->own + 1) /
						   (appetite->all + 1));
	return (size_t)MAX(1, MIN(limit, SETS_WORK_HELD_MAX));
}
