#include "config.h"

#include "set/set.h"

#include <stdlib.h>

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
