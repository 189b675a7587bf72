/* The objects of <sets.h>, on local files. */
#include "config.h"

#include "store_rig.h"

#include <sets.h>

static struct sets_error error;

/* A worker's objects, each followed by "|"; then "!" if it failed. */
static const char *objects_of(const char *text, const char *structure, unsigned worker,
			      unsigned workers)
{
	static char all[256];
	const struct sets_object *object;
	size_t length = 0;
	int result = -1;

	rig_write_raw("in", "w", text, strlen(text));

	struct sets_set *set = sets_open("in", NULL, NULL);
	struct sets_member *member = sets_digest(set);
	struct sets_objects *objects =
		sets_objects_open(member, structure, worker, workers, &error);
	sets_release(member);
	while (objects && (result = sets_objects_next(objects, &object, &error)) > 0)
		length += snprintf(all + length, sizeof(all) - length, "%.*s|", (int)object->length,
				   (const char *)object->bytes);
	snprintf(all + length, sizeof(all) - length, "%s", result ? "!" : "");
	sets_objects_close(objects);
	sets_close(set);
	return all;
}

static void a_matrix_has_rows_columns_and_blocks(void **state)
{
	const char *text = "abcdefghijkl";

	(void)state;
	assert_string_equal(objects_of(text, "matrix,3,4,1", 0, 1), "abcd|efgh|ijkl|");
	assert_string_equal(objects_of(text, "matrix,3,4,1,row,2", 0, 1), "abcdefgh|ijkl|");
	assert_string_equal(objects_of(text, "matrix,3,2,2,col", 0, 1), "abefij|cdghkl|");
	assert_string_equal(objects_of(text, "matrix,3,4,1,col", 1, 2), "bfj|dhl|");
	assert_string_equal(objects_of(text, "matrix,4,3,1,block,2", 0, 1), "abde|cf|ghjk|il|");
	assert_string_equal(objects_of(text, "stream,5", 0, 2), "abcde|kl|");
}

static void fasta_is_read_as_it_is_saved(void **state)
{
	(void)state;
	assert_string_equal(objects_of(">a >x\nAC\nGT\n>b\n\n>c\nT", "fasta", 0, 1),
			    ">a >x\nAC\nGT\n|>b\n\n|>c\nT|");
	assert_string_equal(objects_of("\xef\xbb\xbf>a\r\nA\r\n>b\r\n", "fasta", 0, 2),
			    ">a\r\nA\r\n|");
	assert_string_equal(objects_of("\n; note\n>a\nA\n>b\n", "fasta", 1, 2), ">b\n|");
	assert_string_equal(objects_of("\n", "fasta", 0, 1), "");
	assert_string_equal(objects_of("", "fasta", 0, 1), "");
}

static void a_file_that_is_not_its_structure_is_refused(void **state)
{
	(void)state;
	assert_string_equal(objects_of("abc", "matrix,2,2,1", 0, 1), "!");
	assert_string_equal(error.message, "in: it does not have the 4 bytes of that matrix");
	assert_string_equal(objects_of("ACGT\n>a\n", "fasta", 0, 1), "!");
	assert_non_null(strstr(error.message, "in: not FASTA"));
	assert_string_equal(objects_of("abc", "table", 0, 1), "!");
	assert_string_equal(objects_of("abc", NULL, 0, 1), "!");
	assert_string_equal(objects_of("abc", "stream,1", 1, 1), "!");
	assert_string_equal(objects_of("abc", "matrix,1,9999999999,1", 0, 1), "!");
	assert_int_equal(error.code, EFBIG);
}

/* Through three workers, the last first, so that the writer gets most objects early. */
static void copy(const char *structure, const char *bytes, size_t length)
{
	struct sets_writer *writer = sets_writer_open("out", structure, NULL, NULL);
	struct sets_set *set = sets_open("in", NULL, NULL);
	const struct sets_object *object;

	rig_write_raw("in", "w", bytes, length);
	struct sets_member *member = sets_next(set);
	for (unsigned worker = 3; worker--;) {
		struct sets_objects *objects =
			sets_objects_open(member, structure, worker, 3, NULL);

		while (sets_objects_next(objects, &object, NULL) > 0)
			assert_int_equal(sets_writer_put(writer, object->index, object->bytes,
							 object->length, NULL),
					 0);
		sets_objects_close(objects);
	}
	assert_int_equal(sets_writer_close(writer, true, NULL), 0);
	assert_true(rig_holds("out", bytes, length));
	sets_release(member);
	sets_close(set);
}

static void objects_written_back_make_the_same_file(void **state)
{
	static const char *const traversals[] = {"row", "col", "block"};
	const size_t large = 35000000; /* more than is read at once */
	char *bytes = malloc(large), structure[64];

	(void)state;
	rig_noise(bytes, 1 << 20);
	for (size_t i = 1 << 20; i < large; i++)
		bytes[i] = bytes[i - 1000003];
	for (int i = 0; i < 30; i++) {
		unsigned rows = 1 + rig_random(300), columns = 1 + rig_random(300);
		unsigned size = 1 + rig_random(8);

		snprintf(structure, sizeof(structure), "matrix,%u,%u,%u,%s,%u", rows, columns, size,
			 traversals[i % 3], 1 + rig_random(40));
		copy(structure, bytes, (size_t)rows * columns * size);
	}
	copy("matrix,10,3500,1000,col,7", bytes, large);
	bytes[0] = '>';
	copy("fasta", bytes, 2 << 20);
	copy("stream,300K", bytes, 2 << 20);
	copy("fasta", bytes, 0);
	free(bytes);
}

static void a_file_that_is_not_whole_is_not_written(void **state)
{
	static const struct {
		int64_t index;
		size_t length;
		bool keep;
		const char *cause;
	} seconds[] = {{2, 2, true, "never put"},
		       {0, 2, true, "put twice"},
		       {3, 2, true, "no object of that index"},
		       {1, 1, true, "wrong length"},
		       {1, 2, false, ""}};

	(void)state;
	rig_write_raw("out", "w", "old", 3);
	for (size_t i = 0; i < SETS_COUNT(seconds); i++) {
		struct sets_writer *writer = sets_writer_open("out", "matrix,3,2,1", NULL, NULL);

		assert_int_equal(sets_writer_put(writer, 0, "ab", 2, NULL), 0);
		sets_writer_put(writer, seconds[i].index, "cd", seconds[i].length, NULL);
		assert_int_equal(sets_writer_close(writer, seconds[i].keep, &error),
				 -seconds[i].keep);
		assert_non_null(strstr(error.message, seconds[i].cause));
		assert_true(rig_says("out", "old"));
		assert_string_equal(rig_entries(), "out");
	}
	assert_int_equal(
		sets_writer_close(sets_writer_open("no/out", "fasta", NULL, NULL), true, &error),
		-1);
	assert_string_equal(error.message, "no/out: No such file or directory");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(a_matrix_has_rows_columns_and_blocks),
		RIG_TEST(fasta_is_read_as_it_is_saved),
		RIG_TEST(a_file_that_is_not_its_structure_is_refused),
		RIG_TEST(objects_written_back_make_the_same_file),
		RIG_TEST(a_file_that_is_not_whole_is_not_written),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
