/* Making a vault, pinning it, and changing who belongs to it. */
#ifndef SETS_LAYER_VAULT_ADMIN_H
#define SETS_LAYER_VAULT_ADMIN_H

#include "layer/vault/survey.h"

/* Store and pin a first group, of which `admin` is a key in the keyring, and an empty root. */
int sets_vault_create(struct sets_vault *vault, struct sets_call *call,
		      const struct sets_identity *admin, const struct sets_roster *roster);

/*
 * The vault's id and, if its epoch is not the first, the id of the version that began that, so that
 * a newcomer cannot be shown the group as it was before a revocation. Returns text.
 */
const char *sets_vault_fingerprint(const struct sets_view *view, char text[SETS_FINGERPRINT_MAX]);

/* Pin the stored vault, if it is the one that the fingerprint names. */
int sets_vault_join(struct sets_vault *vault, struct sets_call *call, const char *fingerprint);

/* Unpin the versions of the group that are gone. Returns how many. */
int sets_vault_accept_group(struct sets_vault *vault, struct sets_call *call);

/* Store the group's next version, as an admin. The visit moves on to it. */
int sets_vault_publish(struct sets_visit *visit, const struct sets_roster *roster, bool new_epoch);

/*
 * Make `roster` the group. What was signed by those who may no longer write is first signed anew,
 * and told to survey->note; and a revocation begins an epoch. The survey's visit is an admin's, and
 * its troubles do not stop the change.
 */
int sets_vault_regroup(struct sets_survey *survey, const struct sets_roster *roster);

/* End a fork with the roster in force, and a new epoch. */
int sets_vault_merge(struct sets_visit *visit);

/* Begin an epoch, and encrypt every name and all content under it. */
int sets_vault_rekey(struct sets_survey *survey);

#endif
