/* Writes that could not be stored: their files, and who is told of them. */
#ifndef SETS_DAEMON_WRITE_KEPT_H
#define SETS_DAEMON_WRITE_KEPT_H

#include "daemon/write/copy.h"

/* patch.c */

/*
 * Commit at `to` the present version at `from` with a change's extents laid over it. Only those are
 * read from its content. If `appends`, its one extent goes at the end, wherever that now is.
 */
int sets_patch_apply(struct sets_call *call, const struct sets_change *change, bool appends,
		     const struct sets_place *from, const struct sets_place *to,
		     struct sets_stat *st);

/* record.c: a kept write's file. docs/writing.md gives the format. */

struct sets_record {
	struct sets_file file; /* the content, which can be read only within the extents */
	const char *name, *cause;
	struct sets_change change; /* `patch` says whether the extents are not all of it */
	bool appends;
};

/* Write a record to a new file. A secret one is encrypted. */
int sets_record_write(int fd, struct sets_call *call, const struct sets_record *record,
		      bool secret);
/* It takes fd, on failure too. Close its file to free it. */
struct sets_record *sets_record_open(int fd, struct sets_call *call);

/* kept.c */

#define SETS_KEPT_ID 24

/* Keep a taken copy's changes, which `failed` could not store. id is "" if there are none. */
int sets_kept_add(struct sets_copy *copy, struct sets_call *call, const struct sets_call *failed,
		  char id[SETS_KEPT_ID]);
int sets_kept_settle(struct sets_call *call, const char *id, enum sets_settlement how,
		     const char *to);

/* Takes a failure: the file's name, the cause, and the kept write's id or "". */
typedef int sets_failure_fn(const char *name, const char *cause, const char *id, void *arg);

/* Each kept write, oldest first; if `retry`, only those that fail to be stored now. */
int sets_kept_each(struct sets_call *call, bool retry, sets_failure_fn *each, void *arg);

/* failures.c: the recent failures of copies that are gone. */

/* run is the writer's SETS_RUN_VARIABLE, or "". */
void sets_failure_note(struct sets_identity identity, const char *name, const char *run,
		       const struct sets_call *failed, const char *id);
/* Fail as the copy with this identity did, if it did. */
int sets_failure_recall(struct sets_call *call, struct sets_identity identity);
/* Fail with a cause that names the file and the kept write. */
int sets_failure_explain(struct sets_call *call, int error, const char *name, const char *cause,
			 const char *id);
/* Those of one run; or, if that is NULL, those that left nothing kept and have not been `told`. */
int sets_failures_each(const char *run, bool tell, sets_failure_fn *each, void *arg);

#endif
