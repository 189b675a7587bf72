/* The store interface on the wire: what a session asks, and the daemon's store service answers. */
#ifndef SETS_WIRE_STORE_H
#define SETS_WIRE_STORE_H

#include "store/store.h"
#include "wire/wire.h"

/* Each request starts with the call's terms. After the arrow is what DONE holds. */
enum {
	SETS_OP_STAT = SETS_OPS_STORE, /* name, flags -> stat */
	SETS_OP_LIST,		       /* name, prefix, flags -> (name, stat)..., in PARTs too */
	SETS_OP_READLINK,	       /* name -> target */
	SETS_OP_OPEN,	    /* name, flags -> handle, stat; or 0, stat and all the bytes */
	SETS_OP_READ,	    /* handle, offset, length -> the bytes */
	SETS_OP_DESCRIPTOR, /* handle, wait -> a descriptor */
	SETS_OP_ADVISE,	    /* handle, offset, length */
	SETS_OP_CLOSE,	    /* handle */
	SETS_OP_COMMIT,	    /* name, change, with the extents as payload, and a socket -> stat */
	SETS_OP_MKDIR,	    /* name, mode */
	SETS_OP_REMOVE,	    /* name, directory */
	SETS_OP_RENAME,	    /* name, name, flags */
	SETS_OP_LINK,	    /* name, name */
	SETS_OP_SYMLINK,    /* name, target */
	SETS_OP_ATTRIBUTES, /* name, mode, uid, gid, mtime */
	SETS_OP_SYNC,	    /* name */
	SETS_OP_POUR,	    /* handle, and a descriptor -> a count of bytes in each PART */
};

/*
 * While it commits, the daemon asks for the content on the socket that came with the request:
 * READ with an offset and a length, answered by DONE with the bytes, or by FAIL.
 */

/* A file no longer than this comes whole with its OPEN. */
#define SETS_INLINE_MAX (64 << 10)
#define SETS_READ_MAX (1 << 20)

void sets_msg_put_terms(struct sets_msg *msg, const struct sets_call *call);
void sets_msg_get_terms(struct sets_msg *msg, struct sets_call *call);
void sets_msg_put_stat(struct sets_msg *msg, const struct sets_stat *st);
void sets_msg_get_stat(struct sets_msg *msg, struct sets_stat *st);

/* All but the content and the extents; size is the content's. What is got points into msg. */
void sets_msg_put_change(struct sets_msg *msg, const struct sets_change *change);
void sets_msg_get_change(struct sets_msg *msg, struct sets_change *change, int64_t *size);

/* Make msg a FAIL with the call's error; and the reverse, which returns -1. */
void sets_msg_put_failure(struct sets_msg *msg, const struct sets_call *call);
int sets_msg_get_failure(struct sets_msg *msg, struct sets_call *call);

#endif
