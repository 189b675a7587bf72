/* Watchdogs (docs/watch.md): what the exported functions call while a watch exists. */
#ifndef SETS_SHIM_WATCH_H
#define SETS_SHIM_WATCH_H

#include "shim/shim.h"

#include "wire/frame.h"
#include "wire/watch.h"

#include <alloca.h>
#include <signal.h>

#define WATCHED_KIND (1U << SETS_KIND_WATCHED)
#define WATCH_WALKS (SETS_WATCH_STAT | SETS_WATCH_READDIR)
#define WATCH_OPENS (SETS_WATCH_OPEN | SETS_WATCH_WRITE)

/* NULL until a call on a path has found it. */
extern struct sets_watch_registry *_Atomic sets_watches;
unsigned sets_watch_start(void);

/* Whether any watch wants one of these operations. */
static inline bool sets_watching(unsigned ops)
{
	const struct sets_watch_registry *registry = sets_watches;

	return (registry ? registry->ops : sets_watch_start()) & ops;
}

/* No name is ours in this process: it has the shim only so as to obey watches. */
extern bool sets_only_watches;

/* Paths */

/* `at`, which may be AT_FDCWD, no longer means the directory that it did. */
void sets_watch_forget(int at);

/* A path as watches know it. */
struct sets_spot {
	bool moved; /* it was given relative to a stand-in, which the kernel cannot search */
	char path[PATH_MAX];
};

/* Whether a watch may cover the path, with ROUTE_NOFOLLOW and ROUTE_EMPTY. Keeps errno. */
bool sets_watch_locate(struct sets_spot *spot, int at, const char *path, unsigned how);

/* Calls on paths */

#define DEED_WATCHES 8

/* One call, from asking the watches to telling them its outcome. */
struct sets_deed {
	struct sets_spot spot;
	int sockets[DEED_WATCHES], count; /* of the watches that want the outcome */
	int64_t patience;
	bool settled; /* by a watch, so that it must not be made; result and errno are set */
	int result;
	bool moves;
};

/* `call` names a SETS_WATCH_CHANGE; `to` is NULL but for a rename or a link. */
struct sets_intent {
	unsigned op;
	const char *call;
	int at;
	const char *path;
	unsigned how;
	int to_at;
	const char *to;
	off_t length;
};

struct sets_deed *sets_deed_begin(struct sets_deed *deed, const struct sets_intent *intent);
int sets_deed_end(struct sets_deed *deed, int result);

/* The value of `real`, an int, unless a watch settles it. The rest is a struct sets_intent. */
#define WATCHED(real, ...)                                                                         \
	({                                                                                         \
		struct sets_deed *deed =                                                           \
			sets_watching(SETS_WATCH_ALL)                                              \
				? sets_deed_begin(alloca(sizeof(*deed)),                           \
						  &(struct sets_intent){__VA_ARGS__})              \
				: NULL;                                                            \
		int outcome = deed && deed->settled ? deed->result : (real);                       \
		deed ? sets_deed_end(deed, outcome) : outcome;                                     \
	})

#define CHANGED(name, at_, path_, how_, real)                                                      \
	WATCHED(real, .op = SETS_WATCH_CHANGE, .call = (name), .at = (at_), .path = (path_),       \
		.how = (how_))

/* open(2) under the watches, and without them. */
int sets_watch_open(int at, const char *path, int flags, mode_t mode);
int sets_open_unwatched(int at, const char *path, int flags, mode_t mode);

/* Whether opening this must go through sets_watch_open(). */
bool sets_watch_may_cover(int at, const char *path);
#define MAY_BE_WATCHED(at, path) (sets_watching(WATCH_OPENS) && sets_watch_may_cover(at, path))

/* Whether a watch settles a stat; if so, *result and errno are set. */
bool sets_watch_stat(int at, const char *path, int flags, struct stat *st, int *result);
#define STAT_IS_SETTLED(at, path, flags, st, result)                                               \
	(sets_watching(WATCH_WALKS) && sets_watch_stat(at, path, flags, st, result))

/* After a call has failed: whether it is only that the file is a handler's own. Keeps errno. */
bool sets_watch_supplies(int at, const char *path);

/* Stand-ins */

/* The file's path, in PATH_MAX bytes. */
int sets_watch_path_of(const struct stat *raw, char *path);
int sets_watch_fstat(const struct sets_held *held, struct stat *st);
int sets_watch_resize(const struct sets_held *held, off_t size);
int sets_watch_fcntl(const struct sets_held *held, int command, void *argument);
ssize_t sets_watch_list(const struct sets_held *held, void *records, size_t size);
bool sets_watch_is_directory(const struct sets_held *held);

/* The real file's descriptor, to close after use. */
int sets_watch_borrow(const struct sets_held *held);

/* The value of `real`, with the variable `fd` standing for the real file meanwhile. */
#define BORROWED(held, fd, real)                                                                   \
	({                                                                                         \
		__typeof__(real) lent = -1;                                                        \
		if (((fd) = sets_watch_borrow(held)) >= 0) {                                       \
			lent = real;                                                               \
			sets_wire_close(fd);                                                       \
		}                                                                                  \
		lent;                                                                              \
	})

/* Requests */

/* Zero what is not used. */
struct sets_question {
	uint32_t message; /* SETS_OP_WATCH_ASK if 0 */
	unsigned op;
	int64_t handle, flags, offset, length;
	const char *path, *other;
	void *bytes; /* `length` of them, to write or to read into */

	enum sets_verdict verdict;
	int64_t number;
	int fd;	    /* or -1 */
	int sequel; /* the socket on which the outcome is wanted, or -1 */
	struct stat st;
};

/*
 * Put a question to the watch with this token. Returns -1 with EINTR; with ESRCH if the watch is
 * gone; or with EIO.
 */
int sets_watch_ask(int64_t token, int64_t patience, struct sets_question *question);

/* Tell the outcome, with an open's descriptor or -1, and hang up. Returns a stand-in, or -1. */
int sets_watch_tell(int socket, int64_t patience, int error, int fd, bool *failed);

/* Let through only the signals that may end a wait for a file; *before is the mask to restore. */
void sets_watch_mask(sigset_t *before, sigset_t *during);

#endif
