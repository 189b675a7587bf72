/* A head: the signed record of one entry, at the front of its stored file. */
#ifndef SETS_LAYER_VAULT_HEAD_H
#define SETS_LAYER_VAULT_HEAD_H

#include "layer/vault/group.h"

#include <limits.h>

#define SETS_HEAD_MAX 2048
#define SETS_PADDING_MAX 255
#define SETS_VECTOR_MAX 16
#define SETS_BLOCK (64 << 10)
#define SETS_SHIFT_MIN 18 /* segments of 256 KiB to 4 MiB */
#define SETS_SHIFT_MAX 22
#define SETS_SEGMENTS_MAX (2 << 20)

/*
 * Where a head is stored: the id of its directory, and the keyed hash of its name. Folder zero has
 * the heads without a name: the root's, whose tag is zero, and those of hard-linked files.
 */
struct sets_slot {
	uint8_t folder[SETS_ID], tag[SETS_ID];
};

/* For each replica that wrote to a slot, its clock when it last did. */
struct sets_vector {
	size_t count;
	struct sets_tick {
		uint64_t replica, clock;
	} ticks[SETS_VECTOR_MAX];
};

/* Whether a has seen all that b has. */
bool sets_vector_covers(const struct sets_vector *a, const struct sets_vector *b);
void sets_vector_merge(struct sets_vector *into, const struct sets_vector *from);
void sets_vector_advance(struct sets_vector *vector, uint64_t replica);
void sets_vector_put(struct sets_buf *out, const struct sets_vector *vector);
void sets_vector_take(struct sets_parser *parser, struct sets_vector *vector);

/* These numbers are stored. */
enum sets_kind {
	SETS_INLINE,	/* the head is followed by the one segment */
	SETS_SEGMENTED, /* it is followed by the hashes of the segments in data/ID/ */
	SETS_DIRECTORY, /* its entries are in tree/ID/; hash starts with the epoch of their tags */
	SETS_ALIAS,	/* one of the names of the nameless head whose tag is ID */
	SETS_KINDS
};

/* What an entry is, whatever its name. */
struct sets_node {
	enum sets_kind kind;
	unsigned shift;
	uint32_t mode, links;
	uint64_t ino;
	int64_t size, mtime;
	uint8_t id[SETS_ID], hash[SETS_KEY];
};

/* A rename in three steps: the old head is dead once the new one answers its token. */
struct sets_move {
	enum {
		SETS_AT_REST,
		SETS_LEAVING,
		SETS_ARRIVED
	} stage;
	struct sets_slot other;
	uint64_t token;
};

struct sets_head {
	struct sets_slot slot;
	uint8_t epoch[SETS_ID], signer[SETS_KEY];
	size_t length; /* as stored, with its signature */
	struct sets_node node;
	struct sets_move move;
	struct sets_vector vector;
	char name[NAME_MAX + 1];
};

/* The stored length of a segment of so many bytes, and that of what follows a node's head. */
size_t sets_segment_length(size_t plain);
size_t sets_body_length(const struct sets_node *node);

/* Decrypt and parse the head that bytes start with, for head->slot. It proves nothing yet. */
int sets_head_decode(struct sets_head *head, struct sets_call *call,
		     const struct sets_epochs *epochs, const uint8_t *bytes, size_t length);

/* Check the signature of a decoded head. */
int sets_head_verify(const struct sets_head *head, struct sets_call *call,
		     const uint8_t vault[SETS_ID], const uint8_t *bytes);

/* The length that a head has with no padding. */
size_t sets_head_length(const struct sets_head *head);

/* Encrypt and sign a head into an empty buffer, setting its epoch, signer and length. */
int sets_head_encode(struct sets_head *head, struct sets_call *call, const uint8_t vault[SETS_ID],
		     const struct sets_epoch *epoch, const struct sets_identity *signer,
		     size_t padding, struct sets_buf *out);

/* The slot of a name in a directory. */
int sets_slot_of(struct sets_slot *slot, struct sets_call *call, const struct sets_epochs *epochs,
		 const struct sets_node *dir, const char *name);

/* The epoch with an id, or NULL after failing with EIO. */
const struct sets_epoch *sets_epoch_needed(struct sets_call *call, const struct sets_epochs *epochs,
					   const uint8_t id[SETS_ID]);

#endif
