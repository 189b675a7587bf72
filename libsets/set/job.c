/* Jobs: the pieces of work that find members. A job that fails is itself yielded, as the failure.
 */
#include "config.h"

#include "set/cursor.h"

#include "layer/space.h"
#include "set/split.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define FLUSH_EVERY 500
#define TOO_DEEP_MAX 10000 /* directories passed by, after which none is listed */

struct run {
	struct sets_sink sink;
	struct sets_cursor *cursor; /* NULL while a source starts */
	struct sets_member *job;
	struct sets_call *call;
	struct sets_batch *results;
	enum sets_route route;
	bool foreign; /* the names that come out may be of any kind */
	size_t entries;
};

static void flush(struct sets_sink *sink)
{
	struct run *run = (struct run *)sink;

	if (run->cursor && run->results->first)
		sets_cursor_add(run->cursor, run->job, run->results);
}

static void on_stale(struct sets_sink *sink)
{
	sets_member_stale(((struct run *)sink)->job);
}

/* Whether a walk passes by what is neither a file nor a directory. */
static bool is_skipped(const struct sets_member *member, uint32_t type)
{
	return !(member->traits & SETS_IS_NAMED) && !S_ISREG(type) && !S_ISDIR(type) &&
	       !(member->set->options.flags & (S_ISLNK(type) ? SETS_TREE : SETS_DEVICES));
}

static bool follows(const struct sets_member *member)
{
	unsigned flags = member->set->options.flags;

	return (flags & SETS_FOLLOW) || ((member->traits & SETS_IS_NAMED) && !(flags & SETS_TREE));
}

/* The type that decides what a walk does with a member; 0 if the store must be asked. */
static uint32_t walked_type(const struct sets_member *member)
{
	bool follow = follows(member);

	if (follow && member->info[1])
		return member->info[1]->mode & S_IFMT;
	return follow && S_ISLNK(member->type) ? 0 : member->type;
}

static void add_result(struct run *run, struct sets_member *member)
{
	const struct sets_options *options = &member->set->options;

	member->rank =
		!member->error && options->rank ? options->rank(member, options->rank_arg) : 0;
	sets_batch_add(run->results, member);
}

/* With SETS_TREE, a directory is a member besides standing for its entries. */
static void add_walk(struct run *run, struct sets_member *directory)
{
	if ((directory->set->options.flags & SETS_TREE) && !sets_shard_excludes(directory)) {
		struct sets_member *copy = sets_member_copy(directory->set, directory);

		if (copy) {
			copy->source = directory->source;
			copy->position = directory->position;
			add_result(run, copy);
		} else {
			sets_member_fail_errno(directory, ENOMEM);
		}
	}
	directory->job = directory->error ? SETS_JOB_NONE : SETS_JOB_WALK;
	sets_batch_add(run->results, directory);
}

/* Take in a member whose type is known as well as the options need. */
static void admit(struct run *run, struct sets_member *member)
{
	const struct sets_options *options = &member->set->options;
	bool recurse = (options->flags & SETS_RECURSE) && !(member->traits & SETS_IS_STDIN);
	uint32_t type = walked_type(member);
	bool walked = recurse && S_ISDIR(type);

	member->job = SETS_JOB_NONE;
	if (!member->error &&
	    ((recurse && is_skipped(member, type)) || (!walked && sets_shard_excludes(member)) ||
	     (options->filter && *member->text && !options->filter(member, options->filter_arg)))) {
		sets_release(member);
		return;
	}
	if (!member->error && walked)
		add_walk(run, member);
	else
		add_result(run, member);
}

static void probe(struct run *run, struct sets_member *member)
{
	sets_member_stat(member, run->call,
			 (member->set->options.flags & SETS_RECURSE) && follows(member));
	admit(run, member);
}

static struct sets_member *result_of(struct run *run, const char *name, uint64_t order)
{
	struct sets_set *set = run->job->set;
	struct sets_member *member =
		sets_member_new(set, run->foreign ? sets_route_of(set, name) : run->route, name);

	if (member) {
		member->source = run->job->source;
		member->index = run->job->index;
		member->traits = SETS_IS_NAMED;
		member->position = order;
	}
	return member;
}

static int on_match(struct sets_sink *sink, struct sets_call *call, const struct sets_match *match)
{
	struct run *run = (struct run *)sink;
	struct sets_member *member = result_of(run, match->name, match->order);

	if (!member)
		return sets_fail_errno(call, ENOMEM);
	const struct sets_options *options = &member->set->options;
	bool asked = options->filter || options->rank, recurse = options->flags & SETS_RECURSE;
	member->source->answered = true;
	if (match->link)
		member->source->repeats = true;
	if (match->st)
		sets_member_learn(member, match->st);
	if (match->failure)
		sets_member_fail(member, match->failure);
	else if (recurse && member->route == SETS_ROUTE_DAEMON && !member->type &&
		 member->text[strlen(member->text) - 1] == '/')
		member->type = S_IFDIR;

	/* The caller's functions wait for the iteration to start, and never for a store. */
	bool vague = !member->type || (match->link && (options->flags & SETS_DETAILS));
	if (!recurse && sets_shard_excludes(member))
		asked = false;
	if (!member->error &&
	    ((recurse && !walked_type(member)) || (asked && (vague || !run->cursor)))) {
		member->job = SETS_JOB_PROBE;
		sets_batch_add(run->results, member);
	} else {
		admit(run, member);
	}
	return 0;
}

static int on_visit(struct sets_sink *sink, struct sets_call *call, const char *name,
		    const struct sets_visit *visit)
{
	struct run *run = (struct run *)sink;
	struct sets_member *job = result_of(run, name, sets_visit_order(visit));

	if (!job || !(job->visit = sets_visit_copy(visit))) {
		sets_release(job);
		return sets_fail_errno(call, ENOMEM);
	}
	job->job = SETS_JOB_VISIT;
	job->depth = visit->depth;
	job->source->searches++;
	sets_batch_add(run->results, job);
	return 0;
}

static void yield_failure(struct run *run, struct sets_member *job)
{
	job->job = SETS_JOB_NONE;
	job->rank = 0;
	free(job->visit);
	job->visit = NULL;
	job->source->answered = true;
	if (!job->error)
		sets_member_fail(job, run->call);
	sets_batch_add(run->results, job);
}

/* Whether a directory has the name of one above it. */
static bool is_namesake(const char *text)
{
	struct sets_span path = {text, strlen(text)}, component, last = {text, 0};

	for (struct sets_span rest = path; sets_path_next(&rest, &component);)
		last = component;
	while (sets_path_next(&path, &component) && component.at != last.at)
		if (component.length == last.length && !memcmp(component.at, last.at, last.length))
			return true;
	return false;
}

/*
 * Returns -1 for the first directory that is too deep. Loops that branch have too many ways there
 * to try them all, so that failure stands for the rest as well, for which it returns 1.
 */
static int check_depth(struct run *run)
{
	struct sets_member *job = run->job;
	atomic_uint *too_deep = &job->source->too_deep;

	if (job->route == SETS_ROUTE_DIRECT || job->job == SETS_JOB_PROBE)
		return 0;
	if (job->depth <= SETS_DEPTH_MAX && !(*too_deep && is_namesake(job->text)))
		return *too_deep > TOO_DEEP_MAX;
	if ((*too_deep)++)
		return 1;
	sets_visit_too_deep(run->call);
	return sets_fail(run->call, ELOOP, "%s, so the walk is cut short", run->call->cause);
}

static int expand(struct run *run)
{
	struct sets_member *job = run->job;
	struct sets_expander expander = {
		.call = run->call,
		.list_flags = job->set->options.flags & SETS_DETAILS ? SETS_LIST_DETAILS : 0,
		.sink = &run->sink};

	run->foreign = job->visit->kind == SETS_VISIT_GENERATE;
	for (run->route = job->route;; run->route++) {
		/* Waiting for the daemon is for a lane. */
		if (run->route == SETS_ROUTE_DAEMON && job->route != run->route) {
			run->foreign = false;
			return on_visit(&run->sink, run->call, job->text, job->visit);
		}
		expander.store = sets_set_store(job->set, run->call, run->route, &expander.cwd);
		if (expander.store && !sets_visit_run(&expander, job->text, job->visit))
			return 0;
		if (run->call->error != SETS_EDAEMON || run->route == SETS_ROUTE_DAEMON)
			return -1;
	}
}

static void end_search(struct run *run, struct sets_member *job)
{
	struct sets_source *source = job->source;

	if (--source->searches || source->answered ||
	    !(job->set->options.flags & SETS_MUST_MATCH)) {
		sets_release(job);
		return;
	}
	/* As the user typed it, so it gains no backslashes. */
	struct sets_member *failure = sets_member_new(job->set, SETS_ROUTE_DIRECT, source->text);
	if (failure) {
		failure->source = source;
		failure->index = job->index;
		failure->traits = job->traits;
		sets_release(job);
	}
	sets_fail(run->call, ENOENT, "no match");
	yield_failure(run, failure ? failure : job);
}

static int on_entry(struct sets_member *entry, void *arg)
{
	struct run *run = arg;

	sets_keep(entry)->source = run->job->source;
	if (walked_type(entry))
		admit(run, entry);
	else
		probe(run, entry);
	if (++run->entries % FLUSH_EVERY == 0)
		flush(&run->sink);
	return 0;
}

/* Whether a feed passes a member on; SETS_UNKNOWN if the wait to find out failed. */
static enum sets_answer keeps(struct run *run, struct sets_member *member)
{
	const struct sets_source *feed = run->job->source;

	if (member->error || feed->keep == SETS_KEEP_ALL)
		return SETS_YES;
	if (feed->keep == SETS_KEEP_NONE)
		return SETS_NO;
	if (feed->keep == SETS_KEEP_CHOSEN)
		return feed->predicate(member, feed->arg) || member->error ? SETS_YES : SETS_NO;

	char *key = sets_set_key(member->set, member->text);
	enum sets_answer has =
		key ? sets_roster_has(feed->other, run->call, false, key) : SETS_UNKNOWN;
	if (!key) {
		sets_fail_errno(run->call, ENOMEM);
	} else if (has == SETS_UNKNOWN) {
		flush(&run->sink);
		has = sets_roster_has(feed->other, run->call, true, key);
	}
	free(key);
	if (has == SETS_UNKNOWN)
		return has;
	return (has == SETS_YES) == (feed->keep == SETS_KEEP_SHARED) ? SETS_YES : SETS_NO;
}

/* Pass on what the roster has, waiting only for the first. 1 at its end. */
static int feed(struct run *run)
{
	struct sets_source *source = run->job->source;

	for (size_t i = 0; i < FLUSH_EVERY; i++, source->next++) {
		const struct sets_member *listed;
		enum sets_answer answer =
			sets_roster_get(source->from, run->call, !i, source->next, &listed);

		if (answer != SETS_YES)
			return answer == SETS_NO ? 1 : i ? 0 : -1;
		struct sets_member *member = sets_member_copy(run->job->set, listed);
		if (!member)
			return sets_fail_errno(run->call, ENOMEM);
		member->source = source;
		answer = keeps(run, member);
		if (answer == SETS_YES)
			sets_batch_add(run->results, member);
		else
			sets_release(member);
		if (answer == SETS_UNKNOWN)
			return -1;
	}
	return 0;
}

void sets_job_run(struct sets_cursor *cursor, struct sets_member *job, struct sets_call *call,
		  struct sets_batch *results)
{
	struct run run = {{on_match, on_visit, flush, on_stale},
			  cursor,
			  job,
			  call,
			  results,
			  .route = job->route};
	int result = sets_call_check(call) ? -1 : check_depth(&run);

	if (!result && job->job == SETS_JOB_PROBE) {
		probe(&run, job);
		return;
	}
	if (!result)
		result = job->job == SETS_JOB_VISIT ? expand(&run)
			 : job->job == SETS_JOB_WALK
				 ? sets_member_list(job, call, true, on_entry, &run)
			 : job->set->draw ? sets_draw_feed(job->set->draw, call, results)
					  : feed(&run);
	if (result < 0)
		yield_failure(&run, job);
	else if (job->job == SETS_JOB_VISIT)
		end_search(&run, job);
	else if (job->job == SETS_JOB_FEED && !result)
		sets_batch_add(results, job);
	else
		sets_release(job);
}

int sets_job_start(struct sets_set *set, struct sets_source *source,
		   const struct sets_call *refusal, struct sets_batch *batch)
{
	struct sets_member *root =
		sets_member_new(set, SETS_ROUTE_DIRECT, source->text ? source->text : "");
	struct sets_call call = set->call;
	struct run run = {
		{.match = on_match, .visit = on_visit}, NULL, root, &call, batch, .foreign = true};
	int result = 0;

	if (!root)
		return -1;
	root->source = source;
	root->index = source->index;
	root->traits = SETS_IS_NAMED;
	if (source->from) {
		root->job = SETS_JOB_FEED;
		sets_batch_add(batch, root);
	} else if (refusal) {
		if (!*root->text)
			root->shown = strdup("");
		sets_member_fail(root, refusal);
		yield_failure(&run, root);
	} else if (!source->text) {
		root->type = S_IFDIR;
		admit(&run, root);
	} else if ((set->options.flags & SETS_STDIN) && !strcmp(source->text, "-")) {
		root->traits |= SETS_IS_STDIN;
		if (set->options.shards || *set->options.queue) {
			sets_fail(&call, ESPIPE, "it cannot be split: only a set of files can");
			sets_member_fail(root, &call);
		}
		sets_batch_add(batch, root);
	} else {
		result = source->spec.count
				 ? sets_visit_start(&(struct sets_expander){.call = &call,
									    .sink = &run.sink},
						    &source->spec)
				 : on_match(&run.sink, &call,
					    &(struct sets_match){.name = source->text});
		sets_release(root);
	}
	return result;
}
