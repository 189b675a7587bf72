/*
 * A zip, by its central directory. libarchive visits every member to list them, which in a remote
 * file fetches nearly all of it; this reads the directory, and then only the members asked for.
 */
#ifndef SETS_CODEC_ZIP_H
#define SETS_CODEC_ZIP_H

#include "codec/cache.h"
#include "codec/catalog.h"

struct sets_zip_directory {
	int64_t start, length;
	int64_t shift; /* the bytes before the archive that its offsets do not count */
};

/* 1 if a file of this size has a directory, 0 if it has none, or -1. */
int sets_zip_locate(struct sets_file *file, struct sets_call *call, int64_t size,
		    struct sets_zip_directory *directory);

int sets_zip_list(struct sets_file *file, struct sets_call *call,
		  const struct sets_zip_directory *directory, struct sets_catalog *catalog);

/* Whether sets_zip_open() knows the member's method. libarchive knows a few more. */
bool sets_zip_decodes(const struct sets_member *member);

/* A member's bytes, not yet held to its size and checksum. It borrows the file. */
struct sets_file *sets_zip_open(struct sets_file *file, struct sets_call *call,
				const struct sets_identity *identity,
				const struct sets_member *member);

#endif
