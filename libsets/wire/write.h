/*
 * Requests about working copies: the descriptors that programs write to (docs/writing.md). They are
 * opened and described through wire/guest.h. A COPY is two fields: the device and the inode that
 * the kernel's fstat gives for such a descriptor.
 */
#ifndef SETS_WIRE_WRITE_H
#define SETS_WIRE_WRITE_H

#include "wire/wire.h"

#include <fcntl.h>

enum {
	SETS_OP_WRITE_READ = SETS_OPS_WRITE, /* COPY, offset, length -> payload */
	SETS_OP_WRITE_WRITE,		     /* COPY, offset; payload */
	SETS_OP_WRITE_RESIZE,		     /* COPY, size, whether only to grow */
	SETS_OP_WRITE_GREW,    /* COPY: past a multiple of SETS_WRITE_STEP. Waits if far ahead */
	SETS_OP_WRITE_WHOLE,   /* COPY, flags of open(2) -> a new descriptor that can read */
	SETS_OP_WRITE_ABANDON, /* COPY: a program without the shim is about to write to it */
	SETS_OP_WRITE_CHECK,   /* COPY: fails if what is written to it would be lost */
	SETS_OP_WRITE_COMMIT,  /* COPY */
	SETS_OP_WRITE_CLOSED,  /* COPY -> whether it is known. Commits if no writer is left */
	/* The value of SETS_RUN_VARIABLE, or "" for all -> PARTs: FAILURE */
	SETS_OP_WRITE_SYNC,
	SETS_OP_WRITE_SETTLE, /* a kept write's id, a settlement, a name or "" */
};

/* A FAILURE is three texts: a name, a cause, and the kept write's id or "". */

/* In SETS_DIR_STATE: a file for each kept write, named by its id. */
#define SETS_KEPT_DIR "kept"

/* In SETS_DIR_RUN: the open copies. It is there while a daemon runs, or if one left some open. */
#define SETS_ROSTER_FILE "writing"

enum sets_settlement {
	SETS_SETTLE_RETRY,
	SETS_SETTLE_FORCE,
	SETS_SETTLE_SAVE,
	SETS_SETTLE_DISCARD,
};

/* Set by `sets run`, so that it is told of its own command's failures and not of others'. */
#define SETS_RUN_VARIABLE "SETS_RUN"

/* The name of a copy's memfd starts with this. */
#define SETS_COPY_LABEL "sets-write:"

/* A writer tells the daemon each time that a file has grown by this much. */
#define SETS_WRITE_STEP (INT64_C(8) << 20)

/* The status flag of a write-only descriptor that the program opened for reading too. */
#define SETS_WRITE_READS O_ASYNC

/* The bit that a copy's own mode lacks while its file is new: nothing of it is stored yet. */
#define SETS_WRITE_STORED S_IXUSR

/*
 * Each descriptor that can read a copy holds a lock on this byte, which lasts as long as its
 * duplicates and mappings do. The shim keeps programs' locks below it.
 */
#define SETS_WRITE_MARK (INT64_MAX - 1)

/* The daemon sets the access time of a copy that has writers more often than this, in seconds. */
#define SETS_WRITE_PULSE 3

#endif
