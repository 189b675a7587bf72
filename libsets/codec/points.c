#include "config.h"

#include "codec/points.h"

#include "base/map.h"

#include <dlfcn.h>
#include <errno.h>
#include <isa-l/igzip_lib.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <zstd.h>

#define SPACING (INT64_C(2) << 20)
#define IDLE_MAX (32 << 20) /* bytes of the indexes that are kept though nobody has them open */

struct sets_points {
	struct sets_identity identity;
	unsigned users; /* under the registry's lock, as are the next two */
	size_t idle_bytes;
	TAILQ_ENTRY(sets_points) idle;

	pthread_mutex_t lock;
	bool loaded, unsaved;
	int64_t size, spacing;
	struct sets_point **points;
	size_t count, bytes;
};

/* How a record of points starts. Each point follows as it is in memory. */
struct heading {
	uint64_t decoder;
	int64_t spacing;
};

static struct {
	pthread_mutex_t lock;
	struct sets_map all;
	TAILQ_HEAD(, sets_points) idle;
	size_t idle_bytes;
} registry = {.lock = PTHREAD_MUTEX_INITIALIZER, .idle = TAILQ_HEAD_INITIALIZER(registry.idle)};

/* A gzip point holds ISA-L's state, which another build of it might read differently. */
static uint64_t decoder_build(void)
{
	struct stat st = {0};
	Dl_info library;

	if (dladdr((void *)isal_inflate, &library))
		stat(library.dli_fname, &st);
	int64_t marks[] = {st.st_size, st.st_mtime, sizeof(struct inflate_state)};
	return sets_hash(marks, sizeof(marks));
}

static size_t point_size(const struct sets_point *point)
{
	return sizeof(*point) + point->length;
}

static struct sets_point *point_copy(const void *point, size_t size)
{
	struct sets_point *copy = malloc(size);

	return copy ? memcpy(copy, point, size) : NULL;
}

static void thin(struct sets_points *index)
{
	size_t kept = 0;

	for (size_t i = 0; i < index->count; i++) {
		if (i % 2) {
			index->points[kept++] = index->points[i];
		} else {
			index->bytes -= point_size(index->points[i]);
			free(index->points[i]);
		}
	}
	index->count = kept;
	index->spacing *= 2;
}

/* Takes the point, which may be NULL. */
static void append(struct sets_points *index, struct sets_point *point)
{
	struct sets_point **points = index->points;

	if (point && !(index->count & (index->count - 1)))
		points = reallocarray(points, 2 * index->count + 1, sizeof(struct sets_point *));
	if (!point || !points) {
		free(point);
		return;
	}
	index->points = points;
	points[index->count++] = point;
	index->bytes += point_size(point);
	if (index->bytes > SETS_POINTS_MAX)
		thin(index);
}

static int64_t load_size(const struct sets_identity *identity)
{
	struct sets_buf record = {0};
	int64_t size = SETS_NO_SIZE;

	if (sets_cache_load(identity, "size", &record) && record.length == sizeof(size))
		memcpy(&size, record.data, sizeof(size));
	sets_buf_free(&record);
	return size;
}

static void load(struct sets_points *index)
{
	struct sets_buf record = {0};
	struct heading heading;
	struct sets_point point;

	index->size = load_size(&index->identity);
	if (sets_cache_load(&index->identity, "points", &record) &&
	    record.length >= sizeof(heading)) {
		memcpy(&heading, record.data, sizeof(heading));
		size_t at = heading.decoder == decoder_build() ? sizeof(heading) : record.length;
		for (; record.length - at >= sizeof(point); at += point_size(&point)) {
			memcpy(&point, record.data + at, sizeof(point));
			if (point.length > record.length - at - sizeof(point))
				break;
			append(index, point_copy(record.data + at, point_size(&point)));
			index->spacing = heading.spacing;
		}
	}
	sets_buf_free(&record);
}

static void save_points(struct sets_points *index)
{
	if (!index->unsaved || !index->identity.key || index->identity.secret)
		return;

	struct heading heading = {.decoder = decoder_build(), .spacing = index->spacing};
	struct sets_buf record = {0};
	sets_buf_add(&record, &heading, sizeof(heading));
	for (size_t i = 0; i < index->count; i++)
		sets_buf_add(&record, index->points[i], point_size(index->points[i]));
	if (!record.failed)
		sets_cache_save(&index->identity, "points", record.data, record.length);
	sets_buf_free(&record);
	index->unsaved = false;
}

static void destroy(struct sets_points *index)
{
	if (index->identity.key)
		sets_map_remove(&registry.all, index->identity.key);
	for (size_t i = 0; i < index->count; i++)
		free(index->points[i]);
	pthread_mutex_destroy(&index->lock);
	free(index->points);
	free(index->identity.key);
	free(index);
}

static struct sets_points *create(const struct sets_identity *identity)
{
	struct sets_points *index = malloc(sizeof(*index));

	if (!index)
		return NULL;
	*index = (struct sets_points){.identity.secret = identity->secret,
				      .lock = PTHREAD_MUTEX_INITIALIZER,
				      .size = SETS_NO_SIZE,
				      .spacing = SPACING};
	if (identity->key && (!(index->identity.key = strdup(identity->key)) ||
			      sets_map_put(&registry.all, index->identity.key, index))) {
		destroy(index);
		return NULL;
	}
	return index;
}

static void leave_idle(struct sets_points *index)
{
	TAILQ_REMOVE(&registry.idle, index, idle);
	registry.idle_bytes -= index->idle_bytes;
}

static struct sets_points *hold(const struct sets_identity *identity, bool may_create)
{
	pthread_mutex_lock(&registry.lock);
	struct sets_points *index =
		identity->key ? sets_map_get(&registry.all, identity->key) : NULL;
	if (index && !index->users)
		leave_idle(index);
	if (!index && may_create)
		index = create(identity);
	if (index)
		index->users++;
	pthread_mutex_unlock(&registry.lock);
	return index;
}

struct sets_points *sets_points_open(const struct sets_identity *identity)
{
	struct sets_points *index = hold(identity, true);

	if (index) {
		pthread_mutex_lock(&index->lock);
		if (!index->loaded)
			load(index);
		index->loaded = true;
		pthread_mutex_unlock(&index->lock);
	}
	return index;
}

void sets_points_close(struct sets_points *index)
{
	if (!index)
		return;
	pthread_mutex_lock(&index->lock);
	save_points(index);
	pthread_mutex_unlock(&index->lock);

	pthread_mutex_lock(&registry.lock);
	if (--index->users) {
		/* The last user decides. */
	} else if (!index->identity.key || (index->identity.secret && index->count)) {
		/* Points hold plaintext, which must not outlast a vault's key. */
		destroy(index);
	} else {
		index->idle_bytes = sizeof(*index) + strlen(index->identity.key) + index->bytes;
		registry.idle_bytes += index->idle_bytes;
		TAILQ_INSERT_TAIL(&registry.idle, index, idle);
		for (struct sets_points *oldest = TAILQ_FIRST(&registry.idle), *next;
		     oldest && registry.idle_bytes > IDLE_MAX; oldest = next) {
			next = TAILQ_NEXT(oldest, idle);
			leave_idle(oldest);
			destroy(oldest);
		}
	}
	pthread_mutex_unlock(&registry.lock);
}

static struct sets_point *point_new(int64_t in, int64_t out, const void *state, size_t length)
{
	size_t room = length ? ZSTD_compressBound(length) : 0;
	struct sets_point *roomy = malloc(sizeof(*roomy) + room), *point = NULL;

	if (!roomy)
		return NULL;
	roomy->in = in;
	roomy->out = out;
	roomy->length = length ? ZSTD_compress(roomy->state, room, state, length, 1) : 0;
	if (!ZSTD_isError(roomy->length))
		point = point_copy(roomy, point_size(roomy));
	free(roomy);
	return point;
}

void sets_points_offer(struct sets_points *index, int64_t in, int64_t out, const void *state,
		       size_t length)
{
	pthread_mutex_lock(&index->lock);
	int64_t last = index->count ? index->points[index->count - 1]->out : 0;
	/* A point with next to no state is cheap, so those may be closer. */
	if (out - last >= (length > sizeof(int64_t) ? index->spacing : index->spacing / 8)) {
		append(index, point_new(in, out, state, length));
		index->unsaved = true;
	}
	pthread_mutex_unlock(&index->lock);
}

void sets_points_finish(struct sets_points *index, int64_t size)
{
	pthread_mutex_lock(&index->lock);
	if (index->size != size && size >= SETS_CACHE_WORTH)
		sets_cache_save(&index->identity, "size", &size, sizeof(size));
	index->size = size;
	save_points(index);
	pthread_mutex_unlock(&index->lock);
}

int64_t sets_points_size(struct sets_points *index)
{
	pthread_mutex_lock(&index->lock);
	int64_t size = index->size;
	pthread_mutex_unlock(&index->lock);
	return size;
}

int64_t sets_points_known_size(const struct sets_identity *identity)
{
	struct sets_points *index = hold(identity, false);
	int64_t size = index ? sets_points_size(index) : SETS_NO_SIZE;

	sets_points_close(index);
	return size == SETS_NO_SIZE ? load_size(identity) : size;
}

int64_t sets_points_find(struct sets_points *index, int64_t out, struct sets_point **point)
{
	size_t low = 0;

	pthread_mutex_lock(&index->lock);
	for (size_t high = index->count; low < high;) {
		size_t middle = low + (high - low) / 2;

		if (index->points[middle]->out <= out)
			low = middle + 1;
		else
			high = middle;
	}
	const struct sets_point *found = low ? index->points[low - 1] : NULL;
	if (point)
		found = *point = found ? point_copy(found, point_size(found)) : NULL;
	int64_t offset = found ? found->out : 0;
	pthread_mutex_unlock(&index->lock);
	return offset;
}

int sets_point_state(const struct sets_point *point, struct sets_call *call, void *state,
		     size_t length)
{
	if (ZSTD_decompress(state, length, point->state, point->length) != length)
		return sets_fail(call, EIO, "its cached index is damaged");
	return 0;
}
