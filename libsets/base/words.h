/* Commands that users give as one string. */
#ifndef SETS_BASE_WORDS_H
#define SETS_BASE_WORDS_H

#include "base/call.h"

/*
 * Split at blanks, with a shell's quotes and backslashes and none of its expansions. The result
 * ends with NULL, and one free() releases it. No word at all, or an open quote, is a failure.
 */
char **sets_split_words(struct sets_call *call, const char *command);

#endif
