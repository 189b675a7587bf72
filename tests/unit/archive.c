/* The archive layer and the one-pass walk, against the tree that each format's tool packed. */
#include "config.h"

#include "packing.h"

#include "base/task.h"
#include "codec/unpack.h"
#include "layer/layer.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MANY 500

static struct sets_call call;

static struct sets_store *try_attach(const char *path)
{
	struct sets_store *lower = counting_store(&call);
	struct sets_store *store = sets_layer_archive.attach(
		&call, &(struct sets_attachment){.lower = lower, .path = path, .id = lower->id});

	sets_store_release(lower);
	return store;
}

static struct sets_store *attach(const char *path)
{
	struct sets_store *store = try_attach(path);

	if (!store)
		fail_msg("%s: %s", path, call.cause);
	return store;
}

static int slurp(struct sets_store *store, struct sets_call *own, const char *path,
		 struct sets_buf *buf)
{
	struct sets_file *file;

	if (sets_store_open(store, own, path, 0, &file))
		return -1;
	int result = sets_file_slurp(file, own, SIZE_MAX, buf);
	sets_file_close(file);
	return result;
}

static void assert_member(struct sets_store *store, const char *path, const char *original)
{
	struct sets_buf got = {0}, expected = load(original);

	if (slurp(store, &call, path, &got))
		fail_msg("%s: %s", path, call.cause);
	assert_same(&got, &expected);
	sets_buf_free(&got);
	sets_buf_free(&expected);
}

static int count_entry(struct sets_call *own, const char *name, const struct sets_stat *st,
		       void *count)
{
	(void)own, (void)name, (void)st;
	++*(int *)count;
	return 0;
}

/* Returns the number of regular files. */
static int assert_tree(struct sets_store *store, const char *path)
{
	char *real = sets_path_join("tree", path), target[100] = "";
	struct sets_buf link = {0};
	struct dirent **names;
	struct sets_stat st;
	struct stat expected;
	int files = 0, listed = 0;

	assert_int_equal(lstat(real, &expected), 0);
	if (sets_store_stat(store, &call, path, 0, &st))
		fail_msg("%s: %s", real, call.cause);
	assert_int_equal(st.mode & S_IFMT, expected.st_mode & S_IFMT);
	if (S_ISREG(st.mode)) {
		assert_int_equal(st.mode, expected.st_mode);
		assert_int_equal(st.size, expected.st_size);
		assert_int_equal(st.mtime / SETS_SECOND, expected.st_mtime);
		assert_member(store, path, real);
		files++;
	} else if (S_ISLNK(st.mode)) {
		assert_int_equal(readlink(real, target, sizeof(target)), st.size);
		assert_int_equal(sets_store_readlink(store, &call, path, &link), 0);
		assert_string_equal(link.data, target);
	} else {
		int count = scandir(real, &names, NULL, NULL);

		assert_int_equal(sets_store_list(store, &call, path, NULL, 0, count_entry, &listed),
				 0);
		assert_int_equal(listed, count - 2);
		for (int i = 0; i < count; i++) {
			char *child = sets_path_join(path, names[i]->d_name);

			files += names[i]->d_name[0] == '.' ? 0 : assert_tree(store, child);
			free(child);
			free(names[i]);
		}
		free(names);
	}
	sets_buf_free(&link);
	free(real);
	return files;
}

/* What a walk met. With `store`, each leaf must be what its path opens there. */
struct tally {
	struct sets_store *store;
	int leaves, failures;
};

static int check_leaf(struct sets_call *own, const struct sets_leaf *leaf, void *arg)
{
	struct tally *tally = arg;
	struct sets_buf got = {0}, opened = {0};

	if (gather(leaf->content, own, 50000, &got)) {
		tally->failures++;
	} else if (tally->leaves++, tally->store) {
		if (slurp(tally->store, own, leaf->path, &opened))
			fail_msg("%s: %s", leaf->path, own->cause);
		assert_same(&got, &opened);
	}
	sets_buf_free(&got);
	sets_buf_free(&opened);
	return 0;
}

static struct tally walk_bytes(struct sets_buf bytes, bool seekable, struct sets_store *store)
{
	struct sets_file *file = sets_file_of_bytes(&call, bytes.data, bytes.length);
	struct sets_file_stream rest = sets_stream_of_file(file, 3);
	struct sets_packed input = {bytes.data, 3, &rest.stream, seekable ? file : NULL, false};
	struct tally tally = {.store = store};

	assert_int_equal(sets_unpack(&call, &input, check_leaf, &tally), 0);
	sets_file_close(file);
	return tally;
}

static struct tally walk(const char *path, bool seekable, struct sets_store *store)
{
	struct sets_buf bytes = load(path);
	struct tally tally = walk_bytes(bytes, seekable, store);

	sets_buf_free(&bytes);
	return tally;
}

static void every_format_gives_the_tree_back(void **state)
{
	static const char *const packers[] = {
		"tar cf ../x .",
		"tar cSf ../x *",
		"tar cSf ../x --format=pax .",
		"tar cSf ../x --format=pax --sparse-version=0.0 .",
		"tar czf ../x .",
		"tar c . | zstd -q >../x",
		"tar c . | xz -0 >../x",
		"tar c . | bzip2 >../x",
		"tar c . | lz4 -q >../x",
		"tar c . | compress >../x",
		"tar cz . | zstd -q >../x",
		"zip -qry ../x.zip .",
		"zip -qry0 ../x.zip .",
		"zip -qry -fz ../x.zip .",
		"zip -qry -Z bzip2 ../x.zip .",
		"zip -qry - . | cat >../x",
		"zip -qry - . | gzip >../x",
		"zip -qry ../x.zip .; seq 2000 | zip -qz ../x.zip",
		"7z a -tzip -snl -mm=LZMA -mx1 ../x.zip . >/dev/null",
		"7z a -t7z -snl -mx1 ../x.7z . >/dev/null",
		"7z a -t7z -snl -mx1 -ms=off ../x.7z . >/dev/null",
		"find . | cpio -o --quiet -H newc >../x",
		"find . | cpio -o --quiet -H odc | gzip >../x",
		"find . | cpio -o --quiet -H bin >../x",
		"genisoimage -quiet -R -o ../x .",
	};

	(void)state;
	shell("mkdir -p tree/a/b tree/void; cd tree; seq 40000 >a/b/long; echo hi >'caf\xc3\xa9 "
	      "1'; "
	      ": >empty; echo run >a/$(printf %%0120d 1); chmod 750 a/0*; "
	      "ln -s b/long a/soft; ln a/b/long hard; truncate -s 300K holes; echo x >>holes; "
	      "truncate -s 600K holes; truncate -s 100K hollow; find . -type f -exec touch -d "
	      "@1500000002 {} +");
	for (size_t i = 0; i < SETS_COUNT(packers); i++) {
		print_message("%s\n", packers[i]);
		shell("rm -f x; cd tree; %s; cd ..; test -e x || mv x.* x", packers[i]);

		struct sets_store *store = attach("x");
		int files = assert_tree(store, "");
		struct tally whole = walk("x", true, store), piped = walk("x", false, store);
		assert_int_equal(whole.leaves, files);
		/* From a pipe, a file with two names comes under one. */
		assert_in_range(piped.leaves, files - 1, files);
		assert_int_equal(whole.failures + piped.failures, 0);
		sets_store_release(store);
	}
}

static void reads_ar_and_zips_with_a_prefix(void **state)
{
	static const char *const packers[] = {
		"ar rc x a-rather-long-member-name one",
		"zip -q z.zip one a-*; cat one z.zip >x",
		"zip -q z.zip one a-*; cat one z.zip >x.zip; zip -qA x.zip; mv x.zip x",
		"zip -q z.zip one a-*; cat z.zip one >x",
	};

	(void)state;
	shell("seq 100 >one; seq 5 >a-rather-long-member-name");
	for (size_t i = 0; i < SETS_COUNT(packers); i++) {
		int count = 0;

		shell("rm -f x z.zip; %s", packers[i]);
		struct sets_store *store = attach("x");
		assert_int_equal(sets_store_list(store, &call, "", NULL, 0, count_entry, &count),
				 0);
		assert_int_equal(count, 2);
		assert_member(store, "one", "one");
		assert_member(store, "a-rather-long-member-name", "a-rather-long-member-name");
		sets_store_release(store);
	}
}

static void other_files_are_not_directories(void **state)
{
	static const char *const texts[] = {"", "PK", "!<arch>\\nis how ar starts\\n",
					    "070701 is cpio\\n", "7z\\n"};

	(void)state;
	for (size_t i = 0; i < SETS_COUNT(texts); i++) {
		shell("{ printf '%s'; seq 300; } >x", texts[i]);
		assert_null(try_attach("x"));
		assert_int_equal(call.error, ENOTDIR);

		struct sets_buf text = load("x");
		assert_false(sets_maybe_packed(text.data, text.length, false));
		sets_buf_free(&text);
	}
}

static void one_member_of_a_zip_costs_its_own_bytes(void **state)
{
	(void)state;
	shell("rm -f x.zip; cd many; zip -q1 ../x.zip *");
	struct sets_store *store = attach("x.zip");
	assert_member(store, "499", "many/499");
	assert_in_range(bytes_read, 1, 100000);
	sets_store_release(store);
}

static int read_one(struct sets_call *own, size_t index, void *store)
{
	char path[16];
	struct sets_buf got = {0};

	snprintf(path, sizeof(path), "many/%03zu", index * 211 % MANY);
	struct sets_buf expected = load(path);
	int result = slurp(store, own, path, &got);
	if (!result &&
	    (got.length != expected.length || memcmp(got.data, expected.data, got.length)))
		result = sets_fail(own, EIO, "wrong bytes in %s", path);
	sets_buf_free(&got);
	sets_buf_free(&expected);
	return result;
}

static void all_members_in_any_order_cost_a_few_passes(void **state)
{
	static const char *const packers[] = {
		"tar c many | gzip -1 >x", "tar c many | zstd -q1 >x",
		"7z a -m0=deflate -mx1 -ms=on x.7z many >/dev/null; mv x.7z x"};
	struct stat st;

	(void)state;
	for (size_t i = 0; i < SETS_COUNT(packers); i++) {
		shell("%s", packers[i]);
		assert_int_equal(stat("x", &st), 0);
		for (unsigned threads = 1; threads <= 8; threads *= 8) {
			struct sets_store *store = attach("x");

			if (sets_task_each(&call, MANY, threads, read_one, store))
				fail_msg("%s: %s", packers[i], call.cause);
			assert_in_range(bytes_read, 1, 10 * st.st_size);
			sets_store_release(store);
		}
	}
}

static void a_cut_archive_gives_what_was_good_and_then_an_error(void **state)
{
	static const char *const packers[] = {"tar c 00?",
					      "tar cz 00?",
					      "tar c 00? | xz -0",
					      "zip -q - 00? | cat",
					      "ls 00? | cpio -o --quiet -H newc",
					      "ar rc ../y 00?; cat ../y"};
	struct sets_buf got = {0};
	struct sets_stat st;

	(void)state;
	for (size_t i = 0; i < SETS_COUNT(packers); i++) {
		int count = 0;

		shell("(cd many; %s) >whole; head -c $(($(wc -c <whole) * 3 / 4)) whole >x",
		      packers[i]);
		struct sets_store *store = attach("x");
		assert_int_equal(sets_store_list(store, &call, "", NULL, 0, count_entry, &count),
				 -1);
		assert_non_null(strstr(call.cause, "truncated"));
		assert_int_equal(count, 8);
		assert_member(store, "000", "many/000");
		assert_int_equal(slurp(store, &call, "007", &got), -1);
		assert_int_equal(sets_store_stat(store, &call, "009", 0, &st), -1);
		assert_int_equal(call.error, EIO);

		struct tally tally = walk("x", true, store);
		assert_int_equal(tally.leaves, 7);
		assert_int_equal(tally.failures, 1);
		sets_store_release(store);
	}
	sets_buf_free(&got);
}

static void a_wrong_checksum_fails_before_the_last_byte(void **state)
{
	static const char *const packers[] = {
		"zip -q0 x.zip one; sed s/77/78/ x.zip >x",
		"7z a -mx0 x.7z one >/dev/null; sed s/77/78/ x.7z >x",
		"{ tar c one | gzip | head -c -8; tar c one one | gzip | tail -c 8; } >x",
	};
	struct sets_file *file;
	char bytes[1000];

	(void)state;
	for (size_t i = 0; i < SETS_COUNT(packers); i++) {
		shell("rm -f x.*; seq 100 >one; %s", packers[i]);
		struct sets_store *store = attach("x");
		assert_int_equal(sets_store_open(store, &call, "one", 0, &file), 0);
		sets_store_release(store);
		assert_int_equal(sets_file_read_all(file, &call, bytes, (size_t)file->stat.size, 0),
				 -1);
		assert_int_equal(call.error, EIO);
		sets_file_close(file);
		assert_int_equal(walk("x", true, NULL).failures, 1);
	}
}

/* Under the sanitizers, this is a check of the zip directory's parser too. */
static void no_flipped_byte_empties_a_zip_quietly(void **state)
{
	(void)state;
	shell("rm -f x.zip; seq 100 >one; cp one two; zip -q -fz x.zip one; zip -q0 x.zip two");

	struct sets_buf bytes = load("x.zip");
	for (size_t at = 10; at < bytes.length; at++) {
		bytes.data[at] ^= (char)0x81;
		struct tally tally = walk_bytes(bytes, true, NULL);
		if (!tally.failures && !tally.leaves)
			fail_msg("a flip at %zu gave nothing, quietly", at);
		bytes.data[at] ^= (char)0x81;
	}
	sets_buf_free(&bytes);
}

static void a_failure_of_the_store_is_not_taken_for_damage(void **state)
{
	struct sets_stat st;

	(void)state;
	shell("tar czf x many/00? many/01?");
	struct sets_store *store = attach("x");
	store_down = true;
	assert_int_equal(sets_store_stat(store, &call, "many/019", 0, &st), -1);
	assert_string_equal(call.cause, "the store is down");
	store_down = false;
	assert_member(store, "many/019", "many/019");
	sets_store_release(store);
}

static int setup(void **state)
{
	sets_call_init(&call);
	if (enter_scratch(state))
		return -1;
	write_text("text", MANY * 20000);
	shell("mkdir many; split -d -a3 -n %d text many/", MANY);
	return 0;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_format_gives_the_tree_back),
		cmocka_unit_test(reads_ar_and_zips_with_a_prefix),
		cmocka_unit_test(other_files_are_not_directories),
		cmocka_unit_test(one_member_of_a_zip_costs_its_own_bytes),
		cmocka_unit_test(all_members_in_any_order_cost_a_few_passes),
		cmocka_unit_test(a_cut_archive_gives_what_was_good_and_then_an_error),
		cmocka_unit_test(a_wrong_checksum_fails_before_the_last_byte),
		cmocka_unit_test(no_flipped_byte_empties_a_zip_quietly),
		cmocka_unit_test(a_failure_of_the_store_is_not_taken_for_damage),
	};

	return cmocka_run_group_tests(tests, setup, leave_scratch);
}
