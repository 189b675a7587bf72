/*
 * Settling in the background. Each changed name has a job, and a file that brings the job back
 * after a restart. That file has no credentials: a job borrows those of whoever last wrote to its
 * group, or after a restart the daemon's own until someone uses the group.
 */
#ifndef SETS_GROUP_JOBS_H
#define SETS_GROUP_JOBS_H

#include "group/group.h"

extern const struct sets_group_hooks sets_job_hooks;

/* Take up the jobs that earlier daemons left. */
void sets_jobs_start(void);
void sets_jobs_stop(void);

/* Whether there are jobs that may yet succeed by themselves. */
bool sets_jobs_busy(void);
void sets_jobs_status(struct sets_buf *text);

/* This caller uses the group: jobs that have no credentials, or are failing, may have its. */
void sets_jobs_offer(struct sets_store *group, struct sets_call *call);

typedef int sets_report_fn(const char *name, const char *text, void *arg);

/*
 * Try every job now, with the caller's credentials. `each` is told of those
 * that fail, and of each notice, which is then forgotten.
 */
int sets_jobs_finish(struct sets_call *call, sets_report_fn *each, void *arg);

#endif
