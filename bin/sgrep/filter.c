#include "config.h"

#include "sgrep/filter.h"

#include "codec/codec.h"
#include "name/suffix.h"
#include "sgrep/ignore.h"
#include "sgrep/memory.h"
#include "sgrep/options.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>

enum verdict {
	UNMENTIONED,
	EXCLUDED,
	INCLUDED
};

static struct rules {
	struct rule {
		char *glob;
		bool include;
	} * list;
	size_t count;
} file_rules, directory_rules;

void sets_filter_add(const char *glob, bool include, bool directories)
{
	struct rules *rules = directories ? &directory_rules : &file_rules;
	size_t length = strlen(glob);

	while (directories && length > 1 && glob[length - 1] == '/')
		length--;
	rules->list = sets_grow(rules->list, rules->count, sizeof(struct rule));
	rules->list[rules->count++] = (struct rule){sets_must(strndup(glob, length)), include};
}

void sets_filter_add_lines(char *globs)
{
	for (char *line; (line = strsep(&globs, "\n"));) {
		size_t length = strlen(line);

		while (length && isspace((unsigned char)line[length - 1]))
			line[--length] = 0;
		if (length)
			sets_filter_add(line, false, false);
	}
}

void sets_filter_describe(struct sets_buf *text)
{
	for (size_t i = 0; i < file_rules.count; i++)
		sets_buf_printf(text, "\n%c%s", file_rules.list[i].include ? '+' : '-',
				file_rules.list[i].glob);
	for (size_t i = 0; i < directory_rules.count; i++)
		sets_buf_printf(text, "\n/%s", directory_rules.list[i].glob);
}

/* Whether a glob matches the name, or any part of it that follows a slash. */
static bool matches_tail(const char *glob, const char *name)
{
	for (const char *at = name; *at; at++)
		if (*at == '/' && at[1] != '/' && !fnmatch(glob, at + 1, 0))
			return true;
	return !fnmatch(glob, name, 0);
}

/* The last rule that matches decides. */
static enum verdict judge(const struct rules *rules, const char *name)
{
	for (size_t i = rules->count; i--;)
		if (matches_tail(rules->list[i].glob, name))
			return rules->list[i].include ? INCLUDED : EXCLUDED;
	return UNMENTIONED;
}

static enum verdict judge_member(const struct rules *rules, struct sets_member *member)
{
	if (!rules->count)
		return UNMENTIONED;
	enum verdict verdict = judge(rules, sets_base_name(member));

	if (!(sets_traits(member) & SETS_IS_NAMED))
		return verdict;
	/* A web address has escapes where its base name has none. */
	enum verdict as_typed = judge(rules, sets_name(member));

	return as_typed || (sets_traits(member) & SETS_IS_LOCAL) ? as_typed : verdict;
}

static bool passes(enum verdict verdict)
{
	if (verdict == UNMENTIONED)
		return !file_rules.count || !file_rules.list->include;
	return verdict == INCLUDED;
}

bool sets_filter_excludes(struct sets_member *member)
{
	return !passes(judge_member(&file_rules, member));
}

/* An archive that --include does not mention may hold files that it does. */
static bool may_hold_more(struct sets_member *member)
{
	const char *name = sets_base_name(member);
	const struct sets_codec *codec = sets_codec_of_name((struct sets_span){name, strlen(name)});

	if (sets_grep.no_decompress || (codec && !strstr(name, ".tar.")))
		return false;
	return sets_name_suggests_archive((struct sets_span){name, strlen(name)});
}

static bool admits(struct sets_member *member, void *arg)
{
	(void)arg;
	if (sets_traits(member) & SETS_IS_STDIN)
		return true;
	uint32_t type = sets_type(member, true);

	if (!type)
		return true;
	if (S_ISDIR(type)) {
		if (sets_grep.directories == ACTION_SKIP || judge_member(&directory_rules, member))
			return false;
	} else {
		enum verdict verdict = judge_member(&file_rules, member);

		if ((!passes(verdict) && (verdict || !may_hold_more(member))) ||
		    (!S_ISREG(type) && sets_grep.devices == ACTION_SKIP))
			return false;
	}
	return !sets_grep.gitignore || !sets_ignored(member, S_ISDIR(type));
}

sets_filter_fn *sets_filter(void)
{
	bool needed = file_rules.count || directory_rules.count || sets_grep.gitignore ||
		      sets_grep.directories == ACTION_SKIP || sets_grep.devices == ACTION_SKIP;

	return needed ? admits : NULL;
}

static bool in_excluded_directory(const char *path)
{
	char *copy = sets_must(strdup(path)), *rest = copy;
	bool excluded = false;

	for (char *name; !excluded && (name = strsep(&rest, "/")) && rest;)
		excluded = *name && judge(&directory_rules, name);
	free(copy);
	return excluded;
}

bool sets_filter_leaf(struct sets_member *member, struct sets_member *leaf)
{
	if ((!file_rules.count && !directory_rules.count) || (sets_traits(member) & SETS_IS_STDIN))
		return true;
	enum verdict outer = judge_member(&file_rules, member);
	const char *inside = sets_name(leaf) + strnlen(sets_name(leaf), strlen(sets_name(member)));

	if (!*inside)
		return passes(outer);
	enum verdict inner = judge(&file_rules, sets_base_name(leaf));

	return passes(inner ? inner : outer) && !in_excluded_directory(inside);
}
