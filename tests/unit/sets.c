/* <sets.h>, on local files. */
#include "config.h"

#include "set/split.h"
#include "store_rig.h"

#include <fcntl.h>
#include <sets.h>
#include <sys/wait.h>

#define MANY 1500

static void put(const char *name, const char *text)
{
	rig_write_raw(name, "w", text, strlen(text));
}

static int setup(void **state)
{
	if (rig_setup(state) || mkdir("d", 0700) || mkdir("d/e", 0700))
		return -1;
	put("a.c", "a");
	put("b.c", "bbb");
	put("b.h", "abcdefgh");
	put("d/c.c", "cc");
	put("d/e/f.c", "");
	return 0;
}

static void put_many(void)
{
	char name[32];

	for (int i = 0; i < MANY; i++) {
		snprintf(name, sizeof(name), "d/e/%04d.n", i);
		put(name, name);
	}
}

static struct sets_set *open_with(const char *spec, unsigned flags, enum sets_order order)
{
	struct sets_options *options = sets_options_new();

	sets_options_flags(options, flags);
	sets_options_order(options, order);
	struct sets_set *set = sets_open(spec, options, NULL);
	sets_options_free(options);
	assert_non_null(set);
	return set;
}

static struct sets_set *open_sorted(const char *spec)
{
	return open_with(spec, 0, SETS_ORDER_CLASSIC);
}

/* The rest of the names, each failed one after a "!". */
static const char *rest(struct sets_set *set, struct sets_member *(*next)(struct sets_set *))
{
	static char text[256];
	size_t length = 0;

	*text = '\0';
	for (struct sets_member *member; (member = next(set)); sets_release(member))
		length +=
			snprintf(text + length, sizeof(text) - length, "%s%s%s", length ? " " : "",
				 sets_errno(member) ? "!" : "", sets_name(member));
	return text;
}

static void expect(struct sets_set *set, const char *names)
{
	assert_non_null(set);
	assert_string_equal(rest(set, sets_next), names);
	sets_close(set);
}

static void a_member_reads_three_ways(void **state)
{
	struct sets_set *set = sets_open("*.h", NULL, NULL);
	struct sets_member *member = sets_next(set);
	char bytes[16] = "";

	(void)state;
	assert_int_equal(sets_read(member, bytes, 3), 3);
	assert_int_equal(sets_pread(member, bytes + 3, 2, 5), 2);
	assert_int_equal(sets_pread(member, bytes + 5, 9, 7), 1);
	assert_int_equal(sets_pread(member, bytes, 9, 80), 0);
	assert_int_equal(sets_read(member, bytes + 6, 9), 5);
	assert_int_equal(sets_read(member, bytes, 9), 0);
	assert_string_equal(bytes, "abcfghdefgh");
	assert_int_equal(read(sets_fd(member), bytes, 9), 8);
	assert_memory_equal(bytes, "abcdefgh", 8);
	sets_release(member);
	assert_null(sets_next(set));
	sets_close(set);
}

static void every_length_is_read_whole(void **state)
{
	static const size_t lengths[] = {0, 1, 4095, 4096, 4097, 65535, 65536, 65537, 200000};
	static char written[200000], read_back[200001];

	(void)state;
	rig_noise(written, sizeof(written));
	for (size_t i = 0; i < SETS_COUNT(lengths); i++) {
		rig_write_raw("file", "w", written, lengths[i]);

		struct sets_set *set = sets_open("file", NULL, NULL);
		struct sets_member *member = sets_next(set);
		assert_int_equal(sets_pread(member, read_back, sizeof(read_back), 0), lengths[i]);
		assert_memory_equal(read_back, written, lengths[i]);
		sets_release(member);
		sets_close(set);
	}
}

static void a_digest_has_details_and_its_own_position(void **state)
{
	struct sets_set *set = open_sorted("*.c");
	struct stat st;

	(void)state;
	sets_release(sets_next(set));
	struct sets_member *digest = sets_digest(set);
	assert_int_equal(stat("a.c", &st), 0);
	assert_string_equal(sets_name(digest), "a.c");
	assert_int_equal(sets_info(digest, true)->size, 1);
	assert_int_equal(sets_info(digest, true)->mtime / SETS_SECOND, st.st_mtime);
	sets_release(digest);
	assert_string_equal(rest(set, sets_next), "b.c");
	assert_int_equal(sets_rewind_digest(set), 0);
	assert_string_equal(rest(set, sets_digest), "a.c b.c");
	assert_int_equal(sets_count(set, SETS_COUNT_BYTES), 0);
	sets_close(set);
}

static void a_member_never_leaves(void **state)
{
	struct sets_set *set = open_sorted("*.c");

	(void)state;
	assert_string_equal(rest(set, sets_next), "a.c b.c");
	assert_int_equal(rename("a.c", "z.c"), 0);
	assert_int_equal(sets_rewind(set), 0);
	assert_string_equal(rest(set, sets_next), "!a.c b.c");
	assert_string_equal(rest(set, sets_digest), "a.c b.c");
	sets_close(set);
}

static void nothing_is_listed_before_it_is_used(void **state)
{
	struct sets_set *set = open_sorted("*.new");

	(void)state;
	put("late.new", "");
	expect(set, "late.new");
}

static void size_and_member_test(void **state)
{
	struct sets_set *set = sets_open("**/*.c", NULL, NULL);
	char *absolute = sets_format("file:///%s/d/./e/../c.c", rig_dir);
	size_t size;

	(void)state;
	assert_int_equal(sets_contains(set, "./d/e/f.c", true), SETS_YES);
	assert_int_equal(sets_contains(set, absolute, true), SETS_YES);
	assert_int_equal(sets_contains(set, "b.h", true), SETS_NO);
	assert_int_equal(sets_size(set, true, &size), SETS_YES);
	assert_int_equal(size, 4);
	free(absolute);
	sets_close(set);
}

static void answers_wait_only_when_asked_to(void **state)
{
	size_t size;

	(void)state;
	assert_int_equal(mkfifo("names", 0600), 0);
	struct sets_set *set = open_with("exec:(cat names)", SETS_ALLOW_EXEC, SETS_ORDER_ANY);
	assert_int_equal(sets_size(set, false, &size), SETS_UNKNOWN);
	int names = open("names", O_WRONLY | O_CLOEXEC);
	assert_int_equal(write(names, "a.c\n", 4), 4);

	/* The first member comes while the last is unknown. */
	struct sets_member *member = sets_next(set);
	assert_string_equal(sets_name(member), "a.c");
	sets_release(member);
	assert_int_equal(sets_contains(set, "a.c", true), SETS_YES);
	assert_int_equal(sets_contains(set, "b.c", false), SETS_UNKNOWN);
	assert_int_equal(sets_size(set, false, &size), SETS_UNKNOWN);
	assert_int_equal(size, 1);
	close(names);
	assert_int_equal(sets_contains(set, "b.c", true), SETS_NO);
	sets_close(set);
}

static void closing_ends_a_program(void **state)
{
	struct sets_set *set = open_with("exec:(sh -c 'echo a.c; exec sleep 600')", SETS_ALLOW_EXEC,
					 SETS_ORDER_ANY);
	struct sets_member *member = sets_next(set);

	(void)state;
	assert_string_equal(sets_name(member), "a.c");
	sets_release(member);
	sets_close(set);
	assert_int_equal(waitpid(-1, NULL, WNOHANG), -1);
}

static bool is_longer(struct sets_member *member, void *size)
{
	return sets_info(member, true)->size > *(int *)size;
}

static void algebra(void **state)
{
	struct sets_set *c = open_sorted("**/*.c"), *b = open_sorted("./b.*");
	struct sets_set *either = sets_union(c, b, NULL);

	(void)state;
	expect(sets_intersection(c, b, NULL), "b.c");
	expect(sets_difference(c, b, NULL), "a.c d/c.c d/e/f.c");
	expect(sets_difference(c, c, NULL), "");
	struct sets_set *longer = sets_subset(either, is_longer, &(int){1}, NULL);
	sets_close(c);
	sets_close(b);
	expect(either, "a.c b.c d/c.c d/e/f.c ./b.h");
	expect(longer, "b.c d/c.c ./b.h");
}

static bool dawdle(struct sets_member *member, void *arg)
{
	(void)member;
	(void)arg;
	usleep(20000);
	return true;
}

static void an_ordered_union_keeps_the_first_half_though_it_is_slower(void **state)
{
	struct sets_set *c = open_sorted("*.c"), *b = open_sorted("./b.*");
	struct sets_set *slow = sets_subset(c, dawdle, NULL, NULL);

	(void)state;
	expect(sets_union(slow, b, NULL), "a.c b.c ./b.h");
	sets_close(slow);
	sets_close(c);
	sets_close(b);
}

static void a_failed_listing_survives_algebra(void **state)
{
	struct sets_set *c = open_sorted("*.c"), *broken = open_sorted("{.,gone}/a*");

	(void)state;
	expect(sets_intersection(c, broken, NULL), "a.c !gone/");
	expect(sets_difference(broken, c, NULL), "!gone/");
	assert_int_equal(sets_contains(broken, "gone/a", true), SETS_UNKNOWN);
	sets_close(c);
	sets_close(broken);
}

static void a_large_union_has_no_duplicates(void **state)
{
	(void)state;
	put_many();

	struct sets_set *a = sets_open("d/e/0*", NULL, NULL), *b = sets_open("**/*.n", NULL, NULL);
	struct sets_set *both = sets_union(a, b, NULL), *only = sets_difference(both, a, NULL);
	size_t size;
	assert_int_equal(sets_size(only, true, &size), SETS_YES);
	assert_int_equal(size, MANY - 1000);
	assert_int_equal(sets_size(both, true, &size), SETS_YES);
	assert_int_equal(size, MANY);
	sets_close(a);
	sets_close(b);
	sets_close(both);
	sets_close(only);
}

static int64_t by_size(struct sets_member *member, void *arg)
{
	(void)arg;
	return sets_info(member, true)->size;
}

static void ranks_order_what_is_known(void **state)
{
	struct sets_options *options = sets_options_new();

	(void)state;
	sets_options_rank(options, by_size, NULL);
	sets_options_flags(options, SETS_ONE_PASS);
	expect(sets_open("**/*.[ch]", options, NULL), "b.h b.c d/c.c a.c d/e/f.c");
	sets_options_free(options);
}

struct tally {
	atomic_int seen[MANY], positions[MANY], calls;
	int stop_at;
};

static int count(struct sets_member *member, void *arg)
{
	struct tally *tally = arg;
	char text[32] = "";

	if (sets_read(member, text, sizeof(text) - 1) <= 0 || strcmp(text, sets_name(member)) ||
	    sets_worker(member) >= 4)
		return -1;
	tally->seen[strtol(sets_base_name(member), NULL, 10)]++;
	tally->positions[sets_position(member)]++;
	return ++tally->calls == tally->stop_at ? 7 : 0;
}

static void apply_meets_each_member_once(void **state)
{
	(void)state;
	put_many();
	for (int way = 0; way < 6; way++) {
		struct sets_set *set = open_with("**/*.n", way % 2 ? SETS_ONE_PASS : 0, way / 2);
		struct tally tally = {0};

		assert_int_equal(sets_apply(set, 4, count, &tally), 0);
		for (int i = 0; i < MANY; i++)
			assert_true(tally.seen[i] == 1 && tally.positions[i] == 1);
		sets_close(set);
	}
}

static void apply_ends_when_told(void **state)
{
	struct sets_set *set = sets_open("**/*.n", NULL, NULL);
	struct tally first = {.stop_at = 10}, second = {0};

	(void)state;
	put_many();
	assert_int_equal(sets_apply(set, 1, count, &first), 7);
	assert_int_equal(first.calls, 10);
	assert_null(sets_next(set));
	assert_int_equal(sets_rewind(set), 0);
	assert_int_equal(sets_apply(set, 4, count, &second), 0);
	assert_int_equal(second.calls, MANY);
	sets_close(set);
}

static void one_pass_remembers_nothing(void **state)
{
	struct sets_set *set = open_with("*.c", SETS_ONE_PASS, SETS_ORDER_CLASSIC);
	struct sets_error error;

	(void)state;
	assert_int_equal(sets_contains(set, "a.c", true), SETS_UNKNOWN);
	assert_int_equal(sets_rewind(set), -1);
	assert_null(sets_union(set, set, &error));
	assert_int_equal(error.code, EINVAL);
	expect(set, "a.c b.c");
}

static void no_match_is_empty_unless_it_must_match(void **state)
{
	(void)state;
	expect(open_sorted("*.z"), "");
	expect(open_with("*.z", SETS_MUST_MATCH, SETS_ORDER_ANY), "!*.z");
	expect(open_with("a.{*z,c*}", SETS_MUST_MATCH, SETS_ORDER_ANY), "a.c");
}

static void a_malformed_specification_is_refused(void **state)
{
	struct sets_error error;

	(void)state;
	assert_null(sets_open("exec:(true)", NULL, &error));
	assert_int_equal(error.code, EPERM);
	assert_null(sets_open("https://me:secret@host/{1..999999}", NULL, &error));
	assert_string_equal(error.message, "https://host/{1..999999}: its braces give more than "
					   "100000 alternatives or 16 MiB");
	expect(sets_open_list((const char *[]){"x/sql:(", "", "a.c", "a.c"}, 4, NULL, NULL),
	       "!x/sql:( ! a.c a.c");
}

static bool prune(struct sets_member *member, void *arg)
{
	if (!strcmp(sets_base_name(member), "d"))
		sets_set_context(member, arg);
	return strcmp(sets_base_name(member), "e") && sets_context(member) == arg;
}

static void a_filter_prunes_a_walk(void **state)
{
	struct sets_options *options = sets_options_new();

	sets_options_flags(options, SETS_RECURSE);
	sets_options_filter(options, prune, state);
	expect(sets_open(NULL, options, NULL), "d/c.c");
	sets_options_free(options);
}

static int keep_link(struct sets_member *entry, void *kept)
{
	if (!S_ISLNK(sets_type(entry, false)))
		return 0;
	*(struct sets_member **)kept = sets_keep(entry);
	return 3;
}

static void a_directory_lists_its_entries(void **state)
{
	struct sets_set *set = sets_open("d", NULL, NULL);
	struct sets_member *directory = sets_digest(set), *link = NULL;

	(void)state;
	assert_int_equal(symlink("../b.c", "d/link"), 0);
	assert_int_equal(sets_list(directory, keep_link, &link), 3);
	sets_release(directory);
	assert_string_equal(sets_name(link), "d/link");
	assert_string_equal(sets_link_target(link), "../b.c");
	assert_int_equal(sets_info(link, false)->size, 6);
	assert_int_equal(sets_info(link, true)->size, 3);
	assert_int_equal(sets_list(link, keep_link, NULL), -1);
	assert_int_equal(sets_errno(link), ENOTDIR);
	sets_release(link);
	sets_close(set);
}

static void the_time_limit_fails_what_is_left(void **state)
{
	struct sets_options *options = sets_options_new();

	(void)state;
	sets_options_flags(options, SETS_ALLOW_EXEC | SETS_ONE_PASS);
	sets_options_max_time(options, 50 * SETS_MS);

	struct sets_set *set = sets_open("exec:(sleep 600)", options, NULL);
	struct sets_member *member = sets_next(set);
	assert_int_equal(sets_errno(member), ETIMEDOUT);
	sets_release(member);
	expect(set, "");
	sets_options_free(options);
}

static void what_a_later_header_adds_is_refused(void **state)
{
	struct sets_options *options = sets_options_new();
	struct sets_set *set = open_sorted("*.c");
	struct sets_error error;

	(void)state;
	assert_int_equal(sets_count(set, SETS_COUNT_ELSEWHERE + 1), -1);
	sets_close(set);
	sets_options_flags(options, SETS_TREE << 1);
	assert_null(sets_open("*.c", options, &error));
	assert_int_equal(error.code, ENOTSUP);
	sets_options_free(options);
}

static void a_tree_has_its_directories_and_links(void **state)
{
	(void)state;
	assert_int_equal(symlink("e", "d/l"), 0);
	struct sets_set *set = open_with("d/**", SETS_RECURSE | SETS_TREE, SETS_ORDER_ANY);
	const char *const names[] = {"d/c.c", "d/e", "d/e/f.c", "d/l"};
	size_t size;

	for (size_t i = 0; i < SETS_COUNT(names); i++)
		assert_int_equal(sets_contains(set, names[i], true), SETS_YES);
	assert_int_equal(sets_size(set, true, &size), SETS_YES);
	assert_int_equal(size, SETS_COUNT(names) + 1);
	sets_close(set);
}

static void shards_partition_a_set(void **state)
{
	size_t sum = 0, size;

	(void)state;
	put_many();
	for (unsigned index = 1; index <= 5; index++) {
		struct sets_options *options = sets_options_new();

		sets_options_shard(options, index, 5);
		struct sets_set *set = sets_open("d/e/*.n", options, NULL);
		for (struct sets_member *member; (member = sets_digest(set)); sets_release(member))
			assert_int_equal(sets_shard_of(member, 5), index % 5);
		assert_int_equal(sets_size(set, true, &size), SETS_YES);
		assert_in_range(size, MANY / 6, MANY / 4);
		sum += size;
		sets_close(set);
		sets_options_free(options);
	}
	assert_int_equal(sum, MANY);
}

static void a_worker_holds_what_it_can_do_soon(void **state)
{
	struct sets_appetite appetite = {0};

	(void)state;
	assert_int_equal(sets_appetite_limit(&appetite, 0, 0, -1), 2);
	assert_int_equal(sets_appetite_limit(&appetite, 0, 8, -1), 8);
	sets_appetite_told(&appetite, 0);
	for (int i = 0; i < 98; i++)
		sets_appetite_fed(&appetite, 300 * SETS_MS, true);
	assert_int_equal(sets_appetite_limit(&appetite, 0, 0, -1), 100);
	/* It has done a tenth of the job, of which 80 are left. */
	sets_appetite_told(&appetite, 980);
	assert_int_equal(sets_appetite_limit(&appetite, 0, 0, 80), 10);
	for (int i = 0; i < 200; i++)
		sets_appetite_fed(&appetite, 2 * SETS_SECOND, true);
	assert_int_equal(sets_appetite_limit(&appetite, 0, 0, -1), 2);
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, setup, rig_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_member_reads_three_ways),
		TEST(every_length_is_read_whole),
		TEST(a_digest_has_details_and_its_own_position),
		TEST(a_member_never_leaves),
		TEST(nothing_is_listed_before_it_is_used),
		TEST(size_and_member_test),
		TEST(answers_wait_only_when_asked_to),
		TEST(closing_ends_a_program),
		TEST(algebra),
		TEST(an_ordered_union_keeps_the_first_half_though_it_is_slower),
		TEST(a_failed_listing_survives_algebra),
		TEST(a_large_union_has_no_duplicates),
		TEST(ranks_order_what_is_known),
		TEST(apply_meets_each_member_once),
		TEST(apply_ends_when_told),
		TEST(one_pass_remembers_nothing),
		TEST(no_match_is_empty_unless_it_must_match),
		TEST(a_malformed_specification_is_refused),
		TEST(a_filter_prunes_a_walk),
		TEST(a_directory_lists_its_entries),
		TEST(the_time_limit_fails_what_is_left),
		TEST(what_a_later_header_adds_is_refused),
		TEST(a_tree_has_its_directories_and_links),
		TEST(shards_partition_a_set),
		TEST(a_worker_holds_what_it_can_do_soon),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
