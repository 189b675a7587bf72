/* A set of byte ranges. A zeroed struct is empty. */
#ifndef SETS_FETCH_RANGES_H
#define SETS_FETCH_RANGES_H

#include <stddef.h>
#include <stdint.h>

struct sets_range {
	int64_t start, end;
};

struct sets_ranges {
	struct sets_range *items; /* in order, and no two touch */
	size_t count, capacity;
	int64_t bytes;
};

/* Returns -1 when memory runs out. */
int sets_ranges_add(struct sets_ranges *ranges, int64_t start, int64_t end);

/* The first range that ends after offset, which it may or may not hold; or NULL. */
const struct sets_range *sets_ranges_from(const struct sets_ranges *ranges, int64_t offset);

/* The first offset, from this one, that is not in the set. */
int64_t sets_ranges_reach(const struct sets_ranges *ranges, int64_t offset);

void sets_ranges_free(struct sets_ranges *ranges);

#endif
