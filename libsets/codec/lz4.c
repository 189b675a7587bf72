/* lz4, in frames or in the legacy format of `lz4 -l`. Every frame is a restart point. */
#include "config.h"

#include "codec/engine.h"
#include "codec/library.h"

#include <errno.h>
#include <lz4.h>
#include <lz4frame.h>
#include <stdlib.h>
#include <string.h>

#define MAGIC 0x184d2204
#define LEGACY_MAGIC 0x184c2102
#define LEGACY_BLOCK (8 << 20)
#define LEGACY_PACKED LZ4_COMPRESSBOUND(LEGACY_BLOCK)
#define ENCODE_STEP (64 << 10)

/* clang-format off */
#define FUNCTIONS(F) \
	F(LZ4F_createDecompressionContext) F(LZ4F_decompress) F(LZ4F_freeDecompressionContext) \
	F(LZ4F_createCompressionContext) F(LZ4F_compressBegin) F(LZ4F_compressBound) \
	F(LZ4F_compressUpdate) F(LZ4F_compressEnd) F(LZ4F_freeCompressionContext) \
	F(LZ4F_isError) F(LZ4F_getErrorName) F(LZ4_decompress_safe)
/* clang-format on */
SETS_LIBRARY(lib, "liblz4.so.1", FUNCTIONS);

struct lz4 {
	struct sets_coder coder;
	LZ4F_dctx *decoder;
	LZ4F_cctx *encoder;
	enum {
		BETWEEN,
		FRAME,
		LEGACY,
		FINISHED
	} stage;
	/* Output of the functions that must write all of theirs at once. */
	char *held;
	size_t capacity, length, given;
};

static bool has_magic(const unsigned char *head, size_t length)
{
	uint64_t magic = length >= 4 ? sets_little_endian(head, 4) : 0;

	return magic == MAGIC || magic == LEGACY_MAGIC;
}

static bool recognises(const unsigned char *head, size_t length)
{
	uint64_t skip = 0;

	if (length >= 8 && sets_is_skippable_frame(head, length))
		skip = 8 + sets_little_endian(head + 4, 4);
	return skip < length && has_magic(head + skip, length - skip);
}

static int give_held(struct lz4 *self)
{
	size_t step = MIN(self->length - self->given, self->coder.room);

	memcpy(self->coder.out, self->held + self->given, step);
	self->given += step;
	sets_coder_advance(&self->coder, 0, step);
	return 1;
}

static int decoder_start(struct sets_coder *coder, struct sets_call *call,
			 const struct sets_point *point)
{
	(void)point;
	if (sets_library_load(&lib.library, call))
		return -1;
	if (lib.LZ4F_createDecompressionContext(&((struct lz4 *)coder)->decoder, LZ4F_VERSION))
		return sets_fail_errno(call, ENOMEM);
	return 0;
}

static int decode_legacy_block(struct lz4 *self, struct sets_call *call, size_t size)
{
	if (!self->held && !(self->held = malloc(LEGACY_BLOCK + LEGACY_PACKED)))
		return sets_fail_errno(call, ENOMEM);

	char *packed = self->held + LEGACY_BLOCK;
	if (sets_coder_take(&self->coder, call, NULL, 4) ||
	    sets_coder_take(&self->coder, call, packed, size))
		return -1;
	int got = lib.LZ4_decompress_safe(packed, self->held, (int)size, LEGACY_BLOCK);
	if (got < 0)
		return sets_coder_damaged(&self->coder, call, "invalid code");
	self->length = (size_t)got;
	self->given = 0;
	return 1;
}

static int decoder_run(struct sets_coder *coder, struct sets_call *call)
{
	struct lz4 *self = (struct lz4 *)coder;

	if (self->given < self->length)
		return give_held(self);
	if (self->stage != FRAME) {
		if (sets_coder_fill(coder, call, 4))
			return -1;
		if (coder->available < 4)
			return coder->available || !coder->in_offset ? sets_fail_cut(call, "lz4")
								     : 0;
		uint64_t word = sets_little_endian(coder->in, 4);
		if (self->stage == LEGACY && word <= LEGACY_PACKED)
			return decode_legacy_block(self, call, word);
		sets_coder_mark(coder, NULL, 0);
		self->stage = word == LEGACY_MAGIC ? LEGACY : FRAME;
		if (self->stage == LEGACY) {
			sets_coder_advance(coder, 4, 0);
			return 1;
		}
	}

	/*
	 * A call that fails does not say what it wrote. So it is offered room alone, then input
	 * alone, and both only if it needs both, as it does for a block that is stored
	 * uncompressed.
	 */
	enum {
		ROOM = 1,
		INPUT = 2
	};
	size_t consumed = 0, produced = 0, result = 1;

	for (unsigned offer = ROOM; offer <= (ROOM | INPUT); offer++) {
		produced = offer & ROOM ? coder->room : 0;
		consumed = offer & INPUT ? coder->available : 0;
		result = lib.LZ4F_decompress(self->decoder, coder->out, &produced, coder->in,
					     &consumed, NULL);
		if (consumed || produced || !result || lib.LZ4F_isError(result))
			break;
	}
	if (lib.LZ4F_isError(result))
		return sets_coder_damaged(coder, call, lib.LZ4F_getErrorName(result));
	sets_coder_advance(coder, consumed, produced);
	if (result)
		return sets_coder_progress(coder, call, consumed, produced);
	self->stage = BETWEEN;
	return 1;
}

static const LZ4F_preferences_t preferences = {.frameInfo.contentChecksumFlag =
						       LZ4F_contentChecksumEnabled};

static int encoder_start(struct sets_coder *coder, struct sets_call *call,
			 const struct sets_point *point)
{
	struct lz4 *self = (struct lz4 *)coder;

	(void)point;
	if (sets_library_load(&lib.library, call))
		return -1;
	self->capacity = lib.LZ4F_compressBound(ENCODE_STEP, &preferences);
	self->held = malloc(self->capacity);
	if (!self->held || lib.LZ4F_createCompressionContext(&self->encoder, LZ4F_VERSION))
		return sets_fail_errno(call, ENOMEM);
	return 0;
}

static int encoder_run(struct sets_coder *coder, struct sets_call *call)
{
	struct lz4 *self = (struct lz4 *)coder;
	size_t result;

	if (self->given < self->length)
		return give_held(self);
	if (self->stage == FINISHED)
		return 0;
	if (sets_coder_fill(coder, call, 1))
		return -1;
	if (self->stage == BETWEEN) {
		result = lib.LZ4F_compressBegin(self->encoder, self->held, self->capacity,
						&preferences);
		self->stage = FRAME;
	} else if (coder->drained) {
		result = lib.LZ4F_compressEnd(self->encoder, self->held, self->capacity, NULL);
		self->stage = FINISHED;
	} else {
		size_t step = MIN(coder->available, ENCODE_STEP);

		result = lib.LZ4F_compressUpdate(self->encoder, self->held, self->capacity,
						 coder->in, step, NULL);
		sets_coder_advance(coder, step, 0);
	}
	if (lib.LZ4F_isError(result))
		return sets_fail(call, EIO, "liblz4 failed: %s", lib.LZ4F_getErrorName(result));
	self->length = result;
	self->given = 0;
	return 1;
}

static void end(struct sets_coder *coder)
{
	struct lz4 *self = (struct lz4 *)coder;

	if (self->decoder)
		lib.LZ4F_freeDecompressionContext(self->decoder);
	if (self->encoder)
		lib.LZ4F_freeCompressionContext(self->encoder);
	free(self->held);
}

const struct sets_codec sets_codec_lz4 = {
	.name = "lz4",
	.suffix = ".lz4",
	.recognises = recognises,
	.decoder = &(const struct sets_engine){.size = sizeof(struct lz4),
					       .start = decoder_start,
					       .run = decoder_run,
					       .end = end},
	.encoder = &(const struct sets_engine){.size = sizeof(struct lz4),
					       .start = encoder_start,
					       .run = encoder_run,
					       .end = end},
};
