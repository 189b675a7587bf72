/* The header and the table of a file in one of the layouts: the only code that knows their bytes.
 */
#ifndef SETS_LAYER_COMPRESS_INDEX_H
#define SETS_LAYER_COMPRESS_INDEX_H

#include "layer/compress/layout.h"

#define SETS_LAYOUT_HEADER 32
#define SETS_BLOCK_MIN (4 << 10)
#define SETS_BLOCK_MAX (16 << 20)
#define SETS_BLOCKS_MAX (1 << 22)
#define SETS_SLACK_MIN 8 /* a skippable frame with nothing in it */

/* The numbers are stored. */
enum sets_layout {
	SETS_STREAM,
	SETS_BLOCKS,
	SETS_CHAINED,
	SETS_PADDED,
	SETS_LAYOUTS
};

struct sets_shape {
	enum sets_layout layout;
	uint32_t block_size;
};

/* One frame of content. Only in a stream may it be longer than the block size. */
struct sets_block {
	int64_t start, length; /* in the content */
	int64_t at, stored;    /* in the file */
	int64_t slack;	       /* bytes of padding after it */
	uint32_t check;	       /* the frame's last four bytes: its checksum */
};

struct sets_index {
	struct sets_shape shape;
	bool scattered; /* the frames are out of order, so stock zstd must refuse the file */
	struct sets_block *blocks;
	size_t count, capacity;
	int64_t size; /* of the content */
	int64_t end;  /* where the closing frame starts */
};

const char *sets_layout_name(enum sets_layout layout);

/* "LAYOUT[,BYTES]", or NULL for the default. */
int sets_shape_parse(struct sets_call *call, const char *text, struct sets_shape *shape);

/* Returns as sets_layout_open() does. ESTALE if the file is being changed. */
int sets_index_load(struct sets_call *call, struct sets_file *raw, struct sets_index *index);
void sets_index_free(struct sets_index *index);

/* Add a block at the content's end, which sets its start. */
int sets_index_add(struct sets_call *call, struct sets_index *index, struct sets_block block);

/* The block that holds this byte of the content. */
size_t sets_index_find(const struct sets_index *index, int64_t offset);

void sets_index_header(const struct sets_index *index, uint8_t header[SETS_LAYOUT_HEADER]);

/* Have the first frame made invalid while this change is made in place. */
void sets_index_fence(struct sets_change *change);

/* Append all that follows the last frame. */
void sets_index_trailer(const struct sets_index *index, struct sets_buf *out);

/* Append `length` bytes of slack, but stop after `written` if that is less. */
void sets_index_slack(struct sets_buf *out, int64_t length, int64_t written);

/* The checksum of the frame that ends here. */
uint32_t sets_frame_check(const void *end);

#endif
