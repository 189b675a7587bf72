/* From names to entries: paths, directories, and what a rename or a hard link leaves in them. */
#include "config.h"

#include "layer/vault/entry.h"

#include "base/task.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define DAMAGED "damaged-"
#define BATCH 512

static int load(struct sets_visit *visit, const struct sets_slot *slot,
		const struct sets_stat *listed, bool recent, struct sets_dentry *entry,
		struct sets_buf *body)
{
	const struct sets_move *move = &entry->head.move;
	struct sets_dentry other;

	if (sets_dentry_fetch(visit, slot, listed, recent, entry, body))
		return -1;
	if (!entry->exists || move->stage != SETS_LEAVING)
		return 0;
	if (sets_dentry_fetch(visit, &move->other, NULL, false, &other, NULL))
		return visit->call->error == EIO ? 0 : -1;
	entry->exists = !other.exists || other.head.move.stage != SETS_ARRIVED ||
			other.head.move.token != move->token;
	return 0;
}

int sets_dentry_load(struct sets_visit *visit, const struct sets_slot *slot,
		     struct sets_dentry *entry, struct sets_buf *body)
{
	return load(visit, slot, NULL, false, entry, body);
}

int sets_dentry_reload(struct sets_visit *visit, const struct sets_dentry *was,
		       struct sets_dentry *entry, struct sets_buf *body)
{
	struct sets_slot slot = was->head.slot;
	struct sets_dentry lost;

	if (!*was->loss.suffix)
		return sets_dentry_load(visit, &slot, entry, body);
	if (sets_dentry_fetch_lost(visit, slot.folder, was->loss, &lost, body))
		return -1;
	*entry = *was;
	entry->head.node = lost.head.node;
	entry->exists = lost.exists;
	return 0;
}

static int load_nameless(struct sets_visit *visit, const struct sets_slot *slot, bool recent,
			 struct sets_dentry *entry, struct sets_buf *body)
{
	char stored[SETS_STORED_MAX];

	if (load(visit, slot, NULL, recent, entry, body))
		return -1;
	if (entry->exists)
		return 0;
	sets_fail(visit->call, EIO, "its head is missing: not yet synced, or removed");
	return sets_blame(visit->call, sets_dentry_stored(entry, stored));
}

int sets_dentry_root(struct sets_visit *visit, struct sets_dentry *entry)
{
	return load_nameless(visit, &(struct sets_slot){0}, false, entry, NULL);
}

int sets_dentry_follow(struct sets_visit *visit, struct sets_dentry *entry, struct sets_buf *body)
{
	struct sets_slot slot = {0};

	if (!entry->exists || entry->head.node.kind != SETS_ALIAS)
		return 0;
	memcpy(slot.tag, entry->head.node.id, SETS_ID);
	return load_nameless(visit, &slot, false, entry, body);
}

struct known_slot {
	struct sets_slot slot;
	char key[];
};

/* A path is resolved several times for each operation, and a tag costs more than a stat. */
static int slot_of(struct sets_visit *visit, const struct sets_node *dir, const char *name,
		   struct sets_slot *slot)
{
	struct sets_view *view = visit->view;
	char key[2 * SETS_ID_TEXT + NAME_MAX];

	sets_id_text(dir->id, key);
	sets_id_text(dir->hash, key + 2 * SETS_ID);
	size_t size = (size_t)(stpcpy(key + 4 * SETS_ID, name) + 1 - key);
	pthread_mutex_lock(&view->lock);
	struct known_slot *known = sets_map_get(&view->slots, key);
	if (known)
		*slot = known->slot;
	pthread_mutex_unlock(&view->lock);
	if (known)
		return 0;
	if (sets_slot_of(slot, visit->call, &view->epochs, dir, name))
		return -1;

	known = malloc(sizeof(*known) + size);
	if (!known)
		return 0;
	known->slot = *slot;
	memcpy(known->key, key, size);
	pthread_mutex_lock(&view->lock);
	if (view->slots.count == SETS_CACHED_MAX)
		sets_map_free(&view->slots, free);
	if (sets_map_get(&view->slots, key) || sets_map_put(&view->slots, known->key, known))
		free(known);
	pthread_mutex_unlock(&view->lock);
	return 0;
}

/* Load a directory's entry by its tag. Only a writer gone wrong can give one another's name. */
static int load_tagged(struct sets_visit *visit, const struct sets_node *dir,
		       const uint8_t tag[SETS_ID], const struct sets_stat *listed,
		       struct sets_dentry *entry)
{
	char stored[SETS_STORED_MAX], text[SETS_ID_TEXT];
	struct sets_call quiet = *visit->call;
	struct sets_visit aside = sets_visit_with(visit, &quiet);
	struct sets_slot slot, proper;

	memcpy(slot.folder, dir->id, SETS_ID);
	memcpy(slot.tag, tag, SETS_ID);
	int result = load(visit, &slot, listed, false, entry, NULL);
	if (entry->authentic && (slot_of(&aside, dir, entry->head.name, &proper) ||
				 memcmp(&proper, &slot, sizeof(slot)))) {
		entry->authentic = entry->exists = false;
		sets_fail(visit->call, EIO, "forged: it is not stored where its name belongs");
		result = sets_blame(visit->call, sets_dentry_stored(entry, stored));
	}
	if (result && !entry->authentic)
		snprintf(entry->head.name, sizeof(entry->head.name), DAMAGED "%s",
			 sets_id_text(tag, text));
	return result;
}

/* As in a group: NAME.conflict-DIGITS.SUFFIXES, cut short to fit. */
static void name_loser(char name[NAME_MAX + 1], const char *lost)
{
	const size_t room = NAME_MAX - strlen(lost);
	const char *suffixes = strchrnul(name + !!*name, '.');
	char whole[NAME_MAX + 1];

	suffixes += strlen(suffixes) < room ? 0 : strlen(suffixes);
	size_t kept = MIN((size_t)(suffixes - name), room - strlen(suffixes));
	while (kept > 1 && (name[kept] & 0xc0) == 0x80)
		kept--;
	stpcpy(stpcpy(mempcpy(whole, name, kept), lost), suffixes);
	stpcpy(name, whole);
}

/*
 * A directory that lost is not shown, since it may be the winner over again, and emptying it would
 * empty that. If it is another, it is a stray.
 */
static int load_loser(struct sets_visit *visit, const struct sets_node *dir,
		      const struct sets_listed *listed, struct sets_dentry *entry,
		      struct sets_buf *body)
{
	struct sets_head *head = &entry->head;
	struct sets_dentry place;
	char text[SETS_ID_TEXT];
	struct sets_loss loss;

	memcpy(loss.tag, listed->id, SETS_ID);
	memcpy(loss.suffix, listed->lost, SETS_LOST_TEXT);
	int result = sets_dentry_fetch_lost(visit, dir->id, loss, entry, body);
	if (!entry->authentic)
		snprintf(head->name, sizeof(head->name), DAMAGED "%s",
			 sets_id_text(loss.tag, text));
	name_loser(head->name, loss.suffix);
	entry->exists &= head->node.kind == SETS_INLINE || head->node.kind == SETS_SEGMENTED;
	if (!entry->exists)
		return result;
	if (slot_of(visit, dir, head->name, &head->slot) ||
	    load(visit, &head->slot, NULL, false, &place, NULL))
		return -1;
	head->move = (struct sets_move){0};
	head->vector = place.head.vector;
	entry->exists = !place.exists;
	entry->stored = place.stored;
	memcpy(entry->version, place.version, sizeof(entry->version));
	return 0;
}

/* The made-up name may have been cut short, so only a listing tells which slot it came from. */
static int find_loser(struct sets_visit *visit, const struct sets_node *dir, const char *name,
		      struct sets_dentry *entry, struct sets_buf *body)
{
	char folder[SETS_STORED_MAX];
	struct sets_buf heads = {0};
	struct sets_dentry loser;
	int result = sets_depot_list_heads(&visit->vault->depot, visit->call,
					   sets_stored_name(SETS_TREE_AREA, dir->id, NULL, folder),
					   &heads);

	for (size_t at = 0; !result && !entry->exists && at < heads.length;
	     at += sizeof(struct sets_listed)) {
		const struct sets_listed *listed = (const struct sets_listed *)(heads.data + at);

		if (!*listed->lost || !strstr(name, listed->lost))
			continue;
		result = load_loser(visit, dir, listed, &loser, body);
		if (!strcmp(loser.head.name, name) && (result || loser.exists))
			*entry = loser;
		else if (result && visit->call->error == EIO)
			result = 0;
	}
	sets_buf_free(&heads);
	return result;
}

static int find(struct sets_visit *visit, const struct sets_node *dir, const char *name,
		bool recent, struct sets_dentry *entry, struct sets_buf *body)
{
	struct sets_dentry damaged;
	struct sets_slot slot;

	entry->stored = false;
	if (strlen(name) > NAME_MAX)
		return sets_fail_errno(visit->call, ENAMETOOLONG);
	if (slot_of(visit, dir, name, &slot) || load(visit, &slot, NULL, recent, entry, body))
		return -1;
	if (entry->exists)
		return strcmp(entry->head.name, name)
			       ? sets_fail(visit->call, EIO, "forged: it has another name")
			       : 0;
	snprintf(entry->head.name, sizeof(entry->head.name), "%s", name);
	if (visit->vault->depot.replicated && strstr(name, SETS_LOST))
		return find_loser(visit, dir, name, entry, body);

	const char *rest = strncmp(name, DAMAGED, strlen(DAMAGED))
				   ? NULL
				   : sets_id_parse(name + strlen(DAMAGED), slot.tag);
	if (!rest || *rest || !load_tagged(visit, dir, slot.tag, NULL, &damaged))
		return 0;
	*entry = damaged;
	return -1;
}

int sets_dentry_find(struct sets_visit *visit, const struct sets_node *dir, const char *name,
		     struct sets_dentry *entry, struct sets_buf *body)
{
	return find(visit, dir, name, false, entry, body);
}

int sets_dentry_resolve(struct sets_visit *visit, const char *path, unsigned flags,
			struct sets_dentry *entry, struct sets_buf *body)
{
	char name[NAME_MAX + 1];
	int result = load_nameless(visit, &(struct sets_slot){0},
				   flags & (*path ? SETS_READING : SETS_TYPE_ONLY), entry, NULL);
	bool last = false;

	while (!result && *path) {
		struct sets_node dir = entry->head.node;
		size_t length = strcspn(path, "/");

		if (!entry->exists || dir.kind != SETS_DIRECTORY || length > NAME_MAX) {
			result = sets_fail_errno(visit->call, !entry->exists	  ? ENOENT
							      : length > NAME_MAX ? ENAMETOOLONG
										  : ENOTDIR);
			break;
		}
		*(char *)mempcpy(name, path, length) = '\0';
		last = !path[length];
		path += length + !last;
		result = find(visit, &dir, name, flags & (last ? SETS_TYPE_ONLY : SETS_READING),
			      entry, last ? body : NULL);
	}
	/* What is damaged on the way is not what the path names. */
	if (result && !last)
		entry->stored = false;
	if (!result && !entry->exists && (flags & SETS_MUST_EXIST))
		return sets_fail_errno(visit->call, ENOENT);
	return result;
}

struct listing {
	struct sets_visit *visit;
	const struct sets_node *dir;
	const struct sets_listed *listed;
	struct loaded {
		struct sets_dentry entry;
		struct sets_call *failure;
	} * batch;
};

static int load_listed(struct sets_call *call, size_t index, void *arg)
{
	struct listing *listing = arg;
	struct sets_visit visit = sets_visit_with(listing->visit, call);
	const struct sets_listed *listed = &listing->listed[index];
	struct loaded *loaded = &listing->batch[index];

	if (*listed->lost
		    ? !load_loser(&visit, listing->dir, listed, &loaded->entry, NULL)
		    : !load_tagged(&visit, listing->dir, listed->id, &listed->stat, &loaded->entry))
		return 0;
	if (call->error != EIO || call->transient)
		return -1;
	loaded->failure = malloc(sizeof(*call));
	if (!loaded->failure)
		return sets_fail_errno(call, ENOMEM);
	*loaded->failure = *call;
	return 0;
}

static int list_batch(struct listing *listing, size_t count, sets_listed_fn *each, void *arg)
{
	struct sets_visit *visit = listing->visit;
	struct sets_slot slot;
	bool cached = true;

	memcpy(slot.folder, listing->dir->id, SETS_ID);
	for (size_t i = 0; i < count; i++) {
		listing->batch[i].failure = NULL;
		memcpy(slot.tag, listing->listed[i].id, SETS_ID);
		cached = cached && !visit->vault->store.remote &&
			 sets_dentry_is_cached(visit, &slot);
	}
	bool gathering = !cached && !visit->vault->store.remote;
	if (gathering)
		sets_ledger_gather(visit->vault->ledger, true);
	int result = sets_call_check(visit->call) ||
		     sets_task_each(visit->call, count,
				    cached ? 1 : sets_depot_width(&visit->vault->depot),
				    load_listed, listing);
	if (gathering)
		sets_ledger_gather(visit->vault->ledger, false);
	for (size_t i = 0; i < count; i++) {
		struct loaded *loaded = &listing->batch[i];

		if (!result &&
		    (loaded->failure || loaded->entry.stored || *loaded->entry.loss.suffix))
			result = each(visit, &loaded->entry, loaded->failure, arg);
		free(loaded->failure);
	}
	return result ? -1 : 0;
}

int sets_dentry_list(struct sets_visit *visit, const struct sets_node *dir, sets_listed_fn *each,
		     void *arg)
{
	struct listing listing = {.visit = visit, .dir = dir};
	char folder[SETS_STORED_MAX];
	struct sets_buf listed = {0};
	int result = sets_depot_list_heads(&visit->vault->depot, visit->call,
					   sets_stored_name(SETS_TREE_AREA, dir->id, NULL, folder),
					   &listed);
	size_t count = listed.length / sizeof(struct sets_listed);

	listing.batch = malloc((count < BATCH ? count + 1 : BATCH) * sizeof(*listing.batch));
	for (size_t at = 0; !result && at < count; at += BATCH) {
		listing.listed = (const struct sets_listed *)listed.data + at;
		result = listing.batch
				 ? list_batch(&listing, count - at < BATCH ? count - at : BATCH,
					      each, arg)
				 : sets_fail_errno(visit->call, ENOMEM);
	}
	free(listing.batch);
	sets_buf_free(&listed);
	return result;
}

int sets_node_init(struct sets_visit *visit, struct sets_node *node, uint32_t mode)
{
	*node = (struct sets_node){
		.shift = SETS_SHIFT_MIN, .mode = mode, .links = 1, .mtime = sets_wall()};
	if (!sets_random(&node->ino, sizeof(node->ino)) ||
	    (S_ISDIR(mode) && !sets_random(node->id, SETS_ID)))
		return sets_fail_crypto(visit->call);
	node->ino = node->ino >> 1 | 1;
	if (S_ISDIR(mode)) {
		node->kind = SETS_DIRECTORY;
		memcpy(node->hash, visit->view->epochs.all->id, SETS_ID);
	}
	return 0;
}

void sets_node_stat(const struct sets_node *node, struct sets_stat *st)
{
	sets_stat_init(st, node->mode & S_IFMT);
	st->mode = node->mode;
	st->nlink = node->links;
	st->size = node->size;
	st->mtime = node->mtime;
	st->ino = node->ino;
	if (node->kind != SETS_DIRECTORY)
		sets_id_text(node->hash, st->version);
}

int64_t sets_dentry_mtime(struct sets_visit *visit, const struct sets_dentry *entry)
{
	const struct sets_node *node = &entry->head.node;
	char folder[SETS_STORED_MAX];
	struct sets_stat st;

	if (node->kind != SETS_DIRECTORY || visit->vault->store.remote ||
	    sets_depot_stat(&visit->vault->depot, visit->call,
			    sets_stored_name(SETS_TREE_AREA, node->id, NULL, folder), &st))
		return node->mtime;
	return st.mtime > entry->since ? st.mtime : node->mtime;
}
