/*
 * The roster: a file with a slot for each copy that is being written. If the daemon dies, its
 * copies live on in their writers' descriptors, and the next one finds them there and carries on.
 * It only has to outlast a process, so it is in this machine's byte order and is never synced.
 */
#include "config.h"

#include "daemon/write/kept.h"

#include "base/io.h"
#include "base/settings.h"
#include "store/local.h"

#include <glob.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FILE_NAME "/" SETS_ROSTER_FILE
#define FORMAT 1
#define LINK_START "/memfd:" SETS_COPY_LABEL
#define LINK_END " (deleted)"

/* The copy's flags that a slot holds, a bit each. */
static const size_t flags[] = {
	offsetof(struct sets_copy, exists),    offsetof(struct sets_copy, appended),
	offsetof(struct sets_copy, rewritten), offsetof(struct sets_copy, sparse),
	offsetof(struct sets_copy, unguarded), offsetof(struct sets_copy, temporary),
	offsetof(struct sets_copy, stranded),  offsetof(struct sets_copy, adrift),
	offsetof(struct sets_copy, spoilt),
};

struct slot {
	uint32_t format; /* 0 if the slot is free */
	uint32_t flags, mode;
	bool named;
	bool spilt; /* some of it died with the daemon */
	struct sets_identity identity;
	uint64_t ino;
	int64_t size; /* of the stored version */
	int64_t sending;
	int64_t intact; /* holes below this offset stand for it; later ones are zeros */
	char version[SETS_VERSION_MAX];
	char run[SETS_RUN_MAX];
	char name[SETS_NAME_MAX]; /* "" if it is secret: the memfd's label then has it */
};

static char roster_path[PATH_MAX + sizeof(FILE_NAME)];
static int roster = -1;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct sets_extents used;

static int take_slot(void)
{
	struct sets_call call;
	int64_t end = INT_MAX;

	pthread_mutex_lock(&lock);
	int slot = sets_extents_has(&used, 0, &end) ? (int)end : 0;
	if (sets_extents_set(&used, &call, slot, slot + 1, true))
		slot = -1;
	pthread_mutex_unlock(&lock);
	return slot;
}

static void free_slot(int slot)
{
	struct sets_call call;

	sets_pwrite_all(roster, &(uint32_t){0}, sizeof(uint32_t),
			slot * (int64_t)sizeof(struct slot));
	pthread_mutex_lock(&lock);
	sets_extents_set(&used, &call, slot, slot + 1, false);
	pthread_mutex_unlock(&lock);
}

void sets_roster_update(struct sets_copy *copy)
{
	const struct sets_place *place = sets_copy_place(copy);
	struct slot slot;

	if (!copy->writing) {
		if (copy->slot >= 0)
			free_slot(copy->slot);
		copy->slot = -1;
		return;
	}
	if (copy->slot < 0 && (copy->slot = take_slot()) < 0)
		return;
	const struct sets_extent *last =
		copy->absent.count ? &copy->absent.at[copy->absent.count - 1] : NULL;
	memset(&slot, 0, offsetof(struct slot, name));
	slot.format = FORMAT;
	for (size_t i = 0; i < SETS_COUNT(flags); i++)
		slot.flags |= *(bool *)((char *)copy + flags[i]) << i;
	slot.named = copy->named;
	slot.spilt = copy->spill;
	slot.sending = copy->sending;
	slot.mode = copy->mode;
	slot.identity = copy->identity;
	slot.ino = copy->ino;
	slot.size = copy->stored.size;
	slot.intact = last ? last->offset + last->length : 0;
	memcpy(slot.version, copy->stored.version, sizeof(slot.version));
	memcpy(slot.run, copy->run, sizeof(slot.run));
	snprintf(slot.name, sizeof(slot.name), "%s", place->store->secret ? "" : place->name);
	sets_pwrite_all(roster, &slot, offsetof(struct slot, name) + strlen(slot.name) + 1,
			copy->slot * (int64_t)sizeof(slot));
}

/* Adoption */

/* Open a copy's memfd through any process that still has it, and get the name in its label. */
static int find_descriptor(const glob_t *descriptors, struct slot *slot)
{
	char link[PATH_MAX];
	struct stat st;

	for (size_t i = 0; i < descriptors->gl_pathc; i++) {
		const char *path = descriptors->gl_pathv[i];
		ssize_t length = readlink(path, link, sizeof(link) - 1) - (ssize_t)strlen(LINK_END);
		if (length < (ssize_t)strlen(LINK_START) ||
		    strncmp(link, LINK_START, strlen(LINK_START)) || stat(path, &st) ||
		    st.st_dev != slot->identity.dev || st.st_ino != slot->identity.ino)
			continue;
		link[length] = '\0';
		if (!*slot->name)
			snprintf(slot->name, sizeof(slot->name), "%s", link + strlen(LINK_START));
		chmod(path, st.st_mode | S_IRUSR);
		int fd = open(path, O_RDONLY | O_CLOEXEC);
		if (fd >= 0 && !fstat(fd, &st) && st.st_ino == slot->identity.ino)
			return fd;
		if (fd >= 0)
			close(fd);
	}
	return -1;
}

static int find_holes(struct sets_copy *copy, struct sets_call *call, int64_t end)
{
	for (int64_t at = 0, data; (at = lseek(copy->fd, at, SEEK_HOLE)) >= 0 && at < end;
	     at = data) {
		data = lseek(copy->fd, at, SEEK_DATA);
		data = data < 0 ? end : sets_least(data, end);
		if (sets_extents_set(&copy->absent, call, at, data, true))
			return -1;
	}
	return 0;
}

/* The last daemon died during a commit. If that went through, it is the stored version. */
static void find_outcome(struct sets_copy *copy, struct sets_call *call, int64_t sending)
{
	const struct sets_place *place = sets_copy_place(copy);
	struct sets_stat st;

	if (sets_store_stat(place->store, call, place->path, SETS_STAT_EXACT, &st)) {
		copy->appended &= call->error == ENOENT;
	} else if (!copy->adrift && (st.size == sending || st.size == copy->stored.size)) {
		copy->stored = st;
		copy->exists = true;
	} else {
		/* A conflict will keep the write, where appending might repeat it. */
		copy->appended = false;
	}
}

/* Without sums every present page counts as changed; an appender's old ones have not. */
static int resume(struct sets_copy *copy, struct sets_call *call, const struct slot *slot)
{
	int64_t size = sets_copy_size(copy), end = INT64_MAX;

	if (slot->sending != SETS_NO_SIZE)
		find_outcome(copy, call, slot->sending);
	if (copy->sparse && find_holes(copy, call, sets_least(slot->intact, sets_page_floor(size))))
		return -1;
	int64_t at = sets_extents_has(&copy->absent, 0, &end) ? end : 0;
	if (copy->rewritten || size < copy->stored.size || copy->absent.count > (at > 0))
		return 0;
	return sets_copy_sum(copy, call, at, copy->stored.size);
}

static int adopt(struct sets_call *call, const struct slot *slot, int fd)
{
	struct sets_place place;

	if (sets_space_find(sets_daemon_space(), call, slot->name, false, &place)) {
		close(fd);
		return -1;
	}
	struct sets_copy *copy = sets_copy_new(call, fd, &place);
	if (!copy) {
		sets_place_free(&place);
		return -1;
	}
	copy->out = -1;
	for (size_t i = 0; i < SETS_COUNT(flags); i++)
		*(bool *)((char *)copy + flags[i]) = slot->flags >> i & 1;
	copy->ino = slot->ino;
	memcpy(copy->run, slot->run, sizeof(copy->run));
	sets_stat_init(&copy->stored, S_IFREG);
	copy->mode = copy->stored.mode = slot->mode;
	copy->stored.size = slot->size;
	memcpy(copy->stored.version, slot->version, sizeof(slot->version));
	int result = (copy->call = sets_call_keep(call)) ? resume(copy, call, slot)
							 : sets_fail_errno(call, ENOMEM);
	if (!result && slot->named)
		result = sets_copy_add_name(copy, call, &place);
	if (!result)
		sets_copy_set_writing(copy, true);
	else
		sets_copy_forget(copy);
	sets_copy_give(copy);
	sets_place_free(&place);
	return result;
}

static void recover(struct slot *slot, const glob_t *descriptors)
{
	int fd = slot->spilt ? -1 : find_descriptor(descriptors, slot);
	struct sets_call call;

	sets_call_init(&call);
	if (fd >= 0 && *slot->name && !adopt(&call, slot, fd))
		return;
	if (fd >= 0 && !*slot->name)
		close(fd);
	sets_daemon_log("a file that was open when the last setsd ended has lost writes%s%s",
			fd < 0 ? "" : ": ", fd < 0 ? "" : strerror(call.error));
	sets_fail(&call, EIO, "setsd ended while it was open, so its last writes are lost");
	sets_failure_note(slot->identity, *slot->name ? slot->name : "a file in a vault", slot->run,
			  &call, "");
}

static void recover_all(void)
{
	int old = open(roster_path, O_RDONLY | O_CLOEXEC);
	glob_t descriptors = {0};
	struct slot slot;

	if (old < 0)
		return;
	while (sets_read_all(old, &slot, sizeof(slot)) > (ssize_t)offsetof(struct slot, name)) {
		if (slot.format != FORMAT)
			continue;
		if (!descriptors.gl_pathc)
			glob("/proc/[0-9]*/fd/*", GLOB_NOSORT, NULL, &descriptors);
		recover(&slot, &descriptors);
	}
	globfree(&descriptors);
	close(old);
}

/* The old roster stays until the new one has all that was in it. */
int sets_roster_start(struct sets_call *call)
{
	char dir[PATH_MAX], fresh[sizeof(roster_path) + sizeof(".new")];

	if (sets_private_dir(call, SETS_DIR_RUN, dir))
		return -1;
	snprintf(roster_path, sizeof(roster_path), "%s" FILE_NAME, dir);
	snprintf(fresh, sizeof(fresh), "%s.new", roster_path);
	roster = open(fresh, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, S_IRUSR | S_IWUSR);
	if (roster >= 0)
		recover_all();
	if (roster < 0 || rename(fresh, roster_path))
		return sets_fail(call, errno, "%s: %s", fresh, strerror(errno));
	return 0;
}

int sets_roster_adopt_reader(struct sets_request *request, int fd)
{
	const struct sets_place nowhere = {sets_store_local(), "", "", ""};
	char path[32], link[sizeof(LINK_START)] = "";
	struct stat raw;

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	if (readlink(path, link, sizeof(link) - 1) < 0 || strcmp(link, LINK_START) ||
	    fstat(fd, &raw) || sets_kind_of(raw.st_mode, raw.st_nlink) != SETS_KIND_COPY)
		return 0;
	if ((fd = sets_reopen(fd, O_RDONLY | O_CLOEXEC)) < 0)
		return sets_fail_errno(&request->call, errno);
	struct sets_copy *copy = sets_copy_new(&request->call, fd, &nowhere);
	if (!copy)
		return -1;
	raw.st_mode = S_IFREG | S_IRUSR;
	sets_copies_lock();
	sets_stat_from_system(&copy->stored, &raw);
	copy->ino = sets_inode_invent();
	sets_copies_unlock();
	sets_copy_give(copy);
	return 1;
}

/* A pulse that has stopped makes the next write start a daemon. */
void sets_roster_stop(void)
{
	size_t cursor = 0;

	sets_copies_lock();
	for (const struct sets_copy *copy; (copy = sets_copy_next(&cursor));)
		futimens(copy->fd, (struct timespec[]){{0}, {0, UTIME_OMIT}});
	sets_copies_unlock();
	if (!sets_copies_writing())
		unlink(roster_path);
}
