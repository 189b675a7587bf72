/*
 * Drafts, and the claim on a file.
 *
 * A writer prepares a draft (a new version, or the journal of a patch) with no name, and locks it.
 * Linking it under a name made from the target's inode number is what excludes other writers, and
 * a claim whose lock is free was left by a dead one. The target itself is never locked, because its
 * locks belong to the programs that use it.
 */
#include "config.h"

#include "store/local_write.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <unistd.h>

struct sets_local_calls sets_sys = {
	.openat = openat,
	.pwrite = pwrite,
	.ftruncate = ftruncate,
	.fsync = fsync,
	.fdatasync = fdatasync,
	.fchmod = fchmod,
	.futimens = futimens,
	.linkat = linkat,
	.renameat2 = renameat2,
	.unlinkat = unlinkat,
};

int sets_local_parent(struct sets_call *call, int dir, const char *path, const char **name)
{
	const char *slash = strrchr(path, '/');
	char parent[PATH_MAX];

	*name = slash ? slash + 1 : path;
	snprintf(parent, sizeof(parent), "%.*s.", (int)(*name - path), path);
	int fd = openat(dir, parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
	return fd < 0 ? sets_fail_errno(call, errno) : fd;
}

int sets_local_sync_dir(struct sets_call *call, int dir)
{
	int fd = openat(dir, ".", O_RDONLY | O_CLOEXEC);

	/* A directory that cannot be read cannot be synced, and some file systems sync none. */
	if (fd < 0)
		return errno == EACCES ? 0 : sets_fail_errno(call, errno);
	int result = sets_sys.fsync(fd) && errno != EINVAL ? sets_fail_errno(call, errno) : 0;
	close(fd);
	return result;
}

int sets_local_write(struct sets_call *call, int fd, const void *bytes, size_t length,
		     int64_t offset)
{
	for (size_t done = 0; done < length;) {
		ssize_t put = sets_sys.pwrite(fd, (const char *)bytes + done, length - done,
					      offset + (int64_t)done);

		if (put < 0 && errno != EINTR)
			return sets_fail_errno(call, errno);
		done += put > 0 ? (size_t)put : 0;
	}
	return 0;
}

int sets_local_stamp(struct sets_call *call, int fd, uint32_t mode, int64_t mtime)
{
	/* Our clock is finer than the kernel's, which could give two versions one time. */
	struct timespec times[2] = {
		{.tv_nsec = UTIME_OMIT},
		sets_local_timespec(mtime == SETS_NO_TIME ? sets_wall() : mtime)};

	/* EPERM: it is another user's file, or the file system records no such thing. */
	if ((mode && sets_sys.fchmod(fd, mode & 07777) && errno != EPERM) ||
	    (sets_sys.futimens(fd, times) && errno != EPERM))
		return sets_fail_errno(call, errno);
	return 0;
}

bool sets_local_same(const struct stat *a, const struct stat *b)
{
	return a->st_ino == b->st_ino && a->st_size == b->st_size &&
	       sets_local_time(a->st_mtim) == sets_local_time(b->st_mtim) &&
	       sets_local_time(a->st_ctim) == sets_local_time(b->st_ctim);
}

static bool still_named(int dir, const char *name, int fd)
{
	struct stat named, held;

	return !fstatat(dir, name, &named, AT_SYMLINK_NOFOLLOW) && !fstat(fd, &held) &&
	       named.st_ino == held.st_ino;
}

static void draft_name(char name[SETS_HIDDEN_MAX])
{
	uint64_t random;

	if (getrandom(&random, sizeof(random), 0) < 0)
		random = (uint64_t)sets_wall();
	snprintf(name, SETS_HIDDEN_MAX, SETS_DRAFT_PREFIX "%" PRIx64, random);
}

int sets_draft_start(struct sets_draft *draft, struct sets_call *call, int dir)
{
	*draft = (struct sets_draft){.dir = dir};
	draft->fd = sets_sys.openat(dir, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	if (draft->fd >= 0)
		flock(draft->fd, LOCK_EX);
	while (draft->fd < 0) {
		char name[SETS_HIDDEN_MAX];

		if (errno != EOPNOTSUPP)
			return sets_fail_errno(call, errno);
		draft_name(name);
		draft->fd = sets_sys.openat(dir, name, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
		if (draft->fd < 0)
			return sets_fail_errno(call, errno);
		flock(draft->fd, LOCK_EX);
		if (still_named(dir, name, draft->fd)) {
			memcpy(draft->name, name, sizeof(name));
		} else { /* swept away before it was locked */
			close(draft->fd);
			draft->fd = -1;
			errno = EOPNOTSUPP;
		}
	}
	return 0;
}

int sets_draft_publish(struct sets_draft *draft, struct sets_call *call, const char *name)
{
	int dir = draft->dir;
	char self[32];

	if (!*draft->name) {
		snprintf(self, sizeof(self), "/proc/self/fd/%d", draft->fd);
		return sets_sys.linkat(AT_FDCWD, self, dir, name, AT_SYMLINK_FOLLOW)
			       ? sets_fail_errno(call, errno)
			       : 0;
	}
	if (sets_sys.renameat2(dir, draft->name, dir, name, RENAME_NOREPLACE)) {
		/* NFS has only the older way. */
		if (errno != EINVAL || sets_sys.linkat(dir, draft->name, dir, name, 0))
			return sets_fail_errno(call, errno);
		sets_sys.unlinkat(dir, draft->name, 0);
	}
	*draft->name = '\0';
	return 0;
}

static void claim_name(char name[SETS_HIDDEN_MAX], ino_t ino)
{
	snprintf(name, SETS_HIDDEN_MAX, SETS_CLAIM_PREFIX "%" PRIx64, (uint64_t)ino);
}

int sets_draft_yield(struct sets_draft *draft, struct sets_call *call)
{
	char name[SETS_HIDDEN_MAX];

	draft_name(name);
	if (sets_sys.renameat2(draft->dir, draft->name, draft->dir, name, 0))
		return sets_fail_errno(call, errno);
	memcpy(draft->name, name, sizeof(name));
	return 0;
}

void sets_draft_end(struct sets_draft *draft)
{
	if (*draft->name)
		sets_sys.unlinkat(draft->dir, draft->name, 0);
	if (draft->fd >= 0)
		close(draft->fd);
	*draft = (struct sets_draft){.dir = draft->dir, .fd = -1};
}

/* Over NFS, an exclusive lock needs a descriptor that can write. */
static int open_hidden(int dir, const char *name)
{
	int flags = O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, fd = openat(dir, name, O_RDWR | flags);

	return fd < 0 && errno != ENOENT ? openat(dir, name, O_RDONLY | flags) : fd;
}

/* Returns 1 once the claim is gone; or 0, with errno set, if it is harmless but must stay. */
static int settle_claim(struct sets_call *call, int dir, const char *name, const char *claim)
{
	int fd = open_hidden(dir, claim), result = 1;

	if (fd < 0 && errno == ENOENT)
		return 1;
	if (fd < 0)
		result = sets_fail_errno(call, errno);
	for (int64_t pause = SETS_MS / 8; result > 0 && still_named(dir, claim, fd);) {
		if (flock(fd, LOCK_EX | LOCK_NB)) {
			if (errno == EWOULDBLOCK ? sets_call_sleep(call, pause)
						 : sets_fail_errno(call, errno))
				result = -1;
			pause += pause < 2 * SETS_MS ? pause : 0;
		} else if (still_named(dir, claim, fd)) {
			result = sets_journal_recover(call, dir, name, fd)
					 ? -1
					 : !sets_sys.unlinkat(dir, claim, 0);
		}
	}

	int cause = errno;
	if (fd >= 0)
		close(fd);
	if (result < 0 && call->error != ECANCELED && call->error != ETIMEDOUT)
		sets_fail(call, call->error, "cannot finish the interrupted write in %s: %s", claim,
			  call->cause);
	errno = cause;
	return result;
}

int sets_draft_claim(struct sets_draft *draft, struct sets_call *call, const char *name, ino_t ino)
{
	char claim[SETS_HIDDEN_MAX];

	claim_name(claim, ino);
	while (sets_draft_publish(draft, call, claim)) {
		int gone = call->error == EEXIST ? settle_claim(call, draft->dir, name, claim) : -1;

		if (!gone)
			sets_fail(call, errno, "cannot remove %s: %m", claim);
		if (gone <= 0 || sets_call_check(call))
			return -1;
	}
	memcpy(draft->name, claim, sizeof(claim));
	return 0;
}

int sets_local_settle(struct sets_call *call, int dir, const char *path, ino_t ino)
{
	const char *slash = strrchr(path, '/'), *name;
	char claim[SETS_HIDDEN_MAX], beside[PATH_MAX + SETS_HIDDEN_MAX];
	struct stat system;

	claim_name(claim, ino);
	snprintf(beside, sizeof(beside), "%.*s%s", slash ? (int)(slash + 1 - path) : 0, path,
		 claim);
	if (fstatat(dir, beside, &system, AT_SYMLINK_NOFOLLOW))
		return 0;

	int parent = sets_local_parent(call, dir, path, &name);
	if (parent < 0)
		return -1;
	int result = settle_claim(call, parent, name, claim);
	close(parent);
	return result;
}

/* The file may have been renamed since; or copied, with the journal, to another inode. */
static int recover_by_inode(struct sets_call *call, int dir, ino_t ino, int journal)
{
	struct dirent **entries;
	const char *name = NULL;
	int count = scandirat(dir, ".", &entries, NULL, NULL);

	if (count < 0)
		return -1;
	for (int i = 0; i < count; i++)
		if (entries[i]->d_ino == ino)
			name = entries[i]->d_name;
	int result = name ? sets_journal_recover(call, dir, name, journal) : 0;
	while (count)
		free(entries[--count]);
	free(entries);
	return result ? -1 : sets_journal_recover(call, dir, NULL, journal);
}

static const char *number_after(const char *name, const char *prefix)
{
	size_t length = strlen(prefix);

	return strncmp(name, prefix, length) || !name[length] ||
			       name[length + strspn(name + length, "0123456789abcdef")]
		       ? NULL
		       : name + length;
}

bool sets_local_sweep(int dir, const char *name)
{
	const char *ino = number_after(name, SETS_CLAIM_PREFIX);
	struct sets_call call;

	if (!ino && !number_after(name, SETS_DRAFT_PREFIX))
		return false;
	int fd = open_hidden(dir, name);
	if (fd < 0)
		return true;
	sets_call_init(&call);
	if (!flock(fd, LOCK_EX | LOCK_NB) && still_named(dir, name, fd) &&
	    (!ino || !recover_by_inode(&call, dir, strtoull(ino, NULL, 16), fd)))
		sets_sys.unlinkat(dir, name, 0);
	close(fd);
	return true;
}
