/* When a server does not answer: giving up in time, and using the cache if that is allowed. */
#include "config.h"

#include "fetch/node.h"

#include "fetch/pins.h"

#include <errno.h>

static _Atomic uint64_t stale_answers;

uint64_t sets_fallback_count(void)
{
	return stale_answers;
}

int64_t sets_call_bound(struct sets_call *call, int64_t max_time)
{
	int64_t deadline = call->deadline, bound = sets_now() + max_time;

	if (max_time && (!deadline || bound < deadline))
		call->deadline = bound;
	return deadline;
}

static bool may_fall_back(struct sets_store *store, const struct sets_call *call, const char *path)
{
	char name[SETS_DIGEST_TEXT];

	/* A server that says "no" has answered. */
	if (!call->transient && call->error != ETIMEDOUT && call->error != ECONNREFUSED &&
	    call->error != EHOSTUNREACH && call->error != ENETUNREACH && call->error != EBUSY)
		return false;
	sets_node_name((struct sets_origin *)store, path, name);
	return call->eventual || sets_pins_has(name);
}

/* Returns 1 if only the second attempt, on the cache alone, succeeded. */
static int twice(struct sets_store *store, struct sets_call *call, const char *path,
		 int (*attempt)(struct sets_call *call, void *arg), void *arg)
{
	int64_t deadline = sets_call_bound(call, call->max_time);
	int result = attempt(call, arg);

	call->deadline = deadline;
	if (!result || call->offline || !may_fall_back(store, call, path))
		return result;
	struct sets_call offline = *call;
	offline.offline = true;
	offline.fresh_after = 1;
	if (attempt(&offline, arg))
		return -1;
	stale_answers++;
	return 1;
}

struct operands {
	struct sets_store *store;
	const char *path, *prefix;
	unsigned flags;
	struct sets_stat *st;
	struct sets_file **file;
	sets_entry_fn *each;
	void *arg;
	int64_t deadline;
	bool listed;
};

static int attempt_stat(struct sets_call *call, void *arg)
{
	struct operands *op = arg;

	return sets_origin_stat(op->store, call, op->path, op->flags, op->st);
}

int sets_fallback_stat(struct sets_store *store, struct sets_call *call, const char *path,
		       unsigned flags, struct sets_stat *st)
{
	int result = twice(store, call, path, attempt_stat,
			   &(struct operands){store, path, .flags = flags, .st = st});

	st->stale = result > 0 || call->offline;
	return result < 0 ? -1 : 0;
}

static int pass_entry(struct sets_call *call, const char *name, const struct sets_stat *given,
		      void *arg)
{
	struct operands *op = arg;
	struct sets_stat st = *given;

	st.stale |= call->offline;
	op->listed = true;
	/* .MaxTime is for the waits: a long listing that keeps coming is not cut short. */
	int result = op->each(call, name, &st, op->arg);
	if (call->max_time && !call->offline) {
		call->deadline = op->deadline;
		sets_call_bound(call, call->max_time);
	}
	return result;
}

/* Half of one listing is not completed from another. */
static int attempt_list(struct sets_call *call, void *arg)
{
	struct operands *op = arg;

	return op->listed ? -1
			  : sets_listing_list(op->store, call, op->path, op->prefix, op->flags,
					      pass_entry, op);
}

int sets_fallback_list(struct sets_store *store, struct sets_call *call, const char *path,
		       const char *prefix, unsigned flags, sets_entry_fn *each, void *arg)
{
	struct operands op = {
		store, path, prefix, flags, .each = each, .arg = arg, .deadline = call->deadline};

	return twice(store, call, path, attempt_list, &op) < 0 ? -1 : 0;
}

static int attempt_open(struct sets_call *call, void *arg)
{
	struct operands *op = arg;

	return sets_reader_open(op->store, call, op->path, op->flags, op->file);
}

int sets_fallback_open(struct sets_store *store, struct sets_call *call, const char *path,
		       unsigned flags, struct sets_file **file)
{
	int result = twice(store, call, path, attempt_open,
			   &(struct operands){store, path, .flags = flags, .file = file});

	if (result < 0)
		return -1;
	(*file)->stat.stale = result;
	return 0;
}
