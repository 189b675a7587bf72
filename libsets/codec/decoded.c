#include "config.h"

#include "codec/decoded.h"

#include "codec/engine.h"
#include "codec/seeker.h"
#include "codec/slice.h"
#include "layer/compress/layout.h"

#include <errno.h>
#include <stdlib.h>

struct decoded {
	struct sets_producer producer;
	const struct sets_codec *codec;
	struct sets_file *raw;
	struct sets_points *index;
};

/* Decoding from one point onwards. */
struct pass {
	struct sets_stream stream;
	struct decoded *decoded;
	struct sets_file_stream source;
	struct sets_stream *decoder;
	int64_t offset;
};

static ssize_t pass_read(struct sets_stream *stream, struct sets_call *call, void *bytes,
			 size_t length)
{
	struct pass *pass = (struct pass *)stream;
	struct decoded *self = pass->decoded;
	ssize_t got = sets_stream_read(pass->decoder, call, bytes, length);

	if (got > 0)
		pass->offset += got;
	if (got)
		return got;

	int64_t stated = sets_points_size(self->index);
	if (stated != SETS_NO_SIZE && stated != pass->offset)
		return sets_fail_damaged(call, self->codec->name, "its index gives another size");
	sets_points_finish(self->index, pass->offset);
	return 0;
}

static void pass_close(struct sets_stream *stream)
{
	sets_stream_close(((struct pass *)stream)->decoder);
	free(stream);
}

static struct sets_stream *start(struct sets_producer *producer, struct sets_call *call,
				 int64_t *offset)
{
	struct decoded *self = (struct decoded *)producer;
	struct pass *pass = malloc(sizeof(*pass));
	struct sets_point *point;

	if (!pass) {
		sets_fail_errno(call, ENOMEM);
		return NULL;
	}
	*offset = sets_points_find(self->index, *offset, &point);
	*pass = (struct pass){.stream = {.read = pass_read, .close = pass_close},
			      .decoded = self,
			      .source = sets_stream_of_file(self->raw, point ? point->in : 0),
			      .offset = *offset};
	pass->decoder =
		sets_decode_from(call, self->codec, &pass->source.stream, self->index, point);
	free(point);
	if (pass->decoder)
		return &pass->stream;
	free(pass);
	return NULL;
}

static int64_t nearest(struct sets_producer *producer, int64_t offset)
{
	return sets_points_find(((struct decoded *)producer)->index, offset, NULL);
}

static void decoded_close(struct sets_producer *producer)
{
	struct decoded *self = (struct decoded *)producer;

	sets_points_close(self->index);
	sets_file_close(self->raw);
	free(self);
}

static struct sets_file *open_indexed(struct sets_call *call, const struct sets_codec *codec,
				      struct sets_file *raw, const struct sets_identity *identity)
{
	struct decoded *self = malloc(sizeof(*self));
	struct sets_points *index = self ? sets_points_open(identity) : NULL;

	if (!index) {
		free(self);
		sets_file_close(raw);
		sets_fail_errno(call, ENOMEM);
		return NULL;
	}
	*self = (struct decoded){.producer = {.start = start,
					      .nearest = nearest,
					      .close = decoded_close,
					      .secret = identity->secret},
				 .codec = codec,
				 .raw = raw,
				 .index = index};
	if (codec->decoder->survey && raw->stat.size > 0 &&
	    !sets_points_find(index, INT64_MAX, NULL))
		codec->decoder->survey(raw, call, index);

	struct sets_file *file = sets_seeker_open(call, &self->producer);
	if (!file)
		return NULL;
	file->stat = raw->stat;
	file->stat.size = sets_points_size(index);
	if (file->stat.size == SETS_NO_SIZE)
		return file;
	return sets_slice_open(call, &(struct sets_slice){.file = file,
							  .takes = true,
							  .length = file->stat.size,
							  .exact = true,
							  .format = codec->name});
}

/* One of our own layouts, whose reader borrows the raw file. */
struct laid_out {
	struct sets_file file;
	struct sets_file *raw, *plain;
};

static ssize_t laid_out_read(struct sets_file *file, struct sets_call *call, void *bytes,
			     size_t length, int64_t offset)
{
	return sets_file_read(((struct laid_out *)file)->plain, call, bytes, length, offset);
}

static void laid_out_advise(struct sets_file *file, struct sets_call *call, int64_t offset,
			    int64_t length)
{
	sets_file_advise(((struct laid_out *)file)->plain, call, offset, length);
}

static void laid_out_close(struct sets_file *file)
{
	sets_file_close(((struct laid_out *)file)->plain);
	sets_file_close(((struct laid_out *)file)->raw);
	free(file);
}

struct sets_file *sets_decoded_open_as(struct sets_call *call, const struct sets_codec *codec,
				       struct sets_file *raw, const struct sets_identity *identity)
{
	static const struct sets_file_ops ops = {
		.read = laid_out_read, .advise = laid_out_advise, .close = laid_out_close};
	struct sets_file *plain = NULL;

	if (!raw)
		return NULL;
	int ours = codec == &sets_codec_zstd ? sets_layout_open(call, raw, &plain) : 0;
	if (!ours)
		return open_indexed(call, codec, raw, identity);

	struct laid_out *self = ours > 0 ? malloc(sizeof(*self)) : NULL;
	if (!self) {
		if (ours > 0) {
			sets_file_close(plain);
			sets_fail_errno(call, ENOMEM);
		}
		sets_file_close(raw);
		return NULL;
	}
	*self = (struct laid_out){
		.file = {.ops = &ops, .stat = raw->stat}, .raw = raw, .plain = plain};
	self->file.stat.size = plain->stat.size;
	return &self->file;
}

struct sets_file *sets_decoded_open(struct sets_call *call, const struct sets_codec *codec,
				    struct sets_file *raw, const struct sets_store *store,
				    const char *path)
{
	struct sets_identity identity = sets_identity_of(store, path, raw->stat.version);
	struct sets_file *file = sets_decoded_open_as(call, codec, raw, &identity);

	free(identity.key);
	return file;
}

int64_t sets_decoded_known_size(struct sets_call *call, const struct sets_store *store,
				const char *path, const char *version)
{
	struct sets_identity identity = sets_identity_of(store, path, version);
	int64_t size = sets_points_known_size(&identity);

	(void)call;
	free(identity.key);
	return size;
}
