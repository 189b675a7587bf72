#include "config.h"

#include "wire/store.h"

#include <errno.h>
#include <stdio.h>

void sets_msg_put_terms(struct sets_msg *msg, const struct sets_call *call)
{
	int64_t left = call->deadline - sets_now();

	sets_msg_put(msg, !call->deadline ? 0 : left > 0 ? left : 1);
	sets_msg_put(msg, call->fresh_after);
	sets_msg_put(msg, call->urgency);
	sets_msg_put(msg, call->width);
	sets_msg_put(msg, call->tickets);
}

void sets_msg_get_terms(struct sets_msg *msg, struct sets_call *call)
{
	int64_t left = sets_msg_get(msg);

	call->deadline = left > 0 && left < INT64_MAX / 2 ? sets_now() + left : 0;
	call->fresh_after = sets_msg_get(msg);
	call->urgency = (uint64_t)sets_msg_get(msg) % SETS_URGENCIES;
	call->width = (unsigned)sets_msg_get(msg);

	unsigned tickets = (unsigned)sets_msg_get(msg);
	call->tickets = tickets ? tickets : call->tickets;
}

void sets_msg_put_stat(struct sets_msg *msg, const struct sets_stat *st)
{
	const int64_t numbers[] = {st->mode,  st->nlink,	st->uid,     st->gid,	 st->size,
				   st->mtime, (int64_t)st->ino, st->partial, st->cached, st->stale};

	for (size_t i = 0; i < SETS_COUNT(numbers); i++)
		sets_msg_put(msg, numbers[i]);
	sets_msg_put_text(msg, st->version);
}

void sets_msg_get_stat(struct sets_msg *msg, struct sets_stat *st)
{
	st->mode = (uint32_t)sets_msg_get(msg);
	st->nlink = (uint32_t)sets_msg_get(msg);
	st->uid = (uint32_t)sets_msg_get(msg);
	st->gid = (uint32_t)sets_msg_get(msg);
	st->size = sets_msg_get(msg);
	st->mtime = sets_msg_get(msg);
	st->ino = (uint64_t)sets_msg_get(msg);
	st->partial = sets_msg_get(msg);
	st->cached = sets_msg_get(msg);
	st->stale = sets_msg_get(msg);
	snprintf(st->version, sizeof(st->version), "%s", sets_msg_get_text(msg));
}

void sets_msg_put_change(struct sets_msg *msg, const struct sets_change *change)
{
	const int64_t numbers[] = {change->content->stat.size,
				   change->patch,
				   change->exclusive,
				   change->durable,
				   change->mode,
				   change->mtime,
				   change->fence_offset,
				   change->base != NULL};

	for (size_t i = 0; i < SETS_COUNT(numbers); i++)
		sets_msg_put(msg, numbers[i]);
	if (change->base)
		sets_msg_put_text(msg, change->base);
	sets_msg_put_bytes(msg, change->fence, change->fence_length);
}

void sets_msg_get_change(struct sets_msg *msg, struct sets_change *change, int64_t *size)
{
	*size = sets_msg_get(msg);
	change->patch = sets_msg_get(msg);
	change->exclusive = sets_msg_get(msg);
	change->durable = sets_msg_get(msg);
	change->mode = (uint32_t)sets_msg_get(msg);
	change->mtime = sets_msg_get(msg);
	change->fence_offset = sets_msg_get(msg);
	change->base = sets_msg_get(msg) ? sets_msg_get_text(msg) : NULL;
	change->fence = sets_msg_get_bytes(msg, &change->fence_length);
}

void sets_msg_put_failure(struct sets_msg *msg, const struct sets_call *call)
{
	uint32_t id = msg->id;

	sets_msg_init(msg, SETS_OP_FAIL, msg->data, msg->capacity);
	msg->id = id;
	sets_msg_put(msg, call->error);
	sets_msg_put_text(msg, call->cause);
}

int sets_msg_get_failure(struct sets_msg *msg, struct sets_call *call)
{
	int error = (int)sets_msg_get(msg);

	return sets_fail(call, error > 0 ? error : EIO, "%s", sets_msg_get_text(msg));
}
