/* Plain local files, with as few system calls as will do. */
#include "config.h"

#include "set/set.h"

#include "layer/space.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <unistd.h>

#define SHARED_DIRS_MAX 128
#define READ_SIZE 32768
#define BIG_FILE (8 << 20)
#define LUSTRE_SUPER_MAGIC 0x0bd00bd0

/* grep walks a directory this large in the order of its inodes, so many entries at a time. */
#define INODE_ORDER_ABOVE 10000
#define INODE_ORDER_BATCH 100000

/* A directory that lasts as long as members found in it or below it. */
struct sets_folder {
	atomic_size_t references;
	struct sets_folder *up;
	int fd; /* or -1, when too many are open */
	dev_t dev;
	ino_t ino;
};

/* A directory's entries, as getdents64() packs them. */
struct listing {
	struct sets_buf bytes;
	const struct dirent64 **entries;
	size_t count;
};

/* Where the kernel is to look for a name. */
struct place {
	int dir;
	const char *path;
	bool opened;
};

static void leave(const struct place *place)
{
	int error = errno;

	if (place->opened)
		close(place->dir);
	errno = error;
}

/* A walk can go deeper than PATH_MAX, so such a path is followed a stretch at a time. */
static struct place place_of_path(const char *path, bool walked)
{
	struct place place = {AT_FDCWD, *path ? path : ".", false};
	const char *slash;

	while (walked && strlen(place.path) >= PATH_MAX &&
	       (slash = memrchr(place.path, '/', PATH_MAX - 1))) {
		char stretch[PATH_MAX];

		snprintf(stretch, sizeof(stretch), "%.*s", (int)(slash + 1 - place.path),
			 place.path);
		int dir = openat(place.dir, stretch, O_PATH | O_DIRECTORY | O_CLOEXEC);
		if (dir < 0)
			break;
		leave(&place);
		place = (struct place){dir, slash + 1, true};
	}
	return place;
}

static struct place place_of(const struct sets_member *member)
{
	if (member->parent && member->parent->fd >= 0)
		return (struct place){member->parent->fd, member->text + member->base, false};
	return place_of_path(member->text, !(member->traits & SETS_IS_NAMED));
}

static int open_place(struct place place, int flags)
{
	int fd = openat(place.dir, place.path, flags | O_RDONLY | O_CLOEXEC | O_NOCTTY);

	leave(&place);
	return fd;
}

int sets_direct_open(const struct sets_member *member, int flags)
{
	return open_place(place_of(member), flags);
}

int sets_direct_stat(const struct sets_member *member, bool follow, struct stat *st)
{
	if (member->traits & SETS_IS_STDIN)
		return fstat(STDIN_FILENO, st);

	struct place place = place_of(member);
	int result = fstatat(place.dir, place.path, st, follow ? 0 : AT_SYMLINK_NOFOLLOW);
	leave(&place);
	return result;
}

ssize_t sets_direct_readlink(const struct sets_member *member, char *text, size_t size)
{
	struct place place = place_of(member);
	ssize_t length = readlinkat(place.dir, place.path, text, size);

	leave(&place);
	return length;
}

bool sets_direct_gives_way(const struct sets_set *set, int error)
{
	return !(set->options.flags & SETS_PLAIN) && (error == ENOENT || error == ENOTDIR);
}

static uint32_t file_system_of(int fd)
{
	struct statfs fs;

	return fstatfs(fd, &fs) ? 0 : (uint32_t)fs.f_type;
}

void sets_direct_notice(struct sets_set *set, int fd, const struct stat *st)
{
	static const uint32_t slow[] = {AFS_FS_MAGIC,	    CEPH_SUPER_MAGIC, CIFS_SUPER_MAGIC,
					FUSE_SUPER_MAGIC,   NFS_SUPER_MAGIC,  SMB2_SUPER_MAGIC,
					LUSTRE_SUPER_MAGIC, V9FS_MAGIC};

	/* A file system on a block device is none of these. */
	if (major(st->st_dev) || set->slow || set->device == st->st_dev)
		return;
	uint32_t type = file_system_of(fd);
	for (size_t i = 0; i < SETS_COUNT(slow); i++)
		if (type == slow[i])
			set->slow = true;
	set->device = st->st_dev;
}

bool sets_direct_seeks(struct sets_member *member)
{
	char path[PATH_MAX], device[PATH_MAX], flag = '0';
	struct stat st;

	if (!member->cold || fstat(sets_content_fd(member), &st) || st.st_size < BIG_FILE)
		return false;
	snprintf(path, sizeof(path), "/sys/dev/block/%u:%u", major(st.st_dev), minor(st.st_dev));
	/* A virtual disk says that it rotates, whatever is behind it. */
	if (!realpath(path, device) || strstr(device, "/virtio") || strstr(device, "/vbd-"))
		return false;

	int dir = open(device, O_PATH | O_CLOEXEC);
	int fd = openat(dir,
			faccessat(dir, "partition", F_OK, 0) ? "queue/rotational"
							     : "../queue/rotational",
			O_RDONLY | O_CLOEXEC);
	bool rotates = fd >= 0 && read(fd, &flag, 1) == 1 && flag == '1';
	if (fd >= 0)
		close(fd);
	if (dir >= 0)
		close(dir);
	return rotates;
}

static void release_dir(struct sets_set *set, struct sets_folder *dir)
{
	while (dir && !--dir->references) {
		struct sets_folder *up = dir->up;

		if (dir->fd >= 0) {
			close(dir->fd);
			set->shared_dirs--;
		}
		free(dir);
		dir = up;
	}
}

static struct sets_folder *hold_dir(struct sets_folder *dir)
{
	if (dir)
		dir->references++;
	return dir;
}

void sets_direct_detach(struct sets_member *member)
{
	release_dir(member->set, member->parent);
	member->parent = NULL;
}

static bool is_dots(const char *name)
{
	return name[0] == '.' && (!name[1] || (name[1] == '.' && !name[2]));
}

/* Returns an errno or 0. After a failure it has the entries that came before. */
static int read_listing(int fd, struct listing *listing)
{
	const size_t least = offsetof(struct dirent64, d_name) + 2;
	ssize_t got = 1;

	*listing = (struct listing){0};
	while (got > 0) {
		char *room = sets_buf_room(&listing->bytes, READ_SIZE / 2);

		got = room ? getdents64(fd, room,
					listing->bytes.capacity - listing->bytes.length - 1)
			   : -1;
		listing->bytes.length += got > 0 ? (size_t)got : 0;
	}
	/* A directory that was removed while it was open is empty. */
	int error = got && errno != ENOENT ? errno : 0;
	listing->entries = calloc(listing->bytes.length / least + 1, sizeof(const void *));
	for (size_t at = 0; listing->entries && at < listing->bytes.length;) {
		const struct dirent64 *entry = (const void *)(listing->bytes.data + at);

		if (!is_dots(entry->d_name))
			listing->entries[listing->count++] = entry;
		at += entry->d_reclen;
	}
	return listing->entries ? error : ENOMEM;
}

static int end_listing(struct listing *listing, int error)
{
	sets_buf_free(&listing->bytes);
	free(listing->entries);
	errno = error;
	return error ? -1 : 0;
}

static int compare_inodes(const void *left, const void *right)
{
	const struct dirent64 *const *a = left, *const *b = right;

	return (*a)->d_ino < (*b)->d_ino ? -1 : (*a)->d_ino > (*b)->d_ino;
}

static void sort_as_grep(int fd, struct listing *listing)
{
	uint32_t type = listing->count > INODE_ORDER_ABOVE ? file_system_of(fd) : TMPFS_MAGIC;

	if (type == TMPFS_MAGIC || type == NFS_SUPER_MAGIC || type == CIFS_SUPER_MAGIC)
		return;
	for (size_t at = 0; at + INODE_ORDER_ABOVE < listing->count; at += INODE_ORDER_BATCH) {
		size_t left = listing->count - at;

		qsort(listing->entries + at, left < INODE_ORDER_BATCH ? left : INODE_ORDER_BATCH,
		      sizeof(const void *), compare_inodes);
	}
}

/* 0 if it has vanished, or cannot be told. */
static uint32_t type_of(int fd, const struct dirent64 *entry)
{
	struct stat st;

	/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): `count` entries are filled */
	if (entry->d_type != DT_UNKNOWN)
		return DTTOIF(entry->d_type);
	return fstatat(fd, entry->d_name, &st, AT_SYMLINK_NOFOLLOW) ? 0 : st.st_mode & S_IFMT;
}

/* Returns an errno or 0. A walk's directory knows those above it, and so whether it is one. */
static int identify(struct sets_member *directory, int fd, struct sets_folder *dir)
{
	struct stat st;

	if (fstat(fd, &st))
		return errno;
	sets_direct_notice(directory->set, fd, &st);
	dir->dev = st.st_dev;
	dir->ino = st.st_ino;
	dir->up = hold_dir(directory->parent);
	for (const struct sets_folder *up = dir->up; up; up = up->up)
		if (up->dev == st.st_dev && up->ino == st.st_ino)
			directory->traits |= SETS_IS_LOOP;
	return directory->traits & SETS_IS_LOOP ? ELOOP : 0;
}

int sets_direct_list(struct sets_member *directory, bool walking, sets_member_fn *each, void *arg,
		     int *result)
{
	struct sets_set *set = directory->set;
	struct listing listing = {0};
	int fd = sets_direct_open(directory, O_DIRECTORY);

	if (fd < 0)
		return -1;
	struct sets_folder *dir = malloc(sizeof(*dir));
	if (!dir) {
		close(fd);
		return end_listing(&listing, ENOMEM);
	}
	bool shared = set->shared_dirs < SHARED_DIRS_MAX;
	set->shared_dirs += shared;
	*dir = (struct sets_folder){.references = 1, .fd = shared ? fd : -1};
	int error = walking ? identify(directory, fd, dir) : 0;
	if (!error)
		error = read_listing(fd, &listing);
	if (walking)
		sort_as_grep(fd, &listing);
	for (size_t i = 0; !*result && i < listing.count; i++) {
		struct sets_member *entry =
			sets_member_below(directory, listing.entries[i]->d_name);

		if (!entry) {
			error = ENOMEM;
			break;
		}
		entry->parent = hold_dir(dir);
		entry->type = type_of(fd, listing.entries[i]);
		*result = each(entry, arg);
		sets_release(entry);
	}
	if (!shared)
		close(fd);
	release_dir(set, dir);
	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): its last entry frees it */
	return end_listing(&listing, error);
}

/* The same files as a store whose paths are names, for wildcards. */

static int miss(struct sets_store *store, struct sets_call *call, int error)
{
	return sets_fail_errno(call, sets_direct_gives_way((struct sets_set *)store, error)
					     ? SETS_EDAEMON
					     : error);
}

static int store_stat(struct sets_store *store, struct sets_call *call, const char *path,
		      unsigned flags, struct sets_stat *st)
{
	struct stat system;

	if (fstatat(AT_FDCWD, path, &system, flags & SETS_STAT_FOLLOW ? 0 : AT_SYMLINK_NOFOLLOW))
		return miss(store, call, errno);
	sets_stat_from_system(st, &system);
	return 0;
}

static int store_list(struct sets_store *store, struct sets_call *call, const char *path,
		      const char *prefix, unsigned flags, sets_entry_fn *each, void *arg)
{
	int fd = open_place(place_of_path(path, false), O_DIRECTORY), result = 0;
	struct listing listing;
	struct stat system;
	struct sets_stat st;

	(void)prefix;
	(void)flags;
	if (fd < 0)
		return miss(store, call, errno);
	if (!fstat(fd, &system))
		sets_direct_notice((struct sets_set *)store, fd, &system);
	int error = read_listing(fd, &listing);
	sets_stat_init(&st, S_IFREG);
	st.partial = true;
	for (size_t i = 0; !result && i < listing.count; i++) {
		st.mode = type_of(fd, listing.entries[i]);
		result = each(call, listing.entries[i]->d_name, &st, arg);
	}
	close(fd);
	return end_listing(&listing, error) && !result ? sets_fail_errno(call, error) : result;
}

/* A query asks only for a database that the kernel does not know. */
static int store_open(struct sets_store *store, struct sets_call *call, const char *path,
		      unsigned flags, struct sets_file **file)
{
	(void)path;
	(void)flags;
	(void)file;
	return miss(store, call, ENOENT);
}

void sets_direct_init(struct sets_set *set)
{
	static const struct sets_store_ops ops = {
		.stat = store_stat, .list = store_list, .open = store_open};

	set->direct.ops = &ops;
}
