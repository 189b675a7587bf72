/*
 * Changing a vault. Each operation is a step that runs under the locks of its names, and runs again
 * if another process changed one of its heads meanwhile. Whatever a head leads to is stored before
 * the head and removed after it, so that a crash can leave only files that nothing leads to.
 */
#include "config.h"

#include "layer/vault/change.h"

#include "layer/vault/content.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

#define TRIES 100
/* The kernel keeps new data off the disk for this long, so a power cut may take it anyway. */
#define FRAGILE_FOR (30 * SETS_SECOND)

struct job {
	struct sets_visit visit;
	const char *path, *to;
	bool moves_directories, holds_nameless;
	struct sets_dentry entry, target;
	struct sets_buf body, target_body;
};

typedef int step_fn(struct job *job, const void *arg);

static int begin(struct job *job, struct sets_store *store, struct sets_call *call,
		 const char *path, const char *to)
{
	*job = (struct job){.path = path, .to = to};
	return sets_vault_enter(&job->visit, (struct sets_vault *)store, call, SETS_WRITER, false);
}

static int finish(struct job *job, int result)
{
	sets_buf_free(&job->body);
	sets_buf_free(&job->target_body);
	sets_vault_leave(&job->visit);
	return result ? -1 : 0;
}

static int run(struct job *job, step_fn *step, const void *arg)
{
	struct sets_vault *vault = job->visit.vault;
	const char *second = job->to ? job->to : job->path;
	size_t a = sets_hash(job->path, strlen(job->path)) % SETS_NAME_LOCKS;
	size_t b = sets_hash(second, strlen(second)) % SETS_NAME_LOCKS;
	int result, tries = 0;

	(job->moves_directories ? pthread_rwlock_wrlock : pthread_rwlock_rdlock)(&vault->tree);
	pthread_mutex_lock(&vault->names[MIN(a, b)]);
	if (a != b)
		pthread_mutex_lock(&vault->names[MAX(a, b)]);
	while ((result = step(job, arg)) && job->visit.raced && ++tries < TRIES) {
		job->visit.raced = false;
		job->visit.call->fresh_after = sets_wall();
	}
	if (job->holds_nameless)
		pthread_mutex_unlock(&vault->nameless);
	job->holds_nameless = false;
	if (a != b)
		pthread_mutex_unlock(&vault->names[MAX(a, b)]);
	pthread_mutex_unlock(&vault->names[MIN(a, b)]);
	pthread_rwlock_unlock(&vault->tree);
	return result;
}

static int perform(struct sets_store *store, struct sets_call *call, const char *path,
		   const char *to, step_fn *step, const void *arg)
{
	struct job job;

	return finish(&job, begin(&job, store, call, path, to) || run(&job, step, arg));
}

static int refuse(struct job *job, int error)
{
	return sets_fail_errno(job->visit.call, error);
}

/* A hard-linked file can be reached by names whose locks this job does not hold. */
static int follow(struct job *job, struct sets_dentry *entry, struct sets_buf *body)
{
	if (entry->exists && entry->head.node.kind == SETS_ALIAS && !job->holds_nameless) {
		pthread_mutex_lock(&job->visit.vault->nameless);
		job->holds_nameless = true;
	}
	return sets_dentry_follow(&job->visit, entry, body);
}

/* Whether a power cut must not take it, so that what replaces it has to be synced first. */
static bool is_precious(const struct sets_dentry *entry)
{
	return entry->exists && (entry->head.node.size || entry->head.node.kind != SETS_INLINE) &&
	       (!entry->born || sets_wall() - entry->born > FRAGILE_FOR);
}

static int sync_entry(struct sets_visit *visit, struct sets_dentry *entry,
		      const struct sets_buf *body)
{
	const struct sets_depot *depot = &visit->vault->depot;
	char stored[SETS_STORED_MAX];

	if (entry->born && sets_content_sync(visit, &entry->head.node, body, NULL))
		return -1;
	if (sets_depot_sync(depot, visit->call, sets_dentry_stored(entry, stored)))
		return -1;
	if (!entry->born)
		return 0;
	sets_stored_name(SETS_TREE_AREA, entry->head.slot.folder, NULL, stored);
	return sets_depot_sync(depot, visit->call, stored) ? -1 : sets_dentry_synced(visit, entry);
}

/* Each directory has a stored file of its own, which syncing an entry in it does not cover. */
static int sync_parents(struct sets_visit *visit, const char *path)
{
	struct sets_dentry entry;
	char name[NAME_MAX + 1];

	if (sets_dentry_root(visit, &entry))
		return -1;
	for (const char *slash; (slash = strchr(path, '/')); path = slash + 1) {
		struct sets_node dir = entry.head.node;

		*(char *)mempcpy(name, path, MIN((size_t)(slash - path), NAME_MAX)) = '\0';
		if (sets_dentry_find(visit, &dir, name, &entry, NULL))
			return -1;
		if (!entry.exists || entry.head.node.kind != SETS_DIRECTORY)
			return sets_fail_errno(visit->call, ENOENT);
		if (entry.born && sync_entry(visit, &entry, NULL))
			return -1;
	}
	return 0;
}

static int sync_step(struct job *job, const void *arg)
{
	struct sets_visit *visit = &job->visit;
	struct sets_dentry *entry = &job->entry;
	char folder[SETS_STORED_MAX];

	(void)arg;
	if (sets_dentry_resolve(visit, job->path, SETS_MUST_EXIST, entry, &job->body) ||
	    sync_parents(visit, job->path) || sync_entry(visit, entry, &job->body))
		return -1;
	if (entry->head.node.kind == SETS_ALIAS)
		return follow(job, entry, &job->body) ? -1 : sync_entry(visit, entry, &job->body);
	if (entry->head.node.kind != SETS_DIRECTORY)
		return 0;
	return sets_depot_sync(&visit->vault->depot, visit->call,
			       sets_stored_name(SETS_TREE_AREA, entry->head.node.id, NULL, folder));
}

int sets_vault_sync(struct sets_store *store, struct sets_call *call, const char *path)
{
	struct job job = {.path = path};

	return finish(&job, sets_vault_enter(&job.visit, (struct sets_vault *)store, call,
					     SETS_READER, false) ||
				    run(&job, sync_step, NULL));
}

struct commit {
	struct job job;
	const struct sets_change *change;
	struct sets_node node; /* only its content is used */
	struct sets_buf body, base;
	bool tried;
};

static int check_conditions(struct job *job, const struct sets_change *change)
{
	const struct sets_dentry *entry = &job->entry;
	struct sets_stat st = {0};

	if (entry->exists)
		sets_node_stat(&entry->head.node, &st);
	if (entry->exists && (change->exclusive || !S_ISREG(st.mode)))
		return refuse(job, change->exclusive ? EEXIST : S_ISDIR(st.mode) ? EISDIR : ELOOP);
	if (change->base && *change->base && strcmp(change->base, st.version))
		return sets_fail(job->visit.call, ESTALE, "the file was changed by another writer");
	return 0;
}

static void take_content(struct sets_node *node, const struct sets_node *from)
{
	struct sets_node kept = *node;

	*node = *from;
	node->mode = kept.mode;
	node->links = kept.links;
	node->ino = kept.ino;
}

/* In a group of stores, a writer that we cannot see may be keeping them, so they await a pruning.
 */
static void retire(struct sets_visit *visit, const struct sets_node *node,
		   const struct sets_buf *body, const struct sets_buf *except)
{
	if (!visit->vault->depot.replicated)
		sets_content_discard(visit, node, body, except);
}

static int commit_step(struct job *job, const void *arg)
{
	struct commit *self = (struct commit *)job;
	const struct sets_change *change = arg;
	struct sets_visit *visit = &job->visit;
	struct sets_dentry *entry = &job->entry;
	struct sets_node *node = &entry->head.node;

	if (sets_dentry_resolve(visit, job->path, 0, entry, &job->body) ||
	    follow(job, entry, &job->body) || check_conditions(job, change))
		return -1;
	struct sets_node old = entry->exists ? *node : (struct sets_node){0};
	bool safely = change->durable || is_precious(entry);
	bool patched = old.kind == SETS_SEGMENTED && !memcmp(old.id, self->node.id, SETS_ID);
	bool unsynced = entry->born || !entry->exists;

	if (safely && sets_content_sync(visit, &self->node, &self->body,
					patched && !entry->born ? &job->body : NULL))
		return -1;
	if (!entry->exists && sets_node_init(visit, node, S_IFREG | 0644))
		return -1;
	take_content(node, &self->node);
	node->mode = change->mode ? S_IFREG | (change->mode & 07777) : node->mode;
	node->mtime = change->mtime == SETS_NO_TIME ? sets_wall() : change->mtime;
	entry->born = safely ? 0 : entry->exists && entry->born ? entry->born : sets_wall();

	self->tried = true;
	if (sets_dentry_put(visit, entry, &self->body, NULL,
			    change->durable || (safely && old.kind == SETS_SEGMENTED)))
		return -1;
	retire(visit, &old, &job->body, patched ? &self->body : NULL);

	char folder[SETS_STORED_MAX];
	sets_stored_name(SETS_TREE_AREA, entry->head.slot.folder, NULL, folder);
	if (change->durable && unsynced &&
	    sets_depot_sync(&visit->vault->depot, visit->call, folder))
		return -1;
	return change->durable ? sync_parents(visit, job->path) : 0;
}

/* A failed write of a head may still have stored it, and on a server may yet. */
static bool may_have_committed(struct commit *self)
{
	struct sets_call quiet = *self->job.visit.call;
	struct sets_visit visit = sets_visit_with(&self->job.visit, &quiet);
	struct sets_dentry now;

	if (!self->tried)
		return false;
	return visit.vault->store.remote ||
	       sets_dentry_load(&visit, &self->job.entry.head.slot, &now, NULL) ||
	       (now.exists && !memcmp(now.head.node.hash, self->node.hash, SETS_KEY));
}

/* The segments are written with no lock held, since the content may be slow to come. */
static int commit(struct commit *self, const struct sets_change *change)
{
	struct job *job = &self->job;
	int64_t size = change->content->stat.size;
	const struct sets_buf *base = NULL;

	if (size == SETS_NO_SIZE || size > 1 << SETS_SHIFT_MIN) {
		if (sets_dentry_resolve(&job->visit, job->path, 0, &job->entry, &self->base) ||
		    sets_dentry_follow(&job->visit, &job->entry, &self->base) ||
		    check_conditions(job, change))
			return -1;
		if (change->patch && change->base && *change->base &&
		    job->entry.head.node.kind == SETS_SEGMENTED) {
			self->node = job->entry.head.node;
			base = &self->base;
		}
	}
	if (sets_content_write(&job->visit, change, base, &self->node, &self->body))
		return -1;
	if (!run(job, commit_step, change))
		return 0;
	if (self->node.kind == SETS_SEGMENTED && !may_have_committed(self))
		sets_content_discard(&job->visit, &self->node, &self->body, base);
	return -1;
}

int sets_vault_commit(struct sets_store *store, struct sets_call *call, const char *path,
		      const struct sets_change *change, struct sets_stat *st)
{
	struct commit self = {0};
	int result = begin(&self.job, store, call, path, NULL) || commit(&self, change);

	if (!result && st)
		sets_node_stat(&self.job.entry.head.node, st);
	sets_buf_free(&self.body);
	sets_buf_free(&self.base);
	return finish(&self.job, result);
}

struct creation {
	uint32_t mode;
	const char *target;
};

static int create_step(struct job *job, const void *arg)
{
	const struct creation *creation = arg;
	struct sets_visit *visit = &job->visit;
	struct sets_node *node = &job->entry.head.node;

	if (sets_dentry_resolve(visit, job->path, 0, &job->entry, NULL))
		return -1;
	if (job->entry.exists)
		return refuse(job, EEXIST);
	if (sets_node_init(visit, node, creation->mode))
		return -1;
	if (creation->target) {
		node->size = (int64_t)strlen(creation->target);
		sets_buf_truncate(&job->body, 0);
		if (sets_segment_encode(visit->call, visit->view->epochs.all, creation->target,
					(size_t)node->size, &job->body, node->hash))
			return -1;
	}
	job->entry.born = sets_wall();
	return sets_dentry_put(visit, &job->entry, &job->body, NULL, false);
}

int sets_vault_mkdir(struct sets_store *store, struct sets_call *call, const char *path,
		     uint32_t mode)
{
	return perform(store, call, path, NULL, create_step,
		       &(struct creation){S_IFDIR | (mode & 07777), NULL});
}

int sets_vault_symlink(struct sets_store *store, struct sets_call *call, const char *target,
		       const char *path)
{
	if (!*target || strlen(target) >= PATH_MAX)
		return sets_fail_errno(call, *target ? ENAMETOOLONG : ENOENT);
	return perform(store, call, path, NULL, create_step,
		       &(struct creation){S_IFLNK | 0777, target});
}

static int attributes_step(struct job *job, const void *arg)
{
	const struct sets_attributes *attributes = arg;
	struct sets_node *node = &job->entry.head.node;

	if (sets_dentry_resolve(&job->visit, job->path, SETS_MUST_EXIST, &job->entry, &job->body) ||
	    follow(job, &job->entry, &job->body))
		return -1;
	int64_t mtime = sets_dentry_mtime(&job->visit, &job->entry);
	uint32_t mode = node->mode;
	if (attributes->mode && !S_ISLNK(mode))
		node->mode = (mode & S_IFMT) | (attributes->mode & 07777);
	node->mtime = attributes->mtime == SETS_NO_TIME ? mtime : attributes->mtime;
	if (node->mode == mode && node->mtime == mtime)
		return 0;
	return sets_dentry_put(&job->visit, &job->entry, &job->body, NULL, false);
}

int sets_vault_set_attributes(struct sets_store *store, struct sets_call *call, const char *path,
			      const struct sets_attributes *attributes)
{
	return perform(store, call, path, NULL, attributes_step, attributes);
}

static int require_gone(struct sets_visit *visit, struct sets_dentry *entry,
			const struct sets_call *failure, void *arg)
{
	(void)arg;
	return failure || entry->exists ? sets_fail_errno(visit->call, ENOTEMPTY)
					: sets_dentry_drop(visit, entry);
}

/* Fail unless an entry may give way to a directory, or to something else. */
static int check_removable(struct job *job, const struct sets_dentry *entry, bool directory)
{
	if (directory != (entry->head.node.kind == SETS_DIRECTORY))
		return refuse(job, directory ? ENOTDIR : EISDIR);
	if (sets_is_zero(entry->head.slot.folder, SETS_ID))
		return refuse(job, EBUSY);
	return directory ? sets_dentry_list(&job->visit, &entry->head.node, require_gone, NULL) : 0;
}

/* Clear away what an entry that is gone led to. A failure only leaves litter. */
static void release(struct job *job, struct sets_dentry *gone, struct sets_buf *body)
{
	struct sets_visit *visit = &job->visit;
	struct sets_node *node = &gone->head.node;
	char folder[SETS_STORED_MAX];

	if (node->kind == SETS_ALIAS) {
		if (follow(job, gone, body))
			return;
		if (node->links > 1) {
			node->links--;
			sets_dentry_put(visit, gone, body, NULL, false);
			return;
		}
		if (sets_dentry_drop(visit, gone))
			return;
	}
	if (node->kind == SETS_DIRECTORY)
		sets_depot_remove(&visit->vault->depot, visit->call,
				  sets_stored_name(SETS_TREE_AREA, node->id, NULL, folder), true);
	retire(visit, node, body, NULL);
}

static int remove_step(struct job *job, const void *arg)
{
	struct sets_visit *visit = &job->visit;
	struct sets_dentry *entry = &job->entry;

	(void)arg;
	if (sets_dentry_resolve(visit, job->path, SETS_MUST_EXIST, entry, &job->body)) {
		/* What is damaged can be removed, though not what it may have led to. */
		if (visit->call->error != EIO || !entry->stored || job->moves_directories)
			return -1;
		return sets_dentry_drop(visit, entry);
	}
	if (check_removable(job, entry, job->moves_directories) || sets_dentry_drop(visit, entry))
		return -1;
	release(job, entry, &job->body);
	return 0;
}

int sets_vault_remove(struct sets_store *store, struct sets_call *call, const char *path,
		      bool directory)
{
	struct job job;
	int result = begin(&job, store, call, path, NULL);

	job.moves_directories = directory;
	return finish(&job, result || run(&job, remove_step, NULL));
}

static int resolve_both(struct job *job)
{
	return -(sets_dentry_resolve(&job->visit, job->path, SETS_MUST_EXIST, &job->entry,
				     &job->body) ||
		 sets_dentry_resolve(&job->visit, job->to, 0, &job->target, &job->target_body));
}

/*
 * Two heads with one small file are harmless. Two that share segments or entries are not, since
 * removing one would empty the other; so the old one is first told where it is going.
 */
static int move_head(struct job *job, bool safely)
{
	struct sets_dentry *from = &job->entry, *to = &job->target;
	struct sets_move move = {SETS_LEAVING, to->head.slot, 0};
	struct sets_visit *visit = &job->visit;
	bool shared = from->head.node.kind != SETS_INLINE;

	from->head.node.mtime = sets_dentry_mtime(visit, from);
	if (shared && !sets_random(&move.token, sizeof(move.token)))
		return sets_fail_crypto(visit->call);
	if (shared && sets_dentry_put(visit, from, &job->body, &move, safely))
		return -1;
	move = (struct sets_move){SETS_ARRIVED, from->head.slot, move.token};
	to->head.node = from->head.node;
	to->born = safely ? 0 : from->born ? from->born : sets_wall();
	return -(sets_dentry_put(visit, to, &job->body, shared ? &move : NULL, safely) ||
		 sets_dentry_drop(visit, from));
}

/* Returns 1 if it must be run again with the whole tree locked. */
static int rename_step(struct job *job, const void *arg)
{
	struct sets_dentry *from = &job->entry, *to = &job->target;
	const struct sets_node *node = &from->head.node;
	size_t length = strlen(job->path);

	if (resolve_both(job))
		return -1;
	if (to->exists && (*(const unsigned *)arg & SETS_RENAME_NOREPLACE))
		return refuse(job, EEXIST);
	if (!strcmp(job->path, job->to) || (to->exists && node->kind == SETS_ALIAS &&
					    !memcmp(node->id, to->head.node.id, SETS_ID)))
		return 0;
	bool directory = node->kind == SETS_DIRECTORY;
	if (directory && !job->moves_directories)
		return 1;
	if (!length || (!strncmp(job->path, job->to, length) && job->to[length] == '/'))
		return refuse(job, EINVAL);
	if (to->exists && check_removable(job, to, directory))
		return -1;

	struct sets_dentry replaced = *to;
	bool safely = is_precious(from) || is_precious(to);
	if (safely && ((from->born && sets_content_sync(&job->visit, node, &job->body, NULL)) ||
		       sync_parents(&job->visit, job->to)))
		return -1;
	if (move_head(job, safely))
		return -1;
	/* Two members who rename one file can leave it under both names. */
	if (replaced.exists && memcmp(replaced.head.node.id, node->id, SETS_ID))
		release(job, &replaced, &job->target_body);
	return 0;
}

int sets_vault_rename(struct sets_store *store, struct sets_call *call, const char *from,
		      const char *to, unsigned flags)
{
	struct job job;
	int result = begin(&job, store, call, from, to) ? -1 : run(&job, rename_step, &flags);

	if (result > 0) {
		job.moves_directories = true;
		result = run(&job, rename_step, &flags);
	}
	return finish(&job, result);
}

/* Move a file to a nameless head, and leave an alias in its place. */
static int make_alias(struct job *job)
{
	struct sets_dentry *entry = &job->entry, shared = {.head.node = entry->head.node};
	struct sets_node *node = &entry->head.node;

	if (!sets_random(shared.head.slot.tag, SETS_ID))
		return sets_fail_crypto(job->visit.call);
	shared.born = entry->born;
	shared.head.node.links = 2;
	if (sets_dentry_put(&job->visit, &shared, &job->body, NULL, is_precious(entry)))
		return -1;
	node->kind = SETS_ALIAS;
	node->size = 0;
	memcpy(node->id, shared.head.slot.tag, SETS_ID);
	memset(node->hash, 0, SETS_KEY);
	return sets_dentry_put(&job->visit, entry, NULL, NULL, false);
}

static int count_link(struct job *job)
{
	struct sets_dentry shared = job->entry;

	if (follow(job, &shared, &job->body))
		return -1;
	if (!++shared.head.node.links)
		return refuse(job, EMLINK);
	return sets_dentry_put(&job->visit, &shared, &job->body, NULL, is_precious(&shared));
}

/* The count goes up before a name is made and down after one goes, so it is never too low. */
static int link_step(struct job *job, const void *arg)
{
	const struct sets_head *head = &job->entry.head;

	(void)arg;
	if (resolve_both(job))
		return -1;
	if (job->target.exists)
		return refuse(job, EEXIST);
	/* The loser of a conflict on a nameless head would have no name to be shown by. */
	if (job->visit.vault->depot.replicated)
		return refuse(job, EPERM);
	/* git would unlink the first name at once. Refused, it renames, at a fifth of the cost. */
	if (head->node.kind == SETS_DIRECTORY || !strncmp(head->name, "tmp_obj_", 8))
		return refuse(job, EPERM);
	if (head->node.kind == SETS_ALIAS ? count_link(job) : make_alias(job))
		return -1;
	job->target.head.node = head->node;
	job->target.born = sets_wall();
	return sets_dentry_put(&job->visit, &job->target, NULL, NULL, false);
}

int sets_vault_link(struct sets_store *store, struct sets_call *call, const char *from,
		    const char *to)
{
	return perform(store, call, from, to, link_step, NULL);
}
