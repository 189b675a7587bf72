/* The long format. What a store does not know is shown as ?. */
#include "config.h"

#include "sls/sls.h"

#include "base/map.h"

#include <grp.h>
#include <langinfo.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <time.h>

/* Half a Gregorian year: older files show their year rather than their hour. */
#define RECENT (31556952 / 2 * SETS_SECOND)
#define TIME_MAX 1024

struct owner {
	uint32_t id;
	char key[FIELD_MAX];
	char *name; /* NULL if it has none */
	int width;
};

static const struct owner *look_up(uint32_t id, bool group)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static struct sets_map known[2];
	char field[FIELD_MAX];
	const char *key = decimal(id, field);

	pthread_mutex_lock(&lock);
	struct owner *owner = sets_map_get(&known[group], key);
	if (!owner) {
		const struct passwd *user = options.numeric || group ? NULL : getpwuid(id);
		const struct group *team = options.numeric || !group ? NULL : getgrgid(id);
		owner = must(calloc(1, sizeof(*owner)));
		owner->id = id;
		memcpy(owner->key, key, strlen(key));
		if (user || team)
			owner->name = must(strdup(user ? user->pw_name : team->gr_name));
		owner->width = columns_of(owner->name ? owner->name : key);
		if (sets_map_put(&known[group], owner->key, owner))
			must(NULL);
	}
	pthread_mutex_unlock(&lock);
	return owner;
}

static const struct owner *owner_of(const struct entry *entry, bool group)
{
	static _Thread_local const struct owner *latest[2];
	uint32_t id = group ? entry->info.gid : entry->info.uid;

	if (!latest[group] || latest[group]->id != id)
		latest[group] = look_up(id, group);
	return latest[group];
}

static void render_owner(struct text *text, const struct entry *entry, bool group, int width)
{
	static const struct owner unknown = {.name = "?", .width = 1};
	const struct owner *owner = entry->known ? owner_of(entry, group) : &unknown;

	if (!owner->name) {
		render_field(text, owner->key, width);
		return;
	}
	sets_buf_puts(&text->bytes, owner->name);
	pad(text, width - owner->width);
	pad(text, 1);
}

static uint64_t divide_up(uint64_t amount, uint64_t unit)
{
	return amount / unit + (amount % unit != 0);
}

/* Rounded up, with one decimal below 10. */
static const char *human(uint64_t bytes, char field[FIELD_MAX])
{
	const char *suffix = "KMGTPE";
	uint64_t unit = 1024;

	if (bytes < unit)
		return decimal(bytes, field);
	for (; divide_up(bytes, unit) >= 1024; suffix++)
		unit *= 1024;
	unsigned tenths = bytes / unit * 10 + divide_up(bytes % unit * 10, unit);
	if (tenths < 100)
		snprintf(field, FIELD_MAX, "%u%s%u%c", tenths / 10, nl_langinfo(RADIXCHAR),
			 tenths % 10, *suffix);
	else
		snprintf(field, FIELD_MAX, "%u%c", (tenths + 9) / 10, *suffix);
	return field;
}

static const char *size_of(const struct entry *entry, char field[FIELD_MAX])
{
	if (!entry->known || entry->info.size == SETS_UNKNOWN_SIZE)
		return "?";
	return (options.human ? human : decimal)(entry->info.size, field);
}

static bool is_device(const struct entry *entry)
{
	return entry->known && (S_ISCHR(entry->info.mode) || S_ISBLK(entry->info.mode));
}

void long_widen(struct layout *layout, const struct entry *entry)
{
	char field[FIELD_MAX];

	layout->access |= entry->access;
	widen(&layout->links, strlen(decimal(entry->info.nlink, field)));
	if (!options.no_owner)
		widen(&layout->owner, owner_of(entry, false)->width);
	if (!options.no_group)
		widen(&layout->group, owner_of(entry, true)->width);
	if (is_device(entry)) {
		widen(&layout->major, strlen(decimal(major(entry->info.rdev), field)));
		widen(&layout->minor, strlen(decimal(minor(entry->info.rdev), field)));
		widen(&layout->size, layout->major + 2 + layout->minor);
	} else {
		widen(&layout->size, strlen(size_of(entry, field)));
	}
}

void render_total(struct text *text, const struct entries *entries)
{
	char field[FIELD_MAX];
	uint64_t blocks = 0;

	for (size_t i = 0; i < entries->count; i++)
		blocks += entries->at[i]->info.blocks;
	sets_buf_printf(
		&text->bytes, "total %s\n",
		options.human
			? human(blocks * 512, field)
			: decimal(divide_up(blocks, getenv("POSIXLY_CORRECT") ? 1 : 2), field));
}

static void render_mode(struct text *text, const struct layout *layout, const struct entry *entry)
{
	uint32_t mode = entry->info.mode;
	char field[] = "?rwxrwxrwx ";

	field[0] = "?pc?d?b?-?l?s???"[mode >> 12 & 15];
	for (int bit = 0; bit < 9; bit++)
		if (!(mode & 0400 >> bit))
			field[1 + bit] = entry->known ? '-' : '?';
	for (int who = 0; who < 3; who++)
		if (mode & S_ISUID >> who)
			field[3 + 3 * who] = (mode & 0100 >> 3 * who ? "sst" : "SST")[who];
	if (entry->access || !entry->known)
		field[10] = entry->known ? entry->access : '?';
	sets_buf_add(&text->bytes, field, 10 + layout->access);
	pad(text, 1);
}

/* strftime(), with date's %N, %3N and its kin, and %:z. */
static void format_time(char out[TIME_MAX], const char *format, int64_t time)
{
	struct timespec parts = split_time(time);
	char plain[TIME_MAX], *at = plain;
	struct tm fields;

	localtime_r(&parts.tv_sec, &fields);
	while (*format && at < plain + TIME_MAX - FIELD_MAX) {
		bool directive = *format == '%' && format[1];
		bool counted = directive && format[1] >= '1' && format[1] <= '9';
		if (directive && format[1 + counted] == 'N') {
			sprintf(at, "%09ld", parts.tv_nsec);
			at += counted ? format[1] - '0' : 9;
			format += 2 + counted;
		} else if (!strncmp(format, "%:z", 3)) {
			int minutes = abs((int)fields.tm_gmtoff) / 60;
			at += sprintf(at, "%c%02d:%02d", fields.tm_gmtoff < 0 ? '-' : '+',
				      minutes / 60, minutes % 60);
			format += 3;
		} else {
			at = mempcpy(at, format, 1 + directive);
			format += 1 + directive;
		}
	}
	*at = '\0';
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
	out[strftime(out, TIME_MAX, plain, &fields)] = '\0';
#pragma GCC diagnostic pop
}

static void render_time(struct text *text, const struct entry *entry)
{
	/* Neighbours often have the same time. */
	static _Thread_local int64_t now, latest = SETS_UNKNOWN_TIME;
	static _Thread_local char shown[TIME_MAX];
	int64_t time = entry->known ? entry_time(entry) : SETS_UNKNOWN_TIME;

	if (time == SETS_UNKNOWN_TIME) {
		format_time(shown, options.time_formats[0], latest = 0);
		render_field(text, "?", columns_of(shown));
		return;
	}
	if (!now || time > now)
		now = sets_wall();
	if (time != latest)
		format_time(shown, options.time_formats[time < now && time > now - RECENT], time);
	latest = time;
	render_field(text, shown, 0);
}

void render_long(struct text *text, const struct layout *layout, const struct entry *entry)
{
	const struct sets_info *info = &entry->info;
	char field[FIELD_MAX];

	color_start_entry(text);
	size_t start = text->bytes.length;
	render_inode(text, layout, entry);
	render_mode(text, layout, entry);
	render_field(text, entry->known ? decimal(info->nlink, field) : "?", layout->links);
	/* ls leaves what it has written so far out of the column that decides on a wrapped name. */
	if (!options.no_owner || !options.no_group) {
		if (!options.no_owner)
			render_owner(text, entry, false, layout->owner);
		if (!options.no_group)
			render_owner(text, entry, true, layout->group);
		start = text->bytes.length;
	}
	if (is_device(entry))
		sets_buf_printf(&text->bytes, "%*u, %*u ", layout->size - 2 - layout->minor,
				major(info->rdev), layout->minor, minor(info->rdev));
	else
		render_field(text, size_of(entry, field), layout->size);
	render_time(text, entry);

	size_t column = text->bytes.length - start;
	column += render_name(text, layout, entry, false, column);
	if (entry->target) {
		sets_buf_puts(&text->bytes, " -> ");
		render_name(text, layout, entry, true, column + 4);
		render_mark(text, entry->target_mode);
	} else if (!S_ISLNK(info->mode)) {
		render_mark(text, info->mode);
	}
}
