/*
 * A directory is listed once for all the steps that have reached it, so `**` and braces cost one
 * walk. What matches is what bash matches with globstar.
 */
#include "config.h"

#include "expand/visit.h"

#include "expand/generate.h"
#include "layer/space.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* Steps, each once; those of one pattern are next to each other. */
struct steps {
	struct sets_buf buf;
	size_t count;
};

struct listing {
	const struct sets_expander *expander;
	const char *name;
	const struct sets_visit *visit;
	bool page;
	size_t entries;
	/* For the entry in hand: the steps to take inside it, and where it leads if it is a link.
	 */
	struct steps inside, beyond;
};

/* A store that lists in pages uses a multiple of this. */
#define FLUSH_EVERY 500

static const struct sets_step **steps_of(const struct steps *steps)
{
	return (const struct sets_step **)steps->buf.data;
}

static void add_step(struct steps *steps, const struct sets_step *step)
{
	for (size_t i = steps->count; i-- && steps_of(steps)[i]->pattern == step->pattern;)
		if (steps_of(steps)[i] == step)
			return;
	sets_buf_add(&steps->buf, &step, sizeof(const void *));
	steps->count += !steps->buf.failed;
}

static void clear_steps(struct steps *steps)
{
	sets_buf_truncate(&steps->buf, 0);
	steps->count = 0;
}

static struct sets_visit with_steps(struct sets_visit visit, enum sets_visit_kind kind,
				    const struct sets_step **steps, size_t count)
{
	visit.kind = kind;
	visit.steps = steps;
	visit.count = count;
	return visit;
}

static int out_of_memory(const struct sets_expander *expander)
{
	return sets_fail_errno(expander->call, ENOMEM);
}

char *sets_visit_address(const char *cwd, const char *text)
{
	struct sets_name name;
	bool relative = cwd && *text != '/' && !sets_name_parse(text, &name) &&
			name.spelling == SETS_SPELT_PATH;

	return relative ? sets_format("%s/%s", cwd, text) : strdup(text);
}

char *sets_visit_retail(const char *text, const char *tail)
{
	struct sets_name name;

	if (sets_name_parse(text, &name))
		return strdup(text);
	const char *rest = name.path.at + name.path.length, *end = rest;
	while (end > name.path.at && end[-1] == '/')
		end--;
	return sets_format("%.*s%s%s", (int)(end - text), text, tail, rest);
}

bool sets_visit_suggests_page(const char *component)
{
	const char *dot = strrchr(component, '.');

	return dot && (!strncasecmp(dot, ".htm", 4) || !strncasecmp(dot, ".xhtml", 6));
}

static uint64_t order_of(const struct sets_step *step, const struct sets_visit *from)
{
	return (uint64_t)step->pattern << 32 | from->row;
}

uint64_t sets_visit_order(const struct sets_visit *visit)
{
	return order_of(visit->steps[0], visit);
}

static int give_visit(const struct sets_expander *expander, const char *name,
		      struct sets_visit visit)
{
	return expander->sink->visit(expander->sink, expander->call, name, &visit);
}

static int give_match(const struct sets_expander *expander, struct sets_match match, bool slash)
{
	char *slashed = slash ? sets_visit_retail(match.name, "/") : NULL;

	if (slash && !slashed)
		return out_of_memory(expander);
	match.name = slash ? slashed : match.name;
	int result = expander->sink->match(expander->sink, expander->call, &match);
	free(slashed);
	return result;
}

static int arrive(const struct sets_expander *expander, const char *name,
		  const struct sets_stat *st, struct sets_visit from);

static int take_literal(const struct sets_expander *expander, const char *name,
			const struct sets_step *step, struct sets_visit from)
{
	const struct sets_step *next = step + 1;
	char *tail = sets_format("%s%s", *name ? "/" : "", step->text);
	char *child = tail ? sets_visit_retail(name, tail) : NULL;

	from.sure = false;
	int result = child ? arrive(expander, child, NULL, with_steps(from, from.kind, &next, 1))
			   : out_of_memory(expander);
	free(child);
	free(tail);
	return result;
}

/* Take from's steps at a name: one that st shows to be a directory, or one not yet asked about. */
static int arrive(const struct sets_expander *expander, const char *name,
		  const struct sets_stat *st, struct sets_visit from)
{
	struct steps listed = {0};
	int result = 0;

	for (size_t i = 0; !result && i < from.count; i++) {
		const struct sets_step *step = from.steps[i];

		if (step->kind == SETS_STEP_TREE) {
			add_step(&listed, step++);
			if (step->kind == SETS_STEP_END)
				continue;
		}
		if (step->kind == SETS_STEP_GLOB)
			add_step(&listed, step);
		else if (step->kind == SETS_STEP_LITERAL)
			result = take_literal(expander, name, step, from);
		else if (step->kind != SETS_STEP_END)
			result = give_visit(expander, name,
					    with_steps(from, SETS_VISIT_GENERATE, &step, 1));
		else if (!st)
			result = give_visit(expander, name,
					    with_steps(from, SETS_VISIT_PROBE, &step, 1));
		else
			result = give_match(expander,
					    (struct sets_match){.name = name,
								.st = st,
								.order = order_of(step, &from)},
					    step->slash);
	}
	if (listed.buf.failed)
		result = out_of_memory(expander);
	if (!result && listed.count)
		result = give_visit(
			expander, name,
			with_steps(from, SETS_VISIT_LIST, steps_of(&listed), listed.count));
	sets_buf_free(&listed.buf);
	return result;
}

/*
 * When characters do not match, glibc's fnmatch() tries bytes, so "??" matches "é". A question mark
 * put against a character of two bytes leaves that second try no chance.
 */
static bool fits(const char *glob, const char *entry)
{
	size_t characters = mbstowcs(NULL, entry, 0);

	if (MB_CUR_MAX == 1 || characters == (size_t)-1 || characters == strlen(entry) ||
	    mbstowcs(NULL, glob, 0) == (size_t)-1)
		return !fnmatch(glob, entry, 0);

	char *guarded = sets_format("?/%s", glob), *text = sets_format("é/%s", entry);
	bool result = guarded && text ? !fnmatch(guarded, text, 0) : !fnmatch(glob, entry, 0);
	free(guarded);
	free(text);
	return result;
}

static bool matches(const struct sets_step *step, const char *entry)
{
	if (step->kind == SETS_STEP_TREE || (*entry == '.' && *step->prefix != '.'))
		return *entry != '.';

	size_t length = strlen(entry), start = strlen(step->prefix), end = strlen(step->suffix);
	return length >= start + end && !memcmp(entry + length - end, step->suffix, end) &&
	       !memcmp(entry, step->prefix, start) && (step->simple || fits(step->text, entry));
}

/* Note where a step that matches an entry leads. True if the entry itself is a member. */
static bool advance(struct listing *listing, const struct sets_step *step, uint32_t mode)
{
	const struct sets_step *next = step + 1;
	bool last = next->kind == SETS_STEP_END;

	if (step->kind == SETS_STEP_TREE && S_ISDIR(mode) && !listing->page) {
		add_step(&listing->inside, step);
		return false;
	}
	if (last && !next->slash)
		return true;
	if (step->kind == SETS_STEP_TREE) {
		if (S_ISLNK(mode) && (last || !step->leading))
			add_step(&listing->beyond, next);
	} else if (S_ISDIR(mode) ? next->kind != SETS_STEP_QUERY
				 : step->enters || next->kind == SETS_STEP_QUERY) {
		add_step(&listing->inside, next);
	} else if (S_ISLNK(mode)) {
		add_step(&listing->beyond, next);
	}
	return false;
}

static int take_entry(struct listing *listing, const char *name, const char *entry,
		      const struct sets_stat *st)
{
	const struct sets_expander *expander = listing->expander;
	struct sets_visit from = *listing->visit;
	const struct sets_step *matched = NULL;
	char joined[SETS_NAME_MAX];

	clear_steps(&listing->inside);
	clear_steps(&listing->beyond);
	for (size_t i = 0; i < from.count; i++)
		if (matches(from.steps[i], entry) && advance(listing, from.steps[i], st->mode) &&
		    !matched)
			matched = from.steps[i];
	if (listing->inside.buf.failed || listing->beyond.buf.failed)
		return out_of_memory(expander);
	if (!matched && !listing->inside.count && !listing->beyond.count)
		return 0;
	if (!name && sets_name_join(listing->name, entry, joined, sizeof(joined)) < 0)
		return sets_fail_errno(expander->call, ENAMETOOLONG);
	name = name ? name : joined;

	from.depth++;
	from.sure = S_ISREG(st->mode);
	struct sets_visit inside =
		with_steps(from, from.kind, steps_of(&listing->inside), listing->inside.count);
	if (matched && give_match(expander,
				  (struct sets_match){.name = name,
						      .st = st,
						      .order = order_of(matched, &from),
						      .link = listing->page},
				  false))
		return -1;
	if (arrive(expander, name, S_ISDIR(st->mode) ? st : NULL, inside))
		return -1;
	return listing->beyond.count
		       ? give_visit(expander, name,
				    with_steps(from, SETS_VISIT_FOLLOW, steps_of(&listing->beyond),
					       listing->beyond.count))
		       : 0;
}

/* A link is matched by its last component, and named by its own address. */
static int take_link(struct listing *listing, const char *address)
{
	struct sets_span component, last = {0};
	struct sets_name link;
	struct sets_stat st;
	char entry[SETS_NAME_MAX];

	if (sets_name_parse(address, &link) || link.spelling != SETS_SPELT_URL ||
	    strncmp(link.scheme->name, "http", 4))
		return 0;
	for (struct sets_span path = link.path; sets_path_next(&path, &component); last = component)
		if (sets_cue_find(component, NULL) != SETS_CUE_NONE)
			return 0;
	if (!last.length || sets_unescape(last, entry, sizeof(entry)) < 0)
		return 0;
	sets_stat_init(&st, last.at[last.length] == '/' ? S_IFDIR : S_IFREG);
	st.partial = true;

	char *name = sets_generate_share_user(listing->name, address);
	int result =
		name ? take_entry(listing, name, entry, &st) : out_of_memory(listing->expander);
	free(name);
	return result;
}

static int on_entry(struct sets_call *call, const char *entry, const struct sets_stat *st,
		    void *arg)
{
	struct listing *listing = arg;
	struct sets_sink *sink = listing->expander->sink;

	if (st->stale && sink->stale)
		sink->stale(sink);
	if (listing->page ? take_link(listing, entry) : take_entry(listing, NULL, entry, st))
		return sets_fail_as(call, listing->expander->call);
	if (++listing->entries % FLUSH_EVERY == 0 && sink->flush)
		sink->flush(sink);
	return 0;
}

static bool is_missing(const struct sets_call *call)
{
	return call->error == ENOENT || call->error == ENOTDIR || call->error == ELOOP;
}

/* The start that every match has, as a new string. */
static char *common_prefix(const struct sets_visit *visit)
{
	const char *first = visit->steps[0]->prefix;
	size_t length = SIZE_MAX;

	for (size_t i = 0; i < visit->count; i++) {
		const char *prefix = visit->steps[i]->prefix;
		size_t same = 0;

		while (same < length && first && prefix && prefix[same] &&
		       prefix[same] == first[same])
			same++;
		length = same;
	}
	return strndup(first ? first : "", length);
}

static int list_as(struct listing *listing, const char *address, bool page)
{
	const struct sets_expander *expander = listing->expander;
	char *text = page ? sets_visit_retail(address, "") : common_prefix(listing->visit);

	listing->page = page;
	int result = !text  ? out_of_memory(expander)
		     : page ? sets_store_list(expander->store, expander->call, text, NULL,
					      SETS_LIST_PAGE, on_entry, listing)
			    : sets_store_list(expander->store, expander->call, address, text,
					      expander->list_flags, on_entry, listing);
	free(text);
	return result;
}

/* A web address before a wildcard is a directory or a page. Ask first for what it looks like. */
static int list_either(struct listing *listing, const char *address)
{
	struct sets_call *call = listing->expander->call;
	struct sets_span component, last = {0};
	struct sets_name name;
	char text[256] = "";

	if (listing->visit->sure && !sets_name_parse(address, &name) && name.scheme &&
	    !strncmp(name.scheme->name, "http", 4))
		while (sets_path_next(&name.path, &component))
			last = component;
	(void)sets_unescape(last, text, sizeof(text) - 1);
	bool page = sets_visit_suggests_page(text);
	if (!list_as(listing, address, page))
		return 0;
	if (!last.length || listing->entries || !(is_missing(call) || call->error == EISDIR))
		return -1;
	struct sets_call first = *call;
	if (!list_as(listing, address, !page))
		return 0;
	return listing->entries ? -1 : sets_fail_as(call, &first);
}

static int run_list(const struct sets_expander *expander, const char *name, const char *address,
		    const struct sets_visit *visit)
{
	struct listing listing = {.expander = expander, .name = name, .visit = visit};
	int result = list_either(&listing, address);
	struct sets_stat st;

	sets_buf_free(&listing.inside.buf);
	sets_buf_free(&listing.beyond.buf);
	if (result)
		return !visit->sure && !listing.entries && is_missing(expander->call) ? 0 : -1;

	/* A tree that ends its pattern matches the directory itself. */
	sets_stat_init(&st, S_IFDIR);
	st.partial = true;
	for (size_t i = 0; *name && !listing.page && !result && i < visit->count; i++) {
		const struct sets_step *step = visit->steps[i];

		if (step->kind == SETS_STEP_TREE && step[1].kind == SETS_STEP_END)
			result = give_match(expander,
					    (struct sets_match){.name = name,
								.st = &st,
								.order = order_of(step, visit)},
					    step[1].slash || (visit->sure && visit->depth));
	}
	return result;
}

static int run_stat(const struct sets_expander *expander, const char *name, const char *address,
		    const struct sets_visit *visit)
{
	bool follow = visit->kind == SETS_VISIT_FOLLOW, slash = !follow && visit->steps[0]->slash;
	char *asked = slash ? sets_visit_retail(address, "/") : strdup(address);
	struct sets_stat st;

	if (!asked)
		return out_of_memory(expander);
	int result = sets_store_stat(expander->store, expander->call, asked,
				     follow ? SETS_STAT_FOLLOW | SETS_STAT_TYPE : 0, &st);
	free(asked);
	if (result)
		return !visit->sure && is_missing(expander->call) ? 0 : -1;
	if (st.stale && expander->sink->stale)
		expander->sink->stale(expander->sink);
	if (follow && !S_ISDIR(st.mode))
		return 0;
	st.partial |= follow;
	return arrive(expander, name, &st, *visit);
}

struct generation {
	const struct sets_expander *expander;
	struct sets_visit from;
};

static int on_result(const char *name, const struct sets_call *failure, void *arg)
{
	struct generation *generation = arg;
	struct sets_visit *from = &generation->from;
	const struct sets_step *next = from->steps[0];

	from->row++;
	if (!failure && (next->kind != SETS_STEP_END || next->slash))
		return arrive(generation->expander, name, NULL, *from);
	return give_match(generation->expander,
			  (struct sets_match){
				  .name = name, .order = order_of(next, from), .failure = failure},
			  false);
}

static int run_generator(const struct sets_expander *expander, const char *name,
			 const struct sets_visit *visit)
{
	const struct sets_step *step = visit->steps[0], *next = step + 1;
	struct generation generation = {expander, with_steps(*visit, visit->kind, &next, 1)};

	generation.from.sure = next->kind != SETS_STEP_END;
	if (!sets_generate(expander, name, step, on_result, &generation))
		return 0;
	return !visit->sure && generation.from.row == visit->row && is_missing(expander->call) ? 0
											       : -1;
}

int sets_visit_run(const struct sets_expander *expander, const char *name,
		   const struct sets_visit *visit)
{
	if (visit->kind == SETS_VISIT_GENERATE)
		return run_generator(expander, name, visit);

	char *address = sets_visit_address(expander->cwd, name);
	int result = !address			      ? out_of_memory(expander)
		     : visit->kind == SETS_VISIT_LIST ? run_list(expander, name, address, visit)
						      : run_stat(expander, name, address, visit);
	free(address);
	return result;
}

int sets_visit_start(const struct sets_expander *expander, const struct sets_spec *spec)
{
	struct steps shared = {0};
	struct sets_visit from = {.sure = true};
	int result = 0;

	for (size_t i = 0; !result && i < spec->count; i++) {
		const struct sets_pattern *pattern = &spec->patterns[i];

		if (pattern->steps->kind == SETS_STEP_END)
			result = give_match(
				expander,
				(struct sets_match){.name = pattern->root,
						    .order = order_of(pattern->steps, &from)},
				false);
		else
			add_step(&shared, pattern->steps);
		if (result || (i + 1 < spec->count && !strcmp(pattern->root, pattern[1].root)))
			continue;
		result = shared.buf.failed ? out_of_memory(expander)
					   : arrive(expander, pattern->root, NULL,
						    with_steps(from, from.kind, steps_of(&shared),
							       shared.count));
		clear_steps(&shared);
	}
	sets_buf_free(&shared.buf);
	return result;
}

struct sets_visit *sets_visit_copy(const struct sets_visit *visit)
{
	size_t size = visit->count * sizeof(const void *);
	struct sets_visit *copy = malloc(sizeof(*copy) + size);

	if (copy) {
		*copy = *visit;
		copy->steps = memcpy(copy + 1, visit->steps, size);
	}
	return copy;
}

int sets_visit_too_deep(struct sets_call *call)
{
	return sets_fail(call, ELOOP, "not listed: it is past the depth limit of %d directories",
			 SETS_DEPTH_MAX);
}
