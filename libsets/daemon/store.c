/* The daemon's view, served to sessions. */
#include "config.h"

#include "daemon/daemon.h"

#include "name/name.h"
#include "wire/store.h"

#include <errno.h>
#include <unistd.h>

/* A listing that is still arriving is passed on at least this often. */
#define LIST_DELAY (2 * SETS_MS)

static const char *get_name(struct sets_request *request)
{
	sets_msg_get_terms(&request->in, &request->call);
	return sets_msg_get_text(&request->in);
}

static unsigned get_flags(struct sets_request *request)
{
	return (unsigned)sets_msg_get(&request->in);
}

static int serve_stat(struct sets_request *request)
{
	const char *name = get_name(request);
	unsigned flags = get_flags(request);
	struct sets_stat st;

	if (sets_request_check(request) ||
	    sets_store_stat(sets_daemon_view(), &request->call, name, flags, &st))
		return -1;
	sets_msg_put_stat(&request->out, &st);
	return 0;
}

struct listing {
	struct sets_request *request;
	int64_t waiting_since;
};

static int put_entry(struct sets_call *call, const char *name, const struct sets_stat *st,
		     void *arg)
{
	struct listing *listing = arg;
	struct sets_msg *out = &listing->request->out;

	if (!out->length)
		listing->waiting_since = sets_now();
	sets_msg_put_text(out, name);
	sets_msg_put_stat(out, st);
	if (out->capacity - out->length > (size_t)2 * SETS_NAME_MAX &&
	    sets_now() - listing->waiting_since < LIST_DELAY)
		return 0;
	return sets_request_part(listing->request) ? sets_fail_as(call, &listing->request->call)
						   : 0;
}

static int serve_list(struct sets_request *request)
{
	const char *name = get_name(request), *prefix = sets_msg_get_text(&request->in);
	unsigned flags = get_flags(request);

	if (sets_request_check(request))
		return -1;
	int result = sets_store_list(sets_daemon_view(), &request->call, name, prefix, flags,
				     put_entry, &(struct listing){.request = request});
	/* What was listed before a failure is still delivered. */
	if (result && request->out.length)
		sets_request_part(request);
	return result;
}

static int serve_readlink(struct sets_request *request)
{
	const char *name = get_name(request);
	struct sets_buf target = {0};
	int result =
		sets_request_check(request)
			? -1
			: sets_store_readlink(sets_daemon_view(), &request->call, name, &target);

	if (!result)
		sets_msg_put_text(&request->out, target.data);
	sets_buf_free(&target);
	return result;
}

/* A failure here is left for the client to meet as it reads, after the bytes that are good. */
static bool read_whole(struct sets_request *request, struct sets_file *file)
{
	if (file->stat.size == SETS_NO_SIZE || file->stat.size > SETS_INLINE_MAX)
		return false;
	size_t size = (size_t)file->stat.size;
	char *room = sets_buf_room(&request->out_payload, size + 1);
	if (!room || sets_file_read_all(file, &request->call, room, size + 1, 0) != (ssize_t)size)
		return false;
	request->out_payload.length = size;
	return true;
}

static int serve_open(struct sets_request *request)
{
	const char *name = get_name(request);
	unsigned flags = get_flags(request);
	struct sets_call *call = &request->call;
	struct sets_file *file;
	int64_t handle = 0;

	if (sets_request_check(request) ||
	    sets_store_open(sets_daemon_view(), call, name, flags, &file))
		return -1;
	struct sets_stat st = file->stat;
	if (read_whole(request, file))
		sets_file_close(file);
	else
		handle = sets_handles_add(sets_connection_handles(request->connection), call, file,
					  request->in.id);
	sets_msg_put(&request->out, handle);
	sets_msg_put_stat(&request->out, &st);
	return handle < 0 ? -1 : 0;
}

static int use_read(struct sets_request *request, struct sets_file *file, int64_t offset,
		    int64_t length)
{
	size_t size = length >= 0 && length < SETS_READ_MAX ? (size_t)length : SETS_READ_MAX;
	char *room = sets_buf_room(&request->out_payload, size);
	ssize_t got = room ? sets_file_read(file, &request->call, room, size, offset)
			   : sets_fail_errno(&request->call, ENOMEM);

	if (got < 0)
		return -1;
	request->out_payload.length = (size_t)got;
	return 0;
}

struct reporting {
	struct sets_basin basin;
	struct sets_request *request;
};

static int report_poured(struct sets_basin *basin, struct sets_call *call, int64_t bytes)
{
	struct sets_request *request = ((struct reporting *)basin)->request;

	sets_msg_put(&request->out, bytes);
	return sets_request_part(request) ? sets_fail_as(call, &request->call) : 0;
}

/* The requests on a handle. */
static int serve_held(struct sets_request *request)
{
	struct sets_handles *handles = sets_connection_handles(request->connection);
	struct sets_msg *in = &request->in;
	struct sets_call *call = &request->call;
	int result = 0;

	sets_msg_get_terms(in, call);
	int64_t handle = sets_msg_get(in), first = sets_msg_more(in) ? sets_msg_get(in) : 0,
		second = sets_msg_more(in) ? sets_msg_get(in) : 0;
	struct sets_file *file =
		sets_request_check(request) ? NULL : sets_handles_borrow(handles, call, handle);
	if (!file)
		return -1;
	if (in->op == SETS_OP_READ) {
		result = use_read(request, file, first, second);
	} else if (in->op == SETS_OP_DESCRIPTOR) {
		request->out.fd = sets_file_descriptor(file, call, first);
		result = request->out.fd < 0 ? -1 : 0;
	} else if (in->op == SETS_OP_ADVISE) {
		sets_file_advise(file, call, first, second);
	} else if (in->op == SETS_OP_POUR) {
		result = sets_file_pour(
			file, call, &(struct reporting){{in->fd, report_poured}, request}.basin);
	}
	sets_handles_drop(handles, handle, in->op == SETS_OP_CLOSE);
	return result;
}

/* The content of a commit, which is in the client. */
struct supplied {
	struct sets_file file;
	pthread_mutex_t lock;
	int socket;
};

static ssize_t ask_supplier(int socket, struct sets_call *call, void *bytes, size_t length,
			    int64_t offset)
{
	unsigned char fields[2 * SETS_CAUSE_MAX];
	struct sets_msg msg;

	sets_msg_init(&msg, SETS_OP_READ, fields, sizeof(fields));
	sets_msg_put(&msg, offset);
	sets_msg_put(&msg, (int64_t)length);
	if (sets_wire_send(socket, &msg, NULL, 0) || sets_wire_receive(socket, &msg))
		return sets_fail(call, ECANCELED, "the writer has gone");
	if (msg.fd >= 0)
		close(msg.fd);
	if (msg.op == SETS_OP_FAIL)
		return sets_msg_get_failure(&msg, call);
	if (msg.payload > length || sets_wire_read(socket, bytes, msg.payload))
		return sets_fail_errno(call, EPROTO);
	return (ssize_t)msg.payload;
}

static ssize_t supplied_read(struct sets_file *file, struct sets_call *call, void *bytes,
			     size_t length, int64_t offset)
{
	struct supplied *self = (struct supplied *)file;

	pthread_mutex_lock(&self->lock);
	ssize_t got = ask_supplier(self->socket, call, bytes, length, offset);
	pthread_mutex_unlock(&self->lock);
	return got;
}

static bool are_in_order(const struct sets_extent *extents, size_t count)
{
	int64_t end = 0;

	for (size_t i = 0; i < count; i++) {
		if (extents[i].offset < end || extents[i].length < 0 ||
		    __builtin_add_overflow(extents[i].offset, extents[i].length, &end))
			return false;
	}
	return true;
}

static int serve_commit(struct sets_request *request)
{
	static const struct sets_file_ops ops = {.read = supplied_read};
	struct supplied content = {
		.file.ops = &ops, .lock = PTHREAD_MUTEX_INITIALIZER, .socket = request->in.fd};
	struct sets_change change = sets_change_of(&content.file);
	const char *name = get_name(request);
	struct sets_stat st;

	sets_stat_init(&content.file.stat, S_IFREG);
	sets_msg_get_change(&request->in, &change, &content.file.stat.size);
	change.extents = request->payload;
	change.extent_count = request->in.payload / sizeof(*change.extents);
	request->in.bad |= content.socket < 0 || content.file.stat.size < SETS_NO_SIZE ||
			   !are_in_order(change.extents, change.extent_count);
	if (sets_request_check(request) ||
	    sets_store_commit(sets_daemon_view(), &request->call, name, &change, &st))
		return -1;
	sets_msg_put_stat(&request->out, &st);
	return 0;
}

/* The requests with a name and a number. */
static int serve_one(struct sets_request *request)
{
	const char *name = get_name(request);
	unsigned number = get_flags(request);

	if (sets_request_check(request))
		return -1;
	return request->in.op == SETS_OP_MKDIR
		       ? sets_store_mkdir(sets_daemon_view(), &request->call, name, number)
		       : sets_store_remove(sets_daemon_view(), &request->call, name, number);
}

/* The requests with two names. */
static int serve_two(struct sets_request *request)
{
	const char *name = get_name(request), *other = sets_msg_get_text(&request->in);
	unsigned flags = request->in.op == SETS_OP_RENAME ? get_flags(request) : 0;
	struct sets_store *view = sets_daemon_view();

	if (sets_request_check(request))
		return -1;
	if (request->in.op == SETS_OP_RENAME)
		return sets_store_rename(view, &request->call, name, other, flags);
	return request->in.op == SETS_OP_LINK
		       ? sets_store_link(view, &request->call, name, other)
		       : sets_store_symlink(view, &request->call, other, name);
}

static int serve_attributes(struct sets_request *request)
{
	const char *name = get_name(request);
	struct sets_attributes attributes;

	attributes.mode = get_flags(request);
	attributes.uid = get_flags(request);
	attributes.gid = get_flags(request);
	attributes.mtime = sets_msg_get(&request->in);
	return sets_request_check(request)
		       ? -1
		       : sets_store_set_attributes(sets_daemon_view(), &request->call, name,
						   &attributes);
}

static int serve_sync(struct sets_request *request)
{
	const char *name = get_name(request);

	return sets_request_check(request)
		       ? -1
		       : sets_store_sync(sets_daemon_view(), &request->call, name);
}

static const struct sets_handler handlers[] = {
	{SETS_OP_STAT, serve_stat},	    {SETS_OP_LIST, serve_list},
	{SETS_OP_READLINK, serve_readlink}, {SETS_OP_OPEN, serve_open},
	{SETS_OP_READ, serve_held},	    {SETS_OP_DESCRIPTOR, serve_held},
	{SETS_OP_ADVISE, serve_held},	    {SETS_OP_POUR, serve_held},
	{SETS_OP_CLOSE, serve_held},	    {SETS_OP_COMMIT, serve_commit},
	{SETS_OP_MKDIR, serve_one},	    {SETS_OP_REMOVE, serve_one},
	{SETS_OP_RENAME, serve_two},	    {SETS_OP_LINK, serve_two},
	{SETS_OP_SYMLINK, serve_two},	    {SETS_OP_ATTRIBUTES, serve_attributes},
	{SETS_OP_SYNC, serve_sync},	    {0},
};

const struct sets_service sets_service_store = {.handlers = handlers};
