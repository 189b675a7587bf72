/*
 * A call: on whose behalf an operation runs, how long it may take, and why it failed.
 *
 * Every function that can fail or wait takes one. It returns -1 (or NULL) after sets_fail() has
 * recorded an errno and a cause. The cause does not name the file: whoever holds the name that the
 * user typed puts it in front. A call belongs to one thread; give another thread a copy.
 */
#ifndef SETS_BASE_CALL_H
#define SETS_BASE_CALL_H

#include "name/structure.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define SETS_MS INT64_C(1000000)
#define SETS_SECOND (1000 * SETS_MS)
#define SETS_CAUSE_MAX 512
#define SETS_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* The order in which waiting requests get a server's attention. */
enum sets_urgency {
	SETS_DEMAND, /* a reader is blocked on it */
	SETS_LISTING,
	SETS_PREFETCH,
	SETS_URGENCIES
};

#define SETS_GROUP_STORES_MAX 32
#define SETS_SITE_MAX 64 /* with its NUL */

/* Where the copies of a file written to a group go. What is zero is left to the group. */
struct sets_placement {
	uint8_t copies; /* .RepLevel */
	uint8_t sites;	/* .RepSites */
	uint8_t sync;	/* .SyncLevel, plus 1 */
	/* .KeepTogether: how many components of the path in the group come before it, plus 1. */
	uint16_t together;
	char site[SETS_SITE_MAX]; /* .Site */
};

struct sets_call {
	char *const *env;	 /* the asking process's environment; NULL for our own */
	const char *cwd;	 /* its directory, for relative paths in env; NULL for our own */
	const atomic_bool *stop; /* if set, the call ends with ECANCELED once this is true */
	const int *peer;	 /* if set, likewise once this socket hangs up */
	int64_t deadline;	 /* sets_now() after which it ends with ETIMEDOUT; 0 for never */
	int64_t fresh_after; /* what a server confirmed since this sets_wall() is not asked again */
	enum sets_urgency urgency;
	unsigned width;			 /* requests at once to one host; 0 to adapt */
	pid_t job;			 /* the process that it works for */
	unsigned tickets;		 /* its share of a link; see sets_call_tickets() */
	bool guest;			 /* it comes from the shim */
	bool eventual;			 /* .EventualConsistency */
	bool offline;			 /* no server is to be asked */
	int64_t max_time;		 /* .MaxTime, or 0 */
	struct sets_structure structure; /* .As */
	bool whole;			 /* .WholeFile */
	bool hotspot;			 /* .Hotspot */
	struct sets_placement placement;
	int64_t timeout;  /* how long a server may say nothing; fetch/ sets it for a remote store */
	bool restartable; /* the request loses nothing by being given up and sent again */
	bool multiplexed; /* set by a store whose requests share a connection */

	int error;
	bool transient; /* the same request may succeed if it is tried again */
	/* With EAGAIN, a server's plea to slow down: how long it asked for, or 0. */
	int64_t retry_after;
	char cause[SETS_CAUSE_MAX];
};

/* A call for this process, with no deadline, that trusts nothing cached before now. */
void sets_call_init(struct sets_call *call);

/*
 * A copy for work that outlives the call, with its own environment and no stop, peer or deadline;
 * or NULL. free() it.
 */
struct sets_call *sets_call_keep(const struct sets_call *call);

/* The asking process's variable, or NULL if it is unset or empty. */
const char *sets_call_getenv(const struct sets_call *call, const char *name);

/* Its tickets; 100 if it has none. */
unsigned sets_call_tickets(const struct sets_call *call);

/* Record a failure and return -1. The arguments may include call->cause itself. */
int sets_fail(struct sets_call *call, int error, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

/* The same, with strerror(error) as the cause. */
int sets_fail_errno(struct sets_call *call, int error);

/* The same, for a failure that may not happen again. */
int sets_fail_for_now(struct sets_call *call, int error, const char *cause);

/* The same, with the failure of another call. */
int sets_fail_as(struct sets_call *call, const struct sets_call *failed);

/* Fail if the call was stopped or is past its deadline. Long loops ask this. */
int sets_call_check(struct sets_call *call);

/*
 * Wait on cond, with lock held, for a signal or a tenth of a second, then sets_call_check().
 * Use it in a loop on the condition.
 */
int sets_call_wait(struct sets_call *call, pthread_cond_t *cond, pthread_mutex_t *lock);

int sets_call_sleep(struct sets_call *call, int64_t duration);

/* Nanoseconds, on the monotonic clock and since the epoch. */
int64_t sets_now(void);
int64_t sets_wall(void);

#endif
