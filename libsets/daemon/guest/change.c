/* The requests that change the tree or a file's attributes. */
#include "config.h"

#include "daemon/guest/guest.h"

#include "codec/codec.h"

#include <stdlib.h>
#include <string.h>

/* mkdir -p must hear that a directory exists, even where none can be made. */
static int made(struct sets_call *call, const struct sets_aim *aim, int result)
{
	struct sets_call probe = *call;
	struct stat st;

	if (result && (call->error == EROFS || call->error == EACCES || call->error == EPERM) &&
	    !sets_aim_stat(&probe, aim, SETS_STAT_TYPE, &st))
		return sets_fail_errno(call, EEXIST);
	return result;
}

int sets_guest_mkdir(struct sets_request *request, struct sets_aim *aim)
{
	uint32_t mode = (uint32_t)sets_msg_get(&request->in);

	if (sets_aim_find(request, aim, false))
		return -1;
	return made(&request->call, aim,
		    sets_store_mkdir(sets_daemon_view(), &request->call, aim->place.name, mode));
}

int sets_guest_symlink(struct sets_request *request, struct sets_aim *aim)
{
	const char *text = sets_msg_get_text(&request->in);

	if (sets_aim_find(request, aim, false))
		return -1;
	if (!*text)
		return sets_fail_errno(&request->call, ENOENT);
	return made(&request->call, aim,
		    sets_store_symlink(sets_daemon_view(), &request->call, text, aim->place.name));
}

/* The space would take "." and ".." for the directories that they lead to. */
static int check_last(struct sets_request *request, const struct sets_aim *aim)
{
	if (sets_request_check(request))
		return -1;
	if (aim->is_descriptor)
		return sets_fail_errno(&request->call, EINVAL);
	struct sets_span rest = {aim->name, strlen(aim->name)}, last = {0};
	while (sets_path_next(&rest, &last))
		;
	return sets_span_is(last, ".") || sets_span_is(last, "..")
		       ? sets_fail_errno(&request->call, EINVAL)
		       : 0;
}

int sets_guest_remove(struct sets_request *request, struct sets_aim *aim)
{
	bool directory = sets_msg_get(&request->in);

	if (check_last(request, aim))
		return -1;
	return sets_store_remove(sets_daemon_view(), &request->call, aim->name, directory);
}

static bool is_inside(const char *name, const char *outer)
{
	size_t length = strlen(outer);

	return !strncmp(name, outer, length) && name[length] == '/';
}

static bool exists(struct sets_call call, const char *name)
{
	struct sets_stat st;

	return !sets_store_stat(sets_daemon_view(), &call, name, SETS_STAT_TYPE, &st);
}

/* Whether `file`, in no view, is what a view shows under a name that is `shown` without its cue. */
static bool is_shown_as(struct sets_call *call, const char *file, const char *shown)
{
	size_t length = strlen(shown);
	const struct sets_codec *codec = sets_codec_of_name((struct sets_span){file, strlen(file)});

	return codec && !strncmp(file, shown, length) && !strcmp(file + length, codec->suffix) &&
	       !exists(*call, shown);
}

/*
 * A view and its directory are two stores with the same files. Told EXDEV, a mover removes the
 * target and then copies, which would destroy a file that is both. Returns 1 for such a file, which
 * rename(2) leaves as it is.
 */
static int check_across(struct sets_call *call, const char *from, const char *to, bool replace)
{
	char *source = sets_below_views(from), *target = sets_below_views(to);
	int result = 0;

	if (!source || !target)
		result = sets_fail_errno(call, ENOMEM);
	else if (is_inside(target, source))
		result = sets_fail_errno(call, EINVAL);
	else if (is_inside(source, target))
		result = sets_fail_errno(call, ENOTEMPTY);
	else if (!strcmp(source, target) && exists(*call, from))
		result = exists(*call, to) ? 1 : sets_fail(call, EBUSY, "use 'sets decompress'");
	else if (is_shown_as(call, from, target) || is_shown_as(call, to, source))
		result = exists(*call, from) && exists(*call, to);
	free(source);
	free(target);
	return result > 0 && !replace ? sets_fail_errno(call, EEXIST) : result;
}

static int rename_to(struct sets_request *request, struct sets_aim *from, struct sets_aim *to)
{
	struct sets_call *call = &request->call;
	int64_t asked = sets_msg_get(&request->in);
	bool replace = asked & SETS_GUEST_RENAME_REPLACE;

	if (check_last(request, from) || check_last(request, to) ||
	    sets_aim_find(request, from, false) || sets_aim_find(request, to, false))
		return -1;
	int same = strcmp(from->place.store->id, to->place.store->id)
			   ? check_across(call, from->place.name, to->place.name, replace)
			   : 0;
	if (same)
		return same < 0 ? -1 : 0;
	if (asked & SETS_GUEST_RENAME_PLAIN)
		return sets_fail_errno(call, EXDEV);
	if (sets_store_rename(sets_daemon_view(), call, from->name, to->name,
			      replace ? 0 : SETS_RENAME_NOREPLACE))
		return -1;
	sets_given_renamed(from->place.name, to->place.name);
	return 0;
}

static int link_to(struct sets_request *request, struct sets_aim *from, struct sets_aim *to)
{
	bool follow = sets_msg_get(&request->in) & SETS_GUEST_FOLLOW;
	struct sets_call *call = &request->call;

	if (sets_aim_find(request, to, false))
		return -1;
	int done = from->is_descriptor && from->keeper && from->keeper->link
			   ? from->keeper->link(call, from->identity, to->place.name)
			   : 0;
	if (done)
		return done < 0 ? -1 : 0;
	if (sets_aim_find(request, from, follow))
		return -1;
	return made(call, to,
		    sets_store_link(sets_daemon_view(), call, from->place.name, to->place.name));
}

static int with_second(struct sets_request *request, struct sets_aim *from,
		       int (*serve)(struct sets_request *, struct sets_aim *, struct sets_aim *))
{
	struct sets_aim to = {0};
	int result = sets_aim_take(request, &to) ? -1 : serve(request, from, &to);

	sets_aim_free(&to);
	return result;
}

int sets_guest_rename(struct sets_request *request, struct sets_aim *aim)
{
	return with_second(request, aim, rename_to);
}

int sets_guest_link(struct sets_request *request, struct sets_aim *aim)
{
	return with_second(request, aim, link_to);
}

int sets_guest_change(struct sets_request *request, struct sets_aim *aim)
{
	struct sets_call *call = &request->call;
	bool follow = sets_msg_get(&request->in) & SETS_GUEST_FOLLOW;
	int64_t mode = sets_msg_get(&request->in);
	struct sets_attributes attributes = {0};
	struct stat st = aim->st;

	attributes.uid = (uint32_t)sets_msg_get(&request->in);
	attributes.gid = (uint32_t)sets_msg_get(&request->in);
	attributes.mtime = sets_msg_get(&request->in);
	bool kept = aim->is_descriptor && aim->keeper && aim->keeper->change;
	if (kept ? sets_request_check(request)
		 : sets_aim_find(request, aim, follow ? SETS_FIND_SURELY : 0) ||
			    sets_aim_stat(call, aim, SETS_STAT_TYPE, &st))
		return -1;
	if (mode >= 0 && S_ISLNK(st.st_mode))
		return sets_fail_errno(call, EOPNOTSUPP);
	if (mode >= 0)
		attributes.mode = (st.st_mode & S_IFMT) | ((uint32_t)mode & ALLPERMS);
	if (kept)
		return aim->keeper->change(call, aim->identity, &attributes) < 0 ? -1 : 0;

	if (sets_store_set_attributes(sets_daemon_view(), call, aim->place.name, &attributes))
		return -1;
	if (S_ISREG(st.st_mode) && !sets_aim_stat(call, aim, 0, &st))
		sets_given_changed(&st);
	return 0;
}

int sets_guest_sync(struct sets_request *request, struct sets_aim *aim)
{
	if (!aim->name)
		return 0;
	if (sets_aim_find(request, aim, false))
		return -1;
	return sets_store_sync(sets_daemon_view(), &request->call, aim->place.name);
}
