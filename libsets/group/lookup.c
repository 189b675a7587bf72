/* Asking the members what they hold of a name or a directory. */
#include "config.h"

#include "group/parts.h"

#include "base/task.h"

#include <sys/param.h>

#define MARKER_AGE (10 * SETS_SECOND)
/* How long a member that was silent is given, when its answer can be done without. */
#define GLANCE (250 * SETS_MS)
#define FOUNDING_TRIES 4
#define WIDTH 32

/* One member's entry, followed by its name and its version, each with a NUL. */
struct item {
	uint32_t mode;
	bool cached, partial;
	int64_t size, mtime;
};

struct search {
	struct sets_group_round round;
	char *dir, *name; /* name is NULL for a whole directory */
	char stem[SETS_OBJECT_TEXT];
	struct answer {
		struct search *search;
		unsigned member;
		struct sets_buf items;
		bool present, has_head;
	} answers[SETS_REPLICAS_MAX];
};

/* One member */

static int add_item(struct sets_buf *items, struct sets_call *call, const char *name,
		    const struct sets_stat *st)
{
	struct item item = {st->mode, st->cached, st->partial, st->size, st->mtime};

	sets_buf_add(items, &item, sizeof(item));
	sets_buf_add(items, name, strlen(name) + 1);
	sets_buf_add(items, st->version, strlen(st->version) + 1);
	return items->failed ? sets_fail_errno(call, ENOMEM) : 0;
}

/* Returns its name, or NULL at the end. */
static const char *next_item(const struct sets_buf *items, size_t *at, struct sets_stat *st)
{
	struct item item;

	if (*at >= items->length)
		return NULL;
	memcpy(&item, items->data + *at, sizeof(item));
	const char *name = items->data + *at + sizeof(item), *version = name + strlen(name) + 1;
	*at = (size_t)(version - items->data) + strlen(version) + 1;
	*st = (struct sets_stat){.mode = item.mode,
				 .cached = item.cached,
				 .partial = item.partial,
				 .size = item.size,
				 .mtime = item.mtime};
	memcpy(st->version, version, strlen(version) + 1);
	return name;
}

static enum sets_group_object classify(const char *name, const struct sets_stat *st,
				       char stem[SETS_OBJECT_TEXT], struct sets_label *label)
{
	if (S_ISREG(st->mode))
		return sets_object_parse(name, stem, label);
	sets_stem_of(name, stem);
	return SETS_STORED_PLAIN;
}

static int take_entry(struct sets_call *call, const char *name, const struct sets_stat *st,
		      void *arg)
{
	struct answer *answer = arg;
	const struct search *search = answer->search;
	char stem[SETS_OBJECT_TEXT];
	struct sets_label label;

	if (st->stale && !call->offline)
		return sets_fail(call, EHOSTUNREACH, "no answer");
	if (!*name || strchr(name, '/') || (!*search->dir && !strcmp(name, SETS_MARKER_FILE)))
		return 0;
	enum sets_group_object kind = classify(name, st, stem, &label);
	if ((search->name && strcmp(stem, search->stem)) ||
	    (kind == SETS_STORED_PLAIN && answer->member == search->round.group->count))
		return 0;
	answer->has_head |= kind == SETS_STORED_HEAD && label.mode;

	struct sets_stat listed = *st;
	listed.partial &= kind == SETS_STORED_PLAIN && !S_ISDIR(st->mode);
	return add_item(&answer->items, call, name, &listed);
}

struct completion {
	const struct answer *answer;
	size_t *places; /* of the partial items */
	struct sets_stat *stats;
};

static int complete_item(struct sets_call *call, size_t index, void *arg)
{
	const struct completion *self = arg;
	const struct search *search = self->answer->search;
	struct sets_stat *st = &self->stats[index];
	size_t at = self->places[index];
	const char *name = next_item(&self->answer->items, &at, st);

	if (!sets_replica_stat(search->round.group, self->answer->member, call,
			       sets_path_join(search->dir, name), st))
		return 0;
	st->mode = 0;
	return call->error == ENOENT ? 0 : -1;
}

/* Plain files are told apart by their sizes and times, which a listing may not give. */
static int complete(struct answer *answer, struct sets_call *call, bool remote)
{
	struct sets_buf places = {0}, items = {0};
	struct sets_stat st;

	for (size_t at = 0, place = 0; next_item(&answer->items, &at, &st); place = at)
		if (st.partial)
			sets_buf_add(&places, &place, sizeof(place));
	if (!places.length && !places.failed)
		return 0;

	size_t count = places.length / sizeof(size_t), at = 0, index = 0;
	struct completion self = {answer, (size_t *)places.data, calloc(count + 1, sizeof(st))};
	int result = self.stats && !places.failed
			     ? sets_task_each(call, count, remote ? WIDTH : 1, complete_item, &self)
			     : sets_fail_errno(call, ENOMEM);
	for (const char *name;
	     !result && self.stats && (name = next_item(&answer->items, &at, &st));) {
		const struct sets_stat *whole = st.partial ? &self.stats[index++] : &st;

		result = whole->mode ? add_item(&items, call, name, whole) : 0;
	}
	sets_buf_free(&answer->items);
	answer->items = items;
	sets_buf_free(&places);
	free(self.stats);
	return result;
}

static bool is_absent(const struct sets_call *call)
{
	return call->error == ENOENT || call->error == ENOTDIR || call->error == ELOOP;
}

static int list_member(struct answer *answer, struct sets_call *call)
{
	const struct search *search = answer->search;
	struct sets_store_group *group = search->round.group;
	const struct sets_replica *self = &group->members[answer->member];
	char *full = sets_path_join(self->root, search->dir);
	struct sets_stat st;

	if (!full)
		return sets_fail_errno(call, ENOMEM);
	answer->present =
		!sets_store_list(self->store, call, full, search->stem, 0, take_entry, answer);
	free(full);
	if (!answer->present)
		return is_absent(call) ? 0 : -1;
	if (complete(answer, call, self->store->remote))
		return -1;
	/* The plain file's name does not start with the stem, so the listing may lack it. */
	if (!search->name || !strcmp(search->name, search->stem) || call->offline)
		return 0;
	if (sets_replica_stat(group, answer->member, call,
			      sets_path_join(search->dir, search->name), &st))
		return is_absent(call) || call->error == ENAMETOOLONG ? 0 : -1;
	return take_entry(call, search->name, &st, answer);
}

static int ask_member(struct sets_group_round *round, unsigned member, struct sets_call *call)
{
	struct answer *answer = &((struct search *)round)->answers[member];
	struct sets_store_group *group = round->group;
	struct sets_replica *self = &group->members[member];
	int64_t began = sets_now();
	int result = list_member(answer, call);
	int64_t took = sets_now() - began;

	if (call->offline)
		return result;
	/* An answer from a disk that is not mounted must not pass for "no such file". */
	if (!result)
		result = sets_replica_check(
			group, member, call,
			self->store->remote && answer->present ? began - MARKER_AGE : began);
	pthread_mutex_lock(&group->lock);
	self->suspect |= result && call->error != ECANCELED;
	if (!result)
		self->latency = self->latency ? (3 * self->latency + took) / 4 : took;
	pthread_mutex_unlock(&group->lock);
	return result;
}

/* All of them */

static void destroy_search(struct sets_group_round *round)
{
	struct search *search = (struct search *)round;

	for (size_t i = 0; i < SETS_REPLICAS_MAX; i++)
		sets_buf_free(&search->answers[i].items);
	free(search->dir);
	free(search->name);
}

static struct search *new_search(struct sets_store_group *group, struct sets_call *call,
				 const char *path, bool whole)
{
	struct search *search =
		sets_round_new(group, call, sizeof(*search), ask_member, destroy_search);
	const char *name = sets_last_name(path);

	if (!search)
		return NULL;
	for (unsigned i = 0; i <= group->count; i++)
		search->answers[i] = (struct answer){.search = search, .member = i};
	search->dir = whole ? strdup(path) : sets_dir_name(path);
	if (!whole) {
		search->name = strdup(name);
		sets_stem_of(name, search->stem);
	}
	/* The journal is first, because what leaves it is by then on the stores. */
	if (!search->dir || (!whole && !search->name))
		sets_fail_errno(call, ENOMEM);
	else if (!list_member(&search->answers[group->count], call))
		return search;
	sets_round_release(&search->round);
	return NULL;
}

static bool is_sure(struct sets_store_group *group, sets_mask good, unsigned flags)
{
	return sets_group_is_quorum(group, good) ||
	       ((flags & SETS_LOOK_ADMIT) && good == group->stores);
}

/* Whether those who have not answered could add nothing that is needed. */
static bool is_decided(const struct search *search, sets_mask good, unsigned flags)
{
	struct sets_store_group *group = search->round.group;

	if (!search->name || (flags & (SETS_LOOK_ALL | SETS_LOOK_INSIST)) ||
	    !(sets_group_standing(group).marked & good))
		return false;
	for (good |= group->journal; good;)
		if (search->answers[sets_mask_take(&good)].has_head)
			return true;
	return flags & SETS_LOOK_QUICK;
}

static int gather(struct search *search, struct sets_call *call, unsigned flags, sets_mask *good)
{
	struct sets_group_round *round = &search->round;
	struct sets_store_group *group = round->group;
	sets_mask done = 0, well = group->stores & ~sets_group_standing(group).suspect;
	bool insist = (flags & SETS_LOOK_INSIST) || call->offline;
	int64_t until = flags & SETS_LOOK_TOLERANT ? sets_patience(round->began, call) : 0;
	int more = 1;

	*good = 0;
	sets_round_ask(round, group->stores, insist);
	while (more > 0 && !is_sure(group, *good, flags)) {
		bool hopeful = sets_mask_count(*good | (well & ~done)) >= group->majority;

		if (!hopeful && !until)
			sets_round_ask(round, group->stores, true);
		if (!(well & ~done) && until)
			until = MIN(until, round->began + GLANCE);
		more = sets_round_wait(round, call, group->stores, until, &done, good);
		if (!more && !until && round->asked != group->stores) {
			sets_round_ask(round, group->stores, true);
			more = 1;
		}
	}
	until = insist ? 0 : sets_patience(round->began, call);
	while (more > 0 && !is_decided(search, *good, flags))
		more = sets_round_wait(round, call, insist ? group->stores : well, until, &done,
				       good);
	return more < 0 ? -1 : 0;
}

struct outcome {
	struct search *search;
	int64_t asked;
	sets_mask good;
	bool sure, offline;
};

static int search_once(struct sets_store_group *group, struct sets_call *call, const char *path,
		       bool whole, unsigned flags, struct outcome *outcome)
{
	if (outcome->search)
		sets_round_release(&outcome->search->round);
	outcome->asked = sets_wall();
	outcome->offline = call->offline;
	outcome->search = new_search(group, call, path, whole);
	if (!outcome->search || gather(outcome->search, call, flags, &outcome->good))
		return -1;
	outcome->sure = !call->offline && is_sure(group, outcome->good, flags);
	return 0;
}

/* Another writer may be half way through marking a new group's members. */
static bool may_be_founding(struct sets_store_group *group)
{
	pthread_mutex_lock(&group->lock);
	bool recent = group->established > 1 && sets_now() - group->established < MARKER_AGE;
	pthread_mutex_unlock(&group->lock);
	return recent;
}

/* The caller releases outcome->search, if there is one. */
static int run_search(struct sets_store_group *group, struct sets_call *call, const char *path,
		      bool whole, unsigned flags, struct outcome *outcome)
{
	*outcome = (struct outcome){0};
	for (int tries = 1;; tries++) {
		if (search_once(group, call, path, whole, flags, outcome))
			return -1;
		if (outcome->sure || !may_be_founding(group) || tries == FOUNDING_TRIES ||
		    (flags & SETS_LOOK_TOLERANT) ||
		    sets_mask_count(outcome->good) < group->majority ||
		    sets_call_sleep(call, tries * GLANCE / 2))
			break;
	}
	if (outcome->sure || ((flags & SETS_LOOK_TOLERANT) && outcome->good))
		return 0;
	if (flags & SETS_LOOK_TOLERANT) {
		struct sets_call offline = *call;

		offline.offline = true;
		if (search_once(group, &offline, path, whole, 0, outcome))
			return sets_fail_as(call, &offline);
		if (outcome->good || outcome->search->answers[group->count].items.length ||
		    sets_group_defers(group, call))
			return 0;
	}
	sets_mask counted = outcome->good & sets_group_standing(group).writable;
	return sets_group_blame(group, call, group->stores & ~counted,
				"%u of %u stores answered, too few to know the newest version",
				sets_mask_count(counted), group->count);
}

/* Findings */

void sets_finding_release(struct sets_finding *finding)
{
	if (!finding || atomic_fetch_sub(&finding->references, 1) != 1)
		return;
	for (size_t i = 0; i < finding->count; i++)
		free(finding->versions[i].plain_version);
	free(finding->versions);
	free(finding->copies);
	free(finding->path);
	free(finding);
}

static struct sets_finding *new_finding(const struct outcome *outcome, const char *stem)
{
	struct sets_finding *finding = calloc(1, sizeof(*finding) + strlen(stem) + 1);

	if (!finding)
		return NULL;
	finding->references = 1;
	finding->asked = outcome->asked;
	finding->answered = outcome->good | outcome->search->round.group->journal;
	finding->sure = outcome->sure;
	finding->offline = outcome->offline;
	memcpy(finding->stem, stem, strlen(stem) + 1);
	return finding;
}

static bool add_copy(struct sets_finding *finding, unsigned member, uint64_t data, bool cached)
{
	size_t i = 0;

	while (i < finding->copies_count && finding->copies[i].data != data)
		i++;
	if (i == finding->copies_count) {
		struct sets_copies *copies = reallocarray(finding->copies, i + 1, sizeof(*copies));

		if (!copies)
			return false;
		finding->copies = copies;
		copies[finding->copies_count++] = (struct sets_copies){.data = data};
	}
	finding->copies[i].holders |= SETS_BIT(member);
	finding->copies[i].cached |= cached ? SETS_BIT(member) : 0;
	return true;
}

static bool is_same(const struct sets_label *one, const struct sets_label *other)
{
	return one->id.generation == other->id.generation && one->id.run == other->id.run &&
	       (!one->id.generation || (one->revision == other->revision &&
					one->mode == other->mode && one->mtime == other->mtime));
}

static bool add_version(struct sets_finding *finding, unsigned member,
			const struct sets_label *label, const char *plain_version)
{
	size_t i = 0;

	while (i < finding->count && !is_same(&finding->versions[i].label, label))
		i++;
	if (i == finding->count) {
		struct sets_group_version *versions =
			reallocarray(finding->versions, i + 1, sizeof(*versions));

		if (!versions)
			return false;
		finding->versions = versions;
		versions[finding->count++] = (struct sets_group_version){.label = *label};
		if (plain_version && !(versions[i].plain_version = strdup(plain_version)))
			return false;
	}
	finding->versions[i].holders |= SETS_BIT(member);
	return true;
}

static bool add_object(struct sets_map *findings, const struct outcome *outcome, unsigned member,
		       const char *object, const struct sets_stat *st)
{
	char stem[SETS_OBJECT_TEXT];
	struct sets_label label;
	enum sets_group_object kind = classify(object, st, stem, &label);
	struct sets_finding *finding = sets_map_get(findings, stem);
	const char *name = kind == SETS_STORED_PLAIN ? object : sets_stem_name(stem);

	if (!finding && (finding = new_finding(outcome, stem)) &&
	    sets_map_put(findings, finding->stem, finding)) {
		sets_finding_release(finding);
		return false;
	}
	if (!finding || (name && !finding->path &&
			 !(finding->path = sets_path_join(outcome->search->dir, name))))
		return false;
	if (kind == SETS_STORED_COPY)
		return add_copy(finding, member, label.data, st->cached);
	if (kind == SETS_STORED_HEAD)
		return add_version(finding, member, &label, NULL);
	label = (struct sets_label){sets_plain_id(st), .mode = st->mode, .size = st->size,
				    .mtime = st->mtime};
	return add_version(finding, member, &label, st->version);
}

static void release_finding(void *finding)
{
	sets_finding_release(finding);
}

/* Sort the members' answers by name. */
static int collate(const struct outcome *outcome, struct sets_call *call, struct sets_map *findings)
{
	struct sets_stat st;

	for (sets_mask rest = outcome->good | outcome->search->round.group->journal; rest;) {
		const struct answer *answer = &outcome->search->answers[sets_mask_take(&rest)];
		size_t at = 0;

		for (const char *name; (name = next_item(&answer->items, &at, &st));) {
			if (!add_object(findings, outcome, answer->member, name, &st)) {
				sets_map_free(findings, release_finding);
				return sets_fail_errno(call, ENOMEM);
			}
		}
	}
	return 0;
}

static struct sets_finding *look_anew(struct sets_store_group *group, struct sets_call *call,
				      const char *path, unsigned flags)
{
	struct sets_finding *finding = NULL;
	struct sets_map findings = {0};
	struct outcome outcome;

	if (!run_search(group, call, path, false, flags, &outcome) &&
	    !collate(&outcome, call, &findings)) {
		finding = sets_map_get(&findings, outcome.search->stem);
		sets_map_free(&findings, NULL);
		finding = finding ? finding : new_finding(&outcome, outcome.search->stem);
		if (!finding || (!finding->path && !(finding->path = strdup(path)))) {
			sets_fail_errno(call, ENOMEM);
			sets_finding_release(finding);
			finding = NULL;
		}
	}
	if (outcome.search)
		sets_round_release(&outcome.search->round);
	return finding;
}

struct sets_finding *sets_group_look(struct sets_store_group *group, struct sets_call *call,
				     const char *path, int64_t fresh, unsigned flags)
{
	bool crowded = false;
	struct sets_finding *finding = sets_memory_recall(group, path, fresh, flags, &crowded);

	if (!finding && crowded) {
		char *dir = sets_dir_name(path);
		struct sets_group_survey survey;

		if (dir && !sets_group_survey(group, call, dir, flags, &survey))
			sets_survey_free(&survey);
		free(dir);
		finding = sets_memory_recall(group, path, fresh, flags, NULL);
	}
	if (finding)
		return finding;
	/* A head that was listed may be replaced and removed before it is read. */
	for (int tries = 1; (finding = look_anew(group, call, path, flags)); tries++) {
		finding->tolerant = flags & SETS_LOOK_TOLERANT;
		if (!sets_finding_judge(group, call, finding))
			break;
		sets_finding_release(finding);
		if (call->error != ESTALE || tries == SETS_RACES_MAX)
			return NULL;
	}
	if (finding && (finding->winner || !(flags & SETS_LOOK_QUICK)))
		sets_memory_add(group, finding);
	return finding;
}

/* Directories */

struct judging {
	struct sets_store_group *group;
	const char *dir;
	unsigned flags;
	struct sets_finding **findings;
};

/* A long name is only in its heads. If none of them is intact, it stays unknown. */
static int learn_name(const struct judging *self, struct sets_call *call,
		      struct sets_finding *finding)
{
	struct sets_call reading = sets_finding_call(finding, call);
	bool failed = false;

	for (size_t i = 0; i < finding->count; i++) {
		const struct sets_label *label = &finding->versions[i].label;

		for (sets_mask rest = finding->versions[i].holders; rest && !finding->path;) {
			char stem[SETS_OBJECT_TEXT] = "";
			struct sets_buf text = {0};
			struct sets_group_head head;

			if (sets_head_fetch(self->group, sets_mask_take(&rest), &reading,
					    sets_head_path_in(self->dir, finding->stem, label),
					    label, &head, &text)) {
				failed |= reading.error != ENOENT && reading.error != EBADMSG;
				continue;
			}
			if (head.name.length && !strchr(head.name.data, '/'))
				sets_stem_of(head.name.data, stem);
			if (!strcmp(stem, finding->stem))
				finding->path = sets_path_join(self->dir, head.name.data);
			sets_head_free(&head);
			sets_buf_free(&text);
		}
	}
	return failed && !finding->path ? sets_fail_as(call, &reading) : 0;
}

static int judge_one(struct sets_call *call, size_t index, void *arg)
{
	const struct judging *self = arg;
	struct sets_finding *finding = self->findings[index];

	finding->tolerant = self->flags & SETS_LOOK_TOLERANT;
	if (!finding->path && learn_name(self, call, finding))
		return -1;
	if (!finding->path || !sets_finding_judge(self->group, call, finding))
		return 0;
	if (call->error != ESTALE)
		return -1;
	self->findings[index] =
		sets_group_look(self->group, call, finding->path, sets_wall(), self->flags);
	sets_finding_release(finding);
	return self->findings[index] ? 0 : -1;
}

static int judge_all(struct sets_store_group *group, struct sets_call *call, const char *path,
		     unsigned flags, struct sets_map *findings, struct sets_group_survey *survey)
{
	size_t cursor = 0, doubtful = 0, kept = 0;

	survey->findings = calloc(findings->count + 1, sizeof(struct sets_finding *));
	for (struct sets_finding *finding;
	     survey->findings && (finding = sets_map_next(findings, &cursor));) {
		survey->findings[survey->count++] = finding;
		doubtful += finding->count > 1 || !finding->path;
	}
	sets_map_free(findings, survey->findings ? NULL : release_finding);
	if (!survey->findings)
		return sets_fail_errno(call, ENOMEM);
	if (sets_task_each(call, survey->count, (unsigned)MIN(doubtful + 1, WIDTH), judge_one,
			   &(struct judging){group, path, flags, survey->findings}))
		return -1;
	for (size_t i = 0; i < survey->count; i++) {
		if (survey->findings[i]->path)
			survey->findings[kept++] = survey->findings[i];
		else
			sets_finding_release(survey->findings[i]);
	}
	survey->count = kept;
	return 0;
}

int sets_group_survey(struct sets_store_group *group, struct sets_call *call, const char *path,
		      unsigned flags, struct sets_group_survey *survey)
{
	struct sets_map findings = {0};
	struct outcome outcome;

	*survey = (struct sets_group_survey){0};
	bool failed = run_search(group, call, path, true, flags, &outcome) ||
		      collate(&outcome, call, &findings);
	survey->answered = outcome.good;
	if (outcome.search)
		sets_round_release(&outcome.search->round);
	if (failed || judge_all(group, call, path, flags, &findings, survey)) {
		sets_survey_free(survey);
		return -1;
	}
	if (outcome.sure)
		sets_memory_add_survey(group, path, survey, outcome.asked);
	return 0;
}

void sets_survey_free(struct sets_group_survey *survey)
{
	for (size_t i = 0; i < survey->count; i++)
		sets_finding_release(survey->findings[i]);
	free(survey->findings);
	*survey = (struct sets_group_survey){0};
}
