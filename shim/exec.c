/* The exec family: programs that are ours, and what a new program inherits. */
#include "config.h"

#include "shim/exec.h"

#include "name/cue.h"
#include "wire/frame.h"
#include "wire/places.h"

#include <dirent.h>
#include <paths.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>

#define SCRIPTS_MAX 4

static size_t count_of(char *const *vector)
{
	size_t count = 0;

	while (vector && vector[count])
		count++;
	return count;
}

static bool preloads_us(char *const *env)
{
	const char *preload = env ? sets_env_get(env, "LD_PRELOAD") : NULL;

	return preload && strstr(preload, SETS_SHIM_FILE);
}

size_t sets_legacy_start(struct sets_legacy *legacy, char *const *argv, char *const *env)
{
	bool has_set = false;
	size_t added = 0;

	*legacy = (struct sets_legacy){.env = env};
	for (size_t i = 1; argv && argv[0] && argv[i] && !has_set; i++)
		has_set = sets_looks_like_a_set(argv[i]);
	if ((!has_set && !sets_holding) || !preloads_us(env))
		return 1;
	if (has_set && !sets_env_get(env, SETS_EXPAND_VARIABLE))
		legacy->added[added++] = SETS_EXPAND_VARIABLE "=0";
	if (sets_holding) {
		sets_put_number(stpcpy(legacy->holding, HOLDING_VARIABLE "="), sets_holding);
		legacy->added[added++] = legacy->holding;
	}
	legacy->count = count_of(env);
	return legacy->count + added + 1;
}

char *const *sets_legacy_env(struct sets_legacy *legacy, char **room)
{
	if (!legacy->added[0] || !legacy->env)
		return legacy->env;
	char **end = mempcpy(room, legacy->env, legacy->count * sizeof(char *));
	for (size_t i = 0; i < 2 && legacy->added[i]; i++)
		*end++ = legacy->added[i];
	*end = NULL;
	return room;
}

static int abandon(int fd)
{
	struct sets_held held;

	if (!sets_holds(fd, HELD_WITH(abandon), &held) || (REAL(fcntl)(fd, F_GETFD) & FD_CLOEXEC))
		return 0;
	return sets_ops_of(held.kind)->abandon(&held);
}

/* Make every descriptor that the new program inherits usable without us. */
static int abandon_all(void)
{
	_Alignas(struct dirent) char records[1024];
	int dir = REAL(openat)(AT_FDCWD, "/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	int result = 0;

	for (int fd = 0; dir < 0 && fd < FD_SETSIZE && !result; fd++)
		result = abandon(fd);
	if (dir < 0)
		return result;
	for (ssize_t length; (length = REAL(getdents64)(dir, records, sizeof(records))) > 0;) {
		for (char *at = records; at < records + length && !result;) {
			const struct dirent *entry = (void *)at;

			if (*entry->d_name != '.')
				result = abandon((int)strtol(entry->d_name, NULL, 10));
			at += entry->d_reclen;
		}
	}
	sets_wire_close(dir);
	return result;
}

/* The kernel runs only a file with the right mode, which nobody has open for writing. */
static int run_copy(int fd, char *const *argv, char *const *env)
{
	const char *slash = argv && *argv ? strrchr(*argv, '/') : NULL;
	int copy = memfd_create(slash && strlen(slash) < NAME_MAX / 2 ? slash + 1 : "program",
				MFD_CLOEXEC);
	off_t offset = 0;
	ssize_t sent = 1;

	if (copy < 0)
		return -1;
	while (sent > 0)
		sent = sendfile(copy, fd, &offset, INT_MAX);
	if (!sent)
		REAL(fexecve)(copy, argv, env);
	sets_wire_close(copy);
	return -1;
}

static int run(int at, const char *path, char *const *argv, char *const *env, int flags, int depth);

/* argv, with its first word replaced by up to three. */
static int run_interpreter(const char *const words[3], char *const *argv, char *const *env,
			   int depth)
{
	size_t count = count_of(argv), used = 0;
	char *all[count + 4];

	if (depth == SCRIPTS_MAX)
		return sets_refuse(ELOOP);
	for (size_t i = 0; i < 3; i++)
		if (words[i])
			all[used++] = (char *)words[i];
	for (size_t i = 1; i < count; i++)
		all[used++] = argv[i];
	all[used] = NULL;
	return run(AT_FDCWD, words[0], all, env, 0, depth + 1);
}

static int run_ours(const struct sets_target *target, char *const *argv, char *const *env,
		    int depth)
{
	struct sets_script script;
	char name[PATH_MAX];
	struct stat st;

	if (sets_target_stat(target, SETS_GUEST_FOLLOW | SETS_GUEST_MODE, &st))
		return -1;
	if (!S_ISREG(st.st_mode) || !(st.st_mode & 0111))
		return sets_refuse(EACCES);
	int fd = sets_target_open(target, O_RDONLY | O_CLOEXEC, 0);
	if (fd < 0)
		return -1;
	bool is_script = sets_script_read(fd, &script);
	if (!is_script)
		run_copy(fd, argv, env);
	sets_wire_close(fd);

	bool spelt_well = target->at == AT_FDCWD || *target->spelt == '/';
	if (!is_script || (!spelt_well && sets_target_text(SETS_OP_GUEST_NAME, target, name)))
		return -1;
	return run_interpreter((const char *[]){script.interpreter, script.argument,
						spelt_well ? target->spelt : name},
			       argv, env, depth);
}

static int run(int at, const char *path, char *const *argv, char *const *env, int flags, int depth)
{
	return ROUTED(at, path, ROUTE_AT(flags) | ROUTE_ALTER,
		      at == AT_FDCWD && !flags ? REAL(execve)(path, argv, env)
					       : REAL(execveat)(at, path, argv, env, flags),
		      run_ours(target, argv, env, depth));
}

static int execute(int at, const char *path, char *const *argv, char *const *env, int flags,
		   bool or_shell)
{
	struct sets_legacy legacy;
	char *room[sets_legacy_start(&legacy, argv, env)];

	if (HELD_WITH(abandon) && (!preloads_us(env) || sets_program_bypass(at, path)) &&
	    abandon_all())
		return -1;
	env = sets_legacy_env(&legacy, room);
	run(at, path, argv, env, flags, 0);
	if (errno == ENOEXEC && or_shell)
		run_interpreter((const char *[]){_PATH_BSHELL, NULL, path}, argv, env, 0);
	return -1;
}

EXPORT int execveat(int at, const char *path, char *const argv[], char *const env[], int flags)
{
	return execute(at, path, argv, env, flags, false);
}

EXPORT int execve(const char *path, char *const argv[], char *const env[])
{
	return execute(AT_FDCWD, path, argv, env, 0, false);
}

EXPORT int fexecve(int fd, char *const argv[], char *const env[])
{
	return fd < 0 ? sets_refuse(EINVAL) : execute(fd, "", argv, env, AT_EMPTY_PATH, false);
}

EXPORT int execv(const char *path, char *const argv[])
{
	return execve(path, argv, environ);
}

bool sets_search_matters(const char *name)
{
	const char *dirs = sets_env_get(NULL, "PATH");

	return !strchr(name, '/') && dirs &&
	       (strstr(dirs, SETS_ROOT "/") || sets_path_has_cue(dirs));
}

static int search_and_execute(const char *name, char *const *argv, char *const *env, int error)
{
	char room[PATH_MAX];
	const char *path = sets_program_find(name, room);

	return path ? execute(AT_FDCWD, path, argv, env, 0, true) : sets_refuse(error);
}

EXPORT int execvpe(const char *name, char *const argv[], char *const env[])
{
	if (strchr(name, '/'))
		return execute(AT_FDCWD, name, argv, env, 0, true);
	if (HELD_WITH(abandon) || sets_search_matters(name))
		search_and_execute(name, argv, env, ENOENT);
	else
		errno = ENOENT;
	if (errno != ENOENT)
		return -1;

	struct sets_legacy legacy;
	char *room[sets_legacy_start(&legacy, argv, env)];
	REAL(execvpe)(name, argv, sets_legacy_env(&legacy, room));
	return errno == ENOENT || errno == ENOTDIR ? search_and_execute(name, argv, env, errno)
						   : -1;
}

EXPORT int execvp(const char *name, char *const argv[])
{
	return execvpe(name, argv, environ);
}

static int execute_list(int (*how)(const char *, char *const *, char *const *), const char *path,
			const char *first, va_list more, bool has_env)
{
	size_t count = 0;
	va_list counted;

	va_copy(counted, more);
	for (const char *word = first; word; word = va_arg(counted, const char *))
		count++;
	va_end(counted);

	char *argv[count + 2];
	memset(argv, 0, sizeof(argv));
	argv[0] = (char *)first;
	for (size_t i = 1; i <= count; i++)
		argv[i] = va_arg(more, char *);
	return how(path, argv, has_env ? va_arg(more, char *const *) : environ);
}

#define LISTED(how, path, first, has_env)                                                          \
	({                                                                                         \
		va_list more;                                                                      \
		va_start(more, first);                                                             \
		int result = execute_list(how, path, first, more, has_env);                        \
		va_end(more);                                                                      \
		result;                                                                            \
	})

EXPORT int execl(const char *path, const char *first, ...)
{
	return LISTED(execve, path, first, false);
}

EXPORT int execle(const char *path, const char *first, ...)
{
	return LISTED(execve, path, first, true);
}

EXPORT int execlp(const char *name, const char *first, ...)
{
	return LISTED(execvpe, name, first, false);
}

/* libc starts the shell where we cannot see, so the command itself passes on what we hold. */
static const char *with_legacy(const char *command, char **to_free)
{
	if (!command || !sets_holding || !preloads_us(environ) ||
	    asprintf(to_free, "export " HOLDING_VARIABLE "=%u; %s", sets_holding, command) < 0)
		*to_free = NULL;
	return *to_free ? *to_free : command;
}

EXPORT int system(const char *command)
{
	char *longer;
	int status = REAL(system)(with_legacy(command, &longer));

	free(longer);
	return status;
}

EXPORT FILE *popen(const char *command, const char *mode)
{
	char *longer;
	FILE *stream = REAL(popen)(with_legacy(command, &longer), mode);

	free(longer);
	return stream;
}
