/*
 * Hyperscan is several times faster than PCRE2 on patterns with no literal, but takes milliseconds
 * to load and to compile. It is optional, when building and when running.
 */
#ifndef SETS_SGREP_HYPERSCAN_H
#define SETS_SGREP_HYPERSCAN_H

#include "sgrep/match/syntax.h"

/* For lines of ASCII, or of any bytes if syntax.wide is not set. NULL if it cannot be had. */
struct hyperscan *sets_hyperscan_new(const struct syntax *syntax);
void sets_hyperscan_free(struct hyperscan *hyperscan);

/* Otherwise it also finds some lines that do not match. */
bool sets_hyperscan_is_exact(const struct hyperscan *hyperscan);

/* One thread's working memory, which is made on first use. */
void sets_hyperscan_release(void *scratch);

/* Search whole lines. Returns how far it got, which is short of `end` if it was told, or failed. */
const char *sets_hyperscan_lines(const struct hyperscan *hyperscan, void **scratch,
				 const char *text, const char *end, line_fn *found, void *arg);

#endif
