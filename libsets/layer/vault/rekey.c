/*
 * Encrypting everything anew. A directory's entries are copied into a new folder, under new tags,
 * and its head is then pointed there; so at every moment it is whole, in one folder or the other.
 */
#include "config.h"

#include "layer/vault/admin.h"

#include "base/task.h"
#include "layer/vault/content.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define WIDTH 8 /* each copy waits for the disk */

struct moving {
	struct sets_visit *visit;
	struct sets_node to;
	struct sets_buf entries;
	uint64_t mark; /* changes when the old folder's entries do */
};

/* Give a loaded entry's node the same content in new segments. It takes the old body. */
static int encrypt_anew(struct sets_visit *visit, const struct sets_dentry *entry,
			struct sets_buf *old_body, struct sets_node *node, struct sets_buf *body)
{
	struct sets_change change = sets_change_of(sets_content_open(visit, entry, old_body));

	change.durable = true;
	int result = !change.content || sets_content_write(visit, &change, NULL, node, body) ||
		     sets_content_sync(visit, node, body, NULL);
	sets_file_close(change.content);
	return -result;
}

static int fail_changed(struct sets_call *call)
{
	return sets_fail(call, ESTALE, "it changed meanwhile: run 'sets vault rekey' again");
}

static int load_again(struct sets_visit *visit, const struct sets_dentry *was,
		      struct sets_dentry *entry, struct sets_buf *body)
{
	if (sets_dentry_load(visit, &was->head.slot, entry, body))
		return -1;
	return entry->exists && sets_vector_covers(&was->head.vector, &entry->head.vector)
		       ? 0
		       : fail_changed(visit->call);
}

static int copy_entry(struct sets_call *call, size_t index, void *arg)
{
	const struct moving *moving = arg;
	const struct sets_dentry *listed = (const struct sets_dentry *)moving->entries.data + index;
	struct sets_visit visit = sets_visit_with(moving->visit, call);
	struct sets_buf old_body = {0}, body = {0};
	struct sets_dentry from, to;

	if (!listed->exists)
		return 0;
	int result = load_again(&visit, listed, &from, &old_body) ||
		     sets_dentry_find(&visit, &moving->to, listed->head.name, &to, NULL);
	if (!result) {
		to.head.node = from.head.node;
		to.head.node.mtime = sets_dentry_mtime(&visit, &from);
		result = (old_body.length &&
			  encrypt_anew(&visit, &from, &old_body, &to.head.node, &body)) ||
			 sets_dentry_put(&visit, &to, &body, NULL, true);
	}
	sets_buf_free(&old_body);
	sets_buf_free(&body);
	return result ? sets_fail(call, call->error, "%s: %s", listed->head.name, call->cause) : 0;
}

static int collect(struct sets_visit *visit, struct sets_dentry *entry,
		   const struct sets_call *failure, void *arg)
{
	struct moving *moving = arg;
	const struct sets_vector *vector = &entry->head.vector;

	if (failure)
		return sets_fail(visit->call, EIO, "left as it was, because an entry in it fails");
	moving->mark += sets_hash(vector->ticks, vector->count * sizeof(*vector->ticks));
	sets_buf_add(&moving->entries, entry, sizeof(*entry));
	return moving->entries.failed ? sets_fail_errno(visit->call, ENOMEM) : 0;
}

static int remove_entry(struct sets_call *call, size_t index, void *arg)
{
	const struct moving *moving = arg;
	const struct sets_dentry *listed = (const struct sets_dentry *)moving->entries.data + index;
	struct sets_visit visit = sets_visit_with(moving->visit, call);
	struct sets_buf body = {0};
	struct sets_dentry entry;

	if (!listed->exists)
		return sets_dentry_drop(&visit, listed);
	int result = load_again(&visit, listed, &entry, &body) || sets_dentry_drop(&visit, &entry);
	if (!result)
		sets_content_discard(&visit, &entry.head.node, &body, NULL);
	sets_buf_free(&body);
	return -result;
}

static int for_each(struct moving *moving, int (*each)(struct sets_call *, size_t, void *))
{
	return sets_task_each(moving->visit->call,
			      moving->entries.length / sizeof(struct sets_dentry), WIDTH, each,
			      moving);
}

static int remove_folder(struct moving *moving, const struct sets_node *dir)
{
	char folder[SETS_STORED_MAX];

	if (for_each(moving, remove_entry))
		return -1;
	sets_depot_remove(&moving->visit->vault->depot, moving->visit->call,
			  sets_stored_name(SETS_TREE_AREA, dir->id, NULL, folder), true);
	return 0;
}

static void abandon(struct sets_visit *failed, const struct sets_node *dir)
{
	struct sets_call call = *failed->call;
	struct sets_visit visit = sets_visit_with(failed, &call);
	struct moving copies = {.visit = &visit};

	if (!sets_dentry_list(&visit, dir, collect, &copies))
		remove_folder(&copies, dir);
	sets_buf_free(&copies.entries);
}

static int rekey_directory(struct sets_visit *visit, struct sets_dentry *entry)
{
	struct moving moving = {.visit = visit}, again = {.visit = visit};
	struct sets_node old = entry->head.node, *node = &entry->head.node;
	char folder[SETS_STORED_MAX];

	if (sets_node_init(visit, &moving.to, old.mode))
		return -1;
	moving.to.ino = old.ino;
	moving.to.mtime = sets_dentry_mtime(visit, entry);
	sets_stored_name(SETS_TREE_AREA, moving.to.id, NULL, folder);

	int result = sets_dentry_list(visit, &old, collect, &moving) ||
		     for_each(&moving, copy_entry) ||
		     sets_depot_sync(&visit->vault->depot, visit->call, folder);
	visit->call->fresh_after = sets_wall();
	result = result || sets_dentry_list(visit, &old, collect, &again) ||
		 (again.mark != moving.mark && fail_changed(visit->call));
	if (result) {
		abandon(visit, &moving.to);
	} else {
		*node = moving.to;
		result = sets_dentry_put(visit, entry, NULL, NULL, true);
		if (result)
			*node = old;
		else
			result = remove_folder(&moving, &old);
	}
	sets_buf_free(&moving.entries);
	sets_buf_free(&again.entries);
	return result ? -1 : 0;
}

static int rekey_nameless(struct sets_visit *visit, const struct sets_dentry *listed)
{
	struct sets_buf old_body = {0}, taken = {0}, body = {0};
	struct sets_dentry old, entry;
	int result = load_again(visit, listed, &old, &old_body) ||
		     load_again(visit, listed, &entry, &taken) ||
		     encrypt_anew(visit, &old, &taken, &entry.head.node, &body) ||
		     sets_dentry_put(visit, &entry, &body, NULL, true);

	if (!result)
		sets_content_discard(visit, &old.head.node, &old_body, NULL);
	sets_buf_free(&old_body);
	sets_buf_free(&taken);
	sets_buf_free(&body);
	return -result;
}

static int rekey_found(struct sets_survey *survey, struct sets_found *found)
{
	if (found->entry->head.node.kind == SETS_DIRECTORY)
		return rekey_directory(survey->visit, found->entry);
	return found->file == found->entry || found->first_path
		       ? 0
		       : rekey_nameless(survey->visit, found->file);
}

static int refuse_sharing(struct sets_survey *survey, struct sets_found *found)
{
	if (found->file != found->entry || !found->first_path)
		return sets_survey_refuse_loser(survey, found);
	return sets_fail(survey->visit->call, EIO, "it shares its segments with '%s'",
			 found->first_path);
}

int sets_vault_rekey(struct sets_survey *survey)
{
	struct sets_visit *visit = survey->visit;

	/* Rekeying one of two names for the same thing would take it from under the other. */
	survey->each = refuse_sharing;
	if (sets_survey_all(survey))
		return -1;
	if (survey->troubles)
		return sets_fail(visit->call, EIO,
				 "nothing was rekeyed: mend or remove those first");
	sets_survey_end(survey);
	survey->each = rekey_found;
	return sets_vault_publish(visit, &visit->view->group.roster, true)
		       ? -1
		       : sets_survey_all(survey);
}
