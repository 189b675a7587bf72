/*
 * Working copies: what programs' descriptors refer to while a file is open (docs/writing.md).
 *
 * A copy is a memfd as long as the file. A whole copy holds every page, and programs use it
 * natively. In a sparse one, the `absent` pages are holes that stand for stored content; it has no
 * descriptor that can read, and the shim sends here every write that starts before its end. The
 * page in which the file ends is never absent, so appending is always native.
 *
 *   table.c   finds copies, and says who may use one
 *   open.c    makes them and gives out descriptors
 *   pages.c   reads and changes their content
 *   revision.c finds what has changed
 *   commit.c  stores that
 *   tend.c    looks after the copies that nobody is asking about
 *   stream.c  uploads a copy while it grows
 *   spill.c   moves pages that cannot be stored yet out of memory
 *   view.c    makes names show the copies
 *   patch.c   applies a change to another version than its own
 *   kept.c    holds the writes that could not be stored
 *   roster.c  lets the next daemon carry on with them
 */
#ifndef SETS_DAEMON_WRITE_COPY_H
#define SETS_DAEMON_WRITE_COPY_H

#include "daemon/guest/keeper.h"
#include "daemon/write/extents.h"
#include "store/remote.h"
#include "wire/write.h"

#define SETS_RUN_MAX 48
#define SETS_PAGE INT64_C(4096)
#define SETS_COPY_SMALL (INT64_C(4) << 20)     /* up to here, a file is loaded when it is opened */
#define SETS_COPY_AHEAD (INT64_C(48) << 20)    /* unstored bytes at which a writer must wait */
#define SETS_COPY_WHOLE_MAX (INT64_C(4) << 30) /* the most that is loaded for a map or a lock */

static inline int64_t sets_page_floor(int64_t offset)
{
	return offset & -SETS_PAGE;
}

static inline int64_t sets_least(int64_t a, int64_t b)
{
	return a < b ? a : b;
}

/* The hash of a page of the stored version, as far as that reaches into it. */
struct sets_sum {
	int64_t offset;
	uint64_t hash[2];
};

struct sets_copy_name {
	struct sets_place place;
	struct sets_copy *copy;
	struct sets_copy_name *next; /* a hard link */
};

struct sets_copy {
	int fd; /* not counted as a writer by the kernel */
	struct sets_identity identity;
	char key[40]; /* the identity as text */
	uint64_t serial;

	/* Under the table's lock. */
	unsigned references;
	unsigned handing; /* writers' descriptors that the daemon has yet to send and close */
	bool taken;
	bool tended; /* a task is on its way to store it */
	pthread_cond_t changed;

	/* Changed by the taker under the table's lock, so either is enough for reading. */
	struct sets_copy_name *names; /* never NULL: the last one stays when it is removed */
	bool named;		      /* the names lead here */
	bool writing;		      /* it has been opened for writing since it was finished */
	bool exists;		      /* the store has a version: `stored` */
	struct sets_stat stored;
	uint32_t mode;
	uint64_t ino;		/* as shown */
	char run[SETS_RUN_MAX]; /* the SETS_RUN_VARIABLE of its last writer */
	int error;		/* of the last attempt to store it, or 0 */
	char cause[SETS_CAUSE_MAX];

	/* The rest is the taker's. */
	int out;		/* to write to: fd, or in an adopted copy a passing descriptor */
	struct sets_call *call; /* the last writer's */
	int64_t patience;	/* its .MaxTime, or 0 */
	bool sparse;		/* as the shim has been told */
	bool unguarded;		/* it has a writer that the shim does not see, so it stays whole */
	bool appended;		/* it has been opened for appending */
	bool rewritten;		/* it has been opened or resized in another way */
	bool temporary;		/* from O_TMPFILE, and not yet linked */
	bool stranded;		/* it has lost its names, but the file has others */
	bool adrift;		/* it lost them to a conflict, and goes on appending to the file */
	bool dated;		/* its time has been set on purpose */
	bool spoilt;		/* a write to an absent page was lost, and nobody has been told */
	bool durable;		/* the stored version is known to survive a power cut */
	bool streamed;		/* a stream has been tried */
	int64_t sending;      /* the size of a commit whose outcome is not known, or SETS_NO_SIZE */
	int64_t mtime;	      /* the memfd's, when it was last as stored */
	bool stuck;	      /* it could be neither stored nor kept */
	int64_t committed_at; /* sets_now() */
	struct sets_file *base; /* the stored version, if it has been needed */
	struct sets_sum *sums;	/* sorted. A page that is present, with no sum, has changed */
	size_t sum_count;
	int slot; /* in the roster, or -1 */
	struct sets_stream *stream;

	/* The taker changes these, and the absent pages, under `layout`, which a stream reads
	 * under. */
	pthread_rwlock_t layout;
	struct sets_extents absent;
	struct sets_extents spilt; /* the absent pages that are in the spill, and not in the base */
	struct sets_spill *spill;
};

static inline struct sets_place *sets_copy_place(const struct sets_copy *copy)
{
	return &copy->names->place;
}

/* Whether what is written to it has anywhere to go. */
static inline bool sets_copy_is_bound(const struct sets_copy *copy)
{
	return copy->named || copy->stranded || copy->adrift;
}

/* table.c. To use a copy, take it: that waits for its last taker, and holds a reference. */

void sets_copies_lock(void);
void sets_copies_unlock(void);
/* With the lock held: wait for a tenth of a second at most. */
int sets_copy_wait(struct sets_copy *copy, struct sets_call *call);

/* A taken copy over a memfd, which it owns on failure too. Its name does not yet lead to it. */
struct sets_copy *sets_copy_new(struct sets_call *call, int fd, const struct sets_place *place);
int sets_copy_take(struct sets_copy *copy, struct sets_call *call);
bool sets_copy_try(struct sets_copy *copy);  /* take it if that needs no wait */
void sets_copy_give(struct sets_copy *copy); /* takes NULL */
void sets_copy_release(struct sets_copy *copy);

/* These need the lock, and return a copy with no reference, or NULL. */
struct sets_copy *sets_copy_named(const char *key);
struct sets_copy *sets_copy_identified(struct sets_identity identity);
struct sets_copy *sets_copy_next(size_t *cursor);

/* These take the copy, or leave NULL if there is none. */
int sets_copy_take_named(struct sets_call *call, const char *key, struct sets_copy **copy);
int sets_copy_take_identified(struct sets_call *call, struct sets_identity identity,
			      struct sets_copy **copy);

/* The same, for a place that is claimed and may be another hard link to a copy's file. */
int sets_copy_take_linked(struct sets_call *call, const struct sets_place *place,
			  const struct sets_stat *st, struct sets_copy **copy);
/* The same, with the lock and no reference. */
struct sets_copy *sets_copy_linked(const struct sets_place *place, const struct sets_stat *st);

/* Each copy that `wanted` picks under the lock, with a reference, oldest first; free the array. */
struct sets_copy **sets_copies_pick(struct sets_call *call,
				    bool (*wanted)(const struct sets_copy *copy, const void *arg),
				    const void *arg, size_t *count);

/* Make a name lead to a copy; and stop one, or all if key is NULL, from doing so. */
int sets_copy_add_name(struct sets_copy *copy, struct sets_call *call,
		       const struct sets_place *place);
void sets_copy_remove_name(struct sets_copy *copy, const char *key);

void sets_copy_set_writing(struct sets_copy *copy, bool writing);
bool sets_copies_writing(void);

/* Forget a taken copy if no program has it open and nothing in it is unstored. */
void sets_copy_reap(struct sets_copy *copy);
void sets_copy_forget(struct sets_copy *copy); /* whatever its state */

/* Keeps others from opening, making or removing anything at or below two keys. */
struct sets_claim {
	const char *keys[2]; /* the second may be NULL */
	struct sets_claim *next;
};

int sets_claim(struct sets_claim *claim, struct sets_call *call);
void sets_unclaim(struct sets_claim *claim);
bool sets_key_within(const char *key, const char *top);

/*
 * A file gets an inode number when it is opened, and only later one from its store. Programs
 * compare them, so the first goes on being shown. These need the lock.
 */
uint64_t sets_inode_invent(void);
void sets_inode_moved(uint64_t shown, uint64_t from, uint64_t to);
uint64_t sets_inode_shown(uint64_t stored);

/* open.c */

/* Put a new descriptor of a copy in the reply. One that can read makes the copy whole. */
int sets_copy_hand(struct sets_copy *copy, struct sets_request *request, int flags);
int sets_copy_open(struct sets_request *request, const struct sets_opening *opening);

/* pages.c. All but the first three need the copy taken. */

bool sets_copy_has_readers(const struct sets_copy *copy);
/* As it is now; this needs the lock, or the copy taken. */
void sets_copy_stat(const struct sets_copy *copy, struct sets_stat *st);
int64_t sets_copy_size(const struct sets_copy *copy);
bool sets_copy_has_writers(struct sets_copy *copy);
int64_t sets_copy_memory(const struct sets_copy *copy);
void sets_copy_set_mtime(const struct sets_copy *copy, int64_t mtime);
/* Tell the shim the copy's state, through its mode. */
void sets_copy_publish(const struct sets_copy *copy);

int sets_copy_need_base(struct sets_copy *copy, struct sets_call *call);
/* Exactly these bytes. It may also be called under `layout`, if the base is not needed. */
int sets_copy_read(struct sets_copy *copy, struct sets_call *call, void *bytes, size_t length,
		   int64_t offset);
int sets_copy_write(struct sets_copy *copy, struct sets_call *call, const void *bytes,
		    size_t length, int64_t offset);
int sets_copy_resize(struct sets_copy *copy, struct sets_call *call, int64_t size);
/* Make an empty copy stand for the stored version; its end is filled before anyone writes. */
int sets_copy_load(struct sets_copy *copy, struct sets_call *call);
int sets_copy_fill_end(struct sets_copy *copy, struct sets_call *call);
int sets_copy_make_whole(struct sets_copy *copy, struct sets_call *call);
/* Make it sparse if it is big and nobody needs it whole. Returns whether it is sparse. */
bool sets_copy_make_sparse(struct sets_copy *copy);
/* Free the pages from `from` up to `to`, which are now in the base or in the spill. */
int sets_copy_evict(struct sets_copy *copy, struct sets_call *call, int64_t from, int64_t to,
		    bool spilt);
/* Set `spoilt` if something that the shim did not see has written to an absent page. */
void sets_copy_check_holes(struct sets_copy *copy);

/* revision.c */

/* A copy's content at one moment, which stays as it is while programs go on writing. */
struct sets_revision {
	struct sets_file file;
	struct sets_copy *copy;
	struct sets_extents changed;
	int snapshot;	     /* or -1, where the copy itself holds still */
	bool snapshot_whole; /* else it has only the changed pages */
	struct sets_sum *sums;
	size_t sum_count;
};

/* `last` says that no writer is left. Close the revision's file even after a failure. */
int sets_revision_make(struct sets_revision *revision, struct sets_call *call,
		       struct sets_copy *copy, bool last);
/* Whether all of it has changed; and whether reading it takes the stored version. */
bool sets_revision_replaces(const struct sets_revision *revision);
bool sets_revision_needs_base(const struct sets_revision *revision);
/* Whether it only adds to the end, and was meant to. */
bool sets_revision_appends(const struct sets_revision *revision);
/* The change that stores it, if the store's version is still the copy's. */
struct sets_change sets_revision_change(struct sets_revision *revision);
/* Note that the present pages from `from` up to `to` are as stored. */
int sets_copy_sum(struct sets_copy *copy, struct sets_call *call, int64_t from, int64_t to);

/* commit.c */

enum sets_commit {
	SETS_COMMIT_PLAIN,
	SETS_COMMIT_DURABLE,
	SETS_COMMIT_LAST, /* no writer is left */
};

int sets_copy_commit(struct sets_copy *copy, struct sets_call *call, enum sets_commit how);
/* If no writer is left: commit, or else keep the write and note the failure. */
int sets_copy_finish(struct sets_copy *copy, struct sets_call *call);
/* Free memory, by a commit or a spill. */
int sets_copy_relieve(struct sets_copy *copy, struct sets_call *call);
int sets_copy_set_attributes(struct sets_copy *copy, struct sets_call *call,
			     const struct sets_attributes *attributes);
/*
 * Around an operation that changes a file's version but not its content: whether the copy is of the
 * present version; and, if it was, take the new one as its own.
 */
bool sets_copy_is_current(struct sets_copy *copy, struct sets_call *call);
void sets_copy_restat(struct sets_copy *copy, struct sets_call *call);
/* The call on which the copy is stored: the last writer's, which no hang-up cancels. */
struct sets_call sets_copy_call(const struct sets_copy *copy);

/* tend.c */

int sets_tending_start(struct sets_call *call);
void sets_tending_stop(void);
void sets_tending_wake(void); /* there is a copy to look after */
/* With the lock held: have a task finish, commit or relieve a copy, as it needs. */
void sets_copy_tend(struct sets_copy *copy);

/* stream.c */

/* Upload what a sparse copy now holds, if it has nothing of its base and has only ever grown. */
void sets_stream_advance(struct sets_copy *copy);
void sets_stream_cancel(struct sets_copy *copy);
/* End the upload, if there is one, at this size and wait for it. Returns whether it gave `st`. */
bool sets_stream_finish(struct sets_copy *copy, int64_t size, struct sets_stat *st);

/* spill.c */

int sets_copy_spill(struct sets_copy *copy, struct sets_call *call);
int sets_spill_read(struct sets_spill *spill, struct sets_call *call, void *bytes, size_t length,
		    int64_t offset);
void sets_spill_free(struct sets_spill *spill); /* takes NULL */

/* view.c */

struct sets_store *sets_write_wrap(struct sets_call *call, struct sets_store *space);
/* linkat(2) of a copy that is not taken. */
int sets_copy_link(struct sets_copy *copy, struct sets_call *call, const char *to);

/* roster.c */

/* Open the roster, and adopt the copies that the last daemon left in it. */
int sets_roster_start(struct sets_call *call);
void sets_roster_stop(void);
/* Take on an earlier daemon's copy that is only being read, as a file with no name. */
int sets_roster_adopt_reader(struct sets_request *request, int fd);
/* Record a taken copy's present state, or that it needs no record. */
void sets_roster_update(struct sets_copy *copy);

#endif
