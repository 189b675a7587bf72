#include "config.h"

#include "group/jobs.h"

#include "base/map.h"
#include "base/task.h"
#include "group/find.h"
#include "group/notes.h"
#include "wire/group.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>

#define WIDTH 8
/* Long enough for a temporary file to be renamed before it is copied. */
#define DELAY (200 * SETS_MS)
#define FIRST_PAUSE (500 * SETS_MS)
#define LONGEST_PAUSE (10 * SETS_SECOND)

struct job {
	TAILQ_ENTRY(job) link;
	struct queue *queue;
	enum {
		WAITING,
		RUNNING,
		PARKED
	} state;
	unsigned flags;
	int64_t due;	 /* a sets_now() */
	int64_t changed; /* a sets_wall() */
	bool again;	 /* the name changed while it ran */
	bool scout;	 /* it is being tried for all that are parked */
	bool awaited;	 /* by sets_jobs_finish() */
	bool durable;	 /* its note has been synced */
	char *cause;	 /* of its last failure */
	char path[];
};

TAILQ_HEAD(jobs, job);

/* A group's jobs. While a store is down they are parked, and only one is tried at a time. */
struct queue {
	LIST_ENTRY(queue) link;
	struct sets_map by_path;
	struct jobs waiting, parked;
	unsigned running;
	int64_t pause, scout_at;
	bool scouting;
	int error;		/* of the last job that was parked */
	struct sets_call *call; /* whose credentials they use, or NULL */
	char *id;		/* of the group as that call has it */
	char name[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t news = PTHREAD_COND_INITIALIZER, ended = PTHREAD_COND_INITIALIZER;
static LIST_HEAD(, queue) queues = LIST_HEAD_INITIALIZER(queues);
static size_t awaited;
static bool dispatching;
static atomic_bool stopping;
static _Thread_local bool in_job;

static void dispatch(void *unused);

/* All but the last section of this file is called with the lock. */

static void wake(void)
{
	if (!dispatching && !stopping)
		dispatching = !sets_task_start(dispatch, NULL);
	pthread_cond_signal(&news);
}

static struct queue *find_queue(const char *name, bool create)
{
	struct queue *queue;

	LIST_FOREACH (queue, &queues, link)
		if (!strcmp(queue->name, name))
			return queue;
	if (!create || !(queue = calloc(1, sizeof(*queue) + strlen(name) + 1)))
		return NULL;
	memcpy(queue->name, name, strlen(name) + 1);
	TAILQ_INIT(&queue->waiting);
	TAILQ_INIT(&queue->parked);
	LIST_INSERT_HEAD(&queues, queue, link);
	return queue;
}

/* id may be NULL. */
static void lend(struct queue *queue, const char *id, const struct sets_call *call)
{
	if (id && queue->id && !strcmp(queue->id, id))
		return;
	struct sets_call *kept = sets_call_keep(call);
	if (!kept)
		return;
	free(queue->call);
	free(queue->id);
	queue->call = kept;
	queue->id = id ? strdup(id) : NULL;
	queue->scout_at = 0;
}

static void schedule(struct job *job, int64_t delay)
{
	job->state = WAITING;
	job->due = sets_now() + delay;
	if (delay)
		TAILQ_INSERT_TAIL(&job->queue->waiting, job, link);
	else
		TAILQ_INSERT_HEAD(&job->queue->waiting, job, link);
}

static void unpark(struct job *job, int64_t delay)
{
	TAILQ_REMOVE(&job->queue->parked, job, link);
	schedule(job, delay);
}

static void await_job(struct job *job)
{
	awaited += !job->awaited;
	job->awaited = true;
}

static struct job *add_job(struct queue *queue, const char *path)
{
	struct job *job = calloc(1, sizeof(*job) + strlen(path) + 1);

	if (job)
		memcpy(job->path, path, strlen(path) + 1);
	if (!job || sets_map_put(&queue->by_path, job->path, job)) {
		free(job);
		return NULL;
	}
	job->queue = queue;
	job->changed = sets_wall();
	schedule(job, in_job ? 0 : DELAY);
	/* What an awaited job leads to is part of it. */
	if (in_job && awaited)
		await_job(job);
	return job;
}

static void park(struct job *job)
{
	struct queue *queue = job->queue;

	if (job->scout || TAILQ_EMPTY(&queue->parked)) {
		queue->pause = job->scout ? MIN(2 * queue->pause, LONGEST_PAUSE) : FIRST_PAUSE;
		queue->scout_at = sets_now() + queue->pause;
	}
	job->state = PARKED;
	TAILQ_INSERT_TAIL(&queue->parked, job, link);
}

/* `failed` is NULL after a success. */
static void end_job(struct job *job, const struct sets_call *failed, bool was_awaited)
{
	struct queue *queue = job->queue;
	bool scout = job->scout;

	if (was_awaited) {
		job->awaited = false;
		awaited--;
	}
	free(job->cause);
	job->cause = failed ? strdup(failed->cause) : NULL;
	queue->error = failed ? failed->error : TAILQ_EMPTY(&queue->parked) ? 0 : queue->error;
	queue->running--;
	queue->scouting &= !scout;
	if (job->awaited || (job->again && !failed)) {
		schedule(job, job->awaited ? 0 : DELAY);
	} else if (failed) {
		park(job);
	} else {
		sets_note_remove(SETS_PENDING_DIR, queue->name, job->path);
		sets_map_remove(&queue->by_path, job->path);
		free(job);
		job = NULL;
	}
	if (job)
		job->scout = false;
	while (scout && !failed && !TAILQ_EMPTY(&queue->parked))
		unpark(TAILQ_LAST(&queue->parked, jobs), 0);
	pthread_cond_signal(&news);
	pthread_cond_broadcast(&ended);
}

/* Without the lock. */
static int settle(const struct job *job, struct sets_call *call, unsigned flags)
{
	struct sets_store *store = sets_group_named(call, job->queue->name);
	struct sets_store_group *group = (struct sets_store_group *)store;
	bool failed =
		!group || (job->scout && sets_group_muster(group, call)) ||
		sets_group_settle(group, call, job->path, flags, &(struct sets_group_tally){0});

	sets_store_release(store);
	/* Trying again will not bring a copy back. */
	if (failed && (call->error == ENODATA || call->error == EBADMSG)) {
		struct sets_call noting = *call;

		failed = sets_note_write(
			&noting, SETS_NOTICES_DIR,
			&(struct sets_note){job->queue->name, job->path, call->cause}, false);
	}
	return failed ? -1 : 0;
}

static void run(void *arg)
{
	struct job *job = arg;

	pthread_mutex_lock(&lock);
	struct sets_call *lent = job->queue->call ? sets_call_keep(job->queue->call) : NULL;
	unsigned flags = job->flags;
	bool was_awaited = job->awaited;
	struct sets_call call = {.env = lent ? lent->env : NULL,
				 .cwd = lent ? lent->cwd : NULL,
				 .stop = &stopping,
				 .fresh_after = job->changed,
				 .urgency = SETS_PREFETCH};
	job->again = false;
	job->flags = 0;
	pthread_mutex_unlock(&lock);

	in_job = true;
	int result = settle(job, &call, flags);
	in_job = false;
	pthread_mutex_lock(&lock);
	if (result) {
		job->flags |= flags;
		job->changed = sets_wall();
	}
	end_job(job, result ? &call : NULL, was_awaited);
	pthread_mutex_unlock(&lock);
	free(lent);
}

/* Start what is due, and return when the next thing will be. */
static int64_t start_due(struct queue *queue)
{
	int64_t now = sets_now();
	struct job *job = queue->scouting ? NULL : TAILQ_FIRST(&queue->parked);
	int64_t next = job ? queue->scout_at : INT64_MAX;

	if (job && next <= now) {
		job->scout = queue->scouting = true;
		unpark(job, 0);
		next = INT64_MAX;
	}
	while (queue->running < WIDTH && (job = TAILQ_FIRST(&queue->waiting))) {
		if (job->due > now && !job->awaited)
			return MIN(next, job->due);
		if (sets_task_start(run, job))
			return now + FIRST_PAUSE;
		TAILQ_REMOVE(&queue->waiting, job, link);
		job->state = RUNNING;
		queue->running++;
	}
	return next;
}

static void dispatch(void *unused)
{
	(void)unused;
	pthread_mutex_lock(&lock);
	for (size_t jobs = 1; jobs && !stopping;) {
		int64_t next = sets_now() + LONGEST_PAUSE;
		struct queue *queue;

		jobs = 0;
		LIST_FOREACH (queue, &queues, link) {
			int64_t due = start_due(queue);

			next = MIN(next, due);
			jobs += queue->by_path.count;
		}
		if (jobs)
			pthread_cond_clockwait(
				&news, &lock, CLOCK_MONOTONIC,
				&(struct timespec){next / SETS_SECOND, next % SETS_SECOND});
	}
	dispatching = false;
	pthread_cond_broadcast(&ended);
	pthread_mutex_unlock(&lock);
}

static int note_change(struct queue *queue, struct sets_call *call, const char *path,
		       unsigned flags)
{
	struct job *job = sets_map_get(&queue->by_path, path);
	bool durable = flags & SETS_GROUP_JOURNAL;

	if ((!job || (durable && !job->durable)) &&
	    sets_note_write(call, SETS_PENDING_DIR, &(struct sets_note){queue->name, path, ""},
			    durable))
		return -1;
	if (!job && !(job = add_job(queue, path)))
		return sets_fail_errno(call, ENOMEM);
	job->durable |= durable;
	job->flags |= flags & SETS_GROUP_VERIFY;
	job->changed = sets_wall();
	job->again = true;
	if (job->state == PARKED)
		unpark(job, DELAY);
	wake();
	return 0;
}

/* From outside */

static int unsettled(struct sets_store_group *group, struct sets_call *call, const char *path,
		     unsigned flags)
{
	pthread_mutex_lock(&lock);
	struct queue *queue = find_queue(sets_group_name(group), true);
	if (queue && !in_job && (!queue->call || !(flags & SETS_GROUP_VERIFY)))
		lend(queue, ((struct sets_store *)group)->id, call);
	int result = queue ? note_change(queue, call, path, flags) : sets_fail_errno(call, ENOMEM);
	pthread_mutex_unlock(&lock);
	return result;
}

static void conflict(struct sets_store_group *group, const char *path, const char *kept)
{
	const char *slash = strrchr(path, '/');
	char *text = sets_format("this version of %s lost a conflict; merge or remove it",
				 slash ? slash + 1 : path);
	struct sets_call call = {0};

	if (text)
		sets_note_write(&call, SETS_NOTICES_DIR,
				&(struct sets_note){sets_group_name(group), kept, text}, true);
	free(text);
}

const struct sets_group_hooks sets_job_hooks = {unsettled, conflict};

static int resume(const struct sets_note *note, void *unused)
{
	struct queue *queue = find_queue(note->group, true);

	(void)unused;
	if (queue && !sets_map_get(&queue->by_path, note->path) && add_job(queue, note->path))
		wake();
	return 0;
}

void sets_jobs_start(void)
{
	pthread_mutex_lock(&lock);
	sets_notes_each(SETS_PENDING_DIR, resume, NULL);
	pthread_mutex_unlock(&lock);
}

static bool is_running(void)
{
	const struct queue *queue;

	LIST_FOREACH (queue, &queues, link)
		if (queue->running)
			return true;
	return dispatching;
}

void sets_jobs_stop(void)
{
	struct sets_call call = {.deadline = sets_now() + 5 * SETS_SECOND};

	pthread_mutex_lock(&lock);
	stopping = true;
	pthread_cond_signal(&news);
	while (is_running() && !sets_call_wait(&call, &ended, &lock))
		;
	pthread_mutex_unlock(&lock);
}

bool sets_jobs_busy(void)
{
	const struct queue *queue;
	bool busy = false;

	pthread_mutex_lock(&lock);
	LIST_FOREACH (queue, &queues, link) {
		/* These need another config file, or other credentials. */
		bool hopeless =
			queue->error == ENOENT || queue->error == EINVAL || queue->error == EACCES;

		busy |= queue->running > queue->scouting || (queue->by_path.count && !hopeless);
	}
	pthread_mutex_unlock(&lock);
	return busy;
}

void sets_jobs_offer(struct sets_store *group, struct sets_call *call)
{
	pthread_mutex_lock(&lock);
	struct queue *queue = find_queue(sets_group_name((struct sets_store_group *)group), false);
	if (queue && queue->by_path.count && (!queue->call || queue->error)) {
		lend(queue, group->id, call);
		wake();
	}
	pthread_mutex_unlock(&lock);
}

static void add_report(struct sets_buf *reports, const char *group, const char *path,
		       const char *text)
{
	sets_buf_printf(reports, SETS_ROOT "/group/%s%s%s%c%s%c", group, *path ? "/" : "", path, 0,
			text, 0);
}

static int show_notice(const struct sets_note *note, void *arg)
{
	struct sets_buf *text = arg;
	size_t start = text->length;

	sets_buf_printf(text, "notice: " SETS_ROOT "/group/%s/%s: %s", note->group, note->path,
			note->text);
	for (char *at = text->data + start; !text->failed && (at = strchr(at, '\n'));)
		*at = '?';
	sets_buf_puts(text, "\n");
	return 0;
}

void sets_jobs_status(struct sets_buf *text)
{
	const struct queue *queue;

	pthread_mutex_lock(&lock);
	LIST_FOREACH (queue, &queues, link) {
		const struct job *stuck = TAILQ_LAST(&queue->parked, jobs);
		const char *cause = stuck ? stuck->cause : NULL;

		if (queue->by_path.count)
			sets_buf_printf(text, "group %s: %zu pending%s%s\n", queue->name,
					queue->by_path.count, cause ? ": " : "",
					cause ? cause : "");
	}
	pthread_mutex_unlock(&lock);
	sets_notes_each(SETS_NOTICES_DIR, show_notice, text);
}

/* A store that has healed is noticed only when it is waited for. */
static void muster_groups(struct sets_call *call)
{
	pthread_mutex_lock(&lock);
	for (struct queue *queue = LIST_FIRST(&queues); queue; queue = LIST_NEXT(queue, link)) {
		if (!queue->by_path.count)
			continue;
		lend(queue, NULL, call);
		pthread_mutex_unlock(&lock);
		struct sets_store *group = sets_group_named(call, queue->name);
		if (group)
			sets_group_muster((struct sets_store_group *)group, call);
		sets_store_release(group);
		pthread_mutex_lock(&lock);
	}
	pthread_mutex_unlock(&lock);
}

static int run_all(struct sets_call *call, struct sets_buf *reports)
{
	struct queue *queue;
	struct job *job;
	int result = 0;

	pthread_mutex_lock(&lock);
	LIST_FOREACH (queue, &queues, link) {
		for (size_t cursor = 0; (job = sets_map_next(&queue->by_path, &cursor));) {
			await_job(job);
			job->changed = sets_wall();
			if (job->state == PARKED)
				unpark(job, 0);
		}
	}
	wake();
	while (awaited && !result)
		result = sets_call_wait(call, &ended, &lock);
	LIST_FOREACH (queue, &queues, link)
		for (size_t cursor = 0; (job = sets_map_next(&queue->by_path, &cursor));)
			if (job->cause)
				add_report(reports, queue->name, job->path, job->cause);
	pthread_mutex_unlock(&lock);
	return result;
}

struct listener {
	sets_report_fn *each;
	void *arg;
};

static int report(const struct listener *listener, const struct sets_buf *reports)
{
	for (size_t at = 0; at < reports->length;) {
		const char *name = reports->data + at, *text = name + strlen(name) + 1;

		if (listener->each(name, text, listener->arg))
			return -1;
		at += strlen(name) + strlen(text) + 2;
	}
	return 0;
}

static int report_notice(const struct sets_note *note, void *listener)
{
	struct sets_buf one = {0};

	add_report(&one, note->group, note->path, note->text);
	int result = report(listener, &one);
	if (!result && !one.failed)
		sets_note_remove(SETS_NOTICES_DIR, note->group, note->path);
	sets_buf_free(&one);
	return result;
}

int sets_jobs_finish(struct sets_call *call, sets_report_fn *each, void *arg)
{
	struct listener listener = {each, arg};
	struct sets_buf reports = {0};

	muster_groups(call);
	bool failed = run_all(call, &reports) ||
		      (reports.failed && sets_fail_errno(call, ENOMEM)) ||
		      report(&listener, &reports) ||
		      sets_notes_each(SETS_NOTICES_DIR, report_notice, &listener);
	sets_buf_free(&reports);
	return failed ? -1 : 0;
}
