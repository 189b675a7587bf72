/* open and its relatives, and the functions that make temporary files. */
#include "config.h"

#include "shim/held.h"

#include "wire/frame.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#define PLACEHOLDER "XXXXXX"
#define PLACEHOLDER_LENGTH 6
#define TEMPORARY_ATTEMPTS 100

int __open_2(const char *path, int flags);
int __openat_2(int at, const char *path, int flags);

static bool takes_mode(int flags)
{
	return (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;
}

#define MODE_AFTER(flags)                                                                          \
	({                                                                                         \
		va_list more;                                                                      \
		va_start(more, flags);                                                             \
		mode_t given = takes_mode(flags) ? va_arg(more, mode_t) : 0;                       \
		va_end(more);                                                                      \
		given;                                                                             \
	})

/* umask() cannot tell without changing it, under the feet of other threads. */
mode_t sets_masked(mode_t mode)
{
	char status[160] = "";
	int error = errno;
	int fd = REAL(openat)(AT_FDCWD, "/proc/thread-self/status", O_RDONLY | O_CLOEXEC);
	mode_t mask = 0;

	if (fd >= 0) {
		REAL(read)(fd, status, sizeof(status) - 1);
		sets_wire_close(fd);
	}
	const char *digit = strstr(status, "\nUmask:\t");
	if (digit) {
		for (digit += strlen("\nUmask:\t"); *digit >= '0' && *digit <= '7'; digit++)
			mask = mask * 8 + (mode_t)(*digit - '0');
	} else {
		umask(mask = umask(077));
	}
	errno = error;
	return mode & ALLPERMS & ~mask;
}

/* These say so themselves, with posix_fadvise, but a round trip too late. */
static bool reads_to_the_end(void)
{
	static const char *const programs[] = {"cat",	 "cp",	    "sort",	 "cksum",
					       "md5sum", "sha1sum", "sha256sum", "sha512sum"};

	for (size_t i = 0; i < sizeof(programs) / sizeof(*programs); i++)
		if (!strcmp(program_invocation_short_name, programs[i]))
			return true;
	return false;
}

int sets_target_open(const struct sets_target *target, int flags, mode_t mode)
{
	bool reading = !(flags & (O_ACCMODE | O_CREAT | O_TRUNC));
	struct sets_query query;
	struct sets_held held;
	struct stat st;

	if (reading && !(flags & (O_DIRECTORY | O_PATH)))
		sets_expect_arguments(target, true);
	sets_query_start(&query, SETS_OP_GUEST_OPEN, target);
	sets_msg_put(&query.request, flags);
	sets_msg_put(&query.request, takes_mode(flags) ? sets_masked(mode) : 0);
	sets_msg_put(&query.request, (sets_stdio_can_serve() ? 0 : SETS_GUEST_WHOLE) |
					     (reads_to_the_end() ? SETS_GUEST_SEQUENTIAL : 0));
	query.exchange.harmless = reading;
	if (sets_query_send(&query))
		return -1;

	int fd = query.reply.fd;
	if (!sets_msg_get(&query.reply))
		return REAL(openat)(AT_FDCWD, sets_msg_get_text(&query.reply), flags, mode);
	if (fd < 0)
		return sets_refuse(EMFILE);
	if (sets_identify(fd, &held) && sets_msg_more(&query.reply)) {
		sets_msg_get_system_stat(&query.reply, &st);
		sets_remember_stat(&held, &st);
	}
	if (!(flags & O_CLOEXEC))
		REAL(fcntl)(fd, F_SETFD, 0);
	return fd;
}

static unsigned route_of(int flags)
{
	bool exclusive = (flags & O_CREAT) && (flags & O_EXCL);

	return (flags & O_CREAT ? ROUTE_CREATE : 0) |
	       (flags & (O_ACCMODE | O_TRUNC) ? ROUTE_ALTER : 0) |
	       (exclusive || (flags & O_NOFOLLOW) ? ROUTE_NOFOLLOW : 0);
}

#define UNWATCHED(at, path, flags, mode, real)                                                     \
	ROUTED(at, path, route_of(flags), real, sets_target_open(target, flags, mode))

#define OPENED(at, path, flags, mode, real)                                                        \
	(sets_watching(WATCH_OPENS) ? sets_watch_open(at, path, flags, mode)                       \
				    : UNWATCHED(at, path, flags, mode, real))

int sets_open_unwatched(int at, const char *path, int flags, mode_t mode)
{
	return UNWATCHED(at, path, flags, mode, REAL(openat)(at, path, flags, mode));
}

int sets_open_at(int at, const char *path, int flags, mode_t mode)
{
	return OPENED(at, path, flags, mode, REAL(openat)(at, path, flags, mode));
}

EXPORT int openat(int at, const char *path, int flags, ...)
{
	return sets_open_at(at, path, flags, MODE_AFTER(flags));
}
TWIN(openat, openat64);

EXPORT int open(const char *path, int flags, ...)
{
	mode_t mode = MODE_AFTER(flags);

	return OPENED(AT_FDCWD, path, flags, mode, REAL(open)(path, flags, mode));
}
TWIN(open, open64);
TWIN(open, __open);
TWIN(open, __open64);

/* The fortified forms stop a program that has left out the mode. */
EXPORT int __open_2(const char *path, int flags)
{
	return takes_mode(flags) ? REAL(__open_2)(path, flags) : open(path, flags);
}
TWIN(__open_2, __open64_2);

EXPORT int __openat_2(int at, const char *path, int flags)
{
	return takes_mode(flags) ? REAL(__openat_2)(at, path, flags) : openat(at, path, flags);
}
TWIN(__openat_2, __openat64_2);

EXPORT int creat(const char *path, mode_t mode)
{
	return open(path, O_WRONLY | O_CREAT | O_TRUNC, mode);
}
TWIN(creat, creat64);

static int truncate_ours(const struct sets_target *target, off_t length)
{
	int fd = sets_target_open(target, O_WRONLY | O_CLOEXEC, 0);

	if (fd < 0)
		return -1;
	int result = ftruncate(fd, length), error = errno;
	return close(fd) ? -1 : result ? sets_refuse(error) : 0;
}

EXPORT int truncate(const char *path, off_t length)
{
	return WATCHED(ROUTED(AT_FDCWD, path, ROUTE_ALTER, REAL(truncate)(path, length),
			      truncate_ours(target, length)),
		       .op = SETS_WATCH_TRUNCATE, .at = AT_FDCWD, .path = path, .length = length);
}
TWIN(truncate, truncate64);

/* Where the random letters go, or NULL. */
static char *placeholder(char *template, int suffix)
{
	size_t length = strlen(template);

	if (suffix < 0 || length < (size_t)suffix + PLACEHOLDER_LENGTH)
		return NULL;
	char *letters = template + length - suffix - PLACEHOLDER_LENGTH;
	return memcmp(letters, PLACEHOLDER, PLACEHOLDER_LENGTH) ? NULL : letters;
}

/* With O_DIRECTORY, it makes a directory and returns 0. */
static int make_temporary(char *template, char *letters, int flags)
{
	static const char alphabet[] =
		"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
	unsigned char random[PLACEHOLDER_LENGTH];

	if (!letters)
		return sets_refuse(EINVAL);
	for (int attempt = 0; attempt < TEMPORARY_ATTEMPTS; attempt++) {
		if (getentropy(random, sizeof(random)))
			return -1;
		for (size_t i = 0; i < sizeof(random); i++)
			letters[i] = alphabet[random[i] % (sizeof(alphabet) - 1)];
		int result = flags & O_DIRECTORY
				     ? mkdir(template, 0700)
				     : open(template,
					    (flags & ~O_ACCMODE) | O_RDWR | O_CREAT | O_EXCL, 0600);
		if (result >= 0 || errno != EEXIST)
			return result;
	}
	return -1;
}

EXPORT int mkostemps(char *template, int suffix, int flags)
{
	char *letters = placeholder(template, suffix);

	if (sets_watching(WATCH_OPENS))
		return make_temporary(template, letters, flags & ~O_DIRECTORY);
	return ROUTED(AT_FDCWD, template, ROUTE_NOFOLLOW, REAL(mkostemps)(template, suffix, flags),
		      make_temporary(template, letters, flags & ~O_DIRECTORY));
}
TWIN(mkostemps, mkostemps64);

EXPORT int mkostemp(char *template, int flags)
{
	return mkostemps(template, 0, flags);
}
TWIN(mkostemp, mkostemp64);

EXPORT int mkstemps(char *template, int suffix)
{
	return mkostemps(template, suffix, 0);
}
TWIN(mkstemps, mkstemps64);

EXPORT int mkstemp(char *template)
{
	return mkostemps(template, 0, 0);
}
TWIN(mkstemp, mkstemp64);

EXPORT char *mkdtemp(char *template)
{
	char *letters = placeholder(template, 0);

	if (sets_watching(SETS_WATCH_CHANGE))
		return make_temporary(template, letters, O_DIRECTORY) ? NULL : template;
	return ROUTED(AT_FDCWD, template, ROUTE_NOFOLLOW, REAL(mkdtemp)(template),
		      make_temporary(template, letters, O_DIRECTORY) ? NULL : template);
}
