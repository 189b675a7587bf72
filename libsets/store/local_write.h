/*
 * The parts of the local store, for each other and for tests:
 *
 *   local.c          the operations on names, and reading
 *   local_commit.c   a new version: a whole file, renamed into place, or a patch
 *   local_draft.c    files beside the target, and the claim that excludes other writers
 *   local_journal.c  patches in place, and recovery (docs/journal.md)
 */
#ifndef SETS_STORE_LOCAL_WRITE_H
#define SETS_STORE_LOCAL_WRITE_H

#include "store/store.h"

#include <limits.h>

/* The system calls that change something. Tests replace them, to fail or to crash at each. */
struct sets_local_calls {
	int (*openat)(int dir, const char *name, int flags, ...);
	ssize_t (*pwrite)(int fd, const void *bytes, size_t length, off_t offset);
	int (*ftruncate)(int fd, off_t length);
	int (*fsync)(int fd);
	int (*fdatasync)(int fd);
	int (*fchmod)(int fd, mode_t mode);
	int (*futimens)(int fd, const struct timespec times[2]);
	int (*linkat)(int from_dir, const char *from, int to_dir, const char *to, int flags);
	int (*renameat2)(int from_dir, const char *from, int to_dir, const char *to,
			 unsigned flags);
	int (*unlinkat)(int dir, const char *name, int flags);
};

extern struct sets_local_calls sets_sys;

#define SETS_LOCAL_CHUNK (256 << 10)
#define SETS_CLAIM_PREFIX ".sets-journal-"
#define SETS_DRAFT_PREFIX ".sets-draft-"
#define SETS_HIDDEN_MAX 40

/* The attribute that holds a file's ctime from before its bytes were last overwritten in place. */
#define SETS_OVERWRITTEN "user.sets.overwritten"

/* A file being written beside its target, and locked for as long as it is open. */
struct sets_draft {
	int dir, fd;
	char name[SETS_HIDDEN_MAX]; /* "" while it has none */
};

int sets_draft_start(struct sets_draft *draft, struct sets_call *call, int dir);

/* Give the draft a lasting name; EEXIST if that is taken. */
int sets_draft_publish(struct sets_draft *draft, struct sets_call *call, const char *name);

/*
 * Become the one writer of the file `name` with this inode number, by giving the draft the name of
 * its journal. The caller must then check that the file has not changed.
 */
int sets_draft_claim(struct sets_draft *draft, struct sets_call *call, const char *name, ino_t ino);

/* Give up the claim, and keep the draft. */
int sets_draft_yield(struct sets_draft *draft, struct sets_call *call);

/* Close it, and remove it if it still has a hidden name. */
void sets_draft_end(struct sets_draft *draft);

/*
 * Wait for whoever is changing a file, or finish what a dead writer began. path is relative to dir.
 * Returns 1 if there was such a writer, so that the file must be looked at again.
 */
int sets_local_settle(struct sets_call *call, int dir, const char *path, ino_t ino);

/* Whether an entry of dir is a draft or a journal. If so, and its writer is dead, clear it away. */
bool sets_local_sweep(int dir, const char *name);

/*
 * Apply a change in place to the file `name`, open as fd, which must still be as in `old`.
 * Returns 1, having done nothing, if the extents do not tell where the content ends.
 */
int sets_journal_patch(struct sets_call *call, int dir, const char *name, int fd,
		       const struct stat *old, const struct sets_change *change, struct stat *made);

/*
 * Leave the file whole, if `journal` is a journal of a patch to it; the caller then removes that.
 * With no name, it is the file that the journal names.
 */
int sets_journal_recover(struct sets_call *call, int dir, const char *name, int journal);

int sets_local_commit(struct sets_call *call, const char *path, const struct sets_change *change,
		      struct sets_stat *st);

/* The directory of a path, open with O_PATH; *name gets the last component. */
int sets_local_parent(struct sets_call *call, int dir, const char *path, const char **name);
int sets_local_sync_dir(struct sets_call *call, int dir);
int sets_local_write(struct sets_call *call, int fd, const void *bytes, size_t length,
		     int64_t offset);

/* Set the permissions unless mode is 0, and the time, which is now if it is SETS_NO_TIME. */
int sets_local_stamp(struct sets_call *call, int fd, uint32_t mode, int64_t mtime);

/* Whether two stats show one version of one file. */
bool sets_local_same(const struct stat *a, const struct stat *b);

static inline int64_t sets_local_time(struct timespec time)
{
	return (int64_t)((uint64_t)time.tv_sec * SETS_SECOND + (uint64_t)time.tv_nsec);
}

static inline struct timespec sets_local_timespec(int64_t time)
{
	int64_t rest = time % SETS_SECOND;

	return (struct timespec){time / SETS_SECOND - (rest < 0),
				 rest < 0 ? rest + SETS_SECOND : rest};
}

#endif
