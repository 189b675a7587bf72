/*
 * What the shim asks of the daemon; docs/shim.md explains the design. Every request has id 0 and a
 * connection to itself.
 *
 * A TARGET is three fields: the identity of one of our descriptors (device, inode), and a path
 * relative to it. An empty path means the descriptor's own file. With the identity 0, 0 the path is
 * a whole name. A daemon that does not know an identity fails with SETS_EUNKNOWN, and is then sent
 * the descriptor in an ADOPT.
 */
#ifndef SETS_WIRE_GUEST_H
#define SETS_WIRE_GUEST_H

#include "wire/wire.h"

#include <errno.h>
#include <sys/stat.h>

#define SETS_EUNKNOWN EBADFD

/* What an argument starts with to be a set. */
#define SETS_GUEST_PREFIX "sets:"

/* "flags" are the SETS_GUEST_ ones below. */
enum {
	/*
	 * TARGET, the flags and mode of open(2), flags -> true, a descriptor, and perhaps its STAT;
	 * or false, and an ordinary path to open instead
	 */
	SETS_OP_GUEST_OPEN = SETS_OPS_GUEST,
	SETS_OP_GUEST_ADOPT,	/* a descriptor */
	SETS_OP_GUEST_STAT,	/* TARGET, flags -> STAT, whether it can be written */
	SETS_OP_GUEST_NAME,	/* TARGET -> its name under /sets, links resolved */
	SETS_OP_GUEST_READLINK, /* TARGET -> text */
	/* TARGET, position, room -> the next position, whether it is the end; the payload is as
	 * from getdents64(2) */
	SETS_OP_GUEST_LIST,
	/* TARGET, offset, length -> whether a descriptor comes in place of the payload */
	SETS_OP_GUEST_READ,
	SETS_OP_GUEST_WHOLE, /* TARGET -> a descriptor of all of its content */
	/* TARGET of a directory, specification -> PARTs whose payloads are paths, each with a NUL
	 */
	SETS_OP_GUEST_EXPAND,
	/* TARGET, whether content is wanted; the payload is such paths, with the TARGET's base */
	SETS_OP_GUEST_EXPECT,
	SETS_OP_GUEST_ADVISE, /* TARGET, offset, length: it will be read */

	SETS_OPS_GUEST_CHANGES = SETS_OPS_GUEST + 0x80,
	SETS_OP_GUEST_MKDIR = SETS_OPS_GUEST_CHANGES, /* TARGET, mode */
	SETS_OP_GUEST_REMOVE,			      /* TARGET, whether a directory */
	SETS_OP_GUEST_RENAME,			      /* TARGET, TARGET, SETS_GUEST_RENAME_ flags */
	SETS_OP_GUEST_LINK,			      /* TARGET, TARGET, flags */
	SETS_OP_GUEST_SYMLINK,			      /* TARGET, text */
	/* TARGET, flags, permissions or -1, uid and gid as for chown(2), mtime or INT64_MIN */
	SETS_OP_GUEST_CHANGE,
	SETS_OP_GUEST_SYNC, /* TARGET */
};

enum {
	SETS_GUEST_FOLLOW = 1,	    /* a last link */
	SETS_GUEST_TYPE = 2,	    /* only the type is wanted */
	SETS_GUEST_WHOLE = 4,	    /* the asker cannot use a stand-in */
	SETS_GUEST_WRITABLE = 8,    /* find out for sure whether it can be written */
	SETS_GUEST_MODE = 16,	    /* the size is not wanted */
	SETS_GUEST_SEQUENTIAL = 32, /* it will be read from start to end */
};

enum {
	SETS_GUEST_RENAME_REPLACE = 1,
	SETS_GUEST_RENAME_PLAIN = 2, /* one end is an ordinary path, so nothing may be moved */
};

/*
 * Each of our descriptors has no links and carries its kind in its mode, so that fstat(2) alone
 * tells it from a program's own, in any process. The owner's permissions are free.
 */
enum sets_kind {
	SETS_KIND_NONE,
	SETS_KIND_DIRECTORY, /* a removed directory */
	SETS_KIND_COPY,	     /* a sealed memfd with the whole content */
	SETS_KIND_STAND_IN,  /* a removed directory that stands for a big file */
	SETS_KIND_WORKING,   /* a working copy, open for writing somewhere */
	SETS_KIND_SPARSE,    /* the same, of a big file */
	SETS_KIND_WATCHED,   /* served by a watchdog */
	SETS_KINDS = 8
};

#define SETS_KIND_MODE(kind) ((mode_t)(S_ISVTX | S_IRWXU | S_IWGRP | (kind)))

static inline enum sets_kind sets_kind_of(mode_t mode, nlink_t links)
{
	if (links || (mode & (S_ISVTX | S_IRWXG)) != (S_ISVTX | S_IWGRP))
		return SETS_KIND_NONE;
	return mode & S_IRWXO;
}

/* A STAT. */
static inline void sets_msg_put_system_stat(struct sets_msg *msg, const struct stat *st)
{
	const int64_t fields[] = {
		st->st_dev,	    st->st_ino,		 st->st_mode,	     st->st_nlink,
		st->st_uid,	    st->st_gid,		 st->st_rdev,	     st->st_size,
		st->st_blksize,	    st->st_blocks,	 st->st_atim.tv_sec, st->st_atim.tv_nsec,
		st->st_mtim.tv_sec, st->st_mtim.tv_nsec, st->st_ctim.tv_sec, st->st_ctim.tv_nsec};

	for (size_t i = 0; i < sizeof(fields) / sizeof(*fields); i++)
		sets_msg_put(msg, fields[i]);
}

static inline void sets_msg_get_system_stat(struct sets_msg *msg, struct stat *st)
{
	struct timespec *times[] = {&st->st_atim, &st->st_mtim, &st->st_ctim};

	*st = (struct stat){0};
	st->st_dev = sets_msg_get(msg);
	st->st_ino = sets_msg_get(msg);
	st->st_mode = sets_msg_get(msg);
	st->st_nlink = sets_msg_get(msg);
	st->st_uid = sets_msg_get(msg);
	st->st_gid = sets_msg_get(msg);
	st->st_rdev = sets_msg_get(msg);
	st->st_size = sets_msg_get(msg);
	st->st_blksize = sets_msg_get(msg);
	st->st_blocks = sets_msg_get(msg);
	for (size_t i = 0; i < sizeof(times) / sizeof(times[0]); i++) {
		times[i]->tv_sec = sets_msg_get(msg);
		times[i]->tv_nsec = sets_msg_get(msg);
	}
}

#endif
