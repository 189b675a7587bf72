/*
 * The content of a compressed file, readable anywhere and from many threads.
 *
 * Reading from the start costs one pass and waits for no index. Every pass leaves restart points
 * behind, so a later seek decodes only from the nearest one. They and the size are shared by all
 * who open that version of the file, and kept in the cache directory unless the store is secret.
 */
#ifndef SETS_CODEC_DECODED_H
#define SETS_CODEC_DECODED_H

#include "codec/cache.h"
#include "codec/codec.h"

/*
 * Takes raw, on failure too. store and path say where raw was opened, and are not kept; with a NULL
 * store nothing is shared or cached. The result has raw's stat, except that its size is the
 * content's, or SETS_NO_SIZE if finding that would take a pass.
 */
struct sets_file *sets_decoded_open(struct sets_call *call, const struct sets_codec *codec,
				    struct sets_file *raw, const struct sets_store *store,
				    const char *path);

/* The same, for a file that is inside another. */
struct sets_file *sets_decoded_open_as(struct sets_call *call, const struct sets_codec *codec,
				       struct sets_file *raw, const struct sets_identity *identity);

/* The size of the content of any file, reading to its end if that is the only way; or -1. */
int64_t sets_decoded_size(struct sets_file *file, struct sets_call *call);

/* The size if an earlier pass over this version found it, or SETS_NO_SIZE. The file is not read. */
int64_t sets_decoded_known_size(struct sets_call *call, const struct sets_store *store,
				const char *path, const char *version);

#endif
