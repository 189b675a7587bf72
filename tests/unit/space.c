/* Resolving names in a space, over real directories, links and archives. */
#include "config.h"

#include "layer/space.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

static char root[] = "/tmp/sets-space.XXXXXX";
static struct sets_store *space;
static struct sets_call call;

static int run(const char *script)
{
	return system(script); /* NOLINT(cert-env33-c): the scripts are constants */
}

static int make_tree(void **state)
{
	(void)state;
	sets_call_init(&call);
	space = sets_space_new(&call, sets_all_layers, NULL);
	return !space || !mkdtemp(root) || chdir(root) ||
	       run("mkdir -p d/e real/.Compress in && echo x >d/f && echo x >in/f &&"
		   "ln -s d/e down && ln -s loop loop && ln -s /sets/file$PWD/d/.Compress view &&"
		   "ln -s ../real d/out && ln -s ../../d/f in/escape && ln -s /in/f in/rooted &&"
		   "tar cf a.tar in");
}

static int remove_tree(void **state)
{
	(void)state;
	sets_store_release(space);
	return setenv("TREE", root, 1) || run("rm -r \"$TREE\"");
}

/* Returns the errno. With 0, the name must come to `expected` below the root. */
static int find(const char *prefix, const char *path, const char *expected)
{
	char *name = sets_format("%s%s/%s", prefix, root, path);
	struct sets_place place;
	int error = sets_space_find(space, &call, name, true, &place) ? call.error : 0;

	if (!error) {
		assert_string_equal(strstr(place.name, root) + sizeof(root), expected);
		sets_place_free(&place);
	}
	free(name);
	return error;
}

static void dots_apply_after_links(void **state)
{
	(void)state;
	assert_int_equal(find("", "down/../f", "d/f"), 0);
	assert_int_equal(find("file://", "d/./%65//new", "d/e/new"), 0);
	assert_int_equal(find("", "loop", ""), ELOOP);
	assert_int_equal(find("", "absent/x", ""), ENOENT);
	assert_int_equal(find("", "d/f/x", ""), ENOTDIR);
}

static void a_local_link_may_lead_into_a_view_and_out_of_one(void **state)
{
	(void)state;
	assert_int_equal(find("", "view/f", "d/.Compress/f"), 0);
	assert_int_equal(find("", "view/out/x", "real/x"), 0);
	assert_int_equal(find("", "view/../f", "d/f"), 0);
}

static void a_link_in_an_archive_stays_in_it(void **state)
{
	(void)state;
	assert_int_equal(find("", "a.tar/", "a.tar/"), 0);
	assert_int_equal(find("", "a.tar/in/rooted", "a.tar/in/f"), 0);
	assert_int_equal(find("", "a.tar/in/escape", ""), EXDEV);
	assert_int_equal(find("", "a.tar/in/../../d", "d"), 0);
}

static void a_real_file_wins_over_a_cue_only_on_an_ordinary_path(void **state)
{
	char *rooted = sets_format("/sets/file%s/real/.Compress", root);
	struct sets_place place;

	(void)state;
	assert_int_equal(sets_space_find(space, &call, rooted + strlen("/sets/file"), true, &place),
			 0);
	assert_string_equal(place.store->id, "file");
	assert_string_equal(place.name, rooted + strlen("/sets/file"));
	sets_place_free(&place);
	assert_int_equal(sets_space_find(space, &call, rooted, true, &place), 0);
	assert_string_equal(place.path, "");
	sets_place_free(&place);
	free(rooted);
}

static void the_shim_cannot_reach_a_vault_by_an_ordinary_path(void **state)
{
	(void)state;
	call.guest = true;
	assert_int_equal(find("", "d/.Vault/x", ""), ENOENT);
	call.guest = false;
}

static void a_bad_cue_or_a_remote_name_is_refused(void **state)
{
	struct sets_stat st;

	(void)state;
	assert_int_equal(find("", ".MaxAge=soon/d", ""), EINVAL);
	assert_int_equal(find("", ".Query=x/d", ""), EINVAL);
	assert_int_equal(sets_store_stat(space, &call, "http://127.0.0.1/", 0, &st), -1);
	assert_int_equal(call.error, SETS_EDAEMON);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(dots_apply_after_links),
		cmocka_unit_test(a_local_link_may_lead_into_a_view_and_out_of_one),
		cmocka_unit_test(a_link_in_an_archive_stays_in_it),
		cmocka_unit_test(a_real_file_wins_over_a_cue_only_on_an_ordinary_path),
		cmocka_unit_test(the_shim_cannot_reach_a_vault_by_an_ordinary_path),
		cmocka_unit_test(a_bad_cue_or_a_remote_name_is_refused),
	};

	return cmocka_run_group_tests(tests, make_tree, remove_tree);
}
