/*
 * A space is the store whose paths are whole names (name/name.h): a URL, a name under /sets, or an
 * absolute path. It finds the store that a name starts at, stacks the layers that its cues and
 * archives call for, follows links, and passes the operation on.
 *
 * - A slash after a file, at the end too, enters it as an archive. So does listing a file.
 * - Links resolve within their store or layer, or fail with EXDEV. Only a link in the plain local
 *   file system may lead anywhere, /sets included.
 * - Listings leave out entries that spell a cue, except on an ordinary path.
 * - stat follows a last link only with SETS_STAT_FOLLOW; list, open, commit and sync always do.
 * - rename and link between two stores fail with EXDEV.
 * - A cue applies to the call for this operation; one that is not built fails with ENOTSUP.
 */
#ifndef SETS_LAYER_SPACE_H
#define SETS_LAYER_SPACE_H

#include "layer/layer.h"

/* The error of a space that lacks the store or the layer for a name: ask the daemon instead. */
#define SETS_EDAEMON EREMOTE

/* A new reference to the store at the root of a remote name. */
typedef struct sets_store *sets_origin_fn(struct sets_call *call, const struct sets_name *name);

/* With no origin, it reaches only local files. The table must outlive it. */
struct sets_store *sets_space_new(struct sets_call *call, const struct sets_layer *const *layers,
				  sets_origin_fn *origin);

/* What a name comes to. The file need not exist. */
struct sets_place {
	struct sets_store *store;
	char *path;
	/* Its name under /sets, with links and ".." resolved and its cues kept. That of an
	 * archive's root ends with a slash. */
	char *name;
	/* The same for all names of this file: the store's id, a newline and the path. */
	char *key;
};

#define SETS_FIND_SURELY (1U << 30)

/*
 * Resolve a name, through a last link too if `follow`, and apply its cues to the call. On success
 * the caller frees the place. On a server a last link is noticed only with SETS_FIND_SURELY, which
 * costs a round trip.
 */
int sets_space_find(struct sets_store *space, struct sets_call *call, const char *name,
		    unsigned follow, struct sets_place *place);
void sets_place_free(struct sets_place *place);

/* Drop the stores that the space has kept, so that the next use of each attaches it anew. */
void sets_space_forget(struct sets_store *space);

#endif
