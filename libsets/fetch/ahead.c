/* Finding the pattern in a reader's reads: forward, backward, strided, or none. */
#include "config.h"

#include "fetch/ahead.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/*
 * The window doubles with a run of reads. One that is this long, or that began at the file's start
 * and has outrun its first block, is most likely headed for the end, and each round trip spent on
 * doubling would leave the link idle.
 */
#define CONVINCING (1 << 20)
#define LEAP 64
/* A header and an index at the end are two jumps. More are a habit. */
#define JUMPS_EXCUSED 2

static int64_t length_of(struct sets_range range)
{
	return range.end - range.start;
}

/* Threads that share a file take its pieces a little out of order, and parsers skip a little. */
static bool continues(struct sets_range run, int64_t offset, const struct sets_reach *reach)
{
	int64_t slack = MIN(length_of(run) / 2, reach->most);

	return run.end && offset >= run.start && offset >= run.end - MAX(slack, CONVINCING) &&
	       offset <= run.end + MAX(slack, MIN(reach->grain, SETS_BLOCK));
}

static void note_jump(struct sets_ahead *ahead, struct sets_range read)
{
	struct sets_range last = ahead->runs[0];
	int64_t stride = read.start - last.start;

	if (!last.end)
		return;
	ahead->jumps++;
	sets_pace_add(&ahead->run_length, (double)length_of(last));
	ahead->retreat = stride < 0 && read.end >= last.start ? ahead->retreat - stride : 0;
	ahead->repeats = stride == ahead->stride ? ahead->repeats + 1 : 0;
	ahead->stride = stride;
	ahead->unit = MAX(length_of(last), length_of(read));
	if (!ahead->repeats && !ahead->structure.type) {
		ahead->origin = read.start;
		ahead->planned = 0;
	}
}

/* Put the read's run first, and return how much of it was read before. */
static int64_t note_read(struct sets_ahead *ahead, struct sets_range read,
			 const struct sets_reach *reach)
{
	size_t index = 0;

	while (index < SETS_RUNS_KEPT && !continues(ahead->runs[index], read.start, reach))
		index++;
	struct sets_range run = {read.start, read.start};
	if (index < SETS_RUNS_KEPT)
		run = ahead->runs[index];
	else
		note_jump(ahead, read);
	memmove(ahead->runs + 1, ahead->runs, MIN(index, SETS_RUNS_KEPT - 1) * sizeof(run));
	ahead->runs[0] = (struct sets_range){run.start, MAX(run.end, read.end)};
	return read.start - run.start;
}

static int64_t forward_window(const struct sets_ahead *ahead, int64_t run,
			      const struct sets_reach *reach)
{
	int64_t usual = (int64_t)ahead->run_length.mean, asked = length_of(ahead->runs[0]);
	bool from_start = !ahead->runs[0].start;

	if (ahead->sequential && (ahead->jumps <= JUMPS_EXCUSED || run >= SETS_BLOCK))
		return reach->paced;
	/* A reader of records is expected to stop where it has been stopping. */
	if (ahead->jumps > JUMPS_EXCUSED && asked <= usual + usual / 4)
		return run ? MAX(usual - asked, 0) : 0;
	if (run >= CONVINCING || (from_start && run >= SETS_BLOCK))
		return MIN(LEAP * MIN(run, reach->most), reach->paced);
	return MIN(2 * run, reach->paced);
}

void sets_ahead_want_units(struct sets_ahead *ahead, struct sets_plan *plan, int64_t current,
			   int64_t count)
{
	bool on_course = ahead->planned >= current && ahead->planned <= current + 2 * count;

	plan->first = on_course ? ahead->planned : current;
	plan->end = ahead->planned = MAX(plan->first, current + count);
}

static void plan_pattern(struct sets_ahead *ahead, struct sets_range read,
			 const struct sets_reach *reach, struct sets_plan *plan)
{
	int64_t step = llabs(ahead->stride), covered = MAX(ahead->retreat, ahead->repeats * step);

	if (ahead->repeats && step - ahead->unit > reach->grain) {
		if (!ahead->structure.type)
			sets_ahead_want_units(ahead, plan, ahead->repeats,
					      MIN(MIN(4 * ahead->repeats, reach->requests),
						  reach->most / ahead->unit + 1));
		return;
	}
	int64_t window = MIN(covered >= CONVINCING ? 8 * covered : 2 * covered, reach->most);
	plan->backward = ahead->stride < 0;
	plan->next = plan->backward ? (struct sets_range){MAX(read.start - window, 0), read.start}
				    : (struct sets_range){read.end, read.end + window};
}

struct sets_plan sets_ahead_read(struct sets_ahead *ahead, int64_t offset, int64_t length,
				 const struct sets_reach *reach)
{
	struct sets_range read = {offset, offset + length};
	struct sets_plan plan = {.now = read};

	for (unsigned i = 0; i < MIN(ahead->advice_count, SETS_ADVICE_KEPT); i++) {
		struct sets_range advice = ahead->advice[i];

		if (offset >= advice.start && offset < advice.end) {
			plan.next = (struct sets_range){read.end,
							MIN(advice.end, read.end + reach->most)};
			plan.exact = plan.next.end == advice.end;
			return plan;
		}
	}

	int64_t run = note_read(ahead, read, reach);
	if (ahead->jumps < JUMPS_EXCUSED)
		plan.now = (struct sets_range){offset - offset % SETS_BLOCK,
					       roundup(read.end, SETS_BLOCK)};
	if (!run && (ahead->repeats || ahead->retreat)) {
		plan_pattern(ahead, read, reach, &plan);
	} else {
		plan.next =
			(struct sets_range){read.end, read.end + forward_window(ahead, run, reach)};
		plan.exact = ahead->jumps > JUMPS_EXCUSED && length_of(plan.next) < SETS_BLOCK &&
			     length_of(plan.next) != 2 * run;
	}
	if (ahead->structure.type)
		sets_foresights[ahead->structure.type].plan(ahead, read, reach, &plan);
	return plan;
}

struct sets_range sets_ahead_unit(const struct sets_ahead *ahead, int64_t index)
{
	if (ahead->structure.type)
		return sets_foresights[ahead->structure.type].unit(ahead, index);

	int64_t start;
	if (__builtin_mul_overflow(index, ahead->stride, &start) || llabs(start) > INT64_MAX / 4 ||
	    (start += ahead->origin) < 0)
		return (struct sets_range){0};
	return (struct sets_range){start, start + ahead->unit};
}

void sets_ahead_advise(struct sets_ahead *ahead, struct sets_range range)
{
	ahead->advice[ahead->advice_count++ % SETS_ADVICE_KEPT] = range;
}
