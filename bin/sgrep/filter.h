/* Which files are searched: --include and its kin, -d, -D and --gitignore. */
#ifndef SETS_SGREP_FILTER_H
#define SETS_SGREP_FILTER_H

#include "base/buf.h"

#include <sets.h>

/* In the order of the command line. */
void sets_filter_add(const char *glob, bool include, bool directories);
void sets_filter_add_lines(char *globs);

/* Append the globs, as part of a queue's purpose. */
void sets_filter_describe(struct sets_buf *text);

/* The set's filter, or NULL if all passes. */
sets_filter_fn *sets_filter(void);

/* Whether a file of this name is unwanted: for one that failed before the filter saw it. */
bool sets_filter_excludes(struct sets_member *member);

/* Whether to search a file that is inside a member, or is the member itself. */
bool sets_filter_leaf(struct sets_member *member, struct sets_member *leaf);

#endif
