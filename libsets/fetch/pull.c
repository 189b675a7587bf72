/* A pull: one range, usually on a thread of its own, from the server into a body. */
#include "config.h"

#include "fetch/body.h"

#include "base/task.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* A stream that is no longer than this is never paused. */
#define SHORT_STREAM (1 << 20)

void sets_pull_release(struct sets_pull *pull)
{
	if (--pull->references)
		return;
	sets_body_release(pull->body);
	free(pull);
}

static int fail_changed(struct sets_call *call)
{
	return sets_fail(call, ESTALE, SETS_CHANGED_MIDWAY);
}

/* The body's version, if the server can be trusted to give another for other content. */
static const char *reliable_version(const struct sets_body *body)
{
	const char *version = body ? body->entry->stat.version : "";

	return *version && *version != SETS_UNSETTLED ? version : NULL;
}

static int settle_opening(struct sets_pull *pull, struct sets_call *call,
			  const struct sets_answer *answer)
{
	struct sets_node *node = pull->source->node;
	const char *hoped = reliable_version(pull->body);
	struct sets_stat st = answer->stat;

	pull->unchanged = hoped && (answer->unchanged || !strcmp(hoped, st.version));
	if (pull->unchanged)
		st = pull->body->entry->stat;
	sets_node_learn(node, &st, pull->asked);
	if (!pull->unchanged) {
		struct sets_body *body = sets_body_create(node, call, &st);

		if (!body)
			return -1;
		sets_body_release(pull->body);
		pull->body = body;
	}
	pull->body->entry->confirmed = pull->asked;
	if (pull->body->wanted < pull->end)
		pull->body->wanted = pull->end;
	LIST_INSERT_HEAD(&pull->body->pulls, pull, link);
	pull->opening = false;
	node->opening = NULL;
	return 0;
}

static int check_version(struct sets_pull *pull, struct sets_call *call,
			 const struct sets_answer *answer)
{
	struct sets_node *node = pull->source->node;
	struct sets_stat st = answer->stat;

	if (sets_version_agrees(pull->body->entry->stat.version, st.version))
		return 0;
	sets_node_learn(node, &st, pull->asked);
	pull->body->entry->confirmed = 0;
	return fail_changed(call);
}

static void begin_stream(struct sets_pull *pull)
{
	struct sets_pull *other;

	/* Each of the others would bring the whole file too. */
	LIST_FOREACH (other, &pull->body->pulls, link)
		if (other != pull && !other->streaming)
			atomic_store(&other->stop, true);
	if (!pull->streaming && !pull->resumed)
		pull->next = 0;
	pull->body->streams = pull->streaming = true;
	pull->end = INT64_MAX;
}

static int take_answer(struct sets_get *get, struct sets_call *call,
		       const struct sets_answer *answer)
{
	struct sets_pull *pull = (struct sets_pull *)get;
	struct sets_node *node = pull->source->node;

	pthread_mutex_lock(&node->lock);
	int result = pull->opening ? settle_opening(pull, call, answer)
				   : check_version(pull, call, answer);
	if (!result) {
		const struct sets_entry *entry = pull->body->entry;

		pull->at = answer->ranged ? get->offset : 0;
		call->restartable &= answer->ranged && *entry->stat.version;
		if (answer->unchanged || (pull->unchanged && sets_entry_is_whole(entry)))
			pull->end = pull->next;
		else if (!answer->ranged)
			begin_stream(pull);
		if (entry->stat.size != SETS_NO_SIZE && pull->end > entry->stat.size)
			pull->end = entry->stat.size;
		sets_host_answered(pull->source->origin->host, &pull->turn,
				   pull->end == INT64_MAX ? -1 : pull->end - pull->at);
	}
	bool brief = !result && pull->early && pull->end <= SETS_BLOCK;
	pthread_mutex_unlock(&node->lock);
	/* The bytes of a short file are close behind, and are what its reader will wait for. */
	if (!brief)
		pthread_cond_broadcast(&node->news);
	return result;
}

static int await_reader(struct sets_pull *pull, struct sets_call *call)
{
	struct sets_node *node = pull->source->node;
	int result = 0;

	while (pull->streaming && !pull->here && pull->next > pull->body->wanted + SHORT_STREAM &&
	       !result) {
		sets_host_yield(pull->source->origin->host, &pull->turn);
		result = sets_call_wait(call, &node->news, &node->lock);
	}
	return result;
}

static int take_data(struct sets_get *get, struct sets_call *call, const void *bytes, size_t length)
{
	struct sets_pull *pull = (struct sets_pull *)get;
	struct sets_node *node = pull->source->node;
	int64_t start = pull->at, end = start + (int64_t)length;

	if (sets_host_received(pull->source->origin->host, call, &pull->turn, (int64_t)length))
		return -1;
	pull->at = end;
	pthread_mutex_lock(&node->lock);
	int result = await_reader(pull, call);
	if (!result && pull->next == pull->end && pull->unchanged)
		result = sets_fail_errno(call, ECANCELED); /* the server ignored `unless` */
	else if (!result && end > pull->end)
		result = sets_fail(call, EPROTO, "the server sent more bytes than it said");
	if (!result && end > pull->next) {
		result = sets_body_write(pull->body, call,
					 (const char *)bytes + (pull->next - start),
					 (size_t)(end - pull->next), pull->next);
		pull->next = result ? pull->next : end;
		pull->turn.advanced = true;
	}
	pthread_mutex_unlock(&node->lock);
	pthread_cond_broadcast(&node->news);
	return result;
}

/* With the lock. */
static int check_end(struct sets_pull *pull, struct sets_call *call)
{
	struct sets_node *node = pull->source->node;
	struct sets_entry *entry = pull->body->entry;

	if (pull->streaming && entry->stat.size == SETS_NO_SIZE && pull->at == pull->next) {
		entry->stat.size = pull->end = pull->next;
		entry->changed = true;
		if (!node->missing && node->body == pull->body &&
		    !strcmp(node->stat.version, entry->stat.version))
			node->stat.size = entry->stat.size;
	}
	return pull->next == pull->end
		       ? 0
		       : sets_fail_for_now(call, EIO, "the server sent fewer bytes than it said");
}

static int attempt(struct sets_call *call, void *arg)
{
	struct sets_pull *pull = arg;
	struct sets_source *source = pull->source;
	struct sets_store *raw = source->origin->raw;

	pthread_mutex_lock(&source->node->lock);
	bool whole = !pull->opening &&
		     (pull->body->streams || pull->body->entry->stat.size == SETS_NO_SIZE);
	bool blind = !pull->opening && !*pull->body->entry->stat.version;
	pull->get.offset = whole ? 0 : pull->next;
	pull->get.length = whole ? SETS_NO_SIZE : pull->end - pull->next;
	pull->get.unless = pull->opening ? reliable_version(pull->body) : NULL;
	pull->asked = sets_wall();
	/* One that got nowhere last time may have a slow server, and is given the whole timeout. */
	call->restartable = !whole && pull->next != pull->tried_from;
	pull->tried_from = pull->next;
	pthread_mutex_unlock(&source->node->lock);
	if (blind)
		return sets_fail(call, EIO,
				 "%s%sthe server gives no way to tell that a second request would "
				 "bring the same content",
				 pull->resumed ? call->cause : "", pull->resumed ? ", and " : "");

	int result = raw->ops->get(raw, call, source->path, &pull->get);
	pthread_mutex_lock(&source->node->lock);
	pull->resumed = !pull->opening;
	if (!result)
		result = check_end(pull, call);
	else if (!pull->opening && pull->next == pull->end && call->error != EPROTO)
		result = 0;
	else if (!pull->opening && call->error == ENOENT)
		fail_changed(call);
	pthread_mutex_unlock(&source->node->lock);
	return result;
}

/* It takes the node's lock, and returns with it. */
static void carry_out(struct sets_pull *pull)
{
	struct sets_source *source = pull->source;
	struct sets_node *node = source->node;
	int result = sets_origin_run(source->origin, &pull->call, &pull->turn, attempt, pull);

	pthread_mutex_lock(&node->lock);
	if (!result)
		pull->call.error = 0;
	/* That its caller gave up is no failure for the others who wait on it. */
	if (result && pull->here && !pull->opening)
		atomic_store(&pull->stop, true);
	pull->done = true;
	if (pull->opening) {
		node->opening = NULL;
	} else {
		LIST_REMOVE(pull, link);
		if (sets_entry_is_whole(pull->body->entry) && pull->body->entry->changed)
			sets_entry_save(pull->body->entry);
	}
	if (pull->opening && pull->call.error == ENOENT && !(source->flags & SETS_OPEN_DIR))
		sets_node_learn(node, NULL, pull->asked);
}

static void run(void *arg)
{
	struct sets_pull *pull = arg;
	struct sets_source *source = pull->source;

	carry_out(pull);
	sets_pull_release(pull);
	pthread_mutex_unlock(&source->node->lock);
	pthread_cond_broadcast(&source->node->news);
	sets_source_release(source);
}

static struct sets_pull *new_pull(struct sets_source *source, struct sets_body *body,
				  struct sets_range range, enum sets_urgency urgency, bool opening)
{
	struct sets_pull *pull = malloc(sizeof(*pull));

	if (!pull)
		return NULL;
	*pull = (struct sets_pull){
		.get = {.flags = source->flags, .answered = take_answer, .data = take_data},
		.source = source,
		.body = body,
		.call = *source->call,
		.turn = {.urgency = urgency, .size = opening ? -1 : range.end - range.start},
		.next = range.start,
		.end = range.end,
		.tried_from = -1,
		.references = 1,
		.opening = opening,
		.early = opening && urgency == SETS_PREFETCH};
	pull->call.stop = &pull->stop;
	return pull;
}

static struct sets_pull *enlist(struct sets_pull *pull)
{
	if (pull->body)
		pull->body->references++;
	if (pull->opening)
		pull->source->node->opening = pull;
	else
		LIST_INSERT_HEAD(&pull->body->pulls, pull, link);
	return pull;
}

struct sets_pull *sets_pull_start(struct sets_source *source, struct sets_call *call,
				  struct sets_body *body, struct sets_range range,
				  enum sets_urgency urgency, bool opening)
{
	struct sets_pull *pull = new_pull(source, body, range, urgency, opening);
	/* The thread does nothing with the pull's body until it has the lock that we hold. */
	int error = pull ? sets_task_start(run, pull) : ENOMEM;

	if (!error) {
		pull->references++;
		atomic_fetch_add(&source->references, 1);
		return enlist(pull);
	}
	free(pull);
	sets_fail(call, error == EAGAIN ? ENOMEM : error, "setsd cannot start a thread: %s",
		  strerror(error));
	return NULL;
}

struct sets_pull *sets_pull_open_here(struct sets_source *source, struct sets_call *call,
				      struct sets_body *body, struct sets_range range)
{
	struct sets_pull *pull = new_pull(source, body, range, call->urgency, true);

	if (!pull) {
		sets_fail_errno(call, ENOMEM);
		return NULL;
	}
	pull->here = true;
	pull->call.stop = call->stop;
	pull->call.peer = call->peer;
	pull->call.deadline = call->deadline;
	enlist(pull);
	pthread_mutex_unlock(&source->node->lock);
	carry_out(pull);
	pthread_cond_broadcast(&source->node->news);
	return pull;
}
