/*
 * What files hold: immutable segments of encrypted blocks. A body is what follows a head, so either
 * the one segment or the hashes of all.
 */
#ifndef SETS_LAYER_VAULT_CONTENT_H
#define SETS_LAYER_VAULT_CONTENT_H

#include "layer/vault/entry.h"

/* Encrypt bytes into an empty buffer, and give the hash that stands for the segment. */
int sets_segment_encode(struct sets_call *call, const struct sets_epoch *epoch, const void *plain,
			size_t length, struct sets_buf *out, uint8_t hash[SETS_KEY]);

/*
 * Verify and decrypt part of a stored segment that holds `whole` bytes. The part starts at a block,
 * and ends at one or at the end.
 */
int sets_segment_decode(struct sets_call *call, const struct sets_epochs *epochs,
			struct sets_file *stored, const uint8_t hash[SETS_KEY], size_t whole,
			size_t offset, size_t length, void *plain);

/* Open a loaded file or link. It takes the body, on failure too. */
struct sets_file *sets_content_open(struct sets_visit *visit, const struct sets_dentry *entry,
				    struct sets_buf *body);

/*
 * Give a node new content, storing its segments, and fill an empty body. If base is not NULL, it is
 * the body that the node has now, of the version that the change patches. On failure nothing new
 * is left.
 */
int sets_content_write(struct sets_visit *visit, const struct sets_change *change,
		       const struct sets_buf *base, struct sets_node *node, struct sets_buf *body);

/* In these two, `except` is NULL or the body of another version in the same folder. */
int sets_content_sync(struct sets_visit *visit, const struct sets_node *node,
		      const struct sets_buf *body, const struct sets_buf *except);

/*
 * Remove a node's segments, each when no open file of this process needs it. What cannot be removed
 * is left for `sets vault verify` to find.
 */
void sets_content_discard(struct sets_visit *visit, const struct sets_node *node,
			  const struct sets_buf *body, const struct sets_buf *except);

/* For that: whether an open file needs a segment, and so will discard it when it is closed. */
bool sets_content_is_needed(struct sets_vault *vault, const uint8_t *hash, size_t index,
			    bool whole);

#endif
