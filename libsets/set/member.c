/* Members: their names, their failures, and what can be known of them without their content. */
#include "config.h"

#include "set/split.h"

#include "layer/space.h"
#include "name/cue.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum sets_route sets_route_of(const struct sets_set *set, const char *text)
{
	struct sets_name name;

	if (set->options.flags & SETS_PLAIN)
		return SETS_ROUTE_DIRECT;
	if (sets_name_parse(text, &name))
		return SETS_ROUTE_LIGHT;
	if (name.spelling == SETS_SPELT_PATH)
		return sets_path_has_cue(text) ? SETS_ROUTE_LIGHT : SETS_ROUTE_DIRECT;
	return name.scheme && name.scheme->has_host ? SETS_ROUTE_DAEMON : SETS_ROUTE_LIGHT;
}

/*
 * Make the name to show, if it is not the text. A local file's own name wins over wildcards, so
 * only other names need backslashes to open again.
 */
static int dress(struct sets_member *member)
{
	bool special = member->route != SETS_ROUTE_DIRECT && sets_spec_is_special(member->text);
	size_t size = strlen(member->text) + 1;
	struct sets_buf shown = {0};

	if (member->shown || (member->set->options.flags & SETS_PLAIN) ||
	    !(special || strchr(member->text, '@')))
		return 0;
	char *public = malloc(size);
	if (public && sets_name_public(member->text, public, size) >= 0) {
		if (special)
			sets_spec_escape(&shown, public, false);
		else
			sets_buf_puts(&shown, public);
		member->shown = sets_buf_take(&shown);
	}
	free(public);
	return member->shown ? 0 : -1;
}

static struct sets_member *allocate(struct sets_set *set, enum sets_route route, size_t length)
{
	struct sets_member *member = malloc(sizeof(*member) + length + 1);

	if (member)
		*member = (struct sets_member){.set = set, .references = 1, .route = route};
	return member;
}

struct sets_member *sets_member_new(struct sets_set *set, enum sets_route route, const char *text)
{
	size_t length = strlen(text);
	struct sets_member *member = allocate(set, route, length);

	if (!member)
		return NULL;
	memcpy(member->text, text, length + 1);
	if (!dress(member))
		return member;
	free(member);
	return NULL;
}

static struct sets_member *local_below(const struct sets_member *directory, const char *path)
{
	size_t base = strlen(directory->text), length = strlen(path);

	while (base && directory->text[base - 1] == '/')
		base--;
	base += *directory->text != '\0';

	struct sets_member *member = allocate(directory->set, SETS_ROUTE_DIRECT, base + length);
	if (!member)
		return NULL;
	memcpy(member->text, directory->text, base);
	if (base)
		member->text[base - 1] = '/';
	memcpy(member->text + base, path, length + 1);
	member->base = (uint32_t)base;
	return member;
}

static struct sets_member *named_below(const struct sets_member *directory, const char *path)
{
	size_t size = strlen(directory->text) + 3 * strlen(path) + 2;
	char *text = malloc(size);
	struct sets_member *member =
		text && sets_name_join(directory->text, path, text, size) >= 0
			? sets_member_new(directory->set, directory->route, text)
			: NULL;

	free(text);
	return member;
}

struct sets_member *sets_member_below(struct sets_member *directory, const char *path)
{
	struct sets_member *member = directory->route == SETS_ROUTE_DIRECT
					     ? local_below(directory, path)
					     : named_below(directory, path);

	if (member) {
		member->depth = directory->depth + 1;
		member->index = directory->index;
		member->context = directory->context;
	}
	return member;
}

static struct sets_info *copy_info(const struct sets_info *info)
{
	struct sets_info *copy = info ? malloc(sizeof(*copy)) : NULL;

	if (copy)
		*copy = *info;
	return copy;
}

struct sets_member *sets_member_copy(struct sets_set *set, const struct sets_member *member)
{
	struct sets_member *copy = sets_member_new(set, member->route, member->text);

	if (!copy)
		return NULL;
	if (member->shown && !copy->shown)
		copy->shown = strdup(member->shown);
	copy->rank = member->rank;
	copy->depth = member->depth;
	copy->type = member->type;
	copy->info[0] = copy_info(member->info[0]);
	copy->info[1] = copy_info(member->info[1]);
	copy->cached = member->cached;
	copy->traits = member->traits;
	copy->index = member->index;
	copy->context = member->context;
	copy->error = member->error;
	copy->cause = member->cause ? strdup(member->cause) : NULL;
	return copy;
}

struct sets_member *sets_keep(struct sets_member *entry)
{
	entry->references++;
	return entry;
}

void sets_release(struct sets_member *member)
{
	if (!member || (member->references > 1 && --member->references))
		return;
	if (member->claim)
		sets_draw_settle(member);
	sets_content_close(member->content);
	sets_direct_detach(member);
	free(member->visit);
	free(member->info[0]);
	free(member->info[1]);
	free(member->cause);
	free(member->shown);
	free(member->base_name);
	free(member->target);
	free(member);
}

void sets_member_stale(struct sets_member *member)
{
	const struct sets_options *options = &member->set->options;

	member->traits |= SETS_IS_STALE;
	if (options->on_stale && !member->noticed)
		options->on_stale(sets_name(member), options->stale_arg);
	member->noticed = true;
}

int sets_member_fail(struct sets_member *member, const struct sets_call *call)
{
	char *cause = strdup(call->cause);

	pthread_mutex_lock(&member->set->lock);
	/* Other readers may be printing the same cause. */
	bool same = cause && member->cause && !strcmp(cause, member->cause);
	free(same ? cause : member->cause);
	if (!same)
		member->cause = cause;
	member->error = call->error;
	pthread_mutex_unlock(&member->set->lock);
	return -1;
}

int sets_member_fail_errno(struct sets_member *member, int error)
{
	struct sets_call call = {0};

	sets_fail_errno(&call, error);
	return sets_member_fail(member, &call);
}

int sets_member_miss(struct sets_member *member, int error)
{
	return sets_direct_gives_way(member->set, error) ? 0
							 : sets_member_fail_errno(member, error);
}

int sets_member_ask(struct sets_member *member, struct sets_call *call, sets_ask_fn *ask, void *arg)
{
	enum sets_route first = member->route;
	char *shown = member->shown;

	for (enum sets_route route = first ? first : SETS_ROUTE_LIGHT; route < SETS_ROUTES;
	     route++) {
		const char *cwd;
		struct sets_store *store = sets_set_store(member->set, call, route, &cwd);
		char *address = store ? sets_visit_address(cwd, member->text) : NULL;

		member->route = route;
		int result = address ? ask(store, call, address, arg)
			     : store ? sets_fail_errno(call, ENOMEM)
				     : -1;
		free(address);
		if (!result)
			return route == first || shown || !dress(member)
				       ? 0
				       : sets_member_fail_errno(member, ENOMEM);
		if (call->error != SETS_EDAEMON)
			break;
	}
	member->route = first;
	return sets_member_fail(member, call);
}

const char *sets_name(const struct sets_member *member)
{
	return member->shown ? member->shown : *member->text ? member->text : ".";
}

const char *sets_base_name(struct sets_member *member)
{
	struct sets_span component, last = {0};
	struct sets_name name = {.path = {member->text, strlen(member->text)}};

	if (member->base)
		return member->text + member->base;
	if (member->base_name)
		return member->base_name;
	if (member->route != SETS_ROUTE_DIRECT && sets_name_parse(member->text, &name))
		return sets_name(member);
	for (last = name.host; sets_path_next(&name.path, &component);)
		last = component;
	member->base_name = last.length ? strndup(last.at, last.length) : NULL;
	if (member->base_name && name.scheme && sets_name_escapes(&name) &&
	    sets_unescape(last, member->base_name, last.length + 1) < 0)
		memcpy(member->base_name, last.at, last.length);
	return member->base_name ? member->base_name : sets_name(member);
}

int sets_errno(const struct sets_member *member)
{
	return member->error;
}

const char *sets_cause(const struct sets_member *member)
{
	return member->cause ? member->cause : member->error ? strerror(member->error) : "";
}

unsigned sets_traits(const struct sets_member *member)
{
	bool local = member->route == SETS_ROUTE_DIRECT &&
		     !(member->traits & (SETS_IS_STDIN | SETS_IS_UNPACKED));

	return member->traits | (local ? SETS_IS_LOCAL : 0);
}

size_t sets_spec_index(const struct sets_member *member)
{
	return member->index;
}

uint64_t sets_position(const struct sets_member *member)
{
	return member->position;
}

unsigned sets_worker(const struct sets_member *member)
{
	return member->worker;
}

unsigned sets_depth(const struct sets_member *member)
{
	return member->traits & SETS_IS_NAMED ? 0 : member->depth;
}

void sets_set_outcome(struct sets_member *member, enum sets_outcome outcome)
{
	member->outcome = outcome;
}

void *sets_context(const struct sets_member *member)
{
	return member->context;
}

void sets_set_context(struct sets_member *member, void *context)
{
	member->context = context;
}

struct sets_member *sets_child(struct sets_member *directory, const char *name)
{
	return sets_member_below(directory, name);
}
