/*
 * An archive's members as a tree, the one that unpacking it would leave: of two members with one
 * name the later wins, and directories that are only implied exist. Once filled it does not change.
 */
#ifndef SETS_CODEC_CATALOG_H
#define SETS_CODEC_CATALOG_H

#include "base/map.h"
#include "codec/format.h"

#include <sys/queue.h>

/* The memory that one catalog may take: about two million members. */
#define SETS_CATALOG_MAX (512 << 20)

struct sets_inode {
	struct sets_member member;
	uint32_t number, links;
	const char *path;   /* its first name */
	const char *target; /* of a symbolic link; NULL in a zip, where that is its content */
	STAILQ_ENTRY(sets_inode) next; /* in stored order */
};

/* A name. One that is both a file and the parent of others is a directory that opens as the file.
 */
struct sets_node {
	struct sets_inode *inode; /* NULL for an implied directory */
	uint32_t number;
	const char *name; /* the last component of path */
	STAILQ_HEAD(, sets_node) children;
	STAILQ_ENTRY(sets_node) sibling;
	char path[];
};

struct sets_catalog {
	struct sets_map nodes; /* by path */
	STAILQ_HEAD(, sets_inode) inodes;
	uint32_t numbers;
	size_t bytes;
	struct sets_buf record; /* what was added, for sets_catalog_replay() */
	bool recording;
};

/* A catalog with only a root. Free it even if this fails. */
int sets_catalog_init(struct sets_catalog *catalog, struct sets_call *call);
void sets_catalog_free(struct sets_catalog *catalog);

int sets_catalog_add(struct sets_catalog *catalog, struct sets_call *call,
		     const struct sets_entry *entry);

/* Add what another catalog recorded. */
int sets_catalog_replay(struct sets_catalog *catalog, struct sets_call *call,
			const struct sets_buf *record);

bool sets_node_is_directory(const struct sets_node *node);

#endif
