/*
 * posix_spawn. libc carries out its actions where we cannot see, so we keep our own list of them,
 * and do the whole job ourselves when something of ours is involved.
 */
#include "config.h"

#include "shim/exec.h"

#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define SPAWN_FAILED 127

struct action {
	struct action *next;
	enum {
		OPEN,
		CLOSE,
		CLOSE_FROM,
		DUPLICATE,
		CHDIR,
		FCHDIR,
		FOREGROUND
	} type;
	int fd, source, flags;
	mode_t mode;
	const char *path;
};

/* It lives in the padding of libc's struct, which libc zeroes and then leaves alone. */
struct script {
	struct action *first, *last;
	int count;
};

struct spawn {
	const char *path;
	bool search;
	struct script script;
	const posix_spawnattr_t *attributes;
	char *const *argv, *const *env;
};

static struct script script_of(const posix_spawn_file_actions_t *actions)
{
	struct script script = {0};

	if (actions)
		memcpy(&script, actions->__pad, sizeof(script));
	return script;
}

static int record(posix_spawn_file_actions_t *actions, int error, struct action action)
{
	struct script script = script_of(actions);
	size_t path_size = action.path ? strlen(action.path) + 1 : 0;
	struct action *kept = error ? NULL : malloc(sizeof(action) + path_size);

	if (!kept)
		return error ? error : ENOMEM;
	*kept = action;
	if (path_size)
		kept->path = memcpy(kept + 1, action.path, path_size);
	*(script.last ? &script.last->next : &script.first) = kept;
	script.last = kept;
	script.count++;
	memcpy(actions->__pad, &script, sizeof(script));
	return 0;
}

EXPORT int posix_spawn_file_actions_addopen(posix_spawn_file_actions_t *actions, int fd,
					    const char *path, int flags, mode_t mode)
{
	return record(actions,
		      REAL(posix_spawn_file_actions_addopen)(actions, fd, path, flags, mode),
		      (struct action){
			      .type = OPEN, .fd = fd, .path = path, .flags = flags, .mode = mode});
}

EXPORT int posix_spawn_file_actions_adddup2(posix_spawn_file_actions_t *actions, int source, int fd)
{
	return record(actions, REAL(posix_spawn_file_actions_adddup2)(actions, source, fd),
		      (struct action){.type = DUPLICATE, .fd = fd, .source = source});
}

EXPORT int posix_spawn_file_actions_addchdir_np(posix_spawn_file_actions_t *actions,
						const char *path)
{
	return record(actions, REAL(posix_spawn_file_actions_addchdir_np)(actions, path),
		      (struct action){.type = CHDIR, .path = path});
}

#define ON_DESCRIPTOR(name, kind)                                                                  \
	EXPORT int name(posix_spawn_file_actions_t *actions, int fd)                               \
	{                                                                                          \
		return record(actions, REAL(name)(actions, fd),                                    \
			      (struct action){.type = (kind), .fd = fd});                          \
	}

ON_DESCRIPTOR(posix_spawn_file_actions_addclose, CLOSE)
ON_DESCRIPTOR(posix_spawn_file_actions_addclosefrom_np, CLOSE_FROM)
ON_DESCRIPTOR(posix_spawn_file_actions_addfchdir_np, FCHDIR)
ON_DESCRIPTOR(posix_spawn_file_actions_addtcsetpgrp_np, FOREGROUND)

EXPORT int posix_spawn_file_actions_destroy(posix_spawn_file_actions_t *actions)
{
	for (struct action *action = script_of(actions).first, *next; action; action = next) {
		next = action->next;
		free(action);
	}
	memset(actions->__pad, 0, sizeof(struct script));
	return REAL(posix_spawn_file_actions_destroy)(actions);
}

static int open_as(const struct action *action)
{
	close(action->fd);
	int fd = open(action->path, action->flags, action->mode);

	if (fd < 0 || fd == action->fd)
		return fd;
	return dup2(fd, action->fd) < 0 ? -1 : REAL(close)(fd);
}

static int perform(const struct action *action)
{
	switch (action->type) {
	case OPEN:
		return open_as(action);
	case CLOSE:
		close(action->fd);
		return 0;
	case CLOSE_FROM:
		closefrom(action->fd);
		return 0;
	case DUPLICATE:
		return action->source == action->fd ? REAL(fcntl)(action->fd, F_SETFD, 0)
						    : dup2(action->source, action->fd);
	case CHDIR:
		return chdir(action->path);
	case FCHDIR:
		return fchdir(action->fd);
	case FOREGROUND:
		return tcsetpgrp(action->fd, getpgrp());
	}
	return 0;
}

/* The parent's handlers must not run on memory that it shares with us. */
static void reset_signals(const sigset_t *to_default)
{
	struct sigaction action;

	for (int number = 1; number < NSIG; number++)
		if (!sigaction(number, NULL, &action) && action.sa_handler != SIG_DFL &&
		    (action.sa_handler != SIG_IGN ||
		     (to_default && sigismember(to_default, number))))
			signal(number, SIG_DFL);
}

static int take_attributes(const posix_spawnattr_t *wanted)
{
	int flags = wanted->__flags;

	reset_signals(flags & POSIX_SPAWN_SETSIGDEF ? &wanted->__sd : NULL);
	if (flags & POSIX_SPAWN_SETSCHEDULER
		    ? sched_setscheduler(0, wanted->__policy, &wanted->__sp) < 0
		    : (flags & POSIX_SPAWN_SETSCHEDPARAM) && sched_setparam(0, &wanted->__sp))
		return -1;
	if (((flags & POSIX_SPAWN_SETSID) && setsid() < 0) ||
	    ((flags & POSIX_SPAWN_SETPGROUP) && setpgid(0, wanted->__pgrp)))
		return -1;
	/* libc's own functions would try to change the parent's threads too. */
	return (flags & POSIX_SPAWN_RESETIDS) && (syscall(SYS_setresgid, -1, getgid(), -1) ||
						  syscall(SYS_setresuid, -1, getuid(), -1))
		       ? -1
		       : 0;
}

/* Returns only on failure, with the errno. */
static int become(const struct spawn *spawn, const sigset_t *mask)
{
	static const posix_spawnattr_t none;
	const posix_spawnattr_t *wanted = spawn->attributes ? spawn->attributes : &none;
	char room[PATH_MAX];
	sigset_t terminal;

	if (take_attributes(wanted))
		return errno;
	sigemptyset(&terminal);
	sigaddset(&terminal, SIGTTOU);
	sigorset(&terminal, &terminal, mask);
	sigprocmask(SIG_SETMASK, &terminal, NULL);
	for (const struct action *action = spawn->script.first; action; action = action->next)
		if (perform(action) < 0)
			return errno;
	sigprocmask(SIG_SETMASK, wanted->__flags & POSIX_SPAWN_SETSIGMASK ? &wanted->__ss : mask,
		    NULL);
	const char *path = spawn->search ? sets_program_find(spawn->path, room) : spawn->path;
	if (!path)
		return ENOENT;
	execve(path, spawn->argv, spawn->env);
	return errno;
}

static int spawn_by_hand(pid_t *child, const struct spawn *spawn)
{
	volatile int error = 0;
	sigset_t all, mask;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &mask);
	/* NOLINTBEGIN(clang-analyzer-*vfork,clang-analyzer-unix.Vfork): this is posix_spawn */
	pid_t pid = vfork();
	if (!pid) {
		error = become(spawn, &mask);
		REAL(_exit)(SPAWN_FAILED);
	}
	/* NOLINTEND(clang-analyzer-*vfork,clang-analyzer-unix.Vfork) */
	sets_watch_forget(AT_FDCWD);
	if (pid < 0)
		error = errno;
	else if (error)
		waitpid(pid, NULL, 0);
	else if (child)
		*child = pid;
	pthread_sigmask(SIG_SETMASK, &mask, NULL);
	return error;
}

static bool involves_ours(const struct spawn *spawn)
{
	if (HELD_WITH(abandon) || (spawn->search && sets_search_matters(spawn->path)) ||
	    sets_suspect_before(AT_FDCWD, spawn->path, 0))
		return true;
	for (const struct action *action = spawn->script.first; action; action = action->next)
		if (action->path &&
		    (sets_watching(WATCH_OPENS) || sets_is_ours(AT_FDCWD, action->path, 0)))
			return true;
	return false;
}

/* The forms of posix_spawn differ in how they find the program, and in how they name the child. */
struct form {
	__typeof__(&posix_spawn) real;
	bool search, by_descriptor;
};

static int start_by_hand(int *child, const struct spawn *spawn, struct form form)
{
	int error = spawn_by_hand(child, spawn);

	if (error || !form.by_descriptor)
		return error;
	pid_t pid = *child;
	*child = (int)syscall(SYS_pidfd_open, pid, 0);
	if (*child >= 0)
		return 0;
	error = errno;
	kill(pid, SIGKILL);
	waitpid(pid, NULL, 0);
	return error;
}

static int start(int *child, const char *path, struct form form,
		 const posix_spawn_file_actions_t *actions, const posix_spawnattr_t *attributes,
		 char *const *argv, char *const *env)
{
	const struct spawn spawn = {path, form.search, script_of(actions), attributes, argv, env};
	bool understood = spawn.script.count == (actions ? actions->__used : 0);
	struct sets_legacy legacy;

	if (understood && involves_ours(&spawn))
		return start_by_hand(child, &spawn, form);
	char *room[sets_legacy_start(&legacy, argv, env)];
	int error =
		form.real(child, path, actions, attributes, argv, sets_legacy_env(&legacy, room));

	/* The path may have been relative to a directory of ours that an action entered. */
	if (understood && (error == ENOENT || error == ENOTDIR) &&
	    (sets_holding || sets_is_ours(AT_FDCWD, path, 0)))
		return start_by_hand(child, &spawn, form);
	return error;
}

EXPORT int posix_spawn(pid_t *child, const char *path, const posix_spawn_file_actions_t *actions,
		       const posix_spawnattr_t *attributes, char *const argv[], char *const env[])
{
	return start(child, path, (struct form){.real = REAL(posix_spawn)}, actions, attributes,
		     argv, env);
}

EXPORT int posix_spawnp(pid_t *child, const char *name, const posix_spawn_file_actions_t *actions,
			const posix_spawnattr_t *attributes, char *const argv[], char *const env[])
{
	return start(child, name, (struct form){REAL(posix_spawnp), .search = true}, actions,
		     attributes, argv, env);
}

#if __GLIBC_PREREQ(2, 39)
EXPORT int pidfd_spawn(int *child, const char *path, const posix_spawn_file_actions_t *actions,
		       const posix_spawnattr_t *attributes, char *const argv[], char *const env[])
{
	return start(child, path, (struct form){REAL(pidfd_spawn), .by_descriptor = true}, actions,
		     attributes, argv, env);
}

EXPORT int pidfd_spawnp(int *child, const char *name, const posix_spawn_file_actions_t *actions,
			const posix_spawnattr_t *attributes, char *const argv[], char *const env[])
{
	return start(child, name, (struct form){REAL(pidfd_spawnp), true, true}, actions,
		     attributes, argv, env);
}
#endif
