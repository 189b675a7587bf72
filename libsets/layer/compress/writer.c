/* From a change of the content to the least change of the stored file that its layout allows. */
#include "config.h"

#include "layer/compress/packer.h"
#include "layer/compress/splice.h"
#include "layer/compress/stored.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#define ALWAYS_JOINED (32 << 10)
#define JOIN_RATIO 4
#define EDITS_MAX (32 << 20)
#define SMALL_REWRITE (16 << 20)

struct writer {
	struct sets_plan plan;
	struct sets_edit *edits; /* the header, then blocks that fit where they were */
	size_t edit_count, edit_bytes;
};

/*
 * How many blocks go on holding the same range. An append takes the short frames before it along
 * unless they are much longer than it is. So the end of a log is a few frames of falling sizes,
 * adding a line costs little, and the frames that last are full ones.
 */
static size_t lasting_blocks(const struct sets_index *index, int64_t size)
{
	size_t count = index->count;

	while (count && index->blocks[count - 1].start + index->blocks[count - 1].length > size)
		count--;
	for (; count && size != index->size; count--) {
		const struct sets_block *last = &index->blocks[count - 1];
		int64_t added = size - (last->start + last->length);

		if (last->length >= index->shape.block_size ||
		    (last->length > ALWAYS_JOINED && last->length / JOIN_RATIO > added &&
		     last->length + added < index->shape.block_size))
			break;
	}
	return count;
}

static void keep_first(struct sets_index *index, size_t count)
{
	index->count = count;
	index->size = count ? index->blocks[count - 1].start + index->blocks[count - 1].length : 0;
}

static size_t first_change(const struct sets_plan *plan)
{
	size_t first = 0;

	while (first < plan->index.count && plan->fates[first] != SETS_CHANGES)
		first++;
	return first;
}

static void mark_changes(struct sets_plan *plan, const struct sets_change *change)
{
	const struct sets_index *index = &plan->index;

	for (size_t i = 0; i < change->extent_count; i++) {
		const struct sets_extent *extent = &change->extents[i];

		if (extent->offset >= index->size || extent->length <= 0)
			continue;
		for (size_t n = sets_index_find(index, extent->offset);
		     n < index->count && index->blocks[n].start - extent->offset < extent->length;
		     n++)
			plan->fates[n] = SETS_CHANGES;
	}
}

/* Put a padded block's new frame where the old one was, if it fits. */
static int fit(struct sets_call *call, size_t number, const struct sets_buf *frame, void *arg)
{
	struct writer *self = arg;
	struct sets_block *block = &self->plan.index.blocks[number];
	int64_t stored = (int64_t)frame->length, slack = block->stored + block->slack - stored;

	if (slack < SETS_SLACK_MIN || self->edit_bytes > EDITS_MAX)
		return 0;

	struct sets_edit *edit = &self->edits[self->edit_count++];
	edit->offset = block->at;
	sets_buf_add(&edit->bytes, frame->data, frame->length);
	/* Nothing of the old frame may be left. */
	sets_index_slack(&edit->bytes, slack, block->stored + SETS_SLACK_MIN - stored);
	self->edit_bytes += edit->bytes.length;
	block->stored = stored;
	block->slack = slack;
	block->check = sets_frame_check(frame->data + frame->length);
	self->plan.fates[number] = SETS_STAYS;
	return edit->bytes.failed ? sets_fail_errno(call, ENOMEM) : 1;
}

/* Decide what stays; then the cut is after all of that. */
static int arrange(struct writer *self, struct sets_call *call)
{
	struct sets_plan *plan = &self->plan;
	struct sets_index *index = &plan->index;
	enum sets_layout layout = index->shape.layout;

	if (layout == SETS_PADDED && sets_pack_changes(call, plan, fit, self))
		return -1;

	size_t first = first_change(plan);
	if (layout == SETS_STREAM)
		keep_first(index, first);
	plan->cut = SETS_LAYOUT_HEADER;
	index->scattered = false;
	for (size_t n = 0; n < index->count; n++) {
		const struct sets_block *block = &index->blocks[n];

		if (plan->fates[n] == SETS_STAYS && n > first && layout != SETS_CHAINED)
			plan->fates[n] = SETS_MOVES;
		if (plan->fates[n] != SETS_STAYS)
			continue;
		index->scattered |= block->at != plan->cut || n > first;
		plan->cut = MAX(plan->cut, block->at + block->stored + block->slack);
	}
	return 0;
}

/* A patch is written twice, so a big rewrite of most of the file is better made beside it. */
static bool worth_patching(const struct sets_plan *plan)
{
	int64_t size = plan->content->stat.size, kept = 0;

	for (size_t n = 0; n < plan->index.count; n++)
		if (plan->fates[n] == SETS_STAYS)
			kept += plan->index.blocks[n].length;
	return size - kept < MAX(SMALL_REWRITE, kept);
}

static int store(struct writer *self, const struct sets_stored *stored, struct sets_call *call,
		 struct sets_change change, struct sets_stat *st)
{
	struct sets_plan *plan = &self->plan;
	struct sets_splice splice = {.old = plan->old,
				     .cut = plan->cut,
				     .edits = self->edits,
				     .edit_count = self->edit_count,
				     .start = sets_pack,
				     .arg = plan,
				     .endless = plan->content->stat.size == SETS_NO_SIZE};
	uint8_t header[SETS_LAYOUT_HEADER];

	sets_index_header(&plan->index, header);
	sets_buf_add(&self->edits[0].bytes, header, sizeof(header));
	if (self->edits[0].bytes.failed)
		return sets_fail_errno(call, ENOMEM);
	change.patch = plan->old && worth_patching(plan);
	sets_index_fence(&change);

	struct sets_file *content = sets_splice_open(call, &splice, stored->store);
	int result =
		content ? sets_splice_commit(stored->store, call, stored->path, content, change, st)
			: -1;
	sets_file_close(content);
	if (!result)
		st->size = plan->size;
	return result;
}

int sets_layout_commit(const struct sets_stored *stored, struct sets_call *call,
		       struct sets_file *old, struct sets_index *index,
		       const struct sets_change *change, struct sets_stat *st)
{
	keep_first(index, old ? lasting_blocks(index, change->content->stat.size) : 0);

	struct writer self = {.plan = {.content = change->content,
				       .old = old,
				       .index = *index,
				       .fates = calloc(index->count + 1, 1)},
			      .edits = calloc(index->count + 1, sizeof(*self.edits)),
			      .edit_count = 1};
	int result = -1;

	if (!self.plan.fates || !self.edits) {
		sets_fail_errno(call, ENOMEM);
	} else {
		if (old)
			mark_changes(&self.plan, change);
		result = arrange(&self, call) ? -1 : store(&self, stored, call, *change, st);
	}
	for (size_t i = 0; self.edits && i < self.edit_count; i++)
		sets_buf_free(&self.edits[i].bytes);
	free(self.edits);
	free(self.plan.fates);
	return result;
}
