/*
 * The one path by which watches know a file, however a program spells it. What a directory's
 * spelling comes to is remembered for a moment, so that most paths cost no system call.
 */
#include "config.h"

#include "shim/watch.h"

#include "shim/route.h"

#include "wire/places.h"

#include <string.h>
#include <time.h>

#define LINKS_MAX 40
#define MEMOS 64
#define MEMO_TEXT 480
#define MEMO_LIFE_BITS 26 /* in nanoseconds: 67 ms */
#define LOCAL_ROOT SETS_ROOT "/file/"

struct sets_watch_registry *_Atomic sets_watches;
bool sets_only_watches;

/* A memo that is busy is passed over. */
static struct memo {
	atomic_flag busy;
	int at;
	uint64_t era;
	size_t spelt, real; /* the lengths of the two texts */
	char texts[MEMO_TEXT];
} memos[MEMOS];

/* How often a descriptor with these low bits has been replaced. */
static atomic_uint lives[256];

static int64_t coarse_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

unsigned sets_watch_start(void)
{
	static struct sets_watch_registry none;
	static _Atomic int64_t next_look;
	struct sets_watch_registry *registry = NULL;

	/* A sanitizer calls us before libc has started, and before its own clock_gettime works. */
	if (!environ && !*program_invocation_name)
		return 0;
	int64_t now = coarse_now();
	int error = errno;
	if (now < next_look)
		return 0;
	if (sets_env_get(NULL, SETS_UNWATCHED_VARIABLE)) {
		sets_watches = &none;
		return 0;
	}
	int fd = sets_registry_open(false);
	if (fd >= 0) {
		registry = sets_registry_map(fd);
		sets_wire_close(fd);
	}
	if (registry)
		sets_watches = registry;
	else if (errno != EMFILE)
		next_look = now + SETS_REGISTRY_RETRY;
	errno = error;
	return registry ? registry->ops : 0;
}

void sets_watch_forget(int at)
{
	const struct sets_watch_registry *registry = sets_watches;

	if (registry && registry->ops)
		lives[(unsigned char)at]++;
}

static uint64_t era_of(int at)
{
	return ((uint64_t)coarse_now() >> MEMO_LIFE_BITS) + sets_watches->moves +
	       lives[(unsigned char)at];
}

/* The path of a descriptor or of the working directory. Here the root is "". */
static ssize_t base_path(struct sets_spot *spot, int at)
{
	char link[FD_PATH_MAX];
	struct sets_held held;

	if (at != AT_FDCWD && sets_holds(at, WATCHED_KIND, &held)) {
		spot->moved = true;
		return sets_watch_path_of(&held.raw, spot->path) ? -1 : (ssize_t)strlen(spot->path);
	}
	ssize_t length = at != AT_FDCWD ? REAL(readlinkat)(AT_FDCWD, sets_fd_path(at, link),
							   spot->path, PATH_MAX - 1)
			 : REAL(getcwd)(spot->path, PATH_MAX) ? (ssize_t)strlen(spot->path)
							      : -1;
	return length <= 0 || *spot->path != '/' ? -1 : length == 1 ? 0 : length;
}

/* Go on from the first `length` bytes of `path` by `size` bytes of `more`, following all links. */
static __attribute__((noinline)) ssize_t walk(char *path, size_t length, const char *more,
					      size_t size)
{
	char pending[PATH_MAX], *const end = pending + sizeof(pending) - 1, *next = end - size;
	int links = 0;

	*(char *)mempcpy(next, more, size) = '\0';
	while (*(next += strspn(next, "/"))) {
		size_t parent = length, name = strcspn(next, "/");

		if (name <= 2 && strspn(next, ".") == name) {
			while (name == 2 && length && path[--length] != '/')
				;
			next += name;
			continue;
		}
		if (length + name + 1 >= PATH_MAX)
			return -1;
		path[length++] = '/';
		*(char *)mempcpy(path + length, next, name) = '\0';
		length += name;
		next += name;

		ssize_t target =
			REAL(readlinkat)(AT_FDCWD, path, pending, (size_t)(next - pending));
		if (target <= 0)
			continue;
		if (++links > LINKS_MAX || target == next - pending)
			return -1;
		next = memmove(next - target, pending, (size_t)target);
		length = *next == '/' ? 0 : parent;
	}
	path[length] = '\0';
	return (ssize_t)length;
}

static ssize_t find_directory(struct sets_spot *spot, int at, const char *path, size_t size)
{
	size_t hash = (size_t)at;
	ssize_t length = -1;

	for (size_t i = size > 16 ? size - 16 : 0; i < size; i++)
		hash = hash * 31 + (unsigned char)path[i];
	struct memo *memo = &memos[hash % MEMOS];
	uint64_t era = era_of(at);
	bool mine = !atomic_flag_test_and_set_explicit(&memo->busy, memory_order_acquire);

	if (mine && memo->era == era && memo->at == at && memo->spelt == size &&
	    !memcmp(memo->texts, path, size)) {
		memcpy(spot->path, memo->texts + size, memo->real);
		length = (ssize_t)memo->real;
	} else if ((length = *path == '/' ? 0 : base_path(spot, at)) >= 0) {
		length = walk(spot->path, (size_t)length, path, size);
		/* What a link in /proc or /dev leads to changes with each open. */
		if (mine && length >= 0 && !spot->moved && size + (size_t)length <= MEMO_TEXT &&
		    !memmem(path, size, "/fd/", 4)) {
			memcpy(mempcpy(memo->texts, path, size), spot->path, (size_t)length);
			memo->at = at;
			memo->era = era;
			memo->spelt = size;
			memo->real = (size_t)length;
		}
	}
	if (mine)
		atomic_flag_clear_explicit(&memo->busy, memory_order_release);
	return length;
}

static bool may_be_covered(char *path)
{
	const size_t skipped = strlen(LOCAL_ROOT) - 1;

	if (!strncmp(path, LOCAL_ROOT, skipped + 1))
		memmove(path, path + skipped, strlen(path + skipped) + 1);
	if (!*path)
		stpcpy(path, "/");
	return sets_registry_may_cover(sets_watches, path);
}

/* /dev/stdin and the like lead to the file that a stand-in is for. */
static bool names_a_stand_in(struct sets_spot *spot, const char *path)
{
	struct stat st;

	return (sets_holding & WATCHED_KIND) &&
	       (!strncmp(path, "/proc/", 6) || !strncmp(path, "/dev/", 5)) &&
	       !REAL(fstatat)(AT_FDCWD, path, &st, 0) &&
	       sets_kind_of(st.st_mode, st.st_nlink) == SETS_KIND_WATCHED &&
	       !sets_watch_path_of(&st, spot->path);
}

static bool locate(struct sets_spot *spot, int at, const char *path, unsigned how)
{
	size_t size = strlen(path);

	if (size >= PATH_MAX - 1 || (!size && !(how & ROUTE_EMPTY)))
		return false;
	if (names_a_stand_in(spot, path))
		return spot->moved = true;

	const char *slash = memrchr(path, '/', size), *name = slash ? slash + 1 : path;
	size_t start =
		strspn(name, ".") <= 2 && !name[strspn(name, ".")] ? size : (size_t)(name - path);
	ssize_t length = find_directory(spot, *path == '/' ? AT_FDCWD : at, path, start);
	if (length < 0 || (size_t)length + 1 + size - start >= PATH_MAX)
		return false;
	char *end = spot->path + length, byte;
	*end = '\0';
	if (start == size)
		return may_be_covered(spot->path);
	*end = '/';
	memcpy(end + 1, name, size - start + 1);
	if ((how & ROUTE_NOFOLLOW) || spot->moved || REAL(readlinkat)(at, path, &byte, 1) < 0)
		return may_be_covered(spot->path);

	/* A link that leads out of a watched place is watched under its own name. */
	return (walk(spot->path, (size_t)length, name, size - start) >= 0 &&
		may_be_covered(spot->path)) ||
	       locate(spot, at, path, how | ROUTE_NOFOLLOW);
}

bool sets_watch_locate(struct sets_spot *spot, int at, const char *path, unsigned how)
{
	int error = errno;

	spot->moved = false;
	*spot->path = '\0';
	bool covered = path && locate(spot, at, path, how);
	errno = error;
	return covered;
}

bool sets_watch_may_cover(int at, const char *path)
{
	struct sets_spot spot;

	return sets_watch_locate(&spot, at, path, 0) || spot.moved;
}
