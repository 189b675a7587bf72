/*
 * What has changed in a working copy. Programs write to it without telling us, through mappings
 * too, so each page that is present is compared with the hash of the stored one.
 */
#include "config.h"

#include "daemon/write/copy.h"

#include "base/io.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define CHUNK (64 * SETS_PAGE)

/* Unknown outside the daemon, so that no content can be made to collide. */
static unsigned char secret[XXH3_SECRET_DEFAULT_SIZE];

static void make_secret(void)
{
	if (getentropy(secret, sizeof(secret)))
		abort();
}

static struct sets_sum sum_of(const char *bytes, int64_t length, int64_t offset)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, make_secret);
	XXH128_hash_t hash = XXH3_128bits_withSecret(bytes, length, secret, sizeof(secret));
	return (struct sets_sum){offset, {hash.low64, hash.high64}};
}

/* The index of the first sum at or after an offset. */
static size_t search(const struct sets_copy *copy, int64_t offset)
{
	size_t low = 0, high = copy->sum_count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (copy->sums[middle].offset >= offset)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

int sets_copy_sum(struct sets_copy *copy, struct sets_call *call, int64_t from, int64_t to)
{
	size_t first = search(copy, from), last = search(copy, to);
	size_t count = (to - from + SETS_PAGE - 1) / SETS_PAGE, rest = copy->sum_count - last;
	struct sets_sum *sums =
		reallocarray(copy->sums, copy->sum_count + count + 1, sizeof(*sums));
	char page[SETS_PAGE];
	int result = 0;

	if (!sums)
		return sets_fail_errno(call, ENOMEM);
	copy->sums = sums;
	memmove(sums + first + count, sums + last, rest * sizeof(*sums));
	for (int64_t at = from; at < to && !result; at += SETS_PAGE) {
		int64_t length = sets_least(SETS_PAGE, to - at);
		if (!(result = sets_copy_read(copy, call, page, length, at)))
			sums[first++] = sum_of(page, length, at);
	}
	copy->sum_count = result ? 0 : first + rest;
	return result;
}

/* Reading a revision */

static ssize_t revision_read(struct sets_file *file, struct sets_call *call, void *bytes,
			     size_t length, int64_t offset)
{
	struct sets_revision *revision = (struct sets_revision *)file;
	int64_t end = sets_least(file->stat.size, offset + length);

	if (offset >= end)
		return 0;
	if (revision->snapshot < 0)
		return sets_copy_read(revision->copy, call, bytes, end - offset, offset)
			       ? -1
			       : end - offset;
	if (!revision->snapshot_whole && !sets_extents_has(&revision->changed, offset, &end))
		return sets_file_read(revision->copy->base, call, bytes, end - offset, offset);
	ssize_t got = pread(revision->snapshot, bytes, end - offset, offset);
	return got < 0 ? sets_fail_errno(call, errno) : got;
}

static void revision_close(struct sets_file *file)
{
	struct sets_revision *revision = (struct sets_revision *)file;

	if (revision->snapshot >= 0)
		close(revision->snapshot);
	sets_extents_free(&revision->changed);
	free(revision->sums);
}

static const struct sets_file_ops revision_ops = {.read = revision_read, .close = revision_close};

/* Making one */

/* How many bytes at the start of a page are as stored: none, or all that were stored. */
static int64_t unchanged(const struct sets_copy *copy, const char *page, int64_t length,
			 struct sets_sum *now)
{
	size_t index = search(copy, now->offset);
	int64_t stored = sets_least(SETS_PAGE, copy->stored.size - now->offset);

	if (index == copy->sum_count || stored <= 0 || stored > length)
		return 0;
	struct sets_sum start = stored == length ? *now : sum_of(page, stored, now->offset);
	return memcmp(&start, &copy->sums[index], sizeof(start)) ? 0 : stored;
}

static int compare(struct sets_revision *revision, struct sets_call *call, const char *bytes,
		   int64_t from, int64_t to)
{
	int64_t first = to, last = from;

	for (int64_t at = from; at < to; at += SETS_PAGE) {
		int64_t length = sets_least(SETS_PAGE, to - at);
		struct sets_sum sum = sum_of(bytes + (at - from), length, at);
		int64_t same = unchanged(revision->copy, bytes + (at - from), length, &sum);
		if (sets_extents_set(&revision->changed, call, at + same, at + length, true))
			return -1;
		if (revision->sums)
			revision->sums[revision->sum_count++] = sum;
		if (same < length || revision->snapshot_whole) {
			first = sets_least(first, at);
			last = at + length;
		}
	}
	if (revision->snapshot >= 0 && first < last &&
	    sets_pwrite_all(revision->snapshot, bytes + (first - from), last - first, first))
		return sets_fail_errno(call, errno);
	return 0;
}

static int scan(struct sets_revision *revision, struct sets_call *call, char *bytes)
{
	struct sets_copy *copy = revision->copy;

	for (int64_t at = 0, end; at < revision->file.stat.size; at = end) {
		end = revision->file.stat.size;
		bool absent = sets_extents_has(&copy->absent, at, &end);
		if (absent && !sets_extents_has(&copy->spilt, at, &end))
			continue;
		size_t next = search(copy, at);
		int64_t summed = next < copy->sum_count ? copy->sums[next].offset : end;
		if (revision->snapshot < 0 && (absent || summed > at)) {
			end = absent ? end : sets_least(end, summed);
			if (sets_extents_set(&revision->changed, call, at, end, true))
				return -1;
			continue;
		}
		end = sets_least(end, at + (copy->sparse ? SETS_PAGE : CHUNK));
		if (sets_call_check(call) || sets_copy_read(copy, call, bytes, end - at, at) ||
		    compare(revision, call, bytes, at, end))
			return -1;
	}
	return 0;
}

int sets_revision_make(struct sets_revision *revision, struct sets_call *call,
		       struct sets_copy *copy, bool last)
{
	*revision = (struct sets_revision){.file.ops = &revision_ops, .copy = copy, .snapshot = -1};
	sets_copy_stat(copy, &revision->file.stat);
	int64_t size = revision->file.stat.size;

	/* Before its end, a sparse copy changes only through its taker. */
	if (!last && !copy->sparse) {
		revision->snapshot_whole = size <= CHUNK || sets_copy_place(copy)->store->remote;
		revision->snapshot = memfd_create("sets-revision", MFD_CLOEXEC);
		if (revision->snapshot < 0 ||
		    !(revision->sums = calloc(size / SETS_PAGE + 1, sizeof(*revision->sums))))
			return sets_fail_errno(call, errno);
	}
	char *bytes = malloc(sets_least(CHUNK, size + 1));
	int result = bytes ? scan(revision, call, bytes) : sets_fail_errno(call, ENOMEM);
	free(bytes);
	return result;
}

bool sets_revision_replaces(const struct sets_revision *revision)
{
	int64_t end = revision->file.stat.size;

	return !end ||
	       (sets_extents_has(&revision->changed, 0, &end) && end == revision->file.stat.size);
}

bool sets_revision_needs_base(const struct sets_revision *revision)
{
	if (sets_revision_replaces(revision))
		return false;
	return revision->snapshot < 0 ? revision->copy->absent.count : !revision->snapshot_whole;
}

bool sets_revision_appends(const struct sets_revision *revision)
{
	const struct sets_extents *changed = &revision->changed;

	return revision->copy->appended && changed->count == 1 &&
	       changed->at->offset == revision->copy->stored.size;
}

struct sets_change sets_revision_change(struct sets_revision *revision)
{
	const struct sets_copy *copy = revision->copy;
	struct sets_change change = sets_change_of(&revision->file);

	change.base = copy->exists && *copy->stored.version ? copy->stored.version : NULL;
	change.patch = change.base;
	change.extents = revision->changed.at;
	change.extent_count = revision->changed.count;
	change.exclusive = !copy->exists;
	if (!copy->exists || copy->mode != copy->stored.mode)
		change.mode = copy->mode;
	/* Writing through a mapping leaves a memfd's time as it was. */
	if (copy->dated || revision->file.stat.mtime != copy->mtime)
		change.mtime = revision->file.stat.mtime;
	return change;
}
