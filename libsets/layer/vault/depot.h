/*
 * The directory that a vault is stored in. Names here are stored names, relative to it. Nothing on
 * it is trusted, so a stored file of the wrong type is damage (EIO), never a link to follow.
 */
#ifndef SETS_LAYER_VAULT_DEPOT_H
#define SETS_LAYER_VAULT_DEPOT_H

#include "layer/vault/crypto.h"
#include "store/store.h"

#define SETS_GROUP_AREA "group"
#define SETS_TREE_AREA "tree"
#define SETS_DATA_AREA "data"
#define SETS_MARKER ".Vault"
#define SETS_STORED_MAX 96
/* What a group of stores appends to the name of a version that lost: this, and 8 digits. */
#define SETS_LOST ".conflict-"
#define SETS_LOST_TEXT (sizeof(SETS_LOST) + 8)

struct sets_depot {
	struct sets_store *lower;
	char *path;
	uint32_t mode; /* the directory's permissions, which what is stored in it inherits */
	/* It is in a group of stores, where two writers of one file may both succeed. */
	bool replicated;
};

int sets_depot_init(struct sets_depot *depot, struct sets_call *call, struct sets_store *lower,
		    const char *path);
void sets_depot_free(struct sets_depot *depot);

/* AREA/FOLDER/FILE, or AREA/FOLDER if file is NULL. Returns name. */
const char *sets_stored_name(const char *area, const uint8_t folder[SETS_ID],
			     const uint8_t file[SETS_ID], char name[SETS_STORED_MAX]);

/* Add a stored name to the call's cause, and return -1. */
int sets_blame(struct sets_call *call, const char *name);

/* How many operations are worth having under way at once. */
unsigned sets_depot_width(const struct sets_depot *depot);

/* Fail unless every folder above the name is a real directory; ENOENT if one is missing. */
int sets_depot_check(const struct sets_depot *depot, struct sets_call *call, const char *name);

int sets_depot_stat(const struct sets_depot *depot, struct sets_call *call, const char *name,
		    struct sets_stat *st);
int sets_depot_open(const struct sets_depot *depot, struct sets_call *call, const char *name,
		    unsigned flags, struct sets_file **file);

/* A missing folder is empty, since git and S3 keep no empty ones. */
int sets_depot_list(const struct sets_depot *depot, struct sets_call *call, const char *folder,
		    sets_entry_fn *each, void *arg);

struct sets_listed {
	uint8_t id[SETS_ID];
	char lost[SETS_LOST_TEXT]; /* what follows the id, if it lost a conflict */
	struct sets_stat stat;
};

/* Append a struct sets_listed for each entry that an id names. */
int sets_depot_list_ids(const struct sets_depot *depot, struct sets_call *call, const char *folder,
			struct sets_buf *listed);

/* The same, and also for each that lost a conflict. */
int sets_depot_list_heads(const struct sets_depot *depot, struct sets_call *call,
			  const char *folder, struct sets_buf *listed);

/* Make the folders above a name. */
int sets_depot_prepare(const struct sets_depot *depot, struct sets_call *call, const char *name);

/* Commit bytes under the conditions in `how`, making the folders that are missing. */
int sets_depot_write(const struct sets_depot *depot, struct sets_call *call, const char *name,
		     const struct sets_buf *bytes, struct sets_change how, struct sets_stat *st);

/* These two succeed if there is no such file. */
int sets_depot_remove(const struct sets_depot *depot, struct sets_call *call, const char *name,
		      bool folder);
int sets_depot_sync(const struct sets_depot *depot, struct sets_call *call, const char *name);

int sets_depot_may_write(const struct sets_depot *depot, struct sets_call *call);

/* Put the file named .Vault there, unless it is. Fails if something else has that name. */
int sets_depot_mark(const struct sets_depot *depot, struct sets_call *call);

#endif
