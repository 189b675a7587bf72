/* copy_objects FROM TO [STRUCTURE]: it closes TO only at the end of standard input. */
#include <sets.h>
#include <stdio.h>

int main(int argc, char **argv)
{
	struct sets_error error = {0, "usage: copy_objects FROM TO [STRUCTURE]"};
	struct sets_set *set = argc > 2 ? sets_open(argv[1], NULL, &error) : NULL;
	struct sets_member *member = set ? sets_digest(set) : NULL;
	struct sets_objects *objects =
		member ? sets_objects_open(member, argv[3], 0, 1, &error) : NULL;
	struct sets_writer *writer =
		objects ? sets_writer_open(argv[2], argv[3], NULL, &error) : NULL;
	const struct sets_object *object;
	int result = writer ? 1 : -1;

	while (result > 0 && (result = sets_objects_next(objects, &object, &error)) > 0)
		if (sets_writer_put(writer, object->index, object->bytes, object->length, &error))
			result = -1;
	while (getchar() != EOF)
		;
	if (writer && sets_writer_close(writer, !result, &error))
		result = -1;
	if (result)
		fprintf(stderr, "%s\n", error.message);
	sets_objects_close(objects);
	sets_release(member);
	sets_close(set);
	return -result;
}
