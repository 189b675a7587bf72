/*
 * What this user knows of the vault at one place: which vault it is, and the newest of each thing
 * in it that they have seen. It is an SQLite database among the instance's data, shared by threads
 * and processes, and holds nothing but what the storage does.
 */
#ifndef SETS_LAYER_VAULT_LEDGER_H
#define SETS_LAYER_VAULT_LEDGER_H

#include "layer/vault/head.h"

struct sets_ledger;

/* These numbers are stored. */
enum sets_standing {
	SETS_PRESENT,
	SETS_CONCURRENT, /* it replaced a version that its writer had not seen */
	SETS_REMOVING,	 /* by us: it may or may not still be there */
	SETS_REMOVED,
};

struct sets_seen {
	int64_t serial; /* 0 if nothing was seen in this slot */
	enum sets_standing standing;
	struct sets_vector ceiling;	  /* covers every version seen there */
	int64_t born, since, stored_size; /* of the last, as in struct sets_dentry */
	size_t length;
	uint8_t head[SETS_HEAD_MAX]; /* the last, as stored; its signature has been checked */
};

/* NULL with ENOENT if nothing was ever pinned at the place, unless `create`. */
struct sets_ledger *sets_ledger_open(struct sets_call *call, const char *place, bool create);
void sets_ledger_close(struct sets_ledger *ledger); /* takes NULL */

/* Pin a vault. All that was known of another one is forgotten. */
int sets_ledger_pin(struct sets_ledger *ledger, struct sets_call *call, const uint8_t id[SETS_ID]);

/* The pinned vault (ENOENT if none), our number in its vectors, and the ids of its pinned versions.
 */
int sets_ledger_pinned(struct sets_ledger *ledger, struct sets_call *call, uint8_t id[SETS_ID],
		       uint64_t *replica, struct sets_buf *versions);
int sets_ledger_pin_version(struct sets_ledger *ledger, struct sets_call *call,
			    const uint8_t id[SETS_ID], bool pinned);

int sets_ledger_get(struct sets_ledger *ledger, struct sets_call *call,
		    const struct sets_slot *slot, struct sets_seen *seen);

/*
 * Record what was seen, unless `racing` and the row has changed since it was got. A failure is not
 * reported: a full home directory must not make a vault unreadable, nor undo a stored write.
 */
void sets_ledger_put(struct sets_ledger *ledger, const struct sets_slot *slot,
		     const struct sets_seen *seen, bool racing);

/* Append the tags in a folder whose standing is present or concurrent. */
int sets_ledger_tags(struct sets_ledger *ledger, struct sets_call *call,
		     const uint8_t folder[SETS_ID], struct sets_buf *tags);

/*
 * Begin or end one transaction for many gets and puts, which keeps other processes from putting
 * meanwhile. Anyone may end it early, as one must whose put has to outlast a crash.
 */
void sets_ledger_gather(struct sets_ledger *ledger, bool gathering);

#endif
