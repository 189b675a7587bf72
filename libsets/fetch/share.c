#include "config.h"

#include "fetch/share.h"

#include <stddef.h>

void sets_share_enter(struct sets_share *share, struct sets_flow *flow)
{
	if (flow->requests++)
		return;
	if (flow->pass < share->now)
		flow->pass = share->now;
	LIST_INSERT_HEAD(&share->active, flow, link);
}

void sets_share_leave(struct sets_flow *flow)
{
	if (!--flow->requests)
		LIST_REMOVE(flow, link);
}

double sets_share_weight(const struct sets_share *share, const struct sets_flow *flow)
{
	double most = flow->tickets, sum = flow->tickets;
	const struct sets_flow *other;

	LIST_FOREACH (other, &share->active, link) {
		if (other == flow || other->job != flow->job)
			continue;
		sum += other->tickets;
		most = other->tickets > most ? other->tickets : most;
	}
	return most * flow->tickets / sum;
}

void sets_share_charge(struct sets_share *share, struct sets_flow *flow, int64_t bytes)
{
	flow->pass += (double)bytes / sets_share_weight(share, flow);
}

unsigned sets_share_tickets(int nice)
{
	double tickets = 100;

	for (; nice > 0; nice--)
		tickets *= 0.8;
	for (; nice < 0; nice++)
		tickets /= 0.8;
	return (unsigned)tickets;
}
