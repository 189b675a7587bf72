/* Entries: what the options need to know of each member, and no more, since asking costs. */
#include "config.h"

#include "sls/sls.h"

#include <errno.h>
#include <linux/limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>

static bool is_local(const struct sets_member *member)
{
	return sets_traits(member) & SETS_IS_LOCAL;
}

static bool needs_target_mode(void)
{
	return options.directories_first || color_needs_targets() ||
	       (options.marks == MARKS_ALL && options.format == FORMAT_LONG);
}

static bool needs_info(struct sets_member *member, uint32_t type)
{
	if (options.details || !type || (S_ISLNK(type) && options.directories_first))
		return true;
	if (S_ISLNK(type) && options.links == LINKS_ALL)
		return options.recursive || options.color || options.marks;
	/* Permissions decide marks and colours, but are not worth a request for each file. */
	return is_local(member) &&
	       (color_needs_info(type) || (options.marks == MARKS_ALL && S_ISREG(type)));
}

static bool follows(struct sets_member *member, uint32_t type, bool operand)
{
	if (!S_ISLNK(type) || options.links == LINKS_NONE)
		return false;
	if (options.links == LINKS_ALL || !operand)
		return options.links == LINKS_ALL;
	if (options.links == LINKS_OPERANDS)
		return true;
	type = sets_type(member, true);
	return type ? S_ISDIR(type) : sets_errno(member) != ENOENT;
}

/* One listing of the attributes' names answers what would take a call for each. */
static void read_attributes(struct entry *entry, const char *path, bool follow)
{
	char few[1024], *names = few;
	ssize_t (*list)(const char *, char *, size_t) = follow ? listxattr : llistxattr;
	ssize_t length = list(path, names, sizeof(few));

	if (length < 0 && errno == ERANGE) {
		names = must(malloc(XATTR_LIST_MAX));
		length = list(path, names, XATTR_LIST_MAX);
	}
	for (ssize_t at = 0; at < length; at += strlen(names + at) + 1) {
		const char *name = names + at;
		if (!strncmp(name, "system.posix_acl_", strlen("system.posix_acl_")))
			entry->access = '+';
		else if (!strcmp(name, "security.selinux") && !entry->access)
			entry->access = '.';
		entry->capable |= !strcmp(name, "security.capability");
	}
	if (names != few)
		free(names);
}

static void fail(struct text *text, const char *what, struct sets_member *member,
		 const char *directory)
{
	const char *name = sets_name(member);

	if (directory && !strcmp(directory, ".") && !strncmp(name, "./", 2))
		name += 2;
	text_fail(text, failure_status(member), what, name, sets_cause(member));
}

static void read_link(struct entry *entry, struct sets_member *member, const char *directory,
		      struct text *text)
{
	if (options.format >= FORMAT_LONG) {
		const char *target = sets_link_target(member);
		if (target)
			entry->target = must(strdup(target));
		else
			fail(text, "cannot read symbolic link", member, directory);
	}
	const struct sets_info *info = needs_target_mode() ? sets_info(member, true) : NULL;
	if (info)
		entry->target_mode = info->mode;
}

struct entry *entry_new(struct sets_member *member, const char *name, const char *directory,
			struct text *text)
{
	uint32_t type = directory || !sets_errno(member) ? sets_type(member, false) : 0;
	bool follow = follows(member, type, !directory);
	bool asks =
		needs_info(member, type) || (!directory && (follow || !type || is_local(member)));
	const struct sets_info *info = type && asks ? sets_info(member, follow) : NULL;

	if (asks && !info) {
		fail(text, "cannot access", member, directory);
		if (!directory)
			return NULL;
	}

	size_t size = strlen(name) + 1;
	struct entry *entry = must(malloc(sizeof(*entry) + size));
	bool dots = !strcmp(name, ".") || !strcmp(name, "..");
	*entry = (struct entry){.info.mode = dots ? S_IFDIR : type, .known = info};
	memcpy(entry->name, name, size);
	if (options.sort == SORT_RANK)
		entry->rank = sets_tool_rank(member);
	if (asks && !info)
		return entry;
	if (info)
		entry->info = *info;
	if (S_ISLNK(entry->info.mode))
		read_link(entry, member, directory, text);
	if (is_local(member) && (options.format == FORMAT_LONG || color_needs_capabilities()))
		read_attributes(entry, sets_name(member), follow);
	return entry;
}

void entry_free(struct entry *entry)
{
	free(entry->target);
	free(entry);
}

int64_t entry_time(const struct entry *entry)
{
	const struct sets_info *info = &entry->info;

	if (options.clock == TIME_MODIFIED)
		return info->mtime;
	return options.clock == TIME_CHANGED ? info->ctime : info->atime;
}

struct timespec split_time(int64_t time)
{
	int64_t seconds = time / SETS_SECOND, rest = time % SETS_SECOND;
	return (struct timespec){seconds - (rest < 0), rest < 0 ? rest + SETS_SECOND : rest};
}

void entries_add(struct entries *entries, struct entry *entry)
{
	if (entries->count == entries->capacity) {
		entries->capacity = entries->capacity ? 2 * entries->capacity : 32;
		entries->at = must(reallocarray(entries->at, entries->capacity, sizeof(void *)));
	}
	entries->at[entries->count++] = entry;
}

void entries_free(struct entries *entries)
{
	for (size_t i = 0; i < entries->count; i++)
		entry_free(entries->at[i]);
	free(entries->at);
	*entries = (struct entries){0};
}
