#include "config.h"

#include "set/lead.h"

#include "base/call.h"

#include <sys/param.h>

#define OPENS_LEAST 16
#define SPARE 16 /* members, besides what hides the link with this much to spare: */
#define MARGIN 4

/* Opens that only wait for their turn on a full link cost three threads each, and gain nothing. */
void sets_lead_note(struct sets_lead *self, int64_t took, bool cached, bool failed)
{
	int64_t *quickest = &self->quickest[cached];

	sets_pace_add(&self->latency, (double)took);
	/* A directory, say, fails with no request. */
	if (failed)
		return;
	if (!*quickest || took < *quickest)
		*quickest = took;
	if (took < 2 * *quickest + 20 * SETS_MS)
		self->opens = MIN(self->opens + 4, SETS_LEAD_MOST);
	else if (took > 4 * *quickest + 300 * SETS_MS && self->opens > OPENS_LEAST + 1)
		self->opens -= 2;
}

size_t sets_lead_ahead(const struct sets_lead *self, double appetite, size_t window)
{
	double lead = MARGIN * self->latency.mean;

	if (!self->latency.samples || lead >= appetite * (double)window)
		return window;
	return MIN(window, SPARE + (size_t)(lead / appetite));
}
