/* Answering peers: a task for the listener, and one for each line. */
#include "config.h"

#include "share/circle.h"

#include "share/line.h"
#include "share/swarm.h"
#include "share/work.h"

#include <endian.h>
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define LINES_MAX 256
/* For a handshake, and for a request with its reply. */
#define PATIENCE (10 * SETS_SECOND)
#define PAUSE (100 * SETS_MS)

struct door {
	int fd;
	const char *own;
};

static atomic_uint lines;

static const struct sets_secret *find_secret(const char *name, void *own)
{
	struct sets_circle *circle = sets_circle_next(own, name, &(size_t){0});

	return circle ? &circle->secret : NULL;
}

/* A file that we lack and a proof that fails get the same answer. */
static size_t find_block(const struct sets_line *line, const char *own,
			 const struct sets_line_request *request, void *bytes)
{
	char name[SETS_SHARE_NAME + 1] = "";
	size_t cursor = 0, length = 0;
	struct sets_circle *circle;

	memcpy(name, request->file, SETS_SHARE_NAME);
	while (!length && (circle = sets_circle_next(own, sets_line_secret(line)->name, &cursor))) {
		struct sets_swarm *swarm = sets_swarm_find(circle, name);
		struct sets_mac proof;

		if (swarm && !sets_line_prove(line, &swarm->key, &proof) &&
		    sets_mac_equal(&proof, &request->proof))
			length = sets_swarm_lend(swarm, be32toh(request->block), bytes);
		sets_swarm_release(swarm);
	}
	return length;
}

static int answer(struct sets_line *line, struct sets_call *call, const char *own)
{
	struct sets_line_request request;

	call->deadline = sets_now() + PATIENCE;
	if (sets_line_receive(line, call, &request, sizeof(request)))
		return -1;
	struct sets_line_reply *reply = malloc(sizeof(*reply) + SETS_SHARE_BLOCK_MAX);
	if (!reply)
		return -1;
	uint32_t op = be32toh(request.op);
	size_t length = op == SETS_LINE_GET ? find_block(line, own, &request, reply + 1) : 0;
	reply->status = htobe32(op == SETS_LINE_PING || length ? SETS_LINE_OK
				: op == SETS_LINE_GET	       ? SETS_LINE_ABSENT
							       : SETS_LINE_UNKNOWN_OP);
	reply->length = htobe32((uint32_t)length);
	call->deadline = sets_now() + PATIENCE;
	int result = sets_line_send(line, call, reply, sizeof(*reply) + length);
	free(reply);
	if (!result)
		sets_share_counts.served += (int64_t)length;
	return result;
}

static void serve_line(void *arg)
{
	struct door *door = arg;
	struct sets_call call = sets_work_call();

	call.deadline = sets_now() + PATIENCE;
	struct sets_line *line = sets_line_answer(&call, door->fd, find_secret, (void *)door->own);
	while (line && !sets_work_stopping() && !answer(line, &call, door->own))
		;
	sets_line_close(line);
	free(door);
	lines--;
}

static int start(void (*run)(void *), int fd, const char *own)
{
	struct door *door = malloc(sizeof(*door));

	if (!door)
		return -1;
	*door = (struct door){fd, own};
	int result = sets_work_start(run, door);
	if (result)
		free(door);
	return result;
}

static void keep_door(void *arg)
{
	struct door *door = arg;
	struct sets_call call = sets_work_call();

	while (!sets_work_stopping()) {
		int fd = accept4(door->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

		if (fd < 0 && errno == EAGAIN) {
			sets_work_poll(&call, door->fd, POLLIN);
		} else if (fd < 0) {
			sets_call_sleep(&call, PAUSE);
		} else if (lines++ >= LINES_MAX || start(serve_line, fd, door->own)) {
			lines--;
			close(fd);
		}
	}
	close(door->fd);
	free(door);
}

int sets_serve_start(struct sets_call *call, int listener, const char *own)
{
	return start(keep_door, listener, own) ? sets_fail_errno(call, ENOMEM) : 0;
}
