/*
 * One slot: deciding whether to trust what is stored there, and replacing it.
 *
 * A signature costs ten times as much to check as its head does to read, so each is checked once:
 * the ledger keeps the last head of every slot, and the view keeps them decoded.
 */
#include "config.h"

#include "layer/vault/entry.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define TABLE_MAX (4 << 20)
#define TRIES 8

struct cached {
	char stored[SETS_STORED_MAX];
	int64_t checked;
	struct sets_dentry entry;
};

static const char *slot_stored(const struct sets_slot *slot, char name[SETS_STORED_MAX])
{
	return sets_stored_name(SETS_TREE_AREA, slot->folder, slot->tag, name);
}

const char *sets_dentry_stored(const struct sets_dentry *entry, char name[SETS_STORED_MAX])
{
	if (!*entry->loss.suffix)
		return slot_stored(&entry->head.slot, name);
	sets_stored_name(SETS_TREE_AREA, entry->head.slot.folder, entry->loss.tag, name);
	stpcpy(name + strlen(name), entry->loss.suffix);
	return name;
}

static bool recall(struct sets_view *view, const char *stored, struct sets_dentry *entry,
		   int64_t *checked)
{
	pthread_mutex_lock(&view->lock);
	const struct cached *cached = sets_map_get(&view->entries, stored);
	if (cached && entry) {
		*entry = cached->entry;
		*checked = cached->checked;
	}
	pthread_mutex_unlock(&view->lock);
	return cached;
}

/* With no entry, it forgets. */
static void remember(struct sets_view *view, const char *stored, const struct sets_dentry *entry)
{
	struct cached *cached = entry && *entry->version ? malloc(sizeof(*cached)) : NULL;

	if (cached) {
		memcpy(cached->stored, stored, SETS_STORED_MAX);
		cached->checked = sets_now();
		cached->entry = *entry;
	}
	pthread_mutex_lock(&view->lock);
	free(sets_map_remove(&view->entries, stored));
	if (view->entries.count == SETS_CACHED_MAX)
		sets_map_free(&view->entries, free);
	if (cached && sets_map_put(&view->entries, cached->stored, cached))
		free(cached);
	pthread_mutex_unlock(&view->lock);
}

static void confirm(struct sets_view *view, const char *stored, const char *version)
{
	pthread_mutex_lock(&view->lock);
	struct cached *cached = sets_map_get(&view->entries, stored);
	if (cached && !strcmp(cached->entry.version, version))
		cached->checked = sets_now();
	pthread_mutex_unlock(&view->lock);
}

static void remember_table(struct sets_view *view, const struct sets_node *node,
			   const struct sets_buf *body)
{
	if (node->kind != SETS_SEGMENTED || body->length > TABLE_MAX)
		return;
	pthread_mutex_lock(&view->lock);
	sets_buf_free(&view->table);
	sets_buf_add(&view->table, body->data, body->length);
	memcpy(view->table_hash, node->hash, SETS_KEY);
	pthread_mutex_unlock(&view->lock);
}

static bool recall_table(struct sets_view *view, const struct sets_node *node,
			 struct sets_buf *body)
{
	pthread_mutex_lock(&view->lock);
	bool known = node->kind == SETS_SEGMENTED && view->table.length == sets_body_length(node) &&
		     !memcmp(view->table_hash, node->hash, SETS_KEY);
	if (known)
		sets_buf_add(body, view->table.data, view->table.length);
	pthread_mutex_unlock(&view->lock);
	return known && !body->failed;
}

bool sets_dentry_is_cached(struct sets_visit *visit, const struct sets_slot *slot)
{
	char stored[SETS_STORED_MAX];

	return recall(visit->view, slot_stored(slot, stored), NULL, NULL);
}

static void note_stored(struct sets_dentry *entry, const struct sets_stat *st)
{
	entry->stored = true;
	entry->stored_size = st->size;
	entry->stored_mtime = st->mtime;
	memcpy(entry->version, st->version, sizeof(entry->version));
}

static int check_signer(struct sets_visit *visit, const struct sets_head *head)
{
	const struct sets_participant *signer =
		sets_roster_signer(&visit->view->group.roster, head->signer);

	if (!signer)
		return sets_fail(visit->call, EIO,
				 "forged, or its writer's group file is not yet synced: it was "
				 "signed by no member");
	if (signer->role < SETS_WRITER)
		return sets_fail(visit->call, EIO, "refused: it was signed by %s, who %s",
				 signer->who.name,
				 signer->role ? "is only a reader" : "was revoked");
	return 0;
}

/* Compare a head that differs from the last one seen in its slot, and make it the last. */
static int succeed(struct sets_visit *visit, struct sets_dentry *entry, struct sets_seen *seen)
{
	const struct sets_vector *vector = &entry->head.vector;
	struct sets_head last = {.slot = entry->head.slot};
	bool had_last = seen->length && !sets_head_decode(&last, visit->call, &visit->view->epochs,
							  seen->head, seen->length);
	bool follows = had_last && sets_vector_covers(vector, &last.vector) &&
		       !sets_vector_covers(&last.vector, vector);
	char stored[SETS_STORED_MAX];

	bool older = !follows && sets_vector_covers(&seen->ceiling, vector);
	if (older && !visit->accept)
		return sets_fail(visit->call, EIO,
				 "rolled back: %s. If that was meant, run 'sets vault accept'",
				 seen->standing == SETS_REMOVED ? "it was removed"
								: "you have seen a newer version");
	entry->accepted |= older;
	if (had_last && !follows && seen->standing != SETS_REMOVING && !visit->accept) {
		seen->standing = SETS_CONCURRENT;
		if (sets_vault_on_concurrent)
			sets_vault_on_concurrent(visit->vault->place,
						 sets_dentry_stored(entry, stored));
	} else if (seen->standing != SETS_CONCURRENT) {
		seen->standing = SETS_PRESENT;
	}
	seen->born = 0;
	return 0;
}

static void record(struct sets_visit *visit, const struct sets_dentry *entry, const void *head,
		   struct sets_seen *seen, bool racing)
{
	sets_vector_merge(&seen->ceiling, &entry->head.vector);
	seen->stored_size = entry->stored_size;
	seen->since = entry->since;
	seen->length = entry->head.length;
	memcpy(seen->head, head, seen->length);
	sets_ledger_put(visit->vault->ledger, &entry->head.slot, seen, racing);
}

/* Read a head that a writer signed. Returns whether it is the last one seen; or -1. */
static int authenticate(struct sets_visit *visit, struct sets_file *file, struct sets_dentry *entry,
			const struct sets_seen *seen, uint8_t bytes[SETS_HEAD_MAX])
{
	struct sets_call *call = visit->call;
	struct sets_head *head = &entry->head;
	ssize_t got = sets_file_read_all(file, call, bytes, SETS_HEAD_MAX, 0);

	if (got < 0 || sets_head_decode(head, call, &visit->view->epochs, bytes, (size_t)got))
		return -1;
	bool known = seen->length == head->length && !memcmp(seen->head, bytes, head->length);
	if ((!known && sets_head_verify(head, call, visit->view->id, bytes)) ||
	    check_signer(visit, head))
		return sets_fail(call, EIO, *head->name ? "%s; it calls itself '%s'" : "%s",
				 call->cause, head->name);
	entry->authentic = true;
	if (entry->stored_size != SETS_NO_SIZE &&
	    (size_t)entry->stored_size != head->length + sets_body_length(&head->node))
		return sets_fail(call, EIO, "damaged: it was cut short or extended");
	return known;
}

static int examine(struct sets_visit *visit, struct sets_file *file, struct sets_dentry *entry,
		   struct sets_seen *seen)
{
	uint8_t bytes[SETS_HEAD_MAX];
	int known = authenticate(visit, file, entry, seen, bytes);

	if (known < 0)
		return -1;
	entry->accepted = visit->accept && seen->standing == SETS_CONCURRENT;
	if (entry->accepted)
		seen->standing = SETS_PRESENT;
	if (!known && succeed(visit, entry, seen))
		return -1;
	entry->since = known ? seen->since : MAX(entry->stored_mtime, sets_wall());
	if (!known || entry->accepted)
		record(visit, entry, bytes, seen, true);
	entry->born = seen->born;
	entry->concurrent = seen->standing == SETS_CONCURRENT;
	entry->exists = true;
	return 0;
}

/* An inline segment is checked when it is decoded. */
static int read_body(struct sets_visit *visit, struct sets_file *file, const struct sets_head *head,
		     struct sets_buf *body)
{
	struct sets_call *call = visit->call;
	size_t length = sets_body_length(&head->node);
	bool sized = file->stat.size != SETS_NO_SIZE;

	sets_buf_truncate(body, 0);
	char *room = sets_buf_room(body, length + 1);
	if (!room)
		return sets_fail_errno(call, ENOMEM);
	ssize_t got = sets_file_read_all(file, call, room, length + !sized, (int64_t)head->length);
	if (got < 0)
		return -1;
	if ((size_t)got != length)
		return sets_fail(call, EIO, "damaged: it was cut short or extended");
	body->data[body->length = length] = '\0';
	if (head->node.kind == SETS_SEGMENTED && !sets_digest_is(room, length, head->node.hash))
		return sets_fail(call, EIO, "damaged: its list of segments was changed");
	remember_table(visit->view, &head->node, body);
	return 0;
}

/* Whether the view's copy, which is in entry, is still what is stored. If so, its body is read. */
static bool still_stored(struct sets_visit *visit, const char *stored,
			 const struct sets_stat *listed, struct sets_dentry *entry,
			 struct sets_buf *body)
{
	const struct sets_depot *depot = &visit->vault->depot;
	struct sets_file *file;
	struct sets_stat st;

	if (body)
		sets_buf_truncate(body, 0);
	if (body && sets_body_length(&entry->head.node) &&
	    !recall_table(visit->view, &entry->head.node, body)) {
		if (sets_depot_open(depot, visit->call, stored, SETS_OPEN_SEQUENTIAL, &file))
			return false;
		bool same = !strcmp(file->stat.version, entry->version) &&
			    !read_body(visit, file, &entry->head, body);
		sets_file_close(file);
		return same;
	}
	if (listed && !listed->partial && !strcmp(listed->version, entry->version))
		return true;
	return !sets_depot_stat(depot, visit->call, stored, &st) &&
	       !strcmp(st.version, entry->version);
}

/* The ledger is read first, so that it is never newer than the head through a race. */
static int fetch_anew(struct sets_visit *visit, const struct sets_slot *slot, const char *stored,
		      bool listed, struct sets_dentry *entry, struct sets_buf *body)
{
	const struct sets_depot *depot = &visit->vault->depot;
	struct sets_call *call = visit->call;
	struct sets_file *file;
	struct sets_seen seen;
	struct sets_stat st;

	*entry = (struct sets_dentry){.head.slot = *slot};
	if (!listed && !depot->lower->remote && sets_depot_stat(depot, call, stored, &st) &&
	    call->error == ENOENT)
		return 0;
	if (sets_ledger_get(visit->vault->ledger, call, slot, &seen))
		return -1;
	if (sets_depot_open(depot, call, stored, body ? SETS_OPEN_SEQUENTIAL : 0, &file)) {
		entry->stored = call->error == EIO;
		return call->error == ENOENT ? 0 : -1;
	}
	note_stored(entry, &file->stat);
	int result = (!listed && sets_depot_check(depot, call, stored)) ||
		     examine(visit, file, entry, &seen) ||
		     (body && read_body(visit, file, &entry->head, body));
	sets_file_close(file);
	return -result;
}

int sets_dentry_fetch(struct sets_visit *visit, const struct sets_slot *slot,
		      const struct sets_stat *listed, bool recent, struct sets_dentry *entry,
		      struct sets_buf *body)
{
	struct sets_call *call = visit->call;
	char stored[SETS_STORED_MAX] = "";
	int64_t checked;
	int result;

	slot_stored(slot, stored);
	if (!visit->accept && recall(visit->view, stored, entry, &checked)) {
		bool is_dir = entry->head.node.kind == SETS_DIRECTORY;

		if (recent && is_dir && sets_now() - checked < SETS_MOMENT)
			return 0;
		if (still_stored(visit, stored, listed, entry, body)) {
			if (is_dir)
				confirm(visit->view, stored, entry->version);
			return 0;
		}
	}
	for (int tries = 0; (result = fetch_anew(visit, slot, stored, listed, entry, body)) &&
			    call->error == ESTALE && ++tries < TRIES;)
		call->fresh_after = sets_wall();
	entry->exists &= !result;
	remember(visit->view, stored, entry->exists ? entry : NULL);
	return result && call->error == EIO ? sets_blame(call, stored) : result;
}

/* The ledger has no say: it is shown beside the slot's head, never in its place. */
int sets_dentry_fetch_lost(struct sets_visit *visit, const uint8_t folder[SETS_ID],
			   struct sets_loss loss, struct sets_dentry *entry, struct sets_buf *body)
{
	struct sets_call *call = visit->call;
	char stored[SETS_STORED_MAX];
	uint8_t bytes[SETS_HEAD_MAX];
	struct sets_file *file;

	*entry = (struct sets_dentry){.loss = loss};
	memcpy(entry->head.slot.folder, folder, SETS_ID);
	memcpy(entry->head.slot.tag, loss.tag, SETS_ID);
	if (sets_depot_open(&visit->vault->depot, call, sets_dentry_stored(entry, stored), 0,
			    &file))
		return call->error == ENOENT ? 0 : -1;
	note_stored(entry, &file->stat);
	entry->exists = authenticate(visit, file, entry, &(struct sets_seen){0}, bytes) >= 0 &&
			!(body && read_body(visit, file, &entry->head, body));
	sets_file_close(file);
	return entry->exists ? 0 : call->error == EIO ? sets_blame(call, stored) : -1;
}

/* Remove the head that a rename to this one left behind, which would otherwise come back to life.
 */
static int settle(struct sets_visit *visit, const struct sets_head *head)
{
	struct sets_dentry left;

	if (head->move.stage != SETS_ARRIVED)
		return 0;
	if (sets_dentry_fetch(visit, &head->move.other, NULL, false, &left, NULL))
		return visit->call->error == EIO ? 0 : -1;
	return left.exists && left.head.move.stage == SETS_LEAVING &&
			       left.head.move.token == head->move.token
		       ? sets_dentry_drop(visit, &left)
		       : 0;
}

/*
 * rsync takes a file of the same size and second for the same file. So within one second each
 * version is longer than the last, or failing that, is dated a second later.
 */
static size_t tell_apart(int64_t last_size, int64_t last_mtime, size_t size, int64_t *mtime)
{
	int64_t now = sets_wall(), padding = last_size + 1 - (int64_t)size;

	*mtime = SETS_NO_TIME;
	if (last_mtime / SETS_SECOND < now / SETS_SECOND || last_mtime > INT64_MAX - SETS_SECOND)
		return 0;
	if (padding > SETS_PADDING_MAX) {
		*mtime = (last_mtime / SETS_SECOND + 1) * SETS_SECOND;
		return 0;
	}
	if (last_mtime >= now)
		*mtime = last_mtime + 1;
	return padding > 0 ? (size_t)padding : 0;
}

int sets_dentry_put(struct sets_visit *visit, struct sets_dentry *entry,
		    const struct sets_buf *body, const struct sets_move *move, bool durable)
{
	struct sets_change how = {.exclusive = !entry->stored, .durable = durable};
	struct sets_view *view = visit->view;
	struct sets_head *head = &entry->head;
	struct sets_call *call = visit->call;
	char stored[SETS_STORED_MAX] = "";
	struct sets_buf bytes = {0};
	struct sets_seen seen;
	struct sets_stat st;

	if (settle(visit, head) || sets_ledger_get(visit->vault->ledger, call, &head->slot, &seen))
		return -1;
	head->move = move ? *move : (struct sets_move){0};
	sets_vector_merge(&head->vector, &seen.ceiling);
	sets_vector_advance(&head->vector, view->replica);
	how.base = entry->stored && *entry->version ? entry->version : NULL;

	size_t length = sets_body_length(&head->node);
	size_t padding = tell_apart(entry->stored ? entry->stored_size : seen.stored_size,
				    entry->stored ? entry->stored_mtime : seen.since,
				    sets_head_length(head) + length, &how.mtime);
	sets_buf_room(&bytes, SETS_HEAD_MAX + length);
	int result = sets_head_encode(head, call, view->id, view->epochs.all, &view->me, padding,
				      &bytes);
	if (!result) {
		if (length)
			sets_buf_add(&bytes, body->data, length);
		result = sets_depot_write(&visit->vault->depot, call,
					  slot_stored(&head->slot, stored), &bytes, how, &st);
		visit->raced = result && (call->error == ESTALE || call->error == EEXIST);
	}
	if (!result) {
		if (*entry->loss.suffix)
			sets_dentry_drop(visit, entry);
		*entry->loss.suffix = '\0';
		note_stored(entry, &st);
		entry->exists = entry->authentic = true;
		entry->concurrent = false;
		entry->since = st.mtime == SETS_NO_TIME ? sets_wall() : st.mtime;
		seen.standing = SETS_PRESENT;
		seen.born = entry->born;
		record(visit, entry, bytes.data, &seen, false);
		sets_ledger_gather(visit->vault->ledger, false);
		if (length)
			remember_table(view, &head->node, body);
	}
	remember(view, stored, result ? NULL : entry);
	sets_buf_free(&bytes);
	return result;
}

static int set_standing(struct sets_visit *visit, const struct sets_slot *slot,
			enum sets_standing standing)
{
	struct sets_seen seen;

	if (sets_ledger_get(visit->vault->ledger, visit->call, slot, &seen))
		return -1;
	seen.standing = standing;
	if (standing == SETS_REMOVED)
		seen.length = 0;
	if (seen.serial)
		sets_ledger_put(visit->vault->ledger, slot, &seen, true);
	sets_ledger_gather(visit->vault->ledger, false);
	return 0;
}

int sets_dentry_forget(struct sets_visit *visit, const struct sets_slot *slot)
{
	return set_standing(visit, slot, SETS_REMOVED);
}

int sets_dentry_drop(struct sets_visit *visit, const struct sets_dentry *entry)
{
	const struct sets_slot *slot = &entry->head.slot;
	char stored[SETS_STORED_MAX];

	if (*entry->loss.suffix)
		return sets_depot_remove(&visit->vault->depot, visit->call,
					 sets_dentry_stored(entry, stored), false);
	if ((entry->exists && settle(visit, &entry->head)) ||
	    set_standing(visit, slot, SETS_REMOVING) ||
	    sets_depot_remove(&visit->vault->depot, visit->call, slot_stored(slot, stored), false))
		return -1;
	remember(visit->view, stored, NULL);
	sets_dentry_forget(visit, slot);
	return 0;
}

int sets_dentry_synced(struct sets_visit *visit, struct sets_dentry *entry)
{
	char stored[SETS_STORED_MAX];
	struct sets_seen seen;

	if (sets_ledger_get(visit->vault->ledger, visit->call, &entry->head.slot, &seen))
		return -1;
	if (seen.born == entry->born && seen.serial) {
		seen.born = 0;
		sets_ledger_put(visit->vault->ledger, &entry->head.slot, &seen, true);
	}
	entry->born = 0;
	remember(visit->view, sets_dentry_stored(entry, stored), NULL);
	return 0;
}
