/*
 * The directories, copies and stand-ins that programs hold. inotify says when the last descriptor
 * of one is closed. Each also has a label, in its own name, from which the next daemon can tell
 * what it was. Only memory ever holds a label.
 */
#include "config.h"

#include "daemon/guest/guest.h"

#include "base/io.h"
#include "base/map.h"
#include "base/settings.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/statfs.h>
#include <unistd.h>

#define MEMORY_DIR "/dev/shm"
#define TOP_NAME "/sets.XXXXXX"
#define MEMFD_PREFIX "/memfd:"
#define LABEL_TAG "sets1"
#define LABEL_MAX 1900 /* in hexadecimal, it must fit in a path */
#define DEPTH_MAX 32
#define UNWATCHED_LIFE (600 * SETS_SECOND)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct sets_map by_identity, by_watch;
static int events = -1;
static char parent[PATH_MAX];
static bool in_memory;

int sets_given_start(struct sets_call *call)
{
	struct statfs system;

	events = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
	strcpy(parent, MEMORY_DIR); /* NOLINT(clang-analyzer-security.insecureAPI.strcpy) */
	if (access(parent, W_OK) && sets_private_dir(call, SETS_DIR_RUN, parent))
		return -1;
	in_memory = !statfs(parent, &system) && system.f_type == TMPFS_MAGIC;
	return 0;
}

uint64_t sets_version_hash(const char *version)
{
	return *version ? sets_hash(version, strlen(version)) | 1 : 0;
}

static void spell_identity(char key[40], dev_t dev, ino_t ino)
{
	snprintf(key, 40, "%jx:%jx", (uintmax_t)dev, (uintmax_t)ino);
}

static void destroy(void *arg)
{
	struct sets_given *given = arg;

	sets_file_close(given->file);
	if (given->whole >= 0)
		close(given->whole);
	sets_listing_free(&given->listing);
	free(given->name);
	free(given);
}

struct sets_given *sets_given_hold(struct sets_given *given)
{
	pthread_mutex_lock(&lock);
	given->references++;
	pthread_mutex_unlock(&lock);
	return given;
}

void sets_given_release(struct sets_given *given)
{
	if (!given)
		return;
	pthread_mutex_lock(&lock);
	bool last = !--given->references;
	pthread_mutex_unlock(&lock);
	if (last)
		destroy(given);
}

/* With the lock held. Returns it, for the caller to release. */
static struct sets_given *unlist(struct sets_given *given)
{
	if (given) {
		sets_map_remove(&by_identity, given->key);
		if (*given->watch_key)
			sets_map_remove(&by_watch, given->watch_key);
	}
	return given;
}

static void forget_closed(void)
{
	struct inotify_event closed[64];
	char key[12];

	for (ssize_t length; (length = read(events, closed, sizeof(closed))) > 0;) {
		for (size_t i = 0; i < (size_t)length / sizeof(*closed); i++) {
			snprintf(key, sizeof(key), "%d", closed[i].wd);
			pthread_mutex_lock(&lock);
			struct sets_given *given = unlist(sets_map_get(&by_watch, key));
			pthread_mutex_unlock(&lock);
			sets_given_release(given);
		}
	}
}

bool sets_given_sweep(void)
{
	struct sets_given *given, *stale[256];
	size_t cursor = 0, count = 0;
	bool needed = false;

	forget_closed();
	pthread_mutex_lock(&lock);
	while ((given = sets_map_next(&by_identity, &cursor))) {
		bool watched = *given->watch_key;

		needed = needed || (given->only_here && watched);
		if (!watched && sets_now() - given->used > UNWATCHED_LIFE &&
		    count < SETS_COUNT(stale))
			stale[count++] = given;
	}
	for (size_t i = 0; i < count; i++)
		unlist(stale[i]);
	pthread_mutex_unlock(&lock);
	while (count)
		sets_given_release(stale[--count]);
	return needed;
}

void sets_given_stop(void)
{
	sets_map_free(&by_watch, NULL);
	sets_map_free(&by_identity, destroy);
}

/* It takes `given`. Where inotify has no room, the entry expires, and may be adopted again. */
static int enlist(struct sets_call *call, int fd, struct sets_given *given)
{
	char path[32];
	struct stat raw;

	forget_closed();
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	int watch = inotify_add_watch(events, path, IN_DELETE_SELF);
	if (watch >= 0)
		snprintf(given->watch_key, sizeof(given->watch_key), "%d", watch);
	fstat(fd, &raw);
	spell_identity(given->key, raw.st_dev, raw.st_ino);
	given->references = 1;
	given->used = sets_now();

	pthread_mutex_lock(&lock);
	struct sets_given *replaced = unlist(sets_map_get(&by_identity, given->key));
	bool failed = sets_map_put(&by_identity, given->key, given) ||
		      (watch >= 0 && sets_map_put(&by_watch, given->watch_key, given));
	if (failed)
		unlist(given);
	pthread_mutex_unlock(&lock);
	sets_given_release(replaced);
	if (failed)
		destroy(given);
	return failed ? sets_fail_errno(call, ENOMEM) : 0;
}

static struct sets_given *new_given(struct sets_call *call, enum sets_kind kind, const char *name)
{
	struct sets_given *given = calloc(1, sizeof(*given));

	if (!given || (*name && !(given->name = strdup(name)))) {
		free(given);
		sets_fail_errno(call, ENOMEM);
		return NULL;
	}
	given->kind = kind;
	given->whole = -1;
	pthread_mutex_init(&given->lock, NULL);
	pthread_rwlock_init(&given->reading, NULL);
	return given;
}

/*
 * A program without the shim can climb out by "..", so there are as many removed parents as the
 * name has. The label is spread over their names.
 */
int sets_guest_stand_in(struct sets_call *call, enum sets_kind kind, const char *label)
{
	size_t length = in_memory ? strnlen(label, LABEL_MAX) : 0, depth = 1;
	char path[2 * PATH_MAX];
	int fd = -1;

	for (const char *at = label; *at && depth < DEPTH_MAX; at++)
		depth += *at == '/';
	size_t piece = MIN(MAX(length / depth, 1), NAME_MAX / 2);
	char *top = stpcpy(stpcpy(path, parent), TOP_NAME), *end = top;
	bool made = mkdtemp(path);
	for (size_t at = 0, level = 0; made && (at < length || level < depth); level++) {
		*end++ = '/';
		if (at == length)
			end = stpcpy(end, "-");
		for (size_t stop = MIN(at + piece, length); at < stop; at++)
			end += sprintf(end, "%02x", (unsigned char)label[at]);
		made = !mkdir(path, 0700);
	}
	if (made && !chmod(path, SETS_KIND_MODE(kind)))
		fd = open(path, O_RDONLY | O_CLOEXEC);
	int error = errno;
	for (; end && end >= top; end = strrchr(path, '/')) {
		*end = '\0';
		rmdir(path);
	}
	return fd >= 0 ? fd
		       : sets_fail(call, error == EMFILE ? error : EIO,
				   "cannot make a directory in %s: %s", parent, strerror(error));
}

static int make_copy(struct sets_call *call, const char *label, const struct sets_buf *content)
{
	int memory = memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING), fd = -1;

	if (memory >= 0 && !sets_write_all(memory, content->data, content->length) &&
	    !fchmod(memory, SETS_KIND_MODE(SETS_KIND_COPY)) &&
	    !fcntl(memory, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK))
		fd = sets_reopen(memory, O_RDONLY);
	if (fd < 0)
		sets_fail_errno(call, errno);
	if (memory >= 0)
		close(memory);
	return fd;
}

int sets_give(struct sets_call *call, struct sets_gift *gift)
{
	struct sets_given *given = new_given(call, gift->kind, gift->name);
	const struct stat *st = gift->st;
	char label[LABEL_MAX];

	if (!given) {
		sets_file_close(gift->file);
		return -1;
	}
	given->file = gift->file;
	given->st = *st;
	given->version = sets_version_hash(gift->version);

	const uint64_t facts[] = {given->version,
				  st->st_dev,
				  st->st_ino,
				  st->st_mode,
				  st->st_nlink,
				  st->st_uid,
				  st->st_gid,
				  (uint64_t)st->st_size,
				  (uint64_t)st->st_mtim.tv_sec,
				  (uint64_t)st->st_mtim.tv_nsec};
	char *end = stpcpy(label, LABEL_TAG " ");
	for (size_t i = 0; i < SETS_COUNT(facts); i++)
		end += sprintf(end, "%" PRIx64 " ", facts[i]);
	bool is_copy = gift->kind == SETS_KIND_COPY;
	bool named = !is_copy && strlen(gift->name) < (size_t)(label + sizeof(label) - end);
	if (named)
		stpcpy(end, gift->name);
	given->only_here = !is_copy && (given->file || !named || !in_memory);

	int fd = is_copy ? make_copy(call, label, &gift->content)
			 : sets_guest_stand_in(call, gift->kind, label);
	if (fd < 0) {
		destroy(given);
	} else if (enlist(call, fd, given)) {
		close(fd);
		fd = -1;
	}
	return fd;
}

/* Turn the kernel's name for a descriptor into its label, in place. */
static char *label_of(char *path)
{
	char *deleted = strrchr(path, ' '), *top = NULL, *out = path;

	if (deleted)
		*deleted = '\0';
	if (!strncmp(path, MEMFD_PREFIX, strlen(MEMFD_PREFIX)))
		return path + strlen(MEMFD_PREFIX);
	for (char *at = path; (at = strstr(at, "/sets.")); at++)
		top = at;
	for (const char *at = top ? strchr(top + 1, '/') : NULL; at && *at && at[1] != '-';) {
		at += *at == '/';
		if (!at[0] || !at[1])
			break;
		*out++ = (char)strtoul((char[]){at[0], at[1], '\0'}, NULL, 16);
		at += 2;
	}
	*out = '\0';
	return path;
}

int sets_given_adopt(struct sets_call *call, int fd)
{
	char link[32], path[PATH_MAX + 1] = "";
	uint64_t facts[10];
	struct stat raw;

	enum sets_kind kind = fstat(fd, &raw) ? 0 : sets_kind_of(raw.st_mode, raw.st_nlink);
	if (kind != SETS_KIND_DIRECTORY && kind != SETS_KIND_COPY && kind != SETS_KIND_STAND_IN)
		return 0;
	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	char *at = readlink(link, path, PATH_MAX) > 0 ? label_of(path) : path;
	if (strncmp(at, LABEL_TAG " ", sizeof(LABEL_TAG)))
		return 0;
	at += strlen(LABEL_TAG);
	for (size_t i = 0; i < SETS_COUNT(facts); i++)
		facts[i] = strtoull(at, &at, 16);

	struct sets_given *given = new_given(call, kind, at + (*at == ' '));
	if (!given)
		return -1;
	given->version = facts[0];
	given->st = (struct stat){.st_dev = facts[1],
				  .st_ino = facts[2],
				  .st_mode = (mode_t)facts[3],
				  .st_nlink = facts[4],
				  .st_uid = (uid_t)facts[5],
				  .st_gid = (gid_t)facts[6],
				  .st_size = (off_t)facts[7],
				  .st_mtim = {(time_t)facts[8], (long)facts[9]}};
	sets_guest_stat_finish(&given->st);
	return enlist(call, fd, given) ? -1 : 1;
}

struct sets_given *sets_given_find(struct sets_identity identity, struct stat *st, char **name)
{
	char key[40];

	spell_identity(key, identity.dev, identity.ino);
	/* A disk gives a closed directory's inode to the next. */
	if (!in_memory)
		forget_closed();
	pthread_mutex_lock(&lock);
	struct sets_given *given = sets_map_get(&by_identity, key);
	if (given) {
		given->references++;
		given->used = sets_now();
		*st = given->st;
		*name = given->name ? strdup(given->name) : NULL;
	}
	pthread_mutex_unlock(&lock);
	return given;
}

void sets_given_renamed(const char *from, const char *to)
{
	size_t cursor = 0, length = strlen(from);

	pthread_mutex_lock(&lock);
	for (struct sets_given *given; (given = sets_map_next(&by_identity, &cursor));) {
		char *old = given->name;

		if (old && !strncmp(old, from, length) && (!old[length] || old[length] == '/')) {
			given->name = sets_format("%s%s", to, old + length);
			given->only_here = given->kind != SETS_KIND_COPY;
			free(old);
		}
	}
	pthread_mutex_unlock(&lock);
}

void sets_given_changed(const struct stat *st)
{
	size_t cursor = 0;

	pthread_mutex_lock(&lock);
	for (struct sets_given *given; (given = sets_map_next(&by_identity, &cursor));)
		if (given->st.st_dev == st->st_dev && given->st.st_ino == st->st_ino &&
		    given->st.st_size == st->st_size)
			given->st = *st;
	pthread_mutex_unlock(&lock);
}

void sets_given_describe(struct sets_given *given, const struct stat *st)
{
	pthread_mutex_lock(&lock);
	given->st = *st;
	pthread_mutex_unlock(&lock);
}
