/* A working copy's content: the pages in its memfd, and those that its holes stand for. */
#include "config.h"

#include "daemon/write/copy.h"

#include "base/io.h"
#include "base/value.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHUNK (INT64_C(1) << 20)

/* What the kernel knows */

bool sets_copy_has_readers(const struct sets_copy *copy)
{
	struct flock mark = {.l_type = F_WRLCK, .l_start = SETS_WRITE_MARK, .l_len = 1};

	return fcntl(copy->fd, F_OFD_GETLK, &mark) || mark.l_type != F_UNLCK;
}

/* A read lease is refused while any descriptor or mapping, in any process, could write. */
bool sets_copy_has_writers(struct sets_copy *copy)
{
	if (copy->out >= 0 && copy->out != copy->fd) {
		close(copy->out);
		copy->out = -1;
	}
	/* An open that breaks the lease would otherwise send SIGIO, which kills. */
	fcntl(copy->fd, F_SETSIG, SIGURG);
	if (fcntl(copy->fd, F_SETLEASE, F_RDLCK))
		return true;
	fcntl(copy->fd, F_SETLEASE, F_UNLCK);
	return false;
}

static struct stat raw_stat(const struct sets_copy *copy)
{
	struct stat raw = {0};

	fstat(copy->fd, &raw);
	return raw;
}

int64_t sets_copy_size(const struct sets_copy *copy)
{
	return raw_stat(copy).st_size;
}

int64_t sets_copy_memory(const struct sets_copy *copy)
{
	return raw_stat(copy).st_blocks * 512;
}

void sets_copy_stat(const struct sets_copy *copy, struct sets_stat *st)
{
	struct stat raw = raw_stat(copy);
	struct sets_stat own;

	*st = copy->stored;
	if (copy->writing) {
		sets_stat_from_system(&own, &raw);
		st->size = own.size;
		st->mtime = own.mtime;
		st->mode = copy->mode;
		st->version[0] = '\0';
	}
	st->ino = copy->ino;
	st->cached = true;
	if (!copy->named && copy->writing)
		st->nlink = 0;
}

void sets_copy_set_mtime(const struct sets_copy *copy, int64_t mtime)
{
	int64_t part = (mtime % SETS_SECOND + SETS_SECOND) % SETS_SECOND;
	struct timespec times[] = {{0, UTIME_NOW}, {(mtime - part) / SETS_SECOND, part}};

	futimens(copy->fd, mtime == SETS_NO_TIME ? NULL : times);
}

void sets_copy_publish(const struct sets_copy *copy)
{
	/* Without S_IRUSR, opening /dev/fd/N does not give the holes as zeros. */
	mode_t mode = copy->sparse ? SETS_KIND_MODE(SETS_KIND_SPARSE) & ~S_IRUSR
				   : SETS_KIND_MODE(SETS_KIND_WORKING);

	if (!copy->exists)
		mode &= ~SETS_WRITE_STORED;
	fchmod(copy->fd, copy->writing ? mode : SETS_KIND_MODE(SETS_KIND_COPY));
}

static void set_sparse(struct sets_copy *copy, bool sparse)
{
	if (copy->sparse == sparse)
		return;
	copy->sparse = sparse;
	if (copy->writing)
		sets_copy_publish(copy);
	sets_roster_update(copy);
}

static int out(struct sets_copy *copy)
{
	if (copy->out < 0)
		copy->out = sets_reopen(copy->fd, O_WRONLY | O_CLOEXEC);
	return copy->out;
}

/* Our own filling and freeing of pages is no modification of the file. */
static void restore_mtime(const struct sets_copy *copy, const struct stat *before)
{
	if (sets_copy_size(copy) == before->st_size)
		futimens(copy->fd, (struct timespec[]){{0, UTIME_OMIT}, before->st_mtim});
}

/* Reading */

int sets_copy_need_base(struct sets_copy *copy, struct sets_call *call)
{
	const struct sets_place *place = sets_copy_place(copy);
	struct sets_file *base;

	if (copy->base)
		return 0;
	if (sets_store_open(place->store, call, place->path, 0, &base)) {
		if (call->error != ENOENT)
			return -1;
	} else if (!sets_version_agrees(base->stat.version, copy->stored.version)) {
		sets_file_close(base);
	} else {
		copy->base = base;
		return 0;
	}
	return sets_fail(call, ESTALE, "it was changed by someone else while it was open");
}

static int read_piece(struct sets_copy *copy, struct sets_call *call, char *bytes, int64_t offset,
		      int64_t *end)
{
	ssize_t got;

	if (!sets_extents_has(&copy->absent, offset, end)) {
		got = sets_pread_all(copy->fd, bytes, *end - offset, offset);
		if (got < 0)
			return sets_fail_errno(call, errno);
	} else if (sets_extents_has(&copy->spilt, offset, end)) {
		return sets_spill_read(copy->spill, call, bytes, *end - offset, offset);
	} else if (sets_copy_need_base(copy, call) ||
		   (got = sets_file_read_all(copy->base, call, bytes, *end - offset, offset)) < 0) {
		return -1;
	}
	return got == *end - offset ? 0 : sets_fail(call, EIO, "it shrank while it was being read");
}

int sets_copy_read(struct sets_copy *copy, struct sets_call *call, void *bytes, size_t length,
		   int64_t offset)
{
	for (int64_t at = offset, end; at < offset + (int64_t)length; at = end) {
		end = offset + length;
		if (read_piece(copy, call, (char *)bytes + (at - offset), at, &end))
			return -1;
	}
	return 0;
}

/* Filling and freeing */

static int mark(struct sets_copy *copy, struct sets_call *call, int64_t from, int64_t to,
		bool absent, bool spilt)
{
	pthread_rwlock_wrlock(&copy->layout);
	bool failed = sets_extents_set(&copy->spilt, call, from, to, spilt) ||
		      sets_extents_set(&copy->absent, call, from, to, absent);
	pthread_rwlock_unlock(&copy->layout);
	return -failed;
}

/* Make present the pages from `from` up to `to`. */
static int fill(struct sets_copy *copy, struct sets_call *call, int64_t from, int64_t to)
{
	struct stat before = raw_stat(copy);
	char *bytes = NULL;
	int result = 0;

	for (int64_t at = from, end; at < to && !result; at = end) {
		end = to;
		if (!sets_extents_has(&copy->absent, at, &end))
			continue;
		bool spilt = sets_extents_has(&copy->spilt, at, &end);
		end = sets_least(end, at + CHUNK);
		if (!bytes && !(bytes = malloc(sets_least(CHUNK, to - from))))
			return sets_fail_errno(call, ENOMEM);
		if (sets_call_check(call) || sets_copy_read(copy, call, bytes, end - at, at))
			result = -1;
		else if (sets_pwrite_all(out(copy), bytes, end - at, at))
			result = sets_fail_errno(call, errno);
		else if (!(result = mark(copy, call, at, end, false, false)) && copy->writing &&
			 !spilt)
			result = sets_copy_sum(copy, call, at, end);
	}
	if (bytes)
		restore_mtime(copy, &before);
	free(bytes);
	return result;
}

/* Make present the page that an offset is inside, unless it is at the edge. */
static int fill_around(struct sets_copy *copy, struct sets_call *call, int64_t offset)
{
	int64_t page = sets_page_floor(offset);

	return page == offset ? 0 : fill(copy, call, page, page + SETS_PAGE);
}

int sets_copy_evict(struct sets_copy *copy, struct sets_call *call, int64_t from, int64_t to,
		    bool spilt)
{
	if (from >= to)
		return 0;
	sets_copy_check_holes(copy);
	if (mark(copy, call, from, to, true, spilt))
		return -1;
	sets_roster_update(copy);
	struct stat before = raw_stat(copy);
	if (fallocate(out(copy), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, from, to - from))
		return sets_fail_errno(call, errno);
	restore_mtime(copy, &before);
	return 0;
}

int sets_copy_load(struct sets_copy *copy, struct sets_call *call)
{
	int64_t size = copy->stored.size;

	if (ftruncate(out(copy), size))
		return sets_fail_errno(call, errno);
	copy->sparse = true;
	return mark(copy, call, 0, size, true, false);
}

int sets_copy_fill_end(struct sets_copy *copy, struct sets_call *call)
{
	return fill(copy, call, sets_page_floor(sets_copy_size(copy)), INT64_MAX);
}

int sets_copy_make_whole(struct sets_copy *copy, struct sets_call *call)
{
	char limit[SETS_SIZE_TEXT];

	if (!copy->sparse)
		return 0;
	if (sets_copy_size(copy) > SETS_COPY_WHOLE_MAX)
		return sets_fail(call, EFBIG,
				 "this use needs all of it in memory, and it is over %s",
				 sets_size_text(SETS_COPY_WHOLE_MAX, limit));
	sets_stream_cancel(copy);
	sets_copy_check_holes(copy);
	if (fill(copy, call, 0, INT64_MAX))
		return -1;
	set_sparse(copy, false);
	return 0;
}

bool sets_copy_make_sparse(struct sets_copy *copy)
{
	if (!copy->sparse && !copy->unguarded && sets_copy_size(copy) > SETS_COPY_SMALL &&
	    !sets_copy_has_readers(copy))
		set_sparse(copy, true);
	return copy->sparse;
}

void sets_copy_check_holes(struct sets_copy *copy)
{
	static const char zeros[SETS_PAGE];
	char page[SETS_PAGE];

	for (size_t i = 0; i < copy->absent.count && !copy->spoilt; i++) {
		int64_t at = copy->absent.at[i].offset, end = at + copy->absent.at[i].length;
		/* Where pages are huge, the rest of one that is in use counts as data. */
		for (; (at = lseek(copy->fd, at, SEEK_DATA)) >= 0 && at < end; at += SETS_PAGE) {
			ssize_t got = sets_pread_all(copy->fd, page, sizeof(page), at);
			copy->spoilt |= got > 0 && memcmp(page, zeros, got);
		}
	}
}

/* Changing */

int sets_copy_write(struct sets_copy *copy, struct sets_call *call, const void *bytes,
		    size_t length, int64_t offset)
{
	int64_t end = offset + length;

	sets_stream_cancel(copy);
	if (fill_around(copy, call, offset) || fill_around(copy, call, end))
		return -1;
	if (sets_pwrite_all(out(copy), bytes, length, offset))
		return sets_fail_errno(call, errno);
	return mark(copy, call, offset, end, false, false);
}

int sets_copy_resize(struct sets_copy *copy, struct sets_call *call, int64_t size)
{
	copy->rewritten = true;
	sets_roster_update(copy);
	if (size != sets_copy_size(copy))
		sets_stream_cancel(copy);
	if (fill_around(copy, call, size))
		return -1;
	if (ftruncate(out(copy), size))
		return sets_fail_errno(call, errno);
	if (mark(copy, call, size, INT64_MAX, false, false))
		return -1;
	if (!copy->absent.count && !copy->stream)
		set_sparse(copy, false);
	sets_roster_update(copy);
	return 0;
}
