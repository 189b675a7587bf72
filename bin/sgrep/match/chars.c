/*
 * What the locale says about single characters. Bracket expressions go to libc, one character at a
 * time, because it alone knows the locale's ranges and equivalence classes.
 */
#include "config.h"

#include "sgrep/match/syntax.h"

#include "base/call.h"
#include "sgrep/text.h"
#include "sgrep/memory.h"

#include <ctype.h>
#include <locale.h>
#include <regex.h>
#include <stdlib.h>
#include <wctype.h>

#define PAGE_CODES 4096
#define CODE_PAGES (0x110000 / PAGE_CODES)

enum answer {
	UNASKED,
	ABSENT,
	PRESENT
};

struct bracket {
	regex_t compiled;
	_Atomic(atomic_uchar *) answers[CODE_PAGES];
};

static bool bracket_has(struct bracket *bracket, const char *bytes, size_t length)
{
	return re_match(&bracket->compiled, bytes, (regoff_t)length, 0, NULL) == (regoff_t)length;
}

static bool may_be_wide(const char *source, size_t length, bool ignore_case)
{
	const char *collation = setlocale(LC_COLLATE, NULL);
	bool by_code = !strcmp(collation, "C") || !strncmp(collation, "C.", 2);

	if (!strcmp(source, "[[:digit:]]") || !strcmp(source, "[0-9]"))
		return false;
	return ignore_case || source[1] == '^' || memchr(source + 1, '[', length - 1) ||
	       sets_text_skip_ascii(source, source + length) < source + length ||
	       (!by_code && memchr(source, '-', length));
}

const struct charset *sets_charset(struct syntax *syntax, const char *source, size_t length,
				   const char **fault)
{
	const struct match_options *options = &syntax->options;
	struct charset *set = sets_must(calloc(1, sizeof(*set) + length + 2));
	bool has_key = !memchr(source, 0, length);

	memcpy(set->source, source, length);
	const struct charset *known =
		has_key ? sets_map_get(&syntax->sets_by_source, set->source) : NULL;

	if (known) {
		free(set);
		return known;
	}
	if (*source == '[') {
		set->bracket = sets_must(calloc(1, sizeof(*set->bracket)));
		re_set_syntax(RE_CHAR_CLASSES | RE_NO_EMPTY_RANGES | RE_NO_SUB |
			      (options->ignore_case ? RE_ICASE : 0));
		*fault = re_compile_pattern(source, length, &set->bracket->compiled);
		if (*fault) {
			sets_charset_free(set);
			return NULL;
		}
	}
	for (int byte = 0; byte < (options->utf8 ? 128 : 256); byte++)
		set->bytes[byte] = !set->bracket || bracket_has(set->bracket, &(char){byte}, 1);
	set->bytes[(unsigned char)options->eol] = false;
	set->wide = options->utf8 &&
		    (!set->bracket || may_be_wide(set->source, length, options->ignore_case));
	syntax->wide |= set->wide;

	set->index = (unsigned)syntax->set_count;
	syntax->sets = sets_grow(syntax->sets, syntax->set_count, sizeof(struct charset *));
	syntax->sets[syntax->set_count++] = set;
	if (has_key && sets_map_put(&syntax->sets_by_source, set->source, set))
		sets_must(NULL);
	return set;
}

bool sets_charset_has(const struct charset *set, const char *bytes, size_t length, uint32_t code)
{
	if (!set->bracket)
		return true;
	_Atomic(atomic_uchar *) *slot = &set->bracket->answers[code / PAGE_CODES];
	atomic_uchar *page = *slot;

	if (!page) {
		atomic_uchar *fresh = sets_must(calloc(PAGE_CODES, sizeof(*fresh)));

		if (atomic_compare_exchange_strong(slot, &page, fresh))
			page = fresh;
		else
			free(fresh);
	}
	atomic_uchar *answer = &page[code % PAGE_CODES];

	if (*answer == UNASKED)
		*answer = bracket_has(set->bracket, bytes, length) ? PRESENT : ABSENT;
	return *answer == PRESENT;
}

void sets_charset_free(struct charset *set)
{
	if (set->bracket) {
		regfree(&set->bracket->compiled);
		for (size_t i = 0; i < CODE_PAGES; i++)
			free(set->bracket->answers[i]);
	}
	free(set->bracket);
	free(set);
}

size_t sets_cases(uint32_t code, bool utf8, uint32_t cases[CASES_MAX])
{
	/* Small letters to which their own capital does not lead back, such as the final sigma. */
	static const uint16_t second_forms[] = {0xb5,  0x131, 0x17f, 0x1c5, 0x1c8,  0x1cb,
						0x1f2, 0x345, 0x3c2, 0x3d0, 0x3d1,  0x3d5,
						0x3d6, 0x3f0, 0x3f1, 0x3f5, 0x1e9b, 0x1fbe};
	uint32_t upper = utf8 ? towupper(code) : (uint32_t)toupper((int)code);
	uint32_t lower = utf8 ? towlower(upper) : (uint32_t)tolower((int)upper);
	size_t count = 0;

	cases[count++] = code;
	if (upper != code)
		cases[count++] = upper;
	if (lower != code && lower != upper && (!utf8 || towupper(lower) == upper))
		cases[count++] = lower;
	for (size_t i = 0; utf8 && i < SETS_COUNT(second_forms) && count < CASES_MAX; i++) {
		uint32_t form = second_forms[i];

		if (form != code && form != lower && form != upper && towupper(form) == upper)
			cases[count++] = form;
	}
	return count;
}

static bool is_word(const char *text, size_t length, bool utf8)
{
	uint32_t code;

	if (!utf8 || !(*text & 0x80))
		return *text == '_' || isalnum((unsigned char)*text);
	return sets_text_decode(text, length, &code) && iswalnum(code);
}

/* Where the character that holds a byte starts. A byte that is in none stands for itself. */
static size_t character_start(const char *line, size_t length, size_t at)
{
	size_t start = at;
	uint32_t code;

	while (start && at - start < 3 && (line[start] & 0xc0) == 0x80)
		start--;
	if (start < at && start + sets_text_decode(line + start, length - start, &code) > at)
		return start;
	return at;
}

bool sets_holds(enum assertion assertion, const char *line, size_t length, size_t at, bool utf8)
{
	if (utf8 && at < length && character_start(line, length, at) != at)
		return false;
	size_t previous = !at ? 0 : utf8 ? character_start(line, length, at - 1) : at - 1;
	bool before = at && is_word(line + previous, length - previous, utf8);
	bool after = at < length && is_word(line + at, length - at, utf8);

	switch (assertion) {
	case AT_LINE_START:
		return !at;
	case AT_LINE_END:
		return at == length;
	case AT_WORD_EDGE:
		return before != after;
	case AT_NO_WORD_EDGE:
		return before == after;
	case AT_WORD_START:
		return !before && after;
	case AT_WORD_END:
		return before && !after;
	case AT_NO_WORD_BEFORE:
		return !before;
	case AT_NO_WORD_AFTER:
		return !after;
	default:
		return true;
	}
}
