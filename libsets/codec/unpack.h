/* One pass over a stream that may be compressed, an archive, or any nesting of the two. */
#ifndef SETS_CODEC_UNPACK_H
#define SETS_CODEC_UNPACK_H

#include "codec/stream.h"

/* The first bytes that tell every format but ISO 9660, and those that tell that too. */
#define SETS_UNPACK_HEAD 512
#define SETS_UNPACK_LONG_HEAD 32775

/* Compressions and archives inside one another; a .tar.gz counts as two. */
#define SETS_NESTING_MAX 16

/*
 * False if a file that starts so is surely plain, so that the caller can skip sets_unpack(). It
 * costs a few comparisons. Any length will do: it is true if more bytes are needed to tell, unless
 * those given are a line of text or, by `whole`, all there is.
 */
bool sets_maybe_packed(const void *head, size_t length, bool whole);

struct sets_packed {
	const void *head; /* bytes already taken from the stream */
	size_t head_length;
	struct sets_stream *rest;
	struct sets_file
		*file; /* optional: the same bytes, from the first, for formats that seek */
	/* It is not secret, so a big zip or 7z that cannot seek may be set aside on disk. */
	bool may_spill;
};

/* A regular file that is neither compressed nor an archive. Valid during the callback. */
struct sets_leaf {
	/*
	 * "" for the input itself, decompressed or not. Otherwise a literal path which, after the
	 * input's name and a slash, opens that member: "old/a.log", "in.zip/b.gz".
	 */
	const char *path;
	bool plain;		     /* it is the input's own bytes: nothing was unpacked */
	struct sets_stream *content; /* it need not be read to the end */
};

/* Returns 0 to go on. Anything else ends the walk, and is its result. */
typedef int sets_leaf_fn(struct sets_call *call, const struct sets_leaf *leaf, void *arg);

/*
 * Call `each` for every leaf, in stored order. Report a failed read of a leaf and return 0: the
 * walk goes on if it can, and does not repeat that error. Damage that belongs to no leaf comes as a
 * leaf with the path of the archive ("" for the input) whose first read fails. So the result is
 * nonzero only if `each` said so.
 */
int sets_unpack(struct sets_call *call, const struct sets_packed *input, sets_leaf_fn *each,
		void *arg);

#endif
