/*
 * Whether a path is ours. Names under /sets never reach the kernel. Any other path does, and when
 * the kernel says that it does not exist, we find the part that does and look at what follows.
 */
#include "config.h"

#include "shim/route.h"

#include "name/cue.h"
#include "name/suffix.h"

#include <linux/openat2.h>
#include <string.h>
#include <sys/syscall.h>

#define LINKS_MAX 40

/* What is at the end of the part of a path that exists. */
enum finding {
	NOTHING,
	LINK,	/* to follow by hand */
	HANDLE, /* one of our descriptors */
	ROOT,	/* the root directory, before "sets" */
	LAYER,	/* a cue, or the inside of an archive */
};

char *sets_put_number(char *at, unsigned long number)
{
	char digits[24] = "", *first = digits + sizeof(digits) - 1;

	for (; number || !*first; number /= 10)
		*--first = (char)('0' + number % 10);
	return stpcpy(at, first);
}

char *sets_fd_path(int fd, char path[FD_PATH_MAX])
{
	sets_put_number(stpcpy(path, "/proc/self/fd/"), (unsigned)fd);
	return path;
}

static size_t without_slashes(const char *path, size_t end)
{
	while (end > 1 && path[end - 1] == '/')
		end--;
	return end;
}

static struct sets_span last_component(const char *path, size_t end)
{
	size_t start = end = without_slashes(path, end);

	while (start && path[start - 1] != '/')
		start--;
	return (struct sets_span){path + start, end - start};
}

/* Whether the component may be ours where no real file has its name. */
static bool is_reserved(struct sets_span component)
{
	enum sets_cue cue = sets_cue_find(component, NULL);

	return (cue != SETS_CUE_NONE && cue != SETS_CUE_VAULT) ||
	       sets_span_is(component, &SETS_ROOT[1]);
}

static bool names_a_vault(const char *path)
{
	struct sets_span rest = {path, strlen(path)}, component;

	while (sets_path_next(&rest, &component))
		if (sets_cue_find(component, NULL) == SETS_CUE_VAULT)
			return true;
	return false;
}

/*
 * We go by the name: reading the file would drop the program's locks on it. A compressed file with
 * no suffix holds one of its own name.
 */
static bool suggests_archive(struct sets_span file, struct sets_span inside)
{
	return sets_name_suggests_archive(file) || (inside.length && inside.length == file.length &&
						    !memcmp(file.at, inside.at, file.length));
}

static int stat_prefix(int at, char *path, size_t end, struct stat *st)
{
	char kept = path[end];

	path[end] = '\0';
	int result = REAL(fstatat)(at, path, st, AT_EMPTY_PATH);
	path[end] = kept;
	return result;
}

/* The length of the longest prefix that exists, or -1. */
static ssize_t existing_prefix(int at, char *path, unsigned how, bool *is_link)
{
	size_t length = strlen(path), end = without_slashes(path, length);
	bool skip = (how & ROUTE_NOFOLLOW) && end == length &&
		    !is_reserved(last_component(path, length));

	*is_link = false;
	for (; end && !(end == 1 && *path == '/'); skip = false) {
		if (!skip) {
			char kept = path[end], byte;

			path[end] = '\0';
			*is_link = REAL(readlinkat)(at, path, &byte, 1) >= 0;
			path[end] = kept;
			if (*is_link || errno == EINVAL)
				break;
			if (errno != ENOENT && errno != ENOTDIR)
				return -1;
		}
		end = without_slashes(path, (size_t)(last_component(path, end).at - path));
	}
	return (ssize_t)end;
}

/* The finding is at the first *end bytes of path; for a HANDLE, st is the kernel's stat of it. */
static enum finding probe(int at, char *path, unsigned how, size_t *end, struct stat *st)
{
	bool is_link;
	ssize_t length = existing_prefix(at, path, how, &is_link);

	if (length < 0)
		return NOTHING;
	*end = (size_t)length;
	struct sets_span rest = {path + length, strlen(path + length)}, next = {0};
	bool goes_on = rest.length;
	sets_path_next(&rest, &next);

	if (is_link && !goes_on && (how & ROUTE_NOFOLLOW))
		return NOTHING;
	if (goes_on && sets_is_wildcard_match(last_component(path, *end)) &&
	    !stat_prefix(at, path, *end, st) && S_ISREG(st->st_mode))
		return NOTHING;
	if (is_link) {
		if (stat_prefix(at, path, *end, st))
			return LINK;
		if (sets_kind_of(st->st_mode, st->st_nlink))
			return HANDLE;
		if (S_ISREG(st->st_mode) && goes_on)
			return LINK;
	}
	if (goes_on && suggests_archive(last_component(path, *end), next) &&
	    !stat_prefix(at, path, *end, st) && S_ISREG(st->st_mode))
		return LAYER;
	if (!is_reserved(next))
		return NOTHING;
	if (*next.at == '.')
		return LAYER;
	struct stat root;
	return !stat_prefix(at, path, *end, st) && !REAL(fstatat)(AT_FDCWD, "/", &root, 0) &&
			       st->st_dev == root.st_dev && st->st_ino == root.st_ino
		       ? ROOT
		       : NOTHING;
}

/* Whether the kernel would find it even in a removed directory: ".", or a path through "..". */
static bool stays_or_climbs(const char *path)
{
	while (path[0] == '.' && path[1] == '/')
		path += 1 + strspn(path + 1, "/");
	if (*path != '.')
		return !*path;
	path += 1 + (path[1] == '.');
	return !*path || *path == '/';
}

static bool leads_to_a_descriptor(const char *path, unsigned how, struct stat *st)
{
	return (how & ROUTE_ALTER) && !(how & ROUTE_NOFOLLOW) && sets_holding &&
	       (!strncmp(path, "/proc/", 6) || !strncmp(path, "/dev/", 5)) &&
	       !REAL(fstatat)(AT_FDCWD, path, st, 0) && sets_kind_of(st->st_mode, st->st_nlink);
}

/*
 * The last link into /sets that a path went through: its length, and a hash of its spelling. A walk
 * goes through the same one for every file, and one call then tells that a path is ours.
 */
static _Atomic uint64_t last_link;

static uint64_t spelling_of(const char *path, size_t length)
{
	return (uint64_t)length << 32 | sets_short_hash((struct sets_span){path, length});
}

/* The length of that link, if the path goes on after it; or 0. */
static size_t last_link_in(const char *path)
{
	uint64_t known = atomic_load_explicit(&last_link, memory_order_relaxed);
	size_t length = known >> 32;

	return length && strnlen(path, length + 1) > length && path[length] == '/' &&
			       spelling_of(path, length) == known
		       ? length
		       : 0;
}

bool sets_suspect_before(int at, const char *path, unsigned how)
{
	struct sets_held held;
	int error = errno;
	bool suspect;

	if (!path || (!*path && !(how & ROUTE_EMPTY)) || sets_only_watches)
		return false;
	if (*path == '/')
		suspect = sets_name_is_rooted(path) || leads_to_a_descriptor(path, how, &held.raw);
	else
		suspect = stays_or_climbs(path) && (at == AT_FDCWD || sets_holding) &&
			  sets_identify_base(at, &held);
	errno = error;
	return suspect || ((how & ROUTE_CREATE) && is_reserved(last_component(path, strlen(path))));
}

bool sets_suspect_early(int at, const char *path, unsigned how)
{
	return (path && last_link_in(path)) || sets_suspect_before(at, path, how);
}

/*
 * A compiler misses thousands of files, so one call rules out what it can: with no reserved name in
 * it, only a link could make a missing path ours. Where the call is refused, we learn nothing.
 */
static bool is_plainly_missing(int at, const char *path)
{
	struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS};
	struct sets_span rest = {path, strlen(path)}, component;

	while (sets_path_next(&rest, &component))
		if (is_reserved(component))
			return false;
	long fd = REAL(syscall)(SYS_openat2, at, path, &how, sizeof(how));
	if (fd >= 0)
		REAL(close)((int)fd);
	return fd < 0 && errno == ENOENT;
}

bool sets_suspect_after(int at, const char *path, unsigned how)
{
	int error = errno;
	struct sets_held held;

	if ((error != ENOENT && error != ENOTDIR) || !path || !*path)
		return false;
	if (*path != '/' && sets_identify_base(at, &held))
		return true;
	if (sets_only_watches)
		return false;
	if (error == ENOENT && strchr(path, '/') && is_plainly_missing(at, path)) {
		errno = error;
		return false;
	}
	size_t length = strnlen(path, PATH_MAX - 1), end;
	char copy[length + 1];
	*(char *)mempcpy(copy, path, length) = '\0';
	bool suspect = probe(at, copy, how, &end, &held.raw) != NOTHING;
	errno = error;
	return suspect;
}

/* Put `with` in place of the bytes from `start` to `end`, in a text of PATH_MAX. */
static bool replace(char *text, size_t start, size_t end, const char *with, size_t length)
{
	size_t tail = strlen(text + end) + 1;

	if (start + length + tail > PATH_MAX)
		return false;
	memmove(text + start + length, text + end, tail);
	memcpy(text + start, with, length);
	return true;
}

static bool expand_link(int at, char *path, size_t end, bool only_ours)
{
	char link[PATH_MAX], kept = path[end];

	path[end] = '\0';
	ssize_t length = REAL(readlinkat)(at, path, link, sizeof(link) - 1);
	path[end] = kept;
	if (length <= 0)
		return false;
	link[length] = '\0';
	return (!only_ours || sets_name_is_rooted(link)) &&
	       replace(path, *link == '/' ? 0 : (size_t)(last_component(path, end).at - path), end,
		       link, (size_t)length);
}

static bool make_absolute(int at, char *path)
{
	char dir[PATH_MAX], link[FD_PATH_MAX];

	if (*path == '/')
		return true;
	ssize_t length = at != AT_FDCWD ? REAL(readlinkat)(AT_FDCWD, sets_fd_path(at, link), dir,
							   sizeof(dir) - 1)
			 : REAL(getcwd)(dir, sizeof(dir)) ? (ssize_t)strlen(dir)
							  : -1;
	if (length <= 0 || *dir != '/')
		return false;
	dir[length++] = '/';
	return replace(path, 0, 0, dir, (size_t)length);
}

static bool start_at(struct sets_target *target, size_t end, const struct stat *st)
{
	target->dev = st->st_dev;
	target->ino = st->st_ino;
	target->via_length = end;
	target->path = target->via + end + strspn(target->via + end, "/");
	return true;
}

/* A directory that a watchdog lists is, for all else, the one at its path. */
static bool start_at_watched(char *text, const struct stat *st)
{
	char dir[PATH_MAX + sizeof(SETS_ROOT "/file/")], *path = stpcpy(dir, SETS_ROOT "/file");

	if (sets_watch_path_of(st, path))
		return false;
	return replace(text, 0, 0, dir,
		       (size_t)(stpcpy(path + strlen(path), *text ? "/" : "") - dir));
}

static bool is_suspect(int at, const char *path, unsigned how)
{
	struct stat st;

	return sets_suspect_before(at, path, how) ||
	       (REAL(fstatat)(at, path, &st, ROUTE_AT(how)) && sets_suspect_after(at, path, how));
}

static bool resolve(struct sets_target *target, char *text, unsigned how)
{
	struct sets_held base;
	size_t end = last_link_in(text);

	if (end && expand_link(target->at, text, end, true))
		return true;
	/* It is no such link here, so the path is judged as if we had never seen one. */
	if (end) {
		last_link = 0;
		if (!is_suspect(target->at, text, how))
			return false;
	}
	if (*text != '/' && sets_identify_base(target->at, &base))
		return base.kind == SETS_KIND_WATCHED ? start_at_watched(text, &base.raw)
						      : start_at(target, 0, &base.raw);
	for (int links = 0; !sets_name_is_rooted(text); links++) {
		switch (probe(target->at, text, how, &end, &base.raw)) {
		case NOTHING:
			return false;
		case LINK:
			if (links == LINKS_MAX || !expand_link(target->at, text, end, false))
				return false;
			if (!links && sets_name_is_rooted(text))
				last_link = spelling_of(target->spelt, end);
			break;
		case HANDLE:
			return start_at(target, end, &base.raw);
		case ROOT:
			return replace(text, 0, end + strspn(text + end, "/"), "/", 1);
		case LAYER:
			return make_absolute(target->at, text) && !names_a_vault(text);
		}
	}
	return true;
}

struct sets_target *sets_resolve(struct sets_route *route, int at, const char *path, unsigned how)
{
	size_t length = strlen(path);
	int error = errno;

	if (length >= sizeof(route->text))
		return NULL;
	memcpy(route->text, path, length + 1);
	route->target = (struct sets_target){
		.path = route->text, .at = at, .via = route->text, .spelt = path};
	bool ours = resolve(&route->target, route->text, how);
	errno = error;
	return ours ? &route->target : NULL;
}

struct sets_target *sets_examine(struct sets_route *route, int at, const char *path, unsigned how)
{
	int error = errno;
	bool suspect = is_suspect(at, path, how);

	errno = error;
	return suspect ? sets_resolve(route, at, path, how) : NULL;
}

struct sets_target *sets_plain_target(struct sets_route *route, int at, const char *path)
{
	*route->text = '\0';
	route->target = (struct sets_target){
		.path = route->text, .at = at, .via = route->text, .spelt = path};
	return path && *path && replace(route->text, 0, 0, path, strlen(path)) &&
			       make_absolute(at, route->text)
		       ? &route->target
		       : NULL;
}

bool sets_is_ours(int at, const char *path, unsigned how)
{
	struct sets_route route;

	return sets_examine(&route, at, path, how);
}
