/* Deciding whether a path is ours, and asking the daemon about one that is. */
#ifndef SETS_SHIM_ROUTE_H
#define SETS_SHIM_ROUTE_H

#include "shim/watch.h"

#include "name/name.h"

#include <alloca.h>

/* A TARGET of wire/guest.h. */
struct sets_target {
	dev_t dev; /* of our descriptor that the path starts at, or 0 */
	ino_t ino;
	const char *path;
	/* How to get at that descriptor: the first via_length bytes of `via`, relative to `at`. */
	int at;
	const char *via;
	size_t via_length;
	const char *spelt; /* as the program gave it; NULL for a descriptor */
};

struct sets_route {
	struct sets_target target;
	char text[PATH_MAX];
};

/* What a call does with its path. These have the values of the AT_ flags where there is one. */
enum {
	ROUTE_CREATE = 1,		      /* it would create the last component */
	ROUTE_ALTER = 2,		      /* it acts on the file that /proc/self/fd/N names */
	ROUTE_NOFOLLOW = AT_SYMLINK_NOFOLLOW, /* it does not follow a last link */
	ROUTE_EMPTY = AT_EMPTY_PATH,	      /* an empty path means the descriptor */
};

#define ROUTE_AT(flags) ((flags) & (AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH))

/*
 * Whether a path may be ours: before the kernel is asked, and after it has failed with errno. Both
 * use little stack, and leave errno alone.
 */
bool sets_suspect_before(int at, const char *path, unsigned how);
bool sets_suspect_after(int at, const char *path, unsigned how);
/* The first of those, with a guess added that only sets_resolve() can confirm. */
bool sets_suspect_early(int at, const char *path, unsigned how);

/* A suspect path's target, within route; or NULL if it is not ours after all. Keeps errno. */
struct sets_target *sets_resolve(struct sets_route *route, int at, const char *path, unsigned how);

/* The same for any path, where the call cannot be tried first. */
struct sets_target *sets_examine(struct sets_route *route, int at, const char *path, unsigned how);
/* The target of a path that is not ours, or NULL if it has no absolute form. */
struct sets_target *sets_plain_target(struct sets_route *route, int at, const char *path);
bool sets_is_ours(int at, const char *path, unsigned how);

#define TARGET_IF(suspect, at, path, how)                                                          \
	(suspect(at, path, how) ? sets_resolve(alloca(sizeof(struct sets_route)), at, path, how)   \
				: NULL)

#define FAILED(result)                                                                             \
	_Generic((result), int : (long)(result) < 0, long : (long)(result) < 0, default : !(result))

/*
 * The value of `real`, the call of libc's function; or, where the path is ours, that of `ours`,
 * which may use `target`.
 */
#define ROUTED(at, path, how, real, ours)                                                          \
	({                                                                                         \
		int errno_before = errno;                                                          \
		__typeof__(real) routed = 0;                                                       \
		struct sets_target *target = TARGET_IF(sets_suspect_early, at, path, how);         \
		if (!target) {                                                                     \
			routed = real;                                                             \
			if (FAILED(routed))                                                        \
				target = TARGET_IF(sets_suspect_after, at, path, how);             \
		}                                                                                  \
		if (target) {                                                                      \
			errno = errno_before;                                                      \
			routed = ours;                                                             \
		}                                                                                  \
		routed;                                                                            \
	})

#define ALL_KINDS (~0U)

/* The same for a call on a descriptor, which the kernel must not be left to serve. */
#define HELD(fd, real, ours)                                                                       \
	({                                                                                         \
		struct sets_held held;                                                             \
		struct sets_target own, *target = &own;                                            \
		!sets_holds(fd, ALL_KINDS, &held) ? (real)                                         \
		: held.kind == SETS_KIND_WATCHED  ? BORROWED(&held, fd, real)                      \
						  : (*target = sets_target_of(&held), ours);        \
	})

struct sets_target sets_target_of(const struct sets_held *held);

/* Whether `at`, which may be AT_FDCWD, is ours. It is as sets_identify(), but often free. */
bool sets_identify_base(int at, struct sets_held *held);

/* The process has changed its directory. */
void sets_forget_cwd(void);

/* /proc/self/fd/N. */
#define FD_PATH_MAX 32
char *sets_fd_path(int fd, char path[FD_PATH_MAX]);

static inline uint32_t sets_short_hash(struct sets_span text)
{
	uint32_t hash = 2166136261;

	for (size_t i = 0; i < text.length; i++)
		hash = (hash ^ (unsigned char)text.at[i]) * 16777619;
	return hash;
}

/* Write a number at `at`, and return the end, where there is a NUL. */
char *sets_put_number(char *at, unsigned long number);

/* A request about one or two targets. Add its other fields to `request`. */
struct sets_query {
	struct sets_exchange exchange;
	struct sets_msg request, reply;
	const struct sets_target *targets[2];
	unsigned char request_fields[2 * PATH_MAX + 128], reply_fields[PATH_MAX + 256];
};

void sets_query_start(struct sets_query *query, uint32_t op, const struct sets_target *target);
void sets_query_add(struct sets_query *query, const struct sets_target *target);
int sets_query_send(struct sets_query *query);

/* Map the daemon's board; and look there for a query's reply. Both leave the daemon alone. */
void sets_board_take(int fd);
bool sets_board_answers(struct sets_query *query);

/* What the families of functions need of each other. flags are SETS_GUEST_ ones. */

int sets_target_stat(const struct sets_target *target, unsigned flags, struct stat *st);
int sets_target_open(const struct sets_target *target, int flags, mode_t mode);
/* Fail with `error`, unless the file cannot even be found. */
int sets_target_refuse(const struct sets_target *target, unsigned how, int error);
/* The reply of NAME or READLINK, in out, of PATH_MAX bytes. */
int sets_target_text(uint32_t op, const struct sets_target *target, char *out);

static inline unsigned sets_following(unsigned how)
{
	return how & ROUTE_NOFOLLOW ? 0 : SETS_GUEST_FOLLOW;
}

/* What fstat should say of one of ours. */
int sets_held_stat(const struct sets_held *held, struct stat *st);
/* Remember that for a moment; or, with NULL, forget it of every descriptor. */
void sets_remember_stat(const struct sets_held *held, const struct stat *st);

/* An entry has been read from an ordinary directory; NULL at its end, or when it is closed. */
struct dirent;
void sets_wildcard_notice(const struct dirent *entry);
/* Whether a shell is only trying this name for a wildcard. */
bool sets_is_wildcard_match(struct sets_span name);

/* A new file's mode, less the umask. */
mode_t sets_masked(mode_t mode);

/* The program is about to open, or only stat, this: have the arguments after it fetched. */
void sets_expect_arguments(const struct sets_target *target, bool content);

#endif
