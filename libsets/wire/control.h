/* Requests about the daemon itself. None has fields. */
#ifndef SETS_WIRE_CONTROL_H
#define SETS_WIRE_CONTROL_H

#include "wire/wire.h"

enum {
	SETS_OP_STATUS = SETS_OPS_CONTROL, /* -> lines of text, one field each, in PARTs too */
	SETS_OP_STOP,			   /* -> DONE once another daemon could start */
	SETS_OP_CLEAR_CACHE,
	SETS_OP_LINKS, /* -> a PART for each host and job (wire/links.h) */
};

#endif
