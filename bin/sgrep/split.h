/* One big file, searched by several threads. */
#ifndef SETS_SGREP_SPLIT_H
#define SETS_SGREP_SPLIT_H

#include "sgrep/report.h"

#include <sets.h>

/* Less than this is not worth a thread's start. */
#define SPLIT_MIN ((int64_t)2 << 20)

/*
 * Report the rest of a regular file, from the start of a line. It is read, never mapped, so it may
 * shrink meanwhile. Returns -1 if a read of the member failed.
 */
int sets_split(struct sets_member *file, int64_t offset, unsigned threads, struct matcher *matcher,
	       struct report *report);

#endif
