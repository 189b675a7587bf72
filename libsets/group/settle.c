/*
 * Bringing a name to rest: every head on every store, every copy where it belongs, the losers of
 * conflicts under names of their own, and nothing left that is out of date. Any number of machines
 * may do this at once, since each step is harmless when it is repeated or comes late.
 */
#include "config.h"

#include "group/parts.h"

#include "base/task.h"

#include <stdio.h>
#include <sys/param.h>

#define PASSES_MAX 6
#define WIDTH 8
/* Until then, a copy with no head may be a write that is under way. */
#define ORPHAN_AGE (86400 * SETS_SECOND)

struct settling {
	struct sets_store_group *group;
	unsigned flags;
	bool admits; /* stores that have no marker are being filled */
	struct sets_group_tally *tally;
	atomic_bool unspread; /* some store may lack some head */
};

/* One look at one name. */
struct pass {
	struct settling *settling;
	struct sets_store_group *group;
	const struct sets_finding *finding;
	sets_mask usable;
	bool verifies, erased;
	bool changed; /* so that another look is needed */
	bool spread;  /* every usable store has every leaf's head */
	bool safe;    /* the leaves no longer need what they replace, nor the journal */
	struct sets_call failure;
};

static void note_failure(struct pass *pass, const struct sets_call *failed)
{
	if (!pass->failure.error)
		sets_fail_as(&pass->failure, failed);
}

static void tell(const struct settling *self, const char *path, const char *text, bool fault)
{
	self->tally->faults += fault;
	if (self->tally->tell)
		self->tally->tell(self->tally, path, text, fault);
}

/* Copies and heads */

static int verify_copy(const struct pass *pass, struct sets_call *call,
		       const struct sets_group_version *version, unsigned member)
{
	const size_t length = (size_t)8 * SETS_SUM_BLOCK;
	struct sets_file *file = sets_version_open(pass->group, call, pass->finding, version,
						   SETS_OPEN_SEQUENTIAL, SETS_BIT(member));
	char *bytes = malloc(length);
	ssize_t got = !file ? -1 : bytes ? 1 : sets_fail_errno(call, ENOMEM);

	for (int64_t at = 0; got > 0; at += got)
		got = sets_file_read(file, call, bytes, length, at);
	free(bytes);
	sets_file_close(file);
	return got < 0 ? -1 : 0;
}

static int verify_head(const struct pass *pass, struct sets_call *call,
		       const struct sets_group_version *version, unsigned member)
{
	struct sets_call reading = sets_finding_call(pass->finding, call);
	struct sets_buf text = {0};
	struct sets_group_head head;
	int result = sets_head_fetch(pass->group, member, &reading,
				     sets_head_path(pass->finding->path, &version->label),
				     &version->label, &head, &text);

	sets_head_free(&head);
	sets_buf_free(&text);
	return result ? sets_fail_as(call, &reading) : 0;
}

static sets_mask find_damaged(struct pass *pass, struct sets_call *call,
			      const struct sets_group_version *version, sets_mask holders,
			      int (*verify)(const struct pass *, struct sets_call *,
					    const struct sets_group_version *, unsigned))
{
	sets_mask damaged = 0;

	for (holders &= pass->verifies ? pass->usable : 0; holders;) {
		unsigned member = sets_mask_take(&holders);
		char text[SETS_CAUSE_MAX];

		if (!verify(pass, call, version, member))
			continue;
		if (call->error != EBADMSG) {
			note_failure(pass, call);
			continue;
		}
		damaged |= SETS_BIT(member);
		snprintf(text, sizeof(text), "damaged on %s", pass->group->members[member].address);
		tell(pass->settling, pass->finding->path, text, false);
	}
	return damaged;
}

/* Returns the stores that have an intact copy. */
static sets_mask make_copies(struct pass *pass, struct sets_call *call,
			     const struct sets_group_version *version,
			     const struct sets_policy *policy)
{
	struct sets_store_group *group = pass->group;
	const struct sets_finding *finding = pass->finding;
	sets_mask holders = sets_finding_copies(finding, version).holders;
	sets_mask damaged = find_damaged(pass, call, version, holders, verify_copy), next;
	struct sets_sending sending = {
		.path = finding->path, .data = version->label.data, .have = holders & ~damaged};
	sets_mask before = sending.have;

	while ((next = (damaged & ~sending.have & ~sending.failed) |
		       sets_group_place(group, finding->path, policy, sending.have | damaged,
					pass->usable & ~sending.failed))) {
		if (!sending.content)
			sending.content = sets_version_open(group, call, finding, version,
							    SETS_OPEN_SEQUENTIAL,
							    holders ? holders : finding->answered);
		if (!sending.content || sets_send(group, call, &sending, next)) {
			if (call->error == ENODATA && (group->stores & ~finding->answered))
				sets_group_blame(group, call, group->stores & ~finding->answered,
						 "no copy of its newest version answered");
			pass->changed |= call->error == ESTALE;
			note_failure(pass, call);
			break;
		}
	}
	sets_file_close(sending.content);
	pass->settling->tally->copied += sets_mask_count(sending.have & ~before);
	pass->changed |= sending.have != before;
	/* A store that failed matters only if no other can take its place. */
	sets_mask lacking =
		sets_group_place(group, finding->path, policy, sending.have, group->stores);
	lacking |= damaged & ~sending.have;
	if (lacking) {
		sets_mask blamed = sending.failed ? sending.failed : group->stores & ~pass->usable;

		sets_group_blame(group, call, blamed, "it has %u of its %u copies",
				 sets_mask_count(sending.have & group->stores), policy->copies);
		note_failure(pass, call);
	}
	pass->safe &= !next && (sending.have & group->stores) && !(lacking && sending.failed);
	return sending.have & group->stores;
}

static void replicate(struct pass *pass, struct sets_call *call,
		      const struct sets_group_version *version)
{
	struct sets_store_group *group = pass->group;
	sets_mask have = version->holders & group->stores;
	struct sets_buf text = {0};
	struct sets_group_head head;

	if (sets_head_load(group, call, pass->finding, version, &head, &text)) {
		pass->changed |= call->error == ESTALE;
		pass->safe = pass->spread = false;
		note_failure(pass, call);
		return;
	}
	/* A head leaves the journal only after a copy has. */
	bool ready = !sets_label_has_copies(&version->label) ||
		     make_copies(pass, call, version, &head.policy) || have;
	have &= ~find_damaged(pass, call, version, have, verify_head);
	sets_mask before = have;
	if (ready && (pass->usable & ~have) &&
	    (sets_head_spread(group, call, pass->finding->path, &version->label, &text,
			      pass->usable & ~have, false, &have) ||
	     ((pass->usable & ~have) &&
	      sets_group_blame(group, call, pass->usable & ~have, "a store has not recorded it"))))
		note_failure(pass, call);
	pass->changed |= have != before;
	pass->spread &= !ready || !(pass->usable & ~have);
	pass->safe &= sets_group_is_majority(group, before);
	sets_head_free(&head);
	sets_buf_free(&text);
}

/* Conflicts */

static int keep_loser(struct pass *pass, struct sets_call *call,
		      const struct sets_group_version *version)
{
	const struct sets_finding *finding = pass->finding;
	struct sets_store_group *group = pass->group;
	char *kept = sets_conflict_path(finding->path, version->label.id);
	struct sets_draft_version copy = {
		.path = kept, .mtime = SETS_NO_TIME, .id = version->label.id};
	struct sets_draft_version removal = {.path = finding->path,
					     .mtime = SETS_NO_TIME,
					     .within = finding,
					     .replaced = version};

	if (!kept)
		return sets_fail_errno(call, ENOMEM);
	if (sets_version_is_plain(version))
		copy.id = (struct sets_id){1, sets_random_number()};
	bool failed = sets_publish_copy(group, call, finding, version, copy);
	if (!failed)
		group->hooks->conflict(group, finding->path, kept);
	free(kept);
	return failed ? -1 : sets_publish(group, call, &removal, NULL);
}

/* A directory that was removed while another machine wrote in it comes back, replacing nothing. */
static int revive(struct sets_store_group *group, struct sets_call *call,
		  const struct sets_finding *finding)
{
	struct sets_draft_version draft = {
		.path = finding->path,
		.mode = S_IFDIR | 0755,
		.mtime = SETS_NO_TIME,
		.id = {finding->versions->label.id.generation + 1, sets_random_number()}};

	return sets_publish(group, call, &draft, NULL);
}

static bool is_directory(const struct sets_finding *finding)
{
	return finding->winner && S_ISDIR(finding->winner->label.mode);
}

static bool hides_directory(const struct sets_finding *finding)
{
	for (size_t i = 0; i < finding->count; i++)
		if (finding->versions[i].fate == SETS_HIDDEN && !finding->versions[i].label.id.run)
			return !is_directory(finding);
	return false;
}

/* Both sides look after they have written, so at least one of them sees the other. */
static int reunite(struct sets_store_group *group, struct sets_call *call, const char *dir,
		   int64_t fresh)
{
	struct sets_finding *finding = sets_group_look(group, call, dir, fresh, 0);
	struct sets_group_survey survey = {0};
	bool hidden = finding && !is_directory(finding) && finding->count, occupied = false;
	int result = !finding ? -1 : hidden ? sets_group_survey(group, call, dir, 0, &survey) : 0;

	for (size_t i = 0; i < survey.count; i++)
		occupied |= survey.findings[i]->winner != NULL;
	if (occupied)
		result = revive(group, call, finding);
	sets_survey_free(&survey);
	sets_finding_release(finding);
	return result;
}

/* Garbage */

/* It takes path. */
static bool erase(struct pass *pass, struct sets_call *call, sets_mask members, char *path,
		  bool directory)
{
	bool erased = true;

	while (members) {
		unsigned member = sets_mask_take(&members);

		if (!sets_replica_remove(pass->group, member, call, path ? strdup(path) : NULL,
					 directory)) {
			pass->erased = true;
			pass->settling->tally->collected += member < pass->group->count;
			continue;
		}
		erased = false;
		if (directory)
			continue;
		sets_replica_failed(pass->group, member, call);
		sets_group_blame(pass->group, call, SETS_BIT(member),
				 "an old version cannot be removed");
		note_failure(pass, call);
	}
	free(path);
	sets_memory_outdate(pass->group, pass->finding->path);
	return erased;
}

static void erase_plain(struct pass *pass, struct sets_call *call,
			const struct sets_group_version *version, sets_mask members)
{
	const char *path = pass->finding->path;

	while (members) {
		unsigned member = sets_mask_take(&members);
		struct sets_call fresh = *call;
		struct sets_stat st;

		fresh.fresh_after = sets_wall();
		if (!sets_replica_stat(pass->group, member, &fresh, strdup(path), &st) &&
		    sets_plain_id(&st).run == version->label.id.run)
			erase(pass, call, SETS_BIT(member), strdup(path), false);
	}
}

/* The versions whose data this is, as a bit for each of their fates. */
static unsigned users_of(const struct sets_finding *finding, uint64_t data)
{
	unsigned fates = 0;

	for (size_t i = 0; i < finding->count; i++)
		if (finding->versions[i].label.data == data)
			fates |= 1U << finding->versions[i].fate;
	return fates;
}

/*
 * On the stores, copies go before heads, so that what a failure leaves is still known for garbage.
 * In the journal, heads go first: nobody else sees one, so it could outlast what replaces it.
 */
static void collect(struct pass *pass, struct sets_call *call)
{
	const struct sets_finding *finding = pass->finding;
	const struct sets_group_version *end = finding->versions + finding->count;
	sets_mask journal = pass->group->journal, informed = pass->usable;
	bool erased = true;

	for (const struct sets_group_version *each = finding->versions; each < end; each++) {
		if (each->fate == SETS_LEAF && !sets_version_is_plain(each))
			informed &= each->holders;
		if (each->fate != SETS_HIDDEN && (each->holders & journal) &&
		    !erase(pass, call, journal, sets_head_path(finding->path, &each->label), false))
			return;
	}
	for (size_t i = 0; i < finding->copies_count; i++) {
		const struct sets_copies *copies = &finding->copies[i];
		unsigned fates = users_of(finding, copies->data);
		sets_mask members = fates == 1U << SETS_REPLACED ? informed | journal
				    : fates & 1U << SETS_LEAF	 ? journal
								 : 0;

		if (copies->holders & members)
			erased &= erase(pass, call, copies->holders & members,
					sets_copy_path(finding->path, copies->data), false);
	}
	for (const struct sets_group_version *each = finding->versions; erased && each < end;
	     each++) {
		sets_mask members =
			each->fate == SETS_REPLACED ? each->holders & informed & ~journal : 0;

		if (members && sets_version_is_plain(each))
			erase_plain(pass, call, each, members);
		else if (members)
			erase(pass, call, members, sets_head_path(finding->path, &each->label),
			      false);
	}
}

static void collect_orphans(struct pass *pass, struct sets_call *call)
{
	const struct sets_finding *finding = pass->finding;
	int64_t old = sets_wall() - MAX(ORPHAN_AGE, pass->group->keep_removed);

	for (size_t i = 0; i < finding->copies_count; i++) {
		uint64_t data = finding->copies[i].data;

		for (sets_mask rest = users_of(finding, data) ? 0 : finding->copies[i].holders;
		     rest;) {
			unsigned member = sets_mask_take(&rest);
			struct sets_stat st;

			if (!sets_replica_stat(pass->group, member, call,
					       sets_copy_path(finding->path, data), &st) &&
			    st.mtime != SETS_NO_TIME && st.mtime < old)
				erase(pass, call, SETS_BIT(member),
				      sets_copy_path(finding->path, data), false);
		}
	}
}

/* With every store heard from: a removal can be forgotten once nothing that it hides is left. */
static void forget_removals(struct pass *pass, struct sets_call *call)
{
	const struct sets_finding *finding = pass->finding;
	const struct sets_group_version *end = finding->versions + finding->count;
	int64_t old = sets_wall() - pass->group->keep_removed;
	bool needed = false, expired = true;

	for (const struct sets_group_version *each = finding->versions; each < end; each++) {
		bool plain_file = each->fate == SETS_HIDDEN && each->label.id.run;

		if (plain_file && sets_version_is_plain(each) &&
		    !sets_version_is_plain(finding->versions)) {
			char text[SETS_CAUSE_MAX];

			snprintf(text, sizeof(text), "hides a plain file on %s",
				 pass->group->members[sets_mask_first(each->holders)].address);
			tell(pass->settling, finding->path, text, false);
		}
		needed |= plain_file || each->fate == SETS_REPLACED;
		expired &= each->label.mode || each->label.mtime < old;
	}
	if (needed || !expired)
		return;
	if (hides_directory(finding) &&
	    !erase(pass, call, end[-1].holders, strdup(finding->path), true))
		return;
	for (const struct sets_group_version *each = finding->versions; each < end; each++)
		if (!each->label.mode)
			erase(pass, call, each->holders,
			      sets_head_path(finding->path, &each->label), false);
}

/* One name */

static void run_pass(struct pass *pass, struct sets_call *call)
{
	const struct sets_finding *finding = pass->finding;
	const struct sets_group_version *end = finding->versions + finding->count;
	struct sets_store_group *group = pass->group;
	/* Plain files alone are the user's own, however they differ. */
	bool ours = finding->count && !sets_version_is_plain(finding->versions);

	if (ours && !pass->settling->admits && sets_group_found(group, call))
		note_failure(pass, call);
	pass->usable =
		finding->answered &
		(pass->settling->admits ? group->stores : sets_group_standing(group).writable);
	pass->spread = true;
	pass->safe = ours && !finding->unread;
	for (const struct sets_group_version *each = finding->versions; ours && each < end;
	     each++) {
		if (sets_finding_lost(finding, each)) {
			bool kept = !keep_loser(pass, call, each);

			pass->changed |= kept || call->error == ESTALE;
			pass->safe = false;
			if (kept)
				continue;
			note_failure(pass, call);
		}
		if (each->fate == SETS_LEAF && !sets_version_is_plain(each))
			replicate(pass, call, each);
	}
	if (pass->changed)
		return;
	if (pass->safe)
		collect(pass, call);
	/* A removal is forgotten only by a look that finds nothing left of what it hides. */
	pass->changed =
		pass->erased && (pass->settling->flags & SETS_GROUP_TREE) && !pass->failure.error;
	if (ours && pass->usable != group->stores) {
		sets_group_blame(group, call, group->stores & ~pass->usable,
				 "a store has yet to hear of it");
		note_failure(pass, call);
	}
	if ((pass->settling->flags & SETS_GROUP_TREE) && pass->usable == group->stores &&
	    !pass->failure.error && !pass->changed) {
		collect_orphans(pass, call);
		forget_removals(pass, call);
	}
}

static unsigned look_flags(const struct settling *self)
{
	return SETS_LOOK_ALL | (self->admits ? SETS_LOOK_ADMIT : 0);
}

/* Whether a pass that changed something leaves another anything to do. */
static bool needs_another(const struct pass *pass)
{
	const struct sets_finding *finding = pass->finding;

	for (size_t i = 0; i < finding->count; i++)
		if (finding->versions[i].holders & pass->group->journal)
			return true;
	return finding->count > 1 || pass->failure.error || pass->usable != pass->group->stores ||
	       (pass->settling->flags & SETS_GROUP_TREE);
}

static int settle_name(struct settling *self, struct sets_call *call, const char *path)
{
	struct sets_store_group *group = self->group;
	struct pass pass = {.changed = true};
	bool exists = false, hides = false;
	int64_t changed = 0;

	/* Whoever holds it is writing the very thing that is to be settled. */
	if (sets_group_lock(group, call, path))
		return -1;
	sets_group_unlock(group, path);
	for (int passes = 0; pass.changed && passes < PASSES_MAX; passes++) {
		struct sets_finding *finding =
			sets_group_look(group, call, path, call->fresh_after, look_flags(self));

		if (!finding) {
			self->unspread = true;
			return -1;
		}
		pass = (struct pass){self, group, finding,
				     .verifies = !passes && (self->flags & SETS_GROUP_VERIFY)};
		run_pass(&pass, call);
		if (pass.changed)
			sets_memory_outdate(group, path);
		pass.changed &= needs_another(&pass);
		exists = finding->winner;
		hides = hides_directory(finding);
		changed = finding->asked;
		sets_finding_release(finding);
	}
	self->unspread |= !pass.spread || pass.usable != group->stores;

	char *parent = exists && !(self->flags & SETS_GROUP_TREE) ? sets_dir_name(path) : NULL;
	if ((hides && reunite(group, call, path, changed)) ||
	    (parent && *parent && reunite(group, call, parent, changed)))
		note_failure(&pass, call);
	free(parent);
	if (pass.changed && !pass.failure.error)
		return sets_fail(call, EAGAIN, "it keeps changing");
	return pass.failure.error ? sets_fail_as(call, &pass.failure) : 0;
}

/* Trees */

struct folder {
	struct settling *settling;
	struct sets_group_survey survey;
};

static int settle_tree(struct settling *self, struct sets_call *call, const char *path);

static int settle_told(struct settling *self, struct sets_call *call,
		       const struct sets_finding *finding)
{
	self->tally->files += finding->winner && !is_directory(finding);
	if (settle_name(self, call, finding->path) && call->error != ECANCELED)
		tell(self, finding->path, call->cause, true);
	if (finding->winner && sets_is_conflict(sets_last_name(finding->path)))
		tell(self, finding->path, "this version lost a conflict; merge or remove it",
		     false);
	return sets_call_check(call);
}

static int settle_entry(struct sets_call *call, size_t index, void *arg)
{
	const struct folder *folder = arg;

	return settle_told(folder->settling, call, folder->survey.findings[index]);
}

/* What is in a directory goes first, so that a removed one is empty when its turn comes. */
static int settle_tree(struct settling *self, struct sets_call *call, const char *path)
{
	struct folder folder = {.settling = self};
	struct sets_call each = *call;
	int result = 0;

	each.fresh_after = sets_wall();
	if (sets_group_survey(self->group, call, path, look_flags(self), &folder.survey)) {
		self->unspread = true;
		tell(self, path, call->cause, true);
		return sets_call_check(call);
	}
	self->unspread |= folder.survey.answered != self->group->stores;
	for (size_t i = 0; i < folder.survey.count && !result; i++)
		if (is_directory(folder.survey.findings[i]) ||
		    hides_directory(folder.survey.findings[i]))
			result = settle_tree(self, call, folder.survey.findings[i]->path);
	if (!result && sets_task_each(&each, folder.survey.count, WIDTH, settle_entry, &folder))
		result = sets_fail_as(call, &each);
	sets_survey_free(&folder.survey);
	return result;
}

/* Ask every store, once, so that the rest need not wait for those that are silent. */
static int muster(struct settling *self, struct sets_call *call, sets_mask *answered)
{
	struct sets_finding *finding =
		sets_group_look(self->group, call, SETS_MARKER_FILE, sets_wall(),
				look_flags(self) | SETS_LOOK_INSIST);

	if (!finding)
		return -1;
	*answered = finding->answered & self->group->stores;
	sets_finding_release(finding);
	return 0;
}

int sets_group_muster(struct sets_store_group *group, struct sets_call *call)
{
	return muster(&(struct settling){.group = group, .admits = true}, call, &(sets_mask){0});
}

/* A store that was silent when the group was founded has only missed some writes. */
static int join(struct settling *self, struct sets_call *call, const char *index)
{
	struct sets_store_group *group = self->group;
	sets_mask answered,
		store = SETS_BIT(strtoul(index, NULL, 10) % SETS_REPLICAS_MAX) & group->stores;

	self->admits = true;
	if (muster(self, call, &answered))
		return -1;
	if (store & ~answered)
		return sets_group_blame(group, call, store, "a store has yet to join the group");
	return sets_group_mark(group, call, store & ~sets_group_standing(group).founded);
}

/* Filling a disk that is not mounted would let its old files come back with it. */
static bool all_mounted(struct settling *self, struct sets_call call)
{
	struct sets_store_group *group = self->group;
	bool mounted = true;

	for (sets_mask rest = group->stores & ~sets_group_standing(group).writable; rest;) {
		unsigned member = sets_mask_take(&rest);
		struct sets_stat st;

		if (group->members[member].store->remote ||
		    !sets_replica_stat(group, member, &call, strdup(""), &st) ||
		    call.error != ENOENT)
			continue;
		sets_fail(&call, ENOENT, "%s: its directory is missing; mount it, or make it anew",
			  group->members[member].address);
		tell(self, "", call.cause, true);
		mounted = false;
	}
	return mounted;
}

static int repair(struct settling *self, struct sets_call *call, const char *path)
{
	struct sets_store_group *group = self->group;
	sets_mask answered;

	self->admits = !*path;
	if (muster(self, call, &answered))
		return -1;
	if (answered != group->stores) {
		sets_group_blame(group, call, group->stores & ~answered, "a store does not answer");
		tell(self, "", call->cause, true);
		self->admits = false;
	}
	self->admits = self->admits && all_mounted(self, *call);
	struct sets_finding *finding =
		*path ? sets_group_look(group, call, path, sets_wall(), look_flags(self)) : NULL;
	int result = !*path	      ? 0
		     : !finding	      ? -1
		     : finding->count ? 0
				      : sets_fail_errno(call, ENOENT);
	if (!result && (!finding || is_directory(finding) || hides_directory(finding)))
		result = settle_tree(self, call, path);
	if (!result && finding)
		result = settle_told(self, call, finding);
	sets_finding_release(finding);
	if (result || !self->admits || self->unspread)
		return result;
	return sets_group_mark(group, call, group->stores & ~sets_group_standing(group).marked);
}

int sets_group_settle(struct sets_store_group *group, struct sets_call *caller, const char *path,
		      unsigned flags, struct sets_group_tally *tally)
{
	struct settling self = {.group = group, .flags = flags, .tally = tally};
	struct sets_call call = *caller;

	/* What settling itself writes goes to the stores, under its own policy. */
	call.placement = (struct sets_placement){.sync = 2};
	call.eventual = call.hotspot = call.guest = false;
	call.max_time = 0;
	bool admits = (flags & SETS_GROUP_TREE) && !*path;
	group->admitting += admits;
	int result = flags & SETS_GROUP_TREE ? repair(&self, &call, path)
		     : strncmp(path, SETS_JOINING, strlen(SETS_JOINING))
			     ? settle_name(&self, &call, path)
			     : join(&self, &call, path + strlen(SETS_JOINING));
	group->admitting -= admits;
	return result ? sets_fail_as(caller, &call) : 0;
}
