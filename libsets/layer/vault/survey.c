#include "config.h"

#include "layer/vault/survey.h"

#include "name/name.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define STRAY_NAME "recovered-%s"

struct reached {
	char stored[SETS_STORED_MAX];
	char path[];
};

struct directory {
	struct sets_survey *survey;
	const char *path;
	struct sets_buf entries, tags;
};

void sets_survey_trouble(struct sets_survey *survey, const char *path)
{
	survey->troubles++;
	survey->report(survey, path, survey->visit->call);
}

int sets_survey_refuse_loser(struct sets_survey *survey, const struct sets_found *found)
{
	return *found->entry->loss.suffix
		       ? sets_fail(survey->visit->call, EIO,
				   "this version lost a conflict; merge or remove it")
		       : 0;
}

bool sets_survey_reached(const struct sets_survey *survey, const char *stored)
{
	return sets_map_get(&survey->reached, stored);
}

void sets_survey_end(struct sets_survey *survey)
{
	sets_map_free(&survey->reached, free);
}

/* Remember that a path leads to a stored name; or, if another did, say which. */
static int reach(struct sets_map *map, struct sets_call *call, const char *stored, const char *path,
		 const char **first)
{
	struct reached *reached = sets_map_get(map, stored);

	if (reached) {
		*first = reached->path;
		return 0;
	}
	reached = malloc(sizeof(*reached) + strlen(path) + 1);
	if (reached) {
		stpcpy(reached->stored, stored);
		stpcpy(reached->path, path);
	}
	if (reached && !sets_map_put(map, reached->stored, reached))
		return 0;
	free(reached);
	return sets_fail_errno(call, ENOMEM);
}

static int reach_all(struct sets_survey *survey, struct sets_found *found)
{
	const struct sets_node *node = &found->file->head.node;
	char stored[SETS_STORED_MAX];

	if (found->file != found->entry &&
	    reach(&survey->reached, survey->visit->call, sets_dentry_stored(found->file, stored),
		  found->path, &found->first_path))
		return -1;
	/* A loser may share segments with the winner, and nothing is pruned while there is one. */
	if (node->kind == SETS_INLINE || *found->entry->loss.suffix)
		return 0;
	sets_stored_name(node->kind == SETS_DIRECTORY ? SETS_TREE_AREA : SETS_DATA_AREA, node->id,
			 NULL, stored);
	return reach(&survey->reached, survey->visit->call, stored, found->path,
		     &found->first_path);
}

static int gather(struct sets_visit *visit, struct sets_dentry *entry,
		  const struct sets_call *failure, void *arg)
{
	struct directory *directory = arg;
	char *path = failure ? sets_path_join(directory->path, entry->head.name) : NULL;

	sets_buf_add(&directory->tags, entry->head.slot.tag, SETS_ID);
	if (path) {
		sets_fail_as(visit->call, failure);
		sets_survey_trouble(directory->survey, path);
	} else if (entry->exists) {
		sets_buf_add(&directory->entries, entry, sizeof(*entry));
	}
	bool failed = directory->tags.failed || directory->entries.failed || (failure && !path);
	free(path);
	return failed ? sets_fail_errno(visit->call, ENOMEM) : 0;
}

static int by_name(const void *a, const void *b)
{
	return strcmp(((const struct sets_dentry *)a)->head.name,
		      ((const struct sets_dentry *)b)->head.name);
}

static int by_id(const void *a, const void *b)
{
	return memcmp(a, b, SETS_ID);
}

static int tell_gone(struct directory *directory, const struct sets_slot *slot)
{
	struct sets_survey *survey = directory->survey;
	struct sets_visit *visit = survey->visit;
	struct sets_head last = {.slot = *slot};
	struct sets_seen seen;

	if (sets_ledger_get(visit->vault->ledger, visit->call, slot, &seen))
		return -1;
	if (sets_head_decode(&last, visit->call, &visit->view->epochs, seen.head, seen.length) ||
	    last.move.stage == SETS_LEAVING)
		return 0;
	char *path = sets_path_join(directory->path, last.name);
	int result =
		path ? survey->gone(survey, path, &last) : sets_fail_errno(visit->call, ENOMEM);
	free(path);
	return result;
}

static int find_gone(struct directory *directory, const uint8_t folder[SETS_ID])
{
	struct sets_visit *visit = directory->survey->visit;
	size_t count = directory->tags.length / SETS_ID;
	struct sets_buf known = {0};
	struct sets_slot slot;
	int result = sets_ledger_tags(visit->vault->ledger, visit->call, folder, &known);

	if (count)
		qsort(directory->tags.data, count, SETS_ID, by_id);
	memcpy(slot.folder, folder, SETS_ID);
	for (size_t at = 0; !result && at < known.length; at += SETS_ID) {
		memcpy(slot.tag, known.data + at, SETS_ID);
		if (!count || !bsearch(slot.tag, directory->tags.data, count, SETS_ID, by_id))
			result = tell_gone(directory, &slot);
	}
	sets_buf_free(&known);
	return result;
}

static int descend(struct sets_survey *survey, const char *path, const struct sets_node *dir)
{
	struct directory directory = {.survey = survey, .path = path};
	struct sets_call *call = survey->visit->call;
	int result = sets_dentry_list(survey->visit, dir, gather, &directory) ||
		     (survey->gone && find_gone(&directory, dir->id));
	struct sets_dentry *entries = (struct sets_dentry *)directory.entries.data;
	size_t count = directory.entries.length / sizeof(*entries);

	/* Damage is gone past. A store that does not answer is not, lest something be missed. */
	if (result && call->error == EIO && !call->transient) {
		sets_survey_trouble(survey, path);
		result = 0;
	}
	if (count)
		qsort(entries, count, sizeof(*entries), by_name);
	for (size_t i = 0; !result && i < count; i++) {
		char *child = sets_path_join(path, entries[i].head.name);

		result = child ? sets_survey_from(survey, child, &entries[i])
			       : sets_fail_errno(call, ENOMEM);
		free(child);
	}
	sets_buf_free(&directory.entries);
	sets_buf_free(&directory.tags);
	return result ? -1 : 0;
}

static int survey_found(struct sets_survey *survey, struct sets_found *found)
{
	const struct sets_node *node = &found->entry->head.node;
	struct sets_call *call = survey->visit->call;

	if (reach_all(survey, found))
		return -1;
	if (found->first_path && survey->twin) {
		if (survey->twin(survey, found))
			sets_survey_trouble(survey, found->path);
		return 0;
	}
	if (node->kind == SETS_DIRECTORY &&
	    (found->first_path || strlen(found->path) >= SETS_NAME_MAX)) {
		if (found->first_path)
			sets_fail(call, EIO, "it is the same directory as '%s'", found->first_path);
		else
			sets_fail_errno(call, ENAMETOOLONG);
		sets_survey_trouble(survey, found->path);
		return 0;
	}
	if (survey->each(survey, found))
		sets_survey_trouble(survey, found->path);
	if (node->kind != SETS_DIRECTORY || found->skip)
		return 0;
	if (descend(survey, found->path, node))
		return -1;
	if (survey->leave && survey->leave(survey, found))
		sets_survey_trouble(survey, found->path);
	return 0;
}

int sets_survey_from(struct sets_survey *survey, const char *path, struct sets_dentry *entry)
{
	struct sets_found found = {path, entry, entry, NULL, false};
	struct sets_dentry *file = NULL;
	int result = 0;

	if (entry->head.node.kind == SETS_ALIAS) {
		found.file = file = malloc(sizeof(*file));
		if (!file)
			return sets_fail_errno(survey->visit->call, ENOMEM);
		*file = *entry;
	}
	if (file && sets_dentry_follow(survey->visit, file, NULL))
		sets_survey_trouble(survey, path);
	else
		result = survey_found(survey, &found);
	free(file);
	return result;
}

int sets_survey_all(struct sets_survey *survey)
{
	struct sets_dentry root;

	if (!sets_dentry_root(survey->visit, &root))
		return sets_survey_from(survey, "", &root);
	if (survey->visit->call->error != EIO)
		return -1;
	sets_survey_trouble(survey, "");
	return 0;
}

/* The epoch of a directory's names is in its head; without that, one of its entries tells. */
static bool guess_epoch(struct sets_visit *visit, struct sets_node *dir, const uint8_t tag[SETS_ID])
{
	const struct sets_epochs *epochs = &visit->view->epochs;
	struct sets_slot slot, proper;
	struct sets_dentry entry;

	memcpy(slot.folder, dir->id, SETS_ID);
	memcpy(slot.tag, tag, SETS_ID);
	if (sets_dentry_load(visit, &slot, &entry, NULL))
		return false;
	for (size_t i = 0; entry.stored && i < epochs->count; i++) {
		memcpy(dir->hash, epochs->all[i].id, SETS_ID);
		if (!sets_slot_of(&proper, visit->call, epochs, dir, entry.head.name) &&
		    !memcmp(&proper, &slot, sizeof(slot)))
			return true;
	}
	return false;
}

static int note_child(struct sets_visit *visit, struct sets_dentry *entry,
		      const struct sets_call *failure, void *nested)
{
	char stored[SETS_STORED_MAX];
	const char *first;

	if (failure || !entry->exists || entry->head.node.kind != SETS_DIRECTORY)
		return 0;
	return reach(nested, visit->call,
		     sets_stored_name(SETS_TREE_AREA, entry->head.node.id, NULL, stored), "",
		     &first);
}

/* Add the node of an unreached folder to strays, and its subdirectories to nested. */
static int examine_stray(struct sets_survey *survey, const uint8_t id[SETS_ID],
			 struct sets_buf *strays, struct sets_map *nested)
{
	struct sets_visit *visit = survey->visit;
	char folder[SETS_STORED_MAX];
	struct sets_buf heads = {0};
	struct sets_node dir;
	bool known = false;

	sets_stored_name(SETS_TREE_AREA, id, NULL, folder);
	if (sets_is_zero(id, SETS_ID) || sets_survey_reached(survey, folder))
		return 0;
	int result = sets_node_init(visit, &dir, S_IFDIR | 0755) ||
		     sets_depot_list_ids(&visit->vault->depot, visit->call, folder, &heads);
	memcpy(dir.id, id, SETS_ID);
	for (size_t at = 0; !result && !known && at < heads.length;
	     at += sizeof(struct sets_listed))
		known = guess_epoch(visit, &dir, ((struct sets_listed *)(heads.data + at))->id);
	if (known) {
		sets_buf_add(strays, &dir, sizeof(dir));
		result = sets_dentry_list(visit, &dir, note_child, nested);
	} else if (result ? visit->call->error == EIO : heads.length) {
		sets_fail(visit->call, EIO, "no name leads to %s, and nothing in it can be trusted",
			  folder);
		sets_survey_trouble(survey, "");
		result = 0;
	}
	sets_buf_free(&heads);
	return result ? -1 : 0;
}

static int survey_stray(struct sets_survey *survey, const struct sets_node *dir,
			const struct sets_map *nested,
			int (*stray)(struct sets_survey *survey, struct sets_dentry *entry))
{
	struct sets_dentry entry = {.head.node = *dir, .exists = true, .since = INT64_MAX};
	char folder[SETS_STORED_MAX], id[SETS_ID_TEXT];

	sets_stored_name(SETS_TREE_AREA, dir->id, NULL, folder);
	if (sets_survey_reached(survey, folder) || sets_map_get(nested, folder))
		return 0;
	snprintf(entry.head.name, sizeof(entry.head.name), STRAY_NAME, sets_id_text(dir->id, id));
	return stray(survey, &entry) ? -1 : sets_survey_from(survey, entry.head.name, &entry);
}

int sets_survey_strays(struct sets_survey *survey,
		       int (*stray)(struct sets_survey *survey, struct sets_dentry *entry))
{
	struct sets_visit *visit = survey->visit;
	struct sets_buf folders = {0}, strays = {0};
	struct sets_map nested = {0};
	int result =
		sets_depot_list_ids(&visit->vault->depot, visit->call, SETS_TREE_AREA, &folders);

	for (size_t at = 0; !result && at < folders.length; at += sizeof(struct sets_listed))
		result = examine_stray(survey, ((struct sets_listed *)(folders.data + at))->id,
				       &strays, &nested);
	if (!result && strays.failed)
		result = sets_fail_errno(visit->call, ENOMEM);
	/* The second time round finds directories that were each moved into the other. */
	for (int round = 0; round < 2; round++) {
		for (size_t at = 0; !result && at < strays.length; at += sizeof(struct sets_node))
			result = survey_stray(survey, (struct sets_node *)(strays.data + at),
					      &nested, stray);
		sets_map_free(&nested, free);
	}
	sets_buf_free(&folders);
	sets_buf_free(&strays);
	return result;
}
