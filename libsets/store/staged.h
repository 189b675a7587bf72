/*
 * Writing to a server that can rename. A file is sent under a temporary name beside its own, and
 * then renamed, so that nobody sees half of it.
 */
#ifndef SETS_STORE_STAGED_H
#define SETS_STORE_STAGED_H

#include "store/rules.h"

/* A flag of list, between such a store and this file: show the temporary names too. */
#define SETS_LIST_STAGED 0x10000U

struct sets_stager {
	/* Write the new file `temporary`, which will become path, and fill st. */
	int (*put)(struct sets_store *store, struct sets_call *call, const char *temporary,
		   const char *path, const struct sets_change *change, struct sets_stat *st);
	/* With `replace`, `to` may be a file; a server that cannot replace one gives EEXIST. */
	int (*move)(struct sets_store *store, struct sets_call *call, const char *from,
		    const char *to, bool directory, bool replace);
	/* A file, or a directory that is empty. */
	int (*erase)(struct sets_store *store, struct sets_call *call, const char *path,
		     bool directory);
};

/* Such a store starts with this. */
struct sets_staged {
	struct sets_store store;
	const struct sets_stager *stager;
};

/* Its operations. */
int sets_staged_commit(struct sets_store *store, struct sets_call *call, const char *path,
		       const struct sets_change *change, struct sets_stat *st);
int sets_staged_remove(struct sets_store *store, struct sets_call *call, const char *path,
		       bool directory);
int sets_staged_rename(struct sets_store *store, struct sets_call *call, const char *from,
		       const char *to, unsigned flags);

/* A new string: the path of an unused name with this prefix, beside `path`; or NULL. */
char *sets_staged_name(struct sets_call *call, const char *path, const char *prefix);

/* Whether a listing with these flags leaves the name out. */
bool sets_staged_hides(const char *name, unsigned flags);

#endif
