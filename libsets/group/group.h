/*
 * A group is a store over other stores, its members, which keeps copies of each file on several
 * (docs/groups.md). Nothing stored is ever changed. A write makes copies of the content, and then
 * puts a small head on a majority of the members; a reader asks enough members to meet every
 * majority. A head names the versions that it replaces, so no clock orders them, and two that do
 * not replace one another are a conflict, whose loser gets a name of its own.
 *
 *   format.c   the names of objects, and heads      publish.c  storing a version
 *   members.c  asking members, and their health     store.c    the operations
 *   lookup.c   what the members hold of a name      settle.c   missing copies, conflicts, garbage
 *   verdict.c  which version is the newest          jobs.c     settling in the background
 *   place.c    which members get copies             find.c     the groups of the config file
 *   content.c  checksums, and failing over          memory.c   recent lookups
 *   send.c     putting objects on several members
 */
#ifndef SETS_GROUP_GROUP_H
#define SETS_GROUP_GROUP_H

#include "base/settings.h"
#include "store/store.h"

struct sets_store_group;

/* What a group leaves to its owner. Both may be called from any thread. */
struct sets_group_hooks {
	/* A path is about to need sets_group_settle(), with these flags. A failure stops a write.
	 */
	int (*unsettled)(struct sets_store_group *group, struct sets_call *call, const char *path,
			 unsigned flags);
	/* A version of `path` lost to another, and is now the file `kept`. */
	void (*conflict)(struct sets_store_group *group, const char *path, const char *kept);
};

/* A directory of a store. */
struct sets_root {
	struct sets_store *store;
	const char *path;
};

/*
 * roots has one for each store of the settings, and then one for the journal, which is private to
 * this instance. It takes id, and holds its own references. The result is a struct
 * sets_store_group.
 */
struct sets_store *sets_group_new(struct sets_call *call, char *id, const char *name,
				  const struct sets_group_settings *settings,
				  const struct sets_root *roots,
				  const struct sets_group_hooks *hooks);

/* The store as a group; or NULL if it is something else. */
struct sets_store_group *sets_group_of(struct sets_store *store);
const char *sets_group_name(const struct sets_store_group *group);

/* Forget the lookups that it has made. */
void sets_group_forget(struct sets_store_group *group);

/* A line for each member that is not well. */
void sets_group_status(struct sets_store_group *group, struct sets_buf *text);

enum {
	SETS_GROUP_VERIFY = 1, /* read every copy, and replace those that are damaged */
	/* All below the path too, and forget old removals. At the root, admit new members. */
	SETS_GROUP_TREE = 2,
	SETS_GROUP_JOURNAL = 4, /* only to the hook: the journal will have the only record */
};

/* What settling did and found. Its counters may be raised from several threads. */
struct sets_group_tally {
	_Atomic int64_t files, copied, collected, faults;
	/* Optional: something about a path that the user should know. */
	void (*tell)(struct sets_group_tally *tally, const char *path, const char *text,
		     bool fault);
};

/*
 * Give a name all its copies, keep the losers of its conflicts, and remove what is out of date.
 * It fails if any of that is left to do. What was looked up since call->fresh_after will do.
 */
int sets_group_settle(struct sets_store_group *group, struct sets_call *call, const char *path,
		      unsigned flags, struct sets_group_tally *tally);

/* Wait for each member, even one that has been silent, to answer or fail. */
int sets_group_muster(struct sets_store_group *group, struct sets_call *call);

/* End the requests that nobody is waiting for, in every group, and wait until they have. */
void sets_groups_quiesce(void);

#endif
