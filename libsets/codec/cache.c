#include "config.h"

#include "codec/cache.h"

#include "base/io.h"
#include "base/map.h"
#include "wire/places.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <isa-l/crc.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FORMAT "libsets index 1"
#define DIRECTORY_MAX (INT64_C(512) << 20)
#define TRIM_EVERY (DIRECTORY_MAX / 16)
#define DISK_BLOCK 4096

struct sets_identity sets_identity_of(const struct sets_store *store, const char *path,
				      const char *version)
{
	return (struct sets_identity){
		.key = store && *version ? sets_format("%s\n%s\n%s", store->id, path, version)
					 : NULL,
		.secret = !store || store->secret};
}

struct sets_identity sets_identity_within(const struct sets_identity *outer, const char *kind,
					  int64_t offset)
{
	return (struct sets_identity){
		.key = outer->key ? sets_format("%s\n%s %" PRId64, outer->key, kind, offset) : NULL,
		.secret = outer->secret};
}

static bool make_directory(char path[PATH_MAX])
{
	return !sets_dir_path(NULL, SETS_DIR_CACHE, "index", path, PATH_MAX) &&
	       !sets_make_dirs(path, 0700);
}

int sets_cache_scratch(void)
{
	char path[PATH_MAX];

	return make_directory(path) ? open(path, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600) : -1;
}

/*
 * Where a record lies, and what it starts with. A key can hold a signed address, so only hashes of
 * it are written: one in the name, and an unrelated one in the label.
 */
struct location {
	char path[PATH_MAX];
	char label[64];
};

static bool locate(const struct sets_identity *identity, const char *kind, struct location *at)
{
	char name[64];

	if (!identity->key || identity->secret)
		return false;
	size_t length = strlen(identity->key);
	snprintf(name, sizeof(name), "index/%016" PRIx64 ".%s", sets_hash(identity->key, length),
		 kind);
	snprintf(at->label, sizeof(at->label), FORMAT " %08" PRIx32 " %zx\n",
		 crc32_gzip_refl(0, (const unsigned char *)identity->key, length), length);
	return !sets_dir_path(NULL, SETS_DIR_CACHE, name, at->path, sizeof(at->path));
}

static bool read_record(int fd, const char *label, struct sets_buf *record)
{
	char found[sizeof(((struct location *)NULL)->label)];
	ssize_t start = (ssize_t)strlen(label);
	uint32_t crc;
	struct stat st;

	if (fstat(fd, &st) || st.st_size > DIRECTORY_MAX ||
	    sets_read_all(fd, found, (size_t)start) != start ||
	    memcmp(found, label, (size_t)start) ||
	    sets_read_all(fd, &crc, sizeof(crc)) != sizeof(crc))
		return false;

	size_t length = (size_t)(st.st_size - start) - sizeof(crc);
	char *bytes = sets_buf_room(record, length);
	if (!bytes || sets_read_all(fd, bytes, length) != (ssize_t)length ||
	    crc32_gzip_refl(0, (unsigned char *)bytes, length) != crc)
		return false;
	bytes[length] = '\0';
	record->length = length;
	return true;
}

bool sets_cache_load(const struct sets_identity *identity, const char *kind,
		     struct sets_buf *record)
{
	struct location at;
	int fd = locate(identity, kind, &at) ? open(at.path, O_RDONLY | O_CLOEXEC) : -1;

	if (fd < 0)
		return false;
	bool sound = read_record(fd, at.label, record);
	if (sound)
		futimens(fd, NULL);
	else
		sets_buf_free(record);
	close(fd);
	return sound;
}

struct resident {
	time_t used;
	int64_t size;
	char name[48];
};

static int newest_first(const void *a, const void *b)
{
	time_t first = ((const struct resident *)a)->used,
	       second = ((const struct resident *)b)->used;

	return (first < second) - (first > second);
}

/* Remove the records that were used longest ago, until the rest fit. */
static void trim(const char *path)
{
	DIR *dir = opendir(path);
	struct sets_buf list = {0};
	struct stat st;

	if (!dir)
		return;
	for (struct dirent *entry; (entry = readdir(dir));) {
		struct resident one = {0};

		if (strlen(entry->d_name) >= sizeof(one.name) ||
		    fstatat(dirfd(dir), entry->d_name, &st, AT_SYMLINK_NOFOLLOW) ||
		    !S_ISREG(st.st_mode))
			continue;
		one.used = st.st_mtime;
		one.size = st.st_size + DISK_BLOCK;
		memcpy(one.name, entry->d_name, strlen(entry->d_name));
		sets_buf_add(&list, &one, sizeof(one));
	}

	struct resident *all = (struct resident *)list.data;
	size_t count = list.length / sizeof(*all);
	int64_t total = 0;
	if (count)
		qsort(all, count, sizeof(*all), newest_first);
	for (size_t i = 0; i < count; i++)
		if ((total += all[i].size) > DIRECTORY_MAX)
			unlinkat(dirfd(dir), all[i].name, 0);
	sets_buf_free(&list);
	closedir(dir);
}

void sets_cache_save(const struct sets_identity *identity, const char *kind, const void *record,
		     size_t length)
{
	static _Atomic int64_t untrimmed = TRIM_EVERY;
	char directory[PATH_MAX], temporary[PATH_MAX + 8];
	struct location at;

	if (!locate(identity, kind, &at) || !make_directory(directory))
		return;
	snprintf(temporary, sizeof(temporary), "%s.XXXXXX", at.path);
	int fd = mkostemp(temporary, O_CLOEXEC);
	if (fd < 0)
		return;

	/* No sync: the checksum tells a record that a power cut left unfinished. */
	uint32_t crc = crc32_gzip_refl(0, record, length);
	if (sets_write_all(fd, at.label, strlen(at.label)) ||
	    sets_write_all(fd, &crc, sizeof(crc)) || sets_write_all(fd, record, length) ||
	    rename(temporary, at.path))
		unlink(temporary);
	close(fd);
	if (atomic_fetch_add(&untrimmed, (int64_t)length + DISK_BLOCK) >= TRIM_EVERY) {
		untrimmed = 0;
		trim(directory);
	}
}
