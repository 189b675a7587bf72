/* Patterns as trees: what the parsers produce, and what the rest of match/ reads. */
#ifndef SETS_SGREP_SYNTAX_H
#define SETS_SGREP_SYNTAX_H

#include "base/buf.h"
#include "base/map.h"
#include "sgrep/match/matcher.h"

#include <stdint.h>

#define REPEAT_MAX 32767
#define NESTING_MAX 200
#define UNBOUNDED (-1)

/* The only letters beyond ASCII whose capitals are within it. */
#define LONG_S "\xc5\xbf"
#define DOTLESS_I "\xc4\xb1"

/* One character from a set. It never holds the byte that ends lines. */
struct charset {
	bool bytes[256]; /* in UTF-8, ASCII alone */
	bool wide;	 /* it may hold characters of several bytes: ask sets_charset_has() */
	unsigned index;	 /* in syntax.sets */
	struct bracket *bracket;
	char source[];
};

enum assertion {
	AT_LINE_START,
	AT_LINE_END,
	AT_WORD_EDGE,
	AT_NO_WORD_EDGE,
	AT_WORD_START,
	AT_WORD_END,
	AT_NO_WORD_BEFORE,
	AT_NO_WORD_AFTER,
	AT_CHARACTER, /* not between the bytes of one */
	ASSERTIONS
};

enum node_kind {
	NODE_TEXT,
	NODE_SET,
	NODE_ASSERT,
	NODE_SEQUENCE,
	NODE_CHOICE,
	NODE_REPEAT,
	NODE_GROUP,
	NODE_BACKREF,
	NODE_OPAQUE /* Perl syntax about which nothing is known */
};

struct node {
	enum node_kind kind;
	int min, max; /* REPEAT */
	int number;   /* GROUP and BACKREF: the group; ASSERT: an enum assertion */
	struct node *child, *next;
	const struct charset *set;
	const char *text; /* with ignore_case, its ASCII letters stand for both cases */
	size_t length;
};

/* One of the alternatives of which the whole list of patterns is made. */
struct branch {
	const struct node *root;
	bool backrefs;
};

struct syntax {
	struct match_options options;
	struct branch *branches;
	size_t branch_count;
	struct charset **sets;
	size_t set_count;
	bool wide;	  /* matching text beyond ASCII takes more than comparing bytes */
	bool odd_letters; /* an ASCII letter in it has another case beyond ASCII */

	/* Mistakes that are mentioned only if there is no other. */
	bool bare_class; /* [:space:] */
	struct sets_buf
		stray_repeats; /* the names of those with nothing to repeat, each with a NUL */

	struct sets_map sets_by_source;
	struct sets_buf arena; /* pointers to the blocks that nodes come from */
	size_t arena_left;
	char *arena_next;
};

/* Zeroed memory that lasts until sets_syntax_free(). */
void *sets_syntax_alloc(struct syntax *syntax, size_t size);
struct node *sets_syntax_node(struct syntax *syntax, enum node_kind kind, struct node *child);
void sets_syntax_add(struct syntax *syntax, const struct node *root, bool backrefs);
void sets_syntax_free(struct syntax *syntax);

/* Add a basic, extended or fixed pattern, which the tree borrows. Returns NULL, or the fault. */
const char *sets_parse_posix(struct syntax *syntax, const struct pattern *pattern);

/* Add a tree that matches at least what a valid Perl pattern does, to take literals from. */
void sets_parse_perl(struct syntax *syntax, const struct pattern *pattern);

/* The set that a bracket expression, or ".", means in this locale; or NULL, and the fault. */
const struct charset *sets_charset(struct syntax *syntax, const char *source, size_t length,
				   const char **fault);
/* For a character of several bytes. Thread-safe. */
bool sets_charset_has(const struct charset *set, const char *bytes, size_t length, uint32_t code);
void sets_charset_free(struct charset *set);

#define CASES_MAX 6

/* A character and its other cases. Returns how many. */
size_t sets_cases(uint32_t code, bool utf8, uint32_t cases[CASES_MAX]);

/* Whether an assertion holds at a place in a line. */
bool sets_holds(enum assertion assertion, const char *line, size_t length, size_t at, bool utf8);

#endif
