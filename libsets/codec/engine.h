/* What a codec implements: one direction of one format, driven by codec.c. */
#ifndef SETS_CODEC_ENGINE_H
#define SETS_CODEC_ENGINE_H

#include "codec/codec.h"
#include "codec/points.h"

/* An engine embeds this first in its own struct, which starts zeroed. */
struct sets_coder {
	struct sets_stream stream;
	const struct sets_codec *codec;
	const struct sets_engine *engine;
	struct sets_stream *source;
	struct sets_points *index; /* where restart points go, or NULL */

	unsigned char *buffer, *in; /* `in` is the first byte not consumed */
	size_t available;
	int64_t in_offset; /* of `in`, in the source */
	bool drained;	   /* the source has ended */

	unsigned char *out;
	size_t room;
	int64_t out_offset; /* of `out`, in the result */

	int status; /* the last result of run */
	struct sets_call failure;
};

struct sets_engine {
	size_t size; /* of the engine's struct */
	/* Begin at a restart point that this engine made, or with NULL at the first byte. */
	int (*start)(struct sets_coder *coder, struct sets_call *call,
		     const struct sets_point *point);
	/* Do some work. Returns 1 if there is more, 0 at the end, or -1; output counts in any case.
	 */
	int (*run)(struct sets_coder *coder, struct sets_call *call);
	/* Optional. It is called even if start failed. */
	void (*end)(struct sets_coder *coder);
	/* Optional: fill an index from the file's own table, if it has a sound one. */
	void (*survey)(struct sets_file *raw, struct sets_call *call, struct sets_points *index);
};

/* gzip's decoder under zip's name, for a deflated member that has been given gzip's wrapping. */
extern const struct sets_codec sets_codec_deflate;

/* As sets_decode(), for a source that begins at `point` if that is not NULL. */
struct sets_stream *sets_decode_from(struct sets_call *call, const struct sets_codec *codec,
				     struct sets_stream *source, struct sets_points *index,
				     const struct sets_point *point);

/* Make `least` bytes available, at most a few hundred, or all that remain. */
int sets_coder_fill(struct sets_coder *coder, struct sets_call *call, size_t least);

void sets_coder_advance(struct sets_coder *coder, size_t consumed, size_t produced);

/* Consume exactly `length` bytes, copying them unless bytes is NULL. */
int sets_coder_take(struct sets_coder *coder, struct sets_call *call, void *bytes, size_t length);

/*
 * After a step that neither finished a member nor failed: 1, unless it did nothing and no input is
 * left, which means that the file is cut short.
 */
int sets_coder_progress(struct sets_coder *coder, struct sets_call *call, size_t consumed,
			size_t produced);

/*
 * Between members of a format whose tool ignores trailing bytes: 1 if another member follows, 0 if
 * none does, and -1 if what follows is nearly `magic`, and so a member that is damaged or cut.
 */
int sets_coder_next_member(struct sets_coder *coder, struct sets_call *call, const char *magic,
			   size_t length);

/* Offer the present offsets as a restart point, with what start will need there. */
void sets_coder_mark(struct sets_coder *coder, const void *state, size_t length);

/* Fail with "damaged gzip data: why". */
int sets_coder_damaged(const struct sets_coder *coder, struct sets_call *call, const char *why);

/* Whether bytes start a skippable frame, which zstd and lz4 share. */
bool sets_is_skippable_frame(const unsigned char *head, size_t length);

#endif
