/* A vault as a store: the operations that only read, and the table of all. */
#include "config.h"

#include "layer/layer.h"

#include "layer/vault/change.h"
#include "layer/vault/content.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define OPEN_TRIES 8

static int enter(struct sets_visit *visit, struct sets_store *store, struct sets_call *call)
{
	return sets_vault_enter(visit, (struct sets_vault *)store, call, SETS_READER, false);
}

static int leave(struct sets_visit *visit, int result)
{
	sets_vault_leave(visit);
	return result ? -1 : 0;
}

static int describe(struct sets_visit *visit, struct sets_dentry *entry, bool type_only,
		    struct sets_stat *st)
{
	enum sets_kind kind = entry->head.node.kind;

	if (!type_only && sets_dentry_follow(visit, entry, NULL))
		return -1;
	sets_node_stat(&entry->head.node, st);
	st->partial = type_only && (kind == SETS_DIRECTORY || kind == SETS_ALIAS);
	if (!type_only)
		st->mtime = sets_dentry_mtime(visit, entry);
	return 0;
}

static int vault_stat(struct sets_store *store, struct sets_call *call, const char *path,
		      unsigned flags, struct sets_stat *st)
{
	bool type_only = flags & SETS_STAT_TYPE;
	struct sets_visit visit;
	struct sets_dentry entry;

	return leave(&visit, enter(&visit, store, call) ||
				     sets_dentry_resolve(&visit, path,
							 SETS_MUST_EXIST | SETS_READING |
								 (type_only ? SETS_TYPE_ONLY : 0),
							 &entry, NULL) ||
				     describe(&visit, &entry, type_only, st));
}

struct listing {
	sets_entry_fn *each;
	void *arg;
};

/* A damaged entry is listed, so that whatever looks closer fails on it and on nothing else. */
static int pass_entry(struct sets_visit *visit, struct sets_dentry *entry,
		      const struct sets_call *failure, void *arg)
{
	const struct listing *listing = arg;
	char name[NAME_MAX + 1];
	struct sets_stat st;

	if (!failure && !entry->exists)
		return 0;
	uint32_t type = entry->authentic ? entry->head.node.mode & S_IFMT : S_IFREG;
	memcpy(name, entry->head.name, sizeof(name));
	if (failure || describe(visit, entry, false, &st)) {
		sets_stat_init(&st, type);
		st.partial = true;
	}
	return listing->each(visit->call, name, &st, listing->arg);
}

static int resolve_dir(struct sets_visit *visit, const char *path, struct sets_dentry *dir)
{
	if (sets_dentry_resolve(visit, path, SETS_MUST_EXIST | SETS_READING, dir, NULL))
		return -1;
	if (dir->head.node.kind == SETS_DIRECTORY)
		return 0;
	return sets_fail_errno(visit->call, S_ISLNK(dir->head.node.mode) ? ELOOP : ENOTDIR);
}

static int vault_list(struct sets_store *store, struct sets_call *call, const char *path,
		      const char *prefix, unsigned flags, sets_entry_fn *each, void *arg)
{
	struct sets_visit visit;
	struct sets_dentry dir;

	(void)prefix;
	if (flags & SETS_LIST_PAGE)
		return sets_fail_errno(call, ENOTDIR);
	return leave(&visit, enter(&visit, store, call) || resolve_dir(&visit, path, &dir) ||
				     sets_dentry_list(&visit, &dir.head.node, pass_entry,
						      &(struct listing){each, arg}));
}

/* Whether the file's segments can have been removed before it was known to need them. */
static bool was_overtaken(struct sets_visit *visit, const struct sets_dentry *entry)
{
	struct sets_dentry now;

	return entry->head.node.kind == SETS_SEGMENTED &&
	       (sets_dentry_reload(visit, entry, &now, NULL) || !now.exists ||
		memcmp(now.head.node.hash, entry->head.node.hash, SETS_KEY));
}

static int open_as(struct sets_store *store, struct sets_call *call, const char *path,
		   uint32_t type, struct sets_file **file)
{
	struct sets_buf body = {0};
	struct sets_visit visit;
	struct sets_dentry entry;
	int result = enter(&visit, store, call);

	*file = NULL;
	for (int tries = 1; !result && !*file; tries++) {
		result = sets_dentry_resolve(&visit, path, SETS_MUST_EXIST | SETS_READING, &entry,
					     &body) ||
			 sets_dentry_follow(&visit, &entry, &body);
		if (result)
			break;
		uint32_t found = entry.head.node.mode & S_IFMT;
		if (found != type) {
			result = sets_fail_errno(call, type == S_IFLNK	  ? EINVAL
						       : found == S_IFDIR ? EISDIR
									  : ELOOP);
		} else if (!(*file = sets_content_open(&visit, &entry, &body))) {
			result = -1;
		} else if (tries < OPEN_TRIES && was_overtaken(&visit, &entry)) {
			sets_file_close(*file);
			*file = NULL;
		}
	}
	sets_buf_free(&body);
	return leave(&visit, result);
}

static int vault_open(struct sets_store *store, struct sets_call *call, const char *path,
		      unsigned flags, struct sets_file **file)
{
	(void)flags;
	return open_as(store, call, path, S_IFREG, file);
}

static int vault_readlink(struct sets_store *store, struct sets_call *call, const char *path,
			  struct sets_buf *target)
{
	struct sets_file *file;

	if (open_as(store, call, path, S_IFLNK, &file))
		return -1;
	int result = sets_file_slurp(file, call, PATH_MAX, target);
	sets_file_close(file);
	return result;
}

static int check_writable(struct sets_visit *visit, const char *path)
{
	const struct sets_depot *depot = &visit->vault->depot;
	struct sets_call *call = visit->call;
	char stored[SETS_STORED_MAX];
	struct sets_dentry entry;

	if (sets_depot_may_write(depot, call))
		return -1;
	if (sets_dentry_resolve(visit, path, SETS_READING, &entry, NULL) ||
	    sets_dentry_follow(visit, &entry, NULL) ||
	    sets_depot_check(depot, call, sets_dentry_stored(&entry, stored)))
		return call->error == ENOENT ? 0 : -1;
	/* Every member is the owner of every file. */
	return entry.exists && geteuid() && !(entry.head.node.mode & S_IWUSR)
		       ? sets_fail_errno(call, EACCES)
		       : 0;
}

static int vault_may_write(struct sets_store *store, struct sets_call *call, const char *path)
{
	struct sets_visit visit;

	return leave(&visit, sets_vault_enter(&visit, (struct sets_vault *)store, call, SETS_WRITER,
					      false) ||
				     check_writable(&visit, path));
}

static void vault_destroy(struct sets_store *store)
{
	struct sets_vault *vault = (struct sets_vault *)store;

	sets_view_release(vault->view);
	sets_ledger_close(vault->ledger);
	sets_depot_free(&vault->depot);
	free(vault->place);
	free(vault);
}

const struct sets_store_ops sets_vault_ops = {
	.stat = vault_stat,
	.list = vault_list,
	.readlink = vault_readlink,
	.open = vault_open,
	.commit = sets_vault_commit,
	.mkdir = sets_vault_mkdir,
	.remove = sets_vault_remove,
	.rename = sets_vault_rename,
	.link = sets_vault_link,
	.symlink = sets_vault_symlink,
	.set_attributes = sets_vault_set_attributes,
	.sync = sets_vault_sync,
	.may_write = vault_may_write,
	.destroy = vault_destroy,
};

static struct sets_store *attach(struct sets_call *call, const struct sets_attachment *at)
{
	struct sets_vault *vault =
		sets_vault_open(call, at->lower, at->path, at->name, at->id, false);

	return vault ? &vault->store : NULL;
}

const struct sets_layer sets_layer_vault = {.cue = SETS_CUE_VAULT, .attach = attach};
