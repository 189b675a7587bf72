/*
 * A segment. Readers hold the same keys as writers, so a block's tag does not prove who wrote it.
 * Its hash does: that is in the segment's header, whose hash a signed head leads to.
 */
#include "config.h"

#include "layer/vault/content.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define MAGIC "SVS\1"
#define PREAMBLE (4 + 2 * SETS_ID)
#define STORED_BLOCK (SETS_BLOCK + SETS_TAG)
#define HEADER_MAX (PREAMBLE + (1 << SETS_SHIFT_MAX) / SETS_BLOCK * SETS_KEY)

static size_t header_length(size_t plain)
{
	return PREAMBLE + howmany(plain, SETS_BLOCK) * SETS_KEY;
}

int sets_segment_encode(struct sets_call *call, const struct sets_epoch *epoch, const void *plain,
			size_t length, struct sets_buf *out, uint8_t hash[SETS_KEY])
{
	size_t total = sets_segment_length(length), header = header_length(length);
	uint8_t *bytes = (uint8_t *)sets_buf_room(out, total), key[SETS_KEY];

	if (!bytes)
		return sets_fail_errno(call, ENOMEM);
	uint8_t *salt = mempcpy(mempcpy(bytes, MAGIC, 4), epoch->id, SETS_ID);
	bool done =
		sets_random(salt, SETS_ID) && sets_derive(epoch->key, "data", salt, SETS_ID, key);
	for (size_t i = 0; done && i * SETS_BLOCK < length; i++) {
		size_t size = MIN(SETS_BLOCK, length - i * SETS_BLOCK);
		uint8_t *block = bytes + header + i * STORED_BLOCK;

		done = sets_encrypt(key, (uint32_t)i, (const char *)plain + i * SETS_BLOCK, size,
				    block) &&
		       sets_digest_of("", 0, block, size + SETS_TAG,
				      bytes + PREAMBLE + i * SETS_KEY);
	}
	if (!done || !sets_digest_of("", 0, bytes, header, hash))
		return sets_fail_crypto(call);
	out->data[out->length = total] = '\0';
	return 0;
}

static int read_exactly(struct sets_call *call, struct sets_file *stored, void *bytes,
			size_t length, size_t offset)
{
	ssize_t got = sets_file_read_all(stored, call, bytes, length, (int64_t)offset);

	return got < 0		       ? -1
	       : (size_t)got == length ? 0
				       : sets_fail(call, EIO, "damaged: it was cut short");
}

static int open_header(struct sets_call *call, const struct sets_epochs *epochs,
		       struct sets_file *stored, const uint8_t hash[SETS_KEY], size_t whole,
		       uint8_t header[HEADER_MAX], uint8_t key[SETS_KEY])
{
	struct sets_parser parser = {header, PREAMBLE, false};

	if (stored->stat.size != SETS_NO_SIZE &&
	    (size_t)stored->stat.size != sets_segment_length(whole))
		return sets_fail(call, EIO, "damaged: it was cut short or extended");
	if (read_exactly(call, stored, header, header_length(whole), 0))
		return -1;
	if (!sets_digest_is(header, header_length(whole), hash))
		return sets_fail(call, EIO, "damaged: this is not the content that was signed");
	if (sets_take_magic(&parser, call, MAGIC))
		return -1;
	const struct sets_epoch *epoch =
		sets_epoch_needed(call, epochs, sets_take(&parser, SETS_ID));
	if (!epoch)
		return -1;
	return sets_derive(epoch->key, "data", parser.at, SETS_ID, key) ? 0
									: sets_fail_crypto(call);
}

int sets_segment_decode(struct sets_call *call, const struct sets_epochs *epochs,
			struct sets_file *stored, const uint8_t hash[SETS_KEY], size_t whole,
			size_t offset, size_t length, void *plain)
{
	uint8_t header[HEADER_MAX], key[SETS_KEY], block[STORED_BLOCK];

	if (open_header(call, epochs, stored, hash, whole, header, key))
		return -1;
	for (size_t done = 0; done < length; done += SETS_BLOCK) {
		size_t i = (offset + done) / SETS_BLOCK, size = MIN(SETS_BLOCK, length - done);

		if (read_exactly(call, stored, block, size + SETS_TAG,
				 header_length(whole) + i * STORED_BLOCK))
			return -1;
		if (!sets_digest_is(block, size + SETS_TAG, header + PREAMBLE + i * SETS_KEY) ||
		    !sets_decrypt(key, (uint32_t)i, block, size, (char *)plain + done))
			return sets_fail(call, EIO,
					 "damaged: a block is not the one that was signed");
	}
	return 0;
}
