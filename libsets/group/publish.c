/* Storing a new version of a name: its copies, and then its head. */
#include "config.h"

#include "group/parts.h"

#include "store/rules.h"

#include <stdio.h>
#include <sys/param.h>
#include <sys/random.h>

/* A longer upload is checked after it ends, since much may have happened meanwhile. */
#define BRIEF_UPLOAD (1 << 20)
#define RUNS_KEPT 64

uint64_t sets_random_number(void)
{
	uint64_t number = 0;

	while (getrandom(&number, sizeof(number), 0) < 0 || !number)
		;
	return number;
}

int sets_group_lock(struct sets_store_group *group, struct sets_call *call, const char *path)
{
	int result = 0;

	pthread_mutex_lock(&group->lock);
	while (!result && sets_map_get(&group->locked, path))
		result = sets_call_wait(call, &group->unlocked, &group->lock);
	if (!result && sets_map_put(&group->locked, path, group))
		result = sets_fail_errno(call, ENOMEM);
	pthread_mutex_unlock(&group->lock);
	return result;
}

void sets_group_unlock(struct sets_store_group *group, const char *path)
{
	pthread_mutex_lock(&group->lock);
	sets_map_remove(&group->locked, path);
	pthread_cond_broadcast(&group->unlocked);
	pthread_mutex_unlock(&group->lock);
}

unsigned sets_group_writing(const struct sets_store_group *group, const struct sets_call *call)
{
	return call->eventual || sets_group_defers(group, call) ? SETS_LOOK_TOLERANT : 0;
}

int64_t sets_writing_fresh(const struct sets_call *call)
{
	return call->guest ? sets_wall() : MAX(call->fresh_after, sets_wall() - SETS_SECOND);
}

static int found(struct sets_store_group *group, struct sets_call *call, sets_mask suspect)
{
	if (sets_group_mark(group, call, group->stores & ~suspect) &&
	    !sets_group_is_majority(group, sets_group_standing(group).marked))
		return -1;
	for (sets_mask absent = group->stores & ~sets_group_standing(group).marked; absent;) {
		char path[sizeof(SETS_JOINING) + 16];

		snprintf(path, sizeof(path), SETS_JOINING "%u", sets_mask_take(&absent));
		if (group->hooks->unsettled(group, call, path, 0))
			return -1;
	}
	return 0;
}

int sets_group_found(struct sets_store_group *group, struct sets_call *call)
{
	if (sets_group_standing(group).marked == group->stores)
		return 0;
	if (sets_group_lock(group, call, ""))
		return -1;
	struct sets_group_standing standing = sets_group_standing(group);
	int result = standing.established ? 0 : found(group, call, standing.suspect);
	sets_group_unlock(group, "");
	return result;
}

struct publishing {
	struct sets_sending sending;
	struct sets_store_group *group;
	const struct sets_draft_version *draft;
	struct sets_wish wish;
	struct sets_label label;
	struct sets_group_head head;
	int64_t fresh;
	bool locked, deferred;
	bool unsure; /* too few stores answered, so the journal gets it too */
};

/* Ancestry */

/* Whether we made this version and nothing from it yet. Asking uses that up. */
static bool take_tip(struct sets_store_group *group, struct sets_id id)
{
	struct sets_id *tip = &group->tips[id.run % SETS_HEADS_KEPT];

	pthread_mutex_lock(&group->lock);
	bool ours = id.generation && tip->run == id.run && tip->generation == id.generation;
	if (ours)
		*tip = (struct sets_id){0};
	pthread_mutex_unlock(&group->lock);
	return ours;
}

static void put_tip(struct sets_store_group *group, struct sets_id id)
{
	pthread_mutex_lock(&group->lock);
	group->tips[id.run % SETS_HEADS_KEPT] = id;
	pthread_mutex_unlock(&group->lock);
}

/* Without a head, what it replaced may come to be kept as a conflict; nothing is lost. */
static int replace(struct publishing *self, struct sets_call *call,
		   const struct sets_finding *finding, const struct sets_group_version *version)
{
	struct sets_group_head head;

	sets_head_add_ancestor(&self->head, version->label.id);
	if (sets_version_is_plain(version))
		return 0;
	if (sets_head_load(self->group, call, finding, version, &head, NULL))
		return call->error == EBADMSG || (finding->tolerant && call->error != ESTALE) ? 0
											      : -1;
	for (size_t i = 0; i < head.after.length / sizeof(struct sets_id); i++)
		sets_head_add_ancestor(&self->head, ((struct sets_id *)head.after.data)[i]);
	sets_head_free(&head);
	return 0;
}

static int by_generation(const void *first, const void *second)
{
	const struct sets_id *one = first, *other = second;

	return (one->generation < other->generation) - (one->generation > other->generation);
}

/* Forget the old runs of which no store has anything left. */
static void prune(struct publishing *self, struct sets_call call)
{
	struct sets_store_group *group = self->group;
	struct sets_id *after = (struct sets_id *)self->head.after.data;
	size_t count = self->head.after.length / sizeof(*after), kept = RUNS_KEPT;

	if (count <= (size_t)2 * RUNS_KEPT || self->deferred || sets_group_standing(group).suspect)
		return;
	struct sets_finding *all =
		sets_group_look(group, &call, self->draft->path, sets_wall(), SETS_LOOK_ALL);
	if (all && !(group->stores & ~(all->answered & sets_group_standing(group).marked))) {
		qsort(after, count, sizeof(*after), by_generation);
		for (size_t i = RUNS_KEPT; i < count; i++) {
			bool seen = false;

			for (size_t at = 0; at < all->count; at++)
				seen |= all->versions[at].label.id.run == after[i].run;
			if (seen)
				after[kept++] = after[i];
		}
		sets_buf_truncate(&self->head.after, kept * sizeof(*after));
	}
	sets_finding_release(all);
}

static int follow(struct publishing *self, struct sets_call *call,
		  const struct sets_finding *finding)
{
	const struct sets_draft_version *draft = self->draft;
	const struct sets_group_version *parent =
		draft->replaced ? draft->replaced : finding->winner;

	/* Only leaves: an old revision of a loser has its id, and the loser must be kept. */
	sets_buf_truncate(&self->head.after, 0);
	for (size_t i = 0; i < finding->count; i++) {
		const struct sets_group_version *version = &finding->versions[i];
		bool replaced = draft->replaced ? version == draft->replaced
						: version->fate == SETS_LEAF &&
							  !sets_finding_lost(finding, version);

		if (replaced && version->label.id.run && replace(self, call, finding, version))
			return -1;
	}
	prune(self, *call);
	if (draft->inherits && parent && S_ISREG(parent->label.mode))
		self->label.mode = parent->label.mode;
	if (!parent && finding->count && finding->versions->fate == SETS_LEAF)
		parent = finding->versions;
	self->label.id.generation =
		(finding->count ? finding->versions->label.id.generation : 0) + 1;
	self->label.id.run = parent && take_tip(self->group, parent->label.id)
				     ? parent->label.id.run
				     : sets_random_number();
	return 0;
}

/* Lock the path, check the draft against what is there, and find its id and its ancestors. */
static int prepare(struct sets_sending *sending, struct sets_call *call)
{
	struct publishing *self = (struct publishing *)sending;
	const struct sets_draft_version *draft = self->draft;
	struct sets_store_group *group = self->group;
	unsigned flags =
		sets_group_writing(group, call) | (draft->conditional ? SETS_LOOK_QUICK : 0);

	if (sets_group_lock(group, call, draft->path))
		return -1;
	self->locked = true;
	self->label.id = draft->id;
	if (draft->id.generation)
		return 0;
	if (draft->within && !follow(self, call, draft->within))
		return 0;
	/* If its head has gone, it has been replaced, and so has all that it replaced. */
	if (draft->within)
		return call->error == ESTALE ? 1 : -1;
	for (int tries = 1;; tries++) {
		struct sets_finding *finding =
			sets_group_look(group, call, draft->path, self->fresh, flags);
		bool refused = !finding || draft->check(call, finding, draft->arg);
		bool failed = refused || follow(self, call, finding);
		/* A refusal is not taken from memory, nor from a lookup that ended early. */
		bool again = finding && (refused ? tries == 1 : call->error == ESTALE);

		self->unsure |= finding && !finding->sure;
		sets_finding_release(finding);
		if (!failed || !again || tries == SETS_RACES_MAX)
			return failed ? -1 : 0;
		self->fresh = sets_wall();
		flags &= ~(unsigned)SETS_LOOK_QUICK;
	}
}

/* Copies */

static int make_wish(struct publishing *self, struct sets_call *call)
{
	const struct sets_draft_version *draft = self->draft;
	struct sets_store_group *group = self->group;
	struct sets_finding *guide =
		sets_group_look(group, call, draft->path, sets_wall() - SETS_GUIDE_AGE,
				sets_group_writing(group, call) | SETS_LOOK_QUICK);
	struct sets_group_head head = {0};

	if (!guide)
		return -1;
	const struct sets_group_version *model = draft->original ? draft->original : guide->winner;
	struct sets_call probe = *call;
	if (model && !sets_version_is_plain(model))
		sets_head_load(group, &probe, draft->origin ? draft->origin : guide, model, &head,
			       NULL);
	self->unsure = !guide->sure;
	int result = sets_group_wish(group, call, draft->path, &head.policy, &self->wish);
	self->head.policy = self->wish.policy;
	sets_head_free(&head);
	sets_finding_release(guide);
	return result || self->unsure || self->deferred ? result : sets_group_found(group, call);
}

/* Whether any of these stores, which had no marker when they were last asked, has one now. */
static bool has_come_back(struct sets_store_group *group, struct sets_call call, sets_mask blank)
{
	call.fresh_after = sets_wall();
	call.eventual = false;
	blank &= group->stores & ~sets_group_standing(group).suspect;
	for (sets_mask rest = blank; rest;)
		sets_replica_check(group, sets_mask_take(&rest), &call, sets_now());
	return blank & sets_group_standing(group).writable;
}

static int make_copies(struct publishing *self, struct sets_call *call)
{
	struct sets_store_group *group = self->group;
	struct sets_sending *sending = &self->sending;
	const struct sets_wish *wish = &self->wish;
	int64_t size = sending->content->stat.size;

	sending->enough = wish->least;
	for (;;) {
		struct sets_group_standing standing = sets_group_standing(group);

		/* A store may have turned out meanwhile to be emptied or unmounted. */
		sending->failed |= sending->have & group->stores & ~standing.writable;
		sending->have &= ~sending->failed;
		sets_mask usable = standing.writable & ~sending->failed, next = 0;
		sets_mask journal = self->deferred || self->unsure ? group->journal : 0;
		unsigned count = sets_mask_count(sending->have & group->stores);

		/* A suspect store is a last resort. */
		for (int resort = 0; !next && resort < 1 + (count < wish->least); resort++)
			next = sets_group_first(
				group, &wish->policy, sending->have,
				sets_group_place(group, sending->path, &wish->policy, sending->have,
						 resort ? usable : usable & ~standing.suspect),
				wish->most, size == SETS_NO_SIZE ? INT32_MAX : size);
		next |= journal & ~sending->have & ~sending->failed;
		if (!next && (journal & sending->failed))
			return sets_group_blame(group, call, journal, "it cannot be journalled");
		if (!next && count >= wish->least)
			return 0;
		if (!next && has_come_back(group, *call, ~standing.writable & ~sending->failed))
			continue;
		if (!next) {
			sets_mask home = count ? 0 : sets_group_site(group, wish->policy.site);

			return sets_group_blame(group, call,
						(home ? home : group->stores) & ~usable,
						"%u of the %u copies that are needed could be made",
						count, wish->least);
		}
		if (sets_send(group, call, sending, next))
			return -1;
	}
}

static int store_content(struct publishing *self, struct sets_call *call)
{
	const struct sets_draft_version *draft = self->draft;
	const struct sets_group_version *original = draft->original;
	struct sets_sending *sending = &self->sending;
	int64_t size = draft->content->stat.size;
	struct sets_group_head head;
	bool summed = original && sets_label_has_copies(&original->label);
	char *twin = summed ? sets_copy_path(draft->origin->path, original->label.data) : NULL;

	/* Whoever keeps the loser of a conflict, it must come to the same objects. */
	self->label.data = sending->data =
		summed && draft->id.generation ? original->label.data : sets_random_number();
	sending->twin = twin;
	sending->twins = twin ? sets_finding_copies(draft->origin, original).holders : 0;
	sending->content = summed ? draft->content : sets_summing_open(call, draft->content);
	if (size != SETS_NO_SIZE && size <= BRIEF_UPLOAD && !draft->within)
		sending->meanwhile = prepare;
	bool failed =
		!sending->content || make_wish(self, call) || (size && make_copies(self, call));
	if (size == SETS_NO_SIZE || size > BRIEF_UPLOAD)
		self->fresh = self->deferred ? self->fresh : sets_wall();
	/* If the check finds too few stores, the journal gets the head, and so needs a copy. */
	if (!failed && size && call->eventual && !self->locked && !draft->within)
		failed = prepare(sending, call) || make_copies(self, call);
	if (!failed && summed &&
	    !(failed = sets_head_load(self->group, call, draft->origin, original, &head, NULL))) {
		self->label.size = size;
		self->head.block = head.block;
		sets_buf_add(&self->head.sums, head.sums.data, head.sums.length);
		sets_head_free(&head);
	} else if (!failed) {
		failed = sets_summing_finish(sending->content, call, &self->label.size,
					     &self->head.sums);
	}
	self->label.digest = sets_digest_of_sums(&self->head.sums);
	if (!summed)
		sets_file_close(sending->content);
	free(twin);
	return failed ? -1 : 0;
}

static void discard_copies(const struct publishing *self, const struct sets_call *call)
{
	for (sets_mask rest = self->draft->id.generation ? 0 : self->sending.have; rest;) {
		struct sets_call tidying = sets_rule_tidying(call);

		sets_replica_remove(self->group, sets_mask_take(&rest), &tidying,
				    sets_copy_path(self->draft->path, self->sending.data), false);
	}
}

/* Heads */

/* With the path locked. */
static int announce(struct sets_store_group *group, struct sets_call *call, const char *path,
		    const struct sets_label *label, const struct sets_buf *text, bool unsure)
{
	bool deferred = sets_group_defers(group, call);
	bool hasty = call->placement.sync || group->sync_level >= 0;
	sets_mask have = 0;
	int result = 0;

	sets_head_remember(group, path, label->id, text);
	if (deferred || unsure)
		result = sets_replica_put_text(group, group->count, call,
					       sets_head_path(path, label), text);
	if (!result && !deferred)
		result = sets_head_spread(group, call, path, label, text,
					  sets_group_standing(group).writable, hasty, &have);
	sets_memory_outdate(group, path);
	if (result || deferred || unsure || sets_group_is_majority(group, have) ||
	    (have && call->eventual))
		return result;
	return sets_group_blame(group, call, group->stores & ~have,
				"%u of %u stores recorded the change, too few for all to see it",
				sets_mask_count(have), group->count);
}

static int begin_announcing(struct sets_store_group *group, struct sets_call *call,
			    const char *path, bool unsure)
{
	bool journalled = unsure || sets_group_defers(group, call);

	if (!journalled && sets_group_found(group, call))
		return -1;
	return group->hooks->unsettled(group, call, path, journalled ? SETS_GROUP_JOURNAL : 0);
}

static int write_head(struct publishing *self, struct sets_call *call, struct sets_buf *text)
{
	const struct sets_draft_version *draft = self->draft;
	const char *name = sets_last_name(draft->path);
	char stem[SETS_OBJECT_TEXT];

	sets_stem_of(name, stem);
	if (!sets_stem_name(stem))
		sets_buf_puts(&self->head.name, name);
	if (draft->target) {
		sets_buf_puts(&self->head.target, draft->target);
		self->label.size = (int64_t)self->head.target.length;
	}
	self->head.written = sets_wall();
	self->label.mtime = draft->mtime == SETS_NO_TIME ? self->head.written : draft->mtime;
	sets_head_print(&self->head, self->label.id, text);
	return text->failed ? sets_fail_errno(call, ENOMEM) : 0;
}

int sets_publish(struct sets_store_group *group, struct sets_call *call,
		 const struct sets_draft_version *draft, struct sets_stat *st)
{
	struct publishing self = {.sending.path = draft->path,
				  .group = group,
				  .draft = draft,
				  .label.mode = draft->mode,
				  .head.block = SETS_SUM_BLOCK,
				  .deferred = sets_group_defers(group, call),
				  .unsure = draft->within && !draft->within->sure};
	struct sets_buf text = {0};

	if (strlen(sets_last_name(draft->path)) > NAME_MAX)
		return sets_fail_errno(call, ENAMETOOLONG);
	/* A deferred write goes by what its writer saw, and settling finds any conflict. */
	self.fresh = !draft->conditional ? sets_writing_fresh(call)
					 : sets_wall() - (self.deferred ? SETS_GUIDE_AGE : 0);
	int result = draft->content ? store_content(&self, call) : 0;
	if (!result && !self.locked)
		result = prepare(&self.sending, call);
	if (!result && (write_head(&self, call, &text) ||
			begin_announcing(group, call, draft->path, self.unsure)))
		result = -1;
	if (result)
		discard_copies(&self, call);
	else
		result = announce(group, call, draft->path, &self.label, &text, self.unsure);
	if (!result && !draft->id.generation)
		put_tip(group, self.label.id);
	if (self.locked)
		sets_group_unlock(group, draft->path);
	if (!result && st)
		sets_version_stat(&(struct sets_group_version){.label = self.label}, st);
	sets_head_free(&self.head);
	sets_buf_free(&text);
	return result < 0 ? -1 : 0;
}

int sets_revise(struct sets_store_group *group, struct sets_call *call,
		const struct sets_finding *finding, const struct sets_attributes *attributes)
{
	struct sets_label label = finding->winner->label;
	struct sets_buf text = {0};
	struct sets_group_head head;

	if (attributes->mode && !S_ISLNK(label.mode))
		label.mode = (label.mode & S_IFMT) | (attributes->mode & ALLPERMS);
	if (attributes->mtime != SETS_NO_TIME)
		label.mtime = attributes->mtime;
	if (label.mode == finding->winner->label.mode &&
	    label.mtime == finding->winner->label.mtime)
		return 0;
	label.revision++;
	if (sets_head_load(group, call, finding, finding->winner, &head, &text))
		return -1;
	/* No head may reach the stores before a copy has, so one in the journal is revised there.
	 */
	struct sets_call own = *call;
	if (finding->winner->holders == group->journal)
		own.placement.sync = 1;
	bool failed = begin_announcing(group, &own, finding->path, !finding->sure) ||
		      announce(group, &own, finding->path, &label, &text, !finding->sure);
	if (failed)
		sets_fail_as(call, &own);
	sets_head_free(&head);
	sets_buf_free(&text);
	return failed ? -1 : 0;
}

int sets_version_target(struct sets_store_group *group, struct sets_call *call,
			const struct sets_finding *finding,
			const struct sets_group_version *version, struct sets_buf *target)
{
	struct sets_group_head head;

	if (sets_version_is_plain(version)) {
		const struct sets_replica *holder =
			&group->members[sets_mask_first(version->holders)];
		char *full = sets_path_join(holder->root, finding->path);
		int result = full ? sets_store_readlink(holder->store, call, full, target)
				  : sets_fail_errno(call, ENOMEM);

		free(full);
		return result;
	}
	if (sets_head_load(group, call, finding, version, &head, NULL))
		return -1;
	sets_buf_puts(target, head.target.length ? head.target.data : "");
	sets_head_free(&head);
	return target->failed ? sets_fail_errno(call, ENOMEM) : 0;
}

int sets_publish_copy(struct sets_store_group *group, struct sets_call *call,
		      const struct sets_finding *finding, const struct sets_group_version *version,
		      struct sets_draft_version draft)
{
	uint32_t mode = version->label.mode;
	struct sets_buf target = {0};
	bool failed = false;

	draft.mode = draft.mode ? draft.mode : mode;
	draft.mtime = draft.mtime == SETS_NO_TIME ? version->label.mtime : draft.mtime;
	draft.origin = finding;
	draft.original = version;
	if (S_ISREG(mode))
		failed = !(draft.content = sets_version_open(group, call, finding, version,
							     SETS_OPEN_SEQUENTIAL,
							     group->stores | group->journal));
	else if (S_ISLNK(mode))
		failed = sets_version_target(group, call, finding, version, &target);
	else if (!S_ISDIR(mode))
		failed = sets_fail(call, EPERM, "not a regular file");
	draft.target = target.data;
	failed = failed || sets_publish(group, call, &draft, NULL);
	sets_file_close(draft.content);
	sets_buf_free(&target);
	return failed ? -1 : 0;
}
