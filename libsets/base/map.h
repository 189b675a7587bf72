/*
 * A hash table from strings to pointers. A zeroed struct is an empty map. It borrows its keys: each
 * must stay unchanged while it is in the map, so keep it in the value. Not thread-safe.
 */
#ifndef SETS_BASE_MAP_H
#define SETS_BASE_MAP_H

#include <stddef.h>
#include <stdint.h>

struct sets_map {
	struct sets_map_slot *slots;
	size_t capacity;
	size_t count;
};

void *sets_map_get(const struct sets_map *map, const char *key);

/* Add or replace. value is not NULL. Returns -1 when memory runs out. */
int sets_map_put(struct sets_map *map, const char *key, void *value);

/* Returns the value that the key had, or NULL. */
void *sets_map_remove(struct sets_map *map, const char *key);

/* Each value in turn, then NULL. Start with *cursor at 0, and do not change the map meanwhile. */
void *sets_map_next(const struct sets_map *map, size_t *cursor);

/* Empty the map, passing each value to release unless that is NULL. */
void sets_map_free(struct sets_map *map, void (*release)(void *value));

/* FNV-1a, mixed. The same in every process and release; not for secrets. */
uint64_t sets_hash(const void *bytes, size_t length);

#endif
