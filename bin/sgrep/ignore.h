/* --gitignore: the rules of gitignore(5). */
#ifndef SETS_SGREP_IGNORE_H
#define SETS_SGREP_IGNORE_H

#include <sets.h>

/* For the set's filter, which must pass every directory here before it is entered. Thread-safe. */
bool sets_ignored(struct sets_member *member, bool directory);

#endif
