/* A space's operations: each resolves its names, and passes the operation to their store. */
#include "config.h"

#include "layer/walk.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* An operation on a resolved name. */
typedef int attempt_fn(struct sets_call *call, const struct sets_walked *at, void *arg);

static int walk(struct sets_store *space, struct sets_call *call, const char *name, unsigned flags,
		struct sets_walked *walked)
{
	return sets_space_walk((struct sets_space *)space, call, name, flags, walked);
}

/* Whether a failure may mean that a component which was not looked at is a link or an archive. */
static bool deserves_a_closer_look(struct sets_call *call, const struct sets_walked *at)
{
	if (!at->guessed)
		return false;
	if (call->error != ENOENT)
		return call->error == ENOTDIR || call->error == ELOOP;

	const char *slash = strrchr(at->place.path, '/');
	if (at->slash || !slash)
		return at->slash;
	char *parent = strndup(at->place.path, (size_t)(slash - at->place.path));
	struct sets_call probe = *call;
	struct sets_stat st;
	bool plain =
		parent && (sets_store_stat(at->place.store, &probe, parent, SETS_STAT_TYPE, &st)
				   ? probe.error == EACCES
				   : S_ISDIR(st.mode));
	free(parent);
	return !plain;
}

static int try_again(struct sets_store *space, struct sets_call *call, const char *name,
		     unsigned flags, const struct sets_walked *first, attempt_fn *attempt,
		     void *arg)
{
	struct sets_call second = *call;
	struct sets_walked at;

	if (walk(space, &second, name, flags | SETS_WALK_THOROUGH, &at))
		return second.error == ENOTDIR ? -1 : sets_fail_as(call, &second);
	bool elsewhere = strcmp(at.place.key, first->place.key);
	int result = elsewhere ? attempt(&second, &at, arg) : -1;
	sets_place_free(&at.place);
	return result && elsewhere ? sets_fail_as(call, &second) : result;
}

/* The cues change a copy of the call, which the caller may use again for another name. */
static int at_name(struct sets_store *space, struct sets_call *caller, const char *name,
		   unsigned flags, attempt_fn *attempt, void *arg)
{
	struct sets_call call = *caller;
	struct sets_walked at;
	int result = walk(space, &call, name, flags, &at);

	if (!result) {
		result = attempt(&call, &at, arg);
		if (result && deserves_a_closer_look(&call, &at)) {
			struct sets_call first = call;

			result = try_again(space, &call, name, flags, &at, attempt, arg);
			if (result && call.error == ENOENT && first.error == ENOENT)
				sets_fail_as(&call, &first);
		}
		sets_place_free(&at.place);
	}
	return result ? sets_fail_as(caller, &call) : 0;
}

struct stat_args {
	unsigned flags;
	struct sets_stat *st;
};

static int attempt_stat(struct sets_call *call, const struct sets_walked *at, void *arg)
{
	struct stat_args *args = arg;

	if (sets_store_stat(at->place.store, call, at->place.path,
			    args->flags | (at->slash ? SETS_STAT_DIR : 0), args->st))
		return -1;
	if (S_ISLNK(args->st->mode) && (at->slash || (args->flags & SETS_STAT_FOLLOW)))
		return sets_fail_errno(call, ELOOP);
	return at->slash && !S_ISDIR(args->st->mode) ? sets_fail_errno(call, ENOTDIR) : 0;
}

static int space_stat(struct sets_store *space, struct sets_call *call, const char *name,
		      unsigned flags, struct sets_stat *st)
{
	return at_name(space, call, name,
		       SETS_WALK_SLASH | (flags & SETS_STAT_FOLLOW ? SETS_WALK_FOLLOW : 0),
		       attempt_stat, &(struct stat_args){flags, st});
}

struct list_args {
	const char *prefix;
	unsigned flags;
	sets_entry_fn *each;
	void *arg;
	bool ordinary, started;
};

/* A listed name is data. One that would be read as anything but a file is left out. */
static int pass_entry(struct sets_call *call, const char *name, const struct sets_stat *st,
		      void *arg)
{
	struct list_args *args = arg;

	if (!(args->flags & SETS_LIST_PAGE) &&
	    (!*name || strchr(name, '/') || !strcmp(name, ".") || !strcmp(name, "..") ||
	     (!args->ordinary && sets_path_has_cue(name))))
		return 0;
	args->started = true;
	return args->each(call, name, st, args->arg);
}

static int attempt_list(struct sets_call *call, const struct sets_walked *at, void *arg)
{
	struct list_args *args = arg;

	if (args->started)
		return -1;
	args->ordinary = at->ordinary;
	return sets_store_list(at->place.store, call, at->place.path, args->prefix, args->flags,
			       pass_entry, args);
}

static int space_list(struct sets_store *space, struct sets_call *call, const char *name,
		      const char *prefix, unsigned flags, sets_entry_fn *each, void *arg)
{
	return at_name(
		space, call, name, flags & SETS_LIST_PAGE ? SETS_WALK_FOLLOW : SETS_WALK_INSIDE,
		attempt_list,
		&(struct list_args){.prefix = prefix, .flags = flags, .each = each, .arg = arg});
}

static int attempt_readlink(struct sets_call *call, const struct sets_walked *at, void *target)
{
	return sets_store_readlink(at->place.store, call, at->place.path, target);
}

static int space_readlink(struct sets_store *space, struct sets_call *call, const char *name,
			  struct sets_buf *target)
{
	return at_name(space, call, name, SETS_WALK_SLASH, attempt_readlink, target);
}

struct open_args {
	unsigned flags;
	struct sets_file **file;
};

static int attempt_open(struct sets_call *call, const struct sets_walked *at, void *arg)
{
	struct open_args *args = arg;

	return sets_store_open(at->place.store, call, at->place.path,
			       args->flags | (at->slash ? SETS_OPEN_DIR : 0), args->file);
}

static int space_open(struct sets_store *space, struct sets_call *call, const char *name,
		      unsigned flags, struct sets_file **file)
{
	return at_name(space, call, name, SETS_WALK_FOLLOW | SETS_WALK_SLASH, attempt_open,
		       &(struct open_args){flags, file});
}

struct commit_args {
	const struct sets_change *change;
	struct sets_stat *st;
};

static int attempt_commit(struct sets_call *call, const struct sets_walked *at, void *arg)
{
	struct commit_args *args = arg;

	if (at->slash || !*at->place.path)
		return sets_fail_errno(call, EISDIR);
	return sets_store_commit(at->place.store, call, at->place.path, args->change, args->st);
}

static int space_commit(struct sets_store *space, struct sets_call *call, const char *name,
			const struct sets_change *change, struct sets_stat *st)
{
	struct sets_stat unwanted;

	return at_name(space, call, name, change->exclusive ? 0 : SETS_WALK_FOLLOW | SETS_WALK_LAST,
		       attempt_commit, &(struct commit_args){change, st ? st : &unwanted});
}

static int attempt_mkdir(struct sets_call *call, const struct sets_walked *at, void *mode)
{
	if (!*at->place.path || at->place.store == sets_store_top())
		return sets_fail_errno(call, EEXIST);
	return sets_store_mkdir(at->place.store, call, at->place.path, *(uint32_t *)mode);
}

static int space_mkdir(struct sets_store *space, struct sets_call *call, const char *name,
		       uint32_t mode)
{
	return at_name(space, call, name, 0, attempt_mkdir, &mode);
}

static int attempt_remove(struct sets_call *call, const struct sets_walked *at, void *arg)
{
	bool directory = *(bool *)arg;

	if (!*at->place.path)
		return sets_fail_errno(call, directory ? EBUSY : EISDIR);
	if (at->slash && !directory)
		return sets_fail_errno(call, ENOTDIR);
	return sets_store_remove(at->place.store, call, at->place.path, directory);
}

static int space_remove(struct sets_store *space, struct sets_call *call, const char *name,
			bool directory)
{
	return at_name(space, call, name, 0, attempt_remove, &directory);
}

struct pair_args {
	struct sets_store *space;
	const char *to;
	bool link;
	unsigned flags;
};

static int attempt_pair(struct sets_call *call, const struct sets_walked *at, void *arg)
{
	const struct pair_args *args = arg;
	struct sets_walked target;
	const struct sets_place *from = &at->place, *to = &target.place;
	int result;

	if (walk(args->space, call, args->to, 0, &target))
		return -1;
	if (strcmp(from->store->id, to->store->id))
		result = sets_fail_errno(call, EXDEV);
	else if (!*from->path || !*to->path)
		result = sets_fail_errno(call, EBUSY);
	else if (args->link)
		result = sets_store_link(to->store, call, from->path, to->path);
	else
		result = sets_store_rename(to->store, call, from->path, to->path, args->flags);
	sets_place_free(&target.place);
	return result;
}

static int space_rename(struct sets_store *space, struct sets_call *call, const char *from,
			const char *to, unsigned flags)
{
	return at_name(space, call, from, 0, attempt_pair,
		       &(struct pair_args){.space = space, .to = to, .flags = flags});
}

static int space_link(struct sets_store *space, struct sets_call *call, const char *from,
		      const char *to)
{
	return at_name(space, call, from, 0, attempt_pair,
		       &(struct pair_args){.space = space, .to = to, .link = true});
}

static int attempt_symlink(struct sets_call *call, const struct sets_walked *at, void *target)
{
	if (!*at->place.path)
		return sets_fail_errno(call, EEXIST);
	return sets_store_symlink(at->place.store, call, target, at->place.path);
}

static int space_symlink(struct sets_store *space, struct sets_call *call, const char *target,
			 const char *name)
{
	return at_name(space, call, name, 0, attempt_symlink, (void *)target);
}

static int attempt_attributes(struct sets_call *call, const struct sets_walked *at,
			      void *attributes)
{
	return sets_store_set_attributes(at->place.store, call, at->place.path, attributes);
}

static int space_set_attributes(struct sets_store *space, struct sets_call *call, const char *name,
				const struct sets_attributes *attributes)
{
	return at_name(space, call, name, 0, attempt_attributes, (void *)attributes);
}

static int attempt_sync(struct sets_call *call, const struct sets_walked *at, void *arg)
{
	(void)arg;
	return sets_store_sync(at->place.store, call, at->place.path);
}

static int space_sync(struct sets_store *space, struct sets_call *call, const char *name)
{
	return at_name(space, call, name, SETS_WALK_FOLLOW, attempt_sync, NULL);
}

static int attempt_may_write(struct sets_call *call, const struct sets_walked *at, void *arg)
{
	(void)arg;
	return sets_store_may_write(at->place.store, call, at->place.path);
}

static int space_may_write(struct sets_store *space, struct sets_call *call, const char *name)
{
	return at_name(space, call, name, SETS_WALK_FOLLOW, attempt_may_write, NULL);
}

static void space_destroy(struct sets_store *space)
{
	sets_space_forget(space);
	sets_map_free(&((struct sets_space *)space)->attached, NULL);
	free(space);
}

struct sets_store *sets_space_new(struct sets_call *call, const struct sets_layer *const *layers,
				  sets_origin_fn *origin)
{
	static const struct sets_store_ops ops = {
		.stat = space_stat,
		.list = space_list,
		.readlink = space_readlink,
		.open = space_open,
		.commit = space_commit,
		.mkdir = space_mkdir,
		.remove = space_remove,
		.rename = space_rename,
		.link = space_link,
		.symlink = space_symlink,
		.set_attributes = space_set_attributes,
		.sync = space_sync,
		.may_write = space_may_write,
		.destroy = space_destroy,
	};
	struct sets_space *space = sets_store_new(call, sizeof(*space), &ops, strdup("space"));

	if (!space)
		return NULL;
	space->layers = layers;
	space->origin = origin;
	pthread_mutex_init(&space->lock, NULL);
	pthread_cond_init(&space->settled, NULL);
	return &space->store;
}

int sets_space_find(struct sets_store *space, struct sets_call *call, const char *name,
		    unsigned follow, struct sets_place *place)
{
	struct sets_walked walked;
	int result = walk(space, call, name,
			  SETS_WALK_SLASH | (follow ? SETS_WALK_FOLLOW : 0) |
				  (follow == SETS_FIND_SURELY ? SETS_WALK_LAST : 0),
			  &walked);

	*place = walked.place;
	return result;
}
