#include "config.h"

#include "wire/session.h"

#include "base/io.h"
#include "name/name.h"
#include "wire/channel.h"
#include "wire/store.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

struct session {
	struct sets_store store;
	pthread_mutex_t lock;
	struct sets_channel *channel;
	bool aborted;
};

struct request {
	struct sets_msg msg;
	struct sets_exchange exchange;
	unsigned char fields[2 * SETS_NAME_MAX];
};

/* A file that the daemon holds open for us. */
struct held_file {
	struct sets_file file;
	struct sets_channel *channel;
	int64_t handle;
};

/* A file that came whole. */
struct whole_file {
	struct sets_file file;
	struct sets_file *reader;
	void *bytes;
};

static struct sets_channel *live_channel(struct sets_store *store, struct sets_call *call)
{
	struct session *self = (struct session *)store;
	struct sets_channel *channel = NULL;

	pthread_mutex_lock(&self->lock);
	if (self->aborted) {
		sets_fail_errno(call, ECANCELED);
	} else {
		if (!self->channel || sets_channel_broken(self->channel)) {
			sets_channel_release(self->channel);
			self->channel = sets_channel_open(call, 0);
		}
		if (self->channel)
			channel = sets_channel_hold(self->channel);
	}
	pthread_mutex_unlock(&self->lock);
	return channel;
}

static struct sets_msg *compose(struct request *request, const struct sets_call *call, uint32_t op,
				const char *name)
{
	request->exchange = (struct sets_exchange){0};
	sets_msg_init(&request->msg, op, request->fields, sizeof(request->fields));
	sets_msg_put_terms(&request->msg, call);
	if (name)
		sets_msg_put_text(&request->msg, name);
	return &request->msg;
}

static int begin(struct sets_store *store, struct sets_call *call, struct request *request,
		 const void *payload, size_t length)
{
	struct sets_channel *channel = live_channel(store, call);

	if (!channel)
		return -1;
	int result = sets_exchange_begin(&request->exchange, channel, call, &request->msg, payload,
					 length);
	sets_channel_release(channel);
	return result;
}

static int finish(struct request *request, int result)
{
	sets_exchange_end(&request->exchange);
	return result;
}

/* For a request that changes something. */
static int perform(struct sets_store *store, struct sets_call *call, struct request *request)
{
	return finish(request, begin(store, call, request, NULL, 0)
				       ? -1
				       : sets_exchange_next(&request->exchange, call));
}

/* The first reply to a request that changes nothing, and so can go to a second daemon. */
static int inquire(struct sets_store *store, struct sets_call *call, struct request *request)
{
	struct sets_exchange *exchange = &request->exchange;

	for (bool again = true;; again = false) {
		int result = begin(store, call, request, NULL, 0)
				     ? -1
				     : sets_exchange_next(exchange, call);

		if (result >= 0)
			return result;
		bool lost = exchange->channel && sets_channel_broken(exchange->channel);
		sets_exchange_end(exchange);
		free(exchange->payload);
		*exchange = (struct sets_exchange){0};
		if (!again || !lost)
			return -1;
	}
}

static int session_stat(struct sets_store *store, struct sets_call *call, const char *name,
			unsigned flags, struct sets_stat *st)
{
	struct request request;

	sets_msg_put(compose(&request, call, SETS_OP_STAT, name), flags);
	if (inquire(store, call, &request))
		return finish(&request, -1);
	sets_msg_get_stat(&request.exchange.reply, st);
	return finish(&request, 0);
}

static int session_list(struct sets_store *store, struct sets_call *call, const char *name,
			const char *prefix, unsigned flags, sets_entry_fn *each, void *arg)
{
	struct request request;
	struct sets_msg *reply = &request.exchange.reply;

	sets_msg_put_text(compose(&request, call, SETS_OP_LIST, name), prefix);
	sets_msg_put(&request.msg, flags);
	for (int more = inquire(store, call, &request);;
	     more = sets_exchange_next(&request.exchange, call)) {
		while (more >= 0 && sets_msg_more(reply)) {
			const char *entry = sets_msg_get_text(reply);
			struct sets_stat st;

			sets_msg_get_stat(reply, &st);
			if (reply->bad ? sets_fail_errno(call, EPROTO)
				       : each(call, entry, &st, arg))
				more = -1;
		}
		if (more <= 0)
			return finish(&request, more);
	}
}

static int session_readlink(struct sets_store *store, struct sets_call *call, const char *name,
			    struct sets_buf *target)
{
	struct request request;

	compose(&request, call, SETS_OP_READLINK, name);
	if (inquire(store, call, &request))
		return finish(&request, -1);
	sets_buf_puts(target, sets_msg_get_text(&request.exchange.reply));
	return finish(&request, 0);
}

static struct sets_msg *compose_held(struct request *request, const struct sets_call *call,
				     uint32_t op, const struct sets_file *file)
{
	sets_msg_put(compose(request, call, op, NULL), ((const struct held_file *)file)->handle);
	return &request->msg;
}

static int ask_held(struct sets_file *file, struct sets_call *call, struct request *request)
{
	return sets_exchange_begin(&request->exchange, ((struct held_file *)file)->channel, call,
				   &request->msg, NULL, 0)
		       ? -1
		       : sets_exchange_next(&request->exchange, call);
}

static ssize_t held_read(struct sets_file *file, struct sets_call *call, void *bytes, size_t length,
			 int64_t offset)
{
	struct request request;

	sets_msg_put(compose_held(&request, call, SETS_OP_READ, file), offset);
	sets_msg_put(&request.msg, (int64_t)length);
	request.exchange.payload = bytes;
	request.exchange.capacity = length;
	return finish(&request, ask_held(file, call, &request))
		       ? -1
		       : (ssize_t)request.exchange.received;
}

static int held_descriptor(struct sets_file *file, struct sets_call *call, bool wait)
{
	struct request request;

	sets_msg_put(compose_held(&request, call, SETS_OP_DESCRIPTOR, file), wait);
	if (ask_held(file, call, &request))
		return finish(&request, -1);
	int fd = request.exchange.reply.fd;
	request.exchange.reply.fd = -1;
	return finish(&request, fd < 0 ? sets_fail_errno(call, EMFILE) : fd);
}

static void held_advise(struct sets_file *file, struct sets_call *call, int64_t offset,
			int64_t length)
{
	struct request request;

	sets_msg_put(compose_held(&request, call, SETS_OP_ADVISE, file), offset);
	sets_msg_put(&request.msg, length);
	sets_channel_tell(((struct held_file *)file)->channel, &request.msg);
}

static int held_pour(struct sets_file *file, struct sets_call *call, struct sets_basin *basin)
{
	struct request request;

	compose_held(&request, call, SETS_OP_POUR, file)->fd = basin->fd;
	int more = ask_held(file, call, &request);
	while (more > 0)
		more = sets_basin_note(basin, call, sets_msg_get(&request.exchange.reply))
			       ? -1
			       : sets_exchange_next(&request.exchange, call);
	return finish(&request, more);
}

static void held_close(struct sets_file *file)
{
	struct sets_channel *channel = ((struct held_file *)file)->channel;
	struct request request;

	sets_channel_tell(channel,
			  compose_held(&request, &(struct sets_call){0}, SETS_OP_CLOSE, file));
	sets_channel_release(channel);
	free(file);
}

static struct sets_file *held_file(struct sets_exchange *exchange, int64_t handle)
{
	static const struct sets_file_ops ops = {.read = held_read,
						 .descriptor = held_descriptor,
						 .advise = held_advise,
						 .pour = held_pour,
						 .close = held_close};
	struct held_file *self = malloc(sizeof(*self));

	if (!self)
		return NULL;
	*self = (struct held_file){.file.ops = &ops,
				   .channel = sets_channel_hold(exchange->channel),
				   .handle = handle};
	return &self->file;
}

static ssize_t whole_read(struct sets_file *file, struct sets_call *call, void *bytes,
			  size_t length, int64_t offset)
{
	return sets_file_read(((struct whole_file *)file)->reader, call, bytes, length, offset);
}

static void whole_close(struct sets_file *file)
{
	struct whole_file *self = (struct whole_file *)file;

	sets_file_close(self->reader);
	free(self->bytes);
	free(self);
}

static struct sets_file *whole_file(struct sets_exchange *exchange, struct sets_call *call)
{
	static const struct sets_file_ops ops = {.read = whole_read, .close = whole_close};
	struct whole_file *self = malloc(sizeof(*self));
	struct sets_file *reader = sets_file_of_bytes(call, exchange->payload, exchange->received);

	if (!self || !reader) {
		sets_file_close(reader);
		free(self);
		return NULL;
	}
	*self = (struct whole_file){.file.ops = &ops, .reader = reader, .bytes = exchange->payload};
	exchange->payload = NULL;
	return &self->file;
}

static int session_open(struct sets_store *store, struct sets_call *call, const char *name,
			unsigned flags, struct sets_file **file)
{
	struct request request;
	struct sets_exchange *exchange = &request.exchange;

	sets_msg_put(compose(&request, call, SETS_OP_OPEN, name), flags);
	if (inquire(store, call, &request))
		return finish(&request, -1);
	int64_t handle = sets_msg_get(&exchange->reply);
	*file = handle ? held_file(exchange, handle) : whole_file(exchange, call);
	if (*file)
		sets_msg_get_stat(&exchange->reply, &(*file)->stat);
	free(exchange->payload);
	return finish(&request, *file ? 0 : sets_fail_errno(call, ENOMEM));
}

/* Answer the daemon's reads until it hangs up. Fails if the content or the call does. */
static int supply(struct sets_call *call, int socket, struct sets_file *content)
{
	unsigned char fields[2 * SETS_CAUSE_MAX];
	char *bytes = malloc(SETS_READ_MAX);
	ssize_t got = bytes ? 0 : sets_fail_errno(call, ENOMEM);
	struct sets_msg msg;

	sets_msg_init(&msg, 0, fields, sizeof(fields));
	while (got >= 0) {
		if (poll(&(struct pollfd){.fd = socket, .events = POLLIN}, 1, 100) <= 0) {
			got = sets_call_check(call);
			continue;
		}
		if (sets_wire_receive(socket, &msg))
			break;
		int64_t offset = sets_msg_get(&msg);
		size_t length = (size_t)sets_msg_get(&msg);
		got = sets_file_read(content, call, bytes,
				     length < SETS_READ_MAX ? length : SETS_READ_MAX, offset);
		sets_msg_init(&msg, SETS_OP_DONE, fields, sizeof(fields));
		if (got < 0)
			sets_msg_put_failure(&msg, call);
		sets_wire_send(socket, &msg, bytes, got < 0 ? 0 : (size_t)got);
	}
	free(bytes);
	return got < 0 ? -1 : 0;
}

static int session_commit(struct sets_store *store, struct sets_call *call, const char *name,
			  const struct sets_change *change, struct sets_stat *st)
{
	struct sets_change sent = *change;
	struct request request;
	int ends[2];

	if (!sent.patch || sent.extent_count > SETS_PAYLOAD_MAX / sizeof(*sent.extents)) {
		sent.patch = false;
		sent.extent_count = 0;
	}
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		return sets_fail_errno(call, errno);
	sets_msg_put_change(compose(&request, call, SETS_OP_COMMIT, name), &sent);
	request.msg.fd = ends[1];
	int result = begin(store, call, &request, sent.extents,
			   sent.extent_count * sizeof(*sent.extents));
	close(ends[1]);
	result = result || supply(call, ends[0], sent.content) ? -1 : 0;
	close(ends[0]);
	if (result || sets_exchange_next(&request.exchange, call))
		return finish(&request, -1);
	if (st)
		sets_msg_get_stat(&request.exchange.reply, st);
	return finish(&request, 0);
}

static int session_mkdir(struct sets_store *store, struct sets_call *call, const char *name,
			 uint32_t mode)
{
	struct request request;

	sets_msg_put(compose(&request, call, SETS_OP_MKDIR, name), mode);
	return perform(store, call, &request);
}

static int session_remove(struct sets_store *store, struct sets_call *call, const char *name,
			  bool directory)
{
	struct request request;

	sets_msg_put(compose(&request, call, SETS_OP_REMOVE, name), directory);
	return perform(store, call, &request);
}

static int session_rename(struct sets_store *store, struct sets_call *call, const char *from,
			  const char *to, unsigned flags)
{
	struct request request;

	sets_msg_put_text(compose(&request, call, SETS_OP_RENAME, from), to);
	sets_msg_put(&request.msg, flags);
	return perform(store, call, &request);
}

static int session_link(struct sets_store *store, struct sets_call *call, const char *from,
			const char *to)
{
	struct request request;

	sets_msg_put_text(compose(&request, call, SETS_OP_LINK, from), to);
	return perform(store, call, &request);
}

static int session_symlink(struct sets_store *store, struct sets_call *call, const char *target,
			   const char *name)
{
	struct request request;

	sets_msg_put_text(compose(&request, call, SETS_OP_SYMLINK, name), target);
	return perform(store, call, &request);
}

static int session_set_attributes(struct sets_store *store, struct sets_call *call,
				  const char *name, const struct sets_attributes *attributes)
{
	struct request request;

	sets_msg_put(compose(&request, call, SETS_OP_ATTRIBUTES, name), attributes->mode);
	sets_msg_put(&request.msg, attributes->uid);
	sets_msg_put(&request.msg, attributes->gid);
	sets_msg_put(&request.msg, attributes->mtime);
	return perform(store, call, &request);
}

static int session_sync(struct sets_store *store, struct sets_call *call, const char *name)
{
	struct request request;

	compose(&request, call, SETS_OP_SYNC, name);
	return perform(store, call, &request);
}

static void session_destroy(struct sets_store *store)
{
	sets_channel_release(((struct session *)store)->channel);
	free(store);
}

struct sets_store *sets_session_new(struct sets_call *call)
{
	static const struct sets_store_ops ops = {
		.stat = session_stat,
		.list = session_list,
		.readlink = session_readlink,
		.open = session_open,
		.commit = session_commit,
		.mkdir = session_mkdir,
		.remove = session_remove,
		.rename = session_rename,
		.link = session_link,
		.symlink = session_symlink,
		.set_attributes = session_set_attributes,
		.sync = session_sync,
		.destroy = session_destroy,
	};
	struct session *self = sets_store_new(call, sizeof(*self), &ops, strdup("session"));

	if (!self)
		return NULL;
	self->store.remote = true;
	pthread_mutex_init(&self->lock, NULL);
	return &self->store;
}

void sets_session_abort(struct sets_store *session)
{
	struct session *self = (struct session *)session;

	pthread_mutex_lock(&self->lock);
	self->aborted = true;
	if (self->channel)
		sets_channel_break(self->channel, ECANCELED);
	pthread_mutex_unlock(&self->lock);
}

int sets_ask(struct sets_call *call, unsigned flags, const struct sets_msg *request,
	     int (*answer)(struct sets_call *call, struct sets_msg *reply, void *arg), void *arg)
{
	struct sets_channel *channel = sets_channel_open(call, flags);
	struct sets_exchange exchange = {0};

	if (!channel)
		return -1;
	int more = sets_exchange_begin(&exchange, channel, call, request, NULL, 0) ? -1 : 1;
	while (more > 0) {
		more = sets_exchange_next(&exchange, call);
		if (more >= 0 && answer && answer(call, &exchange.reply, arg))
			more = -1;
	}
	sets_exchange_end(&exchange);
	free(exchange.payload);
	sets_channel_release(channel);
	return more;
}
