#include "config.h"

#include "redis/work.h"

#include "base/value.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

/* The 1 is the version of the layout and the script. Braces keep a queue's keys together. */
#define KEY "sets:1:queue:{%s}:%s"
#define ENTRY_FIELDS 6

struct sets_work {
	struct sets_redis *redis;
	char name[SETS_WORK_NAME_MAX + 1];
	char script[48]; /* its SHA-1 */
	char job[96], worker[96];
	int64_t turns;
};

static void add_number(struct sets_redis_batch *batch, int64_t number)
{
	sets_redis_printf(batch, "%" PRId64, number);
}

static void begin(const struct sets_work *work, struct sets_redis_batch *batch,
		  const char *operation)
{
	static const char *const keys[] = {"job", "members", "workers", "seen", "failed"};

	sets_redis_command(batch, "EVALSHA");
	sets_redis_text(batch, work->script);
	add_number(batch, SETS_COUNT(keys));
	for (size_t i = 0; i < SETS_COUNT(keys); i++)
		sets_redis_printf(batch, KEY, work->name, keys[i]);
	sets_redis_text(batch, operation);
	sets_redis_text(batch, work->job);
	sets_redis_text(batch, work->worker);
}

static redisReply *load(struct sets_work *work, struct sets_call *call)
{
	struct sets_redis_batch batch = {0};

	sets_redis_command(&batch, "SCRIPT LOAD");
	sets_redis_text(&batch, sets_work_script);
	return sets_redis_run(work->redis, call, &batch);
}

static int malformed(const struct sets_work *work, struct sets_call *call)
{
	return sets_fail(call, EPROTO, "%s: the queue's keys hold something else",
			 sets_redis_name(work->redis));
}

static redisReply *run(struct sets_work *work, struct sets_call *call,
		       struct sets_redis_batch *batch)
{
	redisReply *reply = sets_redis_run(work->redis, call, batch);

	/* A server that has restarted has forgotten its scripts. */
	if (!reply && strstr(call->cause, ": NOSCRIPT ")) {
		reply = load(work, call);
		call->transient |= reply != NULL;
	} else if (reply && reply->type == REDIS_REPLY_NIL) {
		sets_fail(call, ESTALE,
			  "%s has lost the job, or part of it: run it again under a new name",
			  sets_redis_name(work->redis));
	} else {
		return reply;
	}
	sets_redis_free(reply);
	return NULL;
}

/* Whether it is an array with these elements: i for an integer, s for text and a for an array. */
static bool has_shape(const redisReply *reply, const char *shape)
{
	if (reply->type != REDIS_REPLY_ARRAY || reply->elements != strlen(shape))
		return false;
	for (size_t i = 0; shape[i]; i++) {
		const redisReply *element = reply->element[i];
		int type = shape[i] == 'i'   ? REDIS_REPLY_INTEGER
			   : shape[i] == 's' ? REDIS_REPLY_STRING
					     : REDIS_REPLY_ARRAY;

		if (element->type != type ||
		    (shape[i] == 's' && strlen(element->str) != element->len))
			return false;
	}
	return true;
}

static int join(struct sets_work *work, struct sets_call *call, uint64_t digest)
{
	struct sets_redis_batch batch = {0};
	redisReply *reply = load(work, call);
	char ours[24];
	int result = 0;

	if (!reply)
		return -1;
	snprintf(work->script, sizeof(work->script), "%s", reply->str ? reply->str : "");
	sets_redis_free(reply);
	snprintf(ours, sizeof(ours), "%016" PRIx64, digest);
	begin(work, &batch, "join");
	sets_redis_text(&batch, ours);
	if (!(reply = run(work, call, &batch)))
		return -1;
	if (!has_shape(reply, "ss"))
		result = malformed(work, call);
	else if (strcmp(reply->element[1]->str, ours))
		result = sets_fail(call, EEXIST,
				   "it holds another job: give all its workers the same command, "
				   "and a new job a new name");
	else
		snprintf(work->job, sizeof(work->job), "%s", reply->element[0]->str);
	sets_redis_free(reply);
	return result;
}

struct sets_work *sets_work_join(struct sets_call *call, const char *name, uint64_t digest)
{
	struct sets_work *work = calloc(1, sizeof(*work));
	char host[48] = "";
	uint64_t unique;

	if (!work || getrandom(&unique, sizeof(unique), 0) < 0) {
		sets_fail_errno(call, errno);
		free(work);
		return NULL;
	}
	gethostname(host, sizeof(host) - 1);
	snprintf(work->worker, sizeof(work->worker), "%s:%d:%016" PRIx64, host, getpid(), unique);
	snprintf(work->name, sizeof(work->name), "%s", name);
	if ((work->redis = sets_redis_open(call)) && !join(work, call, digest))
		return work;
	sets_work_free(work);
	return NULL;
}

void sets_work_free(struct sets_work *work)
{
	if (work)
		sets_redis_close(work->redis);
	free(work);
}

int sets_work_add(struct sets_work *work, struct sets_call *call, int64_t sent,
		  const struct sets_work_entry *entries, size_t count, bool last)
{
	struct sets_redis_batch batch = {0};

	begin(work, &batch, "add");
	add_number(&batch, sent);
	add_number(&batch, last);
	for (const struct sets_work_entry *entry = entries; entry < entries + count; entry++) {
		add_number(&batch, entry->spec);
		sets_redis_text(&batch, entry->name);
		add_number(&batch, entry->type);
		add_number(&batch, entry->depth);
		add_number(&batch, entry->error);
		sets_redis_text(&batch, entry->cause);
	}
	redisReply *reply = run(work, call, &batch);
	int result = reply ? reply->integer == 1 : -1;
	sets_redis_free(reply);
	return result;
}

static bool parse_entry(const redisReply *reply, struct sets_work_entry *entry)
{
	if (!has_shape(reply, "sia") || reply->element[0]->len >= SETS_WORK_ID_SIZE)
		return false;

	/* Names and values in turn. Later releases may add fields after these. */
	redisReply fields = *reply->element[2];
	redisReply **field = fields.element;
	if (fields.elements > 2 * (size_t)ENTRY_FIELDS)
		fields.elements = 2 * (size_t)ENTRY_FIELDS;
	if (!has_shape(&fields, "ssssssssssss"))
		return false;
	*entry = (struct sets_work_entry){.id = reply->element[0]->str,
					  .tries = reply->element[1]->integer,
					  .name = field[3]->str,
					  .cause = field[11]->str};
	return !(sets_parse_number(field[1]->str, 0, INT64_MAX, &entry->spec) ||
		 sets_parse_number(field[5]->str, 0, S_IFMT, &entry->type) ||
		 sets_parse_number(field[7]->str, 0, INT32_MAX, &entry->depth) ||
		 sets_parse_number(field[9]->str, 0, INT32_MAX, &entry->error));
}

static bool parse_turn(const redisReply *reply, struct sets_work_turn *turn)
{
	if (!has_shape(reply, "siiiiia"))
		return false;

	redisReply **element = reply->element;
	turn->finished = !strcmp(element[0]->str, "done");
	turn->expanded = strcmp(element[0]->str, "expanding");
	turn->expands = !turn->expanded && element[1]->integer;
	turn->added = element[2]->integer;
	turn->done = element[3]->integer;
	turn->failed = element[4]->integer;
	turn->workers = element[5]->integer;
	for (size_t i = 0; i < element[6]->elements; i++) {
		struct sets_work_entry entry;

		if (!parse_entry(element[6]->element[i], &entry))
			return false;
		turn->draw(&entry, turn->arg);
	}
	return true;
}

int sets_work_turn(struct sets_work *work, struct sets_call *call, struct sets_work_turn *turn)
{
	struct sets_redis_batch batch = {0};

	begin(work, &batch, "turn");
	add_number(&batch, work->turns);
	add_number(&batch, turn->lease / SETS_MS);
	add_number(&batch, (int64_t)turn->held);
	add_number(&batch, (int64_t)turn->wanted);
	add_number(&batch, turn->leaving);
	for (const struct sets_work_result *result = turn->results; result; result = result->next) {
		sets_redis_text(&batch, result->id);
		sets_redis_text(&batch, result->returned ? "returned"
					: result->failed ? "failed"
							 : "done");
		if (!result->returned && result->failed)
			sets_redis_text(&batch, result->cause ? result->cause : "");
	}
	redisReply *reply = run(work, call, &batch);
	int result = !reply ? -1 : parse_turn(reply, turn) ? 0 : malformed(work, call);
	sets_redis_free(reply);
	/*
	 * The server expects one more than it was last given. A failed turn may yet reach it late,
	 * so after one the count skips, and the server says again what the worker holds.
	 */
	work->turns += result ? 2 : 1;
	return result;
}
