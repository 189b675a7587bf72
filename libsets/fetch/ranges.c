#include "config.h"

#include "fetch/ranges.h"

#include <stdlib.h>
#include <string.h>

static size_t first_ending_after(const struct sets_ranges *ranges, int64_t offset)
{
	size_t low = 0, high = ranges->count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (ranges->items[middle].end > offset)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

int sets_ranges_add(struct sets_ranges *ranges, int64_t start, int64_t end)
{
	if (start >= end)
		return 0;
	if (ranges->count == ranges->capacity) {
		size_t capacity = 2 * ranges->capacity + 2;
		struct sets_range *items = reallocarray(ranges->items, capacity, sizeof(*items));

		if (!items)
			return -1;
		ranges->items = items;
		ranges->capacity = capacity;
	}

	struct sets_range *items = ranges->items;
	size_t first = first_ending_after(ranges, start - 1), after = first;
	for (; after < ranges->count && items[after].start <= end; after++) {
		start = items[after].start < start ? items[after].start : start;
		end = items[after].end > end ? items[after].end : end;
		ranges->bytes -= items[after].end - items[after].start;
	}
	memmove(items + first + 1, items + after, (ranges->count - after) * sizeof(*items));
	items[first] = (struct sets_range){start, end};
	ranges->count = ranges->count + 1 - (after - first);
	ranges->bytes += end - start;
	return 0;
}

const struct sets_range *sets_ranges_from(const struct sets_ranges *ranges, int64_t offset)
{
	size_t index = first_ending_after(ranges, offset);

	return index < ranges->count ? &ranges->items[index] : NULL;
}

int64_t sets_ranges_reach(const struct sets_ranges *ranges, int64_t offset)
{
	const struct sets_range *range = sets_ranges_from(ranges, offset);

	return range && range->start <= offset ? range->end : offset;
}

void sets_ranges_free(struct sets_ranges *ranges)
{
	free(ranges->items);
	*ranges = (struct sets_ranges){0};
}
