/* The space, with the working copies shown in it: a file has its name before it is stored. */
#include "config.h"

#include "daemon/write/copy.h"

#include "base/map.h"

#include <stdlib.h>
#include <string.h>

struct view {
	struct sets_store store;
	struct sets_store *space;
};

static struct sets_store *space_of(struct sets_store *store)
{
	return ((struct view *)store)->space;
}

/* Reading */

/* The place of a name that might lead to a copy that is being written. */
static bool find(struct sets_store *store, struct sets_call *call, const char *name, bool follow,
		 struct sets_place *place)
{
	return sets_copies_writing() &&
	       !sets_space_find(space_of(store), call, name, follow, place);
}

/* With the lock held: what a copy would have stat say, if it knows better than the store. */
static bool overlay(const struct sets_copy *copy, struct sets_stat *st)
{
	if (!copy || !copy->writing)
		return false;
	sets_copy_stat(copy, st);
	return true;
}

static bool stat_copy(const struct sets_place *place, struct sets_stat *st)
{
	sets_copies_lock();
	bool found = overlay(sets_copy_named(place->key), st);
	sets_copies_unlock();
	return found;
}

static bool is_being_written(struct sets_store *store, struct sets_call *call, const char *name)
{
	struct sets_place place;
	struct sets_stat st;

	if (!find(store, call, name, false, &place))
		return false;
	bool found = stat_copy(&place, &st);
	sets_place_free(&place);
	return found;
}

static int view_stat(struct sets_store *store, struct sets_call *call, const char *name,
		     unsigned flags, struct sets_stat *st)
{
	struct sets_place place;
	bool placed = find(store, call, name, flags & SETS_STAT_FOLLOW, &place);
	int result = 0;

	if (!(placed && stat_copy(&place, st)) &&
	    !(result = sets_store_stat(space_of(store), call, name, flags, st))) {
		sets_copies_lock();
		if (!placed || !overlay(sets_copy_linked(&place, st), st))
			st->ino = sets_inode_shown(st->ino);
		sets_copies_unlock();
	}
	if (placed)
		sets_place_free(&place);
	return result;
}

static int view_readlink(struct sets_store *store, struct sets_call *call, const char *name,
			 struct sets_buf *target)
{
	if (is_being_written(store, call, name))
		return sets_fail_errno(call, EINVAL);
	return sets_store_readlink(space_of(store), call, name, target);
}

struct entry {
	struct sets_stat st;
	char name[];
};

struct listing {
	struct sets_map entries; /* the directory's files that are being written */
	sets_entry_fn *each;
	void *arg;
};

/* What follows a directory in the name of something within it, or NULL. */
static const char *below(const struct sets_place *place, const struct sets_place *top)
{
	if (strcmp(place->store->id, top->store->id) ||
	    (*top->path && !sets_key_within(place->path, top->path)))
		return NULL;
	const char *rest = place->path + strlen(top->path);
	return rest + (*rest == '/');
}

static int gather(struct sets_map *entries, struct sets_call *call, const struct sets_place *dir)
{
	size_t cursor = 0;
	int result = 0;

	sets_copies_lock();
	for (struct sets_copy *copy; !result && (copy = sets_copy_next(&cursor));) {
		if (!copy->writing || !copy->named)
			continue;
		for (struct sets_copy_name *name = copy->names; name && !result;
		     name = name->next) {
			const char *child = below(&name->place, dir);
			if (!child || !*child || strchr(child, '/'))
				continue;
			size_t size = strlen(child) + 1;
			struct entry *entry = malloc(sizeof(*entry) + size);
			if (entry &&
			    !sets_map_put(entries, memcpy(entry->name, child, size), entry)) {
				sets_copy_stat(copy, &entry->st);
			} else {
				free(entry);
				result = sets_fail_errno(call, ENOMEM);
			}
		}
	}
	sets_copies_unlock();
	return result;
}

static int list_stored(struct sets_call *call, const char *name, const struct sets_stat *st,
		       void *arg)
{
	struct listing *listing = arg;
	struct sets_stat shown = *st;

	if (sets_map_get(&listing->entries, name))
		return 0;
	sets_copies_lock();
	shown.ino = sets_inode_shown(st->ino);
	sets_copies_unlock();
	return listing->each(call, name, &shown, listing->arg);
}

static int view_list(struct sets_store *store, struct sets_call *call, const char *name,
		     const char *prefix, unsigned flags, sets_entry_fn *each, void *arg)
{
	struct listing listing = {.each = each, .arg = arg};
	struct sets_place place;
	size_t cursor = 0;
	int result = 0;

	if (find(store, call, name, true, &place)) {
		result = gather(&listing.entries, call, &place);
		sets_place_free(&place);
	}
	if (!result)
		result = sets_store_list(space_of(store), call, name, prefix, flags, list_stored,
					 &listing);
	for (struct entry *entry; !result && (entry = sets_map_next(&listing.entries, &cursor));)
		result = each(call, entry->name, &entry->st, arg);
	sets_map_free(&listing.entries, free);
	return result;
}

/* A file over a copy. It has the size that the copy had when it was opened. */
struct live {
	struct sets_file file;
	struct sets_copy *copy;
};

static ssize_t live_read(struct sets_file *file, struct sets_call *call, void *bytes, size_t length,
			 int64_t offset)
{
	struct sets_copy *copy = ((struct live *)file)->copy;
	int64_t end = sets_least(file->stat.size, offset + length);

	if (offset >= end)
		return 0;
	if (sets_copy_take(copy, call))
		return -1;
	int result = end > sets_copy_size(copy)
			     ? sets_fail(call, ESTALE, "it shrank while it was being read")
			     : sets_copy_read(copy, call, bytes, end - offset, offset);
	sets_copy_give(copy);
	return result ? -1 : end - offset;
}

static void live_close(struct sets_file *file)
{
	sets_copy_release(((struct live *)file)->copy);
	free(file);
}

static int view_open(struct sets_store *store, struct sets_call *call, const char *name,
		     unsigned flags, struct sets_file **file)
{
	static const struct sets_file_ops ops = {.read = live_read, .close = live_close};
	struct live live = {.file.ops = &ops};
	struct sets_place place;

	if (find(store, call, name, true, &place)) {
		sets_copies_lock();
		struct sets_copy *copy = sets_copy_named(place.key);
		if (overlay(copy, &live.file.stat))
			(live.copy = copy)->references++;
		sets_copies_unlock();
		sets_place_free(&place);
	}
	if (!live.copy) {
		if (sets_store_open(space_of(store), call, name, flags, file))
			return -1;
		sets_copies_lock();
		(*file)->stat.ino = sets_inode_shown((*file)->stat.ino);
		sets_copies_unlock();
		return 0;
	}
	struct live *made = malloc(sizeof(*made));
	if (made) {
		*made = live;
		*file = &made->file;
		return 0;
	}
	sets_copy_release(live.copy);
	return sets_fail_errno(call, ENOMEM);
}

/* Changing names */

/* An operation on one or two names, with every copy at or below them taken. */
struct move {
	struct sets_place places[2];
	struct sets_claim claim;
	bool claimed;
	struct sets_copy **copies;
	bool *current; /* for each: it was of the stored version before the operation */
	size_t count, taken;
};

static bool has_name_within(const struct sets_copy *copy, const char *key)
{
	for (const struct sets_copy_name *name = copy->names; name && key; name = name->next)
		if (copy->named && sets_key_within(name->place.key, key))
			return true;
	return false;
}

static bool is_involved(const struct sets_copy *copy, const void *arg)
{
	const struct sets_claim *claim = arg;

	return has_name_within(copy, claim->keys[0]) || has_name_within(copy, claim->keys[1]);
}

/* Learn whether a name is another hard link to a file that is being written. */
static int discover(struct sets_call *call, const struct sets_place *place)
{
	struct sets_copy *copy;
	struct sets_stat st;

	sets_copies_lock();
	bool known = sets_copy_named(place->key);
	sets_copies_unlock();
	if (known || !sets_copies_writing() || place->store->remote ||
	    sets_store_stat(place->store, call, place->path, 0, &st))
		return 0;
	if (sets_copy_take_linked(call, place, &st, &copy))
		return -1;
	sets_copy_give(copy);
	return 0;
}

/* End it with end_move(), whatever this returns. */
static int begin_move(struct move *move, struct sets_call *call, const char *from, const char *to)
{
	const char *names[] = {from, to};

	*move = (struct move){0};
	for (int i = 0; i < 2 && names[i]; i++) {
		if (sets_space_find(sets_daemon_space(), call, names[i], false, &move->places[i])) {
			move->places[i] = (struct sets_place){0};
			return -1;
		}
		move->claim.keys[i] = move->places[i].key;
	}
	if (sets_claim(&move->claim, call))
		return -1;
	move->claimed = true;
	if (discover(call, &move->places[0]) || (to && discover(call, &move->places[1])) ||
	    !(move->copies = sets_copies_pick(call, is_involved, &move->claim, &move->count)))
		return -1;
	if (!(move->current = calloc(move->count + 1, sizeof(bool))))
		return sets_fail_errno(call, ENOMEM);
	for (; move->taken < move->count; move->taken++) {
		if (sets_copy_take(move->copies[move->taken], call))
			return -1;
		sets_copy_reap(move->copies[move->taken]);
	}
	return 0;
}

static int end_move(struct move *move, struct sets_call *call, int result)
{
	struct sets_call quiet = *call;

	for (size_t i = 0; i < move->count; i++) {
		if (i < move->taken) {
			if (move->current[i])
				sets_copy_restat(move->copies[i], &quiet);
			sets_roster_update(move->copies[i]);
			sets_copy_give(move->copies[i]);
		}
		sets_copy_release(move->copies[i]);
	}
	if (move->claimed)
		sets_unclaim(&move->claim);
	for (int i = 0; i < 2; i++)
		if (move->places[i].store)
			sets_place_free(&move->places[i]);
	free(move->copies);
	free(move->current);
	return result;
}

/* The move's copy of the file at its first or second name, or NULL. */
static struct sets_copy *copy_at(const struct move *move, int which)
{
	sets_copies_lock();
	struct sets_copy *copy = sets_copy_named(move->places[which].key);
	sets_copies_unlock();
	return copy;
}

/*
 * Bring the store up to date, so that it is the judge of the operation. The copy of a file that is
 * about to go needs only the means to be read afterwards.
 */
static int settle(struct move *move, struct sets_call *call, const struct sets_copy *doomed)
{
	for (size_t i = 0; i < move->count; i++) {
		struct sets_copy *copy = move->copies[i];
		bool going = doomed && copy == doomed;
		if ((!going || !copy->exists || copy->stored.nlink > 1) &&
		    sets_copy_commit(copy, call, SETS_COMMIT_PLAIN))
			return -1;
		/* A server, unlike a disk, cannot go on giving a file that has been removed. */
		if (going && sets_copy_place(copy)->store->remote) {
			if (copy->rewritten && sets_copy_size(copy) <= SETS_COPY_AHEAD)
				sets_copy_make_whole(copy, call);
		} else if (going && copy->absent.count) {
			sets_copy_need_base(copy, call);
		}
		move->current[i] = sets_copy_is_current(copy, call);
	}
	return 0;
}

static void lose_name(struct sets_copy *copy, const char *key)
{
	sets_copy_remove_name(copy, key);
	if (copy->named)
		return;
	sets_stream_cancel(copy);
	copy->stranded = copy->stored.nlink > 1;
	copy->stuck = false;
}

static int view_remove(struct sets_store *store, struct sets_call *call, const char *name,
		       bool directory)
{
	struct move move;

	if (begin_move(&move, call, name, NULL))
		return end_move(&move, call, -1);
	struct sets_copy *copy = copy_at(&move, 0);
	bool stored = !copy || copy->exists || directory;
	if (stored && (settle(&move, call, copy) ||
		       sets_store_remove(space_of(store), call, name, directory)))
		return end_move(&move, call, -1);
	if (copy)
		lose_name(copy, move.places[0].key);
	return end_move(&move, call, 0);
}

/* Give a copy that is at or below one place the same name at or below another. */
static int follow(struct sets_copy *copy, struct sets_call *call, const struct sets_place *from,
		  const struct sets_place *to)
{
	for (struct sets_copy_name *name = copy->names, *next; copy->named && name; name = next) {
		next = name->next;
		if (!sets_key_within(name->place.key, from->key))
			continue;
		const char *rest = name->place.key + strlen(from->key);
		struct sets_place place = {
			sets_store_hold(to->store), sets_format("%s%s", to->path, rest),
			sets_format("%s%s", to->name, rest), sets_format("%s%s", to->key, rest)};
		int result = place.path && place.name && place.key
				     ? sets_copy_add_name(copy, call, &place)
				     : sets_fail_errno(call, ENOMEM);
		sets_place_free(&place);
		if (result)
			return -1;
		sets_copy_remove_name(copy, name->place.key);
	}
	return 0;
}

static int view_rename(struct sets_store *store, struct sets_call *call, const char *from,
		       const char *to, unsigned flags)
{
	struct move move;

	if (begin_move(&move, call, from, to))
		return end_move(&move, call, -1);
	struct sets_copy *source = copy_at(&move, 0), *doomed = copy_at(&move, 1);
	if (settle(&move, call, doomed) ||
	    sets_store_rename(space_of(store), call, from, to, flags))
		return end_move(&move, call, -1);
	if ((source && source == doomed) || !strcmp(move.places[0].key, move.places[1].key))
		return end_move(&move, call, 0);
	if (doomed)
		lose_name(doomed, move.places[1].key);
	int result = 0;
	for (size_t i = 0; i < move.count; i++)
		result |= follow(move.copies[i], call, &move.places[0], &move.places[1]);
	return end_move(&move, call, result);
}

static int view_link(struct sets_store *store, struct sets_call *call, const char *from,
		     const char *to)
{
	struct move move;

	if (begin_move(&move, call, from, to) || settle(&move, call, NULL) ||
	    sets_store_link(space_of(store), call, from, to))
		return end_move(&move, call, -1);
	struct sets_copy *copy = copy_at(&move, 0);
	return end_move(&move, call, copy ? sets_copy_add_name(copy, call, &move.places[1]) : 0);
}

static int link_temporary(struct sets_copy *copy, struct sets_call *call, const char *to)
{
	struct move move;
	struct sets_stat st;

	if (begin_move(&move, call, to, NULL))
		return end_move(&move, call, -1);
	const struct sets_place *place = &move.places[0];
	if (move.count || !sets_store_stat(place->store, call, place->path, SETS_STAT_TYPE, &st))
		return end_move(&move, call, sets_fail_errno(call, EEXIST));
	if (call->error != ENOENT || sets_copy_take(copy, call))
		return end_move(&move, call, -1);
	int result = -1;
	if (!copy->temporary || !copy->writing)
		sets_fail_errno(call, ENOENT);
	else if (strcmp(place->store->id, sets_copy_place(copy)->store->id))
		sets_fail_errno(call, EXDEV);
	else if (!sets_copy_add_name(copy, call, place) &&
		 (result = sets_copy_commit(copy, call, SETS_COMMIT_PLAIN)))
		sets_copy_remove_name(copy, NULL);
	copy->temporary &= !!result;
	sets_copy_give(copy);
	return end_move(&move, call, result);
}

int sets_copy_link(struct sets_copy *copy, struct sets_call *call, const char *to)
{
	sets_copies_lock();
	char *from = copy->named ? strdup(sets_copy_place(copy)->name) : NULL;
	sets_copies_unlock();
	int result = from ? sets_store_link(sets_daemon_view(), call, from, to)
			  : link_temporary(copy, call, to);
	free(from);
	return result;
}

static int view_mkdir(struct sets_store *store, struct sets_call *call, const char *name,
		      uint32_t mode)
{
	if (is_being_written(store, call, name))
		return sets_fail_errno(call, EEXIST);
	return sets_store_mkdir(space_of(store), call, name, mode);
}

static int view_symlink(struct sets_store *store, struct sets_call *call, const char *target,
			const char *name)
{
	if (is_being_written(store, call, name))
		return sets_fail_errno(call, EEXIST);
	return sets_store_symlink(space_of(store), call, target, name);
}

/* Changing files */

/* Claim a name and take its copy, if it has one. */
static int with_copy(struct sets_store *store, struct sets_call *call, const char *name,
		     const struct sets_attributes *attributes)
{
	struct sets_copy *copy = NULL;
	struct sets_place place;
	int result = -1;

	if (sets_space_find(space_of(store), call, name, !attributes, &place))
		return -1;
	struct sets_claim claim = {.keys = {place.key}};
	if (!sets_claim(&claim, call)) {
		if (!discover(call, &place))
			result = sets_copy_take_named(call, place.key, &copy);
		sets_unclaim(&claim);
	}
	sets_place_free(&place);
	if (!result && attributes)
		result = copy ? sets_copy_set_attributes(copy, call, attributes)
			      : sets_store_set_attributes(space_of(store), call, name, attributes);
	else if (!result)
		result = copy ? sets_copy_commit(copy, call, SETS_COMMIT_DURABLE)
			      : sets_store_sync(space_of(store), call, name);
	sets_copy_give(copy);
	return result;
}

static int view_sync(struct sets_store *store, struct sets_call *call, const char *name)
{
	return with_copy(store, call, name, NULL);
}

static int view_commit(struct sets_store *store, struct sets_call *call, const char *name,
		       const struct sets_change *change, struct sets_stat *st)
{
	if (change->exclusive && is_being_written(store, call, name))
		return sets_fail_errno(call, EEXIST);
	return sets_store_commit(space_of(store), call, name, change, st);
}

static int view_may_write(struct sets_store *store, struct sets_call *call, const char *name)
{
	return sets_store_may_write(space_of(store), call, name);
}

static void view_destroy(struct sets_store *store)
{
	sets_store_release(space_of(store));
	free(store);
}

struct sets_store *sets_write_wrap(struct sets_call *call, struct sets_store *space)
{
	static const struct sets_store_ops ops = {.stat = view_stat,
						  .list = view_list,
						  .readlink = view_readlink,
						  .open = view_open,
						  .commit = view_commit,
						  .may_write = view_may_write,
						  .mkdir = view_mkdir,
						  .remove = view_remove,
						  .rename = view_rename,
						  .link = view_link,
						  .symlink = view_symlink,
						  .set_attributes = with_copy,
						  .sync = view_sync,
						  .destroy = view_destroy};
	struct view *view = sets_store_new(call, sizeof(*view), &ops, strdup(space->id));

	if (!view)
		return NULL;
	view->space = sets_store_hold(space);
	return &view->store;
}
