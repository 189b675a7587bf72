/* A new version of a stored file, made of the old one's start, some edits to that, and a stream. */
#ifndef SETS_LAYER_COMPRESS_SPLICE_H
#define SETS_LAYER_COMPRESS_SPLICE_H

#include "codec/stream.h"

struct sets_edit {
	int64_t offset;
	struct sets_buf bytes;
};

struct sets_splice {
	struct sets_file *old; /* may be NULL if the edits cover all before the cut */
	int64_t cut;
	const struct sets_edit *edits; /* sorted, disjoint and before the cut */
	size_t edit_count;
	/*
	 * What follows the cut. Only its latest bytes are kept, so it is started again, and must
	 * give the same bytes, if a store goes far back.
	 */
	struct sets_stream *(*start)(struct sets_call *call, void *arg);
	void *arg;
	bool endless; /* reading the stream may wait for a writer */
};

/* The splice, which it borrows, as content for this store. Its size is known if it is small. */
struct sets_file *sets_splice_open(struct sets_call *call, const struct sets_splice *splice,
				   const struct sets_store *store);

/* Commit that content as `change` says; if that is a patch, of just what differs from the old. */
int sets_splice_commit(struct sets_store *store, struct sets_call *call, const char *path,
		       struct sets_file *content, struct sets_change change, struct sets_stat *st);

#endif
