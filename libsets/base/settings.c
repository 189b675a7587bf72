#include "config.h"

#include "base/settings.h"

#include "base/io.h"
#include "base/value.h"
#include "name/cue.h"

#include <ctype.h>
#include <errno.h>
#include <ini.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#define LINE_MAX_BYTES 8192
#define NAME_MAX_BYTES 40
#define NAME_RULE "letters, digits, '_', '-' and '.'"
#define BLANKS " \t\r\n"

static int parse_count(const char *text, int64_t *count)
{
	return sets_parse_number(text, 0, SETS_GROUP_STORES_MAX, count);
}

#define SIZE sets_parse_size, "a size, such as 500M"
#define DURATION sets_parse_duration, "a duration, such as 30 or 5m"
#define COUNT(least) parse_count, "a number from " #least " to 32", least
#define KEY(name) #name, offsetof(struct sets_settings, name)
#define GROUP_KEY(name) #name, offsetof(struct sets_group_settings, name)

struct key {
	const char *name;
	size_t offset;
	int (*parse)(const char *text, int64_t *value); /* NULL for text */
	const char *takes;
	int64_t least, standard;
};

/* Each ends with a NULL name. */
static const struct key keys[] = {
	{KEY(cache_size), SIZE, 0, INT64_C(2) << 30},
	{KEY(bwlimit), SIZE, 0, 0},
	{KEY(window), SIZE, 0, 0},
	{KEY(timeout), DURATION, 1, 15 * SETS_SECOND},
	{KEY(idle_timeout), DURATION, 0, 300 * SETS_SECOND},
	{KEY(share_address), NULL, NULL, 0, 0},
	{KEY(share_secret), NULL, NULL, 0, 0},
	{0},
};
static const struct key group_keys[] = {
	{GROUP_KEY(rep_level), COUNT(1), 0},
	{GROUP_KEY(rep_sites), COUNT(1), 0},
	{GROUP_KEY(sync_level), COUNT(0), -1},
	{GROUP_KEY(keep_removed), DURATION, 0, 86400 * SETS_SECOND},
	{0},
};

static const char *forced[SETS_COUNT(keys)];

static void *field(void *settings, const struct key *key)
{
	return (char *)settings + key->offset;
}

static void set_defaults(void *settings, size_t size, const struct key *table)
{
	memset(settings, 0, size);
	for (const struct key *key = table; key->name; key++)
		if (key->parse)
			*(int64_t *)field(settings, key) = key->standard;
}

static int set_key(struct sets_call *call, void *settings, const struct key *key, const char *spelt,
		   const char *value)
{
	int64_t *number = field(settings, key);

	if (key->parse && (key->parse(value, number) || *number < key->least))
		return sets_fail(call, EINVAL, "%s takes %s, not '%s'", spelt, key->takes, value);
	/* Text may be a secret, so it is never shown. */
	if (!key->parse &&
	    snprintf(field(settings, key), SETS_SETTING_TEXT, "%s", value) >= SETS_SETTING_TEXT)
		return sets_fail(call, EINVAL, "%s takes at most %d bytes", spelt,
				 SETS_SETTING_TEXT - 1);
	return 0;
}

/* In any letter case, and with - for _. */
static const struct key *find_key(const struct key *table, const char *name)
{
	for (const struct key *key = table; key->name; key++) {
		size_t i = 0;

		while (name[i] &&
		       key->name[i] == (name[i] == '-' ? '_' : tolower((unsigned char)name[i])))
			i++;
		if (!name[i] && !key->name[i])
			return key;
	}
	return NULL;
}

struct reading {
	struct sets_call *call;
	struct sets_settings settings;
	FILE *file;
	char text[LINE_MAX_BYTES + 2];
	char *whole; /* the line, if it is longer than inih takes */
	int line, failed_line;

	struct sets_buf names; /* of the groups so far */
	const char *wanted;
	struct sets_group_settings *found;
	char name[NAME_MAX_BYTES + 1]; /* of the group being read, or "" */
	int group_line;
	struct sets_group_settings group;
};

void sets_group_settings_free(struct sets_group_settings *group)
{
	while (group->count)
		free(group->stores[--group->count].address);
}

static bool is_name(const char *text, size_t length)
{
	for (size_t i = 0; i < length; i++)
		if (!isascii(text[i]) || !(isalnum(text[i]) || (i && strchr("_-.", text[i]))))
			return false;
	return length && length <= NAME_MAX_BYTES;
}

static size_t trimmed_length(const char *text, size_t length, const char *unwanted)
{
	while (length && strchr(unwanted, text[length - 1]))
		length--;
	return length;
}

static int check_levels(struct sets_call *call, const struct sets_group_settings *group)
{
	int64_t sites = 0, stores = (int64_t)group->count;

	for (size_t i = 0; i < group->count; i++) {
		size_t first = 0;

		while (strcasecmp(group->stores[first].site, group->stores[i].site))
			first++;
		sites += first == i;
	}
	int64_t copies = group->rep_level ? group->rep_level : stores;
	if (!stores)
		return sets_fail(call, EINVAL, "the group has no line 'store = SITE ADDRESS'");
	if (copies > stores)
		return sets_fail(call, EINVAL, "rep_level is more than the group's stores");
	if (group->rep_sites > sites)
		return sets_fail(call, EINVAL, "rep_sites is more than the group's sites");
	if (group->rep_sites > copies || group->sync_level > copies)
		return sets_fail(call, EINVAL, "%s is more than the number of copies",
				 group->rep_sites > copies ? "rep_sites" : "sync_level");
	return 0;
}

static int end_group(struct reading *reading)
{
	if (!*reading->name)
		return 0;
	if (check_levels(reading->call, &reading->group)) {
		reading->failed_line = reading->group_line;
		return -1;
	}
	if (reading->wanted && !strcmp(reading->wanted, reading->name)) {
		*reading->found = reading->group;
		reading->group.count = 0;
	}
	sets_group_settings_free(&reading->group);
	return 0;
}

/* inih tells of a section only with its keys, and cuts a long name short without a word. */
static int begin_group(struct reading *reading, const char *inside, size_t length)
{
	const char *word = inside + strspn(inside, BLANKS),
		   *name = word + strcspn(word, BLANKS "]");
	struct sets_buf *names = &reading->names;

	if (name - word != strlen("group") || strncasecmp(word, "group", strlen("group")))
		return sets_fail(reading->call, EINVAL, "unknown section [%.*s]", (int)length,
				 inside);
	name += strspn(name, BLANKS "\"");
	length = trimmed_length(name, (size_t)(inside + length - name), BLANKS "\"");
	if (!is_name(name, length))
		return sets_fail(reading->call, EINVAL,
				 "expected [group NAME], with a name of up to %d " NAME_RULE,
				 NAME_MAX_BYTES);
	*(char *)mempcpy(reading->name, name, length) = '\0';
	for (size_t at = 0; at < names->length; at += strlen(names->data + at) + 1)
		if (!strcasecmp(names->data + at, reading->name))
			return sets_fail(reading->call, EINVAL, "there is already a group %s",
					 names->data + at);
	sets_buf_add(names, reading->name, length + 1);
	reading->group_line = reading->line;
	set_defaults(&reading->group, sizeof(reading->group), group_keys);
	return names->failed ? sets_fail_errno(reading->call, ENOMEM) : 0;
}

/* Returns NULL, or why a group cannot have this store. */
static const char *judge_address(const char *address)
{
	struct sets_name name;
	const char *fault = sets_name_parse(address, &name);

	if (fault)
		return fault;
	if (name.spelling == SETS_SPELT_PATH && *address != '/')
		return strstr(address, "://") ? "no such kind of store"
					      : "a store's address is an absolute path or a URL";
	if (!name.scheme || (name.scheme->has_host && !name.host.at))
		return "the address has no host";
	if (name.scheme->group)
		return "a group cannot be a store of another";
	if (!strncmp(name.scheme->name, "http", strlen("http")))
		return "a web server cannot be written to; for WebDAV, write dav:// or davs://";
	if (sets_path_has_cue(address))
		return "a store's address cannot hold a cue; put that after /sets/group/NAME";
	return NULL;
}

static char *expand_address(const struct sets_call *call, const char *text)
{
	const char *home = sets_call_getenv(call, "HOME");
	size_t length = strlen(text);

	if (length > 1 && strchr("\"'", *text) && text[length - 1] == *text) {
		text++;
		length -= 2;
	}
	bool at_home = home && !strncmp(text, "~/", 2);
	while (length > 1 && text[length - 1] == '/')
		length--;
	return sets_format("%s%.*s", at_home ? home : "", (int)length - at_home, text + at_home);
}

static int add_store(struct sets_call *call, struct sets_group_settings *group, const char *value)
{
	size_t length = strcspn(value, BLANKS ",");
	const char *rest = value + length + strspn(value + length, BLANKS ",");

	if (!*rest || memchr(value, '/', length))
		return sets_fail(call, EINVAL,
				 "store takes a site and then an address, as in "
				 "'store = east s3://bucket/dir'");
	if (!is_name(value, length))
		return sets_fail(call, EINVAL, "a site's name is up to %d " NAME_RULE,
				 NAME_MAX_BYTES);
	if (group->count == SETS_GROUP_STORES_MAX)
		return sets_fail(call, EINVAL, "a group has at most %d stores",
				 SETS_GROUP_STORES_MAX);
	char *address = expand_address(call, rest);
	if (!address)
		return sets_fail_errno(call, ENOMEM);
	*(char *)mempcpy(group->stores[group->count].site, value, length) = '\0';
	group->stores[group->count++].address = address;

	const char *fault = judge_address(address);
	for (size_t i = 0; !fault && i + 1 < group->count; i++) {
		const char *other = group->stores[i].address;
		size_t common = MIN(strlen(other), strlen(address));

		if (!strncmp(other, address, common) && strchr("/", other[common]) &&
		    strchr("/", address[common]))
			fault = "this store is, holds or lies in another of the group";
	}
	return fault ? sets_fail(call, EINVAL, "%s", fault) : 0;
}

/* Without its indent, which inih would take to continue the line before. */
static char *read_line(char *line, int size, void *arg)
{
	struct reading *reading = arg;
	char *text = reading->text;

	if (reading->failed_line || !fgets(text, sizeof(reading->text), reading->file))
		return NULL;
	reading->line++;
	bool too_long = strcspn(text, "\n") > LINE_MAX_BYTES;
	if (!strncmp(text, "\xef\xbb\xbf", 3))
		text += 3;
	text += strspn(text, BLANKS);
	text[trimmed_length(text, strlen(text), BLANKS)] = '\0';
	const char *bracket = *text == '[' ? strchr(text, ']') : NULL;
	if (too_long)
		sets_fail(reading->call, EINVAL, "the line is over %d bytes", LINE_MAX_BYTES);
	bool run_on = strchr(text, '\r');
	if (run_on)
		sets_fail(reading->call, EINVAL, "a line ends in CR alone; use LF or CRLF");
	if (too_long || run_on ||
	    (bracket && !end_group(reading) &&
	     begin_group(reading, text + 1, (size_t)(bracket - text - 1))))
		reading->failed_line = reading->line;
	int room = size - (int)sizeof("\r\n");
	reading->whole = strlen(text) > (size_t)room ? text : NULL;
	snprintf(line, (size_t)size, "%.*s\n", room, text);
	return reading->failed_line ? NULL : line;
}

/* The value of a line of which inih saw only the start. */
static const char *whole_value(char *line)
{
	char *value = line + strcspn(line, "=:") + 1, *comment = strstr(value, " ;");

	if (comment)
		value[trimmed_length(value, (size_t)(comment - value), BLANKS)] = '\0';
	return value + strspn(value, BLANKS);
}

static int take_key(struct reading *reading, const char *name, const char *value)
{
	const struct key *plain = find_key(keys, name), *key = find_key(group_keys, name);
	bool store = !strcasecmp(name, "store"), inside = *reading->name;
	struct sets_call *call = reading->call;

	if (plain && inside)
		return sets_fail(call, EINVAL, "%s must come before the first [group]", name);
	if (plain)
		return set_key(call, &reading->settings, plain, name, value);
	if (!key && !store)
		return sets_fail(call, EINVAL, "unknown key '%s'", name);
	if (!inside)
		return sets_fail(call, EINVAL, "%s must come after a line [group NAME]", name);
	return store ? add_store(call, &reading->group, value)
		     : set_key(call, &reading->group, key, name, value);
}

static int take_line(void *arg, const char *section, const char *name, const char *value)
{
	struct reading *reading = arg;

	(void)section;
	value = reading->whole ? whole_value(reading->whole) : value;
	const char *end = *value && strchr("\"'", *value) ? strchr(value + 1, *value) : NULL;
	char *bare = end && !end[1] ? strndup(value + 1, (size_t)(end - value - 1)) : NULL;
	if (take_key(reading, name, bare ? bare : value))
		reading->failed_line = reading->line;
	free(bare);
	return 1;
}

static int parse_file(struct reading *reading, const char *path)
{
	struct sets_call *call = reading->call;
	int malformed = ini_parse_stream(read_line, reading, take_line, reading);

	if (ferror(reading->file))
		return sets_fail(call, EINVAL, "%s: %s", path, strerror(errno));
	if (malformed)
		return sets_fail(call, EINVAL,
				 "%s:%d: expected KEY = VALUE or [group NAME], in UTF-8 text", path,
				 malformed);
	if (reading->failed_line || end_group(reading))
		return sets_fail(call, EINVAL, "%s:%d: %s", path, reading->failed_line,
				 call->cause);
	return 0;
}

/* The caller frees reading->names. */
static int read_file(struct reading *reading, char path[PATH_MAX])
{
	struct sets_call *call = reading->call;

	set_defaults(&reading->settings, sizeof(reading->settings), keys);
	if (sets_dir_path(call->env, SETS_DIR_CONFIG, "config", path, PATH_MAX))
		return sets_fail_errno(call, errno);
	reading->file = fopen(path, "re");
	if (!reading->file && (errno == ENOENT || errno == ENOTDIR))
		return 0;
	if (!reading->file)
		return sets_fail(call, EINVAL, "%s: %s", path, strerror(errno));
	int result = parse_file(reading, path);
	fclose(reading->file);
	sets_group_settings_free(&reading->group);
	return result;
}

int sets_settings_load(struct sets_call *call, struct sets_settings *settings)
{
	struct reading reading = {.call = call};
	char path[PATH_MAX];
	int result = read_file(&reading, path);

	sets_buf_free(&reading.names);
	*settings = reading.settings;
	for (size_t i = 0; !result && keys[i].name; i++) {
		char variable[64] = "SETS_";

		for (size_t at = 0; keys[i].name[at]; at++)
			variable[strlen("SETS_") + at] = (char)toupper(keys[i].name[at]);
		const char *value = forced[i] ? forced[i] : sets_call_getenv(call, variable);
		result = value ? set_key(call, settings, &keys[i], variable, value) : 0;
	}
	return result;
}

int sets_settings_group(struct sets_call *call, const char *name, struct sets_group_settings *group)
{
	struct reading reading = {.call = call, .wanted = name, .found = group};
	char path[PATH_MAX];

	group->count = 0;
	int result = read_file(&reading, path);
	sets_buf_free(&reading.names);
	if (result)
		sets_group_settings_free(group);
	else if (!group->count)
		result = sets_fail(call, ENOENT, "%s has no [group %s]", path, name);
	return result;
}

int sets_settings_groups(struct sets_call *call, struct sets_buf *names)
{
	struct reading reading = {.call = call};
	char path[PATH_MAX];
	int result = read_file(&reading, path);

	if (!result && reading.names.length)
		sets_buf_add(names, reading.names.data, reading.names.length);
	sets_buf_free(&reading.names);
	return !result && names->failed ? sets_fail_errno(call, ENOMEM) : result;
}

int sets_settings_force(struct sets_call *call, const char *name, const char *value)
{
	const struct key *key = find_key(keys, name);
	struct sets_settings checked;

	if (!key)
		return sets_fail(call, EINVAL, "unknown key '%s'", name);
	if (set_key(call, &checked, key, name, value))
		return -1;
	forced[key - keys] = value;
	return 0;
}

static int check_private(struct sets_call *call, const char *path, bool follow)
{
	struct stat st;

	if (sets_make_dirs(path, 0700) || (follow ? stat : lstat)(path, &st))
		return sets_fail(call, errno == ENOENT ? EIO : errno, "cannot create %s: %s", path,
				 strerror(errno));
	if (!S_ISDIR(st.st_mode) || st.st_uid != geteuid())
		return sets_fail(call, EPERM, "%s is not a directory of yours", path);
	if ((st.st_mode & 077) && chmod(path, 0700))
		return sets_fail(call, errno, "cannot make %s private: %s", path, strerror(errno));
	return 0;
}

int sets_private_dir(struct sets_call *call, enum sets_dir dir, char path[PATH_MAX])
{
	char shared[32];

	if (sets_dir_path(call->env, dir, "", path, PATH_MAX))
		return sets_fail_errno(call, errno);
	/* Where there is no home, anyone could have made this one first. */
	size_t length = (size_t)snprintf(shared, sizeof(shared), "/tmp/sets-%u", geteuid());
	if (!strncmp(path, shared, length) && (!path[length] || path[length] == '/') &&
	    check_private(call, shared, false))
		return -1;
	return check_private(call, path, true);
}
