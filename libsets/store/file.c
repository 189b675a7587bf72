/* Reading any open file, and the files that stand for bytes in memory or for a descriptor. */
#include "config.h"

#include "store/store.h"

#include "base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define COPY_SIZE (256 << 10)

ssize_t sets_file_read(struct sets_file *file, struct sets_call *call, void *bytes, size_t length,
		       int64_t offset)
{
	if (offset < 0)
		return sets_fail_errno(call, EINVAL);
	if (length > (uint64_t)(INT64_MAX - offset))
		length = (size_t)(INT64_MAX - offset);
	return length ? file->ops->read(file, call, bytes, length, offset) : 0;
}

ssize_t sets_file_read_all(struct sets_file *file, struct sets_call *call, void *bytes,
			   size_t length, int64_t offset)
{
	size_t done = 0;

	while (done < length) {
		ssize_t got = sets_file_read(file, call, (char *)bytes + done, length - done,
					     offset + (int64_t)done);

		if (got < 0)
			return -1;
		if (!got)
			break;
		done += (size_t)got;
	}
	return (ssize_t)done;
}

int sets_file_slurp(struct sets_file *file, struct sets_call *call, size_t limit,
		    struct sets_buf *buf)
{
	for (size_t done = 0;;) {
		size_t step = done < COPY_SIZE ? done + 4096 : COPY_SIZE;
		char *room = sets_buf_room(buf, step);

		if (!room)
			return sets_fail_errno(call, ENOMEM);
		ssize_t got = sets_file_read(file, call, room, step, (int64_t)done);
		room[got > 0 ? got : 0] = '\0';
		if (got <= 0)
			return (int)got;
		buf->length += (size_t)got;
		done += (size_t)got;
		if (done > limit)
			return sets_fail(call, EFBIG, "longer than the limit of %zu bytes", limit);
	}
}

static int copy_into(struct sets_file *file, struct sets_call *call, int fd)
{
	char *bytes = malloc(COPY_SIZE);
	ssize_t got = bytes ? 1 : sets_fail_errno(call, ENOMEM);

	for (int64_t offset = 0; got > 0; offset += got) {
		got = sets_call_check(call) ? -1
					    : sets_file_read(file, call, bytes, COPY_SIZE, offset);
		if (got > 0 && sets_write_all(fd, bytes, (size_t)got))
			got = sets_fail_errno(call, errno);
	}
	free(bytes);
	return (int)got;
}

int sets_file_descriptor(struct sets_file *file, struct sets_call *call, bool wait)
{
	if (file->ops->descriptor)
		return file->ops->descriptor(file, call, wait);
	if (!wait)
		return sets_fail_errno(call, EAGAIN);

	int copy = memfd_create("sets", MFD_CLOEXEC), fd = -1;
	if (copy < 0)
		return sets_fail_errno(call, errno);
	if (!copy_into(file, call, copy)) {
		fd = sets_reopen(copy, O_RDONLY);
		if (fd < 0)
			sets_fail_errno(call, errno);
	}
	close(copy);
	return fd;
}

void sets_file_advise(struct sets_file *file, struct sets_call *call, int64_t offset,
		      int64_t length)
{
	if (file->ops->advise && offset >= 0 && length > 0)
		file->ops->advise(file, call, offset, length);
}

int sets_basin_note(struct sets_basin *basin, struct sets_call *call, int64_t bytes)
{
	return basin->poured ? basin->poured(basin, call, bytes) : 0;
}

int sets_file_pour(struct sets_file *file, struct sets_call *call, struct sets_basin *basin)
{
	return file->ops->pour ? file->ops->pour(file, call, basin)
			       : sets_fail_errno(call, ENOTSUP);
}

void sets_file_close(struct sets_file *file)
{
	if (file)
		file->ops->close(file);
}

struct bytes_file {
	struct sets_file file;
	const char *bytes;
};

static ssize_t bytes_read(struct sets_file *file, struct sets_call *call, void *bytes,
			  size_t length, int64_t offset)
{
	(void)call;
	if (offset >= file->stat.size)
		return 0;
	if (length > (size_t)(file->stat.size - offset))
		length = (size_t)(file->stat.size - offset);
	memcpy(bytes, ((struct bytes_file *)file)->bytes + offset, length);
	return (ssize_t)length;
}

static void bytes_close(struct sets_file *file)
{
	free(file);
}

struct sets_file *sets_file_of_bytes(struct sets_call *call, const void *bytes, size_t length)
{
	static const struct sets_file_ops ops = {.read = bytes_read, .close = bytes_close};
	struct bytes_file *self = malloc(sizeof(*self));

	if (!self) {
		sets_fail_errno(call, ENOMEM);
		return NULL;
	}
	*self = (struct bytes_file){.file.ops = &ops, .bytes = bytes};
	sets_stat_init(&self->file.stat, S_IFREG);
	self->file.stat.size = (int64_t)length;
	return &self->file;
}

struct fd_file {
	struct sets_file file;
	int fd;
};

static ssize_t fd_read(struct sets_file *file, struct sets_call *call, void *bytes, size_t length,
		       int64_t offset)
{
	ssize_t got =
		TEMP_FAILURE_RETRY(pread(((struct fd_file *)file)->fd, bytes, length, offset));

	return got < 0 ? sets_fail_errno(call, errno) : got;
}

static int fd_descriptor(struct sets_file *file, struct sets_call *call, bool wait)
{
	int fd = sets_reopen(((struct fd_file *)file)->fd, O_RDONLY);

	(void)wait;
	return fd < 0 ? sets_fail_errno(call, errno) : fd;
}

static void fd_close(struct sets_file *file)
{
	close(((struct fd_file *)file)->fd);
	free(file);
}

struct sets_file *sets_file_of_fd(struct sets_call *call, int fd)
{
	static const struct sets_file_ops ops = {
		.read = fd_read, .descriptor = fd_descriptor, .close = fd_close};
	struct fd_file *self = malloc(sizeof(*self));
	struct stat system;

	if (!self || fstat(fd, &system)) {
		sets_fail_errno(call, errno);
		close(fd);
		free(self);
		return NULL;
	}
	*self = (struct fd_file){.file.ops = &ops, .fd = fd};
	sets_stat_from_system(&self->file.stat, &system);
	return &self->file;
}
