#include "config.h"

#include "sgrep/match/required.h"

#include "sgrep/match/needles.h"
#include "sgrep/memory.h"

#include <stdlib.h>
#include <string.h>

#define PRODUCT_MAX 32 /* strings that joining two lists may multiply into */
#define SET_MAX 10     /* characters in a set that is spelled out */
#define COPIES_MAX 8   /* of a repeated part */
#define JOINED_MAX 256 /* bytes: longer strings are no rarer, and joining them is quadratic */

static const struct string empty_string = {"", 0};
static const struct strings only_empty = {&empty_string, 1};
static const struct required unknown = {{&empty_string, 1}, false, false};

/* The state of a walk along a sequence. */
struct walk {
	struct syntax *syntax;
	struct strings run; /* what the latest neighbours spell together */
	struct required best;
};

double sets_strings_share(const struct strings *strings, bool fold)
{
	double sum = 0;

	for (size_t i = 0; i < strings->count; i++) {
		const struct string *string = &strings->items[i];
		double share = 1;

		/* Letters in a word are far from independent, so later ones count for less. */
		for (size_t at = 0; at < string->length && at < 16; at++)
			share *= sets_byte_share((unsigned char)string->text[at], fold) *
				 (at ? 3 : 1);
		sum += share;
	}
	return sum;
}

/* One string is found faster than several, which is worth a few false alarms. */
static double cost(const struct syntax *syntax, const struct strings *strings)
{
	return sets_strings_share(strings, syntax->options.ignore_case) +
	       (strings->count > 1 ? 2e-4 : 0) + 1e-7 * (double)strings->count;
}

static void consider(struct walk *walk, const struct strings *strings)
{
	if (cost(walk->syntax, strings) < cost(walk->syntax, &walk->best.strings))
		walk->best.strings = *strings;
}

static void end_run(struct walk *walk)
{
	consider(walk, &walk->run);
	walk->run = only_empty;
	walk->best.whole = walk->best.exact = false;
}

static void extend_run(struct walk *walk, const struct strings *next)
{
	struct strings *run = &walk->run;

	if ((run->count > 1 && next->count > 1 && run->count * next->count > PRODUCT_MAX) ||
	    (run->count && run->items->length > JOINED_MAX))
		end_run(walk);
	if (run->items == &empty_string) {
		*run = *next;
		return;
	}
	size_t count = run->count * next->count;
	struct string *items = sets_syntax_alloc(walk->syntax, count * sizeof(*items));

	for (size_t i = 0; i < count; i++) {
		const struct string *a = &run->items[i / next->count];
		const struct string *b = &next->items[i % next->count];
		char *text = sets_syntax_alloc(walk->syntax, a->length + b->length);

		memcpy(mempcpy(text, a->text, a->length), b->text, b->length);
		items[i] = (struct string){text, a->length + b->length};
	}
	*run = (struct strings){items, count};
}

static void add_part(struct walk *walk, const struct required *part)
{
	walk->best.exact &= part->exact;
	if (part->whole) {
		extend_run(walk, &part->strings);
	} else {
		end_run(walk);
		consider(walk, &part->strings);
	}
}

static struct strings copy_strings(struct syntax *syntax, const void *items, size_t count)
{
	struct string *copy = sets_syntax_alloc(syntax, count * sizeof(*copy));

	if (count)
		memcpy(copy, items, count * sizeof(*copy));
	return (struct strings){copy, count};
}

static struct required of_choice(struct syntax *syntax, const struct node *first, bool optional)
{
	struct required all = {.whole = true, .exact = true};
	struct sets_buf items = {0};

	if (optional)
		sets_buf_add(&items, &empty_string, sizeof(empty_string));
	for (const struct node *node = first; node; node = node->next) {
		struct required one = sets_required(syntax, node);

		all.whole &= one.whole;
		all.exact &= one.exact;
		sets_buf_add(&items, one.strings.items, one.strings.count * sizeof(struct string));
	}
	if (items.failed)
		sets_must(NULL);
	all.strings = copy_strings(syntax, items.data, items.length / sizeof(struct string));
	sets_buf_free(&items);
	return all;
}

static struct required of_set(struct syntax *syntax, const struct charset *set)
{
	struct string items[SET_MAX];
	char *bytes = sets_syntax_alloc(syntax, SET_MAX);
	size_t count = 0;

	if (set->wide)
		return unknown;
	for (int byte = 0; byte < 256; byte++) {
		if (!set->bytes[byte] ||
		    (syntax->options.ignore_case && byte >= 'A' && byte <= 'Z'))
			continue;
		if (count == SET_MAX)
			return unknown;
		bytes[count] = (char)byte;
		items[count] = (struct string){&bytes[count], 1};
		count++;
	}
	return (struct required){copy_strings(syntax, items, count), true, true};
}

/* A run ends with the first copies of a repeated part, and the next starts with its last. */
static void add_repeat(struct walk *walk, const struct node *node)
{
	if (!node->min) {
		struct required part =
			node->max == 1 ? of_choice(walk->syntax, node->child, true) : unknown;

		/* The run may well be of more use without it. */
		consider(walk, &walk->run);
		add_part(walk, &part);
		return;
	}
	struct required part = sets_required(walk->syntax, node->child);
	int copies = node->min < COPIES_MAX ? node->min : COPIES_MAX;

	for (int i = 0; i < copies; i++)
		add_part(walk, &part);
	if (node->max != copies) {
		end_run(walk);
		add_part(walk, &part);
	}
}

static void add_node(struct walk *walk, const struct node *node)
{
	struct required part = unknown;

	switch (node->kind) {
	case NODE_SEQUENCE:
	case NODE_GROUP:
		for (node = node->child; node; node = node->next)
			add_node(walk, node);
		return;
	case NODE_REPEAT:
		add_repeat(walk, node);
		return;
	case NODE_ASSERT:
		walk->best.exact = false;
		return;
	case NODE_TEXT:
		part = (struct required){
			copy_strings(walk->syntax, &(struct string){node->text, node->length}, 1),
			true, true};
		break;
	case NODE_SET:
		part = of_set(walk->syntax, node->set);
		break;
	case NODE_CHOICE:
		part = of_choice(walk->syntax, node->child, false);
		break;
	default:
		break;
	}
	if (part.strings.count > 1)
		consider(walk, &walk->run);
	add_part(walk, &part);
}

struct required sets_required(struct syntax *syntax, const struct node *root)
{
	struct walk walk = {syntax, only_empty, {only_empty, true, true}};

	add_node(&walk, root);
	if (walk.best.whole)
		walk.best.strings = walk.run;
	else
		end_run(&walk);
	return walk.best;
}
