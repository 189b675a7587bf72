/* A thread reads the socket, and hands each reply to the exchange that has its id. */
#include "config.h"

#include "wire/channel.h"

#include "base/task.h"
#include "wire/store.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define BUCKETS 256

struct sets_arrival {
	STAILQ_ENTRY(sets_arrival) link;
	struct sets_msg msg;
	unsigned char fields[];
};

struct sets_channel {
	int socket;
	pthread_t reader;
	atomic_uint references, last_id;
	pthread_mutex_t sending;

	pthread_mutex_t lock; /* of the rest, and of the exchanges' arrivals */
	LIST_HEAD(, sets_exchange) exchanges[BUCKETS];
	struct sets_call failure; /* its error is set once the channel is broken */

	unsigned char fields[SETS_FIELDS_MAX];
};

static void break_with(struct sets_channel *channel, const struct sets_call *failure)
{
	struct sets_exchange *exchange;

	pthread_mutex_lock(&channel->lock);
	if (!channel->failure.error)
		sets_fail_as(&channel->failure, failure);
	for (size_t i = 0; i < BUCKETS; i++)
		LIST_FOREACH (exchange, &channel->exchanges[i], link)
			pthread_cond_signal(&exchange->arrived);
	pthread_mutex_unlock(&channel->lock);
	shutdown(channel->socket, SHUT_RDWR);
}

void sets_channel_break(struct sets_channel *channel, int error)
{
	struct sets_call failure;

	sets_fail_errno(&failure, error);
	break_with(channel, &failure);
}

bool sets_channel_broken(struct sets_channel *channel)
{
	pthread_mutex_lock(&channel->lock);
	bool broken = channel->failure.error;
	pthread_mutex_unlock(&channel->lock);
	return broken;
}

static int discard_payload(struct sets_channel *channel, size_t length)
{
	for (size_t step; length; length -= step) {
		step = length < sizeof(channel->fields) ? length : sizeof(channel->fields);
		if (sets_wire_read(channel->socket, channel->fields, step))
			return -1;
	}
	return 0;
}

static int take_payload(struct sets_channel *channel, struct sets_exchange *exchange, size_t length)
{
	if (!length)
		return 0;
	if (!exchange->payload) {
		exchange->payload = malloc(length);
		exchange->capacity = exchange->payload ? length : 0;
	}
	if (length > exchange->capacity) {
		errno = exchange->payload ? EPROTO : ENOMEM;
		return -1;
	}
	exchange->received = length;
	return sets_wire_read(channel->socket, exchange->payload, length);
}

/* Takes msg's descriptor. */
static int deliver(struct sets_channel *channel, const struct sets_msg *msg)
{
	struct sets_arrival *arrival = malloc(sizeof(*arrival) + msg->length);
	struct sets_exchange *exchange = NULL;

	pthread_mutex_lock(&channel->lock);
	LIST_FOREACH (exchange, &channel->exchanges[msg->id % BUCKETS], link)
		if (exchange->id == msg->id)
			break;
	if (exchange && arrival)
		exchange->filling = true;
	pthread_mutex_unlock(&channel->lock);
	if (!exchange || !arrival) {
		if (msg->fd >= 0)
			close(msg->fd);
		free(arrival);
		errno = ENOMEM;
		return exchange ? -1 : discard_payload(channel, msg->payload);
	}

	arrival->msg = *msg;
	arrival->msg.data = memcpy(arrival->fields, msg->data, msg->length);
	int result = take_payload(channel, exchange, msg->payload);
	if (result)
		arrival->msg.op = 0;
	pthread_mutex_lock(&channel->lock);
	STAILQ_INSERT_TAIL(&exchange->arrivals, arrival, link);
	exchange->filling = false;
	pthread_cond_signal(&exchange->arrived);
	pthread_mutex_unlock(&channel->lock);
	return result;
}

static int fail_lost(struct sets_call *call)
{
	return sets_fail(call, ECONNRESET, "the connection to setsd was lost");
}

static void *read_replies(void *arg)
{
	struct sets_channel *channel = arg;
	struct sets_call failure;
	struct sets_msg msg;

	fail_lost(&failure);
	sets_msg_init(&msg, 0, channel->fields, sizeof(channel->fields));
	while (!TEMP_FAILURE_RETRY(sets_wire_receive(channel->socket, &msg))) {
		if (!msg.id && msg.op == SETS_OP_FAIL) { /* the HELLO's */
			sets_msg_get_failure(&msg, &failure);
			break;
		}
		if (deliver(channel, &msg))
			break;
	}
	break_with(channel, &failure);
	return NULL;
}

struct sets_channel *sets_channel_open(struct sets_call *call, unsigned flags)
{
	char cause[SETS_CAUSE_MAX];
	int socket = sets_wire_connect(call->env, flags, cause, sizeof(cause));

	if (socket < 0) {
		sets_fail(call, errno, "%s", cause);
		return NULL;
	}
	struct sets_channel *channel = calloc(1, sizeof(*channel));
	int error = ENOMEM;
	if (channel) {
		channel->socket = socket;
		channel->references = 1;
		pthread_mutex_init(&channel->sending, NULL);
		pthread_mutex_init(&channel->lock, NULL);
		error = sets_thread_start(&channel->reader, read_replies, channel);
	}
	if (!error)
		return channel;
	sets_fail_errno(call, error);
	close(socket);
	free(channel);
	return NULL;
}

struct sets_channel *sets_channel_hold(struct sets_channel *channel)
{
	atomic_fetch_add(&channel->references, 1);
	return channel;
}

void sets_channel_release(struct sets_channel *channel)
{
	if (!channel || atomic_fetch_sub(&channel->references, 1) != 1)
		return;
	shutdown(channel->socket, SHUT_RDWR);
	pthread_join(channel->reader, NULL);
	close(channel->socket);
	free(channel);
}

static uint32_t new_id(struct sets_channel *channel)
{
	uint32_t id = 0;

	while (!id)
		id = atomic_fetch_add(&channel->last_id, 1);
	return id;
}

static int send_as(struct sets_channel *channel, uint32_t id, struct sets_msg request,
		   const void *payload, size_t length)
{
	request.id = id;
	pthread_mutex_lock(&channel->sending);
	int result = sets_wire_send(channel->socket, &request, payload, length);
	pthread_mutex_unlock(&channel->sending);
	return result;
}

void sets_channel_tell(struct sets_channel *channel, struct sets_msg *request)
{
	send_as(channel, new_id(channel), *request, NULL, 0);
}

int sets_exchange_begin(struct sets_exchange *exchange, struct sets_channel *channel,
			struct sets_call *call, const struct sets_msg *request, const void *payload,
			size_t length)
{
	exchange->channel = sets_channel_hold(channel);
	exchange->id = new_id(channel);
	exchange->reply.fd = -1;
	STAILQ_INIT(&exchange->arrivals);
	pthread_cond_init(&exchange->arrived, NULL);
	pthread_mutex_lock(&channel->lock);
	LIST_INSERT_HEAD(&channel->exchanges[exchange->id % BUCKETS], exchange, link);
	pthread_mutex_unlock(&channel->lock);

	/* If the daemon has hung up, the reader will say why. */
	if (!send_as(channel, exchange->id, *request, payload, length) || errno == EPIPE ||
	    errno == ECONNRESET)
		return 0;
	exchange->finished = true;
	return sets_fail_errno(call, request->bad ? ENAMETOOLONG : errno);
}

static void drop_reply(struct sets_exchange *exchange)
{
	if (exchange->reply.fd >= 0)
		close(exchange->reply.fd);
	exchange->reply.fd = -1;
	free(exchange->current);
	exchange->current = NULL;
}

static bool pop_reply(struct sets_exchange *exchange)
{
	drop_reply(exchange);
	exchange->current = STAILQ_FIRST(&exchange->arrivals);
	if (!exchange->current)
		return false;
	STAILQ_REMOVE_HEAD(&exchange->arrivals, link);
	exchange->reply = exchange->current->msg;
	return true;
}

int sets_exchange_next(struct sets_exchange *exchange, struct sets_call *call)
{
	struct sets_channel *channel = exchange->channel;
	int result = 0;

	pthread_mutex_lock(&channel->lock);
	while (!pop_reply(exchange) && !result)
		result = channel->failure.error
				 ? sets_fail_as(call, &channel->failure)
				 : sets_call_wait(call, &exchange->arrived, &channel->lock);
	pthread_mutex_unlock(&channel->lock);
	if (!exchange->current)
		return -1;
	if (exchange->reply.op == SETS_OP_PART)
		return 1;
	exchange->finished = true;
	if (exchange->reply.op == SETS_OP_FAIL)
		return sets_msg_get_failure(&exchange->reply, call);
	return exchange->reply.op == SETS_OP_DONE ? 0 : fail_lost(call);
}

void sets_exchange_end(struct sets_exchange *exchange)
{
	struct sets_channel *channel = exchange->channel;

	if (!channel)
		return;
	pthread_mutex_lock(&channel->lock);
	while (exchange->filling)
		pthread_cond_wait(&exchange->arrived, &channel->lock);
	LIST_REMOVE(exchange, link);
	pthread_mutex_unlock(&channel->lock);
	while (pop_reply(exchange))
		;
	if (!exchange->finished)
		send_as(channel, exchange->id, (struct sets_msg){.op = SETS_OP_CANCEL, .fd = -1},
			NULL, 0);
	pthread_cond_destroy(&exchange->arrived);
	exchange->channel = NULL;
	sets_channel_release(channel);
}
