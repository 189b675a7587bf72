/* What start.c, exec.c and spawn.c share. */
#ifndef SETS_SHIM_EXEC_H
#define SETS_SHIM_EXEC_H

#include "shim/held.h"
#include "shim/program.h"

/* The kinds of descriptor that a program may have inherited, as the number sets_holding. */
#define HOLDING_VARIABLE "SETS_HOLDING"

/* Whether start.c would expand this argument. */
bool sets_looks_like_a_set(const char *argument);

/* The environment for a new program: the given one, with what its shim must know. */
struct sets_legacy {
	char *const *env;
	size_t count; /* of the given one, if there is something to add */
	char *added[2];
	char holding[sizeof(HOLDING_VARIABLE) + 24];
};

/* The number of pointers that sets_legacy_env() needs room for. */
size_t sets_legacy_start(struct sets_legacy *legacy, char *const *argv, char *const *env);
char *const *sets_legacy_env(struct sets_legacy *legacy, char **room);

/* Whether it takes more than libc's own search of PATH to run this name. */
bool sets_search_matters(const char *name);

#endif
