/* The daemon's space (layer/space.h), as a store in a client. */
#ifndef SETS_WIRE_SESSION_H
#define SETS_WIRE_SESSION_H

#include "store/store.h"
#include "wire/wire.h"

/*
 * It connects, and starts the daemon, at its first operation, and again if the daemon has died.
 * Any number of threads share its one socket. A file that it opens holds no descriptor, and a small
 * one's bytes come with it. Opening returns when the first bytes are here, so to prefetch, open
 * many files on many threads with call->urgency at SETS_PREFETCH. Names must be absolute.
 */
struct sets_store *sets_session_new(struct sets_call *call);

/* Fail every operation in progress, and all later ones, with ECANCELED; the daemon stops too. */
void sets_session_abort(struct sets_store *session);

/*
 * One request on a connection of its own, for the subcommands of `sets`. flags are those of
 * sets_wire_connect(). Each PART, and then the DONE, goes to `answer` unless that is NULL.
 */
int sets_ask(struct sets_call *call, unsigned flags, const struct sets_msg *request,
	     int (*answer)(struct sets_call *call, struct sets_msg *reply, void *arg), void *arg);

#endif
