/* Reading the zstd files that the compress layer writes. docs/compression.md gives the formats. */
#ifndef SETS_LAYER_COMPRESS_LAYOUT_H
#define SETS_LAYER_COMPRESS_LAYOUT_H

#include "store/store.h"

/*
 * The skippable frames that open and close such a file; the first one's content starts with the
 * signature. A decoder that has met the first, and ends before the second, has a file cut short.
 */
#define SETS_LAYOUT_OPENING UINT32_C(0x184D2A5C)
#define SETS_LAYOUT_CLOSING UINT32_C(0x184D2A5D)
#define SETS_LAYOUT_SIGNATURE "libsets"

/* Whether a file that starts with these bytes, 32 or more, is in one of the layouts. */
bool sets_layout_marked(const void *head, size_t length);

/*
 * Open the content of raw, which must outlive it, with raw's stat and the content's size. Returns
 * 1; or 0 if raw must be read as ordinary zstd, because it is not marked, or was cut or added to
 * by another program; or -1. If raw is a local file, its readers survive appends to it.
 */
int sets_layout_open(struct sets_call *call, struct sets_file *raw, struct sets_file **plain);

/*
 * The same for a file opened at this path, whose readers survive appends in any store. On returning
 * 1, it has taken raw.
 */
int sets_layout_adopt(struct sets_call *call, struct sets_file *raw, struct sets_store *store,
		      const char *path, struct sets_file **plain);

#endif
