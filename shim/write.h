/* Working copies (wire/write.h), for the files that serve calls on their descriptors. */
#ifndef SETS_SHIM_WRITE_H
#define SETS_SHIM_WRITE_H

#include "shim/shim.h"

#include "wire/write.h"

#define WRITTEN_KINDS (1U << SETS_KIND_WORKING | 1U << SETS_KIND_SPARSE)

/* A request with two numbers after the COPY. */
int sets_write_ask(const struct sets_held *held, uint32_t op, int64_t first, int64_t second);

/* Whether these status flags are of a write-only descriptor that stands for a read-write one. */
static inline bool sets_write_pretends(int flags)
{
	return flags >= 0 &&
	       (flags & (O_ACCMODE | SETS_WRITE_READS)) == (O_WRONLY | SETS_WRITE_READS);
}

/*
 * Set a new file's owner, to what it is, or its time, without the daemon. Each of the two is -1 or
 * INT64_MIN to keep it. Returns whether that was all there was to do.
 */
bool sets_write_change(int fd, uid_t uid, gid_t gid, int64_t mtime);

/* Put a descriptor that really can read in the place of such a one. */
int sets_write_make_readable(const struct sets_held *held);

#endif
