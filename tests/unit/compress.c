/* The compress layer over the local store: its content, against a model and under faults. */
#include "config.h"

#include "compress_rig.h"

#include "codec/unpack.h"
#include "layer/space.h"

#include <fcntl.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <zstd.h>

#define MOST (8 << 20)

static const char *const layouts[] = {"stream,4K", "blocks,4K", "chained,4K", "padded,4K"};
static char before[MOST], after[MOST];

/* What libzstd alone makes of a file: its length, in `out`, or -1. */
static ssize_t stock_zstd(const char *name, char *out, size_t size)
{
	struct sets_buf raw = rig_read_raw(name);
	size_t length = ZSTD_decompress(out, size, raw.data, raw.length);

	sets_buf_free(&raw);
	return ZSTD_isError(length) ? -1 : (ssize_t)length;
}

/* The model: names, and the files that they may share. */
#define MODEL_MOST 70000
static const char *const names[] = {"a", "b", "c", "d", "a.gz", "b.zst", "a~"};
static struct model {
	char bytes[MODEL_MOST];
	size_t length;
} models[SETS_COUNT(names) + 1], *named[SETS_COUNT(names)];

static struct model *unused_model(void)
{
	for (struct model *model = models;; model++) {
		size_t i = 0;

		while (i < SETS_COUNT(names) && named[i] != model)
			i++;
		if (i == SETS_COUNT(names))
			return model;
	}
}

static void scribble(char *bytes, size_t length)
{
	(rig_random(4) ? rig_text : rig_noise)(bytes, length);
}

static void random_rewrite(size_t n)
{
	struct model *model = named[n] = named[n] ? named[n] : unused_model();

	model->length = rig_random(5) ? rig_random(MODEL_MOST / 2) : 4096 * rig_random(3);
	scribble(model->bytes, model->length);
	assert_ok(rig_commit(
		names[n], model->bytes, model->length,
		sets_change_of(rig_random(2) ? rig_endless(model->bytes, model->length, false)
					     : NULL)));
}

static void random_patch(size_t n)
{
	struct model *model = named[n];
	struct sets_extent extents[5];
	size_t count = 0, at = 0, old = model->length, way = rig_random(6);
	size_t added = rig_random(rig_random(2) ? 99 : 12000);

	model->length = way < 3	  ? MIN(old + added, MODEL_MOST)
			: way < 4 ? rig_random(old + 1)
				  : old;
	while (way > 1 && count < 4 && (at += rig_random(old / 2 + 1)) < MIN(old, model->length)) {
		size_t length = 1 + rig_random(rig_random(2) ? 50 : 6000);

		extents[count] =
			(struct sets_extent){at, MIN(length, MIN(old, model->length) - at)};
		at += extents[count++].length;
	}
	if (model->length > old)
		extents[count++] = (struct sets_extent){old, model->length - old};
	for (size_t i = 0; i < count; i++)
		scribble(model->bytes + extents[i].offset, extents[i].length);
	assert_ok(rig_patch(names[n], model->bytes, model->length, extents, count));
}

/* Whether a rename that has to convert would part a file from its other names. */
static bool is_shared(size_t n)
{
	for (size_t i = 0; i < SETS_COUNT(names); i++)
		if (i != n && named[i] == named[n])
			return true;
	return false;
}

static void random_step(void)
{
	size_t n = rig_random(SETS_COUNT(names)), other = rig_random(SETS_COUNT(names));
	uint32_t way = rig_random(24);

	if (!named[n] || way == 0) {
		random_rewrite(n);
	} else if (way == 1) {
		assert_ok(sets_store_remove(rig_store, &call, names[n], false));
		named[n] = NULL;
	} else if (way == 2 && !is_shared(n) && n != other) {
		assert_ok(move(names[n], names[other]));
		named[other] = named[n];
		named[n] = NULL;
	} else if (way == 3) {
		if (sets_store_link(rig_store, &call, names[n], names[other]))
			assert_int_equal(call.error, named[other] ? EEXIST : EPERM);
		else
			named[other] = named[n];
	} else {
		random_patch(n);
	}
}

static void check_model(const char *layout)
{
	size_t listed = 0;

	for (size_t n = 0; n < SETS_COUNT(names); n++) {
		const struct model *model = named[n];
		struct sets_stat st;
		char stored[16];

		if (!model) {
			assert_fails(sets_store_stat(rig_store, &call, names[n], 0, &st), ENOENT);
			continue;
		}
		listed += strlen(names[n]) + 1;
		assert_true(rig_holds(names[n], model->bytes, model->length));
		snprintf(stored, sizeof(stored), "%s.zst", names[n]);
		ssize_t length = access(stored, F_OK) ? -2 : stock_zstd(stored, after, MODEL_MOST);
		assert_true(length == -2 || (length == -1 && *layout == 'c') ||
			    ((size_t)length == model->length &&
			     !memcmp(after, model->bytes, model->length)));
	}
	assert_int_equal(strlen(rig_listing("")), listed ? listed - 1 : 0);
}

static void random_operations_match_a_model(void **state)
{
	(void)state;
	for (size_t seed = 0; seed < 2 * SETS_COUNT(layouts); seed++) {
		const char *layout = layouts[seed / 2];

		rig_empty();
		rig_seed(seed);
		enter(layout);
		memset(named, 0, sizeof(named));
		for (size_t n = 0; n < 3; n++) {
			named[n] = unused_model();
			rig_text(named[n]->bytes, named[n]->length = 9000);
		}
		make_foreign("a.gz", named[0]->bytes, 9000);
		make_foreign(seed % 2 ? "b.zst" : "b.lz4", named[1]->bytes, 9000);
		rig_write_raw("c", "w", named[2]->bytes, 9000);
		for (int step = 0; step < 150; step++) {
			random_step();
			check_model(layout);
		}
	}
}

#define SCENE_SIZE 20000
static const struct scene {
	size_t length;
	struct sets_extent extent;
	bool whole, noisy;
} scenes[] =
	{
		{SCENE_SIZE + 1, .whole = true},
		{SCENE_SIZE + 9000, .extent = {SCENE_SIZE, 9000}},
		{SCENE_SIZE, .extent = {5000, 40}},
		{SCENE_SIZE, .extent = {4096, 5000}, .noisy = true},
		{6000, .extent = {0, 0}},
},
  *scene;

static int act(void)
{
	return scene->whole ? rig_commit("f", after, scene->length, sets_change_of(NULL))
			    : rig_patch("f", after, scene->length, &scene->extent, 1);
}

static bool is_version(const char *bytes, ssize_t length)
{
	return (length == SCENE_SIZE && !memcmp(bytes, before, SCENE_SIZE)) ||
	       ((size_t)length == scene->length && !memcmp(bytes, after, scene->length));
}

static void sweep_scene(const char *stored)
{
	static char out[2 * SCENE_SIZE];

	rig_text(before, SCENE_SIZE);
	memcpy(after, before, SCENE_SIZE);
	(scene->noisy ? rig_noise : rig_text)(after + scene->extent.offset,
					      scene->whole ? scene->length
							   : (size_t)scene->extent.length);
	for (int fault = 0; fault < RIG_FAULTS; fault++) {
		int step = 0, result;

		for (bool reached = true; reached;) {
			rig_empty();
			if (strcmp(stored, "f.zst"))
				make_foreign(stored, before, SCENE_SIZE);
			else
				assert_ok(
					rig_commit("f", before, SCENE_SIZE, sets_change_of(NULL)));
			reached = rig_inject(fault, ++step, act, &result);
			if (fault == RIG_DISK_FULL && result)
				assert_int_equal(call.error, ENOSPC);

			ssize_t length = stock_zstd(stored, out, sizeof(out));
			assert_true(length < 0 || strcmp(stored, "f.zst") ||
				    is_version(out, length));
			bool is_new = rig_holds("f", after, scene->length);
			assert_true(is_new ? !result || fault != RIG_DISK_FULL
					   : result && rig_holds("f", before, SCENE_SIZE));
			assert_string_equal(rig_entries(), stored);
		}
		assert_ok(result);
		assert_true(step > 5);
	}
}

static void a_fault_at_any_step_of_any_layout_leaves_one_version(void **state)
{
	(void)state;
	for (scene = scenes; scene < scenes + SETS_COUNT(scenes); scene++) {
		for (size_t i = 0; i < SETS_COUNT(layouts); i++) {
			enter(layouts[i]);
			sweep_scene("f.zst");
		}
		if (scene < scenes + 2)
			sweep_scene("f.gz");
	}
}

static int act_rename(void)
{
	return move("new", "f");
}

static void a_rename_that_converts_never_loses_either_file(void **state)
{
	(void)state;
	enter(NULL);
	for (int fault = 0; fault < RIG_FAULTS; fault++) {
		int step = 0, result;

		for (bool reached = true; reached;) {
			rig_empty();
			make_foreign("f.gz", "old", 3);
			assert_ok(rig_put("new", "new"));
			reached = rig_inject(fault, ++step, act_rename, &result);
			assert_true(rig_says("f", "new") ||
				    (result && rig_says("f", "old") && rig_says("new", "new")));
		}
		assert_string_equal(rig_entries(), "f.gz");
	}
}

static void patches_write_little(void **state)
{
	static const char *const defaults[] = {"stream", "blocks", "chained", "padded", NULL};

	(void)state;
	rig_text(before, MOST);
	for (size_t i = 0; i < SETS_COUNT(defaults); i++) {
		const char *stored = defaults[i] ? "f.zst" : "f.gz";

		rig_empty();
		enter(defaults[i]);
		if (!defaults[i])
			make_foreign(stored, "", 0);
		size_t length = defaults[i] ? MOST / 2 : MOST / 8;
		assert_ok(rig_commit("f", before, length, sets_change_of(NULL)));
		uint64_t ino = rig_stat("f").ino;

		rig_written = 0;
		assert_ok(
			rig_patch("f", before, length + 80, &(struct sets_extent){length, 80}, 1));
		assert_in_range(rig_written, 1, 4000);
		if (i == SETS_CHAINED || i == SETS_PADDED) {
			rig_noise(before + 300000, 4096);
			assert_ok(rig_patch("f", before, length + 80,
					    &(struct sets_extent){300000, 4096}, 1));
			assert_in_range(rig_written, 1, stored_size(stored) / 4);
		}
		assert_int_equal(rig_stat("f").ino, ino);
		assert_true(rig_holds("f", before, length + 80));
	}
}

static void small_appends_keep_the_ratio_and_their_readers(void **state)
{
	const size_t start = 300000, end = 900000, step = 2500;

	(void)state;
	rig_text(before, end);
	for (size_t i = 0; i < SETS_COUNT(layouts); i++) {
		char layout[32];

		snprintf(layout, sizeof(layout), "%s,256K", sets_layout_name(i));
		rig_empty();
		enter(layout);
		assert_ok(rig_commit("whole", before, end, sets_change_of(NULL)));
		assert_ok(rig_commit("log", before, start, sets_change_of(NULL)));
		assert_ok(rig_patch("log", before, start + step, &(struct sets_extent){start, step},
				    1));
		struct sets_file *reader = rig_open("log");
		for (size_t at = start + step; at < end; at += step)
			assert_ok(rig_patch("log", before, at + step,
					    &(struct sets_extent){at, step}, 1));
		assert_true(stored_size("log.zst") < stored_size("whole.zst") * 1.05);
		assert_ok(move("log", "rotated"));
		assert_true(rig_file_holds(reader, before, start + step));
		sets_file_close(reader);
	}
}

static void a_reader_of_rewritten_bytes_gets_estale(void **state)
{
	char byte;

	(void)state;
	for (size_t i = 0; i < SETS_COUNT(layouts); i++) {
		rig_empty();
		enter(layouts[i]);
		rig_text(before, 20000);
		assert_ok(rig_commit("f", before, 20000, sets_change_of(NULL)));
		struct sets_file *reader = rig_open("f");
		before[9000] = '#';
		assert_ok(rig_patch("f", before, 20000, &(struct sets_extent){9000, 1}, 1));
		assert_fails(sets_file_read(reader, &call, &byte, 1, 9000), ESTALE);
		sets_file_close(reader);
	}
}

static void a_log_can_be_read_while_another_process_appends(void **state)
{
	int status;

	(void)state;
	enter("blocks,4K");
	rig_text(before, 200000);
	assert_ok(rig_put("log", ""));
	pid_t writer = fork();
	if (!writer) {
		for (int64_t at = 0; at < 200000; at += 500)
			if (rig_patch("log", before, at + 500, &(struct sets_extent){at, 500}, 1))
				_exit(1);
		_exit(0);
	}
	while (!waitpid(writer, &status, WNOHANG)) {
		struct sets_file *file = rig_open("log");

		assert_int_equal(file->stat.size % 500, 0);
		assert_true(rig_file_holds(file, before, (size_t)file->stat.size));
		sets_file_close(file);
	}
	assert_int_equal(status, 0);
}

static const struct sets_store_ops *real;

/* A lower store that reads its content twice, as one does that must repeat an upload. */
static int commit_twice(struct sets_store *store, struct sets_call *own, const char *path,
			const struct sets_change *change, struct sets_stat *st)
{
	struct sets_buf first = {0};

	assert_ok(sets_file_slurp(change->content, own, SIZE_MAX, &first));
	assert_true(rig_file_holds(change->content, first.data, first.length));
	sets_buf_free(&first);
	return real->commit(store, own, path, change, st);
}

static void content_bigger_than_the_window_can_be_read_again(void **state)
{
	real = sets_store_local()->ops;
	struct sets_store_ops ops = *real;

	(void)state;
	ops.commit = commit_twice;
	sets_store_local()->ops = &ops;
	rig_noise(before, MOST);
	for (int i = 0; i < 2; i++) {
		rig_empty();
		enter(sets_layout_name(i));
		assert_ok(rig_commit("f", NULL, MOST,
				     sets_change_of(rig_endless(before, MOST, false))));
		assert_true(rig_holds("f", before, MOST));
	}
	sets_store_local()->ops = real;
}

static void a_view_works_on_another_view(void **state)
{
	(void)state;
	enter("padded,4K");
	struct sets_store *lower = sets_store_hold(rig_store);
	enter_over(lower, "", "chained,4K");
	sets_store_release(lower);
	memset(named, 0, sizeof(named));
	random_rewrite(0);
	for (int step = 0; step < 60; step++) {
		random_patch(0);
		assert_true(rig_holds("a", named[0]->bytes, named[0]->length));
	}
	assert_string_equal(rig_entries(), "a.zst.zst");
}

static int check_leaf(struct sets_call *own, const struct sets_leaf *leaf, void *arg)
{
	size_t *length = arg;
	ssize_t got;

	while ((got = sets_stream_read(leaf->content, own, after + *length, 5000)) > 0)
		*length += (size_t)got;
	return (int)got;
}

static void every_layout_is_read_outside_a_view(void **state)
{
	(void)state;
	for (size_t i = 0; i < SETS_COUNT(layouts); i++) {
		struct sets_store *space = sets_space_new(&call, sets_all_layers, NULL);
		char name[3 * PATH_MAX];
		struct sets_file *file;
		size_t length = 0;

		rig_empty();
		enter(layouts[i]);
		rig_text(before, 20000);
		assert_ok(rig_commit("f", before, 20000, sets_change_of(NULL)));
		before[5000] = '#';
		assert_ok(rig_patch("f", before, 20000, &(struct sets_extent){5000, 1}, 1));
		for (int way = 0; way < 2; way++) {
			snprintf(name, sizeof(name), "/%s",
				 rig_local(way ? "f.zst/f" : ".Compress/f"));
			assert_ok(sets_store_open(space, &call, name, 0, &file));
			assert_true(rig_file_holds(file, before, 20000));
			sets_file_close(file);
		}
		sets_store_release(space);

		file = sets_file_of_fd(&call, open("f.zst", O_RDONLY));
		struct sets_file_stream raw = sets_stream_of_file(file, 0);
		struct sets_packed packed = {.rest = &raw.stream, .file = file};
		assert_ok(sets_unpack(&call, &packed, check_leaf, &length));
		assert_int_equal(length, 20000);
		assert_memory_equal(after, before, length);
		sets_file_close(file);
	}
}

/* It may fail, but only after giving true bytes. */
static bool read_damaged(const struct sets_buf *raw, size_t length, size_t content)
{
	struct sets_file *file;
	ssize_t got;
	size_t at = 0;

	unlink("f.zst");
	rig_write_raw("f.zst", "w", raw->data, length);
	rig_stat("f");
	if (sets_store_open(rig_store, &call, "f", 0, &file))
		return false;
	while ((got = sets_file_read(file, &call, after, MOST, (int64_t)at)) > 0)
		at += (size_t)got;
	sets_file_close(file);
	if (!got)
		assert_true(at == content && rig_holds("f", before, content));
	return !got;
}

static void damage_is_never_a_quiet_end(void **state)
{
	(void)state;
	for (size_t i = 0; i < SETS_COUNT(layouts); i++) {
		rig_empty();
		enter(layouts[i]);
		memset(before, 'a', 9000);
		assert_ok(rig_commit("f", before, 9000, sets_change_of(NULL)));
		rig_text(before, 20);
		assert_ok(rig_patch("f", before, 9000, &(struct sets_extent){0, 20}, 1));

		struct sets_buf raw = rig_read_raw("f.zst");
		for (size_t at = SETS_LAYOUT_HEADER; at < raw.length; at++) {
			/* All that a cut may take unnoticed is the seek table. */
			if (read_damaged(&raw, at, 9000))
				assert_memory_equal(raw.data + at - 4, "sets", 4);
			raw.data[at] ^= 0x10;
			read_damaged(&raw, raw.length, 9000);
			raw.data[at] ^= 0x10;
		}
		sets_buf_free(&raw);
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(random_operations_match_a_model),
		RIG_TEST(a_fault_at_any_step_of_any_layout_leaves_one_version),
		RIG_TEST(a_rename_that_converts_never_loses_either_file),
		RIG_TEST(patches_write_little),
		RIG_TEST(small_appends_keep_the_ratio_and_their_readers),
		RIG_TEST(a_reader_of_rewritten_bytes_gets_estale),
		RIG_TEST(a_log_can_be_read_while_another_process_appends),
		RIG_TEST(content_bigger_than_the_window_can_be_read_again),
		RIG_TEST(a_view_works_on_another_view),
		RIG_TEST(every_layout_is_read_outside_a_view),
		RIG_TEST(damage_is_never_a_quiet_end),
	};

	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
