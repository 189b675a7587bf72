#include "config.h"

#include "store/rules.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* How far a server's clock is taken to be behind ours, or ahead of it, at most. */
#define CLOCK_BEHIND (3 * SETS_SECOND)
#define CLOCK_AHEAD (600 * SETS_SECOND)

int sets_rule_exists(struct sets_store *store, struct sets_call *call, const char *path,
		     struct sets_stat *st)
{
	if (!sets_store_stat(store, call, path, 0, st))
		return 1;
	return call->error == ENOENT ? 0 : -1;
}

int sets_rule_commit(struct sets_store *store, struct sets_call *call, const char *path,
		     const struct sets_change *change)
{
	struct sets_stat st;
	int exists = sets_rule_exists(store, call, path, &st);

	if (exists < 0)
		return -1;
	if (exists && (change->exclusive || S_ISDIR(st.mode)))
		return sets_fail_errno(call, change->exclusive ? EEXIST : EISDIR);
	if (change->base && (!exists || !sets_version_agrees(st.version, change->base)))
		return sets_fail(call, ESTALE, "it has been changed by someone else");
	return exists;
}

static int refuse_entry(struct sets_call *call, const char *name, const struct sets_stat *st,
			void *arg)
{
	(void)name;
	(void)st;
	(void)arg;
	return sets_fail_errno(call, ENOTEMPTY);
}

/* Whether what is at path can give way to a file, or to a directory. */
static int check_kind(struct sets_store *store, struct sets_call *call, const char *path,
		      const struct sets_stat *st, bool directory)
{
	if (directory != S_ISDIR(st->mode))
		return sets_fail_errno(call, directory ? ENOTDIR : EISDIR);
	return directory ? sets_store_list(store, call, path, NULL, 0, refuse_entry, NULL) : 0;
}

int sets_rule_remove(struct sets_store *store, struct sets_call *call, const char *path,
		     bool directory)
{
	struct sets_stat st;

	if (sets_store_stat(store, call, path, directory ? SETS_STAT_DIR : 0, &st))
		return -1;
	return check_kind(store, call, path, &st, directory);
}

int sets_rule_create(struct sets_store *store, struct sets_call *call, const char *path)
{
	char *parent = sets_rule_parent(call, path);
	struct sets_stat st = {.mode = S_IFDIR};
	bool failed =
		!parent || (*parent && sets_store_stat(store, call, parent, SETS_STAT_DIR, &st));

	free(parent);
	/* A server may hide a directory and still take what is put in it. */
	if (failed)
		return call->error == EACCES ? 0 : -1;
	return S_ISREG(st.mode) ? sets_fail_errno(call, ENOTDIR) : 0;
}

int sets_rule_rename(struct sets_store *store, struct sets_call *call, const char *from,
		     const char *to, unsigned flags, struct sets_stat *moved)
{
	size_t length = strlen(from);
	struct sets_stat st;

	if (sets_store_stat(store, call, from, 0, moved))
		return -1;
	if (!strncmp(from, to, length) && to[length] == '/')
		return sets_fail_errno(call, S_ISDIR(moved->mode) ? EINVAL : ENOTDIR);
	int exists = sets_rule_exists(store, call, to, &st);
	if (exists <= 0)
		return exists ? -1 : sets_rule_create(store, call, to);
	if (flags & SETS_RENAME_NOREPLACE)
		return sets_fail_errno(call, EEXIST);
	return strcmp(from, to) && check_kind(store, call, to, &st, S_ISDIR(moved->mode)) ? -1 : 1;
}

char *sets_rule_parent(struct sets_call *call, const char *path)
{
	const char *slash = strrchr(path, '/');
	char *parent = strndup(path, slash ? (size_t)(slash - path) : 0);

	if (!parent)
		sets_fail_errno(call, ENOMEM);
	return parent;
}

int sets_rule_explain(struct sets_store *store, struct sets_call *call, const char *path)
{
	struct sets_call probe = *call;
	struct sets_stat st;

	if (call->error == EAGAIN || call->error == ETIMEDOUT)
		return -1;
	int exists = sets_rule_exists(store, &probe, path, &st);
	if (exists)
		return exists > 0 ? sets_fail_errno(call, EEXIST) : -1;
	if (sets_rule_create(store, &probe, path) &&
	    (probe.error == ENOENT || probe.error == ENOTDIR))
		sets_fail_errno(call, probe.error);
	return -1;
}

struct sets_call sets_rule_tidying(const struct sets_call *call)
{
	struct sets_call tidying = *call;

	tidying.stop = NULL;
	tidying.peer = NULL;
	/* A server that has gone silent must not double the wait. */
	tidying.deadline = call->error == ETIMEDOUT ? sets_now() + SETS_SECOND : 0;
	return tidying;
}

void sets_rule_version(struct sets_stat *st)
{
	const char mark[] = {SETS_UNSETTLED, '\0'};
	int64_t now = sets_wall();
	bool fresh = st->mtime > now - CLOCK_BEHIND && st->mtime < now + CLOCK_AHEAD;

	*st->version = '\0';
	if (st->mtime != SETS_NO_TIME)
		snprintf(st->version, sizeof(st->version), "%s%" PRId64 " T%" PRId64,
			 fresh ? mark : "", st->size, st->mtime / SETS_SECOND);
}
