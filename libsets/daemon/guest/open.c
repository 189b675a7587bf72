/* Opening a file for a program. */
#include "config.h"

#include "daemon/guest/guest.h"

#include "codec/stream.h"
#include "store/local.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

/* A file is copied whole up to the first size if its bytes are here, and else up to the second. */
#define NEAR_COPY_MAX (4 << 20)
#define FAR_COPY_MAX (512 << 10)

static int reply(struct sets_request *request, struct sets_gift *gift)
{
	request->out.fd = sets_give(&request->call, gift);
	sets_msg_put(&request->out, true);
	sets_msg_put_system_stat(&request->out, gift->st);
	return request->out.fd < 0 ? -1 : 0;
}

/* A reader is likely to fstat next. */
static int reply_for(const struct sets_keeper *keeper, struct sets_request *request, int flags)
{
	struct stat raw, st;

	sets_msg_put(&request->out, true);
	if (!(flags & O_ACCMODE) && keeper->describe && !fstat(request->out.fd, &raw) &&
	    keeper->describe(&request->call, (struct sets_identity){raw.st_dev, raw.st_ino}, &st,
			     NULL) > 0)
		sets_msg_put_system_stat(&request->out, &st);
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
	if (sets_read_into(file, call, content, 0, limit))
		return !whole && (sets_failed_for_good(call) ||
				  (!aim->place.store->remote && size != SETS_NO_SIZE))
			       ? 0
			       : -1;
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
		if (sets_aim_measure(call, aim, SETS_STAT_FOLLOW | SETS_STAT_EXACT, &exact))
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

	if (sets_aim_measure(&request->call, aim, follow | SETS_STAT_EXACT, &found))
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

static int open_as(struct sets_request *request, struct sets_aim *aim, int flags)
{
	struct sets_call *call = &request->call;
	struct sets_opening opening = {.place = &aim->place, .flags = flags};
	struct sets_file *file;

	opening.mode = (mode_t)sets_msg_get(&request->in);
	int64_t asked = sets_msg_get(&request->in);
	opening.whole = asked & SETS_GUEST_WHOLE;
	bool exclusive = (flags & O_CREAT) && (flags & O_EXCL);
	unsigned follow = exclusive || (flags & O_NOFOLLOW) ? 0 : SETS_STAT_FOLLOW;
	if (sets_aim_find(request, aim, follow && (flags & O_ACCMODE) ? SETS_FIND_SURELY : follow))
		return -1;
	sets_aim_see_through(call, aim);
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

		if (taken)
			return taken < 0 ? -1 : reply_for(*keeper, request, flags);
	}
	if (check_readable(call, aim, flags, follow))
		return -1;
	if (sets_store_open(sets_daemon_view(), call, aim->exact,
			    opening.whole || (asked & SETS_GUEST_SEQUENTIAL) ? SETS_OPEN_SEQUENTIAL
									     : 0,
			    &file))
		return call->error == EISDIR ? open_directory(request, aim, follow) : -1;
	return give_file(request, aim, file, opening.whole);
}

int sets_guest_open(struct sets_request *request, struct sets_aim *aim)
{
	int flags = (int)sets_msg_get(&request->in);
	bool changes = flags & (O_ACCMODE | O_CREAT | O_TRUNC);

	aim->repeatable = !changes && !(flags & (O_DIRECTORY | O_PATH));
	if (changes)
		sets_board_begin_change();
	int result = open_as(request, aim, flags);
	if (changes)
		sets_board_end_change();
	return result;
}
