/* Reading, writing, seeking, mapping and copying, on descriptors that the kernel cannot serve. */
#include "config.h"

#include "shim/held.h"

#include <sys/mman.h>
#include <sys/sendfile.h>

#define COPY_BUFFER (256 << 10)

ssize_t __read_chk(int fd, void *bytes, size_t length, size_t room);
ssize_t __pread_chk(int fd, void *bytes, size_t length, off_t offset, size_t room);

static bool identify_readable(int fd, struct sets_held *held)
{
	return sets_identify(fd, held) && sets_ops_of(held->kind)->read;
}

ssize_t sets_read_instead(int fd, const struct iovec *parts, int count, off_t offset)
{
	struct sets_held held;

	if ((errno != EISDIR && errno != EBADF) || !identify_readable(fd, &held))
		return -1;
	return sets_ops_of(held.kind)->read(&held, parts, count, offset);
}

#define READ(real, fd, parts, count, offset)                                                       \
	({                                                                                         \
		int errno_before = errno;                                                          \
		ssize_t got = real;                                                                \
		if (got < 0 && (got = sets_read_instead(fd, parts, count, offset)) >= 0)           \
			errno = errno_before;                                                      \
		got;                                                                               \
	})

#define ONE_PART(bytes, length) (&(struct iovec){(void *)(bytes), length})

EXPORT ssize_t read(int fd, void *bytes, size_t length)
{
	return READ(REAL(read)(fd, bytes, length), fd, ONE_PART(bytes, length), 1, -1);
}
TWIN(read, __read);

EXPORT ssize_t pread(int fd, void *bytes, size_t length, off_t offset)
{
	return READ(REAL(pread)(fd, bytes, length, offset), fd, ONE_PART(bytes, length), 1, offset);
}
TWIN(pread, pread64);
TWIN(pread, __pread64);

EXPORT ssize_t readv(int fd, const struct iovec *parts, int count)
{
	return READ(REAL(readv)(fd, parts, count), fd, parts, count, -1);
}

EXPORT ssize_t preadv(int fd, const struct iovec *parts, int count, off_t offset)
{
	return READ(REAL(preadv)(fd, parts, count, offset), fd, parts, count, offset);
}
TWIN(preadv, preadv64);

EXPORT ssize_t preadv2(int fd, const struct iovec *parts, int count, off_t offset, int flags)
{
	return READ(REAL(preadv2)(fd, parts, count, offset, flags), fd, parts, count, offset);
}
TWIN(preadv2, preadv64v2);

EXPORT ssize_t __read_chk(int fd, void *bytes, size_t length, size_t room)
{
	return length > room ? REAL(__read_chk)(fd, bytes, length, room) : read(fd, bytes, length);
}

EXPORT ssize_t __pread_chk(int fd, void *bytes, size_t length, off_t offset, size_t room)
{
	return length > room ? REAL(__pread_chk)(fd, bytes, length, offset, room)
			     : pread(fd, bytes, length, offset);
}
TWIN(__pread_chk, __pread64_chk);

/* The kernel refuses to write to a watched file's stand-in, so that kind needs no look first. */
static ssize_t write_if_watched(int fd, const struct iovec *parts, int count, off_t offset)
{
	struct sets_held held;

	if (errno != EBADF || !sets_identify(fd, &held) || held.kind != SETS_KIND_WATCHED)
		return -1;
	return sets_kind_watched.write(&held, parts, count, offset);
}

/* `valid` is whether the offset is one that the kernel would take. */
#define WRITE(real, fd, parts, count, offset, valid)                                               \
	({                                                                                         \
		struct sets_held held;                                                             \
		int errno_before = errno;                                                          \
		ssize_t put = sets_holds(fd, HELD_WITH(write) & ~WATCHED_KIND, &held) && (valid)   \
				      ? sets_ops_of(held.kind)->write(&held, parts, count, offset) \
				      : (real);                                                    \
		if (put < 0 && (put = write_if_watched(fd, parts, count, offset)) >= 0)            \
			errno = errno_before;                                                      \
		put;                                                                               \
	})

EXPORT ssize_t write(int fd, const void *bytes, size_t length)
{
	return WRITE(REAL(write)(fd, bytes, length), fd, ONE_PART(bytes, length), 1, -1, true);
}
TWIN(write, __write);

EXPORT ssize_t pwrite(int fd, const void *bytes, size_t length, off_t offset)
{
	return WRITE(REAL(pwrite)(fd, bytes, length, offset), fd, ONE_PART(bytes, length), 1,
		     offset, offset >= 0);
}
TWIN(pwrite, pwrite64);
TWIN(pwrite, __pwrite64);

EXPORT ssize_t writev(int fd, const struct iovec *parts, int count)
{
	return WRITE(REAL(writev)(fd, parts, count), fd, parts, count, -1, true);
}

EXPORT ssize_t pwritev(int fd, const struct iovec *parts, int count, off_t offset)
{
	return WRITE(REAL(pwritev)(fd, parts, count, offset), fd, parts, count, offset,
		     offset >= 0);
}
TWIN(pwritev, pwritev64);

EXPORT ssize_t pwritev2(int fd, const struct iovec *parts, int count, off_t offset, int flags)
{
	struct sets_held held;

	if (!sets_holds(fd, HELD_WITH(write), &held) || offset < -1)
		return REAL(pwritev2)(fd, parts, count, offset, flags);
	if (flags & ~RWF_HIPRI)
		return sets_refuse(EOPNOTSUPP);
	return sets_ops_of(held.kind)->write(&held, parts, count, offset);
}
TWIN(pwritev2, pwritev64v2);

EXPORT off_t lseek(int fd, off_t offset, int whence)
{
	bool needs_size = whence == SEEK_END || whence == SEEK_DATA || whence == SEEK_HOLE;
	struct sets_held held;

	if (!sets_holds(fd, needs_size ? HELD_WITH(seek) : WATCHED_KIND, &held)) {
		off_t result = REAL(lseek)(fd, offset, whence);

		if (result >= 0 || errno != EINVAL || !needs_size || !sets_identify(fd, &held) ||
		    !sets_ops_of(held.kind)->seek)
			return result;
	}
	return sets_ops_of(held.kind)->seek(&held, offset, whence);
}
TWIN(lseek, lseek64);
TWIN(lseek, __lseek);

EXPORT void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
	struct sets_held held;

	if ((flags & MAP_ANONYMOUS) || !sets_holds(fd, HELD_WITH(map), &held)) {
		void *result = REAL(mmap)(address, length, protection, flags, fd, offset);

		if (result != MAP_FAILED || (errno != ENODEV && errno != EACCES) ||
		    !sets_identify(fd, &held) || !sets_ops_of(held.kind)->map)
			return result;
	}
	return sets_ops_of(held.kind)->map(&held, address, length, protection, flags, offset);
}
TWIN(mmap, mmap64);

#define SYNCED(real, fd)                                                                           \
	({                                                                                         \
		struct sets_held held;                                                             \
		sets_holds(fd, HELD_WITH(sync), &held) ? sets_ops_of(held.kind)->sync(&held)       \
						       : (real);                                   \
	})

EXPORT int fsync(int fd)
{
	return SYNCED(REAL(fsync)(fd), fd);
}

EXPORT int fdatasync(int fd)
{
	return SYNCED(REAL(fdatasync)(fd), fd);
}

/* The two ends of a copy. An offset is NULL for the descriptor's own. */
struct copy {
	int in;
	off_t *in_offset;
	int out;
	off_t *out_offset;
	size_t length;
};

static ssize_t copy_piece(const struct copy *copy, char *buffer, size_t length)
{
	ssize_t got = copy->in_offset ? pread(copy->in, buffer, length, *copy->in_offset)
				      : read(copy->in, buffer, length);
	if (got <= 0)
		return got;
	ssize_t written = copy->out_offset
				  ? pwrite(copy->out, buffer, (size_t)got, *copy->out_offset)
				  : write(copy->out, buffer, (size_t)got);
	ssize_t taken = written < 0 ? 0 : written;
	int error = errno;

	if (copy->in_offset)
		*copy->in_offset += taken;
	else if (taken < got)
		lseek(copy->in, taken - got, SEEK_CUR);
	if (copy->out_offset)
		*copy->out_offset += taken;
	errno = error;
	return written;
}

/* The program may itself be the other end of a pipe, so we never wait for more than one holds. */
static size_t within_pipe(int fd, size_t length)
{
	int capacity = REAL(fcntl)(fd, F_GETPIPE_SZ);

	return capacity > 0 && (size_t)capacity < length ? (size_t)capacity : length;
}

static ssize_t copy_by_hand(const struct copy *copy)
{
	int error = errno;
	size_t length = within_pipe(copy->in, within_pipe(copy->out, copy->length)), done = 0;
	char *buffer = sets_scratch(COPY_BUFFER);
	ssize_t moved = buffer ? 0 : -1;

	while (buffer && done < length) {
		size_t piece = length - done < COPY_BUFFER ? length - done : COPY_BUFFER;

		moved = copy_piece(copy, buffer, piece);
		done += moved > 0 ? (size_t)moved : 0;
		if (moved < (ssize_t)piece)
			break;
	}
	if (buffer)
		munmap(buffer, COPY_BUFFER);
	if (!done && moved < 0)
		return -1;
	errno = error;
	return (ssize_t)done;
}

/* Whether the kernel refused only because an end is ours. */
static bool refused_for_ours(const struct copy *copy)
{
	struct sets_held held;

	if (errno == EXDEV)
		return sets_holds(copy->in, ALL_KINDS, &held) ||
		       sets_holds(copy->out, ALL_KINDS, &held);
	return (errno == EISDIR || errno == EINVAL || errno == EBADF) &&
	       identify_readable(copy->in, &held);
}

#define COPIED(real, ...)                                                                          \
	({                                                                                         \
		const struct copy copy = {__VA_ARGS__};                                            \
		struct sets_held held;                                                             \
		bool by_hand = sets_holds(copy.out, HELD_WITH(write), &held);                      \
		ssize_t copied = by_hand ? -1 : (real);                                            \
		copied < 0 && (by_hand || refused_for_ours(&copy)) ? copy_by_hand(&copy) : copied; \
	})

EXPORT ssize_t sendfile(int out, int in, off_t *offset, size_t length)
{
	return COPIED(REAL(sendfile)(out, in, offset, length), in, offset, out, NULL, length);
}
TWIN(sendfile, sendfile64);

EXPORT ssize_t splice(int in, off_t *in_offset, int out, off_t *out_offset, size_t length,
		      unsigned flags)
{
	return COPIED(REAL(splice)(in, in_offset, out, out_offset, length, flags), in, in_offset,
		      out, out_offset, length);
}

EXPORT ssize_t copy_file_range(int in, off_t *in_offset, int out, off_t *out_offset, size_t length,
			       unsigned flags)
{
	return COPIED(REAL(copy_file_range)(in, in_offset, out, out_offset, length, flags), in,
		      in_offset, out, out_offset, length);
}
