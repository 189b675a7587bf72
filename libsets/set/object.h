/* What reading and writing a file's objects share. */
#ifndef SETS_SET_OBJECT_H
#define SETS_SET_OBJECT_H

#include "name/structure.h"
#include "set/set.h"

#define SETS_OBJECT_MAX (1 << 30)

/* The structure that `text` gives or, if that is NULL, the name's last .As cue. */
int sets_object_structure(struct sets_call *call, const char *name, const char *text,
			  struct sets_structure *structure);

/* How many objects a matrix has. */
int64_t sets_object_count(const struct sets_structure *matrix);

/* Where one of them lies, and its length. */
struct sets_object sets_object_place(const struct sets_structure *matrix, int64_t index);

#endif
