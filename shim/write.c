/*
 * The descriptors of working copies. The kernel does all that it safely can: the daemon is asked
 * only to write before the end of a sparse copy, to read for a write-only descriptor, and to
 * commit.
 */
#include "config.h"

#include "shim/write.h"

#include "wire/frame.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>

#define PIECE (1 << 20)

/* Requests */

struct asking {
	struct sets_exchange exchange;
	struct sets_msg request, reply;
	unsigned char request_fields[64], reply_fields[SETS_SHIM_CAUSE];
};

static struct sets_exchange *prepare(struct asking *asking, const struct sets_held *held,
				     uint32_t op, int64_t first, int64_t second)
{
	sets_msg_init(&asking->request, op, asking->request_fields, sizeof(asking->request_fields));
	sets_msg_init(&asking->reply, 0, asking->reply_fields, sizeof(asking->reply_fields));
	sets_msg_put(&asking->request, (int64_t)held->raw.st_dev);
	sets_msg_put(&asking->request, (int64_t)held->raw.st_ino);
	if (first || second) {
		sets_msg_put(&asking->request, first);
		sets_msg_put(&asking->request, second);
	}
	asking->exchange = (struct sets_exchange){
		.request = &asking->request, .reply = &asking->reply, .about = "an open file"};
	return &asking->exchange;
}

/* EIO may mean that the daemon died just now, and none of these requests is the worse for two. */
static int ask(struct sets_exchange *exchange)
{
	return sets_exchange(exchange) && (errno != EIO || sets_exchange(exchange)) ? -1 : 0;
}

int sets_write_ask(const struct sets_held *held, uint32_t op, int64_t first, int64_t second)
{
	struct asking asking;

	return ask(prepare(&asking, held, op, first, second));
}

static int status_of(const struct sets_held *held)
{
	return REAL(fcntl)(held->fd, F_GETFL);
}

/* Have the daemon read or write these parts. Fewer bytes are read only at the end. */
static ssize_t transfer(const struct sets_held *held, uint32_t op, const struct iovec *parts,
			int count, off_t offset)
{
	struct asking asking;
	ssize_t done = 0;

	for (int i = 0; i < count; i++) {
		for (size_t at = 0, length; at < parts[i].iov_len; at += length) {
			length = parts[i].iov_len - at < PIECE ? parts[i].iov_len - at : PIECE;
			struct sets_exchange *exchange =
				prepare(&asking, held, op, offset + done, (int64_t)length);
			if (op == SETS_OP_WRITE_READ) {
				exchange->room = (char *)parts[i].iov_base + at;
				exchange->room_size = length;
			} else {
				exchange->payload = (char *)parts[i].iov_base + at;
				exchange->payload_length = length;
			}
			if (ask(exchange))
				return done ? done : -1;
			if (op == SETS_OP_WRITE_READ && asking.reply.payload < length)
				return done + (ssize_t)asking.reply.payload;
			done += (ssize_t)length;
		}
	}
	return done;
}

/* The same at the descriptor's own offset, if `offset` is -1. */
static ssize_t serve(const struct sets_held *held, uint32_t op, const struct iovec *parts,
		     int count, off_t offset)
{
	off_t length = 0;

	if (offset >= 0)
		return transfer(held, op, parts, count, offset);
	for (int i = 0; i < count; i++)
		length += (off_t)parts[i].iov_len;
	/* Moving it first keeps those who share it from taking the same bytes. */
	off_t end = REAL(lseek)(held->fd, length, SEEK_CUR);
	if (end < 0)
		return -1;
	ssize_t done = transfer(held, op, parts, count, end - length);
	if (done < length)
		REAL(lseek)(held->fd, (done < 0 ? 0 : done) - length, SEEK_CUR);
	return done;
}

/* Reading and writing */

static ssize_t copy_read(const struct sets_held *held, const struct iovec *parts, int count,
			 off_t offset)
{
	if (!sets_write_pretends(status_of(held)))
		return sets_refuse(EBADF);
	return serve(held, SETS_OP_WRITE_READ, parts, count, offset);
}

/*
 * The copy may have become sparse between our look at it and our write, or have grown past a write
 * that was at its end. The page may then have been freed first, so the daemon writes it again.
 */
static bool is_in_doubt(const struct sets_held *held, off_t at, ssize_t length)
{
	struct sets_held now;

	return sets_identify(held->fd, &now) && now.kind == SETS_KIND_SPARSE &&
	       (at < held->raw.st_size || now.raw.st_size > at + length);
}

static ssize_t copy_write(const struct sets_held *held, const struct iovec *parts, int count,
			  off_t offset)
{
	int flags = status_of(held);
	off_t size = held->raw.st_size, at = offset;
	ssize_t done;

	if ((flags & O_ACCMODE) == O_RDONLY)
		return sets_refuse(EBADF);
	/* This starts a new daemon if the old one is gone, and that takes the copy over. */
	if (time(NULL) - held->raw.st_atime >= SETS_WRITE_PULSE &&
	    sets_write_ask(held, SETS_OP_WRITE_CHECK, 0, 0))
		return -1;
	if (flags & O_APPEND)
		at = size;
	else if (offset < 0)
		at = REAL(lseek)(held->fd, 0, SEEK_CUR);

	if (at < size && held->kind == SETS_KIND_SPARSE) {
		done = serve(held, SETS_OP_WRITE_WRITE, parts, count, offset);
	} else {
		off_t end = at;
		for (int i = 0; i < count; i++)
			end += (off_t)parts[i].iov_len;
		if (end > size && end / SETS_WRITE_STEP > size / SETS_WRITE_STEP &&
		    sets_write_ask(held, SETS_OP_WRITE_GREW, 0, 0))
			return -1;
		done = offset < 0 ? REAL(writev)(held->fd, parts, count)
				  : REAL(pwritev)(held->fd, parts, count, offset);
		if (done > 0 && !(flags & O_APPEND) && (offset >= 0 || at < size) &&
		    is_in_doubt(held, at, done))
			done = transfer(held, SETS_OP_WRITE_WRITE, parts, count, at);
	}
	if (done > 0 && (flags & O_DSYNC) && sets_write_ask(held, SETS_OP_WRITE_COMMIT, 0, 0))
		return -1;
	return done;
}

/* The holes of a sparse copy are not the file's. */
static off_t copy_seek(const struct sets_held *held, off_t offset, int whence)
{
	if (whence == SEEK_END)
		return REAL(lseek)(held->fd, offset, whence);
	if (offset < 0 || offset >= held->raw.st_size)
		return sets_refuse(ENXIO);
	return REAL(lseek)(held->fd, whence == SEEK_DATA ? offset : held->raw.st_size, SEEK_SET);
}

/* Uses that need all of it */

static int open_readable(const struct sets_held *held, int flags)
{
	struct asking asking;

	flags = (flags & ~(O_ACCMODE | SETS_WRITE_READS)) | O_RDWR;
	if (ask(prepare(&asking, held, SETS_OP_WRITE_WHOLE, flags, 0)))
		return -1;
	return asking.reply.fd;
}

int sets_write_make_readable(const struct sets_held *held)
{
	int fd = open_readable(held, status_of(held));

	if (fd < 0)
		return -1;
	int closing = REAL(fcntl)(held->fd, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0;
	REAL(lseek)(fd, REAL(lseek)(held->fd, 0, SEEK_CUR), SEEK_SET);
	int result = REAL(dup3)(fd, held->fd, closing);
	sets_wire_close(fd);
	return result < 0 ? -1 : 0;
}

static void *copy_map(const struct sets_held *held, void *address, size_t length, int protection,
		      int flags, off_t offset)
{
	int status = status_of(held);

	if (!sets_write_pretends(status))
		return REAL(mmap)(address, length, protection, flags, held->fd, offset);
	int fd = open_readable(held, status);
	if (fd < 0)
		return MAP_FAILED;
	void *map = REAL(mmap)(address, length, protection, flags, fd, offset);
	sets_wire_close(fd);
	return map;
}

static int copy_abandon(const struct sets_held *held)
{
	int flags = status_of(held);

	if ((flags & O_ACCMODE) != O_WRONLY || (flags & O_APPEND))
		return 0;
	return sets_write_ask(held, SETS_OP_WRITE_ABANDON, 0, 0);
}

/* Committing */

static int copy_sync(const struct sets_held *held)
{
	return sets_write_ask(held, SETS_OP_WRITE_COMMIT, 0, 0);
}

/*
 * The anchor is no writer, but it keeps the copy where a new daemon can find it, should the old one
 * have gone.
 */
static bool copy_closing(struct sets_held *held)
{
	char path[32] = "/proc/self/fd/", *end = path + strlen(path);
	int error = errno;

	if ((status_of(held) & O_ACCMODE) == O_RDONLY)
		return false;
	for (int rest = held->fd; rest > 9; rest /= 10)
		end++;
	for (int rest = held->fd; *end != '/'; rest /= 10)
		*end-- = (char)('0' + rest % 10);
	held->anchor = REAL(openat)(AT_FDCWD, path, O_PATH | O_CLOEXEC);
	errno = error;
	return true;
}

static int report_closed(const struct sets_held *held, char *cause)
{
	struct asking asking;

	prepare(&asking, held, SETS_OP_WRITE_CLOSED, 0, 0)->cause = cause;
	int result = ask(&asking.exchange);
	/* A daemon forgets a copy when it has finished it, and marks it so first. */
	if (!result && !sets_msg_get(&asking.reply) &&
	    sets_holds(held->anchor, WRITTEN_KINDS, &(struct sets_held){0})) {
		if (cause)
			stpcpy(cause, "setsd has no record of a file that was being written");
		result = sets_refuse(EIO);
	}
	if (held->anchor >= 0)
		sets_wire_close(held->anchor);
	return result;
}

static int copy_closed(const struct sets_held *held)
{
	return report_closed(held, NULL);
}

static bool close_at_exit(int fd)
{
	char cause[SETS_SHIM_CAUSE];
	struct sets_held held;

	if (!sets_holds(fd, WRITTEN_KINDS, &held) || !copy_closing(&held))
		return true;
	/* Other threads are still running, so the number must not be given to another file. */
	if (held.anchor < 0 || REAL(dup3)(held.anchor, fd, O_CLOEXEC) < 0)
		sets_wire_close(fd);
	if (!report_closed(&held, cause))
		return true;
	sets_say(cause, NULL);
	return false;
}

/* Nobody is left to see what close returns, so a failure is printed, and is the process's. */
static int copy_exit(int status)
{
	_Alignas(struct dirent64) char entries[2048];
	int dir = REAL(openat)(AT_FDCWD, "/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	bool stored = true;

	for (long got; (got = REAL(syscall)(SYS_getdents64, dir, entries, sizeof(entries))) > 0;) {
		for (const struct dirent64 *entry = (void *)entries; (char *)entry < entries + got;
		     entry = (void *)((char *)entry + entry->d_reclen)) {
			int fd = (int)strtol(entry->d_name, NULL, 10);
			if (*entry->d_name != '.' && fd != STDERR_FILENO)
				stored &= close_at_exit(fd);
		}
	}
	sets_wire_close(dir);
	stored &= close_at_exit(STDERR_FILENO);
	return stored || (status & 0xff) ? status : EXIT_FAILURE;
}

#define OPERATIONS                                                                                 \
	{                                                                                          \
		.read = copy_read, .write = copy_write, .seek = copy_seek, .map = copy_map,        \
		.sync = copy_sync, .closing = copy_closing, .closed = copy_closed,                 \
		.abandon = copy_abandon, .exit = copy_exit                                         \
	}

/* A copy can turn from one kind into the other while a process holds it. */
const struct sets_kind_ops sets_kind_working = OPERATIONS, sets_kind_sparse = OPERATIONS;
