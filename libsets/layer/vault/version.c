/* One version of a group: its members, its epochs, and its stored form. */
#include "config.h"

#include "layer/vault/group.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAGIC "SVG\1"
#define SIGNED_AS "sets vault group"
#define OLDER_SIZE (SETS_ID + 4 + SETS_WRAPPED)

const char *const sets_role_names[SETS_ROLES] = {"revoked", "reader", "writer", "admin"};

/* The first member whose keys do not sort before these bytes. */
static size_t position(const struct sets_roster *roster, const void *keys, size_t length)
{
	size_t low = 0, high = roster->count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (memcmp(&roster->members[middle].who.keys, keys, length) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

struct sets_participant *sets_roster_find(const struct sets_roster *roster,
					  const struct sets_halves *keys)
{
	size_t at = position(roster, keys, sizeof(*keys));

	return at < roster->count && !memcmp(&roster->members[at].who.keys, keys, sizeof(*keys))
		       ? &roster->members[at]
		       : NULL;
}

const struct sets_participant *sets_roster_signer(const struct sets_roster *roster,
						  const uint8_t signer[SETS_KEY])
{
	const struct sets_participant *best = NULL;

	for (size_t at = position(roster, signer, SETS_KEY);
	     at < roster->count && !memcmp(roster->members[at].who.keys.sign, signer, SETS_KEY);
	     at++)
		if (!best || roster->members[at].role > best->role)
			best = &roster->members[at];
	return best;
}

enum sets_role sets_roster_signer_role(const struct sets_roster *roster,
				       const uint8_t signer[SETS_KEY])
{
	const struct sets_participant *member = sets_roster_signer(roster, signer);

	return member ? member->role : SETS_REVOKED;
}

int sets_roster_set(struct sets_roster *roster, struct sets_call *call,
		    const struct sets_public *who, enum sets_role role)
{
	size_t at = position(roster, &who->keys, sizeof(who->keys));

	if (!roster->count || !sets_roster_find(roster, &who->keys)) {
		struct sets_participant *members =
			reallocarray(roster->members, roster->count + 1, sizeof(*members));

		if (!members)
			return sets_fail_errno(call, ENOMEM);
		memmove(members + at + 1, members + at, (roster->count++ - at) * sizeof(*members));
		roster->members = members;
	}
	roster->members[at] = (struct sets_participant){*who, role, NULL};
	return 0;
}

int sets_roster_copy(struct sets_roster *roster, struct sets_call *call,
		     const struct sets_roster *from)
{
	for (size_t i = 0; i < from->count; i++)
		if (sets_roster_set(roster, call, &from->members[i].who, from->members[i].role))
			return -1;
	return 0;
}

const struct sets_epoch *sets_epochs_find(const struct sets_epochs *epochs,
					  const uint8_t id[SETS_ID])
{
	for (size_t i = 0; i < epochs->count; i++)
		if (!memcmp(epochs->all[i].id, id, SETS_ID))
			return &epochs->all[i];
	return NULL;
}

int sets_epochs_add(struct sets_epochs *epochs, struct sets_call *call,
		    const struct sets_epoch *epoch)
{
	size_t count = epochs->count;

	if (sets_epochs_find(epochs, epoch->id))
		return 0;
	/* Not realloc(), which would leave keys behind. */
	struct sets_epoch *all = calloc(count + 1, sizeof(*all));
	if (!all)
		return sets_fail_errno(call, ENOMEM);
	if (count)
		memcpy(all, epochs->all, count * sizeof(*all));
	all[count] = *epoch;
	sets_epochs_free(epochs);
	*epochs = (struct sets_epochs){all, count + 1};
	return 0;
}

/* The id commits to the key, so that no two members can be given different ones. */
static bool name_epoch(struct sets_epoch *epoch)
{
	uint8_t hash[SETS_KEY];
	bool done = sets_derive(epoch->key, "epoch", "", 0, hash);

	memcpy(epoch->id, hash, SETS_ID);
	return done;
}

int sets_epochs_begin(struct sets_epochs *epochs, struct sets_call *call,
		      const struct sets_epochs *earlier)
{
	struct sets_epoch epoch = {.number = 1};

	for (size_t i = 0; i < earlier->count; i++)
		if (earlier->all[i].number >= epoch.number)
			epoch.number = earlier->all[i].number + 1;
	int result = sets_random(epoch.key, SETS_KEY) && name_epoch(&epoch)
			     ? sets_epochs_add(epochs, call, &epoch)
			     : sets_fail_crypto(call);
	explicit_bzero(&epoch, sizeof(epoch));
	return result;
}

void sets_epochs_free(struct sets_epochs *epochs)
{
	if (epochs->all)
		explicit_bzero(epochs->all, epochs->count * sizeof(*epochs->all));
	free(epochs->all);
	*epochs = (struct sets_epochs){0};
}

static bool take_member(struct sets_parser *parser, struct sets_participant *member)
{
	sets_take_into(parser, &member->who.keys, sizeof(member->who.keys));
	size_t role = sets_take_number(parser, 1), length = sets_take_number(parser, 1);
	if (role >= SETS_ROLES || length > SETS_KEY_NAME_MAX)
		return false;
	sets_take_into(parser, member->who.name, length);
	member->role = (enum sets_role)role;
	member->wrapped = role ? sets_take(parser, SETS_WRAPPED) : NULL;
	return strlen(member->who.name) == length && sets_key_name_is_valid(member->who.name);
}

static bool take_roster(struct sets_parser *parser, struct sets_roster *roster)
{
	size_t count = sets_take_number(parser, 2);
	struct sets_participant *members =
		count && count <= SETS_MEMBERS_MAX ? calloc(count, sizeof(*members)) : NULL;

	if (!members)
		return false;
	*roster = (struct sets_roster){members, count};
	for (size_t i = 0; i < count; i++)
		if (!take_member(parser, &members[i]) ||
		    (i && memcmp(&members[i - 1].who.keys, &members[i].who.keys,
				 sizeof(struct sets_halves)) >= 0))
			return false;
	return true;
}

int sets_version_parse(struct sets_version *version, struct sets_call *call)
{
	const struct sets_buf *bytes = &version->bytes;
	struct sets_parser parser = {(const uint8_t *)bytes->data, bytes->length, false};
	uint8_t digest[SETS_KEY];
	char id[SETS_ID_TEXT];

	if (sets_take_magic(&parser, call, MAGIC))
		return -1;
	version->number = (uint32_t)sets_take_number(&parser, 4);
	version->parent_count = sets_take_number(&parser, 1);
	version->parent_hashes = sets_take(&parser, version->parent_count * SETS_KEY);
	version->signer = sets_take(&parser, SETS_KEY);
	version->sender = sets_take(&parser, SETS_KEY);
	version->epoch_id = sets_take(&parser, SETS_ID);
	version->epoch_number = (uint32_t)sets_take_number(&parser, 4);
	version->older_count = sets_take_number(&parser, 2);
	version->older = sets_take(&parser, version->older_count * OLDER_SIZE);
	if (!take_roster(&parser, &version->roster) || parser.bad ||
	    parser.left != SETS_SIGNATURE || version->parent_count > SETS_BRANCHES_MAX ||
	    version->older_count > SETS_VERSIONS_MAX)
		return sets_fail(call, EIO, "damaged: it is malformed, cut short or extended");

	if (!sets_digest_of("", 0, bytes->data, bytes->length, version->hash) ||
	    !sets_digest_of(SIGNED_AS, sizeof(SIGNED_AS), bytes->data,
			    bytes->length - SETS_SIGNATURE, digest))
		return sets_fail_crypto(call);
	if (!sets_signature_holds(version->signer, digest, parser.at))
		return sets_fail(call, EIO, "damaged or forged: its signature is wrong");
	snprintf(version->file, sizeof(version->file), SETS_GROUP_AREA "/%06u-%s", version->number,
		 sets_id_text(version->hash, id));
	return 0;
}

void sets_version_free(struct sets_version *version)
{
	sets_buf_free(&version->bytes);
	free(version->roster.members);
}

static int keep_epoch(struct sets_epochs *epochs, struct sets_call *call, struct sets_epoch *epoch,
		      const uint8_t id[SETS_ID])
{
	if (!name_epoch(epoch) || memcmp(epoch->id, id, SETS_ID))
		return sets_fail(call, EIO, "damaged: the key of epoch %u is wrong", epoch->number);
	return sets_epochs_add(epochs, call, epoch);
}

int sets_version_unlock(const struct sets_version *version, struct sets_call *call,
			const struct sets_identity *member, struct sets_epochs *epochs)
{
	const struct sets_participant *listed =
		sets_roster_find(&version->roster, &member->who.keys);
	struct sets_parser parser = {version->older, version->older_count * OLDER_SIZE, false};
	struct sets_epoch current = {.number = version->epoch_number}, older = {0};
	uint8_t key[SETS_KEY];

	if (!listed || !listed->wrapped)
		return sets_fail(call, EACCES, "it does not list %s as a member", member->who.name);
	int result = sets_unwrap(member, call, version->sender, listed->wrapped, current.key) ||
		     keep_epoch(epochs, call, &current, version->epoch_id);
	while (!result && parser.left) {
		const uint8_t *id = sets_take(&parser, SETS_ID);

		older.number = (uint32_t)sets_take_number(&parser, 4);
		result = sets_derive(current.key, "older", id, SETS_ID, key) &&
					 sets_decrypt(key, 0, sets_take(&parser, SETS_WRAPPED),
						      SETS_KEY, older.key)
				 ? keep_epoch(epochs, call, &older, id)
				 : sets_fail(call, EIO, "damaged: an older key does not open");
	}
	explicit_bzero(&current, sizeof(current));
	explicit_bzero(&older, sizeof(older));
	explicit_bzero(key, sizeof(key));
	return result ? -1 : 0;
}

static void put_epochs(struct sets_buf *out, const struct sets_epochs *epochs)
{
	uint8_t key[SETS_KEY], wrapped[SETS_WRAPPED] = {0};

	for (size_t i = 0; i < epochs->count; i++) {
		const struct sets_epoch *epoch = &epochs->all[i];

		sets_buf_add(out, epoch->id, SETS_ID);
		sets_put_number(out, epoch->number, 4);
		if (!i) {
			sets_put_number(out, epochs->count - 1, 2);
			continue;
		}
		out->failed |= !sets_derive(epochs->all->key, "older", epoch->id, SETS_ID, key) ||
			       !sets_encrypt(key, 0, epoch->key, SETS_KEY, wrapped);
		sets_buf_add(out, wrapped, sizeof(wrapped));
	}
	explicit_bzero(key, sizeof(key));
}

static int put_roster(struct sets_buf *out, struct sets_call *call,
		      const struct sets_identity *sender, const struct sets_roster *roster,
		      const uint8_t key[SETS_KEY])
{
	sets_put_number(out, roster->count, 2);
	for (size_t i = 0; i < roster->count; i++) {
		const struct sets_participant *member = &roster->members[i];
		uint8_t wrapped[SETS_WRAPPED];

		sets_buf_add(out, &member->who.keys, sizeof(member->who.keys));
		sets_put_number(out, member->role, 1);
		sets_put_number(out, strlen(member->who.name), 1);
		sets_buf_puts(out, member->who.name);
		if (member->role == SETS_REVOKED)
			continue;
		if (sets_wrap(sender, call, &member->who.keys, key, wrapped))
			return sets_fail(call, call->error, "%s: %s", member->who.name,
					 call->cause);
		sets_buf_add(out, wrapped, sizeof(wrapped));
	}
	return 0;
}

int sets_version_make(struct sets_version *version, struct sets_call *call,
		      const struct sets_group *group, const struct sets_identity *signer,
		      const struct sets_roster *roster, const struct sets_epochs *epochs)
{
	uint8_t digest[SETS_KEY], signature[SETS_SIGNATURE];
	struct sets_buf *out = &version->bytes;
	struct sets_identity sender;

	*version = (struct sets_version){0};
	if (roster->count > SETS_MEMBERS_MAX || group->count >= SETS_VERSIONS_MAX)
		return sets_fail(call, EFBIG, "a group has at most %d members and %d versions",
				 SETS_MEMBERS_MAX, SETS_VERSIONS_MAX);
	if (sets_identity_ephemeral(&sender, call))
		return -1;
	sets_buf_add(out, MAGIC, 4);
	sets_put_number(out, group->count ? group->versions[group->count - 1].number + 1 : 1, 4);
	sets_put_number(out, group->tip_count, 1);
	for (size_t i = 0; i < group->tip_count; i++)
		sets_buf_add(out, group->versions[group->tips[i]].hash, SETS_KEY);
	sets_buf_add(out, signer->who.keys.sign, SETS_KEY);
	sets_buf_add(out, sender.who.keys.box, SETS_KEY);
	put_epochs(out, epochs);
	int result = put_roster(out, call, &sender, roster, epochs->all->key);
	sets_identity_free(&sender);
	if (result)
		return -1;

	if (out->failed ||
	    !sets_digest_of(SIGNED_AS, sizeof(SIGNED_AS), out->data, out->length, digest))
		return sets_fail_crypto(call);
	if (signer->use(signer, call, SETS_USE_SIGN, digest, signature))
		return -1;
	sets_buf_add(out, signature, sizeof(signature));
	return sets_version_parse(version, call);
}
