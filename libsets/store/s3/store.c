/*
 * An S3 bucket as a store. A directory is the keys that start with its path and a slash; an empty
 * one is kept by a marker, which is a key that ends with that slash.
 */
#include "config.h"

#include "store/s3/bucket.h"

#include "base/task.h"
#include "store/rules.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define MOVES_AT_ONCE 32

static struct sets_bucket *bucket_of(struct sets_store *store)
{
	return (struct sets_bucket *)store;
}

static int is_directory(struct sets_store *store, struct sets_call *call, const char *path)
{
	return sets_s3_list(bucket_of(store), call, path, "", SETS_S3_FIRST, NULL, NULL);
}

/*
 * After a request for an object failed, whether the path is a directory. A reply to HEAD has no
 * body, so the listing may also have the better account of the failure.
 */
static bool proves_directory(struct sets_store *store, struct sets_call *call, const char *path)
{
	struct sets_call probe = *call;

	if (call->error != ENOENT && call->error != EACCES && call->error != EINVAL)
		return false;
	int found = is_directory(store, &probe, path);
	if (found < 0 && probe.error != EACCES)
		sets_fail_as(call, &probe);
	return found > 0;
}

static int s3_stat(struct sets_store *store, struct sets_call *call, const char *path,
		   unsigned flags, struct sets_stat *st)
{
	const char *slash = strrchr(path, '/');
	/* Ask the likelier question first. */
	bool hinted = !*path || (flags & SETS_STAT_DIR) ||
		      ((flags & SETS_STAT_TYPE) && !strchr(slash ? slash : path, '.'));
	int found = hinted ? is_directory(store, call, path) : 0;

	/* A policy may hide a bucket's top and still serve what is in it. */
	if (found < 0 && call->error != EACCES)
		return -1;
	if (*path && found <= 0) {
		if (!sets_s3_head(bucket_of(store), call, path, st))
			return 0;
		if (hinted || !proves_directory(store, call, path))
			return -1;
	}
	sets_stat_init(st, S_IFDIR);
	return 0;
}

struct lister {
	sets_entry_fn *each;
	void *arg;
};

static int pass_named(struct sets_call *call, const char *name, const struct sets_stat *st,
		      void *arg)
{
	const struct lister *lister = arg;

	/* Besides the marker, a key with two slashes in a row gives an empty name. */
	return *name || S_ISDIR(st->mode) ? lister->each(call, name, st, lister->arg) : 0;
}

static int s3_list(struct sets_store *store, struct sets_call *call, const char *path,
		   const char *prefix, unsigned flags, sets_entry_fn *each, void *arg)
{
	struct sets_stat st;
	int found = sets_s3_list(bucket_of(store), call, path, prefix, SETS_S3_CHILDREN, pass_named,
				 &(struct lister){each, arg});

	(void)flags;
	if (found < 0 && call->error == EACCES)
		return sets_fail(call, EACCES, "cannot be listed: %s", call->cause);
	if (found || !*path)
		return found < 0 ? -1 : 0;
	if (*prefix ? s3_stat(store, call, path, SETS_STAT_DIR, &st)
		    : sets_s3_head(bucket_of(store), call, path, &st))
		return -1;
	return S_ISDIR(st.mode) ? 0 : sets_fail_errno(call, ENOTDIR);
}

/* An object's tag comes from its content, so its version is never unsettled. */
struct settling {
	struct sets_get get;
	struct sets_get *outer;
};

static int settle_answer(struct sets_get *get, struct sets_call *call,
			 const struct sets_answer *answer)
{
	struct sets_get *outer = ((struct settling *)get)->outer;
	const char *version = sets_version_plain(answer->stat.version);
	struct sets_answer settled = *answer;

	memcpy(settled.stat.version, version, strlen(version) + 1);
	return outer->answered(outer, call, &settled);
}

static int pass_data(struct sets_get *get, struct sets_call *call, const void *bytes, size_t length)
{
	struct sets_get *outer = ((struct settling *)get)->outer;

	return outer->data(outer, call, bytes, length);
}

static int s3_get(struct sets_store *store, struct sets_call *call, const char *path,
		  struct sets_get *get)
{
	struct settling settling = {*get, get};

	if (!*path)
		return sets_fail_errno(call, EISDIR);
	struct sets_transfer *reply = sets_s3_send(
		bucket_of(store), call, &(struct sets_s3_request){.key = path, .get = get});
	if (!reply)
		return proves_directory(store, call, path) ? sets_fail_errno(call, EISDIR) : -1;
	settling.get.answered = settle_answer;
	settling.get.data = pass_data;
	int result = sets_http_deliver(call, reply, &settling.get);
	sets_transfer_free(reply);
	return result;
}

/* PUT nothing at, or DELETE, the key made of a path and a suffix. */
static int change_key(struct sets_store *store, struct sets_call *call, const char *method,
		      const char *path, const char *suffix)
{
	char *key = sets_format("%s%s", path, suffix);
	int result = key ? sets_s3_run(bucket_of(store), call,
				       &(struct sets_s3_request){
					       .method = method, .key = key, .insistent = true})
			 : sets_fail_errno(call, ENOMEM);

	free(key);
	return result;
}

/* A directory outlives its last entry. */
static void keep_parent(struct sets_store *store, const struct sets_call *call, const char *path)
{
	struct sets_call tidying = sets_rule_tidying(call);
	char *parent = sets_rule_parent(&tidying, path);

	if (parent && *parent && !is_directory(store, &tidying, parent))
		change_key(store, &tidying, "PUT", parent, "/");
	free(parent);
}

static int s3_mkdir(struct sets_store *store, struct sets_call *call, const char *path,
		    uint32_t mode)
{
	struct sets_stat st;
	int exists = sets_rule_exists(store, call, path, &st);

	(void)mode;
	if (exists)
		return exists < 0 ? -1 : sets_fail_errno(call, EEXIST);
	return sets_rule_create(store, call, path) ? -1 : change_key(store, call, "PUT", path, "/");
}

static int s3_remove(struct sets_store *store, struct sets_call *call, const char *path,
		     bool directory)
{
	if (sets_rule_remove(store, call, path, directory) ||
	    change_key(store, call, "DELETE", path, directory ? "/" : ""))
		return -1;
	keep_parent(store, call, path);
	return 0;
}

/* Renaming: everything is copied before anything is deleted. */

struct moved {
	char *suffix; /* its key, after the path */
	int64_t size;
};

struct move {
	struct sets_store *store;
	const char *from, *to;
	struct sets_buf keys; /* of struct moved */
};

static int note_key(struct sets_call *call, const char *name, const struct sets_stat *st, void *arg)
{
	struct move *move = arg;
	struct moved moved = {name ? sets_format("/%s", name) : strdup(""), st->size};

	if (moved.suffix)
		sets_buf_add(&move->keys, &moved, sizeof(moved));
	if (moved.suffix && !move->keys.failed)
		return 0;
	free(moved.suffix);
	return sets_fail_errno(call, ENOMEM);
}

static struct moved *moved_at(const struct move *move, size_t index)
{
	return (struct moved *)move->keys.data + index;
}

static int copy_key(struct sets_call *call, size_t index, void *arg)
{
	const struct move *move = arg;
	const struct moved *moved = moved_at(move, index);

	if (!moved->size && *moved->suffix && moved->suffix[strlen(moved->suffix) - 1] == '/')
		return change_key(move->store, call, "PUT", move->to, moved->suffix);
	char *from = sets_format("%s%s", move->from, moved->suffix);
	char *to = sets_format("%s%s", move->to, moved->suffix);
	int result = from && to ? sets_s3_copy(bucket_of(move->store), call, from, to, moved->size)
				: sets_fail_errno(call, ENOMEM);
	free(from);
	free(to);
	return result;
}

static int delete_key(struct sets_call *call, size_t index, void *arg)
{
	const struct move *move = arg;

	return change_key(move->store, call, "DELETE", move->from, moved_at(move, index)->suffix);
}

static int s3_rename(struct sets_store *store, struct sets_call *call, const char *from,
		     const char *to, unsigned flags)
{
	struct move move = {.store = store, .from = from, .to = to};
	struct sets_stat st;

	if (sets_rule_rename(store, call, from, to, flags, &st) < 0)
		return -1;
	if (!strcmp(from, to))
		return 0;
	bool failed = (S_ISDIR(st.mode) ? sets_s3_list(bucket_of(store), call, from, "",
						       SETS_S3_ALL, note_key, &move)
					: note_key(call, NULL, &st, &move)) < 0;
	size_t count = move.keys.length / sizeof(struct moved);
	if (!failed && (sets_task_each(call, count, MOVES_AT_ONCE, copy_key, &move) ||
			sets_task_each(call, count, MOVES_AT_ONCE, delete_key, &move)))
		failed = sets_fail(call, call->error == EAGAIN ? EBUSY : call->error, "%s",
				   call->cause);
	for (size_t i = 0; i < count; i++)
		free(moved_at(&move, i)->suffix);
	sets_buf_free(&move.keys);
	if (!failed)
		keep_parent(store, call, from);
	return failed ? -1 : 0;
}

static void s3_destroy(struct sets_store *store)
{
	sets_s3_account_free(&bucket_of(store)->account);
	free(store);
}

static struct sets_store *s3_open(struct sets_call *call, const struct sets_address *address,
				  char *id)
{
	static const struct sets_store_ops ops = {
		.stat = s3_stat,
		.list = s3_list,
		.get = s3_get,
		.commit = sets_s3_commit,
		.mkdir = s3_mkdir,
		.remove = s3_remove,
		.rename = s3_rename,
		.destroy = s3_destroy,
	};
	struct sets_bucket *self = sets_store_new(call, sizeof(*self), &ops, id);

	if (!self)
		return NULL;
	if (*address->user || strpbrk(address->host, ":%?# ") || *address->host == '.') {
		sets_store_release(&self->store);
		sets_fail(call, EINVAL,
			  "an s3 address starts with a bucket's name alone; the server goes in "
			  "AWS_ENDPOINT_URL, and credentials in the other AWS_ variables");
		return NULL;
	}
	self->name = address->host;
	pthread_mutex_init(&self->lock, NULL);
	pthread_cond_init(&self->loaded, NULL);
	return &self->store;
}

const struct sets_remote sets_remote_s3 = {.scheme = "s3",
					   .width = 256,
					   .lists_all = true,
					   .lists_prefix = true,
					   .identify = sets_s3_identify,
					   .open = s3_open};
