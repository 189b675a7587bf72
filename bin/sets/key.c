/* sets key. */
#include "config.h"

#include "sets/secrets.h"

#include "base/value.h"
#include "layer/vault/keyring.h"
#include "wire/keys.h"
#include "wire/session.h"

#include <errno.h>
#include <string.h>

#define NAME_ONE "name one"

static int status_of(int result, const struct sets_words *words)
{
	return result ? sets_command_fail(NULL, words->call) : 0;
}

static int store(const struct sets_words *words, const char *name, uint8_t secret[SETS_SECRET],
		 const char *file, bool replace)
{
	bool none = words->options[SETS_NO_PASSPHRASE];
	char passphrase[SETS_PASSPHRASE_MAX];
	int result = none && file ? sets_fail(words->call, EINVAL,
					      "--no-passphrase contradicts a passphrase file")
				  : (!none && sets_passphrase_get(words->call, file, name, true,
								  passphrase)) ||
					    sets_key_file_write(words->call, name, secret,
								none ? NULL : passphrase, replace);

	explicit_bzero(passphrase, sizeof(passphrase));
	explicit_bzero(secret, SETS_SECRET);
	return result;
}

static int key_new(const struct sets_words *words)
{
	const char *name = words->operands[0];
	struct sets_call *call = words->call;
	uint8_t secret[SETS_SECRET];
	struct sets_key_file key;

	if (!sets_key_name_is_valid(name))
		return sets_command_misused("a key's name is one word of up to %d bytes, with no "
					    "slash, that starts with no dot or dash",
					    SETS_KEY_NAME_MAX);
	if (!sets_key_choose(call, name, NULL, &key))
		return status_of(sets_fail(call, EEXIST, "you already have a key named %s", name),
				 words);
	return status_of(
		sets_random(secret, sizeof(secret))
			? store(words, name, secret, words->options[SETS_PASSPHRASE_FILE], false)
			: sets_fail_crypto(call),
		words);
}

static int key_show(const struct sets_words *words)
{
	struct sets_buf line = {0};
	struct sets_key_file key;

	if (sets_key_choose(words->call, words->operands[0], NAME_ONE, &key))
		return status_of(-1, words);
	sets_public_line(&key.who, &line);
	int result =
		line.failed ? sets_fail_errno(words->call, ENOMEM) : fputs(line.data, stdout) < 0;
	sets_buf_free(&line);
	return status_of(result, words);
}

static int key_list(const struct sets_words *words)
{
	struct sets_key_file *keys;
	size_t count;

	if (sets_keys_borrow(words->call) || sets_key_files(words->call, &keys, &count))
		return status_of(-1, words);
	for (size_t i = 0; i < count; i++) {
		struct sets_identity identity = {0};

		printf("%s\t%s\n", keys[i].who.name,
		       !keys[i].cost ? "no passphrase"
		       : sets_keyring_get(words->call, &keys[i].who.keys, &identity) ? "locked"
										     : "unlocked");
		sets_identity_free(&identity);
	}
	sets_key_files_free(keys, count);
	return 0;
}

static int lock(struct sets_call *call, const struct sets_key_file *key)
{
	struct sets_msg request;
	char memory[128];

	sets_msg_init(&request, SETS_OP_KEY_LOCK, memory, sizeof(memory));
	if (key)
		sets_msg_put_bytes(&request, &key->who.keys, sizeof(key->who.keys));
	return sets_ask(call, SETS_CONNECT_EXISTING, &request, NULL, NULL) && call->error != ESRCH;
}

static int key_passwd(const struct sets_words *words)
{
	const char *old = words->options[SETS_PASSPHRASE_FILE];
	const char *new = words->options[SETS_NEW_PASSPHRASE_FILE];
	uint8_t secret[SETS_SECRET];
	struct sets_key_file key;

	/* A daemon may be using a key that had no passphrase, and must now ask for one. */
	return status_of(
		sets_key_choose(words->call, words->operands[0], NAME_ONE, &key) ||
			sets_secret_get(words->call, &key, old, secret) ||
			store(words, key.who.name, secret, new || key.cost ? new : old, true) ||
			(!key.cost && lock(words->call, &key)),
		words);
}

static int unlock(const struct sets_words *words, const struct sets_key_file *key, int64_t duration)
{
	uint8_t secret[SETS_SECRET];
	struct sets_msg request;
	char memory[256];

	if (sets_secret_get(words->call, key, words->options[SETS_PASSPHRASE_FILE], secret))
		return -1;
	int64_t now = sets_wall();
	sets_msg_init(&request, SETS_OP_KEY_UNLOCK, memory, sizeof(memory));
	sets_msg_put_text(&request, key->who.name);
	sets_msg_put_bytes(&request, secret, sizeof(secret));
	sets_msg_put(&request, duration < INT64_MAX - now ? now + duration : INT64_MAX);
	int result = sets_ask(words->call, 0, &request, NULL, NULL);
	explicit_bzero(secret, sizeof(secret));
	explicit_bzero(memory, sizeof(memory));
	return result;
}

static int key_unlock(const struct sets_words *words)
{
	const char *name = words->operands[0], *span = words->options[SETS_FOR];
	struct sets_key_file one, *keys;
	int64_t duration = INT64_MAX;
	size_t count;
	int status = 0;

	if (span && (sets_parse_duration(span, &duration) || duration <= 0))
		return sets_command_misused("'%s' is not a duration, such as 90, 15m or 8h", span);
	if ((sets_key_choose(words->call, name, NAME_ONE, &one) && words->call->error == ENOENT) ||
	    sets_key_files(words->call, &keys, &count))
		return status_of(-1, words);
	for (size_t i = 0; i < count; i++)
		if (keys[i].cost && (!name || !strcmp(name, keys[i].who.name)))
			status |= status_of(unlock(words, &keys[i], duration), words);
	sets_key_files_free(keys, count);
	return status;
}

static int key_lock(const struct sets_words *words)
{
	const char *name = words->operands[0];
	struct sets_call *call = words->call;
	struct sets_key_file key;

	if (name && sets_key_choose(call, name, NULL, &key))
		return status_of(-1, words);
	if (name && !key.cost)
		return status_of(
			sets_fail(call, EINVAL,
				  "the key %s has no passphrase: 'sets key passwd' gives it one",
				  name),
			words);
	return status_of(lock(call, name ? &key : NULL), words);
}

#define FILED SETS_TAKES(SETS_PASSPHRASE_FILE)
#define NONE SETS_TAKES(SETS_NO_PASSPHRASE)

static const struct sets_verb verbs[] = {
	{"new", "[--no-passphrase | --passphrase-file FILE] NAME", "make an identity", FILED | NONE,
	 1, 1, key_new},
	{"show", "[NAME]", "print its public half, to send to an admin", 0, 0, 1, key_show},
	{"list", "", "list your identities, and which are locked", 0, 0, 0, key_list},
	{"passwd", "[--passphrase-file FILE] [--no-passphrase | --new-passphrase-file FILE] [NAME]",
	 "change its passphrase", FILED | NONE | SETS_TAKES(SETS_NEW_PASSPHRASE_FILE), 0, 1,
	 key_passwd},
	{"unlock", "[--for DURATION] [--passphrase-file FILE] [NAME]",
	 "give the daemon one key, or all", FILED | SETS_TAKES(SETS_FOR), 0, 1, key_unlock},
	{"lock", "[NAME]", "make the daemon forget one key, or all", 0, 0, 1, key_lock},
};

int sets_command_key(int argc, char **argv)
{
	return sets_verb_run(verbs, SETS_COUNT(verbs), argc, argv);
}
