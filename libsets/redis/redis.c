/*
 * hiredis parses the replies. The socket is ours, because hiredis's own calls cannot be stopped,
 * raise SIGPIPE, and leave the descriptor to programs that we start.
 */
#include "config.h"

#include "redis/redis.h"

#include "codec/library.h"
#include "redis/address.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define CHECK_MS 100

#define QUOTE(text) #text
#define SONAME(version) "libhiredis.so." QUOTE(version)
#define FUNCTIONS(F)                                                                               \
	F(redisReaderCreate)                                                                       \
	F(redisReaderFeed) F(redisReaderGetReply) F(redisReaderFree) F(freeReplyObject)
SETS_LIBRARY(lib, SONAME(HIREDIS_SONAME), FUNCTIONS);

struct sets_redis {
	struct sets_redis_address address;
	pthread_mutex_t lock;
	pthread_cond_t freed;
	bool busy; /* whoever set it owns the rest */
	int fd;
	redisReader *reader;
};

struct sets_redis *sets_redis_open(struct sets_call *call)
{
	const char *text = sets_call_getenv(call, "SETS_REDIS");
	struct sets_redis_address address;

	if (!text) {
		sets_fail(call, EDESTADDRREQ,
			  "SETS_REDIS is not set; give it a server, as in redis://HOST:6379");
		return NULL;
	}
	if (sets_redis_parse(call, text, &address) || sets_library_load(&lib.library, call))
		return NULL;
	struct sets_redis *redis = malloc(sizeof(*redis));
	if (!redis) {
		sets_fail_errno(call, ENOMEM);
		return NULL;
	}
	*redis = (struct sets_redis){.address = address,
				     .lock = PTHREAD_MUTEX_INITIALIZER,
				     .freed = PTHREAD_COND_INITIALIZER,
				     .fd = -1};
	return redis;
}

static void hang_up(struct sets_redis *redis)
{
	if (redis->fd >= 0)
		close(redis->fd);
	if (redis->reader)
		lib.redisReaderFree(redis->reader);
	redis->fd = -1;
	redis->reader = NULL;
}

void sets_redis_close(struct sets_redis *redis)
{
	if (redis)
		hang_up(redis);
	free(redis);
}

const char *sets_redis_name(const struct sets_redis *redis)
{
	return redis->address.name;
}

void sets_redis_free(redisReply *reply)
{
	if (reply)
		lib.freeReplyObject(reply);
}

/* Batches. */

static void seal(struct sets_redis_batch *batch)
{
	if (!batch->arguments)
		return;
	sets_buf_printf(&batch->sealed, "*%zu\r\n", batch->arguments);
	if (batch->open.failed)
		batch->sealed.failed = true;
	else
		sets_buf_add(&batch->sealed, batch->open.data, batch->open.length);
	sets_buf_free(&batch->open);
	batch->arguments = 0;
}

void sets_redis_bytes(struct sets_redis_batch *batch, const void *bytes, size_t length)
{
	sets_buf_printf(&batch->open, "$%zu\r\n", length);
	if (length)
		sets_buf_add(&batch->open, bytes, length);
	sets_buf_puts(&batch->open, "\r\n");
	batch->arguments++;
}

void sets_redis_text(struct sets_redis_batch *batch, const char *text)
{
	sets_redis_bytes(batch, text, strlen(text));
}

void sets_redis_printf(struct sets_redis_batch *batch, const char *format, ...)
{
	va_list arguments;
	char *text;

	va_start(arguments, format);
	int length = vasprintf(&text, format, arguments);
	va_end(arguments);
	if (length < 0) {
		batch->sealed.failed = true;
		return;
	}
	sets_redis_bytes(batch, text, (size_t)length);
	free(text);
}

void sets_redis_command(struct sets_redis_batch *batch, const char *words)
{
	seal(batch);
	batch->commands++;
	while (*words) {
		size_t length = strcspn(words, " ");

		sets_redis_bytes(batch, words, length);
		words += length + strspn(words + length, " ");
	}
}

void sets_redis_discard(struct sets_redis_batch *batch)
{
	sets_buf_free(&batch->sealed);
	sets_buf_free(&batch->open);
	*batch = (struct sets_redis_batch){0};
}

/* The socket. */

static int broke(struct sets_call *call, int error)
{
	sets_fail_errno(call, error);
	call->transient = true;
	return -1;
}

static int await(struct sets_redis *redis, struct sets_call *call, short events)
{
	int64_t end = sets_now() + (call->timeout ? call->timeout : SETS_REDIS_PATIENCE);
	struct pollfd watched = {.fd = redis->fd, .events = events};

	for (bool late = false; poll(&watched, 1, late ? 0 : CHECK_MS) <= 0;) {
		if (sets_call_check(call))
			return -1;
		if (late)
			return sets_fail_for_now(call, ETIMEDOUT, "the server does not answer");
		late = sets_now() >= end;
	}
	return 0;
}

static int dial(struct sets_redis *redis, struct sets_call *call, const struct sockaddr *address,
		socklen_t length)
{
	int error = 0, on = 1;

	hang_up(redis);
	redis->fd = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (redis->fd < 0 || (connect(redis->fd, address, length) && errno != EINPROGRESS))
		return broke(call, errno);
	if (await(redis, call, POLLOUT))
		return -1;
	getsockopt(redis->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)});
	setsockopt(redis->fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	return error ? broke(call, error) : 0;
}

static int reach(struct sets_redis *redis, struct sets_call *call)
{
	const struct sets_redis_address *address = &redis->address;
	struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;

	if (*address->path) {
		struct sockaddr_un local = {.sun_family = AF_UNIX};

		memcpy(local.sun_path, address->path, sizeof(local.sun_path));
		return dial(redis, call, (struct sockaddr *)&local, sizeof(local));
	}
	int result = getaddrinfo(address->host, address->port, &hints, &found);
	if (result)
		return sets_fail_for_now(call, EHOSTUNREACH, gai_strerror(result));
	for (struct addrinfo *each = found; each; each = each->ai_next) {
		result = dial(redis, call, each->ai_addr, each->ai_addrlen);
		if (!result || !call->transient)
			break;
	}
	freeaddrinfo(found);
	return result;
}

static int send_all(struct sets_redis *redis, struct sets_call *call, const struct sets_buf *bytes)
{
	for (size_t sent = 0; sent < bytes->length;) {
		ssize_t count =
			send(redis->fd, bytes->data + sent, bytes->length - sent, MSG_NOSIGNAL);

		if (count >= 0)
			sent += (size_t)count;
		else if (errno != EAGAIN)
			return broke(call, errno);
		else if (await(redis, call, POLLOUT))
			return -1;
	}
	return 0;
}

/* The server's own words, which may quote what we sent, are kept to one harmless line. */
static int refused(struct sets_redis *redis, struct sets_call *call, char *words)
{
	static const char *const passing[] = {"LOADING ", "BUSY ", "MASTERDOWN ", "READONLY ",
					      "ERR max number of clients"};
	const char *password = redis->address.password;
	char *quoted = *password ? strstr(words, password) : NULL;

	if (quoted)
		*quoted = '\0';
	for (char *at = words; *at; at++)
		if (*at < ' ' || *at > '~')
			*at = '?';
	for (size_t i = 0; i < SETS_COUNT(passing); i++)
		if (!strncmp(words, passing[i], strlen(passing[i])))
			return sets_fail_for_now(call, EAGAIN, words);
	/* The second is its answer to a long command. */
	if (!strncmp(words, "NOAUTH", 6) || strstr(words, "Protocol error: unauthenticated"))
		return sets_fail(call, EACCES, "it needs a password, as in redis://:PASSWORD@HOST");
	return sets_fail(call, strncmp(words, "WRONGPASS", 9) ? EREMOTEIO : EACCES, "%s", words);
}

static int receive(struct sets_redis *redis, struct sets_call *call, redisReply **reply)
{
	for (void *parsed = NULL; lib.redisReaderGetReply(redis->reader, &parsed) == REDIS_OK;) {
		char bytes[16384];

		if ((*reply = parsed))
			return (*reply)->type == REDIS_REPLY_ERROR
				       ? refused(redis, call, (*reply)->str)
				       : 0;
		if (await(redis, call, POLLIN))
			return -1;
		ssize_t count = recv(redis->fd, bytes, sizeof(bytes), 0);
		if (count > 0)
			lib.redisReaderFeed(redis->reader, bytes, (size_t)count);
		else if (!count || errno != EAGAIN)
			return broke(call, count ? errno : ECONNRESET);
	}
	return sets_fail(call, EPROTO, "it does not answer as Redis does");
}

/* Keep the replies of the last `kept` commands. */
static int exchange(struct sets_redis *redis, struct sets_call *call,
		    struct sets_redis_batch *batch, redisReply **replies, size_t kept)
{
	size_t dropped = batch->commands - kept;

	seal(batch);
	if (batch->sealed.failed)
		return sets_fail_errno(call, ENOMEM);
	int result = send_all(redis, call, &batch->sealed);
	for (size_t i = 0; !result && i < batch->commands; i++) {
		redisReply *reply = NULL;

		result = receive(redis, call, &reply);
		if (i < dropped)
			sets_redis_free(reply);
		else
			replies[i - dropped] = reply;
	}
	return result;
}

static int connect_anew(struct sets_redis *redis, struct sets_call *call)
{
	const struct sets_redis_address *address = &redis->address;
	struct sets_redis_batch batch = {0};

	if (reach(redis, call))
		return -1;
	if (!(redis->reader = lib.redisReaderCreate()))
		return sets_fail_errno(call, ENOMEM);
	if (*address->user || *address->password) {
		sets_redis_command(&batch, "AUTH");
		if (*address->user)
			sets_redis_text(&batch, address->user);
		sets_redis_text(&batch, address->password);
	}
	if (address->database) {
		sets_redis_command(&batch, "SELECT");
		sets_redis_printf(&batch, "%lld", (long long)address->database);
	}
	int result = exchange(redis, call, &batch, NULL, 0);
	sets_redis_discard(&batch);
	return result;
}

/* Between batches a server has nothing to say, unless it has hung up. */
static bool connected(const struct sets_redis *redis)
{
	struct pollfd watched = {.fd = redis->fd, .events = POLLIN};

	return redis->fd >= 0 && !poll(&watched, 1, 0);
}

static int take_turn(struct sets_redis *redis, struct sets_call *call)
{
	int result = sets_call_check(call);

	pthread_mutex_lock(&redis->lock);
	while (!result && redis->busy)
		result = sets_call_wait(call, &redis->freed, &redis->lock);
	if (!result)
		redis->busy = true;
	pthread_mutex_unlock(&redis->lock);
	return result;
}

static void end_turn(struct sets_redis *redis)
{
	pthread_mutex_lock(&redis->lock);
	redis->busy = false;
	pthread_cond_signal(&redis->freed);
	pthread_mutex_unlock(&redis->lock);
}

static int run(struct sets_redis *redis, struct sets_call *call, struct sets_redis_batch *batch,
	       redisReply **replies, size_t kept)
{
	int result = take_turn(redis, call);

	for (size_t i = 0; i < kept; i++)
		replies[i] = NULL;
	if (!result) {
		if ((!connected(redis) && connect_anew(redis, call)) ||
		    exchange(redis, call, batch, replies, kept)) {
			hang_up(redis);
			result = -1;
		}
		end_turn(redis);
	}
	sets_redis_discard(batch);
	if (!result)
		return 0;

	bool transient = call->transient;
	sets_fail(call, call->error, "%s: %s", redis->address.name, call->cause);
	call->transient = transient;
	for (size_t i = 0; i < kept; i++) {
		sets_redis_free(replies[i]);
		replies[i] = NULL;
	}
	return -1;
}

int sets_redis_run_all(struct sets_redis *redis, struct sets_call *call,
		       struct sets_redis_batch *batch, redisReply **replies)
{
	return run(redis, call, batch, replies, batch->commands);
}

redisReply *sets_redis_run(struct sets_redis *redis, struct sets_call *call,
			   struct sets_redis_batch *batch)
{
	redisReply *reply;

	run(redis, call, batch, &reply, 1);
	return reply;
}
