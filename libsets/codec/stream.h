/* Bytes that are read once, in order, by one thread at a time. */
#ifndef SETS_CODEC_STREAM_H
#define SETS_CODEC_STREAM_H

#include "store/store.h"

#include <sys/param.h>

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

/* Read to the end, so that checksums are verified. Returns the number of bytes, or -1. */
int64_t sets_stream_drain(struct sets_stream *stream, struct sets_call *call);

/* Fail with EIO, because data of this format ends too soon or is wrong. */
int sets_fail_cut(struct sets_call *call, const char *format_name);
int sets_fail_damaged(struct sets_call *call, const char *format_name, const char *why);

/* Whether a failure came from the first of those, or from either: the file's fault, which lasts. */
bool sets_failed_cut(const struct sets_call *call);
bool sets_failed_for_good(const struct sets_call *call);

/* The little-endian number in `length` bytes, at most 8. */
uint64_t sets_little_endian(const void *bytes, size_t length);

#endif
