/* Requests about the daemon itself. */
#ifndef SETS_WIRE_CONTROL_H
#define SETS_WIRE_CONTROL_H

#include "wire/wire.h"

enum {
	SETS_OP_STATUS = SETS_OPS_CONTROL, /* -> lines of text, one field each, in PARTs too */
	SETS_OP_STOP,			   /* -> DONE once another daemon could start */
	SETS_OP_CLEAR_CACHE,
	SETS_OP_LINKS, /* -> a PART for each host and job (wire/links.h) */
	SETS_OP_PIN,   /* step, specification */
};

enum sets_pinning {
	SETS_PIN_BEGIN, /* all that this process now lists or opens belongs to the pin */
	SETS_PIN_END,	/* that is all of it: an earlier pin's other files are let go */
	SETS_PIN_ADD,	/* the same, but it may lack some, so they are kept */
	SETS_PIN_REMOVE
};

#endif
