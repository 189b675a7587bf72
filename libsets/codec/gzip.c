/*
 * gzip. ISA-L decodes, three times as fast as zlib; zlib encodes, because ISA-L's files are a
 * good deal larger than gzip's. A restart point inside a member is a copy of ISA-L's state, running
 * checksum included.
 */
#include "config.h"

#include "codec/engine.h"
#include "codec/library.h"

#include <errno.h>
#include <isa-l/crc.h>
#include <isa-l/igzip_lib.h>
#include <string.h>
#include <zlib.h>

#define MAGIC "\x1f\x8b\x08"

enum {
	HEADER_CRC = 2,
	EXTRA = 4,
	NAME = 8,
	COMMENT = 16,
	RESERVED = 0xe0
};

struct decoder {
	struct sets_coder coder;
	bool inside; /* a member */
	uint32_t header_crc;
	struct inflate_state state;
};

static bool recognises(const unsigned char *head, size_t length)
{
	return length >= 3 && !memcmp(head, MAGIC, 3);
}

static int take_header(struct decoder *self, struct sets_call *call, unsigned char *bytes,
		       size_t length)
{
	if (sets_coder_take(&self->coder, call, bytes, length))
		return -1;
	self->header_crc = crc32_gzip_refl(self->header_crc, bytes, length);
	return 0;
}

/* ISA-L 2.30 has a reader too, but it refuses a correct header checksum. */
static int read_header(struct decoder *self, struct sets_call *call)
{
	unsigned char bytes[10];

	self->header_crc = 0;
	if (take_header(self, call, bytes, sizeof(bytes)))
		return -1;
	unsigned flags = bytes[3];
	if (flags & RESERVED)
		return sets_coder_damaged(&self->coder, call, "unknown flags");
	if (flags & EXTRA) {
		if (take_header(self, call, bytes, 2))
			return -1;
		for (uint64_t left = sets_little_endian(bytes, 2); left; left--)
			if (take_header(self, call, bytes, 1))
				return -1;
	}
	for (unsigned text = NAME; text <= COMMENT; text <<= 1)
		for (bytes[0] = flags & text; bytes[0];)
			if (take_header(self, call, bytes, 1))
				return -1;
	if (!(flags & HEADER_CRC))
		return 0;
	if (sets_coder_take(&self->coder, call, bytes, 2))
		return -1;
	return sets_little_endian(bytes, 2) == (self->header_crc & 0xffff)
		       ? 0
		       : sets_coder_damaged(&self->coder, call, "bad header");
}

static int decoder_start(struct sets_coder *coder, struct sets_call *call,
			 const struct sets_point *point)
{
	struct decoder *self = (struct decoder *)coder;

	self->inside = point && point->length;
	return self->inside ? sets_point_state(point, call, &self->state, sizeof(self->state)) : 0;
}

static int decoder_run(struct sets_coder *coder, struct sets_call *call)
{
	struct decoder *self = (struct decoder *)coder;
	struct inflate_state *state = &self->state;

	if (self->inside) {
		sets_coder_mark(coder, state, sizeof(*state));
	} else {
		int next = sets_coder_next_member(coder, call, MAGIC, 3);

		if (next <= 0)
			return next;
		sets_coder_mark(coder, NULL, 0);
		if (read_header(self, call))
			return -1;
		isal_inflate_init(state);
		state->crc_flag = ISAL_GZIP_NO_HDR_VER;
		self->inside = true;
	}

	state->next_in = coder->in;
	state->avail_in = (uint32_t)coder->available;
	state->next_out = coder->out;
	state->avail_out = (uint32_t)coder->room;
	int result = isal_inflate(state);
	size_t consumed = coder->available - state->avail_in;
	size_t produced = coder->room - state->avail_out;

	if (consumed <= coder->available && produced <= coder->room)
		sets_coder_advance(coder, consumed, produced);
	if (result < 0)
		return sets_coder_damaged(coder, call,
					  result == ISAL_INCORRECT_CHECKSUM ? "wrong checksum"
									    : "invalid code");
	self->inside = state->block_state != ISAL_BLOCK_FINISH;
	return self->inside ? sets_coder_progress(coder, call, consumed, produced) : 1;
}

#define FUNCTIONS(F) F(deflateInit2_) F(deflate) F(deflateEnd)
SETS_LIBRARY(lib, "libz.so.1", FUNCTIONS);

struct encoder {
	struct sets_coder coder;
	z_stream z;
};

static int encoder_start(struct sets_coder *coder, struct sets_call *call,
			 const struct sets_point *point)
{
	enum {
		GZIP_WRAPPER = 16,
		MEMORY_LEVEL = 8
	};

	(void)point;
	if (sets_library_load(&lib.library, call))
		return -1;
	if (lib.deflateInit2_(&((struct encoder *)coder)->z, Z_DEFAULT_COMPRESSION, Z_DEFLATED,
			      MAX_WBITS + GZIP_WRAPPER, MEMORY_LEVEL, Z_DEFAULT_STRATEGY,
			      ZLIB_VERSION, sizeof(z_stream)) != Z_OK)
		return sets_fail_errno(call, ENOMEM);
	return 0;
}

static int encoder_run(struct sets_coder *coder, struct sets_call *call)
{
	z_stream *z = &((struct encoder *)coder)->z;

	if (sets_coder_fill(coder, call, 1))
		return -1;
	z->next_in = coder->in;
	z->avail_in = (uInt)coder->available;
	z->next_out = coder->out;
	z->avail_out = (uInt)coder->room;
	int result = lib.deflate(z, coder->drained ? Z_FINISH : Z_NO_FLUSH);
	sets_coder_advance(coder, coder->available - z->avail_in, coder->room - z->avail_out);
	return result < 0 ? sets_fail(call, EIO, "zlib failed (%d)", result)
			  : result != Z_STREAM_END;
}

static void encoder_end(struct sets_coder *coder)
{
	z_stream *z = &((struct encoder *)coder)->z;

	if (z->state)
		lib.deflateEnd(z);
}

static const struct sets_engine decoder = {
	.size = sizeof(struct decoder), .start = decoder_start, .run = decoder_run};

const struct sets_codec sets_codec_deflate = {.name = "zip", .decoder = &decoder};

const struct sets_codec sets_codec_gzip = {
	.name = "gzip",
	.suffix = ".gz",
	.recognises = recognises,
	.decoder = &decoder,
	.encoder = &(const struct sets_engine){.size = sizeof(struct encoder),
					       .start = encoder_start,
					       .run = encoder_run,
					       .end = encoder_end},
};
