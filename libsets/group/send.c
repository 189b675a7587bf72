/* Putting copies and heads on several members at once. */
#include "config.h"

#include "group/parts.h"

#include "base/task.h"

/* Copies */

/* The content is borrowed, so these are stopped and waited for, never left to go on. */
struct uploads {
	struct sets_file file; /* the content, whose failures are told from a member's */
	struct sets_store_group *group;
	struct sets_sending *sending;
	struct sets_call call, failure;
	atomic_bool stop;
	pthread_mutex_t lock;
	pthread_cond_t news;
	sets_mask waiting, running;
};

static ssize_t read_content(struct sets_file *file, struct sets_call *call, void *bytes,
			    size_t length, int64_t offset)
{
	struct uploads *self = (struct uploads *)file;
	ssize_t got = sets_file_read(self->sending->content, call, bytes, length, offset);

	if (got < 0 && call->error != ECANCELED) {
		pthread_mutex_lock(&self->lock);
		sets_fail_as(&self->failure, call);
		pthread_mutex_unlock(&self->lock);
		self->stop = true;
	}
	return got;
}

static int upload_to(struct uploads *self, struct sets_call *call, unsigned member)
{
	const struct sets_sending *sending = self->sending;
	struct sets_store_group *group = self->group;
	int64_t began = sets_now();

	if ((sending->twins & SETS_BIT(member)) && !group->members[member].store->remote &&
	    !sets_replica_link(group, member, call, strdup(sending->twin),
			       sets_copy_path(sending->path, sending->data)))
		return 0;
	if (sets_replica_put(group, member, call, sets_copy_path(sending->path, sending->data),
			     &self->file))
		return -1;
	sets_replica_measured(group, member, self->file.stat.size, sets_now() - began);
	return 0;
}

static void upload(void *arg)
{
	struct uploads *self = arg;
	struct sets_call call = self->call;

	pthread_mutex_lock(&self->lock);
	unsigned member = sets_mask_take(&self->waiting);
	pthread_mutex_unlock(&self->lock);

	int result = upload_to(self, &call, member);
	if (result && !self->stop)
		sets_replica_failed(self->group, member, &call);
	pthread_mutex_lock(&self->lock);
	*(result ? &self->sending->failed : &self->sending->have) |= SETS_BIT(member);
	self->running &= ~SETS_BIT(member);
	pthread_cond_signal(&self->news);
	pthread_mutex_unlock(&self->lock);
}

int sets_send(struct sets_store_group *group, struct sets_call *call, struct sets_sending *sending,
	      sets_mask members)
{
	static const struct sets_file_ops ops = {.read = read_content};
	struct uploads self = {.file = {&ops, sending->content->stat},
			       .group = group,
			       .sending = sending,
			       .call = *call,
			       .lock = PTHREAD_MUTEX_INITIALIZER,
			       .news = PTHREAD_COND_INITIALIZER,
			       .waiting = members,
			       .running = members};
	int64_t began = sets_now();
	int result = 0;

	self.call.stop = &self.stop;
	self.call.eventual = false;
	for (unsigned count = sets_mask_count(members); count--;)
		if (sets_task_start(upload, &self))
			upload(&self);
	if (sending->meanwhile)
		result = sending->meanwhile(sending, call);
	sending->meanwhile = NULL;
	pthread_mutex_lock(&self.lock);
	for (int64_t until = 0; self.running && !result && (!until || sets_now() < until);) {
		if (!until && sending->enough && !(self.running & group->journal) &&
		    sets_mask_count(sending->have & group->stores) >= sending->enough)
			until = sets_patience(began, call);
		result = sets_call_wait(call, &self.news, &self.lock);
	}
	sets_mask late = result || self.stop ? 0 : self.running;
	self.stop = true;
	while (self.running)
		pthread_cond_wait(&self.news, &self.lock);
	pthread_mutex_unlock(&self.lock);
	sets_group_suspect(group, late & ~sending->have);
	return !result && self.failure.error ? sets_fail_as(call, &self.failure) : result;
}

/* Heads */

struct spreading {
	struct sets_group_round round;
	char *path;
	struct sets_label label;
	struct sets_buf text;
};

static int put_head(struct sets_group_round *round, unsigned member, struct sets_call *call)
{
	const struct spreading *self = (struct spreading *)round;

	if (sets_replica_put_text(round->group, member, call,
				  sets_head_path(self->path, &self->label), &self->text))
		return -1;
	/* Only to spare the first file in it a second attempt. */
	if (S_ISDIR(self->label.mode) && !self->label.revision && member < round->group->count)
		sets_replica_mkdir(round->group, member, call, strdup(self->path));
	return 0;
}

static void destroy_spreading(struct sets_group_round *round)
{
	free(((struct spreading *)round)->path);
	sets_buf_free(&((struct spreading *)round)->text);
}

int sets_head_spread(struct sets_store_group *group, struct sets_call *call, const char *path,
		     const struct sets_label *label, const struct sets_buf *text, sets_mask members,
		     bool hasty, sets_mask *have)
{
	struct spreading *self =
		sets_round_new(group, call, sizeof(*self), put_head, destroy_spreading);
	sets_mask well = members & ~sets_group_standing(group).suspect, done = 0, good = 0;

	if (!self)
		return -1;
	struct sets_group_round *round = &self->round;
	self->path = strdup(path);
	self->label = *label;
	sets_buf_add(&self->text, text->data, text->length);
	int more = self->path ? 1 : sets_fail_errno(call, ENOMEM);
	if (more > 0)
		sets_round_ask(round, well, true);
	while (more > 0 && !sets_group_is_majority(group, *have | good)) {
		more = sets_round_wait(round, call, members, 0, &done, &good);
		if (!more && round->asked != members && !call->eventual) {
			sets_round_ask(round, members, true);
			more = 1;
		}
	}
	int64_t until = sets_patience(round->began, call);
	while (more > 0)
		more = sets_round_wait(round, call, hasty ? members & group->journal : well, until,
				       &done, &good);
	*have |= good;
	sets_round_release(round);
	return more;
}
