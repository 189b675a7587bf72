#include "config.h"

#include "codec/stream.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define DRAIN_SIZE (64 << 10)

static const char cut[] = "unexpected end of ", damaged[] = "damaged ";

ssize_t sets_stream_read(struct sets_stream *stream, struct sets_call *call, void *bytes,
			 size_t length)
{
	return length ? stream->read(stream, call, bytes, length) : 0;
}

void sets_stream_close(struct sets_stream *stream)
{
	if (stream && stream->close)
		stream->close(stream);
}

static ssize_t file_read(struct sets_stream *stream, struct sets_call *call, void *bytes,
			 size_t length)
{
	struct sets_file_stream *self = (struct sets_file_stream *)stream;
	ssize_t got = sets_file_read(self->file, call, bytes, length, self->offset);

	if (got > 0)
		self->offset += got;
	return got;
}

struct sets_file_stream sets_stream_of_file(struct sets_file *file, int64_t offset)
{
	return (struct sets_file_stream){.stream.read = file_read, .file = file, .offset = offset};
}

int64_t sets_stream_drain(struct sets_stream *stream, struct sets_call *call)
{
	char *bytes = malloc(DRAIN_SIZE);
	ssize_t got = bytes ? 1 : sets_fail_errno(call, ENOMEM);
	int64_t total = 0;

	for (; got > 0; total += got)
		got = sets_call_check(call) ? -1
					    : sets_stream_read(stream, call, bytes, DRAIN_SIZE);
	free(bytes);
	return got ? -1 : total;
}

int sets_fail_cut(struct sets_call *call, const char *format_name)
{
	return sets_fail(call, EIO, "%s%s data: the file is truncated", cut, format_name);
}

int sets_fail_damaged(struct sets_call *call, const char *format_name, const char *why)
{
	return sets_fail(call, EIO, "%s%s data: %s", damaged, format_name, why);
}

bool sets_failed_for_good(const struct sets_call *call)
{
	return sets_failed_cut(call) ||
	       (call->error == EIO && !strncmp(call->cause, damaged, strlen(damaged)));
}

bool sets_failed_cut(const struct sets_call *call)
{
	return call->error == EIO && !strncmp(call->cause, cut, strlen(cut));
}

uint64_t sets_little_endian(const void *bytes, size_t length)
{
	uint64_t number = 0;

	while (length--)
		number = number << 8 | ((const unsigned char *)bytes)[length];
	return number;
}
