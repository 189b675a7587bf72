/* Bytes that are read once, in order, by one thread at a time. */
#ifndef SETS_CODEC_STREAM_H
#define SETS_CODEC_STREAM_H

#include "store/store.h"

/* An implementation embeds this first in its own struct. */
struct sets_stream {
	/* At least one byte, or 0 at the end. Good bytes come before the error after them. */
	ssize_t (*read)(struct sets_stream *stream, struct sets_call *call, void *bytes,
			size_t length);
	void (*close)(struct sets_stream *stream); /* optional */
};

ssize_t sets_stream_read(struct sets_stream *stream, struct sets_call *call, void *bytes,
			 size_t length);
void sets_stream_close(struct sets_stream *stream); /* takes NULL */

/* A stream over a file that it borrows. It needs no closing, and `offset` may be changed. */
struct sets_file_stream {
	struct sets_stream stream;
	struct sets_file *file;
	int64_t offset;
};

struct sets_file_stream sets_stream_of_file(struct sets_file *file, int64_t offset);

#endif
