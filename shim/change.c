/* Changing the tree and a file's attributes. The daemon refuses what a store cannot do. */
#include "config.h"

#include "shim/route.h"
#include "shim/write.h"

#include <stdio.h>
#include <sys/time.h>
#include <time.h>
#include <utime.h>

#define KEEP (-1)
#define KEEP_TIME INT64_MIN
#define SECOND INT64_C(1000000000)
#define MAKING (ROUTE_CREATE | ROUTE_NOFOLLOW)

int __xmknodat(int version, int at, const char *path, mode_t mode, const dev_t *device);
int __xmknod(int version, const char *path, mode_t mode, const dev_t *device);

/* ROUTED(), for a call that a watchdog may want to be asked about. */
#define CHANGE(name, at, path, how, real, ours)                                                    \
	CHANGED(name, at, path, how, ROUTED(at, path, how, real, ours))
#define HELD_CHANGE(name, fd, real, ours) CHANGED(name, fd, "", ROUTE_EMPTY, HELD(fd, real, ours))

static int ask_with(uint32_t op, const struct sets_target *target, int64_t number)
{
	struct sets_query query;

	sets_query_start(&query, op, target);
	sets_msg_put(&query.request, number);
	return sets_query_send(&query);
}

EXPORT int mkdirat(int at, const char *path, mode_t mode)
{
	return CHANGE("mkdir", at, path, MAKING, REAL(mkdirat)(at, path, mode),
		      ask_with(SETS_OP_GUEST_MKDIR, target, sets_masked(mode)));
}

EXPORT int mkdir(const char *path, mode_t mode)
{
	return CHANGE("mkdir", AT_FDCWD, path, MAKING, REAL(mkdir)(path, mode),
		      ask_with(SETS_OP_GUEST_MKDIR, target, sets_masked(mode)));
}

static int make_node(const struct sets_target *target, mode_t mode)
{
	if ((mode & S_IFMT) && !S_ISREG(mode))
		return sets_refuse(EPERM);
	int fd = sets_target_open(target, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode & ALLPERMS);
	return fd < 0 ? -1 : close(fd);
}

EXPORT int mknodat(int at, const char *path, mode_t mode, dev_t device)
{
	return CHANGE("mknod", at, path, MAKING, REAL(mknodat)(at, path, mode, device),
		      make_node(target, mode));
}

EXPORT int mknod(const char *path, mode_t mode, dev_t device)
{
	return mknodat(AT_FDCWD, path, mode, device);
}

EXPORT int __xmknodat(int version, int at, const char *path, mode_t mode, const dev_t *device)
{
	(void)version;
	return mknodat(at, path, mode, *device);
}

EXPORT int __xmknod(int version, const char *path, mode_t mode, const dev_t *device)
{
	return __xmknodat(version, AT_FDCWD, path, mode, device);
}

EXPORT int mkfifoat(int at, const char *path, mode_t mode)
{
	return CHANGE("mkfifo", at, path, MAKING, REAL(mkfifoat)(at, path, mode),
		      sets_refuse(EPERM));
}

EXPORT int mkfifo(const char *path, mode_t mode)
{
	return mkfifoat(AT_FDCWD, path, mode);
}

#define REMOVED(dir, name, directory, real)                                                        \
	WATCHED(ROUTED(dir, name, ROUTE_NOFOLLOW, real,                                            \
		       ask_with(SETS_OP_GUEST_REMOVE, target, directory)),                         \
		.op = SETS_WATCH_UNLINK, .at = (dir), .path = (name), .how = ROUTE_NOFOLLOW)

EXPORT int unlinkat(int at, const char *path, int flags)
{
	return REMOVED(at, path, flags & AT_REMOVEDIR, REAL(unlinkat)(at, path, flags));
}

EXPORT int unlink(const char *path)
{
	return REMOVED(AT_FDCWD, path, false, REAL(unlink)(path));
}

EXPORT int rmdir(const char *path)
{
	return REMOVED(AT_FDCWD, path, true, REAL(rmdir)(path));
}

EXPORT int remove(const char *path)
{
	return !unlink(path) ? 0 : errno == EISDIR ? rmdir(path) : -1;
}

static int make_symlink(const struct sets_target *target, const char *text)
{
	struct sets_query query;

	sets_query_start(&query, SETS_OP_GUEST_SYMLINK, target);
	sets_msg_put_text(&query.request, text);
	return sets_query_send(&query);
}

EXPORT int symlinkat(const char *text, int at, const char *path)
{
	return CHANGE("symlink", at, path, MAKING, REAL(symlinkat)(text, at, path),
		      make_symlink(target, text));
}

EXPORT int symlink(const char *text, const char *path)
{
	return CHANGE("symlink", AT_FDCWD, path, MAKING, REAL(symlink)(text, path),
		      make_symlink(target, text));
}

/* A rename or a link. */
struct pair {
	uint32_t op;
	int from_at;
	const char *from;
	unsigned from_how;
	int to_at;
	const char *to;
	int64_t option; /* or -1 if it is one that we lack */
};

/* Whether either end is ours; if so, the call's result is in *result. */
static bool ask_pair(const struct pair *pair, int *result)
{
	struct sets_route routes[2];
	struct sets_target *from = sets_examine(routes, pair->from_at, pair->from, pair->from_how);
	struct sets_target *to = sets_examine(routes + 1, pair->to_at, pair->to, MAKING);
	int64_t option = pair->option;
	struct sets_query query;

	if (!from && !to)
		return false;
	/* EXDEV makes mv remove the target, and only the daemon knows if that is the source. */
	if ((!from || !to) && pair->op == SETS_OP_GUEST_RENAME && option >= 0) {
		option |= SETS_GUEST_RENAME_PLAIN;
		if (from)
			to = sets_plain_target(routes + 1, pair->to_at, pair->to);
		else
			from = sets_plain_target(routes, pair->from_at, pair->from);
	}
	if (!from || !to || option < 0) {
		*result = sets_refuse(from && to ? EINVAL : EXDEV);
		return true;
	}
	sets_query_start(&query, pair->op, from);
	sets_query_add(&query, to);
	sets_msg_put(&query.request, option);
	*result = sets_query_send(&query);
	return true;
}

static bool asked_before(const struct pair *pair, int *result)
{
	return (sets_suspect_before(pair->from_at, pair->from, pair->from_how) ||
		sets_suspect_before(pair->to_at, pair->to, MAKING)) &&
	       ask_pair(pair, result);
}

/* Our directories are on another device, which the kernel notices before a missing name. */
static int asked_after(const struct pair *pair, int result)
{
	int error = errno;

	if (!result)
		return 0;
	errno = error == EXDEV ? ENOENT : error;
	bool suspect = sets_suspect_after(pair->from_at, pair->from, pair->from_how) ||
		       sets_suspect_after(pair->to_at, pair->to, MAKING);
	errno = error;
	if (suspect)
		ask_pair(pair, &result);
	return result;
}

#define PAIRED(real, ...)                                                                          \
	({                                                                                         \
		const struct pair pair = {__VA_ARGS__};                                            \
		int answer;                                                                        \
		WATCHED(asked_before(&pair, &answer) ? answer : asked_after(&pair, real),          \
			pair.op == SETS_OP_GUEST_LINK ? SETS_WATCH_CHANGE : SETS_WATCH_RENAME,     \
			"link", pair.from_at, pair.from, pair.from_how, pair.to_at, pair.to, 0);   \
	})

#define RENAMED(from_at, from, to_at, to, option, real)                                            \
	PAIRED(real, SETS_OP_GUEST_RENAME, from_at, from, ROUTE_NOFOLLOW, to_at, to, option)

EXPORT int renameat2(int from_at, const char *from, int to_at, const char *to, unsigned flags)
{
	return RENAMED(from_at, from, to_at, to, flags & ~RENAME_NOREPLACE ? -1 : !flags,
		       REAL(renameat2)(from_at, from, to_at, to, flags));
}

EXPORT int renameat(int from_at, const char *from, int to_at, const char *to)
{
	return RENAMED(from_at, from, to_at, to, true, REAL(renameat)(from_at, from, to_at, to));
}

EXPORT int rename(const char *from, const char *to)
{
	return RENAMED(AT_FDCWD, from, AT_FDCWD, to, true, REAL(rename)(from, to));
}

EXPORT int linkat(int from_at, const char *from, int to_at, const char *to, int flags)
{
	unsigned how = (flags & AT_SYMLINK_FOLLOW ? ROUTE_ALTER : ROUTE_NOFOLLOW) |
		       (flags & AT_EMPTY_PATH);

	return PAIRED(REAL(linkat)(from_at, from, to_at, to, flags), SETS_OP_GUEST_LINK, from_at,
		      from, how, to_at, to, sets_following(how));
}

EXPORT int link(const char *from, const char *to)
{
	return PAIRED(REAL(link)(from, to), SETS_OP_GUEST_LINK, AT_FDCWD, from, ROUTE_NOFOLLOW,
		      AT_FDCWD, to, 0);
}

static int change(const struct sets_target *target, unsigned how, int64_t mode, uid_t uid,
		  gid_t gid, int64_t mtime)
{
	struct sets_query query;

	if (!*target->path && !target->via_length && mode == KEEP &&
	    sets_write_change(target->at, uid, gid, mtime))
		return 0;
	sets_query_start(&query, SETS_OP_GUEST_CHANGE, target);
	sets_msg_put(&query.request, sets_following(how));
	sets_msg_put(&query.request, mode);
	sets_msg_put(&query.request, uid);
	sets_msg_put(&query.request, gid);
	sets_msg_put(&query.request, mtime);
	return sets_query_send(&query);
}

static int change_mode(const struct sets_target *target, unsigned how, mode_t mode)
{
	return change(target, how, mode & ALLPERMS, (uid_t)KEEP, (gid_t)KEEP, KEEP_TIME);
}

EXPORT int fchmodat(int at, const char *path, mode_t mode, int flags)
{
	return CHANGE("chmod", at, path, ROUTE_ALTER | ROUTE_AT(flags),
		      REAL(fchmodat)(at, path, mode, flags), change_mode(target, flags, mode));
}

EXPORT int chmod(const char *path, mode_t mode)
{
	return CHANGE("chmod", AT_FDCWD, path, ROUTE_ALTER, REAL(chmod)(path, mode),
		      change_mode(target, 0, mode));
}

EXPORT int lchmod(const char *path, mode_t mode)
{
	return fchmodat(AT_FDCWD, path, mode, AT_SYMLINK_NOFOLLOW);
}

EXPORT int fchmod(int fd, mode_t mode)
{
	return HELD_CHANGE("chmod", fd, REAL(fchmod)(fd, mode), change_mode(target, 0, mode));
}

#define OWNED(at, path, flags, uid, gid, real)                                                     \
	CHANGE("chown", at, path, ROUTE_ALTER | ROUTE_AT(flags), real,                             \
	       change(target, flags, KEEP, uid, gid, KEEP_TIME))

EXPORT int fchownat(int at, const char *path, uid_t uid, gid_t gid, int flags)
{
	return OWNED(at, path, flags, uid, gid, REAL(fchownat)(at, path, uid, gid, flags));
}

EXPORT int chown(const char *path, uid_t uid, gid_t gid)
{
	return OWNED(AT_FDCWD, path, 0, uid, gid, REAL(chown)(path, uid, gid));
}

EXPORT int lchown(const char *path, uid_t uid, gid_t gid)
{
	return OWNED(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, uid, gid, REAL(lchown)(path, uid, gid));
}

EXPORT int fchown(int fd, uid_t uid, gid_t gid)
{
	return HELD_CHANGE("chown", fd, REAL(fchown)(fd, uid, gid),
			   change(target, 0, KEEP, uid, gid, KEEP_TIME));
}

/* Stores keep no time of access. */
static int change_time(const struct sets_target *target, unsigned how, struct timespec time)
{
	int64_t mtime = KEEP_TIME;

	if (time.tv_nsec == UTIME_NOW)
		clock_gettime(CLOCK_REALTIME, &time);
	if (time.tv_nsec != UTIME_OMIT && (time.tv_nsec < 0 || time.tv_nsec >= SECOND ||
					   __builtin_mul_overflow(time.tv_sec, SECOND, &mtime) ||
					   __builtin_add_overflow(mtime, time.tv_nsec, &mtime)))
		return sets_refuse(EINVAL);
	return change(target, how, KEEP, (uid_t)KEEP, (gid_t)KEEP, mtime);
}

static const struct timespec now = {.tv_nsec = UTIME_NOW};

static struct timespec modified(const struct timeval times[2])
{
	if (!times)
		return now;
	bool valid = times[1].tv_usec >= 0 && times[1].tv_usec < SECOND / 1000;
	return (struct timespec){times[1].tv_sec, valid ? times[1].tv_usec * 1000 : -1};
}

#define TIMED(at, path, flags, time, real)                                                         \
	CHANGE("utimes", at, path, ROUTE_ALTER | ROUTE_AT(flags), real,                            \
	       change_time(target, flags, time))

EXPORT int utimensat(int at, const char *path, const struct timespec times[2], int flags)
{
	return TIMED(at, path, flags, times ? times[1] : now,
		     REAL(utimensat)(at, path, times, flags));
}

EXPORT int futimens(int fd, const struct timespec times[2])
{
	return HELD_CHANGE("utimes", fd, REAL(futimens)(fd, times),
			   change_time(target, 0, times ? times[1] : now));
}

EXPORT int utimes(const char *path, const struct timeval times[2])
{
	return TIMED(AT_FDCWD, path, 0, modified(times), REAL(utimes)(path, times));
}

EXPORT int lutimes(const char *path, const struct timeval times[2])
{
	return TIMED(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, modified(times),
		     REAL(lutimes)(path, times));
}

EXPORT int futimes(int fd, const struct timeval times[2])
{
	return HELD_CHANGE("utimes", fd, REAL(futimes)(fd, times),
			   change_time(target, 0, modified(times)));
}

EXPORT int futimesat(int at, const char *path, const struct timeval times[2])
{
	return path ? TIMED(at, path, 0, modified(times), REAL(futimesat)(at, path, times))
		    : futimes(at, times);
}

EXPORT int utime(const char *path, const struct utimbuf *times)
{
	return TIMED(AT_FDCWD, path, 0, times ? (struct timespec){.tv_sec = times->modtime} : now,
		     REAL(utime)(path, times));
}
