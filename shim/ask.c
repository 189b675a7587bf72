/* Requests to the daemon. Each has its own connection, so the program's descriptors stay its own.
 */
#include "config.h"

#include "shim/route.h"

#include "name/name.h"
#include "wire/frame.h"
#include "wire/places.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>

void sets_say(const char *text, ...)
{
	char line[1024], *end = stpcpy(line, "libsets: ");
	int error = errno;
	va_list more;

	/* Names and causes may come from a server, so they must not drive the terminal. */
	va_start(more, text);
	for (; text; text = va_arg(more, const char *))
		for (; *text && end < line + sizeof(line) - 1; text++)
			*end++ = (unsigned char)*text < ' ' || *text == 0x7f ? '?' : *text;
	va_end(more);
	*end++ = '\n';
	REAL(write)(STDERR_FILENO, line, (size_t)(end - line));
	errno = error;
}

void sets_say_about(const char *name, const char *cause)
{
	char shown[PATH_MAX];

	sets_say(sets_name_public(name, shown, sizeof(shown)) < 0 ? "a long name" : shown, ": ",
		 cause, NULL);
}

/*
 * No program expects EINTR from a file, but the user must be able to stop one that is waiting for a
 * server. So other signals are held back during each short wait, and delivered between them.
 */
static int await_reply(int socket)
{
	static const int stoppers[] = {SIGINT, SIGQUIT, SIGTERM};
	struct pollfd reply = {.fd = socket, .events = POLLIN};
	sigset_t blocked, during;
	int ready = 0;

	pthread_sigmask(SIG_BLOCK, NULL, &blocked);
	sigfillset(&during);
	for (size_t i = 0; i < sizeof(stoppers) / sizeof(*stoppers); i++)
		if (!sigismember(&blocked, stoppers[i]))
			sigdelset(&during, stoppers[i]);
	while (!ready)
		ready = ppoll(&reply, 1, &(struct timespec){.tv_nsec = 50000000}, &during);
	return ready < 0 ? -1 : 0;
}

static int receive(int socket, struct sets_exchange *exchange, struct sets_msg *reply)
{
	if ((exchange->harmless && await_reply(socket)) ||
	    TEMP_FAILURE_RETRY(sets_wire_receive(socket, reply)))
		return -1;
	if (reply->payload > exchange->room_size)
		return sets_refuse(EMSGSIZE);
	return sets_wire_read(socket, exchange->room, reply->payload);
}

enum outcome {
	ANSWERED,
	REFUSED,
	LOST
};

static enum outcome lost(char *cause)
{
	bool died = errno == ECONNRESET || errno == EPIPE;

	sets_wire_explain(cause, SETS_SHIM_CAUSE, "no answer from setsd");
	if (errno != EINTR)
		errno = EIO;
	return died ? LOST : REFUSED;
}

static enum outcome converse(int socket, struct sets_exchange *exchange, struct sets_msg *reply,
			     char *cause)
{
	/* A daemon that refuses our greeting hangs up, and has said why. */
	if (sets_wire_send(socket, exchange->request, exchange->payload,
			   exchange->payload_length) &&
	    errno != EPIPE)
		return lost(cause);
	for (bool started = false;;) {
		if (receive(socket, exchange, reply)) {
			enum outcome outcome = lost(cause);

			return started ? REFUSED : outcome;
		}
		if (reply->op != SETS_OP_PART)
			break;
		if (reply->fd >= 0) {
			sets_board_take(reply->fd);
			sets_wire_close(reply->fd);
			continue;
		}
		started = true;
		if (exchange->part && exchange->part(exchange)) {
			sets_wire_explain(cause, SETS_SHIM_CAUSE, "cannot take setsd's answer");
			return REFUSED;
		}
	}
	if (reply->op == SETS_OP_DONE)
		return ANSWERED;
	int error = (int)sets_msg_get(reply);
	const char *text = sets_msg_get_text(reply);
	*(char *)mempcpy(cause, text, strnlen(text, SETS_SHIM_CAUSE - 1)) = '\0';
	errno = error == ECANCELED || !error ? EIO : error;
	return error == ECANCELED ? LOST : REFUSED;
}

static enum outcome attempt(struct sets_exchange *exchange, struct sets_msg *reply, char *cause)
{
	int socket = sets_wire_connect(NULL, SETS_HELLO_GUEST, cause, SETS_SHIM_CAUSE);

	reply->fd = -1;
	if (socket < 0) {
		if (errno != EMFILE && errno != ENFILE && errno != EINTR)
			errno = EIO;
		return REFUSED;
	}
	/*
	 * open() must return the lowest number. Moving the descriptor there would mean closing a
	 * copy of it, which drops the process's locks on the file, so the socket moves instead.
	 */
	if (exchange->request->op == SETS_OP_GUEST_OPEN) {
		int moved = REAL(fcntl)(socket, F_DUPFD_CLOEXEC, socket);

		sets_wire_close(socket);
		if ((socket = moved) < 0) {
			sets_wire_explain(cause, SETS_SHIM_CAUSE, "cannot reach setsd");
			return REFUSED;
		}
	}
	enum outcome outcome = converse(socket, exchange, reply, cause);
	if (reply->fd >= 0 && outcome != ANSWERED) {
		sets_wire_close(reply->fd);
		reply->fd = -1;
	}
	sets_wire_close(socket);
	return outcome;
}

int sets_exchange(struct sets_exchange *exchange)
{
	char own_cause[SETS_SHIM_CAUSE], *cause = exchange->cause ? exchange->cause : own_cause;
	unsigned char fields[SETS_SHIM_CAUSE];
	struct sets_msg unwanted, *reply = exchange->reply ? exchange->reply : &unwanted;
	int error = errno, cancel;

	sets_msg_init(&unwanted, 0, fields, sizeof(fields));
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
	enum outcome outcome = attempt(exchange, reply, cause);
	if (outcome == LOST && exchange->harmless)
		outcome = attempt(exchange, reply, cause);
	pthread_setcancelstate(cancel, NULL);
	if (outcome == ANSWERED) {
		errno = error;
		return 0;
	}
	const char *debug = sets_env_get(NULL, "SETS_DEBUG");
	if (debug && strcmp(debug, "0") && exchange->about && errno != SETS_EUNKNOWN)
		sets_say_about(exchange->about, cause);
	return -1;
}

void sets_query_add(struct sets_query *query, const struct sets_target *target)
{
	query->targets[query->targets[0] ? 1 : 0] = target;
	sets_msg_put(&query->request, (int64_t)target->dev);
	sets_msg_put(&query->request, (int64_t)target->ino);
	sets_msg_put_text(&query->request, target->path);
}

void sets_query_start(struct sets_query *query, uint32_t op, const struct sets_target *target)
{
	query->exchange =
		(struct sets_exchange){.request = &query->request,
				       .reply = &query->reply,
				       .harmless = op < SETS_OPS_GUEST_CHANGES,
				       .about = target->spelt ? target->spelt : "an open file"};
	query->targets[0] = query->targets[1] = NULL;
	sets_msg_init(&query->request, op, query->request_fields, sizeof(query->request_fields));
	sets_msg_init(&query->reply, 0, query->reply_fields, sizeof(query->reply_fields));
	sets_query_add(query, target);
}

/* Show a new daemon the descriptor that a target starts at. */
static int introduce(const struct sets_target *target)
{
	struct sets_msg request;
	char via[target->via_length + 2];

	if (!target->ino)
		return 0;
	sets_msg_init(&request, SETS_OP_GUEST_ADOPT, NULL, 0);
	if (target->via_length)
		*(char *)mempcpy(via, target->via, target->via_length) = '\0';
	else
		stpcpy(via, ".");
	bool direct = !target->via_length && target->at != AT_FDCWD;
	request.fd = direct ? target->at : REAL(openat)(target->at, via, O_PATH | O_CLOEXEC);
	if (request.fd < 0)
		return -1;
	int result = sets_exchange(&(struct sets_exchange){
		.request = &request, .harmless = true, .about = "an open file"});
	if (!direct)
		sets_wire_close(request.fd);
	return result;
}

int sets_query_send(struct sets_query *query)
{
	int error = errno;

	if (query->request.bad)
		return sets_refuse(ENAMETOOLONG);
	if (!query->exchange.harmless)
		sets_remember_stat(NULL, NULL);
	else if (sets_board_answers(query))
		return 0;
	for (int attempts = 0; sets_exchange(&query->exchange); attempts++) {
		if (errno != SETS_EUNKNOWN)
			return -1;
		if (attempts == 2)
			return sets_refuse(ESTALE);
		if (introduce(query->targets[0]) ||
		    (query->targets[1] && introduce(query->targets[1])))
			return -1;
	}
	errno = error;
	return 0;
}
