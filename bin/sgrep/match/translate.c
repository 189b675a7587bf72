#include "config.h"

#include "sgrep/match/translate.h"

#include "sgrep/memory.h"

#include <stdlib.h>

struct writer {
	struct sets_buf *out;
	const struct syntax *syntax;
	struct translation how;
	bool captures;
	int groups_before, groups; /* in earlier branches, and so far */
	bool *called;		   /* for each set */
};

static void put_node(struct writer *writer, const struct node *node);

static void put(struct writer *writer, const char *text)
{
	sets_buf_puts(writer->out, text);
}

static void put_byte(struct writer *writer, unsigned char byte)
{
	static const char hex[] = "0123456789abcdef";

	put(writer, (char[]){'\\', 'x', hex[byte >> 4], hex[byte & 15], 0});
}

static void put_text(struct writer *writer, const struct node *node)
{
	bool odd = writer->how.wide && writer->syntax->odd_letters;

	for (size_t i = 0; i < node->length; i++) {
		if (odd && (node->text[i] | 0x20) == 's')
			put(writer, "(?:s|" LONG_S ")");
		else if (odd && (node->text[i] | 0x20) == 'i')
			put(writer, "(?:i|" DOTLESS_I ")");
		else
			put_byte(writer, (unsigned char)node->text[i]);
	}
}

static void put_class(struct writer *writer, const struct charset *set)
{
	bool bytes[257] = {0}, any = false;

	/* Narrow text has no high bytes. With them, "." is a class that PCRE2 runs much faster. */
	bool free_high = set->wide && !writer->how.wide && set->bytes[127];

	for (int byte = 0; byte < 256; byte++)
		any |= bytes[byte] = set->bytes[byte] || (byte > 127 && free_high);
	put(writer, any ? "[" : "[^\\x00-\\xff");
	for (int byte = 0; byte < 256; byte++) {
		if (!bytes[byte])
			continue;
		put_byte(writer, (unsigned char)byte);
		if (bytes[byte + 1]) {
			while (bytes[byte + 1])
				byte++;
			put(writer, "-");
			put_byte(writer, (unsigned char)byte);
		}
	}
	put(writer, "]");
}

static void put_set(struct writer *writer, const struct charset *set)
{
	bool wide = set->wide && writer->how.wide;

	if (wide)
		put(writer, "(?:");
	put_class(writer, set);
	if (wide)
		sets_buf_printf(writer->out, "|[\\xc2-\\xf4][\\x80-\\xbf]{1,3}(?C'%u'))",
				set->index);
}

static void put_assertion(struct writer *writer, enum assertion assertion)
{
	static const char *const narrow[ASSERTIONS] = {
		[AT_LINE_START] = "^",
		[AT_LINE_END] = "$",
		[AT_WORD_EDGE] = "\\b",
		[AT_NO_WORD_EDGE] = "\\B",
		[AT_WORD_START] = "\\b(?=\\w)",
		[AT_WORD_END] = "\\b(?<=\\w)",
		[AT_NO_WORD_BEFORE] = "(?<!\\w)",
		[AT_NO_WORD_AFTER] = "(?!\\w)",
		[AT_CHARACTER] = "",
	};

	/* PCRE2 takes two numbered callouts in a row for one. */
	if (writer->how.wide && assertion > AT_LINE_END)
		sets_buf_printf(writer->out, "(?:(?C%d))", assertion);
	else
		put(writer, narrow[assertion]);
}

static void put_atom(struct writer *writer, const struct node *node)
{
	bool single = node->kind == NODE_SET || node->kind == NODE_GROUP ||
		      (node->kind == NODE_TEXT && node->length == 1);

	put(writer, single ? "" : "(?:");
	put_node(writer, node);
	put(writer, single ? "" : ")");
}

static void put_repeat(struct writer *writer, const struct node *node)
{
	const struct node *child = node->child;

	put_atom(writer, child);
	if (node->max != UNBOUNDED) {
		sets_buf_printf(writer->out, "{%d,%d}", node->min, node->max);
	} else if (writer->how.purpose == FOR_AUTOMATON && node->min &&
		   (child->kind == NODE_SET || child->kind == NODE_TEXT)) {
		/* The automaton keeps a state for each count of x+, but only one for x*. */
		sets_buf_printf(writer->out, "{%d}", node->min);
		put_atom(writer, child);
		put(writer, "*");
	} else {
		sets_buf_printf(writer->out, "{%d,}", node->min);
	}
}

static void put_list(struct writer *writer, const struct node *first, const char *between)
{
	for (const struct node *node = first; node; node = node->next) {
		put(writer, node == first ? "" : between);
		put_node(writer, node);
	}
}

static void put_node(struct writer *writer, const struct node *node)
{
	switch (node->kind) {
	case NODE_TEXT:
		put_text(writer, node);
		break;
	case NODE_SET:
		if (writer->called) {
			writer->called[node->set->index] = true;
			sets_buf_printf(writer->out, "(?&s%u)", node->set->index);
		} else {
			put_set(writer, node->set);
		}
		break;
	case NODE_ASSERT:
		put_assertion(writer, (enum assertion)node->number);
		break;
	case NODE_CHOICE:
		put(writer, node->child ? "(?:" : "(?:[^\\x00-\\xff]");
		put_list(writer, node->child, "|");
		put(writer, ")");
		break;
	case NODE_REPEAT:
		put_repeat(writer, node);
		break;
	case NODE_GROUP:
		writer->groups += writer->captures;
		put(writer, writer->captures ? "(" : "(?:");
		put_list(writer,
			 node->child->kind == NODE_CHOICE && node->child->child ? node->child->child
										: node->child,
			 "|");
		put(writer, ")");
		break;
	case NODE_BACKREF:
		sets_buf_printf(writer->out, "\\g{%d}", writer->groups_before + node->number);
		break;
	default:
		put_list(writer, node->child, "");
	}
}

static void put_called_sets(struct writer *writer)
{
	for (size_t i = 0; i < writer->syntax->set_count; i++) {
		if (writer->called[i]) {
			sets_buf_printf(writer->out, "(?<s%zu>", i);
			put_set(writer, writer->syntax->sets[i]);
			put(writer, "){0}");
		}
	}
}

void sets_translate(struct sets_buf *out, const struct syntax *syntax,
		    const struct branch *branches, size_t count, struct translation how)
{
	const struct match_options *options = &syntax->options;
	struct writer writer = {.out = out, .syntax = syntax, .how = how};

	if (how.compact)
		writer.called = sets_must(calloc(syntax->set_count + 1, sizeof(bool)));
	if (how.purpose == FOR_AUTOMATON)
		sets_buf_printf(out, "(?:(?s:.)(?C%d))*", CALLOUT_START);
	if (options->lines || options->words)
		put_assertion(&writer, options->lines ? AT_LINE_START : AT_NO_WORD_BEFORE);
	put(&writer, count > 1 ? "(?:" : "");
	for (size_t i = 0; i < count; i++) {
		put(&writer, i ? "|" : "");
		writer.captures = branches[i].backrefs;
		writer.groups_before = writer.groups;
		put_node(&writer, branches[i].root);
	}
	put(&writer, count > 1 ? ")" : "");
	if (options->lines || options->words)
		put_assertion(&writer, options->lines ? AT_LINE_END : AT_NO_WORD_AFTER);
	if (how.purpose == FOR_LONGEST)
		sets_buf_printf(out, "(?C%d)", CALLOUT_END);
	if (writer.called)
		put_called_sets(&writer);
	free(writer.called);
	if (out->failed)
		sets_must(NULL);
}
