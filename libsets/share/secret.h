/* What is derived from the shared secret; docs/share.md gives the formulas. */
#ifndef SETS_SHARE_SECRET_H
#define SETS_SHARE_SECRET_H

#include "base/call.h"

#include <stddef.h>

/* Characters in the public name of a secret, or of a file. */
#define SETS_SHARE_NAME 32

struct sets_mac {
	unsigned char bytes[32];
};

struct sets_secret {
	struct sets_mac tls, files;
	char name[SETS_SHARE_NAME + 1];
};

/* Those that return an int fail only when memory runs out. */

int sets_secret_init(struct sets_secret *secret, const char *text);

/* HMAC-SHA-256 of a label, a NUL, and the SHA-256 of some bytes. */
int sets_mac_derive(const struct sets_mac *key, const char *label, const void *bytes, size_t length,
		    struct sets_mac *mac);

/* A name for a key, which does not give the key away. */
int sets_mac_name(const struct sets_mac *key, char name[SETS_SHARE_NAME + 1]);

/* What the tracker records of a block of the file that has this key. */
int sets_mac_block(const struct sets_mac *key, uint32_t index, const void *bytes, size_t length,
		   struct sets_mac *mac);

bool sets_mac_equal(const struct sets_mac *one, const struct sets_mac *other);

#endif
