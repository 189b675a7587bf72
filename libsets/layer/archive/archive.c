/* The archive layer: an archive, or a compressed file, as a read-only directory. */
#include "config.h"

#include "layer/layer.h"

#include "codec/archive.h"
#include "codec/decoded.h"
#include "codec/slice.h"
#include "name/suffix.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct layer {
	struct sets_store store;
	struct sets_store *lower;
	char *path;
	struct sets_file *raw;
	uint64_t version; /* a hash of raw's */
	unsigned depth;

	struct sets_archive *archive;
	/* Or else the file is only compressed, and holds one file of this name. */
	const struct sets_codec *codec;
	char *name;
};

/* What every entry has from the file around it. */
static void stat_init(const struct layer *self, uint32_t type, uint32_t number,
		      struct sets_stat *st)
{
	const struct sets_stat *outer = &self->raw->stat;

	sets_stat_init(st, type);
	st->ino = number;
	st->mtime = outer->mtime;
	st->cached = outer->cached;
	if (*outer->version)
		snprintf(st->version, sizeof(st->version), "%" PRIx64 "-%" PRIx32, self->version,
			 number);
}

static void stat_inode(const struct layer *self, const struct sets_inode *inode,
		       struct sets_stat *st)
{
	const struct sets_member *member = &inode->member;

	stat_init(self, member->mode & S_IFMT, inode->number, st);
	st->mode = member->mode;
	st->nlink = inode->links;
	st->uid = member->uid;
	st->gid = member->gid;
	st->size = S_ISREG(member->mode) || S_ISLNK(member->mode) ? member->size : 0;
	if (member->mtime != SETS_NO_TIME)
		st->mtime = member->mtime;
}

static void stat_node(const struct layer *self, const struct sets_node *node, struct sets_stat *st)
{
	if (node->inode && (S_ISDIR(node->inode->member.mode) || !sets_node_is_directory(node)))
		stat_inode(self, node->inode, st);
	else
		stat_init(self, S_IFDIR, node->number, st);
}

/* A name that a damaged archive lacks may be in the part that was lost, so that is no ENOENT. */
static const struct sets_node *find(struct layer *self, struct sets_call *call, const char *path,
				    const struct sets_call **damage)
{
	const struct sets_catalog *catalog = sets_archive_catalog(self->archive, call, damage);
	const struct sets_node *node = catalog ? sets_map_get(&catalog->nodes, path) : NULL;
	char parent[SETS_MEMBER_PATH_MAX];

	if (node || !catalog)
		return node;
	snprintf(parent, sizeof(parent), "%s", path);
	for (char *slash; !node && (slash = strrchr(parent, '/'));) {
		*slash = '\0';
		node = sets_map_get(&catalog->nodes, parent);
	}
	if (node && !sets_node_is_directory(node))
		sets_fail_errno(call, ENOTDIR);
	else if (*damage)
		sets_fail_as(call, *damage);
	else
		sets_fail_errno(call, ENOENT);
	return NULL;
}

/* Takes the file, and closes it. */
static int measure(struct sets_file *file, struct sets_call *call, struct sets_stat *st)
{
	st->size = file ? sets_decoded_size(file, call) : -1;
	sets_file_close(file);
	return st->size < 0 ? -1 : 0;
}

static int archive_stat(struct sets_store *store, struct sets_call *call, const char *path,
			unsigned flags, struct sets_stat *st)
{
	struct layer *self = (struct layer *)store;
	const struct sets_call *damage;

	/* The root is known without the pass that a compressed tar's members take. */
	if (!*path) {
		stat_init(self, S_IFDIR, 1, st);
		return 0;
	}

	const struct sets_node *node = find(self, call, path, &damage);
	if (!node)
		return -1;
	stat_node(self, node, st);
	if (st->size != SETS_NO_SIZE || !(flags & SETS_STAT_EXACT))
		return 0;
	return measure(sets_archive_read(self->archive, call, &node->inode->member), call, st);
}

static int archive_list(struct sets_store *store, struct sets_call *call, const char *path,
			const char *prefix, unsigned flags, sets_entry_fn *each, void *arg)
{
	struct layer *self = (struct layer *)store;
	const struct sets_call *damage;
	const struct sets_node *node = find(self, call, path, &damage), *child;
	struct sets_stat st;

	(void)prefix;
	(void)flags;
	if (!node)
		return -1;
	if (!sets_node_is_directory(node))
		return sets_fail_errno(call, S_ISLNK(node->inode->member.mode) ? ELOOP : ENOTDIR);
	STAILQ_FOREACH (child, &node->children, sibling) {
		stat_node(self, child, &st);
		if (each(call, child->name, &st, arg))
			return -1;
	}
	return damage ? sets_fail_as(call, damage) : 0;
}

static int archive_readlink(struct sets_store *store, struct sets_call *call, const char *path,
			    struct sets_buf *target)
{
	struct layer *self = (struct layer *)store;
	const struct sets_call *damage;
	const struct sets_node *node = find(self, call, path, &damage);

	if (!node)
		return -1;
	if (sets_node_is_directory(node) || !S_ISLNK(node->inode->member.mode))
		return sets_fail_errno(call, EINVAL);
	if (node->inode->target) {
		sets_buf_puts(target, node->inode->target);
		return 0;
	}

	struct sets_file *file = sets_archive_read(self->archive, call, &node->inode->member);
	int result = file ? sets_file_slurp(file, call, SETS_MEMBER_PATH_MAX - 1, target) : -1;
	sets_file_close(file);
	return result;
}

/* Hand out a file that keeps the store alive. Takes content, which is NULL after a failure. */
static int hand_out(struct layer *self, struct sets_call *call, struct sets_file *content,
		    const struct sets_stat *st, struct sets_file **file)
{
	struct sets_slice whole = {
		.file = content, .takes = true, .keeps = &self->store, .length = SETS_NO_SIZE};

	*file = sets_slice_open(call, &whole);
	if (!*file)
		return -1;
	(*file)->stat = *st;
	(*file)->stat.size = content->stat.size;
	return 0;
}

static int archive_open(struct sets_store *store, struct sets_call *call, const char *path,
			unsigned flags, struct sets_file **file)
{
	struct layer *self = (struct layer *)store;
	const struct sets_call *damage;
	const struct sets_node *node = find(self, call, path, &damage);
	struct sets_stat st;

	(void)flags;
	if (!node)
		return -1;
	if (!node->inode || !S_ISREG(node->inode->member.mode))
		return sets_fail_errno(call, !node->inode || sets_node_is_directory(node) ? EISDIR
					     : S_ISLNK(node->inode->member.mode)	  ? ELOOP
											  : ENXIO);
	stat_inode(self, node->inode, &st);
	return hand_out(self, call, sets_archive_read(self->archive, call, &node->inode->member),
			&st, file);
}

static struct sets_file *decode(struct layer *self, struct sets_call *call)
{
	struct sets_file *raw = sets_file_lend(call, self->raw);

	return raw ? sets_decoded_open(call, self->codec, raw, self->lower, self->path) : NULL;
}

static int find_single(const struct layer *self, struct sets_call *call, const char *path,
		       struct sets_stat *st)
{
	const struct sets_stat *outer = &self->raw->stat;
	size_t length = strlen(self->name);

	if (!*path) {
		stat_init(self, S_IFDIR, 1, st);
		return 0;
	}
	if (strncmp(path, self->name, length) || (path[length] && path[length] != '/'))
		return sets_fail_errno(call, ENOENT);
	if (path[length])
		return sets_fail_errno(call, ENOTDIR);
	stat_init(self, S_IFREG, 2, st);
	st->mode = outer->mode;
	st->uid = outer->uid;
	st->gid = outer->gid;
	return 0;
}

static int single_stat(struct sets_store *store, struct sets_call *call, const char *path,
		       unsigned flags, struct sets_stat *st)
{
	struct layer *self = (struct layer *)store;

	if (find_single(self, call, path, st))
		return -1;
	if (*path)
		st->size = sets_decoded_known_size(call, self->lower, self->path,
						   self->raw->stat.version);
	if (st->size != SETS_NO_SIZE || !(flags & SETS_STAT_EXACT))
		return 0;
	return measure(decode(self, call), call, st);
}

static int single_list(struct sets_store *store, struct sets_call *call, const char *path,
		       const char *prefix, unsigned flags, sets_entry_fn *each, void *arg)
{
	struct layer *self = (struct layer *)store;
	struct sets_stat st;

	(void)prefix;
	if (*path)
		return find_single(self, call, path, &st) ? -1 : sets_fail_errno(call, ENOTDIR);
	if (single_stat(store, call, self->name, flags & SETS_LIST_DETAILS ? SETS_STAT_EXACT : 0,
			&st))
		st.size = SETS_NO_SIZE; /* it is there all the same, and reading it says what is
					   wrong */
	st.partial = st.size == SETS_NO_SIZE;
	return each(call, self->name, &st, arg);
}

static int single_open(struct sets_store *store, struct sets_call *call, const char *path,
		       unsigned flags, struct sets_file **file)
{
	struct layer *self = (struct layer *)store;
	struct sets_stat st;

	(void)flags;
	if (find_single(self, call, path, &st))
		return -1;
	return *path ? hand_out(self, call, decode(self, call), &st, file)
		     : sets_fail_errno(call, EISDIR);
}

static void destroy(struct sets_store *store)
{
	struct layer *self = (struct layer *)store;

	sets_archive_close(self->archive);
	sets_file_close(self->raw);
	sets_store_release(self->lower);
	free(self->name);
	free(self->path);
	free(self);
}

static const struct sets_store_ops archive_ops = {.stat = archive_stat,
						  .list = archive_list,
						  .readlink = archive_readlink,
						  .open = archive_open,
						  .destroy = destroy};
static const struct sets_store_ops single_ops = {
	.stat = single_stat, .list = single_list, .open = single_open, .destroy = destroy};

static bool ends_with(struct sets_span name, const char *suffix)
{
	size_t length = strlen(suffix);

	return name.length > length && !strncasecmp(name.at + name.length - length, suffix, length);
}

/* The outer file's name without its suffix. A web file's path may end in its query. */
static int name_single(struct layer *self, struct sets_call *call)
{
	struct sets_span rest = {self->path, strlen(self->path)}, name = {"", 0}, part;
	struct sets_buf clean = {0};

	while (sets_path_next(&rest, &part))
		if (!name.length || sets_cue_find(part, NULL) != SETS_CUE_QUERY)
			name = part;
	for (const struct sets_codec *const *codec = sets_codecs; *codec; codec++) {
		if (ends_with(name, (*codec)->suffix)) {
			name.length -= strlen((*codec)->suffix);
			break;
		}
	}

	char *stem = strndup(name.at, name.length);
	int result =
		stem ? sets_member_path(call, stem, false, &clean) : sets_fail_errno(call, ENOMEM);
	self->name = sets_buf_take(&clean);
	free(stem);
	return result;
}

static int recognise(struct layer *self, struct sets_call *call)
{
	if (sets_store_open(self->lower, call, self->path, 0, &self->raw))
		return -1;
	self->version = sets_hash(self->raw->stat.version, strlen(self->raw->stat.version));

	struct sets_identity identity =
		sets_identity_of(self->lower, self->path, self->raw->stat.version);
	unsigned depth = self->depth;
	self->archive = sets_archive_open(call, self->raw, &identity, &depth);
	free(identity.key);
	if (self->archive) {
		self->depth = depth;
		return 0;
	}
	if (call->error != ENOTDIR || sets_codec_of_file(self->raw, call, &self->codec))
		return -1;
	if (!self->codec)
		return sets_fail_errno(call, ENOTDIR);
	self->store.ops = &single_ops;
	return sets_nest(call, &self->depth) ? -1 : name_single(self, call);
}

static struct sets_store *attach(struct sets_call *call, const struct sets_attachment *at)
{
	struct layer *self = sets_store_new(call, sizeof(*self), &archive_ops, strdup(at->id));

	if (!self)
		return NULL;
	self->store.remote = at->lower->remote;
	self->store.secret = at->lower->secret;
	self->lower = sets_store_hold(at->lower);
	self->path = strdup(at->path);
	if (at->lower->ops->destroy == destroy)
		self->depth = ((struct layer *)at->lower)->depth;
	if (!self->path)
		sets_fail_errno(call, ENOMEM);
	else if (!recognise(self, call))
		return &self->store;
	sets_store_release(&self->store);
	return NULL;
}

const struct sets_layer sets_layer_archive = {
	.cue = SETS_CUE_NONE, .suggests = sets_name_suggests_archive, .attach = attach};
