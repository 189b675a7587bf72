/* Names, cues and values: parsing, and spelling them again. */
#include "config.h"

#include "base/call.h"
#include "base/value.h"
#include "name/cue.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static void check(ssize_t (*respell)(const char *, char *, size_t), const char *text,
		  const char *expected)
{
	char out[256];

	assert_int_equal(respell(text, out, sizeof(out)), strlen(expected));
	assert_string_equal(out, expected);
	assert_int_equal(respell(text, out, strlen(expected)), -1);
}

static void urls_have_a_spelling_under_sets(void **state)
{
	(void)state;
	check(sets_name_rooted, "HTTPS://h:8/a%20b/%2541#part", "/sets/https/h:8/a b/%41");
	check(sets_name_rooted, "http://[::1]/a?x=1/2", "/sets/http/[::1]/.Query=x=1%2F2/a");
	check(sets_name_rooted, "s3://bucket/a%20b?c", "/sets/s3/bucket/a%20b?c");
	check(sets_name_rooted, "file:///a%20b", "/sets/file/a b");
	check(sets_name_rooted, "/settings/x", "/sets/file/settings/x");
}

static void printed_names_lose_their_secrets(void **state)
{
	(void)state;
	check(sets_name_public, "https://ann:p@ss@h/a@b", "https://h/a@b");
	check(sets_name_public, "/sets/http/token@h/a", "/sets/http/h/a");
	check(sets_name_public, "sftp://ann:pass@h/a", "sftp://ann@h/a");
	check(sets_name_public, "sftp://ann@h/a", "sftp://ann@h/a");
	check(sets_name_public, "http://ann:p/ss@h/a", "http://h/a");
	check(sets_name_public, "htps://ann:pass@h/a", "htps://h/a");
	check(sets_name_public, "ann:pass@h/a", "ann:pass@h/a");
}

static void a_child_is_joined_in_its_directorys_spelling(void **state)
{
	static const char *const rows[][3] = {
		{"http://h", "5% n#1?*.txt", "http://h/5%25%20n%231%3F%2A.txt"},
		{"http://h/d/?q#f", "caf\xc3\xa9\x1b\xff", "http://h/d/caf\xc3\xa9%1B%FF?q"},
		{"s3://b/d", "a b%", "s3://b/d/a b%"},
		{"/sets/http/h/", "a b", "/sets/http/h/a b"},
		{"", "a", "a"},
	};
	char out[256];

	(void)state;
	for (size_t i = 0; i < SETS_COUNT(rows); i++) {
		assert_true(sets_name_join(rows[i][0], rows[i][1], out, sizeof(out)) > 0);
		assert_string_equal(out, rows[i][2]);
	}
}

static void malformed_names_say_why(void **state)
{
	struct sets_name name;
	char out[16];

	(void)state;
	assert_non_null(sets_name_parse("http:///a", &name));
	assert_non_null(sets_name_parse("/sets/gopher/h", &name));
	assert_non_null(sets_name_parse("file://elsewhere/a", &name));
	assert_null(sets_name_parse("gopher://h/a", &name));
	assert_int_equal(name.spelling, SETS_SPELT_PATH);
	assert_int_equal(sets_unescape((struct sets_span){"a%00b", 5}, out, sizeof(out)), -1);
	assert_int_equal(sets_unescape((struct sets_span){"5%%4", 4}, out, sizeof(out)), 4);
}

static void a_cue_is_a_whole_component_in_its_own_case(void **state)
{
	(void)state;
	assert_true(sets_path_has_cue("a/.Compress=padded,4K/b"));
	assert_true(sets_path_has_cue(".Vault"));
	assert_false(sets_path_has_cue("a/.vault/.Vault2/x.Vault/.Vault=1/.MaxAge"));
}

static void values_take_units(void **state)
{
	static const char *const bad[] = {"", "K", "-1", "1,5M", "1.2.3", "5 apples", "9999999T"};
	int64_t value;

	(void)state;
	assert_int_equal(sets_parse_size("1.5 kib", &value), 0);
	assert_int_equal(value, 1536);
	assert_int_equal(sets_parse_duration("500ms", &value), 0);
	assert_int_equal(value, 500 * SETS_MS);
	assert_int_equal(sets_parse_duration("2m", &value), 0);
	assert_int_equal(value, 120 * SETS_SECOND);
	for (size_t i = 0; i < SETS_COUNT(bad); i++)
		assert_int_equal(sets_parse_size(bad[i], &value), -1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(urls_have_a_spelling_under_sets),
		cmocka_unit_test(printed_names_lose_their_secrets),
		cmocka_unit_test(a_child_is_joined_in_its_directorys_spelling),
		cmocka_unit_test(malformed_names_say_why),
		cmocka_unit_test(a_cue_is_a_whole_component_in_its_own_case),
		cmocka_unit_test(values_take_units),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
