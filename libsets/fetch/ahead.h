/* What to fetch for one reader of one file, judging by its reads. Pure: no clock and no lock. */
#ifndef SETS_FETCH_AHEAD_H
#define SETS_FETCH_AHEAD_H

#include "base/pace.h"
#include "fetch/ranges.h"
#include "name/structure.h"

#include <stdbool.h>

/* What opening fetches, and the unit for a reader that has not shown itself to be random. */
#define SETS_BLOCK (64 << 10)
#define SETS_ADVICE_KEPT 32
#define SETS_RUNS_KEPT 4

/* What the link and the cache allow. */
struct sets_reach {
	int64_t most;	  /* bytes ahead of the reader */
	int64_t paced;	  /* of those, what hides the link from a reader at this one's speed */
	int64_t grain;	  /* a gap smaller than this costs less to fetch than a request to skip */
	int64_t requests; /* how many are worth having under way */
	/* Bytes that have arrived, as many as there are at that offset. */
	int64_t (*peek)(void *arg, char *bytes, int64_t length, int64_t offset);
	void *arg;
};

struct sets_plan {
	struct sets_range now;	/* to fetch, if the read must wait */
	struct sets_range next; /* to have ahead */
	bool backward;		/* that is wanted from its end */
	bool exact;		/* no more will follow it, so a small last piece should not wait */
	int64_t first, end;	/* these units of sets_ahead_unit() are wanted too, and are new */
};

struct sets_ahead {
	bool sequential; /* the reader has said that it will read to the end */
	struct sets_structure structure;

	struct sets_range runs[SETS_RUNS_KEPT]; /* of reads in order, the latest first */
	struct sets_pace run_length;
	unsigned jumps;

	int64_t stride, origin, unit; /* between the latest runs; the first of them; their length */
	int64_t repeats, retreat;     /* of that stride; bytes read backwards */
	int64_t planned;	      /* the units before this one have been asked for */

	int64_t band; /* of a matrix: how much of each row is fetched at once */
	int64_t record,
		scanned; /* of FASTA: where the reader's began; how far its end was sought */
	bool record_ends;

	struct sets_range advice[SETS_ADVICE_KEPT];
	unsigned advice_count;
};

/* Note a read, and say what to fetch. */
struct sets_plan sets_ahead_read(struct sets_ahead *ahead, int64_t offset, int64_t length,
				 const struct sets_reach *reach);
struct sets_range sets_ahead_unit(const struct sets_ahead *ahead, int64_t index);

/* The reader will read this range, and there is no reason to think that it will go on from there.
 */
void sets_ahead_advise(struct sets_ahead *ahead, struct sets_range range);

/* For structures.c: ask for the units from `current` on that have not been, up to `count`. */
void sets_ahead_want_units(struct sets_ahead *ahead, struct sets_plan *plan, int64_t current,
			   int64_t count);

/* What each type of .As adds to the plan that the reads alone gave. */
struct sets_foresight {
	void (*plan)(struct sets_ahead *ahead, struct sets_range read,
		     const struct sets_reach *reach, struct sets_plan *plan);
	struct sets_range (*unit)(const struct sets_ahead *ahead, int64_t index);
	/* How many of `left` bytes must be here before a run's first read returns, at a link's
	 * rate. */
	int64_t (*lead)(const struct sets_structure *structure, int64_t left, double rate);
};

extern const struct sets_foresight sets_foresights[SETS_STRUCTURE_TYPES];

#endif
