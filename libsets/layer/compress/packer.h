/* Making the frames of a file in one of the layouts, on every core. */
#ifndef SETS_LAYER_COMPRESS_PACKER_H
#define SETS_LAYER_COMPRESS_PACKER_H

#include "codec/stream.h"
#include "layer/compress/index.h"

/* What becomes of a block of the old version. */
enum sets_fate {
	SETS_STAYS,
	SETS_MOVES,   /* its frame is copied */
	SETS_CHANGES, /* it is compressed anew */
};

struct sets_plan {
	struct sets_file *content, *old;
	/* The blocks that go on holding the same range. The content after them gets new ones. */
	struct sets_index index;
	uint8_t *fates;
	int64_t cut;  /* where the frames of those that do not stay, and then the new ones, go */
	int64_t size; /* gets the content's, when that has been read to its end */
};

/* The stream of all that follows a plan's cut, the table included. It borrows the plan. */
struct sets_stream *sets_pack(struct sets_call *call, void *plan);

/* Takes a block's new frame. Returns 1 to go on, 0 to stop, or -1. */
typedef int sets_frame_fn(struct sets_call *call, size_t number, const struct sets_buf *frame,
			  void *arg);

/* Compress just the blocks that change, and pass on their frames in order. */
int sets_pack_changes(struct sets_call *call, struct sets_plan *plan, sets_frame_fn *each,
		      void *arg);

#endif
