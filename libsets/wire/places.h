/*
 * Where an instance keeps its files, and where the product is installed. As safe as wire/wire.h.
 * Each function writes a path into out, or returns -1 and sets errno.
 */
#ifndef SETS_WIRE_PLACES_H
#define SETS_WIRE_PLACES_H

#include <stddef.h>

enum sets_dir {
	SETS_DIR_CONFIG, /* $SETS_HOME,       or $XDG_CONFIG_HOME/sets */
	SETS_DIR_DATA,	 /* $SETS_HOME/data,  or $XDG_DATA_HOME/sets: keys and pins */
	SETS_DIR_STATE,	 /* $SETS_HOME/state, or $XDG_STATE_HOME/sets: unsent writes, the log */
	SETS_DIR_CACHE,	 /* $SETS_HOME/cache, or $XDG_CACHE_HOME/sets */
	SETS_DIR_RUN,	 /* $SETS_HOME/run,   or $XDG_RUNTIME_DIR/sets, or /tmp/sets-UID */
};

/*
 * The path of `file` in a directory, or of the directory if file is "". env NULL means this
 * process's. Nothing is created.
 */
int sets_dir_path(char *const *env, enum sets_dir dir, const char *file, char *out, size_t size);

/* The value in env, or NULL if it is unset or empty. */
const char *sets_env_get(char *const *env, const char *name);

/*
 * An installed file: "bin/setsd" or "lib/libsets.so". It is looked for beside the running code
 * first, so that an installation can be moved, and then where it was configured.
 */
int sets_installed_path(const char *file, char *out, size_t size);

#endif
