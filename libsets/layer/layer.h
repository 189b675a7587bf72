/* A layer makes a store out of a directory or a file of another store. */
#ifndef SETS_LAYER_LAYER_H
#define SETS_LAYER_LAYER_H

#include "name/cue.h"
#include "store/store.h"

/* Where a layer is attached. */
struct sets_attachment {
	struct sets_store *lower;
	const char *path;  /* in lower, with no links in it */
	const char *value; /* what follows the cue's =, or NULL */
	const char *id;	   /* for the new store: the same for the same attachment */
	const char *name;  /* the path's name under /sets, as in struct sets_place */
};

struct sets_layer {
	/* The cue that enters it; or SETS_CUE_NONE for one entered by a slash after a file. */
	enum sets_cue cue;
	/*
	 * For the latter: whether a name's suffix suggests such a file, which saves asking a server
	 * for a path through it.
	 */
	bool (*suggests)(struct sets_span name);
	/*
	 * The store, holding its own reference to lower and with lower's `remote` and at least its
	 * `secret`; or NULL, with ENOTDIR if the file is not this layer's kind. A space keeps it
	 * for later calls, of any asker, so it holds on to nothing of this call. One attached to a
	 * file is replaced when the file's version changes; one attached to a directory must itself
	 * notice changes below it.
	 */
	struct sets_store *(*attach)(struct sets_call *call, const struct sets_attachment *at);
};

extern const struct sets_layer sets_layer_archive;
extern const struct sets_layer sets_layer_compress;
extern const struct sets_layer sets_layer_vault;

/* Tables that end with NULL: the layers that the tools run in process, and all of them. */
extern const struct sets_layer *const sets_light_layers[];
extern const struct sets_layer *const sets_all_layers[];

#endif
