/*
 * Prefetch for programs that know nothing of it. For each process we keep the remote names that it
 * has listed or been given, in the order in which a walk would reach them. Once it has asked for
 * the same thing of two of them, we ask for that of their neighbours, further out with each hit.
 */
#include "config.h"

#include "daemon/guest/guest.h"

#include "base/map.h"
#include "base/task.h"
#include "expand/visit.h"

#include <dirent.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <unistd.h>

#define REACH_STEP 48
#define REACH_MAX 1024
#define SCAN_MAX 4096
#define BYTES_AHEAD (64 << 20)
#define WHOLE_MAX (4 << 20) /* of a bigger file, only the start is fetched */
#define USUAL_SIZE (64 << 10)
#define JOBS_MAX 192 /* of each want */
#define ITEMS_MAX (1 << 19)
#define NAMESAKES_MAX 3 /* more of one name in a path is likely a loop: not listed ahead */
#define QUIET_MAX (60 * SETS_SECOND)

struct item {
	TAILQ_ENTRY(item) link;
	int64_t size;
	unsigned char needs; /* a bit for each want that applies to it */
	unsigned char asked; /* the same, for those that somebody has asked for */
	unsigned char hit;   /* the same, for those that the program has */
	bool expanded;
	char name[];
};

struct walker {
	LIST_ENTRY(walker) link;
	pid_t pid;
	struct sets_call *call;
	atomic_bool stop;
	atomic_bool looped; /* it has met the depth limit */
	int64_t used;
	TAILQ_HEAD(items, item) items;
	struct sets_map by_name;
	struct item *last; /* that the program asked about */
	unsigned hits[SETS_WANTS], jobs[SETS_WANTS];
};

struct job {
	struct walker *walker;
	struct item *item;
	enum sets_want want;
	struct sets_call call;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, walker) walkers;

static void work(void *arg);

static struct walker *find_walker(const struct sets_request *request, bool create)
{
	struct walker *walker;

	LIST_FOREACH (walker, &walkers, link) {
		if (walker->by_name.count > ITEMS_MAX)
			walker->stop = true;
		if (walker->pid == request->pid && !walker->stop)
			break;
	}
	if (!walker && create && (walker = calloc(1, sizeof(*walker)))) {
		if (!(walker->call = sets_call_keep(&request->call))) {
			free(walker);
			return NULL;
		}
		walker->pid = request->pid;
		walker->call->stop = &walker->stop;
		TAILQ_INIT(&walker->items);
		LIST_INSERT_HEAD(&walkers, walker, link);
	}
	if (walker) {
		walker->used = sets_now();
		walker->call->fresh_after = request->call.fresh_after;
	}
	return walker;
}

/* The item of dir/name: the one there is, or a new one after `before` or else at the end. */
static struct item *add_item(struct walker *walker, struct item *before, const char *dir,
			     const char *name, unsigned needs)
{
	struct item *item = calloc(1, sizeof(*item) + strlen(dir) + strlen(name) + 2);

	if (!item)
		return before;
	char *end = stpcpy(item->name, dir);
	stpcpy(*dir && *name && end[-1] != '/' ? stpcpy(end, "/") : end, name);
	struct item *known = sets_map_get(&walker->by_name, item->name);
	if (known || sets_map_put(&walker->by_name, item->name, item)) {
		free(item);
		return known ? known : before;
	}
	item->needs = (unsigned char)needs;
	item->size = SETS_NO_SIZE;
	if (before)
		TAILQ_INSERT_AFTER(&walker->items, before, item, link);
	else
		TAILQ_INSERT_TAIL(&walker->items, item, link);
	return item;
}

static void add_children(struct walker *walker, struct item *dir,
			 const struct sets_listing *listing)
{
	struct item *item = dir;

	for (size_t i = 0; !dir->expanded && i < listing->count; i++) {
		const struct sets_listed *entry = &listing->entries[i];
		bool is_dir = entry->type == DT_DIR;
		enum sets_want stat = is_dir ? SETS_WANT_DIRECTORY_STAT : SETS_WANT_FILE_STAT;

		if (!is_dir && entry->type != DT_REG)
			continue;
		item = add_item(walker, item, dir->name, entry->name,
				1U << (is_dir ? SETS_WANT_LISTING : SETS_WANT_CONTENT) |
					(unsigned)entry->partial << stat);
		item->size = entry->size;
	}
	dir->expanded = true;
}

static void start_job(struct walker *walker, struct item *item, enum sets_want want)
{
	struct job *job = malloc(sizeof(*job));

	if (!job)
		return;
	*job = (struct job){walker, item, want, *walker->call};
	job->call.urgency = want == SETS_WANT_LISTING ? SETS_LISTING : SETS_PREFETCH;
	if (sets_task_start(work, job)) {
		free(job);
		return;
	}
	item->asked |= 1U << want;
	walker->jobs[want]++;
}

static void reach_out(struct walker *walker, bool forward)
{
	unsigned reach[SETS_WANTS], wanted = 0;
	int64_t bytes = 0;
	struct item *item = walker->last;

	for (unsigned want = 0; want < SETS_WANTS; want++) {
		reach[want] = MIN(REACH_STEP * (MAX(walker->hits[want], 1) - 1), REACH_MAX);
		wanted |= reach[want] ? 1U << want : 0;
	}
	/* Fetching a file tells its size too. */
	if (reach[SETS_WANT_CONTENT])
		wanted &= ~(1U << SETS_WANT_FILE_STAT);
	for (unsigned steps = 0; item && wanted && steps < SCAN_MAX; steps++) {
		for (unsigned want = 0; want < SETS_WANTS; want++) {
			if (!(wanted & item->needs & 1U << want))
				continue;
			if (want == SETS_WANT_CONTENT)
				bytes += item->size < 0 ? USUAL_SIZE : MIN(item->size, WHOLE_MAX);
			if (!(item->asked & 1U << want) && walker->jobs[want] < JOBS_MAX)
				start_job(walker, item, want);
			if (!--reach[want] || walker->jobs[want] == JOBS_MAX ||
			    (want == SETS_WANT_CONTENT && bytes >= BYTES_AHEAD))
				wanted &= ~(1U << want);
		}
		item = forward ? TAILQ_NEXT(item, link) : TAILQ_PREV(item, items, link);
	}
}

/* Backward too, for a walker that keeps a stack or sorts otherwise. */
static void pump(struct walker *walker)
{
	if (walker->stop)
		return;
	reach_out(walker, true);
	reach_out(walker, false);
}

static int64_t fetch_content(struct sets_call *call, const char *name)
{
	struct sets_file *file;

	if (sets_store_open(sets_daemon_view(), call, name, SETS_OPEN_SEQUENTIAL, &file))
		return 0;
	int64_t size = file->stat.size;
	if (size != SETS_NO_SIZE && size <= WHOLE_MAX && file->ops->descriptor) {
		int fd = sets_file_descriptor(file, call, true);

		if (fd >= 0)
			close(fd);
	}
	sets_file_close(file);
	return size;
}

/* As in a walk of our own, once the limit is met a repeated name is taken for a loop. */
static bool is_too_deep(const struct walker *walker, const struct sets_place *dir, bool guessing)
{
	struct sets_span rest = {dir->path, strlen(dir->path)}, component;
	const char *slash = strrchr(dir->path, '/');
	unsigned depth = 0, namesakes = 0;

	for (; sets_path_next(&rest, &component); depth++)
		namesakes += slash && sets_span_is(component, slash + 1);
	return depth > SETS_DEPTH_MAX || (walker && walker->looped && namesakes > 1) ||
	       (guessing && namesakes > NAMESAKES_MAX);
}

int sets_ahead_check_depth(struct sets_request *request, const struct sets_aim *aim)
{
	if (!aim->place.store->remote)
		return 0;
	pthread_mutex_lock(&lock);
	struct walker *walker = find_walker(request, false);
	bool refused = is_too_deep(walker, &aim->place, false);
	if (walker && refused)
		walker->looped = true;
	pthread_mutex_unlock(&lock);
	return refused ? sets_visit_too_deep(&request->call) : 0;
}

/* A failure is left for the program's own request to find. */
static void work(void *arg)
{
	struct job *job = arg;
	struct item *item = job->item;
	struct sets_listing listing = {0};
	struct sets_place dir;
	struct sets_stat st = {.size = SETS_NO_SIZE};

	if (job->want == SETS_WANT_CONTENT) {
		st.size = fetch_content(&job->call, item->name);
	} else if (job->want != SETS_WANT_LISTING) {
		sets_store_stat(sets_daemon_view(), &job->call, item->name,
				job->want == SETS_WANT_FILE_STAT ? SETS_STAT_EXACT : SETS_STAT_DIR,
				&st);
	} else if (!sets_space_find(sets_daemon_space(), &job->call, item->name, false, &dir)) {
		if (!is_too_deep(job->walker, &dir, true))
			sets_listing_get(&job->call, &dir, &listing);
		sets_place_free(&dir);
	}
	pthread_mutex_lock(&lock);
	if (listing.count)
		add_children(job->walker, item, &listing);
	if (st.size != SETS_NO_SIZE)
		item->size = st.size;
	job->walker->jobs[job->want]--;
	pump(job->walker);
	pthread_mutex_unlock(&lock);
	sets_listing_free(&listing);
	free(job);
}

void sets_ahead_notice(struct sets_request *request, const struct sets_aim *aim,
		       enum sets_want want)
{
	if (!aim->place.store->remote)
		return;
	pthread_mutex_lock(&lock);
	struct walker *walker = find_walker(request, false);
	struct item *item = walker ? sets_map_get(&walker->by_name, aim->place.name) : NULL;
	if (walker && !item)
		item = sets_map_get(&walker->by_name, aim->name);
	if (item && want == SETS_WANT_FILE_STAT && (item->needs & 1U << SETS_WANT_LISTING))
		want = SETS_WANT_DIRECTORY_STAT;
	if (item && (item->needs & ~item->hit & 1U << want)) {
		item->hit |= 1U << want;
		item->asked |= 1U << want;
		walker->hits[want]++;
		walker->last = item;
		pump(walker);
	}
	pthread_mutex_unlock(&lock);
}

void sets_ahead_listed(struct sets_request *request, const struct sets_aim *aim,
		       const struct sets_listing *listing)
{
	if (!aim->place.store->remote)
		return;
	pthread_mutex_lock(&lock);
	struct walker *walker = find_walker(request, true);
	struct item *dir = walker ? add_item(walker, NULL, aim->place.name, "", 0) : NULL;
	if (dir) {
		/* The top of a walk counts, so that the first directory below it is the second. */
		walker->hits[SETS_WANT_LISTING] = MAX(walker->hits[SETS_WANT_LISTING], 1);
		walker->last = dir;
		add_children(walker, dir, listing);
		pump(walker);
	}
	pthread_mutex_unlock(&lock);
}

int sets_guest_expect(struct sets_request *request, struct sets_aim *aim)
{
	enum sets_want want = sets_msg_get(&request->in) ? SETS_WANT_CONTENT : SETS_WANT_FILE_STAT;
	const char *path = request->payload, *end = path + request->in.payload;

	if (!request->in.payload || end[-1])
		return sets_fail_errno(&request->call, EPROTO);
	if (sets_aim_find(request, aim, false))
		return -1;
	if (!aim->place.store->remote)
		return 0;
	aim->name[aim->base_length] = '\0';

	pthread_mutex_lock(&lock);
	struct walker *walker = find_walker(request, true);
	struct item *item = NULL;
	for (; walker && path < end; path += strlen(path) + 1) {
		bool first = !item;

		item = add_item(walker, item, aim->name, path,
				1U << SETS_WANT_CONTENT | 1U << SETS_WANT_FILE_STAT);
		if (first)
			walker->last = item;
	}
	if (walker) {
		walker->hits[want] += JOBS_MAX / REACH_STEP + 1;
		pump(walker);
	}
	pthread_mutex_unlock(&lock);
	return 0;
}

static bool is_working(const struct walker *walker)
{
	for (unsigned want = 0; want < SETS_WANTS; want++)
		if (walker->jobs[want])
			return true;
	return false;
}

void sets_ahead_sweep(bool all)
{
	for (bool again = true; again;) {
		pthread_mutex_lock(&lock);
		for (struct walker *walker = LIST_FIRST(&walkers), *next; walker; walker = next) {
			next = LIST_NEXT(walker, link);
			if (all || sets_now() - walker->used > QUIET_MAX ||
			    (walker->pid > 0 && kill(walker->pid, 0)))
				walker->stop = true;
			if (!walker->stop || is_working(walker))
				continue;
			LIST_REMOVE(walker, link);
			sets_map_free(&walker->by_name, free);
			free(walker->call);
			free(walker);
		}
		again = all && !LIST_EMPTY(&walkers);
		pthread_mutex_unlock(&lock);
		if (again)
			usleep(1000);
	}
}
