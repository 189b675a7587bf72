/* The registry of watches, and the lane's signals. Calls that the shim wraps are made raw. */
#include "config.h"

#include "wire/watch.h"

#include "wire/frame.h"
#include "wire/places.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <linux/futex.h>
#include <sched.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define REGISTRY_NAME "watches-1" /* with the version of its layout and of the messages */
#define REGISTRY_PATH_MAX 1024	  /* the first open may be on a signal handler's stack */
#define WILDCARDS "*?[\\"
#define SPINS 200
#define HASH_START 2166136261U

int sets_registry_open(bool create)
{
	const off_t size = sizeof(struct sets_watch_registry);
	char path[REGISTRY_PATH_MAX];
	struct stat st;

	if (sets_dir_path(NULL, SETS_DIR_RUN, REGISTRY_NAME, path, sizeof(path)))
		return -1;
	int fd = (int)syscall(SYS_openat, AT_FDCWD, path,
			      O_RDWR | O_NOFOLLOW | O_CLOEXEC | (create ? O_CREAT : 0), 0600);
	if (fd < 0)
		return -1;
	errno = EPERM;
	/* A full disk must not turn into SIGBUS in those who map it. */
	if (!syscall(SYS_newfstatat, fd, "", &st, AT_EMPTY_PATH) && st.st_uid == geteuid() &&
	    (st.st_size >= size ||
	     (create &&
	      !(errno = posix_fallocate(fd, 0, offsetof(struct sets_watch_registry, slots))) &&
	      !ftruncate(fd, size))))
		return fd;
	sets_wire_close(fd);
	return -1;
}

struct sets_watch_registry *sets_registry_map(int fd)
{
	void *memory = mmap(NULL, sizeof(struct sets_watch_registry), PROT_READ | PROT_WRITE,
			    MAP_SHARED, fd, 0);

	return memory == MAP_FAILED ? NULL : memory;
}

static uint32_t hash_more(uint32_t hash, char byte)
{
	return hash * 33 + (unsigned char)byte;
}

static unsigned bit_of(uint32_t hash)
{
	return (hash * 2654435761U >> 16) % (SETS_WATCH_FILTER_WORDS * 64);
}

static void add_to_filter(uint64_t *filter, const char *pattern)
{
	size_t length = strcspn(pattern, WILDCARDS);
	uint32_t hash = HASH_START;

	if (pattern[length] || length == 1)
		while (length && pattern[--length] != '/')
			;
	for (size_t i = 0; i < length; i++)
		hash = hash_more(hash, pattern[i]);
	filter[bit_of(hash) / 64] |= UINT64_C(1) << bit_of(hash) % 64;
}

bool sets_registry_may_cover(const struct sets_watch_registry *registry, const char *path)
{
	for (uint32_t hash = HASH_START;; hash = hash_more(hash, *path++)) {
		if (*path && *path != '/')
			continue;
		if (registry->filter[bit_of(hash) / 64] >> bit_of(hash) % 64 & 1)
			return true;
		if (!*path)
			return false;
	}
}

/* A watch lives while its process holds a lock on the byte with its slot's number. */
static bool lock_slot(int fd, int command, unsigned index)
{
	struct flock range = {.l_type = F_WRLCK, .l_start = index, .l_len = 1};

	return !syscall(SYS_fcntl, fd, command, &range) &&
	       (command == F_OFD_SETLK || range.l_type == F_UNLCK);
}

static int add_slot(int fd, struct sets_watch_registry *registry,
		    const struct sets_watch_slot *added)
{
	const size_t start = offsetof(struct sets_watch_slot, patience);

	for (unsigned i = 0; i < SETS_WATCHES_MAX; i++) {
		struct sets_watch_slot *slot = &registry->slots[i];

		if (slot->token || !lock_slot(fd, F_OFD_SETLK, i))
			continue;
		memcpy((char *)slot + start, (const char *)added + start, sizeof(*slot) - start);
		slot->token = added->token;
		if (i >= registry->used)
			registry->used = i + 1;
		return 0;
	}
	errno = EUSERS;
	return -1;
}

int sets_registry_update(int fd, struct sets_watch_registry *registry,
			 const struct sets_watch_slot *added)
{
	uint64_t filter[SETS_WATCH_FILTER_WORDS] = {0};
	unsigned ops = 0, used = 0;

	if (TEMP_FAILURE_RETRY(syscall(SYS_flock, fd, LOCK_EX)))
		return -1;
	for (unsigned i = 0; i < registry->used; i++)
		if (registry->slots[i].token && lock_slot(fd, F_OFD_GETLK, i))
			registry->slots[i].token = 0;
	int result = added ? add_slot(fd, registry, added) : 0;
	for (unsigned i = 0; i < registry->used; i++) {
		const struct sets_watch_slot *slot = &registry->slots[i];

		if (!slot->token)
			continue;
		used = i + 1;
		ops |= slot->ops;
		for (const char *pattern = slot->patterns; *pattern; pattern += strlen(pattern) + 1)
			add_to_filter(filter, pattern);
	}
	for (size_t i = 0; i < SETS_WATCH_FILTER_WORDS; i++)
		registry->filter[i] = filter[i];
	registry->used = used;
	registry->moves++;
	registry->ops = ops;
	syscall(SYS_flock, fd, LOCK_UN);
	return result;
}

static bool component_matches(const char *pattern, size_t length, const char *name, size_t size)
{
	if (strcspn(pattern, WILDCARDS) >= length)
		return length == size && !memcmp(pattern, name, size);

	char wanted[length + 1], given[size + 1];
	*(char *)mempcpy(wanted, pattern, length) = '\0';
	*(char *)mempcpy(given, name, size) = '\0';
	return !fnmatch(wanted, given, FNM_PERIOD);
}

/* Only the latest ** needs to be tried further on, as with * in a string. */
static bool pattern_covers(const char *pattern, const char *path, bool above)
{
	const char *after_stars = NULL, *retry = NULL;

	for (;;) {
		pattern += *pattern == '/';
		path += *path == '/';
		size_t length = strcspn(pattern, "/"), size = strcspn(path, "/");

		if (!length)
			return true;
		if (!size)
			return above && !after_stars;
		if (length == 2 && !memcmp(pattern, "**", 2)) {
			after_stars = pattern += 2;
			retry = path;
		} else if (component_matches(pattern, length, path, size)) {
			pattern += length;
			path += size;
		} else if (after_stars && *retry != '.') {
			retry += strcspn(retry, "/");
			path = retry += *retry == '/';
			pattern = after_stars;
		} else {
			return false;
		}
	}
}

bool sets_watch_covers(const struct sets_watch_slot *slot, const char *path, bool above)
{
	for (const char *pattern = slot->patterns; *pattern; pattern += strlen(pattern) + 1)
		if (pattern_covers(pattern, path, above))
			return true;
	return false;
}

unsigned sets_watch_address(int64_t token, struct sockaddr_un *address)
{
	*address = (struct sockaddr_un){.sun_family = AF_UNIX};
	char *end = stpcpy(address->sun_path + 1, "sets-" REGISTRY_NAME "-");

	for (int shift = 60; shift >= 0; shift -= 4)
		*end++ = "0123456789abcdef"[token >> shift & 15];
	return (unsigned)(end - (char *)address);
}

pid_t sets_watch_peer(int socket)
{
	struct ucred peer;
	socklen_t length = sizeof(peer);

	return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) || peer.uid != geteuid()
		       ? -1
		       : peer.pid;
}

void sets_signal_raise(struct sets_signal *signal, unsigned count)
{
	signal->count = count;
	if (signal->sleeping)
		syscall(SYS_futex, &signal->count, FUTEX_WAKE, 1, NULL);
}

/* Yielding, since the other side may need this very processor. */
bool sets_signal_spin(const struct sets_signal *signal, unsigned old)
{
	for (int spin = 0; spin < SPINS && signal->count == old; spin++)
		sched_yield();
	return signal->count != old;
}

int sets_signal_sleep(struct sets_signal *signal, unsigned old, int64_t duration)
{
	const struct timespec time = {duration / 1000000000, duration % 1000000000};

	signal->sleeping = true;
	long result = syscall(SYS_futex, &signal->count, FUTEX_WAIT, old, duration ? &time : NULL);
	signal->sleeping = false;
	return (int)result;
}
