/* sets watch: its options, its entry in the registry, and its socket. */
#include "config.h"

#include "sets/watch.h"

#include "sets/commands.h"

#include "base/io.h"
#include "base/task.h"
#include "base/value.h"
#include "base/words.h"
#include "expand/spec.h"
#include "name/name.h"
#include "shim/program.h"
#include "wire/places.h"

#include <errno.h>
#include <getopt.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#define WILDCARDS "*?[\\"
#define COARSE_TICK (10 * SETS_MS)
#define GRACE (2 * SETS_SECOND)
#define USUALLY_LOGGED (SETS_WATCH_OPEN | SETS_WATCH_CLOSE | SETS_WATCH_READDIR | CHANGES)

struct watch sets_watch = {.timeout = 10 * SETS_SECOND, .log = -1};

static struct {
	const char *path, *log;
	char **handler;
	bool list, help;
} given;

static const char usage[] =
	"Usage: sets watch [OPTION...] PATH [-- HANDLER [ARG...]]\n"
	"       sets watch --list\n"
	"Ask HANDLER before programs under the shim use PATH: a file, a tree or a wildcard.\n\n"
	"  --log FILE          add a line of JSON to FILE for each operation\n"
	"  --log-ops OPS       log these; by default, all but read, write, lseek and stat\n"
	"  --deny OPS          refuse these; 'write' refuses every change\n"
	"  --filter CMD        readers get what CMD makes of the file\n"
	"  --on-change CMD     run CMD with the file's path after each save\n"
	"  --versions DIR      keep a copy in DIR before each overwrite or removal\n"
	"  --timeout DURATION  how long the handler or the filter may take (default: 10s)\n"
	"  --fail-open         when one fails, let the operation go ahead\n"
	"  --list              print a line for each watch\n\n"
	"OPS is 'all', or some of these, with commas: open, read, write, lseek, close, stat,\n"
	"readdir, truncate, rename, unlink, change. sets-watch(1) says more.\n";

void watch_say(const char *path, const char *format, ...)
{
	struct sets_call call;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(call.cause, sizeof(call.cause), format, arguments);
	va_end(arguments);
	flockfile(stderr);
	sets_command_fail(path, &call);
	funlockfile(stderr);
}

static int parse_ops(struct sets_call *call, const char *text, unsigned *ops)
{
	do {
		size_t length = strcspn(text, ", ");
		unsigned op = length == 3 && !strncasecmp(text, "all", 3)
				      ? SETS_WATCH_ALL
				      : sets_lines_op(text, length);

		if (!op)
			return sets_fail(call, EINVAL, "unknown operation '%.*s'", (int)length,
					 text);
		*ops |= op;
		text += length + strspn(text + length, ", ");
	} while (*text);
	return 0;
}

static int parse_command(struct sets_call *call, const char *text, char ***words)
{
	if (*words)
		return sets_fail(call, EINVAL, "it can be given only once");
	return (*words = sets_split_words(call, text)) ? 0 : -1;
}

static int take_option(struct sets_call *call, int code)
{
	switch (code) {
	case 'o':
		return parse_ops(call, optarg, &sets_watch.logged);
	case 'd':
		return parse_ops(call, optarg, &sets_watch.denied);
	case 'f':
		return parse_command(call, optarg, &sets_watch.filter);
	case 'c':
		return parse_command(call, optarg, &sets_watch.on_change);
	case 't':
		return sets_parse_duration(optarg, &sets_watch.timeout) ||
				       sets_watch.timeout <= 0 || sets_watch.timeout > INT64_MAX / 8
			       ? sets_fail(call, EINVAL, "'%s' is not a duration such as 5s",
					   optarg)
			       : 0;
	default:
		given.log = code == 'l' ? optarg : given.log;
		sets_watch.versions = code == 'v' ? optarg : sets_watch.versions;
		sets_watch.slot.fail_open |= code == 'F';
		given.list |= code == 'L';
		given.help |= code == 'h';
		return 0;
	}
}

/* A "--" before PATH only ends the options. Returns an exit status. */
static int parse(int argc, char **argv)
{
	static const struct option options[] = {{"log", 1, NULL, 'l'},
						{"log-ops", 1, NULL, 'o'},
						{"deny", 1, NULL, 'd'},
						{"filter", 1, NULL, 'f'},
						{"on-change", 1, NULL, 'c'},
						{"versions", 1, NULL, 'v'},
						{"timeout", 1, NULL, 't'},
						{"fail-open", 0, NULL, 'F'},
						{"list", 0, NULL, 'L'},
						{"help", 0, NULL, 'h'},
						{0}};
	struct sets_call call;

	sets_call_init(&call);
	for (int code, index = 0; (code = getopt_long(argc, argv, "-:", options, &index)) != -1;) {
		if (code == '?' || code == ':')
			return sets_command_misused(code == ':' ? "option '%s' needs a value"
								: "unknown option '%s'",
						    argv[optind - 1]);
		if (code == 1 && given.path)
			return sets_command_misused(
				"one PATH is watched: quote a wildcard, and put -- "
				"before a handler");
		if (code == 1)
			given.path = optarg;
		else if (take_option(&call, code))
			return sets_command_misused("--%s: %s", options[index].name, call.cause);
	}
	if (!given.path && optind < argc) {
		given.path = argv[optind++];
		optind += optind < argc && !strcmp(argv[optind], "--");
	}
	given.handler = optind < argc ? argv + optind : NULL;
	if (given.help || given.list)
		return 0;
	if (!given.path || !*given.path)
		return sets_command_misused("a PATH is needed");
	if (sets_watch.logged && !given.log)
		return sets_command_misused("--log-ops needs --log");
	if (!given.handler && !given.log && !sets_watch.denied && !sets_watch.filter &&
	    !sets_watch.on_change && !sets_watch.versions)
		return sets_command_misused("a handler, or an option such as --log, is needed");
	return 0;
}

static void add_escaped(struct sets_buf *out, const char *text)
{
	for (; *text; text++) {
		if (strchr(WILDCARDS, *text))
			sets_buf_add(out, "\\", 1);
		sets_buf_add(out, text, 1);
	}
}

/* The links are resolved as far as the first `end` bytes exist. */
static void add_resolved(struct sets_buf *out, const char *pattern, size_t end, bool literal)
{
	char head[PATH_MAX], real[PATH_MAX] = "";
	size_t start = out->length;

	for (;; end--) {
		snprintf(head, sizeof(head), "%.*s", (int)end, pattern);
		if ((!end || !pattern[end] || pattern[end] == '/') &&
		    realpath(end	       ? head
			     : *pattern == '/' ? "/"
					       : ".",
			     real))
			break;
		if (!end) {
			out->failed = true;
			return;
		}
	}
	add_escaped(out, strcmp(real, "/") ? real : "");
	struct sets_span rest = {pattern + end, strlen(pattern + end)}, component;
	while (sets_path_next(&rest, &component) && !out->failed) {
		const char *slash = out->length > start
					    ? memrchr(out->data + start, '/', out->length - start)
					    : NULL;

		snprintf(head, sizeof(head), "/%.*s", (int)component.length, component.at);
		if (!strcmp(head, "/.."))
			sets_buf_truncate(out, slash ? (size_t)(slash - out->data) : start);
		else if (strcmp(head, "/."))
			(literal ? add_escaped : sets_buf_puts)(out, head);
	}
	sets_buf_add(out, out->length > start ? "" : "/", out->length > start ? 1 : 2);
}

static int add_alternative(struct sets_call *call, const char *pattern, void *out)
{
	add_resolved(out, pattern, strcspn(pattern, WILDCARDS), false);
	return ((struct sets_buf *)out)->length < PATH_MAX ? 0
							   : sets_fail_errno(call, ENAMETOOLONG);
}

/* A link is watched both where it leads and where it is, since a save may replace it. */
static int set_patterns(struct sets_call *call, const char *path)
{
	const char *slash = strrchr(path, '/');
	struct sets_buf patterns = {0};
	struct stat st;
	int result = 0;

	if (!lstat(path, &st)) {
		add_resolved(&patterns, path, strlen(path), true);
		if (S_ISLNK(st.st_mode))
			add_resolved(&patterns, path, slash ? (size_t)(slash - path) : 0, true);
	} else if (strstr(path, "://") || sets_name_is_rooted(path)) {
		result = sets_fail(call, EINVAL, "only local paths can be watched");
	} else {
		result = sets_braces(call, path, add_alternative, &patterns);
	}
	if (!result && (patterns.failed || patterns.length >= sizeof(sets_watch.slot.patterns)))
		result = sets_fail_errno(call, patterns.failed ? errno : ENAMETOOLONG);
	if (!result && patterns.data)
		memcpy(sets_watch.slot.patterns, patterns.data, patterns.length);
	sets_buf_free(&patterns);
	return result;
}

/* What programs must ask about. */
static unsigned wanted_ops(void)
{
	const struct watch *watch = &sets_watch;
	unsigned ops = watch->asked | watch->logged | watch->denied;

	if (ops & (SETS_WATCH_READ | SETS_WATCH_LSEEK | SETS_WATCH_CLOSE | SETS_WATCH_READDIR))
		ops |= SETS_WATCH_OPEN;
	ops |= watch->denied & SETS_WATCH_WRITE ? CHANGES : 0;
	ops |= watch->filter ? SETS_WATCH_OPEN | SETS_WATCH_STAT : 0;
	ops |= watch->on_change || watch->versions ? CHANGES & ~SETS_WATCH_CHANGE : 0;
	return ops | (ops & SETS_WATCH_TRUNCATE ? SETS_WATCH_WRITE : 0);
}

static int list(const struct sets_watch_registry *registry)
{
	for (unsigned i = 0; i < registry->used; i++) {
		const struct sets_watch_slot *slot = &registry->slots[i];

		if (!slot->token)
			continue;
		printf("%d\t", slot->pid);
		for (const char *at = slot->patterns; *at; at += strlen(at) + 1) {
			fputs(at == slot->patterns ? "" : " ", stdout);
			sets_command_put(at, stdout);
		}
		putchar('\t');
		sets_command_put(slot->summary, stdout);
		putchar('\n');
	}
	return 0;
}

static void fill_slot(int argc, char **argv)
{
	struct sets_watch_slot *slot = &sets_watch.slot;

	slot->pid = getpid();
	slot->ops = wanted_ops();
	/* An open may wait for a close, a stat, a truncate and itself; a copy takes what it takes.
	 */
	slot->patience = sets_watch.versions ? 0 : 4 * sets_watch.timeout + GRACE;
	for (int i = 1; i < argc; i++) {
		size_t length = strlen(slot->summary);

		if (argv[i] != given.path)
			snprintf(slot->summary + length, sizeof(slot->summary) - length, "%s%s",
				 length ? " " : "", argv[i]);
	}
}

static int start_listening(void)
{
	struct sockaddr_un address;
	uint64_t random;

	if (getentropy(&random, sizeof(random)))
		return -1;
	sets_watch.slot.token = (int64_t)(random >> 2 | 1);
	socklen_t length = sets_watch_address(sets_watch.slot.token, &address);
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	return fd < 0 || bind(fd, (struct sockaddr *)&address, length) || listen(fd, SOMAXCONN)
		       ? -1
		       : fd;
}

static void accept_until_stopped(int listener, int signals)
{
	struct pollfd waits[] = {{signals, POLLIN, 0}, {listener, POLLIN, 0}};

	while (poll(waits, 2, -1) < 0 || !waits[0].revents) {
		int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
		void *argument = (void *)(intptr_t)fd; /* NOLINT(performance-no-int-to-ptr) */

		if (fd < 0 && errno != EAGAIN)
			usleep(10000);
		else if (fd >= 0 && sets_task_start(watch_serve, argument))
			close(fd);
	}
}

static int failed(const char *name)
{
	watch_say(name, "%s", strerror(errno));
	return 1;
}

static int prepare(void)
{
	struct sets_call call;

	sets_call_init(&call);
	if (set_patterns(&call, given.path))
		return sets_command_fail(given.path, &call);
	if (given.log) {
		sets_watch.logged = sets_watch.logged ? sets_watch.logged : USUALLY_LOGGED;
		sets_watch.log =
			strcmp(given.log, "-")
				? open(given.log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC,
				       DEFFILEMODE)
				: STDOUT_FILENO;
		if (sets_watch.log < 0)
			return failed(given.log);
	}
	if (sets_watch.versions && sets_make_dirs(sets_watch.versions, ACCESSPERMS))
		return failed(sets_watch.versions);
	char **commands[] = {sets_watch.filter, sets_watch.on_change};
	for (size_t i = 0; i < SETS_COUNT(commands); i++) {
		char found[PATH_MAX];
		const char *program = commands[i] ? sets_program_find(*commands[i], found) : NULL;

		errno = ENOENT;
		if (commands[i] && (!program || access(program, X_OK)))
			return failed(*commands[i]);
	}
	return given.handler && handler_start(&call, given.handler)
		       ? sets_command_fail(*given.handler, &call)
		       : 0;
}

static int watch(int argc, char **argv, int fd, struct sets_watch_registry *registry)
{
	struct rlimit files;
	sigset_t stoppers;

	signal(SIGPIPE, SIG_IGN);
	signal(SIGCHLD, SIG_DFL);
	int64_t ripe = sets_now() + SETS_REGISTRY_RETRY + COARSE_TICK;
	if (prepare())
		return 1;
	if (!registry->ripe)
		clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME,
				&(struct timespec){ripe / SETS_SECOND, ripe % SETS_SECOND}, NULL);
	registry->ripe = true;
	if (!getrlimit(RLIMIT_NOFILE, &files))
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
	sigemptyset(&stoppers);
	sigaddset(&stoppers, SIGINT);
	sigaddset(&stoppers, SIGTERM);
	if (signal(SIGHUP, SIG_IGN) != SIG_IGN)
		sigaddset(&stoppers, SIGHUP);
	sigprocmask(SIG_BLOCK, &stoppers, NULL);
	fill_slot(argc, argv);
	int signals = signalfd(-1, &stoppers, SFD_CLOEXEC), listener = start_listening();
	if (signals < 0 || listener < 0 || sets_registry_update(fd, registry, &sets_watch.slot)) {
		watch_say(given.path, "%s",
			  errno == EUSERS ? "there are too many watches" : strerror(errno));
		return 1;
	}
	accept_until_stopped(listener, signals);

	/* A second signal ends us at once. */
	if (read(signals, &(struct signalfd_siginfo){0}, sizeof(struct signalfd_siginfo)) > 0)
		sigprocmask(SIG_UNBLOCK, &stoppers, NULL);
	fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK});
	sets_registry_update(fd, registry, NULL);
	close(listener);
	opens_settle(NULL, 0);
	builtin_finish();
	handler_stop();
	return 0;
}

int sets_command_watch(int argc, char **argv)
{
	setenv(SETS_UNWATCHED_VARIABLE, "1", 1);
	if (parse(argc, argv))
		return 1;
	if (given.help)
		return fputs(usage, stdout) < 0;
	char dir[PATH_MAX];
	if (!given.list && (sets_dir_path(NULL, SETS_DIR_RUN, "", dir, sizeof(dir)) ||
			    sets_make_dirs(dir, S_IRWXU)))
		return failed(dir);
	int fd = sets_registry_open(!given.list);
	if (fd < 0 && errno == ENOENT && given.list)
		return 0;
	struct sets_watch_registry *registry = fd < 0 ? NULL : sets_registry_map(fd);
	if (!registry || sets_registry_update(fd, registry, NULL))
		return failed("the list of watches");
	return given.list ? list(registry) : watch(argc, argv, fd, registry);
}
