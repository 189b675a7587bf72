#include "config.h"

#include "fetch/body.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define WINDOW_MAX (128 << 20)
#define WINDOW_MIN (256 << 10)
#define SAVE_EVERY (16 << 20)
/* A file that could never fit is not allowed to push everything else out of the cache. */
#define PASSING_MAX (256 << 20)

struct sets_source *sets_source_new(struct sets_origin *origin, struct sets_call *call,
				    const char *path, unsigned flags)
{
	struct sets_source *source = malloc(sizeof(*source) + strlen(path) + 1);

	if (source) {
		*source = (struct sets_source){.origin = origin,
					       .node = sets_node_get(origin, call, path),
					       .call = sets_call_keep(call),
					       .flags = flags,
					       .references = 1};
		sets_store_hold(&origin->store);
		memcpy(source->path, path, strlen(path) + 1);
		if (source->node && source->call) {
			source->call->offline = false;
			return source;
		}
		sets_source_release(source);
	}
	sets_fail_errno(call, ENOMEM);
	return NULL;
}

void sets_source_release(struct sets_source *source)
{
	if (atomic_fetch_sub(&source->references, 1) != 1)
		return;
	sets_node_release(source->node);
	sets_store_release(&source->origin->store);
	free(source->call);
	free(source);
}

/* Takes the entry. Whoever holds a body holds its node too. */
static struct sets_body *new_body(struct sets_node *node, struct sets_entry *entry)
{
	struct sets_body *body = entry ? calloc(1, sizeof(*body)) : NULL;

	if (!body) {
		if (entry)
			sets_entry_close(entry);
		return NULL;
	}
	body->node = node;
	body->entry = entry;
	body->references = 1;
	node->body = body;
	return body;
}

struct sets_body *sets_body_find(struct sets_node *node)
{
	if (!node->body)
		return new_body(node, sets_entry_load(node->name));
	node->body->references++;
	return node->body;
}

struct sets_body *sets_body_create(struct sets_node *node, struct sets_call *call,
				   const struct sets_stat *st)
{
	struct sets_entry *entry = sets_entry_create(call, node->name, st);
	struct sets_body *body = new_body(node, entry);

	if (entry && !body)
		sets_fail_errno(call, ENOMEM);
	return body;
}

void sets_body_release(struct sets_body *body)
{
	if (!body || --body->references)
		return;
	if (body->node->body == body)
		body->node->body = NULL;
	sets_entry_close(body->entry);
	free(body);
}

int64_t sets_body_window(void)
{
	int64_t share = sets_cache_limit() / 4;

	return share > WINDOW_MAX ? WINDOW_MAX : share < WINDOW_MIN ? WINDOW_MIN : share;
}

/* Keep what is near a reader. */
static void trim(struct sets_body *body)
{
	int64_t window = sets_body_window();
	struct sets_ranges keep = {0};
	struct sets_cursor *cursor;
	int failed = LIST_EMPTY(&body->cursors);

	LIST_FOREACH (cursor, &body->cursors, link)
		failed |= sets_ranges_add(&keep, cursor->position - window / 4,
					  cursor->position + 2 * window + (4 << 20));
	if (!failed) {
		sets_entry_trim(body->entry, &keep);
		body->trims++;
		body->untrimmed = 0;
	}
	sets_ranges_free(&keep);
}

int sets_body_write(struct sets_body *body, struct sets_call *call, const void *bytes,
		    size_t length, int64_t offset)
{
	struct sets_entry *entry = body->entry;
	int crowded = sets_entry_write(entry, call, bytes, length, offset);

	if (crowded < 0)
		return -1;
	crowded |= entry->stat.size > sets_cache_limit() && entry->have.bytes > PASSING_MAX;
	body->untrimmed += (int64_t)length;
	body->unsaved += (int64_t)length;
	body->unused += (int64_t)length;
	/* Only a whole entry's descriptor is ever lent. */
	if (crowded && body->untrimmed >= sets_body_window() / 2 && !body->keep_whole &&
	    !sets_entry_is_whole(entry))
		trim(body);
	if (body->unsaved >= SAVE_EVERY) {
		sets_entry_save(entry);
		body->unsaved = 0;
	}
	return 0;
}

void sets_body_rest(struct sets_body *body)
{
	struct sets_pull *pull;

	if (!LIST_EMPTY(&body->cursors))
		return;
	LIST_FOREACH (pull, &body->pulls, link)
		atomic_store(&pull->stop, true);
	pthread_cond_broadcast(&body->node->news);
}
