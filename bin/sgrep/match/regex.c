#include "config.h"

#include "sgrep/match/regex.h"

#include "base/call.h"
#include "sgrep/match/translate.h"
#include "sgrep/text.h"
#include "sgrep/memory.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <limits.h>
#include <wchar.h>
#include <wctype.h>

/* What backtracking may spend on a line. */
struct budget {
	size_t steps; /* from one place, besides STEPS_PER_BYTE */
	int64_t time, time_per_byte;
	size_t stack;
};

static const struct budget before_automaton = {2000, SETS_MS / 20, 0, (size_t)16 << 20};
static const struct budget last_resort = {10000000, 5 * SETS_SECOND, 1000, (size_t)1 << 30};

#define STEPS_PER_BYTE 4
#define TIME_PER_STATE 20
#define WEIGHT_MAX 100000
#define WORKSPACE_MAX ((size_t)16 << 20)

/*
 * PCRE2 counts its steps afresh from each place, and one step may cross the whole line. So a long
 * line is timed too: it gets few places and few steps at first, and more while there is time.
 */
#define FIRST_STEPS 16
#define FIRST_PLACES 32
#define PLACES_MAX 2048

struct form {
	_Atomic(pcre2_code *) code;
	bool jit;
	bool resumes; /* its search may be cut at any place, and go on from the next */
};

struct regex {
	const struct syntax *syntax;
	const struct branch *branches;
	size_t count;
	const struct pattern *perl;
	bool has_automaton;
	bool first_is_longest;
	struct budget budget;
	const uint8_t *tables;
	struct form forms[PURPOSES][2]; /* narrow, wide */
};

struct runner {
	pcre2_match_data *match;
	pcre2_match_context *context;
	pcre2_jit_stack *stack;
	size_t stack_max;
	int *workspace;
	size_t workspace_size;
	struct sets_buf capitals;
	struct sets_buf shifts; /* pairs of places, in a line and in its capitals */
	char fault[256];

	/* For callouts. */
	const struct syntax *syntax;
	size_t last_start;
	size_t longest;
};

static pthread_mutex_t compiling = PTHREAD_MUTEX_INITIALIZER;

/* How many choices of length a tree has; 2 for any that greed may get wrong. */
static int choices(const struct node *node)
{
	int count = node->kind == NODE_CHOICE || node->kind == NODE_BACKREF ? 2 : 0;

	for (const struct node *child = node->child; child && count < 2; child = child->next)
		count += choices(child);
	if (node->kind == NODE_REPEAT)
		return count ? 2 : node->min != node->max;
	return count;
}

struct regex *sets_regex_new(const struct syntax *syntax, const struct branch *branches,
			     size_t count, size_t weight)
{
	struct regex *regex = sets_must(calloc(1, sizeof(*regex)));

	*regex = (struct regex){syntax, branches, count, .has_automaton = true};
	for (size_t i = 0; i < count; i++)
		regex->has_automaton &= !branches[i].backrefs;
	regex->budget = regex->has_automaton ? before_automaton : last_resort;
	/* The bigger an automaton, the slower, so the longer backtracking is worth trying. */
	weight = weight < WEIGHT_MAX ? weight : WEIGHT_MAX;
	regex->budget.steps += STEPS_PER_BYTE * weight;
	regex->budget.time_per_byte += TIME_PER_STATE * (int64_t)weight;
	regex->first_is_longest =
		syntax->options.lines || (count == 1 && choices(branches->root) < 2);
	return regex;
}

struct regex *sets_regex_new_perl(const struct syntax *syntax, const struct pattern *pattern)
{
	struct regex *regex = sets_must(calloc(1, sizeof(*regex)));

	*regex = (struct regex){syntax, .perl = pattern, .budget = last_resort,
				.first_is_longest = true};
	return regex;
}

void sets_regex_free(struct regex *regex)
{
	for (size_t i = 0; i < PURPOSES; i++) {
		pcre2_code_free(regex->forms[i][0].code);
		pcre2_code_free(regex->forms[i][1].code);
	}
	if (regex->tables)
		pcre2_maketables_free(NULL, regex->tables);
	free(regex);
}

/* Returns PCRE2's options. */
static uint32_t write_source(const struct regex *regex, struct translation how,
			     struct sets_buf *source, pcre2_compile_context *context)
{
	static const uint32_t flags[PURPOSES] = {
		[FOR_FIRST] = PCRE2_USE_OFFSET_LIMIT,
		[FOR_LONGEST] = PCRE2_ANCHORED | PCRE2_NO_AUTO_POSSESS | PCRE2_NO_START_OPTIMIZE,
		[FOR_AUTOMATON] = PCRE2_ANCHORED | PCRE2_NO_AUTO_POSSESS | PCRE2_NO_START_OPTIMIZE,
	};
	const struct match_options *options = &regex->syntax->options;
	bool words = options->words && !options->lines;

	if (!regex->perl) {
		sets_translate(source, regex->syntax, regex->branches, regex->count, how);
		pcre2_set_newline(context, options->eol ? PCRE2_NEWLINE_LF : PCRE2_NEWLINE_NUL);
		pcre2_set_parens_nest_limit(context, 2 * NESTING_MAX + 10);
		/* In making repeats possessive, PCRE2 assumes that callouts never fail. */
		return flags[how.purpose] | PCRE2_MULTILINE | PCRE2_ALT_CIRCUMFLEX |
		       (how.wide ? PCRE2_NO_AUTO_POSSESS : 0);
	}
	sets_buf_puts(source, words ? "(?<!\\w)(?:" : "");
	sets_buf_add(source, regex->perl->text, regex->perl->length);
	sets_buf_puts(source, words ? ")(?!\\w)" : "");
	pcre2_set_compile_extra_options(context, options->lines ? PCRE2_EXTRA_MATCH_LINE : 0);
	return PCRE2_USE_OFFSET_LIMIT | PCRE2_DOLLAR_ENDONLY |
	       (options->utf8 ? PCRE2_UTF | PCRE2_MATCH_INVALID_UTF : 0);
}

static pcre2_code *compile(struct regex *regex, struct runner *runner, struct translation how)
{
	const struct match_options *options = &regex->syntax->options;
	pcre2_compile_context *context = sets_must(pcre2_compile_context_create(NULL));
	struct sets_buf source = {0};
	uint32_t flags = write_source(regex, how, &source, context);
	size_t offset;
	int error;

	if (!options->utf8 && !regex->tables)
		regex->tables = pcre2_maketables(NULL);
	if (regex->tables)
		pcre2_set_character_tables(context, regex->tables);
	pcre2_code *code = pcre2_compile(
		(PCRE2_SPTR)(source.data ? source.data : ""), source.length,
		flags | (options->ignore_case ? PCRE2_CASELESS : 0), &error, &offset, context);

	pcre2_compile_context_free(context);
	sets_buf_free(&source);
	if (code)
		return code;
	if (error == PCRE2_ERROR_PATTERN_TOO_LARGE && !regex->perl && !how.compact) {
		how.compact = true;
		return compile(regex, runner, how);
	}
	pcre2_get_error_message(error, (PCRE2_UCHAR *)runner->fault, sizeof(runner->fault));
	return NULL;
}

static bool resumes(const struct regex *regex, const pcre2_code *code)
{
	const uint32_t only_at_line_starts = 2;
	const struct pattern *perl = regex->perl;
	uint32_t flags, first;

	pcre2_pattern_info(code, PCRE2_INFO_ALLOPTIONS, &flags);
	pcre2_pattern_info(code, PCRE2_INFO_FIRSTCODETYPE, &first);
	return !(flags & PCRE2_ANCHORED) && first != only_at_line_starts &&
	       !(perl && (memmem(perl->text, perl->length, "\\G", 2) ||
			  memmem(perl->text, perl->length, "(*", 2)));
}

static const struct form *form_of(struct regex *regex, struct runner *runner, enum purpose purpose,
				  bool wide)
{
	struct form *form = &regex->forms[purpose][wide];

	if (form->code)
		return form;
	pthread_mutex_lock(&compiling);
	if (!form->code) {
		pcre2_code *code =
			compile(regex, runner, (struct translation){purpose, wide, false});

		if (code && purpose != FOR_AUTOMATON) {
			size_t size = 0;

			/* (*NO_JIT) in a Perl pattern makes this succeed and do nothing. */
			pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
			pcre2_pattern_info(code, PCRE2_INFO_JITSIZE, &size);
			form->jit = size;
			form->resumes = resumes(regex, code);
		}
		form->code = code;
	}
	pthread_mutex_unlock(&compiling);
	return form->code ? form : NULL;
}

int sets_regex_check(struct regex *regex, struct runner *runner)
{
	return form_of(regex, runner, FOR_FIRST, false) ? 0 : -1;
}

/* Returns 0 to go on, and 1 to backtrack. */
static int answer_callout(pcre2_callout_block *block, void *arg)
{
	struct runner *runner = arg;
	const char *line = (const char *)block->subject;
	size_t at = block->current_position;

	if (!runner->syntax)
		return 0;
	if (block->callout_string) {
		size_t index = 0, length = 2;
		uint32_t code;

		for (size_t i = 0; i < block->callout_string_length; i++)
			index = index * 10 + block->callout_string[i] - '0';
		while ((line[at - length] & 0xc0) == 0x80)
			length++;
		line += at - length;
		return sets_text_decode(line, length, &code) != length ||
		       !sets_charset_has(runner->syntax->sets[index], line, length, code);
	}
	if (block->callout_number == CALLOUT_START)
		return at > runner->last_start;
	if (block->callout_number != CALLOUT_END)
		return !sets_holds(block->callout_number, line, block->subject_length, at, true);
	if (at > runner->longest)
		runner->longest = at;
	return at < block->subject_length;
}

struct runner *sets_runner_new(void)
{
	struct runner *runner = sets_must(calloc(1, sizeof(*runner)));

	runner->match = sets_must(pcre2_match_data_create(1, NULL));
	runner->context = sets_must(pcre2_match_context_create(NULL));
	pcre2_set_callout(runner->context, answer_callout, runner);
	return runner;
}

void sets_runner_free(struct runner *runner)
{
	pcre2_match_data_free(runner->match);
	pcre2_match_context_free(runner->context);
	pcre2_jit_stack_free(runner->stack);
	free(runner->workspace);
	sets_buf_free(&runner->capitals);
	sets_buf_free(&runner->shifts);
	free(runner);
}

const char *sets_runner_fault(const struct runner *runner)
{
	return runner->fault;
}

static int fail(struct runner *runner, int error)
{
	if (error == PCRE2_ERROR_MATCHLIMIT)
		strcpy(runner->fault, "exceeded PCRE's backtracking limit");
	else if (error == PCRE2_ERROR_JIT_STACKLIMIT)
		strcpy(runner->fault, "exhausted PCRE JIT stack");
	else
		pcre2_get_error_message(error, (PCRE2_UCHAR *)runner->fault, sizeof(runner->fault));
	return -1;
}

static bool grow_stack(struct runner *runner, size_t size)
{
	if (runner->stack_max >= size)
		return false;
	pcre2_jit_stack_free(runner->stack);
	runner->stack = pcre2_jit_stack_create(1 << 16, size, NULL);
	runner->stack_max = size;
	pcre2_jit_stack_assign(runner->context, NULL, runner->stack);
	return runner->stack;
}

int64_t sets_thread_time(void)
{
	struct timespec time;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
	return time.tv_sec * SETS_SECOND + time.tv_nsec;
}

/* The clock starts when it is first asked, since most searches end before that. */
static bool out_of_time(const struct budget *budget, size_t length, int64_t *deadline)
{
	int64_t now = sets_thread_time();

	if (!*deadline)
		*deadline = now + budget->time + budget->time_per_byte * (int64_t)length;
	return now > *deadline;
}

static int backtrack(struct regex *regex, struct runner *runner, enum purpose purpose,
		     const struct subject *line, size_t from, struct span *span)
{
	const struct form *form = form_of(regex, runner, purpose, line->wide);
	const struct budget *budget = &regex->budget;
	const size_t length = line->length - from, most = budget->steps + STEPS_PER_BYTE * length;
	size_t steps = length > REGEX_SLICE ? FIRST_STEPS : most, places = FIRST_PLACES;
	int64_t deadline = 0;
	int result;

	if (!form)
		return -1;
	runner->syntax = regex->perl ? NULL : regex->syntax;
	for (;;) {
		bool all = length <= REGEX_SLICE || !form->resumes || line->length - from < places;

		pcre2_set_match_limit(runner->context, steps < INT32_MAX ? steps : INT32_MAX);
		pcre2_set_offset_limit(runner->context, all ? PCRE2_UNSET : from + places - 1);
		result = (form->jit ? pcre2_jit_match
				    : pcre2_match)(form->code, (PCRE2_SPTR)line->text, line->length,
						   from, 0, runner->match, runner->context);
		if (result == PCRE2_ERROR_NOMATCH && !all) {
			from += places;
			places *= places < PLACES_MAX ? 2 : 1;
		} else if (result == PCRE2_ERROR_MATCHLIMIT && steps < most) {
			steps = 4 * steps < most ? 4 * steps : most;
		} else if (result != PCRE2_ERROR_JIT_STACKLIMIT ||
			   !grow_stack(runner, budget->stack)) {
			break;
		}
		if (out_of_time(budget, length, &deadline))
			return fail(runner, PCRE2_ERROR_MATCHLIMIT);
	}
	if (result < 0)
		return result == PCRE2_ERROR_NOMATCH ? 0 : fail(runner, result);
	const size_t *ends = pcre2_get_ovector_pointer(runner->match);

	*span = (struct span){ends[0], ends[1]};
	return 1;
}

/* PCRE2 compares back-references as bytes, so for -i they see a copy of the line in capitals. */
static struct subject in_one_case(const struct regex *regex, struct runner *runner,
				  const struct subject *line, bool is_new)
{
	struct sets_buf *copy = &runner->capitals;

	if (!line->wide || regex->has_automaton || !regex->syntax->options.ignore_case)
		return *line;
	if (is_new)
		copy->length = runner->shifts.length = 0;
	for (size_t at = 0, size; is_new && at < line->length; at += size) {
		char *capital = sets_must(sets_buf_room(copy, MB_LEN_MAX + TEXT_PADDING));
		uint32_t code;
		size_t made = 1;

		size = sets_text_decode(line->text + at, line->length - at, &code);
		*capital = line->text[at];
		if (size > 1)
			made = wcrtomb(capital, (wchar_t)towupper(code), &(mbstate_t){0});
		else
			size = 1;
		copy->length += made;
		if (made != size)
			sets_buf_add(&runner->shifts, (size_t[]){at + size, copy->length},
				     2 * sizeof(size_t));
	}
	if (runner->shifts.failed)
		sets_must(NULL);
	copy->data[copy->length] = line->text[line->length];
	return (struct subject){copy->data, copy->length, true};
}

/* A place in the line as one in its copy, or the reverse: a capital may have another length. */
static size_t shifted(const struct runner *runner, size_t at, bool back)
{
	const size_t(*shifts)[2] = (const size_t(*)[2])runner->shifts.data;
	size_t low = 0;

	for (size_t high = runner->shifts.length / sizeof(*shifts); low < high;) {
		size_t middle = low + (high - low) / 2;

		if (shifts[middle][back] <= at)
			low = middle + 1;
		else
			high = middle;
	}
	return low ? at - shifts[low - 1][back] + shifts[low - 1][!back] : at;
}

/* Where the shortest or the longest match ends, of those that start from `from` to `last`. */
static int automaton(struct regex *regex, struct runner *runner, const struct subject *line,
		     size_t from, size_t last, uint32_t flags, size_t *end)
{
	const struct form *form = form_of(regex, runner, FOR_AUTOMATON, line->wide);
	int result = PCRE2_ERROR_DFA_WSSIZE;

	if (!form)
		return -1;
	runner->syntax = regex->syntax;
	runner->last_start = last;
	pcre2_set_match_limit(runner->context, UINT32_MAX);
	pcre2_set_offset_limit(runner->context, PCRE2_UNSET);
	for (;;) {
		if (runner->workspace)
			result = pcre2_dfa_match(form->code, (PCRE2_SPTR)line->text, line->length,
						 from, flags, runner->match, runner->context,
						 runner->workspace, runner->workspace_size);
		if (result != PCRE2_ERROR_DFA_WSSIZE || runner->workspace_size > WORKSPACE_MAX)
			break;
		runner->workspace_size = runner->workspace ? 4 * runner->workspace_size : 4096;
		runner->workspace =
			sets_must(realloc(runner->workspace, runner->workspace_size * sizeof(int)));
	}
	if (result < 0)
		return result == PCRE2_ERROR_NOMATCH ? 0 : fail(runner, result);
	*end = pcre2_get_ovector_pointer(runner->match)[1];
	return 1;
}

/* The automaton tells only where matches end, so the leftmost start is found by halving. */
static int automaton_start(struct regex *regex, struct runner *runner, const struct subject *line,
			   size_t from, size_t *start)
{
	size_t end;
	int result = automaton(regex, runner, line, from, line->length, PCRE2_DFA_SHORTEST, start);

	while (result > 0 && from < *start) {
		size_t middle = from + (*start - from) / 2;
		int found = automaton(regex, runner, line, from, middle, PCRE2_DFA_SHORTEST, &end);

		if (found < 0)
			return -1;
		if (found)
			*start = middle;
		else
			from = middle + 1;
	}
	return result;
}

int sets_regex_test(struct regex *regex, struct runner *runner, const struct subject *given)
{
	const struct subject subject = in_one_case(regex, runner, given, true), *line = &subject;
	struct span span;
	int result = backtrack(regex, runner, FOR_FIRST, line, 0, &span);

	if (result < 0 && regex->has_automaton)
		return automaton(regex, runner, line, 0, line->length, PCRE2_DFA_SHORTEST,
				 &span.end);
	return result;
}

static int find_span(struct regex *regex, struct runner *runner, const struct subject *line,
		     size_t from, struct span *span)
{
	int result = backtrack(regex, runner, FOR_FIRST, line, from, span);

	if (result > 0 && !regex->first_is_longest && span->end < line->length) {
		runner->longest = span->end;
		result =
			backtrack(regex, runner, FOR_LONGEST, line, span->start, &(struct span){0});
		span->end = runner->longest;
		if (result >= 0 || !regex->has_automaton)
			return result < 0 ? -1 : 1;
	} else if (result >= 0 || !regex->has_automaton ||
		   (result = automaton_start(regex, runner, line, from, &span->start)) <= 0) {
		return result;
	}
	return automaton(regex, runner, line, span->start, span->start, 0, &span->end);
}

int sets_regex_span(struct regex *regex, struct runner *runner, const struct subject *given,
		    size_t from, struct span *span)
{
	const struct subject line = in_one_case(regex, runner, given, !from);

	if (line.text == given->text)
		return find_span(regex, runner, given, from, span);
	size_t start = shifted(runner, from, false);
	int result =
		find_span(regex, runner, &line, start < line.length ? start : line.length, span);
	if (result > 0) {
		start = shifted(runner, span->start, true);
		/* An empty match may lie within a letter, whose bytes do not pair off. */
		span->end = span->end == span->start && start < from
				    ? from
				    : shifted(runner, span->end, true);
		span->start = start < from ? from : start;
	}
	return result;
}

int sets_regex_scan(struct regex *regex, struct runner *runner, const struct subject *lines,
		    size_t *place)
{
	struct span span = {0};
	int result = backtrack(regex, runner, FOR_FIRST, lines, 0, &span);

	*place = span.start;
	return result;
}
