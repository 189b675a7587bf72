/*
 * fetch/ makes a remote store (store/remote.h) quick to read: it caches its answers, shares one
 * transfer between all who want the same bytes, reads ahead, retries, and decides how many requests
 * a host gets at once.
 */
#ifndef SETS_FETCH_FETCH_H
#define SETS_FETCH_FETCH_H

#include "name/name.h"
#include "store/store.h"
#include "wire/control.h"

/* A space's origin function (layer/space.h). */
struct sets_store *sets_fetch_origin(struct sets_call *call, const struct sets_name *name);

/* Add lines about the cache and each host. */
void sets_fetch_status(struct sets_buf *text);

/* Empty the cache. Open files stay readable. */
int sets_fetch_clear(struct sets_call *call);

int sets_fetch_pin(struct sets_call *call, enum sets_pinning step, const char *spec);

/* Leave the cache fit for the next daemon; and, if nobody is waiting, for the next boot. */
void sets_fetch_stop(bool leisurely);

#endif
