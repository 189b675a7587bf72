/* The table of codecs, and the stream that drives any of their engines. */
#include "config.h"

#include "codec/engine.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define INPUT_SIZE (96 << 10)
#define STEP_MAX (1 << 30) /* the libraries count in 32 bits */

/* lz4 is before zstd, which claims every skippable frame that is left. */
const struct sets_codec *const sets_codecs[] = {
	&sets_codec_gzip,
	&sets_codec_lz4,
	&sets_codec_zstd,
	&sets_codec_xz,
	&sets_codec_bzip2,
	&sets_codec_lzw,
	NULL,
};

const struct sets_codec *sets_codec_of_name(struct sets_span name)
{
	for (const struct sets_codec *const *codec = sets_codecs; *codec; codec++) {
		size_t length = strlen((*codec)->suffix);

		if (name.length > length &&
		    !memcmp(name.at + name.length - length, (*codec)->suffix, length))
			return *codec;
	}
	return NULL;
}

const struct sets_codec *sets_codec_of_content(const void *head, size_t length)
{
	for (const struct sets_codec *const *codec = sets_codecs; *codec; codec++)
		if ((*codec)->recognises(head, length))
			return *codec;
	return NULL;
}

int sets_codec_of_file(struct sets_file *file, struct sets_call *call,
		       const struct sets_codec **codec)
{
	unsigned char head[SETS_CODEC_HEAD];
	ssize_t got = sets_file_read_all(file, call, head, sizeof(head), 0);

	if (got < 0)
		return -1;
	*codec = sets_codec_of_content(head, (size_t)got);
	return 0;
}

bool sets_is_skippable_frame(const unsigned char *head, size_t length)
{
	return length >= 4 && (sets_little_endian(head, 4) & ~0xfU) == 0x184d2a50;
}

int sets_coder_fill(struct sets_coder *coder, struct sets_call *call, size_t least)
{
	while (coder->available < least && !coder->drained) {
		coder->in = memmove(coder->buffer, coder->in, coder->available);
		ssize_t got = sets_call_check(call)
				      ? -1
				      : sets_stream_read(coder->source, call,
							 coder->in + coder->available,
							 INPUT_SIZE - coder->available);
		if (got < 0)
			return -1;
		coder->available += (size_t)got;
		coder->drained = !got;
	}
	return 0;
}

void sets_coder_advance(struct sets_coder *coder, size_t consumed, size_t produced)
{
	coder->in += consumed;
	coder->available -= consumed;
	coder->in_offset += (int64_t)consumed;
	coder->out += produced;
	coder->room -= produced;
	coder->out_offset += (int64_t)produced;
}

int sets_coder_take(struct sets_coder *coder, struct sets_call *call, void *bytes, size_t length)
{
	while (length) {
		if (sets_coder_fill(coder, call, 1))
			return -1;
		if (!coder->available)
			return sets_fail_cut(call, coder->codec->name);
		size_t step = MIN(length, coder->available);
		if (bytes)
			bytes = mempcpy(bytes, coder->in, step);
		sets_coder_advance(coder, step, 0);
		length -= step;
	}
	return 0;
}

int sets_coder_progress(struct sets_coder *coder, struct sets_call *call, size_t consumed,
			size_t produced)
{
	if (consumed || produced)
		return 1;
	if (coder->available)
		return sets_coder_damaged(coder, call, "it cannot be decoded");
	/* Input is fetched only now, so that a pipe's reader gets all that has arrived. */
	if (sets_coder_fill(coder, call, 1))
		return -1;
	return coder->available ? 1 : sets_fail_cut(call, coder->codec->name);
}

int sets_coder_next_member(struct sets_coder *coder, struct sets_call *call, const char *magic,
			   size_t length)
{
	size_t wrong = 0;

	if (sets_coder_fill(coder, call, length))
		return -1;
	if (!coder->available)
		return coder->in_offset ? 0 : sets_fail_cut(call, coder->codec->name);
	for (size_t i = 0; i < MIN(length, coder->available); i++)
		wrong += coder->in[i] != (unsigned char)magic[i];
	if (!wrong)
		return 1;
	if (!coder->in_offset || (wrong == 1 && coder->available >= length))
		return sets_coder_damaged(coder, call, "bad header");

	while (coder->available && !*coder->in) {
		sets_coder_advance(coder, 1, 0);
		if (sets_coder_fill(coder, call, length))
			return -1;
	}
	if (coder->available >= length && !memcmp(coder->in, magic, length))
		return sets_coder_damaged(coder, call, "zeros between two members");
	return 0;
}

void sets_coder_mark(struct sets_coder *coder, const void *state, size_t length)
{
	if (coder->index)
		sets_points_offer(coder->index, coder->in_offset, coder->out_offset, state, length);
}

int sets_coder_damaged(const struct sets_coder *coder, struct sets_call *call, const char *why)
{
	return sets_fail_damaged(call, coder->codec->name, why);
}

static ssize_t coder_read(struct sets_stream *stream, struct sets_call *call, void *bytes,
			  size_t length)
{
	struct sets_coder *coder = (struct sets_coder *)stream;

	coder->out = bytes;
	coder->room = MIN(length, STEP_MAX);
	while (coder->status > 0 && coder->out == bytes) {
		coder->status = coder->engine->run(coder, call);
		if (coder->status < 0)
			sets_fail_as(&coder->failure, call);
	}
	if (coder->out != bytes)
		return coder->out - (unsigned char *)bytes;
	return coder->status ? sets_fail_as(call, &coder->failure) : 0;
}

static void coder_close(struct sets_stream *stream)
{
	struct sets_coder *coder = (struct sets_coder *)stream;

	if (coder->engine->end)
		coder->engine->end(coder);
	free(coder->buffer);
	free(coder);
}

static struct sets_stream *coder_new(struct sets_call *call, struct sets_coder model,
				     const struct sets_point *point)
{
	struct sets_coder *coder = calloc(1, model.engine->size);

	if (!coder) {
		sets_fail_errno(call, ENOMEM);
		return NULL;
	}
	*coder = model;
	coder->stream = (struct sets_stream){.read = coder_read, .close = coder_close};
	coder->in = coder->buffer = malloc(INPUT_SIZE);
	coder->status = 1;
	if (point) {
		coder->in_offset = point->in;
		coder->out_offset = point->out;
	}
	if (coder->buffer ? coder->engine->start(coder, call, point)
			  : sets_fail_errno(call, ENOMEM)) {
		coder_close(&coder->stream);
		return NULL;
	}
	return &coder->stream;
}

struct sets_stream *sets_decode_from(struct sets_call *call, const struct sets_codec *codec,
				     struct sets_stream *source, struct sets_points *index,
				     const struct sets_point *point)
{
	struct sets_coder model = {
		.codec = codec, .engine = codec->decoder, .source = source, .index = index};

	return coder_new(call, model, point);
}

struct sets_stream *sets_decode(struct sets_call *call, const struct sets_codec *codec,
				struct sets_stream *source)
{
	return sets_decode_from(call, codec, source, NULL, NULL);
}

struct sets_stream *sets_encode(struct sets_call *call, const struct sets_codec *codec,
				struct sets_stream *source)
{
	struct sets_coder model = {.codec = codec, .engine = codec->encoder, .source = source};

	if (!codec->encoder) {
		sets_fail(call, EROFS, "%s files are read-only", codec->suffix);
		return NULL;
	}
	return coder_new(call, model, NULL);
}
