#include "config.h"

#include "base/settings.h"

#include "base/io.h"
#include "base/value.h"

#include <ctype.h>
#include <errno.h>
#include <ini.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#define SIZE sets_parse_size, "a size, such as 500M"
#define DURATION sets_parse_duration, "a duration, such as 30 or 5m"
#define KEY(name) #name, offsetof(struct sets_settings, name)

static const struct key {
	const char *name;
	size_t offset;
	int (*parse)(const char *text, int64_t *value);
	const char *takes;
	int64_t least, standard;
} keys[] = {
	{KEY(cache_size), SIZE, 0, INT64_C(2) << 30},
	{KEY(bwlimit), SIZE, 0, 0},
	{KEY(window), SIZE, 0, 0},
	{KEY(timeout), DURATION, 1, 15 * SETS_SECOND},
	{KEY(idle_timeout), DURATION, 0, 300 * SETS_SECOND},
};

static const char *forced[SETS_COUNT(keys)];

static int64_t *field(struct sets_settings *settings, const struct key *key)
{
	return (int64_t *)((char *)settings + key->offset);
}

static int set_key(struct sets_call *call, struct sets_settings *settings, const struct key *key,
		   const char *spelt, const char *value)
{
	if (key->parse(value, field(settings, key)) || *field(settings, key) < key->least)
		return sets_fail(call, EINVAL, "%s takes %s, not '%s'", spelt, key->takes, value);
	return 0;
}

/* In any letter case, and with - for _. */
static const struct key *find_key(struct sets_call *call, const char *name)
{
	for (const struct key *key = keys; key < keys + SETS_COUNT(keys); key++) {
		size_t i = 0;

		while (name[i] &&
		       key->name[i] == (name[i] == '-' ? '_' : tolower((unsigned char)name[i])))
			i++;
		if (!name[i] && !key->name[i])
			return key;
	}
	sets_fail(call, EINVAL, "unknown key '%s'", name);
	return NULL;
}

struct reading {
	struct sets_call *call;
	struct sets_settings *settings;
	FILE *file;
	int line, failed_line;
};

/* Without its indent, which inih would take to continue the line before. */
static char *read_line(char *line, int size, void *arg)
{
	struct reading *reading = arg;

	if (!fgets(line, size, reading->file))
		return NULL;
	reading->line++;
	size_t indent = strspn(line, " \t");
	return memmove(line, line + indent, strlen(line + indent) + 1);
}

static int take_line(void *arg, const char *section, const char *name, const char *value)
{
	struct reading *reading = arg;
	const struct key *key = NULL;

	if (reading->failed_line)
		return 1;
	if (*section)
		sets_fail(reading->call, EINVAL, "unknown section [%s]", section);
	else
		key = find_key(reading->call, name);
	if (key && !set_key(reading->call, reading->settings, key, name, value))
		return 1;
	reading->failed_line = reading->line;
	return 0;
}

static int read_file(struct sets_call *call, struct sets_settings *settings)
{
	struct reading reading = {.call = call, .settings = settings};
	char path[PATH_MAX];

	if (sets_dir_path(call->env, SETS_DIR_CONFIG, "config", path, sizeof(path)))
		return sets_fail_errno(call, errno);
	reading.file = fopen(path, "re");
	if (!reading.file && (errno == ENOENT || errno == ENOTDIR))
		return 0;
	if (!reading.file)
		return sets_fail(call, EINVAL, "%s: %s", path, strerror(errno));
	int line = ini_parse_stream(read_line, &reading, take_line, &reading);
	int error = ferror(reading.file) ? errno : 0;
	fclose(reading.file);
	if (error)
		return sets_fail(call, EINVAL, "%s: %s", path, strerror(error));
	if (!line)
		return 0;
	return sets_fail(call, EINVAL, "%s:%d: %s", path, line,
			 line == reading.failed_line ? call->cause
						     : "expected KEY = VALUE, in UTF-8 text");
}

int sets_settings_load(struct sets_call *call, struct sets_settings *settings)
{
	for (size_t i = 0; i < SETS_COUNT(keys); i++)
		*field(settings, &keys[i]) = keys[i].standard;
	if (read_file(call, settings))
		return -1;
	for (size_t i = 0; i < SETS_COUNT(keys); i++) {
		char variable[64] = "SETS_";

		for (size_t at = 0; keys[i].name[at]; at++)
			variable[strlen("SETS_") + at] = (char)toupper(keys[i].name[at]);
		const char *value = forced[i] ? forced[i] : sets_call_getenv(call, variable);
		if (value && set_key(call, settings, &keys[i], variable, value))
			return -1;
	}
	return 0;
}

int sets_settings_force(struct sets_call *call, const char *name, const char *value)
{
	const struct key *key = find_key(call, name);
	struct sets_settings checked;

	if (!key || set_key(call, &checked, key, name, value))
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
