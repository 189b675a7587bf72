/* A file system's rules, for servers whose own operations are looser or say less. */
#ifndef SETS_STORE_RULES_H
#define SETS_STORE_RULES_H

#include "store/remote.h"

/* 1 if the path exists, 0 if not, or -1. */
int sets_rule_exists(struct sets_store *store, struct sets_call *call, const char *path,
		     struct sets_stat *st);

/* Each fails as the system call would, and changes nothing. */

/* Returns whether the file exists, or -1. */
int sets_rule_commit(struct sets_store *store, struct sets_call *call, const char *path,
		     const struct sets_change *change);
int sets_rule_remove(struct sets_store *store, struct sets_call *call, const char *path,
		     bool directory);
/* For a path that does not exist. */
int sets_rule_create(struct sets_store *store, struct sets_call *call, const char *path);
/* Returns whether `to` exists, or -1. `moved` gets the stat of `from`. */
int sets_rule_rename(struct sets_store *store, struct sets_call *call, const char *from,
		     const char *to, unsigned flags, struct sets_stat *moved);

/* After a failure to create path: put EEXIST, ENOENT or ENOTDIR in its place, if one fits. */
int sets_rule_explain(struct sets_store *store, struct sets_call *call, const char *path);

/* The directory that holds path, as a new string; or NULL. */
char *sets_rule_parent(struct sets_call *call, const char *path);

/* A copy of a call for tidying up, which goes on though the call was stopped. */
struct sets_call sets_rule_tidying(const struct sets_call *call);

/* The version of a file whose time is known in whole seconds, by a clock that is not ours. */
void sets_rule_version(struct sets_stat *st);

#endif
