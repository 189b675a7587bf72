/* Listings: passed on as they arrive, and kept to answer later listings and stats. */
#include "config.h"

#include "fetch/node.h"

#include "base/io.h"
#include "base/map.h"
#include "base/task.h"
#include "fetch/pins.h"
#include "wire/store.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ENTRIES_MAX 10000000
#define LOAD_FROM_AGE (15 * SETS_SECOND)
#define DETAILS_BATCH 2048
#define DETAILS_WIDTH 256

/* A stat without the room for a version, which follows the name. */
struct item {
	struct item *next;
	char fields[offsetof(struct sets_stat, version)];
	char name[];
};

/* It does not change once it is in a node. */
struct sets_listing {
	atomic_uint references;
	int64_t asked;
	struct sets_map names;
	struct item *first, **end;
	size_t weight;
};

struct lister {
	struct sets_origin *origin;
	const char *path, *prefix;
	unsigned flags;
	sets_entry_fn *each;
	void *arg;
	struct sets_turn turn;
	struct sets_listing *listing;
};

size_t sets_listing_weight(const struct sets_listing *listing)
{
	return listing ? listing->weight : 0;
}

void sets_listing_release(struct sets_listing *listing)
{
	if (!listing || atomic_fetch_sub(&listing->references, 1) != 1)
		return;
	sets_map_free(&listing->names, free);
	free(listing);
}

static void unpack(const struct item *item, struct sets_stat *st)
{
	const char *version = item->name + strlen(item->name) + 1;

	memcpy(st, item->fields, sizeof(item->fields));
	memcpy(st->version, version, strlen(version) + 1);
}

/* An unsettled version would need a node to make it distinct, so the entry is left to stat. */
static void distrust_unsettled(struct sets_stat *st)
{
	if (*st->version == SETS_UNSETTLED) {
		*st->version = '\0';
		st->partial = true;
	}
}

static int pass_on(struct lister *lister, struct sets_call *call, const char *name,
		   struct sets_stat *st)
{
	char digest[SETS_DIGEST_TEXT];

	if (S_ISREG(st->mode) && !(lister->flags & SETS_LIST_PAGE)) {
		char *path = sets_path_join(lister->path, name);

		if (!path)
			return sets_fail_errno(call, ENOMEM);
		sets_node_name(lister->origin, path, digest);
		st->cached = sets_cache_has(digest);
		free(path);
	}
	return lister->each(call, name, st, lister->arg);
}

static bool is_wanted(const struct lister *lister, const char *name)
{
	return (lister->flags & SETS_LIST_PAGE) ||
	       !strncmp(name, lister->prefix, strlen(lister->prefix));
}

static struct sets_listing *new_listing(struct sets_call *call, int64_t asked)
{
	struct sets_listing *listing = calloc(1, sizeof(*listing));

	if (!listing) {
		sets_fail_errno(call, ENOMEM);
		return NULL;
	}
	listing->references = 1;
	listing->asked = asked;
	listing->end = &listing->first;
	return listing;
}

static int add_item(struct sets_listing *listing, struct sets_call *call, const char *name,
		    const struct sets_stat *st)
{
	size_t size = sizeof(struct item) + strlen(name) + strlen(st->version) + 2;

	if (listing->names.count == ENTRIES_MAX)
		return sets_fail(call, EFBIG, "more than %d entries", ENTRIES_MAX);
	struct item *item = malloc(size);
	if (item) {
		item->next = NULL;
		memcpy(item->fields, st, sizeof(item->fields));
		stpcpy(stpcpy(item->name, name) + 1, st->version);
	}
	if (!item || sets_map_put(&listing->names, item->name, item)) {
		free(item);
		return sets_fail_errno(call, ENOMEM);
	}
	*listing->end = item;
	listing->end = &item->next;
	listing->weight += size + 64;
	return 0;
}

static int take_entry(struct sets_call *call, const char *name, const struct sets_stat *given,
		      void *arg)
{
	struct lister *lister = arg;
	struct sets_listing *listing = lister->listing;
	struct sets_stat st = *given;

	/* A page may link a file twice, and a second attempt starts from the top. */
	if (sets_map_get(&listing->names, name))
		return 0;
	distrust_unsettled(&st);
	if (add_item(listing, call, name, &st))
		return -1;
	lister->turn.advanced = true;
	if ((lister->flags & SETS_LIST_DETAILS) || !is_wanted(lister, name))
		return 0;
	return pass_on(lister, call, name, &st);
}

/* Whether the store will be asked for all that a directory holds. */
static bool is_whole(const struct lister *lister)
{
	return !(lister->flags & SETS_LIST_PAGE) &&
	       !(*lister->prefix && lister->origin->remote->lists_prefix);
}

static int attempt(struct sets_call *call, void *arg)
{
	struct lister *lister = arg;

	return sets_store_list(lister->origin->raw, call, lister->path,
			       is_whole(lister) ? "" : lister->prefix,
			       lister->flags & ~(unsigned)SETS_LIST_DETAILS, take_entry, lister);
}

/* The cache's entry for a node's listing: the whole one, one with a prefix, or a page's links. */
static void name_saved(const struct sets_node *node, const struct lister *lister,
		       char name[SETS_DIGEST_TEXT])
{
	char key[SETS_NAME_MAX];
	bool whole = !lister || is_whole(lister), page = !whole && (lister->flags & SETS_LIST_PAGE);

	snprintf(key, sizeof(key), "%s %s %s", node->name, page ? "page" : "list",
		 whole || page ? "" : lister->prefix);
	sets_digest_text(key, strlen(key), name);
}

bool sets_listing_is_saved(const struct sets_node *node)
{
	char name[SETS_DIGEST_TEXT];

	name_saved(node, NULL, name);
	return sets_cache_has(name);
}

void sets_listing_unsave(const struct sets_node *node)
{
	char name[SETS_DIGEST_TEXT];

	name_saved(node, NULL, name);
	sets_cache_remove(name);
}

/* As names and stats in the wire's form. It is only a cache, so a failure is nobody's concern. */
static void save(const struct lister *lister, struct sets_call call, const struct sets_node *node)
{
	unsigned char fields[SETS_FIELDS_MAX];
	char name[SETS_DIGEST_TEXT];
	struct sets_stat st;
	struct sets_msg msg;
	int result = 0;

	name_saved(node, lister, name);
	sets_stat_init(&st, S_IFREG);
	struct sets_entry *entry = sets_entry_create(&call, name, &st);
	if (!entry)
		return;
	sets_pins_touch(&call, name, entry);
	sets_msg_init(&msg, 0, fields, sizeof(fields));
	for (const struct item *item = lister->listing->first; item && result >= 0;
	     item = item->next) {
		unpack(item, &st);
		sets_msg_put_text(&msg, item->name);
		sets_msg_put_stat(&msg, &st);
		if (!item->next || msg.capacity - msg.length < (size_t)2 * SETS_NAME_MAX) {
			result = sets_entry_write(entry, &call, fields, msg.length,
						  entry->have.bytes);
			msg.length = 0;
		}
	}
	if (result >= 0)
		entry->stat.size = entry->have.bytes;
	entry->confirmed = lister->listing->asked;
	sets_entry_close(entry);
}

/* Only for a call that takes old news: others' stats would each look on the disk in vain. */
static struct sets_listing *load(const struct lister *lister, struct sets_origin *origin,
				 struct sets_call call, const struct sets_node *node)
{
	char name[SETS_DIGEST_TEXT];
	struct sets_listing *listing = NULL;
	struct sets_msg msg;

	if (sets_wall() - call.fresh_after < LOAD_FROM_AGE)
		return NULL;
	name_saved(node, lister, name);
	struct sets_entry *entry = sets_entry_load(name);
	if (!entry)
		return NULL;
	size_t size = (size_t)entry->have.bytes;
	bool good = sets_entry_is_whole(entry) &&
		    sets_node_trusts(node, origin, &call, entry->confirmed);
	sets_msg_init(&msg, 0, good ? malloc(size + 1) : NULL, size);
	msg.length = size;
	if (msg.data && sets_pread_all(entry->fd, msg.data, size, 0) == (ssize_t)size)
		listing = new_listing(&call, entry->confirmed);
	while (listing && sets_msg_more(&msg)) {
		const char *item = sets_msg_get_text(&msg);
		struct sets_stat st;

		sets_msg_get_stat(&msg, &st);
		if (msg.bad || sets_map_get(&listing->names, item) ||
		    add_item(listing, &call, item, &st)) {
			sets_listing_release(listing);
			listing = NULL;
		}
	}
	free(msg.data);
	sets_entry_close(entry);
	return listing;
}

static int fetch(struct lister *lister, struct sets_call *call)
{
	lister->listing = new_listing(call, sets_wall());
	return lister->listing
		       ? sets_origin_run(lister->origin, call, &lister->turn, attempt, lister)
		       : -1;
}

struct detail {
	const struct item *item;
	struct sets_stat stat;
};

struct batch {
	struct lister *lister;
	size_t count;
	struct detail details[DETAILS_BATCH];
};

/* An entry whose stat fails stays partial. Whoever needs more will ask, and be told why. */
static int complete_detail(struct sets_call *call, size_t index, void *arg)
{
	struct batch *batch = arg;
	struct detail *detail = &batch->details[index];
	char *path = detail->stat.partial ? sets_path_join(batch->lister->path, detail->item->name)
					  : NULL;
	struct sets_stat st;

	if (path && !sets_store_stat(&batch->lister->origin->store, call, path, 0, &st))
		detail->stat = st;
	free(path);
	return sets_call_check(call);
}

static int replay(struct lister *lister, struct sets_call *call)
{
	bool details = (lister->flags & SETS_LIST_DETAILS) && !(lister->flags & SETS_LIST_PAGE);
	struct batch *batch = malloc(sizeof(*batch));
	int result = 0;

	if (!batch)
		return sets_fail_errno(call, ENOMEM);
	for (const struct item *item = lister->listing->first; item && !result;) {
		unsigned partial = 0;

		batch->lister = lister;
		for (batch->count = 0; item && batch->count < DETAILS_BATCH; item = item->next) {
			struct detail *detail = &batch->details[batch->count];

			detail->item = item;
			unpack(item, &detail->stat);
			partial += detail->stat.partial;
			batch->count += is_wanted(lister, item->name);
		}
		if (details && partial)
			result = sets_task_each(call, batch->count,
						partial < DETAILS_WIDTH ? partial : DETAILS_WIDTH,
						complete_detail, batch);
		for (size_t i = 0; i < batch->count && !result; i++)
			result = pass_on(lister, call, batch->details[i].item->name,
					 &batch->details[i].stat);
	}
	free(batch);
	return result;
}

static struct sets_listing *recent_listing(struct sets_node *node, struct sets_origin *origin,
					   const struct sets_call *call)
{
	if (!node->listing)
		node->listing = load(NULL, origin, *call, node);
	if (!node->listing || !sets_node_trusts(node, origin, call, node->listing->asked))
		return NULL;
	atomic_fetch_add(&node->listing->references, 1);
	return node->listing;
}

/* With the node's lock, which it gives up meanwhile. */
static int fetch_and_keep(struct lister *lister, struct sets_call *call, struct sets_node *node)
{
	node->listing_turn = &lister->turn;
	pthread_mutex_unlock(&node->lock);
	int result = fetch(lister, call);
	pthread_mutex_lock(&node->lock);
	if (node->listing_turn == &lister->turn)
		node->listing_turn = NULL;
	if (!result) {
		sets_listing_release(node->listing);
		node->listing = lister->listing;
		atomic_fetch_add(&node->listing->references, 1);
	}
	pthread_cond_broadcast(&node->news);
	return result;
}

int sets_listing_list(struct sets_store *store, struct sets_call *call, const char *path,
		      const char *prefix, unsigned flags, sets_entry_fn *each, void *arg)
{
	struct lister lister = {
		(struct sets_origin *)store, path, prefix, flags, each, arg, .listing = NULL};
	struct sets_node *node = sets_node_get(lister.origin, call, path);
	int64_t patience = sets_now() + SETS_SECOND;
	int result = 0;

	if (!node)
		return -1;
	lister.turn.urgency = call->urgency == SETS_DEMAND ? SETS_DEMAND : SETS_LISTING;
	pthread_mutex_lock(&node->lock);
	/* Another's listing goes at the pace of its reader, who may have paused. */
	while (!(flags & SETS_LIST_PAGE) &&
	       !(lister.listing = recent_listing(node, lister.origin, call)) &&
	       node->listing_turn && !result && !call->offline && sets_now() < patience)
		result = sets_node_wait(node, lister.origin, call, node->listing_turn);
	if (!result && !lister.listing && !is_whole(&lister))
		lister.listing = load(&lister, lister.origin, *call, node);
	bool recalled = lister.listing;
	if (!result && !recalled && is_whole(&lister) && !call->offline)
		result = fetch_and_keep(&lister, call, node);
	pthread_mutex_unlock(&node->lock);

	if (!result && !lister.listing)
		result = fetch(&lister, call);
	if (!result && (sets_pins_touch(call, node->name, NULL) ? !call->offline : !recalled)) {
		pthread_mutex_lock(&node->lock);
		if (lister.listing->asked >= node->changed)
			save(&lister, *call, node);
		pthread_mutex_unlock(&node->lock);
	}
	sets_node_release(node);
	if (!result && (recalled || (flags & SETS_LIST_DETAILS)))
		result = replay(&lister, call);
	sets_listing_release(lister.listing);
	return result;
}

int sets_listing_recall(struct sets_origin *origin, struct sets_call *call, const char *path,
			struct sets_stat *st, int64_t *when)
{
	struct sets_node *node = *path ? sets_node_get_parent(origin, call, path) : NULL;
	const char *slash = strrchr(path, '/');

	if (!node)
		return 0;
	pthread_mutex_lock(&node->lock);
	struct sets_listing *listing = recent_listing(node, origin, call);
	pthread_mutex_unlock(&node->lock);
	sets_node_release(node);
	if (!listing)
		return 0;
	const struct item *item = sets_map_get(&listing->names, slash ? slash + 1 : path);
	if (item)
		unpack(item, st);
	*when = listing->asked;
	int result = item ? 1 : origin->remote->lists_all ? sets_fail_errno(call, ENOENT) : 0;
	sets_listing_release(listing);
	return result;
}
