/* The expander's part: finding a set's members, and adding their names to the queue. */
#include "config.h"

#include "set/split.h"

#include "redis/work.h"
#include "set/cursor.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define BATCH 256 /* the server serves no other worker while it adds them */
#define RETRY_AFTER (100 * SETS_MS)

struct deal {
	struct sets_work *work;
	struct sets_call *call;
	struct sets_work_entry entries[BATCH];
	size_t count;
	int64_t sent;
};

static void empty(struct deal *deal)
{
	for (size_t i = 0; i < deal->count; i++) {
		free((char *)deal->entries[i].name);
		free((char *)deal->entries[i].cause);
	}
	deal->count = 0;
}

static int collect(struct deal *deal, struct sets_member *member)
{
	struct sets_work_entry *entry = &deal->entries[deal->count++];

	*entry = (struct sets_work_entry){.name = sets_bounds_public(member->text),
					  .cause = strdup(sets_cause(member)),
					  .spec = (int64_t)member->index,
					  .type = member->traits & SETS_IS_LOOP ? S_IFMT
										: member->type,
					  .depth = sets_depth(member),
					  .error = member->error};
	sets_release(member);
	return entry->name && entry->cause ? 0 : sets_fail_errno(deal->call, ENOMEM);
}

/* As sets_work_add(). It is the worker's turns that decide when the server is gone for good. */
static int send_batch(struct deal *deal, bool last)
{
	int result;

	while ((result = sets_work_add(deal->work, deal->call, deal->sent, deal->entries,
				       deal->count, last)) < 0 &&
	       deal->call->transient && !sets_call_sleep(deal->call, RETRY_AFTER))
		continue;
	deal->sent += (int64_t)deal->count;
	empty(deal);
	return result;
}

static struct sets_set *open_whole(const struct sets_set *set)
{
	struct sets_options options = set->options;
	const char **specs = calloc(set->source_count + 1, sizeof(*specs));

	/* This worker's time limit must not become a failure of the whole job's members. */
	options.queued = false;
	options.max_time = 0;
	for (size_t i = 0; specs && i < set->source_count; i++)
		specs[i] = set->sources[i].text;
	struct sets_set *whole =
		specs ? sets_open_list(specs, set->source_count, &options, NULL) : NULL;
	free(specs);
	return whole;
}

int sets_deal(struct sets_set *set, struct sets_call *call, struct sets_work *work)
{
	struct deal deal = {.work = work, .call = call};
	struct sets_set *whole = open_whole(set);
	int result = 1;

	if (!whole)
		return sets_fail_errno(call, ENOMEM);
	for (enum sets_answer answer = SETS_YES; result > 0 && answer != SETS_NO;) {
		struct sets_take take = {.goal = SETS_GOAL_NAME, .wait = !deal.count, .call = call};

		answer = sets_cursor_take(whole->cursor, &take);
		if ((take.member && collect(&deal, take.member)) || sets_call_check(call))
			result = -1;
		else if (answer != SETS_YES || deal.count == BATCH)
			result = send_batch(&deal, answer == SETS_NO);
	}
	empty(&deal);
	sets_close(whole);
	return result < 0 ? -1 : 0;
}
