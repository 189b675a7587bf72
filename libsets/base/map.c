#include "config.h"

#include "base/map.h"

#include <stdlib.h>
#include <string.h>

struct sets_map_slot {
	const char *key;
	void *value;
	uint64_t hash;
};

uint64_t sets_hash(const void *bytes, size_t length)
{
	uint64_t hash = UINT64_C(0xcbf29ce484222325);

	for (size_t i = 0; i < length; i++)
		hash = (hash ^ ((const unsigned char *)bytes)[i]) * UINT64_C(0x100000001b3);
	return hash ^ (hash >> 32);
}

/* The key's slot, or the empty one where it belongs. */
static struct sets_map_slot *probe(const struct sets_map *map, const char *key, uint64_t hash)
{
	for (size_t i = hash;; i++) {
		struct sets_map_slot *slot = &map->slots[i & (map->capacity - 1)];

		if (!slot->key || (slot->hash == hash && !strcmp(slot->key, key)))
			return slot;
	}
}

static int grow(struct sets_map *map)
{
	struct sets_map grown = {.capacity = map->capacity ? 2 * map->capacity : 16,
				 .count = map->count};

	grown.slots = calloc(grown.capacity, sizeof(*grown.slots));
	if (!grown.slots)
		return -1;
	for (size_t i = 0; i < map->capacity; i++)
		if (map->slots[i].key)
			*probe(&grown, map->slots[i].key, map->slots[i].hash) = map->slots[i];
	free(map->slots);
	*map = grown;
	return 0;
}

void *sets_map_get(const struct sets_map *map, const char *key)
{
	return map->count ? probe(map, key, sets_hash(key, strlen(key)))->value : NULL;
}

int sets_map_put(struct sets_map *map, const char *key, void *value)
{
	uint64_t hash = sets_hash(key, strlen(key));

	if (4 * map->count >= 3 * map->capacity && grow(map))
		return -1;
	struct sets_map_slot *slot = probe(map, key, hash);
	map->count += !slot->key;
	*slot = (struct sets_map_slot){key, value, hash};
	return 0;
}

void *sets_map_remove(struct sets_map *map, const char *key)
{
	if (!map->count)
		return NULL;
	struct sets_map_slot *slot = probe(map, key, sets_hash(key, strlen(key)));
	void *value = slot->value;
	if (!slot->key)
		return NULL;

	/* Move up each later entry that the gap would cut off from its home slot. */
	size_t mask = map->capacity - 1, gap = (size_t)(slot - map->slots);
	for (size_t i = (gap + 1) & mask; map->slots[i].key; i = (i + 1) & mask) {
		if (((i - map->slots[i].hash) & mask) >= ((i - gap) & mask)) {
			map->slots[gap] = map->slots[i];
			gap = i;
		}
	}
	map->slots[gap] = (struct sets_map_slot){0};
	map->count--;
	return value;
}

void *sets_map_next(const struct sets_map *map, size_t *cursor)
{
	while (*cursor < map->capacity)
		if (map->slots[(*cursor)++].key)
			return map->slots[*cursor - 1].value;
	return NULL;
}

void sets_map_free(struct sets_map *map, void (*release)(void *value))
{
	size_t cursor = 0;

	for (void *value; release && (value = sets_map_next(map, &cursor));)
		release(value);
	free(map->slots);
	*map = (struct sets_map){0};
}
