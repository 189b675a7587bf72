/*
 * Patterns that are only strings never reach PCRE2. For the rest, it sees just the lines that hold
 * a required string, or, where there is none, slices of many lines.
 */
#include "config.h"

#include "sgrep/match/matcher.h"

#include "base/call.h"
#include "sgrep/match/hyperscan.h"
#include "sgrep/match/needles.h"
#include "sgrep/match/regex.h"
#include "sgrep/match/required.h"
#include "sgrep/match/shape.h"
#include "sgrep/text.h"
#include "sgrep/memory.h"

#include <stdlib.h>

/* PCRE2 compiles to 64 KiB at most, so a long list is cut into parts of about this many nodes. */
#define PART_WEIGHT 200

/* Strings more common than this rule out too few lines to be worth finding. */
#define SHARE_MAX 0.03
#define SHAPE_SHARE_MAX 0.1
/* And for those more common than this there may be a better way. */
#define SHARE_WEAK 0.002

/*
 * Hyperscan takes a little over a nanosecond a byte. It is loaded once the search has lost as much
 * time to that rate as loading and compiling will take, and not for huge trees.
 */
#define HYPERSCAN_AFTER (3 * SETS_MS)
#define HYPERSCAN_AFTER_PER_NODE (SETS_MS / 20)
#define HYPERSCAN_WEIGHT_MAX 5000

struct matcher {
	struct syntax syntax;
	struct regex **parts;
	size_t part_count;

	struct needles *needles; /* if set, every match holds one, whose owner is its part */
	bool exact;		 /* the needles are the matches */
	bool empty;		 /* and so is the empty string */
	struct needles *odd;	 /* letters that the needles would miss */
	struct shape shape;	 /* without needles */

	atomic_bool may_switch;
	_Atomic int64_t patience; /* with PCRE2, in nanoseconds */
	_Atomic(struct hyperscan *) hyperscan;
};

/* How a search of some lines ended. */
enum outcome {
	FAULT = -1,
	GO_ON,
	ENOUGH
};

struct searcher {
	struct matcher *matcher;
	struct runner *runner;
	const struct hyperscan *hyperscan; /* the matcher's, when this search began */
	void *scratch;
	size_t *tried; /* for each part, the last line on which it ran */
	size_t line;
	bool line_wide, line_odd; /* of the line whose spans are being found */

	line_fn *found;
	void *arg;
	bool ascii;
	enum outcome outcome; /* of a callback from Hyperscan */
};

static size_t weight(const struct node *node)
{
	size_t sum = 1 + node->length / 4;

	for (const struct node *child = node->child; child; child = child->next)
		sum += weight(child);
	if (node->kind == NODE_REPEAT && sum <= PART_WEIGHT)
		sum *= (size_t)(node->max > node->min ? node->max : node->min + 1);
	return sum;
}

static void add_part(struct matcher *matcher, struct regex *regex)
{
	matcher->parts = sets_grow(matcher->parts, matcher->part_count, sizeof(struct regex *));
	matcher->parts[matcher->part_count++] = regex;
}

/* Cut the branches into parts, and gather their strings. */
static void plan(struct matcher *matcher)
{
	struct syntax *syntax = &matcher->syntax;
	bool perl = syntax->options.dialect == DIALECT_PERL, fold = syntax->options.ignore_case;
	struct needle *list = NULL;
	size_t count = 0, first = 0, load = 0, total = 0;
	double share = 0;

	matcher->exact = !perl;
	for (size_t i = 0; i < syntax->branch_count; i++) {
		const struct branch *branch = &syntax->branches[i];
		struct required required = sets_required(syntax, branch->root);

		matcher->exact &= required.exact;
		share += sets_strings_share(&required.strings, fold);
		for (size_t j = 0; j < required.strings.count; j++) {
			const struct string *string = &required.strings.items[j];

			matcher->empty |= !string->length;
			if (!string->length)
				continue;
			list = sets_grow(list, count, sizeof(*list));
			list[count++] = (struct needle){string->text, string->length,
							perl ? 0 : matcher->part_count, NULL};
		}
		load += weight(branch->root);
		if (!perl &&
		    (i + 1 == syntax->branch_count || branch->backrefs != branch[1].backrefs ||
		     load + weight(branch[1].root) > PART_WEIGHT)) {
			add_part(matcher, sets_regex_new(syntax, &syntax->branches[first],
							 i + 1 - first, load));
			first = i + 1;
			total += load;
			load = 0;
		}
	}
	bool vector = sets_needles_can_vector();

	if (!matcher->exact && !perl && syntax->branch_count == 1 && share > SHARE_WEAK)
		matcher->shape = sets_shape_of(syntax, syntax->branches->root);
	if (matcher->shape.share > SHAPE_SHARE_MAX || matcher->shape.share >= share / 2)
		matcher->shape.length = 0;
	if (matcher->exact || (!matcher->empty && !matcher->shape.length &&
			       (share < SHARE_MAX || matcher->part_count > 1 || perl)))
		matcher->needles = sets_needles_new(list, count, fold, vector);
	if (matcher->needles && syntax->odd_letters)
		matcher->odd = sets_needles_new(
			(struct needle[]){{LONG_S, 2, 0, NULL}, {DOTLESS_I, 2, 0, NULL}}, 2, false,
			vector);
	free(list);
	matcher->may_switch = !matcher->exact && !perl && total <= HYPERSCAN_WEIGHT_MAX;
	matcher->patience = HYPERSCAN_AFTER + HYPERSCAN_AFTER_PER_NODE * (int64_t)total;
}

/* Long lists compile part by part, when a line calls for one. */
static bool compiles(struct matcher *matcher)
{
	if (matcher->exact || matcher->part_count != 1)
		return true;
	struct runner *runner = sets_runner_new();
	bool good = !sets_regex_check(*matcher->parts, runner);

	if (!good)
		sets_tool_warn("%s", sets_runner_fault(runner));
	sets_runner_free(runner);
	return good;
}

static bool parse(struct matcher *matcher, const struct pattern *patterns, size_t count)
{
	bool good = true;

	if (matcher->syntax.options.dialect == DIALECT_PERL) {
		if (count > 1) {
			sets_tool_warn("the -P option only supports a single pattern");
			return false;
		}
		add_part(matcher, sets_regex_new_perl(&matcher->syntax, patterns));
		if (!compiles(matcher))
			return false;
		sets_parse_perl(&matcher->syntax, patterns);
		return true;
	}
	for (const struct pattern *pattern = patterns; pattern < patterns + count; pattern++) {
		const char *fault = sets_parse_posix(&matcher->syntax, pattern);

		if (fault && pattern->file)
			sets_tool_warn("%s:%zu: %s", pattern->file, pattern->line, fault);
		else if (fault)
			sets_tool_warn("%s", fault);
		good &= !fault;
	}
	return good;
}

static bool mention_mistakes(const struct syntax *syntax)
{
	const struct sets_buf *names = &syntax->stray_repeats;

	for (size_t at = 0; at < names->length; at += strlen(names->data + at) + 1)
		sets_tool_warn("warning: %s at start of expression", names->data + at);
	if (syntax->bare_class)
		sets_tool_warn("character class syntax is [[:space:]], not [:space:]");
	return !syntax->bare_class;
}

struct matcher *sets_matcher_new(const struct match_options *options,
				 const struct pattern *patterns, size_t count)
{
	struct matcher *matcher = sets_must(calloc(1, sizeof(*matcher)));

	matcher->syntax.options = *options;
	matcher->syntax.wide = options->utf8 && options->words && options->dialect != DIALECT_PERL;
	if (parse(matcher, patterns, count) && mention_mistakes(&matcher->syntax)) {
		plan(matcher);
		if (compiles(matcher))
			return matcher;
	}
	sets_matcher_free(matcher);
	return NULL;
}

void sets_matcher_free(struct matcher *matcher)
{
	for (size_t i = 0; i < matcher->part_count; i++)
		sets_regex_free(matcher->parts[i]);
	free(matcher->parts);
	sets_needles_free(matcher->needles);
	sets_needles_free(matcher->odd);
	sets_hyperscan_free(matcher->hyperscan);
	sets_syntax_free(&matcher->syntax);
	free(matcher);
}

struct searcher *sets_searcher_new(struct matcher *matcher)
{
	struct searcher *searcher = sets_must(calloc(1, sizeof(*searcher)));

	searcher->matcher = matcher;
	searcher->runner = sets_runner_new();
	searcher->tried = sets_must(calloc(matcher->part_count + 1, sizeof(size_t)));
	return searcher;
}

void sets_searcher_free(struct searcher *searcher)
{
	sets_runner_free(searcher->runner);
	sets_hyperscan_release(searcher->scratch);
	free(searcher->tried);
	free(searcher);
}

const char *sets_searcher_fault(const struct searcher *searcher)
{
	return sets_runner_fault(searcher->runner);
}

/* Whether -w and -x let a match lie there. */
static bool fits(const struct match_options *options, const char *line, size_t length,
		 struct span span)
{
	if (options->lines)
		return !span.start && span.end == length;
	return !options->words ||
	       (sets_holds(AT_NO_WORD_BEFORE, line, length, span.start, options->utf8) &&
		sets_holds(AT_NO_WORD_AFTER, line, length, span.end, options->utf8));
}

/* The first needle that fits, from one that was found `at`, which may be NULL. */
static bool fitting_needle(const struct matcher *matcher, const char *line, size_t length,
			   const char *at, const struct needle *needle, struct span *span)
{
	const struct match_options *options = &matcher->syntax.options;

	for (; at; at = sets_needles_find(matcher->needles, at + 1, line + length, &needle)) {
		for (; needle; needle = needle->shorter) {
			span->start = (size_t)(at - line);
			span->end = span->start + needle->length;
			if (fits(options, line, length, *span))
				return true;
		}
		if (options->lines)
			break;
	}
	return false;
}

static bool exact_span(const struct matcher *matcher, const char *line, size_t length, size_t from,
		       struct span *span)
{
	const struct needle *needle = NULL;
	const char *at = sets_needles_find(matcher->needles, line + from, line + length, &needle);

	return fitting_needle(matcher, line, length, at, needle, span);
}

static bool empty_fits(const struct match_options *options, const char *line, size_t length)
{
	for (size_t at = 0; at <= (options->lines ? 0 : length); at++)
		if (fits(options, line, length, (struct span){at, at}))
			return true;
	return false;
}

static struct subject subject_of(const struct searcher *searcher, const char *line, const char *end)
{
	bool wide = searcher->matcher->syntax.wide && !searcher->ascii &&
		    sets_text_skip_ascii(line, end) < end;

	return (struct subject){line, (size_t)(end - line) - 1, wide};
}

static int test_all_parts(struct searcher *searcher, const char *line, const char *end)
{
	struct subject subject = subject_of(searcher, line, end);
	int result = 0;

	for (size_t i = 0; i < searcher->matcher->part_count && !result; i++)
		result = sets_regex_test(searcher->matcher->parts[i], searcher->runner, &subject);
	return result;
}

/* Run the parts whose needles are in a line, from the first that was found. */
static int test_owners(struct searcher *searcher, const char *line, const char *end, const char *at,
		       const struct needle *needle)
{
	const struct matcher *matcher = searcher->matcher;
	struct subject subject = subject_of(searcher, line, end);

	if (matcher->part_count == 1)
		return sets_regex_test(*matcher->parts, searcher->runner, &subject);
	searcher->line++;
	for (; at; at = sets_needles_find(matcher->needles, at + 1, end - 1, &needle)) {
		for (; needle; needle = needle->shorter) {
			if (searcher->tried[needle->owner] == searcher->line)
				continue;
			searcher->tried[needle->owner] = searcher->line;
			int result = sets_regex_test(matcher->parts[needle->owner],
						     searcher->runner, &subject);

			if (result)
				return result;
		}
	}
	return 0;
}

static enum outcome tell(struct searcher *searcher, int result, const char *line, const char *end)
{
	if (result <= 0)
		return result ? FAULT : GO_ON;
	return searcher->found(searcher->arg, line, end) ? GO_ON : ENOUGH;
}

static enum outcome by_needles(struct searcher *searcher, const char *text, const char *end)
{
	const struct matcher *matcher = searcher->matcher;
	const char eol = matcher->syntax.options.eol;
	enum outcome outcome = GO_ON;
	const struct needle *needle;
	const char *at;
	struct span span;

	while (!outcome && (at = sets_needles_find(matcher->needles, text, end, &needle))) {
		const char *line = sets_line_start(text, at, eol);

		text = sets_line_end(at, eol);
		int result = matcher->exact
				     ? fitting_needle(matcher, line, (size_t)(text - line) - 1, at,
						      needle, &span)
				     : test_owners(searcher, line, text, at, needle);

		outcome = tell(searcher, result, line, text);
	}
	return outcome;
}

static enum outcome by_shape(struct searcher *searcher, const char *text, const char *end)
{
	const struct matcher *matcher = searcher->matcher;
	enum outcome outcome = GO_ON;

	for (const char *at; !outcome && (at = sets_shape_find(&matcher->shape, text, end));) {
		const char *line = sets_line_start(text, at, matcher->syntax.options.eol);

		text = sets_line_end(at, matcher->syntax.options.eol);
		outcome = tell(searcher, test_all_parts(searcher, line, text), line, text);
	}
	return outcome;
}

static enum outcome by_lines(struct searcher *searcher, const char *text, const char *end,
			     bool exact)
{
	const struct matcher *matcher = searcher->matcher;
	enum outcome outcome = GO_ON;
	struct span span;

	while (!outcome && text < end) {
		const char *line = text;

		text = sets_line_end(line, matcher->syntax.options.eol);
		size_t length = (size_t)(text - line) - 1;
		int result = exact ? empty_fits(&matcher->syntax.options, line, length) ||
					     exact_span(matcher, line, length, 0, &span)
				   : test_all_parts(searcher, line, text);

		outcome = tell(searcher, result, line, text);
	}
	return outcome;
}

static enum outcome by_slices(struct searcher *searcher, const char *text, const char *end)
{
	const char eol = searcher->matcher->syntax.options.eol;
	enum outcome outcome = GO_ON;
	const char *stop = text;

	while (!outcome && text < end) {
		if (text == stop)
			stop = end - text > REGEX_SLICE
				       ? sets_line_start(text, text + REGEX_SLICE, eol)
				       : end;
		size_t place;
		int result = -1;

		if (text == stop)
			stop = sets_line_end(text, eol);
		else
			result = sets_regex_scan(
				*searcher->matcher->parts, searcher->runner,
				&(struct subject){text, (size_t)(stop - text) - 1, false}, &place);
		if (result > 0) {
			const char *line = sets_line_start(text, text + place, eol);

			text = sets_line_end(text + place, eol);
			outcome = tell(searcher, result, line, text);
		} else {
			outcome = result ? by_lines(searcher, text, stop, false) : GO_ON;
			text = stop;
		}
	}
	return outcome;
}

static bool on_proposed_line(void *arg, const char *line, const char *end)
{
	struct searcher *searcher = arg;
	bool exact = sets_hyperscan_is_exact(searcher->hyperscan);

	searcher->outcome =
		tell(searcher, exact ? 1 : test_all_parts(searcher, line, end), line, end);
	return searcher->outcome == GO_ON;
}

static enum outcome by_best_way(struct searcher *searcher, const char *text, const char *end)
{
	const struct matcher *matcher = searcher->matcher;

	if (searcher->hyperscan) {
		searcher->outcome = GO_ON;
		text = sets_hyperscan_lines(searcher->hyperscan, &searcher->scratch, text, end,
					    on_proposed_line, searcher);
		if (searcher->outcome)
			return searcher->outcome;
	}
	if (matcher->needles && !matcher->empty)
		return by_needles(searcher, text, end);
	if (matcher->shape.length)
		return by_shape(searcher, text, end);
	if (matcher->exact || matcher->part_count > 1 ||
	    matcher->syntax.options.dialect == DIALECT_PERL)
		return by_lines(searcher, text, end, matcher->exact);
	return by_slices(searcher, text, end);
}

static const char *next_odd_letter(const struct matcher *matcher, const char *text, const char *end)
{
	const struct needle *needle;

	text = matcher->odd ? sets_needles_find(matcher->odd, text, end, &needle) : NULL;
	return text ? text : end;
}

/* The next character that by_best_way() would get wrong, or end. */
static const char *next_exception(const struct searcher *searcher, const char *text,
				  const char *end)
{
	if (searcher->matcher->needles && !searcher->hyperscan)
		return next_odd_letter(searcher->matcher, text, end);
	return searcher->matcher->syntax.wide ? sets_text_skip_ascii(text, end) : end;
}

/* The thread that uses up the last of it loads Hyperscan, while the others go on. */
static void spend_patience(struct matcher *matcher, int64_t lost)
{
	if (atomic_fetch_sub(&matcher->patience, lost) <= lost &&
	    atomic_exchange(&matcher->may_switch, false))
		matcher->hyperscan = sets_hyperscan_new(&matcher->syntax);
}

int sets_search_lines(struct searcher *searcher, const char *text, const char *end, bool ascii,
		      line_fn *found, void *arg)
{
	const char eol = searcher->matcher->syntax.options.eol;
	enum outcome outcome = GO_ON;
	const int64_t bytes = end - text;
	int64_t began =
		searcher->matcher->may_switch && bytes > REGEX_SLICE ? sets_thread_time() : 0;

	searcher->found = found;
	searcher->arg = arg;
	searcher->ascii = ascii;
	searcher->hyperscan = searcher->matcher->hyperscan;
	while (!outcome && text < end) {
		const char *at = ascii ? end : next_exception(searcher, text, end);
		const char *line = at < end ? sets_line_start(text, at, eol) : end;

		outcome = by_best_way(searcher, text, line);
		text = at < end ? sets_line_end(at, eol) : end;
		if (!outcome)
			outcome = by_lines(searcher, line, text, false);
	}
	if (began && !outcome)
		spend_patience(searcher->matcher, sets_thread_time() - began - bytes * 5 / 4);
	return outcome == FAULT ? -1 : 0;
}

/* Mark the parts that can match in a new line. */
static void mark_owners(struct searcher *searcher, const char *line, const char *end)
{
	const struct needle *needle;

	searcher->line++;
	for (; (line = sets_needles_find(searcher->matcher->needles, line, end, &needle)); line++)
		for (; needle; needle = needle->shorter)
			searcher->tried[needle->owner] = searcher->line;
}

int sets_search_span(struct searcher *searcher, const char *line, size_t length, size_t from,
		     struct span *span)
{
	const struct matcher *matcher = searcher->matcher;
	const char *end = line + length;
	int result = 0;

	if (!from) {
		searcher->line_wide = matcher->syntax.wide && sets_text_skip_ascii(line, end) < end;
		searcher->line_odd =
			searcher->line_wide && next_odd_letter(matcher, line, end) < end;
	}
	if (matcher->exact && !searcher->line_odd)
		return exact_span(matcher, line, length, from, span);
	bool by_owner = matcher->needles && matcher->part_count > 1 && !searcher->line_odd;
	struct subject subject = {line, length, searcher->line_wide};

	if (by_owner && !from)
		mark_owners(searcher, line, end);
	for (size_t i = 0; i < matcher->part_count; i++) {
		struct span one;

		if (by_owner && searcher->tried[i] != searcher->line)
			continue;
		int found =
			sets_regex_span(matcher->parts[i], searcher->runner, &subject, from, &one);

		if (found < 0)
			return -1;
		if (found && (!result || one.start < span->start ||
			      (one.start == span->start && one.end > span->end)))
			*span = one;
		result |= found;
	}
	return result;
}
