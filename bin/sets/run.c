/* sets run: a command, or a shell, under the shim. */
#include "config.h"

#include "sets/commands.h"
#include "sets/sync.h"

#include "base/buf.h"
#include "shim/program.h"
#include "wire/places.h"

#include <errno.h>
#include <fcntl.h>
#include <paths.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define CANNOT_RUN 126
#define NOT_FOUND 127

static volatile sig_atomic_t child;

/* The shim goes last, so that a preload which must be first stays so. */
static int set_preload(struct sets_call *call)
{
	const char *others = sets_env_get(NULL, "LD_PRELOAD");
	char found[PATH_MAX], shim[PATH_MAX];

	if (others && strstr(others, SETS_SHIM_FILE))
		return 0;
	if (sets_installed_path("lib/" SETS_SHIM_FILE, found, sizeof(found)) ||
	    !realpath(found, shim))
		return sets_fail(call, errno, "cannot find %s: %s", found, strerror(errno));
	if (strpbrk(shim, " :"))
		return sets_fail(call, EINVAL,
				 "%s cannot be preloaded from a path with a space or a colon",
				 shim);
	char *preload = sets_format("%s%s%s", others ? others : "", others ? ":" : "", shim);
	int result =
		!preload || setenv("LD_PRELOAD", preload, 1) ? sets_fail_errno(call, ENOMEM) : 0;
	free(preload);
	return result;
}

static _Noreturn void become(char **argv)
{
	char path[PATH_MAX], pid[24];
	const char *program = sets_program_find(*argv, path);
	const char *why = program ? sets_program_bypass(AT_FDCWD, program) : NULL;
	struct sets_call call;

	if (why) {
		sets_fail(&call, 0,
			  "warning: %s, so the shim cannot reach it, and to it %s is missing", why,
			  "/sets");
		sets_command_fail(*argv, &call);
	}
	snprintf(pid, sizeof(pid), "%d", getpid());
	if (!setenv(SETS_EXPAND_VARIABLE, pid, 1))
		execvp(*argv, argv);
	/* The program itself may be one that only the shim can find. */
	if ((errno == ENOENT || errno == ENOTDIR) && strchr(*argv, '/') && !strchr(*argv, '=')) {
		*--argv = "env";
		execvp(*argv, argv);
		argv++;
	}
	int error = errno;
	sets_fail_errno(&call, error);
	sets_command_fail(*argv, &call);
	_exit(error == ENOENT ? NOT_FOUND : CANNOT_RUN);
}

/* The terminal sends its signals to the command as well. */
static void forward(int number, siginfo_t *info, void *context)
{
	(void)context;
	if (info->si_code != SI_KERNEL && info->si_pid != child)
		kill(child, number);
}

static int run_and_wait(struct sets_call *call, char **argv, int *status)
{
	static const int forwarded[] = {SIGHUP,	 SIGINT,  SIGQUIT, SIGTERM,
					SIGUSR1, SIGUSR2, SIGALRM};
	struct sigaction action = {.sa_sigaction = forward, .sa_flags = SA_SIGINFO | SA_RESTART};
	struct sigaction before[SETS_COUNT(forwarded)];
	sigset_t all, mask;

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, &mask);
	sighandler_t on_child = signal(SIGCHLD, SIG_DFL);
	if ((child = fork()) <= 0) {
		signal(SIGCHLD, on_child);
		sigprocmask(SIG_SETMASK, &mask, NULL);
		if (child)
			return sets_fail_errno(call, errno);
		become(argv);
	}
	for (size_t i = 0; i < SETS_COUNT(forwarded); i++)
		sigaction(forwarded[i], &action, &before[i]);
	sigprocmask(SIG_SETMASK, &mask, NULL);
	/* A pipe or a file must close when the command closes it. */
	close(STDIN_FILENO);
	close(STDOUT_FILENO);
	closefrom(STDERR_FILENO + 1);
	while (open(_PATH_DEVNULL, O_RDWR) == STDIN_FILENO)
		;
	int result = waitpid(child, status, 0) < 0 ? sets_fail_errno(call, errno) : 0;
	for (size_t i = 0; i < SETS_COUNT(forwarded); i++)
		sigaction(forwarded[i], &before[i], NULL);
	return result;
}

int sets_command_run(int argc, char **argv)
{
	const char *shell = sets_env_get(NULL, "SHELL");
	char *just_a_shell[] = {NULL, (char *)(shell ? shell : _PATH_BSHELL), NULL};
	struct sets_call call;
	int status = 0, unsaved = 0;

	(void)argc;
	argv++;
	if (*argv && !strcmp(*argv, "--"))
		argv++;
	else if (*argv && **argv == '-')
		return sets_command_misused("unknown option '%s'", *argv);
	sets_call_init(&call);
	sets_sync_begin();
	if (set_preload(&call) || run_and_wait(&call, *argv ? argv : just_a_shell + 1, &status))
		return sets_command_fail(NULL, &call);
	unsaved = sets_sync_end();
	if (WIFSIGNALED(status)) {
		setrlimit(RLIMIT_CORE, &(struct rlimit){0});
		signal(WTERMSIG(status), SIG_DFL);
		raise(WTERMSIG(status));
		return 128 + WTERMSIG(status);
	}
	return WEXITSTATUS(status) ? WEXITSTATUS(status) : unsaved;
}
