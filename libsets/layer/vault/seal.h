/*
 * A few bytes that must go to this user's disk, and must not be readable there: the key and the
 * name of a write to a vault that could not be delivered.
 */
#ifndef SETS_LAYER_VAULT_SEAL_H
#define SETS_LAYER_VAULT_SEAL_H

#include "base/buf.h"
#include "base/call.h"

/*
 * Append the bytes to out, encrypted for the identities that this process has unlocked, even if
 * they are locked again; or, if there are none, for those that have no passphrase.
 */
int sets_seal(struct sets_call *call, const void *bytes, size_t length, struct sets_buf *out);

/* Append what was sealed. ENOKEY until one of its identities is unlocked. */
int sets_unseal(struct sets_call *call, const void *bytes, size_t length, struct sets_buf *out);

#endif
