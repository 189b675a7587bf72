/* A group's operations. */
#include "config.h"

#include "group/parts.h"

#include "base/task.h"
#include "store/remote.h"

#include <stdio.h>
#include <strings.h>
#include <sys/param.h>
#include <unistd.h>

#define MOVES_AT_ONCE 8

static struct sets_store_group *group_of(struct sets_store *store)
{
	return (struct sets_store_group *)store;
}

static unsigned reading(const struct sets_call *call)
{
	return call->eventual ? SETS_LOOK_TOLERANT : 0;
}

/* Fail as a file system would on the way to a path. Any recent word that it is fine will do. */
static int check_parent(struct sets_store_group *group, struct sets_call *call, const char *path,
			int64_t fresh, unsigned flags)
{
	char *parent = sets_dir_name(path);
	int result = parent ? 0 : sets_fail_errno(call, ENOMEM);

	for (int tries = 0; parent && *parent && tries < 2; tries++) {
		struct sets_finding *finding = sets_group_look(
			group, call, parent, tries ? fresh : sets_wall() - SETS_GUIDE_AGE, flags);
		uint32_t mode = finding && finding->winner ? finding->winner->label.mode : 0;
		/* With too few stores to ask, a directory has the benefit of the doubt. */
		bool fine = S_ISDIR(mode) || (finding && !finding->sure && !finding->count);

		result = !finding ? -1 : fine ? 0 : sets_fail_errno(call, mode ? ENOTDIR : ENOENT);
		bool settled = !finding || fine || finding->asked >= fresh;
		sets_finding_release(finding);
		if (settled)
			break;
	}
	free(parent);
	return result;
}

/* A finding that has a winner; or NULL. */
static struct sets_finding *find(struct sets_store_group *group, struct sets_call *call,
				 const char *path, int64_t fresh, unsigned flags)
{
	struct sets_finding *finding = sets_group_look(group, call, path, fresh, flags);

	if (!finding || finding->winner)
		return finding;
	bool sure = finding->sure;
	sets_finding_release(finding);
	if (!sure)
		sets_fail(call, ENOENT, "not found, but too few stores answered to be sure");
	else if (!check_parent(group, call, path, fresh, flags))
		sets_fail_errno(call,
				strlen(sets_last_name(path)) > NAME_MAX ? ENAMETOOLONG : ENOENT);
	return NULL;
}

/* Reading */

static int group_stat(struct sets_store *store, struct sets_call *call, const char *path,
		      unsigned flags, struct sets_stat *st)
{
	struct sets_store_group *group = group_of(store);

	(void)flags;
	sets_stat_init(st, S_IFDIR);
	if (!*path)
		return 0;
	/* A writer looks before it opens, and one that defers needs no store for that. */
	struct sets_finding *finding =
		find(group, call, path, call->fresh_after, sets_group_writing(group, call));
	if (!finding)
		return -1;
	sets_version_stat(finding->winner, st);
	st->cached = sets_finding_copies(finding, finding->winner).cached;
	st->stale = !finding->sure;
	sets_finding_release(finding);
	return 0;
}

static int check_directory(struct sets_store_group *group, struct sets_call *call, const char *path)
{
	struct sets_finding *finding =
		*path ? find(group, call, path, call->fresh_after, reading(call)) : NULL;
	uint32_t mode = finding ? finding->winner->label.mode : S_IFDIR;

	if (*path && !finding)
		return -1;
	sets_finding_release(finding);
	return S_ISDIR(mode) ? 0 : sets_fail_errno(call, S_ISLNK(mode) ? ELOOP : ENOTDIR);
}

static int group_list(struct sets_store *store, struct sets_call *call, const char *path,
		      const char *prefix, unsigned flags, sets_entry_fn *each, void *arg)
{
	struct sets_store_group *group = group_of(store);
	struct sets_group_survey survey;
	int result = 0;

	(void)prefix;
	if (check_directory(group, call, path))
		return -1;
	if (flags & SETS_LIST_PAGE)
		return sets_fail_errno(call, ENOTDIR);
	if (sets_group_survey(group, call, path, reading(call), &survey))
		return -1;
	for (size_t i = 0; i < survey.count && !result; i++) {
		const struct sets_finding *finding = survey.findings[i];
		struct sets_stat st;

		if (!finding->winner)
			continue;
		sets_version_stat(finding->winner, &st);
		st.cached = sets_finding_copies(finding, finding->winner).cached;
		st.stale = !finding->sure;
		result = each(call, sets_last_name(finding->path), &st, arg);
	}
	sets_survey_free(&survey);
	return result;
}

static int group_readlink(struct sets_store *store, struct sets_call *call, const char *path,
			  struct sets_buf *target)
{
	struct sets_store_group *group = group_of(store);

	if (!*path)
		return sets_fail_errno(call, EINVAL);
	struct sets_finding *finding = find(group, call, path, call->fresh_after, reading(call));
	int result = !finding ? -1
		     : S_ISLNK(finding->winner->label.mode)
			     ? sets_version_target(group, call, finding, finding->winner, target)
			     : sets_fail_errno(call, EINVAL);
	sets_finding_release(finding);
	return result;
}

/* Under .EventualConsistency, an older version will do when the newest cannot be had. */
static struct sets_file *open_best(struct sets_store_group *group, struct sets_call *call,
				   const struct sets_finding *finding, unsigned flags)
{
	const struct sets_group_version *version = finding->winner;
	sets_mask all = group->stores | group->journal;
	sets_mask near = all & ~(call->eventual ? sets_group_standing(group).suspect : 0);
	struct sets_file *file = NULL;
	struct sets_call older = *call;

	if (!S_ISREG(version->label.mode)) {
		sets_fail_errno(call, S_ISDIR(version->label.mode)   ? EISDIR
				      : S_ISLNK(version->label.mode) ? ELOOP
								     : ENXIO);
		return NULL;
	}
	if (call->eventual && !finding->offline && sets_label_has_copies(&version->label) &&
	    !(sets_finding_copies(finding, version).holders & near))
		while (!file && ++version < finding->versions + finding->count)
			if (S_ISREG(version->label.mode) && version->fate != SETS_HIDDEN &&
			    version->label.id.generation < finding->winner->label.id.generation)
				file = sets_version_open(group, &older, finding, version, flags,
							 near);
	bool stale = file || !finding->sure;
	if (!file)
		file = sets_version_open(group, call, finding, finding->winner, flags, all);
	if (file)
		file->stat.stale = stale;
	return file;
}

static int group_open(struct sets_store *store, struct sets_call *call, const char *path,
		      unsigned flags, struct sets_file **file)
{
	struct sets_store_group *group = group_of(store);
	int64_t fresh = call->fresh_after;

	if (!*path)
		return sets_fail_errno(call, EISDIR);
	/* Between the lookup and the opening, a writer may have replaced it. */
	for (int tries = 1;; tries++, fresh = sets_wall()) {
		struct sets_finding *finding =
			find(group, call, path, fresh, sets_group_writing(group, call));

		/* One who defers may go on with what it has itself written, and no further. */
		if (finding && !finding->sure && !call->eventual &&
		    !(finding->winner->holders & group->journal)) {
			sets_finding_release(finding);
			finding = find(group, call, path, fresh, 0);
		}
		if (!finding)
			return -1;
		*file = open_best(group, call, finding, flags);
		sets_finding_release(finding);
		if (*file)
			return 0;
		if (call->error == ENODATA ? tries > 1
					   : call->error != ESTALE || tries == SETS_RACES_MAX)
			return -1;
	}
}

/* Writing */

static int check_new_name(struct sets_store_group *group, struct sets_call *call, const char *path)
{
	struct sets_wish wish;

	if (!strcmp(path, SETS_MARKER_FILE))
		return sets_fail(call, EPERM, "a group keeps this name for itself");
	return sets_group_wish(group, call, path, NULL, &wish)
		       ? -1
		       : check_parent(group, call, path, sets_wall(),
				      sets_group_writing(group, call));
}

static int check_absent(struct sets_call *call, const struct sets_finding *finding, const void *arg)
{
	(void)arg;
	return finding->winner ? sets_fail_errno(call, EEXIST) : 0;
}

static int check_commit(struct sets_call *call, const struct sets_finding *finding, const void *arg)
{
	const struct sets_change *change = arg;
	struct sets_stat st = {.mode = S_IFREG};

	if (change->exclusive)
		return check_absent(call, finding, NULL);
	if (finding->winner)
		sets_version_stat(finding->winner, &st);
	if (!S_ISREG(st.mode))
		return sets_fail_errno(call, S_ISDIR(st.mode) ? EISDIR : ELOOP);
	if (change->base && *change->base && !sets_version_agrees(st.version, change->base))
		return sets_fail(call, ESTALE, "it has been changed by someone else");
	return 0;
}

static int group_commit(struct sets_store *store, struct sets_call *call, const char *path,
			const struct sets_change *change, struct sets_stat *st)
{
	struct sets_draft_version draft = {
		.path = path,
		.mode = S_IFREG | (change->mode ? change->mode & ALLPERMS : 0644),
		.inherits = !change->mode,
		.mtime = change->mtime,
		.content = change->content,
		.check = check_commit,
		.arg = change,
		.conditional = change->exclusive || (change->base && *change->base)};

	return check_new_name(group_of(store), call, path)
		       ? -1
		       : sets_publish(group_of(store), call, &draft, st);
}

static int create(struct sets_store_group *group, struct sets_call *call, const char *path,
		  uint32_t mode, const char *target)
{
	struct sets_draft_version draft = {.path = path,
					   .mode = mode,
					   .mtime = SETS_NO_TIME,
					   .target = target,
					   .check = check_absent};

	return check_new_name(group, call, path) ? -1 : sets_publish(group, call, &draft, NULL);
}

/* A plain file that has been removed must be gone before a directory can have its name. */
static void clear_way(struct sets_store_group *group, struct sets_call call, const char *path)
{
	struct sets_finding *finding = sets_group_look(
		group, &call, path, sets_wall() - SETS_GUIDE_AGE, sets_group_writing(group, &call));
	const struct sets_group_version *last =
		finding && finding->count ? &finding->versions[finding->count - 1] : NULL;

	call.fresh_after = sets_wall();
	if (last && sets_version_is_plain(last) && last->fate == SETS_REPLACED)
		sets_group_settle(group, &call, path, 0, &(struct sets_group_tally){0});
	sets_finding_release(finding);
}

static int group_mkdir(struct sets_store *store, struct sets_call *call, const char *path,
		       uint32_t mode)
{
	clear_way(group_of(store), *call, path);
	return create(group_of(store), call, path, S_IFDIR | (mode & ALLPERMS), NULL);
}

static int group_symlink(struct sets_store *store, struct sets_call *call, const char *target,
			 const char *path)
{
	return *target ? create(group_of(store), call, path, S_IFLNK | 0777, target)
		       : sets_fail_errno(call, ENOENT);
}

/* What is to take a name's place, or to remove it. */
struct usurper {
	struct sets_store_group *group;
	bool directory, required, unwanted;
};

static int check_gives_way(struct sets_call *call, const struct sets_finding *finding,
			   const void *arg)
{
	const struct usurper *usurper = arg;
	struct sets_group_survey survey;
	bool empty = true;

	if (!finding->winner)
		return usurper->required ? sets_fail_errno(call, ENOENT) : 0;
	if (usurper->unwanted)
		return sets_fail_errno(call, EEXIST);
	if (usurper->directory != S_ISDIR(finding->winner->label.mode))
		return sets_fail_errno(call, usurper->directory ? ENOTDIR : EISDIR);
	if (!usurper->directory)
		return 0;
	if (sets_group_survey(usurper->group, call, finding->path,
			      sets_group_writing(usurper->group, call), &survey))
		return -1;
	for (size_t i = 0; i < survey.count; i++)
		empty &= !survey.findings[i]->winner;
	sets_survey_free(&survey);
	return empty ? 0 : sets_fail_errno(call, ENOTEMPTY);
}

static int group_remove(struct sets_store *store, struct sets_call *call, const char *path,
			bool directory)
{
	struct usurper usurper = {group_of(store), directory, .required = true};
	struct sets_draft_version draft = {
		.path = path, .mtime = SETS_NO_TIME, .check = check_gives_way, .arg = &usurper};

	return sets_publish(usurper.group, call, &draft, NULL);
}

struct move {
	struct sets_store_group *group;
	const char *to;
	struct sets_group_survey survey;
};

static int move(struct sets_store_group *group, struct sets_call *call,
		const struct sets_finding *from, const char *to, unsigned flags);

static int move_entry(struct sets_call *call, size_t index, void *arg)
{
	const struct move *self = arg;
	const struct sets_finding *entry = self->survey.findings[index];

	if (!entry->winner)
		return 0;
	char *to = sets_path_join(self->to, sets_last_name(entry->path));
	int result = to ? move(self->group, call, entry, to, 0) : sets_fail_errno(call, ENOMEM);
	free(to);
	return result;
}

/* The new name is made before the old one goes: after a failure both may exist, never neither. */
static int move(struct sets_store_group *group, struct sets_call *call,
		const struct sets_finding *from, const char *to, unsigned flags)
{
	struct usurper usurper = {group, S_ISDIR(from->winner->label.mode),
				  .unwanted = flags & SETS_RENAME_NOREPLACE};
	struct sets_draft_version draft = {
		.path = to, .mtime = SETS_NO_TIME, .check = check_gives_way, .arg = &usurper};
	struct move self = {.group = group, .to = to};
	unsigned width = MOVES_AT_ONCE;

	if (usurper.directory)
		clear_way(group, *call, to);
	if (sets_publish_copy(group, call, from, from->winner, draft) ||
	    (usurper.directory && sets_group_survey(group, call, from->path,
						    sets_group_writing(group, call), &self.survey)))
		return -1;
	/* Only at the bottom of the tree, or the threads would multiply with its depth. */
	for (size_t i = 0; i < self.survey.count; i++)
		if (self.survey.findings[i]->winner &&
		    S_ISDIR(self.survey.findings[i]->winner->label.mode))
			width = 1;
	int result = sets_task_each(call, self.survey.count, width, move_entry, &self);
	sets_survey_free(&self.survey);
	draft = (struct sets_draft_version){
		.path = from->path, .mtime = SETS_NO_TIME, .within = from};
	return result ? -1 : sets_publish(group, call, &draft, NULL);
}

static int group_rename(struct sets_store *store, struct sets_call *call, const char *from,
			const char *to, unsigned flags)
{
	struct sets_store_group *group = group_of(store);
	struct sets_finding *finding =
		find(group, call, from, sets_writing_fresh(call), sets_group_writing(group, call));
	size_t length = strlen(from);
	int result;

	if (!finding)
		return -1;
	if (!strcmp(from, to))
		result = flags & SETS_RENAME_NOREPLACE ? sets_fail_errno(call, EEXIST) : 0;
	else if (!strncmp(from, to, length) && to[length] == '/')
		result = sets_fail_errno(call,
					 S_ISDIR(finding->winner->label.mode) ? EINVAL : ENOTDIR);
	else
		result = check_new_name(group, call, to) ? -1
							 : move(group, call, finding, to, flags);
	sets_finding_release(finding);
	return result;
}

/* A plain file stays one, unless a head beside it could hide it once its time has changed. */
static int change_plain(struct sets_store_group *group, struct sets_call *call,
			const struct sets_finding *finding,
			const struct sets_attributes *attributes)
{
	const struct sets_group_version *version = finding->winner;
	uint32_t mode = (version->label.mode & S_IFMT) | (attributes->mode & ALLPERMS);
	int result = 0;

	if (S_ISDIR(mode) || finding->count > 1)
		return sets_publish_copy(
			group, call, finding, version,
			(struct sets_draft_version){.path = finding->path,
						    .mode = attributes->mode ? mode : 0,
						    .mtime = attributes->mtime,
						    .within = finding});
	for (sets_mask rest = version->holders; rest && !result;) {
		const struct sets_replica *holder = &group->members[sets_mask_take(&rest)];
		char *full = sets_path_join(holder->root, finding->path);

		result = full ? sets_store_set_attributes(holder->store, call, full, attributes)
			      : sets_fail_errno(call, ENOMEM);
		free(full);
	}
	sets_memory_outdate(group, finding->path);
	return result;
}

static int group_set_attributes(struct sets_store *store, struct sets_call *call, const char *path,
				const struct sets_attributes *attributes)
{
	struct sets_store_group *group = group_of(store);

	if (!*path || (!attributes->mode && attributes->mtime == SETS_NO_TIME))
		return 0;
	if (sets_group_lock(group, call, path))
		return -1;
	struct sets_finding *finding =
		find(group, call, path, sets_writing_fresh(call), sets_group_writing(group, call));
	bool plain = finding && sets_version_is_plain(finding->winner);
	int result = !finding ? -1 : plain ? 0 : sets_revise(group, call, finding, attributes);
	sets_group_unlock(group, path);
	if (plain)
		result = change_plain(group, call, finding, attributes);
	sets_finding_release(finding);
	return result;
}

/* It also fetches the head that the commit will need, so that close does not wait for it. */
static int group_may_write(struct sets_store *store, struct sets_call *call, const char *path)
{
	struct sets_store_group *group = group_of(store);
	struct sets_call probe = *call;
	struct sets_group_head head;

	if (check_new_name(group, call, path))
		return -1;
	struct sets_finding *finding = sets_group_look(
		group, call, path, sets_wall() - SETS_GUIDE_AGE, sets_group_writing(group, call));
	if (!finding)
		return -1;
	if (finding->count && !sets_version_is_plain(finding->versions) &&
	    !sets_head_load(group, &probe, finding, finding->versions, &head, NULL))
		sets_head_free(&head);
	bool locked = finding->winner && !(finding->winner->label.mode & S_IWUSR) && geteuid();
	sets_finding_release(finding);
	return locked ? sets_fail_errno(call, EACCES) : 0;
}

/* Making one */

static void group_destroy(struct sets_store *store)
{
	struct sets_store_group *group = group_of(store);

	for (size_t i = 0; i < SETS_REPLICAS_MAX; i++) {
		sets_store_release(group->members[i].store);
		free(group->members[i].root);
		free(group->members[i].address);
	}
	for (size_t i = 0; i < SETS_HEADS_KEPT; i++)
		sets_buf_free(&group->heads[i].text);
	sets_group_forget(group);
	sets_map_free(&group->locked, NULL);
	free(group->name);
	free(group);
}

static void set_sites(struct sets_store_group *group, const struct sets_group_settings *settings)
{
	for (unsigned i = 0; i < group->count; i++) {
		struct sets_replica *member = &group->members[i];
		char identity[SETS_SITE_MAX + 16];

		memcpy(member->site, settings->stores[i].site, sizeof(member->site));
		for (unsigned other = 0; other < group->count; other++)
			if (!strcasecmp(member->site, settings->stores[other].site))
				member->neighbours |= SETS_BIT(other);
		/* Its address may differ from machine to machine. */
		unsigned rank = sets_mask_count(member->neighbours & (SETS_BIT(i) - 1));
		member->key = sets_hash(identity, (size_t)snprintf(identity, sizeof(identity),
								   "%s %u", member->site, rank));
		group->sites += !rank;
	}
}

struct sets_store *sets_group_new(struct sets_call *call, char *id, const char *name,
				  const struct sets_group_settings *settings,
				  const struct sets_root *roots,
				  const struct sets_group_hooks *hooks)
{
	static const struct sets_store_ops ops = {
		.stat = group_stat,
		.list = group_list,
		.readlink = group_readlink,
		.open = group_open,
		.commit = group_commit,
		.mkdir = group_mkdir,
		.remove = group_remove,
		.rename = group_rename,
		.symlink = group_symlink,
		.set_attributes = group_set_attributes,
		.may_write = group_may_write,
		.destroy = group_destroy,
	};
	struct sets_store_group *group = sets_store_new(call, sizeof(*group), &ops, id);

	if (!group)
		return NULL;
	/* Even over local directories: each commit is a version that others may see. */
	group->store.remote = true;
	group->hooks = hooks;
	group->count = (unsigned)settings->count;
	group->majority = group->count / 2 + 1;
	group->journal = SETS_BIT(group->count);
	group->stores = group->journal - 1;
	group->rep_level = (unsigned)settings->rep_level;
	group->rep_sites = (unsigned)settings->rep_sites;
	group->sync_level = (int)settings->sync_level;
	group->keep_removed = settings->keep_removed;
	pthread_mutex_init(&group->lock, NULL);
	pthread_cond_init(&group->unlocked, NULL);
	set_sites(group, settings);

	bool failed = !(group->name = strdup(name));
	for (unsigned i = 0; i <= group->count; i++) {
		struct sets_replica *member = &group->members[i];
		char shown[SETS_NAME_MAX] = "the journal";

		if (i < group->count)
			sets_name_public(settings->stores[i].address, shown, sizeof(shown));
		member->store = sets_store_hold(roots[i].store);
		member->root = strdup(roots[i].path);
		member->address = strdup(shown);
		failed |= !member->root || !member->address;
	}
	if (!failed) {
		sets_group_recollect(group, *call);
		return &group->store;
	}
	sets_store_release(&group->store);
	sets_fail_errno(call, ENOMEM);
	return NULL;
}

const char *sets_group_name(const struct sets_store_group *group)
{
	return group->name;
}

struct sets_store_group *sets_group_of(struct sets_store *store)
{
	return store->ops->destroy == group_destroy ? group_of(store) : NULL;
}
