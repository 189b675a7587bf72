/* Finding the daemon and greeting it. */
#include "config.h"

#include "wire/frame.h"
#include "wire/places.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SOCKET_NAME "/socket"
#define ATTEMPTS 3

int sets_wire_explain(char *cause, size_t size, const char *what)
{
	const char *parts[] = {what, ": ", strerrordesc_np(errno)};
	size_t length = 0;

	for (size_t i = 0; i < 3; i++)
		for (const char *at = parts[i]; at && *at && length + 1 < size; at++)
			cause[length++] = *at;
	if (size)
		cause[length] = '\0';
	return -1;
}

int sets_wire_address(int socket, const char *dir, bool listening)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	char *end = address.sun_path;
	int handle = -1;

	if (strlen(dir) + sizeof(SOCKET_NAME) <= sizeof(address.sun_path)) {
		end = stpcpy(end, dir);
	} else {
		char digits[16] = "", *first = digits + sizeof(digits) - 1;

		handle = (int)syscall(SYS_openat, AT_FDCWD, dir, O_PATH | O_CLOEXEC);
		if (handle < 0)
			return -1;
		for (int rest = handle; rest || !*first; rest /= 10)
			*--first = (char)('0' + rest % 10);
		end = stpcpy(stpcpy(end, "/proc/self/fd/"), first);
	}
	memcpy(end, SOCKET_NAME, sizeof(SOCKET_NAME));
	long result = TEMP_FAILURE_RETRY(
		syscall(listening ? SYS_bind : SYS_connect, socket, &address, sizeof(address)));
	if (handle >= 0)
		sets_wire_close(handle);
	return (int)result;
}

static int check_owner(int socket)
{
	struct ucred peer;
	socklen_t length = sizeof(peer);

	if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length))
		return -1;
	if (peer.uid == geteuid())
		return 0;
	errno = EPERM;
	return -1;
}

/* `path` is scratch space of PATH_MAX bytes: a signal handler's stack is small. */
static int greet(int socket, char *const *env, unsigned flags, char *path)
{
	struct iovec parts[32];
	struct sets_frame frame = {.op = SETS_OP_HELLO};
	int64_t fields[] = {SETS_WIRE_VERSION, flags & ~(unsigned)SETS_CONNECT_EXISTING, 0};
	size_t count = 3, variables = 0;

	if (syscall(SYS_getcwd, path, PATH_MAX) < 0 || *path != '/')
		memcpy(path, "/", 2);
	fields[2] = (int64_t)strlen(path) + 1;
	frame.fields = (uint32_t)(sizeof(fields) + (size_t)fields[2]);
	for (; env && env[variables]; variables++)
		frame.payload += (uint32_t)strlen(env[variables]) + 1;
	parts[0] = (struct iovec){&frame, sizeof(frame)};
	parts[1] = (struct iovec){fields, sizeof(fields)};
	parts[2] = (struct iovec){path, (size_t)fields[2]};

	for (size_t i = 0; i < variables; i++) {
		struct iovec *last = &parts[count - 1];

		/* The environment that a process starts with lies in one piece. */
		if ((char *)last->iov_base + last->iov_len == env[i]) {
			last->iov_len += strlen(env[i]) + 1;
			continue;
		}
		if (count == sizeof(parts) / sizeof(parts[0])) {
			if (sets_wire_write(socket, parts, count, -1))
				return -1;
			count = 0;
		}
		parts[count++] = (struct iovec){env[i], strlen(env[i]) + 1};
	}
	return sets_wire_write(socket, parts, count, -1);
}

static int try_connect(char *const *env, unsigned flags)
{
	char path[PATH_MAX];

	if (sets_dir_path(env, SETS_DIR_RUN, "", path, sizeof(path)))
		return -1;
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return -1;
	if (!sets_wire_address(fd, path, false) && !check_owner(fd) && !greet(fd, env, flags, path))
		return fd;
	sets_wire_close(fd);
	return -1;
}

int sets_wire_connect(char *const *env, unsigned flags, char *cause, size_t size)
{
	env = env ? env : environ;
	for (int attempt = 0;; attempt++) {
		int fd = try_connect(env, flags);

		if (fd >= 0)
			return fd;
		bool absent = errno == ENOENT || errno == ECONNREFUSED || errno == EPIPE ||
			      errno == ECONNRESET;
		if (absent && (flags & SETS_CONNECT_EXISTING))
			errno = ESRCH;
		else if (absent)
			errno = ECONNREFUSED; /* ENOENT would say that the caller's file is missing
					       */
		if (errno != ECONNREFUSED || attempt == ATTEMPTS)
			return sets_wire_explain(cause, size,
						 errno == EPERM ? "setsd's socket is another user's"
								: "cannot reach setsd");
		if (sets_wire_start_daemon(env, cause, size))
			return -1;
	}
}
