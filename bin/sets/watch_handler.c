/* The handler: its process, the lines that go to it, and what its replies mean. */
#include "config.h"

#include "sets/watch.h"

#include "base/io.h"
#include "base/map.h"
#include "base/task.h"

#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <unistd.h>

#define BACKLOG_MAX (64 << 20)
#define ERRNO_MAX 133
#define GREETING (10 * SETS_SECOND)
#define FAREWELL (3 * SETS_SECOND)
#define SUPPLIED_DEVICE 0x5e75

struct waiter {
	struct waiter *next;
	json_int_t id;
	pthread_cond_t woken;
	json_t *reply;
	char fault[256];
};

static struct {
	pthread_mutex_t lock;
	pthread_cond_t changed;
	pid_t pid;
	int to;
	struct sets_lines from;
	struct sets_buf unsent;
	struct waiter *waiters;
	json_int_t last_id;
	bool lanes, stopping;
	char death[128];
} handler = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

/* The terminal's interrupt is for us, who then end the command in good order. */
static _Noreturn void become(char **argv, int in, int out, int report, pid_t parent)
{
	sigset_t none;

	sigemptyset(&none);
	signal(SIGPIPE, SIG_DFL);
	signal(SIGINT, in >= 0 ? SIG_IGN : SIG_DFL);
	sigprocmask(SIG_SETMASK, &none, NULL);
	in = in < 0 ? open("/dev/null", O_RDONLY | O_CLOEXEC) : in;
	if (*argv && !prctl(PR_SET_PDEATHSIG, SIGKILL) && getppid() == parent &&
	    dup2(in, STDIN_FILENO) >= 0 && (out < 0 || dup2(out, STDOUT_FILENO) >= 0))
		execvp(*argv, argv);
	sets_write_all(report, &errno, sizeof(errno));
	_exit(127);
}

pid_t watch_spawn(char *const *argv, const char *last, int in, int out)
{
	size_t count = 0;
	int report[2], error;

	while (argv[count])
		count++;
	char *words[count + 2];
	memcpy(words, argv, count * sizeof(*words));
	words[count] = (char *)last;
	words[count + 1] = NULL;
	if (pipe2(report, O_CLOEXEC))
		return -1;
	pid_t parent = getpid(), child = fork();
	if (!child)
		become(words, in, out, report[1], parent);
	error = errno;
	close(report[1]);
	if (child > 0 && sets_read_all(report[0], &error, sizeof(error)) > 0) {
		waitpid(child, NULL, 0);
		child = -1;
	}
	close(report[0]);
	errno = error;
	return child;
}

const char *watch_ending(int status, char text[64])
{
	if (WIFSIGNALED(status))
		snprintf(text, 64, "died of signal %d", WTERMSIG(status));
	else
		snprintf(text, 64, "exited with status %d", WEXITSTATUS(status));
	return text;
}

json_t *watch_describe(const struct request *request)
{
	static const char *const accesses[] = {"read", "write", "read-write", "none"};
	bool seeking = request->op == SETS_WATCH_LSEEK;
	json_t *object = json_pack("{s:s}", "op", sets_lines_op_name(request->op));

	sets_lines_put_text(object, "path", request->path);
	if (*request->other)
		sets_lines_put_text(object, request->op == SETS_WATCH_RENAME ? "to" : "call",
				    request->other);
	json_object_set_new(object, "pid", json_integer(request->pid));
	sets_lines_put_text(object, "command", request->command);
	json_object_update_new(object,
			       json_pack("{s:I,s:I,s:I}", "flags", (json_int_t)request->flags,
					 "offset", (json_int_t)request->offset, "length",
					 (json_int_t)(seeking ? 0 : request->length)));
	if (request->handle)
		json_object_update_new(object,
				       json_pack("{s:I,s:s}", "handle", (json_int_t)request->handle,
						 "access", accesses[request->flags & O_ACCMODE]));
	if (seeking)
		json_object_set_new(object, "whence", json_integer(request->length));
	return object;
}

void watch_stat(const char *path, mode_t type, struct stat *st)
{
	static _Atomic time_t since;

	if (!stat(path, st) && (!type || (st->st_mode & S_IFMT) == type))
		return;
	if (!since)
		since = time(NULL);
	*st = (struct stat){.st_dev = SUPPLIED_DEVICE,
			    .st_ino = sets_hash(path, strlen(path)) >> 1 | 1,
			    .st_mode = type == S_IFDIR ? S_IFDIR | 0755 : S_IFREG | 0644,
			    .st_nlink = 1,
			    .st_uid = geteuid(),
			    .st_gid = getegid(),
			    .st_blksize = 65536};
	st->st_atime = st->st_mtime = st->st_ctime = since;
}

/* The functions that read a reply return what is wrong with it, or NULL. */

static bool get_number(const json_t *reply, const char *key, int64_t max, int64_t *number)
{
	const json_t *value = json_object_get(reply, key);

	if (value)
		*number = json_is_integer(value) ? json_integer_value(value) : -1;
	return *number >= 0 && *number <= max;
}

static bool is_text(const json_t *value, const char *text)
{
	return json_is_string(value) && !strcmp(json_string_value(value), text);
}

/* 0 if none is given, and S_IFMT if it is bad. */
static mode_t type_of(const json_t *object)
{
	const json_t *type = json_object_get(object, "type");

	return !type						    ? 0
	       : is_text(type, "file")				    ? S_IFREG
	       : is_text(type, "directory") || is_text(type, "dir") ? S_IFDIR
								    : S_IFMT;
}

static const char *read_errno(const json_t *reply, struct ruling *ruling)
{
	const json_t *name = json_object_get(reply, "errno");

	ruling->number = EACCES;
	for (int error = 1; error <= ERRNO_MAX; error++) {
		if (strerrorname_np(error) && is_text(name, strerrorname_np(error))) {
			ruling->number = error;
			return NULL;
		}
	}
	return get_number(reply, "errno", ERRNO_MAX, &ruling->number) && ruling->number
		       ? NULL
		       : "an unknown errno";
}

static const char *read_stat(const json_t *reply, const char *path, mode_t type,
			     struct ruling *ruling)
{
	const json_t *mtime = json_object_get(reply, "mtime");
	struct stat *st = &ruling->st;

	watch_stat(path, type, st);
	int64_t size = st->st_size, mode = st->st_mode & ALLPERMS;
	if (type == S_IFMT || !get_number(reply, "size", INT64_MAX - 512, &size) ||
	    !get_number(reply, "mode", ALLPERMS, &mode) || (mtime && !json_is_number(mtime)) ||
	    json_number_value(mtime) < 0 || json_number_value(mtime) > 1e15)
		return "a bad type, size, mode or mtime";
	st->st_size = ruling->has_data ? (off_t)ruling->data.length : size;
	st->st_blocks = (st->st_size + 511) / 512;
	st->st_mode = (st->st_mode & S_IFMT) | (mode_t)mode;
	if (mtime)
		st->st_mtim = (struct timespec){.tv_sec = (time_t)json_number_value(mtime)};
	return NULL;
}

static void add_record(struct sets_buf *records, const char *name, mode_t type)
{
	struct dirent record = {.d_ino = sets_hash(name, strlen(name)) | 1, .d_type = IFTODT(type)};

	record.d_reclen = (offsetof(struct dirent, d_name) + strlen(name) + 8) & ~7U;
	record.d_off = (off_t)(records->length + record.d_reclen);
	memcpy(record.d_name, name, strlen(name));
	sets_buf_add(records, &record, record.d_reclen);
}

static const char *read_entries(const json_t *entries, struct sets_buf *records)
{
	struct sets_buf name = {0};
	bool good = !entries || json_is_array(entries);

	add_record(records, ".", S_IFDIR);
	add_record(records, "..", S_IFDIR);
	for (size_t i = 0; good && i < json_array_size(entries); i++) {
		const json_t *entry = json_array_get(entries, i);

		sets_buf_truncate(&name, 0);
		if (json_is_string(entry))
			sets_buf_add(&name, json_string_value(entry), json_string_length(entry));
		else
			sets_lines_get(entry, "name", &name);
		good = name.length && name.length <= NAME_MAX && type_of(entry) != S_IFMT &&
		       strcspn(name.data, "/") == name.length;
		if (good && strcmp(name.data, ".") && strcmp(name.data, ".."))
			add_record(records, name.data, type_of(entry));
	}
	sets_buf_free(&name);
	return good && !records->failed ? NULL : "entries that are not a list of file names";
}

static const char *read_answer(const json_t *reply, const struct request *request,
			       struct ruling *ruling)
{
	int found = request->op & (SETS_WATCH_OPEN | SETS_WATCH_READ)
			    ? sets_lines_get(reply, "data", &ruling->data)
			    : 0;
	const char *wrong;

	ruling->has_data = found > 0;
	if (found < 0)
		return "data that is not a string, or not base64";
	switch (request->op) {
	case SETS_WATCH_READ:
		ruling->number = (int64_t)ruling->data.length;
		return !found				  ? "no data"
		       : ruling->number > request->length ? "more data than was asked for"
							  : NULL;
	case SETS_WATCH_WRITE:
		ruling->number = request->length;
		return get_number(reply, "length", request->length, &ruling->number) &&
				       ruling->number
			       ? NULL
			       : "a bad length";
	case SETS_WATCH_LSEEK:
		ruling->number = -1;
		return get_number(reply, "offset", INT64_MAX, &ruling->number) ? NULL
									       : "a bad offset";
	case SETS_WATCH_OPEN:
		return read_stat(reply, request->path, S_IFREG, ruling);
	case SETS_WATCH_STAT:
		return read_stat(reply, request->path, type_of(reply), ruling);
	case SETS_WATCH_READDIR:
		wrong = read_stat(reply, request->path, S_IFDIR, ruling);
		return wrong ? wrong
			     : read_entries(json_object_get(reply, "entries"), &ruling->data);
	default:
		return NULL;
	}
}

static const char *read_reply(const json_t *reply, const struct request *request,
			      struct ruling *ruling)
{
	const json_t *verdict = json_object_get(reply, "verdict");

	if (is_text(verdict, "answer")) {
		ruling->verdict = SETS_ANSWER;
		return read_answer(reply, request, ruling);
	}
	ruling->standing = json_is_true(json_object_get(reply, "standing"));
	if (is_text(verdict, "allow"))
		return NULL;
	ruling->verdict = SETS_DENY;
	return is_text(verdict, "deny") ? read_errno(reply, ruling)
					: "no verdict of allow, deny or answer";
}

/* With the lock held. A handler that has stopped reading holds up only the thread that writes. */
static bool post(json_t *object)
{
	if (handler.unsent.length > BACKLOG_MAX) {
		json_decref(object);
		return false;
	}
	sets_lines_add(&handler.unsent, object);
	pthread_cond_broadcast(&handler.changed);
	return !handler.unsent.failed;
}

static void write_lines(void *unused)
{
	(void)unused;
	pthread_mutex_lock(&handler.lock);
	while (!handler.stopping) {
		struct sets_buf lines = handler.unsent;

		if (!lines.length && !lines.failed) {
			pthread_cond_wait(&handler.changed, &handler.lock);
			continue;
		}
		handler.unsent = (struct sets_buf){0};
		pthread_mutex_unlock(&handler.lock);
		if (!lines.failed)
			sets_write_all(handler.to, lines.data, lines.length);
		sets_buf_free(&lines);
		pthread_mutex_lock(&handler.lock);
	}
	close(handler.to);
	pthread_mutex_unlock(&handler.lock);
}

/* With the lock held. Returns whether any request was waiting. */
static bool fail_all(const char *cause)
{
	for (struct waiter *waiter = handler.waiters; waiter; waiter = waiter->next) {
		snprintf(waiter->fault, sizeof(waiter->fault), "%s", cause);
		pthread_cond_signal(&waiter->woken);
	}
	return handler.waiters;
}

/* A line that cannot be matched may have been any request's reply. A late one is dropped. */
static void take_line(const char *line)
{
	json_t *reply = json_loads(line, JSON_ALLOW_NUL, NULL);
	json_int_t id = json_integer_value(json_object_get(reply, "id"));
	char cause[256];

	pthread_mutex_lock(&handler.lock);
	struct waiter *waiter = handler.waiters;
	while (waiter && waiter->id != id)
		waiter = waiter->next;
	if (waiter && !waiter->reply) {
		waiter->reply = reply;
		reply = NULL;
		pthread_cond_signal(&waiter->woken);
	} else if (id <= 0 || id > handler.last_id) {
		snprintf(cause, sizeof(cause), "the handler's line is not %s: %.100s",
			 reply ? "a reply with a request's id" : "JSON", line);
		if (!fail_all(cause))
			watch_say(NULL, "%s", cause);
	}
	pthread_mutex_unlock(&handler.lock);
	json_decref(reply);
}

/* A handler that can no longer answer is given a moment to exit. */
static const char *reap(int64_t patience, char text[64])
{
	int status = 0;

	for (int64_t end = sets_now() + patience; sets_now() < end; usleep(5000))
		if (waitpid(handler.pid, &status, WNOHANG))
			return watch_ending(status, text);
	kill(handler.pid, SIGKILL);
	waitpid(handler.pid, NULL, 0);
	return "closed its output";
}

static void read_lines(void *unused)
{
	char text[64];

	(void)unused;
	for (const char *line; (line = sets_lines_next(&handler.from, 0));)
		take_line(line);
	bool flooded = errno == EMSGSIZE;
	sets_buf_free(&handler.from.buf);
	const char *ending = reap(flooded ? 0 : SETS_SECOND, text);
	pthread_mutex_lock(&handler.lock);
	snprintf(handler.death, sizeof(handler.death), "the handler %s",
		 flooded ? "sent a line of more than 256 MiB" : ending);
	if (!fail_all(handler.death) && !handler.stopping)
		watch_say(NULL, "%s", handler.death);
	pthread_cond_broadcast(&handler.changed);
	pthread_mutex_unlock(&handler.lock);
	opens_end_lanes();
}

static int take_greeting(struct sets_call *call, const json_t *greeting, const char *line)
{
	const json_t *version = json_object_get(greeting, "version");
	const json_t *ops = json_object_get(greeting, "ops");

	if (!json_is_integer(version) || !json_is_array(ops))
		return sets_fail(
			call, EPROTO,
			"its first line must be like {\"version\": 1, \"ops\": [\"open\"]}, "
			"not: %.100s",
			line);
	if (json_integer_value(version) != SETS_LINES_VERSION)
		return sets_fail(call, EPROTO, "it speaks version %lld, and this sets speaks %d",
				 json_integer_value(version), SETS_LINES_VERSION);
	for (size_t i = 0; i < json_array_size(ops); i++) {
		const json_t *name = json_array_get(ops, i);
		unsigned op = sets_lines_op(json_string_value(name), json_string_length(name));

		if (!op)
			return sets_fail(call, EPROTO,
					 "it subscribes to an unknown operation, '%s'",
					 json_is_string(name) ? json_string_value(name) : "");
		sets_watch.asked |= op;
	}
	handler.lanes = json_integer_value(json_object_get(greeting, "x-lanes")) ==
			sizeof(struct sets_card);
	return 0;
}

int handler_start(struct sets_call *call, char *const *argv)
{
	int to[2], from[2];
	char text[64];

	if (pipe2(to, O_CLOEXEC) || pipe2(from, O_CLOEXEC) ||
	    (handler.pid = watch_spawn(argv, NULL, to[0], from[1])) < 0)
		return sets_fail_errno(call, errno);
	close(to[0]);
	close(from[1]);
	handler.to = to[1];
	handler.from.fd = from[0];

	/* A short --timeout is meant for requests, not for an interpreter's start. */
	const char *line =
		sets_lines_next(&handler.from, sets_now() + MAX(sets_watch.timeout, GREETING));
	if (!line && errno == ETIMEDOUT)
		return sets_fail(call, errno, "no greeting came in time: is its output flushed?");
	if (!line)
		return sets_fail(call, EPIPE, "it %s before its greeting", reap(SETS_SECOND, text));
	json_t *greeting = json_loads(line, 0, NULL);
	int result = take_greeting(call, greeting, line), error = 0;
	json_decref(greeting);
	if (!result && !(error = sets_task_start(read_lines, NULL)))
		error = sets_task_start(write_lines, NULL);
	return error ? sets_fail_errno(call, error) : result;
}

static bool wait_until(pthread_cond_t *cond, int64_t deadline)
{
	return !pthread_cond_clockwait(
		cond, &handler.lock, CLOCK_MONOTONIC,
		&(struct timespec){deadline / SETS_SECOND, deadline % SETS_SECOND});
}

void handler_ask(const struct request *request, struct ruling *ruling)
{
	struct waiter waiter = {.woken = PTHREAD_COND_INITIALIZER}, **link = &handler.waiters;
	int64_t deadline = sets_now() + sets_watch.timeout;
	json_t *asked = json_pack("{s:i}", "id", 0);

	json_object_update_new(asked, watch_describe(request));
	if (request->op == SETS_WATCH_WRITE)
		sets_lines_put_data(asked, request->bytes, (size_t)request->length, !handler.lanes);
	pthread_mutex_lock(&handler.lock);
	json_integer_set(json_object_get(asked, "id"), waiter.id = ++handler.last_id);
	waiter.next = handler.waiters;
	handler.waiters = &waiter;
	snprintf(waiter.fault, sizeof(waiter.fault), "%s",
		 post(asked) ? handler.death : "the handler is not reading its input");
	while (!waiter.reply && !*waiter.fault && wait_until(&waiter.woken, deadline))
		;
	while (*link != &waiter)
		link = &(*link)->next;
	*link = waiter.next;
	pthread_mutex_unlock(&handler.lock);

	const char *wrong = waiter.reply ? read_reply(waiter.reply, request, ruling) : NULL;
	if (wrong)
		watch_fault(request, ruling, "the handler's reply has %s", wrong);
	else if (!waiter.reply && *waiter.fault)
		watch_fault(request, ruling, "%s", waiter.fault);
	else if (!waiter.reply)
		watch_fault(request, ruling, "the handler timed out after %g s",
			    (double)sets_watch.timeout / SETS_SECOND);
	json_decref(waiter.reply);
}

void handler_offer_lane(int64_t handle, int card)
{
	struct stat st;

	if (!handler.lanes || fstat(card, &st))
		return;
	pthread_mutex_lock(&handler.lock);
	post(json_pack("{s:o,s:I,s:I}", "card", json_sprintf("/proc/%d/fd/%d", getpid(), card),
		       "inode", (json_int_t)st.st_ino, "handle", (json_int_t)handle));
	pthread_mutex_unlock(&handler.lock);
}

void handler_stop(void)
{
	int64_t deadline = sets_now() + FAREWELL;

	opens_end_lanes();
	pthread_mutex_lock(&handler.lock);
	handler.stopping = true;
	pthread_cond_broadcast(&handler.changed);
	while (handler.pid && !*handler.death && wait_until(&handler.changed, deadline))
		;
	pthread_mutex_unlock(&handler.lock);
}
