#include "config.h"

#include "expand/spec.h"

#include "expand/visit.h"
#include "name/cue.h"
#include "name/suffix.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define QUERY_START "sql:("
#define PROGRAM_START "exec:("
#define STEPS_MAX 1000000

struct parser {
	struct sets_spec *spec;
	size_t capacity, steps_in_all;
	bool allow_exec;

	/* The pattern in hand. */
	struct sets_name name;
	struct sets_buf root, steps;
	unsigned trees;
};

static bool starts(const char *text, const char *start)
{
	return !strncmp(text, start, strlen(start));
}

bool sets_spec_is_special(const char *text)
{
	return text[strcspn(text, "*?[{\\(")];
}

bool sets_spec_is_file(const char *cwd, const char *text)
{
	char *path = sets_visit_address(cwd, text);
	struct stat st;
	bool exists = path && !lstat(path, &st);

	free(path);
	return exists;
}

ssize_t sets_spec_generator(const char *text)
{
	bool program = starts(text, PROGRAM_START);
	unsigned depth = 0;
	char quote = 0;

	if (!program && !starts(text, QUERY_START))
		return 0;
	for (const char *at = text; *at; at++) {
		if (program && *at == '\\' && at[1] && quote != '\'')
			at++;
		else if (quote)
			quote = *at == quote ? 0 : quote;
		else if (*at == '\'' || *at == '"')
			quote = *at;
		else if (*at == '(')
			depth++;
		else if (*at == ')' && !--depth)
			return at + 1 - text;
	}
	return -1;
}

void sets_spec_escape(struct sets_buf *out, const char *text, bool once)
{
	struct sets_name name;
	const char *path = sets_name_parse(text, &name) ? text : name.path.at;
	const char *end = name.query.at ? name.query.at - 1 : text + strlen(text);
	const char *component = text;

	for (const char *at = text; *at; at++) {
		if (once && *at == '\\' && at[1] && strchr("*?[{\\(", at[1]))
			sets_buf_add(out, at++, 1);
		else if (strchr(at >= path && at < end ? "*?[{\\" : "{\\", *at) ||
			 (*at == '(' && at == strchr(component, '(') &&
			  sets_spec_generator(component)))
			sets_buf_puts(out, "\\");
		sets_buf_add(out, at, 1);
		if (*at == '/')
			component = at + 1;
	}
}

static void add_unescaped(struct sets_buf *out, struct sets_span text)
{
	sets_buf_add(out, "", 0);
	for (size_t i = 0; i < text.length; i++) {
		i += text.at[i] == '\\' && i + 1 < text.length;
		sets_buf_add(out, text.at + i, 1);
	}
}

static char *unescaped(const char *from, const char *to)
{
	struct sets_buf text = {0};

	add_unescaped(&text, (struct sets_span){from, (size_t)(to - from)});
	return sets_buf_take(&text);
}

/* The first character that is a wildcard, or NULL. */
static const char *first_wildcard(const char *at, const char *end)
{
	for (; at < end; at++) {
		if (*at == '\\')
			at++;
		else if (*at == '*' || *at == '?' ||
			 (*at == '[' && end - at > 2 &&
			  memchr(at + 2, ']', (size_t)(end - at - 2))))
			return at;
	}
	return NULL;
}

/* A component as fnmatch() takes it: what %XX stands for is literal. */
static char *glob_text(const struct parser *parser, struct sets_span component)
{
	struct sets_buf text = {0};

	for (size_t i = 0; i < component.length; i++) {
		const char *at = component.at + i;
		char byte[2];

		if (*at == '\\') {
			sets_buf_puts(&text, "\\");
			sets_buf_add(&text, i + 1 < component.length ? component.at + ++i : at, 1);
		} else if (sets_name_escapes(&parser->name) && i + 2 < component.length &&
			   sets_unescape((struct sets_span){at, 3}, byte, sizeof(byte)) == 1) {
			sets_buf_printf(&text, "%s%s", strchr("*?[]\\!^-", *byte) ? "\\" : "",
					byte);
			i += 2;
		} else {
			sets_buf_add(&text, at, 1);
		}
	}
	return sets_buf_take(&text);
}

static bool spells_a_container(const struct parser *parser, const char *glob)
{
	return sets_name_suggests_archive((struct sets_span){glob, strlen(glob)}) ||
	       (parser->name.scheme && parser->name.scheme->web && sets_visit_suggests_page(glob));
}

static bool make_glob(const struct parser *parser, struct sets_span component,
		      struct sets_step *step)
{
	step->kind = SETS_STEP_GLOB;
	step->text = glob_text(parser, component);
	if (!step->text)
		return false;

	const char *end = strchr(step->text, '\0'), *wild = first_wildcard(step->text, end);
	const char *tail = end;
	while (wild && tail > wild && !strchr("*?[]\\", tail[-1]))
		tail--;
	step->prefix = unescaped(step->text, wild ? wild : end);
	step->suffix = strdup(tail);
	step->simple = wild && *wild == '*' && tail == wild + 1;
	step->enters = spells_a_container(parser, step->text);
	return step->prefix && step->suffix;
}

static void free_step(struct sets_step *step)
{
	free(step->text);
	free(step->prefix);
	free(step->suffix);
}

static int add_step(struct parser *parser, struct sets_call *call, struct sets_step step, bool made)
{
	step.pattern = (uint32_t)parser->spec->count;
	if (++parser->steps_in_all > STEPS_MAX) {
		free_step(&step);
		return sets_fail(call, E2BIG, "it has more than %d components in all", STEPS_MAX);
	}
	if (made)
		sets_buf_add(&parser->steps, &step, sizeof(step));
	if (made && !parser->steps.failed)
		return 0;
	free_step(&step);
	return sets_fail_errno(call, ENOMEM);
}

static int add_generator(struct parser *parser, struct sets_call *call, struct sets_span component)
{
	bool program = starts(component.at, PROGRAM_START);
	size_t start = strlen(program ? PROGRAM_START : QUERY_START);

	if (program && !parser->allow_exec)
		return sets_fail(call, EPERM, "programs run only with --allow-exec");
	if (!program && !parser->root.length && !parser->steps.length)
		return sets_fail(call, EINVAL,
				 "a query needs a database before it: FILE/sql:(...)");
	struct sets_step step = {
		.kind = program ? SETS_STEP_PROGRAM : SETS_STEP_QUERY,
		.text = strndup(component.at + start, component.length - start - 1)};
	parser->spec->repeats = true;
	/* A database is a file, so its name in a message has no slash after it. */
	while (!program && !parser->steps.length && parser->root.length > 1 &&
	       parser->root.data[parser->root.length - 1] == '/')
		sets_buf_truncate(&parser->root, parser->root.length - 1);
	return add_step(parser, call, step, step.text);
}

static int add_tree(struct parser *parser, struct sets_call *call)
{
	const struct sets_step *steps = (const struct sets_step *)parser->steps.data;
	size_t count = parser->steps.length / sizeof(*steps);

	if (count && steps[count - 1].kind == SETS_STEP_TREE)
		return 0;
	parser->spec->repeats |= parser->trees++ > 0;
	return add_step(parser, call,
			(struct sets_step){.kind = SETS_STEP_TREE,
					   .leading = !count && !parser->root.length},
			true);
}

static int add_component(struct parser *parser, struct sets_call *call, struct sets_span component)
{
	const char *end = component.at + component.length;
	bool listed = sets_cue_find(component, NULL) == SETS_CUE_NONE &&
		      !sets_span_is(component, ".") && !sets_span_is(component, "..");
	struct sets_step step = {.kind = SETS_STEP_LITERAL};

	if (sets_span_is(component, "**"))
		return add_tree(parser, call);
	/* Below a tree every directory is listed anyway, which saves asking for the name. */
	if (listed && (parser->trees || first_wildcard(component.at, end))) {
		bool made = make_glob(parser, component, &step);

		return add_step(parser, call, step, made);
	}
	if (!parser->steps.length) {
		add_unescaped(&parser->root, component);
		return 0;
	}
	step.text = unescaped(component.at, end);
	return add_step(parser, call, step, step.text);
}

static int parse_path(struct parser *parser, struct sets_call *call, const char *at)
{
	bool web = parser->name.spelling == SETS_SPELT_URL && parser->name.scheme->web;
	const char *ends = web ? "/?#" : "/";
	bool slash = false;

	while (*at && !(web && strchr("?#", *at))) {
		slash = *at == '/';
		if (slash) {
			sets_buf_add(&parser->root, at++, !parser->steps.length);
			continue;
		}
		ssize_t length = sets_spec_generator(at);
		if (length < 0 || (length && !strchr(ends, at[length])))
			return sets_fail(call, EINVAL,
					 "%.*s...) must be closed, and a whole component",
					 (int)strcspn(at, "(") + 1, at);
		struct sets_span component = {at, length ? (size_t)length : strcspn(at, ends)};
		if (length ? add_generator(parser, call, component)
			   : add_component(parser, call, component))
			return -1;
		at += component.length;
	}
	add_unescaped(&parser->root, (struct sets_span){at, strlen(at)});
	return add_step(parser, call, (struct sets_step){.kind = SETS_STEP_END, .slash = slash},
			true);
}

static int add_pattern(struct sets_call *call, const char *text, void *arg)
{
	struct parser *parser = arg;
	struct sets_spec *spec = parser->spec;
	const char *trouble = sets_name_parse(text, &parser->name);

	if (trouble)
		return sets_fail(call, EINVAL, "%s", trouble);
	if (spec->count == parser->capacity) {
		parser->capacity = 2 * parser->capacity + 1;
		void *more =
			reallocarray(spec->patterns, parser->capacity, sizeof(*spec->patterns));
		if (!more)
			return sets_fail_errno(call, ENOMEM);
		spec->patterns = more;
	}
	parser->trees = 0;
	add_unescaped(&parser->root,
		      (struct sets_span){text, (size_t)(parser->name.path.at - text)});
	if (parse_path(parser, call, parser->name.path.at))
		return -1;
	char *root = sets_buf_take(&parser->root);
	if (!root)
		return sets_fail_errno(call, ENOMEM);
	spec->repeats |= spec->count > 0;
	spec->patterns[spec->count++] =
		(struct sets_pattern){root, (struct sets_step *)sets_buf_take(&parser->steps)};
	return 0;
}

int sets_spec_parse(struct sets_call *call, const char *text, bool allow_exec,
		    struct sets_spec *spec)
{
	struct parser parser = {.spec = spec, .allow_exec = allow_exec};

	*spec = (struct sets_spec){0};
	if (strlen(text) >= SETS_NAME_MAX)
		return sets_fail_errno(call, ENAMETOOLONG);
	int result = sets_braces(call, text, add_pattern, &parser);
	for (size_t i = 0; i < parser.steps.length / sizeof(struct sets_step); i++)
		free_step((struct sets_step *)parser.steps.data + i);
	sets_buf_free(&parser.steps);
	sets_buf_free(&parser.root);
	return result;
}

void sets_spec_free(struct sets_spec *spec)
{
	for (size_t i = 0; i < spec->count; i++) {
		for (struct sets_step *step = spec->patterns[i].steps; step->kind; step++)
			free_step(step);
		free(spec->patterns[i].steps);
		free(spec->patterns[i].root);
	}
	free(spec->patterns);
	*spec = (struct sets_spec){0};
}
