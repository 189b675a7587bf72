/* Opening a vault, and keeping its view up with the stored group and the keyring. */
#include "config.h"

#include "layer/vault/vault.h"

#include "layer/vault/keyring.h"
#include "name/cue.h"
#include "name/name.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* A group file that is added or removed shows in its directory's time; one that is damaged does
 * not. */
#define LIST_EVERY (100 * SETS_MS)
#define CLOCK_GRAIN (20 * SETS_MS) /* two changes this close may give a directory one time */

void (*sets_vault_on_concurrent)(const char *place, const char *stored);

/* A name without credentials, doubled slashes, or cues that change only how it is reached. */
static char *place_of(const char *name)
{
	char shown[SETS_NAME_MAX];
	ssize_t length = sets_name_public(name, shown, sizeof(shown));
	struct sets_span rest = {shown, length < 0 ? 0 : (size_t)length}, component;
	struct sets_buf place = {0};

	while (sets_path_next(&rest, &component)) {
		enum sets_cue cue = sets_cue_find(component, NULL);

		if (cue == SETS_CUE_NONE || cue == SETS_CUE_VAULT || cue == SETS_CUE_COMPRESS)
			sets_buf_printf(&place, "/%.*s", (int)component.length, component.at);
	}
	return sets_buf_take(&place);
}

static int fail_unpinned(struct sets_vault *vault, struct sets_call *call)
{
	struct sets_group_listing listing;
	int result = sets_group_list(&vault->depot, call, &listing);
	bool is_vault = listing.names.length;

	sets_buf_free(&listing.names);
	if (result)
		return -1;
	return is_vault ? sets_fail(call, EACCES,
				    "the vault is not pinned at this place: get its fingerprint "
				    "from a member, and run 'sets vault join'")
			: sets_fail(call, ENOENT, "not a vault: 'sets vault init' makes one");
}

struct sets_vault *sets_vault_open(struct sets_call *call, struct sets_store *lower,
				   const char *path, const char *name, const char *id, bool pinning)
{
	struct sets_vault *vault =
		sets_store_new(call, sizeof(*vault), &sets_vault_ops, strdup(id));

	if (!vault)
		return NULL;
	vault->store.remote = lower->remote;
	vault->store.secret = true;
	pthread_mutex_init(&vault->lock, NULL);
	pthread_mutex_init(&vault->loading, NULL);
	pthread_mutex_init(&vault->nameless, NULL);
	vault->tree = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
	for (size_t i = 0; i < SETS_NAME_LOCKS; i++)
		pthread_mutex_init(&vault->names[i], NULL);

	vault->place = place_of(name);
	if (!vault->place) {
		sets_fail_errno(call, ENOMEM);
	} else if (!sets_depot_init(&vault->depot, call, lower, path)) {
		struct sets_name parsed;

		vault->depot.replicated = !sets_name_parse(name, &parsed) && parsed.scheme->group;
		vault->ledger = sets_ledger_open(call, vault->place, pinning);
		if (vault->ledger)
			return vault;
		if (call->error == ENOENT)
			fail_unpinned(vault, call);
	}
	sets_store_release(&vault->store);
	return NULL;
}

struct sets_view *sets_view_hold(struct sets_view *view)
{
	if (view)
		atomic_fetch_add(&view->references, 1);
	return view;
}

void sets_view_release(struct sets_view *view)
{
	if (!view || atomic_fetch_sub(&view->references, 1) != 1)
		return;
	sets_map_free(&view->entries, free);
	sets_map_free(&view->slots, free);
	sets_buf_free(&view->table);
	sets_epochs_free(&view->epochs);
	sets_identity_free(&view->me);
	sets_group_free(&view->group);
	free(view);
}

/* Refuse a history that lacks a version which was seen, then remember its tips. */
static int follow_pins(struct sets_vault *vault, struct sets_call *call,
		       const struct sets_group *group, const struct sets_buf *pins)
{
	char text[SETS_ID_TEXT];
	bool pinned[SETS_VERSIONS_MAX] = {0};

	for (size_t at = 0; at < pins->length; at += SETS_ID) {
		const uint8_t *id = (const uint8_t *)pins->data + at;
		const struct sets_version *version = sets_group_find(group, id);

		if (!version)
			return sets_fail(
				call, EIO,
				"the group was rolled back: its file " SETS_GROUP_AREA
				"/*-%s is gone. If that was meant, run 'sets vault accept'",
				sets_id_text(id, text));
		pinned[version - group->versions] = true;
	}
	for (size_t i = 0; i < group->tip_count; i++) {
		const struct sets_version *tip = &group->versions[group->tips[i]];

		/* A branch by someone who is no admin any more may be thrown away. */
		if (pinned[group->tips[i]] ||
		    (group->tip_count > 1 &&
		     sets_roster_signer_role(&group->roster, tip->signer) != SETS_ADMIN))
			continue;
		if (sets_ledger_pin_version(vault->ledger, call, tip->hash, true))
			return -1;
	}
	return 0;
}

/* Take the key of highest role that can be used; a passphrase is asked for only if one is needed.
 */
static int pick_key(struct sets_vault *vault, struct sets_call *call, struct sets_view *view,
		    const struct sets_key_file *files, size_t count, enum sets_role needed)
{
	const struct sets_key_file *locked = NULL;
	enum sets_role locked_role = SETS_REVOKED;

	sets_fail(call, EACCES,
		  count ? "no key of yours is a member: send an admin what 'sets key show' prints"
			: "you have no key: 'sets key new' makes one");
	for (size_t i = 0; i < count; i++) {
		const struct sets_participant *member =
			sets_roster_find(&view->group.roster, &files[i].who.keys);
		struct sets_identity identity;

		if (member && !member->role && !locked)
			sets_fail(call, EACCES, "the key %s was revoked", files[i].who.name);
		if (!member || member->role <= view->role)
			continue;
		if (!sets_keyring_open(call, &files[i], &identity)) {
			sets_identity_free(&view->me);
			view->me = identity;
			view->role = member->role;
		} else if (member->role > locked_role) {
			locked = &files[i];
			locked_role = member->role;
		}
	}
	if (view->role < needed && locked_role > view->role && vault->unlock) {
		sets_identity_free(&view->me);
		view->role = locked_role;
		return vault->unlock(call, locked, &view->me);
	}
	return view->role ? 0 : -1;
}

static int unlock_view(struct sets_vault *vault, struct sets_call *call, struct sets_view *view,
		       enum sets_role needed)
{
	const struct sets_group *group = &view->group;
	struct sets_key_file *files;
	size_t count;

	if (sets_key_files(call, &files, &count))
		return -1;
	int result = pick_key(vault, call, view, files, count, needed);
	sets_key_files_free(files, count);
	for (size_t i = 0; result && group->tip_count > 1 && i < group->tip_count; i++) {
		const struct sets_version *tip = &group->versions[group->tips[i]];

		sets_fail(call, call->error, "%s%s %s by %s", call->cause,
			  i ? "," : "; the group has forked into", tip->file,
			  sets_signer_name(group, tip->signer));
	}
	if (result)
		return -1;

	/* In a fork, a member reads what the branches that list them have keys for. */
	for (size_t i = 0; i < group->tip_count; i++) {
		const struct sets_version *tip = &group->versions[group->tips[i]];

		if (sets_version_unlock(tip, call, &view->me, &view->epochs))
			result = sets_fail(call, call->error, "the group file %s: %s", tip->file,
					   call->cause);
	}
	return group->tip_count > 1 && view->epochs.count ? 0 : result;
}

static struct sets_view *load_view(struct sets_vault *vault, struct sets_call *call,
				   const struct sets_group_listing *listing, enum sets_role role)
{
	struct sets_view *view = calloc(1, sizeof(*view));
	struct sets_buf pins = {0};

	if (!view) {
		sets_fail_errno(call, ENOMEM);
		return NULL;
	}
	view->references = 1;
	view->mark = listing->mark;
	view->generation = sets_keyring_generation();
	pthread_mutex_init(&view->lock, NULL);

	int result = sets_ledger_pinned(vault->ledger, call, view->id, &view->replica, &pins);
	if (result && call->error == ENOENT)
		fail_unpinned(vault, call);
	result = result || sets_group_load(&view->group, call, &vault->depot, listing, view->id) ||
		 follow_pins(vault, call, &view->group, &pins) ||
		 (role && unlock_view(vault, call, view, role));
	sets_buf_free(&pins);
	if (!result)
		return view;
	sets_view_release(view);
	return NULL;
}

static bool serves(const struct sets_vault *vault, const struct sets_view *view,
		   enum sets_role role)
{
	return view && view->generation == sets_keyring_generation() &&
	       (view->role >= role || (view->role && !vault->unlock));
}

/* The view that is kept, if it is for this listing. */
static struct sets_view *kept_view(struct sets_vault *vault, enum sets_role role,
				   const struct sets_group_listing *listing)
{
	pthread_mutex_lock(&vault->lock);
	bool good = serves(vault, vault->view, role) && listing->mark == vault->view->mark;
	struct sets_view *view = good ? sets_view_hold(vault->view) : NULL;
	pthread_mutex_unlock(&vault->lock);
	return view;
}

/*
 * The same, if the local group was listed lately and its directory is still this version; or with
 * no version, if that was so a moment ago.
 */
static struct sets_view *recent_view(struct sets_vault *vault, const struct sets_call *call,
				     enum sets_role role, const char *version)
{
	int64_t now = sets_wall();

	pthread_mutex_lock(&vault->lock);
	bool good = (call->guest || vault->listed >= call->fresh_after) &&
		    (uint64_t)(now - vault->listed) < LIST_EVERY &&
		    (version ? !strcmp(version, vault->group_version)
			     : (uint64_t)(now - vault->checked) < SETS_MOMENT) &&
		    serves(vault, vault->view, role);
	struct sets_view *view = good ? sets_view_hold(vault->view) : NULL;
	if (view && version)
		vault->checked = now;
	pthread_mutex_unlock(&vault->lock);
	return view;
}

static struct sets_view *replace_view(struct sets_vault *vault, struct sets_call *call,
				      enum sets_role role)
{
	struct sets_group_listing listing;
	struct sets_view *view = NULL;

	/* Listed again under the lock, or a slow thread could put an older group back. */
	pthread_mutex_lock(&vault->loading);
	if (!sets_group_list(&vault->depot, call, &listing) &&
	    !(view = kept_view(vault, role, &listing))) {
		view = load_view(vault, call, &listing, role);
		pthread_mutex_lock(&vault->lock);
		struct sets_view *old = vault->view;
		vault->view = sets_view_hold(view);
		pthread_mutex_unlock(&vault->lock);
		sets_view_release(old);
	}
	pthread_mutex_unlock(&vault->loading);
	sets_buf_free(&listing.names);
	return view;
}

static struct sets_view *current_view(struct sets_vault *vault, struct sets_call *call,
				      enum sets_role role)
{
	struct sets_view *view = role == SETS_READER ? recent_view(vault, call, role, NULL) : NULL;
	struct sets_group_listing listing;
	struct sets_stat folder;

	if (view)
		return view;
	int64_t now = sets_wall();
	bool settled = !vault->store.remote &&
		       !sets_depot_stat(&vault->depot, call, SETS_GROUP_AREA, &folder) &&
		       *folder.version && folder.mtime < now - CLOCK_GRAIN;
	if (settled && (view = recent_view(vault, call, role, folder.version)))
		return view;

	int result = sets_group_list(&vault->depot, call, &listing);
	sets_buf_free(&listing.names);
	if (result)
		return NULL;
	view = kept_view(vault, role, &listing);
	pthread_mutex_lock(&vault->lock);
	vault->checked = vault->listed = view && settled ? now : 0;
	if (vault->listed)
		memcpy(vault->group_version, folder.version, sizeof(folder.version));
	pthread_mutex_unlock(&vault->lock);
	return view ? view : replace_view(vault, call, role);
}

int sets_vault_enter(struct sets_visit *visit, struct sets_vault *vault, struct sets_call *call,
		     enum sets_role role, bool forked)
{
	struct sets_view *view = current_view(vault, call, role);

	*visit = (struct sets_visit){.vault = vault, .view = view, .call = call};
	if (!view)
		return -1;
	if (role > SETS_READER && view->group.tip_count > 1 && !forked)
		sets_fail(call, EROFS,
			  "the group has forked, and nothing can be written until an admin runs "
			  "'sets vault merge'");
	else if (view->role < role)
		sets_fail(call, EACCES, "permission denied: %s is only a %s of this vault",
			  view->me.who.name, sets_role_names[view->role]);
	else
		return 0;
	sets_vault_leave(visit);
	return -1;
}

void sets_vault_leave(struct sets_visit *visit)
{
	sets_view_release(visit->view);
	visit->view = NULL;
}

struct sets_visit sets_visit_with(const struct sets_visit *visit, struct sets_call *call)
{
	return (struct sets_visit){visit->vault, visit->view, call, visit->accept, false};
}
