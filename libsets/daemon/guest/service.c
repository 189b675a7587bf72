/* The service that answers the shim (wire/guest.h), and its requests about one name. */
#include "config.h"

#include "daemon/guest/guest.h"

#include <limits.h>
#include <string.h>

static int serve_stat(struct sets_request *request, struct sets_aim *aim)
{
	struct sets_call *call = &request->call;
	unsigned asked = (unsigned)sets_msg_get(&request->in);
	unsigned flags = (asked & SETS_GUEST_FOLLOW ? SETS_STAT_FOLLOW : 0) |
			 (asked & SETS_GUEST_TYPE   ? SETS_STAT_TYPE
			  : asked & SETS_GUEST_MODE ? 0
						    : SETS_STAT_EXACT);

	aim->repeatable = true;
	if (!asked)
		sets_guest_catch_up(request, aim);
	struct stat st = aim->st;
	/* An open file is the one that was opened, and an open directory outlasts its name. */
	if (!aim->is_descriptor || (aim->name && (asked || S_ISDIR(st.st_mode)))) {
		int result = sets_aim_find(request, aim, asked & SETS_GUEST_FOLLOW);

		if (!result)
			sets_aim_see_through(call, aim);
		if (!result && !(asked & SETS_GUEST_TYPE))
			sets_ahead_notice(request, aim, SETS_WANT_FILE_STAT);
		if (!result && (!aim->is_descriptor || S_ISDIR(st.st_mode)))
			result = sets_aim_stat(call, aim, flags, &st);
		if (result && (!aim->is_descriptor || call->error != ENOENT))
			return -1;
	}
	sets_msg_put_system_stat(&request->out, &st);
	sets_msg_put(&request->out,
		     !aim->place.store || (asked & SETS_GUEST_WRITABLE
						   ? !sets_store_may_write(sets_daemon_view(), call,
									   aim->place.name)
						   : !!aim->place.store->ops->commit));
	return 0;
}

static int serve_name(struct sets_request *request, struct sets_aim *aim)
{
	struct stat st;

	if (sets_aim_find(request, aim, true) ||
	    (!aim->is_descriptor &&
	     sets_aim_stat(&request->call, aim, SETS_STAT_FOLLOW | SETS_STAT_TYPE, &st)))
		return -1;
	if (strlen(aim->place.name) >= PATH_MAX)
		return sets_fail_errno(&request->call, ENAMETOOLONG);
	sets_msg_put_text(&request->out, aim->place.name);
	return 0;
}

/* realpath() asks this of every component, and a server may hide a directory that it has. */
static int serve_readlink(struct sets_request *request, struct sets_aim *aim)
{
	struct sets_call *call = &request->call;
	struct sets_buf text = {0};
	struct stat st;

	if (sets_aim_find(request, aim, false))
		return -1;
	if (sets_aim_stat(call, aim, SETS_STAT_TYPE, &st))
		return call->error == EACCES && aim->place.store->remote
			       ? sets_fail_errno(call, EINVAL)
			       : -1;
	if (!S_ISLNK(st.st_mode))
		return sets_fail(call, EINVAL, "not a link");
	int result = sets_store_readlink(sets_daemon_view(), call, aim->exact, &text);
	if (!result && text.length >= PATH_MAX)
		result = sets_fail_errno(call, ENAMETOOLONG);
	if (!result)
		sets_msg_put_text(&request->out, text.data ? text.data : "");
	sets_buf_free(&text);
	return result;
}

static int serve_adopt(struct sets_request *request)
{
	int found = sets_given_adopt(&request->call, request->in.fd);

	for (const struct sets_keeper *const *keeper = sets_keepers; *keeper && !found; keeper++)
		found = (*keeper)->adopt ? (*keeper)->adopt(request, request->in.fd) : 0;
	return found > 0 ? 0
	       : found	 ? -1
			 : sets_fail(&request->call, ESTALE,
				     "it was opened by a setsd that has stopped");
}

static const struct {
	uint32_t op;
	sets_guest_fn *serve;
} requests[] = {
	{SETS_OP_GUEST_OPEN, sets_guest_open},
	{SETS_OP_GUEST_STAT, serve_stat},
	{SETS_OP_GUEST_NAME, serve_name},
	{SETS_OP_GUEST_READLINK, serve_readlink},
	{SETS_OP_GUEST_LIST, sets_guest_list},
	{SETS_OP_GUEST_READ, sets_guest_read},
	{SETS_OP_GUEST_WHOLE, sets_guest_whole},
	{SETS_OP_GUEST_EXPAND, sets_guest_expand},
	{SETS_OP_GUEST_EXPECT, sets_guest_expect},
	{SETS_OP_GUEST_ADVISE, sets_guest_advise},
	{SETS_OP_GUEST_MKDIR, sets_guest_mkdir},
	{SETS_OP_GUEST_REMOVE, sets_guest_remove},
	{SETS_OP_GUEST_RENAME, sets_guest_rename},
	{SETS_OP_GUEST_LINK, sets_guest_link},
	{SETS_OP_GUEST_SYMLINK, sets_guest_symlink},
	{SETS_OP_GUEST_CHANGE, sets_guest_change},
	{SETS_OP_GUEST_SYNC, sets_guest_sync},
};

static struct sets_handler handlers[SETS_COUNT(requests) + 2] = {
	{SETS_OP_GUEST_ADOPT, serve_adopt}};

static int serve_aimed(struct sets_request *request, struct sets_aim *aim)
{
	size_t i = 0;

	while (requests[i].op != request->in.op)
		i++;
	return sets_aim_take(request, aim) ? -1 : requests[i].serve(request, aim);
}

static int serve(struct sets_request *request)
{
	struct sets_aim aim = {0};
	int result = serve_aimed(request, &aim);

	if (!result && aim.repeatable)
		sets_board_answer_ahead(request, &aim, serve_aimed);
	sets_aim_free(&aim);
	return result;
}

static int start(struct sets_call *call)
{
	for (size_t i = 0; i < SETS_COUNT(requests); i++)
		handlers[i + 1] = (struct sets_handler){requests[i].op, serve};
	return sets_given_start(call);
}

static bool busy(void)
{
	sets_ahead_sweep(false);
	sets_board_sweep(false);
	return sets_given_sweep();
}

static void stop(void)
{
	sets_ahead_sweep(true);
	sets_board_sweep(true);
	sets_given_stop();
}

const struct sets_service sets_service_guest = {
	.handlers = handlers, .start = start, .busy = busy, .stop = stop};
