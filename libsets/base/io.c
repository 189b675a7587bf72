#include "config.h"

#include "base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A negative offset means the descriptor's own. */
ssize_t sets_pread_all(int fd, void *bytes, size_t length, int64_t offset)
{
	size_t done = 0;

	while (done < length) {
		char *at = (char *)bytes + done;
		ssize_t got = offset < 0 ? read(fd, at, length - done)
					 : pread(fd, at, length - done, offset + (int64_t)done);

		if (got > 0)
			done += (size_t)got;
		else if (!got)
			break;
		else if (errno != EINTR)
			return -1;
	}
	return (ssize_t)done;
}

int sets_pwrite_all(int fd, const void *bytes, size_t length, int64_t offset)
{
	for (size_t done = 0; done < length;) {
		const char *at = (const char *)bytes + done;
		ssize_t put = offset < 0 ? write(fd, at, length - done)
					 : pwrite(fd, at, length - done, offset + (int64_t)done);

		if (put >= 0)
			done += (size_t)put;
		else if (errno != EINTR)
			return -1;
	}
	return 0;
}

ssize_t sets_read_all(int fd, void *bytes, size_t length)
{
	return sets_pread_all(fd, bytes, length, -1);
}

int sets_write_all(int fd, const void *bytes, size_t length)
{
	return sets_pwrite_all(fd, bytes, length, -1);
}

int sets_reopen(int fd, int flags)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	return open(path, flags | O_CLOEXEC);
}

int sets_make_dirs(const char *path, mode_t mode)
{
	char parent[PATH_MAX];

	if (!mkdir(path, mode) || errno == EEXIST)
		return 0;
	const char *slash = strrchr(path, '/');
	if (errno != ENOENT || !slash || slash == path || slash - path >= PATH_MAX)
		return -1;
	*(char *)mempcpy(parent, path, (size_t)(slash - path)) = '\0';
	if (sets_make_dirs(parent, mode))
		return -1;
	return mkdir(path, mode) && errno != EEXIST ? -1 : 0;
}
