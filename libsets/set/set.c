/* Making, combining and closing sets, and their two positions. */
#include "config.h"

#include "set/cursor.h"

#include "layer/space.h"
#include "set/queue.h"
#include "set/split.h"
#include "wire/session.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void release_set(struct sets_set *set);

struct sets_store *sets_set_store(struct sets_set *set, struct sets_call *call,
				  enum sets_route route, const char **cwd)
{
	*cwd = NULL;
	if (route == SETS_ROUTE_DIRECT)
		return &set->direct;
	pthread_mutex_lock(&set->lock);
	if (!set->cwd)
		set->cwd = getcwd(NULL, 0);
	if (!set->stores[route])
		set->stores[route] = route == SETS_ROUTE_LIGHT
					     ? sets_space_new(call, sets_light_layers, NULL)
					     : sets_session_new(call);
	struct sets_store *store = set->stores[route];
	/* A directory that has been removed holds nothing, and neither does this one. */
	*cwd = set->cwd ? set->cwd : "/proc/self/nowhere";
	pthread_mutex_unlock(&set->lock);
	return store;
}

char *sets_set_key(struct sets_set *set, const char *text)
{
	struct sets_call call = {0};
	struct sets_span component;
	struct sets_buf key = {0};
	struct sets_name name;
	char rooted[SETS_NAME_MAX];
	const char *cwd;

	char *address = sets_set_store(set, &call, SETS_ROUTE_LIGHT, &cwd)
				? sets_visit_address(cwd, text)
				: NULL;
	if (!address || sets_name_rooted(address, rooted, sizeof(rooted)) < 0 ||
	    sets_name_parse(rooted, &name) || !name.scheme)
		return address;
	free(address);
	sets_buf_printf(&key, "%s:%.*s", name.scheme->name, (int)name.host.length,
			name.host.length ? name.host.at : "");
	while (!key.failed && sets_path_next(&name.path, &component)) {
		const char *slash = strrchr(key.data, '/');

		if (sets_span_is(component, ".."))
			sets_buf_truncate(&key, slash ? (size_t)(slash - key.data) : key.length);
		else if (!sets_span_is(component, "."))
			sets_buf_printf(&key, "/%.*s", (int)component.length, component.at);
	}
	return sets_buf_take(&key);
}

int sets_error_set(struct sets_error *error, int code, const char *name, const char *cause)
{
	char shown[SETS_NAME_MAX];

	if (error) {
		bool named = name && sets_name_public(name, shown, sizeof(shown)) >= 0;

		error->code = code;
		snprintf(error->message, sizeof(error->message), "%.480s%s%s", named ? shown : "",
			 named ? ": " : "", cause ? cause : strerror(code));
	}
	return -1;
}

static struct sets_set *refuse(struct sets_set *set, struct sets_error *error, int code,
			       const char *name, const char *cause)
{
	sets_error_set(error, code, name, cause);
	sets_close(set);
	return NULL;
}

static int begin(struct sets_set *set, struct sets_cursor *cursor, struct sets_source *source,
		 const struct sets_call *refusal)
{
	struct sets_batch batch = {0};
	int result =
		sets_job_start(set, source, refusal, &batch) || sets_cursor_begin(cursor, &batch);

	sets_batch_free(&batch);
	return result;
}

/* What a roster has put in order, a feed keeps in order. */
static enum sets_order fed_order(const struct sets_options *options)
{
	return options->order == SETS_ORDER_ANY ? SETS_ORDER_ANY : SETS_ORDER_CLASSIC;
}

static int restart(struct sets_set *set, struct sets_pass *pass)
{
	if (set->options.flags & SETS_ONE_PASS)
		return -1;
	struct sets_cursor *cursor = sets_cursor_new(set, fed_order(&set->options));
	if (!cursor || begin(set, cursor, &pass->feed, NULL)) {
		sets_cursor_free(cursor);
		return -1;
	}
	sets_cursor_free(pass->cursor);
	pass->cursor = cursor;
	pass->feed.next = 0;
	return 0;
}

static struct sets_set *new_set(const struct sets_options *options, size_t sources)
{
	struct sets_set *set = malloc(sizeof(*set));

	if (!set)
		return NULL;
	*set = (struct sets_set){.options = options ? *options : (struct sets_options){0},
				 .references = 1,
				 .sources = calloc(sources + 1, sizeof(*set->sources)),
				 .roster.lock = PTHREAD_MUTEX_INITIALIZER,
				 .roster.changed = PTHREAD_COND_INITIALIZER,
				 .iteration.feed.from = set,
				 .digest.feed.from = set,
				 .lock = PTHREAD_MUTEX_INITIALIZER,
				 .one_disk = PTHREAD_MUTEX_INITIALIZER};
	if (set->options.queued) {
		set->options.flags |= SETS_ONE_PASS;
		set->options.order = SETS_ORDER_ANY;
	}
	sets_direct_init(set);
	sets_call_init(&set->call);
	set->call.stop = &set->halt;
	set->call.tickets = set->options.tickets;
	set->call.width = set->options.concurrency;
	if (set->options.max_time > 0 && set->options.max_time < INT64_MAX / 2)
		set->call.deadline = sets_now() + set->options.max_time;
	set->source_count = set->sources ? sources : 0;
	set->cursor = sets_cursor_new(set, set->options.order);
	if (set->sources && set->cursor &&
	    ((set->options.flags & SETS_ONE_PASS) ||
	     !(restart(set, &set->iteration) || restart(set, &set->digest))))
		return set;
	sets_close(set);
	return NULL;
}

static bool has_tree(const struct sets_spec *spec)
{
	for (const struct sets_step *step = spec->patterns->steps; step->kind; step++)
		if (step->kind == SETS_STEP_TREE)
			return true;
	return false;
}

/* Leaves the source's spec empty if its text is one name. */
static int parse(struct sets_set *set, struct sets_source *source, struct sets_call *call)
{
	unsigned flags = set->options.flags;
	const char *text = source->text, *trouble;
	struct sets_name name;

	if (!*text)
		return sets_fail_errno(call, ENOENT);
	if (flags & SETS_PLAIN)
		return 0;
	if ((flags & SETS_LITERAL) || !sets_spec_is_special(text) || sets_spec_is_file(NULL, text))
		return (trouble = sets_name_parse(text, &name))
			       ? sets_fail(call, EINVAL, "%s", trouble)
			       : 0;
	if (sets_spec_parse(call, text, flags & SETS_ALLOW_EXEC, &source->spec))
		return -1;
	source->repeats =
		source->spec.repeats || ((flags & SETS_RECURSE) && has_tree(&source->spec));
	return 0;
}

static struct sets_set *join_queue(struct sets_set *set, struct sets_error *error)
{
	struct sets_call call = set->call;
	struct sets_batch batch = {0};
	int result = sets_draw_open(set, &call, &batch);

	if (!result && sets_cursor_begin(set->cursor, &batch))
		result = sets_fail_errno(&call, ENOMEM);
	sets_batch_free(&batch);
	if (result)
		sets_fail(&call, call.error, "queue%s%s: %s", *set->options.queue ? " " : "",
			  set->options.queue, call.cause);
	return result ? refuse(set, error, call.error, NULL, call.cause) : set;
}

static struct sets_set *open_specs(const char *const *specs, size_t count, bool strict,
				   const struct sets_options *options, struct sets_error *error)
{
	if (options && (options->flags >= 2 * SETS_TREE || options->order > SETS_ORDER_CLASSIC))
		return refuse(NULL, error, ENOTSUP, NULL,
			      "a flag or an order needs a later libsets");

	struct sets_set *set = new_set(options, count);
	struct sets_call call = {0};

	for (size_t i = 0; set && i < count; i++) {
		struct sets_source *source = &set->sources[i];

		source->index = i;
		if (specs[i] && !(source->text = strdup(specs[i])))
			return refuse(set, error, ENOMEM, NULL, NULL);
		bool malformed = specs[i] && parse(set, source, &call);
		if (malformed && strict)
			return refuse(set, error, call.error, specs[i], call.cause);
		if (!set->options.queued &&
		    begin(set, set->cursor, source, malformed ? &call : NULL))
			return refuse(set, error, ENOMEM, NULL, NULL);
	}
	if (!set)
		return refuse(NULL, error, ENOMEM, NULL, NULL);
	return set->options.queued ? join_queue(set, error) : set;
}

struct sets_set *sets_open(const char *spec, const struct sets_options *options,
			   struct sets_error *error)
{
	return open_specs(&spec, 1, true, options, error);
}

struct sets_set *sets_open_list(const char *const *specs, size_t count,
				const struct sets_options *options, struct sets_error *error)
{
	return open_specs(specs, count, false, options, error);
}

static struct sets_set *hold_set(struct sets_set *set)
{
	if (set)
		set->references++;
	return set;
}

/* A set fed by one or two others. */
static struct sets_set *combine(const struct sets_source *feeds, size_t count,
				struct sets_error *error)
{
	struct sets_options options = feeds->from->options;

	for (size_t i = 0; i < count; i++)
		if (feeds[i].from->options.flags & SETS_ONE_PASS)
			return refuse(NULL, error, EINVAL, NULL,
				      "a set of one pass cannot be combined");
	options.order = fed_order(&options);
	struct sets_set *set = new_set(&options, count);
	for (size_t i = 0; set && i < count; i++) {
		struct sets_source *source = &set->sources[i];

		source->from = hold_set(feeds[i].from);
		source->other = hold_set(feeds[i].other);
		source->keep = feeds[i].keep;
		source->predicate = feeds[i].predicate;
		source->arg = feeds[i].arg;
		source->repeats = source->keep == SETS_KEEP_ALL;
		if (begin(set, set->cursor, source, NULL))
			return refuse(set, error, ENOMEM, NULL, NULL);
	}
	return set ? set : refuse(NULL, error, ENOMEM, NULL, NULL);
}

struct sets_set *sets_union(struct sets_set *a, struct sets_set *b, struct sets_error *error)
{
	return combine((struct sets_source[]){{.from = a}, {.from = b}}, 2, error);
}

static struct sets_set *compare(struct sets_set *a, struct sets_set *b, enum sets_keep keep,
				struct sets_error *error)
{
	return combine((struct sets_source[]){{.from = a, .other = b, .keep = keep},
					      {.from = b, .keep = SETS_KEEP_NONE}},
		       2, error);
}

struct sets_set *sets_intersection(struct sets_set *a, struct sets_set *b, struct sets_error *error)
{
	return compare(a, b, SETS_KEEP_SHARED, error);
}

struct sets_set *sets_difference(struct sets_set *a, struct sets_set *b, struct sets_error *error)
{
	return compare(a, b, SETS_KEEP_UNSHARED, error);
}

struct sets_set *sets_subset(struct sets_set *a, sets_filter_fn *predicate, void *arg,
			     struct sets_error *error)
{
	return combine(
		&(struct sets_source){
			.from = a, .keep = SETS_KEEP_CHOSEN, .predicate = predicate, .arg = arg},
		1, error);
}

static void abort_session(struct sets_set *set)
{
	pthread_mutex_lock(&set->lock);
	struct sets_store *session = set->stores[SETS_ROUTE_DAEMON];
	pthread_mutex_unlock(&set->lock);
	if (session)
		sets_session_abort(session);
}

static void end_passes(struct sets_set *set)
{
	sets_cursor_free(set->iteration.cursor);
	sets_cursor_free(set->digest.cursor);
	set->iteration.cursor = set->digest.cursor = NULL;
}

static void release_set(struct sets_set *set)
{
	if (!set || --set->references)
		return;
	set->halt = true;
	sets_cursor_stop(set->iteration.cursor);
	sets_cursor_stop(set->digest.cursor);
	sets_cursor_stop(set->cursor);
	abort_session(set);
	end_passes(set);
	sets_cursor_free(set->cursor);
	sets_draw_close(set->draw);
	sets_roster_free(&set->roster);
	for (size_t i = 0; i < set->source_count; i++) {
		struct sets_source *source = &set->sources[i];

		release_set(source->from);
		release_set(source->other);
		sets_map_free(&source->seen, free);
		sets_spec_free(&source->spec);
		free(source->text);
	}
	for (size_t i = 0; i < SETS_ROUTES; i++)
		sets_store_release(set->stores[i]);
	free(set->sources);
	free(set->cwd);
	free(set);
}

void sets_close(struct sets_set *set)
{
	/* The sets made from it still need its roster, but not what it is fetching. */
	if (set && set->references > 1)
		end_passes(set);
	release_set(set);
}

static struct sets_cursor *cursor_of(struct sets_set *set, const struct sets_pass *pass)
{
	return pass->cursor ? pass->cursor : set->cursor;
}

static struct sets_member *take(struct sets_set *set, const struct sets_pass *pass,
				struct sets_take *request)
{
	if (sets_cursor_take(cursor_of(set, pass), request) != SETS_YES)
		return NULL;
	set->counters[SETS_COUNT_YIELDED]++;
	request->member->outcome = SETS_OUTCOME_DEFAULT;
	if (request->member->cached && request->member->content)
		set->counters[SETS_COUNT_CACHE_HITS]++;
	return request->member;
}

struct sets_member *sets_set_next(struct sets_set *set, bool *more)
{
	struct sets_take request = {.goal = SETS_GOAL_CONTENT, .wait = true};
	struct sets_member *member = take(set, &set->iteration, &request);

	*more = request.more;
	return member;
}

struct sets_member *sets_next(struct sets_set *set)
{
	return sets_set_next(set, &(bool){false});
}

struct sets_member *sets_digest(struct sets_set *set)
{
	return take(set, &set->digest, &(struct sets_take){.goal = SETS_GOAL_DIGEST, .wait = true});
}

void sets_set_halt(struct sets_set *set)
{
	set->halt = true;
	sets_draw_quit(set->draw);
	sets_cursor_stop(cursor_of(set, &set->iteration));
	if (set->options.flags & SETS_ONE_PASS)
		abort_session(set);
}

int sets_rewind(struct sets_set *set)
{
	return restart(set, &set->iteration);
}

int sets_rewind_digest(struct sets_set *set)
{
	return restart(set, &set->digest);
}

int64_t sets_count(struct sets_set *set, enum sets_counter counter)
{
	return counter < SETS_COUNTERS ? set->counters[counter] : -1;
}
