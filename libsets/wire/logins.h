/*
 * The logins of the sets in a program's arguments. The members' paths, which programs print and ps
 * shows, do not hold them. The environment does: a line for each server, /sets/SCHEME/LOGIN@HOST.
 */
#ifndef SETS_WIRE_LOGINS_H
#define SETS_WIRE_LOGINS_H

#include "name/name.h"

#include <limits.h>

#define SETS_LOGINS_VARIABLE "SETS_LOGINS"

struct sets_login {
	char line[PATH_MAX];
	struct sets_name name; /* of the line */
};

/* Find the line for a name's server. The list may be NULL. */
bool sets_login_find(const char *list, const struct sets_name *name, struct sets_login *login);

#endif
