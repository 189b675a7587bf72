/* The codecs against their own tools, and the cost of seeking in what they decode. */
#include "config.h"

#include "packing.h"

#include "base/map.h"
#include "base/task.h"
#include "codec/decoded.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BIG (12 << 20)

static const struct {
	const struct sets_codec *codec;
	const char *command;
	bool checked; /* it has a checksum and a marked end, and is cheap to start many times */
} tools[] = {
	{&sets_codec_gzip, "gzip", true},
	{&sets_codec_zstd, "zstd -q", true},
	{&sets_codec_zstd, "zstd -q --long=28", false},
	{&sets_codec_zstd, "pzstd -q -p1", false},
	{&sets_codec_xz, "xz -0", true},
	{&sets_codec_xz, "xz -0 --block-size=300", true},
	{&sets_codec_bzip2, "bzip2 -1", true},
	{&sets_codec_lz4, "lz4 -q", true},
	{&sets_codec_lz4, "lz4 -q -BD -B4 -BX", true},
	{&sets_codec_lz4, "lz4 -q -l", false},
	{&sets_codec_lzw, "compress -f", false},
};

static struct sets_call call;

/* A source that gives a few bytes at a time, as a pipe may. */
struct trickle {
	struct sets_stream stream;
	struct sets_buf bytes;
	size_t given, step;
};

static ssize_t trickle_read(struct sets_stream *stream, struct sets_call *unused, void *bytes,
			    size_t length)
{
	struct trickle *self = (struct trickle *)stream;

	(void)unused;
	length = MIN(MIN(length, self->step), self->bytes.length - self->given);
	memcpy(bytes, self->bytes.data + self->given, length);
	self->given += length;
	return (ssize_t)length;
}

static ssize_t decode(const struct sets_codec *codec, struct sets_buf packed, size_t step,
		      struct sets_buf *plain)
{
	struct trickle source = {{.read = trickle_read}, packed, 0, step};
	struct sets_stream *decoder = sets_decode(&call, codec, &source.stream);

	assert_non_null(decoder);
	sets_buf_truncate(plain, 0);
	ssize_t last = gather(decoder, &call, step, plain);
	sets_stream_close(decoder);
	return last;
}

/* The file `packed` must decode to the file `plain`, whatever the size of the reads. */
static void assert_decodes(const struct sets_codec *codec, const char *what)
{
	struct sets_buf packed = load("packed"), expected = load("plain"), got = {0};

	assert_ptr_equal(sets_codec_of_content(packed.data, MIN(packed.length, SETS_CODEC_HEAD)),
			 codec);
	for (size_t step = expected.length < 9999 ? 1 : 1009; step < 1 << 20; step *= 257) {
		if (decode(codec, packed, step, &got))
			fail_msg("%s, by %zu: %s", what, step, call.cause);
		assert_same(&got, &expected);
	}
	sets_buf_free(&packed);
	sets_buf_free(&expected);
	sets_buf_free(&got);
}

static void decodes_what_each_tool_writes(void **state)
{
	static const size_t sizes[] = {0, 1, 5000, 300000};

	(void)state;
	for (size_t s = 0; s < SETS_COUNT(sizes); s++) {
		write_text("plain", sizes[s]);
		for (size_t t = 0; t < SETS_COUNT(tools); t++) {
			shell("cat plain | %s -c >packed", tools[t].command);
			assert_decodes(tools[t].codec, tools[t].command);
		}
	}
}

static void joins_members(void **state)
{
	(void)state;
	write_text("half", 3000);
	for (size_t t = 0; tools[t].codec != &sets_codec_lzw; t++) {
		shell("for f in half /dev/null half; do cat $f | %s -c; done >packed; cat half "
		      "half >plain",
		      tools[t].command);
		assert_decodes(tools[t].codec, tools[t].command);
	}
}

static void passes_what_the_tools_pass(void **state)
{
	static const struct {
		const struct sets_codec *codec;
		const char *script;
	} cases[] = {
		{&sets_codec_gzip, "gzip -c plain; head -c 1000 /dev/zero"},
		{&sets_codec_gzip, "gzip -c plain; echo trailing text"},
		{&sets_codec_bzip2, "bzip2 -c plain; echo trailing text"},
		{&sets_codec_xz, "xz -0c plain; head -c 8 /dev/zero"},
		{&sets_codec_zstd,
		 "s='P*M\\030\\2\\0\\0\\0hi'; printf $s; zstd -qc plain; printf $s"},
		{&sets_codec_lz4,
		 "s='P*M\\030\\2\\0\\0\\0hi'; printf $s; lz4 -qc plain; printf $s"},
		/* An extra field, a name, a comment and a checksum of the header. */
		{&sets_codec_gzip,
		 "printf '\\37\\213\\10\\36\\0\\0\\0\\0\\0\\3\\2\\0xyname\\0note\\0' >h; "
		 "{ cat h; gzip <h | tail -c8 | head -c2; gzip <plain | tail -c+11; } >g; "
		 "gzip -t <g; cat g"},
	};

	(void)state;
	write_text("plain", 3000);
	for (size_t i = 0; i < SETS_COUNT(cases); i++) {
		shell("{ %s; } >packed", cases[i].script);
		assert_decodes(cases[i].codec, cases[i].script);
	}
}

static void the_tools_decode_what_is_encoded(void **state)
{
	static const size_t sizes[] = {0, 300000};

	(void)state;
	for (size_t s = 0; s < SETS_COUNT(sizes); s++) {
		write_text("plain", sizes[s]);
		for (const struct sets_codec *const *codec = sets_codecs; *codec; codec++) {
			struct trickle source = {
				{.read = trickle_read}, load("plain"), 0, SIZE_MAX};
			struct sets_stream *encoder = sets_encode(&call, *codec, &source.stream);
			struct sets_buf packed = {0};

			assert_true(encoder || (*codec == &sets_codec_lzw && call.error == EROFS));
			if (encoder) {
				FILE *out = fopen("packed", "w");

				assert_int_equal(gather(encoder, &call, 777, &packed), 0);
				fwrite(packed.data, 1, packed.length, out);
				fclose(out);
				shell("%s -dc <packed >back; cmp back plain", (*codec)->name);
			}
			sets_stream_close(encoder);
			sets_buf_free(&packed);
			sets_buf_free(&source.bytes);
		}
	}
}

static void no_cut_or_flipped_byte_passes_quietly(void **state)
{
	(void)state;
	write_text("half", 400);
	for (size_t t = 0; t < SETS_COUNT(tools); t++) {
		if (!tools[t].checked)
			continue;
		shell("cat half | %s -c >one; cat one one >packed; cat half half >plain",
		      tools[t].command);

		struct sets_buf packed = load("packed"), expected = load("plain"), got = {0};
		for (size_t at = 0; at < packed.length; at++) {
			struct sets_buf cut = {.data = packed.data, .length = at};

			if (at != packed.length / 2 && !decode(tools[t].codec, cut, 4096, &got))
				fail_msg("%s: a cut at %zu passed", tools[t].command, at);
			assert_true(!got.length || !memcmp(got.data, expected.data, got.length));
			assert_true(at <= packed.length / 2 || got.length >= expected.length / 2);
		}
		for (size_t at = 0; at < packed.length; at++) {
			packed.data[at] ^= 4;
			if (!decode(tools[t].codec, packed, 4096, &got))
				assert_same(&got, &expected);
			packed.data[at] ^= 4;
		}
		sets_buf_free(&packed);
		sets_buf_free(&expected);
		sets_buf_free(&got);
	}
}

static void text_is_no_codec(void **state)
{
	static const char *const texts[] = {"BZh", "BZh9 is how it starts\n",
					    "BZh91AY&SY is its magic\n", "\x1f\n"};

	(void)state;
	for (size_t i = 0; i < SETS_COUNT(texts); i++)
		assert_null(sets_codec_of_content(texts[i], strlen(texts[i])));
}

static struct sets_file *open_decoded(struct sets_store *store, const char *path)
{
	const struct sets_codec *codec;
	struct sets_file *raw;

	assert_int_equal(sets_store_open(store, &call, path, 0, &raw), 0);
	assert_int_equal(sets_codec_of_file(raw, &call, &codec), 0);
	struct sets_file *file = sets_decoded_open(&call, codec, raw, store, path);
	assert_non_null(file);
	return file;
}

struct probing {
	struct sets_file *file;
	struct sets_buf expected;
};

static int read_at(struct sets_call *own, const struct probing *self, size_t offset)
{
	char bytes[3000];
	size_t length = MIN(sizeof(bytes), self->expected.length - offset);
	ssize_t got = sets_file_read_all(self->file, own, bytes, sizeof(bytes), (int64_t)offset);

	if (got < 0)
		return -1;
	return (size_t)got == length && !memcmp(bytes, self->expected.data + offset, length)
		       ? 0
		       : sets_fail(own, EIO, "wrong bytes at %zu", offset);
}

static int probe(struct sets_call *own, size_t index, void *arg)
{
	const struct probing *self = arg;

	return read_at(own, self, sets_hash(&index, sizeof(index)) % self->expected.length);
}

static int64_t size_of(const char *path)
{
	struct stat st;

	assert_int_equal(stat(path, &st), 0);
	return st.st_size;
}

static void seeks_start_from_the_nearest_point(void **state)
{
	static const struct {
		const char *script;
		bool tabled; /* it has its own index, so no pass is needed first */
	} cases[] = {
		{"gzip -1 <big", false},
		{"split -b 700001 --filter='zstd -q1' big", false},
		{"split -b 700001 --filter='lz4 -q' big", false},
		{"split -b 5000000 --filter='xz -0 --block-size=700001; head -c4 /dev/zero' big",
		 true},
		{"split -b 700001 big part.; n=0; word() { for s in 0 8 16 24; do "
		 "printf \"\\\\$(printf %o $(($1 >> s & 255)))\"; done; }; "
		 "for p in part.??; do zstd -q1c $p | tee z; n=$((n + 1)); "
		 "{ word $(wc -c <z); word $(wc -c <$p); } >>table; done; "
		 "word 0x184d2a5e; word $((8 * n + 9)); cat table; word $n; printf '\\0'; word "
		 "0x8f92eab1",
		 true},
	};
	struct probing probing = {.expected = load("big")};

	(void)state;
	for (size_t i = 0; i < SETS_COUNT(cases); i++) {
		shell("{ %s; } >packed", cases[i].script);
		struct sets_store *store = counting_store(&call);
		if (!cases[i].tabled) {
			struct sets_file *file = open_decoded(store, "packed");

			assert_int_equal(file->stat.size, SETS_NO_SIZE);
			assert_int_equal(sets_decoded_size(file, &call), probing.expected.length);
			assert_in_range(bytes_read, size_of("packed"), size_of("packed") + 1000);
			sets_file_close(file);
		}

		bytes_read = 0;
		probing.file = open_decoded(store, "packed");
		assert_int_equal(probing.file->stat.size, probing.expected.length);
		assert_int_equal(read_at(&call, &probing, probing.expected.length - 10), 0);
		assert_in_range(bytes_read, 1, size_of("packed") / 4);

		/* From the middle to the end, across members and streams. */
		struct sets_file_stream rest = sets_stream_of_file(probing.file, BIG / 3);
		struct sets_buf got = {0};
		assert_int_equal(gather(&rest.stream, &call, 1 << 16, &got), 0);
		assert_same(&got, &(struct sets_buf){.data = probing.expected.data + BIG / 3,
						     .length = probing.expected.length - BIG / 3});
		sets_buf_free(&got);
		if (sets_task_each(&call, 12, 4, probe, &probing))
			fail_msg("%s: %s", cases[i].script, call.cause);
		sets_file_close(probing.file);
		sets_store_release(store);
	}
	sets_buf_free(&probing.expected);
}

static void seeks_without_points_cost_a_few_passes_in_all(void **state)
{
	struct probing probing = {.expected = load("big")};

	(void)state;
	shell("zstd -q1 <big >packed");
	for (unsigned threads = 1; threads <= 16; threads *= 16) {
		struct sets_store *store = counting_store(&call);

		probing.file = open_decoded(store, "packed");
		if (sets_task_each(&call, 600, threads, probe, &probing))
			fail_msg("%s", call.cause);
		assert_in_range(bytes_read, 1, 8 * size_of("packed"));
		sets_file_close(probing.file);
		sets_store_release(store);
	}
	sets_buf_free(&probing.expected);
}

static void a_secret_store_leaves_nothing_on_disk(void **state)
{
	(void)state;
	shell("rm -rf cache; head -c 5000000 big | gzip -1 >packed");
	for (int secret = 1; secret >= 0; secret--) {
		struct sets_store *store = counting_store(&call);

		store->secret = secret;
		struct sets_file *file = open_decoded(store, "packed");
		assert_int_equal(sets_decoded_size(file, &call), 5000000);
		assert_int_equal(
			sets_decoded_known_size(&call, store, "packed", file->stat.version),
			5000000);
		assert_int_equal(sets_decoded_known_size(&call, store, "packed", "another"),
				 SETS_NO_SIZE);
		sets_file_close(file);
		sets_store_release(store);
		shell(secret ? "test ! -e cache" : "test -s cache/index/*.points");
	}
}

static void a_reader_that_knows_the_size_meets_a_wrong_checksum(void **state)
{
	struct sets_store *store = counting_store(&call);
	char bytes[100];

	(void)state;
	shell("echo too short to shrink | xz -0 | LC_ALL=C sed s/short/shirt/ >packed");
	struct sets_file *file = open_decoded(store, "packed");
	assert_int_equal(file->stat.size, 20);
	assert_int_equal(sets_file_read_all(file, &call, bytes, 20, 0), -1);
	assert_int_equal(call.error, EIO);
	sets_file_close(file);
	sets_store_release(store);
}

static void a_failure_of_the_store_does_not_last(void **state)
{
	struct probing probing = {.expected = load("big")};
	struct sets_store *store = counting_store(&call);

	(void)state;
	shell("zstd -q1 <big >packed");
	probing.file = open_decoded(store, "packed");
	store_down = true;
	assert_int_equal(read_at(&call, &probing, 0), -1);
	assert_string_equal(call.cause, "the store is down");
	store_down = false;
	assert_int_equal(read_at(&call, &probing, 0), 0);
	sets_file_close(probing.file);
	sets_store_release(store);
	sets_buf_free(&probing.expected);
}

static int setup(void **state)
{
	sets_call_init(&call);
	if (enter_scratch(state))
		return -1;
	write_text("big", BIG);
	return 0;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(decodes_what_each_tool_writes),
		cmocka_unit_test(joins_members),
		cmocka_unit_test(passes_what_the_tools_pass),
		cmocka_unit_test(the_tools_decode_what_is_encoded),
		cmocka_unit_test(no_cut_or_flipped_byte_passes_quietly),
		cmocka_unit_test(text_is_no_codec),
		cmocka_unit_test(seeks_start_from_the_nearest_point),
		cmocka_unit_test(seeks_without_points_cost_a_few_passes_in_all),
		cmocka_unit_test(a_secret_store_leaves_nothing_on_disk),
		cmocka_unit_test(a_reader_that_knows_the_size_meets_a_wrong_checksum),
		cmocka_unit_test(a_failure_of_the_store_does_not_last),
	};

	return cmocka_run_group_tests(tests, setup, leave_scratch);
}
