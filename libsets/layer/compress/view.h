/* The compress layer: names.c says which stored file a name is, and view.c works on them. */
#ifndef SETS_LAYER_COMPRESS_VIEW_H
#define SETS_LAYER_COMPRESS_VIEW_H

#include "layer/compress/stored.h"

#include <limits.h>

/* How a file is stored. */
struct sets_form {
	const struct sets_codec *codec;
	struct sets_shape shape;
};

struct sets_view {
	struct sets_store store;
	struct sets_store *lower;
	char *root;
	struct sets_shape shape;

	/* Editors rename x to x~ and then create x, which should be stored as it was. */
	pthread_mutex_t lock;
	struct {
		uint64_t name; /* its hash */
		int64_t until;
		struct sets_form form;
	} backed_up[16];
};

/* A name of the view, and what is stored for it. It cannot be copied. */
struct sets_found {
	struct sets_stored stored;
	bool exists;
	struct sets_stat st; /* as the lower store gives it */
	size_t bare;	     /* the length of the path without a codec's suffix */
	unsigned taken;	     /* the stored names that other entries have; see sets_found_as() */
	char path[PATH_MAX];
};

/* It is no failure that nothing has the name. flags are those of stat. */
int sets_view_find(struct sets_view *view, struct sets_call *call, const char *path, unsigned flags,
		   struct sets_found *found);

/*
 * Turn to where an entry of this name would be stored with this codec. False if that is another
 * entry's place, or a regular file there would appear under another name.
 */
bool sets_found_as(struct sets_found *found, const struct sets_codec *codec, bool regular);

int sets_view_list(struct sets_store *store, struct sets_call *call, const char *path,
		   const char *prefix, unsigned flags, sets_entry_fn *each, void *arg);

#endif
