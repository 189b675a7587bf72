/* An instance's settings, as sets-config(5) describes them, and its private directories. */
#ifndef SETS_BASE_SETTINGS_H
#define SETS_BASE_SETTINGS_H

#include "base/buf.h"
#include "base/call.h"
#include "wire/places.h"

#include <limits.h>

#define SETS_SETTING_TEXT 256 /* with its NUL */

struct sets_settings {
	int64_t cache_size;   /* bytes */
	int64_t bwlimit;      /* bytes a second, or 0 */
	int64_t window;	      /* bytes under way from one host, or 0 to adapt */
	int64_t timeout;      /* how long a server may say nothing */
	int64_t idle_timeout; /* how long the daemon stays with nothing to do */
	char share_address[SETS_SETTING_TEXT], share_secret[SETS_SETTING_TEXT]; /* or "" */
};

/* A [group NAME] section. */
struct sets_group_settings {
	int64_t rep_level, rep_sites; /* or 0 */
	int64_t sync_level;	      /* or -1 */
	int64_t keep_removed;
	size_t count;
	struct {
		char site[SETS_SITE_MAX];
		char *address; /* an absolute path, a name under /sets, or a URL */
	} stores[SETS_GROUP_STORES_MAX];
};

/* The defaults, overridden by the file, by the call's environment, and by sets_settings_force(). */
int sets_settings_load(struct sets_call *call, struct sets_settings *settings);

/* ENOENT if the file has no such group. Free it after a success. */
int sets_settings_group(struct sets_call *call, const char *name,
			struct sets_group_settings *group);
void sets_group_settings_free(struct sets_group_settings *group);

/* Append the name of each group, with its NUL. */
int sets_settings_groups(struct sets_call *call, struct sets_buf *names);

/* Fix a key for this process, as a flag does. Call it before any thread starts. */
int sets_settings_force(struct sets_call *call, const char *key, const char *value);

/* Create one of the instance's directories, and check that no other user can enter or swap it. */
int sets_private_dir(struct sets_call *call, enum sets_dir dir, char path[PATH_MAX]);

#endif
