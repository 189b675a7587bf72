/* Each of sgrep's string searches, on any processor's path, against a search that is plain to see.
 */
#include "config.h"

#include "sgrep/match/needles.h"
#include "sgrep/text.h"

#include <ctype.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#define TEXT_LENGTH 700
#define NEEDLES_MAX 200
#define NEEDLE_LENGTH_MAX 14

static unsigned below(unsigned *seed, unsigned limit)
{
	*seed = *seed * 1103515245 + 12345;
	return (*seed >> 16) % limit;
}

/* Few letters, so that needles overlap; and bytes that differ from letters by one bit. */
static void fill(unsigned *seed, char *text, size_t length)
{
	static const char bytes[] = "aaabbAB!@`\xe1\xc1\0";

	while (length--)
		*text++ = bytes[below(seed, sizeof(bytes) - 1)];
}

static bool lies_at(const struct needle *needle, const char *at, const char *end, bool fold)
{
	for (size_t i = 0; i < needle->length; i++) {
		if (at + i == end)
			return false;
		int a = (unsigned char)at[i], b = (unsigned char)needle->text[i];

		if (fold ? tolower(a) != tolower(b) : a != b)
			return false;
	}
	return true;
}

/* Returns how many needles were found. */
static size_t compare(const struct needle *list, size_t count, const char *text, const char *end,
		      bool fold, bool vector)
{
	struct needles *needles = sets_needles_new(list, count, fold, vector);
	const struct needle *found = NULL;
	const char *next = sets_needles_find(needles, text, end, &found);
	size_t total = 0;

	for (const char *at = text; at < end; at++) {
		size_t expected = 0;

		for (size_t i = 0; i < count; i++)
			expected += lies_at(&list[i], at, end, fold);
		if (!expected)
			continue;
		assert_ptr_equal(next, at);
		total += expected;
		for (; found; found = found->shorter, expected--) {
			assert_true(lies_at(&list[found->owner], at, end, fold));
			assert_true(!found->shorter || found->shorter->length <= found->length);
		}
		assert_int_equal(expected, 0);
		next = sets_needles_find(needles, at + 1, end, &found);
	}
	assert_null(next);
	sets_needles_free(needles);
	return total;
}

static void finds_every_needle_longest_first(void **state)
{
	static const size_t counts[] = {1, 1, 2, 7, 40, 41, NEEDLES_MAX};
	char words[NEEDLES_MAX][NEEDLE_LENGTH_MAX];
	struct needle list[NEEDLES_MAX];
	size_t total = 0;

	(void)state;
	for (unsigned round = 0; round < 280; round++) {
		unsigned seed = round, shortest = 1 + below(&seed, 10);
		size_t count = counts[round % 7], length = 1 + below(&seed, TEXT_LENGTH);
		char *text = malloc(length + TEXT_PADDING);

		fill(&seed, text, length + TEXT_PADDING);
		for (size_t i = 0; i < count; i++) {
			list[i] = (struct needle){words[i], shortest + below(&seed, 5), i, NULL};
			fill(&seed, words[i], list[i].length);
			memcpy(text + below(&seed, (unsigned)length), words[i], list[i].length);
		}
		total += compare(list, count, text, text + length, round % 2, false);
		if (sets_needles_can_vector())
			compare(list, count, text, text + length, round % 2, true);
		free(text);
	}
	assert_true(total > 1000);
}

static void counts_and_surveys_any_length(void **state)
{
	static char text[20000 + TEXT_PADDING];

	(void)state;
	for (size_t length = 1; length < 20000; length += 1 + length / 16) {
		memset(text, '\n', sizeof(text));
		assert_int_equal(sets_text_count(text, length, '\n'), length);
		assert_int_equal(sets_text_survey(text, length, '\n').eols, length);
		text[length] = 0;
		text[length + 1] = '\x80';
		assert_false(sets_text_survey(text, length, '\n').nul);
		assert_true(sets_text_survey(text, length + 1, '\n').nul);
		assert_true(sets_text_survey(text, length + 1, '\n').ascii);
		assert_false(sets_text_survey(text, length + 2, '\n').ascii);
		assert_ptr_equal(sets_text_skip_ascii(text, text + length + 9), text + length + 1);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(finds_every_needle_longest_first),
		cmocka_unit_test(counts_and_surveys_any_length),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
