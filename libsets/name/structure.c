#include "config.h"

#include "name/structure.h"

#include "base/call.h"
#include "base/value.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#define WORDS_MAX 6
#define BLOCK_SIDE 64
#define FILE_MAX (INT64_C(1) << 56)

static int parse_matrix(char **words, size_t count, struct sets_structure *structure)
{
	static const char *const traversals[] = {"row", "col", "block"};

	if (count < 3 || sets_parse_number(words[0], 1, FILE_MAX, &structure->rows) ||
	    sets_parse_number(words[1], 1, FILE_MAX / structure->rows, &structure->columns) ||
	    sets_parse_number(words[2], 1, FILE_MAX / structure->rows / structure->columns,
			      &structure->bytes))
		return -1;
	while (count > 3 && strcasecmp(words[3], traversals[structure->traversal]))
		if (++structure->traversal == SETS_COUNT(traversals))
			return -1;
	structure->step = structure->traversal == SETS_BY_BLOCK ? BLOCK_SIDE : 1;
	return count > 4 ? sets_parse_number(words[4], 1, INT32_MAX, &structure->step) : 0;
}

static int parse_fasta(char **words, size_t count, struct sets_structure *structure)
{
	(void)words;
	(void)structure;
	return count ? -1 : 0;
}

static int parse_stream(char **words, size_t count, struct sets_structure *structure)
{
	return count == 1 && !sets_parse_size(words[0], &structure->rate) && structure->rate ? 0
											     : -1;
}

static const struct {
	const char *name;
	int (*parse)(char **words, size_t count, struct sets_structure *structure);
} types[SETS_STRUCTURE_TYPES] = {
	[SETS_STRUCTURE_MATRIX] = {"matrix", parse_matrix},
	[SETS_STRUCTURE_FASTA] = {"fasta", parse_fasta},
	[SETS_STRUCTURE_STREAM] = {"stream", parse_stream},
};

int sets_structure_parse(const char *text, struct sets_structure *structure)
{
	char copy[256], *rest = copy, *words[WORDS_MAX];
	size_t count = 0;

	if (snprintf(copy, sizeof(copy), "%s", text) >= (int)sizeof(copy))
		return -1;
	do
		words[count++] = strsep(&rest, ",");
	while (rest && count < WORDS_MAX);
	for (int type = SETS_STRUCTURE_NONE + 1; type < SETS_STRUCTURE_TYPES && !rest; type++) {
		*structure = (struct sets_structure){.type = type};
		if (!strcasecmp(words[0], types[type].name))
			return types[type].parse(words + 1, count - 1, structure);
	}
	return -1;
}
