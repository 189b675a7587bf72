/* compress(1)'s .Z, by libarchive. It has no restart points, no checksum and no mark at its end. */
#include "config.h"

#include "codec/engine.h"
#include "codec/reader.h"

struct decoder {
	struct sets_coder coder;
	struct sets_reader *reader;
	bool begun;
};

static bool recognises(const unsigned char *head, size_t length)
{
	return length >= 3 && head[0] == 0x1f && head[1] == 0x9d && (head[2] & 0x7f) >= 9 &&
	       (head[2] & 0x7f) <= 16;
}

static int start(struct sets_coder *coder, struct sets_call *call, const struct sets_point *point)
{
	struct decoder *self = (struct decoder *)coder;

	(void)point;
	self->reader = sets_reader_of_stream(call, SETS_FORMAT_LZW, coder->source);
	return self->reader ? 0 : -1;
}

static int run(struct sets_coder *coder, struct sets_call *call)
{
	struct decoder *self = (struct decoder *)coder;
	struct sets_entry entry;

	if (!self->begun) {
		self->begun = true;
		return sets_reader_next(self->reader, call, &entry);
	}

	ssize_t got =
		sets_stream_read(sets_reader_content(self->reader), call, coder->out, coder->room);
	if (got <= 0)
		return (int)got;
	sets_coder_advance(coder, 0, (size_t)got);
	return 1;
}

static void end(struct sets_coder *coder)
{
	sets_reader_free(((struct decoder *)coder)->reader);
}

const struct sets_codec sets_codec_lzw = {
	.name = ".Z",
	.suffix = ".Z",
	.recognises = recognises,
	.decoder =
		&(const struct sets_engine){
			.size = sizeof(struct decoder), .start = start, .run = run, .end = end},
};
