/*
 * For a pattern with no good literal: a few places in a row, and the set of bytes that each must
 * hold, such as two capitals and then three small letters. Vector instructions find these quickly.
 */
#ifndef SETS_SGREP_SHAPE_H
#define SETS_SGREP_SHAPE_H

#include "sgrep/match/syntax.h"

#define SHAPE_PLACES 8

struct shape {
	size_t length; /* 0 if there is none */
	double share;  /* a guess at the share of places in a text that have it */
	/* Bit n of a place's entry k stands for the byte 16 n + k. */
	unsigned char places[SHAPE_PLACES][16];
};

/* The rarest shape that every match has, in lines of ASCII or if syntax.wide is not set. */
struct shape sets_shape_of(const struct syntax *syntax, const struct node *root);

/* The first place before end that has it, or NULL. */
const char *sets_shape_find(const struct shape *shape, const char *text, const char *end);

#endif
