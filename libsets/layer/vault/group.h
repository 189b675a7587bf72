/* Who belongs to a vault: a history of signed versions, one stored file each. */
#ifndef SETS_LAYER_VAULT_GROUP_H
#define SETS_LAYER_VAULT_GROUP_H

#include "layer/vault/identity.h"
#include "layer/vault/depot.h"

#define SETS_BRANCHES_MAX 32
#define SETS_MEMBERS_MAX 2000 /* revoked ones included */
#define SETS_VERSIONS_MAX 10000

/* Each may do all that the one before may. These numbers are stored. */
enum sets_role {
	SETS_REVOKED,
	SETS_READER,
	SETS_WRITER,
	SETS_ADMIN,
	SETS_ROLES
};

extern const char *const sets_role_names[SETS_ROLES];

struct sets_participant {
	struct sets_public who;
	enum sets_role role;
	const uint8_t *wrapped; /* the epoch's key, within the version that it was read from */
};

/* Sorted by keys. A zeroed one is empty. */
struct sets_roster {
	struct sets_participant *members;
	size_t count;
};

struct sets_participant *sets_roster_find(const struct sets_roster *roster,
					  const struct sets_halves *keys);
/* The one of highest role with this Ed25519 key, or NULL. */
const struct sets_participant *sets_roster_signer(const struct sets_roster *roster,
						  const uint8_t signer[SETS_KEY]);
enum sets_role sets_roster_signer_role(const struct sets_roster *roster,
				       const uint8_t signer[SETS_KEY]);
/* Add someone, or change their name and role. */
int sets_roster_set(struct sets_roster *roster, struct sets_call *call,
		    const struct sets_public *who, enum sets_role role);
/* The same, for each of another roster's. */
int sets_roster_copy(struct sets_roster *roster, struct sets_call *call,
		     const struct sets_roster *from);

struct sets_epoch {
	uint8_t id[SETS_ID];
	uint32_t number;
	uint8_t key[SETS_KEY];
};

/* The first is the current one. A zeroed one is empty. */
struct sets_epochs {
	struct sets_epoch *all;
	size_t count;
};

const struct sets_epoch *sets_epochs_find(const struct sets_epochs *epochs,
					  const uint8_t id[SETS_ID]);
/* Append one, unless it is there. */
int sets_epochs_add(struct sets_epochs *epochs, struct sets_call *call,
		    const struct sets_epoch *epoch);
/* Append a new one, with a random key, numbered after all of `earlier`. */
int sets_epochs_begin(struct sets_epochs *epochs, struct sets_call *call,
		      const struct sets_epochs *earlier);
void sets_epochs_free(struct sets_epochs *epochs);

struct sets_version {
	char file[SETS_STORED_MAX];
	struct sets_buf bytes; /* which the pointers below are into */
	uint8_t hash[SETS_KEY];
	uint32_t number;
	size_t parent_count;
	const uint8_t *parent_hashes;
	size_t parents[SETS_BRANCHES_MAX]; /* indexes in the group */
	const uint8_t *signer, *sender, *epoch_id;
	uint32_t epoch_number;
	size_t older_count;
	const uint8_t *older;
	struct sets_roster roster;
};

/* Fill in a version from its bytes, and check its signature but not its signer's right. */
int sets_version_parse(struct sets_version *version, struct sets_call *call);
void sets_version_free(struct sets_version *version);

/* Add the epochs that a version holds for a member of it. */
int sets_version_unlock(const struct sets_version *version, struct sets_call *call,
			const struct sets_identity *member, struct sets_epochs *epochs);

struct sets_group {
	struct sets_version *versions; /* each after its parents, so the first is the vault's id */
	size_t count;
	size_t tips[SETS_BRANCHES_MAX]; /* those with no child: more than one is a fork */
	size_t tip_count;
	struct sets_roster roster; /* in force: the tips, combined */
};

/* Sign the version that follows all of a group's tips, or the first if the group is empty. */
int sets_version_make(struct sets_version *version, struct sets_call *call,
		      const struct sets_group *group, const struct sets_identity *signer,
		      const struct sets_roster *roster, const struct sets_epochs *epochs);

/* The names of the stored versions, and a number that changes when one of them does. */
struct sets_group_listing {
	struct sets_buf names; /* SETS_STORED_MAX bytes each */
	uint64_t mark;
};

int sets_group_list(const struct sets_depot *depot, struct sets_call *call,
		    struct sets_group_listing *listing);

/* Read and check the history of the vault with this id. Free the group after a failure too. */
int sets_group_load(struct sets_group *group, struct sets_call *call,
		    const struct sets_depot *depot, const struct sets_group_listing *listing,
		    const uint8_t id[SETS_ID]);
void sets_group_free(struct sets_group *group);

/* The name of a member or former member; "?" for anyone else. */
const char *sets_signer_name(const struct sets_group *group, const uint8_t signer[SETS_KEY]);

/* The version whose hash starts with an id, or NULL. */
const struct sets_version *sets_group_find(const struct sets_group *group,
					   const uint8_t id[SETS_ID]);

#endif
