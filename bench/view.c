/*
 * Drives the compress layer on the current directory, with no daemon and no shim:
 *
 *   view LAYOUT NAME write          standard input, a regular file, becomes its content
 *   view LAYOUT NAME read [BYTES]   print its content, or that many bytes of its end
 *   view LAYOUT NAME append COUNT   add that many lines, one commit each
 *   view LAYOUT NAME rewrite COUNT  overwrite that many random 4 KiB pages, each synced
 */
#include "config.h"

#include "base/io.h"
#include "base/value.h"
#include "layer/layer.h"
#include "store/local.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define PAGE 4096

static struct sets_call call;
static struct sets_store *view;
static const char *name;

/* The old version, with some bytes in place of one extent. */
struct changed {
	struct sets_file file, *old;
	struct sets_extent extent;
	char bytes[PAGE];
};

static ssize_t changed_read(struct sets_file *file, struct sets_call *own, void *bytes,
			    size_t length, int64_t offset)
{
	const struct changed *self = (struct changed *)file;
	int64_t into = offset - self->extent.offset;

	if (into < 0 || into >= self->extent.length)
		return sets_file_read(self->old, own, bytes,
				      into < 0 ? MIN(length, (size_t)-into) : length, offset);
	length = MIN(length, (size_t)(self->extent.length - into));
	memcpy(bytes, self->bytes + into, length);
	return (ssize_t)length;
}

static int patch(bool append, uint64_t *random)
{
	static const struct sets_file_ops ops = {.read = changed_read};
	struct changed self = {.file.ops = &ops};
	struct sets_change change = sets_change_of(&self.file);
	struct sets_stat st;

	if (sets_store_stat(view, &call, name, SETS_STAT_EXACT, &st) ||
	    sets_store_open(view, &call, name, 0, &self.old))
		return -1;
	self.file.stat = st;
	for (size_t i = 0; i < PAGE; i++) {
		*random = *random * 6364136223846793005U + 1442695040888963407U;
		self.bytes[i] = (char)(*random >> 56);
	}
	if (append) {
		self.extent.offset = st.size;
		self.extent.length =
			sprintf(self.bytes, "a line at byte %lld\n", (long long)st.size);
		self.file.stat.size += self.extent.length;
	} else {
		self.extent.offset = (int64_t)(*random >> 24) % MAX(st.size / PAGE, 1) * PAGE;
		self.extent.length = MIN(PAGE, st.size);
	}
	change.patch = true;
	change.base = self.old->stat.version;
	change.extents = &self.extent;
	change.extent_count = 1;
	change.durable = !append;
	int result = sets_store_commit(view, &call, name, &change, &st);
	sets_file_close(self.old);
	return result;
}

static int write_input(void)
{
	struct sets_change change = sets_change_of(sets_file_of_fd(&call, STDIN_FILENO));
	struct sets_stat st;
	int result = change.content ? sets_store_commit(view, &call, name, &change, &st) : -1;

	sets_file_close(change.content);
	return result;
}

static int print(int64_t last)
{
	static char bytes[128 << 10];
	struct sets_file *file;
	ssize_t got = 1;

	if (sets_store_open(view, &call, name, 0, &file))
		return -1;
	for (int64_t at = last ? MAX(file->stat.size - last, 0) : 0; got > 0; at += got) {
		got = sets_file_read(file, &call, bytes, sizeof(bytes), at);
		if (got > 0 && sets_write_all(STDOUT_FILENO, bytes, (size_t)got))
			got = sets_fail_errno(&call, errno);
	}
	sets_file_close(file);
	return (int)got;
}

int main(int argc, char **argv)
{
	char dir[PATH_MAX];
	int64_t number = 0;
	uint64_t random = 1;
	int result = 0;

	if (argc < 4 || (argc > 4 && sets_parse_size(argv[4], &number)) ||
	    !getcwd(dir, sizeof(dir)))
		return 2;
	sets_call_init(&call);
	name = argv[2];
	view = sets_layer_compress.attach(
		&call,
		&(struct sets_attachment){
			.lower = sets_store_local(), .path = dir + 1, .value = argv[1], .id = ""});
	if (!view)
		result = -1;
	else if (!strcmp(argv[3], "write"))
		result = write_input();
	else if (!strcmp(argv[3], "read"))
		result = print(number);
	else
		while (number-- && !result)
			result = patch(!strcmp(argv[3], "append"), &random);
	sets_store_release(view);
	if (result)
		fprintf(stderr, "view: %s: %s\n", name, call.cause);
	return !!result;
}
