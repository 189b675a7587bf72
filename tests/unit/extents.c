/* Sets of extents, against an array of flags. */
#include "config.h"

#include "daemon/write/extents.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define SPAN 64

static void random_ranges_match_flags(void **state)
{
	struct sets_extents set = {0};
	struct sets_call call;
	bool flags[SPAN + 1] = {0};
	unsigned seed = 1;

	(void)state;
	for (int round = 0; round < 5000; round++) {
		int from = rand_r(&seed) % SPAN, to = from + rand_r(&seed) % 8;
		bool inside = rand_r(&seed) % 2;

		to = to < SPAN ? to : SPAN;
		assert_int_equal(sets_extents_set(&set, &call, from, to, inside), 0);
		memset(flags + from, inside, to - from);
		for (int64_t at = SPAN - 1, change = SPAN; at >= 0; at--) {
			int64_t end = SPAN;

			change = flags[at] == flags[at + 1] ? change : at + 1;
			assert_int_equal(sets_extents_has(&set, at, &end), flags[at]);
			assert_int_equal(end, change);
		}
	}
	sets_extents_free(&set);
}

int main(void)
{
	const struct CMUnitTest tests[] = {cmocka_unit_test(random_ranges_match_flags)};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
