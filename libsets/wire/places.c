#include "config.h"

#include "wire/places.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdbool.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static const struct {
	const char *in_sets_home, *variable, *in_home;
} dirs[] = {
	[SETS_DIR_CONFIG] = {"", "XDG_CONFIG_HOME", "/.config"},
	[SETS_DIR_DATA] = {"/data", "XDG_DATA_HOME", "/.local/share"},
	[SETS_DIR_STATE] = {"/state", "XDG_STATE_HOME", "/.local/state"},
	[SETS_DIR_CACHE] = {"/cache", "XDG_CACHE_HOME", "/.cache"},
	[SETS_DIR_RUN] = {"/run", "XDG_RUNTIME_DIR", NULL},
};

const char *sets_env_get(char *const *env, const char *name)
{
	size_t length = strlen(name);

	for (env = env ? env : environ; env && *env; env++)
		if (**env == *name && !strncmp(*env, name, length) && (*env)[length] == '=')
			return (*env)[length + 1] ? *env + length + 1 : NULL;
	return NULL;
}

/* Append the strings up to a NULL to the one in out. */
static int append(char *out, size_t size, const char *const *parts)
{
	for (size_t length = strlen(out); *parts; parts++) {
		size_t more = strlen(*parts);

		if (length + more >= size) {
			errno = ENAMETOOLONG;
			return -1;
		}
		memcpy(out + length, *parts, more + 1);
		length += more;
	}
	return 0;
}

#define APPEND(out, size, ...) append(out, size, (const char *const[]){__VA_ARGS__, NULL})

/* A variable that su or a container has left naming someone else's directory is of no use. */
static const char *usable(char *const *env, const char *variable)
{
	const char *path = sets_env_get(env, variable);

	if (!path || *path != '/')
		return NULL;
	return !syscall(SYS_faccessat, AT_FDCWD, path, W_OK) ? path : NULL;
}

static int base_dir(char *const *env, enum sets_dir dir, char *out, size_t size)
{
	const char *instance = sets_env_get(env, "SETS_HOME");

	if (instance && *instance != '/' &&
	    (syscall(SYS_getcwd, out, size) < 0 || APPEND(out, size, "/")))
		return -1;
	if (instance)
		return APPEND(out, size, instance, dirs[dir].in_sets_home);

	const char *base = dir == SETS_DIR_RUN ? usable(env, dirs[dir].variable)
					       : sets_env_get(env, dirs[dir].variable);
	if (base && *base == '/')
		return APPEND(out, size, base, "/sets");
	const char *home = dir == SETS_DIR_CONFIG ? sets_env_get(env, "HOME")
			   : dirs[dir].in_home	  ? usable(env, "HOME")
						  : NULL;
	if (home)
		return APPEND(out, size, home, dirs[dir].in_home, "/sets");

	char digits[16] = "", *uid = digits + sizeof(digits) - 1;
	for (uid_t rest = geteuid(); rest || !*uid; rest /= 10)
		*--uid = (char)('0' + rest % 10);
	/* A job started by cron must find the same daemon as the user's login. */
	if (dir == SETS_DIR_RUN && !APPEND(out, size, "/run/user/", uid) &&
	    !syscall(SYS_faccessat, AT_FDCWD, out, W_OK))
		return APPEND(out, size, "/sets");
	*out = '\0';
	return APPEND(out, size, "/tmp/sets-", uid,
		      dir == SETS_DIR_RUN ? "" : dirs[dir].in_sets_home);
}

int sets_dir_path(char *const *env, enum sets_dir dir, const char *file, char *out, size_t size)
{
	*out = '\0';
	return base_dir(env, dir, out, size) ? -1 : APPEND(out, size, *file ? "/" : "", file);
}

static int find_own_object(struct dl_phdr_info *object, size_t size, void *name)
{
	uintptr_t own = (uintptr_t)dirs - object->dlpi_addr;

	(void)size;
	for (int i = 0; i < object->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &object->dlpi_phdr[i];

		if (segment->p_type == PT_LOAD && own - segment->p_vaddr < segment->p_memsz) {
			*(const char **)name = object->dlpi_name;
			return 1;
		}
	}
	return 0;
}

/* The directory of the program or library that holds this code. */
static int own_dir(char *out, size_t size)
{
	const char *library = "";

	dl_iterate_phdr(find_own_object, &library);
	*out = '\0';
	if (*library) {
		if (APPEND(out, size, library))
			return -1;
	} else {
		long length = syscall(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", out, size - 1);

		if (length < 0)
			return -1;
		out[length] = '\0';
	}
	char *slash = strrchr(out, '/');
	if (!slash)
		return -1;
	*slash = '\0';
	return 0;
}

static bool exists(const char *path)
{
	return !syscall(SYS_faccessat, AT_FDCWD, path, F_OK);
}

int sets_installed_path(const char *file, char *out, size_t size)
{
	if (!own_dir(out, size)) {
		char *slash = strrchr(out, '/');

		if (slash) {
			slash[1] = '\0';
			if (!APPEND(out, size, file) && exists(out))
				return 0;
		}
	}
	*out = '\0';
	if (APPEND(out, size, strncmp(file, "bin/", 4) ? SETS_LIBDIR : SETS_BINDIR,
		   strchr(file, '/')))
		return -1;
	return exists(out) ? 0 : -1;
}
