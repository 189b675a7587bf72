#include "config.h"

#include "layer/vault/admin.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

static int store_version(struct sets_vault *vault, struct sets_call *call,
			 const struct sets_version *version)
{
	struct sets_change how = sets_change_of(NULL);

	how.exclusive = how.durable = true;
	return sets_depot_write(&vault->depot, call, version->file, &version->bytes, how, NULL);
}

static int store_root(struct sets_vault *vault, struct sets_call *call)
{
	struct sets_dentry root = {0};
	struct sets_visit visit;
	char folder[SETS_STORED_MAX];

	sets_stored_name(SETS_TREE_AREA, root.head.slot.folder, NULL, folder);
	int result = sets_vault_enter(&visit, vault, call, SETS_WRITER, false) ||
		     sets_node_init(&visit, &root.head.node, S_IFDIR | 0755) ||
		     sets_dentry_put(&visit, &root, NULL, NULL, true) ||
		     sets_depot_sync(&vault->depot, call, folder) ||
		     sets_depot_sync(&vault->depot, call, SETS_TREE_AREA);
	sets_vault_leave(&visit);
	return -result;
}

/* Or a rule in a parent directory could have git change line ends in the ciphertext. */
static int store_git_attributes(struct sets_vault *vault, struct sets_call *call)
{
	struct sets_change how = sets_change_of(NULL);
	struct sets_buf text = {0};

	how.exclusive = true;
	sets_buf_puts(&text, "/" SETS_GROUP_AREA "/** binary\n/" SETS_TREE_AREA "/** binary\n"
			     "/" SETS_DATA_AREA "/** binary\n");
	int result = sets_depot_write(&vault->depot, call, ".gitattributes", &text, how, NULL);
	sets_buf_free(&text);
	return result && call->error != EEXIST ? -1 : 0;
}

int sets_vault_create(struct sets_vault *vault, struct sets_call *call,
		      const struct sets_identity *admin, const struct sets_roster *roster)
{
	struct sets_version version = {0};
	struct sets_epochs epochs = {0};
	int result = sets_epochs_begin(&epochs, call, &(struct sets_epochs){0}) ||
		     sets_version_make(&version, call, &(struct sets_group){0}, admin, roster,
				       &epochs) ||
		     store_version(vault, call, &version) ||
		     sets_ledger_pin(vault->ledger, call, version.hash) ||
		     store_root(vault, call) || store_git_attributes(vault, call);

	sets_version_free(&version);
	sets_epochs_free(&epochs);
	return -result;
}

const char *sets_vault_fingerprint(const struct sets_view *view, char text[SETS_FINGERPRINT_MAX])
{
	const struct sets_version *versions = view->group.versions;
	const struct sets_version *first = &versions[view->group.count - 1];

	while (first->parent_count &&
	       !memcmp(versions[first->parents[0]].epoch_id, first->epoch_id, SETS_ID))
		first = &versions[first->parents[0]];
	sets_id_text(view->id, text);
	if (first != versions) {
		text[SETS_ID_TEXT - 1] = '-';
		sets_id_text(first->hash, text + SETS_ID_TEXT);
	}
	return text;
}

/* Letter case, spaces and separators do not matter. */
static bool parse_fingerprint(const char *text, uint8_t id[SETS_ID], uint8_t version[SETS_ID])
{
	char digits[SETS_FINGERPRINT_MAX] = "";

	for (size_t length = 0; *text && length < sizeof(digits) - 1; text++)
		if (!strchr("-: \t\r\n", *text))
			digits[length++] = (char)tolower((unsigned char)*text);
	const char *rest = sets_id_parse(digits, id);
	if (rest)
		rest = sets_id_parse(*rest ? rest : digits, version);
	return rest && !*rest;
}

static bool is_listed(const struct sets_group_listing *listing, const uint8_t id[SETS_ID])
{
	char text[SETS_ID_TEXT];

	sets_id_text(id, text);
	return listing->names.length &&
	       memmem(listing->names.data, listing->names.length, text, sizeof(text));
}

static int pin_tips(struct sets_vault *vault, struct sets_call *call)
{
	struct sets_visit visit;
	int result = sets_vault_enter(&visit, vault, call, SETS_REVOKED, true);

	sets_vault_leave(&visit);
	return result;
}

int sets_vault_join(struct sets_vault *vault, struct sets_call *call, const char *fingerprint)
{
	uint8_t id[SETS_ID], version[SETS_ID];
	struct sets_group_listing listing;
	struct sets_group group = {0};

	if (!parse_fingerprint(fingerprint, id, version))
		return sets_fail(call, EINVAL,
				 "'%s' is not a fingerprint: 'sets vault fingerprint' prints one",
				 fingerprint);
	int result = sets_group_list(&vault->depot, call, &listing);
	if (!result && !is_listed(&listing, id))
		result = sets_fail(call, EKEYREJECTED,
				   listing.names.length
					   ? "this is not the vault that has that fingerprint"
					   : "not a vault: there is no " SETS_GROUP_AREA "/");
	if (!result && !is_listed(&listing, version))
		result = sets_fail(call, EIO,
				   "this copy is older than the fingerprint: not yet synced, or "
				   "rolled back");
	result = result || sets_group_load(&group, call, &vault->depot, &listing, id) ||
		 sets_ledger_pin(vault->ledger, call, id) ||
		 sets_ledger_pin_version(vault->ledger, call, version, true) ||
		 pin_tips(vault, call);
	sets_group_free(&group);
	sets_buf_free(&listing.names);
	return -result;
}

int sets_vault_accept_group(struct sets_vault *vault, struct sets_call *call)
{
	struct sets_group_listing listing = {0};
	struct sets_group group = {0};
	struct sets_buf pins = {0};
	uint8_t id[SETS_ID];
	uint64_t replica;
	int count = 0;
	int result = sets_ledger_pinned(vault->ledger, call, id, &replica, &pins) ||
		     sets_group_list(&vault->depot, call, &listing) ||
		     sets_group_load(&group, call, &vault->depot, &listing, id);

	for (size_t at = 0; !result && at < pins.length; at += SETS_ID) {
		const uint8_t *pin = (const uint8_t *)pins.data + at;

		if (!sets_group_find(&group, pin)) {
			result = sets_ledger_pin_version(vault->ledger, call, pin, false);
			count++;
		}
	}
	sets_group_free(&group);
	sets_buf_free(&listing.names);
	sets_buf_free(&pins);
	return result ? -1 : count;
}

int sets_vault_publish(struct sets_visit *visit, const struct sets_roster *roster, bool new_epoch)
{
	const struct sets_view *view = visit->view;
	struct sets_call *call = visit->call;
	struct sets_version version = {0};
	struct sets_epochs epochs = {0};
	struct sets_visit next;
	int result = new_epoch && sets_epochs_begin(&epochs, call, &view->epochs);

	for (size_t i = 0; !result && i < view->epochs.count; i++)
		result = sets_epochs_add(&epochs, call, &view->epochs.all[i]);
	result = result ||
		 sets_version_make(&version, call, &view->group, &view->me, roster, &epochs) ||
		 store_version(visit->vault, call, &version) ||
		 sets_ledger_pin_version(visit->vault->ledger, call, version.hash, true) ||
		 sets_vault_enter(&next, visit->vault, call, SETS_WRITER, false);
	sets_version_free(&version);
	sets_epochs_free(&epochs);
	if (result)
		return -1;
	sets_vault_leave(visit);
	*visit = next;
	return 0;
}

static int sign_anew(struct sets_survey *survey, const char *path, struct sets_dentry *entry)
{
	const struct sets_roster *roster = survey->arg;
	struct sets_visit *visit = survey->visit;
	struct sets_buf body = {0};

	if (sets_roster_signer_role(roster, entry->head.signer) >= SETS_WRITER)
		return 0;
	int result = sets_dentry_reload(visit, entry, entry, &body);
	if (!result && entry->exists) {
		entry->head.node.mtime = sets_dentry_mtime(visit, entry);
		result = sets_dentry_put(visit, entry, &body, NULL, true);
	}
	sets_buf_free(&body);
	if (!result && entry->exists)
		survey->note(path);
	return result;
}

static int sign_found(struct sets_survey *survey, struct sets_found *found)
{
	if (found->file != found->entry && !found->first_path &&
	    sign_anew(survey, found->path, found->file))
		return -1;
	return sign_anew(survey, found->path, found->entry);
}

int sets_vault_regroup(struct sets_survey *survey, const struct sets_roster *roster)
{
	struct sets_visit *visit = survey->visit;
	const struct sets_roster *old = &visit->view->group.roster;
	const struct sets_participant *me = sets_roster_find(roster, &visit->view->me.who.keys);
	bool has_admin = false, silences = false, revokes = false;

	for (size_t i = 0; i < roster->count; i++) {
		const struct sets_participant *now = &roster->members[i];
		const struct sets_participant *was = sets_roster_find(old, &now->who.keys);

		has_admin |= now->role == SETS_ADMIN;
		silences |= was && was->role >= SETS_WRITER && now->role < SETS_WRITER;
		revokes |= was && was->role && !now->role;
	}
	if (!has_admin)
		return sets_fail(visit->call, EPERM, "the last admin cannot be removed");
	/* They would sign what is to be refused, and choose the key that is to shut them out. */
	if (!me || me->role < SETS_WRITER)
		return sets_fail(visit->call, EPERM, "another admin must do that to you");
	survey->each = sign_found;
	survey->arg = (void *)roster;
	if (silences && sets_survey_all(survey))
		return -1;
	return sets_vault_publish(visit, roster, revokes);
}

int sets_vault_merge(struct sets_visit *visit)
{
	const struct sets_group *group = &visit->view->group;

	for (size_t i = 0; i < group->tip_count; i++) {
		const struct sets_version *tip = &group->versions[group->tips[i]];

		if (!sets_epochs_find(&visit->view->epochs, tip->epoch_id) &&
		    sets_roster_signer_role(&group->roster, tip->signer) == SETS_ADMIN)
			return sets_fail(
				visit->call, EACCES,
				"you lack the key of %s: an admin who is a member in every "
				"branch must merge",
				tip->file);
	}
	return sets_vault_publish(visit, &group->roster, true);
}
