/* Applying a function on several threads, each of which finds, opens and reads its own members. */
#include "config.h"

#include "set/set.h"

#include "base/task.h"

#define STACK_SIZE (8 << 20)

struct apply {
	struct sets_set *set;
	sets_member_fn *function;
	void *arg;
	unsigned threads; /* 0 until it matters */
	atomic_int result;
};

struct worker {
	struct apply *apply;
	unsigned number;
};

static void *work(void *arg);

/* The function is the caller's, so its thread is like the caller's: with signals and a full stack.
 */
static bool start(pthread_t *thread, struct worker *worker)
{
	pthread_attr_t attributes;

	if (!worker->apply->threads)
		worker->apply->threads = sets_processors();
	if (worker->number >= worker->apply->threads)
		return false;
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_SIZE);
	bool started = !pthread_create(thread, &attributes, work, worker);
	pthread_attr_destroy(&attributes);
	return started;
}

static void call(struct apply *apply, struct sets_member *member)
{
	/* In a fixed order, a function may be waiting for an earlier member's to end. */
	bool alone = apply->set->options.order == SETS_ORDER_ANY && sets_direct_seeks(member);

	if (alone)
		pthread_mutex_lock(&apply->set->one_disk);
	int result = apply->function(member, apply->arg);
	if (alone)
		pthread_mutex_unlock(&apply->set->one_disk);
	if (result && atomic_compare_exchange_strong(&apply->result, &(int){0}, result))
		sets_set_halt(apply->set);
}

/* Each thread starts the next when it first sees that there is more to do, so one file needs none.
 */
static void *work(void *arg)
{
	const struct worker *self = arg;
	struct worker next = {self->apply, self->number + 1};
	bool more, asked = false, started = false;
	struct sets_member *member;
	pthread_t thread;

	while ((member = sets_set_next(self->apply->set, &more))) {
		if (more && !asked) {
			asked = true;
			started = start(&thread, &next);
		}
		member->worker = self->number;
		call(self->apply, member);
		sets_release(member);
	}
	if (started)
		pthread_join(thread, NULL);
	return NULL;
}

int sets_apply(struct sets_set *set, unsigned threads, sets_member_fn *function, void *arg)
{
	struct apply apply = {set, function, arg, threads, 0};

	work(&(struct worker){&apply, 0});
	set->halt = false;
	return apply.result;
}
