/* Pins: the sets whose entries stay in the cache, for work offline. Thread-safe. */
#ifndef SETS_FETCH_PINS_H
#define SETS_FETCH_PINS_H

#include "fetch/cache.h"
#include "wire/control.h"

/* Read those of the cache in this directory. */
void sets_pins_load(int dir);

bool sets_pins_has(const char *name);

/*
 * Add the name to the pin that the call's job is making, if any; entry, if not NULL, is its entry.
 * Returns whether it is now pinned.
 */
bool sets_pins_touch(const struct sets_call *call, const char *name, struct sets_entry *entry);

bool sets_pins_making(const struct sets_call *call);
int sets_pins_change(struct sets_call *call, enum sets_pinning step, const char *spec);
void sets_pins_status(struct sets_buf *text);

#endif
