/* The daemon's life: winning the instance's lock, accepting clients, and leaving. */
#include "config.h"

#include "daemon/daemon.h"

#include "base/io.h"
#include "base/settings.h"
#include "fetch/fetch.h"
#include "group/find.h"
#include "layer/space.h"
#include "wire/frame.h"
#include "wire/logins.h"
#include "wire/places.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

/* How long a new daemon waits for one that is still storing its last writes. */
#define LOCK_PATIENCE (60 * SETS_SECOND)

static char run_dir[PATH_MAX];
static int run_fd = -1, lock_fd = -1, stop_pipe[2];
static struct sets_store *space, *view;
static int64_t started;

struct stopper {
	int socket;
	uint32_t id;
};

struct sets_store *sets_daemon_space(void)
{
	return space;
}

struct sets_store *sets_daemon_view(void)
{
	return view;
}

int64_t sets_daemon_started(void)
{
	return started;
}

void sets_daemon_log(const char *format, ...)
{
	char stamp[32], line[2 * SETS_CAUSE_MAX];
	time_t now = time(NULL);
	va_list arguments;
	struct tm parts;

	strftime(stamp, sizeof(stamp), "%FT%TZ", gmtime_r(&now, &parts));
	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	dprintf(STDERR_FILENO, "%s %s\n", stamp, line);
}

void sets_daemon_stop(int socket, uint32_t id)
{
	sets_write_all(stop_pipe[1], &(struct stopper){socket, id}, sizeof(struct stopper));
}

static int fail_at(struct sets_call *call, const char *what)
{
	return sets_fail(call, errno, "cannot %s in %s: %s", what, run_dir, strerror(errno));
}

static bool another_listens(void)
{
	int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	bool listens = probe >= 0 && !sets_wire_address(probe, run_dir, false);

	if (probe >= 0)
		close(probe);
	return listens;
}

/* Returns 1 if another daemon serves the instance. */
static int take_lock(struct sets_call *call)
{
	if (sets_private_dir(call, SETS_DIR_RUN, run_dir))
		return -1;
	run_fd = open(run_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	lock_fd = openat(run_fd, "pid", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	if (lock_fd < 0)
		return fail_at(call, "create a file");
	for (int64_t end = sets_now() + LOCK_PATIENCE; flock(lock_fd, LOCK_EX | LOCK_NB);) {
		if (errno != EWOULDBLOCK || sets_now() > end)
			return fail_at(call, "lock the file pid");
		if (another_listens())
			return 1;
		sets_call_sleep(call, 5 * SETS_MS);
	}
	if (ftruncate(lock_fd, 0) || dprintf(lock_fd, "%d\n", getpid()) < 0)
		return fail_at(call, "write the file pid");
	return 0;
}

static int start_listening(struct sets_call *call)
{
	int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

	unlinkat(run_fd, "socket", 0);
	if (listener >= 0 && !sets_wire_address(listener, run_dir, true) &&
	    !listen(listener, SOMAXCONN))
		return listener;
	fail_at(call, "listen");
	if (listener >= 0)
		close(listener);
	return -1;
}

/* A name that shows no more of a login than may be printed gets the rest from the asker. */
static struct sets_store *origin_with_login(struct sets_call *call, const struct sets_name *name)
{
	struct sets_name whole = *name;
	struct sets_login login;

	if (sets_login_find(sets_call_getenv(call, SETS_LOGINS_VARIABLE), name, &login)) {
		struct sets_span user = login.name.user;

		if (name->scheme->web ? !name->user.at
				      : name->user.at && name->user.length < user.length &&
						user.at[name->user.length] == ':' &&
						!memcmp(user.at, name->user.at, name->user.length))
			whole.user = user;
	}
	return sets_any_origin(call, &whole);
}

static int start_services(struct sets_call *call)
{
	space = sets_space_new(call, sets_all_layers, origin_with_login);
	if (!space)
		return -1;
	view = sets_store_hold(space);
	for (const struct sets_service *const *service = sets_services; *service; service++) {
		if ((*service)->start && (*service)->start(call))
			return -1;
		if (!(*service)->wrap)
			continue;
		struct sets_store *wrapped = (*service)->wrap(call, view);
		if (!wrapped)
			return -1;
		sets_store_release(view);
		view = wrapped;
	}
	return 0;
}

static void stop_services(void)
{
	size_t count = 0;

	while (sets_services[count])
		count++;
	while (count--)
		if (sets_services[count]->stop)
			sets_services[count]->stop();
}

static bool is_busy(void)
{
	bool busy = sets_connection_count();

	for (const struct sets_service *const *service = sets_services; *service; service++)
		if ((*service)->busy && (*service)->busy())
			busy = true;
	return busy;
}

/* Whether the instance's directory was removed, so that nobody can reach this daemon again. */
static bool is_orphan(void)
{
	struct stat st;

	return !fstat(lock_fd, &st) && !st.st_nlink;
}

/* Returns true when it has been idle, and false when it was told to stop. */
static bool serve(int listener, int signals, int64_t idle_timeout)
{
	struct pollfd events[] = {{signals, POLLIN, 0}, {stop_pipe[0], POLLIN, 0}};
	int64_t active = sets_now(), checked = active;

	for (;;) {
		sets_door_keep(listener);
		poll(events, SETS_COUNT(events), 1000);
		int64_t now = sets_now();
		if (events[0].revents || events[1].revents)
			return false;
		if (sets_door_used())
			active = now;
		if (now - checked < SETS_SECOND)
			continue;
		checked = now;
		if (is_busy())
			active = now;
		else if (now - active >= idle_timeout)
			return true;
		if (is_orphan() && !sets_connection_count())
			return false;
	}
}

static void answer_stoppers(void)
{
	struct stopper stopper;

	while (read(stop_pipe[0], &stopper, sizeof(stopper)) == sizeof(stopper))
		if (stopper.socket >= 0)
			sets_wire_send(
				stopper.socket,
				&(struct sets_msg){.op = SETS_OP_DONE, .id = stopper.id, .fd = -1},
				NULL, 0);
}

static int catch_signals(struct sets_call *call)
{
	sigset_t caught;

	sigemptyset(&caught);
	sigaddset(&caught, SIGTERM);
	sigaddset(&caught, SIGINT);
	sigaddset(&caught, SIGHUP);
	sigprocmask(SIG_SETMASK, &caught, NULL);
	int signals = signalfd(-1, &caught, SFD_CLOEXEC);
	if (signals < 0 || pipe2(stop_pipe, O_CLOEXEC | O_NONBLOCK))
		return sets_fail_errno(call, errno);
	return signals;
}

int sets_daemon_run(struct sets_call *call, void (*ready)(void))
{
	struct sets_settings settings;
	int signals = sets_settings_load(call, &settings) ? -1 : catch_signals(call);
	int locked = signals < 0 ? -1 : take_lock(call);

	if (locked > 0)
		ready();
	if (locked)
		return locked > 0 ? 0 : -1;
	started = sets_now();
	int listener = start_services(call) ? -1 : start_listening(call);
	if (listener < 0)
		return -1;
	ready();

	while (listener >= 0) {
		bool idle = serve(listener, signals, settings.idle_timeout);

		/* A client that got in just before the door shut is a reason to stay. */
		sets_door_shut(listener);
		bool stay = idle && sets_door_used();
		close(listener);
		listener = stay ? start_listening(call) : -1;
	}
	unlinkat(run_fd, "socket", 0);
	sets_connections_end();
	stop_services();
	sets_fetch_stop(poll(&(struct pollfd){stop_pipe[0], POLLIN, 0}, 1, 0) == 0 && !is_orphan());
	close(lock_fd);
	answer_stoppers();
	return 0;
}
