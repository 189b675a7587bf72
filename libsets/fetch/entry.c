/* One entry of the disk cache: its bytes, and the record that says which of them are there. */
#include "config.h"

#include "fetch/shelf.h"

#include "base/io.h"
#include "base/map.h"
#include "fetch/pins.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define RANGES_MAX (1 << 22)

/* The ranges follow it. */
struct record {
	uint64_t checksum; /* of the rest, so that one cut short by a kill is no record */
	int64_t size, mtime;
	uint32_t mode, uid, gid, range_count;
	char version[SETS_VERSION_MAX];
};

static uint64_t checksum(const struct record *record, const struct sets_range *ranges)
{
	return sets_hash(&record->size, sizeof(*record) - sizeof(record->checksum)) ^
	       sets_hash(ranges, record->range_count * sizeof(*ranges));
}

static void charge(struct sets_entry *entry, bool counted)
{
	int64_t pages = entry->have.bytes / SETS_PAGE + (int64_t)entry->have.count + 1;

	sets_shelf_charge(entry, sets_pins_has(entry->name) ? 0 : pages * SETS_PAGE, counted);
}

static struct sets_entry *new_entry(const char *name)
{
	struct sets_entry *entry = calloc(1, sizeof(*entry));

	if (!entry)
		return NULL;
	memcpy(entry->name, name, SETS_DIGEST_TEXT);
	entry->fd = -1;
	if (!sets_shelf_list(entry))
		return entry;
	free(entry);
	return NULL;
}

static void free_entry(struct sets_entry *entry)
{
	sets_shelf_unlist(entry);
	if (entry->fd >= 0)
		close(entry->fd);
	sets_ranges_free(&entry->have);
	free(entry);
}

static bool read_record(struct sets_entry *entry, int fd)
{
	struct record record;
	struct stat own, data;

	if (sets_read_all(fd, &record, sizeof(record)) != sizeof(record) ||
	    record.range_count > RANGES_MAX || fstat(fd, &own) || fstat(entry->fd, &data))
		return false;
	size_t size = record.range_count * sizeof(struct sets_range);
	struct sets_range *ranges = malloc(size + 1);
	bool good = ranges && sets_read_all(fd, ranges, size) == (ssize_t)size &&
		    record.checksum == checksum(&record, ranges);
	for (size_t i = 0; good && i < record.range_count; i++)
		good = ranges[i].end <= data.st_size &&
		       !sets_ranges_add(&entry->have, ranges[i].start, ranges[i].end);
	free(ranges);

	sets_stat_init(&entry->stat, S_IFREG);
	entry->stat.size = record.size;
	entry->stat.mtime = record.mtime;
	entry->stat.mode = record.mode;
	entry->stat.uid = record.uid;
	entry->stat.gid = record.gid;
	memcpy(entry->stat.version, record.version, SETS_VERSION_MAX - 1);
	entry->confirmed = own.st_mtim.tv_sec * SETS_SECOND + own.st_mtim.tv_nsec;
	return good;
}

bool sets_cache_has(const char *name)
{
	return !faccessat(sets_shelf_dir(), sets_record_name(name).text, F_OK, 0);
}

struct sets_entry *sets_entry_load(const char *name)
{
	struct sets_entry *entry = sets_cache_has(name) ? new_entry(name) : NULL;

	if (!entry)
		return NULL;
	int fd = openat(sets_shelf_dir(), sets_record_name(name).text, O_RDONLY | O_CLOEXEC);
	entry->fd = openat(sets_shelf_dir(), name, O_RDWR | O_CLOEXEC);
	bool good = fd >= 0 && entry->fd >= 0 && read_record(entry, fd);
	if (fd >= 0)
		close(fd);
	if (!good) {
		free_entry(entry);
		return NULL;
	}
	charge(entry, true);
	return entry;
}

static int create_data(const char *name)
{
	return openat(sets_shelf_dir(), name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
}

static bool is_full(int error)
{
	return error == ENOSPC || error == EDQUOT;
}

static int fail_to_write(struct sets_call *call)
{
	return sets_fail(call, errno == ENOENT ? EIO : errno, "cannot write to the cache: %s",
			 strerror(errno));
}

struct sets_entry *sets_entry_create(struct sets_call *call, const char *name,
				     const struct sets_stat *st)
{
	sets_cache_remove(name);
	struct sets_entry *entry = new_entry(name);
	if (!entry) {
		sets_fail_errno(call, ENOMEM);
		return NULL;
	}
	entry->stat = *st;
	entry->changed = true;
	entry->fd = create_data(name);
	if (entry->fd < 0 && is_full(errno)) {
		sets_shelf_make_room(true);
		entry->fd = create_data(name);
	}
	if (entry->fd < 0) {
		fail_to_write(call);
		free_entry(entry);
		return NULL;
	}
	charge(entry, false);
	return entry;
}

int sets_entry_write(struct sets_entry *entry, struct sets_call *call, const void *bytes,
		     size_t length, int64_t offset)
{
	if (sets_pwrite_all(entry->fd, bytes, length, offset)) {
		if (!is_full(errno))
			return fail_to_write(call);
		sets_shelf_make_room(true);
		if (sets_pwrite_all(entry->fd, bytes, length, offset))
			return fail_to_write(call);
	}
	if (sets_ranges_add(&entry->have, offset, offset + (int64_t)length))
		return sets_fail_errno(call, ENOMEM);
	entry->changed = true;
	charge(entry, false);
	return sets_shelf_make_room(false);
}

void sets_entry_trim(struct sets_entry *entry, const struct sets_ranges *keep)
{
	struct sets_ranges kept = {0};
	int64_t end = 0;

	/* The record goes first, so that it never claims a hole. */
	sets_shelf_lock();
	if (entry->listed)
		unlinkat(sets_shelf_dir(), sets_record_name(entry->name).text, 0);
	sets_shelf_unlock();
	for (size_t i = 0; i < keep->count; i++) {
		struct sets_range wanted = keep->items[i];

		for (const struct sets_range *had;
		     (had = sets_ranges_from(&entry->have, wanted.start)) &&
		     had->start < wanted.end && wanted.start < wanted.end;
		     wanted.start = had->end)
			sets_ranges_add(&kept,
					had->start > wanted.start ? had->start : wanted.start,
					had->end < wanted.end ? had->end : wanted.end);
	}
	for (size_t i = 0; i <= kept.count && entry->have.count; i++) {
		int64_t next = i < kept.count ? kept.items[i].start
					      : entry->have.items[entry->have.count - 1].end;

		if (next > end)
			fallocate(entry->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, end,
				  next - end);
		end = i < kept.count ? kept.items[i].end : next;
	}
	sets_ranges_free(&entry->have);
	entry->have = kept;
	entry->changed = true;
	charge(entry, false);
}

bool sets_entry_is_whole(const struct sets_entry *entry)
{
	return entry->have.bytes == entry->stat.size;
}

static void write_record(struct sets_entry *entry, int fd, const struct timespec times[2])
{
	const struct sets_stat *st = &entry->stat;
	struct record record = {.size = st->size,
				.mtime = st->mtime,
				.mode = st->mode,
				.uid = st->uid,
				.gid = st->gid,
				.range_count = (uint32_t)entry->have.count};

	memcpy(record.version, st->version, strlen(st->version));
	record.checksum = checksum(&record, entry->have.items);
	if (!sets_write_all(fd, &record, sizeof(record)))
		sets_write_all(fd, entry->have.items,
			       entry->have.count * sizeof(struct sets_range));
	futimens(fd, times);
	close(fd);
}

void sets_entry_save(struct sets_entry *entry)
{
	const struct timespec times[2] = {
		{.tv_nsec = UTIME_NOW},
		{entry->confirmed / SETS_SECOND, entry->confirmed % SETS_SECOND}};
	struct sets_record_name name = sets_record_name(entry->name);
	int fd = -1;

	/* With no version, the missing parts could never be matched to these. */
	if (!*entry->stat.version && !sets_entry_is_whole(entry))
		return;
	/* A pinned entry is trusted even after a power cut. */
	bool durable = entry->changed && sets_pins_has(entry->name);
	if (durable && fdatasync(entry->fd))
		return;
	sets_shelf_lock();
	if (entry->listed && entry->changed)
		fd = openat(sets_shelf_dir(), name.text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
	else if (entry->listed)
		utimensat(sets_shelf_dir(), name.text, times, 0);
	sets_shelf_unlock();
	if (fd >= 0)
		write_record(entry, fd, times);
	entry->changed = false;
}

void sets_entry_close(struct sets_entry *entry)
{
	sets_entry_save(entry);
	free_entry(entry);
	sets_shelf_make_room(false);
}
