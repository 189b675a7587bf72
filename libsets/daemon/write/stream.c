/* Uploading a file while it is being written, so that close has only the end to wait for. */
#include "config.h"

#include "daemon/write/copy.h"

#include "base/task.h"

#include <stdlib.h>
#include <string.h>

struct sets_stream {
	struct sets_file file;
	struct sets_copy *copy;
	struct sets_store *store;
	char *path;
	struct sets_call *call;
	struct sets_change change;
	char base[SETS_VERSION_MAX];
	struct sets_stat stored;
	int result;
	pthread_t thread;

	pthread_mutex_t lock;
	pthread_cond_t moved;
	int64_t size; /* how much may be sent */
	bool ended;
	atomic_bool cancelled;
};

static ssize_t stream_read(struct sets_file *file, struct sets_call *call, void *bytes,
			   size_t length, int64_t offset)
{
	struct sets_stream *stream = (struct sets_stream *)file;
	int result = 0;

	pthread_mutex_lock(&stream->lock);
	while (!result && !stream->ended && offset >= stream->size)
		result = sets_call_wait(call, &stream->moved, &stream->lock);
	ssize_t got = offset < stream->size ? sets_least(stream->size - offset, length) : 0;
	pthread_mutex_unlock(&stream->lock);
	if (result)
		return -1;
	if (stream->cancelled)
		return sets_fail_errno(call, ECANCELED);
	pthread_rwlock_rdlock(&stream->copy->layout);
	result = sets_copy_read(stream->copy, call, bytes, got, offset);
	pthread_rwlock_unlock(&stream->copy->layout);
	return result ? -1 : got;
}

static void *upload(void *arg)
{
	struct sets_stream *stream = arg;

	stream->result = sets_store_commit(stream->store, stream->call, stream->path,
					   &stream->change, &stream->stored);
	return NULL;
}

static void free_stream(struct sets_stream *stream)
{
	sets_store_release(stream->store);
	free(stream->path);
	free(stream->call);
	free(stream);
}

static struct sets_stream *start(struct sets_copy *copy)
{
	static const struct sets_file_ops ops = {.read = stream_read};
	const struct sets_place *place = sets_copy_place(copy);
	struct sets_stream *stream = malloc(sizeof(*stream));

	if (!stream)
		return NULL;
	*stream = (struct sets_stream){.file.ops = &ops,
				       .copy = copy,
				       .store = sets_store_hold(place->store),
				       .path = strdup(place->path),
				       .call = sets_call_keep(copy->call),
				       .change = sets_change_of(&stream->file),
				       .lock = PTHREAD_MUTEX_INITIALIZER,
				       .moved = PTHREAD_COND_INITIALIZER};
	sets_stat_init(&stream->file.stat, S_IFREG);
	memcpy(stream->base, copy->stored.version, sizeof(stream->base));
	stream->change.base = *stream->base ? stream->base : NULL;
	stream->change.exclusive = !copy->exists;
	stream->change.durable = true;
	stream->change.mode = copy->mode;
	if (stream->call)
		stream->call->stop = &stream->cancelled;
	if (stream->path && stream->call && !sets_thread_start(&stream->thread, upload, stream))
		return stream;
	free_stream(stream);
	return NULL;
}

static void move(struct sets_stream *stream, int64_t size, bool ended)
{
	pthread_mutex_lock(&stream->lock);
	stream->size = size;
	stream->ended = ended;
	pthread_cond_broadcast(&stream->moved);
	pthread_mutex_unlock(&stream->lock);
}

void sets_stream_advance(struct sets_copy *copy)
{
	if (!copy->streamed && copy->named && !copy->absent.count && !copy->sum_count)
		copy->stream = start(copy);
	copy->streamed = true;
	if (copy->stream)
		move(copy->stream, sets_copy_size(copy), false);
}

bool sets_stream_finish(struct sets_copy *copy, int64_t size, struct sets_stat *st)
{
	struct sets_stream *stream = copy->stream;

	if (!stream)
		return false;
	move(stream, size, true);
	pthread_join(stream->thread, NULL);
	bool committed = !stream->result;
	*st = stream->stored;
	free_stream(stream);
	copy->stream = NULL;
	return committed;
}

void sets_stream_cancel(struct sets_copy *copy)
{
	struct sets_stat st;

	if (!copy->stream)
		return;
	copy->stream->cancelled = true;
	sets_stream_finish(copy, 0, &st);
}
