/* The calls that only working copies need wrapped: resizing, locking, msync and status flags. */
#include "config.h"

#include "shim/write.h"

#include "shim/held.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

#define SECOND 1000000000
#define STREAM_NO_READS 4 /* glibc's _IO_NO_READS */

/* Those who only read a copy hold it as SETS_KIND_COPY until a writer comes. */
static bool holds(int fd, struct sets_held *held)
{
	return sets_holds(fd, WRITTEN_KINDS | WATCHED_KIND | 1U << SETS_KIND_COPY, held);
}

static bool holds_writable(int fd, struct sets_held *held)
{
	return sets_holds(fd, WRITTEN_KINDS, held) &&
	       (REAL(fcntl)(fd, F_GETFL) & O_ACCMODE) != O_RDONLY;
}

/* Sizes */

EXPORT int ftruncate(int fd, off_t size)
{
	struct sets_held held;

	if (sets_holds(fd, WATCHED_KIND, &held))
		return sets_watch_resize(&held, size);
	if (size < 0 || !holds_writable(fd, &held))
		return REAL(ftruncate)(fd, size);
	return sets_write_ask(&held, SETS_OP_WRITE_RESIZE, size, false);
}
TWIN(ftruncate, ftruncate64);

/* No store can set room aside, so only the size changes. */
static int allocate(const struct sets_held *held, int mode, off_t offset, off_t length)
{
	if (offset < 0 || length <= 0)
		return sets_refuse(EINVAL);
	if (length > INT64_MAX - offset)
		return sets_refuse(EFBIG);
	if (mode)
		return mode == FALLOC_FL_KEEP_SIZE ? 0 : sets_refuse(EOPNOTSUPP);
	return sets_write_ask(held, SETS_OP_WRITE_RESIZE, offset + length, true);
}

EXPORT int fallocate(int fd, int mode, off_t offset, off_t length)
{
	struct sets_held held;

	if (sets_holds(fd, WATCHED_KIND, &held))
		return sets_refuse(EOPNOTSUPP);
	if (!holds_writable(fd, &held))
		return REAL(fallocate)(fd, mode, offset, length);
	return allocate(&held, mode, offset, length);
}
TWIN(fallocate, fallocate64);

EXPORT int posix_fallocate(int fd, off_t offset, off_t length)
{
	struct sets_held held;

	if (sets_holds(fd, WATCHED_KIND, &held))
		return EOPNOTSUPP;
	if (!holds_writable(fd, &held))
		return REAL(posix_fallocate)(fd, offset, length);
	return allocate(&held, 0, offset, length) ? errno : 0;
}
TWIN(posix_fallocate, posix_fallocate64);

/* Attributes */

bool sets_write_change(int fd, uid_t uid, gid_t gid, int64_t mtime)
{
	const struct timespec times[] = {{0, UTIME_OMIT}, {mtime / SECOND, mtime % SECOND}};
	struct sets_held held;

	return sets_holds(fd, WRITTEN_KINDS, &held) && !(held.raw.st_mode & SETS_WRITE_STORED) &&
	       (uid == (uid_t)-1 || uid == held.raw.st_uid) &&
	       (gid == (gid_t)-1 || gid == held.raw.st_gid) &&
	       (mtime == INT64_MIN || (mtime >= 0 && !REAL(futimens)(fd, times)));
}

/* Locks */

static bool is_lock(int command)
{
	return command == F_GETLK || command == F_SETLK || command == F_SETLKW ||
	       command == F_OFD_GETLK || command == F_OFD_SETLK || command == F_OFD_SETLKW;
}

static int lock(const struct sets_held *held, int command, struct flock *asked)
{
	bool query = command == F_GETLK || command == F_OFD_GETLK;
	struct flock range = *asked;

	if (held->kind == SETS_KIND_WATCHED)
		return sets_watch_fcntl(held, command, asked);
	/*
	 * A read lock needs a descriptor that can read. Changing it drops the process's locks, so
	 * that is done at the first lock of either type.
	 */
	if (!query && range.l_type != F_UNLCK &&
	    sets_write_pretends(REAL(fcntl)(held->fd, F_GETFL)) && sets_write_make_readable(held))
		return sets_refuse(ENOLCK);
	if (!range.l_len) {
		off_t origin = range.l_whence == SEEK_CUR   ? REAL(lseek)(held->fd, 0, SEEK_CUR)
			       : range.l_whence == SEEK_END ? held->raw.st_size
							    : 0;
		if (range.l_start >= -origin && range.l_start < SETS_WRITE_MARK - origin)
			range.l_len = SETS_WRITE_MARK - origin - range.l_start;
	}
	if (REAL(fcntl)(held->fd, command, &range))
		return -1;
	if (query && range.l_type == F_UNLCK) {
		asked->l_type = F_UNLCK;
	} else if (query) {
		*asked = range;
		if (range.l_start + range.l_len == SETS_WRITE_MARK)
			asked->l_len = 0;
	}
	return 0;
}

EXPORT int fcntl(int fd, int command, ...)
{
	struct sets_held held;
	va_list more;

	va_start(more, command);
	void *argument = va_arg(more, void *);
	va_end(more);
	if (command == F_GETFL && sets_holds(fd, WATCHED_KIND, &held))
		return sets_watch_fcntl(&held, command, argument);
	if (is_lock(command) && argument && holds(fd, &held))
		return lock(&held, command, argument);
	int result = REAL(fcntl)(fd, command, argument);
	if (command == F_GETFL && sets_write_pretends(result) && holds(fd, &held))
		return (result & ~(O_ACCMODE | SETS_WRITE_READS)) | O_RDWR;
	return result;
}
TWIN(fcntl, fcntl64);
TWIN(fcntl, __fcntl);

EXPORT int lockf(int fd, int command, off_t length)
{
	struct flock range = {.l_type = command == F_ULOCK ? F_UNLCK : F_WRLCK,
			      .l_whence = SEEK_CUR,
			      .l_len = length};
	struct sets_held held;

	if (command < F_ULOCK || command > F_TEST || !holds(fd, &held))
		return REAL(lockf)(fd, command, length);
	if (command != F_TEST)
		return lock(&held, command == F_LOCK ? F_SETLKW : F_SETLK, &range);
	if (lock(&held, F_GETLK, &range))
		return -1;
	return range.l_type == F_UNLCK ? 0 : sets_refuse(EACCES);
}
TWIN(lockf, lockf64);

/* Mappings */

/* Commit each copy that is mapped between two addresses. */
static int commit_mapped(uintptr_t from, uintptr_t to)
{
	FILE *maps = REAL(fopen)("/proc/self/maps", "re");
	char *line = NULL, *at;
	size_t room = 0;
	int result = maps ? 0 : -1;

	/* A line is: start-end permissions offset major:minor inode name. */
	while (!result && getline(&line, &room, maps) > 0) {
		uintptr_t start = strtoul(line, &at, 16), end = strtoul(at + 1, &at, 16);
		if (start >= to || end <= from || strncmp(at, " rw-s ", 6) ||
		    !strstr(at, " /memfd:" SETS_COPY_LABEL))
			continue;
		struct sets_held held;
		strtoul(at + 6, &at, 16);
		unsigned long major = strtoul(at, &at, 16), minor = strtoul(at + 1, &at, 16);
		held.raw.st_dev = makedev(major, minor);
		held.raw.st_ino = strtoul(at, NULL, 10);
		result = sets_write_ask(&held, SETS_OP_WRITE_COMMIT, 0, 0);
	}
	free(line);
	if (maps)
		fclose(maps);
	return result;
}

EXPORT int msync(void *address, size_t length, int flags)
{
	if (REAL(msync)(address, length, flags))
		return -1;
	if (!(flags & MS_SYNC) || !(sets_holding & WRITTEN_KINDS))
		return 0;
	return commit_mapped((uintptr_t)address, (uintptr_t)address + length);
}

/* Streams */

/* libc refuses to make a stream that reads out of a write-only descriptor. */
EXPORT FILE *fdopen(int fd, const char *mode)
{
	struct sets_held held;

	if ((*mode != 'r' && !strchr(mode, '+')) || !sets_holds(fd, WRITTEN_KINDS, &held) ||
	    !sets_write_pretends(REAL(fcntl)(fd, F_GETFL)))
		return REAL(fdopen)(fd, mode);
	if (!sets_stdio_can_serve())
		return sets_write_make_readable(&held) ? NULL : REAL(fdopen)(fd, mode);
	FILE *stream = REAL(fdopen)(fd, *mode == 'a' ? "a" : "w");
	if (stream)
		stream->_flags &= ~STREAM_NO_READS;
	return stream;
}
TWIN(fdopen, _IO_fdopen);
