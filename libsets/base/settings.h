/* An instance's settings, as sets-config(5) describes them, and its private directories. */
#ifndef SETS_BASE_SETTINGS_H
#define SETS_BASE_SETTINGS_H

#include "base/call.h"
#include "wire/places.h"

#include <limits.h>

struct sets_settings {
	int64_t cache_size;   /* bytes */
	int64_t bwlimit;      /* bytes a second, or 0 */
	int64_t window;	      /* bytes under way from one host, or 0 to adapt */
	int64_t timeout;      /* how long a server may say nothing */
	int64_t idle_timeout; /* how long the daemon stays with nothing to do */
};

/* The defaults, overridden by the file, by the call's environment, and by sets_settings_force(). */
int sets_settings_load(struct sets_call *call, struct sets_settings *settings);

/* Fix a key for this process, as a flag does. Call it before any thread starts. */
int sets_settings_force(struct sets_call *call, const char *key, const char *value);

/* Create one of the instance's directories, and check that no other user can enter or swap it. */
int sets_private_dir(struct sets_call *call, enum sets_dir dir, char path[PATH_MAX]);

#endif
