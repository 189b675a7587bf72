#include "config.h"

#include "sgrep/ignore.h"

#include "base/call.h"
#include "base/map.h"
#include "sgrep/memory.h"
#include "sgrep/search.h"

#include <errno.h>
#include <fnmatch.h>
#include <libgen.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#define RULES_FILE_MAX ((size_t)16 << 20)

struct rule {
	const char **parts; /* one for each component of a path */
	size_t count;
	bool negated, directories_only, anchored;
};

/* A directory. All are kept to the end, since members may outlive the walk of theirs. */
struct level {
	const struct level *parent; /* NULL at the top of a repository or a walk */
	const char *name;
	bool ignored;
	struct rule *rules;
	size_t count;
	struct sets_buf texts; /* pointers to what the rules point into */
	struct level *next;
	char path[];
};

static _Atomic(struct level *) all_levels;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct sets_map local_levels; /* by real path */

static void add_rule(struct level *level, char *line)
{
	struct rule rule = {.negated = *line == '!'};
	size_t length = strlen(line);

	length -= length && line[length - 1] == '\r';
	while (length && line[length - 1] == ' ' && (length < 2 || line[length - 2] != '\\'))
		length--;
	rule.directories_only = length && line[length - 1] == '/';
	line[length - rule.directories_only] = 0;
	if (*line == '#' || !line[rule.negated])
		return;
	line += rule.negated;
	rule.anchored = strchr(line, '/');
	line += *line == '/';
	for (const char *part; (part = strsep(&line, "/"));) {
		rule.parts = sets_grow(rule.parts, rule.count, sizeof(char *));
		rule.parts[rule.count++] = part;
	}
	level->rules = sets_grow(level->rules, level->count, sizeof(rule));
	level->rules[level->count++] = rule;
}

/* Takes the member, which need not exist. */
static void read_rules(struct level *level, struct sets_member *file)
{
	struct sets_buf all = {0};
	ssize_t got = 0;

	while (all.length <= RULES_FILE_MAX &&
	       (got = sets_read(file, sets_must(sets_buf_room(&all, 4096)), 4096)) > 0)
		all.length += (size_t)got;
	int error = sets_errno(file);

	if (got > 0)
		sets_search_trouble(NULL, sets_name(file), "more than 16 MiB of rules");
	else if (got < 0 && error != ENOENT && error != ENOTDIR && error != EISDIR)
		sets_search_trouble(NULL, sets_name(file), sets_cause(file));
	sets_release(file);
	if (got || !all.length) {
		sets_buf_free(&all);
		return;
	}
	char *text = sets_must(strndup(all.data, all.length));

	sets_buf_free(&all);
	sets_buf_add(&level->texts, &text, sizeof(text));
	text += strncmp(text, "\xef\xbb\xbf", 3) ? 0 : 3;
	for (char *line; (line = strsep(&text, "\n"));)
		add_rule(level, line);
}

static void read_local_rules(struct level *level, const char *directory, const char *name)
{
	struct sets_options *options = sets_must(sets_options_new());
	char *path = sets_must(sets_format("%s/%s", directory, name));

	sets_options_flags(options, SETS_PLAIN | SETS_ONE_PASS | SETS_TYPES_ONLY);
	struct sets_set *set = sets_must(sets_open(path, options, NULL));
	struct sets_member *file = sets_digest(set);

	if (file)
		read_rules(level, file);
	sets_close(set);
	sets_options_free(options);
	free(path);
}

/* A "**" takes any number of components, or at the end at least one. */
static bool matches_path(const struct rule *rule, const char *const *names, size_t count)
{
	size_t part = 0, at = 0, retry_part = 0, retry_at = 0;

	while (at < count) {
		if (part < rule->count && !strcmp(rule->parts[part], "**")) {
			if (++part == rule->count)
				return true;
			retry_part = part;
			retry_at = at;
		} else if (part < rule->count && !fnmatch(rule->parts[part], names[at], 0)) {
			part++;
			at++;
		} else if (retry_part) {
			part = retry_part;
			at = ++retry_at;
		} else {
			return false;
		}
	}
	return part == rule->count;
}

/* The last rule that matches decides, and those of deeper directories come later. */
static bool is_ignored(const struct level *level, const char *name, bool directory)
{
	const char *names[PATH_MAX / 2];
	const char **first = names + SETS_COUNT(names);

	if (!strcmp(name, ".git"))
		return true;
	for (*--first = name; level && first > names; level = level->parent) {
		for (size_t i = level->count; i--;) {
			const struct rule *rule = &level->rules[i];

			if ((directory || !rule->directories_only) &&
			    (rule->anchored
				     ? matches_path(rule, first,
						    (size_t)(names + SETS_COUNT(names) - first))
				     : !fnmatch(*rule->parts, name, 0)))
				return !rule->negated;
		}
		*--first = level->name;
	}
	return false;
}

static struct level *new_level(const struct level *parent, const char *path)
{
	struct level *level = sets_must(calloc(1, sizeof(*level) + strlen(path) + 1));
	const char *slash = strrchr(memcpy(level->path, path, strlen(path) + 1), '/');

	level->parent = parent;
	level->name = slash ? slash + 1 : level->path;
	level->next = atomic_exchange(&all_levels, level);
	return level;
}

static bool is_repository(const char *directory)
{
	char *path = sets_must(sets_format("%s/.git", directory));
	struct stat status;
	bool found = !lstat(path, &status);

	free(path);
	return found;
}

static void read_repository_rules(struct level *level, const char *directory)
{
	const char *config = getenv("XDG_CONFIG_HOME"), *home = getenv("HOME");

	if (config && *config)
		read_local_rules(level, config, "git/ignore");
	else if (home)
		read_local_rules(level, home, ".config/git/ignore");
	read_local_rules(level, directory, ".git/info/exclude");
}

/*
 * A directory by its real path, below those above it up to its repository's top or, outside a
 * repository, up to the current directory. NULL if it is in neither. The lock is held.
 */
static struct level *local_level(const char *path, const char *current)
{
	struct level *level = sets_map_get(&local_levels, path), *parent = NULL;
	bool top = !level && is_repository(path);

	if (level)
		return level;
	if (!top && strcmp(path, "/")) {
		char *above = sets_must(strdup(path));

		parent = local_level(dirname(above), current);
		free(above);
	}
	if (!top && !parent && (!current || strcmp(path, current)))
		return NULL;
	level = new_level(parent, path);
	/* Where the user stands is wanted, whatever git thinks of it. */
	level->ignored = parent && (!current || strcmp(path, current)) &&
			 (parent->ignored || is_ignored(parent, level->name, true));
	if (top)
		read_repository_rules(level, path);
	read_local_rules(level, path, ".gitignore");
	if (sets_map_put(&local_levels, level->path, level))
		sets_must(NULL);
	return level;
}

static struct level *level_at(const char *directory)
{
	char *path = realpath(directory, NULL), *current = realpath(".", NULL);

	pthread_mutex_lock(&lock);
	struct level *level = path ? local_level(path, current) : NULL;

	pthread_mutex_unlock(&lock);
	free(path);
	free(current);
	return level;
}

static void enter(struct sets_member *directory, const struct level *parent)
{
	bool local = sets_traits(directory) & SETS_IS_LOCAL;
	struct sets_member *git = local ? sets_must(sets_child(directory, ".git")) : NULL;
	bool top = git && sets_type(git, false);
	struct level *level = new_level(top ? NULL : parent, sets_base_name(directory));

	sets_release(git);
	if (top)
		read_repository_rules(level, sets_name(directory));
	read_rules(level, sets_must(sets_child(directory, ".gitignore")));
	sets_set_context(directory, level);
}

bool sets_ignored(struct sets_member *member, bool directory)
{
	const struct level *parent = sets_context(member);
	unsigned traits = sets_traits(member);
	const char *name = sets_name(member);

	if (!(traits & SETS_IS_NAMED)) {
		/* With no operand, the filter is not asked about the current directory. */
		if (!parent)
			parent = level_at(".");
		if (is_ignored(parent, sets_base_name(member), directory))
			return true;
	} else if (traits & SETS_IS_LOCAL) {
		/* What the user spelled out is searched; what a wildcard found may be ignored. */
		if (sets_search_was_matched(member)) {
			char *above = sets_must(strdup(name));

			parent = level_at(dirname(above));
			free(above);
			if (parent && (parent->ignored ||
				       is_ignored(parent, sets_base_name(member), directory)))
				return true;
		}
		struct level *level = directory ? level_at(name) : NULL;

		if (level) {
			sets_set_context(member, level);
			return false;
		}
	}
	if (directory)
		enter(member, parent);
	return false;
}
