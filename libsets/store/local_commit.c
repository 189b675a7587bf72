/* A new version of a local file: written beside it and renamed, or patched into it. */
#include "config.h"

#include "store/local_write.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/xattr.h>
#include <unistd.h>

/* A patch is written twice, so one this big that covers most of the file is not worth it. */
#define BIG_PATCH (4 << 20)
#define WRITE_BEHIND (4 << 20)

struct commit {
	struct sets_call *call;
	const struct sets_change *change;
	int dir;
	const char *name;
	bool exists;
	struct stat old, result;
	struct sets_draft draft;
};

/* Look at the target, and check the change's conditions. */
static int look(struct commit *self)
{
	const struct sets_change *change = self->change;
	struct sets_call *call = self->call;
	struct sets_stat st = {0};
	int again;

	do {
		self->exists = !fstatat(self->dir, self->name, &self->old, AT_SYMLINK_NOFOLLOW);
		if (!self->exists && errno != ENOENT)
			return sets_fail_errno(call, errno);
		again = self->exists
				? sets_local_settle(call, self->dir, self->name, self->old.st_ino)
				: 0;
	} while (again > 0);
	if (again)
		return -1;
	if (self->exists) {
		mode_t mode = self->old.st_mode;

		if (change->exclusive)
			return sets_fail_errno(call, EEXIST);
		if (!S_ISREG(mode))
			return S_ISDIR(mode) || S_ISLNK(mode)
				       ? sets_fail_errno(call, S_ISDIR(mode) ? EISDIR : ELOOP)
				       : sets_fail(call, ENXIO, "not a regular file");
		sets_stat_from_system(&st, &self->old);
	}
	if (change->base && *change->base && strcmp(change->base, st.version))
		return sets_fail(call, ESTALE, "the file was changed by another writer");
	return 0;
}

/* As sets_journal_patch(). */
static int patch(struct commit *self, const struct sets_change *change)
{
	int fd = sets_sys.openat(self->dir, self->name, O_RDWR | O_CLOEXEC | O_NOFOLLOW);

	if (fd < 0)
		return sets_fail_errno(self->call, errno == ENOENT ? ESTALE : errno);
	int result = sets_journal_patch(self->call, self->dir, self->name, fd, &self->old, change,
					&self->result);
	close(fd);
	return result;
}

static bool worth_patching(const struct commit *self)
{
	const struct sets_change *change = self->change;
	int64_t size = change->content->stat.size, covered = 0;

	if (!change->patch || !change->base || !*change->base ||
	    faccessat(self->dir, self->name, R_OK | W_OK, AT_EACCESS))
		return false;
	if (size == SETS_NO_SIZE || self->old.st_nlink > 1)
		return true;
	for (size_t i = 0; i < change->extent_count && change->extents[i].offset < size; i++)
		covered += MIN(change->extents[i].length, size - change->extents[i].offset);
	return covered < BIG_PATCH || covered < size / 2;
}

static int copy_to_draft(struct commit *self)
{
	struct sets_file *content = self->change->content;
	struct sets_call *call = self->call;
	char *bytes = malloc(SETS_LOCAL_CHUNK);
	int64_t size = 0, behind = 0;
	bool hole = false;
	ssize_t got = 1;

	if (!bytes)
		return sets_fail_errno(call, ENOMEM);
	while (got > 0) {
		got = sets_call_check(call)
			      ? -1
			      : sets_file_read(content, call, bytes, SETS_LOCAL_CHUNK, size);
		if (got <= 0)
			break;
		hole = got == SETS_LOCAL_CHUNK && !*bytes && !memcmp(bytes, bytes + 1, got - 1);
		if (!hole && sets_local_write(call, self->draft.fd, bytes, (size_t)got, size))
			got = -1;
		size += got;
		/* What will have to be synced can be on its way meanwhile. */
		if ((self->exists || self->change->durable) && size - behind >= WRITE_BEHIND) {
			sync_file_range(self->draft.fd, behind, size - behind,
					SYNC_FILE_RANGE_WRITE);
			behind = size;
		}
	}
	free(bytes);
	if (got < 0)
		return -1;
	if (content->stat.size != SETS_NO_SIZE && content->stat.size != size)
		return sets_fail(call, EIO, "the content is not of its stated size");
	return hole && sets_sys.ftruncate(self->draft.fd, size) ? sets_fail_errno(call, errno) : 0;
}

static int write_draft(struct commit *self)
{
	if (!sets_file_pour(self->change->content, self->call,
			    &(struct sets_basin){.fd = self->draft.fd}))
		return 0;
	return self->call->error == ENOTSUP ? copy_to_draft(self) : -1;
}

/* Access control lists are among them. Those that we may not set are the system's to give. */
static void copy_extended_attributes(const struct commit *self)
{
	int from = openat(self->dir, self->name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
	char *names = malloc(XATTR_LIST_MAX + XATTR_SIZE_MAX);
	ssize_t length = from >= 0 && names ? flistxattr(from, names, XATTR_LIST_MAX) : 0;

	for (ssize_t at = 0; at < length; at += (ssize_t)strlen(names + at) + 1) {
		char *value = names + XATTR_LIST_MAX;
		ssize_t size = fgetxattr(from, names + at, value, XATTR_SIZE_MAX);

		if (size >= 0 && strcmp(names + at, SETS_OVERWRITTEN))
			fsetxattr(self->draft.fd, names + at, value, (size_t)size, 0);
	}
	free(names);
	if (from >= 0)
		close(from);
}

/* For a file whose other names, or whose owner, a new inode would lose. */
static int copy_in_place(struct commit *self)
{
	struct sets_extent all = {0, INT64_MAX};
	struct sets_change change = *self->change;

	change.content = sets_file_of_fd(self->call, fcntl(self->draft.fd, F_DUPFD_CLOEXEC, 0));
	if (!change.content)
		return -1;
	change.extents = &all;
	change.extent_count = 1;
	int result = patch(self, &change);
	sets_file_close(change.content);
	return result;
}

static int finish_draft(struct commit *self, uint32_t mode, bool sync)
{
	const struct sets_change *change = self->change;

	if (sets_local_stamp(self->call, self->draft.fd, change->mode ? change->mode : mode,
			     change->mtime))
		return -1;
	return (sync || change->durable) && sets_sys.fsync(self->draft.fd)
		       ? sets_fail_errno(self->call, errno)
		       : 0;
}

static int published(struct commit *self)
{
	if (fstat(self->draft.fd, &self->result))
		return sets_fail_errno(self->call, errno);
	return self->change->durable ? sets_local_sync_dir(self->call, self->dir) : 0;
}

/* Put the draft in place. Returns 1 if another writer came between. */
static int install(struct commit *self)
{
	struct sets_draft *draft = &self->draft;
	struct sets_call *call = self->call;
	const struct stat *old = &self->old;
	struct stat now;

	if (!self->exists) {
		if (finish_draft(self, S_IFREG | 0644, false))
			return -1;
		if (sets_draft_publish(draft, call, self->name))
			return call->error == EEXIST ? 1 : -1;
		return published(self);
	}
	if (old->st_nlink > 1 || fchown(draft->fd, old->st_uid, old->st_gid)) {
		int result = copy_in_place(self);
		return result && call->error == ESTALE ? 1 : result;
	}

	copy_extended_attributes(self);
	if (finish_draft(self, old->st_mode, old->st_size > 0) ||
	    sets_draft_claim(draft, call, self->name, old->st_ino))
		return -1;
	if (fstatat(self->dir, self->name, &now, AT_SYMLINK_NOFOLLOW) ||
	    !sets_local_same(old, &now))
		return sets_draft_yield(draft, call) ? -1 : 1;
	if (sets_sys.renameat2(self->dir, draft->name, self->dir, self->name, 0))
		return sets_fail_errno(call, errno);
	*draft->name = '\0';
	return published(self);
}

static int run(struct commit *self)
{
	int result;

	if (look(self))
		return -1;
	if (worth_patching(self) && (result = patch(self, self->change)) <= 0)
		return result;
	if (sets_draft_start(&self->draft, self->call, self->dir) || write_draft(self))
		return -1;
	do
		result = look(self) || sets_call_check(self->call) ? -1 : install(self);
	while (result > 0);
	return result;
}

int sets_local_commit(struct sets_call *call, const char *path, const struct sets_change *change,
		      struct sets_stat *st)
{
	struct commit self = {.call = call, .change = change, .draft.fd = -1};

	self.dir = sets_local_parent(call, AT_FDCWD, path, &self.name);
	if (self.dir < 0)
		return -1;
	int result = *self.name ? run(&self) : sets_fail_errno(call, EISDIR);
	sets_draft_end(&self.draft);
	close(self.dir);
	if (!result && st)
		sets_stat_from_system(st, &self.result);
	return result;
}
