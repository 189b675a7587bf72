/* A vault as a store: beside a plain directory, under faults, and what it costs the store below. */
#include "config.h"

#include "vault_rig.h"

#include "base/task.h"

#include <sys/param.h>

#define MOST (4 * SEGMENT + 1000)

static char before[MOST], after[MOST];

static int put(const char *name, const char *bytes, size_t length)
{
	return rig_commit(name, bytes, length, sets_change_of(NULL));
}

static int move(const char *from, const char *to)
{
	return sets_store_rename(rig_store, &call, from, to, 0);
}

static bool exists(const char *name)
{
	struct sets_stat st;

	if (!sets_store_stat(rig_store, &call, name, 0, &st))
		return true;
	assert_fails(-1, ENOENT);
	return false;
}

/* The local store as a bucket would be: far away, and with no rename, link or sync. */
static struct sets_store *bucket(void)
{
	static struct sets_store_ops ops;
	static struct sets_store store;
	const struct sets_store_ops *local = sets_store_local()->ops;

	ops = (struct sets_store_ops){.stat = local->stat,
				      .list = local->list,
				      .open = local->open,
				      .commit = local->commit,
				      .mkdir = local->mkdir,
				      .remove = local->remove};
	store = (struct sets_store){.ops = &ops, .references = UINT_MAX / 2, .remote = true};
	return &store;
}

/* One random operation, which is applied to the vault and to a plain directory. */
struct operation {
	unsigned kind;
	const char *a, *b;
	size_t length, offset, changed;
	bool flag;
};

struct side {
	struct sets_store *store;
	char prefix[PATH_MAX + 8];
};

static const char *at(const struct side *side, const char *name, char path[2 * PATH_MAX])
{
	snprintf(path, 2 * PATH_MAX, "%s%s%s", side->prefix, *side->prefix && *name ? "/" : "",
		 name);
	return path;
}

static int slurp(const struct side *side, const char *path, struct sets_buf *bytes)
{
	struct sets_file *file;

	if (sets_store_open(side->store, &call, path, 0, &file))
		return -1;
	assert_ok(sets_file_slurp(file, &call, SIZE_MAX, bytes));
	sets_file_close(file);
	return 0;
}

static int apply_commit(const struct side *side, const char *path, const struct operation *op,
			const char *bytes, struct sets_change change)
{
	struct sets_stat st;

	change.content = op->flag ? rig_endless(bytes, op->length, false)
				  : sets_file_of_bytes(&call, bytes, op->length);
	int result = sets_store_commit(side->store, &call, path, &change, &st);
	sets_file_close(change.content);
	return result;
}

static int apply_patch(const struct side *side, const char *path, const struct operation *op)
{
	struct sets_change change = sets_change_of(NULL);
	struct sets_extent extents[2] = {0};
	struct sets_buf old = {0};
	struct sets_stat st;

	if (slurp(side, path, &old))
		return -1;
	assert_ok(sets_store_stat(side->store, &call, path, 0, &st));
	size_t kept = MIN(old.length, op->length);
	memcpy(after, old.data, kept);
	sets_buf_free(&old);
	if (op->offset < kept)
		extents[change.extent_count++] =
			(struct sets_extent){op->offset, MIN(op->changed, kept - op->offset)};
	if (op->length > kept)
		extents[change.extent_count++] = (struct sets_extent){kept, op->length - kept};
	for (size_t i = 0; i < change.extent_count; i++)
		memcpy(after + extents[i].offset, before + MOST - extents[i].length,
		       extents[i].length);
	change.patch = side->store == rig_store;
	change.base = st.version;
	change.extents = extents;
	return apply_commit(side, path, op, after, change);
}

static int apply(const struct side *side, const struct operation *op)
{
	struct sets_attributes attributes = {op->flag ? 0700 : 0751, SETS_NO_OWNER, SETS_NO_OWNER,
					     SETS_NO_TIME};
	struct sets_store *store = side->store;
	char a[2 * PATH_MAX], b[2 * PATH_MAX];

	at(side, op->a, a);
	at(side, op->b, b);
	switch (op->kind) {
	case 0:
	case 1:
		return apply_commit(side, a, op, before + op->offset % 999, sets_change_of(NULL));
	case 2:
	case 3:
	case 4:
		return apply_patch(side, a, op);
	case 5:
		return sets_store_mkdir(store, &call, a, 0750);
	case 6:
		return sets_store_remove(store, &call, a, op->flag);
	case 7:
	case 8:
		return sets_store_rename(store, &call, a, b, op->flag && op->offset % 2);
	case 9:
		return sets_store_link(store, &call, a, b);
	case 10:
		return op->offset % 3 ? sets_store_remove(store, &call, a, false)
				      : sets_store_symlink(store, &call, "no/where", a);
	default:
		return sets_store_set_attributes(store, &call, a, &attributes);
	}
}

static int count_entry(struct sets_call *own, const char *name, const struct sets_stat *st,
		       void *sum)
{
	(void)own;
	*(uint64_t *)sum += sets_hash(name, strlen(name)) ^ (st->mode & S_IFMT);
	return 0;
}

/* All that can be known of a name, as a number. */
static uint64_t observe(const struct side *side, const char *name)
{
	struct sets_buf bytes = {0};
	char path[2 * PATH_MAX];
	struct sets_stat st;
	uint64_t sum = 0;

	if (sets_store_stat(side->store, &call, at(side, name, path), 0, &st))
		return 0;
	if (S_ISDIR(st.mode)) {
		assert_ok(sets_store_list(side->store, &call, path, NULL, 0, count_entry, &sum));
		return sum + st.mode;
	}
	assert_ok(S_ISLNK(st.mode) ? sets_store_readlink(side->store, &call, path, &bytes)
				   : slurp(side, path, &bytes));
	assert_int_equal(bytes.length, st.size);
	sum = sets_hash(bytes.data, bytes.length) + st.mode + ((uint64_t)st.nlink << 32);
	sets_buf_free(&bytes);
	return sum;
}

static size_t random_length(void)
{
	size_t whole = SEGMENT * (size_t)rig_random(4);

	return rig_random(2)   ? rig_random(3000)
	       : rig_random(2) ? whole + rig_random(2)
			       : rig_random(MOST - 999);
}

static void compare_with_a_directory(uint64_t seed, int steps)
{
	static const char *const names[] = {"a", "b", "c", "a/x", "a/y", "b/x", "a/x/z"};
	struct side sides[2] = {{sets_store_local(), ""}, {rig_store, ""}};
	int successes = 0;

	assert_int_equal(mkdir("plain", 0755), 0);
	snprintf(sides[0].prefix, sizeof(sides[0].prefix), "%s/plain", rig_dir);
	rig_seed(seed);
	rig_noise(before, MOST);
	for (int step = 0; step < steps; step++) {
		struct operation op = {.kind = rig_random(12)};

		op.a = names[rig_random(SETS_COUNT(names))];
		op.b = names[rig_random(SETS_COUNT(names))];
		op.length = random_length();
		op.offset = rig_random(MOST);
		op.changed = 1 + rig_random(rig_random(2) ? 9 : SEGMENT);
		op.flag = rig_random(2);
		int expected = apply(&sides[0], &op) ? call.error : 0;
		int found = apply(&sides[1], &op) ? call.error : 0;
		/* Where there are two reasons to fail, either may be given. */
		if (!expected != !found || (expected != found && op.kind < 7 && expected != ENOENT))
			fail_msg("step %d: operation %u on %s and %s gave %d, not %d", step,
				 op.kind, op.a, op.b, found, expected);
		successes += !found;
		for (size_t i = 0; !found && i < SETS_COUNT(names); i++)
			if (observe(&sides[0], names[i]) != observe(&sides[1], names[i]))
				fail_msg("step %d: %s differs", step, names[i]);
	}
	assert_true(successes > steps / 5);
	vault_forget();
	assert_int_equal(vault_troubles(), 0);
	for (size_t i = SETS_COUNT(names); i--;)
		if (sets_store_remove(rig_store, &call, names[i], false))
			sets_store_remove(rig_store, &call, names[i], true);
	/* What renames carried to names that are not in the list stays. */
	if (!*rig_listing(NULL))
		assert_int_equal(vault_count("tree") + vault_count("data"), 1);
}

static void behaves_as_a_directory(void **state)
{
	(void)state;
	compare_with_a_directory(5, 600);
}

static void behaves_so_over_a_store_with_no_rename_or_links(void **state)
{
	(void)state;
	vault_lower = bucket();
	vault_become("alice");
	compare_with_a_directory(6, 300);
}

static void any_name_that_linux_allows(void **state)
{
	char name[NAME_MAX + 2] = "";

	(void)state;
	for (int byte = 1, length = 0; byte < 256; byte++)
		name[length++] = (char)(byte == '/' ? ' ' : byte);
	assert_ok(rig_put(name, "all"));
	vault_become("alice");
	assert_string_equal(rig_listing(NULL), name);
	assert_true(rig_says(name, "all"));
	name[NAME_MAX] = 'x';
	assert_fails(rig_put(name, "more"), ENAMETOOLONG);
}

static void a_patch_rewrites_only_the_segments_that_it_touches(void **state)
{
	struct sets_extent middle = {SEGMENT + 5, 4096}, tail = {MOST - 10, 10};

	(void)state;
	rig_noise(before, MOST);
	assert_ok(put("big", before, MOST - 10));
	uint64_t ino = rig_stat("big").ino;
	rig_noise(before + middle.offset, 4096);
	rig_written = 0;
	assert_ok(rig_patch("big", before, MOST - 10, &middle, 1));
	assert_in_range(rig_written, SEGMENT, SEGMENT + 2000);

	struct sets_stat st = rig_stat("big");
	struct sets_change append = sets_change_of(rig_endless(before, MOST, false));
	append.patch = true;
	append.base = st.version;
	append.extents = &tail;
	append.extent_count = 1;
	rig_written = 0;
	assert_ok(rig_commit("big", NULL, MOST, append));
	assert_in_range(rig_written, 1000, 3000);
	assert_true(rig_holds("big", before, MOST));
	assert_int_equal(rig_stat("big").ino, ino);
	assert_int_equal(vault_count("data"), 5);
}

static void conditions_of_a_commit_hold(void **state)
{
	struct sets_change change = sets_change_of(NULL);

	(void)state;
	assert_ok(rig_put("f", "one"));
	struct sets_stat st = rig_stat("f");
	change.exclusive = true;
	assert_fails(rig_commit("f", before, MOST, change), EEXIST);
	assert_ok(move("f", "g"));
	assert_string_equal(rig_stat("g").version, st.version);
	assert_ok(rig_put("g", "two"));
	change = (struct sets_change){.base = st.version, .mtime = 7};
	assert_fails(rig_commit("g", "three", 5, change), ESTALE);
	assert_fails(rig_commit("g", NULL, MOST, sets_change_of(rig_endless(before, MOST, true))),
		     EPIPE);
	assert_true(rig_says("g", "two"));
	assert_int_equal(vault_count("data"), 0);
}

static void an_open_file_outlives_its_name_and_its_version(void **state)
{
	struct sets_extent all = {0, MOST};

	(void)state;
	rig_noise(before, MOST);
	rig_noise(after, MOST);
	assert_ok(put("big", before, MOST));
	struct sets_file *first = rig_open("big"), *second = rig_open("big");
	assert_ok(rig_patch("big", after, MOST, &all, 1));
	struct sets_file *third = rig_open("big");
	assert_ok(sets_store_remove(rig_store, &call, "big", false));
	sets_file_close(second);
	assert_true(rig_file_holds(first, before, MOST));
	assert_true(rig_file_holds(third, after, MOST));
	sets_file_close(first);
	sets_file_close(third);
	assert_int_equal(vault_count("data"), 0);
	assert_int_equal(rmdir("team/data"), 0);
}

static void a_file_changed_by_another_process_is_stale(void **state)
{
	char byte;

	(void)state;
	assert_ok(put("big", before, MOST));
	struct sets_file *file = rig_open("big");
	vault_become("alice");
	assert_ok(put("big", after, MOST));
	assert_fails(sets_file_read(file, &call, &byte, 1, 0), ESTALE);
	sets_file_close(file);
}

static void reads_of_any_size_anywhere(void **state)
{
	(void)state;
	rig_noise(before, MOST);
	assert_ok(put("big", before, MOST));
	struct sets_file *file = rig_open("big");
	for (size_t i = 0, offset = 0; i < 300; i++) {
		size_t length = rig_random(2) ? rig_random(9000) : SETS_BLOCK * rig_random(7);

		if (!rig_random(4) || offset >= MOST)
			offset = rig_random(2) ? rig_random(MOST) : SETS_BLOCK * rig_random(16);
		size_t expected = MIN(length, MOST - offset);
		assert_int_equal(sets_file_read_all(file, &call, after, length, offset), expected);
		assert_memory_equal(after, before + offset, expected);
		offset += expected;
	}
	sets_file_close(file);
}

static void versions_of_one_second_differ_in_size_or_time(void **state)
{
	struct stat seen[400];

	(void)state;
	for (size_t i = 0; i < SETS_COUNT(seen); i++) {
		if (i % 7 == 6)
			assert_ok(sets_store_remove(rig_store, &call, "f", false));
		assert_ok(put("f", before, 20 + i % 3));
		assert_int_equal(stat(vault_head_file("f"), &seen[i]), 0);
		for (size_t j = 0; j < i; j++)
			assert_true(seen[i].st_size != seen[j].st_size ||
				    seen[i].st_mtime != seen[j].st_mtime);
	}
}

static void what_is_replaced_is_removed_only_after_a_sync(void **state)
{
	(void)state;
	sets_buf_free(&rig_trace);
	assert_ok(put("big", before, MOST));
	assert_null(strchr(rig_trace.data, 'S'));

	sets_buf_free(&rig_trace);
	assert_ok(sets_store_sync(rig_store, &call, "big"));
	size_t syncs = 0;
	for (const char *letter = rig_trace.data; *letter; letter++)
		syncs += *letter == 'S';
	assert_int_equal(syncs, 6);

	sets_buf_free(&rig_trace);
	assert_ok(put("big", after, MOST));
	const char *head = strchr(rig_trace.data, 'r');
	syncs = 0;
	for (const char *letter = rig_trace.data; letter < head; letter++)
		syncs += *letter == 'S';
	assert_int_equal(syncs, 6);
	assert_true(strchr(head, 'D') < strchr(rig_trace.data, 'u'));
}

static int add_one(struct sets_call *own, size_t index, void *stores)
{
	struct sets_store *store = ((struct sets_store **)stores)[index % 2];
	int result;

	do {
		struct sets_buf text = {0};
		struct sets_file *file;
		struct sets_stat st;

		if (sets_store_open(store, own, index % 4 < 2 ? "count" : "alias", 0, &file))
			return -1;
		sets_file_slurp(file, own, SIZE_MAX, &text);
		sets_buf_puts(&text, "x");
		struct sets_change change =
			sets_change_of(sets_file_of_bytes(own, text.data, text.length));
		change.base = file->stat.version;
		result = sets_store_commit(store, own, "count", &change, &st);
		sets_file_close(change.content);
		sets_file_close(file);
		sets_buf_free(&text);
	} while (result && own->error == ESTALE);
	return result;
}

static void racing_writers_lose_nothing_and_see_no_rollback(void **state)
{
	struct sets_store *stores[2] = {sets_store_hold(rig_store)};

	(void)state;
	assert_ok(rig_put("count", ""));
	assert_ok(sets_store_link(rig_store, &call, "count", "alias"));
	vault_become("alice");
	stores[1] = rig_store;
	assert_ok(sets_task_each(&call, 120, 4, add_one, stores));
	assert_int_equal(rig_stat("alias").size, 120);
	sets_store_release(stores[0]);
}

/* An operation that is interrupted, in a directory that holds old, big, and dir/inner. */
struct scene {
	int (*act)(void);
	void (*check)(bool succeeded);
};

#define BIG (2 * SEGMENT + 9)

static const struct scene *scene;

static int act_overwrite(void)
{
	return put("big", after, BIG);
}

static int act_patch(void)
{
	return rig_patch("big", after, BIG, &(struct sets_extent){SEGMENT - 5, 10}, 1);
}

static int act_shrink(void)
{
	return put("big", after, 10);
}

static void check_big(bool succeeded)
{
	size_t length = scene->act == act_shrink ? 10 : BIG;

	assert_true(rig_holds("big", after, length) ||
		    (!succeeded && rig_holds("big", before, BIG)));
}

static int act_create(void)
{
	return put("new", after, BIG);
}

static void check_new(bool succeeded)
{
	assert_true(exists("new") ? rig_holds("new", after, BIG) : !succeeded);
}

static int act_remove(void)
{
	return sets_store_remove(rig_store, &call, "big", false);
}

static void check_removed(bool succeeded)
{
	assert_true(!exists("big") || (!succeeded && rig_holds("big", before, BIG)));
}

static int act_replace(void)
{
	return move("big", "old");
}

/* The old name must not come back when the new one goes. */
static void check_replaced(bool succeeded)
{
	if (exists("big")) {
		assert_true(!succeeded && rig_says("old", "old") && rig_holds("big", before, BIG));
		return;
	}
	assert_true(rig_holds("old", before, BIG));
	assert_ok(sets_store_remove(rig_store, &call, "old", false));
	assert_false(exists("big"));
}

static int act_move_directory(void)
{
	return move("dir", "moved");
}

static void check_moved(bool succeeded)
{
	const char *name = exists("dir") ? "dir" : "moved";

	assert_string_equal(rig_listing(NULL), *name == 'd' ? "big dir old" : "big moved old");
	assert_true(!succeeded || *name == 'm');
	assert_ok(move(name, "again"));
	assert_string_equal(rig_listing(NULL), "again big old");
	assert_true(rig_says("again/inner", "inner"));
}

static int act_link(void)
{
	return sets_store_link(rig_store, &call, "big", "new");
}

static void check_linked(bool succeeded)
{
	assert_true(rig_holds("big", before, BIG) && (exists("new") || !succeeded));
	assert_ok(sets_store_remove(rig_store, &call, "big", false));
	assert_true(!exists("new") || rig_holds("new", before, BIG));
}

static void ignore_trouble(struct sets_survey *survey, const char *path,
			   const struct sets_call *why)
{
	(void)survey;
	(void)path;
	(void)why;
}

static int act_rekey(void)
{
	struct sets_visit visit = vault_visit(SETS_ADMIN);
	struct sets_survey survey = {.visit = &visit, .report = ignore_trouble};
	int result = sets_vault_rekey(&survey) || survey.troubles;

	sets_survey_end(&survey);
	sets_vault_leave(&visit);
	return result;
}

static void check_all(bool succeeded)
{
	(void)succeeded;
	assert_true(rig_holds("big", before, BIG) && rig_says("old", "old") &&
		    rig_says("dir/inner", "inner"));
}

/* A database must not be carried across fork(). */
static int act_anew(void)
{
	vault_become("alice");
	return scene->act();
}

static void set_scene(void)
{
	static const char *const leftovers[] = {"new", "again/inner", "again"};

	for (size_t i = 0; i < SETS_COUNT(leftovers); i++)
		sets_store_remove(rig_store, &call, leftovers[i], i == 2);
	sets_store_mkdir(rig_store, &call, "dir", 0755);
	assert_ok(rig_put("dir/inner", "inner"));
	assert_ok(rig_put("old", "old"));
	assert_ok(put("big", before, BIG));
	assert_ok(sets_store_sync(rig_store, &call, "big"));
}

static void interrupt(const struct scene *chosen)
{
	scene = chosen;
	rig_noise(before, BIG);
	memcpy(after, before, BIG);
	rig_noise(after + SEGMENT - 5, 10);
	for (enum rig_fault fault = 0; fault < RIG_FAULTS; fault++) {
		bool reached = true;

		for (int step = 1, result; reached; step++) {
			set_scene();
			if (fault == RIG_CRASH)
				vault_close();
			reached = rig_inject(fault, step, vault ? scene->act : act_anew, &result);
			if (!vault)
				vault_become("alice");
			assert_true(reached || (step > 1 && !result));
			scene->check(!result);
			/* An interrupted rekey may leave a copy of a directory. */
			if (scene->act != act_rekey)
				assert_int_equal(vault_troubles(), 0);
			else
				step += 4;
		}
	}
}

static void an_interrupted_commit_leaves_one_whole_version(void **state)
{
	(void)state;
	interrupt(&(struct scene){act_create, check_new});
	interrupt(&(struct scene){act_overwrite, check_big});
	interrupt(&(struct scene){act_patch, check_big});
	interrupt(&(struct scene){act_shrink, check_big});
}

static void an_interrupted_change_of_names_loses_nothing(void **state)
{
	(void)state;
	interrupt(&(struct scene){act_remove, check_removed});
	interrupt(&(struct scene){act_replace, check_replaced});
	interrupt(&(struct scene){act_move_directory, check_moved});
	interrupt(&(struct scene){act_link, check_linked});
}

static void an_interrupted_rekey_loses_nothing(void **state)
{
	(void)state;
	interrupt(&(struct scene){act_rekey, check_all});
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		VAULT_TEST(behaves_as_a_directory),
		VAULT_TEST(behaves_so_over_a_store_with_no_rename_or_links),
		VAULT_TEST(any_name_that_linux_allows),
		VAULT_TEST(a_patch_rewrites_only_the_segments_that_it_touches),
		VAULT_TEST(conditions_of_a_commit_hold),
		VAULT_TEST(an_open_file_outlives_its_name_and_its_version),
		VAULT_TEST(a_file_changed_by_another_process_is_stale),
		VAULT_TEST(reads_of_any_size_anywhere),
		VAULT_TEST(versions_of_one_second_differ_in_size_or_time),
		VAULT_TEST(what_is_replaced_is_removed_only_after_a_sync),
		VAULT_TEST(racing_writers_lose_nothing_and_see_no_rollback),
		VAULT_TEST(an_interrupted_commit_leaves_one_whole_version),
		VAULT_TEST(an_interrupted_change_of_names_loses_nothing),
		VAULT_TEST(an_interrupted_rekey_loses_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
