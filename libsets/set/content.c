/* Reading members. */
#include "config.h"

#include "set/set.h"

#include "base/io.h"
#include "codec/unpack.h"
#include "name/cue.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#define HEAD_SIZE 65536
#define PAGE 4096
#define MOUNT_AHEAD (1 << 20)
#define POLL_MS 100

/* The bytes come from a leaf, or else from a file, or else from the descriptor. */
struct sets_content {
	struct sets_stream *leaf;
	struct sets_call *leaf_call;
	struct sets_file *file;
	int fd;
	bool borrowed;	 /* the descriptor is standard input */
	bool sequential; /* it is read with read(), which may block */
	bool whole;	 /* the head is all there is */
	int64_t offset;
	size_t head_length;
	char head[]; /* the first bytes, read to learn whether they are cached or packed */
};

/* A member past its head, for the codecs. */
struct rest {
	struct sets_stream stream;
	struct sets_member *member;
	int64_t offset;
};

struct open_args {
	unsigned flags;
	struct sets_file *file;
};

struct leaves {
	struct sets_member *member;
	sets_member_fn *function;
	void *arg;
};

static struct sets_content *new_content(size_t head_size)
{
	struct sets_content *content = malloc(sizeof(*content) + head_size);

	if (content)
		*content = (struct sets_content){.fd = -1};
	return content;
}

void sets_content_close(struct sets_content *content)
{
	if (!content)
		return;
	if (content->fd >= 0 && !content->borrowed)
		close(content->fd);
	sets_file_close(content->file);
	free(content);
}

int sets_content_fd(const struct sets_member *member)
{
	return member->content && !member->content->file ? member->content->fd : -1;
}

const struct sets_file *sets_content_file(const struct sets_member *member)
{
	return member->content ? member->content->file : NULL;
}

/* Read what the page cache has of the start. False if it has none, and the disk is now asked. */
static bool read_cached(struct sets_content *content)
{
	struct iovec head = {content->head, HEAD_SIZE};
	ssize_t got = preadv2(content->fd, &head, 1, 0, RWF_NOWAIT);

	if (got < 0)
		return errno != EAGAIN;
	content->head_length = (size_t)got;
	/* What is cached ends with a page, unless the file does. */
	content->whole = got % PAGE;
	return true;
}

static void read_ahead(struct sets_content *content)
{
	ssize_t got = sets_pread_all(content->fd, content->head, HEAD_SIZE, 0);

	content->head_length = got > 0 ? (size_t)got : 0;
	content->whole = got >= 0 && got < HEAD_SIZE;
	if (got == HEAD_SIZE)
		posix_fadvise(content->fd, HEAD_SIZE, MOUNT_AHEAD, POSIX_FADV_WILLNEED);
}

/* Find out what has been opened, if no listing has said that it is a regular file. */
static int examine(struct sets_member *member)
{
	struct sets_content *content = member->content;
	struct stat st;

	if (fstat(content->fd, &st))
		return sets_member_fail_errno(member, errno);
	if (S_ISDIR(st.st_mode))
		return sets_member_fail_errno(member, EISDIR);
	content->sequential = content->borrowed || !S_ISREG(st.st_mode);
	if (!content->sequential && member->source &&
	    (member->set->source_count > 1 || member->source->repeats || member->claim))
		sets_direct_notice(member->set, content->fd, &st);
	return 0;
}

/* It leaves the member closed, and returns 0, if another route may find it. */
static int open_local(struct sets_member *member, enum sets_opening how)
{
	bool input = member->traits & SETS_IS_STDIN, regular = S_ISREG(member->type);
	/* A FIFO that has taken a listed file's place must not hold us. */
	int fd = input ? STDIN_FILENO : sets_direct_open(member, regular ? O_NONBLOCK : 0);

	if (fd < 0)
		return sets_member_miss(member, errno);
	struct sets_content *content = member->content = new_content(HEAD_SIZE);
	if (!content) {
		if (!input)
			close(fd);
		return sets_member_fail_errno(member, ENOMEM);
	}
	content->fd = fd;
	content->borrowed = input;
	if (!regular && examine(member))
		return -1;
	if (content->sequential || member->cold)
		return 0;
	if (how == SETS_OPEN_AHEAD) {
		read_ahead(content);
	} else {
		member->cold = !read_cached(content);
		member->cached = content->head_length;
	}
	return 0;
}

static int ask_open(struct sets_store *store, struct sets_call *call, const char *address,
		    void *arg)
{
	struct open_args *args = arg;

	return sets_store_open(store, call, address, args->flags, &args->file);
}

static int open_file(struct sets_member *member, struct sets_call *call, enum sets_opening how)
{
	struct open_args args = {.flags = how == SETS_OPEN_IN_PART ? 0 : SETS_OPEN_SEQUENTIAL};

	if (!sets_member_ask(member, call, ask_open, &args) && !(member->content = new_content(0)))
		sets_member_fail_errno(member, ENOMEM);
	if (!member->content) {
		sets_file_close(args.file);
		return -1;
	}
	member->content->file = args.file;
	member->cached = args.file->stat.cached;
	if (args.file->stat.stale)
		sets_member_stale(member);
	return 0;
}

int sets_member_open(struct sets_member *member, struct sets_call *call, enum sets_opening how)
{
	if (sets_call_check(call))
		return sets_member_fail(member, call);
	if (S_ISDIR(member->type))
		return sets_member_fail_errno(member, EISDIR);
	if (how == SETS_OPEN_AHEAD && member->route == SETS_ROUTE_DIRECT &&
	    !S_ISREG(sets_type(member, true)))
		return member->error ? -1 : 0;
	int result = member->route == SETS_ROUTE_DIRECT ? open_local(member, how) : 0;
	if (!result && !member->content)
		result = open_file(member, call, how);
	if (result || (member->cold && how == SETS_OPEN_IF_CACHED)) {
		sets_content_close(member->content);
		member->content = NULL;
	} else {
		sets_member_refresh(member);
	}
	return result;
}

static struct sets_content *content_of(struct sets_member *member, enum sets_opening how)
{
	if (!member->content && !member->error) {
		struct sets_call call = member->set->call;

		sets_member_open(member, &call, how);
	}
	return member->content;
}

/* Wait for a pipe or a terminal, but no longer than the call allows. */
static ssize_t read_stream(int fd, struct sets_call *call, void *bytes, size_t length)
{
	for (;;) {
		if (poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, POLL_MS) > 0) {
			ssize_t got = read(fd, bytes, length);

			if (got >= 0 || (errno != EINTR && errno != EAGAIN))
				return got < 0 ? sets_fail_errno(call, errno) : got;
		}
		if (sets_call_check(call))
			return -1;
	}
}

static ssize_t read_source(struct sets_member *member, struct sets_call *call, void *bytes,
			   size_t length, int64_t offset)
{
	struct sets_content *content = member->content;
	ssize_t got;

	if (sets_call_check(call))
		return -1;
	if (content->leaf)
		return sets_stream_read(content->leaf, call, bytes, length);
	if (content->file) {
		int64_t since = sets_now();

		got = sets_file_read(content->file, call, bytes, length, offset);
		if (member->route == SETS_ROUTE_DAEMON)
			member->set->counters[SETS_COUNT_WAITED] += sets_now() - since;
		return got;
	}
	if (!content->sequential) {
		got = pread(content->fd, bytes, length, offset);
		/* Some files of the kernel's own call themselves regular, and are streams. */
		if (got >= 0 || (errno != ESPIPE && errno != EAGAIN && errno != EINTR))
			return got < 0 ? sets_fail_errno(call, errno) : got;
		if (errno == EINTR)
			return read_source(member, call, bytes, length, offset);
	}
	return read_stream(content->fd, call, bytes, length);
}

static ssize_t read_at(struct sets_member *member, void *bytes, size_t length, int64_t offset)
{
	struct sets_content *content = member->content;
	ssize_t got = 0;

	if (offset < (int64_t)content->head_length) {
		size_t left = content->head_length - (size_t)offset;

		got = (ssize_t)(length < left ? length : left);
		memcpy(bytes, content->head + offset, (size_t)got);
	} else if (!content->whole && length) {
		struct sets_call own = member->set->call;
		struct sets_call *call = content->leaf ? content->leaf_call : &own;

		got = read_source(member, call, bytes, length, offset);
		if (got < 0)
			return sets_member_fail(member, call);
	}
	if (got)
		member->set->counters[SETS_COUNT_BYTES] += got;
	return got;
}

ssize_t sets_read(struct sets_member *member, void *bytes, size_t length)
{
	struct sets_content *content = content_of(member, SETS_OPEN_NOW);
	ssize_t got = content ? read_at(member, bytes, length, content->offset) : -1;

	if (got > 0)
		content->offset += got;
	return got;
}

ssize_t sets_pread(struct sets_member *member, void *bytes, size_t length, int64_t offset)
{
	const struct sets_content *content = content_of(member, SETS_OPEN_IN_PART);
	size_t done = 0;

	if (!content)
		return -1;
	if (content->leaf || offset < 0)
		return sets_member_fail_errno(member, content->leaf ? ESPIPE : EINVAL);
	if (content->sequential) {
		ssize_t got = sets_pread_all(content->fd, bytes, length, offset);

		return got < 0 ? sets_member_fail_errno(member, errno) : got;
	}
	for (ssize_t got = 1; got && done < length; done += (size_t)got) {
		got = read_at(member, (char *)bytes + done, length - done, offset + (int64_t)done);
		if (got < 0)
			return -1;
	}
	return (ssize_t)done;
}

int sets_fd(struct sets_member *member)
{
	struct sets_content *content = content_of(member, SETS_OPEN_NOW);

	if (!content)
		return -1;
	if (content->leaf)
		return sets_member_fail_errno(member, ESPIPE);
	if (content->fd < 0) {
		struct sets_call call = member->set->call;

		content->fd = sets_file_descriptor(content->file, &call, true);
		if (content->fd < 0)
			sets_member_fail(member, &call);
	}
	return content->fd;
}

/* Give the member a head, if it has none. */
static int read_head(struct sets_member *member, struct sets_call *call)
{
	struct sets_content *content = member->content;

	if (content->file) {
		content = realloc(content, sizeof(*content) + HEAD_SIZE);
		if (!content)
			return sets_fail_errno(call, ENOMEM);
		member->content = content;
	}
	ssize_t got = read_source(member, call, content->head, HEAD_SIZE, 0);
	if (got < 0)
		return -1;
	content->head_length = (size_t)got;
	content->whole = !got || (content->file && content->file->stat.size == got);
	return 0;
}

static ssize_t read_rest(struct sets_stream *stream, struct sets_call *call, void *bytes,
			 size_t length)
{
	struct rest *rest = (struct rest *)stream;
	ssize_t got = rest->member->content->whole
			      ? 0
			      : read_source(rest->member, call, bytes, length, rest->offset);

	rest->offset += got > 0 ? got : 0;
	return got;
}

static int on_leaf(struct sets_call *call, const struct sets_leaf *leaf, void *arg)
{
	const struct leaves *leaves = arg;
	struct sets_member *outer = leaves->member, *member;
	enum sets_route route = outer->route;

	if (*leaf->path) {
		/* Only a space knows a name inside a file. */
		outer->route = route ? route : SETS_ROUTE_LIGHT;
		member = sets_member_below(outer, leaf->path);
		outer->route = route;
	} else {
		member = sets_member_copy(outer->set, outer);
	}
	if (!member || !(member->content = new_content(0))) {
		sets_release(member);
		return sets_member_fail_errno(outer, ENOMEM);
	}
	if (*leaf->path)
		member->type = S_IFREG;
	member->content->leaf = leaf->content;
	member->content->leaf_call = call;
	member->traits |= SETS_IS_UNPACKED;
	member->position = outer->position;
	member->worker = outer->worker;
	int result = leaves->function(member, leaves->arg);
	sets_release(member);
	return result;
}

static int unpack(struct leaves *leaves)
{
	struct sets_member *member = leaves->member;
	const struct sets_content *content = member->content;
	struct sets_call call = member->set->call;
	struct rest rest = {{.read = read_rest}, member, (int64_t)content->head_length};
	/* A path that only the daemon can reach may lead into a vault. */
	bool secret = member->route == SETS_ROUTE_DAEMON &&
		      (!strstr(member->text, "://") || sets_path_has_cue(member->text));
	struct sets_packed packed = {.head = content->head,
				     .head_length = content->head_length,
				     .rest = &rest.stream,
				     .file = content->file,
				     .may_spill = !secret};

	if (!content->file && !content->sequential) {
		int fd = fcntl(content->fd, F_DUPFD_CLOEXEC, 0);

		if (fd < 0)
			return sets_member_fail_errno(member, errno);
		if (!(packed.file = sets_file_of_fd(&call, fd)))
			return sets_member_fail(member, &call);
	}
	int result = sets_unpack(&call, &packed, on_leaf, leaves);
	if (packed.file != content->file)
		sets_file_close(packed.file);
	return result;
}

int sets_leaves(struct sets_member *member, sets_member_fn *function, void *arg)
{
	const struct sets_content *content = content_of(member, SETS_OPEN_NOW);

	if (!content)
		return -1;
	if (content->leaf)
		return function(member, arg);
	if (!content->head_length && !content->whole) {
		struct sets_call call = member->set->call;

		if (read_head(member, &call))
			return sets_member_fail(member, &call);
		content = member->content;
	}
	return sets_maybe_packed(content->head, content->head_length, content->whole)
		       ? unpack(&(struct leaves){member, function, arg})
		       : function(member, arg);
}
