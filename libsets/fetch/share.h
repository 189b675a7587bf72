/*
 * Sharing a link by tickets. Pure: the caller holds any lock.
 *
 * This is the lottery's deterministic form, stride scheduling, which gives the same shares with no
 * luck in them. Each flow has a pass, which advances by the bytes that it gets over its tickets,
 * and the lowest pass goes next. So a flow that uses part of a turn pays for that part, and one
 * with nothing to ask leaves its share to the rest.
 */
#ifndef SETS_FETCH_SHARE_H
#define SETS_FETCH_SHARE_H

#include <stdint.h>
#include <sys/queue.h>
#include <sys/types.h>

/* The requests of one job that have one number of tickets. */
struct sets_flow {
	LIST_ENTRY(sets_flow) link; /* while it is active */
	pid_t job;
	unsigned tickets;
	unsigned requests;
	double pass;
};

struct sets_share {
	LIST_HEAD(, sets_flow) active;
	double now; /* the pass of the flow that was served last */
};

/* A flow gains or loses a request. One that was idle has no credit for the time that it was. */
void sets_share_enter(struct sets_share *share, struct sets_flow *flow);
void sets_share_leave(struct sets_flow *flow);

/*
 * A job has the tickets of its richest flow, and they are split between its active flows in
 * proportion to theirs. So more flows gain it nothing.
 */
double sets_share_weight(const struct sets_share *share, const struct sets_flow *flow);

/* Bytes may be negative, to give back what a request did not use. */
void sets_share_charge(struct sets_share *share, struct sets_flow *flow, int64_t bytes);

/* The tickets of a process that names none: 100, and a fifth fewer for each step of nice. */
unsigned sets_share_tickets(int nice);

#endif
