/* How many members of one server are worth having under way. Pure: no clock and no lock. */
#ifndef SETS_SET_LEAD_H
#define SETS_SET_LEAD_H

#include "base/pace.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SETS_LEAD_FIRST 64
#define SETS_LEAD_MOST 512 /* as many as HTTP/2 carries at once */

struct sets_lead {
	unsigned opens;		  /* at once; it starts at SETS_LEAD_FIRST */
	struct sets_pace latency; /* of preparing a member */
	int64_t quickest[2];	  /* of the members that were not cached, and of those that were */
};

/* A member took this long to prepare. */
void sets_lead_note(struct sets_lead *self, int64_t took, bool cached, bool failed);

/* Of `window`, what hides the link from a taker who spends `appetite` on each member. */
size_t sets_lead_ahead(const struct sets_lead *self, double appetite, size_t window);

#endif
