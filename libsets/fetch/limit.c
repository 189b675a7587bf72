#include "config.h"

#include "fetch/limit.h"

#include "fetch/share.h"

#include <errno.h>
#include <stdlib.h>

/* What may be made up for after a pause, and how long a flow keeps its place without asking. */
#define SLACK (20 * SETS_MS)
#define LINGER SETS_SECOND

struct spender {
	struct sets_flow flow;
	LIST_ENTRY(spender) link;
	unsigned waiting;
	int64_t seen;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static LIST_HEAD(, spender) spenders;
static struct sets_share share;
static _Atomic int64_t limit;
static int64_t free_at; /* when what has been let through will have been paid for */
static bool serving;

void sets_limit_set(int64_t rate)
{
	limit = rate;
}

int64_t sets_limit_get(void)
{
	return limit;
}

static struct spender *find_spender(const struct sets_call *call, int64_t now)
{
	struct spender *found = NULL;

	for (struct spender *each = LIST_FIRST(&spenders), *next; each; each = next) {
		next = LIST_NEXT(each, link);
		if (each->flow.job == call->job && each->flow.tickets == sets_call_tickets(call)) {
			found = each;
		} else if (!each->waiting && now - each->seen > LINGER) {
			sets_share_leave(&each->flow);
			LIST_REMOVE(each, link);
			free(each);
		}
	}
	if (!found && (found = calloc(1, sizeof(*found)))) {
		found->flow =
			(struct sets_flow){.job = call->job, .tickets = sets_call_tickets(call)};
		sets_share_enter(&share, &found->flow);
		LIST_INSERT_HEAD(&spenders, found, link);
	}
	return found;
}

static bool is_next(const struct spender *spender)
{
	const struct spender *other;

	LIST_FOREACH (other, &spenders, link)
		if (other->waiting && other->flow.pass < spender->flow.pass)
			return false;
	return !serving;
}

static int spend(struct sets_call *call, struct spender *spender, int64_t bytes, int64_t rate)
{
	int result = 0;

	/* It keeps credit for the gaps between its requests, and no more. */
	double floor = share.now - (double)rate / 4 / sets_share_weight(&share, &spender->flow);
	if (spender->flow.pass < floor)
		spender->flow.pass = floor;
	spender->waiting++;
	while (!is_next(spender) && !result)
		result = sets_call_wait(call, &changed, &lock);
	if (!result) {
		int64_t now = sets_now();

		serving = true;
		share.now = spender->flow.pass > share.now ? spender->flow.pass : share.now;
		sets_share_charge(&share, &spender->flow, bytes);
		free_at = (free_at > now - SLACK ? free_at : now - SLACK) +
			  bytes * SETS_SECOND / rate;
		int64_t wait = free_at - now;
		pthread_mutex_unlock(&lock);
		result = sets_call_sleep(call, wait);
		pthread_mutex_lock(&lock);
		serving = false;
		free_at = result ? sets_now() : free_at;
	}
	spender->waiting--;
	spender->seen = sets_now();
	pthread_cond_broadcast(&changed);
	return result;
}

int sets_limit_spend(struct sets_call *call, int64_t bytes)
{
	int64_t rate = limit;

	if (!rate)
		return 0;
	pthread_mutex_lock(&lock);
	struct spender *spender = find_spender(call, sets_now());
	int result = spender ? spend(call, spender, bytes, rate) : sets_fail_errno(call, ENOMEM);
	pthread_mutex_unlock(&lock);
	return result;
}

static ssize_t limited_read(struct sets_file *file, struct sets_call *call, void *bytes,
			    size_t length, int64_t offset)
{
	size_t step = (size_t)limit / 8 + 1024;
	ssize_t got = sets_file_read(((struct sets_limited *)file)->content, call, bytes,
				     length < step ? length : step, offset);

	return got > 0 && sets_limit_spend(call, got) ? -1 : got;
}

struct sets_file *sets_limit_upload(struct sets_limited *limited, struct sets_file *content)
{
	static const struct sets_file_ops ops = {.read = limited_read};

	*limited = (struct sets_limited){{&ops, content->stat}, content};
	return limit ? &limited->file : content;
}
