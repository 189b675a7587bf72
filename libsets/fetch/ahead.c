#include "config.h"

#include "fetch/ahead.h"

/*
 * The window doubles with a run of reads. One that is this long, or that began at the file's start
 * and has outrun its first block, is most likely headed for the end, and each round trip spent on
 * doubling would leave the link idle.
 */
#define CONVINCING (1 << 20)
#define LEAP 64

struct sets_range sets_ahead_read(struct sets_ahead *ahead, int64_t offset, int64_t length,
				  int64_t most)
{
	int64_t end = offset + length, run = ahead->run_end - ahead->run_start;

	for (unsigned i = 0; i < ahead->advice_count && i < SETS_ADVICE_KEPT; i++) {
		struct sets_range advice = ahead->advice[i];

		if (offset >= advice.start && offset < advice.end)
			return (struct sets_range){end, advice.end - end < most ? advice.end
										: end + most};
	}

	/* Threads that share a file take its pieces a little out of order. */
	int64_t slack = run / 2 < most ? run / 2 : most;
	if (offset < ahead->run_end - slack || offset > ahead->run_end + slack) {
		ahead->run_start = ahead->run_end = offset;
		run = 0;
	}
	if (end > ahead->run_end)
		ahead->run_end = end;

	/* What was read before this counts; one long read shows nothing. */
	int64_t window = run < SETS_BLOCK / 2 ? 0 : 2 * run;
	if (run >= most || ahead->sequential)
		window = most;
	else if (run >= CONVINCING || (!ahead->run_start && run >= SETS_BLOCK))
		window = LEAP * run;
	return (struct sets_range){end, end + (window < most ? window : most)};
}

void sets_ahead_advise(struct sets_ahead *ahead, struct sets_range range)
{
	ahead->advice[ahead->advice_count++ % SETS_ADVICE_KEPT] = range;
}
