/*
 * A circle: a tracker, a secret, and perhaps an address to serve at. The processes that ask one
 * daemon may each have their own. Circles last for ever. Thread-safe.
 */
#ifndef SETS_SHARE_CIRCLE_H
#define SETS_SHARE_CIRCLE_H

#include "share/address.h"
#include "share/peers.h"
#include "share/tracker.h"

struct sets_circle {
	struct sets_secret secret;
	struct sets_tracker tracker;
	struct sets_peers peers;
	const char *own; /* where we serve, or "" */
};

/* Bytes of blocks, since the daemon began. */
extern struct sets_share_counts {
	_Atomic int64_t from_peers, from_origins, served;
} sets_share_counts;

/*
 * The asker's circle. If there can be none for now, it is NULL, and the reason is noted. It fails
 * for settings that are wrong.
 */
int sets_circle_find(struct sets_call *call, struct sets_circle **circle);

/* Note why a file under .Hotspot is being read from its origin alone. */
void sets_share_note(const char *reason);

/* The circle that serves at this address with the secret of this name, in turn from *cursor. */
struct sets_circle *sets_circle_next(const char *own, const char *name, size_t *cursor);

/* serve.c: answer peers on a listening socket, for ever. `own` must last as long. */
int sets_serve_start(struct sets_call *call, int listener, const char *own);

#endif
