/* What can be asked about a file: stat, access, readlink, statfs and extended attributes. */
#include "config.h"

#include "shim/held.h"

#include <linux/magic.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/param.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

/* No store says how much room it has. A program that checks must not give up. */
#define NOMINAL_BLOCKS (1UL << 38)
#define BLOCK_SIZE 4096
#define STATFS_FLAGS_VALID 0x20

int __xstat(int version, const char *path, struct stat *st);
int __lxstat(int version, const char *path, struct stat *st);
int __fxstat(int version, int fd, struct stat *st);
int __fxstatat(int version, int at, const char *path, struct stat *st, int flags);
ssize_t __readlink_chk(const char *path, char *out, size_t size, size_t room);
ssize_t __readlinkat_chk(int at, const char *path, char *out, size_t size, size_t room);

static int ask_stat(const struct sets_target *target, unsigned flags, struct stat *st,
		    bool *writable)
{
	struct sets_query query;

	if (!(flags & ~SETS_GUEST_FOLLOW))
		sets_expect_arguments(target, false);
	sets_query_start(&query, SETS_OP_GUEST_STAT, target);
	sets_msg_put(&query.request, flags);
	if (sets_query_send(&query))
		return -1;
	sets_msg_get_system_stat(&query.reply, st);
	*writable = sets_msg_get(&query.reply);
	return 0;
}

int sets_target_stat(const struct sets_target *target, unsigned flags, struct stat *st)
{
	bool writable;

	return ask_stat(target, flags, st, &writable);
}

/* The kernel has described one of our descriptors, given as such or as /dev/stdin. */
static int describe_ours(int at, const char *path, struct stat *st)
{
	struct sets_held held = {.fd = at, .kind = sets_kind_of(st->st_mode, 0), .raw = *st};
	struct sets_target target = sets_target_of(&held);

	sets_hold(1U << held.kind);
	if (!path || !*path || held.kind == SETS_KIND_WATCHED)
		return sets_held_stat(&held, st);
	target.via = target.spelt = path;
	target.via_length = strlen(path);
	return sets_target_stat(&target, 0, st);
}

static inline int checked(int result, int at, const char *path, struct stat *st)
{
	return result || !sets_kind_of(st->st_mode, st->st_nlink) ? result
								  : describe_ours(at, path, st);
}

/* An empty path needs no routing, since the answer shows whether the descriptor is ours. */
#define STATTED(at, path, flags, st, real)                                                         \
	({                                                                                         \
		int settled;                                                                       \
		STAT_IS_SETTLED(at, path, flags, st, &settled)                                     \
		? settled                                                                          \
		: ROUTED(at, path, (flags)&AT_SYMLINK_NOFOLLOW, checked(real, at, path, st),       \
			 sets_target_stat(target, sets_following(flags), st));                     \
	})

EXPORT int fstatat(int at, const char *path, struct stat *st, int flags)
{
	return STATTED(at, path, flags, st, REAL(fstatat)(at, path, st, flags));
}
TWIN(fstatat, fstatat64);

EXPORT int stat(const char *path, struct stat *st)
{
	return STATTED(AT_FDCWD, path, 0, st, REAL(stat)(path, st));
}
TWIN(stat, stat64);

EXPORT int lstat(const char *path, struct stat *st)
{
	return STATTED(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, st, REAL(lstat)(path, st));
}
TWIN(lstat, lstat64);

EXPORT int fstat(int fd, struct stat *st)
{
	return checked(REAL(fstat)(fd, st), fd, NULL, st);
}
TWIN(fstat, fstat64);

/* Programs that were built before glibc 2.33 call these. There is one version of the struct. */
EXPORT int __xstat(int version, const char *path, struct stat *st)
{
	(void)version;
	return stat(path, st);
}
TWIN(__xstat, __xstat64);

EXPORT int __lxstat(int version, const char *path, struct stat *st)
{
	(void)version;
	return lstat(path, st);
}
TWIN(__lxstat, __lxstat64);

EXPORT int __fxstat(int version, int fd, struct stat *st)
{
	(void)version;
	return fstat(fd, st);
}
TWIN(__fxstat, __fxstat64);

EXPORT int __fxstatat(int version, int at, const char *path, struct stat *st, int flags)
{
	(void)version;
	return fstatat(at, path, st, flags);
}
TWIN(__fxstatat, __fxstatat64);

static struct statx_timestamp timestamp(struct timespec time)
{
	return (struct statx_timestamp){.tv_sec = time.tv_sec, .tv_nsec = (uint32_t)time.tv_nsec};
}

static int extend(int result, const struct stat *st, struct statx *out)
{
	if (!result)
		*out = (struct statx){.stx_mask = STATX_BASIC_STATS,
				      .stx_blksize = (uint32_t)st->st_blksize,
				      .stx_nlink = (uint32_t)st->st_nlink,
				      .stx_uid = st->st_uid,
				      .stx_gid = st->st_gid,
				      .stx_mode = (uint16_t)st->st_mode,
				      .stx_ino = st->st_ino,
				      .stx_size = (uint64_t)st->st_size,
				      .stx_blocks = (uint64_t)st->st_blocks,
				      .stx_atime = timestamp(st->st_atim),
				      .stx_ctime = timestamp(st->st_ctim),
				      .stx_mtime = timestamp(st->st_mtim),
				      .stx_rdev_major = major(st->st_rdev),
				      .stx_rdev_minor = minor(st->st_rdev),
				      .stx_dev_major = major(st->st_dev),
				      .stx_dev_minor = minor(st->st_dev)};
	return result;
}

static int real_statx(int at, const char *path, int flags, unsigned mask, struct statx *out)
{
	int result = REAL(statx)(at, path, flags, mask, out);
	struct stat st;

	if (result || !sets_kind_of(out->stx_mode, out->stx_nlink))
		return result;
	return extend(fstatat(at, path ? path : "", &st, ROUTE_AT(flags)), &st, out);
}

EXPORT int statx(int at, const char *path, int flags, unsigned mask, struct statx *out)
{
	unsigned enough = !(mask & ~STATX_TYPE)				     ? SETS_GUEST_TYPE
			  : !(mask & ~(STATX_TYPE | STATX_MODE | STATX_INO)) ? SETS_GUEST_MODE
									     : 0;
	struct stat st;
	int settled;

	if (STAT_IS_SETTLED(at, path, ROUTE_AT(flags), &st, &settled))
		return extend(settled, &st, out);
	return ROUTED(
		at, path, flags & AT_SYMLINK_NOFOLLOW, real_statx(at, path, flags, mask, out),
		extend(sets_target_stat(target, sets_following(flags) | enough, &st), &st, out));
}

/* Whoever can reach a file may read it, and may write it if its store and its mode allow. */
static int check_access(const struct sets_target *target, int wanted, int flags)
{
	struct stat st;
	bool writable;

	if (ask_stat(target,
		     sets_following(flags) | (wanted & ~R_OK ? SETS_GUEST_MODE : SETS_GUEST_TYPE) |
			     (wanted & W_OK ? SETS_GUEST_WRITABLE : 0),
		     &st, &writable))
		return -1;
	if ((wanted & W_OK) && !writable)
		return sets_refuse(EROFS);
	if (((wanted & W_OK) && !(st.st_mode & 0222) && geteuid()) ||
	    ((wanted & X_OK) && !(st.st_mode & 0111) && !S_ISDIR(st.st_mode)))
		return sets_refuse(EACCES);
	return 0;
}

/* Whether a watchdog describes the file, or refuses to. */
static bool access_is_settled(int at, const char *path, int wanted, int flags, int *result)
{
	struct stat st;

	if (!STAT_IS_SETTLED(at, path, ROUTE_AT(flags), &st, result))
		return false;
	if (!*result && ((mode_t)wanted << 6 & ~st.st_mode))
		*result = sets_refuse(EACCES);
	return true;
}

#define ACCESSED(at, path, wanted, flags, real)                                                    \
	({                                                                                         \
		int settled;                                                                       \
		access_is_settled(at, path, wanted, flags, &settled)                               \
			? settled                                                                  \
			: ROUTED(at, path, ROUTE_AT(flags), real,                                  \
				 check_access(target, wanted, flags));                             \
	})

EXPORT int faccessat(int at, const char *path, int wanted, int flags)
{
	return ACCESSED(at, path, wanted, flags, REAL(faccessat)(at, path, wanted, flags));
}

EXPORT int access(const char *path, int wanted)
{
	return ACCESSED(AT_FDCWD, path, wanted, 0, REAL(access)(path, wanted));
}

EXPORT int euidaccess(const char *path, int wanted)
{
	return ACCESSED(AT_FDCWD, path, wanted, 0, REAL(euidaccess)(path, wanted));
}
TWIN(euidaccess, eaccess);

int sets_target_text(uint32_t op, const struct sets_target *target, char *out)
{
	struct sets_query query;

	sets_query_start(&query, op, target);
	if (sets_query_send(&query))
		return -1;
	const char *text = sets_msg_get_text(&query.reply);
	return memccpy(out, text, '\0', PATH_MAX) ? 0 : sets_refuse(ENAMETOOLONG);
}

static ssize_t read_text(uint32_t op, const struct sets_target *target, char *out, size_t size)
{
	char text[PATH_MAX];

	if (sets_target_text(op, target, text))
		return -1;
	size = MIN(size, strlen(text));
	memcpy(out, text, size);
	return (ssize_t)size;
}

/* The links in /proc would show the kernel's name for one of our descriptors. */
static ssize_t real_readlink(ssize_t length, const char *path, char *out, size_t size)
{
	int error = errno;
	struct stat st;

	if (length < 0 || !sets_holding ||
	    (strncmp(path, "/proc/", 6) && strncmp(path, "/dev/fd/", 8)))
		return length;
	if (!REAL(stat)(path, &st) &&
	    (1U << sets_kind_of(st.st_mode, st.st_nlink) & ~(WATCHED_KIND | 1))) {
		struct sets_target target = {.dev = st.st_dev,
					     .ino = st.st_ino,
					     .path = "",
					     .at = AT_FDCWD,
					     .via = path,
					     .via_length = strlen(path)};
		ssize_t named = read_text(SETS_OP_GUEST_NAME, &target, out, size);

		length = named < 0 ? length : named;
	}
	errno = error;
	return length;
}

/* A watchdog's own file is not missing: the call fails as it does on any other plain file. */
static ssize_t unless_supplied(ssize_t result, int at, const char *path, int error)
{
	return result < 0 && sets_watch_supplies(at, path) ? sets_refuse(error) : result;
}

#define LINK_READ(at, path, out, size, real)                                                       \
	unless_supplied(ROUTED(at, path, ROUTE_NOFOLLOW | ROUTE_EMPTY,                             \
			       real_readlink(real, path, out, size),                               \
			       read_text(SETS_OP_GUEST_READLINK, target, out, size)),              \
			at, path, EINVAL)

EXPORT ssize_t readlinkat(int at, const char *path, char *out, size_t size)
{
	return LINK_READ(at, path, out, size, REAL(readlinkat)(at, path, out, size));
}

EXPORT ssize_t readlink(const char *path, char *out, size_t size)
{
	return LINK_READ(AT_FDCWD, path, out, size, REAL(readlink)(path, out, size));
}

EXPORT ssize_t __readlink_chk(const char *path, char *out, size_t size, size_t room)
{
	return size > room ? REAL(__readlink_chk)(path, out, size, room)
			   : readlink(path, out, size);
}

EXPORT ssize_t __readlinkat_chk(int at, const char *path, char *out, size_t size, size_t room)
{
	return size > room ? REAL(__readlinkat_chk)(at, path, out, size, room)
			   : readlinkat(at, path, out, size);
}

static int describe_volume(const struct sets_target *target, struct statvfs *out)
{
	struct stat st;
	bool writable;

	if (ask_stat(target, SETS_GUEST_FOLLOW | SETS_GUEST_TYPE, &st, &writable))
		return -1;
	unsigned long spare = writable ? NOMINAL_BLOCKS : 0;
	*out = (struct statvfs){.f_bsize = BLOCK_SIZE,
				.f_frsize = BLOCK_SIZE,
				.f_blocks = NOMINAL_BLOCKS,
				.f_bfree = spare,
				.f_bavail = spare,
				.f_files = NOMINAL_BLOCKS,
				.f_ffree = spare,
				.f_favail = spare,
				.f_fsid = st.st_dev,
				.f_flag = ST_NOSUID | ST_NODEV | (writable ? 0 : ST_RDONLY),
				.f_namemax = NAME_MAX};
	return 0;
}

/* Programs know not to count on inotify or on link counts in a FUSE file system. */
static int describe_file_system(const struct sets_target *target, struct statfs *out)
{
	struct statvfs volume;

	if (describe_volume(target, &volume))
		return -1;
	*out = (struct statfs){.f_type = FUSE_SUPER_MAGIC,
			       .f_bsize = BLOCK_SIZE,
			       .f_blocks = volume.f_blocks,
			       .f_bfree = volume.f_bfree,
			       .f_bavail = volume.f_bavail,
			       .f_files = volume.f_files,
			       .f_ffree = volume.f_ffree,
			       .f_fsid = {{(int)volume.f_fsid}},
			       .f_namelen = NAME_MAX,
			       .f_frsize = BLOCK_SIZE,
			       .f_flags = (long)volume.f_flag | STATFS_FLAGS_VALID};
	return 0;
}

EXPORT int statfs(const char *path, struct statfs *out)
{
	return ROUTED(AT_FDCWD, path, 0, REAL(statfs)(path, out),
		      describe_file_system(target, out));
}
TWIN(statfs, statfs64);
TWIN(statfs, __statfs);

EXPORT int fstatfs(int fd, struct statfs *out)
{
	return HELD(fd, REAL(fstatfs)(fd, out), describe_file_system(target, out));
}
TWIN(fstatfs, fstatfs64);

EXPORT int statvfs(const char *path, struct statvfs *out)
{
	return ROUTED(AT_FDCWD, path, 0, REAL(statvfs)(path, out), describe_volume(target, out));
}
TWIN(statvfs, statvfs64);

EXPORT int fstatvfs(int fd, struct statvfs *out)
{
	return HELD(fd, REAL(fstatvfs)(fd, out), describe_volume(target, out));
}
TWIN(fstatvfs, fstatvfs64);

static int check_exists(const struct sets_target *target, unsigned how)
{
	struct stat st;

	return sets_target_stat(target, sets_following(how) | SETS_GUEST_TYPE, &st);
}

int sets_target_refuse(const struct sets_target *target, unsigned how, int error)
{
	return check_exists(target, how) ? -1 : sets_refuse(error);
}

EXPORT long pathconf(const char *path, int name)
{
	return ROUTED(AT_FDCWD, path, 0, REAL(pathconf)(path, name),
		      check_exists(target, 0) ? -1 : REAL(pathconf)("/", name));
}

/* On this error, programs that follow a file fall back to polling. */
EXPORT int inotify_add_watch(int fd, const char *path, uint32_t mask)
{
	unsigned how = mask & IN_DONT_FOLLOW ? ROUTE_NOFOLLOW : 0;

	return ROUTED(AT_FDCWD, path, how, REAL(inotify_add_watch)(fd, path, mask),
		      sets_target_refuse(target, how, ENOSPC));
}

/* Our files have no extended attributes, and can be given none. */
#define UNSUPPORTED(path, how, real)                                                               \
	(__typeof__(real))unless_supplied(                                                         \
		ROUTED(AT_FDCWD, path, how, real, sets_target_refuse(target, how, ENOTSUP)),       \
		AT_FDCWD, path, ENOTSUP)

#define XATTR_CHANGED(path, how, real)                                                             \
	CHANGED("xattr", AT_FDCWD, path, how, UNSUPPORTED(path, how, real))

EXPORT ssize_t getxattr(const char *path, const char *name, void *value, size_t size)
{
	return UNSUPPORTED(path, 0, REAL(getxattr)(path, name, value, size));
}

EXPORT ssize_t lgetxattr(const char *path, const char *name, void *value, size_t size)
{
	return UNSUPPORTED(path, ROUTE_NOFOLLOW, REAL(lgetxattr)(path, name, value, size));
}

EXPORT ssize_t fgetxattr(int fd, const char *name, void *value, size_t size)
{
	return HELD(fd, REAL(fgetxattr)(fd, name, value, size), sets_refuse(ENOTSUP));
}

EXPORT ssize_t listxattr(const char *path, char *names, size_t size)
{
	return unless_supplied(ROUTED(AT_FDCWD, path, 0, REAL(listxattr)(path, names, size),
				      check_exists(target, 0)),
			       AT_FDCWD, path, ENOTSUP);
}

EXPORT ssize_t llistxattr(const char *path, char *names, size_t size)
{
	return unless_supplied(ROUTED(AT_FDCWD, path, ROUTE_NOFOLLOW,
				      REAL(llistxattr)(path, names, size),
				      check_exists(target, ROUTE_NOFOLLOW)),
			       AT_FDCWD, path, ENOTSUP);
}

EXPORT ssize_t flistxattr(int fd, char *names, size_t size)
{
	return HELD(fd, REAL(flistxattr)(fd, names, size), 0);
}

EXPORT int setxattr(const char *path, const char *name, const void *value, size_t size, int flags)
{
	return XATTR_CHANGED(path, ROUTE_ALTER, REAL(setxattr)(path, name, value, size, flags));
}

EXPORT int lsetxattr(const char *path, const char *name, const void *value, size_t size, int flags)
{
	return XATTR_CHANGED(path, ROUTE_NOFOLLOW, REAL(lsetxattr)(path, name, value, size, flags));
}

EXPORT int fsetxattr(int fd, const char *name, const void *value, size_t size, int flags)
{
	return CHANGED(
		"xattr", fd, "", ROUTE_EMPTY,
		HELD(fd, REAL(fsetxattr)(fd, name, value, size, flags), sets_refuse(ENOTSUP)));
}

EXPORT int removexattr(const char *path, const char *name)
{
	return XATTR_CHANGED(path, ROUTE_ALTER, REAL(removexattr)(path, name));
}

EXPORT int lremovexattr(const char *path, const char *name)
{
	return XATTR_CHANGED(path, ROUTE_NOFOLLOW, REAL(lremovexattr)(path, name));
}

EXPORT int fremovexattr(int fd, const char *name)
{
	return CHANGED("xattr", fd, "", ROUTE_EMPTY,
		       HELD(fd, REAL(fremovexattr)(fd, name), sets_refuse(ENOTSUP)));
}
