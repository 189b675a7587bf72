/* xz. The file's own index gives its size, and its blocks as restart points. */
#include "config.h"

#include "codec/engine.h"
#include "codec/library.h"

#include <errno.h>
#include <lzma.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define MEMORY_MAX (UINT64_C(2) << 30) /* xz's largest dictionary is 1.5 GiB */
#define PADDING_MAX 16384	       /* after a stream; with more, the size is found by a pass */

/* clang-format off */
#define FUNCTIONS(F) \
	F(lzma_stream_decoder) F(lzma_easy_encoder) F(lzma_code) F(lzma_end) \
	F(lzma_block_header_decode) F(lzma_block_decoder) F(lzma_raw_decoder_memusage) \
	F(lzma_stream_footer_decode) F(lzma_index_decoder) F(lzma_index_end) \
	F(lzma_index_stream_flags) F(lzma_index_stream_padding) F(lzma_index_stream_size) \
	F(lzma_index_cat) F(lzma_index_memused) \
	F(lzma_index_iter_init) F(lzma_index_iter_next) F(lzma_index_uncompressed_size)
/* clang-format on */
SETS_LIBRARY(lib, "liblzma.so.5", FUNCTIONS);

/* From a restart point, the rest of that stream is taken apart here; later streams by liblzma. */
enum stage {
	STREAMS,
	BETWEEN_BLOCKS,
	BLOCK,
	INDEX
};

struct xz {
	struct sets_coder coder;
	lzma_stream z;
	enum stage stage;
	lzma_check check;
	lzma_block block;
	lzma_index *skipped;
};

static bool recognises(const unsigned char *head, size_t length)
{
	return length >= 6 && !memcmp(head, "\3757zXZ", 6);
}

static int verdict(struct xz *self, struct sets_call *call, lzma_ret result)
{
	switch (result) {
	case LZMA_OK:
	case LZMA_STREAM_END:
		return 0;
	case LZMA_MEM_ERROR:
		return sets_fail_errno(call, ENOMEM);
	case LZMA_MEMLIMIT_ERROR:
		return sets_fail(call, EFBIG, "its xz dictionary is over the limit of 2 GiB");
	case LZMA_BUF_ERROR:
		return sets_fail_cut(call, "xz");
	case LZMA_OPTIONS_ERROR:
		return sets_coder_damaged(&self->coder, call, "unknown options");
	default:
		return sets_coder_damaged(&self->coder, call, "invalid code or wrong checksum");
	}
}

/* Returns as an engine's run does. */
static int step(struct xz *self, struct sets_call *call, bool finish)
{
	struct sets_coder *coder = &self->coder;
	lzma_stream *z = &self->z;

	z->next_in = coder->in;
	z->avail_in = coder->available;
	z->next_out = coder->out;
	z->avail_out = coder->room;
	lzma_ret result = lib.lzma_code(z, finish ? LZMA_FINISH : LZMA_RUN);
	sets_coder_advance(coder, coder->available - z->avail_in, coder->room - z->avail_out);
	return verdict(self, call, result) ? -1 : result != LZMA_STREAM_END;
}

static int start_streams(struct xz *self, struct sets_call *call)
{
	self->stage = STREAMS;
	return verdict(self, call,
		       lib.lzma_stream_decoder(&self->z, MEMORY_MAX, LZMA_CONCATENATED));
}

static int start_block(struct xz *self, struct sets_call *call)
{
	unsigned char header[LZMA_BLOCK_HEADER_SIZE_MAX];
	lzma_filter filters[LZMA_FILTERS_MAX + 1];

	self->stage = BLOCK;
	self->block = (lzma_block){.header_size = lzma_block_header_size_decode(*self->coder.in),
				   .check = self->check,
				   .filters = filters};
	lzma_ret result = LZMA_OK;
	int failed = sets_coder_take(&self->coder, call, header, self->block.header_size) ||
		     verdict(self, call, lib.lzma_block_header_decode(&self->block, NULL, header));
	if (!failed) {
		result = lib.lzma_raw_decoder_memusage(filters) > MEMORY_MAX
				 ? LZMA_MEMLIMIT_ERROR
				 : lib.lzma_block_decoder(&self->z, &self->block);
		for (lzma_filter *filter = filters; filter->id != LZMA_VLI_UNKNOWN; filter++)
			free(filter->options);
	}
	self->block.filters = NULL;
	return failed ? -1 : verdict(self, call, result);
}

/* Pass a stream's footer and the padding after it. */
static int leave_stream(struct xz *self, struct sets_call *call)
{
	struct sets_coder *coder = &self->coder;

	lib.lzma_index_end(self->skipped, NULL);
	self->skipped = NULL;
	for (size_t skip = LZMA_STREAM_HEADER_SIZE; skip; skip = *coder->in ? 0 : 4) {
		if (sets_coder_take(coder, call, NULL, skip) || sets_coder_fill(coder, call, 1))
			return -1;
		if (!coder->available)
			return 0;
	}
	return start_streams(self, call) ? -1 : 1;
}

static int decoder_start(struct sets_coder *coder, struct sets_call *call,
			 const struct sets_point *point)
{
	struct xz *self = (struct xz *)coder;

	if (sets_library_load(&lib.library, call))
		return -1;
	if (!point)
		return start_streams(self, call);
	self->stage = BETWEEN_BLOCKS;
	return sets_point_state(point, call, &self->check, sizeof(self->check));
}

static int run(struct sets_coder *coder, struct sets_call *call)
{
	struct xz *self = (struct xz *)coder;

	/* While the last step filled its room, there may be more to give without input. */
	if ((self->z.avail_out || self->stage != STREAMS) && sets_coder_fill(coder, call, 1))
		return -1;
	if (self->stage == BETWEEN_BLOCKS) {
		if (!coder->available)
			return sets_fail_cut(call, "xz");
		self->stage = INDEX;
		if (*coder->in ? start_block(self, call)
			       : verdict(self, call,
					 lib.lzma_index_decoder(&self->z, &self->skipped,
								SETS_POINTS_MAX)))
			return -1;
	}

	int more = step(self, call, coder->drained);
	if (more || self->stage == STREAMS)
		return more;
	if (self->stage == INDEX)
		return leave_stream(self, call);
	self->stage = BETWEEN_BLOCKS;
	return 1;
}

static void end(struct sets_coder *coder)
{
	if (lib.library.loaded)
		lib.lzma_end(&((struct xz *)coder)->z);
}

/* The index that lies between two offsets, or NULL. */
static lzma_index *read_index(struct sets_file *raw, struct sets_call *call, int64_t offset,
			      int64_t end, uint64_t memory)
{
	unsigned char bytes[8192];
	lzma_stream z = LZMA_STREAM_INIT;
	lzma_index *table = NULL;
	lzma_ret result = lib.lzma_index_decoder(&z, &table, memory);

	while (result == LZMA_OK && offset < end) {
		ssize_t got = sets_file_read(raw, call, bytes,
					     MIN(sizeof(bytes), (size_t)(end - offset)), offset);

		if (got <= 0)
			break;
		z.next_in = bytes;
		z.avail_in = (size_t)got;
		offset += got;
		result = lib.lzma_code(&z, LZMA_RUN);
	}
	lib.lzma_end(&z);
	return result == LZMA_STREAM_END ? table : NULL;
}

/* The index of the stream that ends, with its padding, at *end, which moves to its start. */
static lzma_index *read_last_stream(struct sets_file *raw, struct sets_call *call, int64_t *end,
				    uint64_t memory)
{
	unsigned char tail[PADDING_MAX + LZMA_STREAM_HEADER_SIZE];
	size_t length = MIN(sizeof(tail), (size_t)*end), padding = 0;
	lzma_stream_flags flags;

	if (sets_file_read_all(raw, call, tail, length, *end - (int64_t)length) != (ssize_t)length)
		return NULL;
	for (; length >= 4 && !memcmp(tail + length - 4, "\0\0\0", 4); length -= 4)
		padding += 4;
	int64_t footer = *end - (int64_t)padding - LZMA_STREAM_HEADER_SIZE;
	if (length < LZMA_STREAM_HEADER_SIZE ||
	    lib.lzma_stream_footer_decode(&flags, tail + length - LZMA_STREAM_HEADER_SIZE) ||
	    flags.backward_size > (uint64_t)footer)
		return NULL;

	lzma_index *table =
		read_index(raw, call, footer - (int64_t)flags.backward_size, footer, memory);
	if (!table)
		return NULL;
	*end -= (int64_t)(padding + lib.lzma_index_stream_size(table));
	if (*end >= 0 && !lib.lzma_index_stream_flags(table, &flags) &&
	    !lib.lzma_index_stream_padding(table, padding))
		return table;
	lib.lzma_index_end(table, NULL);
	return NULL;
}

/* All the streams' indexes as one, or NULL. liblzma has a call for this only from 5.4. */
static lzma_index *read_streams(struct sets_file *raw, struct sets_call *call)
{
	lzma_index *later = NULL;

	for (int64_t end = raw->stat.size; end;) {
		uint64_t used = later ? lib.lzma_index_memused(later) : 0;
		lzma_index *table =
			used < SETS_POINTS_MAX
				? read_last_stream(raw, call, &end, SETS_POINTS_MAX - used)
				: NULL;

		if (!table || (later && lib.lzma_index_cat(table, later, NULL))) {
			lib.lzma_index_end(table, NULL);
			lib.lzma_index_end(later, NULL);
			return NULL;
		}
		later = table;
	}
	return later;
}

static void survey(struct sets_file *raw, struct sets_call *call, struct sets_points *index)
{
	lzma_index *table = sets_library_load(&lib.library, call) ? NULL : read_streams(raw, call);
	lzma_index_iter at;

	if (!table)
		return;
	lib.lzma_index_iter_init(&at, table);
	while (!lib.lzma_index_iter_next(&at, LZMA_INDEX_ITER_NONEMPTY_BLOCK))
		sets_points_offer(index, (int64_t)at.block.compressed_file_offset,
				  (int64_t)at.block.uncompressed_file_offset,
				  &at.stream.flags->check, sizeof(lzma_check));
	sets_points_finish(index, (int64_t)lib.lzma_index_uncompressed_size(table));
	lib.lzma_index_end(table, NULL);
}

static int encoder_start(struct sets_coder *coder, struct sets_call *call,
			 const struct sets_point *point)
{
	struct xz *self = (struct xz *)coder;

	(void)point;
	if (sets_library_load(&lib.library, call))
		return -1;
	return verdict(self, call,
		       lib.lzma_easy_encoder(&self->z, LZMA_PRESET_DEFAULT, LZMA_CHECK_CRC64));
}

const struct sets_codec sets_codec_xz = {
	.name = "xz",
	.suffix = ".xz",
	.recognises = recognises,
	.decoder = &(const struct sets_engine){.size = sizeof(struct xz),
					       .start = decoder_start,
					       .run = run,
					       .end = end,
					       .survey = survey},
	.encoder =
		&(const struct sets_engine){
			.size = sizeof(struct xz), .start = encoder_start, .run = run, .end = end},
};
