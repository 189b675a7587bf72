/*
 * An open vault. docs/vault-format.md describes what is stored; the parts are
 *
 *   depot     the untrusted directory          group, version   members and epoch keys
 *   ledger    what this user has seen          head, segment    the stored forms of an entry
 *   entry     heads that can be trusted        reader, writer   a file's content
 *   layer     the store's reads                change           its writes
 *   admin     changes of membership            survey, rekey    work on every entry
 *
 * Every operation is a visit, which sees one view: the group and its keys as they were at the
 * start.
 */
#ifndef SETS_LAYER_VAULT_VAULT_H
#define SETS_LAYER_VAULT_VAULT_H

#include "base/map.h"
#include "layer/vault/ledger.h"

#include <sys/queue.h>

#define SETS_NAME_LOCKS 64
#define SETS_CACHED_MAX 32768
#define SETS_MOMENT SETS_MS /* long enough for a name to be resolved, a component at a time */
#define SETS_FINGERPRINT_MAX (2 * SETS_ID_TEXT)

struct sets_view {
	atomic_uint references;
	uint64_t mark;	     /* of the group's listing */
	unsigned generation; /* of the keyring */
	uint8_t id[SETS_ID];
	uint64_t replica;
	struct sets_group group;
	enum sets_role role; /* of `me`; it and the epochs are empty if no key was asked for */
	struct sets_identity me;
	struct sets_epochs epochs;
	pthread_mutex_t lock;
	struct sets_map entries;      /* the heads verified under this group, by stored name */
	struct sets_map slots;	      /* those of the names that were looked up */
	struct sets_buf table;	      /* the last list of segments that was read or written, */
	uint8_t table_hash[SETS_KEY]; /* since one commit needs it several times */
};

/* How a command gets a key that has a passphrase. */
typedef int sets_unlock_fn(struct sets_call *call, const struct sets_key_file *file,
			   struct sets_identity *identity);

struct sets_vault {
	struct sets_store store;
	struct sets_depot depot;
	char *place;
	struct sets_ledger *ledger;
	sets_unlock_fn *unlock; /* NULL in the daemon, which uses the keyring */

	pthread_mutex_t lock; /* of all down to the readers */
	struct sets_view *view;
	char group_version[SETS_VERSION_MAX];
	int64_t listed, checked; /* when the group was last listed, and its directory looked at */
	LIST_HEAD(, sets_reader) readers;
	pthread_mutex_t loading;

	/* Changes take these in this order. Between processes, the store's conditions decide. */
	pthread_rwlock_t tree; /* alone, to move or remove a directory */
	pthread_mutex_t names[SETS_NAME_LOCKS];
	pthread_mutex_t nameless;
};

struct sets_visit {
	struct sets_vault *vault;
	struct sets_view *view;
	struct sets_call *call;
	bool accept; /* take older and concurrent versions as meant */
	bool raced;  /* the last failure was that another writer came first */
};

extern const struct sets_store_ops sets_vault_ops;

/* If set, told of each concurrent version as it is first seen. */
extern void (*sets_vault_on_concurrent)(const char *place, const char *stored);

/*
 * The vault in a directory of a store, whose name under /sets is `name`. It must have been pinned
 * there, unless `pinning`. Release vault->store to close it.
 */
struct sets_vault *sets_vault_open(struct sets_call *call, struct sets_store *lower,
				   const char *path, const char *name, const char *id,
				   bool pinning);

/*
 * Begin a visit with a key of at least this role; for SETS_REVOKED, with no key. Roles above
 * SETS_READER are refused while the group is forked, unless `forked`.
 */
int sets_vault_enter(struct sets_visit *visit, struct sets_vault *vault, struct sets_call *call,
		     enum sets_role role, bool forked);
void sets_vault_leave(struct sets_visit *visit);

struct sets_view *sets_view_hold(struct sets_view *view);
void sets_view_release(struct sets_view *view); /* takes NULL */

/* The same visit, for another thread's call. */
struct sets_visit sets_visit_with(const struct sets_visit *visit, struct sets_call *call);

#endif
