#include "config.h"

#include "layer/vault/head.h"

#include <errno.h>
#include <string.h>

#define MAGIC "SVH\1"
#define SIGNED_AS "sets vault head"
#define PREAMBLE (4 + 2 + SETS_ID + SETS_ID)
#define FIXED_FIELDS 117 /* with the counts of the vector and the name */
#define GRAIN 64	 /* so that a head's length says little of its name's */

/* A full vector has forgotten its oldest writers, all of whom wrote before those that it has. */
static uint64_t clock_of(const struct sets_vector *vector, uint64_t replica)
{
	uint64_t oldest = UINT64_MAX;

	for (size_t i = 0; i < vector->count; i++) {
		if (vector->ticks[i].replica == replica)
			return vector->ticks[i].clock;
		if (vector->ticks[i].clock < oldest)
			oldest = vector->ticks[i].clock;
	}
	return vector->count == SETS_VECTOR_MAX ? oldest : 0;
}

bool sets_vector_covers(const struct sets_vector *a, const struct sets_vector *b)
{
	for (size_t i = 0; i < b->count; i++)
		if (clock_of(a, b->ticks[i].replica) < b->ticks[i].clock)
			return false;
	return true;
}

static void raise_clock(struct sets_vector *vector, struct sets_tick tick)
{
	size_t at = 0, oldest = 0;

	if (clock_of(vector, tick.replica) >= tick.clock)
		return;
	for (; at < vector->count && vector->ticks[at].replica != tick.replica; at++)
		if (vector->ticks[at].clock < vector->ticks[oldest].clock)
			oldest = at;
	if (at == SETS_VECTOR_MAX)
		at = oldest;
	else if (at == vector->count)
		vector->count++;
	vector->ticks[at] = tick;
}

void sets_vector_merge(struct sets_vector *into, const struct sets_vector *from)
{
	for (size_t i = 0; i < from->count; i++)
		raise_clock(into, from->ticks[i]);
}

/* A clock and not a count, so that a file made anew is never mistaken for an old one. */
void sets_vector_advance(struct sets_vector *vector, uint64_t replica)
{
	uint64_t clock = (uint64_t)sets_wall();

	for (size_t i = 0; i < vector->count; i++)
		if (vector->ticks[i].clock >= clock)
			clock = vector->ticks[i].clock + (vector->ticks[i].clock < UINT64_MAX);
	raise_clock(vector, (struct sets_tick){replica, clock});
}

void sets_vector_put(struct sets_buf *out, const struct sets_vector *vector)
{
	sets_put_number(out, vector->count, 1);
	for (size_t i = 0; i < vector->count; i++) {
		sets_put_number(out, vector->ticks[i].replica, 8);
		sets_put_number(out, vector->ticks[i].clock, 8);
	}
}

void sets_vector_take(struct sets_parser *parser, struct sets_vector *vector)
{
	size_t count = sets_take_number(parser, 1);

	parser->bad |= count > SETS_VECTOR_MAX;
	vector->count = parser->bad ? 0 : count;
	for (size_t i = 0; i < vector->count; i++) {
		vector->ticks[i].replica = sets_take_number(parser, 8);
		vector->ticks[i].clock = sets_take_number(parser, 8);
	}
}

size_t sets_segment_length(size_t plain)
{
	return 4 + 2 * SETS_ID + plain +
	       (plain + SETS_BLOCK - 1) / SETS_BLOCK * (SETS_KEY + SETS_TAG);
}

size_t sets_body_length(const struct sets_node *node)
{
	if (node->kind == SETS_SEGMENTED)
		return (size_t)(((node->size - 1) >> node->shift) + 1) * SETS_KEY;
	return node->kind == SETS_INLINE ? sets_segment_length((size_t)node->size) : 0;
}

const struct sets_epoch *sets_epoch_needed(struct sets_call *call, const struct sets_epochs *epochs,
					   const uint8_t id[SETS_ID])
{
	const struct sets_epoch *epoch = sets_epochs_find(epochs, id);

	if (!epoch)
		sets_fail(call, EIO,
			  "no key of yours opens it: it is damaged, from another vault, or from "
			  "an epoch whose group file is not yet synced");
	return epoch;
}

int sets_slot_of(struct sets_slot *slot, struct sets_call *call, const struct sets_epochs *epochs,
		 const struct sets_node *dir, const char *name)
{
	const struct sets_epoch *epoch = sets_epoch_needed(call, epochs, dir->hash);
	uint8_t message[SETS_ID + NAME_MAX + 1], hash[SETS_KEY];
	size_t length = strlen(name);

	if (!epoch)
		return -1;
	if (length > NAME_MAX)
		return sets_fail_errno(call, ENAMETOOLONG);
	memcpy(mempcpy(message, dir->id, SETS_ID), name, length + 1);
	if (!sets_derive(epoch->key, "name", message, SETS_ID + length, hash))
		return sets_fail_crypto(call);
	memcpy(slot->folder, dir->id, SETS_ID);
	memcpy(slot->tag, hash, SETS_ID);
	return 0;
}

static bool head_key(const struct sets_epoch *epoch, const uint8_t salt[SETS_ID],
		     const struct sets_slot *slot, uint8_t key[SETS_KEY])
{
	uint8_t message[SETS_ID + sizeof(*slot)];

	memcpy(mempcpy(message, salt, SETS_ID), slot, sizeof(*slot));
	return sets_derive(epoch->key, "head", message, sizeof(message), key);
}

static bool signed_digest(const struct sets_head *head, const uint8_t vault[SETS_ID],
			  const void *bytes, uint8_t digest[SETS_KEY])
{
	uint8_t prefix[sizeof(SIGNED_AS) + SETS_ID + sizeof(head->slot)];

	memcpy(mempcpy(mempcpy(prefix, SIGNED_AS, sizeof(SIGNED_AS)), vault, SETS_ID), &head->slot,
	       sizeof(head->slot));
	return sets_digest_of(prefix, sizeof(prefix), bytes, head->length - SETS_SIGNATURE, digest);
}

static bool node_is_sound(const struct sets_node *node)
{
	bool has_content = S_ISREG(node->mode) || S_ISLNK(node->mode);

	if (node->mode > 0177777 || node->size < 0 || node->shift < SETS_SHIFT_MIN ||
	    node->shift > SETS_SHIFT_MAX ||
	    (node->kind == SETS_INLINE) != sets_is_zero(node->id, SETS_ID))
		return false;
	if (node->kind == SETS_INLINE)
		return has_content &&
		       node->size <= (S_ISLNK(node->mode) ? PATH_MAX - 1 : 1 << node->shift);
	if (node->kind == SETS_SEGMENTED)
		return S_ISREG(node->mode) && node->size &&
		       node->size <= (int64_t)SETS_SEGMENTS_MAX << node->shift;
	return !node->size && (node->kind == SETS_DIRECTORY ? S_ISDIR(node->mode) : has_content);
}

static bool fits_its_slot(const struct sets_head *head)
{
	const char *name = head->name;
	enum sets_kind kind = head->node.kind;

	if (!sets_is_zero(head->slot.folder, SETS_ID))
		return *name && !strchr(name, '/') && strcmp(name, ".") && strcmp(name, "..");
	return !*name && !head->move.stage && kind != SETS_ALIAS &&
	       (kind == SETS_DIRECTORY) == sets_is_zero(head->slot.tag, SETS_ID);
}

static bool take_fields(struct sets_parser *parser, struct sets_head *head)
{
	struct sets_node *node = &head->node;

	sets_take_into(parser, head->signer, SETS_KEY);
	uint64_t kind = sets_take_number(parser, 1);
	node->shift = (unsigned)sets_take_number(parser, 1);
	node->mode = (uint32_t)sets_take_number(parser, 4);
	node->links = (uint32_t)sets_take_number(parser, 4);
	node->ino = sets_take_number(parser, 8);
	node->size = (int64_t)sets_take_number(parser, 8);
	node->mtime = (int64_t)sets_take_number(parser, 8);
	sets_take_into(parser, node->id, SETS_ID);
	sets_take_into(parser, node->hash, SETS_KEY);
	uint64_t stage = sets_take_number(parser, 1);
	if (kind >= SETS_KINDS || stage > SETS_ARRIVED)
		return false;
	node->kind = (enum sets_kind)kind;
	head->move = (struct sets_move){.stage = stage};
	if (stage) {
		sets_take_into(parser, &head->move.other, sizeof(head->move.other));
		head->move.token = sets_take_number(parser, 8);
	}
	sets_vector_take(parser, &head->vector);
	size_t length = sets_take_number(parser, 1);
	sets_take_into(parser, head->name, length);
	head->name[length] = '\0';
	return !parser->bad && strlen(head->name) == length &&
	       sets_is_zero(parser->at, parser->left) && head->vector.count &&
	       node_is_sound(node) && fits_its_slot(head);
}

int sets_head_decode(struct sets_head *head, struct sets_call *call,
		     const struct sets_epochs *epochs, const uint8_t *bytes, size_t length)
{
	struct sets_parser parser = {bytes, length < SETS_HEAD_MAX ? length : SETS_HEAD_MAX, false};
	uint8_t key[SETS_KEY], fields[SETS_HEAD_MAX];

	if (sets_take_magic(&parser, call, MAGIC))
		return -1;
	size_t size = sets_take_number(&parser, 2);
	sets_take_into(&parser, head->epoch, SETS_ID);
	const uint8_t *salt = sets_take(&parser, SETS_ID);
	const uint8_t *sealed = sets_take(&parser, size + SETS_TAG + SETS_SIGNATURE);
	if (!sealed)
		return sets_fail(call, EIO, "damaged: it is cut short");
	head->length = PREAMBLE + size + SETS_TAG + SETS_SIGNATURE;

	const struct sets_epoch *epoch = sets_epoch_needed(call, epochs, head->epoch);
	if (!epoch)
		return -1;
	if (!head_key(epoch, salt, &head->slot, key) || !sets_decrypt(key, 0, sealed, size, fields))
		return sets_fail(call, EIO,
				 "damaged, or moved from another name: it does not decrypt");
	if (!take_fields(&(struct sets_parser){fields, size, false}, head))
		return sets_fail(call, EIO, "forged: its head is malformed");
	return 0;
}

int sets_head_verify(const struct sets_head *head, struct sets_call *call,
		     const uint8_t vault[SETS_ID], const uint8_t *bytes)
{
	uint8_t digest[SETS_KEY];

	if (!signed_digest(head, vault, bytes, digest) ||
	    !sets_signature_holds(head->signer, digest, bytes + head->length - SETS_SIGNATURE))
		return sets_fail(call, EIO, "damaged or forged: its signature is wrong");
	return 0;
}

size_t sets_head_length(const struct sets_head *head)
{
	size_t fields = FIXED_FIELDS + (head->move.stage ? sizeof(struct sets_slot) + 8 : 0) +
			16 * head->vector.count + strlen(head->name);

	return PREAMBLE + (fields + GRAIN - 1) / GRAIN * GRAIN + SETS_TAG + SETS_SIGNATURE;
}

static void put_fields(struct sets_buf *out, const struct sets_head *head)
{
	const struct sets_node *node = &head->node;

	sets_buf_add(out, head->signer, SETS_KEY);
	sets_put_number(out, node->kind, 1);
	sets_put_number(out, node->shift, 1);
	sets_put_number(out, node->mode, 4);
	sets_put_number(out, node->links, 4);
	sets_put_number(out, node->ino, 8);
	sets_put_number(out, (uint64_t)node->size, 8);
	sets_put_number(out, (uint64_t)node->mtime, 8);
	sets_buf_add(out, node->id, SETS_ID);
	sets_buf_add(out, node->hash, SETS_KEY);
	sets_put_number(out, head->move.stage, 1);
	if (head->move.stage) {
		sets_buf_add(out, &head->move.other, sizeof(head->move.other));
		sets_put_number(out, head->move.token, 8);
	}
	sets_vector_put(out, &head->vector);
	sets_put_number(out, strlen(head->name), 1);
	sets_buf_puts(out, head->name);
}

int sets_head_encode(struct sets_head *head, struct sets_call *call, const uint8_t vault[SETS_ID],
		     const struct sets_epoch *epoch, const struct sets_identity *signer,
		     size_t padding, struct sets_buf *out)
{
	uint8_t salt[SETS_ID], key[SETS_KEY], digest[SETS_KEY];

	memcpy(head->epoch, epoch->id, SETS_ID);
	memcpy(head->signer, signer->who.keys.sign, SETS_KEY);
	head->length = sets_head_length(head) + padding;
	size_t size = head->length - PREAMBLE - SETS_TAG - SETS_SIGNATURE;
	uint8_t *bytes = (uint8_t *)sets_buf_room(out, head->length);
	if (!bytes || !sets_random(salt, sizeof(salt)))
		return sets_fail_crypto(call);

	memset(bytes, 0, head->length + 1);
	sets_buf_add(out, MAGIC, 4);
	sets_put_number(out, size, 2);
	sets_buf_add(out, epoch->id, SETS_ID);
	sets_buf_add(out, salt, SETS_ID);
	put_fields(out, head);
	out->length = head->length;
	if (!head_key(epoch, salt, &head->slot, key) ||
	    !sets_encrypt(key, 0, bytes + PREAMBLE, size, bytes + PREAMBLE) ||
	    !signed_digest(head, vault, bytes, digest))
		return sets_fail_crypto(call);
	return signer->use(signer, call, SETS_USE_SIGN, digest,
			   bytes + head->length - SETS_SIGNATURE);
}
