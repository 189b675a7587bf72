/* An origin's operations: stat from what is known, and writes, which make that knowledge old. */
#include "config.h"

#include "fetch/node.h"

#include "fetch/limit.h"
#include "fetch/pins.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

int sets_origin_run(struct sets_origin *origin, struct sets_call *call, struct sets_turn *turn,
		    int (*attempt)(struct sets_call *call, void *arg), void *arg)
{
	if (call->offline)
		return sets_fail(call, EHOSTUNREACH, "it is not cached");
	call->timeout = origin->timeout;
	call->multiplexed = false;
	return sets_host_run(origin->host, call, turn, attempt, arg);
}

enum kind {
	STAT,
	READLINK,
	SYNC,
	MAY_WRITE,
	COMMIT, /* this and the rest change something */
	MKDIR,
	REMOVE,
	RENAME,
	LINK,
	SYMLINK,
	ATTRIBUTES,
};

/* An operation of the remote store, with what it takes. */
struct operation {
	enum kind kind;
	struct sets_store *raw;
	const char *path, *other;
	unsigned number;
	struct sets_stat *st;
	struct sets_buf *target;
	const struct sets_change *change;
	const struct sets_attributes *attributes;
};

static int attempt(struct sets_call *call, void *arg)
{
	const struct operation *op = arg;

	switch (op->kind) {
	case STAT:
		return sets_store_stat(op->raw, call, op->path, op->number, op->st);
	case READLINK:
		return sets_store_readlink(op->raw, call, op->path, op->target);
	case SYNC:
		return sets_store_sync(op->raw, call, op->path);
	case MAY_WRITE:
		return sets_store_may_write(op->raw, call, op->path);
	case COMMIT:
		return sets_store_commit(op->raw, call, op->path, op->change, op->st);
	case MKDIR:
		return sets_store_mkdir(op->raw, call, op->path, op->number);
	case REMOVE:
		return sets_store_remove(op->raw, call, op->path, op->number);
	case RENAME:
		return sets_store_rename(op->raw, call, op->other, op->path, op->number);
	case LINK:
		return sets_store_link(op->raw, call, op->other, op->path);
	case SYMLINK:
		return sets_store_symlink(op->raw, call, op->other, op->path);
	default:
		return sets_store_set_attributes(op->raw, call, op->path, op->attributes);
	}
}

static void outdate(struct sets_node *node, struct sets_stat *now, bool content)
{
	if (!node)
		return;
	pthread_mutex_lock(&node->lock);
	node->changed = sets_wall();
	if (content)
		sets_cache_remove(node->name);
	sets_listing_unsave(node);
	if (now)
		sets_node_learn(node, now, node->changed);
	pthread_mutex_unlock(&node->lock);
	sets_node_release(node);
}

/* Even a failed write may have changed the file. */
static void outdate_path(struct sets_origin *origin, const struct sets_call *call, const char *path,
			 struct sets_stat *now)
{
	struct sets_call unheard = *call;

	outdate(sets_node_get(origin, &unheard, path), now, true);
	outdate(sets_node_get_parent(origin, &unheard, path), NULL, false);
}

static int perform(struct sets_store *store, struct sets_call *call, struct operation op)
{
	struct sets_origin *origin = (struct sets_origin *)store;
	struct sets_turn turn = {.urgency = call->urgency, .changes = op.kind >= COMMIT};
	struct sets_call probe = *call;
	struct sets_stat moved;
	bool moves_tree = op.kind == RENAME &&
			  (sets_store_stat(store, &probe, op.other, SETS_STAT_TYPE, &moved) ||
			   !S_ISREG(moved.mode));

	op.raw = origin->raw;
	int64_t deadline = sets_call_bound(call, call->max_time);
	int result = sets_origin_run(origin, call, &turn, attempt, &op);
	call->deadline = deadline;
	if (!turn.changes)
		return result;
	outdate_path(origin, call, op.path, result ? NULL : op.st);
	if (op.kind == RENAME)
		outdate_path(origin, call, op.other, NULL);
	if (moves_tree)
		origin->changed = sets_wall();
	return result;
}

/* With the node's lock, which it gives up meanwhile. */
static int ask(struct sets_origin *origin, struct sets_call *call, struct sets_node *node,
	       struct operation op)
{
	struct sets_turn turn = {.urgency = call->urgency};
	int64_t when = sets_wall();

	if (call->offline)
		return sets_origin_run(origin, call, &turn, attempt, &op);
	node->asking = &turn;
	pthread_mutex_unlock(&node->lock);
	int result = sets_origin_run(origin, call, &turn, attempt, &op);
	pthread_mutex_lock(&node->lock);
	node->asking = NULL;
	/* That there is no directory of this name does not show that there is no file. */
	if (!result || (call->error == ENOENT && !(op.number & SETS_STAT_DIR)))
		sets_node_learn(node, result ? NULL : op.st, when);
	pthread_cond_broadcast(&node->news);
	return result;
}

/* What the cache's record says, for a call that will take old news. */
static void recall_entry(struct sets_node *node)
{
	struct sets_entry *entry = node->asked || node->body ? NULL : sets_entry_load(node->name);

	if (!entry)
		return;
	node->stat = entry->stat;
	node->asked = entry->confirmed;
	sets_entry_close(entry);
}

static int stat_node(struct sets_origin *origin, struct sets_call *call, struct sets_node *node,
		     const char *path, unsigned flags, struct sets_stat *st)
{
	int64_t listed_at = 0;
	int listed = sets_listing_recall(origin, call, path, st, &listed_at), result = 0;

	pthread_mutex_lock(&node->lock);
	recall_entry(node);
	for (;;) {
		bool known = sets_node_trusts(node, origin, call, node->asked) &&
			     !(node->missing && (flags & SETS_STAT_DIR));
		bool settles = listed < 0 || (listed && (!st->partial || (flags & SETS_STAT_TYPE)));

		if (known && (!settles || node->asked >= listed_at)) {
			*st = node->stat;
			result = node->missing ? sets_fail_errno(call, ENOENT) : 0;
		} else if (settles && listed_at >= node->changed) {
			result = listed < 0 ? -1 : 0;
		} else if (call->offline && (listed || sets_listing_is_saved(node))) {
			if (!listed)
				sets_stat_init(st, S_IFDIR);
		} else if (!node->asking || call->offline) {
			result = ask(origin, call, node,
				     (struct operation){STAT, origin->raw, path, .number = flags,
							.st = st});
		} else if (!(result = sets_node_wait(node, origin, call, node->asking))) {
			continue;
		}
		break;
	}
	pthread_mutex_unlock(&node->lock);
	if (!result)
		sets_pins_touch(call, node->name, NULL);
	if (!result && S_ISREG(st->mode))
		st->cached = sets_cache_has(node->name);
	return result;
}

static int measure(struct sets_store *store, struct sets_call *call, const char *path,
		   struct sets_stat *st)
{
	struct sets_file *file;
	char byte;

	if (sets_reader_open(store, call, path, SETS_OPEN_SEQUENTIAL, &file))
		return -1;
	*st = file->stat;
	/* Reading far past the end waits for the end, and the node then knows the size. */
	int result = st->size == SETS_NO_SIZE
			     ? (int)sets_file_read(file, call, &byte, 1, INT64_MAX / 2)
			     : 0;
	if (!result)
		st->size = sets_reader_size(file);
	sets_file_close(file);
	return result;
}

int sets_origin_stat(struct sets_store *store, struct sets_call *call, const char *path,
		     unsigned flags, struct sets_stat *st)
{
	struct sets_origin *origin = (struct sets_origin *)store;
	struct sets_node *node = sets_node_get(origin, call, path);
	int result = node ? stat_node(origin, call, node, path, flags, st) : -1;

	sets_node_release(node);
	if (!result && (flags & SETS_STAT_EXACT) && S_ISREG(st->mode) && st->size == SETS_NO_SIZE)
		return measure(store, call, path, st);
	return result;
}

static int origin_readlink(struct sets_store *store, struct sets_call *call, const char *path,
			   struct sets_buf *target)
{
	if (((struct sets_origin *)store)->raw->ops->readlink)
		return perform(store, call,
			       (struct operation){READLINK, .path = path, .target = target});
	return sets_origin_stat(store, call, path, SETS_STAT_TYPE, &(struct sets_stat){0})
		       ? -1
		       : sets_fail_errno(call, EINVAL);
}

static int origin_commit(struct sets_store *store, struct sets_call *call, const char *path,
			 const struct sets_change *change, struct sets_stat *st)
{
	struct sets_change plain = *change;
	struct sets_limited limited;

	plain.content = sets_limit_upload(&limited, plain.content);
	if (plain.base)
		plain.base = sets_version_plain(plain.base);
	return perform(store, call,
		       (struct operation){COMMIT, .path = path, .change = &plain, .st = st});
}

static int origin_mkdir(struct sets_store *store, struct sets_call *call, const char *path,
			uint32_t mode)
{
	return perform(store, call, (struct operation){MKDIR, .path = path, .number = mode});
}

static int origin_remove(struct sets_store *store, struct sets_call *call, const char *path,
			 bool directory)
{
	return perform(store, call, (struct operation){REMOVE, .path = path, .number = directory});
}

static int origin_rename(struct sets_store *store, struct sets_call *call, const char *from,
			 const char *to, unsigned flags)
{
	return perform(store, call,
		       (struct operation){RENAME, .path = to, .other = from, .number = flags});
}

static int origin_link(struct sets_store *store, struct sets_call *call, const char *from,
		       const char *to)
{
	return perform(store, call, (struct operation){LINK, .path = to, .other = from});
}

static int origin_symlink(struct sets_store *store, struct sets_call *call, const char *target,
			  const char *path)
{
	return perform(store, call, (struct operation){SYMLINK, .path = path, .other = target});
}

static int origin_set_attributes(struct sets_store *store, struct sets_call *call, const char *path,
				 const struct sets_attributes *attributes)
{
	if (!((struct sets_origin *)store)->raw->ops->set_attributes)
		return 0;
	return perform(store, call,
		       (struct operation){ATTRIBUTES, .path = path, .attributes = attributes});
}

static int origin_sync(struct sets_store *store, struct sets_call *call, const char *path)
{
	if (!((struct sets_origin *)store)->raw->ops->sync)
		return 0;
	return perform(store, call, (struct operation){SYNC, .path = path});
}

static int origin_may_write(struct sets_store *store, struct sets_call *call, const char *path)
{
	if (!((struct sets_origin *)store)->raw->ops->may_write)
		return 0;
	return perform(store, call, (struct operation){MAY_WRITE, .path = path});
}

static void origin_destroy(struct sets_store *store)
{
	struct sets_origin *origin = (struct sets_origin *)store;

	sets_store_release(origin->raw);
	for (size_t i = 0; i < SETS_COUNT(origin->strings); i++)
		free(origin->strings[i]);
	free(origin);
}

#define READING                                                                                    \
	.stat = sets_fallback_stat, .list = sets_fallback_list, .readlink = origin_readlink,       \
	.open = sets_fallback_open, .destroy = origin_destroy

const struct sets_store_ops sets_origin_read_only_ops = {READING};

const struct sets_store_ops sets_origin_ops = {
	READING,
	.commit = origin_commit,
	.mkdir = origin_mkdir,
	.remove = origin_remove,
	.rename = origin_rename,
	.link = origin_link,
	.symlink = origin_symlink,
	.set_attributes = origin_set_attributes,
	.sync = origin_sync,
	.may_write = origin_may_write,
};
