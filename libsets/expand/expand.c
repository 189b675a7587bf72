/* The visits of one depth run together, then those of the next. */
#include "config.h"

#include "expand/expand.h"

#include "base/map.h"
#include "base/task.h"
#include "expand/visit.h"

#include <errno.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

#define WIDTH 64
#define NAMES_MAX 1000000

struct item {
	char *name;
	uint64_t order;
	struct sets_visit *visit;
	struct sets_stat *st;
};

struct expansion {
	struct sets_sink sink;
	struct sets_expander expander;
	locale_t locale; /* the asker's */
	pthread_mutex_t lock;
	size_t names;
	struct sets_buf matches, visits, running; /* of items */
};

static struct item *items(const struct sets_buf *buf)
{
	return (struct item *)buf->data;
}

static size_t count(const struct sets_buf *buf)
{
	return buf->length / sizeof(struct item);
}

static void free_item(struct item *item)
{
	free(item->name);
	free(item->visit);
	free(item->st);
}

static void free_items(struct sets_buf *buf)
{
	for (size_t i = 0; i < count(buf); i++)
		free_item(&items(buf)[i]);
	sets_buf_free(buf);
}

static int add(struct expansion *expansion, struct sets_call *call, struct sets_buf *buf,
	       struct item item, bool made)
{
	pthread_mutex_lock(&expansion->lock);
	bool room = ++expansion->names <= NAMES_MAX;
	if (made && room)
		sets_buf_add(buf, &item, sizeof(item));
	made = made && room && !buf->failed;
	pthread_mutex_unlock(&expansion->lock);
	if (made)
		return 0;
	free_item(&item);
	return room ? sets_fail_errno(call, ENOMEM)
		    : sets_fail(call, E2BIG, "more than %d files and directories", NAMES_MAX);
}

static int blame(struct sets_call *call, const char *name)
{
	char shown[SETS_NAME_MAX];

	return sets_fail(call, call->error, "%.300s: %s",
			 sets_name_public(*name ? name : ".", shown, sizeof(shown)) < 0 ? ""
											: shown,
			 call->cause);
}

static int on_match(struct sets_sink *sink, struct sets_call *call, const struct sets_match *match)
{
	struct expansion *expansion = (struct expansion *)sink;

	if (match->failure) {
		sets_fail_as(call, match->failure);
		return blame(call, match->name);
	}
	struct item item = {.name = strdup(match->name), .order = match->order};
	if (match->st && (item.st = malloc(sizeof(*item.st))))
		*item.st = *match->st;
	return add(expansion, call, &expansion->matches, item,
		   item.name && (item.st || !match->st));
}

static int on_visit(struct sets_sink *sink, struct sets_call *call, const char *name,
		    const struct sets_visit *visit)
{
	struct expansion *expansion = (struct expansion *)sink;
	struct item item = {.name = strdup(name), .visit = sets_visit_copy(visit)};

	return add(expansion, call, &expansion->visits, item, item.name && item.visit);
}

static int run(struct sets_call *call, size_t index, void *arg)
{
	struct expansion *expansion = arg;
	const struct item *item = &items(&expansion->running)[index];
	struct sets_expander expander = expansion->expander;

	expander.call = call;
	locale_t own = uselocale(expansion->locale);
	int result = item->visit->depth > SETS_DEPTH_MAX
			     ? sets_visit_too_deep(call)
			     : sets_visit_run(&expander, item->name, item->visit);
	uselocale(own);
	return result ? blame(call, item->name) : 0;
}

/* What decides the characters and the order of a wildcard. 0 leaves a thread its own locale. */
static locale_t locale_of(const struct sets_call *call)
{
	static const struct {
		const char *variable;
		int mask;
	} layers[] = {{"LANG", LC_CTYPE_MASK | LC_COLLATE_MASK},
		      {"LC_CTYPE", LC_CTYPE_MASK},
		      {"LC_COLLATE", LC_COLLATE_MASK},
		      {"LC_ALL", LC_CTYPE_MASK | LC_COLLATE_MASK}};
	locale_t locale = 0;

	for (size_t i = 0; i < SETS_COUNT(layers); i++) {
		const char *name = sets_call_getenv(call, layers[i].variable);
		locale_t next = name ? newlocale(layers[i].mask, name, locale) : 0;

		locale = next ? next : locale;
	}
	return locale;
}

static int compare(const void *left, const void *right)
{
	const struct item *a = left, *b = right;

	return a->order != b->order ? (a->order < b->order ? -1 : 1) : strcoll(a->name, b->name);
}

static int deliver(struct sets_call *call, const struct sets_buf *matches, sets_entry_fn *each,
		   void *arg)
{
	struct sets_map seen = {0};
	int result = 0;

	for (size_t i = 0; !result && i < count(matches); i++) {
		struct item *item = &items(matches)[i];

		if (!sets_map_get(&seen, item->name))
			result = sets_map_put(&seen, item->name, item)
					 ? sets_fail_errno(call, ENOMEM)
					 : each(call, item->name, item->st, arg);
	}
	sets_map_free(&seen, NULL);
	return result;
}

int sets_expand(struct sets_store *space, struct sets_call *call, const char *cwd, const char *text,
		sets_entry_fn *each, void *arg)
{
	struct expansion expansion = {
		.sink = {.match = on_match, .visit = on_visit},
		.expander = {.store = space, .call = call, .cwd = cwd, .sink = &expansion.sink},
		.lock = PTHREAD_MUTEX_INITIALIZER};
	struct sets_spec spec;
	int result = 0;

	if (sets_spec_is_file(cwd, text))
		return each(call, text, NULL, arg);
	expansion.locale = locale_of(call);
	if (sets_spec_parse(call, text, false, &spec) ||
	    sets_visit_start(&expansion.expander, &spec))
		result = blame(call, text);
	while (!result && count(&expansion.visits)) {
		expansion.running = expansion.visits;
		expansion.visits = (struct sets_buf){0};
		result = sets_task_each(call, count(&expansion.running), WIDTH, run, &expansion);
		free_items(&expansion.running);
	}
	if (!result && !count(&expansion.matches)) {
		sets_fail(call, ENOENT, "no match");
		result = blame(call, text);
	}
	if (!result) {
		locale_t own = uselocale(expansion.locale);

		qsort(items(&expansion.matches), count(&expansion.matches), sizeof(struct item),
		      compare);
		uselocale(own);
		result = deliver(call, &expansion.matches, each, arg);
	}
	if (expansion.locale)
		freelocale(expansion.locale);
	free_items(&expansion.visits);
	free_items(&expansion.matches);
	sets_spec_free(&spec);
	return result;
}
