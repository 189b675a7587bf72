/*
 * A piece of a file, and the lines selected in it. Searching a block needs nothing from those
 * before it, so threads can search several of one file; report.h then takes them in order.
 */
#ifndef SETS_SGREP_BLOCK_H
#define SETS_SGREP_BLOCK_H

#include "sgrep/match/matcher.h"

#include <stdint.h>

/*
 * GNU grep reads this much at a time, and calls a file binary from the read that brings a NUL.
 * Blocks are multiples of it.
 */
#define CLASSIC_READ ((size_t)96 * 1024)

#define NOT_BINARY INT64_MAX

/* Selected lines in a row. */
struct run {
	size_t start, end; /* in the block's text */
	size_t line;	   /* how many come before, if they are numbered */
	size_t count;
};

/* A zeroed struct is an empty block. */
struct block {
	char *memory;
	size_t capacity;

	char *text;	   /* whole lines, each with its eol, */
	size_t length;	   /* and after these the start of one more, */
	size_t filled;	   /* up to here */
	int64_t offset;	   /* of text, in the file */
	int64_t binary_at; /* lines that end at this offset or later are binary */
	size_t lines;	   /* how many are whole, unless they are binary or the last */
	bool ascii;
	bool unended; /* the file lacks the last eol, which was added */

	struct run *runs;
	size_t run_count, run_capacity;
	size_t selected;
	const char *fault; /* what stopped the search after these runs, or NULL */
};

void sets_block_free(struct block *block);

/* Empty it, for the bytes at an offset. */
void sets_block_start(struct block *block, int64_t offset);

/* Where to put this many more bytes. */
char *sets_block_room(struct block *block, size_t more);

/* Accept bytes that were put there. In binary data, NULs become eols: lines stay short. */
void sets_block_add(struct block *block, size_t count);

/* The file ends here. */
void sets_block_finish(struct block *block);

/* Forget the whole lines. */
void sets_block_advance(struct block *block);

/* Find the selected lines, or at least the first `wanted` of them. */
void sets_block_search(struct block *block, struct searcher *searcher, int64_t wanted);

#endif
