/*
 * Running PCRE2 on some of the branches. Its compiled backtracking is tried first, on a budget.
 * Past that, its automaton gives the same answer in linear time. Back-references and Perl patterns
 * have no automaton, so for them an exhausted budget is a fault.
 */
#ifndef SETS_SGREP_REGEX_H
#define SETS_SGREP_REGEX_H

#include "sgrep/match/syntax.h"

/* Text up to this length is searched in one call. */
#define REGEX_SLICE 512

/*
 * Shared by all threads. It compiles each form when that is first needed. The weight is about
 * how many states its automaton has.
 */
struct regex *sets_regex_new(const struct syntax *syntax, const struct branch *branches,
			     size_t count, size_t weight);
struct regex *sets_regex_new_perl(const struct syntax *syntax, const struct pattern *pattern);
void sets_regex_free(struct regex *regex);

/* One thread's working memory. */
struct runner *sets_runner_new(void);
void sets_runner_free(struct runner *runner);

/* Why the last function that was given the runner returned -1. */
const char *sets_runner_fault(const struct runner *runner);

/* Compile now, to learn of faults. */
int sets_regex_check(struct regex *regex, struct runner *runner);

/* A line without its eol. */
struct subject {
	const char *text;
	size_t length;
	bool wide; /* it goes beyond ASCII, and syntax.wide is set */
};

/* These return 1 for a match, 0 for none, or -1. */
int sets_regex_test(struct regex *regex, struct runner *runner, const struct subject *line);
int sets_regex_span(struct regex *regex, struct runner *runner, const struct subject *line,
		    size_t from, struct span *span);

/* A place in the first of several lines to match. Not for Perl. After -1, try them one by one. */
int sets_regex_scan(struct regex *regex, struct runner *runner, const struct subject *lines,
		    size_t *place);

/* Nanoseconds for which this thread has run. */
int64_t sets_thread_time(void);

#endif
