/* Requests to the daemon's keyring. `keys` is an identity's two public keys, as 64 bytes. */
#ifndef SETS_WIRE_KEYS_H
#define SETS_WIRE_KEYS_H

#include "wire/wire.h"

enum {
	SETS_OP_KEY_UNLOCK = SETS_OPS_KEYS, /* name, secret, until (nanoseconds since the epoch) */
	SETS_OP_KEY_LOCK,		    /* keys; or no field, for all */
	SETS_OP_KEY_LIST,		    /* -> for each that is unlocked: name, keys, until */
	SETS_OP_KEY_USE,		    /* keys, enum sets_use, 32 bytes -> 64 bytes */
	/* A directory's name. It stores a vault's marker, whose name a client can only give as a
	 * cue. */
	SETS_OP_VAULT_MARK,
};

#endif
