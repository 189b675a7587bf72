/* The cache's directory: whose it is, whether it can be trusted, and keeping it within its limit.
 */
#include "config.h"

#include "fetch/shelf.h"

#include "base/io.h"
#include "base/map.h"
#include "base/settings.h"
#include "base/value.h"
#include "fetch/pins.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#define FORMAT "1"
/* Machines that share a home directory each take a cache of their own. */
#define SHARERS_MAX 64
#define STATE_FILE "state"

/* What the last daemon left in the state file. */
struct state {
	char boot[40]; /* the kernel's boot id, or "" if everything was synced */
	int64_t total; /* or -1 if it did not live to say */
};

static pthread_mutex_t evicting = PTHREAD_MUTEX_INITIALIZER; /* before `lock` */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int dir = -1;
static int state_fd = -1;
static char root[PATH_MAX];
static struct sets_map listed;
static _Atomic int64_t limit, total, in_use;
static atomic_bool written;

void sets_digest_text(const void *bytes, size_t length, char text[SETS_DIGEST_TEXT])
{
	unsigned char digest[SHA256_DIGEST_LENGTH];

	SHA256(bytes, length, digest);
	for (size_t i = 0; i < SETS_DIGEST_TEXT - 1; i++)
		text[i] = "0123456789abcdef"[digest[i / 2] >> (i % 2 ? 0 : 4) & 15];
	text[SETS_DIGEST_TEXT - 1] = '\0';
}

struct sets_record_name sets_record_name(const char *name)
{
	struct sets_record_name record;

	memcpy(mempcpy(record.text, name, SETS_DIGEST_TEXT - 1), SETS_RECORD_SUFFIX,
	       sizeof(SETS_RECORD_SUFFIX));
	return record;
}

int sets_shelf_dir(void)
{
	return dir;
}

int64_t sets_cache_limit(void)
{
	return limit;
}

void sets_shelf_lock(void)
{
	pthread_mutex_lock(&lock);
}

void sets_shelf_unlock(void)
{
	pthread_mutex_unlock(&lock);
}

static void unlist(struct sets_entry *entry)
{
	if (!entry || !entry->listed)
		return;
	sets_map_remove(&listed, entry->name);
	entry->listed = false;
	in_use -= entry->charged;
}

int sets_shelf_list(struct sets_entry *entry)
{
	pthread_mutex_lock(&lock);
	unlist(sets_map_get(&listed, entry->name));
	entry->listed = !sets_map_put(&listed, entry->name, entry);
	pthread_mutex_unlock(&lock);
	return entry->listed ? 0 : -1;
}

void sets_shelf_unlist(struct sets_entry *entry)
{
	pthread_mutex_lock(&lock);
	unlist(entry);
	pthread_mutex_unlock(&lock);
}

void sets_shelf_charge(struct sets_entry *entry, int64_t bytes, bool counted)
{
	pthread_mutex_lock(&lock);
	if (entry->listed) {
		in_use += bytes - entry->charged;
		total += counted ? 0 : bytes - entry->charged;
	}
	entry->charged = bytes;
	written |= !counted;
	pthread_mutex_unlock(&lock);
}

/* The record goes first, so that it never describes another version's bytes. */
static void unlink_entry(const char *name, int64_t bytes)
{
	unlinkat(dir, sets_record_name(name).text, 0);
	if (!unlinkat(dir, name, 0))
		total -= bytes;
}

static int64_t disk_use(const struct stat *data)
{
	return data->st_blocks * 512 + SETS_PAGE;
}

void sets_cache_remove(const char *name)
{
	struct stat data;

	pthread_mutex_lock(&lock);
	unlist(sets_map_get(&listed, name));
	if (!fstatat(dir, name, &data, 0))
		unlink_entry(name, disk_use(&data));
	else
		unlinkat(dir, sets_record_name(name).text, 0);
	pthread_mutex_unlock(&lock);
}

struct found {
	int64_t used, bytes;
	char name[SETS_DIGEST_TEXT];
};

static int compare_use(const void *one, const void *other)
{
	int64_t first = ((const struct found *)one)->used,
		second = ((const struct found *)other)->used;

	return (first > second) - (first < second);
}

/* Every entry on the disk but the pinned, as an array of struct found. It sets the total right. */
static void survey(struct sets_buf *entries)
{
	int fd = openat(dir, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	DIR *stream = fd < 0 ? NULL : fdopendir(fd);
	int64_t before = total, sum = 0;
	struct stat data, record;

	if (!stream)
		return;
	for (const struct dirent *file; (file = readdir(stream));) {
		if (strlen(file->d_name) != SETS_DIGEST_TEXT - 1 ||
		    fstatat(dir, file->d_name, &data, 0))
			continue;
		if (sets_pins_has(file->d_name))
			continue;
		struct found found = {.bytes = disk_use(&data)};
		if (!fstatat(dir, sets_record_name(file->d_name).text, &record, 0))
			found.used = record.st_ctim.tv_sec * SETS_SECOND + record.st_ctim.tv_nsec;
		memcpy(found.name, file->d_name, SETS_DIGEST_TEXT);
		sets_buf_add(entries, &found, sizeof(found));
		sum += found.bytes;
	}
	total += sum + (fstat(fd, &data) ? 0 : disk_use(&data)) - before;
	closedir(stream);
}

/* The least recently used first. */
static void evict_to(int64_t target, bool open_too)
{
	struct sets_buf entries = {0};

	survey(&entries);
	struct found *found = (struct found *)entries.data;
	size_t count = entries.length / sizeof(*found);
	if (count)
		qsort(found, count, sizeof(*found), compare_use);
	for (size_t i = 0; i < count && total > target; i++) {
		pthread_mutex_lock(&lock);
		if (open_too)
			unlist(sets_map_get(&listed, found[i].name));
		if (!sets_map_get(&listed, found[i].name))
			unlink_entry(found[i].name, found[i].bytes);
		pthread_mutex_unlock(&lock);
	}
	sets_buf_free(&entries);
}

/* A survey reads the whole directory, so one is made only when it can free a good share. */
static bool is_worth_evicting(void)
{
	return total > limit && (total - in_use > total / 8 || !in_use);
}

bool sets_shelf_make_room(bool full)
{
	if (full || is_worth_evicting()) {
		pthread_mutex_lock(&evicting);
		if (full || is_worth_evicting())
			evict_to(full ? total / 2 : limit - limit / 5, false);
		pthread_mutex_unlock(&evicting);
	}
	return total > limit;
}

static void write_state(const struct state *state)
{
	sets_pwrite_all(state_fd, state, sizeof(*state), 0);
}

/*
 * Nothing is synced as it is cached. That is safe when the daemon is killed, but after a power cut
 * a record may claim bytes that never reached the disk. So a cache that was in use when the machine
 * last went down is emptied.
 */
static void recover(void)
{
	struct state last = {.boot = "?"}, now = {.boot = "", .total = -1};
	int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);

	if (fd < 0 || sets_read_all(fd, now.boot, sizeof(now.boot) - 1) <= 0)
		snprintf(now.boot, sizeof(now.boot), "%lld", (long long)sets_wall());
	if (fd >= 0)
		close(fd);
	sets_pread_all(state_fd, &last, sizeof(last), 0);
	bool same_boot = !memcmp(last.boot, now.boot, sizeof(now.boot));

	total = last.total;
	if (*last.boot && !same_boot)
		evict_to(-1, true);
	else if (last.total < 0)
		evict_to(INT64_MAX, false);
	written = same_boot;
	write_state(&now);
	/* A state file that is new, and then lost, says "?" again. */
	if (!*last.boot)
		fdatasync(state_fd);
}

static int claim(struct sets_call *call)
{
	struct sets_call own = {0};

	if (sets_private_dir(&own, SETS_DIR_CACHE, root))
		return sets_fail_as(call, &own);
	for (int sharer = 0; sharer < SHARERS_MAX; sharer++) {
		char *path = sets_format("%s/files-" FORMAT ".%d", root, sharer);
		int fd = path && !sets_make_dirs(path, 0700)
				 ? open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)
				 : -1;

		free(path);
		state_fd = fd < 0 ? -1 : openat(fd, STATE_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
		if (state_fd >= 0 && !flock(state_fd, LOCK_EX | LOCK_NB)) {
			/* A descriptor that others may be using is replaced, never closed. */
			if (dir >= 0 && dup3(fd, dir, O_CLOEXEC) >= 0)
				close(fd);
			else
				dir = fd;
			sets_pins_load(dir);
			recover();
			return 0;
		}
		int error = errno;
		if (fd >= 0)
			close(fd);
		if (state_fd >= 0)
			close(state_fd);
		state_fd = -1;
		errno = error;
		if (error != EWOULDBLOCK)
			break;
	}
	return sets_fail(call, EIO, "cannot use the cache in %s: %s", root, strerror(errno));
}

int sets_cache_start(struct sets_call *call, int64_t new_limit)
{
	static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;
	struct stat st;
	int result = 0;

	pthread_mutex_lock(&starting);
	bool shrinks = new_limit < limit;
	limit = new_limit;
	/* Users delete caches, and may do so while the daemon runs. */
	if (state_fd < 0 || fstat(state_fd, &st) || !st.st_nlink) {
		pthread_mutex_lock(&lock);
		for (size_t cursor = 0; listed.count; cursor = 0)
			unlist(sets_map_next(&listed, &cursor));
		pthread_mutex_unlock(&lock);
		if (state_fd >= 0)
			close(state_fd);
		state_fd = -1;
		pthread_mutex_lock(&evicting);
		result = claim(call);
		pthread_mutex_unlock(&evicting);
		shrinks = true;
	}
	pthread_mutex_unlock(&starting);
	if (!result && shrinks)
		sets_shelf_make_room(false);
	return result;
}

static int remove_file(const char *path, const struct stat *st, int kind, struct FTW *at)
{
	(void)st;
	(void)kind;
	return at->level ? remove(path) && errno != ENOENT : 0;
}

int sets_cache_clear(struct sets_call *call)
{
	/* What the archive layer keeps, in this process and in the tools. */
	char *indexes = sets_path_join(root, "index");

	pthread_mutex_lock(&evicting);
	evict_to(-1, true);
	pthread_mutex_unlock(&evicting);
	int result =
		indexes && (!nftw(indexes, remove_file, 8, FTW_DEPTH | FTW_PHYS) || errno == ENOENT)
			? 0
			: sets_fail(call, errno, "cannot empty %s: %s", root, strerror(errno));
	free(indexes);
	return result;
}

void sets_cache_recount(void)
{
	pthread_mutex_lock(&evicting);
	evict_to(limit, false);
	pthread_mutex_unlock(&evicting);
}

void sets_cache_status(struct sets_buf *text)
{
	char used[SETS_SIZE_TEXT], most[SETS_SIZE_TEXT];

	sets_buf_printf(text, "cache: %s of %s, in %s\n", sets_size_text(total, used),
			sets_size_text(limit, most), root);
}

void sets_cache_stop(bool sync)
{
	struct state state;

	/* Both stay locked, so that nothing is cached after the total is written. */
	pthread_mutex_lock(&evicting);
	pthread_mutex_lock(&lock);
	if (state_fd < 0 || sets_pread_all(state_fd, &state, sizeof(state), 0) != sizeof(state))
		return;
	state.total = total;
	if (!written || (sync && !syncfs(state_fd)))
		memset(state.boot, 0, sizeof(state.boot));
	write_state(&state);
	close(state_fd);
}
