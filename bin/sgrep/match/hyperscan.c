#include "config.h"

#include "sgrep/match/hyperscan.h"

#if __has_include(<hs/hs.h>)

#include "sgrep/match/translate.h"
#include "sgrep/memory.h"
#include "sgrep/text.h"

#include <ctype.h>
#include <dlfcn.h>
#include <hs/hs.h>

/* It reports every end of a match. After this many in one line, start again on the next. */
#define REPEATS_MAX 8

/* A start may cost time in proportion to the text given, so it gets about this much. */
#define SLICE 65536

#define FUNCTIONS(F)                                                                               \
	F(valid_platform)                                                                          \
	F(expression_info)                                                                         \
	F(compile) F(free_compile_error) F(free_database) F(alloc_scratch) F(free_scratch) F(scan)
#define DECLARE(name) __typeof__(hs_##name) *(name);
#define RESOLVE(name) (hs.name = (__typeof__(hs.name))dlsym(library, "hs_" #name)) &&

static struct {
	FUNCTIONS(DECLARE)
} hs;

struct hyperscan {
	hs_database_t *database;
	bool exact;
};

struct scan {
	const char *text;
	const char *next; /* the end of the last line found */
	int repeats;
	bool told_to_stop;
	line_fn *found;
	void *arg;
};

static bool load(void)
{
	void *library = dlopen("libhs.so.5", RTLD_LAZY);

	return library && FUNCTIONS(RESOLVE) hs.valid_platform() == HS_SUCCESS;
}

/* It knows no other end of a line, and no letters beyond ASCII. */
static bool suits(const struct match_options *options)
{
	for (int byte = 128; byte < 256 && !options->utf8; byte++)
		if (isalnum(byte))
			return false;
	return options->eol == '\n';
}

/* Empty matches are left to PCRE2: they are not always reported in order. */
static hs_database_t *compile(const char *source, unsigned flags)
{
	hs_compile_error_t *error = NULL;
	hs_database_t *database = NULL;
	hs_expr_info_t *info = NULL;

	if (hs.expression_info(source, flags, &info, &error) == HS_SUCCESS && info->min_width)
		hs.compile(source, flags, HS_MODE_BLOCK, NULL, &database, &error);
	if (error)
		hs.free_compile_error(error);
	free(info);
	return database;
}

struct hyperscan *sets_hyperscan_new(const struct syntax *syntax)
{
	unsigned flags = HS_FLAG_MULTILINE | (syntax->options.ignore_case ? HS_FLAG_CASELESS : 0);
	struct hyperscan made = {0};
	struct sets_buf source = {0};

	if (!suits(&syntax->options) || !load())
		return NULL;
	sets_translate(&source, syntax, syntax->branches, syntax->branch_count,
		       (struct translation){.purpose = FOR_FIRST});
	made.database = source.data ? compile(source.data, flags) : NULL;
	made.exact = made.database;
	if (!made.exact && source.data)
		made.database = compile(source.data, flags | HS_FLAG_PREFILTER);
	sets_buf_free(&source);
	return made.database ? memcpy(sets_must(malloc(sizeof(made))), &made, sizeof(made)) : NULL;
}

void sets_hyperscan_free(struct hyperscan *hyperscan)
{
	if (hyperscan)
		hs.free_database(hyperscan->database);
	free(hyperscan);
}

bool sets_hyperscan_is_exact(const struct hyperscan *hyperscan)
{
	return hyperscan->exact;
}

void sets_hyperscan_release(void *scratch)
{
	if (scratch)
		hs.free_scratch(scratch);
}

static int on_match(unsigned id, unsigned long long from, unsigned long long to, unsigned flags,
		    void *arg)
{
	struct scan *scan = arg;
	const char *at = scan->text + to;

	(void)id, (void)from, (void)flags;
	if (at < scan->next)
		return ++scan->repeats > REPEATS_MAX;
	const char *line = sets_line_start(scan->next, at, '\n');

	scan->next = sets_line_end(at, '\n');
	scan->repeats = 0;
	scan->told_to_stop = !scan->found(scan->arg, line, scan->next);
	return scan->told_to_stop;
}

const char *sets_hyperscan_lines(const struct hyperscan *hyperscan, void **scratch,
				 const char *text, const char *end, line_fn *found, void *arg)
{
	struct scan scan = {.next = text, .found = found, .arg = arg};

	if (!*scratch && hs.alloc_scratch(hyperscan->database, (hs_scratch_t **)scratch))
		return text;
	while (scan.next < end && !scan.told_to_stop) {
		const char *stop =
			end - scan.next > SLICE ? sets_line_end(scan.next + SLICE, '\n') : end;

		scan.text = scan.next;
		if (stop - scan.text > INT32_MAX)
			break;
		hs_error_t result =
			hs.scan(hyperscan->database, scan.text, (unsigned)(stop - scan.text) - 1, 0,
				*scratch, on_match, &scan);

		if (result == HS_SUCCESS)
			scan.next = stop;
		else if (result != HS_SCAN_TERMINATED)
			break;
	}
	return scan.next;
}

#else

struct hyperscan *sets_hyperscan_new(const struct syntax *syntax)
{
	(void)syntax;
	return NULL;
}

void sets_hyperscan_free(struct hyperscan *hyperscan)
{
	(void)hyperscan;
}

bool sets_hyperscan_is_exact(const struct hyperscan *hyperscan)
{
	(void)hyperscan;
	return false;
}

void sets_hyperscan_release(void *scratch)
{
	(void)scratch;
}

const char *sets_hyperscan_lines(const struct hyperscan *hyperscan, void **scratch,
				 const char *text, const char *end, line_fn *found, void *arg)
{
	(void)hyperscan, (void)scratch, (void)end, (void)found, (void)arg;
	return text;
}

#endif
