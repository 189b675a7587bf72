/* bzip2. Each of the joined streams that parallel compressors write is a restart point. */
#include "config.h"

#include "codec/engine.h"
#include "codec/library.h"

#include <bzlib.h>
#include <errno.h>
#include <string.h>

/* clang-format off */
#define FUNCTIONS(F) \
	F(BZ2_bzDecompressInit) F(BZ2_bzDecompress) F(BZ2_bzDecompressEnd) F(BZ2_bzCompressInit) \
	F(BZ2_bzCompress) F(BZ2_bzCompressEnd)
/* clang-format on */
SETS_LIBRARY(lib, "libbz2.so.1", FUNCTIONS);

struct bzip2 {
	struct sets_coder coder;
	bz_stream z;
};

static bool recognises(const unsigned char *head, size_t length)
{
	if (length < 14 || memcmp(head, "BZh", 3) || head[3] < '1' || head[3] > '9')
		return false;
	/*
	 * A block's magic is printable. After its checksum come a flag and a position below
	 * 900,000, so that byte is below 7, and text is told apart.
	 */
	return !memcmp(head + 4, "\x17\x72\x45\x38\x50\x90", 6) ||
	       (!memcmp(head + 4, "1AY&SY", 6) && length > 14 && (head[14] & 0x7f) < 7);
}

static bz_stream *aim(struct sets_coder *coder)
{
	bz_stream *z = &((struct bzip2 *)coder)->z;

	z->next_in = (char *)coder->in;
	z->avail_in = (unsigned)coder->available;
	z->next_out = (char *)coder->out;
	z->avail_out = (unsigned)coder->room;
	return z;
}

static int decoder_start(struct sets_coder *coder, struct sets_call *call,
			 const struct sets_point *point)
{
	(void)coder;
	(void)point;
	return sets_library_load(&lib.library, call);
}

static void decoder_end(struct sets_coder *coder)
{
	bz_stream *z = &((struct bzip2 *)coder)->z;

	if (z->state)
		lib.BZ2_bzDecompressEnd(z);
}

static int decoder_run(struct sets_coder *coder, struct sets_call *call)
{
	bz_stream *z = &((struct bzip2 *)coder)->z;

	if (!z->state) {
		int next = sets_coder_next_member(coder, call, "BZh", 3);

		if (next <= 0)
			return next;
		sets_coder_mark(coder, NULL, 0);
		if (lib.BZ2_bzDecompressInit(z, 0, 0) != BZ_OK)
			return sets_fail_errno(call, ENOMEM);
	}

	int result = lib.BZ2_bzDecompress(aim(coder));
	size_t consumed = coder->available - z->avail_in, produced = coder->room - z->avail_out;

	sets_coder_advance(coder, consumed, produced);
	if (result == BZ_MEM_ERROR)
		return sets_fail_errno(call, ENOMEM);
	if (result < 0)
		return sets_coder_damaged(coder, call, "invalid code or wrong checksum");
	if (result != BZ_STREAM_END)
		return sets_coder_progress(coder, call, consumed, produced);
	decoder_end(coder);
	return 1;
}

static int encoder_start(struct sets_coder *coder, struct sets_call *call,
			 const struct sets_point *point)
{
	(void)point;
	if (sets_library_load(&lib.library, call))
		return -1;
	return lib.BZ2_bzCompressInit(aim(coder), 9, 0, 0) ? sets_fail_errno(call, ENOMEM) : 0;
}

static int encoder_run(struct sets_coder *coder, struct sets_call *call)
{
	if (sets_coder_fill(coder, call, 1))
		return -1;

	bz_stream *z = aim(coder);
	int result = lib.BZ2_bzCompress(z, coder->drained ? BZ_FINISH : BZ_RUN);

	sets_coder_advance(coder, coder->available - z->avail_in, coder->room - z->avail_out);
	return result < 0 ? sets_fail(call, EIO, "libbz2 failed (%d)", result)
			  : result != BZ_STREAM_END;
}

static void encoder_end(struct sets_coder *coder)
{
	bz_stream *z = &((struct bzip2 *)coder)->z;

	if (z->state)
		lib.BZ2_bzCompressEnd(z);
}

const struct sets_codec sets_codec_bzip2 = {
	.name = "bzip2",
	.suffix = ".bz2",
	.recognises = recognises,
	.decoder = &(const struct sets_engine){.size = sizeof(struct bzip2),
					       .start = decoder_start,
					       .run = decoder_run,
					       .end = decoder_end},
	.encoder = &(const struct sets_engine){.size = sizeof(struct bzip2),
					       .start = encoder_start,
					       .run = encoder_run,
					       .end = encoder_end},
};
