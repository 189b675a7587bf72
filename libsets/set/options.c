#include "config.h"

#include "set/set.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define LEASE_LEAST (100 * SETS_MS)
#define LEASE_MOST (86400 * SETS_SECOND)

struct sets_options *sets_options_new(void)
{
	return calloc(1, sizeof(struct sets_options));
}

void sets_options_free(struct sets_options *options)
{
	free(options);
}

void sets_options_flags(struct sets_options *options, unsigned flags)
{
	options->flags |= flags;
}

void sets_options_order(struct sets_options *options, enum sets_order order)
{
	options->order = order;
}

void sets_options_concurrency(struct sets_options *options, unsigned requests)
{
	options->concurrency = requests;
}

void sets_options_tickets(struct sets_options *options, unsigned tickets)
{
	options->tickets = tickets;
}

void sets_options_on_stale(struct sets_options *options, sets_notice_fn *notice, void *arg)
{
	options->on_stale = notice;
	options->stale_arg = arg;
}

void sets_options_max_time(struct sets_options *options, int64_t nanoseconds)
{
	options->max_time = nanoseconds;
}

void sets_options_filter(struct sets_options *options, sets_filter_fn *filter, void *arg)
{
	options->filter = filter;
	options->filter_arg = arg;
}

void sets_options_rank(struct sets_options *options, sets_rank_fn *rank, void *arg)
{
	options->rank = rank;
	options->rank_arg = arg;
}

void sets_options_shard(struct sets_options *options, unsigned index, unsigned count)
{
	options->shard = count ? index % count : 0;
	options->shards = count;
}

void sets_options_queue(struct sets_options *options, const char *name, const char *purpose)
{
	bool fits = name && strlen(name) < sizeof(options->queue);

	options->queued = name;
	snprintf(options->queue, sizeof(options->queue), "%s", fits ? name : "");
	options->purpose = purpose ? sets_hash(purpose, strlen(purpose)) : 0;
}

void sets_options_lease(struct sets_options *options, int64_t nanoseconds)
{
	options->lease = nanoseconds > 0 ? MAX(LEASE_LEAST, MIN(nanoseconds, LEASE_MOST)) : 0;
}

void sets_options_checkpoint(struct sets_options *options, sets_checkpoint_fn *checkpoint,
			     void *arg)
{
	options->checkpoint = checkpoint;
	options->checkpoint_arg = arg;
}
