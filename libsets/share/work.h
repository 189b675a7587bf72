/* Sharing's tasks, which must all end before the daemon does. */
#ifndef SETS_SHARE_WORK_H
#define SETS_SHARE_WORK_H

#include "base/call.h"

/* As sets_task_start(), but it returns -1 if it cannot, or if the daemon is stopping. */
int sets_work_start(void (*run)(void *), void *arg);

bool sets_work_stopping(void);

/*
 * Wait until fd is ready, for call->timeout unless that is 0, and until call->deadline at most.
 * It ends at once when the daemon stops.
 */
int sets_work_poll(struct sets_call *call, int fd, short events);

/* A call for a task, which ends when the daemon stops. */
struct sets_call sets_work_call(void);

/* Tell the tasks to end, and wait a few seconds for them. */
void sets_work_stop(void);

#endif
