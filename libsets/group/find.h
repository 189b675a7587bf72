/* The groups that the config file names. */
#ifndef SETS_GROUP_FIND_H
#define SETS_GROUP_FIND_H

#include "group/group.h"
#include "name/name.h"

/* A new reference to the group as this caller's settings and credentials make it; or NULL. */
struct sets_store *sets_group_named(struct sets_call *call, const char *name);

/* A space's origin function (layer/space.h), for groups and for servers. */
struct sets_store *sets_any_origin(struct sets_call *call, const struct sets_name *name);

/* sets_group_status() of each group that is in use. */
void sets_groups_status(struct sets_buf *text);

/* sets_group_forget() likewise. */
void sets_groups_forget(void);

#endif
