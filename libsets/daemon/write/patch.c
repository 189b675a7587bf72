/* Applying a change to whatever version a file now has. */
#include "config.h"

#include "daemon/write/kept.h"

struct overlay {
	struct sets_file file;
	struct sets_file *under, *over;
	struct sets_extents extents; /* where `over` shows */
	int64_t shift;		     /* how far it has been moved */
};

static ssize_t overlay_read(struct sets_file *file, struct sets_call *call, void *bytes,
			    size_t length, int64_t offset)
{
	struct overlay *self = (struct overlay *)file;
	int64_t end = sets_least(file->stat.size, offset + length);

	if (offset >= end)
		return 0;
	if (sets_extents_has(&self->extents, offset, &end))
		return sets_file_read(self->over, call, bytes, end - offset, offset - self->shift);
	ssize_t got = sets_file_read(self->under, call, bytes, end - offset, offset);
	return got ? got : sets_fail(call, ESTALE, "it has shrunk, and the change no longer fits");
}

int sets_patch_apply(struct sets_call *call, const struct sets_change *change, bool appends,
		     const struct sets_place *from, const struct sets_place *to,
		     struct sets_stat *st)
{
	static const struct sets_file_ops ops = {.read = overlay_read};
	struct overlay self = {.file = {&ops, change->content->stat}, .over = change->content};
	struct sets_change moved = *change;
	struct sets_stat now = {0};
	struct sets_extent end;

	if ((sets_store_stat(from->store, call, from->path, SETS_STAT_EXACT, &now) ||
	     sets_store_open(from->store, call, from->path, 0, &self.under)) &&
	    (!appends || call->error != ENOENT))
		return -1;
	if (appends) {
		end = (struct sets_extent){self.under ? now.size : 0, change->extents->length};
		self.shift = end.offset - change->extents->offset;
		self.file.stat.size += self.shift;
		moved.extents = &end;
	}
	self.extents =
		(struct sets_extents){(struct sets_extent *)moved.extents, moved.extent_count, 0};
	moved.content = &self.file;
	moved.base = from == to && self.under && *now.version ? now.version : NULL;
	moved.patch = moved.base && appends;
	moved.exclusive = from != to || !self.under;
	int result = sets_store_commit(to->store, call, to->path, &moved, st);
	sets_file_close(self.under);
	return result;
}
