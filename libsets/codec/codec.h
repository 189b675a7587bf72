/* Compression formats: telling them apart, and streams that decode and encode them. */
#ifndef SETS_CODEC_CODEC_H
#define SETS_CODEC_CODEC_H

#include "codec/stream.h"
#include "name/name.h"

/* The first bytes of a file that are enough to tell its codec. */
#define SETS_CODEC_HEAD 64

struct sets_codec {
	const char *name;   /* "gzip" */
	const char *suffix; /* ".gz" */
	bool (*recognises)(const unsigned char *head, size_t length);
	const struct sets_engine *decoder;
	const struct sets_engine *encoder; /* NULL if the format is read-only */
};

extern const struct sets_codec sets_codec_gzip, sets_codec_zstd, sets_codec_xz, sets_codec_bzip2,
	sets_codec_lz4, sets_codec_lzw;

/* Ends with NULL. */
extern const struct sets_codec *const sets_codecs[];

/* The codec whose `suffix` ends a name, after at least one other byte; or NULL. */
const struct sets_codec *sets_codec_of_name(struct sets_span name);

/* The codec of a file that starts so, or NULL. Give SETS_CODEC_HEAD bytes if it has that many. */
const struct sets_codec *sets_codec_of_content(const void *head, size_t length);

/* The same for an open file. Fails only if it cannot be read. */
int sets_codec_of_file(struct sets_file *file, struct sets_call *call,
		       const struct sets_codec **codec);

/*
 * What source decodes to, as the format's own tool reads it: members that follow one another are
 * joined, and checksums are verified. Damage and truncation are EIO. The stream borrows source.
 */
struct sets_stream *sets_decode(struct sets_call *call, const struct sets_codec *codec,
				struct sets_stream *source);

/*
 * Source as one member, at the tool's usual level and with a checksum. It may be appended to a file
 * of that format. EROFS if the codec has no encoder. The stream borrows source.
 */
struct sets_stream *sets_encode(struct sets_call *call, const struct sets_codec *codec,
				struct sets_stream *source);

#endif
