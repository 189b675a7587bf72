/*
 * One compressed file of a store, under its real name:
 *
 *   stored.c    opening it, its size, and commits in the formats of other programs
 *   writer.c    commits in the layouts: which frames a change touches
 *   packer.c    making frames
 *   splice.c    handing the result to the store
 *
 * A NULL codec stands for a file that is not compressed.
 */
#ifndef SETS_LAYER_COMPRESS_STORED_H
#define SETS_LAYER_COMPRESS_STORED_H

#include "codec/codec.h"
#include "layer/compress/index.h"

struct sets_stored {
	struct sets_store *store;
	const char *path;
	const struct sets_codec *codec; /* that its name's suffix says */
};

/* Its content. The size is SETS_NO_SIZE if finding it would take a pass. */
int sets_stored_open(const struct sets_stored *stored, struct sets_call *call, unsigned flags,
		     struct sets_file **file);

/* Turn its stat into its content's. One that cannot be read is left with SETS_NO_SIZE. */
int sets_stored_stat(const struct sets_stored *stored, struct sets_call *call, unsigned flags,
		     struct sets_stat *st);

/* Set *shape to the file's, and return true, if it is in one of the layouts. */
bool sets_stored_shape(const struct sets_stored *stored, struct sets_call *call,
		       struct sets_shape *shape);

/* As a store's commit. zstd gets this shape, unless it is patched and has one already. */
int sets_stored_commit(const struct sets_stored *stored, struct sets_call *call,
		       struct sets_shape shape, const struct sets_change *change,
		       struct sets_stat *st);

/* For stored.c: a commit in index's shape. If `old` is not NULL, a patch of that, which has it. */
int sets_layout_commit(const struct sets_stored *stored, struct sets_call *call,
		       struct sets_file *old, struct sets_index *index,
		       const struct sets_change *change, struct sets_stat *st);

#endif
