/*
 * Starting the daemon from inside any program, which must not notice: no fork handler runs, no
 * SIGCHLD is sent, and no child is left for its wait() to find. So a first child, made to die
 * without a signal, starts the daemon as its own child and exits.
 */
#include "config.h"

#include "wire/frame.h"
#include "wire/places.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define STACK_SIZE (64 << 10)
#define IN_CHILD __attribute__((no_sanitize_address))

/* Mapped, and shared with both children. */
struct launch {
	_Alignas(64) char stacks[2][STACK_SIZE];
	char program[PATH_MAX];
	int ready, error;
	char *env[];
};

IN_CHILD static int become_daemon(void *arg)
{
	static char name[] = "setsd", option[] = "--ready";
	struct launch *launch = arg;
	char *argv[] = {name, option, NULL};

	syscall(SYS_setsid);
	if (launch->ready == SETS_READY_FD)
		syscall(SYS_fcntl, SETS_READY_FD, F_SETFD, 0);
	else
		syscall(SYS_dup3, launch->ready, SETS_READY_FD, 0);
	syscall(SYS_execve, launch->program, argv, launch->env);
	launch->error = errno;
	return 1;
}

IN_CHILD static int start_and_exit(void *arg)
{
	struct launch *launch = arg;

	if (clone(become_daemon, launch->stacks[1] + STACK_SIZE, CLONE_VM | CLONE_VFORK | SIGCHLD,
		  launch) < 0)
		launch->error = errno;
	return 0;
}

static int run(struct launch *launch)
{
	sigset_t all, before;

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, &before);
	int child = clone(start_and_exit, launch->stacks[0] + STACK_SIZE, CLONE_VM | CLONE_VFORK,
			  launch);
	if (child < 0)
		launch->error = errno;
	else
		syscall(SYS_wait4, child, NULL, __WCLONE, NULL);
	sigprocmask(SIG_SETMASK, &before, NULL);
	errno = launch->error;
	return errno ? -1 : 0;
}

static int spawn(char *const *env, int ready)
{
	size_t count = 0;

	while (env && env[count])
		count++;
	size_t size = sizeof(struct launch) + (count + 1) * sizeof(char *);
	struct launch *launch =
		mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (launch == MAP_FAILED)
		return -1;
	launch->ready = ready;
	for (size_t i = 0, kept = 0; i < count; i++)
		if (strncmp(env[i], "LD_PRELOAD=", strlen("LD_PRELOAD=")))
			launch->env[kept++] = env[i];
	int result = sets_installed_path("bin/setsd", launch->program, PATH_MAX) ? -1 : run(launch);
	munmap(launch, size);
	return result;
}

int sets_wire_start_daemon(char *const *env, char *cause, size_t size)
{
	char unwanted[2];
	int ends[2];
	ssize_t length = 0;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		return sets_wire_explain(cause, size, "cannot start setsd");
	int result = spawn(env, ends[1]);
	sets_wire_close(ends[1]);
	if (result) {
		sets_wire_explain(cause, size, "cannot start setsd");
	} else {
		if (size < sizeof(unwanted)) {
			cause = unwanted;
			size = sizeof(unwanted);
		}
		length = TEMP_FAILURE_RETRY(recv(ends[0], cause, size - 1, 0));
		cause[length > 0 ? length : 0] = '\0';
	}
	sets_wire_close(ends[0]);
	/* A ready daemon sends one NUL, and a failing one its reason. */
	if (!result && length > 0 && !*cause)
		return 0;
	errno = EIO;
	return result || *cause ? -1 : sets_wire_explain(cause, size, "setsd died while starting");
}
