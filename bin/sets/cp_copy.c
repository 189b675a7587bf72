/* sets cp: copying files, links and trees, many at once. */
#include "config.h"

#include "sets/cp.h"

#include "base/map.h"
#include "base/task.h"
#include "name/cue.h"
#include "set/pour.h"
#include "sets/commands.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>

#define REMOTE_WORKERS 64
#define WORKERS_MAX 256
/* With more jobs waiting than this, whoever finds another does it. */
#define WAITING_MAX 256

/* A path below the destination, which one file or any number of directories may have. */
struct place {
	enum {
		PLACE_FILE,
		PLACE_MAKING,
		PLACE_FOUND, /* a directory that was there */
		PLACE_MADE,
		PLACE_FAILED
	} state;
	struct place *parent;
	uint64_t source;	      /* the hash of a file's name */
	uint64_t dev, ino;	      /* of the directory that is copied to it */
	struct sets_attributes final; /* for a directory, once nothing more is written in it */
	SLIST_ENTRY(place) unfinished;
	char path[];
};

struct job {
	STAILQ_ENTRY(job) next;
	const struct sets_cp *cp;
	struct sets_member *member;
	struct sets_call call;
	bool shallow, counted; /* the latter, as a file in the progress line */
	unsigned depth;	       /* below its operand */
	char path[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t work = PTHREAD_COND_INITIALIZER, changed = PTHREAD_COND_INITIALIZER;
static STAILQ_HEAD(, job) queue = STAILQ_HEAD_INITIALIZER(queue);
static size_t waiting, unfinished_jobs;
static pthread_t workers[WORKERS_MAX];
static unsigned worker_count, processors;
static bool finished;
static atomic_bool failed;
static _Thread_local unsigned own_failures;
static struct sets_map places;
static SLIST_HEAD(, place) unfinished = SLIST_HEAD_INITIALIZER(unfinished);
static mode_t mask;

static void *must(void *allocated)
{
	if (!allocated)
		sets_tool_die("memory exhausted");
	return allocated;
}

/* The name of a path below base, which the caller frees. */
static char *name_below(const char *base, const char *path)
{
	char name[SETS_NAME_MAX];

	if (*path && sets_name_join(base, path, name, sizeof(name)) < 0)
		sets_tool_die("%s/%s: %s", base, path, strerror(ENAMETOOLONG));
	return must(strdup(*path ? name : base));
}

static void note_failure(void)
{
	failed = true;
	own_failures++;
}

static void fail_at(const struct sets_cp *cp, const char *path, const char *cause)
{
	char *shown = name_below(cp->shown, path);

	sets_tool_warn("%s: %s", shown, cause);
	free(shown);
	note_failure();
}

static void fail_source(const struct job *job, const char *cause)
{
	sets_tool_warn("%s: %s", sets_name(job->member), cause);
	note_failure();
}

static void fail_shared(const struct job *job, const char *path)
{
	char *shown = name_below(job->cp->shown, path);

	sets_tool_warn("%s: not copied: %s is also the destination of another member",
		       sets_name(job->member), shown);
	free(shown);
	note_failure();
}

/* The place of the first `length` bytes of path. Sets *added if it is new, and so in `state`. */
static struct place *claim(const char *path, size_t length, struct place wanted, bool *added)
{
	struct place *fresh = must(calloc(1, sizeof(*fresh) + length + 1));

	*fresh = wanted;
	memcpy(fresh->path, path, length);
	pthread_mutex_lock(&lock);
	struct place *place = sets_map_get(&places, fresh->path);
	*added = !place;
	if (!place && sets_map_put(&places, fresh->path, fresh))
		must(NULL);
	while (place && place->state == PLACE_MAKING)
		pthread_cond_wait(&changed, &lock);
	pthread_mutex_unlock(&lock);
	if (!place)
		return fresh;
	free(fresh);
	return place;
}

static size_t parent_length(const char *path, size_t length)
{
	const char *slash = memrchr(path, '/', length);
	return slash ? slash - path : 0;
}

static int create_directory(struct job *job, const char *path, uint32_t mode)
{
	struct sets_store *store = job->cp->store;
	struct sets_call *call = &job->call, refusal;
	char *name = name_below(job->cp->root, path);
	int state = PLACE_MADE;
	struct sets_stat st;

	if (sets_store_mkdir(store, call, name, mode)) {
		refusal = *call;
		bool found =
			!sets_store_stat(store, call, name,
					 SETS_STAT_FOLLOW | SETS_STAT_TYPE | SETS_STAT_DIR, &st) &&
			S_ISDIR(st.mode);
		state = found ? PLACE_FOUND : PLACE_FAILED;
		if (!found)
			fail_at(job->cp, path, refusal.cause);
	}
	free(name);
	return state;
}

/* See that a start of the job's path is a directory, as are those above it. NULL if it is not. */
static struct place *directory_at(struct job *job, size_t length, uint32_t mode)
{
	struct place *parent =
		length ? directory_at(job, parent_length(job->path, length), 0777 & ~mask) : NULL;
	bool added;

	if (length && !parent)
		return NULL;
	struct place *place = claim(
		job->path, length, (struct place){.state = PLACE_MAKING, .parent = parent}, &added);
	int state = added ? create_directory(job, place->path, mode) : (int)place->state;
	if (added) {
		pthread_mutex_lock(&lock);
		place->state = state;
		pthread_cond_broadcast(&changed);
		pthread_mutex_unlock(&lock);
	}
	if (state == PLACE_FILE)
		fail_shared(job, place->path);
	/* That has been reported, but what was to go there has failed too. */
	own_failures += state == PLACE_FAILED;
	return state == PLACE_FOUND || state == PLACE_MADE ? place : NULL;
}

/* Take the job's path for a file. *fresh says that nothing can be there yet. */
static bool claim_file(struct job *job, bool *fresh)
{
	const char *name = sets_name(job->member);
	size_t length = strlen(job->path);
	struct place wanted = {.state = PLACE_FILE, .source = sets_hash(name, strlen(name))};
	bool added;

	if (length &&
	    !(wanted.parent = directory_at(job, parent_length(job->path, length), 0777 & ~mask)))
		return false;
	*fresh = length && wanted.parent->state == PLACE_MADE && !sets_tool.queue;
	const struct place *place = claim(job->path, length, wanted, &added);
	if (!added && place->source != wanted.source)
		fail_shared(job, job->path);
	return added;
}

static void announce(const struct job *job)
{
	if (!job->cp->verbose)
		return;
	char *shown = name_below(job->cp->shown, job->path);
	sets_tool_hush();
	flockfile(stdout);
	sets_command_put(sets_name(job->member), stdout);
	fputs(" -> ", stdout);
	sets_command_put(shown, stdout);
	putchar('\n');
	if (sets_tool.queue)
		fflush(stdout);
	funlockfile(stdout);
	free(shown);
}

/* A member as the content of a commit. */
struct content {
	struct sets_file file;
	struct sets_member *member;
	const char *_Atomic cause; /* if reading has failed */
	struct sets_call failure;
};

static ssize_t read_content(struct sets_file *file, struct sets_call *call, void *bytes,
			    size_t length, int64_t offset)
{
	struct content *content = (struct content *)file;
	int64_t size = file->stat.size;
	size_t wanted =
		size == SETS_NO_SIZE ? length : (size_t)MIN((int64_t)length, MAX(0, size - offset));
	ssize_t got = sets_pread(content->member, bytes, wanted, offset);

	if (got >= 0 && (size == SETS_NO_SIZE || (size_t)got == wanted))
		return got;
	content->cause =
		got < 0 ? sets_cause(content->member) : "it shrank while it was being copied";
	return sets_fail(call, EIO, "%s", content->cause);
}

static int pour_content(struct sets_file *file, struct sets_call *call, struct sets_basin *basin)
{
	struct content *content = (struct content *)file;

	if (!sets_member_pour(content->member, call, basin->fd))
		return 0;
	content->failure = *call;
	if (call->error != ENOTSUP && call->error != ENOSPC && call->error != EDQUOT &&
	    call->error != EFBIG)
		content->cause = content->failure.cause;
	return -1;
}

/* Open the member, and learn how much to copy: of a local file that grows, what is there now. */
static const struct sets_info *open_content(struct content *content)
{
	struct sets_member *member = content->member;
	char first;
	ssize_t got = sets_pread(member, &first, 1, 0);
	const struct sets_info *info = got < 0 ? NULL : sets_info(member, true);

	sets_stat_init(&content->file.stat, S_IFREG);
	/* Files in /proc and /sys, which take no blocks, misstate their size. */
	content->file.stat.size = !info || !got ? 0 : info->blocks ? info->size : SETS_NO_SIZE;
	return info;
}

static bool is_same_file(const struct job *job, const char *name, const struct sets_info *info)
{
	struct stat there;

	if (!(sets_traits(job->member) & SETS_IS_LOCAL))
		return !strcmp(name, sets_name(job->member));
	return !stat(name, &there) && there.st_dev == info->dev && there.st_ino == info->ino;
}

/* As with cp, a file that exists keeps its permissions. Asking may cost a round trip. */
static uint32_t mode_for(struct job *job, const char *name, uint32_t mode, bool fresh)
{
	struct sets_stat st;

	if (job->cp->preserve)
		return S_IFREG | (mode & 0777);
	mode &= 0777 & ~mask;
	if (mode == 0644 || (!fresh && !sets_store_stat(job->cp->store, &job->call, name,
							SETS_STAT_FOLLOW | SETS_STAT_TYPE, &st)))
		return 0;
	return S_IFREG | mode;
}

static void copy_file(struct job *job, const char *name, bool fresh)
{
	static const struct sets_file_ops ops = {.read = read_content, .pour = pour_content};
	const struct sets_cp *cp = job->cp;
	struct content content = {.file.ops = &ops, .member = job->member};
	struct sets_stat st;

	if (cp->no_clobber && !fresh &&
	    !sets_store_stat(cp->store, &job->call, name, SETS_STAT_TYPE, &st))
		return;
	const struct sets_info *info = open_content(&content);
	if (!info || (!fresh && is_same_file(job, name, info))) {
		fail_source(job, info ? "it is its own destination" : sets_cause(job->member));
		return;
	}

	struct sets_change change = sets_change_of(&content.file);
	change.exclusive = cp->no_clobber;
	change.mode = mode_for(job, name, info->mode, fresh);
	change.mtime = cp->preserve ? info->mtime : SETS_NO_TIME;
	if (!sets_store_commit(cp->store, &job->call, name, &change, &st))
		announce(job);
	else if (content.cause)
		fail_source(job, content.cause);
	else if (!cp->no_clobber || job->call.error != EEXIST)
		fail_at(cp, job->path, job->call.cause);
}

static void copy_link(struct job *job, const char *name)
{
	struct sets_store *store = job->cp->store;
	struct sets_call *call = &job->call;
	const char *target = sets_link_target(job->member);
	struct stat from, to;

	if (!target) {
		fail_source(job, sets_cause(job->member));
		return;
	}
	/* Replacing a file with a link to it would lose the file. */
	if (!lstat(name, &to) && !stat(sets_name(job->member), &from) && from.st_dev == to.st_dev &&
	    from.st_ino == to.st_ino) {
		fail_source(job, "it is its own destination");
		return;
	}
	int result = sets_store_symlink(store, call, target, name);
	if (result && call->error == EEXIST) {
		if (job->cp->no_clobber)
			return;
		result = sets_store_remove(store, call, name, false) ||
			 sets_store_symlink(store, call, target, name);
	}
	if (result)
		fail_at(job->cp, job->path, call->cause);
	else
		announce(job);
}

static void submit(const struct sets_cp *cp, struct sets_member *member, const char *path,
		   bool shallow, unsigned depth);

static int take_entry(struct sets_member *entry, void *arg)
{
	const struct job *job = arg;

	if (S_ISDIR(sets_type(entry, job->cp->dereference_all)) || sets_tool_selects(entry)) {
		char *path = must(sets_path_join(job->path, sets_base_name(entry)));
		submit(job->cp, must(sets_keep(entry)), path, false, job->depth + 1);
		free(path);
	}
	return 0;
}

/* Whether the destination is the directory, or lies below it. */
static bool holds_destination(const struct job *job)
{
	bool local = sets_traits(job->member) & SETS_IS_LOCAL;
	char *source =
		local ? realpath(sets_name(job->member), NULL) : strdup(sets_name(job->member));
	char *root = local ? realpath(job->cp->root, NULL) : strdup(job->cp->shown);
	size_t length = source ? strlen(source) : 0;

	while (length && source[length - 1] == '/')
		length--;
	bool holds = source && root && !strncmp(source, root, length) && strchr("/", root[length]);
	free(source);
	free(root);
	return holds;
}

/* Note what a directory is copied from, and is to end as. False if it is its own ancestor. */
static bool note_directory(const struct job *job, struct place *place, const struct sets_info *info)
{
	bool loops = false;

	pthread_mutex_lock(&lock);
	const struct place *above = place->parent;
	for (unsigned i = 0; i < job->depth && info->ino; i++, above = above->parent)
		loops |= above->ino == info->ino && above->dev == info->dev;
	place->dev = info->dev;
	place->ino = info->ino;
	bool locked = place->state == PLACE_MADE && (info->mode & S_IRWXU) != S_IRWXU;
	/* With a queue, whoever copies a file into it first makes it, and knows no better mode. */
	locked |= job->cp->flat && place->state == PLACE_FOUND && *job->path &&
		  (~info->mode & 0777 & ~mask);
	if (!place->final.mode && (job->cp->preserve || locked)) {
		place->final = (struct sets_attributes){
			.mode = S_IFDIR | (info->mode & 0777 & ~(job->cp->preserve ? 0 : mask)),
			.uid = SETS_NO_OWNER,
			.gid = SETS_NO_OWNER,
			.mtime = job->cp->preserve ? info->mtime : SETS_NO_TIME};
		SLIST_INSERT_HEAD(&unfinished, place, unfinished);
	}
	pthread_mutex_unlock(&lock);
	return !loops;
}

static void copy_directory(struct job *job)
{
	static const struct sets_info unasked = {.mode = S_IFDIR | 0777};
	bool local = sets_traits(job->member) & SETS_IS_LOCAL;

	if (!job->cp->recursive && !job->shallow) {
		fail_source(job, "a directory, which needs -r");
		return;
	}
	const struct sets_info *info =
		local || job->cp->preserve ? sets_info(job->member, true) : &unasked;
	if (!info) {
		fail_source(job, sets_cause(job->member));
		return;
	}
	struct place *place =
		directory_at(job, strlen(job->path), (info->mode & 0777 & ~mask) | S_IRWXU);
	if (!place)
		return;
	if ((!job->depth || job->cp->dereference_all) && holds_destination(job))
		fail_source(job, "cannot copy a directory into itself");
	else if (!note_directory(job, place, info))
		fail_source(job, "a link leads back to this directory");
	else if (!job->shallow && sets_list(job->member, take_entry, job))
		fail_source(job, sets_cause(job->member));
}

static void run(struct job *job)
{
	const struct sets_cp *cp = job->cp;
	bool follow = job->depth ? cp->dereference_all : cp->dereference, fresh;
	uint32_t type = sets_errno(job->member) ? 0 : sets_type(job->member, follow);
	unsigned before = own_failures;

	if (!type) {
		fail_source(job, sets_cause(job->member));
	} else if (sets_path_has_cue(job->path)) {
		/* A name that comes from data must not choose a layer or a setting. */
		fail_source(job, "not copied: its name would be a cue at the destination");
	} else if (S_ISDIR(type)) {
		copy_directory(job);
	} else if (!S_ISREG(type) && !S_ISLNK(type)) {
		fail_source(job, "not a regular file");
	} else if (claim_file(job, &fresh) && sets_tool_owns(job->member)) {
		char *name = name_below(cp->root, job->path);
		if (S_ISLNK(type))
			copy_link(job, name);
		else
			copy_file(job, name, fresh);
		free(name);
	}
	sets_set_outcome(job->member,
			 own_failures > before ? SETS_OUTCOME_FAILED : SETS_OUTCOME_DONE);
	sets_release(job->member);
	sets_tool.done += job->counted;
	free(job);
}

static void *serve(void *unused)
{
	pthread_mutex_lock(&lock);
	while (!finished) {
		struct job *job = STAILQ_FIRST(&queue);
		if (!job) {
			pthread_cond_wait(&work, &lock);
			continue;
		}
		STAILQ_REMOVE_HEAD(&queue, next);
		waiting--;
		pthread_mutex_unlock(&lock);
		run(job);
		pthread_mutex_lock(&lock);
		if (!--unfinished_jobs)
			pthread_cond_broadcast(&changed);
	}
	pthread_mutex_unlock(&lock);
	return unused;
}

static void submit(const struct sets_cp *cp, struct sets_member *member, const char *path,
		   bool shallow, unsigned depth)
{
	bool local = sets_traits(member) & SETS_IS_LOCAL && !cp->through_daemon;
	unsigned wanted = sets_tool.jobs ? sets_tool.jobs : local ? 2 * processors : REMOTE_WORKERS;
	size_t size = strlen(path) + 1;
	struct job *job = must(malloc(sizeof(*job) + size));

	*job = (struct job){
		.cp = cp, .member = member, .call = cp->call, .shallow = shallow, .depth = depth};
	memcpy(job->path, path, size);
	job->counted = sets_errno(member) || !S_ISDIR(sets_type(member, false));
	sets_tool.found += job->counted;

	pthread_mutex_lock(&lock);
	if (worker_count < wanted && worker_count < WORKERS_MAX &&
	    worker_count <= unfinished_jobs &&
	    !sets_thread_start(&workers[worker_count], serve, NULL))
		worker_count++;
	bool queued = worker_count && waiting < WAITING_MAX;
	if (queued) {
		STAILQ_INSERT_TAIL(&queue, job, next);
		waiting++;
		unfinished_jobs++;
		pthread_cond_signal(&work);
	}
	pthread_mutex_unlock(&lock);
	if (!queued)
		run(job);
}

void sets_cp_add(const struct sets_cp *cp, struct sets_member *member, const char *path,
		 bool shallow)
{
	if (!processors) {
		processors = sets_processors();
		umask(mask = umask(0));
	}
	submit(cp, member, path, shallow, 0);
}

bool sets_cp_finish(const struct sets_cp *cp)
{
	struct sets_call call = cp->call;
	const struct place *place;

	pthread_mutex_lock(&lock);
	while (unfinished_jobs)
		pthread_cond_wait(&changed, &lock);
	finished = true;
	pthread_cond_broadcast(&work);
	pthread_mutex_unlock(&lock);
	for (unsigned i = 0; i < worker_count; i++)
		pthread_join(workers[i], NULL);

	SLIST_FOREACH (place, &unfinished, unfinished) {
		char *name = name_below(cp->root, place->path);
		if (sets_store_set_attributes(cp->store, &call, name, &place->final))
			fail_at(cp, place->path, call.cause);
		free(name);
	}
	sets_map_free(&places, free);
	return !failed;
}
