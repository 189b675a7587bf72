/* What to fetch ahead of one reader of one file. Pure: no clock and no lock. */
#ifndef SETS_FETCH_AHEAD_H
#define SETS_FETCH_AHEAD_H

#include "fetch/ranges.h"

#include <stdbool.h>

/* The unit in which a file is fetched for a reader that jumps about. */
#define SETS_BLOCK (64 << 10)
#define SETS_ADVICE_KEPT 32

struct sets_ahead {
	bool sequential; /* the reader has said that it will read to the end */
	int64_t run_start, run_end;
	struct sets_range advice[SETS_ADVICE_KEPT];
	unsigned advice_count;
};

/* Note a read, and return the range after it that is worth having, of at most `most` bytes. */
struct sets_range sets_ahead_read(struct sets_ahead *ahead, int64_t offset, int64_t length,
				  int64_t most);

/* The reader will read this range, and there is no reason to think that it will go on from there.
 */
void sets_ahead_advise(struct sets_ahead *ahead, struct sets_range range);

#endif
