/* sets cp: cp.c reads the command line and gives each member its place; cp_copy.c puts it there. */
#ifndef SETS_BIN_CP_H
#define SETS_BIN_CP_H

#include "common/tool.h"
#include "store/store.h"

struct sets_cp {
	bool recursive, no_clobber, preserve, verbose;
	bool dereference;     /* links among the operands stand for their targets */
	bool dereference_all; /* and so do those below them */
	bool flat;	     /* the set walks the trees, so that a queue can deal out their files */
	bool through_daemon; /* the store is a session, rather than a space */
	struct sets_store *store;
	char *root;	       /* DEST as a whole name */
	const char *shown;     /* DEST as it was typed, without credentials */
	struct sets_call call; /* each copy takes a copy of it */
};

/*
 * Copy a member, now or soon, to a literal path below the root, or for "" to the root itself. It
 * takes the member. If `shallow`, what a directory holds will come by itself.
 */
void sets_cp_add(const struct sets_cp *cp, struct sets_member *member, const char *path,
		 bool shallow);

/* Wait for every copy. False if any failed, which has been reported. */
bool sets_cp_finish(const struct sets_cp *cp);

#endif
