/* Passes over bytes that are quick enough to run on all input. */
#ifndef SETS_SGREP_TEXT_H
#define SETS_SGREP_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Vector loads may reach this far past the end of what is searched. */
#define TEXT_PADDING 128

struct survey {
	bool nul;
	bool ascii;
	size_t eols;
};

/* These two need the padding. */
struct survey sets_text_survey(const char *text, size_t length, char eol);
size_t sets_text_count(const char *text, size_t length, char byte);

void sets_text_replace_nuls(char *text, size_t length, char byte);

/* The first byte above 127, or end. */
const char *sets_text_skip_ascii(const char *text, const char *end);

/* The length of the UTF-8 character that starts the text, or 0 if none does. */
size_t sets_text_decode(const char *text, size_t length, uint32_t *code);
bool sets_text_is_utf8(const char *text, size_t length);

/* The start of the line that holds `at`, which is `first` or later. */
static inline const char *sets_line_start(const char *first, const char *at, char eol)
{
	const char *before = memrchr(first, eol, (size_t)(at - first));

	return before ? before + 1 : first;
}

/* The place after the next eol, of which there must be one. */
static inline const char *sets_line_end(const char *at, char eol)
{
	return (const char *)rawmemchr(at, eol) + 1;
}

#endif
