/* Groups of stores among the daemon's services: their jobs, sets sync and sets repair. */
#include "config.h"

#include "daemon/service.h"

#include "group/find.h"
#include "group/jobs.h"
#include "layer/space.h"
#include "wire/group.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static int send_failure(const char *name, const char *text, void *arg)
{
	struct sets_request *request = arg;

	sets_msg_put_text(&request->out, name);
	sets_msg_put_text(&request->out, text);
	sets_msg_put_text(&request->out, "");
	return sets_request_part(request);
}

static int serve_sync(struct sets_request *request)
{
	return sets_jobs_finish(&request->call, send_failure, request);
}

struct repair {
	struct sets_group_tally tally;
	struct sets_request *request;
	const char *group;
	pthread_mutex_t lock;
};

static void tell(struct sets_group_tally *tally, const char *path, const char *text, bool fault)
{
	struct repair *self = (struct repair *)tally;
	struct sets_msg *out = &self->request->out;
	char *name = sets_format(SETS_ROOT "/group/%s%s%s", self->group, *path ? "/" : "", path);

	pthread_mutex_lock(&self->lock);
	sets_msg_put_text(out, name ? name : path);
	sets_msg_put_text(out, text);
	sets_msg_put(out, fault);
	sets_request_part(self->request);
	pthread_mutex_unlock(&self->lock);
	free(name);
}

static int serve_repair(struct sets_request *request)
{
	const char *name = sets_msg_get_text(&request->in);
	unsigned flags = SETS_GROUP_TREE | (sets_msg_get(&request->in) ? SETS_GROUP_VERIFY : 0);
	struct repair self = {.tally.tell = tell, request, .lock = PTHREAD_MUTEX_INITIALIZER};
	struct sets_call call = request->call;
	struct sets_place place;

	if (sets_request_check(request) ||
	    sets_space_find(sets_daemon_space(), &request->call, name, false, &place))
		return -1;
	struct sets_store_group *group = sets_group_of(place.store);
	if (group)
		self.group = sets_group_name(group);
	int result =
		group ? sets_group_settle(group, &call, place.path, flags, &self.tally)
		      : sets_fail(&call, EINVAL,
				  "not a group, or a name in one before any .Vault or .Compress");
	sets_place_free(&place);
	sets_msg_put(&request->out, self.tally.files);
	sets_msg_put(&request->out, self.tally.copied);
	sets_msg_put(&request->out, self.tally.collected);
	return result ? sets_fail_as(&request->call, &call) : 0;
}

static int start(struct sets_call *call)
{
	(void)call;
	sets_jobs_start();
	return 0;
}

static void status(struct sets_buf *text)
{
	sets_groups_status(text);
	sets_jobs_status(text);
}

static void stop(void)
{
	sets_jobs_stop();
	sets_groups_quiesce();
}

static const struct sets_handler handlers[] = {
	{SETS_OP_GROUP_SYNC, serve_sync},
	{SETS_OP_GROUP_REPAIR, serve_repair},
	{0},
};

const struct sets_service sets_service_groups = {.handlers = handlers,
						 .start = start,
						 .busy = sets_jobs_busy,
						 .clear = sets_groups_forget,
						 .status = status,
						 .stop = stop};
