/* The map and the set of ranges, each against an array under seeded random operations. */
#include "config.h"

#include "base/map.h"
#include "fetch/ranges.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define KEYS 300

static void a_map_holds_what_was_put_and_not_removed(void **state)
{
	static char keys[KEYS][16];
	bool held[KEYS] = {false};
	struct sets_map map = {0};
	unsigned seed = 1;
	size_t count = 0;

	(void)state;
	for (int i = 0; i < KEYS; i++)
		snprintf(keys[i], sizeof(keys[i]), "%d", i);
	for (int step = 0; step < 50000; step++) {
		int i = rand_r(&seed) % KEYS;

		assert_ptr_equal(sets_map_get(&map, keys[i]), held[i] ? keys[i] : NULL);
		count -= held[i];
		held[i] = rand_r(&seed) % 2;
		count += held[i];
		if (held[i])
			assert_int_equal(sets_map_put(&map, keys[i], keys[i]), 0);
		else
			sets_map_remove(&map, keys[i]);
		assert_int_equal(map.count, count);
	}
	sets_map_free(&map, NULL);
}

static void ranges_join_and_count_their_bytes(void **state)
{
	unsigned seed = 2;

	(void)state;
	for (int round = 0; round < 50; round++) {
		struct sets_ranges ranges = {0};
		char held[KEYS + 16] = "";

		for (int step = 0; step < 60; step++) {
			int start = rand_r(&seed) % KEYS, length = rand_r(&seed) % 12, bytes = 0;

			assert_int_equal(sets_ranges_add(&ranges, start, start + length), 0);
			memset(held + start, 1, (size_t)length);
			for (size_t at = 0; at < sizeof(held); at++) {
				assert_int_equal(sets_ranges_reach(&ranges, (int64_t)at),
						 at + strlen(held + at));
				bytes += held[at];
			}
			assert_int_equal(ranges.bytes, bytes);
		}
		sets_ranges_free(&ranges);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_map_holds_what_was_put_and_not_removed),
		cmocka_unit_test(ranges_join_and_count_their_bytes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
