/* Copying a big file to a descriptor, in parallel ranges that pass the cache by. */
#include "config.h"

#include "fetch/reader.h"

#include "base/io.h"
#include "base/task.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

/* A smaller file is worth keeping, and costs little to write twice. */
#define POUR_LEAST (64 << 20)
/* The host's window is at most this many of its pieces. */
#define WORKERS 32

struct pour {
	struct sets_reader *reader;
	struct sets_basin *basin;
	pthread_mutex_t lock; /* of the rest, and of the basin's function */
	int64_t next;
	bool failed;
};

struct piece {
	struct sets_get get;
	struct sets_turn turn;
	struct pour *pour;
	int64_t next, end;
};

static int fail_changed(struct sets_call *call)
{
	return sets_fail(call, ESTALE, SETS_CHANGED_MIDWAY);
}

static int take_answer(struct sets_get *get, struct sets_call *call,
		       const struct sets_answer *answer)
{
	struct piece *piece = (struct piece *)get;
	struct sets_reader *reader = piece->pour->reader;

	if (!sets_version_agrees(reader->file.stat.version, answer->stat.version))
		return fail_changed(call);
	if (!answer->ranged)
		return sets_fail(call, ENOTSUP, "the server has stopped sending ranges");
	sets_host_answered(reader->source->origin->host, &piece->turn, get->length);
	return 0;
}

static int take_data(struct sets_get *get, struct sets_call *call, const void *bytes, size_t length)
{
	struct piece *piece = (struct piece *)get;
	struct sets_host *host = piece->pour->reader->source->origin->host;

	if ((int64_t)length > piece->end - piece->next)
		return sets_fail(call, EPROTO, "the server sent more bytes than it said");
	if (sets_host_received(host, call, &piece->turn, (int64_t)length))
		return -1;
	if (sets_pwrite_all(piece->pour->basin->fd, bytes, length, piece->next))
		return sets_fail_errno(call, errno);
	piece->next += (int64_t)length;
	piece->turn.advanced = true;
	return 0;
}

static int attempt(struct sets_call *call, void *arg)
{
	struct piece *piece = arg;
	const struct sets_source *source = piece->pour->reader->source;
	struct sets_store *raw = source->origin->raw;

	piece->get.offset = piece->next;
	piece->get.length = piece->end - piece->next;
	int result = raw->ops->get(raw, call, source->path, &piece->get);
	if (piece->next == piece->end && (!result || call->error != EPROTO))
		return 0;
	if (!result)
		return sets_fail_for_now(call, EIO, "the server sent fewer bytes than it said");
	return call->error == ENOENT ? fail_changed(call) : -1;
}

static int work(struct sets_call *call, size_t index, void *arg)
{
	struct pour *pour = arg;
	struct sets_origin *origin = pour->reader->source->origin;
	int64_t size = pour->reader->file.stat.size;
	int result = 0;

	(void)index;
	pthread_mutex_lock(&pour->lock);
	while (!pour->failed && pour->next < size) {
		struct sets_link link;

		sets_host_link(origin->host, &link);
		int64_t length = MIN(link.piece, size - pour->next);
		struct piece piece = {.get = {.answered = take_answer, .data = take_data},
				      .turn = {.urgency = SETS_PREFETCH, .size = length},
				      .pour = pour,
				      .next = pour->next,
				      .end = pour->next + length};
		pour->next = piece.end;
		pthread_mutex_unlock(&pour->lock);
		result = sets_origin_run(origin, call, &piece.turn, attempt, &piece);
		pthread_mutex_lock(&pour->lock);
		if (!result)
			result = sets_basin_note(pour->basin, call, length);
		pour->failed |= result;
	}
	pthread_mutex_unlock(&pour->lock);
	return result;
}

static bool is_worth_pouring(const struct sets_reader *self)
{
	const struct sets_call *cues = self->source->call;
	const struct sets_stat *st = &self->file.stat;

	pthread_mutex_lock(&self->body->node->lock);
	bool worth = !self->body->streams && !self->body->keep_whole &&
		     self->body->entry->have.bytes < st->size / 8;
	pthread_mutex_unlock(&self->body->node->lock);
	return worth && st->size >= POUR_LEAST && *st->version && !cues->max_time && !cues->hotspot;
}

int sets_reader_pour(struct sets_file *file, struct sets_call *asker, struct sets_basin *basin)
{
	struct pour pour = {(struct sets_reader *)file, basin, .lock = PTHREAD_MUTEX_INITIALIZER};
	struct sets_call call = *pour.reader->source->call;

	if (!is_worth_pouring(pour.reader))
		return sets_fail_errno(asker, ENOTSUP);
	call.stop = asker->stop;
	call.peer = asker->peer;
	call.deadline = asker->deadline;
	return sets_task_each(&call, WORKERS, WORKERS, work, &pour) ? sets_fail_as(asker, &call)
								    : 0;
}
