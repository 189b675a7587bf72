/* What the cache's directory (cache.c) offers to its entries (entry.c). */
#ifndef SETS_FETCH_SHELF_H
#define SETS_FETCH_SHELF_H

#include "fetch/cache.h"

#define SETS_PAGE 4096

/* An entry's bytes are in the file of its name, and its record in one with this suffix. */
#define SETS_RECORD_SUFFIX ".r"

struct sets_record_name {
	char text[SETS_DIGEST_TEXT + sizeof(SETS_RECORD_SUFFIX)];
};

struct sets_record_name sets_record_name(const char *name);

int sets_shelf_dir(void);

/* Keep an entry from eviction, and make it the one of its name. */
int sets_shelf_list(struct sets_entry *entry);
void sets_shelf_unlist(struct sets_entry *entry);

/* While this is held, an entry's files are its own for as long as it is `listed`. */
void sets_shelf_lock(void);
void sets_shelf_unlock(void);

/* The entry now takes this much of the disk; `counted` if the total had that already. */
void sets_shelf_charge(struct sets_entry *entry, int64_t bytes, bool counted);

/* Evict if the cache is over its limit, or the disk is `full`. Returns whether it is still over. */
bool sets_shelf_make_room(bool full);

#endif
