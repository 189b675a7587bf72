/*
 * A connection to the Redis or Valkey server that SETS_REDIS names:
 *
 *	redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]
 *	unix://[[USER]:PASSWORD@]/PATH[?db=DATABASE]
 *
 * Threads may share one, and take turns. It connects when it is first used, and again after it has
 * broken, but never sends a command twice. A cause names the server and never the password. A
 * failure is `transient` if the server is unreachable, silent or not ready.
 *
 *	struct sets_redis_batch batch = {0};
 *
 *	sets_redis_command(&batch, "HGET");
 *	sets_redis_printf(&batch, "sets:%s", key);
 *	sets_redis_bytes(&batch, field, length);
 *	redisReply *reply = sets_redis_run(redis, call, &batch);
 *
 * hiredis is loaded on first need: use its types, and call none of its functions.
 */
#ifndef SETS_REDIS_REDIS_H
#define SETS_REDIS_REDIS_H

#include "base/buf.h"
#include "base/call.h"

#include <hiredis/hiredis.h>

/* How long the server may say nothing, unless call->timeout is set. */
#define SETS_REDIS_PATIENCE (10 * SETS_SECOND)

struct sets_redis;

/* For the asking process's SETS_REDIS. NULL if that is unset or malformed. Nothing is sent yet. */
struct sets_redis *sets_redis_open(struct sets_call *call);
void sets_redis_close(struct sets_redis *redis); /* takes NULL */

/* Its address, without credentials. */
const char *sets_redis_name(const struct sets_redis *redis);

/* Commands that are sent together. A zeroed struct is empty. Lack of memory shows when it is run.
 */
struct sets_redis_batch {
	struct sets_buf sealed, open; /* the earlier commands, and the arguments of the last */
	size_t commands, arguments;
};

/* Start a command with these words, which spaces separate. The rest add one argument each. */
void sets_redis_command(struct sets_redis_batch *batch, const char *words);
void sets_redis_bytes(struct sets_redis_batch *batch, const void *bytes, size_t length);
void sets_redis_text(struct sets_redis_batch *batch, const char *text);
void sets_redis_printf(struct sets_redis_batch *batch, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
void sets_redis_discard(struct sets_redis_batch *batch);

/*
 * Send the batch, which is left empty, and fill `replies` with one reply for each command. If any
 * is an error, it fails and leaves none. Commands of a failed batch may have been carried out.
 */
int sets_redis_run_all(struct sets_redis *redis, struct sets_call *call,
		       struct sets_redis_batch *batch, redisReply **replies);

/* The same, for the last command's reply alone; or NULL. */
redisReply *sets_redis_run(struct sets_redis *redis, struct sets_call *call,
			   struct sets_redis_batch *batch);

void sets_redis_free(redisReply *reply); /* takes NULL */

#endif
