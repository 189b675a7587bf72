/* The operations of a .Compress view, on the files that its names stand for. */
#include "config.h"

#include "layer/compress/view.h"

#include "base/map.h"
#include "layer/layer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define BACKUP_MEMORY (60 * SETS_SECOND)

static int find_existing(struct sets_store *store, struct sets_call *call, const char *path,
			 unsigned flags, struct sets_found *found)
{
	if (sets_view_find((struct sets_view *)store, call, path, flags, found))
		return -1;
	return found->exists ? 0 : sets_fail_errno(call, ENOENT);
}

static int no_place(struct sets_call *call, const struct sets_found *found)
{
	const char *slash = strrchr(found->path, '/');

	return sets_fail(call, EEXIST, "the stored name %s is another file's",
			 slash ? slash + 1 : found->path);
}

/* For a new directory or symbolic link. */
static int find_free(struct sets_store *store, struct sets_call *call, const char *path,
		     struct sets_found *found)
{
	if (sets_view_find((struct sets_view *)store, call, path, SETS_STAT_TYPE, found))
		return -1;
	if (found->exists)
		return sets_fail_errno(call, EEXIST);
	return sets_found_as(found, NULL, false) ? 0 : no_place(call, found);
}

static struct sets_form form_of(const struct sets_view *view, struct sets_call *call,
				const struct sets_found *found)
{
	struct sets_form form = {found->stored.codec, view->shape};

	sets_stored_shape(&found->stored, call, &form.shape);
	return form;
}

static void note_backup(struct sets_view *view, const char *path, struct sets_form form)
{
	uint64_t name = sets_hash(path, strlen(path));
	size_t slot = name % SETS_COUNT(view->backed_up);

	pthread_mutex_lock(&view->lock);
	view->backed_up[slot].name = name;
	view->backed_up[slot].until = sets_now() + BACKUP_MEMORY;
	view->backed_up[slot].form = form;
	pthread_mutex_unlock(&view->lock);
}

static struct sets_form new_form(struct sets_view *view, const char *path)
{
	uint64_t name = sets_hash(path, strlen(path));
	size_t slot = name % SETS_COUNT(view->backed_up);
	struct sets_form form = {&sets_codec_zstd, view->shape};

	pthread_mutex_lock(&view->lock);
	if (view->backed_up[slot].name == name && view->backed_up[slot].until > sets_now())
		form = view->backed_up[slot].form;
	pthread_mutex_unlock(&view->lock);
	return form;
}

/* Turn to a place for a new regular file: with this codec if it can be, or as zstd, or plain. */
static int choose_place(struct sets_call *call, struct sets_found *found,
			const struct sets_codec *codec)
{
	return sets_found_as(found, codec, true) || sets_found_as(found, &sets_codec_zstd, true) ||
			       sets_found_as(found, NULL, true)
		       ? 0
		       : no_place(call, found);
}

/* After a failure: whether the name had no room for a suffix, and has been turned to do without. */
static bool do_without_suffix(const struct sets_call *call, struct sets_found *found)
{
	return call->error == ENAMETOOLONG && !found->exists && found->stored.codec &&
	       sets_found_as(found, NULL, true);
}

static int view_stat(struct sets_store *store, struct sets_call *call, const char *path,
		     unsigned flags, struct sets_stat *st)
{
	struct sets_found found;

	if (find_existing(store, call, path, flags, &found))
		return -1;
	*st = found.st;
	return sets_stored_stat(&found.stored, call, flags, st);
}

static int view_readlink(struct sets_store *store, struct sets_call *call, const char *path,
			 struct sets_buf *target)
{
	struct sets_found found;

	return find_existing(store, call, path, SETS_STAT_TYPE, &found)
		       ? -1
		       : sets_store_readlink(found.stored.store, call, found.path, target);
}

static int view_open(struct sets_store *store, struct sets_call *call, const char *path,
		     unsigned flags, struct sets_file **file)
{
	struct sets_found found;

	return find_existing(store, call, path, SETS_STAT_TYPE, &found)
		       ? -1
		       : sets_stored_open(&found.stored, call, flags, file);
}

static int view_commit(struct sets_store *store, struct sets_call *call, const char *path,
		       const struct sets_change *change, struct sets_stat *st)
{
	struct sets_view *view = (struct sets_view *)store;
	struct sets_form form = {.shape = view->shape};
	struct sets_found found;
	struct sets_stat unwanted;

	if (sets_view_find(view, call, path, SETS_STAT_TYPE, &found))
		return -1;
	if (found.exists && change->exclusive)
		return sets_fail_errno(call, EEXIST);
	if (!found.exists) {
		form = new_form(view, path);
		if (choose_place(call, &found, form.codec))
			return -1;
	} else if (!change->patch || !change->base || !*change->base) {
		form = form_of(view, call, &found);
	}
	while (sets_stored_commit(&found.stored, call, form.shape, change, st ? st : &unwanted))
		if (!do_without_suffix(call, &found))
			return -1;
	return 0;
}

static int view_mkdir(struct sets_store *store, struct sets_call *call, const char *path,
		      uint32_t mode)
{
	struct sets_found found;

	return find_free(store, call, path, &found)
		       ? -1
		       : sets_store_mkdir(found.stored.store, call, found.path, mode);
}

static int view_remove(struct sets_store *store, struct sets_call *call, const char *path,
		       bool directory)
{
	struct sets_found found;

	return find_existing(store, call, path, SETS_STAT_TYPE, &found)
		       ? -1
		       : sets_store_remove(found.stored.store, call, found.path, directory);
}

/*
 * Rename by storing the content anew. The target is replaced in one step, and is on the disk before
 * the source goes, so a crash leaves at worst both.
 */
static int convert(struct sets_call *call, const struct sets_found *from,
		   const struct sets_found *to, struct sets_shape shape)
{
	struct sets_store *lower = from->stored.store;
	struct sets_stored stored = to->stored;
	struct sets_file *content;
	struct sets_stat st;
	char *beside = NULL;

	if (sets_stored_open(&from->stored, call, SETS_OPEN_SEQUENTIAL, &content))
		return -1;
	struct sets_change change = sets_change_of(content);
	change.mode = content->stat.mode;
	change.mtime = content->stat.mtime;
	change.durable = true;
	change.exclusive = !to->exists;

	/* A commit would reach the target's other names too. */
	if (to->exists && to->st.nlink > 1) {
		const char *slash = strrchr(to->path, '/');

		stored.path = beside =
			sets_format("%.*s.sets-draft-%llx", slash ? (int)(slash + 1 - to->path) : 0,
				    to->path, (unsigned long long)sets_wall());
	}
	int result = stored.path ? sets_stored_commit(&stored, call, shape, &change, &st)
				 : sets_fail_errno(call, ENOMEM);
	if (!result && beside)
		result = sets_store_rename(lower, call, beside, to->path, 0);
	sets_file_close(content);
	free(beside);
	return result ? -1 : sets_store_remove(lower, call, from->path, false);
}

static int rename_file(struct sets_view *view, struct sets_call *call,
		       const struct sets_found *from, struct sets_found *to, unsigned flags)
{
	struct sets_shape shape = view->shape, own;
	bool alike = from->stored.codec == to->stored.codec;

	if (to->exists && sets_stored_shape(&to->stored, call, &shape))
		alike = alike && sets_stored_shape(&from->stored, call, &own) &&
			own.layout == shape.layout && own.block_size == shape.block_size;
	return alike ? sets_store_rename(view->lower, call, from->path, to->path, flags)
		     : convert(call, from, to, shape);
}

/* Where only one of the two has a suffix, the new name is made before the old one goes. */
static int rename_across(struct sets_view *view, struct sets_call *call,
			 const struct sets_found *from, struct sets_found *to, unsigned flags)
{
	bool regular = S_ISREG(from->st.mode), existed = to->exists;
	char replaced[PATH_MAX];

	memcpy(replaced, to->path, sizeof(replaced));
	to->exists = false;
	if (regular ? choose_place(call, to, from->stored.codec)
		    : !sets_found_as(to, NULL, false) && no_place(call, to))
		return -1;
	to->exists = existed && !strcmp(replaced, to->path);
	while (regular ? rename_file(view, call, from, to, flags)
		       : sets_store_rename(view->lower, call, from->path, to->path, flags)) {
		if (!do_without_suffix(call, to))
			return -1;
		to->exists = existed;
	}
	return existed && !to->exists ? sets_store_remove(view->lower, call, replaced, false) : 0;
}

static int view_rename(struct sets_store *store, struct sets_call *call, const char *old_name,
		       const char *new_name, unsigned flags)
{
	struct sets_view *view = (struct sets_view *)store;
	size_t length = strlen(old_name);
	struct sets_found from, to;

	if (find_existing(store, call, old_name, 0, &from) ||
	    sets_view_find(view, call, new_name, 0, &to))
		return -1;
	if (to.exists) {
		if (flags & SETS_RENAME_NOREPLACE)
			return sets_fail_errno(call, EEXIST);
		if (!strcmp(from.path, to.path) || (from.st.ino && from.st.ino == to.st.ino))
			return 0;
		if (S_ISDIR(from.st.mode) != S_ISDIR(to.st.mode))
			return sets_fail_errno(call, S_ISDIR(to.st.mode) ? EISDIR : ENOTDIR);
	}
	if (!S_ISREG(from.st.mode))
		return rename_across(view, call, &from, &to, flags);

	if (!strncmp(new_name, old_name, length) && !strcmp(new_name + length, "~") &&
	    (!from.stored.codec || from.stored.codec->encoder))
		note_backup(view, old_name, form_of(view, call, &from));
	return to.exists && S_ISREG(to.st.mode) ? rename_file(view, call, &from, &to, flags)
						: rename_across(view, call, &from, &to, flags);
}

static int view_link(struct sets_store *store, struct sets_call *call, const char *old_name,
		     const char *new_name)
{
	struct sets_found from, to;

	if (find_existing(store, call, old_name, SETS_STAT_TYPE, &from) ||
	    sets_view_find((struct sets_view *)store, call, new_name, SETS_STAT_TYPE, &to))
		return -1;
	if (to.exists)
		return sets_fail_errno(call, EEXIST);
	if (!sets_found_as(&to, from.stored.codec, S_ISREG(from.st.mode)))
		return sets_fail(call, EPERM, "the two names cannot be stored in one format");
	return sets_store_link(from.stored.store, call, from.path, to.path);
}

static int view_symlink(struct sets_store *store, struct sets_call *call, const char *target,
			const char *path)
{
	struct sets_found found;

	return find_free(store, call, path, &found)
		       ? -1
		       : sets_store_symlink(found.stored.store, call, target, found.path);
}

static int view_set_attributes(struct sets_store *store, struct sets_call *call, const char *path,
			       const struct sets_attributes *attributes)
{
	struct sets_found found;

	return find_existing(store, call, path, SETS_STAT_TYPE, &found)
		       ? -1
		       : sets_store_set_attributes(found.stored.store, call, found.path,
						   attributes);
}

static int view_sync(struct sets_store *store, struct sets_call *call, const char *path)
{
	struct sets_found found;

	return find_existing(store, call, path, SETS_STAT_TYPE, &found)
		       ? -1
		       : sets_store_sync(found.stored.store, call, found.path);
}

static int view_may_write(struct sets_store *store, struct sets_call *call, const char *path)
{
	struct sets_found found;

	if (sets_view_find((struct sets_view *)store, call, path, SETS_STAT_TYPE, &found))
		return -1;
	const struct sets_codec *codec = found.stored.codec;
	if (codec && !codec->encoder)
		return sets_fail(call, EROFS, "%s files are read-only", codec->suffix);
	if (!found.exists && choose_place(call, &found, &sets_codec_zstd))
		return -1;
	while (sets_store_may_write(found.stored.store, call, found.path))
		if (!do_without_suffix(call, &found))
			return -1;
	return 0;
}

static void view_destroy(struct sets_store *store)
{
	struct sets_view *view = (struct sets_view *)store;

	sets_store_release(view->lower);
	free(view->root);
	free(view);
}

static struct sets_store *attach(struct sets_call *call, const struct sets_attachment *at)
{
	static const struct sets_store_ops ops = {
		.stat = view_stat,
		.list = sets_view_list,
		.readlink = view_readlink,
		.open = view_open,
		.commit = view_commit,
		.mkdir = view_mkdir,
		.remove = view_remove,
		.rename = view_rename,
		.link = view_link,
		.symlink = view_symlink,
		.set_attributes = view_set_attributes,
		.sync = view_sync,
		.may_write = view_may_write,
		.destroy = view_destroy,
	};
	struct sets_shape shape;

	if (sets_shape_parse(call, at->value, &shape))
		return NULL;
	struct sets_view *view = sets_store_new(call, sizeof(*view), &ops, strdup(at->id));
	if (!view)
		return NULL;
	view->store.remote = at->lower->remote;
	view->store.secret = at->lower->secret;
	view->lower = sets_store_hold(at->lower);
	view->shape = shape;
	pthread_mutex_init(&view->lock, NULL);
	view->root = strdup(at->path);
	if (view->root)
		return &view->store;
	sets_store_release(&view->store);
	sets_fail_errno(call, ENOMEM);
	return NULL;
}

const struct sets_layer sets_layer_compress = {.cue = SETS_CUE_COMPRESS, .attach = attach};
