/* setsd: shed what its starter left it, and run the daemon. */
#include "config.h"

#include "base/settings.h"
#include "daemon/daemon.h"
#include "wire/frame.h"

#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

#define LOG_MAX (1 << 20)

static const char usage[] =
	"Usage: setsd [OPTION...]\n"
	"Run the daemon in the foreground. It normally starts by itself, when it is needed.\n"
	"\n"
	"      --cache-size=SIZE        the most that the disk cache holds (2G)\n"
	"      --timeout=DURATION       how long a server may say nothing (15)\n"
	"      --idle-timeout=DURATION  exit after this long with nothing to do (5m)\n"
	"      --help                   show this text\n"
	"      --version                show the version\n";

static bool detached;

static void report(const char *text, size_t length)
{
	if (detached) {
		send(SETS_READY_FD, text, length, MSG_NOSIGNAL);
		close(SETS_READY_FD);
	} else if (*text) {
		fprintf(stderr, "setsd: %s\n", text);
	}
}

static void ready(void)
{
	report("", 1);
}

static void redirect(int target, const char *path, int flags)
{
	int fd = open(path, flags, 0600);

	if (fd >= 0 && fd != target) {
		dup2(fd, target);
		close(fd);
	}
}

static int detach(struct sets_call *call)
{
	char dir[PATH_MAX];
	struct stat st;

	closefrom(SETS_READY_FD + 1);
	fcntl(SETS_READY_FD, F_SETFD, FD_CLOEXEC);
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		redirect(fd, "/dev/null", O_RDWR);
	if (sets_private_dir(call, SETS_DIR_STATE, dir))
		return -1;
	char *log = sets_path_join(dir, "log");
	if (log)
		redirect(STDERR_FILENO, log,
			 O_WRONLY | O_CREAT | O_APPEND |
				 (!stat(log, &st) && st.st_size > LOG_MAX ? O_TRUNC : 0));
	free(log);
	return 0;
}

static void raise_limit(int resource)
{
	struct rlimit limit;

	if (!getrlimit(resource, &limit)) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(resource, &limit);
	}
}

static int prepare(struct sets_call *call)
{
	char home[PATH_MAX];

	for (int number = 1; number < NSIG; number++)
		if (number != SIGSEGV && number != SIGBUS && number != SIGFPE)
			signal(number, number == SIGPIPE || number == SIGXFSZ ? SIG_IGN : SIG_DFL);
	umask(077);
	raise_limit(RLIMIT_NOFILE);
	raise_limit(RLIMIT_FSIZE);
	raise_limit(RLIMIT_CPU);
	/* Its threads mostly wait; an arena for each would only hold memory. */
	mallopt(M_ARENA_MAX, 4);
	/* Transfers' buffers come and go too fast to be mapped each time. */
	mallopt(M_MMAP_THRESHOLD, 2 << 20);
	mallopt(M_TOP_PAD, 2 << 20);
	mallopt(M_TRIM_THRESHOLD, 8 << 20);

	/* It outlives its starter's directory, so a relative SETS_HOME is fixed first. */
	if (sets_call_getenv(call, "SETS_HOME") &&
	    (sets_dir_path(NULL, SETS_DIR_CONFIG, "", home, sizeof(home)) ||
	     setenv("SETS_HOME", home, 1)))
		return sets_fail(call, errno, "SETS_HOME: %s", strerror(errno));
	if (chdir("/"))
		return sets_fail_errno(call, errno);
	return detached ? detach(call) : 0;
}

int main(int argc, char **argv)
{
	static const struct option options[] = {
		{"cache-size", required_argument, NULL, 's'},
		{"timeout", required_argument, NULL, 's'},
		{"idle-timeout", required_argument, NULL, 's'},
		{"ready", no_argument, NULL, 'r'},
		{"help", no_argument, NULL, 'h'},
		{"version", no_argument, NULL, 'v'},
		{0},
	};
	struct sets_call call;
	int result = 0;

	sets_call_init(&call);
	for (int option, row;
	     !result && (option = getopt_long(argc, argv, "", options, &row)) >= 0;) {
		if (option == 's')
			result = sets_settings_force(&call, options[row].name, optarg);
		else if (option == 'r')
			detached = true;
		else if (option == '?')
			result = sets_fail(&call, EINVAL, "'setsd --help' lists the options");
		else
			return fputs(option == 'h' ? usage
						   : "setsd (" PACKAGE_NAME ") " PACKAGE_VERSION
						     "\n",
				     stdout) < 0;
	}
	if (!result && optind < argc)
		result = sets_fail(&call, EINVAL, "it takes no operands");
	result = result || prepare(&call) || sets_daemon_run(&call, ready);
	if (result)
		report(call.cause, strlen(call.cause));
#ifdef __SANITIZE_ADDRESS__
	__lsan_do_leak_check();
#endif
	/* Threads may still be inside libraries that exit() would tear down. */
	_exit(result);
}
