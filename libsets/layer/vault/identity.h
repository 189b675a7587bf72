/* Identities: their files, the line that introduces one, and what their secrets can do. */
#ifndef SETS_LAYER_VAULT_IDENTITY_H
#define SETS_LAYER_VAULT_IDENTITY_H

#include "layer/vault/crypto.h"

#include <openssl/types.h>

#define SETS_KEY_NAME_MAX 64
#define SETS_SECRET (2 * SETS_KEY) /* the Ed25519 seed, then the X25519 key */

/* Who someone is. Two are the same person if all their bytes are equal. */
struct sets_halves {
	uint8_t sign[SETS_KEY]; /* Ed25519 */
	uint8_t box[SETS_KEY];	/* X25519 */
};

struct sets_public {
	struct sets_halves keys;
	char name[SETS_KEY_NAME_MAX + 1];
};

/* These numbers are part of the daemon's protocol. */
enum sets_use {
	SETS_USE_SIGN,	/* a digest gives a signature */
	SETS_USE_AGREE, /* another's X25519 key gives a shared secret, in the first half of out */
};

struct sets_identity {
	struct sets_public who;
	int (*use)(const struct sets_identity *self, struct sets_call *call, enum sets_use use,
		   const uint8_t in[SETS_KEY], uint8_t out[SETS_SIGNATURE]);
	EVP_PKEY *sign, *box; /* NULL if another process holds them */
};

/* Make an identity with no name. From now on this process dumps no core. */
int sets_identity_from(struct sets_identity *identity, struct sets_call *call,
		       const uint8_t secret[SETS_SECRET]);
/* One with a new random secret, for wrapping keys. */
int sets_identity_ephemeral(struct sets_identity *identity, struct sets_call *call);
struct sets_identity sets_identity_copy(const struct sets_identity *identity);
void sets_identity_free(struct sets_identity *identity); /* takes a zeroed one */

/* Encrypt a key for a recipient, who needs the sender's X25519 key to get it back. */
int sets_wrap(const struct sets_identity *sender, struct sets_call *call,
	      const struct sets_halves *recipient, const uint8_t key[SETS_KEY],
	      uint8_t wrapped[SETS_WRAPPED]);
int sets_unwrap(const struct sets_identity *recipient, struct sets_call *call,
		const uint8_t sender[SETS_KEY], const uint8_t wrapped[SETS_WRAPPED],
		uint8_t key[SETS_KEY]);

/* Whether it can name a key: it becomes a file's name, a word of a line, and terminal output. */
bool sets_key_name_is_valid(const char *name);

/* Add the one line that `sets key show` prints. */
void sets_public_line(const struct sets_public *who, struct sets_buf *line);
/* Parse a file that holds such a line, as editors and mail leave it. */
int sets_public_parse(struct sets_call *call, const char *text, size_t length,
		      struct sets_public *who);

/* An identity as it is stored. */
struct sets_key_file {
	struct sets_public who;
	unsigned cost; /* scrypt's N is 2^cost; 0 if there is no passphrase */
	uint8_t salt[SETS_ID];
	uint8_t sealed[SETS_SECRET + SETS_TAG];
};

/* Every identity of this instance, by name. Free them with sets_key_files_free(). */
int sets_key_files(struct sets_call *call, struct sets_key_file **files, size_t *count);
void sets_key_files_free(struct sets_key_file *files, size_t count);

/* passphrase is NULL for none. A wrong one is EKEYREJECTED. */
int sets_key_file_secret(const struct sets_key_file *file, struct sets_call *call,
			 const char *passphrase, uint8_t secret[SETS_SECRET]);
int sets_key_file_open(const struct sets_key_file *file, struct sets_call *call,
		       const char *passphrase, struct sets_identity *identity);

/* Store an identity durably. Unless `replace`, a name that is taken is EEXIST. */
int sets_key_file_write(struct sets_call *call, const char *name, const uint8_t secret[SETS_SECRET],
			const char *passphrase, bool replace);

#endif
