/*
 * PCRE2 runs Perl patterns as they are. This reads just enough of one to learn which literals its
 * matches hold, and gives up on the whole pattern at any syntax that it does not know.
 */
#include "config.h"

#include "sgrep/match/syntax.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

struct reader {
	struct syntax *syntax;
	const char *at; /* in a copy that ends with a NUL */
};

static struct node *read_choice(struct reader *reader);

static struct node *opaque(struct reader *reader)
{
	return sets_syntax_node(reader->syntax, NODE_OPAQUE, NULL);
}

static bool skip(struct reader *reader, const char *text)
{
	bool found = !strncmp(reader->at, text, strlen(text));

	reader->at += found ? strlen(text) : 0;
	return found;
}

static struct node *read_class(struct reader *reader)
{
	skip(reader, "^");
	skip(reader, "]");
	for (; *reader->at != ']'; reader->at++) {
		if (!*reader->at || *reader->at == '[')
			return NULL;
		if (*reader->at == '\\' && strchr("QEc", *++reader->at))
			return NULL;
	}
	reader->at++;
	return opaque(reader);
}

static struct node *read_group(struct reader *reader)
{
	bool negative = skip(reader, "?!") || skip(reader, "?<!");
	bool looks = negative || skip(reader, "?=") || skip(reader, "?<=");

	if (!looks && !skip(reader, "?:") && !skip(reader, "?>") && strchr("?*", *reader->at))
		return NULL;
	struct node *inside = read_choice(reader);

	if (!inside || !skip(reader, ")"))
		return NULL;
	if (negative)
		return opaque(reader);
	if (!looks)
		return inside;
	/* What is looked at is in the line too, but not next to its neighbours in the pattern. */
	struct node *before = opaque(reader);

	before->next = inside;
	inside->next = opaque(reader);
	return sets_syntax_node(reader->syntax, NODE_SEQUENCE, before);
}

static struct node *read_atom(struct reader *reader)
{
	const struct match_options *options = &reader->syntax->options;
	unsigned char next = (unsigned char)*reader->at++;

	if (next == '(')
		return read_group(reader);
	if (next == '[')
		return read_class(reader);
	if (strchr(".^$", next))
		return opaque(reader);
	if (next == '\\') {
		next = (unsigned char)*reader->at++;
		if (next && strchr("AbBdDhHKsSvVwWzZtrnfe", next))
			return opaque(reader);
		if (!next || isalnum(next))
			return NULL;
	}
	const char *text = reader->at - 1;

	while (options->utf8 && (*reader->at & 0xc0) == 0x80)
		reader->at++;
	/* For PCRE2, K and S have other cases beyond ASCII. */
	if (options->ignore_case && (next > 127 || (options->utf8 && strchr("kKsS", next))))
		return opaque(reader);
	struct node *node = sets_syntax_node(reader->syntax, NODE_TEXT, NULL);

	node->text = text;
	node->length = (size_t)(reader->at - text);
	return node;
}

static struct node *read_piece(struct reader *reader)
{
	struct node *atom = read_atom(reader);
	bool optional;

	if (!atom || !*reader->at || !strchr("*+?{", *reader->at))
		return atom;
	if (skip(reader, "{")) {
		size_t length = strspn(reader->at, "0123456789,");
		const char *comma = memchr(reader->at, ',', length);

		if (!isdigit((unsigned char)*reader->at) || reader->at[length] != '}' ||
		    comma != memrchr(reader->at, ',', length))
			return NULL;
		optional = !strtol(reader->at, NULL, 10);
		reader->at += length + 1;
	} else {
		optional = *reader->at++ != '+';
	}
	if (!skip(reader, "?"))
		skip(reader, "+");
	struct node *repeat = sets_syntax_node(reader->syntax, NODE_REPEAT, atom);

	repeat->min = !optional;
	repeat->max = UNBOUNDED;
	return repeat;
}

static struct node *read_choice(struct reader *reader)
{
	struct node *choice = sets_syntax_node(reader->syntax, NODE_CHOICE, NULL);

	do {
		struct node *branch = sets_syntax_node(reader->syntax, NODE_SEQUENCE, NULL);

		for (struct node **link = &branch->child; !strchr("|)", *reader->at);
		     link = &(*link)->next)
			if (!(*link = read_piece(reader)))
				return NULL;
		branch->next = choice->child;
		choice->child = branch;
	} while (skip(reader, "|"));
	return choice;
}

void sets_parse_perl(struct syntax *syntax, const struct pattern *pattern)
{
	char *copy = sets_syntax_alloc(syntax, pattern->length + 2);
	struct reader reader = {syntax, memcpy(copy, pattern->text, pattern->length)};
	struct node *root = read_choice(&reader);

	sets_syntax_add(syntax,
			root && reader.at == copy + pattern->length ? root : opaque(&reader),
			false);
}
