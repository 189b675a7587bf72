/* Programs, and what is passed to them. `sets run` uses this too. Nothing here allocates. */
#ifndef SETS_SHIM_PROGRAM_H
#define SETS_SHIM_PROGRAM_H

#include <limits.h>
#include <stdbool.h>

#define SETS_SHIM_FILE "libsets.so"

/* The process id of a program whose arguments are to be expanded. To any other it says not to. */
#define SETS_EXPAND_VARIABLE "SETS_EXPAND"

/* Look for a program as execvp() would. Returns `name` if it has a slash, or path, or NULL. */
const char *sets_program_find(const char *name, char path[PATH_MAX]);

/* The first line of a script. */
struct sets_script {
	char line[256];
	char *interpreter, *argument; /* the latter may be NULL */
};

bool sets_script_read(int fd, struct sets_script *script);

/* Why a preload does not reach this program, as in "it is static"; or NULL if it seems to. */
const char *sets_program_bypass(int at, const char *path);

#endif
