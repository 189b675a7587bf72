/* Trees in PCRE2's syntax. The result is compiled as bytes, never in PCRE2's own UTF mode. */
#ifndef SETS_SGREP_TRANSLATE_H
#define SETS_SGREP_TRANSLATE_H

#include "sgrep/match/syntax.h"

/*
 * PCRE2's classes are not the locale's, and its automaton cannot read invalid UTF-8. So for text
 * beyond ASCII a pattern asks through callouts. One with a string asks whether the character just
 * read is in the set of that index. One numbered below ASSERTIONS asks whether that one holds.
 */
enum {
	CALLOUT_END = ASSERTIONS, /* a match ends here */
	CALLOUT_START,		  /* may one start here? */
};

enum purpose {
	FOR_FIRST,     /* the first match that backtracking finds */
	FOR_LONGEST,   /* anchored, with CALLOUT_END after it */
	FOR_AUTOMATON, /* pcre2_dfa_match() in one pass: anchored, after a loop of CALLOUT_START */
	PURPOSES
};

struct translation {
	enum purpose purpose;
	bool wide;    /* for UTF-8 text beyond ASCII */
	bool compact; /* each set is written once, and called: smaller, but slower */
};

/* Append the pattern for some branches, with -w and -x applied. */
void sets_translate(struct sets_buf *out, const struct syntax *syntax,
		    const struct branch *branches, size_t count, struct translation how);

#endif
