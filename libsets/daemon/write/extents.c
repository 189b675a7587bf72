#include "config.h"

#include "daemon/write/extents.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static int64_t end_of(struct sets_extent extent)
{
	return extent.offset + extent.length;
}

/* The index of the first range that ends after an offset. */
static size_t search(const struct sets_extents *set, int64_t offset)
{
	size_t low = 0, high = set->count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (end_of(set->at[middle]) > offset)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

int sets_extents_set(struct sets_extents *set, struct sets_call *call, int64_t from, int64_t to,
		     bool inside)
{
	if (from >= to)
		return 0;
	if (set->count == set->capacity) {
		size_t capacity = 2 * set->capacity + 4;
		struct sets_extent *at = reallocarray(set->at, capacity, sizeof(*at));
		if (!at)
			return sets_fail_errno(call, ENOMEM);
		set->at = at;
		set->capacity = capacity;
	}

	/* The ranges that overlap or touch this one are replaced by at most two. */
	size_t first = search(set, from - 1), last = first, count = 0;
	int64_t low = from, high = to;
	for (; last < set->count && set->at[last].offset <= to; last++) {
		if (set->at[last].offset < low)
			low = set->at[last].offset;
		if (end_of(set->at[last]) > high)
			high = end_of(set->at[last]);
	}
	struct sets_extent pieces[2];
	if (inside)
		pieces[count++] = (struct sets_extent){low, high - low};
	if (!inside && low < from)
		pieces[count++] = (struct sets_extent){low, from - low};
	if (!inside && high > to)
		pieces[count++] = (struct sets_extent){to, high - to};
	memmove(set->at + first + count, set->at + last, (set->count - last) * sizeof(*pieces));
	memcpy(set->at + first, pieces, count * sizeof(*pieces));
	set->count += count - (last - first);
	return 0;
}

bool sets_extents_has(const struct sets_extents *set, int64_t offset, int64_t *end)
{
	size_t index = search(set, offset);

	if (index == set->count)
		return false;
	bool inside = set->at[index].offset <= offset;
	int64_t change = inside ? end_of(set->at[index]) : set->at[index].offset;
	if (change < *end)
		*end = change;
	return inside;
}

void sets_extents_free(struct sets_extents *set)
{
	free(set->at);
	*set = (struct sets_extents){0};
}
