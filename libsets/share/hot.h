/*
 * What fetch/ calls for a reader under .Hotspot. The reader's plans go to a swarm, which puts
 * blocks into the same body, from peers or by pulls. Whenever the swarm declines, the reader does
 * as any other would.
 */
#ifndef SETS_SHARE_HOT_H
#define SETS_SHARE_HOT_H

#include "base/call.h"
#include "fetch/ranges.h"

/* What every client fetches from the origin as it opens a file, and makes the file's key from. */
#define SETS_HOT_HEAD (16 << 10)

struct sets_reader;
struct sets_hot;

/* How one opening has waited for a file to be old enough to share. It starts zeroed. */
struct sets_hot_wait {
	unsigned count;
	int64_t mtime;
};

/*
 * Set reader->hot, if its file can be shared. Hold the node's lock, which it lets go meanwhile.
 * Returns 1 if it has waited, and the server should be asked again.
 */
int sets_hot_join(struct sets_reader *reader, struct sets_call *call, struct sets_hot_wait *wait);

/* Without the lock. Takes NULL. */
void sets_hot_leave(struct sets_hot *hot);

/* The rest need the lock, and take NULL. */

/* Whether it will fetch this range. Unless that is `exact`, the reader is expected to go on. */
bool sets_hot_want(struct sets_hot *hot, struct sets_range range, bool exact);

/* Whether the reader should wait for the node's news, rather than start a pull at this offset. */
bool sets_hot_need(struct sets_hot *hot, int64_t offset);

/* Fail with ESTALE if what has been fetched can no longer be trusted. */
int sets_hot_check(const struct sets_hot *hot, struct sets_call *call);

#endif
