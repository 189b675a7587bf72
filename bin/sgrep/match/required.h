/* The literals in a pattern. */
#ifndef SETS_SGREP_REQUIRED_H
#define SETS_SGREP_REQUIRED_H

#include "sgrep/match/syntax.h"

struct string {
	const char *text;
	size_t length;
};

struct strings {
	const struct string *items; /* in the syntax's memory */
	size_t count;
};

/* Strings of which every match holds one. The empty string is among them if nothing is known. */
struct required {
	struct strings strings;
	bool whole; /* every match is one of them */
	bool exact; /* and each of them is a match, wherever it stands */
};

struct required sets_required(struct syntax *syntax, const struct node *root);

/* A guess at the share of places in a text at which one of the strings starts. */
double sets_strings_share(const struct strings *strings, bool fold);

#endif
