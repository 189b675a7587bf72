/* A set of offsets, as sorted ranges that do not touch. A zeroed struct is empty. */
#ifndef SETS_DAEMON_WRITE_EXTENTS_H
#define SETS_DAEMON_WRITE_EXTENTS_H

#include "store/store.h"

struct sets_extents {
	struct sets_extent *at;
	size_t count, capacity;
};

/* Put the range from `from` up to `to` in the set, or take it out. */
int sets_extents_set(struct sets_extents *set, struct sets_call *call, int64_t from, int64_t to,
		     bool inside);

/* Whether an offset is in the set. *end is lowered to where the answer changes, if that is less. */
bool sets_extents_has(const struct sets_extents *set, int64_t offset, int64_t *end);

void sets_extents_free(struct sets_extents *set);

#endif
