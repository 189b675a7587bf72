/* The directories above the hosts, which hold nothing that can be listed but the schemes. */
#include "config.h"

#include "layer/walk.h"

#include <errno.h>
#include <limits.h>

static int top_stat(struct sets_store *store, struct sets_call *call, const char *path,
		    unsigned flags, struct sets_stat *st)
{
	(void)store;
	(void)call;
	(void)path;
	(void)flags;
	sets_stat_init(st, S_IFDIR);
	return 0;
}

static int top_list(struct sets_store *store, struct sets_call *call, const char *path,
		    const char *prefix, unsigned flags, sets_entry_fn *each, void *arg)
{
	struct sets_stat st;

	(void)prefix;
	top_stat(store, call, path, flags, &st);
	for (const struct sets_scheme *scheme = sets_schemes; !*path && scheme->name; scheme++)
		if (each(call, scheme->name, &st, arg))
			return -1;
	return 0;
}

static int top_open(struct sets_store *store, struct sets_call *call, const char *path,
		    unsigned flags, struct sets_file **file)
{
	(void)store;
	(void)path;
	(void)flags;
	(void)file;
	return sets_fail_errno(call, EISDIR);
}

struct sets_store *sets_store_top(void)
{
	static const struct sets_store_ops ops = {
		.stat = top_stat, .list = top_list, .open = top_open};
	static char id[] = "top";
	static struct sets_store store = {.ops = &ops, .references = UINT_MAX / 2, .id = id};

	return &store;
}
