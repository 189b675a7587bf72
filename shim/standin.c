/*
 * Big files. The descriptor is a removed directory, which keeps the offset; the bytes come from the
 * daemon, through a window that doubles while the program reads in order.
 */
#include "config.h"

#include "shim/held.h"

#include "wire/frame.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#define WINDOWS 8
#define WINDOW_MIN (16 << 10)
#define WINDOW_MAX (1 << 20)
#define READ_MAX 0x7ffff000 /* the kernel's */

/* Nobody waits for a window: a thread or a signal handler that finds one busy does without. */
static struct window {
	atomic_flag busy;
	_Atomic ino_t ino;
	struct timespec made; /* tells the file from an earlier one with its inode */
	unsigned long era;
	off_t start;
	size_t length;
	char *bytes;
} windows[WINDOWS];

/* At least one byte, or 0 at the end. */
static ssize_t fetch(const struct sets_held *held, char *bytes, size_t length, off_t offset)
{
	struct sets_target target = sets_target_of(held);
	struct sets_query query;

	length = MIN(length, SETS_PAYLOAD_MAX);
	sets_query_start(&query, SETS_OP_GUEST_READ, &target);
	sets_msg_put(&query.request, offset);
	sets_msg_put(&query.request, (int64_t)length);
	query.exchange.room = bytes;
	query.exchange.room_size = length;
	if (sets_query_send(&query))
		return -1;
	if (!sets_msg_get(&query.reply))
		return (ssize_t)query.reply.payload;
	if (query.reply.fd < 0)
		return sets_refuse(EMFILE);
	ssize_t got = REAL(pread)(query.reply.fd, bytes, length, offset);
	sets_wire_close(query.reply.fd);
	return got;
}

static struct window *take_window(const struct sets_held *held)
{
	static atomic_uint turn;
	struct window *window = windows;

	while (window < windows + WINDOWS && window->ino != held->raw.st_ino)
		window++;
	if (window == windows + WINDOWS)
		window = &windows[turn++ % WINDOWS];
	if (atomic_flag_test_and_set(&window->busy))
		return NULL;
	if (window->ino != held->raw.st_ino || window->era != sets_era() ||
	    memcmp(&window->made, &held->raw.st_mtim, sizeof(window->made))) {
		window->ino = held->raw.st_ino;
		window->made = held->raw.st_mtim;
		window->length = 0;
		window->era = sets_era();
	}
	if (window->bytes || (window->bytes = sets_scratch(WINDOW_MAX)))
		return window;
	atomic_flag_clear(&window->busy);
	return NULL;
}

static ssize_t read_piece(const struct sets_held *held, struct window *window, char *bytes,
			  size_t length, off_t offset)
{
	off_t end = window->start + (off_t)window->length;

	if (offset < window->start || offset >= end) {
		size_t wanted = offset == end ? MAX(WINDOW_MIN, 2 * window->length) : 0;

		if (length >= WINDOW_MAX)
			return fetch(held, bytes, length, offset);
		window->length = 0;
		ssize_t got =
			fetch(held, window->bytes, MIN(MAX(wanted, length), WINDOW_MAX), offset);
		if (got <= 0)
			return got;
		window->start = offset;
		window->length = (size_t)got;
		end = offset + got;
	}
	length = MIN(length, (size_t)(end - offset));
	memcpy(bytes, window->bytes + (offset - window->start), length);
	return (ssize_t)length;
}

static ssize_t read_parts(const struct sets_held *held, const struct iovec *parts, size_t length,
			  off_t offset)
{
	struct window *window = take_window(held);
	size_t done = 0, in_part = 0;
	ssize_t got = 1;

	while (done < length && got > 0) {
		for (; in_part == parts->iov_len; parts++)
			in_part = 0;
		char *bytes = (char *)parts->iov_base + in_part;
		size_t wanted = MIN(parts->iov_len - in_part, length - done);

		got = window ? read_piece(held, window, bytes, wanted, offset + (off_t)done)
			     : fetch(held, bytes, wanted, offset + (off_t)done);
		done += (size_t)MAX(got, 0);
		in_part += (size_t)MAX(got, 0);
	}
	if (window)
		atomic_flag_clear(&window->busy);
	/* As from a disk, the good bytes come before the error. */
	return got < 0 && (!done || errno == EINTR) ? -1 : (ssize_t)done;
}

static ssize_t stand_in_read(const struct sets_held *held, const struct iovec *parts, int count,
			     off_t offset)
{
	size_t length = 0;

	for (int i = 0; i < count; i++)
		length = MIN(length + MIN(parts[i].iov_len, READ_MAX), READ_MAX);
	if (offset >= 0)
		return read_parts(held, parts, length, offset);

	/* Claiming the bytes first keeps two readers of one descriptor from getting the same. */
	off_t end = REAL(lseek)(held->fd, (off_t)length, SEEK_CUR);
	if (end < 0)
		return -1;
	ssize_t got = read_parts(held, parts, length, end - (off_t)length);
	if (got < (ssize_t)length)
		REAL(lseek)(held->fd, MAX(got, 0) - (off_t)length, SEEK_CUR);
	return got;
}

static off_t stand_in_seek(const struct sets_held *held, off_t offset, int whence)
{
	struct stat st;

	if (sets_held_stat(held, &st))
		return -1;
	if (whence != SEEK_END && (offset < 0 || offset >= st.st_size))
		return sets_refuse(ENXIO);
	if (whence == SEEK_END && __builtin_add_overflow(offset, st.st_size, &offset))
		return sets_refuse(EINVAL);
	return REAL(lseek)(held->fd, whence == SEEK_HOLE ? st.st_size : offset, SEEK_SET);
}

int sets_fetch_whole(const struct sets_held *held)
{
	struct sets_target target = sets_target_of(held);
	struct sets_query query;

	sets_query_start(&query, SETS_OP_GUEST_WHOLE, &target);
	if (sets_query_send(&query))
		return -1;
	return query.reply.fd < 0 ? sets_refuse(EMFILE) : query.reply.fd;
}

static void *stand_in_map(const struct sets_held *held, void *address, size_t length,
			  int protection, int flags, off_t offset)
{
	int whole = sets_fetch_whole(held);

	if (whole < 0)
		return MAP_FAILED;
	address = REAL(mmap)(address, length, protection, flags, whole, offset);
	sets_wire_close(whole);
	return address;
}

static int stand_in_abandon(const struct sets_held *held)
{
	struct stat st;

	if (sets_held_stat(held, &st))
		return -1;
	if (!S_ISREG(st.st_mode))
		return 0;
	int whole = sets_fetch_whole(held);
	if (whole < 0)
		return -1;
	bool swapped = REAL(lseek)(whole, REAL(lseek)(held->fd, 0, SEEK_CUR), SEEK_SET) >= 0 &&
		       REAL(dup2)(whole, held->fd) >= 0;
	sets_wire_close(whole);
	return swapped ? 0 : -1;
}

const struct sets_kind_ops sets_kind_stand_in = {
	.read = stand_in_read,
	.seek = stand_in_seek,
	.map = stand_in_map,
	.sync = sets_sync_by_name,
	.abandon = stand_in_abandon,
};

/* A length of 0 reaches the end. */
static void advise(const struct sets_held *held, off_t offset, off_t length)
{
	struct sets_target target = sets_target_of(held);
	struct sets_query query;

	sets_query_start(&query, SETS_OP_GUEST_ADVISE, &target);
	sets_msg_put(&query.request, offset);
	sets_msg_put(&query.request, length);
	sets_query_send(&query);
}

EXPORT int posix_fadvise(int fd, off_t offset, off_t length, int advice)
{
	int result = REAL(posix_fadvise)(fd, offset, length, advice), error = errno;
	struct sets_held held;

	if (!result && (advice == POSIX_FADV_SEQUENTIAL || advice == POSIX_FADV_WILLNEED) &&
	    sets_holds(fd, 1U << SETS_KIND_STAND_IN, &held)) {
		if (advice == POSIX_FADV_SEQUENTIAL && !offset && !length)
			offset = REAL(lseek)(fd, 0, SEEK_CUR);
		advise(&held, offset, length);
	}
	errno = error;
	return result;
}
TWIN(posix_fadvise, posix_fadvise64);
