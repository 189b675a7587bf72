/* Unlocked keys. They come in, and are used for the `sets` command, but never go out. */
#include "config.h"

#include "daemon/service.h"

#include "layer/space.h"
#include "layer/vault/keyring.h"
#include "layer/vault/vault.h"
#include "wire/keys.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

static atomic_uint concurrent_versions, wiped_generation;

static const void *get_exactly(struct sets_msg *msg, size_t wanted)
{
	size_t length;
	const void *bytes = sets_msg_get_bytes(msg, &length);

	msg->bad |= length != wanted;
	return bytes;
}

/* Vaults refuse a locked key at once. This also frees the epoch keys and names that they hold. */
static void wipe_vaults(void)
{
	unsigned generation = sets_keyring_generation();

	if (atomic_exchange(&wiped_generation, generation) != generation)
		sets_space_forget(sets_daemon_space());
}

static int serve_unlock(struct sets_request *request)
{
	const char *name = sets_msg_get_text(&request->in);
	const uint8_t *secret = get_exactly(&request->in, SETS_SECRET);
	int64_t until = sets_msg_get(&request->in);
	struct sets_identity identity = {0};
	int result = sets_request_check(request) ||
		     sets_identity_from(&identity, &request->call, secret);

	if (!result) {
		snprintf(identity.who.name, sizeof(identity.who.name), "%s", name);
		wipe_vaults();
		result = sets_keyring_add(&request->call, &identity, until);
		wiped_generation = sets_keyring_generation();
	}
	explicit_bzero(request->in.data, request->in.length);
	sets_identity_free(&identity);
	return result ? -1 : 0;
}

static int serve_lock(struct sets_request *request)
{
	const struct sets_halves *keys =
		sets_msg_more(&request->in) ? get_exactly(&request->in, sizeof(*keys)) : NULL;

	if (sets_request_check(request))
		return -1;
	sets_keyring_drop(keys);
	wipe_vaults();
	return 0;
}

static void put_key(const struct sets_public *who, int64_t until, void *out)
{
	if (!until)
		return;
	sets_msg_put_text(out, who->name);
	sets_msg_put_bytes(out, &who->keys, sizeof(who->keys));
	sets_msg_put(out, until);
}

static int serve_list(struct sets_request *request)
{
	sets_keyring_each(put_key, &request->out);
	return 0;
}

static int serve_use(struct sets_request *request)
{
	const struct sets_halves *keys = get_exactly(&request->in, sizeof(*keys));
	int64_t use = sets_msg_get(&request->in);
	const uint8_t *in = get_exactly(&request->in, SETS_KEY);
	uint8_t out[SETS_SIGNATURE] = {0};
	struct sets_identity identity;

	request->in.bad |= use != SETS_USE_SIGN && use != SETS_USE_AGREE;
	if (sets_request_check(request) || sets_keyring_get(&request->call, keys, &identity))
		return -1;
	int result = identity.use(&identity, &request->call, (enum sets_use)use, in, out);
	sets_msg_put_bytes(&request->out, out, sizeof(out));
	explicit_bzero(out, sizeof(out));
	sets_identity_free(&identity);
	return result;
}

static int serve_mark(struct sets_request *request)
{
	const char *name = sets_msg_get_text(&request->in);
	struct sets_call *call = &request->call;
	struct sets_place place;
	struct sets_depot depot;

	if (sets_request_check(request) ||
	    sets_space_find(sets_daemon_space(), call, name, true, &place))
		return -1;
	int result = sets_depot_init(&depot, call, place.store, place.path) ||
		     sets_depot_mark(&depot, call);
	sets_depot_free(&depot);
	sets_place_free(&place);
	return -result;
}

static void log_concurrent(const char *place, const char *stored)
{
	concurrent_versions++;
	/* The place of a vault within a vault is itself a secret. */
	sets_daemon_log("%s: %s was replaced by a member who had not seen your version",
			strstr(place, "/" SETS_MARKER "/") ? "a vault" : place, stored);
}

static int start(struct sets_call *call)
{
	(void)call;
	sets_vault_on_concurrent = log_concurrent;
	return 0;
}

static void note_unlocked(const struct sets_public *who, int64_t until, void *any)
{
	(void)who;
	*(bool *)any |= until != 0;
}

static bool busy(void)
{
	bool any = false;

	wipe_vaults();
	sets_keyring_each(note_unlocked, &any);
	return any;
}

static void describe_key(const struct sets_public *who, int64_t until, void *text)
{
	if (until)
		sets_buf_printf(text, "key %s: unlocked\n", who->name);
}

static void status(struct sets_buf *text)
{
	sets_keyring_each(describe_key, text);
	if (concurrent_versions)
		sets_buf_printf(text,
				"concurrent versions seen in vaults: %u; 'sets vault verify' "
				"names them\n",
				concurrent_versions);
}

static const struct sets_handler handlers[] = {
	{SETS_OP_KEY_UNLOCK, serve_unlock}, {SETS_OP_KEY_LOCK, serve_lock},
	{SETS_OP_KEY_LIST, serve_list},	    {SETS_OP_KEY_USE, serve_use},
	{SETS_OP_VAULT_MARK, serve_mark},   {0},
};

const struct sets_service sets_service_keys = {
	.handlers = handlers, .start = start, .busy = busy, .status = status};
