/* Reading directories: getdents, streams and scandir. */
#include "config.h"

#include "shim/held.h"

#include "wire/frame.h"

#include <dirent.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* readdir_r is deprecated, but programs call it. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#define LISTING (O_RDONLY | O_DIRECTORY | O_CLOEXEC)
#define STREAM_BUFFER (64 << 10)

/* What a program gets as a DIR. libc's starts with a descriptor, and never with this address. */
struct stream {
	const void *mark;
	pthread_mutex_t lock;
	int fd;
	long position;
	size_t at, length;
	bool ended;
	_Alignas(struct dirent) char records[STREAM_BUFFER + sizeof(struct dirent)];
};

static const char mark;

/* The descriptor's offset is the number of entries that have been read. */
static ssize_t list(const struct sets_held *held, void *records, size_t size, bool *ended)
{
	struct sets_target target = sets_target_of(held);
	struct sets_query query;

	if (held->kind == SETS_KIND_WATCHED)
		return sets_watch_list(held, records, size);
	if (held->kind != SETS_KIND_DIRECTORY)
		return sets_refuse(ENOTDIR);
	sets_query_start(&query, SETS_OP_GUEST_LIST, &target);
	query.exchange.room = records;
	query.exchange.room_size = MIN(size, SETS_PAYLOAD_MAX);
	sets_msg_put(&query.request, REAL(lseek)(held->fd, 0, SEEK_CUR));
	sets_msg_put(&query.request, (int64_t)query.exchange.room_size);
	if (sets_query_send(&query) ||
	    REAL(lseek)(held->fd, sets_msg_get(&query.reply), SEEK_SET) < 0)
		return -1;
	*ended = sets_msg_get(&query.reply);
	return (ssize_t)query.reply.payload;
}

EXPORT ssize_t getdents64(int fd, void *records, size_t size)
{
	ssize_t length = REAL(getdents64)(fd, records, size);
	struct sets_held held;

	return length < 0 && (errno == ENOENT || errno == ENOTDIR) && sets_identify(fd, &held)
		       ? list(&held, records, size, &(bool){false})
		       : length;
}

static struct stream *ours(DIR *dir)
{
	struct stream *stream = (struct stream *)dir;

	return stream && stream->mark == &mark ? stream : NULL;
}

EXPORT DIR *fdopendir(int fd)
{
	struct sets_held held;

	if (!sets_holds(fd, ALL_KINDS, &held))
		return REAL(fdopendir)(fd);
	if (held.kind == SETS_KIND_WATCHED ? !sets_watch_is_directory(&held)
					   : held.kind != SETS_KIND_DIRECTORY) {
		errno = ENOTDIR;
		return NULL;
	}
	struct stream *stream = malloc(sizeof(*stream));
	if (!stream)
		return NULL;
	stream->mark = &mark;
	pthread_mutex_init(&stream->lock, NULL);
	stream->fd = fd;
	stream->position = 0;
	stream->ended = false;
	stream->at = stream->length = 0;
	REAL(fcntl)(fd, F_SETFD, FD_CLOEXEC);
	return (DIR *)stream;
}

/* It takes fd, which may be -1. */
static DIR *stream_of(int fd)
{
	DIR *dir = fd < 0 ? NULL : fdopendir(fd);

	if (!dir && fd >= 0)
		sets_wire_close(fd);
	return dir;
}

/* ROUTE_ALTER, since the kernel would list /proc/self/cwd as empty. */
EXPORT DIR *opendir(const char *path)
{
	if (sets_watching(SETS_WATCH_READDIR))
		return stream_of(sets_watch_open(AT_FDCWD, path, LISTING, 0));
	return ROUTED(AT_FDCWD, path, ROUTE_ALTER, REAL(opendir)(path),
		      stream_of(sets_target_open(target, LISTING, 0)));
}

EXPORT int closedir(DIR *given)
{
	/* glibc takes NULL, though its prototype lets the compiler assume otherwise. */
	DIR *volatile dir = given;
	struct stream *stream = ours(dir);

	sets_wildcard_notice(NULL);
	if (dir && !stream)
		sets_watch_forget(REAL(dirfd)(dir));
	if (!stream)
		return REAL(closedir)(dir);
	int fd = stream->fd;
	stream->mark = NULL;
	free(stream);
	return close(fd);
}

EXPORT int dirfd(DIR *dir)
{
	return ours(dir) ? ours(dir)->fd : REAL(dirfd)(dir);
}

/* Returns an errno. At the end, *entry is NULL. */
static int next_entry(struct stream *stream, struct dirent **entry)
{
	int error = errno, failure = 0;
	struct sets_held held;

	*entry = NULL;
	if (stream->at == stream->length && !stream->ended) {
		ssize_t length =
			sets_identify(stream->fd, &held)
				? list(&held, stream->records, STREAM_BUFFER, &stream->ended)
				: sets_refuse(EBADF);

		failure = length < 0 ? errno : 0;
		stream->at = 0;
		stream->length = (size_t)MAX(length, 0);
	}
	if (stream->at < stream->length) {
		*entry = (void *)(stream->records + stream->at);
		stream->at += (*entry)->d_reclen;
		stream->position = (*entry)->d_off;
	}
	errno = error;
	return failure;
}

EXPORT struct dirent *readdir(DIR *dir)
{
	struct stream *stream = ours(dir);
	struct dirent *entry;

	if (!stream) {
		entry = REAL(readdir)(dir);
		sets_wildcard_notice(entry);
		return entry;
	}
	pthread_mutex_lock(&stream->lock);
	int error = next_entry(stream, &entry);
	pthread_mutex_unlock(&stream->lock);
	if (error)
		errno = error;
	return entry;
}
TWIN(readdir, readdir64);

EXPORT int readdir_r(DIR *dir, struct dirent *room, struct dirent **entry)
{
	struct stream *stream = ours(dir);

	if (!stream)
		return REAL(readdir_r)(dir, room, entry);
	pthread_mutex_lock(&stream->lock);
	int error = next_entry(stream, entry);
	if (*entry && strlen((*entry)->d_name) > NAME_MAX) {
		error = ENAMETOOLONG;
		*entry = NULL;
	} else if (*entry) {
		*entry = memcpy(room, *entry,
				offsetof(struct dirent, d_name) + strlen((*entry)->d_name) + 1);
	}
	pthread_mutex_unlock(&stream->lock);
	return error;
}
TWIN(readdir_r, readdir64_r);

EXPORT long telldir(DIR *dir)
{
	return ours(dir) ? ours(dir)->position : REAL(telldir)(dir);
}

EXPORT void seekdir(DIR *dir, long position)
{
	struct stream *stream = ours(dir);

	if (!stream) {
		REAL(seekdir)(dir, position);
		return;
	}
	pthread_mutex_lock(&stream->lock);
	REAL(lseek)(stream->fd, position, SEEK_SET);
	stream->position = position;
	stream->ended = false;
	stream->at = stream->length = 0;
	pthread_mutex_unlock(&stream->lock);
}

EXPORT void rewinddir(DIR *dir)
{
	if (ours(dir))
		seekdir(dir, 0);
	else
		REAL(rewinddir)(dir);
}

typedef int select_fn(const struct dirent *entry);
typedef int compare_fn(const struct dirent **a, const struct dirent **b);

static int by_callers_order(const void *a, const void *b, void *compare)
{
	return (*(compare_fn **)compare)((const struct dirent **)a, (const struct dirent **)b);
}

static int keep_entry(struct dirent ***entries, size_t *count, const struct dirent *entry)
{
	if (!(*count & (*count - 1))) {
		struct dirent **more =
			reallocarray(*entries, 2 * *count + 1, sizeof(struct dirent *));

		if (!more)
			return ENOMEM;
		*entries = more;
	}
	struct dirent *copy = malloc(entry->d_reclen);
	if (!copy)
		return ENOMEM;
	(*entries)[(*count)++] = memcpy(copy, entry, entry->d_reclen);
	return 0;
}

static int scan(int fd, struct dirent ***out, select_fn *select, compare_fn *compare)
{
	DIR *dir = stream_of(fd);
	struct dirent **entries = NULL, *entry;
	size_t count = 0;
	int error = 0;

	if (!dir)
		return -1;
	int before = errno;
	while (!error && (errno = 0, entry = readdir(dir)))
		if (!select || select(entry))
			error = keep_entry(&entries, &count, entry);
	error = error ? error : errno;
	closedir(dir);
	errno = before;
	if (error) {
		while (count)
			free(entries[--count]);
		free(entries);
		return sets_refuse(error);
	}
	if (compare && count)
		qsort_r(entries, count, sizeof(struct dirent *), by_callers_order, &compare);
	*out = entries;
	return (int)count;
}

EXPORT int scandirat(int at, const char *path, struct dirent ***out, select_fn *select,
		     compare_fn *compare)
{
	if (sets_watching(SETS_WATCH_READDIR))
		return scan(sets_watch_open(at, path, LISTING, 0), out, select, compare);
	return ROUTED(at, path, ROUTE_ALTER, REAL(scandirat)(at, path, out, select, compare),
		      scan(sets_target_open(target, LISTING, 0), out, select, compare));
}
TWIN(scandirat, scandirat64);

EXPORT int scandir(const char *path, struct dirent ***out, select_fn *select, compare_fn *compare)
{
	return scandirat(AT_FDCWD, path, out, select, compare);
}
TWIN(scandir, scandir64);
