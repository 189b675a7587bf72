/* The compress layer over the local store: which stored file, in which format, a name stands for.
 */
#include "config.h"

#include "compress_rig.h"

static void names_follow_the_rules(void **state)
{
	struct sets_stat st;

	(void)state;
	enter(NULL);
	make_foreign("both.gz", "packed", 6);
	rig_write_raw("both", "w", "plain", 5);
	make_foreign("twice.gz", "1", 1);
	make_foreign("twice.zst", "2", 1);
	make_foreign("x.xz", "x", 1);
	make_foreign("..gz", "dot", 3);
	assert_int_equal(mkdir("d.gz", 0700), 0);
	assert_ok(rig_put("x.xz", "named like one"));
	assert_string_equal(rig_listing(""), "..gz both both.gz d.gz twice x x.xz");
	assert_string_equal(rig_listing("both.g"), "both.gz");
	assert_true(rig_says("both", "plain") && rig_says("x", "x"));
	assert_true(rig_says("x.xz", "named like one"));
	assert_int_equal(rig_stat("both.gz").size, stored_size("both.gz"));
	assert_fails(sets_store_stat(rig_store, &call, "twice", 0, &st), ENOTUNIQ);
	assert_string_equal(call.cause, "both twice.gz and twice.zst exist");
	assert_fails(sets_store_mkdir(rig_store, &call, "x", 0700), EEXIST);
	assert_fails(sets_store_list(rig_store, &call, "x", "", 0, NULL, NULL), ENOTDIR);

	/* Neither may land on the file that stores another name. */
	assert_ok(sets_store_remove(rig_store, &call, "x.xz", false));
	assert_fails(move("d.gz", "x.xz"), EEXIST);
	assert_ok(move("both", "x.xz"));
	assert_true(rig_says("x", "x") && rig_says("x.xz", "plain"));
}

static void a_name_with_no_room_for_a_suffix_is_stored_plain(void **state)
{
	char name[NAME_MAX + 1] = "";

	(void)state;
	enter(NULL);
	memset(name, 'n', NAME_MAX - 1);
	assert_ok(sets_store_may_write(rig_store, &call, name));
	assert_ok(rig_put(name, "one"));
	assert_string_equal(rig_entries(), name);
	assert_ok(sets_store_remove(rig_store, &call, name, false));
	assert_ok(rig_put("short", "two"));
	assert_ok(move("short", name));
	assert_string_equal(rig_entries(), name);
	assert_true(rig_says(name, "two"));
}

static void saving_keeps_the_format(void **state)
{
	static const char *const stored[] = {"f", "f.gz", "f.xz", "f.bz2", "f.lz4", "f.zst"};
	struct sets_change script = sets_change_of(NULL);
	struct sets_shape shape;

	(void)state;
	enter(NULL);
	script.mode = S_IFREG | 0750;
	script.mtime = 7 * SETS_SECOND;
	for (size_t i = 0; i < SETS_COUNT(stored); i++) {
		rig_empty();
		if (i)
			make_foreign(stored[i], "one", 3);
		else
			rig_write_raw("f", "w", "one", 3);
		assert_ok(rig_patch("f", "one two", 7, &(struct sets_extent){3, 4}, 1));
		assert_true(rig_says("f", "one two"));

		assert_ok(sets_store_link(rig_store, &call, "f", "other"));
		assert_ok(rig_commit("tmp", "sed", 3, script));
		assert_ok(move("tmp", "f"));
		assert_true(rig_says("f", "sed") && rig_says("other", "one two"));
		assert_true(rig_stat("f").mode == script.mode &&
			    rig_stat("f").mtime == script.mtime);

		assert_ok(move("f", "f~"));
		assert_ok(rig_put("f", "vim"));
		assert_ok(sets_store_remove(rig_store, &call, "f~", false));
		assert_ok(sets_store_remove(rig_store, &call, "other", false));
		assert_string_equal(rig_entries(), stored[i]);
	}

	enter("padded,8K");
	assert_ok(rig_put("p", "one"));
	enter("stream");
	assert_ok(rig_put("p", "two"));
	assert_ok(rig_put("tmp", "three"));
	assert_ok(move("tmp", "p"));
	assert_true(sets_stored_shape(
		&(struct sets_stored){sets_store_local(), rig_local("p.zst"), &sets_codec_zstd},
		&call, &shape));
	assert_true(shape.layout == SETS_PADDED && shape.block_size == 8192);
}

static void links_and_files_replace_each_other(void **state)
{
	(void)state;
	enter(NULL);
	assert_ok(rig_put("f", "file"));
	assert_ok(sets_store_symlink(rig_store, &call, "target", "l"));
	assert_ok(move("l", "f"));
	assert_string_equal(rig_entries(), "f");
	assert_true(S_ISLNK(rig_stat("f").mode));
	assert_ok(rig_put("g", "again"));
	assert_ok(move("g", "f"));
	assert_string_equal(rig_entries(), "f.zst");
	assert_ok(sets_store_mkdir(rig_store, &call, "d", 0775));
	assert_int_equal(rig_stat("d").mode & 0777, 0775);
	assert_fails(move("f", "d"), EISDIR);
	assert_fails(move("d", "f"), ENOTDIR);
	assert_fails(sets_store_remove(rig_store, &call, "f", true), ENOTDIR);
}

static void an_append_is_not_lost_behind_padding(void **state)
{
	(void)state;
	enter(NULL);
	make_foreign("f.gz", "one", 3);
	rig_write_raw("f.gz", "a", (char[512]){0}, 512);
	assert_ok(rig_patch("f", "one two", 7, &(struct sets_extent){3, 4}, 1));
	assert_true(rig_says("f", "one two"));
}

static void compress_files_are_read_only(void **state)
{
	(void)state;
	enter(NULL);
	rig_write_raw("f.Z", "w", "\x1f\x9d\x90\x61\x00", 5);
	assert_true(rig_says("f", "a"));
	assert_fails(sets_store_may_write(rig_store, &call, "f"), EROFS);
	assert_fails(rig_put("f", "b"), EROFS);
	assert_ok(rig_put("tmp", "b"));
	assert_fails(move("tmp", "f"), EROFS);
	assert_string_equal(rig_entries(), "f.Z tmp.zst");
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(names_follow_the_rules),
		RIG_TEST(a_name_with_no_room_for_a_suffix_is_stored_plain),
		RIG_TEST(saving_keeps_the_format),
		RIG_TEST(links_and_files_replace_each_other),
		RIG_TEST(an_append_is_not_lost_behind_padding),
		RIG_TEST(compress_files_are_read_only),
	};

	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
