/* One request from a program (wire/watch.h): who rules on it, and what the program is told. */
#include "config.h"

#include "sets/watch.h"

#include "base/io.h"
#include "wire/frame.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

void watch_fault(const struct request *request, struct ruling *ruling, const char *format, ...)
{
	bool goes_ahead = sets_watch.slot.fail_open;
	char cause[SETS_CAUSE_MAX];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(cause, sizeof(cause), format, arguments);
	va_end(arguments);
	watch_say(request->path, "%s by %s %s: %s", sets_lines_op_name(request->op),
		  request->command, goes_ahead ? "goes ahead" : "fails", cause);
	sets_buf_free(&ruling->data);
	*ruling = goes_ahead ? (struct ruling){0}
			     : (struct ruling){.verdict = SETS_DENY, .number = EIO};
}

static void deny(struct ruling *ruling, int error)
{
	ruling->verdict = SETS_DENY;
	ruling->number = error;
}

void watch_judge(const struct request *request, unsigned asked, struct ruling *ruling)
{
	if (builtin_denies(request))
		deny(ruling, EACCES);
	else if (asked & request->op)
		handler_ask(request, ruling);
}

static void reply(int socket, const struct ruling *ruling, bool sequel, int fd, bool with_data)
{
	unsigned char fields[64 + sizeof(struct stat)];
	struct sets_msg msg;

	sets_msg_init(&msg, SETS_OP_DONE, fields, sizeof(fields));
	sets_msg_put(&msg, ruling->verdict);
	sets_msg_put(&msg, ruling->number);
	sets_msg_put(&msg, sequel);
	sets_msg_put_bytes(&msg, &ruling->st, sizeof(ruling->st));
	msg.fd = fd;
	sets_wire_send(socket, &msg, ruling->data.data, with_data ? ruling->data.length : 0);
}

/* How an allowed call went. */
struct outcome {
	int error, fd;
	bool nested;
	struct stat st;
};

static struct outcome await_outcome(int socket, const struct ruling *ruling)
{
	unsigned char fields[64 + sizeof(struct stat)];
	struct outcome outcome = {.error = EINTR, .fd = -1};
	struct sets_msg msg;
	size_t size;

	reply(socket, ruling, true, -1, false);
	sets_msg_init(&msg, 0, fields, sizeof(fields));
	if (sets_wire_receive(socket, &msg))
		return outcome;
	outcome.fd = msg.fd;
	outcome.error = (int)sets_msg_get(&msg);
	outcome.nested = sets_msg_get(&msg);
	const void *st = sets_msg_get_bytes(&msg, &size);
	if (size == sizeof(outcome.st))
		memcpy(&outcome.st, st, size);
	return outcome;
}

/* The operations on an open file that could happen with these flags. */
static unsigned possible(int64_t flags)
{
	int access = flags & O_ACCMODE;

	return SETS_WATCH_LSEEK | SETS_WATCH_CLOSE | SETS_WATCH_STAT |
	       (access != O_WRONLY ? SETS_WATCH_READ : 0) |
	       (access != O_RDONLY ? SETS_WATCH_WRITE | SETS_WATCH_TRUNCATE : 0);
}

static bool needs_stand_in(const struct request *request, unsigned asked)
{
	unsigned seen = (sets_watch.logged | sets_watch.denied) & possible(request->flags);

	return ((asked | seen) & SETS_WATCH_IO) ||
	       ((request->flags & O_ACCMODE) && ((asked | sets_watch.denied) & SETS_WATCH_CLOSE));
}

/* A handler that saw the open is told that the handle is done with. */
static void abandon(const struct request *opening, unsigned asked)
{
	struct request request = *opening;
	struct ruling ruling = {0};

	request.op = SETS_WATCH_CLOSE;
	if ((sets_watch.asked & SETS_WATCH_OPEN) && (asked & SETS_WATCH_CLOSE))
		handler_ask(&request, &ruling);
}

/* The stand-in of a file or directory that is not the one on disk. It takes `content`, or -1. */
static int supply(const struct request *request, unsigned asked, struct ruling *ruling, int content)
{
	bool whole = (content >= 0 || ruling->has_data) && !needs_stand_in(request, asked) &&
		     !(request->flags & O_ACCMODE);

	if ((request->flags & O_ACCMODE) && !(asked & SETS_WATCH_WRITE)) {
		deny(ruling, EACCES);
		return -1;
	}
	if (content < 0 &&
	    (content = memfd_create("sets-watched", MFD_CLOEXEC | MFD_ALLOW_SEALING)) >= 0 &&
	    sets_write_all(content, ruling->data.data, ruling->data.length)) {
		sets_wire_close(content);
		content = -1;
	}
	int stand_in = content < 0 ? -1
				   : opens_stand_in(request, asked, content, &ruling->st,
						    OPEN_SUPPLIED | (whole ? OPEN_WHOLE : 0));
	if (stand_in < 0) {
		watch_say(request->path, "cannot supply it: %s", strerror(errno));
		deny(ruling, EIO);
	}
	return stand_in;
}

/* The program opens the real file itself, with its own rights, and then shows it to us. */
static void follow_open(int socket, struct request *request, unsigned asked, struct ruling *ruling)
{
	bool saves = sets_watch.on_change && (opens_to_change(request->flags) || request->changed);
	struct outcome outcome = await_outcome(socket, ruling);
	int stand_in = -1;

	builtin_log(request, ruling, outcome.error);
	if (outcome.fd >= 0 && saves && S_ISREG(outcome.st.st_mode))
		opens_track(request, 0, outcome.fd, &outcome.st, true);
	if (outcome.fd < 0) {
		abandon(request, asked);
		ruling->verdict = outcome.error ? SETS_ALLOW : SETS_DENY;
	} else if (S_ISREG(outcome.st.st_mode) && needs_stand_in(request, asked)) {
		stand_in = opens_stand_in(request, asked, outcome.fd, &outcome.st,
					  outcome.nested ? OPEN_NESTED : 0);
		ruling->verdict = SETS_ANSWER;
		if (stand_in < 0)
			watch_fault(request, ruling, "%s", strerror(errno));
	} else {
		if ((asked | sets_watch.logged) & SETS_WATCH_CLOSE)
			opens_track(request, asked, outcome.fd, &outcome.st, false);
		close(outcome.fd);
	}
	reply(socket, ruling, false, stand_in, false);
	if (stand_in >= 0)
		close(stand_in);
}

/* Programs open a directory as they do a file, often without knowing which it is. */
static bool opens_directory(const struct request *request, const struct stat *st)
{
	const unsigned both = SETS_WATCH_STAT | SETS_WATCH_READDIR;
	struct request probe = *request;
	struct ruling ruling = {0};

	if (opens_to_change(request->flags) || (request->flags & O_CREAT))
		return false;
	if (st || (request->flags & O_DIRECTORY))
		return st ? S_ISDIR(st->st_mode) : true;
	probe.op = SETS_WATCH_STAT;
	if ((sets_watch.asked & both) == both)
		handler_ask(&probe, &ruling);
	return ruling.verdict == SETS_ANSWER && S_ISDIR(ruling.st.st_mode);
}

/* An open's truncating is a truncate to the handler. `number` says that it has been answered. */
static void judge_truncation(const struct request *opening, unsigned asked, struct ruling *ruling)
{
	struct request request = *opening;
	struct ruling truncation = {0};

	request.op = SETS_WATCH_TRUNCATE;
	watch_judge(&request, asked, &truncation);
	if (truncation.verdict == SETS_DENY)
		deny(ruling, (int)truncation.number);
	else
		ruling->number = truncation.verdict == SETS_ANSWER;
}

static void serve_open(int socket, struct request *request, struct ruling *ruling)
{
	unsigned asked = sets_watch.asked & possible(request->flags);
	struct stat st;
	bool exists = !stat(request->path, &st);
	int fd = -1;

	if (opens_directory(request, exists ? &st : NULL)) {
		request->op = SETS_WATCH_READDIR;
		asked = 0;
	} else {
		request->handle = opens_new_handle();
		request->changed = request->flags & (exists ? O_TRUNC : O_CREAT);
	}
	watch_judge(request, sets_watch.asked, ruling);
	bool accepted = ruling->verdict != SETS_DENY;
	asked = ruling->standing ? 0 : asked;
	if (!ruling->verdict && exists && (request->flags & O_TRUNC))
		judge_truncation(request, asked, ruling);
	if (!ruling->verdict)
		builtin_keep_version(request, ruling);
	if (!ruling->verdict)
		fd = builtin_filter(request, ruling);
	if (ruling->verdict == SETS_ANSWER)
		fd = supply(request, asked, ruling, fd);
	if (!ruling->verdict && request->handle &&
	    (sets_watch.log >= 0 || sets_watch.on_change || (asked & SETS_WATCH_CLOSE) ||
	     needs_stand_in(request, asked))) {
		follow_open(socket, request, asked, ruling);
		return;
	}
	if (accepted && ruling->verdict == SETS_DENY)
		abandon(request, asked);
	builtin_log(request, ruling, 0);
	reply(socket, ruling, false, fd, false);
	if (fd >= 0)
		close(fd);
}

static void serve_path(int socket, const struct request *request, struct ruling *ruling)
{
	const char *saved = request->op == SETS_WATCH_RENAME	 ? request->other
			    : request->op == SETS_WATCH_TRUNCATE ? request->path
								 : NULL;
	int error = 0;

	watch_judge(request, sets_watch.asked, ruling);
	if (!ruling->verdict)
		builtin_keep_version(request, ruling);
	if (!ruling->verdict)
		builtin_filter(request, ruling);
	if (!ruling->verdict && request->op == SETS_WATCH_UNLINK)
		builtin_removed(request->path);
	saved = saved && sets_watch.on_change && sets_watch_covers(&sets_watch.slot, saved, false)
			? saved
			: NULL;
	if (!ruling->verdict && request->op != SETS_WATCH_STAT &&
	    (saved || (sets_watch.logged & request->op))) {
		error = await_outcome(socket, ruling).error;
		if (saved && !error)
			builtin_changed(saved);
	}
	builtin_log(request, ruling, error);
	reply(socket, ruling, false, -1, false);
}

static void rule_on_open_file(struct open *open, const struct request *request,
			      struct ruling *ruling)
{
	struct sets_card *card = open->card;
	int denial = card->denied[sets_watch_index(request->op)];

	if (denial)
		deny(ruling, denial);
	else
		watch_judge(request, card->asked, ruling);
	if (ruling->standing) {
		card->lane.ops &= ~request->op;
		sets_card_stand(card, request->op, ruling->verdict ? (int)ruling->number : 0);
	}
	builtin_log(request, ruling, 0);
}

static void serve_stand_in(int socket, uint32_t message, struct request *request,
			   struct ruling *ruling)
{
	struct open *open = opens_get(request->handle);
	bool timed_out = request->flags;

	if (!open) {
		deny(ruling, EIO);
		reply(socket, ruling, false, -1, false);
		return;
	}
	request->path = open->request.path;
	request->flags = open->request.flags;
	if (message == SETS_OP_WATCH_RELEASE)
		opens_release(open, request->offset);
	else if (message == SETS_OP_WATCH_ASK)
		rule_on_open_file(open, request, ruling);
	else if (message == SETS_OP_WATCH_STALLED)
		watch_fault(request, ruling, "the handler %s",
			    !timed_out		   ? "answered with a bad length"
			    : open->card->lane.ops ? "timed out"
						   : "has ended");
	bool lends = !ruling->verdict && !(request->op & (SETS_WATCH_STAT | SETS_WATCH_LSEEK));
	reply(socket, ruling, false,
	      message == SETS_OP_WATCH_CARD ? open->card_fd
	      : lends			    ? open->real
					    : -1,
	      request->op == SETS_WATCH_READ);
	opens_put(open);
}

static bool is_sound(const struct sets_msg *msg, const struct request *request)
{
	bool one_op =
		request->op && !(request->op & (request->op - 1)) && request->op <= SETS_WATCH_ALL;
	bool has_op = msg->op == SETS_OP_WATCH_ASK || msg->op == SETS_OP_WATCH_STALLED;

	return !msg->bad && (has_op ? one_op : request->handle > 0) &&
	       (request->handle || *request->path == '/') &&
	       (msg->op != SETS_OP_WATCH_ASK || request->op != SETS_WATCH_WRITE ||
		(int64_t)msg->payload == request->length);
}

static void dispatch(int socket, uint32_t message, struct request *request)
{
	struct ruling ruling = {0};

	if (message == SETS_OP_WATCH_CLOSED) {
		ruling.number = opens_settle(NULL, request->handle);
		ruling.verdict = ruling.number ? SETS_DENY : SETS_ALLOW;
		reply(socket, &ruling, false, -1, false);
	} else if (request->handle) {
		serve_stand_in(socket, message, request, &ruling);
	} else {
		opens_settle(request->path, 0);
		if (request->op == SETS_WATCH_OPEN)
			serve_open(socket, request, &ruling);
		else
			serve_path(socket, request, &ruling);
	}
	sets_buf_free(&ruling.data);
}

void watch_serve(void *argument)
{
	int socket = (int)(intptr_t)argument;
	struct request request = {.pid = sets_watch_peer(socket)};
	unsigned char fields[4 * PATH_MAX];
	struct sets_msg msg;
	char *bytes = NULL;

	sets_msg_init(&msg, 0, fields, sizeof(fields));
	if (request.pid >= 0 && !sets_wire_receive(socket, &msg) &&
	    (bytes = malloc(msg.payload + 1)) && !sets_wire_read(socket, bytes, msg.payload)) {
		request.op = (unsigned)sets_msg_get(&msg);
		request.handle = sets_msg_get(&msg);
		request.flags = sets_msg_get(&msg);
		request.offset = sets_msg_get(&msg);
		request.length = sets_msg_get(&msg);
		request.command = sets_msg_get_text(&msg);
		request.path = sets_msg_get_text(&msg);
		request.other = sets_msg_get_text(&msg);
		request.bytes = bytes;
		if (is_sound(&msg, &request))
			dispatch(socket, msg.op, &request);
	}
	if (msg.fd >= 0)
		close(msg.fd);
	free(bytes);
	close(socket);
}
