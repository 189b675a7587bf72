/* Which of a name's versions is the newest; and reading the heads that say so. */
#include "config.h"

#include "group/parts.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

#define HEAD_MAX (1 << 30)
#define HEAD_KEPT_MAX (16 << 10)

/* Heads */

struct sets_call sets_finding_call(const struct sets_finding *finding, const struct sets_call *call)
{
	struct sets_call reading = *call;

	reading.eventual = false;
	reading.offline = finding->offline;
	/* An older listing would deny what this one saw. */
	reading.fresh_after = finding->offline ? 1 : MAX(call->fresh_after, finding->asked);
	return reading;
}

static uint64_t head_key(const char *path, struct sets_id id)
{
	return sets_hash(path, strlen(path)) ^ sets_hash(&id, sizeof(id));
}

void sets_head_remember(struct sets_store_group *group, const char *path, struct sets_id id,
			const struct sets_buf *text)
{
	uint64_t key = head_key(path, id);
	struct sets_kept_head *kept = &group->heads[key % SETS_HEADS_KEPT];

	if (text->length > HEAD_KEPT_MAX)
		return;
	pthread_mutex_lock(&group->lock);
	kept->key = key;
	sets_buf_free(&kept->text);
	sets_buf_add(&kept->text, text->data, text->length);
	pthread_mutex_unlock(&group->lock);
}

/* On failure, both are left empty. */
static bool parse(struct sets_buf *text, const struct sets_label *label,
		  struct sets_group_head *head)
{
	if (sets_head_parse(text, label, head))
		return true;
	sets_head_free(head);
	sets_buf_free(text);
	return false;
}

static bool recall_head(struct sets_store_group *group, const char *path,
			const struct sets_label *label, struct sets_group_head *head,
			struct sets_buf *text)
{
	uint64_t key = head_key(path, label->id);
	const struct sets_kept_head *kept = &group->heads[key % SETS_HEADS_KEPT];

	pthread_mutex_lock(&group->lock);
	if (kept->key == key && kept->text.length)
		sets_buf_add(text, kept->text.data, kept->text.length);
	pthread_mutex_unlock(&group->lock);
	return parse(text, label, head);
}

int sets_head_fetch(struct sets_store_group *group, unsigned member, struct sets_call *call,
		    char *object, const struct sets_label *label, struct sets_group_head *head,
		    struct sets_buf *text)
{
	struct sets_file *file = NULL;
	bool failed = sets_replica_open(group, member, call, object, SETS_OPEN_SEQUENTIAL, &file) ||
		      sets_file_slurp(file, call, HEAD_MAX, text);

	*head = (struct sets_group_head){0};
	sets_file_close(file);
	if (failed)
		sets_buf_free(text);
	else if (parse(text, label, head))
		return 0;
	else
		sets_fail(call, EBADMSG, "a head is damaged");
	if (call->error != ENOENT)
		sets_replica_failed(group, member, call);
	return -1;
}

static int fetch_from_any(struct sets_store_group *group, struct sets_call *call,
			  const struct sets_finding *finding,
			  const struct sets_group_version *version, struct sets_group_head *head,
			  struct sets_buf *text)
{
	sets_mask others = group->stores & ~version->holders & ~sets_group_standing(group).suspect;
	sets_mask failed = 0, damaged = 0;

	for (sets_mask rest = version->holders | others; rest;) {
		sets_mask listed = rest & version->holders;
		unsigned member = sets_group_fastest(group, listed ? listed : rest, 0);
		struct sets_call reading = sets_finding_call(finding, call);

		rest &= ~SETS_BIT(member);
		if (!sets_head_fetch(group, member, &reading,
				     sets_head_path(finding->path, &version->label),
				     &version->label, head, text)) {
			sets_head_remember(group, finding->path, version->label.id, text);
			return 0;
		}
		if (sets_call_check(call))
			return -1;
		if (reading.error == EBADMSG)
			damaged |= SETS_BIT(member);
		else if (reading.error != ENOENT && reading.error != ESTALE && listed)
			failed |= SETS_BIT(member);
	}
	if (failed)
		return sets_group_blame(group, call, failed, "its head cannot be read");
	return damaged ? sets_fail(call, EBADMSG, "every copy of its head is damaged")
		       : sets_fail(call, ESTALE, "it was replaced while it was being read");
}

int sets_head_load(struct sets_store_group *group, struct sets_call *call,
		   const struct sets_finding *finding, const struct sets_group_version *version,
		   struct sets_group_head *head, struct sets_buf *text)
{
	struct sets_buf unwanted = {0};
	bool failed = !recall_head(group, finding->path, &version->label, head,
				   text ? text : &unwanted) &&
		      fetch_from_any(group, call, finding, version, head, text ? text : &unwanted);

	sets_buf_free(&unwanted);
	return failed ? -1 : 0;
}

/* Versions */

/* In whole seconds, since a listing and a stat may round differently. */
struct sets_id sets_plain_id(const struct sets_stat *st)
{
	uint64_t facts[] = {htobe64((uint64_t)st->size),
			    htobe64((uint64_t)(st->mtime / SETS_SECOND))};

	return (struct sets_id){0, S_ISDIR(st->mode) ? 0 : sets_checksum(facts, sizeof(facts))};
}

struct sets_copies sets_finding_copies(const struct sets_finding *finding,
				       const struct sets_group_version *version)
{
	for (size_t i = 0; sets_label_has_copies(&version->label) && i < finding->copies_count; i++)
		if (finding->copies[i].data == version->label.data)
			return finding->copies[i];
	return (struct sets_copies){0};
}

bool sets_finding_lost(const struct sets_finding *finding, const struct sets_group_version *version)
{
	const struct sets_label *own = &version->label;

	if (version->fate != SETS_LEAF || version == finding->winner || !own->mode ||
	    S_ISDIR(own->mode))
		return false;
	const struct sets_label *best = &finding->winner->label;
	return !S_ISREG(own->mode) || !S_ISREG(best->mode) || sets_version_is_plain(version) ||
	       own->size != best->size || own->digest != best->digest;
}

void sets_version_stat(const struct sets_group_version *version, struct sets_stat *st)
{
	const struct sets_label *label = &version->label;

	sets_stat_init(st, label->mode & S_IFMT);
	st->mode = label->mode;
	st->size = S_ISDIR(label->mode) ? 0 : label->size;
	st->mtime = label->mtime;
	if (version->plain_version)
		snprintf(st->version, sizeof(st->version), "%s", version->plain_version);
	else
		snprintf(st->version, sizeof(st->version), "v%" PRIu64 "-%" PRIx64,
			 label->id.generation, label->id.run);
}

#define DESCENDING(a, b)                                                                           \
	do                                                                                         \
		if ((a) != (b))                                                                    \
			return (a) > (b) ? -1 : 1;                                                 \
	while (0)

/* The same order on every machine, so that all agree on a winner. */
static int compare(const void *first, const void *second)
{
	const struct sets_label *one = &((const struct sets_group_version *)first)->label;
	const struct sets_label *other = &((const struct sets_group_version *)second)->label;

	DESCENDING(one->id.generation, other->id.generation);
	if (!one->id.generation)
		DESCENDING(one->mtime, other->mtime);
	DESCENDING(one->id.run, other->id.run);
	DESCENDING(one->revision, other->revision);
	DESCENDING(one->mtime, other->mtime);
	DESCENDING(one->mode, other->mode);
	return 0;
}

static bool is_plain_directory(const struct sets_group_version *version)
{
	return sets_version_is_plain(version) && S_ISDIR(version->label.mode);
}

/* Decide what a leaf makes of the versions below it. */
static int judge_below(struct sets_store_group *group, struct sets_call *call,
		       struct sets_finding *finding, struct sets_group_version *leaf)
{
	struct sets_group_version *end = finding->versions + finding->count;
	struct sets_group_head head;
	bool doubtful = false;

	for (struct sets_group_version *each = leaf + 1; each < end; each++) {
		if (each->label.id.run == leaf->label.id.run && !sets_version_is_plain(each))
			each->fate = SETS_REPLACED;
		else if (is_plain_directory(each))
			each->fate = SETS_HIDDEN;
		else
			doubtful |= each->fate != SETS_REPLACED;
	}
	if (!doubtful)
		return 0;
	bool unread = sets_head_load(group, call, finding, leaf, &head, NULL);
	if (unread && call->error != EBADMSG && (call->error == ESTALE || !finding->tolerant))
		return -1;
	finding->unread |= unread;
	for (struct sets_group_version *each = leaf + 1; each < end; each++) {
		if (each->fate == SETS_REPLACED || is_plain_directory(each))
			continue;
		if (!unread && sets_head_replaces(&head, each->label.id))
			each->fate = SETS_REPLACED;
		/* The writer did not see this plain file, but it was there, on a silent store. */
		else if (unread ||
			 (sets_version_is_plain(each) && each->label.mtime <= head.written))
			each->fate = SETS_HIDDEN;
	}
	sets_head_free(&head);
	return 0;
}

/* A journalled change of mode or time, to a version that is long gone, has nothing to change. */
static bool is_stranded(const struct sets_store_group *group, const struct sets_finding *finding,
			const struct sets_group_version *version)
{
	for (size_t i = 0; i < finding->count; i++) {
		const struct sets_group_version *each = &finding->versions[i];

		if (each->label.id.run == version->label.id.run &&
		    each->label.id.generation == version->label.id.generation &&
		    (each->holders != group->journal || !each->label.revision))
			return false;
	}
	return finding->sure;
}

int sets_finding_judge(struct sets_store_group *group, struct sets_call *call,
		       struct sets_finding *finding)
{
	bool plain_shown = false;

	if (finding->count > 1)
		qsort(finding->versions, finding->count, sizeof(*finding->versions), compare);
	for (size_t i = 0; i < finding->count; i++) {
		struct sets_group_version *version = &finding->versions[i];
		const struct sets_group_version *winner = finding->winner;

		if (version->label.revision && is_stranded(group, finding, version))
			version->fate = SETS_REPLACED;
		if (version->fate != SETS_LEAF)
			continue;
		if (!sets_version_is_plain(version)) {
			if (judge_below(group, call, finding, version))
				return -1;
		} else if (!S_ISDIR(version->label.mode)) {
			/* Of plain files that differ, the union has the latest. */
			version->fate = plain_shown ? SETS_HIDDEN : SETS_LEAF;
			plain_shown = true;
		}
		/* A write beats a removal, and a directory beats a file: so nothing is lost. */
		if (version->fate == SETS_LEAF && version->label.mode &&
		    (!winner || (S_ISDIR(version->label.mode) && !S_ISDIR(winner->label.mode))))
			finding->winner = version;
	}
	return 0;
}
