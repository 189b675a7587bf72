/* POSIX's basic and extended regular expressions, with GNU's extensions and its messages. */
#include "config.h"

#include "sgrep/match/syntax.h"

#include "sgrep/text.h"
#include "sgrep/memory.h"

#include <limits.h>
#include <wchar.h>

struct parser {
	struct syntax *syntax;
	const char *at, *end;
	bool extended, fixed;
	int depth;
	int groups;
	unsigned closed; /* a bit for each group to which a back-reference may refer */
	bool backrefs;
	const char *fault;
};

static const char unmatched_open[] = "Unmatched ( or \\(";
static const char bad_interval[] = "Invalid content of \\{\\}";

static struct node *parse_choice(struct parser *parser);

static struct node *fail(struct parser *parser, const char *fault)
{
	if (!parser->fault)
		parser->fault = fault;
	return NULL;
}

/* The length of an operator at `at`: basic syntax has a backslash before all but the star. */
static size_t operator_at(const struct parser *parser, const char *at, char name)
{
	if (parser->fixed || at >= parser->end)
		return 0;
	if (parser->extended || name == '*')
		return *at == name;
	return parser->end - at >= 2 && at[0] == '\\' && at[1] == name ? 2 : 0;
}

static bool accept(struct parser *parser, char name)
{
	size_t length = operator_at(parser, parser->at, name);

	parser->at += length;
	return length;
}

static bool at_branch_end(const struct parser *parser, const char *at)
{
	return at == parser->end || operator_at(parser, at, '|') ||
	       (parser->depth && operator_at(parser, at, ')'));
}

static struct node *text_node(struct parser *parser, const char *text, size_t length)
{
	struct node *node = sets_syntax_node(parser->syntax, NODE_TEXT, NULL);

	node->text = text;
	node->length = length;
	return node;
}

static struct node *assert_node(struct parser *parser, enum assertion assertion)
{
	struct node *node = sets_syntax_node(parser->syntax, NODE_ASSERT, NULL);

	node->number = (int)assertion;
	parser->syntax->wide |= parser->syntax->options.utf8 && assertion > AT_LINE_END;
	return node;
}

static struct node *set_node(struct parser *parser, const char *source, size_t length)
{
	struct node *node = sets_syntax_node(parser->syntax, NODE_SET, NULL);

	node->set = sets_charset(parser->syntax, source, length, &parser->fault);
	return node->set ? node : NULL;
}

static struct node *cases_node(struct parser *parser, const uint32_t *cases, size_t count)
{
	struct node *choice = sets_syntax_node(parser->syntax, NODE_CHOICE, NULL);

	while (count--) {
		char *text = sets_syntax_alloc(parser->syntax, MB_LEN_MAX);
		size_t length = 1;

		*text = (char)cases[count];
		if (parser->syntax->options.utf8)
			length = wcrtomb(text, (wchar_t)cases[count], &(mbstate_t){0});
		struct node *form = text_node(parser, text, length);

		form->next = choice->child;
		choice->child = form;
	}
	return choice;
}

static void note_letter(struct parser *parser, uint32_t code)
{
	struct syntax *syntax = parser->syntax;

	if (syntax->options.ignore_case && syntax->options.utf8 &&
	    ((code | 0x20) == 's' || (code | 0x20) == 'i'))
		syntax->wide = syntax->odd_letters = true;
}

/* The next character, as itself. */
static struct node *parse_character(struct parser *parser)
{
	const struct match_options *options = &parser->syntax->options;
	const char *text = parser->at;
	uint32_t code = (unsigned char)*text, cases[CASES_MAX];
	size_t length = 1, count;

	if (options->utf8)
		length = sets_text_decode(text, (size_t)(parser->end - text), &code);
	parser->at += length ? length : 1;
	if (!length) {
		struct node *start = assert_node(parser, AT_CHARACTER);

		start->next = text_node(parser, text, 1);
		return sets_syntax_node(parser->syntax, NODE_SEQUENCE, start);
	}
	if (*text == options->eol)
		return sets_syntax_node(parser->syntax, NODE_CHOICE, NULL);
	if (options->ignore_case && code > 127 &&
	    (count = sets_cases(code, options->utf8, cases)) > 1)
		return cases_node(parser, cases, count);
	note_letter(parser, code);
	return text_node(parser, text, length);
}

static bool lacks_outer_brackets(const char *inside, size_t length)
{
	size_t colons = 0;

	while (colons < length && inside[colons] == ':')
		colons++;
	return colons && colons < length && inside[length - 1] == ':' &&
	       !memchr(inside, '-', length) && !memchr(inside, '[', length);
}

/* Only its extent is found here; one that does not end is left for sets_charset() to refuse. */
static struct node *parse_bracket(struct parser *parser)
{
	const char *start = parser->at, *end = parser->end, *at = start + 1;

	at += at < end && *at == '^';
	const char *inside = at;

	at += at < end && *at == ']';
	while (at < end && *at != ']') {
		if (*at == '[' && end - at > 1 && at[1] && strchr(":.=", at[1])) {
			const char closing[] = {at[1], ']'};

			at = memmem(at + 2, (size_t)(end - at - 2), closing, sizeof(closing));
			at = at ? at + sizeof(closing) : end;
		} else {
			at++;
		}
	}
	parser->at = at + (at < end);
	struct node *node = set_node(parser, start, (size_t)(parser->at - start));

	if (node && lacks_outer_brackets(inside, (size_t)(at - inside)))
		parser->syntax->bare_class = true;
	return node;
}

static struct node *parse_escape(struct parser *parser)
{
	static const char assertions[] = "`'bB<>", classes[] = "wWsS";
	static const char *const brackets[] = {"[_[:alnum:]]", "[^_[:alnum:]]", "[[:space:]]",
					       "[^[:space:]]"};
	const struct match_options *options = &parser->syntax->options;

	if (++parser->at == parser->end)
		return fail(parser, "Trailing backslash");
	char name = *parser->at++;
	const char *known;

	if (name && (known = strchr(assertions, name)))
		return assert_node(parser, (enum assertion)(known - assertions));
	if (name && (known = strchr(classes, name)))
		return set_node(parser, brackets[known - classes],
				strlen(brackets[known - classes]));
	if (name >= '1' && name <= '9') {
		struct node *node = sets_syntax_node(parser->syntax, NODE_BACKREF, NULL);

		node->number = name - '0';
		parser->backrefs = true;
		parser->syntax->wide |= options->utf8 && options->ignore_case;
		if (!(parser->closed & 1U << node->number))
			return fail(parser, "Invalid back reference");
		return node;
	}
	parser->at--;
	return parse_character(parser);
}

static struct node *parse_group(struct parser *parser)
{
	int number = ++parser->groups;

	if (++parser->depth > NESTING_MAX)
		return fail(parser, "regular expression is nested too deeply");
	struct node *group = sets_syntax_node(parser->syntax, NODE_GROUP, parse_choice(parser));

	if (!group->child || !accept(parser, ')'))
		return fail(parser, unmatched_open);
	parser->depth--;
	group->number = number;
	if (number <= 9)
		parser->closed |= 1U << number;
	return group;
}

/* In basic syntax grep takes a bare ) or | for the end of a branch too, unless it comes last. */
static bool ends_line(const struct parser *parser, const char *after)
{
	return parser->extended || at_branch_end(parser, after) ||
	       (parser->end - after > 1 && (*after == ')' || *after == '|'));
}

static struct node *parse_atom(struct parser *parser, bool first)
{
	char next = *parser->at;

	if (parser->fixed)
		return parse_character(parser);
	if (accept(parser, '('))
		return parse_group(parser);
	if (!parser->extended && accept(parser, ')'))
		return fail(parser, "Unmatched ) or \\)");
	if (next == '\\')
		return parse_escape(parser);
	if (next == '[')
		return parse_bracket(parser);
	if (next == '.')
		return set_node(parser, parser->at++, 1);
	if ((next == '^' && (parser->extended || first)) ||
	    (next == '$' && ends_line(parser, parser->at + 1))) {
		parser->at++;
		return assert_node(parser, next == '^' ? AT_LINE_START : AT_LINE_END);
	}
	return parse_character(parser);
}

enum {
	NO_NUMBER = -1,
	BAD_NUMBER = -2,
	UNENDED = -3
};

/* What stands before the next comma or closing brace. */
static int parse_bound(struct parser *parser)
{
	int number = NO_NUMBER;

	for (; parser->at < parser->end; parser->at++) {
		char next = *parser->at;

		if (next == ',' || operator_at(parser, parser->at, '}'))
			return number;
		if (next < '0' || next > '9' || number == BAD_NUMBER)
			number = BAD_NUMBER;
		else if (number <= REPEAT_MAX)
			number = (number < 0 ? 0 : number * 10) + next - '0';
		parser->at += next == '\\' && parser->end - parser->at > 1;
	}
	return UNENDED;
}

/* After its opening brace. In extended syntax, what looks like no interval is plain text. */
static bool parse_interval(struct parser *parser, int *min, int *max, bool leading)
{
	const char *fault = NULL;
	bool comma = false;

	*max = *min = parse_bound(parser);
	if (*min >= NO_NUMBER && *parser->at == ',') {
		comma = true;
		parser->at++;
		*min = *min == NO_NUMBER ? 0 : *min;
		*max = parse_bound(parser);
	}
	if (*max < NO_NUMBER) {
		if (!parser->extended)
			fail(parser, *max == UNENDED ? "Unmatched \\{" : bad_interval);
		return false;
	}
	if ((!comma && *min == NO_NUMBER) || (*max >= 0 && *min > *max) || !accept(parser, '}'))
		fault = bad_interval;
	else if (*min > REPEAT_MAX || *max > REPEAT_MAX)
		fault = "Regular expression too big";
	if (fault && !(leading && fault == bad_interval))
		fail(parser, fault);
	return !fault;
}

/* A repetition, if one comes next. Returns its name. */
static const char *parse_repetition(struct parser *parser, int *min, int *max, bool leading)
{
	static const struct {
		const char *name;
		int min, max;
	} signs[] = {{"*", 0, UNBOUNDED}, {"+", 1, UNBOUNDED}, {"?", 0, 1}};
	const char *start = parser->at;

	for (size_t i = 0; i < sizeof(signs) / sizeof(*signs); i++) {
		if (accept(parser, *signs[i].name)) {
			*min = signs[i].min;
			*max = signs[i].max;
			return signs[i].name;
		}
	}
	if (accept(parser, '{') && parse_interval(parser, min, max, leading))
		return "{...}";
	parser->at = start;
	return NULL;
}

/* `leading` stays true for as long as the branch holds nothing but assertions. */
static struct node *parse_piece(struct parser *parser, bool first, bool *leading)
{
	const char *start = parser->at, *name;
	int min, max, stacked = 0;
	bool bare = first && parser->extended && parse_repetition(parser, &min, &max, true);

	parser->at = start;
	struct node *piece = bare ? sets_syntax_node(parser->syntax, NODE_SEQUENCE, NULL)
				  : parse_atom(parser, first);

	if (!piece)
		return NULL;
	bool empty = bare || piece->kind == NODE_ASSERT;

	*leading &= empty;
	if (empty && !parser->extended)
		return piece;
	while ((name = parse_repetition(parser, &min, &max, empty))) {
		if (empty && *name != '{' && parser->depth && operator_at(parser, parser->at, ')'))
			return fail(parser, unmatched_open);
		if (++stacked + parser->depth > NESTING_MAX)
			return fail(parser, "regular expression is nested too deeply");
		if (*leading && !parser->syntax->bare_class)
			sets_buf_add(&parser->syntax->stray_repeats, name, strlen(name) + 1);
		*leading &= *name != '{';
		piece = sets_syntax_node(parser->syntax, NODE_REPEAT, piece);
		piece->min = min;
		piece->max = max;
	}
	return parser->fault ? NULL : piece;
}

/* Plain characters in a row cost one node, so that long lists of strings stay small. */
static bool extend_text(struct parser *parser, struct node *last)
{
	if (!last || last->kind != NODE_TEXT || last->text + last->length != parser->at ||
	    !*parser->at || (*parser->at & 0x80))
		return false;
	if (!parser->fixed && (strchr("\\[.^$*+?{()|", *parser->at) ||
			       (parser->end - parser->at > 1 && strchr("\\*+?{", parser->at[1]))))
		return false;
	note_letter(parser, (unsigned char)*parser->at);
	last->length++;
	parser->at++;
	return true;
}

static struct node *parse_branch(struct parser *parser)
{
	struct node *first = NULL, *last = NULL;
	bool leading = true;

	while (!at_branch_end(parser, parser->at)) {
		if (extend_text(parser, last))
			continue;
		struct node *piece = parse_piece(parser, !first, &leading);

		if (!piece)
			return NULL;
		if (last && last->kind == NODE_TEXT && piece->kind == NODE_TEXT &&
		    last->text + last->length == piece->text)
			last->length += piece->length;
		else if (last)
			last = last->next = piece;
		else
			last = first = piece;
	}
	return first && first == last ? first
				      : sets_syntax_node(parser->syntax, NODE_SEQUENCE, first);
}

static struct node *parse_choice(struct parser *parser)
{
	unsigned before = parser->closed, closed = 0;
	struct node *first = NULL, **link = &first;

	do {
		parser->closed = before;
		if (!(*link = parse_branch(parser)))
			return NULL;
		link = &(*link)->next;
		closed |= parser->closed;
	} while (accept(parser, '|'));
	parser->closed = closed;
	return first->next ? sets_syntax_node(parser->syntax, NODE_CHOICE, first) : first;
}

const char *sets_parse_posix(struct syntax *syntax, const struct pattern *pattern)
{
	struct parser parser = {.syntax = syntax,
				.at = pattern->text,
				.end = pattern->text + pattern->length,
				.extended = syntax->options.dialect == DIALECT_EXTENDED,
				.fixed = syntax->options.dialect == DIALECT_FIXED};
	const struct node *root = parse_choice(&parser);

	if (!root)
		return parser.fault;
	if (parser.backrefs) {
		sets_syntax_add(syntax, root, true);
		return NULL;
	}
	while (root->kind == NODE_GROUP)
		root = root->child;
	if (root->kind != NODE_CHOICE)
		sets_syntax_add(syntax, root, false);
	else
		for (root = root->child; root; root = root->next)
			sets_syntax_add(syntax, root, false);
	return NULL;
}
