/* The local store's commits: whole or not at all, whatever fails and whoever else is writing. */
#include "config.h"

#include "store_rig.h"

#include <sys/wait.h>
#include <sys/xattr.h>

#define SIZE 300000
#define local sets_store_local()

static char before[SIZE], after[2 * SIZE];

/* The ways in which `before` becomes `after`. */
static const struct scene {
	size_t length;
	struct sets_extent extents[2];
	bool whole, linked, fresh, fenced, endless;
} scenes[] =
	{
		{SIZE + 9, .whole = true, .fresh = true},
		{SIZE + 9, .whole = true},
		{SIZE - 9, .whole = true, .linked = true},
		{2 * SIZE, .whole = true, .linked = true, .endless = true},
		{SIZE, .extents = {{10, 5000}, {200000, 1}}},
		{2 * SIZE, .extents = {{SIZE, SIZE}}},
		{2 * SIZE, .extents = {{0, 9}, {SIZE - 50, SIZE + 50}}, .fenced = true},
		{SIZE + 70, .extents = {{SIZE - 50, INT64_MAX - SIZE}}, .fenced = true,
		 .endless = true},
		{1000, .extents = {{500, 20}}, .fenced = true},
		{1000, .extents = {{2000, INT64_MAX - SIZE}}, .endless = true},
		{0, .extents = {{0, 0}}},
},
  *scene;

static void make_versions(void)
{
	rig_text(before, SIZE);
	rig_noise(after, scene->length);
	for (int64_t at = 0; !scene->whole && at < SIZE; at++) {
		const struct sets_extent *extent =
			&scene->extents[at >= scene->extents[1].offset && scene->extents[1].length];

		if (at < extent->offset || at - extent->offset >= extent->length)
			after[at] = before[at];
	}
}

static void prepare(void)
{
	static const struct scene *made = scenes + SETS_COUNT(scenes);

	rig_empty();
	if (made != scene)
		make_versions();
	made = scene;
	if (!scene->fresh)
		rig_write_raw("f", "w", before, SIZE);
	if (scene->linked)
		assert_int_equal(link("f", "g"), 0);
}

static int act(void)
{
	struct sets_change change =
		sets_change_of(scene->endless ? rig_endless(after, scene->length, false) : NULL);
	struct sets_stat st;

	if (!scene->whole) {
		st = rig_stat("f");
		change.patch = true;
		change.base = st.version;
		change.extents = scene->extents;
		change.extent_count = scene->extents[1].length ? 2 : 1;
	}
	change.fence = "!!!";
	change.fence_length = scene->fenced ? 3 : 0;
	change.fence_offset = 4;
	return rig_commit("f", after, scene->length, change);
}

static void check_outcome(enum rig_fault fault, int result)
{
	if (scene->fenced) {
		struct sets_buf raw = rig_read_raw("f");

		assert_true(raw.data[4] == '!' || raw.data[6] == '!' ||
			    (raw.length == SIZE && !memcmp(raw.data, before, SIZE)) ||
			    (raw.length == scene->length && !memcmp(raw.data, after, raw.length)));
		sets_buf_free(&raw);
	}
	bool absent = scene->fresh && access("f", F_OK);
	bool is_new = !absent && rig_holds(scene->linked ? "g" : "f", after, scene->length);

	assert_true(is_new || (result && (absent || rig_holds("f", before, SIZE))));
	if (fault == RIG_DISK_FULL && result) {
		assert_int_equal(call.error, ENOSPC);
		assert_false(is_new);
	}
	const char *left = absent ? "" : scene->linked ? "f g" : "f";
	assert_string_equal(rig_listing(""), left);
	assert_string_equal(rig_entries(), left);
}

static void sweep_faults(size_t count)
{
	for (scene = scenes; scene < scenes + count; scene++) {
		for (int fault = 0; fault < RIG_FAULTS; fault++) {
			int step = 0, result;
			bool reached;

			do {
				prepare();
				reached = rig_inject(fault, ++step, act, &result);
				check_outcome(fault, result);
			} while (reached);
			assert_ok(result);
			assert_true(step > 4);
		}
	}
}

static void a_fault_at_any_step_leaves_one_version(void **state)
{
	(void)state;
	sweep_faults(SETS_COUNT(scenes));
}

static void so_it_does_without_unnamed_files(void **state)
{
	(void)state;
	rig_no_tmpfile = true;
	sweep_faults(3);
}

/* Leave scene n just after its first write to the file itself. */
static void crash_in(size_t n)
{
	int result;

	scene = &scenes[n];
	prepare();
	sets_buf_truncate(&rig_trace, 0);
	assert_ok(act());
	int step = (int)(strchr(strchr(rig_trace.data, 'D'), 'w') - rig_trace.data) + 1;
	prepare();
	assert_true(rig_inject(RIG_CRASH, step, act, &result));
	assert_non_null(strstr(rig_entries(), SETS_CLAIM_PREFIX));
}

static void a_listing_recovers_a_file_that_was_renamed(void **state)
{
	(void)state;
	crash_in(4);
	assert_int_equal(rename("f", "moved"), 0);
	assert_string_equal(rig_listing(""), "moved");
	assert_string_equal(rig_entries(), "moved");
	assert_true(rig_holds("moved", after, SIZE));
}

static void a_journal_spares_what_another_program_wrote_since(void **state)
{
	(void)state;
	crash_in(5);
	rig_write_raw("f", "a", "a line from elsewhere\n", 22);

	struct sets_buf raw = rig_read_raw("f");
	assert_true(rig_holds("f", raw.data, raw.length));
	assert_string_equal(rig_entries(), "f");
	sets_buf_free(&raw);
}

static void a_fenced_file_keeps_the_journal_that_it_needs(void **state)
{
	struct sets_file *file;

	(void)state;
	crash_in(8);
	rig_write_raw("f", "a", "more", 4);
	assert_fails(sets_store_open(local, &call, rig_local("f"), 0, &file), EIO);
	assert_string_equal(rig_listing(""), "f");
	assert_int_equal(truncate("f", SIZE), 0);
	assert_true(rig_holds("f", after, scene->length));
}

static int act_read(void)
{
	return rig_holds("f", before, SIZE) ? 0 : -1;
}

static void a_leftover_that_cannot_be_removed_stops_no_reader(void **state)
{
	char claim[SETS_HIDDEN_MAX];
	int result;

	(void)state;
	scene = &scenes[1];
	prepare();
	snprintf(claim, sizeof(claim), SETS_CLAIM_PREFIX "%llx",
		 (unsigned long long)rig_stat("f").ino);
	rig_write_raw(claim, "w", after, 100);
	assert_true(rig_inject(RIG_ERROR, 1, act_read, &result));
	assert_ok(result);
}

static void a_directory_with_only_a_dead_journal_can_be_removed(void **state)
{
	char journal[64], moved[80];

	(void)state;
	crash_in(4);
	assert_int_equal(unlink("f"), 0);
	snprintf(journal, sizeof(journal), "%.60s", rig_entries());
	snprintf(moved, sizeof(moved), "d/%s", journal);
	assert_int_equal(mkdir("d", 0700) || rename(journal, moved), 0);
	assert_ok(sets_store_remove(local, &call, rig_local("d"), true));
}

static const char *trace_of(size_t n)
{
	scene = &scenes[n];
	prepare();
	sets_buf_truncate(&rig_trace, 0);
	assert_ok(act());

	size_t length = 0; /* one letter for a run, and none for opening or stamping */
	for (const char *at = rig_trace.data; *at; at++)
		if (!strchr("om", *at) && (!length || rig_trace.data[length - 1] != *at))
			rig_trace.data[length++] = *at;
	sets_buf_truncate(&rig_trace, length);
	return rig_trace.data;
}

static void syncs_are_those_that_a_power_cut_needs(void **state)
{
	struct sets_change durable = sets_change_of(NULL);

	(void)state;
	assert_string_equal(trace_of(0), "wl");
	assert_string_equal(trace_of(1), "wSlr");
	assert_string_equal(trace_of(4), "wSlDwSu");
	assert_string_equal(trace_of(6), "wSlDwSwSwSu");
	durable.durable = true;
	sets_buf_truncate(&rig_trace, 0);
	assert_ok(rig_commit("new", "x", 1, durable));
	assert_non_null(strstr(rig_trace.data, "SlD"));
	sets_buf_truncate(&rig_trace, 0);
	assert_ok(rig_put("other", "y"));
	assert_ok(sets_store_rename(local, &call, rig_local("other"), rig_local("new"), 0));
	assert_non_null(strstr(rig_trace.data, "lSr"));
}

static void conditions_are_kept(void **state)
{
	struct sets_change change = sets_change_of(NULL);

	(void)state;
	change.exclusive = true;
	assert_ok(rig_commit("f", "one", 3, change));
	assert_fails(rig_commit("f", "two", 3, change), EEXIST);

	struct sets_stat first = rig_stat("f");
	change = sets_change_of(NULL);
	change.base = first.version;
	assert_ok(rig_commit("f", "two", 3, change));
	assert_fails(rig_commit("f", "six", 3, change), ESTALE);
	assert_fails(rig_commit("gone", "six", 3, change), ESTALE);
	assert_fails(rig_commit("f", NULL, 0, sets_change_of(rig_endless("half", 4, true))), EPIPE);
	assert_true(rig_says("f", "two"));

	assert_ok(sets_store_symlink(local, &call, "f", rig_local("link")));
	assert_fails(rig_put("link", "x"), ELOOP);
	assert_fails(rig_put("", "x"), EISDIR);
	assert_fails(rig_put("none/f", "x"), ENOENT);
	assert_fails(sets_store_rename(local, &call, rig_local("f"), rig_local("link"),
				       SETS_RENAME_NOREPLACE),
		     EEXIST);
	assert_string_equal(rig_entries(), "f link");
}

static void a_new_version_keeps_mode_owner_and_attributes(void **state)
{
	struct sets_change change = sets_change_of(NULL);
	uid_t owner = geteuid() ? geteuid() : 4321;
	char value[8] = "";

	(void)state;
	change.mode = S_IFREG | 0751;
	change.mtime = -1500 * SETS_MS;
	assert_ok(rig_commit("f", "one", 3, change));
	assert_true(rig_stat("f").mtime == change.mtime);
	assert_int_equal(chown("f", owner, (gid_t)-1), 0);
	bool marked = !setxattr("f", "user.note", "kept", 4, 0);

	assert_ok(rig_put("f", "two"));
	assert_int_equal(rig_stat("f").mode, S_IFREG | 0751);
	assert_int_equal(rig_stat("f").uid, owner);
	getxattr("f", "user.note", value, sizeof(value));
	assert_string_equal(value, marked ? "kept" : "");
}

static void a_reader_gets_its_version_or_estale(void **state)
{
	char byte;

	(void)state;
	assert_ok(rig_put("f", "one\n"));
	struct sets_file *file = rig_open("f");
	uint64_t ino = file->stat.ino;
	assert_ok(rig_patch("f", "one\ntwo\n", 8, &(struct sets_extent){4, 4}, 1));
	assert_true(rig_file_holds(file, "one\n", 4));
	sets_file_close(file);

	file = rig_open("f");
	assert_ok(rig_patch("f", "ONE\ntwo\n", 8, &(struct sets_extent){0, 3}, 1));
	assert_fails(sets_file_read(file, &call, &byte, 1, 0), ESTALE);
	assert_int_equal(rig_stat("f").ino, ino);
	sets_file_close(file);

	file = rig_open("f");
	assert_ok(rig_put("f", "other"));
	assert_true(rig_file_holds(file, "ONE\ntwo\n", 8));
	sets_file_close(file);
}

/* Add one to a counter that fills the file. False if it was ever seen with two values. */
static bool count_up(bool patch)
{
	for (;;) {
		uint32_t counter[2000];
		struct sets_file *file = rig_open("f");
		struct sets_stat st = file->stat;
		struct sets_change change = sets_change_of(NULL);
		ssize_t got = sets_file_read_all(file, &call, counter, sizeof(counter), 0);

		sets_file_close(file);
		if (got < 0 && call.error == ESTALE)
			continue;
		if (got != sizeof(counter) || memcmp(counter, counter + 1, sizeof(counter) - 4))
			return false;
		for (size_t i = 0; i < SETS_COUNT(counter); i++)
			counter[i]++;
		change.base = st.version;
		change.patch = patch;
		change.extents = (struct sets_extent[]){{0, 4000}, {4000, 4000}};
		change.extent_count = 2;
		int result = rig_commit("f", (char *)counter, sizeof(counter), change);
		if (!result || call.error != ESTALE)
			return !result;
	}
}

static void processes_that_commit_at_once_lose_nothing(void **state)
{
	static uint32_t counter[2000];
	int status;

	(void)state;
	rig_write_raw("f", "w", counter, sizeof(counter));
	for (int writer = 0; writer < 4; writer++) {
		if (fork())
			continue;
		for (int i = 0; i < 100; i++)
			if (!count_up((i + writer) % 5))
				_exit(1);
		_exit(0);
	}
	while (wait(&status) > 0)
		assert_int_equal(status, 0);
	for (size_t i = 0; i < SETS_COUNT(counter); i++)
		counter[i] = 400;
	assert_true(rig_holds("f", (char *)counter, sizeof(counter)));
	assert_string_equal(rig_entries(), "f");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(a_fault_at_any_step_leaves_one_version),
		RIG_TEST(so_it_does_without_unnamed_files),
		RIG_TEST(a_listing_recovers_a_file_that_was_renamed),
		RIG_TEST(a_journal_spares_what_another_program_wrote_since),
		RIG_TEST(a_fenced_file_keeps_the_journal_that_it_needs),
		RIG_TEST(a_leftover_that_cannot_be_removed_stops_no_reader),
		RIG_TEST(a_directory_with_only_a_dead_journal_can_be_removed),
		RIG_TEST(syncs_are_those_that_a_power_cut_needs),
		RIG_TEST(conditions_are_kept),
		RIG_TEST(a_new_version_keeps_mode_owner_and_attributes),
		RIG_TEST(a_reader_gets_its_version_or_estale),
		RIG_TEST(processes_that_commit_at_once_lose_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
