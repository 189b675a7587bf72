/*
 * Patches in place. The journal holds the old and the new bytes of all that changes, and is on the
 * disk before the file is touched. So a patch can be finished after a crash, undone when the disk
 * fills, and told apart from what another program has since done to the file.
 * docs/journal.md gives the format.
 */
#include "config.h"

#include "store/local_write.h"

#include "base/io.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/xattr.h>
#include <unistd.h>

#define MAGIC "SETSJNL"
#define FORMAT 1
#define FENCE_MAX 64

enum side {
	OLD,
	NEW
};

/* These two are as on the disk, where numbers are little-endian. */
struct header {
	char magic[7];
	uint8_t format;
	int64_t size[2], mtime[2];
	int64_t mode; /* or 0 */
	int64_t fence_offset, fence_length;
	int64_t length; /* of the journal */
	uint8_t fence[FENCE_MAX];
	char name[NAME_MAX + 1];
};

struct record {
	int64_t offset, length[2];
};

struct journal {
	struct header header;
	struct sets_call *call;
	int fd, target;
	uint8_t bytes[2][SETS_LOCAL_CHUNK]; /* of the current record */
	uint8_t found[SETS_LOCAL_CHUNK];
};

/* Between our byte order and the disk's, either way. */
static void turn(void *numbers, size_t count)
{
	for (int64_t *at = numbers; count--; at++)
		*at = (int64_t)htole64((uint64_t)*at);
}

static void turn_header(struct header *header)
{
	turn((char *)header + offsetof(struct header, size), 8);
}

static int read_exactly(struct sets_call *call, int fd, void *bytes, int64_t length, int64_t offset)
{
	ssize_t got = sets_pread_all(fd, bytes, (size_t)length, offset);

	return got == length ? 0 : sets_fail_errno(call, got < 0 ? errno : ESTALE);
}

/* Load the record at *at, and step past it. */
static int load_record(struct journal *self, int64_t *at, struct record *record)
{
	if (read_exactly(self->call, self->fd, record, sizeof(*record), *at))
		return -1;
	turn(record, 3);
	*at += (int64_t)sizeof(*record);
	for (int side = OLD; side <= NEW; side++) {
		int64_t length = record->length[side];

		if (length < 0 || length > SETS_LOCAL_CHUNK || record->offset < 0 ||
		    record->offset > INT64_MAX / 2)
			return sets_fail(self->call, EIO, "the journal is damaged");
		if (read_exactly(self->call, self->fd, self->bytes[side], length, *at))
			return -1;
		*at += length;
	}
	return 0;
}

static int flush(struct journal *self)
{
	return sets_sys.fdatasync(self->target) ? sets_fail_errno(self->call, errno) : 0;
}

/* Write what one side has from `start` to `end`, of the current record. */
static int write_part(struct journal *self, const struct record *record, enum side side,
		      int64_t start, int64_t end)
{
	start = MAX(start, record->offset);
	end = MIN(end, record->offset + record->length[side]);
	return start < end ? sets_local_write(self->call, self->target,
					      self->bytes[side] + (start - record->offset),
					      (size_t)(end - start), start)
			   : 0;
}

/* Make the file one version. Its fence goes up first and comes down last, on the disk too. */
static int apply(struct journal *self, enum side side)
{
	const struct header *header = &self->header;
	int64_t from = header->fence_offset, to = from + header->fence_length, at;
	struct record record;
	struct stat now;

	if (to > from &&
	    (sets_local_write(self->call, self->target, header->fence, (size_t)(to - from), from) ||
	     flush(self)))
		return -1;
	for (at = sizeof(*header); at < header->length;)
		if (load_record(self, &at, &record) || write_part(self, &record, side, 0, from) ||
		    write_part(self, &record, side, to, INT64_MAX))
			return -1;
	if (fstat(self->target, &now))
		return sets_fail_errno(self->call, errno);
	if (now.st_size != header->size[side]) {
		/* Cutting cannot be undone, so first learn whether the rest has fitted. */
		if (side == NEW && flush(self))
			return -1;
		if (sets_sys.ftruncate(self->target, header->size[side]))
			return sets_fail_errno(self->call, errno);
	}
	at = sizeof(*header);
	if (to > from && (flush(self) || load_record(self, &at, &record) ||
			  write_part(self, &record, side, from, to)))
		return -1;
	if (flush(self))
		return -1;
	return sets_local_stamp(self->call, self->target, side == NEW ? (uint32_t)header->mode : 0,
				header->mtime[side]);
}

/* After apply(NEW) has failed. The call keeps that failure. */
static bool undo(struct journal *self)
{
	struct sets_call failure = *self->call;
	struct stat now;
	bool undone = !fstat(self->target, &now) && now.st_size >= self->header.size[OLD] &&
		      !apply(self, OLD);

	*self->call = failure;
	return undone;
}

/* Journal the content from *offset up to end, or until it ends; *offset gets where that was. */
static int add_range(struct journal *self, struct sets_file *content, int64_t *offset, int64_t end)
{
	struct sets_call *call = self->call;
	int64_t *at = &self->header.length;

	while (*offset < end) {
		int64_t wanted = MIN(end - *offset, SETS_LOCAL_CHUNK);
		int64_t got = sets_call_check(call)
				      ? -1
				      : sets_file_read_all(content, call, self->bytes[NEW],
							   (size_t)wanted, *offset);
		if (got <= 0)
			return (int)got;

		int64_t old = MAX(0, MIN(got, self->header.size[OLD] - *offset));
		struct record record = {*offset, {old, got}};
		turn(&record, 3);
		if (read_exactly(call, self->target, self->bytes[OLD], old, *offset) ||
		    sets_local_write(call, self->fd, &record, sizeof(record), *at))
			return -1;
		*at += (int64_t)sizeof(record);
		if (sets_local_write(call, self->fd, self->bytes[OLD], (size_t)old, *at) ||
		    sets_local_write(call, self->fd, self->bytes[NEW], (size_t)got, *at + old))
			return -1;
		*at += old + got;
		*offset += got;
		if (got < wanted)
			break;
	}
	return 0;
}

/* Returns 1 if the content ends somewhere that the extents do not show. */
static int fill(struct journal *self, const struct sets_change *change, bool *overwrites)
{
	struct header *header = &self->header;
	struct sets_file *content = change->content;
	int64_t known = content->stat.size, at = change->fence_offset;

	if (change->fence_length && change->fence_length <= FENCE_MAX && at < header->size[OLD]) {
		if (add_range(self, content, &at,
			      MIN(at + (int64_t)change->fence_length, header->size[OLD])))
			return -1;
		header->fence_offset = change->fence_offset;
		header->fence_length = at - change->fence_offset;
		memcpy(header->fence, change->fence, change->fence_length);
	}
	*overwrites = header->fence_length;

	/* One more extent stands for all that is past the old end. */
	at = 0;
	for (size_t i = 0; i <= change->extent_count; i++) {
		bool last = i == change->extent_count;
		int64_t start = last ? MAX(at, header->size[OLD]) : change->extents[i].offset;
		int64_t end = last ? INT64_MAX
				   : start + MIN(change->extents[i].length, INT64_MAX - start);

		at = start = MIN(start, MAX(at, header->size[OLD]));
		if (add_range(self, content, &at, end))
			return -1;
		*overwrites |= at > start && start < header->size[OLD];
		if (at >= end)
			continue;
		if (known == SETS_NO_SIZE && at == start && at) {
			ssize_t got = sets_file_read(content, self->call, self->found, 1, at - 1);
			if (got <= 0)
				return got ? -1 : 1;
		}
		if (known != SETS_NO_SIZE && at != known && (at > start || at < known))
			return sets_fail(self->call, EIO, "the content is not of its stated size");
		break;
	}
	header->size[NEW] = known == SETS_NO_SIZE ? at : known;
	*overwrites |= header->size[NEW] < header->size[OLD];

	struct header stored = *header;
	turn_header(&stored);
	return sets_local_write(self->call, self->fd, &stored, sizeof(stored), 0);
}

/* Tell the readers of the old version, in any process: they compare ctimes after each read. */
static int warn_readers(struct sets_call *call, int fd, const struct stat *old)
{
	int64_t before = sets_local_time(old->st_ctim), stored = before;
	struct stat now;

	turn(&stored, 1);
	for (int tick = 0; tick < 20; tick++) {
		if (fsetxattr(fd, SETS_OVERWRITTEN, &stored, sizeof(stored), 0))
			return errno == ENOTSUP ? 0 : sets_fail_errno(call, errno);
		if (fstat(fd, &now) || sets_local_time(now.st_ctim) != before)
			break;
		usleep(1000);
	}
	return 0;
}

int sets_journal_patch(struct sets_call *call, int dir, const char *name, int fd,
		       const struct stat *old, const struct sets_change *change, struct stat *made)
{
	struct journal *self = malloc(sizeof(*self));
	struct sets_draft draft = {.fd = -1};
	bool overwrites = false;
	struct stat now;
	int result = -1;

	if (!self)
		return sets_fail_errno(call, ENOMEM);
	if (sets_draft_start(&draft, call, dir))
		goto out;
	self->call = call;
	self->fd = draft.fd;
	self->target = fd;
	self->header = (struct header){.magic = MAGIC,
				       .format = FORMAT,
				       .size = {old->st_size},
				       .mtime = {sets_local_time(old->st_mtim), change->mtime},
				       .mode = change->mode,
				       .length = sizeof(struct header)};
	memcpy(self->header.name, name, strnlen(name, NAME_MAX));
	result = fill(self, change, &overwrites);
	if (result)
		goto out;

	/* Whoever may use the file may have to recover it. */
	result = -1;
	bool grouped = !fchown(draft.fd, old->st_uid, old->st_gid) ||
		       !fchown(draft.fd, (uid_t)-1, old->st_gid);
	fchmod(draft.fd, 0600 | (old->st_mode & (grouped ? 066 : 006)));
	if (sets_sys.fsync(draft.fd)) {
		sets_fail_errno(call, errno);
		goto out;
	}
	if (sets_draft_claim(&draft, call, name, old->st_ino))
		goto out;
	if (fstatat(dir, name, &now, AT_SYMLINK_NOFOLLOW) || !sets_local_same(old, &now)) {
		sets_fail(call, ESTALE, "the file was changed by another writer");
		goto out;
	}
	if (sets_local_sync_dir(call, dir) || (overwrites && warn_readers(call, fd, old)))
		goto out;
	result = apply(self, NEW);
	if (result && !undo(self))
		*draft.name = '\0'; /* the journal stays, for whoever comes next */
	if (!result && fstat(fd, made))
		result = sets_fail_errno(call, errno);
out:
	sets_draft_end(&draft);
	free(self);
	return result;
}

/* What a file shows of a patch: any of these, or none. */
enum {
	NOT_OLD = 1,
	NOT_NEW = 2,
	FENCED = 4,
	FOREIGN = 8, /* something else has happened to it */
};

static int examine_byte(const struct journal *self, const struct record *record, int64_t i)
{
	const struct header *header = &self->header;
	int64_t fenced = record->offset + i - header->fence_offset;
	uint8_t byte = self->found[i];
	/* After a power cut, a file may have grown by zeros. */
	int signs = (byte == (i < record->length[OLD] ? self->bytes[OLD][i] : 0) ? 0 : NOT_OLD) |
		    (byte == self->bytes[NEW][i] ? 0 : NOT_NEW);

	if (signs != (NOT_OLD | NOT_NEW))
		return signs;
	return signs |
	       (fenced >= 0 && fenced < header->fence_length && byte == header->fence[fenced]
			? FENCED
			: FOREIGN);
}

static int examine(struct journal *self, int64_t size)
{
	const int64_t *sizes = self->header.size;
	int signs = (size == sizes[OLD] ? 0 : NOT_OLD) | (size == sizes[NEW] ? 0 : NOT_NEW);
	struct record record;

	if (size < MIN(sizes[OLD], sizes[NEW]) || size > MAX(sizes[OLD], sizes[NEW]))
		signs |= FOREIGN;
	for (int64_t at = sizeof(self->header); at < self->header.length;) {
		if (load_record(self, &at, &record))
			return -1;
		ssize_t got = sets_pread_all(self->target, self->found, (size_t)record.length[NEW],
					     record.offset);
		if (got < 0)
			return sets_fail_errno(self->call, errno);
		for (ssize_t i = 0; i < got; i++)
			signs |= examine_byte(self, &record, i);
	}
	return signs;
}

/* `refusal` is the errno that kept the file from being opened for writing, or 0. */
static int finish(struct journal *self, int64_t size, int refusal)
{
	int signs = examine(self, size);

	if (signs < 0)
		return -1;
	/* Behind its fence, the file is of no use without the journal. */
	if ((signs & FOREIGN) && (signs & FENCED))
		return sets_fail(self->call, EIO, "another program has changed the file since");
	if ((signs & FOREIGN) || !(signs & NOT_OLD))
		return 0;
	if (refusal)
		return signs & NOT_NEW ? sets_fail_errno(self->call, refusal) : 0;
	return apply(self, NEW) && !undo(self) ? -1 : 0;
}

/* In a shared directory, a journal must come from someone who could write to the file. */
static bool trusted(const struct stat *journal, const struct stat *target)
{
	return journal->st_uid == target->st_uid || !journal->st_uid ||
	       (target->st_mode & S_IWOTH) ||
	       ((target->st_mode & S_IWGRP) && journal->st_gid == target->st_gid);
}

static int recover(struct journal *self, int dir, const char *name)
{
	struct header *header = &self->header;
	struct stat own, target;

	/* What is not a journal is a whole new version that never got its name. */
	if (fstat(self->fd, &own) ||
	    sets_pread_all(self->fd, header, sizeof(*header), 0) != sizeof(*header) ||
	    memcmp(header->magic, MAGIC, sizeof(header->magic)))
		return 0;
	if (header->format != FORMAT)
		return sets_fail(self->call, ENOTSUP, "journal format %d needs a newer libsets",
				 header->format);
	turn_header(header);
	header->name[NAME_MAX] = '\0';
	if (header->length != own.st_size || header->fence_length < 0 ||
	    header->fence_length > FENCE_MAX || header->fence_offset < 0 ||
	    header->fence_offset > INT64_MAX / 2 || strchr(header->name, '/'))
		return sets_fail(self->call, EIO, "the journal is damaged");

	name = name ? name : header->name;
	if (fstatat(dir, name, &target, AT_SYMLINK_NOFOLLOW) || !S_ISREG(target.st_mode) ||
	    !trusted(&own, &target))
		return 0;
	self->target = openat(dir, name, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
	int refusal = self->target < 0 ? errno : 0;
	if (refusal && (self->target = openat(dir, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW)) < 0)
		return sets_fail_errno(self->call, errno);
	int result = finish(self, target.st_size, refusal);
	close(self->target);
	return result;
}

int sets_journal_recover(struct sets_call *call, int dir, const char *name, int journal)
{
	struct journal *self = malloc(sizeof(*self));

	if (!self)
		return sets_fail_errno(call, ENOMEM);
	self->call = call;
	self->fd = journal;
	int result = recover(self, dir, name);
	free(self);
	return result;
}
