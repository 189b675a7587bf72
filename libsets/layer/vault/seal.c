#include "config.h"

#include "layer/vault/seal.h"

#include "layer/vault/keyring.h"

#include <errno.h>
#include <string.h>

#define MAGIC "SVK\1"

struct recipient {
	struct sets_halves keys;
	uint8_t wrapped[SETS_WRAPPED];
};

static void add_recipient(const struct sets_public *who, int64_t until, void *recipients)
{
	(void)until;
	sets_buf_add(recipients, &(struct recipient){.keys = who->keys}, sizeof(struct recipient));
}

static int choose_recipients(struct sets_call *call, struct sets_buf *recipients)
{
	struct sets_key_file *files = NULL;
	size_t count = 0;

	sets_keyring_each(add_recipient, recipients);
	if (!recipients->length && sets_key_files(call, &files, &count))
		return -1;
	for (size_t i = 0; i < count; i++)
		if (!files[i].cost)
			add_recipient(&files[i].who, 0, recipients);
	sets_key_files_free(files, count);
	if (recipients->failed)
		return sets_fail_errno(call, ENOMEM);
	return recipients->length ? 0 : sets_fail(call, ENOKEY, "there is no key to seal it for");
}

int sets_seal(struct sets_call *call, const void *bytes, size_t length, struct sets_buf *out)
{
	struct sets_identity sender = {0};
	struct sets_buf chosen = {0};
	uint8_t key[SETS_KEY];
	int result = choose_recipients(call, &chosen) || sets_identity_ephemeral(&sender, call) ||
		     (!sets_random(key, sizeof(key)) && sets_fail_crypto(call));
	struct recipient *recipients = (struct recipient *)chosen.data;
	size_t count = chosen.length / sizeof(*recipients);

	for (size_t i = 0; !result && i < count; i++)
		result = sets_wrap(&sender, call, &recipients[i].keys, key, recipients[i].wrapped);
	if (!result) {
		sets_buf_add(out, MAGIC, 4);
		sets_buf_add(out, sender.who.keys.box, SETS_KEY);
		sets_put_number(out, count, 2);
		sets_buf_add(out, chosen.data, chosen.length);
		char *room = sets_buf_room(out, length + SETS_TAG);
		if (room && sets_encrypt(key, 0, bytes, length, room))
			out->data[out->length += length + SETS_TAG] = '\0';
		else
			result = sets_fail_crypto(call);
	}
	explicit_bzero(key, sizeof(key));
	sets_identity_free(&sender);
	sets_buf_free(&chosen);
	return result ? -1 : 0;
}

static int recover_key(struct sets_call *call, const uint8_t sender[SETS_KEY],
		       const struct recipient *recipients, size_t count, uint8_t key[SETS_KEY])
{
	struct sets_key_file *files;
	size_t file_count;

	if (sets_key_files(call, &files, &file_count))
		return -1;
	int result = sets_fail(call, ENOKEY, "it was sealed for a key that is gone");
	for (size_t i = 0; result && i < count * file_count; i++) {
		const struct recipient *recipient = &recipients[i % count];
		struct sets_identity identity;

		if (memcmp(&files[i / count].who.keys, &recipient->keys, sizeof(recipient->keys)) ||
		    sets_keyring_open(call, &files[i / count], &identity))
			continue;
		result = sets_unwrap(&identity, call, sender, recipient->wrapped, key);
		sets_identity_free(&identity);
	}
	sets_key_files_free(files, file_count);
	return result;
}

int sets_unseal(struct sets_call *call, const void *bytes, size_t length, struct sets_buf *out)
{
	struct sets_parser parser = {bytes, length, false};
	uint8_t key[SETS_KEY];

	if (sets_take_magic(&parser, call, MAGIC))
		return -1;
	const uint8_t *sender = sets_take(&parser, SETS_KEY);
	size_t count = sets_take_number(&parser, 2);
	const void *recipients = sets_take(&parser, count * sizeof(struct recipient));
	if (parser.bad || parser.left < SETS_TAG)
		return sets_fail(call, EIO, "damaged: it is cut short");
	if (recover_key(call, sender, recipients, count, key))
		return -1;

	length = parser.left - SETS_TAG;
	char *room = sets_buf_room(out, length);
	bool done = room && sets_decrypt(key, 0, parser.at, length, room);
	explicit_bzero(key, sizeof(key));
	if (room)
		out->data[out->length += done ? length : 0] = '\0';
	return done ? 0 : sets_fail(call, EIO, "damaged: it does not decrypt");
}
