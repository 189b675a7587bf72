/* One file's result, from its searched blocks in order: counts, context and binary data. */
#ifndef SETS_SGREP_REPORT_H
#define SETS_SGREP_REPORT_H

#include "base/call.h"
#include "sgrep/block.h"
#include "sgrep/output.h"
#include "sgrep/print.h"

/* It may be zeroed at first, and is used again for each file. */
struct report {
	struct output *output;
	struct printer printer;

	int64_t limit;	   /* stop after this many selected lines */
	int64_t selected;  /* so far */
	int64_t resume_at; /* the offset after the last of them */
	int64_t lines;	   /* before the next block */
	int64_t binary_at;
	bool binary_match;
	bool done;
	char fault[SETS_CAUSE_MAX]; /* empty if there is none */

	int64_t printed_to, printed_lines; /* the offset after the last printed line, or -1 */
	int64_t owed;			   /* lines of context after it */
	struct sets_buf earlier;	   /* lines before the next block, for its context, */
	size_t earlier_start;		   /* from here */
	int64_t earlier_lines;
};

/* The name is borrowed. */
void sets_report_begin(struct report *report, struct output *output, const char *name,
		       bool shows_name);

/* How many more selected lines matter. */
int64_t sets_report_wants(const struct report *report);

/* The searcher is the calling thread's. */
void sets_report_block(struct report *report, const struct block *block, struct searcher *searcher);

/* Print what sums up the file. */
void sets_report_end(struct report *report);
void sets_report_free(struct report *report);

#endif
