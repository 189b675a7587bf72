/* sets vault ls, verify and accept. */
#include "config.h"

#include "sets/vault.h"

#include "name/name.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Younger litter may be the segments of a commit that is under way. */
#define LITTER_AGE (3600 * SETS_SECOND)

static int print_entry(struct sets_survey *survey, struct sets_found *found)
{
	const struct sets_view *view = survey->visit->view;
	const struct sets_head *head = &found->file->head;
	char stored[SETS_STORED_MAX];

	printf("%s\t%u\t%s\t", sets_signer_name(&view->group, head->signer),
	       sets_epochs_find(&view->epochs, head->epoch)->number,
	       sets_dentry_stored(found->file, stored));
	sets_command_put(*found->path ? found->path : ".", stdout);
	puts(head->node.kind == SETS_DIRECTORY ? "/" : "");
	return 0;
}

int sets_vault_ls(const struct sets_words *words)
{
	struct sets_opened opened;
	int result = sets_opened_enter(&opened, words, SETS_READER);

	opened.survey.each = print_entry;
	return sets_opened_close(&opened, result || sets_survey_all(&opened.survey));
}

struct gone {
	uint64_t ino;
	struct sets_slot slot;
	char *path;
};

struct audit {
	struct sets_opened opened;
	bool adopt;
	struct sets_buf inos;	/* of all that was found, as uint64_t */
	struct sets_buf gone;	/* struct gone */
	struct sets_buf litter; /* struct litter */
};

struct litter {
	char stored[SETS_STORED_MAX];
	int64_t mtime;
	bool is_folder;
};

static int by_id(const void *a, const void *b)
{
	return memcmp(a, b, SETS_ID);
}

static int by_number(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(uint64_t));
}

/* Note what is in a stored folder and is neither reached nor one of a body's segments. */
static int find_litter(struct audit *audit, const char *area, const uint8_t id[SETS_ID],
		       struct sets_buf *body)
{
	struct sets_opened *opened = &audit->opened;
	size_t count = body ? body->length / SETS_KEY : 0;
	char folder[SETS_STORED_MAX];
	struct sets_buf files = {0};
	int result = sets_depot_list_ids(&opened->vault->depot, opened->call,
					 sets_stored_name(area, id, NULL, folder), &files);

	if (count)
		qsort(body->data, count, SETS_KEY, by_id);
	for (size_t at = 0; at < files.length; at += sizeof(struct sets_listed)) {
		const struct sets_listed *file = (const struct sets_listed *)(files.data + at);
		struct litter litter = {.mtime = file->stat.mtime};

		sets_stored_name(area, id, file->id, litter.stored);
		if (!sets_is_zero(file->id, SETS_ID) &&
		    !sets_survey_reached(&opened->survey, litter.stored) &&
		    !(count && bsearch(file->id, body->data, count, SETS_KEY, by_id)))
			sets_buf_add(&audit->litter, &litter, sizeof(litter));
	}
	sets_buf_free(&files);
	return result;
}

static int find_unreached(struct audit *audit)
{
	static const uint8_t nameless[SETS_ID];
	struct sets_opened *opened = &audit->opened;
	struct sets_buf folders = {0};
	int result =
		find_litter(audit, SETS_TREE_AREA, nameless, NULL) ||
		sets_depot_list_ids(&opened->vault->depot, opened->call, SETS_DATA_AREA, &folders);

	for (size_t at = 0; !result && at < folders.length; at += sizeof(struct sets_listed)) {
		const uint8_t *id = ((const struct sets_listed *)(folders.data + at))->id;
		struct litter folder = {.is_folder = true};

		if (sets_survey_reached(&opened->survey,
					sets_stored_name(SETS_DATA_AREA, id, NULL, folder.stored)))
			continue;
		result = find_litter(audit, SETS_DATA_AREA, id, NULL);
		sets_buf_add(&audit->litter, &folder, sizeof(folder));
	}
	sets_buf_free(&folders);
	return result ? -1 : 0;
}

static int check_content(struct audit *audit, const struct sets_dentry *file)
{
	struct sets_visit *visit = &audit->opened.visit;
	struct sets_buf body = {0};
	struct sets_dentry entry;

	if (sets_vault_read(visit, file, NULL, NULL))
		return -1;
	int result = file->head.node.kind == SETS_SEGMENTED &&
		     (sets_dentry_load(visit, &file->head.slot, &entry, &body) ||
		      find_litter(audit, SETS_DATA_AREA, file->head.node.id, &body));
	sets_buf_free(&body);
	return -result;
}

static int check_entry(struct sets_survey *survey, struct sets_found *found)
{
	struct audit *audit = (struct audit *)survey;
	const struct sets_head *head = &found->file->head;

	sets_buf_add(&audit->inos, &head->node.ino, sizeof(head->node.ino));
	if (sets_survey_refuse_loser(survey, found))
		return -1;
	if (found->first_path && found->file == found->entry)
		return sets_fail(survey->visit->call, EIO,
				 "it shares its segments with '%s': copy it, then remove both",
				 found->first_path);
	if (head->node.kind != SETS_DIRECTORY && !found->first_path &&
	    check_content(audit, found->file))
		return -1;
	if (!found->entry->concurrent && !found->file->concurrent)
		return 0;
	return sets_fail(
		survey->visit->call, EIO,
		"concurrent: a version that you had seen was replaced by a member who had "
		"not; %s wrote it last. If that is as it should be, run 'sets vault accept'",
		sets_signer_name(&survey->visit->view->group, head->signer));
}

static int note_gone(struct sets_survey *survey, const char *path, const struct sets_head *last)
{
	struct audit *audit = (struct audit *)survey;
	struct gone gone = {last->node.ino, last->slot, strdup(path)};

	if (gone.path)
		sets_buf_add(&audit->gone, &gone, sizeof(gone));
	if (gone.path && !audit->gone.failed)
		return 0;
	free(gone.path);
	return sets_fail_errno(survey->visit->call, ENOMEM);
}

/* What is still there under another name was only moved. */
static void report_gone(struct audit *audit, bool complete)
{
	struct sets_opened *opened = &audit->opened;
	size_t count = audit->inos.length / sizeof(uint64_t);
	char stored[SETS_STORED_MAX];

	if (count)
		qsort(audit->inos.data, count, sizeof(uint64_t), by_number);
	for (size_t at = 0; at < audit->gone.length; at += sizeof(struct gone)) {
		struct gone *gone = (struct gone *)(audit->gone.data + at);

		if (complete && !(count && bsearch(&gone->ino, audit->inos.data, count,
						   sizeof(uint64_t), by_number))) {
			sets_fail(
				opened->call, ENOENT,
				"gone since you saw it, removed by a member or by the storage. If "
				"that was meant, run 'sets vault accept'");
			sets_blame(opened->call, sets_stored_name(SETS_TREE_AREA, gone->slot.folder,
								  gone->slot.tag, stored));
			sets_survey_trouble(&opened->survey, gone->path);
		}
		free(gone->path);
	}
}

/*
 * A stray may be a copy, as an interrupted rekey leaves. Removing it must then take nothing from
 * the original: so it loses the names that share entries or segments, and its hard links are
 * counted.
 */
static int part_twin(struct sets_survey *survey, struct sets_found *found)
{
	struct sets_slot slot = found->file->head.slot;
	struct sets_buf body = {0};

	if (found->file == found->entry)
		return sets_dentry_drop(survey->visit, found->entry);
	int result = sets_dentry_load(survey->visit, &slot, found->file, &body);
	if (!result && found->file->exists) {
		found->file->head.node.links++;
		result = sets_dentry_put(survey->visit, found->file, &body, NULL, true);
	}
	sets_buf_free(&body);
	return result;
}

static int meet_stray(struct sets_survey *survey, struct sets_dentry *stray)
{
	struct audit *audit = (struct audit *)survey;
	struct sets_visit *visit = survey->visit;
	struct sets_dentry root, entry;

	if (!audit->adopt) {
		sets_fail(visit->call, EIO,
			  "no name leads to this directory: 'sets vault verify --adopt' gives it "
			  "this one");
		sets_survey_trouble(survey, stray->head.name);
		return 0;
	}
	if (sets_dentry_root(visit, &root) ||
	    sets_dentry_find(visit, &root.head.node, stray->head.name, &entry, NULL))
		return -1;
	if (entry.exists)
		return sets_fail(visit->call, EEXIST, "%s is in the way", stray->head.name);
	entry.head.node = stray->head.node;
	survey->twin = part_twin;
	if (sets_dentry_put(visit, &entry, NULL, NULL, true))
		return -1;
	sets_vault_print_path(stray->head.name);
	return 0;
}

static int check_top(struct sets_call *call, const char *name, const struct sets_stat *st,
		     void *arg)
{
	struct sets_opened *opened = arg;

	if (!strcmp(name, SETS_MARKER) && !S_ISREG(st->mode)) {
		sets_fail(call, EIO,
			  "the stored " SETS_MARKER " is not a plain file, and could catch "
			  "plaintext: remove it, and join again");
		sets_survey_trouble(&opened->survey, "");
	} else if (*name != '.' && strcmp(name, SETS_GROUP_AREA) && strcmp(name, SETS_TREE_AREA) &&
		   strcmp(name, SETS_DATA_AREA)) {
		sets_opened_say(opened, "",
				"warning: %s is no part of the vault, and not encrypted", name);
	}
	return 0;
}

static int clear_litter(struct audit *audit, bool prune)
{
	struct sets_opened *opened = &audit->opened;
	const struct sets_depot *depot = &opened->vault->depot;
	size_t left = 0;

	if (audit->litter.failed || audit->inos.failed)
		return sets_fail_errno(opened->call, ENOMEM);
	/* What looks unused may belong to an entry that is damaged or has yet to arrive. */
	if (opened->survey.troubles)
		return prune ? sets_fail(opened->call, EIO, "nothing was pruned") : 0;
	for (size_t at = 0; at < audit->litter.length; at += sizeof(struct litter)) {
		const struct litter *litter = (const struct litter *)(audit->litter.data + at);
		struct sets_stat st = {.mtime = litter->mtime};

		if (prune && st.mtime == SETS_NO_TIME &&
		    sets_depot_stat(depot, opened->call, litter->stored, &st))
			return -1;
		if (!prune || st.mtime > sets_wall() - LITTER_AGE)
			left += !litter->is_folder;
		else if (sets_depot_remove(depot, opened->call, litter->stored,
					   litter->is_folder) &&
			 !litter->is_folder)
			return sets_blame(opened->call, litter->stored);
	}
	if (left)
		sets_opened_say(
			opened, "",
			"note: %zu stored files are unused; --prune removes those over an hour old",
			left);
	return 0;
}

int sets_vault_verify(const struct sets_words *words)
{
	struct audit audit = {.adopt = words->options[SETS_ADOPT]};
	struct sets_opened *opened = &audit.opened;
	struct sets_survey *survey = &opened->survey;
	bool prune = words->options[SETS_PRUNE];
	int result =
		sets_opened_enter(opened, words, audit.adopt || prune ? SETS_WRITER : SETS_READER);

	if (!result && opened->visit.view->group.tip_count > 1) {
		sets_fail(words->call, EROFS,
			  "the group has forked: an admin must run 'sets vault merge'");
		sets_survey_trouble(survey, "");
	}
	survey->each = check_entry;
	survey->gone = note_gone;
	result = result ||
		 sets_depot_list(&opened->vault->depot, words->call, "", check_top, opened) ||
		 sets_survey_all(survey) || sets_survey_strays(survey, meet_stray) ||
		 find_unreached(&audit);
	report_gone(&audit, !result);
	result = result || clear_litter(&audit, prune);
	sets_buf_free(&audit.inos);
	sets_buf_free(&audit.gone);
	sets_buf_free(&audit.litter);
	return sets_opened_close(opened, result);
}

static int print_accepted(struct sets_survey *survey, struct sets_found *found)
{
	(void)survey;
	if (found->entry->accepted || found->file->accepted)
		sets_vault_print_path(found->path);
	return 0;
}

static int accept_gone(struct sets_survey *survey, const char *path, const struct sets_head *last)
{
	sets_vault_print_path(path);
	return sets_dentry_forget(survey->visit, &last->slot);
}

static int accept_path(struct sets_opened *opened, const char *typed)
{
	const char *inside = strstr(typed, "/" SETS_MARKER "/");
	const char *text = inside ? inside + strlen("/" SETS_MARKER) : typed;
	struct sets_span rest = {text, strlen(text)}, component;
	struct sets_buf path = {0};
	struct sets_dentry entry = {0};
	struct sets_seen seen;

	sets_buf_puts(&path, "");
	while (sets_path_next(&rest, &component))
		if (!sets_span_is(component, "."))
			sets_buf_printf(&path, "%s%.*s", path.length ? "/" : "",
					(int)component.length, component.at);
	int result = path.failed ? sets_fail_errno(opened->call, ENOMEM)
				 : sets_dentry_resolve(&opened->visit, path.data, 0, &entry, NULL);
	if (!result && entry.exists)
		result = sets_survey_from(&opened->survey, path.data, &entry);
	else if (!result)
		result = sets_ledger_get(opened->vault->ledger, opened->call, &entry.head.slot,
					 &seen) ||
			 (seen.length ? accept_gone(&opened->survey, path.data, &entry.head)
				      : sets_fail_errno(opened->call, ENOENT));
	sets_buf_free(&path);
	sets_survey_end(&opened->survey);
	return result;
}

int sets_vault_accept(const struct sets_words *words)
{
	char **paths = words->operands + 1;
	struct sets_opened opened;
	int result = sets_opened_open(&opened, words, words->operands[0], SETS_PINNED);

	if (!result && !*paths)
		result = sets_vault_accept_group(opened.vault, words->call);
	if (result > 0)
		sets_opened_say(&opened, "",
				"an older group was accepted: see that 'sets vault "
				"members' lists nobody who was revoked");
	if (result < 0 ||
	    sets_vault_enter(&opened.visit, opened.vault, words->call, SETS_READER, false))
		return sets_opened_close(&opened, -1);

	opened.visit.accept = true;
	opened.survey.each = print_accepted;
	opened.survey.gone = accept_gone;
	result = !*paths && sets_survey_all(&opened.survey);
	for (; *paths; paths++)
		if (accept_path(&opened, *paths))
			sets_survey_trouble(&opened.survey, *paths);
	return sets_opened_close(&opened, result);
}
