#include "config.h"

#include "store/sftp/link.h"

#include "base/map.h"
#include "base/task.h"

#include <endian.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#define PROTOCOL 3
#define PACKET_MAX (4 << 20)
#define READ_SIZE (256 << 10)
#define CHECK_INTERVAL (100 * SETS_MS)
#define HEAD 5 /* a type and an id */
#define IDLE_MAX (120 * SETS_SECOND)
/* A failed login is not repeated for each member of a set. */
#define FAILURE_KEPT (2 * SETS_SECOND)

struct sets_sftp_link {
	struct sets_child ssh;
	int wake;
	atomic_bool woken;
	struct sets_buf in; /* the thread's */

	pthread_mutex_t lock;
	pthread_cond_t changed;
	unsigned references; /* the thread has one */
	struct sets_buf out;
	size_t out_sent;
	struct sets_map asks;
	uint32_t last_id;
	int64_t heard;
	struct sets_buf extensions; /* each between newlines; fixed once it is greeted */
	bool greeted, closing, ended;
	int64_t ended_at; /* by sets_wall() */
	struct sets_call failure;
};

/* The link's thread does the sending, so that the requests of many threads leave together. */
static void push(struct sets_sftp_link *link)
{
	if (!atomic_exchange(&link->woken, true))
		eventfd_write(link->wake, 1);
}

/* These are called with the lock. */

static void close_link(struct sets_sftp_link *link)
{
	link->closing = true;
	eventfd_write(link->wake, 1);
}

/* Returns whether some is left. */
static bool flush(struct sets_sftp_link *link)
{
	struct sets_buf *out = &link->out;

	if (out->failed && !link->closing) {
		sets_fail_errno(&link->failure, ENOMEM);
		close_link(link);
	}
	if (link->closing || !out->length)
		return false;
	ssize_t sent = send(link->ssh.socket, out->data + link->out_sent,
			    out->length - link->out_sent, MSG_NOSIGNAL);
	if (sent < 0 && errno == EAGAIN)
		return true;
	/* After another error the thread will soon read the end. */
	link->out_sent = sent < 0 ? out->length : link->out_sent + (size_t)sent;
	if (link->out_sent >= out->length / 2) {
		memmove(out->data, out->data + link->out_sent, out->length - link->out_sent);
		sets_buf_truncate(out, out->length - link->out_sent);
		link->out_sent = 0;
	}
	return out->length;
}

static void compose(struct sets_sftp_link *link, enum sets_sftp_type type, uint32_t id,
		    const char *format, ...)
{
	va_list fields;

	va_start(fields, format);
	sets_sftp_compose(&link->out, type, id, format, fields);
	va_end(fields);
}

static bool close_handle(struct sets_sftp_link *link, struct sets_buf reply)
{
	struct sets_sftp_ask ask = {.reply = reply, .taken = HEAD};

	if (reply.length <= HEAD || *reply.data != SFTP_HANDLE)
		return false;
	compose(link, SFTP_CLOSE, ++link->last_id, "b", sets_sftp_bytes(&ask));
	return true;
}

static void take_packet(struct sets_sftp_link *link, struct sets_buf packet)
{
	struct sets_sftp_ask view = {.reply = packet, .taken = 1};
	uint32_t id = sets_sftp_number(&view);

	if (!link->greeted) {
		while (view.taken < packet.length && !view.bad) {
			struct sets_span name = sets_sftp_bytes(&view);

			sets_sftp_bytes(&view);
			sets_buf_printf(&link->extensions, "\n%.*s\n", (int)name.length, name.at);
		}
		link->greeted = true;
		pthread_cond_broadcast(&link->changed);
		return;
	}
	snprintf(view.key, sizeof(view.key), "%" PRIx32, id);
	struct sets_sftp_ask *ask = sets_map_remove(&link->asks, view.key);
	if (!ask) {
		close_handle(link, packet);
		return;
	}
	sets_buf_add(&ask->reply, packet.data, packet.length);
	ask->answered = true;
	sem_post(&ask->news);
}

static int take_packets(struct sets_sftp_link *link)
{
	struct sets_buf *in = &link->in;
	size_t at = 0;

	link->heard = sets_now();
	for (uint32_t length; in->length - at > sizeof(length); at += sizeof(length) + length) {
		char *packet = in->data + at + sizeof(length);

		memcpy(&length, in->data + at, sizeof(length));
		length = be32toh(length);
		if (length < HEAD || length > PACKET_MAX ||
		    (!link->greeted && *packet != SFTP_VERSION))
			return sets_fail(&link->failure, EPROTO, "the server's reply is not SFTP%s",
					 link->greeted
						 ? ""
						 : ": make sure that the remote shell's start-up "
						   "files print nothing");
		if (in->length - at - sizeof(length) < length)
			break;
		take_packet(link, (struct sets_buf){.data = packet, .length = length});
	}
	memmove(in->data, in->data + at, in->length - at);
	in->length -= at;
	return 0;
}

/* One wait and what it brings; it gives up the lock meanwhile. Returns whether to go on. */
static bool turn(struct sets_sftp_link *link)
{
	link->woken = false;
	struct pollfd fds[] = {{link->ssh.socket, (short)(POLLIN | (flush(link) ? POLLOUT : 0)), 0},
			       {link->ssh.errors, POLLIN, 0},
			       {link->wake, POLLIN, 0}};
	char *room = sets_buf_room(&link->in, READ_SIZE);
	ssize_t got = -1;
	eventfd_t count;

	if (!room)
		return false;
	pthread_mutex_unlock(&link->lock);
	int ready = poll(fds, SETS_COUNT(fds), IDLE_MAX / SETS_MS);
	if (fds[2].revents)
		eventfd_read(link->wake, &count);
	if (fds[1].revents)
		sets_child_listen(&link->ssh);
	if (fds[0].revents & ~POLLOUT) {
		got = recv(link->ssh.socket, room, READ_SIZE, 0);
		got = got < 0 && errno != EAGAIN ? 0 : got;
	}
	link->woken = true;
	pthread_mutex_lock(&link->lock);
	if (got > 0)
		link->in.length += (size_t)got;
	/* The store and this thread hold the two references of a link that nobody uses. */
	return got && (got < 0 || !take_packets(link)) && (ready || link->references > 2);
}

static void serve(void *arg)
{
	struct sets_sftp_link *link = arg;
	char said[SETS_CAUSE_MAX];

	pthread_mutex_lock(&link->lock);
	while (!link->closing && turn(link))
		continue;
	link->closing = true;
	int64_t grace = link->failure.error ? 0 : SETS_SECOND;
	pthread_mutex_unlock(&link->lock);
	int status = sets_child_end(&link->ssh, grace, said);

	pthread_mutex_lock(&link->lock);
	if (!link->failure.error && !link->greeted) {
		sets_ssh_fail(&link->failure, said, status);
	} else if (!link->failure.error) {
		sets_fail(&link->failure, EIO, "the connection was lost%s%s", *said ? ": " : "",
			  said);
		link->failure.transient = true;
	}
	link->ended = true;
	link->ended_at = sets_wall();
	size_t cursor = 0;
	for (struct sets_sftp_ask *ask; (ask = sets_map_next(&link->asks, &cursor));)
		sem_post(&ask->news);
	pthread_cond_broadcast(&link->changed);
	pthread_mutex_unlock(&link->lock);
	sets_sftp_release(link);
}

static void free_link(struct sets_sftp_link *link)
{
	if (link->wake >= 0)
		close(link->wake);
	sets_buf_free(&link->in);
	sets_buf_free(&link->out);
	sets_buf_free(&link->extensions);
	sets_map_free(&link->asks, NULL);
	free(link);
}

struct sets_sftp_link *sets_sftp_connect(struct sets_call *call, const struct sets_address *address)
{
	struct sets_sftp_link *link = malloc(sizeof(*link));
	char said[SETS_CAUSE_MAX];

	if (!link) {
		sets_fail_errno(call, ENOMEM);
		return NULL;
	}
	*link = (struct sets_sftp_link){.wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
					.lock = PTHREAD_MUTEX_INITIALIZER,
					.changed = PTHREAD_COND_INITIALIZER,
					.references = 3,
					.heard = sets_now()};
	if (link->wake < 0) {
		sets_fail_errno(call, errno);
	} else if (!sets_ssh_start(&link->ssh, call, address)) {
		compose(link, SFTP_INIT, PROTOCOL, "");
		if (!sets_task_start(serve, link))
			return link;
		sets_child_end(&link->ssh, 0, said);
		sets_fail_errno(call, ENOMEM);
	}
	free_link(link);
	return NULL;
}

/* With the lock. The server answers in order, so it is silent only if it answers nobody. */
static int check_alive(struct sets_sftp_link *link, struct sets_call *call, int64_t since)
{
	if (link->ended)
		return sets_fail_as(call, &link->failure);
	if (call->timeout && !link->closing &&
	    sets_now() - (link->heard > since ? link->heard : since) >= call->timeout) {
		sets_fail(&link->failure, ETIMEDOUT, "the server sent nothing for %g s",
			  (double)call->timeout / SETS_SECOND);
		close_link(link);
	}
	return 0;
}

int sets_sftp_ready(struct sets_sftp_link *link, struct sets_call *call)
{
	int result = 0;

	pthread_mutex_lock(&link->lock);
	while (!link->greeted && !result)
		result = check_alive(link, call, 0)
				 ? -1
				 : sets_call_wait(call, &link->changed, &link->lock);
	pthread_mutex_unlock(&link->lock);
	return result;
}

struct sets_sftp_link *sets_sftp_reuse(struct sets_sftp_link *link, const struct sets_call *call)
{
	pthread_mutex_lock(&link->lock);
	bool usable = link->greeted ? !link->closing
				    : !link->ended || (!link->failure.transient &&
						       call->fresh_after <= link->ended_at &&
						       sets_wall() - link->ended_at < FAILURE_KEPT);
	link->references += usable;
	pthread_mutex_unlock(&link->lock);
	return usable ? link : NULL;
}

void sets_sftp_release(struct sets_sftp_link *link)
{
	if (!link)
		return;
	pthread_mutex_lock(&link->lock);
	unsigned left = --link->references;
	if (left == 1 && !link->ended)
		close_link(link);
	pthread_mutex_unlock(&link->lock);
	if (!left)
		free_link(link);
}

bool sets_sftp_offers(const struct sets_sftp_link *link, const char *extension)
{
	char line[64];

	snprintf(line, sizeof(line), "\n%s\n", extension);
	return link->extensions.length && strstr(link->extensions.data, line);
}

void sets_sftp_send(struct sets_sftp_link *link, struct sets_sftp_ask *ask,
		    enum sets_sftp_type type, const char *format, ...)
{
	va_list fields;

	pthread_mutex_lock(&link->lock);
	va_start(fields, format);
	sets_sftp_compose(&link->out, type, ++link->last_id, format, fields);
	va_end(fields);
	if (ask) {
		snprintf(ask->key, sizeof(ask->key), "%" PRIx32, link->last_id);
		sem_init(&ask->news, 0, 0);
		link->out.failed |= sets_map_put(&link->asks, ask->key, ask) != 0;
	}
	pthread_mutex_unlock(&link->lock);
}

/* It holds no lock while it waits, or when it is woken: hundreds of threads may be here. */
static int await_reply(struct sets_sftp_link *link, struct sets_call *call,
		       struct sets_sftp_ask *ask)
{
	int64_t since = sets_now();

	push(link);
	for (;;) {
		int64_t until = sets_now() + CHECK_INTERVAL;

		until = call->deadline && call->deadline < until ? call->deadline : until;
		sem_clockwait(&ask->news, CLOCK_MONOTONIC,
			      &(struct timespec){until / SETS_SECOND, until % SETS_SECOND});
		if (ask->answered)
			return 0;
		pthread_mutex_lock(&link->lock);
		int result = check_alive(link, call, since);
		pthread_mutex_unlock(&link->lock);
		if (result || sets_call_check(call))
			return -1;
	}
}

int sets_sftp_await(struct sets_sftp_link *link, struct sets_call *call, struct sets_sftp_ask *ask,
		    enum sets_sftp_type type)
{
	if (!ask->answered && await_reply(link, call, ask))
		return -1;
	return sets_sftp_expect(call, ask, type);
}

void sets_sftp_drop(struct sets_sftp_link *link, struct sets_sftp_ask *ask)
{
	if (!*ask->key)
		return;
	/* The lock also shows that the link's thread has done with the ask. */
	pthread_mutex_lock(&link->lock);
	if (!ask->answered)
		sets_map_remove(&link->asks, ask->key);
	bool closes = close_handle(link, ask->reply);
	pthread_mutex_unlock(&link->lock);
	if (closes)
		push(link);
	sets_buf_free(&ask->reply);
	*ask = (struct sets_sftp_ask){0};
}

int sets_sftp_finish(struct sets_sftp_link *link, struct sets_call *call, struct sets_sftp_ask *ask)
{
	int result = sets_sftp_await(link, call, ask, SFTP_STATUS);

	sets_sftp_drop(link, ask);
	return result;
}

int sets_sftp_finish_stat(struct sets_sftp_link *link, struct sets_call *call,
			  struct sets_sftp_ask *ask, struct sets_stat *st)
{
	int result = sets_sftp_await(link, call, ask, SFTP_ATTRS);

	if (!result) {
		sets_sftp_stat(ask, st);
		result = sets_sftp_check(call, ask);
	}
	sets_sftp_drop(link, ask);
	return result;
}
