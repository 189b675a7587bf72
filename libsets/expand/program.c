/* Programs, whose output lines are names. */
#include "config.h"

#include "expand/generate.h"

#include "base/words.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define READ_SIZE 65536
#define POLL_MS 50

static int spawn(struct sets_call *call, const char *dir, char **words, int output, pid_t *pid)
{
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t signals;

	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
	posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	posix_spawn_file_actions_addchdir_np(&actions, dir);
	/* This thread blocks every signal, which the program must not inherit. */
	sigemptyset(&signals);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &signals);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
	int error = posix_spawnp(pid, words[0], &actions, &attributes, words, environ);
	posix_spawnattr_destroy(&attributes);
	posix_spawn_file_actions_destroy(&actions);
	if (!error)
		return 0;
	sets_fail_errno(call, error);
	return sets_fail(call, ENOEXEC, "cannot run %s: %s", words[0], call->cause);
}

/* Pass on the whole lines, and keep the rest. */
static int take_lines(struct sets_call *call, struct sets_buf *text, sets_row_fn *each, void *arg)
{
	char *line = text->data, *end;

	if (strlen(line) != text->length)
		return sets_fail(call, EINVAL,
				 "the program printed a NUL byte: it must print lines");
	for (; (end = strchr(line, '\n')); line = end + 1) {
		end[end > line && end[-1] == '\r' ? -1 : 0] = '\0';
		if (each(line, arg))
			return -1;
	}
	size_t rest = text->length - (size_t)(line - text->data);
	memmove(text->data, line, rest);
	sets_buf_truncate(text, rest);
	if (rest >= SETS_NAME_MAX)
		return sets_fail(call, ENAMETOOLONG,
				 "the program printed a line too long for a name");
	return each(NULL, arg);
}

static int read_lines(struct sets_call *call, int fd, sets_row_fn *each, void *arg)
{
	struct sets_buf text = {0};
	char *bytes = malloc(READ_SIZE);
	int result = bytes ? 0 : sets_fail_errno(call, ENOMEM);

	for (ssize_t got = 1; bytes && got && !result && !(result = sets_call_check(call));) {
		if (poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, POLL_MS) <= 0)
			continue;
		got = read(fd, bytes, READ_SIZE);
		if (got >= 0)
			sets_buf_add(&text, got ? bytes : "\n", got ? (size_t)got : 1);
		result = got < 0 || text.failed ? sets_fail_errno(call, errno)
						: take_lines(call, &text, each, arg);
	}
	sets_buf_free(&text);
	free(bytes);
	return result;
}

static int finish(struct sets_call *call, pid_t pid, const char *program, int result)
{
	int status = 0;

	while (!result && !waitpid(pid, &status, WNOHANG))
		result = sets_call_sleep(call, SETS_MS);
	if (result) {
		kill(pid, SIGKILL);
		waitpid(pid, NULL, 0);
		return -1;
	}
	if (WIFSIGNALED(status))
		return sets_fail(call, EIO, "%s was ended by signal %d", program, WTERMSIG(status));
	return status ? sets_fail(call, EIO, "%s exited with status %d", program,
				  WEXITSTATUS(status))
		      : 0;
}

int sets_program(struct sets_call *call, const char *dir, const char *command, sets_row_fn *each,
		 void *arg)
{
	char **words = sets_split_words(call, command);
	int ends[2], result = -1;
	pid_t pid;

	if (!words)
		return -1;
	if (pipe2(ends, O_CLOEXEC)) {
		sets_fail_errno(call, errno);
	} else {
		result = spawn(call, dir, words, ends[1], &pid);
		close(ends[1]);
		if (!result)
			result = finish(call, pid, words[0], read_lines(call, ends[0], each, arg));
		close(ends[0]);
	}
	free(words);
	return result;
}
