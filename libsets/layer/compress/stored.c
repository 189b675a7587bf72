#include "config.h"

#include "layer/compress/stored.h"

#include "codec/decoded.h"
#include "layer/compress/splice.h"
#include "store/remote.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <xxhash.h>

#define REMEMBERED 4096

/*
 * The sizes of recent versions. Above all of those that we wrote, so that a line added to a gzip
 * file does not cost a pass over it.
 */
static struct memory {
	XXH128_hash_t key;
	int64_t size;
	bool written; /* by us, so it ends with its last member */
} memories[REMEMBERED];
static pthread_mutex_t memories_lock = PTHREAD_MUTEX_INITIALIZER;

static XXH128_hash_t key_of(const struct sets_stored *stored, const char *version)
{
	uint64_t seed = XXH64(stored->store->id, strlen(stored->store->id), 0);

	seed = XXH64(stored->path, strlen(stored->path), seed);
	return XXH3_128bits_withSeed(version, strlen(version), seed);
}

static void remember(const struct sets_stored *stored, const struct sets_stat *st, bool written)
{
	XXH128_hash_t key = key_of(stored, st->version);

	pthread_mutex_lock(&memories_lock);
	if (*st->version && st->size != SETS_NO_SIZE)
		memories[key.low64 % REMEMBERED] = (struct memory){key, st->size, written};
	pthread_mutex_unlock(&memories_lock);
}

static struct memory recall(const struct sets_stored *stored, const char *version)
{
	XXH128_hash_t key = key_of(stored, version);

	pthread_mutex_lock(&memories_lock);
	struct memory memory = memories[key.low64 % REMEMBERED];
	pthread_mutex_unlock(&memories_lock);
	return XXH128_isEqual(memory.key, key) ? memory : (struct memory){.size = SETS_NO_SIZE};
}

/* Takes raw. As zcat does, it goes by the content, whatever the suffix. */
static struct sets_file *decode(const struct sets_stored *stored, struct sets_call *call,
				struct sets_file *raw)
{
	uint8_t head[SETS_CODEC_HEAD];
	ssize_t got = sets_file_read_all(raw, call, head, sizeof(head), 0);
	const struct sets_codec *codec = got > 0 ? sets_codec_of_content(head, (size_t)got) : NULL;
	struct sets_file *plain = NULL;
	int opened = got < 0 ? -1 : 0;

	if (!got)
		return raw;
	/* Our own reader waits for a file that is being changed. */
	if (got > 0 ? sets_layout_marked(head, (size_t)got) : call->error == ESTALE) {
		opened = sets_layout_adopt(call, raw, stored->store, stored->path, &plain);
		if (opened > 0)
			return plain;
	}
	if (opened || !codec) {
		if (!opened && got > 0)
			sets_fail(call, EIO, "not in %s format", stored->codec->name);
		sets_file_close(raw);
		return NULL;
	}
	plain = sets_decoded_open(call, codec, raw, stored->store, stored->path);
	if (plain && plain->stat.size == SETS_NO_SIZE)
		plain->stat.size = recall(stored, plain->stat.version).size;
	return plain;
}

int sets_stored_open(const struct sets_stored *stored, struct sets_call *call, unsigned flags,
		     struct sets_file **file)
{
	if (sets_store_open(stored->store, call, stored->path, flags, file))
		return -1;
	if (stored->codec)
		*file = decode(stored, call, *file);
	return *file ? 0 : -1;
}

int sets_stored_stat(const struct sets_stored *stored, struct sets_call *call, unsigned flags,
		     struct sets_stat *st)
{
	struct sets_file *file = NULL;

	if (!stored->codec)
		return 0;
	st->size = recall(stored, st->version).size;
	if (st->size != SETS_NO_SIZE)
		return 0;
	if (flags & SETS_STAT_TYPE) {
		st->partial = true;
		return 0;
	}
	if (stored->codec != &sets_codec_zstd && *st->version)
		st->size = sets_decoded_known_size(call, stored->store, stored->path, st->version);
	if (st->size != SETS_NO_SIZE ||
	    (stored->codec != &sets_codec_zstd && !(flags & SETS_STAT_EXACT)))
		return 0;

	int result = sets_stored_open(stored, call, 0, &file);
	if (!result) {
		*st = file->stat;
		if (st->size == SETS_NO_SIZE && (flags & SETS_STAT_EXACT))
			result = (st->size = sets_decoded_size(file, call)) < 0 ? -1 : 0;
		remember(stored, st, false);
		sets_file_close(file);
	}
	/* What cannot be read must still be listed, moved and removed. */
	return result && call->error != EIO && call->error != EACCES && call->error != ESTALE &&
			       call->error != ENOTSUP
		       ? -1
		       : 0;
}

bool sets_stored_shape(const struct sets_stored *stored, struct sets_call *call,
		       struct sets_shape *shape)
{
	struct sets_index index;
	struct sets_file *raw;

	if (stored->codec != &sets_codec_zstd ||
	    sets_store_open(stored->store, call, stored->path, 0, &raw))
		return false;
	bool ours = sets_index_load(call, raw, &index) > 0;
	if (ours)
		*shape = index.shape;
	sets_index_free(&index);
	sets_file_close(raw);
	return ours;
}

/* The content from some offset on, as one member of a file in another program's format. */
struct member {
	const struct sets_codec *codec;
	int64_t start;
	struct sets_file_stream plain;
};

static struct sets_stream *start_member(struct sets_call *call, void *arg)
{
	struct member *member = arg;

	member->plain.offset = member->start;
	if (member->start && member->start == member->plain.file->stat.size)
		return &member->plain.stream;
	return sets_encode(call, member->codec, &member->plain.stream);
}

/* A file may end with padding or garbage, after which its tool reads no further member. */
static bool decodes_to(struct sets_call *call, const struct sets_codec *codec,
		       struct sets_file *raw, int64_t size)
{
	struct sets_file_stream source = sets_stream_of_file(raw, 0);
	struct sets_stream *plain = sets_decode(call, codec, &source.stream);
	char bytes[64 << 10];
	ssize_t got = plain ? 1 : -1;

	while (got > 0)
		size -= got = sets_stream_read(plain, call, bytes, sizeof(bytes));
	sets_stream_close(plain);
	return !got && !size;
}

/* Add to `old` the content from `start` on, or with no `old` write it all. 1 if that cannot be. */
static int commit_member(const struct sets_stored *stored, struct sets_call *call,
			 struct sets_file *old, int64_t start, struct sets_change change,
			 struct sets_stat *st)
{
	int64_t size = change.content->stat.size;
	struct member member = {stored->codec, start, sets_stream_of_file(change.content, 0)};
	struct sets_splice splice = {.old = old,
				     .cut = old ? old->stat.size : 0,
				     .start = start_member,
				     .arg = &member,
				     .endless = size == SETS_NO_SIZE};
	struct sets_file *content = sets_splice_open(call, &splice, stored->store);
	int result = 1;

	if (!content)
		return -1;
	change.patch = old;
	change.fence_length = 0;
	if (!old || recall(stored, old->stat.version).written ||
	    decodes_to(call, stored->codec, content, size))
		result = sets_splice_commit(stored->store, call, stored->path, content, change, st);
	sets_file_close(content);
	if (!result)
		st->size = member.plain.offset;
	return result;
}

static int append_member(const struct sets_stored *stored, struct sets_call *call,
			 struct sets_file *old, const struct sets_change *change,
			 struct sets_stat *st)
{
	struct sets_stat before = old->stat;
	const struct sets_codec *codec;

	if (sets_codec_of_file(old, call, &codec) ||
	    sets_stored_stat(stored, call, SETS_STAT_EXACT, &before))
		return -1;
	if (codec != stored->codec || old->stat.size == SETS_NO_SIZE || before.size <= 0 ||
	    strcmp(before.version, old->stat.version) || change->content->stat.size < before.size ||
	    (change->extent_count && change->extents[0].offset < before.size))
		return 1;
	return commit_member(stored, call, old, before.size, *change, st);
}

/* Returns 1 if the file must be written whole; then *shape is the one that it has, if any. */
static int patch(const struct sets_stored *stored, struct sets_call *call, struct sets_shape *shape,
		 const struct sets_change *change, struct sets_stat *st)
{
	struct sets_index index = {0};
	struct sets_file *old = NULL;
	int result = sets_store_open(stored->store, call, stored->path, 0, &old);

	if (result && call->error != ENOENT)
		return call->error == EACCES ? 1 : -1;
	if (result || !sets_version_agrees(old->stat.version, change->base))
		result = sets_fail(call, ESTALE, "the file was changed by another writer");
	else if (stored->codec == &sets_codec_zstd)
		result = sets_index_load(call, old, &index);

	if (result > 0 && change->content->stat.size == SETS_NO_SIZE)
		*shape = index.shape;
	else if (result > 0)
		result = sets_layout_commit(stored, call, old, &index, change, st);
	else if (!result)
		result = append_member(stored, call, old, change, st);
	sets_index_free(&index);
	sets_file_close(old);
	return result;
}

int sets_stored_commit(const struct sets_stored *stored, struct sets_call *call,
		       struct sets_shape shape, const struct sets_change *change,
		       struct sets_stat *st)
{
	int result = 1;

	if (!stored->codec)
		return sets_store_commit(stored->store, call, stored->path, change, st);
	if (!stored->codec->encoder)
		return sets_fail(call, EROFS, "%s files are read-only", stored->codec->suffix);
	if (change->patch && change->base && *change->base)
		result = patch(stored, call, &shape, change, st);
	if (result > 0 && stored->codec == &sets_codec_zstd)
		result = sets_layout_commit(stored, call, NULL,
					    &(struct sets_index){.shape = shape}, change, st);
	else if (result > 0)
		result = commit_member(stored, call, NULL, 0, *change, st);
	if (!result)
		remember(stored, st, true);
	return result;
}
