/* zstd. Every frame is a restart point. */
#include "config.h"

#include "base/task.h"
#include "codec/engine.h"
#include "layer/compress/layout.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <zstd.h>
#include <zstd_errors.h>

#define SEEKABLE_MAGIC 0x8f92eab1
#define THREADS_FROM (64 << 10) /* in the first read; a small file is done before threads start */

struct decoder {
	struct sets_coder coder;
	ZSTD_DCtx *context;
	bool inside;   /* a frame */
	bool unclosed; /* one of our layouts has begun, so the file may not end before it does */
};

static bool recognises(const unsigned char *head, size_t length)
{
	return sets_is_skippable_frame(head, length) ||
	       (length >= 4 && sets_little_endian(head, 4) == ZSTD_MAGICNUMBER);
}

static int decoder_start(struct sets_coder *coder, struct sets_call *call,
			 const struct sets_point *point)
{
	struct decoder *self = (struct decoder *)coder;

	self->unclosed = point && point->length;
	self->context = ZSTD_createDCtx();
	if (!self->context)
		return sets_fail_errno(call, ENOMEM);
	/* As `zstd -d --long=31`. Memory is touched only as far as the window is filled. */
	ZSTD_DCtx_setParameter(self->context, ZSTD_d_windowLogMax,
			       ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound);
	return 0;
}

/* Returns as run does. */
static int next_frame(struct decoder *self, struct sets_call *call)
{
	enum {
		CONTENT = 8,
		SIGNED = CONTENT + sizeof(SETS_LAYOUT_SIGNATURE) - 1
	};
	struct sets_coder *coder = &self->coder;

	if (sets_coder_fill(coder, call, 4))
		return -1;
	if (coder->available < 4)
		return coder->available || self->unclosed || !coder->in_offset
			       ? sets_fail_cut(call, "zstd")
			       : 0;
	sets_coder_mark(coder, &self->unclosed, self->unclosed);

	uint64_t magic = sets_little_endian(coder->in, 4);
	if (magic == SETS_LAYOUT_CLOSING)
		self->unclosed = false;
	if (magic != SETS_LAYOUT_OPENING)
		return 1;
	if (sets_coder_fill(coder, call, SIGNED))
		return -1;
	if (coder->available < SIGNED ||
	    memcmp(coder->in + CONTENT, SETS_LAYOUT_SIGNATURE, SIGNED - CONTENT))
		return 1;
	if (self->unclosed)
		return sets_fail_cut(call, "zstd");
	self->unclosed = true;
	return 1;
}

static int decoder_run(struct sets_coder *coder, struct sets_call *call)
{
	struct decoder *self = (struct decoder *)coder;
	int more = self->inside ? 1 : next_frame(self, call);

	if (more <= 0)
		return more;

	/*
	 * A call that fails does not say what it wrote. So one that is given input gets no room,
	 * and stops after decoding one block; the next hands that block over.
	 */
	ZSTD_inBuffer in = {.src = coder->in};
	ZSTD_outBuffer out = {.dst = coder->out, .size = coder->room};
	size_t result = self->inside ? ZSTD_decompressStream(self->context, &out, &in) : 1;

	if (!out.pos && result && !ZSTD_isError(result)) {
		in.size = coder->available;
		out.size = 0;
		result = ZSTD_decompressStream(self->context, &out, &in);
	}
	if (ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation)
		return sets_fail_errno(call, ENOMEM);
	if (ZSTD_isError(result))
		return sets_coder_damaged(coder, call, ZSTD_getErrorName(result));
	sets_coder_advance(coder, in.pos, out.pos);
	self->inside = result != 0;
	return self->inside ? sets_coder_progress(coder, call, in.pos, out.pos) : 1;
}

static void decoder_end(struct sets_coder *coder)
{
	ZSTD_freeDCtx(((struct decoder *)coder)->context);
}

/* The seekable format ends with a skippable frame that lists both sizes of every other frame. */
static void survey(struct sets_file *raw, struct sets_call *call, struct sets_points *index)
{
	enum {
		FRAME_HEADER = 8,
		FOOTER = 9,
		WITH_CHECKSUMS = 0x80
	};
	unsigned char footer[FOOTER];

	if (raw->stat.size < FRAME_HEADER + FOOTER ||
	    sets_file_read_all(raw, call, footer, FOOTER, raw->stat.size - FOOTER) != FOOTER ||
	    sets_little_endian(footer + 5, 4) != SEEKABLE_MAGIC)
		return;

	size_t step = footer[4] & WITH_CHECKSUMS ? 12 : 8;
	size_t length = step * sets_little_endian(footer, 4);
	int64_t start = raw->stat.size - FOOTER - (int64_t)length, in = 0, out = 0;
	unsigned char *table = length <= SETS_POINTS_MAX ? malloc(length + 1) : NULL;

	if (table && sets_file_read_all(raw, call, table, length, start) == (ssize_t)length)
		for (size_t at = 0; at < length; at += step)
			in += (int64_t)sets_little_endian(table + at, 4);
	/* Two such files joined end with a table of the second alone. */
	if (in && in + FRAME_HEADER == start) {
		in = 0;
		for (size_t at = 0; at < length; at += step) {
			sets_points_offer(index, in, out, NULL, 0);
			in += (int64_t)sets_little_endian(table + at, 4);
			out += (int64_t)sets_little_endian(table + at + 4, 4);
		}
		sets_points_finish(index, out);
	}
	free(table);
}

struct encoder {
	struct sets_coder coder;
	ZSTD_CCtx *context;
};

static int encoder_start(struct sets_coder *coder, struct sets_call *call,
			 const struct sets_point *point)
{
	struct encoder *self = (struct encoder *)coder;

	(void)point;
	self->context = ZSTD_createCCtx();
	if (!self->context)
		return sets_fail_errno(call, ENOMEM);
	ZSTD_CCtx_setParameter(self->context, ZSTD_c_checksumFlag, 1);
	if (sets_coder_fill(coder, call, 1))
		return -1;
	if (coder->available >= THREADS_FROM)
		ZSTD_CCtx_setParameter(self->context, ZSTD_c_nbWorkers, (int)sets_processors());
	return 0;
}

static int encoder_run(struct sets_coder *coder, struct sets_call *call)
{
	if (sets_coder_fill(coder, call, 1))
		return -1;

	ZSTD_inBuffer in = {.src = coder->in, .size = coder->available};
	ZSTD_outBuffer out = {.dst = coder->out, .size = coder->room};
	size_t result = ZSTD_compressStream2(((struct encoder *)coder)->context, &out, &in,
					     coder->drained ? ZSTD_e_end : ZSTD_e_continue);

	if (ZSTD_isError(result))
		return sets_fail(call, EIO, "zstd failed: %s", ZSTD_getErrorName(result));
	sets_coder_advance(coder, in.pos, out.pos);
	return result || !coder->drained;
}

static void encoder_end(struct sets_coder *coder)
{
	ZSTD_freeCCtx(((struct encoder *)coder)->context);
}

const struct sets_codec sets_codec_zstd = {
	.name = "zstd",
	.suffix = ".zst",
	.recognises = recognises,
	.decoder = &(const struct sets_engine){.size = sizeof(struct decoder),
					       .start = decoder_start,
					       .run = decoder_run,
					       .end = decoder_end,
					       .survey = survey},
	.encoder = &(const struct sets_engine){.size = sizeof(struct encoder),
					       .start = encoder_start,
					       .run = encoder_run,
					       .end = encoder_end},
};
