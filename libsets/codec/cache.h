/*
 * Records that save a pass over a file, in index/ in the cache directory. Any of them may vanish,
 * and a failure to keep one is no error. docs/archives.md has the format.
 */
#ifndef SETS_CODEC_CACHE_H
#define SETS_CODEC_CACHE_H

#include "store/store.h"

/* Less content than this is decoded again sooner than a record of it is written. */
#define SETS_CACHE_WORTH (1 << 20)

/* Which content: one version of one file, or something inside that. */
struct sets_identity {
	char *key;   /* NULL if it cannot be known again */
	bool secret; /* nothing of it may go to a disk */
};

/* The caller frees the key of either. With no store, it is unknown and secret. */
struct sets_identity sets_identity_of(const struct sets_store *store, const char *path,
				      const char *version);
struct sets_identity sets_identity_within(const struct sets_identity *outer, const char *kind,
					  int64_t offset);

/* Fill an empty buffer with the record of this kind, if there is a sound one. */
bool sets_cache_load(const struct sets_identity *identity, const char *kind,
		     struct sets_buf *record);
void sets_cache_save(const struct sets_identity *identity, const char *kind, const void *record,
		     size_t length);

/* A new file with no name in the cache directory, or -1. */
int sets_cache_scratch(void);

#endif
