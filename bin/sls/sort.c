/* The orders of ls. */
#include "config.h"

#include "sls/sls.h"

#include <stdlib.h>
#include <string.h>

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* The part of a name that is yet to be compared. */
struct rest {
	const char *at, *end;
};

static bool is_digit(char c)
{
	return c >= '0' && c <= '9';
}

static bool is_letter(char c)
{
	return (c | 0x20) >= 'a' && (c | 0x20) <= 'z';
}

static bool at_digit(struct rest rest)
{
	return rest.at < rest.end && is_digit(*rest.at);
}

/* A tilde comes first, then the end, digits, letters and all else. */
static int weight(struct rest rest)
{
	if (rest.at == rest.end)
		return -1;
	if (*rest.at == '~')
		return -2;
	if (is_digit(*rest.at))
		return 0;
	return (unsigned char)*rest.at + (is_letter(*rest.at) ? 0 : 256);
}

/* Take a run of digits, which may be empty; returns it without its leading zeros. */
static struct rest take_number(struct rest *rest)
{
	while (at_digit(*rest) && *rest->at == '0')
		rest->at++;
	const char *start = rest->at;
	while (at_digit(*rest))
		rest->at++;
	return (struct rest){start, rest->at};
}

/* Debian's order of versions: text and numbers in turn. */
static int compare_runs(struct rest a, struct rest b)
{
	while (a.at < a.end || b.at < b.end) {
		for (; (a.at < a.end && !at_digit(a)) || (b.at < b.end && !at_digit(b));
		     a.at++, b.at++)
			if (weight(a) != weight(b))
				return weight(a) - weight(b);
		struct rest x = take_number(&a), y = take_number(&b);
		int order = COMPARE(x.end - x.at, y.end - y.at);
		if (order || (order = memcmp(x.at, y.at, x.end - x.at)))
			return order;
	}
	return 0;
}

/* The name without its suffixes, such as .tar.gz. */
static struct rest stem(const char *name)
{
	const char *end = name + strlen(name);

	for (const char *at = end; at-- > name;) {
		if (*at == '.' && (is_letter(at[1]) || at[1] == '~'))
			end = at;
		else if (!is_letter(*at) && !is_digit(*at) && *at != '~')
			break;
	}
	return (struct rest){name, end};
}

/* ., .. and then the other hidden names come before the rest. */
static int hiddenness(const char *name)
{
	return *name != '.' ? 0 : !name[1] ? 3 : !strcmp(name, "..") ? 2 : 1;
}

static int compare_versions(const char *a, const char *b)
{
	int order = hiddenness(b) - hiddenness(a);

	if (!order)
		order = compare_runs(stem(a), stem(b));
	if (!order)
		order = compare_runs((struct rest){a, a + strlen(a)},
				     (struct rest){b, b + strlen(b)});
	return order ? order : strcmp(a, b);
}

static const char *extension(const char *name)
{
	const char *dot = strrchr(name, '.');
	return dot ? dot : "";
}

static int compare_keys(const struct entry *a, const struct entry *b)
{
	switch (options.sort) {
	case SORT_TIME:
		return COMPARE(entry_time(b), entry_time(a));
	case SORT_SIZE:
		return COMPARE(b->info.size, a->info.size);
	case SORT_RANK:
		return COMPARE(b->rank, a->rank);
	case SORT_EXTENSION:
		return strcoll(extension(a->name), extension(b->name));
	case SORT_VERSION:
		return compare_versions(a->name, b->name);
	default:
		return 0;
	}
}

static bool leads_to_directory(const struct entry *entry)
{
	return S_ISDIR(entry->info.mode) || S_ISDIR(entry->target_mode);
}

static int compare(const void *left, const void *right)
{
	const struct entry *a = *(struct entry *const *)left, *b = *(struct entry *const *)right;

	if (options.directories_first && leads_to_directory(a) != leads_to_directory(b))
		return leads_to_directory(a) ? -1 : 1;
	int order = compare_keys(a, b);
	if (!order)
		order = strcoll(a->name, b->name);
	return options.reverse ? -order : order;
}

void entries_sort(struct entries *entries)
{
	if (options.sort != SORT_NONE && entries->count > 1)
		qsort(entries->at, entries->count, sizeof(void *), compare);
}
