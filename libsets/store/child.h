/* Programs that a store runs for the asker, such as ssh. */
#ifndef SETS_STORE_CHILD_H
#define SETS_STORE_CHILD_H

#include "base/buf.h"
#include "base/call.h"

#include <sys/types.h>

struct sets_child {
	pid_t pid;
	int socket;	      /* its standard input and output; it does not block */
	int errors;	      /* its standard error, or -1 once that has ended */
	struct sets_buf said; /* the end of what came from there */
};

/*
 * Start `command`, split into words and followed by `more` up to a NULL, with the asker's
 * environment and directory. It has no terminal, so it cannot prompt.
 */
int sets_child_start(struct sets_child *child, struct sets_call *call, const char *command,
		     const char *const *more);

/* Take what is waiting on its standard error. */
void sets_child_listen(struct sets_child *child);

/*
 * Close its socket, give it `grace` to exit, and then kill it. Returns its wait status, and leaves
 * in `said` its last words as one printable line.
 */
int sets_child_end(struct sets_child *child, int64_t grace, char said[SETS_CAUSE_MAX]);

#endif
