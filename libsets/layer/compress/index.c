#include "config.h"

#include "layer/compress/index.h"

#include "base/value.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <zstd.h>

#define FORMAT 1
#define IN_ORDER 0x20
#define SCATTERED 0x28
#define CHANGING 0x38

#define FRAME_HEAD 8
#define SLACK_MAGIC UINT32_C(0x184D2A50)
#define SUMMARY 20 /* the end of the closing frame */
#define SUMMARY_MAGIC UINT32_C(0x73746573)
#define CHAIN_ENTRY 28

/* zstd's seekable format. */
#define SEEK_MAGIC UINT32_C(0x184D2A5E)
#define SEEK_FOOTER 9
#define SEEK_FOOTER_MAGIC UINT32_C(0x8F92EAB1)
#define SEEK_HAS_CHECKS 0x80
#define SEEK_ENTRY 12
#define CHECK_OF_NOTHING UINT32_C(0x51D8E999)

/* An empty frame, so that file(1) and tar know zstd; then the opening frame's start. */
static const char prelude[] = "\x28\xb5\x2f\xfd\x20\x00\x01\x00\x00"
			      "\x5c\x2a\x4d\x18\x0f\x00\x00\x00" SETS_LAYOUT_SIGNATURE;
enum {
	AT_STATE = 4,
	EMPTY_FRAME = 9,
	AT_FORMAT = sizeof(prelude) - 1,
	AT_LAYOUT,
	AT_BLOCK_SIZE = SETS_LAYOUT_HEADER - 4
};

/* Small blocks make a rewrite cheap, and big ones compress better. */
static const struct {
	const char *name;
	uint32_t block_size;
} layouts[SETS_LAYOUTS] = {
	[SETS_STREAM] = {"stream", 1 << 20},
	[SETS_BLOCKS] = {"blocks", 1 << 20},
	[SETS_CHAINED] = {"chained", 256 << 10},
	[SETS_PADDED] = {"padded", 256 << 10},
};

const char *sets_layout_name(enum sets_layout layout)
{
	return layouts[layout].name;
}

int sets_shape_parse(struct sets_call *call, const char *text, struct sets_shape *shape)
{
	text = text ? text : layouts[SETS_BLOCKS].name;
	size_t length = strcspn(text, ",");

	for (int layout = 0; layout < SETS_LAYOUTS; layout++) {
		int64_t size = layouts[layout].block_size;

		if (strncasecmp(text, layouts[layout].name, length) ||
		    strlen(layouts[layout].name) != length)
			continue;
		if (text[length] && (sets_parse_size(text + length + 1, &size) ||
				     size < SETS_BLOCK_MIN || size > SETS_BLOCK_MAX))
			return sets_fail(call, EINVAL, "'%s' is not a block size from 4K to 16M",
					 text + length + 1);
		*shape = (struct sets_shape){layout, (uint32_t)size};
		return 0;
	}
	return sets_fail(call, EINVAL, "'%.*s' is not a layout: stream, blocks, chained or padded",
			 (int)length, text);
}

static uint64_t get(const uint8_t *bytes, int width)
{
	uint64_t value = 0;

	while (width--)
		value = value << 8 | bytes[width];
	return value;
}

static void set(uint8_t *bytes, int width, uint64_t value)
{
	for (int i = 0; i < width; i++, value >>= 8)
		bytes[i] = (uint8_t)value;
}

static void put(struct sets_buf *out, int width, uint64_t value)
{
	uint8_t bytes[8];

	set(bytes, width, value);
	sets_buf_add(out, bytes, (size_t)width);
}

uint32_t sets_frame_check(const void *end)
{
	return (uint32_t)get((const uint8_t *)end - 4, 4);
}

bool sets_layout_marked(const void *head, size_t length)
{
	const size_t rest = AT_STATE + 1;

	return length >= SETS_LAYOUT_HEADER && !memcmp(head, prelude, AT_STATE) &&
	       !memcmp((const char *)head + rest, &prelude[rest], AT_FORMAT - rest);
}

void sets_index_free(struct sets_index *index)
{
	free(index->blocks);
	*index = (struct sets_index){0};
}

int sets_index_add(struct sets_call *call, struct sets_index *index, struct sets_block block)
{
	if (index->count == SETS_BLOCKS_MAX)
		return sets_fail(call, EFBIG, "more than the limit of %d blocks", SETS_BLOCKS_MAX);
	if (index->count == index->capacity) {
		size_t capacity = 2 * index->capacity + 16;
		struct sets_block *blocks = reallocarray(index->blocks, capacity, sizeof(*blocks));

		if (!blocks)
			return sets_fail_errno(call, ENOMEM);
		index->blocks = blocks;
		index->capacity = capacity;
	}
	block.start = index->size;
	index->blocks[index->count++] = block;
	index->size += block.length;
	return 0;
}

size_t sets_index_find(const struct sets_index *index, int64_t offset)
{
	size_t low = 0, high = index->count;

	while (high - low > 1) {
		size_t middle = (low + high) / 2;

		*(index->blocks[middle].start <= offset ? &low : &high) = middle;
	}
	return low;
}

/* The functions that read a table return 0 if it does not describe this file. */
static int take_block(struct sets_call *call, struct sets_index *index, struct sets_block block)
{
	bool small = block.length <= index->shape.block_size;

	if (block.length < 0 || block.length > INT64_MAX - index->size || block.stored < 4 ||
	    block.at < SETS_LAYOUT_HEADER || block.stored > index->end - block.at ||
	    (small ? block.stored > (int64_t)ZSTD_compressBound((size_t)block.length)
		   : index->shape.layout != SETS_STREAM))
		return 0;
	return sets_index_add(call, index, block) ? -1 : 1;
}

static int take_seek_table(struct sets_call *call, struct sets_index *index, const uint8_t *entry,
			   size_t count)
{
	int64_t at = 0;

	for (; count; count--, entry += SEEK_ENTRY) {
		struct sets_block block = {.at = at,
					   .stored = (int64_t)get(entry, 4),
					   .length = (int64_t)get(entry + 4, 4),
					   .check = (uint32_t)get(entry + 8, 4)};
		int taken = block.length ? take_block(call, index, block) : 1;

		if (taken <= 0)
			return taken;
		if (!block.length && index->count && at < index->end)
			index->blocks[index->count - 1].slack += block.stored;
		at += block.stored;
	}
	return at == index->end + FRAME_HEAD + SUMMARY;
}

static int take_chain(struct sets_call *call, struct sets_index *index, const uint8_t *entry,
		      size_t count)
{
	int64_t next = SETS_LAYOUT_HEADER;

	for (; count; count--, entry += CHAIN_ENTRY) {
		struct sets_block block = {.at = (int64_t)get(entry, 8),
					   .stored = (int64_t)get(entry + 8, 8),
					   .length = (int64_t)get(entry + 16, 8),
					   .check = (uint32_t)get(entry + 24, 4)};
		int taken =
			index->scattered || block.at == next ? take_block(call, index, block) : 0;

		if (taken <= 0)
			return taken;
		next = block.at + block.stored;
	}
	return 1;
}

static int read_end(struct sets_call *call, struct sets_file *raw, void *bytes, int64_t length)
{
	if (length > raw->stat.size - SETS_LAYOUT_HEADER)
		return 0;
	ssize_t got = sets_file_read_all(raw, call, bytes, (size_t)length, raw->stat.size - length);
	return got < 0 ? -1 : got == length;
}

static int load_table(struct sets_call *call, struct sets_file *raw, struct sets_index *index)
{
	uint8_t last[SUMMARY];
	int result = read_end(call, raw, last, SUMMARY);
	if (result <= 0)
		return result;

	/* The lengths of the seek table and of the closing frame before it. */
	uint64_t magic = get(last + SUMMARY - 4, 4), seek = 0, closing = FRAME_HEAD + SUMMARY,
		 count;
	if (magic == SEEK_FOOTER_MAGIC && !index->scattered) {
		count = get(last + SUMMARY - SEEK_FOOTER, 4);
		seek = FRAME_HEAD + count * SEEK_ENTRY + SEEK_FOOTER;
	} else if (magic == SUMMARY_MAGIC) {
		uint64_t whole = (uint64_t)raw->stat.size - get(last + 8, 8);

		count = (whole - closing) / CHAIN_ENTRY;
		closing += count * CHAIN_ENTRY;
	} else {
		return 0;
	}
	if (count > 2 * SETS_BLOCKS_MAX + 3 || closing + seek > (uint64_t)raw->stat.size)
		return 0;

	uint8_t *tail = malloc(closing + seek);
	if (!tail)
		return sets_fail_errno(call, ENOMEM);
	const uint8_t *summary = tail + closing - SUMMARY;
	index->end = raw->stat.size - (int64_t)(closing + seek);
	result = read_end(call, raw, tail, (int64_t)(closing + seek));
	if (result > 0)
		result = get(tail, 4) == SETS_LAYOUT_CLOSING &&
			 get(summary + 8, 8) == (uint64_t)index->end;
	if (result > 0)
		result = seek ? take_seek_table(call, index, tail + closing + FRAME_HEAD, count)
			      : take_chain(call, index, tail + FRAME_HEAD, count);
	if (result > 0)
		result = get(summary, 8) == (uint64_t)index->size;
	free(tail);
	return result;
}

int sets_index_load(struct sets_call *call, struct sets_file *raw, struct sets_index *index)
{
	uint8_t header[SETS_LAYOUT_HEADER];
	ssize_t got = sets_file_read_all(raw, call, header, sizeof(header), 0);

	*index = (struct sets_index){0};
	if (got < 0 || !sets_layout_marked(header, (size_t)got))
		return got < 0 ? -1 : 0;
	if (header[AT_STATE] == CHANGING)
		return sets_fail(call, ESTALE, "a change to the file has not been finished");
	index->scattered = header[AT_STATE] != IN_ORDER;
	index->shape.layout = header[AT_LAYOUT];
	index->shape.block_size = (uint32_t)get(header + AT_BLOCK_SIZE, 4);

	/* Frames in order can be read without a table, whatever else a later format adds. */
	bool known = header[AT_FORMAT] == FORMAT && header[AT_LAYOUT] < SETS_LAYOUTS &&
		     index->shape.block_size >= SETS_BLOCK_MIN &&
		     index->shape.block_size <= SETS_BLOCK_MAX &&
		     (!index->scattered || header[AT_LAYOUT] == SETS_CHAINED);
	int result = known && raw->stat.size != SETS_NO_SIZE ? load_table(call, raw, index) : 0;
	if (!result && index->scattered)
		result =
			header[AT_FORMAT] > FORMAT
				? sets_fail(call, ENOTSUP, "format %d needs a newer libsets",
					    header[AT_FORMAT])
			: raw->stat.size == SETS_NO_SIZE
				? sets_fail(call, ESPIPE, "a chained file cannot be streamed")
				: sets_fail(call, EIO, "the table of blocks is damaged or cut off");
	if (result <= 0)
		sets_index_free(index);
	return result;
}

void sets_index_header(const struct sets_index *index, uint8_t header[SETS_LAYOUT_HEADER])
{
	memset(header, 0, SETS_LAYOUT_HEADER);
	memcpy(header, prelude, AT_FORMAT);
	header[AT_STATE] = index->scattered ? SCATTERED : IN_ORDER;
	header[AT_FORMAT] = FORMAT;
	header[AT_LAYOUT] = (uint8_t)index->shape.layout;
	set(header + AT_BLOCK_SIZE, 4, index->shape.block_size);
}

void sets_index_fence(struct sets_change *change)
{
	static const uint8_t state = CHANGING;

	change->fence = &state;
	change->fence_length = sizeof(state);
	change->fence_offset = AT_STATE;
}

static void put_seek_entry(struct sets_buf *out, int64_t stored, int64_t length, uint32_t check)
{
	put(out, 4, (uint64_t)stored);
	put(out, 4, (uint64_t)length);
	put(out, 4, check);
}

static void put_seek_table(const struct sets_index *index, struct sets_buf *out)
{
	size_t count = index->count + 3;

	for (size_t i = 0; i < index->count; i++)
		count += index->blocks[i].slack > 0;
	put(out, 4, SEEK_MAGIC);
	put(out, 4, count * SEEK_ENTRY + SEEK_FOOTER);
	put_seek_entry(out, EMPTY_FRAME, 0, CHECK_OF_NOTHING);
	put_seek_entry(out, SETS_LAYOUT_HEADER - EMPTY_FRAME, 0, CHECK_OF_NOTHING);
	for (size_t i = 0; i < index->count; i++) {
		const struct sets_block *block = &index->blocks[i];

		put_seek_entry(out, block->stored, block->length, block->check);
		if (block->slack)
			put_seek_entry(out, block->slack, 0, CHECK_OF_NOTHING);
	}
	put_seek_entry(out, FRAME_HEAD + SUMMARY, 0, CHECK_OF_NOTHING);
	put(out, 4, count);
	put(out, 1, SEEK_HAS_CHECKS);
	put(out, 4, SEEK_FOOTER_MAGIC);
}

void sets_index_trailer(const struct sets_index *index, struct sets_buf *out)
{
	bool seekable = !index->scattered && index->shape.layout != SETS_STREAM;
	size_t chain = seekable ? 0 : index->count;

	put(out, 4, SETS_LAYOUT_CLOSING);
	put(out, 4, chain * CHAIN_ENTRY + SUMMARY);
	for (size_t i = 0; i < chain; i++) {
		put(out, 8, (uint64_t)index->blocks[i].at);
		put(out, 8, (uint64_t)index->blocks[i].stored);
		put(out, 8, (uint64_t)index->blocks[i].length);
		put(out, 4, index->blocks[i].check);
	}
	put(out, 8, (uint64_t)index->size);
	put(out, 8, (uint64_t)index->end);
	put(out, 4, SUMMARY_MAGIC);
	if (seekable)
		put_seek_table(index, out);
}

void sets_index_slack(struct sets_buf *out, int64_t length, int64_t written)
{
	if (!length)
		return;
	size_t zeros = (size_t)MAX(MIN(length, written) - FRAME_HEAD, 0);

	put(out, 4, SLACK_MAGIC);
	put(out, 4, (uint64_t)length - FRAME_HEAD);
	char *room = sets_buf_room(out, zeros);
	if (room) {
		memset(room, 0, zeros + 1);
		out->length += zeros;
	}
}
