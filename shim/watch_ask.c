/* Requests to `sets watch`, and the calls on paths that make them. */
#include "config.h"

#include "shim/watch.h"

#include "shim/held.h"

#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>

#define SLICE 50000000
#define SOCKET_FLOOR 32

void sets_watch_mask(sigset_t *before, sigset_t *during)
{
	static const int stoppers[] = {SIGINT, SIGQUIT, SIGTERM};

	pthread_sigmask(SIG_BLOCK, NULL, before);
	sigfillset(during);
	for (size_t i = 0; i < sizeof(stoppers) / sizeof(*stoppers); i++)
		if (!sigismember(before, stoppers[i]))
			sigdelset(during, stoppers[i]);
}

/* Other signals are delivered between the slices. */
static int receive(int socket, int64_t patience, struct sets_msg *reply)
{
	struct pollfd wanted = {.fd = socket, .events = POLLIN};
	sigset_t before, during;
	int ready = 0;

	sets_watch_mask(&before, &during);
	for (int64_t waited = 0; !ready && (!patience || waited < patience); waited += SLICE)
		ready = ppoll(&wanted, 1, &(struct timespec){.tv_nsec = SLICE}, &during);
	if (ready <= 0)
		return ready ? -1 : sets_refuse(ETIMEDOUT);
	return sets_wire_receive(socket, reply);
}

/* The socket is out of the way, since open() must return the lowest number. */
static int reach(int64_t token)
{
	struct sockaddr_un address;
	socklen_t length = sets_watch_address(token, &address);
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	int moved = fd < 0 ? -1 : REAL(fcntl)(fd, F_DUPFD_CLOEXEC, fd + SOCKET_FLOOR);

	if (moved >= 0) {
		sets_wire_close(fd);
		fd = moved;
	}
	if (fd < 0)
		return -1;
	if (!TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&address, length)) &&
	    sets_watch_peer(fd) >= 0)
		return fd;
	sets_wire_close(fd);
	return sets_refuse(ESRCH);
}

static int send_question(int socket, const struct sets_question *question)
{
	const char *texts[] = {program_invocation_short_name, question->path, question->other};
	const int64_t numbers[] = {question->op, question->handle, question->flags,
				   question->offset, question->length};
	size_t size = 128;
	struct sets_msg request;

	for (size_t i = 0; i < 3; i++)
		size += texts[i] ? strnlen(texts[i], PATH_MAX) : 0;
	unsigned char fields[size];
	sets_msg_init(&request, question->message ? question->message : SETS_OP_WATCH_ASK, fields,
		      size);
	for (size_t i = 0; i < sizeof(numbers) / sizeof(*numbers); i++)
		sets_msg_put(&request, numbers[i]);
	for (size_t i = 0; i < 3; i++)
		sets_msg_put_text(&request, texts[i] ? texts[i] : "");
	return sets_wire_send(
		socket, &request, question->bytes,
		question->bytes && question->op == SETS_WATCH_WRITE ? (size_t)question->length : 0);
}

static int take_reply(int socket, int64_t patience, struct sets_question *question)
{
	unsigned char fields[64 + sizeof(struct stat)];
	struct sets_msg reply;
	size_t size;

	sets_msg_init(&reply, 0, fields, sizeof(fields));
	if (receive(socket, patience, &reply))
		return -1;
	question->fd = reply.fd;
	question->verdict = sets_msg_get(&reply);
	question->number = sets_msg_get(&reply);
	question->sequel = sets_msg_get(&reply) ? socket : -1;
	const void *st = sets_msg_get_bytes(&reply, &size);
	if (size == sizeof(question->st))
		memcpy(&question->st, st, size);
	if (reply.payload > (question->bytes ? (size_t)question->length : 0))
		return sets_refuse(EMSGSIZE);
	return sets_wire_read(socket, question->bytes, reply.payload);
}

int sets_watch_ask(int64_t token, int64_t patience, struct sets_question *question)
{
	int error = errno, cancel;

	question->fd = question->sequel = -1;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
	int socket = reach(token);
	bool failed = socket < 0 || send_question(socket, question) ||
		      take_reply(socket, patience, question);
	if (socket >= 0 && (failed || question->sequel < 0))
		sets_wire_close(socket);
	pthread_setcancelstate(cancel, NULL);
	if (!failed)
		errno = error;
	else if (socket >= 0 && errno != EINTR)
		errno = EIO;
	return -failed;
}

int sets_watch_tell(int socket, int64_t patience, int error, int fd, bool *failed)
{
	unsigned char fields[64 + sizeof(struct stat)];
	struct sets_question answer = {.fd = -1};
	struct sets_held held = {0};
	struct sets_msg request;
	int kept = errno, cancel;

	sets_msg_init(&request, SETS_OP_WATCH_OUTCOME, fields, sizeof(fields));
	sets_msg_put(&request, error);
	bool nested = fd >= 0 && sets_identify(fd, &held);
	if (nested)
		sets_held_stat(&held, &held.raw);
	sets_msg_put(&request, nested);
	sets_msg_put_bytes(&request, &held.raw, sizeof(held.raw));
	request.fd = fd;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
	*failed = sets_wire_send(socket, &request, NULL, 0) ||
		  take_reply(socket, patience, &answer) || answer.verdict == SETS_DENY ||
		  (answer.verdict == SETS_ANSWER && answer.fd < 0);
	sets_wire_close(socket);
	pthread_setcancelstate(cancel, NULL);
	errno = kept;
	return answer.fd;
}

/* A watch that does not answer is dropped if its process is gone. */
static __attribute__((noinline)) bool has_ended(const struct sets_watch_slot *slot, int64_t token)
{
	int fd = sets_registry_open(false);

	if (fd >= 0) {
		sets_registry_update(fd, sets_watches, NULL);
		sets_wire_close(fd);
	}
	return slot->token != token;
}

static void settle(struct sets_deed *deed, int error)
{
	deed->settled = true;
	deed->result = error ? sets_refuse(error) : 0;
}

/*
 * Ask each watch that wants one of `ops` and covers a path of the question, until one settles it.
 * `to` is a second path to go by.
 */
static void consult(struct sets_deed *deed, unsigned ops, const char *to,
		    struct sets_question *question)
{
	const struct sets_watch_registry *registry = sets_watches;
	bool above = question->op == SETS_WATCH_RENAME;
	int error = errno;

	question->path = deed->spot.path;
	for (unsigned i = 0; i < registry->used && !deed->settled; i++) {
		const struct sets_watch_slot *slot = &registry->slots[i];
		int64_t token = slot->token;

		if (!token || !(slot->ops & ops) ||
		    !(sets_watch_covers(slot, question->path, above) ||
		      (to && sets_watch_covers(slot, to, above))) ||
		    slot->pid == getpid())
			continue;
		if (deed->count == DEED_WATCHES) {
			settle(deed, EMLINK);
		} else if (sets_watch_ask(token, deed->patience = slot->patience, question)) {
			int cause = errno == ESRCH ? EIO : errno;

			if (cause != EIO || !(has_ended(slot, token) || slot->fail_open))
				settle(deed, cause);
		} else if (question->verdict != SETS_ALLOW) {
			settle(deed, question->verdict == SETS_DENY ? (int)question->number : 0);
		} else if (question->sequel >= 0) {
			deed->sockets[deed->count++] = question->sequel;
		}
		/* The handler has done an open's truncating in its own way. */
		if (!deed->settled && question->op == SETS_WATCH_OPEN && question->number)
			question->flags &= ~O_TRUNC;
	}
	if (!deed->result)
		errno = error;
}

static void start(struct sets_deed *deed)
{
	deed->count = deed->result = 0;
	deed->settled = deed->moves = false;
}

struct sets_deed *sets_deed_begin(struct sets_deed *deed, const struct sets_intent *intent)
{
	struct sets_question question = {
		.op = intent->op, .length = intent->length, .other = intent->call};
	struct sets_spot to;

	start(deed);
	deed->moves = intent->op == SETS_WATCH_RENAME ||
		      (intent->call && !strcmp(intent->call, "symlink"));
	if (!sets_watching(intent->op))
		return deed;
	bool covered = sets_watch_locate(&deed->spot, intent->at, intent->path, intent->how);
	if (intent->to)
		covered |= sets_watch_locate(&to, intent->to_at, intent->to, ROUTE_NOFOLLOW);
	if (intent->op == SETS_WATCH_RENAME && intent->to) {
		question.other = to.path;
		covered = *to.path == '/'; /* it may carry off a directory above a watched path */
	}
	if (covered && *deed->spot.path == '/')
		consult(deed, intent->op, intent->to && *to.path == '/' ? to.path : NULL,
			&question);
	return deed;
}

int sets_deed_end(struct sets_deed *deed, int result)
{
	bool failed;

	if (deed->moves && !result)
		sets_watches->moves++;
	while (deed->count)
		sets_watch_tell(deed->sockets[--deed->count], deed->patience,
				result < 0 ? errno : 0, -1, &failed);
	return result;
}

/* Each watch in turn may put a stand-in in the place of what the program would have got. */
static int end_open(struct sets_deed *deed, int fd, int flags)
{
	struct sets_held held;
	bool failed;

	while (deed->count) {
		int stand_in = sets_watch_tell(deed->sockets[--deed->count], deed->patience,
					       fd < 0 ? errno : 0, fd, &failed);

		if (stand_in >= 0) {
			REAL(dup3)(stand_in, fd, flags & O_CLOEXEC);
			sets_wire_close(stand_in);
			sets_identify(fd, &held);
		} else if (failed && fd >= 0) {
			sets_wire_close(fd);
			fd = sets_refuse(EIO);
		}
	}
	return fd;
}

static int open_covered(struct sets_deed *deed, int at, const char *path, int flags, mode_t mode)
{
	struct sets_question question = {.op = SETS_WATCH_OPEN, .flags = flags, .fd = -1};
	bool changing = flags & (O_ACCMODE | O_CREAT | O_TRUNC);
	struct sets_held held;
	int fd = -1;

	start(deed);
	consult(deed, changing ? WATCH_OPENS : SETS_WATCH_OPEN, NULL, &question);
	if (!deed->settled) {
		fd = sets_open_unwatched(at, deed->spot.moved ? deed->spot.path : path,
					 (int)question.flags, mode);
	} else if (!deed->result && (fd = question.fd) < 0) {
		errno = EMFILE;
	} else if (!deed->result) {
		sets_identify(fd, &held);
		REAL(fcntl)(fd, F_SETFD, flags & O_CLOEXEC ? FD_CLOEXEC : 0);
	}
	return end_open(deed, fd, flags);
}

int sets_watch_open(int at, const char *path, int flags, mode_t mode)
{
	bool follows = !(flags & O_NOFOLLOW) && (~flags & (O_CREAT | O_EXCL));
	int error = errno, fd;
	struct sets_deed deed;

	/* The kernel tells us for nothing whether the last component is a link. */
	if (!sets_watch_locate(&deed.spot, at, path, ROUTE_NOFOLLOW) && !deed.spot.moved &&
	    !(flags & O_PATH) && !sets_suspect_before(at, path, ROUTE_CREATE | ROUTE_ALTER)) {
		fd = REAL(openat)(at, path, flags | O_NOFOLLOW, mode);
		if (fd >= 0)
			sets_watch_forget(fd);
		if (fd >= 0 ||
		    (errno != ELOOP && errno != ENOTDIR && !sets_suspect_after(at, path, 0)))
			return fd;
		errno = error;
	}
	if (sets_watch_locate(&deed.spot, at, path, follows ? 0 : ROUTE_NOFOLLOW) &&
	    !(flags & O_PATH))
		fd = open_covered(&deed, at, path, flags, mode);
	else
		fd = sets_open_unwatched(at, deed.spot.moved ? deed.spot.path : path, flags, mode);
	sets_watch_forget(fd);
	return fd;
}

bool sets_watch_stat(int at, const char *path, int flags, struct stat *st, int *result)
{
	struct sets_question question = {.op = SETS_WATCH_STAT};
	struct sets_deed deed;

	start(&deed);
	if (sets_watch_locate(&deed.spot, at, path, flags & AT_SYMLINK_NOFOLLOW))
		consult(&deed, SETS_WATCH_STAT, NULL, &question);
	if (deed.settled && !deed.result) {
		*st = question.st;
	} else if (!deed.settled && deed.spot.moved) {
		deed.settled = true;
		deed.result = REAL(fstatat)(AT_FDCWD, deed.spot.path, st, flags);
	}
	*result = sets_deed_end(&deed, deed.result);
	return deed.settled;
}

bool sets_watch_supplies(int at, const char *path)
{
	int error = errno, result;
	struct stat st;
	bool supplied = (error == ENOENT || error == ENOTDIR) &&
			STAT_IS_SETTLED(at, path, AT_SYMLINK_NOFOLLOW, &st, &result) && !result;

	errno = error;
	return supplied;
}
