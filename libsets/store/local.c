/* The operations of the local store. store/local_write.h maps its files. */
#include "config.h"

#include "store/local.h"

#include "base/io.h"
#include "store/local_write.h"

#include <dirent.h>
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/xattr.h>
#include <unistd.h>

static int absolute(struct sets_call *call, const char *path, char out[PATH_MAX])
{
	return snprintf(out, PATH_MAX, "/%s", path) < PATH_MAX
		       ? 0
		       : sets_fail_errno(call, ENAMETOOLONG);
}

/* lstat, of a file that no writer has left half changed. */
static int settled_stat(struct sets_call *call, const char *full, struct stat *system)
{
	if (lstat(full, system))
		return sets_fail_errno(call, errno);
	if (!S_ISREG(system->st_mode))
		return 0;
	/* A file that cannot be recovered can still be seen and removed. */
	int again = sets_local_settle(call, AT_FDCWD, full, system->st_ino);
	if (again < 0)
		return sets_call_check(call);
	return again && lstat(full, system) ? sets_fail_errno(call, errno) : 0;
}

static int local_stat(struct sets_store *store, struct sets_call *call, const char *path,
		      unsigned flags, struct sets_stat *st)
{
	char full[PATH_MAX];
	struct stat system;

	(void)store;
	(void)flags;
	if (absolute(call, path, full) || settled_stat(call, full, &system))
		return -1;
	sets_stat_from_system(st, &system);
	return 0;
}

static void sweep(DIR *dir)
{
	for (const struct dirent *entry; (entry = readdir(dir));)
		sets_local_sweep(dirfd(dir), entry->d_name);
	rewinddir(dir);
}

static int local_list(struct sets_store *store, struct sets_call *call, const char *path,
		      const char *prefix, unsigned flags, sets_entry_fn *each, void *arg)
{
	char full[PATH_MAX];
	int result = 0;

	(void)store;
	if (absolute(call, path, full))
		return -1;
	DIR *dir = opendir(full);
	if (!dir)
		return sets_fail_errno(call, errno);
	if (flags & SETS_LIST_DETAILS)
		sweep(dir); /* before any size is given */
	while (!result) {
		struct sets_stat st;
		struct stat system;

		errno = 0;
		const struct dirent *entry = readdir(dir);
		if (!entry) {
			result = errno ? sets_fail_errno(call, errno) : 0;
			break;
		}
		const char *name = entry->d_name;
		if (!strcmp(name, ".") || !strcmp(name, "..") ||
		    sets_local_sweep(dirfd(dir), name) || strncmp(name, prefix, strlen(prefix)))
			continue;
		if (((flags & SETS_LIST_DETAILS) || entry->d_type == DT_UNKNOWN) &&
		    !fstatat(dirfd(dir), name, &system, AT_SYMLINK_NOFOLLOW)) {
			sets_stat_from_system(&st, &system);
		} else {
			sets_stat_init(&st, entry->d_type ? DTTOIF(entry->d_type) : S_IFREG);
			st.ino = entry->d_ino;
			st.partial = true;
		}
		result = each(call, name, &st, arg);
	}
	closedir(dir);
	return result;
}

static int local_readlink(struct sets_store *store, struct sets_call *call, const char *path,
			  struct sets_buf *target)
{
	char full[PATH_MAX], text[PATH_MAX];

	(void)store;
	if (absolute(call, path, full))
		return -1;
	ssize_t length = readlink(full, text, sizeof(text));
	if (length < 0)
		return sets_fail_errno(call, errno);
	sets_buf_add(target, text, (size_t)length);
	return 0;
}

struct local_file {
	struct sets_file file;
	int fd;
	struct stat opened;
};

/*
 * Whether a commit has overwritten bytes of a file that has changed since it was opened. What other
 * programs do to it shows, as it would to cat.
 */
static bool overwritten(const struct local_file *self, const struct stat *now)
{
	uint64_t before;

	if (fgetxattr(self->fd, SETS_OVERWRITTEN, &before, sizeof(before)) == sizeof(before))
		return (int64_t)le64toh(before) >= sets_local_time(self->opened.st_ctim);
	return errno == ENOTSUP && now->st_size && now->st_size <= self->opened.st_size &&
	       sets_local_time(now->st_mtim) != sets_local_time(self->opened.st_mtim);
}

static ssize_t file_read(struct sets_file *file, struct sets_call *call, void *bytes, size_t length,
			 int64_t offset)
{
	const struct local_file *self = (struct local_file *)file;
	ssize_t got = TEMP_FAILURE_RETRY(pread(self->fd, bytes, length, offset));
	struct stat now;

	if (got < 0 || fstat(self->fd, &now))
		return sets_fail_errno(call, errno);
	if (sets_local_same(&self->opened, &now) || (!now.st_size && !file->stat.size))
		return got;
	if (offset >= file->stat.size)
		return 0;
	if (!got || overwritten(self, &now))
		return sets_fail(call, ESTALE, "the file changed while it was being read");
	return MIN(got, file->stat.size - offset);
}

static int file_descriptor(struct sets_file *file, struct sets_call *call, bool wait)
{
	int fd = sets_reopen(((struct local_file *)file)->fd, O_RDONLY);

	(void)wait;
	return fd < 0 ? sets_fail_errno(call, errno) : fd;
}

static void file_advise(struct sets_file *file, struct sets_call *call, int64_t offset,
			int64_t length)
{
	(void)call;
	posix_fadvise(((struct local_file *)file)->fd, offset, length, POSIX_FADV_WILLNEED);
}

static void file_close(struct sets_file *file)
{
	close(((struct local_file *)file)->fd);
	free(file);
}

/* Learn which version an open file is, at a moment when it is whole. */
static int identify(struct sets_call *call, const char *full, int fd, struct stat *system)
{
	struct stat before;
	int again;

	if (fstat(fd, system))
		return sets_fail_errno(call, errno);
	if (!S_ISREG(system->st_mode))
		return S_ISDIR(system->st_mode) ? sets_fail_errno(call, EISDIR)
						: sets_fail(call, ENXIO, "not a regular file");
	/* A file that changes at every look, with no journal, is being written by another program.
	 */
	for (int changes = 0; changes < 4; changes += !again) {
		before = *system;
		again = sets_local_settle(call, AT_FDCWD, full, system->st_ino);
		if (again < 0)
			return -1;
		if (fstat(fd, system))
			return sets_fail_errno(call, errno);
		if (!again && sets_local_same(&before, system))
			break;
	}
	return 0;
}

static int local_open(struct sets_store *store, struct sets_call *call, const char *path,
		      unsigned flags, struct sets_file **file)
{
	static const struct sets_file_ops ops = {.read = file_read,
						 .descriptor = file_descriptor,
						 .advise = file_advise,
						 .close = file_close};
	char full[PATH_MAX];

	(void)store;
	(void)flags;
	if (absolute(call, path, full))
		return -1;
	/* O_NONBLOCK, so that a FIFO put in a file's place cannot hold us. */
	int fd = open(full, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY);
	if (fd < 0)
		return sets_fail_errno(call, errno);
	struct local_file *self = malloc(sizeof(*self));
	if (!self || identify(call, full, fd, &self->opened)) {
		if (!self)
			sets_fail_errno(call, ENOMEM);
		free(self);
		close(fd);
		return -1;
	}
	self->file.ops = &ops;
	self->fd = fd;
	sets_stat_from_system(&self->file.stat, &self->opened);
	*file = &self->file;
	return 0;
}

static int local_commit(struct sets_store *store, struct sets_call *call, const char *path,
			const struct sets_change *change, struct sets_stat *st)
{
	char full[PATH_MAX];

	(void)store;
	return absolute(call, path, full) ? -1 : sets_local_commit(call, full, change, st);
}

static int local_mkdir(struct sets_store *store, struct sets_call *call, const char *path,
		       uint32_t mode)
{
	char full[PATH_MAX];
	struct stat made;

	(void)store;
	if (absolute(call, path, full))
		return -1;
	if (mkdir(full, mode & 07777))
		return sets_fail_errno(call, errno);
	/* The umask that counts is the asker's, not this process's. */
	if (!lstat(full, &made) && (mode & 0777 & ~made.st_mode))
		chmod(full, (made.st_mode | mode) & 07777);
	return 0;
}

/* Clear what dead writers left in a directory, which would keep it from being empty. */
static void sweep_path(const char *full)
{
	DIR *dir = opendir(full);

	if (dir) {
		sweep(dir);
		closedir(dir);
	}
}

static int local_remove(struct sets_store *store, struct sets_call *call, const char *path,
			bool directory)
{
	char full[PATH_MAX];
	struct stat system;

	(void)store;
	if (absolute(call, path, full) || settled_stat(call, full, &system))
		return -1;
	if (directory)
		sweep_path(full);
	return sets_sys.unlinkat(AT_FDCWD, full, directory ? AT_REMOVEDIR : 0)
		       ? sets_fail_errno(call, errno)
		       : 0;
}

static int sync_path(struct sets_call *call, const char *full)
{
	int fd = open(full, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY);

	/* What cannot be opened is synced with its directory, as far as it can be. */
	if (fd < 0)
		return errno == EACCES || errno == ELOOP ? 0 : sets_fail_errno(call, errno);
	int result = sets_sys.fsync(fd) && errno != EINVAL ? sets_fail_errno(call, errno) : 0;
	close(fd);
	return result;
}

static int local_rename(struct sets_store *store, struct sets_call *call, const char *from,
			const char *to, unsigned flags)
{
	unsigned how = flags & SETS_RENAME_NOREPLACE ? RENAME_NOREPLACE : 0;
	char source[PATH_MAX], target[PATH_MAX];
	struct stat moved, replaced;

	(void)store;
	if (absolute(call, from, source) || absolute(call, to, target) ||
	    settled_stat(call, source, &moved))
		return -1;
	if (!settled_stat(call, target, &replaced)) {
		if (how)
			return sets_fail_errno(call, EEXIST);
		if (S_ISDIR(replaced.st_mode))
			sweep_path(target);
		/* Else a power cut could leave neither version. */
		else if (S_ISREG(moved.st_mode) && replaced.st_size && sync_path(call, source))
			return -1;
	}
	/* NFS refuses the flag, and must do with the check above. */
	if (sets_sys.renameat2(AT_FDCWD, source, AT_FDCWD, target, how) &&
	    (errno != EINVAL || !how || sets_sys.renameat2(AT_FDCWD, source, AT_FDCWD, target, 0)))
		return sets_fail_errno(call, errno);
	return 0;
}

static int local_link(struct sets_store *store, struct sets_call *call, const char *from,
		      const char *to)
{
	char source[PATH_MAX], target[PATH_MAX];
	struct stat system;

	(void)store;
	if (absolute(call, from, source) || absolute(call, to, target) ||
	    settled_stat(call, source, &system))
		return -1;
	return sets_sys.linkat(AT_FDCWD, source, AT_FDCWD, target, 0) ? sets_fail_errno(call, errno)
								      : 0;
}

static int local_symlink(struct sets_store *store, struct sets_call *call, const char *target,
			 const char *path)
{
	char full[PATH_MAX];

	(void)store;
	if (absolute(call, path, full))
		return -1;
	return symlink(target, full) ? sets_fail_errno(call, errno) : 0;
}

static int local_set_attributes(struct sets_store *store, struct sets_call *call, const char *path,
				const struct sets_attributes *attributes)
{
	struct timespec times[2] = {{.tv_nsec = UTIME_OMIT},
				    sets_local_timespec(attributes->mtime)};
	char full[PATH_MAX];
	struct stat system;

	(void)store;
	if (absolute(call, path, full) || settled_stat(call, full, &system))
		return -1;
	/* The owner goes first, because changing it clears the set-id bits. */
	if (((attributes->uid != SETS_NO_OWNER || attributes->gid != SETS_NO_OWNER) &&
	     lchown(full, attributes->uid, attributes->gid)) ||
	    (attributes->mode && !S_ISLNK(system.st_mode) &&
	     chmod(full, attributes->mode & 07777)) ||
	    (attributes->mtime != SETS_NO_TIME &&
	     utimensat(AT_FDCWD, full, times, AT_SYMLINK_NOFOLLOW)))
		return sets_fail_errno(call, errno);
	return 0;
}

static int local_sync(struct sets_store *store, struct sets_call *call, const char *path)
{
	char full[PATH_MAX];
	const char *name;

	(void)store;
	if (absolute(call, path, full) || sync_path(call, full))
		return -1;
	int parent = sets_local_parent(call, AT_FDCWD, full, &name);
	if (parent < 0)
		return -1;
	int result = sets_local_sync_dir(call, parent);
	close(parent);
	return result;
}

static int local_may_write(struct sets_store *store, struct sets_call *call, const char *path)
{
	char full[PATH_MAX];

	(void)store;
	if (absolute(call, path, full))
		return -1;
	if (faccessat(AT_FDCWD, full, W_OK, AT_EACCESS) && errno != ENOENT)
		return sets_fail_errno(call, errno);
	/* Even a patch needs the directory, for its journal. */
	strrchr(full, '/')[1] = '\0';
	return faccessat(AT_FDCWD, full, W_OK, AT_EACCESS) ? sets_fail_errno(call, errno) : 0;
}

struct sets_store *sets_store_local(void)
{
	static const struct sets_store_ops ops = {
		.stat = local_stat,
		.list = local_list,
		.readlink = local_readlink,
		.open = local_open,
		.commit = local_commit,
		.mkdir = local_mkdir,
		.remove = local_remove,
		.rename = local_rename,
		.link = local_link,
		.symlink = local_symlink,
		.set_attributes = local_set_attributes,
		.sync = local_sync,
		.may_write = local_may_write,
	};
	static char id[] = "file";
	static struct sets_store store = {.ops = &ops, .references = UINT_MAX / 2, .id = id};

	return &store;
}
