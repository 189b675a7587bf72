/*
 * A name from a queue is data. It is literal, it gets credentials only from the worker's own
 * specification, and it must lie where that specification could have found it.
 */
#include "config.h"

#include "set/split.h"

#include "expand/generate.h"
#include "name/cue.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* What a specification's names start with, up to the first wildcard. */
struct root {
	const char *text; /* with its credentials */
	char stem[];	  /* without them, its query or its last slashes */
};

char *sets_bounds_public(const char *text)
{
	size_t size = strlen(text) + 1;
	char *public = malloc(size);

	if (public && sets_name_public(text, public, size) < 0)
		*public = '\0';
	return public;
}

static size_t stem_length(const char *text)
{
	struct sets_name name;
	size_t length = sets_name_parse(text, &name) || !name.path.at
				? strlen(text)
				: (size_t)(name.path.at + name.path.length - text);

	while (length > 1 && text[length - 1] == '/')
		length--;
	return length;
}

static int add_root(struct sets_source *source, const char *text)
{
	char *public = sets_bounds_public(text);
	struct root *root = public ? calloc(1, sizeof(*root) + strlen(public) + 1) : NULL;
	int result = -1;

	if (root) {
		root->text = text;
		memcpy(root->stem, public, stem_length(public));
		bool known = sets_map_get(&source->seen, root->stem);
		result = known ? 0 : sets_map_put(&source->seen, root->stem, root);
		if (known || result)
			free(root);
	}
	free(public);
	return result;
}

/* A source that is only drawn from keeps its roots in `seen`. */
static int find_roots(struct sets_source *source)
{
	int result = source->spec.count ? 0 : add_root(source, source->text ? source->text : "");

	for (size_t i = 0; !result && i < source->spec.count; i++)
		result = add_root(source, source->spec.patterns[i].root);
	return result;
}

static bool is_relative(const char *text)
{
	struct sets_name name;

	return *text != '/' && !sets_name_parse(text, &name) && name.spelling == SETS_SPELT_PATH;
}

/* The longest that the name starts with, or NULL. It spoils its copy of the name. */
static const struct root *root_of(const struct sets_source *source, char *name)
{
	bool relative = is_relative(name);

	for (size_t length = stem_length(name); length; length--) {
		if (name[length] && !strchr("/?#", name[length]) && !(length == 1 && *name == '/'))
			continue;
		name[length] = '\0';
		const struct root *root = sets_map_get(&source->seen, name);
		if (root)
			return root;
	}
	return relative ? sets_map_get(&source->seen, "") : NULL;
}

/* Whether a step is of this kind and, unless the text is absent, has this text. */
static bool has_step(const struct sets_spec *spec, enum sets_step_kind kind, struct sets_span text)
{
	for (size_t i = 0; i < spec->count; i++)
		for (const struct sets_step *step = spec->patterns[i].steps; step->kind; step++)
			if (step->kind == kind && (!text.at || sets_span_is(text, step->text)))
				return true;
	return false;
}

static bool generates(const struct sets_spec *spec)
{
	return has_step(spec, SETS_STEP_QUERY, (struct sets_span){0}) ||
	       has_step(spec, SETS_STEP_PROGRAM, (struct sets_span){0});
}

static bool is_web(const struct sets_name *name)
{
	return name->scheme && !strncmp(name->scheme->name, "http", 4);
}

/* A page links to any site, a local query or program names anything, and another its own store. */
static bool may_leave(const struct sets_spec *spec, const struct sets_name *name)
{
	struct sets_name root;

	if (!spec->count || sets_name_parse(spec->patterns->root, &root))
		return false;
	if (is_web(&root) && is_web(name) && spec->patterns->steps->kind)
		return true;
	return generates(spec) &&
	       (!root.host.length ||
		(root.scheme == name->scheme && root.host.length == name->host.length &&
		 !memcmp(root.host.at, name->host.at, root.host.length)));
}

/* Whether what follows the root has no ".." and no cue, but those that the user typed. */
static bool is_tame(const struct sets_spec *spec, const struct sets_name *name, const char *rest,
		    bool exists)
{
	const char *end = name->path.at + name->path.length;
	struct sets_span path = {rest, end > rest ? (size_t)(end - rest) : 0}, component;
	char decoded[SETS_NAME_MAX];

	while (sets_path_next(&path, &component)) {
		struct sets_span plain = component;

		if (sets_name_escapes(name)) {
			if (sets_unescape(component, decoded, sizeof(decoded)) < 0)
				return false;
			plain = (struct sets_span){decoded, strlen(decoded)};
		}
		bool wild = sets_span_is(plain, "..")
				    ? !may_leave(spec, name)
				    : !exists && sets_cue_find(plain, NULL) != SETS_CUE_NONE;
		if (wild && !has_step(spec, SETS_STEP_LITERAL, component))
			return false;
	}
	return true;
}

/* A new string: the name, with the credentials that the specification has for it. */
static char *with_credentials(const struct sets_spec *spec, const struct root *root,
			      const char *name, const struct sets_name *parsed)
{
	struct sets_name own;

	if (!root)
		return sets_generate_share_user(spec->patterns->root, name);
	if (sets_name_parse(root->text, &own) || !own.user.at || !parsed->host.at)
		return strdup(name);
	return sets_format("%.*s%s", (int)(own.host.at - root->text), root->text, parsed->host.at);
}

struct sets_member *sets_bounds_member(struct sets_set *set, size_t spec, const char *text)
{
	struct sets_source *source = spec < set->source_count ? &set->sources[spec] : NULL;
	char *name = sets_bounds_public(text), *scratch = name ? strdup(name) : NULL;
	struct sets_member *member = NULL;
	struct sets_name parsed;
	struct stat st;

	if (scratch && (!source || source->seen.count || !find_roots(source))) {
		bool named = source && !sets_name_parse(name, &parsed);
		const struct root *root = named ? root_of(source, scratch) : NULL;
		/* A real file that has a cue's name is that file. */
		bool exists = named && parsed.spelling == SETS_SPELT_PATH &&
			      sets_path_has_cue(name) && !lstat(name, &st);
		bool within = named && (root || may_leave(&source->spec, &parsed)) &&
			      is_tame(&source->spec, &parsed,
				      name + (root ? strlen(root->stem) : 0), exists);
		char *whole = within ? with_credentials(&source->spec, root, name, &parsed)
				     : strdup(name);
		struct sets_call call = {0};

		if (whole)
			member = sets_member_new(
				set, exists ? SETS_ROUTE_DIRECT : sets_route_of(set, whole), whole);
		free(whole);
		if (member && !within) {
			sets_fail(&call, EPERM,
				  "the queue holds it, but the specification cannot name it");
			sets_member_fail(member, &call);
		}
	}
	free(scratch);
	free(name);
	return member;
}
