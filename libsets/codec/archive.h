/* An archive in a file, compressed or not, whose members open in any order from many threads. */
#ifndef SETS_CODEC_ARCHIVE_H
#define SETS_CODEC_ARCHIVE_H

#include "codec/cache.h"
#include "codec/catalog.h"

struct sets_archive;

/*
 * Borrows the file. Fails with ENOTDIR if it is no archive. *depth counts the compressions and
 * archives around the file, and gets the count for its members.
 */
struct sets_archive *sets_archive_open(struct sets_call *call, struct sets_file *file,
				       const struct sets_identity *identity, unsigned *depth);
void sets_archive_close(struct sets_archive *archive); /* takes NULL */

/*
 * Its members, which the first call reads. For a damaged archive they are those that could be read,
 * and *damage gets the failure; otherwise that gets NULL. Both last as long as the archive.
 */
const struct sets_catalog *sets_archive_catalog(struct sets_archive *archive,
						struct sets_call *call,
						const struct sets_call **damage);

/* A member's bytes. The file borrows the archive, and only the size in its stat is the member's. */
struct sets_file *sets_archive_read(struct sets_archive *archive, struct sets_call *call,
				    const struct sets_member *member);

/* Count one more compression or archive, or fail at the limit. */
int sets_nest(struct sets_call *call, unsigned *depth);

#endif
