/* From operands and set options to a set. */
#include "config.h"

#include "common/parts.h"

#include "base/call.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static struct sets_request asked;
static struct sets_set **within, *without;
static atomic_bool troubled;

static bool is_bounded(struct sets_bounds bounds)
{
	return bounds.above != INT64_MIN || bounds.below != INT64_MAX;
}

/* A member that cannot be judged is kept, so that nothing goes missing unseen. */
static bool fits(const struct sets_member *member, struct sets_bounds bounds, int64_t value,
		 int64_t unknown, const char *what)
{
	if (!is_bounded(bounds))
		return true;
	if (value == unknown)
		sets_tool_warn("%s: kept, since its %s is not known", sets_name(member), what);
	return value == unknown || (value > bounds.above && value < bounds.below);
}

static const struct sets_info *details(struct sets_member *member)
{
	return sets_info(member, !sets_given.lists);
}

bool sets_tool_selects(struct sets_member *member)
{
	for (size_t i = 0; i < sets_given.within.count; i++)
		if (sets_contains(within[i], sets_name(member), true) != SETS_YES)
			return false;
	if (without && sets_contains(without, sets_name(member), true) == SETS_YES)
		return false;
	if (!is_bounded(sets_given.time) && !is_bounded(sets_given.size))
		return true;

	const struct sets_info *info = details(member);
	return !info || (fits(member, sets_given.size, info->size, SETS_UNKNOWN_SIZE, "size") &&
			 fits(member, sets_given.time, info->mtime, SETS_UNKNOWN_TIME, "time"));
}

bool sets_tool_owns(const struct sets_member *member)
{
	return !sets_tool.shards || sets_shard_of(member, sets_tool.shards) == sets_tool.shard;
}

int64_t sets_tool_rank(struct sets_member *member)
{
	if (!sets_given.preference)
		return 0;

	const struct sets_info *info = details(member);
	if (info && sets_given.preference == SETS_PREFER_NEWEST)
		return info->mtime;
	if (!info || info->size < 0)
		return INT64_MIN;
	return sets_given.preference == SETS_PREFER_LARGEST ? info->size : -info->size;
}

static int64_t rank(struct sets_member *member, void *arg)
{
	(void)arg;
	return sets_tool_rank(member);
}

static bool filter(struct sets_member *member, void *arg)
{
	(void)arg;
	if (asked.filter && !asked.filter(member, asked.arg))
		return false;
	if (!sets_tool.selects)
		return true;
	/* A link that leads nowhere is still one for sls to list. */
	uint32_t type = sets_type(member, !sets_given.lists);
	return (S_ISDIR(type) && (sets_given.lists || (asked.flags & SETS_RECURSE))) ||
	       sets_tool_selects(member);
}

static void warn_stale(const char *name, void *arg)
{
	(void)arg;
	sets_tool_warn(
		"%s: the server does not answer, so this is the cached copy, which may be stale",
		name);
}

static struct sets_options *new_options(unsigned flags)
{
	struct sets_options *options = sets_options_new();

	if (!options)
		sets_tool_die("memory exhausted");
	sets_options_flags(options, flags | (sets_given.allow_exec ? SETS_ALLOW_EXEC : 0));
	sets_options_concurrency(options, sets_tool.jobs);
	sets_options_tickets(options, (unsigned)sets_given.tickets);
	sets_options_on_stale(options, warn_stale, NULL);
	if (sets_tool.deadline) {
		int64_t left = sets_tool.deadline - sets_now();

		sets_options_max_time(options, left > 0 ? left : 1);
	}
	return options;
}

static struct sets_set *open_list(const char *const *specs, size_t count,
				  struct sets_options *options)
{
	struct sets_error error;
	struct sets_set *set = sets_open_list(specs, count, options, &error);

	sets_options_free(options);
	if (!set)
		sets_tool_die("%s", error.message);
	return set;
}

/* The set of --within or --without, known in full. What is not there needs no leaving out. */
static struct sets_set *open_other(const char *const *specs, size_t count, bool must_exist)
{
	unsigned walk = asked.flags & (SETS_RECURSE | SETS_FOLLOW | SETS_DEVICES);
	struct sets_set *set =
		open_list(specs, count,
			  new_options(walk | SETS_TYPES_ONLY | (must_exist ? SETS_MUST_MATCH : 0)));

	for (struct sets_member *member; (member = sets_digest(set)); sets_release(member)) {
		if (sets_errno(member) && (must_exist || sets_errno(member) != ENOENT)) {
			sets_tool_report(member);
			troubled = true;
		}
	}
	return set;
}

static void open_others(void)
{
	if (sets_given.within.count && !(within = calloc(sets_given.within.count, sizeof(void *))))
		sets_tool_die("memory exhausted");
	for (size_t i = 0; i < sets_given.within.count; i++)
		within[i] = open_other(&sets_given.within.at[i], 1, true);
	if (sets_given.without.count)
		without = open_other(sets_given.without.at, sets_given.without.count, false);
}

/* What is still in this machine's memory would die with it, and no other worker would redo it. */
static int sync_output(void *arg)
{
	(void)arg;
	return fdatasync(STDOUT_FILENO) && errno != EINVAL ? errno : 0;
}

/* Of a time, only whether it was given: --newer 1h is another on every worker. */
static char *describe_job(void)
{
	return sets_format("%s %d%d %" PRId64 " %" PRId64 " %zu %zu %s", sets_tool.name,
			   sets_given.time.above != INT64_MIN, sets_given.time.below != INT64_MAX,
			   sets_given.size.above, sets_given.size.below, sets_given.within.count,
			   sets_given.without.count, asked.purpose ? asked.purpose : "");
}

static void split(struct sets_options *options)
{
	struct stat output;

	if (!asked.descends)
		sets_options_shard(options, sets_tool.shard, sets_tool.shards);
	if (!sets_tool.queue)
		return;
	if (sets_tool.ordered || sets_tool.polling)
		sets_tool_die("--queue cannot be used with %s",
			      sets_tool.ordered ? "--ordered" : "--follow");
	char *purpose = describe_job();
	if (!purpose)
		sets_tool_die("memory exhausted");
	sets_options_queue(options, sets_tool.queue, purpose);
	sets_options_lease(options, sets_given.lease);
	if (!fstat(STDOUT_FILENO, &output) && S_ISREG(output.st_mode))
		sets_options_checkpoint(options, sync_output, NULL);
	free(purpose);
}

struct sets_set *sets_tool_open(char *const *operands, size_t count,
				const struct sets_request *request)
{
	bool detailed =
		sets_given.preference || is_bounded(sets_given.time) || is_bounded(sets_given.size);
	struct sets_texts specs = {0};
	bool typed = false; /* the user may be typing the input */

	if (sets_given.max_time && !sets_tool.deadline) {
		sets_tool.deadline =
			sets_now() +
			(sets_given.max_time < INT64_MAX / 4 ? sets_given.max_time : INT64_MAX / 4);
		sets_progress_watch(NULL);
	}
	asked = *request;
	for (size_t i = 0; i < count; i++) {
		sets_texts_add(&specs, operands[i]);
		typed |= operands[i] && !strcmp(operands[i], "-");
	}
	sets_from_add(&specs);
	open_others();

	struct sets_options *options =
		new_options(request->flags | SETS_ONE_PASS | SETS_MUST_MATCH |
			    (sets_tool.plain ? SETS_PLAIN : 0) | (detailed ? SETS_DETAILS : 0));
	sets_options_order(options, sets_tool.ordered ? SETS_ORDER_CLASSIC : request->order);
	if (request->filter || sets_tool.selects)
		sets_options_filter(options, filter, NULL);
	if (sets_given.preference)
		sets_options_rank(options, rank, NULL);
	split(options);
	struct sets_set *set = open_list(specs.at, specs.count, options);
	free(specs.at);
	if (!sets_tool.polling && !sets_tool.plain && !typed)
		sets_progress_watch(set);
	return set;
}

int sets_tool_close(struct sets_set *set, int status)
{
	static int64_t members, bytes, hits, waited;

	sets_progress_watch(NULL);
	if (set) {
		members += sets_count(set, SETS_COUNT_YIELDED);
		bytes += sets_count(set, SETS_COUNT_BYTES);
		hits += sets_count(set, SETS_COUNT_CACHE_HITS);
		waited += sets_count(set, SETS_COUNT_WAITED);
	}
	/* Otherwise a name that is used again would pass for a job with no results. */
	if (set && !sets_count(set, SETS_COUNT_YIELDED) && sets_count(set, SETS_COUNT_ELSEWHERE))
		sets_tool_warn("queue %s: other workers have done the job", sets_tool.queue);
	if (sets_given.stats && !sets_tool.polling)
		sets_tool_warn("%" PRId64 " members, %" PRId64 " bytes, %" PRId64
			       " cache hits, %" PRId64 ".%03" PRId64 " s waited",
			       members, bytes, hits, waited / SETS_SECOND, waited / SETS_MS % 1000);
	sets_close(set);
	for (size_t i = 0; within && i < sets_given.within.count; i++)
		sets_close(within[i]);
	sets_close(without);
	free(within);
	within = NULL;
	without = NULL;
	return troubled ? sets_tool.trouble : status;
}
