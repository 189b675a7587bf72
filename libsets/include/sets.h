/*
 * Dynamic sets: say which files you want, and get them as they arrive. See sets(3) for this
 * interface and sets(7) for specifications. Build with `pkg-config --cflags --libs sets`.
 *
 * A set is lazy and immutable. Any thread may use one, except that nothing else may be using it
 * during sets_rewind(), sets_rewind_digest() and sets_close(). A member belongs to one thread at a
 * time, and is released before its set is closed. Neither survives fork().
 */
#ifndef SETS_H
#define SETS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/*
 * It goes up with each release that adds something, and nothing is ever changed or removed. Expect
 * traits that this header does not name. A flag or an order that the library does not know fails
 * the opening of a set with ENOTSUP, and such a counter is -1.
 */
#define SETS_API_VERSION 1

#ifdef __cplusplus
extern "C" {
#endif

struct sets_set;
struct sets_member;
struct sets_options;

/* Why a set could not be made, or objects read or written. Wherever one is taken, it may be NULL.
 */
struct sets_error {
	int code; /* an errno */
	char message[1020];
};

/* Options. A set copies them; NULL stands for the defaults. */

enum sets_flag {
	SETS_RECURSE = 1 << 0,	   /* a directory stands for the files below it */
	SETS_FOLLOW = 1 << 1,	   /* that walk follows symbolic links, rather than skip them */
	SETS_DEVICES = 1 << 2,	   /* and yields devices, FIFOs and sockets too */
	SETS_LITERAL = 1 << 3,	   /* a specification is one name, with no wildcards */
	SETS_PLAIN = 1 << 4,	   /* it is one path, and means just what it means to open(2) */
	SETS_STDIN = 1 << 5,	   /* the specification "-" is standard input */
	SETS_ALLOW_EXEC = 1 << 6,  /* exec:(…) may run its program */
	SETS_MUST_MATCH = 1 << 7,  /* a specification with no members yields a failed one */
	SETS_ONE_PASS = 1 << 8,	   /* faster and smaller: see below */
	SETS_DETAILS = 1 << 9,	   /* filters, ranks or sets_list() will ask for sets_info() */
	SETS_TYPES_ONLY = 1 << 10, /* sets_digest() need not find sizes and times in advance */
	SETS_TREE = 1 << 11 /* a walk yields directories too, and links that it does not follow */
};
/*
 * With SETS_ONE_PASS a set does not remember its members. Iterate it or digest it, once; it cannot
 * be rewound or combined, and its size and member test stay SETS_UNKNOWN.
 */

enum sets_order {
	SETS_ORDER_ANY,	   /* as they become ready, cached ones first */
	SETS_ORDER_SPECS,  /* the same, but each specification of a list before the next */
	SETS_ORDER_CLASSIC /* wildcards sorted as by the shell, trees as grep -r walks them */
};

/*
 * These are asked about a member before anything of it is fetched, on any thread, several at once.
 * They do not keep or release it.
 */
typedef bool sets_filter_fn(struct sets_member *member, void *arg);
typedef int64_t sets_rank_fn(struct sets_member *member, void *arg);
typedef void sets_notice_fn(const char *name, void *arg);

struct sets_options *sets_options_new(void); /* NULL if memory ran out */
void sets_options_free(struct sets_options *options);
/* Turn these flags on; the others stay as they are. */
void sets_options_flags(struct sets_options *options, unsigned flags);
void sets_options_order(struct sets_options *options, enum sets_order order);
/* Requests at once to one host or mount; 0, the default, adapts. */
void sets_options_concurrency(struct sets_options *options, unsigned requests);
/* The set's share of a link that it has to share; 0, the default, is 100 at a nice value of 0. */
void sets_options_tickets(struct sets_options *options, unsigned tickets);
/* What is not done this long after the set is opened fails with ETIMEDOUT; 0 for no limit. */
void sets_options_max_time(struct sets_options *options, int64_t nanoseconds);
/*
 * Leave out what the filter refuses. It is asked about directories too, before a walk enters them,
 * but never about a member that has already failed.
 */
void sets_options_filter(struct sets_options *options, sets_filter_fn *filter, void *arg);
/* A hint: of the members known so far, fetch and yield those of higher rank first. */
void sets_options_rank(struct sets_options *options, sets_rank_fn *rank, void *arg);

/*
 * Be told, on any thread, of each file or directory that is taken from the cache because its server
 * does not answer, as .EventualConsistency allows.
 */
void sets_options_on_stale(struct sets_options *options, sets_notice_fn *notice, void *arg);

/* Splitting a set among processes, which all open the same specifications. */

typedef int sets_checkpoint_fn(void *arg);

/*
 * Keep the members for which sets_shard_of() is index modulo count; a count of 0 keeps all. Every
 * shard walks every directory, and yields the failures that it meets in finding members.
 */
void sets_options_shard(struct sets_options *options, unsigned index, unsigned count);
/*
 * Draw the members from the queue of this name, or from none if it is NULL, in the Redis that
 * SETS_REDIS names. Opening the set joins the job, and fails with EEXIST if that has other
 * specifications or another purpose, which is any text or NULL.
 *
 * The set has SETS_ONE_PASS and SETS_ORDER_ANY. Releasing a member tells the queue its outcome, so
 * finish with it first. The iteration ends when all workers have released all members: a thread
 * that holds one while it asks for the next may wait for ever.
 */
void sets_options_queue(struct sets_options *options, const char *name, const char *purpose);
/* How long after this worker dies its members go to others: from 0.1 s to a day, or 0 for 10 s. */
void sets_options_lease(struct sets_options *options, int64_t nanoseconds);

/*
 * For output that could be lost with the machine. The queue hears of released members only after
 * this function, which runs on another thread, has next been called and has returned 0. An errno
 * ends the iteration with that failure, and gives those members back.
 */
void sets_options_checkpoint(struct sets_options *options, sets_checkpoint_fn *checkpoint,
			     void *arg);

/* Making sets. Each returns NULL on failure, and fills error. Nothing is listed or fetched yet. */

struct sets_set *sets_open(const char *spec, const struct sets_options *options,
			   struct sets_error *error);
/*
 * The operands of a command: each specification's members, so a file that two of them name comes
 * twice. A malformed one becomes a failed member. NULL is the current directory, whose entries are
 * named without "./".
 */
struct sets_set *sets_open_list(const char *const *specs, size_t count,
				const struct sets_options *options, struct sets_error *error);

/*
 * Members are equal when their names are, once made absolute. A failure in either set is a member
 * of the result, which takes its options from a. The caller still closes a and b, at any time.
 */
struct sets_set *sets_union(struct sets_set *a, struct sets_set *b, struct sets_error *error);
struct sets_set *sets_intersection(struct sets_set *a, struct sets_set *b,
				   struct sets_error *error);
struct sets_set *sets_difference(struct sets_set *a, struct sets_set *b, struct sets_error *error);
struct sets_set *sets_subset(struct sets_set *a, sets_filter_fn *predicate, void *arg,
			     struct sets_error *error);

/* Stop all work on the set and free it. Takes NULL. */
void sets_close(struct sets_set *set);

/* Using sets. */

/*
 * The next member, ready to read, which the caller releases; NULL when there are no more. What
 * could not be listed or opened is a member too: ask sets_errno().
 */
struct sets_member *sets_next(struct sets_set *set);
/* The same from a second position, and without fetching: for sets_name() and sets_info(). */
struct sets_member *sets_digest(struct sets_set *set);
/* Start again, over the same members. -1 for a set of SETS_ONE_PASS. */
int sets_rewind(struct sets_set *set);
int sets_rewind_digest(struct sets_set *set);

/* Takes a member that is released when it returns. Anything but 0 ends the loop that called it. */
typedef int sets_member_fn(struct sets_member *member, void *arg);

/*
 * Call a function on each member that sets_next() has yet to yield, on up to `threads` threads (0
 * for one a processor), the caller's included. Returns 0, or what the function returned to end it,
 * in which case the iteration is over.
 */
int sets_apply(struct sets_set *set, unsigned threads, sets_member_fn *function, void *arg);

enum sets_answer {
	SETS_NO,
	SETS_YES,
	SETS_UNKNOWN
};

/* How many members are known, failed ones included: SETS_YES if that is all, or SETS_UNKNOWN. */
enum sets_answer sets_size(struct sets_set *set, bool wait, size_t *size);
/* SETS_UNKNOWN if it is not found yet or, even after waiting, a listing that might hold it failed.
 */
enum sets_answer sets_contains(struct sets_set *set, const char *name, bool wait);

enum sets_counter {
	SETS_COUNT_FOUND,      /* members that the iteration or digest has found */
	SETS_COUNT_YIELDED,    /* and handed over */
	SETS_COUNT_BYTES,      /* read from them */
	SETS_COUNT_CACHE_HITS, /* members that came without a wait for a server or a disk */
	SETS_COUNT_WAITED,     /* nanoseconds for which callers waited, added up */
	SETS_COUNT_ELSEWHERE   /* members that a queue's other workers did, once the job is done */
};

int64_t sets_count(struct sets_set *set, enum sets_counter counter);

/* Members. What these return lasts until the member is released. */

void sets_release(struct sets_member *member); /* takes NULL */

/* In the form in which it was specified, without credentials. It opens the member again. */
const char *sets_name(const struct sets_member *member);
/* Its last component, with no escapes. */
const char *sets_base_name(struct sets_member *member);

/* The errno of the member's latest failure, or 0; and the cause in words, without the name. */
int sets_errno(const struct sets_member *member);
const char *sets_cause(const struct sets_member *member);

enum sets_trait {
	SETS_IS_NAMED = 1 << 0,	   /* specified or matched, not found by a walk or sets_list() */
	SETS_IS_LOCAL = 1 << 1,	   /* the kernel knows it by sets_name(): sets_fd() costs nothing */
	SETS_IS_STDIN = 1 << 2,	   /* its name is "-" */
	SETS_IS_LOOP = 1 << 3,	   /* a failed directory, which is its own ancestor */
	SETS_IS_UNPACKED = 1 << 4, /* decoded by sets_leaves(): it has only sets_read() */
	SETS_IS_STALE = 1 << 5	   /* from the cache, since its server did not answer */
};

unsigned sets_traits(const struct sets_member *member);
/* Which specification of a list it came from. */
size_t sets_spec_index(const struct sets_member *member);
/* How many members were yielded before it. With it, threads can put their results in order. */
uint64_t sets_position(const struct sets_member *member);
/* In sets_apply(), which thread has it, from 0. */
unsigned sets_worker(const struct sets_member *member);

/* How many directories below a named member it was found. */
unsigned sets_depth(const struct sets_member *member);
/* Which of `count` shards has it, from 0: the same on every machine and in every release. */
unsigned sets_shard_of(const struct sets_member *member, unsigned count);

/* What a queue is told when a member that was drawn from it is released. */
enum sets_outcome {
	SETS_OUTCOME_DEFAULT, /* failed if it has a sets_errno(), and otherwise done */
	SETS_OUTCOME_DONE,
	SETS_OUTCOME_FAILED,  /* it is not tried again, and the job ends with a failure */
	SETS_OUTCOME_RETURNED /* any worker may draw it again; four tries are all that it gets */
};

void sets_set_outcome(struct sets_member *member, enum sets_outcome outcome);

/* A pointer of the caller's, at first NULL. What is found in a directory inherits it. */
void *sets_context(const struct sets_member *member);
void sets_set_context(struct sets_member *member, void *context);

#define SETS_UNKNOWN_SIZE INT64_C(-1)
#define SETS_UNKNOWN_TIME INT64_MIN

/* Only the library makes one, so that later versions can add fields at the end. */
struct sets_info {
	uint32_t mode; /* as st_mode */
	uint32_t uid, gid;
	uint64_t nlink;
	int64_t size;		     /* or SETS_UNKNOWN_SIZE */
	int64_t mtime, atime, ctime; /* nanoseconds since the epoch, or SETS_UNKNOWN_TIME */
	int64_t blocks;		     /* of 512 bytes */
	uint64_t dev, ino, rdev;     /* 0 where there is none */
};

/* About the member or, with `follow`, what it links to. It fetches no content. NULL on failure. */
const struct sets_info *sets_info(struct sets_member *member, bool follow);
/* The S_IFMT bits of the same, which a listing has usually given already. 0 on failure. */
uint32_t sets_type(struct sets_member *member, bool follow);
/* A symbolic link's text, or NULL. */
const char *sets_link_target(struct sets_member *member);

/*
 * Read as the bytes arrive: at least one, 0 at the end, or -1 on failure. A member that is not open
 * yet, such as a digest, is opened. Once it is, several threads may call sets_pread() at once.
 */
ssize_t sets_read(struct sets_member *member, void *bytes, size_t length);
/* Fewer bytes than asked only at the end. It does not move sets_read()'s position. */
ssize_t sets_pread(struct sets_member *member, void *bytes, size_t length, int64_t offset);
/*
 * Wait for all of it, and return a descriptor, which the member owns; or -1. It is at the start,
 * whatever sets_read() has read, except for standard input, a pipe or a device.
 */
int sets_fd(struct sets_member *member);

/*
 * Call a function on each file inside a compressed file or an archive, known by its content, to any
 * depth; or on the member itself if it is neither. Call it before reading. Returns 0, what the
 * function returned to end it, or -1 if the member has failed.
 */
int sets_leaves(struct sets_member *member, sets_member_fn *function, void *arg);

/*
 * Call a function on each entry of a directory or an archive, without . and .., unfiltered and as
 * the store gives them. Returns as sets_leaves() does.
 */
int sets_list(struct sets_member *directory, sets_member_fn *function, void *arg);
/* Keep the entry that sets_list() has passed, for the caller to release. Returns it. */
struct sets_member *sets_keep(struct sets_member *entry);
/* A directory's entry of this literal name, which need not exist. The caller releases it. */
struct sets_member *sets_child(struct sets_member *directory, const char *name);

/*
 * Objects: a file as rows, columns or blocks of a matrix, FASTA records, or seconds of a stream. A
 * structure is written as the value of the .As cue; NULL takes that cue from the file's name.
 */

struct sets_objects;
struct sets_writer;

/* Only the library makes one. */
struct sets_object {
	int64_t index;	   /* in the whole traversal, from 0 */
	const void *bytes; /* of a matrix, row after row */
	size_t length;
	int64_t row, column, rows, columns; /* its place in a matrix */
};

/*
 * Every `workers`th object, from the `worker`th: 0 and 1 give all. It opens the file for itself, so
 * several threads may pass one member, and may release it. Close it before the member's set.
 */
struct sets_objects *sets_objects_open(const struct sets_member *member, const char *structure,
				       unsigned worker, unsigned workers, struct sets_error *error);
/* 1 with an object, which lasts until the next call; 0 at the end; or -1. */
int sets_objects_next(struct sets_objects *objects, const struct sets_object **object,
		      struct sets_error *error);
void sets_objects_close(struct sets_objects *objects); /* takes NULL */

/* Create or replace the file of this literal name. Nobody sees it until it is closed. */
struct sets_writer *sets_writer_open(const char *name, const char *structure,
				     const struct sets_options *options, struct sets_error *error);
/*
 * Put each object once, in any order and from any threads. It is copied, and sent while the caller
 * goes on. After a failure, which returns -1, the file is not written.
 */
int sets_writer_put(struct sets_writer *writer, int64_t index, const void *bytes, size_t length,
		    struct sets_error *error);
/* Free the writer. If `keep`, it returns 0 once the store has the whole file, and otherwise -1. */
int sets_writer_close(struct sets_writer *writer, bool keep, struct sets_error *error);

#ifdef __cplusplus
}
#endif

#endif
