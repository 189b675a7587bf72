/*
 * Resolving a name, a component at a time. Each component pushes a step, and ".." pops one. A link
 * is followed by walking its target in its place. Components on a server are not looked at unless
 * there is a reason to, since each look costs a round trip.
 */
#include "config.h"

#include "layer/walk.h"

#include "layer/settings.h"
#include "store/local.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define LINKS_MAX 40
#define LAYERS_MAX 16
#define LOCAL_ROOT SETS_ROOT "/file"

struct step {
	struct sets_store *store;
	size_t path_start, path_end; /* the path in the store, within walk->path */
	size_t name_end;
	size_t boundary; /* the step that links may not climb above */
	unsigned layers;
	bool is_root;	/* of its store, to which it holds a reference */
	bool is_cue;	/* it is no deeper in the tree than the step before */
	bool ordinary;	/* a real file wins over a cue */
	bool disguised; /* a real file with a cue's name was passed */
};

struct walk {
	struct sets_space *space;
	struct sets_call *call;
	unsigned flags, links;
	struct step *steps;
	size_t depth, capacity;
	struct sets_buf path, name;
	bool guessed, web, group;
};

/* Whose words a path is. */
enum source {
	TYPED,
	TYPED_ESCAPED,
	DATA
};

/* What comes after a path's last component. */
enum sequel {
	NOTHING,
	TARGET, /* nothing, but a link is followed */
	INSIDE
};

static int walk_name(struct walk *walk, const char *text, enum sequel sequel, bool linked);
static int walk_path(struct walk *walk, struct sets_span path, enum source source,
		     enum sequel sequel, bool linked);

static struct step *top(struct walk *walk)
{
	return &walk->steps[walk->depth - 1];
}

static const char *current_path(struct walk *walk)
{
	return walk->path.data + top(walk)->path_start;
}

/* It takes a root's store. */
static int push(struct walk *walk, struct step step)
{
	if (walk->depth == walk->capacity) {
		struct step *steps = reallocarray(walk->steps, walk->capacity + 32, sizeof(*steps));

		if (steps) {
			walk->steps = steps;
			walk->capacity += 32;
		}
	}
	sets_buf_add(&walk->path, "", 0);
	if (walk->depth == walk->capacity || walk->path.failed || walk->name.failed ||
	    walk->name.length >= SETS_NAME_MAX) {
		if (step.is_root)
			sets_store_release(step.store);
		return sets_fail_errno(walk->call,
				       walk->name.length >= SETS_NAME_MAX ? ENAMETOOLONG : ENOMEM);
	}
	step.path_end = walk->path.length;
	step.name_end = walk->name.length;
	walk->steps[walk->depth++] = step;
	return 0;
}

static void pop(struct walk *walk)
{
	if (top(walk)->is_root)
		sets_store_release(top(walk)->store);
	walk->depth--;
	sets_buf_truncate(&walk->path, walk->depth ? top(walk)->path_end : 0);
	sets_buf_truncate(&walk->name, walk->depth ? top(walk)->name_end : 0);
}

/* A step like the last, for a component that the name gains. */
static struct step next_step(struct walk *walk, const char *component)
{
	struct step step = *top(walk);

	step.is_root = step.is_cue = false;
	if (component) {
		sets_buf_puts(&walk->name, "/");
		sets_buf_puts(&walk->name, component);
	}
	return step;
}

static int push_entry(struct walk *walk, const char *component)
{
	struct step step = next_step(walk, component);

	if (walk->path.length > step.path_start)
		sets_buf_puts(&walk->path, "/");
	sets_buf_puts(&walk->path, component);
	return push(walk, step);
}

static int push_layer(struct walk *walk, const struct sets_layer *layer, const char *cue,
		      const char *value, const struct sets_stat *file)
{
	struct sets_attachment at = {top(walk)->store, current_path(walk), value, NULL,
				     walk->name.data};

	if (top(walk)->layers == LAYERS_MAX)
		return sets_fail(walk->call, ELOOP, "more than %d layers", LAYERS_MAX);
	struct sets_store *store = sets_space_attach(walk->space, walk->call, layer, at, file);
	if (!store)
		return -1;

	struct step step = next_step(walk, cue);
	step.store = store;
	step.is_root = step.is_cue = true;
	step.ordinary = false;
	step.layers++;
	step.path_start = walk->path.length;
	/* A view's links are those of the directory below it; any other layer's are its own. */
	if (layer->cue != SETS_CUE_COMPRESS)
		step.boundary = walk->depth;
	return push(walk, step);
}

static const struct sets_layer *find_layer(struct walk *walk, enum sets_cue cue)
{
	const struct sets_layer *const *layer = walk->space->layers;

	while (*layer && (*layer)->cue != cue)
		layer++;
	return *layer;
}

static int fail_elsewhere(struct walk *walk)
{
	return sets_fail(walk->call, SETS_EDAEMON, "only the daemon can reach it");
}

/* How many components the path has in the store that the name starts at. */
static uint16_t depth_in_origin(struct walk *walk)
{
	uint16_t depth = 0;

	for (size_t i = 1; i < walk->depth && !walk->steps[i].layers; i++)
		depth += !walk->steps[i].is_cue;
	return depth;
}

static int take_cue(struct walk *walk, enum sets_cue cue, const char *component)
{
	const struct sets_layer *layer = find_layer(walk, cue);
	const char *equals = strchr(component, '=');

	if (layer)
		return push_layer(walk, layer, component, equals ? equals + 1 : NULL, NULL);
	if (!walk->space->origin && (cue == SETS_CUE_VAULT || cue == SETS_CUE_COMPRESS))
		return fail_elsewhere(walk);
	if (cue == SETS_CUE_QUERY && !walk->web)
		return sets_fail(walk->call, EINVAL, ".Query needs a web address");
	if (sets_cues[cue].places && !walk->group)
		return sets_fail(walk->call, EINVAL, "%s needs a name under " SETS_ROOT "/group",
				 sets_cues[cue].name);
	if (sets_cue_apply(walk->call, cue, equals ? equals + 1 : ""))
		return -1;
	if (cue == SETS_CUE_KEEP_TOGETHER)
		walk->call->placement.together = depth_in_origin(walk) + 1;
	struct step step = next_step(walk, component);
	step.is_cue = true;
	return push(walk, step);
}

static bool is_local(struct walk *walk)
{
	return !top(walk)->boundary && walk->steps[0].store == sets_store_local();
}

/* Whether a step is the way into a file, which has no component of its own. */
static bool is_unspelt(struct walk *walk, size_t step)
{
	return step && walk->steps[step].name_end == walk->steps[step - 1].name_end;
}

static int go_up(struct walk *walk, bool linked)
{
	size_t target = walk->depth - 1;

	/* To the user a cue is a component like any other, but no link was made with one in mind.
	 */
	while (target && walk->steps[target].is_cue && (linked || is_unspelt(walk, target)))
		target--;
	if (linked && !is_local(walk) && target <= top(walk)->boundary)
		return sets_fail(walk->call, EXDEV, "a link leads outside its store");
	/* Above a vault is its store's parent, or a file saved in ".." would be in the store,
	 * plain. */
	if (target && target == top(walk)->boundary && !is_unspelt(walk, target))
		do
			target--;
		while (target && walk->steps[target].is_cue);
	while (walk->depth > (target ? target : 1))
		pop(walk);
	return 0;
}

static int walk_target(struct walk *walk, const char *target, enum sequel sequel)
{
	bool local = is_local(walk);

	if (!*target)
		return sets_fail_errno(walk->call, ENOENT);
	if (*target == '/' && local)
		return walk_name(walk, target, sequel, true);
	if (*target == '/') {
		while (walk->depth > top(walk)->boundary + 1)
			pop(walk);
		/* A link that spells the whole name of something in the same store. */
		if (!strncmp(target, walk->name.data, walk->name.length) &&
		    target[walk->name.length] == '/')
			target += walk->name.length;
	}
	/* The kernel would take a local link's target as an ordinary path. */
	bool ordinary = top(walk)->ordinary;
	top(walk)->ordinary = local && !top(walk)->layers;
	size_t depth = walk->depth;
	int result = walk_path(walk, (struct sets_span){target, strlen(target)},
			       local ? TYPED : DATA, sequel, true);
	for (size_t i = depth < walk->depth ? depth : walk->depth; !result && i <= walk->depth; i++)
		walk->steps[i - 1].ordinary &= ordinary;
	return result;
}

static int follow_link(struct walk *walk, enum sequel sequel)
{
	struct sets_buf target = {0};

	if (++walk->links > LINKS_MAX)
		return sets_fail_errno(walk->call, ELOOP);
	int result = sets_store_readlink(top(walk)->store, walk->call, current_path(walk), &target);
	if (!result) {
		pop(walk);
		result = walk_target(walk, target.data, sequel);
	}
	sets_buf_free(&target);
	return result;
}

static int enter_file(struct walk *walk, struct sets_stat *st)
{
	const struct sets_layer *layer = find_layer(walk, SETS_CUE_NONE);

	if (!layer || !S_ISREG(st->mode))
		return sets_fail_errno(walk->call, ENOTDIR);
	if (st->partial && sets_store_stat(top(walk)->store, walk->call, current_path(walk), 0, st))
		return -1;
	return push_layer(walk, layer, NULL, NULL, st);
}

static bool worth_a_round_trip(struct walk *walk, const char *component, enum sequel sequel)
{
	const struct sets_layer *layer = find_layer(walk, SETS_CUE_NONE);

	if (walk->flags & SETS_WALK_THOROUGH)
		return true;
	if (sequel == TARGET)
		return walk->flags & SETS_WALK_LAST;
	return layer && layer->suggests((struct sets_span){component, strlen(component)});
}

static int take_entry(struct walk *walk, const char *component, enum sequel sequel, bool last)
{
	struct sets_call *call = walk->call;
	struct sets_stat st;

	if (push_entry(walk, component))
		return -1;
	if (sequel == NOTHING)
		return 0;
	bool on_server = top(walk)->store->remote && !top(walk)->layers;
	if (on_server && !worth_a_round_trip(walk, component, sequel)) {
		walk->guessed = true;
		return 0;
	}
	if (sets_store_stat(top(walk)->store, call, current_path(walk), SETS_STAT_TYPE, &st)) {
		/* A server may hide a directory and still serve what is in it. */
		bool hidden = call->error == ENOENT || call->error == EACCES;

		return (on_server ? hidden : last && call->error == ENOENT) ? 0 : -1;
	}
	if (S_ISLNK(st.mode))
		return follow_link(walk, sequel);
	return sequel == INSIDE && !S_ISDIR(st.mode) ? enter_file(walk, &st) : 0;
}

static bool real_file_wins(struct walk *walk, enum sets_cue cue, const char *component)
{
	struct sets_stat st;

	if (!top(walk)->ordinary)
		return false;
	if (cue == SETS_CUE_VAULT)
		return walk->call->guest;
	char *path = sets_path_join(current_path(walk), component);
	bool exists = path && !sets_store_stat(top(walk)->store, walk->call, path, 0, &st);
	free(path);
	return exists;
}

static int take_component(struct walk *walk, const char *component, enum sets_cue cue,
			  enum sequel sequel, bool last, bool linked)
{
	if (!strcmp(component, "."))
		return 0;
	if (!strcmp(component, ".."))
		return go_up(walk, linked);
	if (strchr(component, '/') && !walk->web)
		return sets_fail_errno(walk->call, ENOENT);
	if (cue == SETS_CUE_NONE)
		return take_entry(walk, component, sequel, last);
	if (!real_file_wins(walk, cue, component))
		return take_cue(walk, cue, component);
	top(walk)->disguised = true;
	return take_entry(walk, component, sequel, last);
}

static int walk_path(struct walk *walk, struct sets_span path, enum source source,
		     enum sequel sequel, bool linked)
{
	struct sets_span next, spelt;

	for (bool more = sets_path_next(&path, &next); more;) {
		spelt = next;
		more = sets_path_next(&path, &next);

		char *component = strndup(spelt.at, spelt.length);
		int result;
		if (!component)
			return sets_fail_errno(walk->call, ENOMEM);
		if (source == TYPED_ESCAPED &&
		    sets_unescape(spelt, component, spelt.length + 1) < 0)
			result = sets_fail(walk->call, EINVAL, "a name cannot hold %%00");
		else
			result = take_component(walk, component,
						source == DATA ? SETS_CUE_NONE
							       : sets_cue_find(spelt, NULL),
						more ? INSIDE : sequel, !more, linked);
		free(component);
		if (result)
			return -1;
	}
	return 0;
}

static struct sets_store *open_origin(struct walk *walk, struct sets_name name)
{
	struct sets_span rest = name.path, component, value;

	if (!walk->space->origin) {
		fail_elsewhere(walk);
		return NULL;
	}
	while (sets_path_next(&rest, &component))
		if (sets_cue_find(component, &value) == SETS_CUE_QUERY)
			name.query = value;
	return walk->space->origin(walk->call, &name);
}

/* The name under /sets of a store's root. */
static int spell_root(struct walk *walk, const char *text, const struct sets_name *name)
{
	if (name->spelling == SETS_SPELT_PATH) {
		sets_buf_puts(&walk->name, LOCAL_ROOT);
		return 0;
	}
	struct sets_buf root = {0};
	sets_buf_add(&root, text, (size_t)(name->path.at - text));
	if (name->query.at)
		sets_buf_printf(&root, "?%.*s", (int)name->query.length, name->query.at);
	size_t size = 3 * root.length + 32;
	char *room = root.failed ? NULL : sets_buf_room(&walk->name, size);
	ssize_t length = room ? sets_name_rooted(root.data, room, size) : -1;
	sets_buf_free(&root);
	if (length < 0)
		return sets_fail_errno(walk->call, ENOMEM);
	walk->name.length += (size_t)length;
	return 0;
}

static int walk_name(struct walk *walk, const char *text, enum sequel sequel, bool linked)
{
	struct sets_name name;
	const char *fault = sets_name_parse(text, &name);
	struct step root = {.is_root = true, .ordinary = name.spelling == SETS_SPELT_PATH};

	if (fault)
		return sets_fail(walk->call, name.scheme ? EINVAL : ENOENT, "%s", fault);
	if (root.ordinary && *text != '/')
		return sets_fail(walk->call, EINVAL, "not an absolute name");
	while (walk->depth)
		pop(walk);
	if (spell_root(walk, text, &name))
		return -1;
	walk->web = name.scheme && name.scheme->web;
	walk->group = name.scheme && name.scheme->group;
	if (name.host.at) {
		root.store = open_origin(walk, name);
	} else if (name.scheme && !name.scheme->has_host) {
		root.store = sets_store_hold(sets_store_local());
	} else {
		root.store = sets_store_hold(sets_store_top());
		sets_buf_puts(&walk->path, name.scheme ? name.scheme->name : "");
	}
	if (!root.store || push(walk, root))
		return -1;
	return walk_path(walk, name.path, sets_name_escapes(&name) ? TYPED_ESCAPED : TYPED, sequel,
			 linked && root.ordinary);
}

static int describe(struct walk *walk, struct sets_walked *walked)
{
	const struct step *last = top(walk);
	struct sets_place *place = &walked->place;

	place->store = sets_store_hold(last->store);
	place->path = strdup(current_path(walk));
	/* Under /sets, a real file with a cue's name would be taken for the cue. */
	place->name =
		sets_format("%s%s", walk->name.data + (last->disguised ? strlen(LOCAL_ROOT) : 0),
			    is_unspelt(walk, walk->depth - 1) ? "/" : "");
	place->key = sets_format("%s\n%s", last->store->id, current_path(walk));
	walked->ordinary = last->ordinary;
	walked->guessed = walk->guessed;
	if (place->path && place->name && place->key)
		return 0;
	sets_place_free(place);
	return sets_fail_errno(walk->call, ENOMEM);
}

int sets_space_walk(struct sets_space *space, struct sets_call *call, const char *text,
		    unsigned flags, struct sets_walked *walked)
{
	struct walk walk = {.space = space, .call = call, .flags = flags};
	struct sets_name name;

	*walked = (struct sets_walked){0};
	if (!sets_name_parse(text, &name))
		walked->slash = name.path.length && name.path.at[name.path.length - 1] == '/';
	bool inside = (flags & SETS_WALK_INSIDE) || (walked->slash && (flags & SETS_WALK_SLASH));
	int result = walk_name(&walk, text,
			       inside			  ? INSIDE
			       : flags & SETS_WALK_FOLLOW ? TARGET
							  : NOTHING,
			       false);
	if (!result)
		result = describe(&walk, walked);
	while (walk.depth)
		pop(&walk);
	free(walk.steps);
	sets_buf_free(&walk.path);
	sets_buf_free(&walk.name);
	return result;
}

void sets_place_free(struct sets_place *place)
{
	sets_store_release(place->store);
	free(place->path);
	free(place->name);
	free(place->key);
	*place = (struct sets_place){0};
}
