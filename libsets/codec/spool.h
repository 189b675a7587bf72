/*
 * Numbered blocks set aside, lightly compressed, in a file that has no name. It is in memory if
 * they are secret or the cache directory cannot be written. Safe from many threads.
 */
#ifndef SETS_CODEC_SPOOL_H
#define SETS_CODEC_SPOOL_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct sets_spool;

/* NULL if it cannot be made. */
struct sets_spool *sets_spool_new(bool secret);
void sets_spool_free(struct sets_spool *spool); /* takes NULL */

/* Keep a block, if there is room. */
void sets_spool_put(struct sets_spool *spool, int64_t number, const void *bytes, size_t length);

bool sets_spool_has(struct sets_spool *spool, int64_t number);

/* The length of a block that it has; or -1, and then it no longer has it. */
ssize_t sets_spool_get(struct sets_spool *spool, int64_t number, void *bytes, size_t room);

#endif
