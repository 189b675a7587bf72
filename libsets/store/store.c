/* Calling a store's operations, and what a missing one means. */
#include "config.h"

#include "store/store.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

void sets_stat_init(struct sets_stat *st, uint32_t type)
{
	*st = (struct sets_stat){.mode = type | (S_ISREG(type)	 ? 0644
						 : S_ISLNK(type) ? 0777
								 : 0755),
				 .nlink = 1,
				 .uid = SETS_NO_OWNER,
				 .gid = SETS_NO_OWNER,
				 .size = S_ISDIR(type) ? 0 : SETS_NO_SIZE,
				 .mtime = SETS_NO_TIME};
}

/* Saturates outside the years 1678 to 2262. */
static int64_t nanoseconds(struct timespec time)
{
	int64_t most = INT64_MAX / SETS_SECOND - 1;

	return (time.tv_sec > most    ? most
		: time.tv_sec < -most ? -most
				      : time.tv_sec) *
		       SETS_SECOND +
	       time.tv_nsec;
}

void sets_stat_from_system(struct sets_stat *st, const struct stat *system)
{
	*st = (struct sets_stat){.mode = system->st_mode,
				 .nlink = (uint32_t)system->st_nlink,
				 .uid = system->st_uid,
				 .gid = system->st_gid,
				 .size = system->st_size,
				 .mtime = nanoseconds(system->st_mtim),
				 .ino = system->st_ino};
	snprintf(st->version, sizeof(st->version), "%" PRIx64 "-%" PRIx64 "-%" PRIx64 "-%" PRIx64,
		 st->ino, (uint64_t)st->size, (uint64_t)st->mtime,
		 (uint64_t)nanoseconds(system->st_ctim));
}

char *sets_path_join(const char *dir, const char *name)
{
	return sets_format("%s%s%s", dir, *dir && *name ? "/" : "", name);
}

struct sets_change sets_change_of(struct sets_file *content)
{
	return (struct sets_change){.content = content, .mtime = SETS_NO_TIME};
}

int sets_store_init(struct sets_store *store, struct sets_call *call,
		    const struct sets_store_ops *ops, char *id)
{
	*store = (struct sets_store){.ops = ops, .references = 1, .id = id};
	return id ? 0 : sets_fail_errno(call, ENOMEM);
}

void *sets_store_new(struct sets_call *call, size_t size, const struct sets_store_ops *ops,
		     char *id)
{
	struct sets_store *store = calloc(1, size);

	if (store && !sets_store_init(store, call, ops, id))
		return store;
	sets_fail_errno(call, ENOMEM);
	free(store);
	free(id);
	return NULL;
}

struct sets_store *sets_store_hold(struct sets_store *store)
{
	atomic_fetch_add(&store->references, 1);
	return store;
}

void sets_store_release(struct sets_store *store)
{
	if (!store || atomic_fetch_sub(&store->references, 1) != 1)
		return;
	char *id = store->id;
	store->ops->destroy(store);
	free(id);
}

int sets_store_stat(struct sets_store *store, struct sets_call *call, const char *path,
		    unsigned flags, struct sets_stat *st)
{
	return store->ops->stat(store, call, path, flags, st);
}

int sets_store_list(struct sets_store *store, struct sets_call *call, const char *path,
		    const char *prefix, unsigned flags, sets_entry_fn *each, void *arg)
{
	return store->ops->list(store, call, path, prefix ? prefix : "", flags, each, arg);
}

int sets_store_readlink(struct sets_store *store, struct sets_call *call, const char *path,
			struct sets_buf *target)
{
	if (!store->ops->readlink)
		return sets_fail_errno(call, EINVAL);
	if (store->ops->readlink(store, call, path, target))
		return -1;
	sets_buf_add(target, "", 0);
	return target->failed ? sets_fail_errno(call, ENOMEM) : 0;
}

int sets_store_open(struct sets_store *store, struct sets_call *call, const char *path,
		    unsigned flags, struct sets_file **file)
{
	return store->ops->open(store, call, path, flags, file);
}

int sets_store_commit(struct sets_store *store, struct sets_call *call, const char *path,
		      const struct sets_change *change, struct sets_stat *st)
{
	return store->ops->commit ? store->ops->commit(store, call, path, change, st)
				  : sets_fail_errno(call, EROFS);
}

int sets_store_mkdir(struct sets_store *store, struct sets_call *call, const char *path,
		     uint32_t mode)
{
	return store->ops->mkdir ? store->ops->mkdir(store, call, path, mode)
				 : sets_fail_errno(call, EROFS);
}

int sets_store_remove(struct sets_store *store, struct sets_call *call, const char *path,
		      bool directory)
{
	return store->ops->remove ? store->ops->remove(store, call, path, directory)
				  : sets_fail_errno(call, EROFS);
}

int sets_store_rename(struct sets_store *store, struct sets_call *call, const char *from,
		      const char *to, unsigned flags)
{
	return store->ops->rename ? store->ops->rename(store, call, from, to, flags)
				  : sets_fail_errno(call, EROFS);
}

int sets_store_link(struct sets_store *store, struct sets_call *call, const char *from,
		    const char *to)
{
	return store->ops->link ? store->ops->link(store, call, from, to)
				: sets_fail_errno(call, store->ops->commit ? EPERM : EROFS);
}

int sets_store_symlink(struct sets_store *store, struct sets_call *call, const char *target,
		       const char *path)
{
	return store->ops->symlink ? store->ops->symlink(store, call, target, path)
				   : sets_fail_errno(call, store->ops->commit ? EPERM : EROFS);
}

int sets_store_set_attributes(struct sets_store *store, struct sets_call *call, const char *path,
			      const struct sets_attributes *attributes)
{
	return store->ops->set_attributes
		       ? store->ops->set_attributes(store, call, path, attributes)
		       : sets_fail_errno(call, EROFS);
}

int sets_store_sync(struct sets_store *store, struct sets_call *call, const char *path)
{
	return store->ops->sync ? store->ops->sync(store, call, path) : 0;
}

int sets_store_may_write(struct sets_store *store, struct sets_call *call, const char *path)
{
	if (store->ops->may_write)
		return store->ops->may_write(store, call, path);
	return store->ops->commit ? 0 : sets_fail_errno(call, EROFS);
}
