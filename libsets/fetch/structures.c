/* What each type of .As tells of the reads to come. */
#include "config.h"

#include "fetch/ahead.h"

#include <string.h>
#include <sys/param.h>

#define FIRST_RECORD (128 << 10)
#define SCAN_STEP (32 << 10)
/* A player is kept this many seconds ahead, and the link is trusted with this much of its rate. */
#define PLAY_AHEAD 20
#define TRUST 0.9

/*
 * By columns or by blocks, a matrix is read in tiles: all its rows or `step` of them, by a band of
 * columns. A unit is one row of one tile, and they are numbered in the order of reading.
 */
struct tiling {
	int64_t row_bytes, height, bands;
};

static struct tiling tiling_of(const struct sets_ahead *ahead)
{
	const struct sets_structure *matrix = &ahead->structure;
	int64_t row_bytes = matrix->columns * matrix->bytes;

	return (struct tiling){row_bytes,
			       matrix->traversal == SETS_BY_BLOCK ? MIN(matrix->step, matrix->rows)
								  : matrix->rows,
			       ahead->band ? howmany(row_bytes, ahead->band) : 1};
}

static struct sets_range matrix_unit(const struct sets_ahead *ahead, int64_t index)
{
	struct tiling tiling = tiling_of(ahead);
	int64_t tile = index / tiling.height, column = tile % tiling.bands * ahead->band;
	int64_t row = tile / tiling.bands * tiling.height + index % tiling.height;

	if (row >= ahead->structure.rows)
		return (struct sets_range){0};
	return (struct sets_range){row * tiling.row_bytes + column,
				   row * tiling.row_bytes +
					   MIN(column + ahead->band, tiling.row_bytes)};
}

static void plan_matrix(struct sets_ahead *ahead, struct sets_range read,
			const struct sets_reach *reach, struct sets_plan *plan)
{
	const struct sets_structure *matrix = &ahead->structure;

	if (!ahead->band)
		ahead->band =
			roundup(reach->grain, MIN(matrix->step, matrix->columns) * matrix->bytes);
	struct tiling tiling = tiling_of(ahead);
	int64_t row = read.start / tiling.row_bytes, top = row - row % tiling.height;

	*plan = (struct sets_plan){.now = read};
	/* Where the bands' ranges would all but touch, they are one. */
	if (matrix->traversal == SETS_BY_ROW || tiling.row_bytes - ahead->band <= ahead->band ||
	    (matrix->traversal == SETS_BY_BLOCK &&
	     tiling.height * tiling.row_bytes <= reach->most / 2)) {
		int64_t start =
			matrix->traversal == SETS_BY_BLOCK ? top * tiling.row_bytes : read.start;

		plan->next = (struct sets_range){start, start + reach->most};
	} else if (row < matrix->rows) {
		int64_t tile = top / tiling.height * tiling.bands +
			       read.start % tiling.row_bytes / ahead->band;

		sets_ahead_want_units(ahead, plan, tile * tiling.height + row - top,
				      MIN(reach->requests, reach->most / ahead->band + 1));
	}
}

/* Look, in what has arrived, for the line that begins the next record. */
static void seek_record_end(struct sets_ahead *ahead, const struct sets_reach *reach)
{
	char bytes[SCAN_STEP];

	for (int64_t got;
	     !ahead->record_ends &&
	     (got = reach->peek(reach->arg, bytes, sizeof(bytes), ahead->scanned)) > 1;) {
		const char *found = memmem(bytes, (size_t)got, "\n>", 2);

		ahead->record_ends = found;
		ahead->scanned += found ? found + 1 - bytes : got - 1;
	}
}

static void plan_fasta(struct sets_ahead *ahead, struct sets_range read,
		       const struct sets_reach *reach, struct sets_plan *plan)
{
	int64_t run = read.start - ahead->runs[0].start;

	if (read.start < ahead->record || read.start > ahead->scanned ||
	    (ahead->record_ends && read.start == ahead->scanned)) {
		ahead->record = ahead->scanned = read.start;
		ahead->record_ends = false;
	}
	seek_record_end(ahead, reach);
	/* Within its first record a reader is expected to stop at the end, and after that to go on.
	 */
	if (ahead->record_ends && run <= read.start - ahead->record)
		plan->next.end = MIN(plan->next.end, ahead->scanned);
	if (ahead->record_ends)
		return;
	int64_t end = ahead->scanned + MAX(FIRST_RECORD, 3 * (ahead->scanned - ahead->record));
	*plan = (struct sets_plan){.now = plan->now,
				   .next = {read.start, MIN(end, read.end + reach->most)},
				   .exact = true};
}

static void plan_stream(struct sets_ahead *ahead, struct sets_range read,
			const struct sets_reach *reach, struct sets_plan *plan)
{
	int64_t ahead_by = MIN(ahead->structure.rate, INT64_MAX / 4 / PLAY_AHEAD) * PLAY_AHEAD;

	(void)reach;
	*plan = (struct sets_plan){.now = plan->now, .next = {read.end, read.end + ahead_by}};
}

/* The player reaches the end in left / its rate; what the link cannot bring by then comes first. */
static int64_t stream_lead(const struct sets_structure *stream, int64_t left, double rate)
{
	double lacking = MAX(1 - TRUST * rate / (double)stream->rate, 0);

	return (int64_t)MIN((double)left, (double)left * lacking + (double)stream->rate / 4);
}

const struct sets_foresight sets_foresights[SETS_STRUCTURE_TYPES] = {
	[SETS_STRUCTURE_MATRIX] = {.plan = plan_matrix, .unit = matrix_unit},
	[SETS_STRUCTURE_FASTA] = {.plan = plan_fasta},
	[SETS_STRUCTURE_STREAM] = {.plan = plan_stream, .lead = stream_lead},
};
