/*
 * The files that programs have open. inotify tells when the last copy of a stand-in is closed, and
 * when a real file is, so it does not matter how the descriptor travelled or how its holder ended.
 */
#include "config.h"

#include "sets/watch.h"

#include "base/io.h"
#include "base/task.h"
#include "wire/frame.h"
#include "wire/guest.h"

#include <dirent.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <unistd.h>

#define FAILURES 64
#define NAP_MICROSECONDS 5000 /* in which a writer's events merge into one */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t closed = PTHREAD_COND_INITIALIZER;
static struct open *opens; /* the oldest first */
static int events = -1;

/* A close may have failed before its program asks how it went. */
static struct {
	int64_t handle;
	int error;
} failures[FAILURES];

int64_t opens_new_handle(void)
{
	static _Atomic int64_t count;

	return count++ % (SETS_WATCH_HANDLES - 1) + 1;
}

static void end_lane(struct sets_card *card)
{
	card->lane.ops = 0;
	card->ended = true;
	sets_signal_raise(&card->lane.asked, card->lane.asked.count + 1);
}

static void destroy(struct open *open)
{
	int error = errno;

	if (open->card) {
		/* Programs may keep it mapped for long. */
		madvise(open->card->lane.bytes, sizeof(open->card->lane.bytes), MADV_REMOVE);
		munmap(open->card, sizeof(*open->card));
	}
	if (open->card_fd >= 0)
		close(open->card_fd);
	if (open->real >= 0)
		close(open->real);
	free(open);
	errno = error;
}

void opens_put(struct open *open)
{
	pthread_mutex_lock(&lock);
	bool last = !--open->users;
	pthread_mutex_unlock(&lock);
	if (last)
		destroy(open);
}

struct open *opens_get(int64_t handle)
{
	pthread_mutex_lock(&lock);
	struct open *open = opens;
	while (open && (!open->card || open->request.handle != handle))
		open = open->next;
	if (open)
		open->users++;
	pthread_mutex_unlock(&lock);
	return open;
}

void opens_release(struct open *open, off_t offset)
{
	pthread_mutex_lock(&lock);
	if (!open->released)
		lseek(open->real, offset, SEEK_SET);
	open->released = true;
	pthread_mutex_unlock(&lock);
}

void opens_end_lanes(void)
{
	pthread_mutex_lock(&lock);
	for (struct open *open = opens; open; open = open->next)
		if (open->card)
			end_lane(open->card);
	pthread_mutex_unlock(&lock);
}

/* A shared mapping changes a file with no event. */
static bool was_changed(const struct open *open)
{
	struct stat st;

	return open->request.changed ||
	       ((open->request.flags & O_ACCMODE) && !(open->card && open->card->supplied) &&
		!stat(open->request.path, &st) && st.st_ino == open->st.st_ino &&
		(st.st_size != open->st.st_size ||
		 memcmp(&st.st_mtim, &open->st.st_mtim, sizeof(st.st_mtim))));
}

static int report_close(struct open *open)
{
	struct request request = open->request;
	struct ruling ruling = {0};
	unsigned asked = open->card ? open->card->asked : open->asked;

	request.changed = was_changed(open);
	if (open->card)
		end_lane(open->card);
	if (open->saves) {
		if (request.changed)
			builtin_changed(request.path);
	} else if (open->released) {
		if ((asked | sets_watch.logged) & SETS_WATCH_CLOSE)
			opens_track(&request, asked, open->real, &open->st, false);
	} else {
		request.op = SETS_WATCH_CLOSE;
		watch_judge(&request, asked, &ruling);
		builtin_log(&request, &ruling, 0);
	}
	return ruling.verdict == SETS_DENY ? (int)ruling.number : 0;
}

static void finish(void *argument)
{
	struct open *open = argument, **link = &opens;
	int error = report_close(open);
	bool shared = false;

	pthread_mutex_lock(&lock);
	if (error) {
		failures[open->request.handle % FAILURES].handle = open->request.handle;
		failures[open->request.handle % FAILURES].error = error;
	}
	while (*link != open)
		link = &(*link)->next;
	*link = open->next;
	for (const struct open *other = opens; other; other = other->next)
		shared |= other->wd == open->wd;
	if (!shared)
		inotify_rm_watch(events, open->wd);
	/* Its locks must be gone by the time that close() returns. */
	if (!--open->users)
		destroy(open);
	pthread_cond_broadcast(&closed);
	pthread_mutex_unlock(&lock);
}

/* How many descriptors of this file its opener has. */
static int count_held(const struct open *open)
{
	char path[32];
	struct stat st;
	int count = 0;

	snprintf(path, sizeof(path), "/proc/%d/fd", open->request.pid);
	DIR *dir = opendir(path);
	for (struct dirent *entry; dir && (entry = readdir(dir));)
		count += !fstatat(dirfd(dir), entry->d_name, &st, 0) &&
			 st.st_dev == open->st.st_dev && st.st_ino == open->st.st_ino;
	if (dir)
		closedir(dir);
	return count;
}

static bool is_writer(const struct open *open)
{
	return open->request.flags & O_ACCMODE;
}

/* The event does not say which open of a real file has ended, so we look at who still holds it. */
static bool is_ended_by(const struct open *open, uint32_t mask)
{
	int alike = 0, own = 0;

	if (open->card || (mask & IN_IGNORED))
		return mask & IN_IGNORED;
	if (!(mask & (is_writer(open) ? IN_CLOSE_WRITE : IN_CLOSE_NOWRITE)))
		return false;
	for (const struct open *other = opens; other; other = other->next) {
		if (other->wd == open->wd && other->saves == open->saves &&
		    is_writer(other) == is_writer(open)) {
			alike++;
			own += !other->closing && other->request.pid == open->request.pid;
		}
	}
	return (is_writer(open) && alike == 1) || count_held(open) < own;
}

/* With the lock held. */
static void take_events(void)
{
	_Alignas(struct inotify_event) char bytes[4096];

	for (ssize_t length; events >= 0 && (length = read(events, bytes, sizeof(bytes))) > 0;) {
		for (const char *at = bytes; at < bytes + length;) {
			const struct inotify_event *event = (const void *)at;

			for (struct open *open = opens; open; open = open->next) {
				if (open->wd != event->wd || open->closing)
					continue;
				open->request.changed |=
					(event->mask & IN_MODIFY) && is_writer(open);
				open->closing = is_ended_by(open, event->mask) &&
						!sets_task_start(finish, open);
			}
			at += sizeof(*event) + event->len;
		}
	}
}

static void await_events(void *unused)
{
	(void)unused;
	while (poll(&(struct pollfd){events, POLLIN, 0}, 1, -1) > 0) {
		pthread_mutex_lock(&lock);
		take_events();
		pthread_mutex_unlock(&lock);
		usleep(NAP_MICROSECONDS);
	}
}

int opens_settle(const char *path, int64_t handle)
{
	pthread_mutex_lock(&lock);
	take_events();
	for (const struct open *open = opens; open;) {
		if (open->closing && (path ? !strcmp(open->request.path, path)
					   : !handle || open->request.handle == handle)) {
			pthread_cond_wait(&closed, &lock);
			take_events();
			open = opens;
		} else {
			open = open->next;
		}
	}
	int error = failures[handle % FAILURES].handle == handle ? failures[handle % FAILURES].error
								 : 0;
	pthread_mutex_unlock(&lock);
	return error;
}

static struct open *new_open(const struct request *request, unsigned asked, const struct stat *st)
{
	struct open *open =
		malloc(sizeof(*open) + strlen(request->path) + strlen(request->command) + 2);

	if (!open)
		return NULL;
	*open = (struct open){.request = *request,
			      .asked = asked,
			      .users = 1,
			      .st = *st,
			      .real = -1,
			      .card_fd = -1};
	char *command = stpcpy(open->texts, request->path) + 1;
	stpcpy(command, request->command);
	open->request.path = open->texts;
	open->request.command = command;
	open->request.other = "";
	open->request.bytes = NULL;
	return open;
}

/* inotify is started late, since a user may have few instances. */
static int enlist(struct open *open, int fd, uint32_t mask)
{
	struct open **link = &opens;
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	pthread_mutex_lock(&lock);
	if (events < 0 && (events = inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) >= 0)
		sets_task_start(await_events, NULL);
	take_events();
	open->wd = events < 0 ? -1 : inotify_add_watch(events, path, mask | IN_MASK_ADD);
	int result = open->wd < 0 ? -1 : 0;
	while (*link)
		link = &(*link)->next;
	if (!result)
		*link = open;
	pthread_mutex_unlock(&lock);
	return result;
}

void opens_track(const struct request *request, unsigned asked, int fd, const struct stat *st,
		 bool saves)
{
	struct open *open = new_open(request, asked, st);

	if (open)
		open->saves = saves;
	if (!open ||
	    enlist(open, fd, is_writer(open) ? IN_CLOSE_WRITE | IN_MODIFY : IN_CLOSE_NOWRITE)) {
		watch_say(request->path, "cannot tell when it is closed: %s", strerror(errno));
		free(open);
	}
}

static int make_card(struct open *open, unsigned traits)
{
	const struct request *request = &open->request;
	unsigned seen =
		(sets_watch.logged | sets_watch.denied) & (SETS_WATCH_IO | SETS_WATCH_CLOSE);

	if ((open->card_fd = memfd_create("sets-card", MFD_CLOEXEC)) < 0 ||
	    ftruncate(open->card_fd, sizeof(*open->card)))
		return -1;
	struct sets_card *card =
		mmap(NULL, sizeof(*card), PROT_READ | PROT_WRITE, MAP_SHARED, open->card_fd, 0);
	if (card == MAP_FAILED)
		return -1;
	open->card = card;
	card->asked = traits & OPEN_WHOLE ? open->asked & ~SETS_WATCH_STAT : open->asked;
	card->seen = S_ISDIR(open->st.st_mode) ? 0
		     : is_writer(open)	       ? seen
					       : seen & ~(SETS_WATCH_WRITE | SETS_WATCH_TRUNCATE);
	card->flags = (int)request->flags;
	card->supplied = traits & OPEN_SUPPLIED;
	card->keeper = getpid();
	card->real = traits & OPEN_NESTED ? -1 : open->real;
	card->timeout = sets_watch.timeout;
	card->st = open->st;
	card->size = open->st.st_size;
	snprintf(card->path, sizeof(card->path), "%s", request->path);
	return 0;
}

/*
 * Access mode 3 allows neither reading nor writing, so code that escapes the shim gets EBADF. The
 * mode is set last: under the shim, it makes the memfd one of the shim's.
 */
static int label(struct open *open, int memfd, bool whole)
{
	const int seals = F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK;
	const struct timespec times[] = {{0, UTIME_OMIT},
					 {sets_watch.slot.token, open->request.handle}};
	int fd = fcntl(memfd, F_ADD_SEALS, seals) || futimens(memfd, times)
			 ? -1
			 : sets_reopen(memfd, (whole ? O_RDONLY : O_ACCMODE) | O_CLOEXEC |
						      (int)(open->request.flags & O_APPEND));

	if (fd >= 0 && (fchmod(memfd, SETS_KIND_MODE(SETS_KIND_WATCHED)) ||
			enlist(open, memfd, IN_DELETE_SELF))) {
		sets_wire_close(fd);
		return -1;
	}
	return fd;
}

int opens_stand_in(const struct request *request, unsigned asked, int real, const struct stat *st,
		   unsigned traits)
{
	struct open *open = new_open(request, asked, st);
	int empty = open ? memfd_create("sets-watched", MFD_CLOEXEC | MFD_ALLOW_SEALING) : -1;
	bool whole = traits & OPEN_WHOLE;

	if (empty < 0) {
		sets_wire_close(real);
		free(open);
		return -1;
	}
	int memfd = whole ? real : empty;
	open->real = whole ? empty : real;
	/* A write that a handler allows has nowhere to go, and must not seem to succeed. */
	if (traits & OPEN_SUPPLIED)
		fcntl(open->real, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK);
	open->saves = !request->handle; /* a directory's close is told to nobody */
	int failed = make_card(open, traits);
	if (!request->handle)
		open->request.handle = opens_new_handle();
	int stand_in = failed ? -1 : label(open, memfd, whole);
	if (stand_in < 0)
		destroy(open);
	else if (asked & (SETS_WATCH_READ | SETS_WATCH_WRITE))
		handler_offer_lane(request->handle, open->card_fd);
	sets_wire_close(memfd);
	return stand_in;
}
