#include "config.h"

#include "store/child.h"

#include "base/words.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define HEARD_MAX 4096
#define QUOTED_MAX 280

static size_t count_words(const char *const *words)
{
	size_t count = 0;

	while (words[count])
		count++;
	return count;
}

/* env(1) searches the asker's PATH, where posix_spawnp would search ours. */
static char **make_arguments(const char *const *words, const char *const *more)
{
	static const char *const first[] = {"/usr/bin/env", "-u", "LD_PRELOAD", "--",
					    "SSH_ASKPASS_REQUIRE=never"};
	size_t count = count_words(words), extra = count_words(more);
	char **all = calloc(SETS_COUNT(first) + count + extra + 1, sizeof(*all));

	if (all)
		memcpy(mempcpy(mempcpy(all, first, sizeof(first)), words, count * sizeof(*all)),
		       more, extra * sizeof(*all));
	return all;
}

static int spawn(pid_t *pid, const struct sets_call *call, char **arguments, int socket, int errors)
{
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t signals;

	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
	posix_spawn_file_actions_adddup2(&actions, socket, STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&actions, errors, STDERR_FILENO);
	posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
	if (call->cwd && !access(call->cwd, X_OK))
		posix_spawn_file_actions_addchdir_np(&actions, call->cwd);
	posix_spawnattr_init(&attributes);
	sigemptyset(&signals);
	posix_spawnattr_setsigmask(&attributes, &signals);
	sigfillset(&signals);
	posix_spawnattr_setsigdefault(&attributes, &signals);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK |
						      POSIX_SPAWN_SETSIGDEF);
	int error = posix_spawn(pid, arguments[0], &actions, &attributes, arguments,
				call->env ? call->env : environ);
	posix_spawnattr_destroy(&attributes);
	posix_spawn_file_actions_destroy(&actions);
	return error;
}

int sets_child_start(struct sets_child *child, struct sets_call *call, const char *command,
		     const char *const *more)
{
	char **words = sets_split_words(call, command);
	int pair[2] = {-1, -1}, errors[2] = {-1, -1};

	if (!words)
		return -1;
	*child = (struct sets_child){0};
	char **arguments = make_arguments((const char *const *)words, more);
	int error = !arguments || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) ||
				    pipe2(errors, O_CLOEXEC) ||
				    fcntl(pair[0], F_SETFL, O_NONBLOCK) ||
				    fcntl(errors[0], F_SETFL, O_NONBLOCK)
			    ? errno
			    : spawn(&child->pid, call, arguments, pair[1], errors[1]);
	for (int end = error ? 0 : 1; end < 2; end++) {
		if (pair[end] >= 0)
			close(pair[end]);
		if (errors[end] >= 0)
			close(errors[end]);
	}
	child->socket = pair[0];
	child->errors = errors[0];
	if (error)
		sets_fail(call, EIO, "cannot run %s: %s", words[0], strerror(error));
	free(arguments);
	free(words);
	return error ? -1 : 0;
}

void sets_child_listen(struct sets_child *child)
{
	struct sets_buf *said = &child->said;
	char bytes[16 * HEARD_MAX];
	ssize_t got = child->errors < 0 ? -1 : read(child->errors, bytes, sizeof(bytes));

	if (!got) {
		close(child->errors);
		child->errors = -1;
	}
	if (got > 0)
		sets_buf_add(said, bytes, (size_t)got);
	if (said->length > HEARD_MAX) {
		memmove(said->data, said->data + said->length - HEARD_MAX, HEARD_MAX);
		sets_buf_truncate(said, HEARD_MAX);
	}
}

/* As many whole lines from the end as fit. */
static void quote(const struct sets_buf *heard, char *out)
{
	size_t end = heard->length, start = 0, length = 0;

	while (end && (unsigned char)heard->data[end - 1] <= ' ')
		end--;
	if (end > QUOTED_MAX) {
		const char *line = memchr(heard->data + end - QUOTED_MAX, '\n', QUOTED_MAX);

		start = line ? (size_t)(line - heard->data) : end - QUOTED_MAX;
	}
	for (size_t i = start; i < end; i++) {
		unsigned char byte = (unsigned char)heard->data[i];

		if (byte > ' ' && byte != 0x7f)
			out[length++] = (char)byte;
		else if (length && out[length - 1] != ' ')
			out[length++] = ' ';
	}
	out[length - (length && out[length - 1] == '.')] = '\0';
}

int sets_child_end(struct sets_child *child, int64_t grace, char said[SETS_CAUSE_MAX])
{
	int64_t end = sets_now() + grace;
	int status = 0;

	close(child->socket);
	while (!waitpid(child->pid, &status, WNOHANG)) {
		if (sets_now() >= end)
			kill(-child->pid, SIGKILL);
		sets_child_listen(child);
		sets_call_sleep(&(struct sets_call){0}, 2 * SETS_MS);
	}
	sets_child_listen(child);
	if (child->errors >= 0)
		close(child->errors);
	quote(&child->said, said);
	sets_buf_free(&child->said);
	return status;
}
