/*
 * Which lines match a list of patterns, and where.
 *
 *   parse.c, perl.c   patterns to trees (syntax.h), with chars.c for what the locale decides
 *   required.c        the strings of which every match holds one
 *   needles.c         finding those, with vector instructions
 *   shape.c           failing those, sets of bytes in a row
 *   translate.c       trees to PCRE2's syntax
 *   regex.c           running PCRE2, in bounded time
 *   hyperscan.c       a faster way for long searches that have no such strings
 *   matcher.c         choosing among them
 *
 * All text that is passed in must be followed by TEXT_PADDING readable bytes.
 */
#ifndef SETS_SGREP_MATCHER_H
#define SETS_SGREP_MATCHER_H

#include <stdbool.h>
#include <stddef.h>

enum dialect {
	DIALECT_BASIC,
	DIALECT_EXTENDED,
	DIALECT_FIXED,
	DIALECT_PERL
};

struct match_options {
	enum dialect dialect;
	bool ignore_case, words, lines;
	bool utf8; /* otherwise each byte is a character */
	char eol;
};

struct pattern {
	const char *text;
	size_t length;
	const char *file; /* where it was read, or NULL */
	size_t line;
};

struct span {
	size_t start, end;
};

/* Shared by all threads. It borrows the patterns. Returns NULL after printing their faults. */
struct matcher *sets_matcher_new(const struct match_options *options,
				 const struct pattern *patterns, size_t count);
void sets_matcher_free(struct matcher *matcher);

/* One thread's working memory. */
struct searcher *sets_searcher_new(struct matcher *matcher);
void sets_searcher_free(struct searcher *searcher);

/* Why the last search returned -1. */
const char *sets_searcher_fault(const struct searcher *searcher);

/* Told a matching line, up to and with its eol. Returns whether to go on. */
typedef bool line_fn(void *arg, const char *start, const char *end);

/* Search whole lines, each with its eol. `ascii` promises that no byte is above 127. */
int sets_search_lines(struct searcher *searcher, const char *text, const char *end, bool ascii,
		      line_fn *found, void *arg);

/*
 * The leftmost match that starts at `from` or later in a line without its eol, and for POSIX
 * patterns the longest. Begin each line with `from` at 0. Returns 1, 0 for none, or -1.
 */
int sets_search_span(struct searcher *searcher, const char *line, size_t length, size_t from,
		     struct span *span);

#endif
