#include "config.h"

#include "codec/stream.h"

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
