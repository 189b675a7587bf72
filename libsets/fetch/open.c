/* Opening a remote file: finding out which version is current, with as few requests as will do. */
#include "config.h"

#include "fetch/reader.h"

#include "fetch/limit.h"
#include "fetch/pins.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define LONG_FIRST_RANGE (12 << 20)

/* Takes a reference. */
static void adopt(struct sets_reader *self, struct sets_body *body, bool cached)
{
	self->body = body;
	LIST_INSERT_HEAD(&body->cursors, &self->cursor, link);
	self->file.stat = body->entry->stat;
	self->file.stat.cached = cached && sets_entry_is_whole(body->entry);
}

static bool is_current(const struct sets_reader *self, const struct sets_call *call,
		       const struct sets_body *body, const struct sets_stat *listed,
		       int64_t listed_at)
{
	const struct sets_node *node = self->source->node;
	const struct sets_origin *origin = self->source->origin;
	const struct sets_entry *entry = body->entry;
	bool newer = node->asked > entry->confirmed;

	if (call->offline)
		return true;
	if (!*entry->stat.version && !sets_entry_is_whole(entry) &&
	    (body->trims || !sets_supply_bringing(body, entry->have.bytes)))
		return false;
	if (listed && listed_at > entry->confirmed && listed_at > node->asked && *listed->version)
		return !strcmp(listed->version, entry->stat.version) &&
		       sets_node_trusts(node, origin, call, listed_at);
	if (newer && (node->missing ||
		      (*entry->stat.version && strcmp(node->stat.version, entry->stat.version))))
		return false;
	return sets_node_trusts(node, origin, call,
				newer && *entry->stat.version ? node->asked : entry->confirmed);
}

/* A reader who is already waiting, and will read it all, should not leave the link idle. */
static int64_t first_length(const struct sets_reader *self, const struct sets_call *call)
{
	if (call->hotspot)
		return SETS_HOT_HEAD;
	if (!self->ahead.sequential || call->structure.type)
		return SETS_BLOCK;
	return call->urgency == SETS_DEMAND && !sets_limit_get()
		       ? MIN(LONG_FIRST_RANGE, sets_body_window())
		       : SETS_FIRST_RANGE;
}

/* Ask the server, with body, which may be NULL, as the version to confirm. */
static int open_anew(struct sets_reader *self, struct sets_call *call, struct sets_body *body,
		     const struct sets_stat *listed)
{
	struct sets_source *source = self->source;
	struct sets_range first = {0, first_length(self, call)};
	/* A thread costs more than a short file does, and nobody could use a part of one sooner. */
	bool brief = listed && listed->size != SETS_NO_SIZE && listed->size <= SETS_BLOCK &&
		     call->urgency == SETS_PREFETCH;
	struct sets_pull *pull =
		brief ? sets_pull_open_here(source, call, body, first)
		      : sets_pull_start(source, call, body, first, call->urgency, true);
	int result = 0;

	if (!pull)
		return -1;
	while (pull->opening && !pull->done && !result)
		result = sets_node_wait(source->node, source->origin, call, &pull->turn);
	if (pull->opening) {
		atomic_store(&pull->stop, true);
		if (!result)
			sets_fail_as(call, &pull->call);
		result = -1;
	} else {
		pull->body->references++;
		adopt(self, pull->body, pull->unchanged);
	}
	/* A file that is opened only to warm the cache is closed at once, which would end the pull.
	 */
	while (!result && !pull->done && !pull->streaming && call->guest &&
	       call->urgency == SETS_PREFETCH)
		result = sets_node_wait(source->node, source->origin, call, &pull->turn);
	sets_pull_release(pull);
	return result;
}

static int open_body(struct sets_reader *self, struct sets_call *call,
		     const struct sets_stat *listed, int64_t listed_at)
{
	struct sets_origin *origin = self->source->origin;
	struct sets_node *node = self->source->node;

	for (;;) {
		if (sets_node_trusts(node, origin, call, node->asked) && node->missing && !listed &&
		    !(self->source->flags & SETS_OPEN_DIR))
			return sets_fail_errno(call, ENOENT);
		if (node->opening && !call->offline) {
			if (sets_node_wait(node, origin, call, &node->opening->turn))
				return -1;
			continue;
		}
		struct sets_body *body = sets_body_find(node);
		if (body && is_current(self, call, body, listed, listed_at)) {
			adopt(self, body, true);
			return 0;
		}
		int result = call->offline ? sets_fail(call, EHOSTUNREACH, "it is not cached")
					   : open_anew(self, call, body, listed);
		sets_body_release(body);
		return result;
	}
}

static int settle(struct sets_reader *self, struct sets_call *call, struct sets_hot_wait *wait)
{
	struct sets_body *body = self->body;

	if (call->offline && !sets_entry_is_whole(body->entry))
		return sets_fail(call, EHOSTUNREACH, "only part of it is cached");
	body->keep_whole |= sets_pins_touch(call, body->node->name, body->entry);
	int result = call->hotspot && !call->offline ? sets_hot_join(self, call, wait) : 0;
	if (!result && call->whole)
		sets_supply_all(self);
	return result;
}

/* Returns 1 as sets_hot_join() does. */
static int open_once(struct sets_store *store, struct sets_call *call, const char *path,
		     unsigned flags, struct sets_hot_wait *wait, struct sets_file **file)
{
	struct sets_origin *origin = (struct sets_origin *)store;
	struct sets_stat st;
	int64_t listed_at = 0;
	int listed = sets_listing_recall(origin, call, path, &st, &listed_at);

	if (listed < 0)
		return -1;
	/* In a store of keys, an object may have a directory's name. */
	if (listed && S_ISDIR(st.mode) && !origin->remote->lists_prefix)
		return sets_fail_errno(call, EISDIR);
	struct sets_reader *self = calloc(1, sizeof(*self));
	if (!self)
		return sets_fail_errno(call, ENOMEM);
	self->file.ops = &sets_reader_ops;
	self->ahead.sequential = flags & SETS_OPEN_SEQUENTIAL;
	self->ahead.structure = call->structure;
	/* Told that, a store may send the whole file, which peers could have sent. */
	if (call->hotspot)
		flags &= ~(unsigned)SETS_OPEN_SEQUENTIAL;
	self->source = sets_source_new(origin, call, path, flags);
	if (!self->source) {
		free(self);
		return -1;
	}

	pthread_mutex_lock(&self->source->node->lock);
	int result = open_body(self, call, listed ? &st : NULL, listed_at);
	if (!result && self->body)
		result = settle(self, call, wait);
	pthread_mutex_unlock(&self->source->node->lock);
	/* All of it is pinned, even if its reader wants one member of an archive. */
	if (!result && sets_pins_making(call)) {
		int fd = sets_file_descriptor(&self->file, call, true);

		result = fd < 0 ? -1 : close(fd);
	}
	if (result) {
		sets_file_close(&self->file);
		return result;
	}
	if (self->ahead.sequential && !call->structure.type && !self->file.stat.cached)
		sets_unread_join(self);
	*file = &self->file;
	return 0;
}

int sets_reader_open(struct sets_store *store, struct sets_call *call, const char *path,
		     unsigned flags, struct sets_file **file)
{
	struct sets_hot_wait wait = {0};
	int result;

	while ((result = open_once(store, call, path, flags, &wait, file)) > 0)
		continue;
	return result;
}
