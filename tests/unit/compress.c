/* The compress layer over the local store: against a model, under faults, and its names. */
#include "config.h"

#include "store_rig.h"

#include "layer/compress/stored.h"
#include "codec/unpack.h"
#include "layer/space.h"

#include <fcntl.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <zstd.h>

#define MOST (8 << 20)

static const char *const layouts[] = {"stream,4K", "blocks,4K", "chained,4K", "padded,4K"};
static char before[MOST], after[MOST];

static void enter_over(struct sets_store *lower, const char *path, const char *layout)
{
	struct sets_attachment at = {.lower = lower, .path = path, .value = layout, .id = "view"};

	sets_store_release(rig_store);
	rig_store = sets_layer_compress.attach(&call, &at);
	assert_non_null(rig_store);
}

static void enter(const char *layout)
{
	enter_over(sets_store_local(), rig_dir, layout);
}

static void make_foreign(const char *name, const char *bytes, size_t length)
{
	struct sets_file *plain = sets_file_of_bytes(&call, bytes, length);
	struct sets_file_stream source = sets_stream_of_file(plain, 0);
	struct sets_stream *packed = sets_encode(
		&call, sets_codec_of_name((struct sets_span){name, strlen(name)}), &source.stream);
	char chunk[4096];

	rig_write_raw(name, "w", "", 0);
	for (ssize_t got; (got = sets_stream_read(packed, &call, chunk, sizeof(chunk))) > 0;)
		rig_write_raw(name, "a", chunk, (size_t)got);
	sets_stream_close(packed);
	sets_file_close(plain);
}

static int64_t stored_size(const char *name)
{
	struct stat st;

	assert_int_equal(stat(name, &st), 0);
	return st.st_size;
}

/* What libzstd alone makes of a file: its length, in `out`, or -1. */
static ssize_t stock_zstd(const char *name, char *out, size_t size)
{
	struct sets_buf raw = rig_read_raw(name);
	size_t length = ZSTD_decompress(out, size, raw.data, raw.length);

	sets_buf_free(&raw);
	return ZSTD_isError(length) ? -1 : (ssize_t)length;
}

static int move(const char *from, const char *to)
{
	return sets_store_rename(rig_store, &call, from, to, 0);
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
		RIG_TEST(names_follow_the_rules),
		RIG_TEST(a_name_with_no_room_for_a_suffix_is_stored_plain),
		RIG_TEST(saving_keeps_the_format),
		RIG_TEST(links_and_files_replace_each_other),
		RIG_TEST(an_append_is_not_lost_behind_padding),
		RIG_TEST(compress_files_are_read_only),
		RIG_TEST(damage_is_never_a_quiet_end),
	};

	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
