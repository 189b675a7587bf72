#include "config.h"

#include "packing.h"

#include "base/map.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

_Atomic int64_t bytes_read;
atomic_bool store_down;

static char scratch[] = "/tmp/sets-packing-XXXXXX";

int enter_scratch(void **state)
{
	(void)state;
	return !mkdtemp(scratch) || chdir(scratch) || setenv("SETS_HOME", scratch, 1) ||
	       setenv("LC_ALL", "C.UTF-8", 1);
}

int leave_scratch(void **state)
{
	(void)state;
	shell("rm -rf %s", scratch);
	return 0;
}

void shell(const char *format, ...)
{
	char script[4096];
	va_list args;
	pid_t child;
	int status;

	va_start(args, format);
	vsnprintf(script, sizeof(script), format, args);
	va_end(args);
	assert_int_equal(posix_spawnp(&child, "sh", NULL, NULL,
				      (char *[]){"sh", "-ec", script, NULL}, environ),
			 0);
	assert_int_equal(waitpid(child, &status, 0), child);
	if (status)
		fail_msg("failed: %s", script);
}

void write_text(const char *path, size_t length)
{
	FILE *out = fopen(path, "w");

	assert_non_null(out);
	for (size_t done = 0; done < length;)
		done += (size_t)fprintf(out, "line %zu has %x\n", done,
					(unsigned)sets_hash(&done, sizeof(done)) & 0xfffff);
	assert_int_equal(fclose(out), 0);
}

struct sets_buf load(const char *path)
{
	struct sets_buf buf = {0};
	struct sets_call call;

	sets_call_init(&call);
	struct sets_file *file = sets_file_of_fd(&call, open(path, O_RDONLY));
	assert_non_null(file);
	assert_int_equal(sets_file_slurp(file, &call, SIZE_MAX, &buf), 0);
	sets_file_close(file);
	return buf;
}

ssize_t gather(struct sets_stream *stream, struct sets_call *call, size_t step,
	       struct sets_buf *buf)
{
	ssize_t got;

	while ((got = sets_stream_read(stream, call, sets_buf_room(buf, step), step)) > 0)
		buf->length += (size_t)got;
	return got;
}

void assert_same(const struct sets_buf *got, const struct sets_buf *expected)
{
	assert_int_equal(got->length, expected->length);
	assert_true(!got->length || !memcmp(got->data, expected->data, got->length));
}

struct counted {
	struct sets_file file;
	struct sets_file *real;
};

static ssize_t counted_read(struct sets_file *file, struct sets_call *call, void *bytes,
			    size_t length, int64_t offset)
{
	ssize_t got = store_down ? sets_fail(call, EIO, "the store is down")
				 : sets_file_read(((struct counted *)file)->real, call, bytes,
						  length, offset);

	bytes_read += MAX(got, 0);
	return got;
}

static void counted_close(struct sets_file *file)
{
	sets_file_close(((struct counted *)file)->real);
	free(file);
}

static int counted_open(struct sets_store *store, struct sets_call *call, const char *path,
			unsigned flags, struct sets_file **file)
{
	static const struct sets_file_ops ops = {.read = counted_read, .close = counted_close};
	struct sets_file *real = sets_file_of_fd(call, open(path, O_RDONLY));
	struct counted *self = real ? malloc(sizeof(*self)) : NULL;

	(void)store;
	(void)flags;
	if (!self)
		return -1;
	*self = (struct counted){.file = {&ops, real->stat}, .real = real};
	*file = &self->file;
	return 0;
}

static void destroy(struct sets_store *store)
{
	free(store);
}

struct sets_store *counting_store(struct sets_call *call)
{
	static const struct sets_store_ops ops = {.open = counted_open, .destroy = destroy};
	static unsigned made;

	bytes_read = 0;
	return sets_store_new(call, sizeof(struct sets_store), &ops,
			      sets_format("counting %u", made++));
}
