/* The operations of a vault's store that change it, as in struct sets_store_ops. */
#ifndef SETS_LAYER_VAULT_CHANGE_H
#define SETS_LAYER_VAULT_CHANGE_H

#include "store/store.h"

int sets_vault_commit(struct sets_store *store, struct sets_call *call, const char *path,
		      const struct sets_change *change, struct sets_stat *st);
int sets_vault_mkdir(struct sets_store *store, struct sets_call *call, const char *path,
		     uint32_t mode);
int sets_vault_remove(struct sets_store *store, struct sets_call *call, const char *path,
		      bool directory);
int sets_vault_rename(struct sets_store *store, struct sets_call *call, const char *from,
		      const char *to, unsigned flags);
int sets_vault_link(struct sets_store *store, struct sets_call *call, const char *from,
		    const char *to);
int sets_vault_symlink(struct sets_store *store, struct sets_call *call, const char *target,
		       const char *path);
int sets_vault_set_attributes(struct sets_store *store, struct sets_call *call, const char *path,
			      const struct sets_attributes *attributes);
int sets_vault_sync(struct sets_store *store, struct sets_call *call, const char *path);

#endif
