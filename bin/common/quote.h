/* Names as GNU's cat and ls show them: quoted for a shell, with what cannot be printed escaped. */
#ifndef SETS_COMMON_QUOTE_H
#define SETS_COMMON_QUOTE_H

#include "base/buf.h"

/* The bytes in the first character of text, which is not empty; *width is -1 if unprintable. */
size_t sets_character(const char *text, int *width);

/* Whether a shell would misread the name, or it holds one of the characters in `also`. */
bool sets_needs_quotes(const char *name, const char *also);

/* Append the name in quotes. */
void sets_quote(struct sets_buf *out, const char *name);

#endif
