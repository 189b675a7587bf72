/* The watchdogs that are built in: --log, --deny, --versions, --filter and --on-change. */
#include "config.h"

#include "sets/watch.h"

#include "base/io.h"
#include "base/task.h"
#include "wire/frame.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define FILTERED_MAX (INT64_C(4) << 30)
#define STAMP_MAX 40
/* Long enough for an editor to rename its temporary file, which then is not reported itself. */
#define SETTLING (200 * SETS_MS)

/* The time in ISO 8601, with separators or fit for a file name. */
static const char *stamp(bool separated, char text[STAMP_MAX])
{
	int64_t now = sets_wall();
	struct tm parts;
	size_t length = strftime(text, STAMP_MAX, separated ? "%FT%T" : "%Y%m%dT%H%M%S",
				 gmtime_r(&(time_t){now / SETS_SECOND}, &parts));

	snprintf(text + length, STAMP_MAX - length, ".%06dZ", (int)(now % SETS_SECOND / 1000));
	return text;
}

void builtin_log(const struct request *request, const struct ruling *ruling, int error)
{
	static const char *const verdicts[] = {"allow", "deny", "answer"};
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	struct sets_buf line = {0};
	char now[STAMP_MAX];

	if (!(sets_watch.logged & request->op))
		return;
	json_t *entry = json_pack("{s:s}", "time", stamp(true, now));
	json_object_update_new(entry, watch_describe(request));
	json_object_set_new(entry, "verdict", json_string(verdicts[ruling->verdict]));
	error = ruling->verdict == SETS_DENY ? (int)ruling->number : error;
	if (error)
		json_object_set_new(entry, "errno", json_string(strerrorname_np(error)));
	if (request->op == SETS_WATCH_CLOSE)
		json_object_set_new(entry, "changed", json_boolean(request->changed));
	sets_lines_add(&line, entry);
	pthread_mutex_lock(&lock);
	if (line.failed || sets_write_all(sets_watch.log, line.data, line.length))
		watch_say(request->path, "cannot log its %s: %s", sets_lines_op_name(request->op),
			  strerror(errno));
	pthread_mutex_unlock(&lock);
	sets_buf_free(&line);
}

/* Reading and writing are refused at the open, so that what is left runs natively. */
bool builtin_denies(const struct request *request)
{
	unsigned ops = request->op;

	if (ops == SETS_WATCH_OPEN && (request->flags & O_ACCMODE) != O_WRONLY)
		ops |= SETS_WATCH_READ;
	if ((ops & CHANGES) ||
	    ((ops & SETS_WATCH_OPEN) && (opens_to_change(request->flags) || request->changed)))
		ops |= SETS_WATCH_WRITE;
	return ops & sets_watch.denied;
}

/* A version is named by its path below the directory that holds all that is watched. */
static const char *below_top(const char *path)
{
	size_t top = 0;

	for (const char *pattern = sets_watch.slot.patterns; *pattern;
	     pattern += strlen(pattern) + 1) {
		size_t common = 0;

		for (size_t i = 0;
		     path[i] && (path[i] == pattern[i] || (!pattern[i] && path[i] == '/')); i++) {
			common = path[i] == '/' ? i : common;
			if (!pattern[i])
				break;
		}
		top = pattern == sets_watch.slot.patterns || common < top ? common : top;
	}
	return path + top + 1;
}

static int copy_all(int from, int to)
{
	ssize_t moved;

	while ((moved = copy_file_range(from, NULL, to, NULL, INT_MAX, 0)) > 0)
		;
	while (moved && (moved = sendfile(to, from, NULL, INT_MAX)) > 0)
		;
	return (int)moved;
}

static int save_copy(int from, const struct stat *st, const char *name)
{
	char now[STAMP_MAX];
	const char *slash = strrchr(name, '/'), *base = slash ? slash + 1 : name;
	char *dir = sets_format("%s/%.*s", sets_watch.versions, (int)(base - name), name);
	char *path = sets_format("%s%.*s.%s", dir ? dir : "", NAME_MAX - STAMP_MAX, base,
				 stamp(false, now));
	int to = dir && path && !sets_make_dirs(dir, ACCESSPERMS)
			 ? open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
				st->st_mode & ACCESSPERMS)
			 : -1;
	int result = to < 0 || copy_all(from, to) ||
				     futimens(to, (struct timespec[]){st->st_atim, st->st_mtim}) ||
				     fsync(to)
			     ? -1
			     : 0;
	int error = errno;

	if (to >= 0 && result)
		unlink(path);
	if (to >= 0)
		close(to);
	free(dir);
	free(path);
	errno = error;
	return result;
}

static void keep(const struct request *request, const char *path, struct ruling *ruling)
{
	struct stat st;

	if (ruling->verdict || lstat(path, &st) || !S_ISREG(st.st_mode))
		return;
	int from = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	if (from < 0 || save_copy(from, &st, below_top(path)))
		watch_fault(request, ruling, "cannot keep a version in %s: %s", sets_watch.versions,
			    strerror(errno));
	if (from >= 0)
		close(from);
}

void builtin_keep_version(const struct request *request, struct ruling *ruling)
{
	const struct sets_watch_slot *slot = &sets_watch.slot;
	bool appends = (request->flags & (O_APPEND | O_TRUNC)) == O_APPEND;
	bool creates = (request->flags & O_CREAT) && (request->flags & O_EXCL);

	if (!sets_watch.versions)
		return;
	if (request->op == SETS_WATCH_RENAME)
		keep(request,
		     sets_watch_covers(slot, request->other, false) ? request->other
								    : request->path,
		     ruling);
	else if ((request->op & (SETS_WATCH_TRUNCATE | SETS_WATCH_UNLINK)) ||
		 (request->op == SETS_WATCH_OPEN && opens_to_change(request->flags) && !appends &&
		  !creates))
		keep(request, request->path, ruling);
}

/* Returns what went wrong, or NULL. The output goes to memory, so its size is watched too. */
static const char *await_filter(pid_t child, int out, char text[64])
{
	int64_t deadline = sets_now() + sets_watch.timeout;
	struct pollfd ended = {.fd = (int)syscall(SYS_pidfd_open, child, 0), .events = POLLIN};
	const char *wrong = NULL;
	struct stat st;
	int status;

	while (!wrong && !waitpid(child, &status, WNOHANG)) {
		poll(&ended, 1, 20);
		wrong = sets_now() > deadline				? "timed out"
			: !fstat(out, &st) && st.st_size > FILTERED_MAX ? "wrote more than 4 GiB"
									: NULL;
	}
	if (ended.fd >= 0)
		close(ended.fd);
	if (!wrong)
		return status ? watch_ending(status, text) : NULL;
	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
	return wrong;
}

static int run_filter(const struct request *request, int in, struct ruling *ruling)
{
	int out = memfd_create("sets-watched", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	pid_t child = out < 0 ? -1 : watch_spawn(sets_watch.filter, NULL, in, out);
	char text[64];
	const char *wrong = child < 0 ? strerror(errno) : await_filter(child, out, text);

	if (!wrong) {
		ruling->verdict = SETS_ANSWER;
		ruling->st.st_size = lseek(out, 0, SEEK_END);
		ruling->st.st_blocks = (ruling->st.st_size + 511) / 512;
	} else if (request->op == SETS_WATCH_OPEN) {
		watch_fault(request, ruling, "the filter %s: %s", *sets_watch.filter, wrong);
	}
	if (!wrong && request->op == SETS_WATCH_OPEN)
		return out;
	if (out >= 0)
		close(out);
	return -1;
}

int builtin_filter(const struct request *request, struct ruling *ruling)
{
	if (!sets_watch.filter || !(request->op & (SETS_WATCH_OPEN | SETS_WATCH_STAT)) ||
	    (request->flags & O_ACCMODE) == O_WRONLY ||
	    (request->flags & (O_TRUNC | O_DIRECTORY | O_EXCL)) ||
	    lstat(request->path, &ruling->st) || !S_ISREG(ruling->st.st_mode))
		return -1;
	/* It would read the unfiltered file. */
	int in = request->flags & O_ACCMODE ? -1 : open(request->path, O_RDONLY | O_CLOEXEC);
	if (in < 0) {
		ruling->verdict = request->op == SETS_WATCH_OPEN ? SETS_DENY : SETS_ALLOW;
		ruling->number = request->flags & O_ACCMODE ? EACCES : errno;
		return -1;
	}
	int out = run_filter(request, in, ruling);
	close(in);
	return out;
}

/* The saves that --on-change has yet to be run for, in order. */
static struct {
	pthread_mutex_t lock;
	pthread_cond_t emptied;
	struct save {
		struct save *next;
		int64_t due;
		char path[];
	} * first, **end;
	bool running;
} saves = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, NULL, &saves.first, false};

static void run_on_change(const struct save *save)
{
	char text[64];
	int status = 0;

	if (access(save->path, F_OK))
		return;
	pid_t child = watch_spawn(sets_watch.on_change, save->path, -1, -1);
	if (child < 0 || waitpid(child, &status, 0) < 0 || status)
		watch_say(save->path, "%s: %s", *sets_watch.on_change,
			  status ? watch_ending(status, text) : strerror(errno));
}

static void run_saves(void *unused)
{
	(void)unused;
	pthread_mutex_lock(&saves.lock);
	for (struct save *save; (save = saves.first); free(save)) {
		int64_t early = save->due - sets_now();

		pthread_mutex_unlock(&saves.lock);
		if (early > 0)
			usleep((useconds_t)(early / 1000));
		pthread_mutex_lock(&saves.lock);
		if (!(saves.first = save->next))
			saves.end = &saves.first;
		pthread_mutex_unlock(&saves.lock);
		run_on_change(save);
		pthread_mutex_lock(&saves.lock);
	}
	saves.running = false;
	pthread_cond_signal(&saves.emptied);
	pthread_mutex_unlock(&saves.lock);
}

void builtin_changed(const char *path)
{
	struct save *save = malloc(sizeof(*save) + strlen(path) + 1);

	if (!save) {
		watch_say(path, "%s", strerror(errno));
		return;
	}
	*save = (struct save){.due = sets_now() + SETTLING};
	stpcpy(save->path, path);
	pthread_mutex_lock(&saves.lock);
	*saves.end = save;
	saves.end = &save->next;
	saves.running = saves.running || !sets_task_start(run_saves, NULL);
	pthread_mutex_unlock(&saves.lock);
}

void builtin_removed(const char *path)
{
	int64_t now = sets_now();

	pthread_mutex_lock(&saves.lock);
	for (struct save *save = saves.first; save; save = save->next)
		if (save->due > now && !strcmp(save->path, path))
			*save->path = '\0';
	pthread_mutex_unlock(&saves.lock);
}

void builtin_finish(void)
{
	pthread_mutex_lock(&saves.lock);
	while (saves.running)
		pthread_cond_wait(&saves.emptied, &saves.lock);
	pthread_mutex_unlock(&saves.lock);
}
