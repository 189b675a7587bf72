/* Memory, without which the program ends. */
#ifndef SETS_SGREP_MEMORY_H
#define SETS_SGREP_MEMORY_H

#include "common/tool.h"

#include <stdlib.h>

static inline __attribute__((returns_nonnull)) void *sets_must(void *memory)
{
	if (!memory)
		sets_tool_die("memory exhausted");
	return memory;
}

/* Room for one more in an array of `count` items that only this function has sized. */
static inline void *sets_grow(void *items, size_t count, size_t size)
{
	if (items && (count & (count - 1)))
		return items;
	return sets_must(reallocarray(items, count ? 2 * count : 1, size));
}

#endif
