/* What the tests of the compress layer share. */
#ifndef SETS_TESTS_COMPRESS_RIG_H
#define SETS_TESTS_COMPRESS_RIG_H

#include "store_rig.h"

#include "codec/unpack.h"
#include "layer/compress/stored.h"
#include "layer/space.h"

static inline void enter_over(struct sets_store *lower, const char *path, const char *layout)
{
	struct sets_attachment at = {.lower = lower, .path = path, .value = layout, .id = "view"};

	sets_store_release(rig_store);
	rig_store = sets_layer_compress.attach(&call, &at);
	assert_non_null(rig_store);
}

static inline void enter(const char *layout)
{
	enter_over(sets_store_local(), rig_dir, layout);
}

static inline void make_foreign(const char *name, const char *bytes, size_t length)
{
	struct sets_file *plain = sets_file_of_bytes(&call, bytes, length);
	struct sets_file_stream source = sets_stream_of_file(plain, 0);
	struct sets_stream *packed = sets_encode(
		&call, sets_codec_of_name((struct sets_span){name, strlen(name)}), &source.stream);
	char chunk[4096];

	rig_write_raw(name, "w", "", 0);
	for (ssize_t got; (got = sets_stream_read(packed, &call, chunk, sizeof(chunk))) > 0;)
		rig_write_raw(name, "a", chunk, (size_t)got);
	sets_stream_close(packed);
	sets_file_close(plain);
}

static inline int64_t stored_size(const char *name)
{
	struct stat st;

	assert_int_equal(stat(name, &st), 0);
	return st.st_size;
}

static inline int move(const char *from, const char *to)
{
	return sets_store_rename(rig_store, &call, from, to, 0);
}

#endif
