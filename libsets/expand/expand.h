/* Expanding a whole specification at once, for a caller that has a space (layer/space.h). */
#ifndef SETS_EXPAND_EXPAND_H
#define SETS_EXPAND_EXPAND_H

#include "store/store.h"

/*
 * Pass each member's name to `each`, in the classic order and on this thread, after listing in
 * parallel. Names are spelt as the specification is, with its credentials and no backslashes added;
 * relative ones are relative to cwd. st is NULL for a name that needed no look at the store.
 * Programs never run.
 *
 * A failed listing, or no match, fails it before any name is passed. The cause then starts with the
 * name that failed.
 */
int sets_expand(struct sets_store *space, struct sets_call *call, const char *cwd, const char *spec,
		sets_entry_fn *each, void *arg);

#endif
