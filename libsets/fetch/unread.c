/* The budget of the files that are open but not yet read. */
#include "config.h"

#include "fetch/reader.h"

#include <sys/param.h>

#define UNREAD_MAX (256 << 20)
#define ALLOWANCE_MAX (8 << 20)

static pthread_mutex_t unread_lock = PTHREAD_MUTEX_INITIALIZER; /* before a node's */
static TAILQ_HEAD(, sets_reader) unread_queue = TAILQ_HEAD_INITIALIZER(unread_queue);
static int64_t unread_total;

static void admit_unread(void)
{
	int64_t most = MIN(UNREAD_MAX, sets_cache_limit() / 4);

	for (struct sets_reader *next;
	     (next = TAILQ_FIRST(&unread_queue)) && unread_total + next->allowance <= most;) {
		TAILQ_REMOVE(&unread_queue, next, link);
		next->queued = false;
		unread_total += next->allowance;
		pthread_mutex_lock(&next->body->node->lock);
		sets_supply_ahead(next,
				  &(struct sets_plan){.next = {0, next->allowance}, .exact = true});
		pthread_mutex_unlock(&next->body->node->lock);
	}
}

void sets_unread_join(struct sets_reader *self)
{
	int64_t size = self->file.stat.size;

	self->allowance = MIN(size == SETS_NO_SIZE ? INT64_MAX : size,
			      MIN(ALLOWANCE_MAX, sets_body_window() / 4));
	if (self->allowance <= SETS_FIRST_RANGE)
		return;
	pthread_mutex_lock(&unread_lock);
	self->unread = self->queued = true;
	TAILQ_INSERT_TAIL(&unread_queue, self, link);
	admit_unread();
	pthread_mutex_unlock(&unread_lock);
}

void sets_unread_leave(struct sets_reader *self)
{
	if (!atomic_exchange(&self->unread, false))
		return;
	pthread_mutex_lock(&unread_lock);
	if (self->queued)
		TAILQ_REMOVE(&unread_queue, self, link);
	else
		unread_total -= self->allowance;
	admit_unread();
	pthread_mutex_unlock(&unread_lock);
}
