/* Requests about groups of stores (docs/groups.md). They share the write path's numbers. */
#ifndef SETS_WIRE_GROUP_H
#define SETS_WIRE_GROUP_H

#include "wire/wire.h"

enum {
	/* -> PARTs: a FAILURE (wire/write.h) for each notice, and each change that stays pending */
	SETS_OP_GROUP_SYNC = SETS_OPS_WRITE + 0x80,
	/* name, whether to verify -> PARTs: name, text, whether it is a fault; then the numbers of
	 * files, of copies made, and of objects removed */
	SETS_OP_GROUP_REPAIR,
};

/* In SETS_DIR_STATE: a directory for each group; a file for each change; one for each notice. */
#define SETS_JOURNALS_DIR "groups"
#define SETS_PENDING_DIR "pending"
#define SETS_NOTICES_DIR "notices"

#endif
