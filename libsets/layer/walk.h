/* Inside a space: resolving a name, and the layers that it keeps attached. */
#ifndef SETS_LAYER_WALK_H
#define SETS_LAYER_WALK_H

#include "base/map.h"
#include "layer/space.h"

struct sets_space {
	struct sets_store store;
	const struct sets_layer *const *layers;
	sets_origin_fn *origin;

	pthread_mutex_t lock;
	pthread_cond_t settled;
	struct sets_map attached;
	uint64_t uses;
};

/*
 * A reference to the layer's store at a path, attached now or earlier. `file` is what stat says of
 * the path, for a layer that is attached to a file.
 */
struct sets_store *sets_space_attach(struct sets_space *space, struct sets_call *call,
				     const struct sets_layer *layer, struct sets_attachment at,
				     const struct sets_stat *file);

enum {
	SETS_WALK_FOLLOW = 1,	/* a last link */
	SETS_WALK_SLASH = 2,	/* a slash at the end enters a file */
	SETS_WALK_INSIDE = 4,	/* as if there were such a slash */
	SETS_WALK_LAST = 8,	/* spend a round trip to see whether the last is a link */
	SETS_WALK_THOROUGH = 16 /* spend one on every component */
};

struct sets_walked {
	struct sets_place place;
	bool slash;    /* the name ends with one */
	bool ordinary; /* a plain local path, where a file may have a cue's name */
	bool guessed;  /* some component on a server was taken to be a plain directory or file */
};

int sets_space_walk(struct sets_space *space, struct sets_call *call, const char *name,
		    unsigned flags, struct sets_walked *walked);

/* The store of /sets (path "") and of /sets/SCHEME (path SCHEME). */
struct sets_store *sets_store_top(void);

#endif
