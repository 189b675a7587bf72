/*
 * The inside of <sets.h>.
 *
 * Everything in flight is a member: a file to yield, or a job that finds more (job.c). A cursor
 * (cursor.c) decides which thread runs each, and in what order files are handed over. A set of one
 * pass has one cursor, on its specifications. Any other records that cursor's members in a roster,
 * which feeds its iteration, its digest and the sets made from it.
 */
#ifndef SETS_SET_SET_H
#define SETS_SET_SET_H

#include "base/map.h"
#include "expand/visit.h"

#include <sets.h>

struct sets_options {
	unsigned flags;
	enum sets_order order;
	unsigned concurrency, tickets;
	int64_t max_time;
	sets_filter_fn *filter;
	void *filter_arg;
	sets_rank_fn *rank;
	void *rank_arg;
	sets_notice_fn *on_stale;
	void *stale_arg;
	unsigned shard, shards;
	bool queued;
	char queue[201]; /* empty if it was too long */
	uint64_t purpose;
	int64_t lease;
	sets_checkpoint_fn *checkpoint;
	void *checkpoint_arg;
};

/* The ways to a file, cheapest first. Each passes what it cannot reach to the next. */
enum sets_route {
	SETS_ROUTE_DIRECT, /* system calls */
	SETS_ROUTE_LIGHT,  /* a space in this process */
	SETS_ROUTE_DAEMON,
	SETS_ROUTES
};

/* Which of a roster's members a feed passes on, besides the failed ones. */
enum sets_keep {
	SETS_KEEP_ALL,
	SETS_KEEP_NONE,
	SETS_KEEP_SHARED,   /* those that `other` has */
	SETS_KEEP_UNSHARED, /* those that it has not */
	SETS_KEEP_CHOSEN    /* by the predicate */
};

/* Where members come from: a specification, or a feed from a roster. */
struct sets_source {
	char *text;
	size_t index;
	struct sets_spec spec;
	atomic_size_t searches; /* visits that have yet to end */
	atomic_uint too_deep;	/* directories passed by since a walk met the depth limit */
	atomic_bool answered;	/* it has had a match or a failure */
	atomic_bool repeats;	/* so names are remembered in `seen`, under the cursor's lock */
	struct sets_map seen;

	struct sets_set *from, *other;
	enum sets_keep keep;
	sets_filter_fn *predicate;
	void *arg;
	size_t next; /* in the roster */
};

struct sets_roster {
	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct sets_buf members; /* pointers */
	struct sets_map keys;	 /* of the first `keyed` members */
	size_t count, keyed;
	bool pulling, complete, troubled;
};

/* A position in a set. */
struct sets_pass {
	struct sets_cursor *cursor;
	struct sets_source feed;
};

#define SETS_COUNTERS (SETS_COUNT_ELSEWHERE + 1)

/* Of a drawn member that has not been yielded. */
#define SETS_OUTCOME_UNTOUCHED ((enum sets_outcome)(SETS_OUTCOME_RETURNED + 1))

struct sets_set {
	struct sets_store direct; /* first, so that its operations can find the set */
	struct sets_options options;
	struct sets_call call; /* what its calls are copies of */
	atomic_uint references;

	struct sets_source *sources; /* and one more, for what a queue gives */
	size_t source_count;
	struct sets_cursor *cursor; /* on the sources */
	struct sets_roster roster;
	struct sets_pass iteration, digest;
	struct sets_draw *draw; /* or NULL, without a queue */

	pthread_mutex_t lock; /* of the next two, and of members' failures */
	struct sets_store *stores[SETS_ROUTES];
	char *cwd;

	atomic_bool halt;	  /* an apply has ended, so reads give up */
	atomic_bool slow;	  /* a network or FUSE mount was seen */
	_Atomic uint64_t device;  /* the last that was found not to be one */
	atomic_uint shared_dirs;  /* open for their entries' sake */
	pthread_mutex_t one_disk; /* held while a big file is read from a disk that seeks */
	_Atomic int64_t counters[SETS_COUNTERS];
};

enum sets_job {
	SETS_JOB_NONE,	/* a member to yield */
	SETS_JOB_VISIT, /* a piece of an expansion */
	SETS_JOB_PROBE, /* a match whose type must be known before it is taken in */
	SETS_JOB_WALK,	/* a directory that stands for its files */
	SETS_JOB_FEED
};

struct sets_member {
	struct sets_set *set;
	struct sets_source *source;
	atomic_uint references;

	/* For the cursor. `right` also links a batch. */
	struct sets_member *left, *right;
	struct sets_slot *slot;
	struct sets_lane *lane; /* whose window it is in */
	uint64_t turn;
	int64_t rank;
	uint64_t position; /* at first its classic order, then its place in a queue */
	uint32_t weight;   /* bytes that it takes up in the window */

	enum sets_job job;
	struct sets_visit *visit;
	unsigned depth;

	enum sets_route route;
	struct sets_folder *parent; /* a local directory in which it is text + base */
	uint32_t base;
	uint32_t type;		   /* or 0 if it is not known yet */
	struct sets_info *info[2]; /* of itself, and of what it links to */
	struct sets_content *content;
	bool cached, cold;
	bool noticed; /* the caller has been told that it is stale */

	struct sets_claim *claim; /* if it was drawn from a queue */
	enum sets_outcome outcome;

	unsigned traits, worker;
	size_t index;
	void *context;
	int error;
	char *cause, *shown, *base_name, *target;
	char text[]; /* its name with credentials and without backslashes; "" for "." */
};

/* Members in a row. A zeroed struct is empty. */
struct sets_batch {
	struct sets_member *first, *last;
};

void sets_batch_add(struct sets_batch *batch, struct sets_member *member);
struct sets_member *sets_batch_take(struct sets_batch *batch);

/* member.c. What makes a member returns NULL when memory runs out. */

enum sets_route sets_route_of(const struct sets_set *set, const char *text);
struct sets_member *sets_member_new(struct sets_set *set, enum sets_route route, const char *text);
/* A new member named by a directory and a literal path, which inherits what there is to inherit. */
struct sets_member *sets_member_below(struct sets_member *directory, const char *path);
struct sets_member *sets_member_copy(struct sets_set *set, const struct sets_member *member);
/* Take what a listing or a stat, which did not follow a link, said of it. */
void sets_member_learn(struct sets_member *member, const struct sets_stat *st);
/* It, or its listing, has come from the cache for want of an answer. */
void sets_member_stale(struct sets_member *member);
/* Record a failure and return -1. */
int sets_member_fail(struct sets_member *member, const struct sets_call *call);
int sets_member_fail_errno(struct sets_member *member, int error);
/* Record a system call's failure and return -1; or 0 if another route may yet find the name. */
int sets_member_miss(struct sets_member *member, int error);
/* As sets_info(), for the given call. */
const struct sets_info *sets_member_stat(struct sets_member *member, struct sets_call *call,
					 bool follow);
/* Make what is known of a member that has just been opened describe that version. */
void sets_member_refresh(struct sets_member *member);
/* As sets_list(). `walking` checks for loops. */
int sets_member_list(struct sets_member *directory, struct sets_call *call, bool walking,
		     sets_member_fn *each, void *arg);

typedef int sets_ask_fn(struct sets_store *store, struct sets_call *call, const char *address,
			void *arg);
/* Do something with the member by the first route, past the direct one, that reaches it. */
int sets_member_ask(struct sets_member *member, struct sets_call *call, sets_ask_fn *ask,
		    void *arg);

/* set.c */

/* Fill error, unless it is NULL, and return -1. The name and the cause may be NULL. */
int sets_error_set(struct sets_error *error, int code, const char *name, const char *cause);
/* A route's store, and the directory that relative names need there. NULL on failure. */
struct sets_store *sets_set_store(struct sets_set *set, struct sets_call *call,
				  enum sets_route route, const char **cwd);
/* A new string that is the same for equal members, or NULL. */
char *sets_set_key(struct sets_set *set, const char *text);
/* End the iteration, and whatever its members are waiting for. */
void sets_set_halt(struct sets_set *set);
/* As sets_next(). `more` is whether others may follow. */
struct sets_member *sets_set_next(struct sets_set *set, bool *more);

/* roster.c. A call, if there is one, can end a wait; SETS_UNKNOWN is then its failure. */

/* The member at an index, which stays the roster's; or SETS_NO past the last. */
enum sets_answer sets_roster_get(struct sets_set *set, struct sets_call *call, bool wait,
				 size_t index, const struct sets_member **member);
/* Whether a key is among the members, whatever may have failed. */
enum sets_answer sets_roster_has(struct sets_set *set, struct sets_call *call, bool wait,
				 const char *key);
void sets_roster_free(struct sets_roster *roster);

/* job.c */

/* A source's first members and jobs, with no look at a store. Fails only for lack of memory. */
int sets_job_start(struct sets_set *set, struct sets_source *source,
		   const struct sets_call *refusal, struct sets_batch *batch);
/* Run a job, which it takes. It may pass on some results early, with sets_cursor_add(). */
void sets_job_run(struct sets_cursor *cursor, struct sets_member *job, struct sets_call *call,
		  struct sets_batch *results);

/* content.c */

enum sets_opening {
	SETS_OPEN_NOW,	     /* for a reader that is waiting */
	SETS_OPEN_IN_PART,   /* for one that wants only some of it */
	SETS_OPEN_IF_CACHED, /* or else leave it closed, and set `cold` */
	SETS_OPEN_AHEAD	     /* fetch its start, but leave alone what may block for ever */
};

int sets_member_open(struct sets_member *member, struct sets_call *call, enum sets_opening how);
/* The open member's descriptor if it is local, or -1; and its file if it is not, or NULL. */
int sets_content_fd(const struct sets_member *member);
const struct sets_file *sets_content_file(const struct sets_member *member);
void sets_content_close(struct sets_content *content);

/* direct.c: the only place where local members are opened or listed. Failures set errno. */

void sets_direct_init(struct sets_set *set);
/* Whether a system call's error leaves room for a name of ours: an archive, a cue or a link. */
bool sets_direct_gives_way(const struct sets_set *set, int error);
int sets_direct_open(const struct sets_member *member, int flags);
int sets_direct_stat(const struct sets_member *member, bool follow, struct stat *st);
ssize_t sets_direct_readlink(const struct sets_member *member, char *text, size_t size);
/* As sets_member_list(), into *result. A failure may come after some entries. */
int sets_direct_list(struct sets_member *directory, bool walking, sets_member_fn *each, void *arg,
		     int *result);
/* Look at what kind of mount an open file is on. */
void sets_direct_notice(struct sets_set *set, int fd, const struct stat *st);
/* Whether reads of a member and of others in turn would make a disk seek. */
bool sets_direct_seeks(struct sets_member *member);
/* Let go of the member's directory, so that it is found by its whole name. */
void sets_direct_detach(struct sets_member *member);

#endif
