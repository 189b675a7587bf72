/* From results to names. They are data: only a local source may name what is outside its store. */
#include "config.h"

#include "expand/generate.h"

#include "name/cue.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

struct source {
	const struct sets_expander *expander;
	char *dir; /* what relative results are relative to */
	bool local;
	sets_result_fn *each;
	void *arg;
};

static bool same_origin(const struct sets_name *a, const struct sets_name *b)
{
	return a->scheme == b->scheme && a->host.length && a->host.length == b->host.length &&
	       !strncasecmp(a->host.at, b->host.at, a->host.length);
}

char *sets_generate_share_user(const char *from, const char *address)
{
	struct sets_name source, target;

	if (sets_name_parse(from, &source) || sets_name_parse(address, &target) ||
	    !source.user.at || target.user.at || source.spelling != target.spelling ||
	    !same_origin(&source, &target))
		return strdup(address);
	return sets_format("%.*s%.*s@%s", (int)(target.host.at - address), address,
			   (int)source.user.length, source.user.at, target.host.at);
}

/* A new string: the name with its path cut to `length` bytes. */
static char *cut_path(const char *text, const struct sets_name *name, size_t length)
{
	return sets_format("%.*s%s", (int)(name->path.at + length - text), text,
			   name->path.at + name->path.length);
}

/* A new string: the directory that holds a name, with its slash; "" for the current one. */
static char *parent_of(const char *text)
{
	struct sets_name name;

	if (sets_name_parse(text, &name))
		return strdup("");
	size_t length = name.path.length;
	while (length > 1 && name.path.at[length - 1] == '/')
		length--;
	while (length && name.path.at[length - 1] != '/')
		length--;
	return cut_path(text, &name, length);
}

/* The name that a result of a source that is not local may have. Returns why not, or NULL. */
static const char *confine(const struct source *source, const char *text, char **result)
{
	struct sets_name dir, name;

	if (sets_name_parse(source->dir, &dir) || sets_name_parse(text, &name))
		return "not a name";
	if (name.spelling != SETS_SPELT_PATH) {
		if (!same_origin(&dir, &name) || name.user.at)
			return "a database that is not a local file may name only files on its own "
			       "store";
		*result = sets_generate_share_user(source->dir, text);
		return NULL;
	}
	if (!dir.host.length && *text == '/')
		return "a database that is not a local file may give only relative names";

	char joined[SETS_NAME_MAX],
		*base = *text == '/' ? cut_path(source->dir, &dir, 0) : strdup(source->dir);
	if (base && sets_name_join(base, text + strspn(text, "/"), joined, sizeof(joined)) >= 0)
		*result = strdup(joined);
	free(base);
	return NULL;
}

static bool climbs(const char *text)
{
	struct sets_span path = {text, strlen(text)}, component;

	while (sets_path_next(&path, &component))
		if (sets_span_is(component, ".."))
			return true;
	return false;
}

static int take_row(const char *text, void *arg)
{
	const struct source *source = arg;
	struct sets_sink *sink = source->expander->sink;
	const char *refusal = NULL;
	struct sets_name parsed;
	char *name = NULL;

	if (!text && sink->flush)
		sink->flush(sink);
	if (!text || !*text)
		return 0;
	if (!source->local)
		refusal = climbs(text) ? "a database that is not a local file may not use \"..\""
				       : confine(source, text, &name);
	else if (*text == '/' || sets_name_parse(text, &parsed) ||
		 parsed.spelling != SETS_SPELT_PATH)
		name = strdup(text);
	else
		name = sets_format("%s%s", source->dir, text);
	if (name && sets_path_has_cue(text) &&
	    !(source->local && sets_spec_is_file(source->expander->cwd, name)))
		refusal = "a result may not hold a cue";

	struct sets_call failure = {0};
	if (refusal)
		sets_fail(&failure, EPERM, "%s", refusal);
	int result = refusal ? source->each(text, &failure, source->arg)
		     : name  ? source->each(name, NULL, source->arg)
			     : sets_fail_errno(source->expander->call, ENOMEM);
	free(name);
	return result;
}

static int run_query(struct source *source, const char *address, const char *sql)
{
	const struct sets_expander *expander = source->expander;
	struct sets_file *file = NULL;

	if (!source->local &&
	    sets_store_open(expander->store, expander->call, address, SETS_OPEN_SEQUENTIAL, &file))
		return -1;
	int result = sets_query(expander->call, address, file, sql, take_row, source);
	sets_file_close(file);
	return result;
}

int sets_generate(const struct sets_expander *expander, const char *name,
		  const struct sets_step *step, sets_result_fn *each, void *arg)
{
	bool query = step->kind == SETS_STEP_QUERY;
	char *bare = sets_visit_retail(name, query || !*name ? "" : "/");
	char *address = bare ? sets_visit_address(expander->cwd, *bare ? bare : ".") : NULL;
	struct source source = {.expander = expander, .each = each, .arg = arg};
	struct sets_name parsed;
	struct stat st;
	int result;

	source.dir = !address ? NULL : query ? parent_of(bare) : strdup(bare);
	bool path = source.dir && !sets_name_parse(address, &parsed) &&
		    parsed.spelling == SETS_SPELT_PATH;
	source.local = path && !stat(address, &st);
	if (!source.dir)
		result = sets_fail_errno(expander->call, ENOMEM);
	else if (query && source.local && !S_ISREG(st.st_mode))
		result = sets_fail(expander->call, EINVAL,
				   "a query needs a database file before it");
	else if (query)
		result = run_query(&source, address, step->text);
	else if (source.local)
		result = sets_program(expander->call, address, step->text, take_row, &source);
	else if (path)
		result = sets_fail_errno(expander->call, errno);
	else
		result = sets_fail(expander->call, EINVAL,
				   "a program runs only in a local directory");
	free(source.dir);
	free(address);
	free(bare);
	return result;
}
