/* Queries and programs: steps whose results are names. */
#ifndef SETS_EXPAND_GENERATE_H
#define SETS_EXPAND_GENERATE_H

#include "expand/visit.h"

/* Takes a result as a whole name; or, with a failure, one that its source may not give. */
typedef int sets_result_fn(const char *name, const struct sets_call *failure, void *arg);

/* Run a query on the database `name`, or a program in the directory `name`. */
int sets_generate(const struct sets_expander *expander, const char *name,
		  const struct sets_step *step, sets_result_fn *each, void *arg);

/* A new string: the URL `address`, with the credentials of `from` if their origin is the same. */
char *sets_generate_share_user(const char *from, const char *address);

/* Takes a result as it was given; NULL when more may be slow to come. */
typedef int sets_row_fn(const char *text, void *arg);

/* The first column of each row. The database is `file`, or if that is NULL, at `path`. */
int sets_query(struct sets_call *call, const char *path, struct sets_file *file, const char *sql,
	       sets_row_fn *each, void *arg);

/* Each line that the command prints. It fails unless the command exits with status 0. */
int sets_program(struct sets_call *call, const char *dir, const char *command, sets_row_fn *each,
		 void *arg);

#endif
