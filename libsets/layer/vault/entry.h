/* Entries: heads that a writer signed for their slot, and that are no older than what was seen. */
#ifndef SETS_LAYER_VAULT_ENTRY_H
#define SETS_LAYER_VAULT_ENTRY_H

#include "layer/vault/vault.h"

/* What a slot holds. Its head has the slot and the name even if nothing exists there. */
struct sets_dentry {
	struct sets_head head;
	bool exists;
	bool stored;	 /* there is a file, though it may be damaged or left by a rename */
	bool authentic;	 /* a writer signed the head, even if it is refused */
	bool concurrent; /* see SETS_CONCURRENT */
	bool accepted;	 /* by this load, and only because visit->accept */
	int64_t born;	 /* when we made it, if it has not been synced since; else 0 */
	int64_t since;	 /* when we wrote it or first saw it */
	int64_t stored_size, stored_mtime;
	char version[SETS_VERSION_MAX]; /* the stored file's */
	/*
	 * A head that lost a conflict is stored beside the slot that it was signed for. It stands
	 * in the empty slot of a made-up name, and moves there when it is changed.
	 */
	struct sets_loss {
		uint8_t tag[SETS_ID];
		char suffix[SETS_LOST_TEXT]; /* empty for any other head */
	} loss;
};

/* Flags of resolve. */
enum {
	SETS_MUST_EXIST = 1,
	SETS_READING = 2,   /* directories on the way that were checked a moment ago will do */
	SETS_TYPE_ONLY = 4, /* and so will the last */
};

/* Returns name. */
const char *sets_dentry_stored(const struct sets_dentry *entry, char name[SETS_STORED_MAX]);

/*
 * Load the entry in a slot, and what follows its head unless body is NULL. An empty slot is no
 * failure. Damage is EIO.
 */
int sets_dentry_load(struct sets_visit *visit, const struct sets_slot *slot,
		     struct sets_dentry *entry, struct sets_buf *body);
/* Load anew what `was` is, which may be `entry` itself. */
int sets_dentry_reload(struct sets_visit *visit, const struct sets_dentry *was,
		       struct sets_dentry *entry, struct sets_buf *body);
int sets_dentry_root(struct sets_visit *visit, struct sets_dentry *entry);
int sets_dentry_find(struct sets_visit *visit, const struct sets_node *dir, const char *name,
		     struct sets_dentry *entry, struct sets_buf *body);
int sets_dentry_resolve(struct sets_visit *visit, const char *path, unsigned flags,
			struct sets_dentry *entry, struct sets_buf *body);

/* If the entry is an alias, replace it by the nameless one that it stands for. */
int sets_dentry_follow(struct sets_visit *visit, struct sets_dentry *entry, struct sets_buf *body);

/*
 * Takes each stored entry of a directory, on the caller's thread. If it could not be loaded,
 * `failure` says why, and unless it is authentic it has a made-up name that fails in the same way.
 */
typedef int sets_listed_fn(struct sets_visit *visit, struct sets_dentry *entry,
			   const struct sets_call *failure, void *arg);
int sets_dentry_list(struct sets_visit *visit, const struct sets_node *dir, sets_listed_fn *each,
		     void *arg);

/*
 * Sign and store an entry whose node was changed or set since it was loaded, and update it. move
 * may be NULL. It fails with visit->raced if the slot has changed meanwhile.
 */
int sets_dentry_put(struct sets_visit *visit, struct sets_dentry *entry,
		    const struct sets_buf *body, const struct sets_move *move, bool durable);
int sets_dentry_drop(struct sets_visit *visit, const struct sets_dentry *entry);

/* Forget that a slot's entry was there, but not which versions are old. */
int sets_dentry_forget(struct sets_visit *visit, const struct sets_slot *slot);

/* Clear entry->born. */
int sets_dentry_synced(struct sets_visit *visit, struct sets_dentry *entry);

/* A node with a new inode number; a directory gets an id, and the current epoch for its names. */
int sets_node_init(struct sets_visit *visit, struct sets_node *node, uint32_t mode);

/* What stat says of a node. */
void sets_node_stat(const struct sets_node *node, struct sets_stat *st);

/*
 * An entry's time. A directory's head is not rewritten when what is in it changes, lest every merge
 * conflict; so a local one that has changed since we saw the head takes its folder's time.
 */
int64_t sets_dentry_mtime(struct sets_visit *visit, const struct sets_dentry *entry);

/* For entry.c and lookup.c. `listed` is the stored file's stat, if that is known. */
int sets_dentry_fetch(struct sets_visit *visit, const struct sets_slot *slot,
		      const struct sets_stat *listed, bool recent, struct sets_dentry *entry,
		      struct sets_buf *body);
int sets_dentry_fetch_lost(struct sets_visit *visit, const uint8_t folder[SETS_ID],
			   struct sets_loss loss, struct sets_dentry *entry, struct sets_buf *body);
bool sets_dentry_is_cached(struct sets_visit *visit, const struct sets_slot *slot);

#endif
