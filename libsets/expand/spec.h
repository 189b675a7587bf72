/* Specifications, parsed: a pattern for each alternative of the braces, a step for each component.
 */
#ifndef SETS_EXPAND_SPEC_H
#define SETS_EXPAND_SPEC_H

#include "base/buf.h"
#include "base/call.h"
#include "name/name.h"

enum sets_step_kind {
	SETS_STEP_END,
	SETS_STEP_LITERAL, /* text is a component, spelt as in a name */
	SETS_STEP_GLOB,	   /* text is for fnmatch() */
	SETS_STEP_TREE,	   /* two stars */
	SETS_STEP_QUERY,   /* text is what the parentheses hold */
	SETS_STEP_PROGRAM
};

/* The step after one is the next in memory. */
struct sets_step {
	enum sets_step_kind kind;
	uint32_t pattern; /* the index of its pattern */
	char *text;
	char *prefix, *suffix; /* a glob's literal start and end */
	bool simple;	       /* a glob that is those two around one star */
	bool enters;	       /* a glob that spells the suffix of an archive or a web page */
	bool leading;	       /* a tree that starts its pattern, and so passes links by */
	bool slash;	       /* an end that takes only directories */
};

struct sets_pattern {
	char *root; /* the name before the first step that is not literal; "" for none */
	struct sets_step *steps;
};

struct sets_spec {
	struct sets_pattern *patterns;
	size_t count;
	bool repeats; /* it may come upon a name twice */
};

/* False if the text surely is one name, as it stands. */
bool sets_spec_is_special(const char *text);

/* Whether a local file has the whole text as its name, and so wins. cwd may be NULL. */
bool sets_spec_is_file(const char *cwd, const char *text);

/* The caller frees spec, on failure too. */
int sets_spec_parse(struct sets_call *call, const char *text, bool allow_exec,
		    struct sets_spec *spec);
void sets_spec_free(struct sets_spec *spec);

/* Append the specification of just this name. If `once`, backslashes are taken to be escapes. */
void sets_spec_escape(struct sets_buf *out, const char *name, bool once);

/* If a query or a program starts at text, its length, or -1 if it is not closed; otherwise 0. */
ssize_t sets_spec_generator(const char *text);

/* Pass on each alternative of the braces, as bash orders them. Backslashes stay. */
int sets_braces(struct sets_call *call, const char *text,
		int (*each)(struct sets_call *call, const char *text, void *arg), void *arg);

#endif
