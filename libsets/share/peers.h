/* The peers that have one secret: how near each is, which to ask, and asking. Thread-safe. */
#ifndef SETS_SHARE_PEERS_H
#define SETS_SHARE_PEERS_H

#include "base/buf.h"
#include "base/map.h"
#include "share/secret.h"

/* Speeds are compared as the time that this many bytes take. It is also the smallest block. */
#define SETS_SHARE_UNIT (256 << 10)

struct sets_peer;

/* Zero it, and set the secret. It must last for ever. */
struct sets_peers {
	const struct sets_secret *secret;
	struct sets_map known;
};

struct sets_choice {
	const char *holders; /* addresses, with spaces between them */
	const char *own;     /* one to pass over */
	int64_t patience;    /* how long a peer may take over a block */
	int64_t slowest;     /* pass over those that take longer than this for a unit */
	bool soon;	     /* set if there is none yet, but a stranger is being called */
};

/* The holder that should deliver first, or NULL. Give it to sets_peer_leave() afterwards. */
struct sets_peer *sets_peers_choose(struct sets_peers *peers, struct sets_choice *choice);
void sets_peer_leave(struct sets_peer *peer);

const char *sets_peer_address(const struct sets_peer *peer);

struct sets_errand {
	const char *file; /* its public name */
	const struct sets_mac *key;
	uint32_t block;
	struct sets_mac expected;
	void *bytes;
	size_t length;
	int64_t patience;
};

/*
 * Fetch a block and verify it. A peer that fails is passed over for a while, and one that sends
 * other bytes is reported and never chosen again.
 */
int sets_peer_fetch(struct sets_peer *peer, const struct sets_errand *errand);

/* Add a line for each peer that has given blocks or trouble. */
void sets_peers_status(struct sets_peers *peers, struct sets_buf *text);

#endif
