/* The write path's requests (wire/write.h), and its place among the daemon's services. */
#include "config.h"

#include "daemon/write/kept.h"

#include "base/task.h"

#include <stdlib.h>
#include <string.h>

#define SYNC_WIDTH 16

/* Descriptors, for the guest service */

static struct sets_copy *hold(struct sets_identity identity)
{
	sets_copies_lock();
	struct sets_copy *copy = sets_copy_identified(identity);
	if (copy)
		copy->references++;
	sets_copies_unlock();
	return copy;
}

static int describe(struct sets_call *call, struct sets_identity identity, struct stat *system,
		    char **name)
{
	struct sets_stat st;

	sets_copies_lock();
	const struct sets_copy *copy = sets_copy_identified(identity);
	if (copy) {
		sets_copy_stat(copy, &st);
		sets_guest_stat(sets_copy_place(copy), &st, system);
		if (name)
			*name = copy->named ? strdup(sets_copy_place(copy)->name) : NULL;
	}
	sets_copies_unlock();
	return copy ? 1 : sets_failure_recall(call, identity);
}

static int change(struct sets_call *call, struct sets_identity identity,
		  const struct sets_attributes *attributes)
{
	struct sets_copy *copy;

	if (sets_copy_take_identified(call, identity, &copy))
		return -1;
	if (!copy)
		return sets_failure_recall(call, identity);
	int result = sets_copy_set_attributes(copy, call, attributes);
	sets_copy_give(copy);
	return result ? -1 : 1;
}

static int link_to(struct sets_call *call, struct sets_identity identity, const char *to)
{
	struct sets_copy *copy = hold(identity);

	if (!copy)
		return sets_failure_recall(call, identity);
	int result = sets_copy_link(copy, call, to);
	sets_copy_release(copy);
	return result ? -1 : 1;
}

const struct sets_keeper sets_keeper_write = {.open = sets_copy_open,
					      .describe = describe,
					      .change = change,
					      .link = link_to,
					      .adopt = sets_roster_adopt_reader};

/* Requests about a copy */

static struct sets_identity get_identity(struct sets_request *request)
{
	dev_t dev = sets_msg_get(&request->in);

	return (struct sets_identity){dev, sets_msg_get(&request->in)};
}

static int unknown(struct sets_call *call, struct sets_identity identity)
{
	if (sets_failure_recall(call, identity))
		return -1;
	return sets_fail(call, EIO, "setsd has no record of this open file");
}

static int read_range(struct sets_copy *copy, struct sets_request *request, int64_t offset,
		      int64_t length)
{
	length = sets_least(sets_least(length, SETS_PAYLOAD_MAX), sets_copy_size(copy) - offset);
	if (length <= 0)
		return 0;
	char *room = sets_buf_room(&request->out_payload, length);
	if (!room)
		return sets_fail_errno(&request->call, ENOMEM);
	if (sets_copy_read(copy, &request->call, room, length, offset))
		return -1;
	request->out_payload.length = length;
	return 0;
}

static int operate(struct sets_copy *copy, struct sets_request *request, int64_t first,
		   int64_t second)
{
	struct sets_call *call = &request->call;
	uint32_t op = request->in.op;

	if (op == SETS_OP_WRITE_READ)
		return read_range(copy, request, first, second);
	if (op == SETS_OP_WRITE_COMMIT)
		return sets_copy_commit(copy, call, SETS_COMMIT_DURABLE);
	if (!copy->writing)
		return sets_fail_errno(call, EBADF);
	switch (op) {
	case SETS_OP_WRITE_WRITE:
		if (sets_copy_memory(copy) > SETS_COPY_AHEAD && sets_copy_relieve(copy, call))
			return -1;
		return sets_copy_write(copy, call, request->payload, request->in.payload, first);
	case SETS_OP_WRITE_RESIZE:
		if (second && first <= sets_copy_size(copy))
			return 0;
		return sets_copy_resize(copy, call, first);
	case SETS_OP_WRITE_WHOLE:
		return sets_copy_hand(copy, request, (int)first);
	case SETS_OP_WRITE_ABANDON:
		copy->unguarded = true;
		sets_roster_update(copy);
		return sets_copy_make_whole(copy, call);
	default:
		return 0;
	}
}

static int serve_copy(struct sets_request *request)
{
	struct sets_identity identity = get_identity(request);
	int64_t first = sets_msg_more(&request->in) ? sets_msg_get(&request->in) : 0;
	int64_t second = sets_msg_more(&request->in) ? sets_msg_get(&request->in) : 0;
	struct sets_call *call = &request->call;
	struct sets_copy *copy;

	if (sets_request_check(request))
		return -1;
	if (first < 0 || second < 0 || first > SETS_WRITE_MARK - SETS_PAYLOAD_MAX)
		return sets_fail_errno(call, first > 0 ? EFBIG : EINVAL);
	if (sets_copy_take_identified(call, identity, &copy))
		return -1;
	if (!copy)
		return unknown(call, identity);
	int result = operate(copy, request, first, second);
	sets_copy_give(copy);
	return result;
}

/* Storing goes on beside the writer, which waits only if it is far ahead. */
static int serve_grew(struct sets_request *request)
{
	struct sets_identity identity = get_identity(request);
	struct sets_call *call = &request->call;
	int result = 0;

	if (sets_request_check(request))
		return -1;
	struct sets_copy *copy = hold(identity);
	if (!copy)
		return unknown(call, identity);
	sets_copies_lock();
	for (bool tried = false; !result && (copy->tended || !tried);) {
		tried |= !copy->tended;
		sets_copy_tend(copy);
		if (sets_copy_memory(copy) <= SETS_COPY_AHEAD)
			break;
		result = sets_copy_wait(copy, call);
	}
	if (!result && copy->error && sets_copy_memory(copy) > SETS_COPY_AHEAD)
		result = sets_fail(call, copy->error, "%s", copy->cause);
	sets_copies_unlock();
	sets_copy_release(copy);
	return result;
}

/* Until the daemon has closed its duplicate of a descriptor, it is itself a writer. */
static int take_settled(struct sets_copy *copy, struct sets_call *call)
{
	int result = 0;

	if (sets_copy_take(copy, call))
		return -1;
	sets_copies_lock();
	while (copy->handing && !result)
		result = sets_copy_wait(copy, call);
	sets_copies_unlock();
	if (result)
		sets_copy_give(copy);
	return result;
}

static int serve_closed(struct sets_request *request)
{
	struct sets_identity identity = get_identity(request);
	struct sets_call *call = &request->call;
	int result = 0;

	if (sets_request_check(request))
		return -1;
	struct sets_copy *copy = hold(identity);
	if (copy && !(result = take_settled(copy, call))) {
		if (sets_copy_finish(copy, call) && copy->stuck)
			result = sets_failure_explain(call, copy->error,
						      sets_copy_place(copy)->name, copy->cause, "");
		sets_copy_give(copy);
	}
	sets_msg_put(&request->out, copy != NULL);
	if (copy)
		sets_copy_release(copy);
	return result ? -1 : sets_failure_recall(call, identity);
}

/* Requests about all of them */

static bool is_writing(const struct sets_copy *copy, const void *run)
{
	return copy->writing && (!run || !strcmp(copy->run, run));
}

static int sync_one(struct sets_call *call, size_t index, void *arg)
{
	struct sets_copy *copy = ((struct sets_copy **)arg)[index];

	if (take_settled(copy, call))
		return -1;
	if (!sets_copy_has_writers(copy))
		sets_copy_finish(copy, call);
	else if (copy->appended || !sets_copy_place(copy)->store->remote)
		sets_copy_commit(copy, call, SETS_COMMIT_PLAIN);
	sets_copy_give(copy);
	return 0;
}

/* Store what is pending. `each`, if not NULL, is told of the copies that remain unstored. */
static int sync_copies(struct sets_call *call, const char *run, sets_failure_fn *each, void *arg)
{
	size_t count;
	struct sets_copy **copies = sets_copies_pick(call, is_writing, run, &count);

	if (!copies)
		return -1;
	int result = sets_task_each(call, count, SYNC_WIDTH, sync_one, copies);
	for (size_t i = 0; i < count; i++) {
		struct sets_copy *copy = copies[i];
		if (!result && each && !(result = sets_copy_take(copy, call))) {
			if (copy->writing && copy->error)
				result = each(sets_copy_place(copy)->name, copy->cause, "", arg);
			sets_copy_give(copy);
		}
		sets_copy_release(copy);
	}
	free(copies);
	return result;
}

static int send_failure(const char *name, const char *cause, const char *id, void *arg)
{
	struct sets_request *request = arg;

	sets_msg_put_text(&request->out, name);
	sets_msg_put_text(&request->out, cause);
	sets_msg_put_text(&request->out, id);
	return sets_request_part(request);
}

static int serve_sync(struct sets_request *request)
{
	const char *run = sets_msg_get_text(&request->in);

	run = *run ? run : NULL;
	if (sets_request_check(request) ||
	    sync_copies(&request->call, run, send_failure, request) ||
	    sets_failures_each(run, true, send_failure, request))
		return -1;
	return run ? 0 : sets_kept_each(&request->call, true, send_failure, request);
}

static int serve_settle(struct sets_request *request)
{
	const char *id = sets_msg_get_text(&request->in);
	int64_t how = sets_msg_get(&request->in);
	const char *to = sets_msg_get_text(&request->in);

	request->in.bad |= how < SETS_SETTLE_RETRY || how > SETS_SETTLE_DISCARD;
	return sets_request_check(request) ? -1 : sets_kept_settle(&request->call, id, how, to);
}

/* The service */

static void add_line(struct sets_buf *text, const char *what, const char *name, const char *cause,
		     const char *id)
{
	char shown[SETS_NAME_MAX] = "";

	sets_name_public(name, shown, sizeof(shown));
	for (char *at = shown; (at = strchr(at, '\n'));)
		*at = '?';
	sets_buf_printf(text, "%s%s%s: %s%s%s\n", what, *id ? " " : "", id, shown,
			*cause ? ": " : "", cause);
}

static int show_failure(const char *name, const char *cause, const char *id, void *text)
{
	add_line(text, *id ? "kept" : "failed", name, cause, id);
	return 0;
}

static void status(struct sets_buf *text)
{
	struct sets_call call;
	size_t cursor = 0;

	sets_copies_lock();
	for (const struct sets_copy *copy; (copy = sets_copy_next(&cursor));)
		if (copy->writing && (copy->named || copy->error))
			add_line(text, "writing", sets_copy_place(copy)->name,
				 copy->error ? copy->cause : "", "");
	sets_copies_unlock();
	sets_failures_each(NULL, false, show_failure, text);
	sets_call_init(&call);
	sets_kept_each(&call, false, show_failure, text);
}

static int start(struct sets_call *call)
{
	return sets_roster_start(call) ? -1 : sets_tending_start(call);
}

/* Readers count too: the locks on their copy bind only those who are given the same one. */
static bool busy(void)
{
	size_t cursor = 0;

	sets_copies_lock();
	bool any = sets_copy_next(&cursor);
	sets_copies_unlock();
	return any;
}

static void stop(void)
{
	struct sets_call call;
	size_t count;

	sets_tending_stop();
	sets_call_init(&call);
	sync_copies(&call, NULL, NULL, NULL);
	struct sets_copy **left = sets_copies_pick(&call, is_writing, NULL, &count);
	for (size_t i = 0; i < count; i++) {
		sets_copy_take(left[i], &call);
		sets_stream_cancel(left[i]);
		sets_copy_give(left[i]);
		sets_copy_release(left[i]);
	}
	free(left);
	sets_roster_stop();
}

static const struct sets_handler handlers[] = {
	{SETS_OP_WRITE_READ, serve_copy},     {SETS_OP_WRITE_WRITE, serve_copy},
	{SETS_OP_WRITE_RESIZE, serve_copy},   {SETS_OP_WRITE_GREW, serve_grew},
	{SETS_OP_WRITE_WHOLE, serve_copy},    {SETS_OP_WRITE_ABANDON, serve_copy},
	{SETS_OP_WRITE_CHECK, serve_copy},    {SETS_OP_WRITE_COMMIT, serve_copy},
	{SETS_OP_WRITE_CLOSED, serve_closed}, {SETS_OP_WRITE_SYNC, serve_sync},
	{SETS_OP_WRITE_SETTLE, serve_settle}, {0},
};

const struct sets_service sets_service_write = {.handlers = handlers,
						.start = start,
						.wrap = sets_write_wrap,
						.busy = busy,
						.status = status,
						.stop = stop};
