/* The value of .As: a file's structure, and the order in which it will be read. Parsing only. */
#ifndef SETS_NAME_STRUCTURE_H
#define SETS_NAME_STRUCTURE_H

#include <stdint.h>

enum sets_structure_type {
	SETS_STRUCTURE_NONE,
	SETS_STRUCTURE_MATRIX,
	SETS_STRUCTURE_FASTA,
	SETS_STRUCTURE_STREAM,
	SETS_STRUCTURE_TYPES
};

enum sets_traversal {
	SETS_BY_ROW,
	SETS_BY_COLUMN,
	SETS_BY_BLOCK
};

struct sets_structure {
	enum sets_structure_type type;
	/*
	 * A matrix is stored row after row, with no header, in elements of `bytes` each. It is read
	 * `step` rows or columns at a time, or in squares of that side, along each row of squares.
	 */
	int64_t rows, columns, bytes, step;
	enum sets_traversal traversal;
	int64_t rate; /* of a stream, in bytes a second */
};

#define SETS_STRUCTURE_FORMS                                                                       \
	"matrix,ROWS,COLS,BYTES[,row|col|block[,STEP]], fasta or stream,BYTES_PER_S"

/* Returns -1 if the text has none of those forms. */
int sets_structure_parse(const char *text, struct sets_structure *structure);

#endif
