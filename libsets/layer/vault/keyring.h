/* The identities that this process can use: those it holds unlocked, and those with no passphrase.
 */
#ifndef SETS_LAYER_VAULT_KEYRING_H
#define SETS_LAYER_VAULT_KEYRING_H

#include "layer/vault/identity.h"

/* Keep a copy of an identity until a sets_wall() time; INT64_MAX for ever. */
int sets_keyring_add(struct sets_call *call, const struct sets_identity *identity, int64_t until);

/* Forget one identity, or all if who is NULL. */
void sets_keyring_drop(const struct sets_halves *who);

/* A number that changes whenever a key is added, is dropped or expires. */
unsigned sets_keyring_generation(void);

/* Copy an unlocked identity, or fail with ENOKEY. */
int sets_keyring_get(struct sets_call *call, const struct sets_halves *who,
		     struct sets_identity *identity);

/* The same for a stored identity, which needs no unlocking if it has no passphrase. */
int sets_keyring_open(struct sets_call *call, const struct sets_key_file *file,
		      struct sets_identity *identity);

/* Call `each`, which must not use the keyring, for all that were ever added; until is 0 if locked.
 */
void sets_keyring_each(void (*each)(const struct sets_public *who, int64_t until, void *arg),
		       void *arg);

#endif
