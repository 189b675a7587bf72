#include "config.h"

#include "codec/spool.h"

#include "base/io.h"
#include "codec/cache.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <zstd.h>

#define MEMORY_MAX (INT64_C(256) << 20)
#define DISK_MAX (INT64_C(16) << 30) /* and at most a quarter of the free space */
#define BLOCKS_MAX (INT64_C(1) << 21)
#define LEVEL (-1)

struct sets_spool {
	pthread_mutex_t lock;
	int fd;
	int64_t used, limit;
	struct sets_buf places; /* a struct sets_extent for each number; empty if it is not here */
};

struct sets_spool *sets_spool_new(bool secret)
{
	struct sets_spool *spool = malloc(sizeof(*spool));
	struct statvfs disk;

	if (!spool)
		return NULL;
	*spool = (struct sets_spool){.lock = PTHREAD_MUTEX_INITIALIZER,
				     .fd = secret ? -1 : sets_cache_scratch(),
				     .limit = MEMORY_MAX};
	if (spool->fd < 0)
		spool->fd = memfd_create("sets-spool", MFD_CLOEXEC);
	else if (!fstatvfs(spool->fd, &disk))
		spool->limit = MIN(DISK_MAX, (int64_t)(disk.f_bavail * disk.f_frsize / 4));
	if (spool->fd >= 0)
		return spool;
	free(spool);
	return NULL;
}

void sets_spool_free(struct sets_spool *spool)
{
	if (!spool)
		return;
	close(spool->fd);
	sets_buf_free(&spool->places);
	pthread_mutex_destroy(&spool->lock);
	free(spool);
}

static struct sets_extent get_place(struct sets_spool *spool, int64_t number)
{
	struct sets_extent place = {0};

	pthread_mutex_lock(&spool->lock);
	if ((uint64_t)number < spool->places.length / sizeof(place))
		place = ((struct sets_extent *)spool->places.data)[number];
	pthread_mutex_unlock(&spool->lock);
	return place;
}

static void set_place(struct sets_spool *spool, int64_t number, struct sets_extent place)
{
	static const struct sets_extent none;
	size_t end = (size_t)(number + 1) * sizeof(place);

	pthread_mutex_lock(&spool->lock);
	while (spool->places.length < end && !spool->places.failed)
		sets_buf_add(&spool->places, &none, sizeof(none));
	if (spool->places.length >= end)
		((struct sets_extent *)spool->places.data)[number] = place;
	pthread_mutex_unlock(&spool->lock);
}

/* The offset of `length` new bytes, or -1 if the spool is full. */
static int64_t reserve(struct sets_spool *spool, size_t length)
{
	pthread_mutex_lock(&spool->lock);
	int64_t offset = spool->used < spool->limit ? spool->used : -1;
	spool->used += (int64_t)length;
	pthread_mutex_unlock(&spool->lock);
	return offset;
}

bool sets_spool_has(struct sets_spool *spool, int64_t number)
{
	return get_place(spool, number).length > 0;
}

void sets_spool_put(struct sets_spool *spool, int64_t number, const void *bytes, size_t length)
{
	if (number >= BLOCKS_MAX || sets_spool_has(spool, number) || reserve(spool, 0) < 0)
		return;

	size_t room = ZSTD_compressBound(length);
	char *packed = malloc(room);
	if (!packed)
		return;
	size_t size = ZSTD_compress(packed, room, bytes, length, LEVEL);
	int64_t offset = ZSTD_isError(size) ? -1 : reserve(spool, size);
	if (offset >= 0 && !sets_pwrite_all(spool->fd, packed, size, offset))
		set_place(spool, number, (struct sets_extent){offset, (int64_t)size});
	free(packed);
}

ssize_t sets_spool_get(struct sets_spool *spool, int64_t number, void *bytes, size_t room)
{
	struct sets_extent place = get_place(spool, number);
	size_t size = (size_t)place.length;
	char *packed = size ? malloc(size) : NULL;
	bool whole =
		packed && sets_pread_all(spool->fd, packed, size, place.offset) == place.length;
	size_t length = whole ? ZSTD_decompress(bytes, room, packed, size) : 0;

	free(packed);
	if (whole && !ZSTD_isError(length))
		return (ssize_t)length;
	set_place(spool, number, (struct sets_extent){0});
	return -1;
}
