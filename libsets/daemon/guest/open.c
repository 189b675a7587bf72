/* Opening a file for a program, and reading the big ones for it. */
#include "config.h"

#include "daemon/guest/guest.h"

#include "base/io.h"
#include "store/local.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

/* A file is copied whole up to the first size if its bytes are here, and else up to the second. */
#define NEAR_COPY_MAX (4 << 20)
#define FAR_COPY_MAX (512 << 10)
#define PIECE (1 << 20)

static int reply(struct sets_request *request, struct sets_gift *gift)
{
	request->out.fd = sets_give(&request->call, gift);
	sets_msg_put(&request->out, true);
	sets_msg_put_system_stat(&request->out, gift->st);
	return request->out.fd < 0 ? -1 : 0;
}

/* Add up to `length` bytes, fewer at the end. On failure the good ones have been added. */
static int read_into(struct sets_file *file, struct sets_call *call, struct sets_buf *buf,
		     int64_t offset, size_t length)
{
	for (ssize_t got = 1; length && got; length -= (size_t)got, offset += got) {
		char *room = sets_buf_room(buf, MIN(length, PIECE));

		if (!room)
			return sets_fail_errno(call, ENOMEM);
		if ((got = sets_file_read(file, call, room, MIN(length, PIECE), offset)) < 0)
			return -1;
		buf->length += (size_t)got;
	}
	return 0;
}

static bool is_near(const struct sets_aim *aim, struct sets_file *file, struct sets_call *call)
{
	if (!aim->place.store->remote)
		return true;
	int fd = sets_file_descriptor(file, call, false);
	return fd >= 0 && !close(fd);
}

/* 1 if `content` now has all of the file, 0 if a stand-in must serve it, or -1. */
static int copy_if_small(const struct sets_aim *aim, struct sets_file *file, struct sets_call *call,
			 bool whole, struct sets_buf *content)
{
	int64_t size = file->stat.size;

	if (!whole && size > FAR_COPY_MAX && (size > NEAR_COPY_MAX || !is_near(aim, file, call)))
		return 0;
	size_t limit = size != SETS_NO_SIZE ? (size_t)size : whole ? SIZE_MAX : NEAR_COPY_MAX;
	sets_file_advise(file, call, 0, (int64_t)MIN(limit, INT64_MAX));
	/* Of a damaged file, the program gets what is good and then the error. */
	if (read_into(file, call, content, 0, limit))
		return whole || aim->place.store->remote || size == SETS_NO_SIZE ? -1 : 0;
	if (size != SETS_NO_SIZE && content->length < limit)
		return sets_fail(call, EIO, "it is shorter than its size");
	return size != SETS_NO_SIZE || content->length < limit;
}

static int find_size(const struct sets_aim *aim, struct sets_file *file, struct sets_call *call,
		     int64_t *size)
{
	struct sets_stat exact;
	struct stat whole;

	if (*file->stat.version) {
		if (sets_store_stat(sets_daemon_view(), call, aim->exact,
				    SETS_STAT_FOLLOW | SETS_STAT_EXACT, &exact))
			return -1;
		*size = exact.size;
		if (exact.size != SETS_NO_SIZE && !strcmp(exact.version, file->stat.version))
			return 0;
	}
	int fd = sets_file_descriptor(file, call, true);
	if (fd < 0)
		return -1;
	int result = fstat(fd, &whole) ? sets_fail_errno(call, errno) : 0;
	*size = result ? 0 : whole.st_size;
	close(fd);
	return result;
}

/* It takes the file. */
static int give_file(struct sets_request *request, const struct sets_aim *aim,
		     struct sets_file *file, bool whole)
{
	struct sets_stat found = file->stat;
	struct stat st;
	struct sets_gift gift = {.name = aim->place.name, .st = &st, .version = found.version};
	int copied = copy_if_small(aim, file, &request->call, whole, &gift.content);

	if (copied > 0)
		found.size = (int64_t)gift.content.length;
	if (!copied && found.size == SETS_NO_SIZE)
		copied = find_size(aim, file, &request->call, &found.size);
	sets_guest_stat(&aim->place, &found, &st);
	gift.kind = copied ? SETS_KIND_COPY : SETS_KIND_STAND_IN;
	if (copied)
		sets_file_close(file);
	else
		gift.file = file;
	int result = copied < 0 ? -1 : reply(request, &gift);
	sets_buf_free(&gift.content);
	return result;
}

static int give_directory(struct sets_request *request, const struct sets_aim *aim,
			  const struct stat *st)
{
	return reply(request, &(struct sets_gift){.kind = SETS_KIND_DIRECTORY,
						  .name = aim->place.name,
						  .st = st,
						  .version = ""});
}

/* O_PATH: the content is not fetched unless the descriptor is opened again through /proc. */
static int give_location(struct sets_request *request, const struct sets_aim *aim, unsigned follow)
{
	struct sets_stat found;
	struct stat st;

	if (sets_store_stat(sets_daemon_view(), &request->call, aim->exact,
			    follow | SETS_STAT_EXACT, &found))
		return -1;
	sets_guest_stat(&aim->place, &found, &st);
	if (S_ISDIR(st.st_mode))
		return give_directory(request, aim, &st);
	return reply(request, &(struct sets_gift){.kind = SETS_KIND_STAND_IN,
						  .name = aim->place.name,
						  .st = &st,
						  .version = found.version});
}

static int open_local(struct sets_request *request, const struct sets_aim *aim, int flags)
{
	struct stat st;

	if (!(flags & (O_ACCMODE | O_CREAT)) && !sets_aim_stat(&request->call, aim, 0, &st) &&
	    S_ISDIR(st.st_mode))
		return give_directory(request, aim, &st);
	char *path = sets_format("/%s", aim->place.path);
	if (!path)
		return sets_fail_errno(&request->call, ENOMEM);
	sets_msg_put(&request->out, false);
	sets_msg_put_text(&request->out, path);
	free(path);
	return 0;
}

static int open_directory(struct sets_request *request, const struct sets_aim *aim, unsigned follow)
{
	struct stat st;

	if (sets_aim_stat(&request->call, aim, follow | SETS_STAT_TYPE | SETS_STAT_DIR, &st))
		return -1;
	return S_ISDIR(st.st_mode) ? give_directory(request, aim, &st)
				   : sets_fail_errno(&request->call, ENOTDIR);
}

/* Why an opening that no keeper took cannot go ahead as a plain read. */
static int check_readable(struct sets_call *call, const struct sets_aim *aim, int flags,
			  unsigned follow)
{
	bool writing = flags & (O_ACCMODE | O_TRUNC);
	struct stat st;

	if (!writing && !(flags & (O_CREAT | O_NOFOLLOW)))
		return 0;
	if (sets_aim_stat(call, aim, follow | SETS_STAT_TYPE, &st))
		return call->error == ENOENT && (flags & O_CREAT) ? sets_fail_errno(call, EROFS)
								  : -1;
	if ((flags & O_CREAT) && (flags & O_EXCL))
		return sets_fail_errno(call, EEXIST);
	if (S_ISLNK(st.st_mode))
		return sets_fail_errno(call, ELOOP);
	if (S_ISDIR(st.st_mode) && !(flags & O_DIRECTORY) && (writing || (flags & O_CREAT)))
		return sets_fail_errno(call, EISDIR);
	return writing ? sets_fail_errno(call, EROFS) : 0;
}

int sets_guest_open(struct sets_request *request, struct sets_aim *aim)
{
	struct sets_call *call = &request->call;
	struct sets_opening opening = {.place = &aim->place};
	struct sets_file *file;

	int flags = opening.flags = (int)sets_msg_get(&request->in);
	opening.mode = (mode_t)sets_msg_get(&request->in);
	opening.whole = sets_msg_get(&request->in) & SETS_GUEST_WHOLE;
	bool exclusive = (flags & O_CREAT) && (flags & O_EXCL);
	unsigned follow = exclusive || (flags & O_NOFOLLOW) ? 0 : SETS_STAT_FOLLOW;
	if (sets_aim_find(request, aim, follow))
		return -1;
	if (aim->place.store == sets_store_local())
		return open_local(request, aim, flags);
	if ((flags & O_TMPFILE) == O_DIRECTORY)
		return flags & (O_ACCMODE | O_CREAT) && !(flags & O_PATH)
			       ? sets_fail_errno(call, EISDIR)
			       : open_directory(request, aim, follow);
	if (flags & O_PATH)
		return give_location(request, aim, follow);
	if (aim->exact[strlen(aim->exact) - 1] == '/' && !(flags & O_DIRECTORY))
		return flags & (O_ACCMODE | O_CREAT) ? sets_fail_errno(call, EISDIR)
						     : open_directory(request, aim, follow);

	opening.whole = opening.whole || call->whole;
	if (!(flags & (O_ACCMODE | O_CREAT)))
		sets_ahead_notice(request, aim, SETS_WANT_CONTENT);
	for (const struct sets_keeper *const *keeper = sets_keepers; *keeper; keeper++) {
		int taken = (*keeper)->open ? (*keeper)->open(request, &opening) : 0;

		if (taken) {
			sets_msg_put(&request->out, true);
			return taken < 0 ? -1 : 0;
		}
	}
	if (check_readable(call, aim, flags, follow))
		return -1;
	if (sets_store_open(sets_daemon_view(), call, aim->exact, 0, &file))
		return call->error == EISDIR ? open_directory(request, aim, follow) : -1;
	return give_file(request, aim, file, opening.whole);
}

static bool is_same_version(const struct sets_aim *aim, const struct sets_stat *st)
{
	return aim->given->version && aim->given->version == sets_version_hash(st->version) &&
	       (st->size == SETS_NO_SIZE || st->size == aim->st.st_size);
}

/* A stand-in that has been adopted must be opened again. */
static struct sets_file *file_of(struct sets_request *request, struct sets_aim *aim)
{
	struct sets_call *call = &request->call;
	struct sets_given *given = aim->given;
	struct sets_file *file = NULL;

	if (!aim->is_descriptor || !given || given->kind != SETS_KIND_STAND_IN ||
	    !S_ISREG(aim->st.st_mode)) {
		sets_fail_errno(call, EBADF);
		return NULL;
	}
	/* Finding the name applies this cue to the read. */
	if (aim->name && strstr(aim->name, "/.MaxTime="))
		sets_aim_find(request, aim, false);
	pthread_mutex_lock(&given->lock);
	if (!given->file && (aim->exact || !sets_aim_find(request, aim, false)) &&
	    !sets_store_open(sets_daemon_view(), call, aim->exact, 0, &file)) {
		if (is_same_version(aim, &file->stat)) {
			given->file = file;
		} else {
			sets_file_close(file);
			sets_fail(call, ESTALE, "it may have changed since it was opened");
		}
	}
	file = given->file;
	pthread_mutex_unlock(&given->lock);
	return file;
}

int sets_guest_read(struct sets_request *request, struct sets_aim *aim)
{
	int64_t offset = sets_msg_get(&request->in), length = sets_msg_get(&request->in);
	int64_t size = aim->st.st_size;

	if (sets_request_check(request))
		return -1;
	if (offset < 0 || length < 0 || length > SETS_PAYLOAD_MAX)
		return sets_fail_errno(&request->call, EINVAL);
	struct sets_file *file = file_of(request, aim);
	if (!file)
		return -1;
	request->out.fd = sets_file_descriptor(file, &request->call, false);
	sets_msg_put(&request->out, size);
	sets_msg_put(&request->out, request->out.fd >= 0);
	if (request->out.fd >= 0 || offset >= size || !length)
		return 0;
	int result = read_into(file, &request->call, &request->out_payload, offset,
			       (size_t)MIN(length, size - offset));
	if (request->out_payload.length)
		return 0;
	return result ? -1 : sets_fail(&request->call, EIO, "it is shorter than its size");
}

int sets_guest_whole(struct sets_request *request, struct sets_aim *aim)
{
	struct sets_file *file = sets_request_check(request) ? NULL : file_of(request, aim);
	struct sets_given *given = aim->given;

	if (!file)
		return -1;
	pthread_mutex_lock(&given->lock);
	int whole = given->whole;
	pthread_mutex_unlock(&given->lock);
	if (whole < 0) {
		if ((whole = sets_file_descriptor(file, &request->call, true)) < 0)
			return -1;
		pthread_mutex_lock(&given->lock);
		if (given->whole >= 0)
			close(whole);
		else
			given->whole = whole;
		whole = given->whole;
		pthread_mutex_unlock(&given->lock);
	}
	request->out.fd = sets_reopen(whole, O_RDONLY);
	return request->out.fd < 0 ? sets_fail_errno(&request->call, errno) : 0;
}
