/*
 * The cues of a file's opening are not in the calls that read it. A layer that opens other files
 * while it is being read carries them over.
 */
#ifndef SETS_LAYER_CARRY_H
#define SETS_LAYER_CARRY_H

#include "base/call.h"

struct sets_carried {
	int64_t max_time;
	unsigned tickets;
	bool eventual, hotspot;
};

static inline struct sets_carried sets_carry_from(const struct sets_call *call)
{
	return (struct sets_carried){call->max_time, call->tickets, call->eventual, call->hotspot};
}

static inline void sets_carry_to(struct sets_call *call, const struct sets_carried *cues)
{
	call->max_time = cues->max_time;
	call->tickets = cues->tickets ? cues->tickets : call->tickets;
	call->eventual = cues->eventual;
	call->hotspot = cues->hotspot;
}

#endif
