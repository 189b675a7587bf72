/* The working directory, and the canonical name of a file. */
#include "config.h"

#include "shim/route.h"

#include "wire/frame.h"
#include "wire/places.h"

#include <stdlib.h>
#include <string.h>

char *__getcwd_chk(char *out, size_t size, size_t room);
char *__getwd_chk(char *out, size_t room);
char *__realpath_chk(const char *path, char *out, size_t room);

EXPORT int fchdir(int fd)
{
	struct sets_held held;

	if (sets_holds(fd, WATCHED_KIND, &held)) {
		char path[PATH_MAX];

		return sets_watch_path_of(&held.raw, path) ? -1 : chdir(path);
	}
	if (sets_holds(fd, ALL_KINDS, &held) && held.kind != SETS_KIND_DIRECTORY)
		return sets_refuse(ENOTDIR);
	int result = REAL(fchdir)(fd);
	sets_forget_cwd();
	return result;
}

static int enter(const struct sets_target *target)
{
	int fd = sets_target_open(target, O_PATH | O_DIRECTORY | O_CLOEXEC, 0);

	if (fd < 0)
		return -1;
	int result = REAL(fchdir)(fd);
	sets_wire_close(fd);
	return result;
}

/* Only a path through /proc can take the kernel to a directory of ours. */
EXPORT int chdir(const char *path)
{
	int result = ROUTED(AT_FDCWD, path, 0, REAL(chdir)(path), enter(target));

	sets_forget_cwd();
	return result;
}

/* As getcwd() treats its arguments. */
static char *name_into(const struct sets_target *target, char *out, size_t size)
{
	char name[PATH_MAX];

	if (sets_target_text(SETS_OP_GUEST_NAME, target, name))
		return NULL;
	size_t needed = strlen(name) + 1;
	if (size && size < needed) {
		errno = ERANGE;
		return NULL;
	}
	out = out ? out : malloc(size ? size : needed);
	return out ? memcpy(out, name, needed) : NULL;
}

EXPORT char *getcwd(char *out, size_t size)
{
	int error = errno;
	char *result = REAL(getcwd)(out, size);
	struct sets_held held;

	if (result || errno != ENOENT || !sets_identify(AT_FDCWD, &held))
		return result;
	struct sets_target target = sets_target_of(&held);
	errno = error;
	return name_into(&target, out, size);
}

EXPORT char *__getcwd_chk(char *out, size_t size, size_t room)
{
	return size > room ? REAL(__getcwd_chk)(out, size, room) : getcwd(out, size);
}

EXPORT char *getwd(char *out)
{
	return getcwd(out, PATH_MAX);
}

EXPORT char *__getwd_chk(char *out, size_t room)
{
	return getcwd(out, room);
}

EXPORT char *get_current_dir_name(void)
{
	const char *logical = sets_env_get(NULL, "PWD");
	struct stat here, there;

	if (logical && !stat(".", &here) && !stat(logical, &there) && here.st_dev == there.st_dev &&
	    here.st_ino == there.st_ino)
		return strdup(logical);
	return getcwd(NULL, 0);
}

EXPORT char *realpath(const char *path, char *out)
{
	return ROUTED(AT_FDCWD, path, 0, REAL(realpath)(path, out),
		      name_into(target, out, out ? PATH_MAX : 0));
}

EXPORT char *__realpath_chk(const char *path, char *out, size_t room)
{
	return room < PATH_MAX ? REAL(__realpath_chk)(path, out, room) : realpath(path, out);
}

EXPORT char *canonicalize_file_name(const char *path)
{
	return realpath(path, NULL);
}
