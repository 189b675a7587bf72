/*
 * A remote file service: the worked example of <sets-watch.h>.
 *
 *	cc remote-file.c $(pkg-config --cflags --libs sets-watch) -pthread -o remote-file
 *	sets watch ~/data -- ./remote-file use ssh host remote-file serve /srv/data
 *
 * `serve FILE` answers for one file on its standard input and output. `use COMMAND...` is the
 * watchdog, and COMMAND is its way to the server. It caches the byte ranges that it has seen, until
 * an open finds that someone else has changed the file. Writes go to the cache at once and to the
 * server in the background; close waits for them, and reports a failure.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <sets-watch.h>

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#define PIECE (1 << 20)
#define UNSENT_MAX (64 << 20)

/*
 * A message is three numbers. A request's are a command, an offset and a length; a reply's are an
 * errno, the file's size and its version. The bytes of a WRITE, or of a READ's reply, follow.
 */
enum command {
	STAT,
	READ,
	WRITE,
	TRUNCATE
};

static bool put(FILE *out, int64_t a, int64_t b, int64_t c, const void *bytes, size_t length)
{
	const uint64_t numbers[] = {htobe64(a), htobe64(b), htobe64(c)};

	return fwrite(numbers, sizeof(numbers), 1, out) &&
	       (!length || fwrite(bytes, length, 1, out)) && !fflush(out);
}

static bool get(FILE *in, int64_t numbers[3])
{
	if (fread(numbers, sizeof(*numbers), 3, in) != 3)
		return false;
	for (int i = 0; i < 3; i++)
		numbers[i] = (int64_t)be64toh(numbers[i]);
	return true;
}

/* The server. What lies past the end of the file reads as zeros. */
static int serve(const char *path)
{
	static char bytes[PIECE];
	int fd = open(path, O_RDWR);
	int64_t asked[3];
	struct stat st = {0};

	while (fd >= 0 && get(stdin, asked)) {
		off_t offset = asked[1];
		size_t length = (size_t)asked[2];

		if (length > PIECE ||
		    (asked[0] == WRITE && fread(bytes, 1, length, stdin) != length))
			return 1;
		if (asked[0] == READ)
			memset(bytes, 0, length);
		errno = ENOSPC;
		bool failed =
			(asked[0] == READ && pread(fd, bytes, length, offset) < 0) ||
			(asked[0] == WRITE && pwrite(fd, bytes, length, offset) != asked[2]) ||
			(asked[0] == TRUNCATE && ftruncate(fd, offset)) || fstat(fd, &st);
		put(stdout, failed ? errno : 0, st.st_size,
		    st.st_mtim.tv_sec * 1000000000 + st.st_mtim.tv_nsec, bytes,
		    asked[0] == READ && !failed ? length : 0);
	}
	if (fd < 0)
		perror(path);
	return fd < 0;
}

/* The watchdog's way to the server, for one exchange at a time. */
static struct {
	pthread_mutex_t lock;
	FILE *to, *from;
	int64_t size, version; /* as of the latest exchange */
	bool changed;	       /* by someone else */
} remote = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Returns an errno. */
static int exchange(enum command command, int64_t offset, void *bytes, size_t length)
{
	int64_t reply[3];

	pthread_mutex_lock(&remote.lock);
	bool answered =
		put(remote.to, command, offset, (int64_t)length, bytes,
		    command == WRITE ? length : 0) &&
		get(remote.from, reply) &&
		(command != READ || reply[0] || fread(bytes, 1, length, remote.from) == length);
	if (answered && !reply[0]) {
		remote.changed |=
			command < WRITE && (reply[1] != remote.size || reply[2] != remote.version);
		remote.size = reply[1];
		remote.version = reply[2];
	}
	pthread_mutex_unlock(&remote.lock);
	return answered ? (int)reply[0] : EIO;
}

struct range {
	struct range *next;
	int64_t start, end;
	char bytes[]; /* of a write that is unsent */
};

static struct {
	pthread_mutex_t lock;
	pthread_cond_t changed;
	int cache;	     /* a sparse file */
	struct range *known; /* what it holds: in order, and apart */
	struct range *unsent, **last;
	int64_t unsent_bytes, size;
	int error; /* of a write, for the next close */
} file = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, .last = &file.unsent};

static void forget(void)
{
	for (struct range *range; (range = file.known); free(range))
		file.known = range->next;
}

/* Returns an errno. */
static int remember(const void *bytes, int64_t start, int64_t end)
{
	struct range **link = &file.known, *range = malloc(sizeof(*range));

	if (!range || pwrite(file.cache, bytes, (size_t)(end - start), start) != end - start) {
		free(range);
		return ENOSPC;
	}
	while (*link && (*link)->end < start)
		link = &(*link)->next;
	for (struct range *touched; (touched = *link) && touched->start <= end; free(touched)) {
		start = MIN(start, touched->start);
		end = MAX(end, touched->end);
		*link = touched->next;
	}
	*range = (struct range){*link, start, end};
	*link = range;
	return 0;
}

/* Only the gaps between the known ranges are fetched. */
static int read_range(char *bytes, int64_t start, int64_t end)
{
	const struct range *range = file.known;
	int error = 0;

	for (int64_t at = start, stop; at < end && !error; at = stop) {
		while (range && range->end <= at)
			range = range->next;
		bool known = range && range->start <= at;
		stop = !range ? end : MIN(end, known ? range->end : range->start);
		size_t length = (size_t)(stop - at);

		if (!known)
			error = exchange(READ, at, bytes + (at - start), length);
		else if (pread(file.cache, bytes + (at - start), length, at) != stop - at)
			error = EIO;
	}
	return error || start == end ? error : remember(bytes, start, end);
}

static void await_sending(int64_t left)
{
	while (file.unsent_bytes > left)
		pthread_cond_wait(&file.changed, &file.lock);
}

static int write_range(const void *bytes, int64_t start, int64_t end)
{
	await_sending(UNSENT_MAX);
	struct range *range = malloc(sizeof(*range) + (size_t)(end - start));
	int error = range ? remember(bytes, start, end) : ENOMEM;

	if (error) {
		free(range);
		return error;
	}
	*range = (struct range){NULL, start, end};
	memcpy(range->bytes, bytes, (size_t)(end - start));
	*file.last = range;
	file.last = &range->next;
	file.unsent_bytes += end - start;
	file.size = MAX(file.size, end);
	pthread_cond_broadcast(&file.changed);
	return 0;
}

static void *send_writes(void *unused)
{
	pthread_mutex_lock(&file.lock);
	for (;;) {
		while (!file.unsent)
			pthread_cond_wait(&file.changed, &file.lock);
		struct range *range = file.unsent;
		pthread_mutex_unlock(&file.lock);
		int error = exchange(WRITE, range->start, range->bytes,
				     (size_t)(range->end - range->start));
		pthread_mutex_lock(&file.lock);
		file.error = error ? error : file.error;
		file.unsent_bytes -= range->end - range->start;
		if (!(file.unsent = range->next))
			file.last = &file.unsent;
		free(range);
		pthread_cond_broadcast(&file.changed);
	}
	return unused;
}

/* A STAT or a TRUNCATE, after the writes that came before it. */
static int refresh(enum command command, int64_t size)
{
	await_sending(0);
	int error = exchange(command, size, NULL, 0);

	if (remote.changed || command == TRUNCATE)
		forget();
	remote.changed = false;
	file.size = remote.size;
	return error;
}

/* Returns an errno, if it has not answered. */
static int answer(struct sets_watch_request *request)
{
	int64_t offset = sets_watch_number(request, SETS_WATCH_OFFSET);
	int64_t length = sets_watch_number(request, SETS_WATCH_LENGTH);
	int error = 0;

	switch (sets_watch_op(request)) {
	case SETS_WATCH_OPEN:
		error = refresh(sets_watch_number(request, SETS_WATCH_FLAGS) & O_TRUNC ? TRUNCATE
										       : STAT,
				0);
		length = file.size;
		break;
	case SETS_WATCH_STAT:
		error = sets_watch_number(request, SETS_WATCH_HANDLE) ? 0 : refresh(STAT, 0);
		sets_watch_describe(request, S_IFREG | 0644, file.size, 0);
		return error;
	case SETS_WATCH_READ:
		length = MAX(0, MIN(length, file.size - offset));
		error = read_range(sets_watch_bytes(request), offset, offset + length);
		break;
	case SETS_WATCH_WRITE:
		error = write_range(sets_watch_bytes(request), offset, offset + length);
		break;
	case SETS_WATCH_LSEEK:
		if (sets_watch_number(request, SETS_WATCH_WHENCE) != SEEK_END)
			return 0;
		length = file.size + offset;
		error = length < 0 ? EINVAL : 0;
		break;
	case SETS_WATCH_TRUNCATE:
		error = refresh(TRUNCATE, length);
		break;
	default:
		await_sending(0);
		error = file.error;
		file.error = 0;
		if (error)
			forget();
	}
	sets_watch_answer(request, length);
	return error;
}

static void handle(struct sets_watch_request *request, void *unused)
{
	(void)unused;
	pthread_mutex_lock(&file.lock);
	int error = answer(request);
	pthread_mutex_unlock(&file.lock);
	if (error)
		sets_watch_deny(request, error);
}

static int use(char **command)
{
	posix_spawn_file_actions_t actions;
	FILE *cache = tmpfile();
	int to[2], from[2];
	pthread_t sender;

	if (!cache || pipe2(to, O_CLOEXEC) || pipe2(from, O_CLOEXEC))
		return -1;
	file.cache = fileno(cache);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, to[0], STDIN_FILENO);
	posix_spawn_file_actions_adddup2(&actions, from[1], STDOUT_FILENO);
	errno = posix_spawnp(NULL, *command, &actions, NULL, command, environ);
	posix_spawn_file_actions_destroy(&actions);
	if (errno || close(to[0]) || close(from[1]) || !(remote.to = fdopen(to[1], "w")) ||
	    !(remote.from = fdopen(from[0], "r")) ||
	    (errno = pthread_create(&sender, NULL, send_writes, NULL)))
		return -1;
	signal(SIGPIPE, SIG_IGN);
	int result = sets_watch_serve(SETS_WATCH_OPEN | SETS_WATCH_STAT | SETS_WATCH_READ |
					      SETS_WATCH_WRITE | SETS_WATCH_LSEEK |
					      SETS_WATCH_TRUNCATE | SETS_WATCH_CLOSE,
				      handle, NULL);
	pthread_mutex_lock(&file.lock);
	await_sending(0);
	pthread_mutex_unlock(&file.lock);
	return result;
}

int main(int argc, char **argv)
{
	if (argc == 3 && !strcmp(argv[1], "serve"))
		return serve(argv[2]);
	if (argc < 3 || strcmp(argv[1], "use"))
		fputs("Usage: remote-file serve FILE\n       remote-file use COMMAND...\n", stderr);
	else if (use(argv + 2))
		perror(argv[2]);
	else
		return 0;
	return 1;
}
