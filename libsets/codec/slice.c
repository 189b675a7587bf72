#include "config.h"

#include "codec/slice.h"

#include <errno.h>
#include <isa-l/crc.h>
#include <stdlib.h>
#include <string.h>

struct slice_file {
	struct sets_file file;
	struct sets_slice slice;
	pthread_mutex_t lock;
	int64_t summed; /* the bytes, from the first, that are in crc */
	uint32_t crc;
};

/* Add what was just read to the checksum. False if that is now complete and wrong. */
static bool sum(struct slice_file *self, const unsigned char *bytes, int64_t offset, int64_t end)
{
	pthread_mutex_lock(&self->lock);
	if (offset <= self->summed && self->summed < end) {
		self->crc = crc32_gzip_refl(self->crc, bytes + (self->summed - offset),
					    (uint64_t)(end - self->summed));
		self->summed = end;
	}
	bool right = self->summed < self->slice.length || self->crc == self->slice.crc;
	pthread_mutex_unlock(&self->lock);
	return right;
}

static int check_end(const struct sets_slice *slice, struct sets_call *call, bool crc_right)
{
	char byte;
	ssize_t more = slice->exact ? sets_file_read(slice->file, call, &byte, 1,
						     slice->offset + slice->length)
				    : 0;

	if (more)
		return more < 0
			       ? -1
			       : sets_fail_damaged(call, slice->format, "it is longer than stated");
	if (!crc_right)
		return sets_fail_damaged(call, slice->format, "wrong checksum");
	return slice->doubt ? sets_fail_as(call, slice->doubt) : 0;
}

static ssize_t read_body(struct slice_file *self, struct sets_call *call, void *bytes,
			 size_t length, int64_t offset)
{
	const struct sets_slice *slice = &self->slice;

	if (slice->length == SETS_NO_SIZE)
		return sets_file_read(slice->file, call, bytes, length, slice->offset + offset);

	ssize_t got = sets_file_read(slice->file, call, bytes,
				     MIN(length, (size_t)(slice->length - offset)),
				     slice->offset + offset);
	if (got <= 0)
		return got ? -1 : sets_fail_cut(call, slice->format);
	bool crc_right = !slice->checked || sum(self, bytes, offset, offset + got);
	if (offset + got < slice->length || !check_end(slice, call, crc_right))
		return got;
	return got > 1 ? got - 1 : -1;
}

static ssize_t read_wrap(const unsigned char *wrap, int64_t size, void *bytes, size_t length,
			 int64_t offset)
{
	if (offset >= size)
		return 0;
	length = MIN(length, (size_t)(size - offset));
	memcpy(bytes, wrap + offset, length);
	return (ssize_t)length;
}

static ssize_t slice_read(struct sets_file *file, struct sets_call *call, void *bytes,
			  size_t length, int64_t offset)
{
	struct slice_file *self = (struct slice_file *)file;
	const struct sets_slice *slice = &self->slice;

	if (offset < slice->before_length)
		return read_wrap(slice->before, slice->before_length, bytes, length, offset);
	offset -= slice->before_length;
	if (slice->length == SETS_NO_SIZE || offset < slice->length)
		return read_body(self, call, bytes, length, offset);
	if (!slice->length && check_end(slice, call, !slice->checked || !slice->crc))
		return -1;
	return read_wrap(slice->after, slice->after_length, bytes, length, offset - slice->length);
}

static void slice_advise(struct sets_file *file, struct sets_call *call, int64_t offset,
			 int64_t length)
{
	const struct sets_slice *slice = &((struct slice_file *)file)->slice;

	if (slice->length != SETS_NO_SIZE)
		length = MIN(length, slice->length - offset);
	if (length > 0)
		sets_file_advise(slice->file, call, slice->offset + offset, length);
}

static void slice_close(struct sets_file *file)
{
	struct slice_file *self = (struct slice_file *)file;

	if (self->slice.takes)
		sets_file_close(self->slice.file);
	sets_store_release(self->slice.keeps);
	pthread_mutex_destroy(&self->lock);
	free(self);
}

struct sets_file *sets_slice_open(struct sets_call *call, const struct sets_slice *slice)
{
	static const struct sets_file_ops ops = {
		.read = slice_read, .advise = slice_advise, .close = slice_close};

	if (!slice->file)
		return NULL;
	bool possible = slice->offset >= 0 && slice->length >= SETS_NO_SIZE &&
			slice->length <= INT64_MAX / 2 - slice->offset;
	struct slice_file *self = possible ? malloc(sizeof(*self)) : NULL;
	if (!self) {
		if (possible)
			sets_fail_errno(call, ENOMEM);
		else
			sets_fail_damaged(call, slice->format, "a member has an impossible size");
		if (slice->takes)
			sets_file_close(slice->file);
		return NULL;
	}
	*self = (struct slice_file){.file = {.ops = &ops, .stat = slice->file->stat},
				    .slice = *slice,
				    .lock = PTHREAD_MUTEX_INITIALIZER};
	if (slice->length != SETS_NO_SIZE)
		self->file.stat.size = slice->before_length + slice->length + slice->after_length;
	else if (slice->offset)
		self->file.stat.size = SETS_NO_SIZE;
	if (slice->keeps)
		sets_store_hold(slice->keeps);
	return &self->file;
}

struct sets_file *sets_file_lend(struct sets_call *call, struct sets_file *file)
{
	return sets_slice_open(call, &(struct sets_slice){.file = file, .length = SETS_NO_SIZE});
}
