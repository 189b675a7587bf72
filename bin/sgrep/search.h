/* Searching the members of a set, each on the thread that is given it. */
#ifndef SETS_SGREP_SEARCH_H
#define SETS_SGREP_SEARCH_H

#include "sgrep/match/matcher.h"
#include "sgrep/output.h"

#include <sets.h>

/* Returns the exit status. */
int sets_search(struct sets_set *set, struct matcher *matcher);

/* Report a file's failure, in its place among the output if that is given, unless -s. */
void sets_search_trouble(struct output *output, const char *name, const char *cause);

/* Whether a wildcard, a query or a list gave the name, so that the user has not seen it. */
bool sets_search_was_matched(struct sets_member *member);

#endif
