/* A program's arguments: sets are expanded before main, and later names are fetched ahead. */
#include "config.h"

#include "shim/exec.h"

#include "name/name.h"
#include "wire/frame.h"
#include "wire/logins.h"
#include "wire/places.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPANSION_FAILED 2
#define EXPECTED_MIN 2 /* one more name is as likely a destination */
#define EXPECT_ATTEMPTS 8

typedef int main_fn(int argc, char **argv, char **env);
int __libc_start_main(main_fn *main, int argc, char **argv, void (*init)(void), void (*fini)(void),
		      void (*loader_fini)(void), void *stack_end);

static char **arguments;
static int argument_count;

struct expansion {
	struct sets_query query;
	char **words;
	size_t count, capacity;
};

static bool has_prefix(const char *argument)
{
	return !strncmp(argument, SETS_GUEST_PREFIX, strlen(SETS_GUEST_PREFIX));
}

bool sets_looks_like_a_set(const char *argument)
{
	return has_prefix(argument) || (sets_name_is_rooted(argument) && strpbrk(argument, "*?[{"));
}

/* The value of a variable that is meant for us alone, which it removes. bash has its own getenv. */
static const char *take_variable(char **env, const char *name)
{
	size_t length = strlen(name);
	const char *value = NULL;
	char **kept = env;

	for (; env && *env; env++) {
		if (**env == *name && !strncmp(*env, name, length) && (*env)[length] == '=')
			value = *env + length + 1;
		else if (kept++ != env)
			kept[-1] = *env;
	}
	while (kept != env)
		*kept++ = NULL;
	return value;
}

/* For a program that was started where exec.c could not see: by system(), or by a static one. */
static bool parent_is_preloaded(void)
{
	char path[64], *variable = NULL;
	bool found = false;
	size_t size;

	stpcpy(sets_put_number(stpcpy(path, "/proc/"), (unsigned long)getppid()), "/environ");
	FILE *env = fopen(path, "re");
	while (env && !found && getdelim(&variable, &size, '\0', env) > 0)
		found = !strncmp(variable, "LD_PRELOAD=", 11) && strstr(variable, SETS_SHIM_FILE);
	free(variable);
	if (env)
		fclose(env);
	return found;
}

static int add_word(struct expansion *expansion, char *word)
{
	if (expansion->count == expansion->capacity) {
		size_t capacity = 2 * expansion->capacity + 64;
		char **words = reallocarray(expansion->words, capacity, sizeof(char *));

		if (!words || capacity > INT_MAX)
			return sets_refuse(E2BIG);
		expansion->words = words;
		expansion->capacity = capacity;
	}
	expansion->words[expansion->count++] = word;
	return 0;
}

/* Move a member's login to the environment. A second one for the same server stays where it is. */
static void hide_login(char *path)
{
	const char *list = sets_env_get(NULL, SETS_LOGINS_VARIABLE);
	char bare[PATH_MAX], *longer;
	struct sets_login known;
	struct sets_name name;

	if (sets_name_parse(path, &name) || !name.user.at || strchr(path, '\n') ||
	    sets_name_public(path, bare, sizeof(bare)) < 0 || !strcmp(path, bare))
		return;
	int length = (int)(name.path.at - path);
	if (sets_login_find(list, &name, &known)) {
		if (sets_span_is((struct sets_span){path, (size_t)length}, known.line))
			stpcpy(path, bare);
	} else if (asprintf(&longer, "%s%.*s\n", list ? list : "", length, path) > 0) {
		if (!REAL(setenv)(SETS_LOGINS_VARIABLE, longer, true))
			stpcpy(path, bare);
		free(longer);
	}
}

static int add_members(struct sets_exchange *exchange)
{
	size_t length = exchange->reply->payload;
	char *paths = malloc(length + 1);
	int failed = 0;

	if (!paths)
		return -1;
	*(char *)mempcpy(paths, exchange->room, length) = '\0';
	for (char *path = paths, *next; path < paths + length; path = next) {
		next = path + strlen(path) + 1;
		hide_login(path);
		failed |= add_word((struct expansion *)exchange, path);
	}
	return failed; /* NOLINT(clang-analyzer-unix.Malloc): arguments last as long as the process
			*/
}

static _Noreturn void give_up(const char *argument, const char *cause)
{
	if (argument)
		sets_say_about(argument, cause);
	else
		sets_say(cause, NULL);
	_exit(EXPANSION_FAILED);
}

static void expand_one(struct expansion *expansion, const char *spec)
{
	char cwd[PATH_MAX], cause[SETS_SHIM_CAUSE] = "";
	struct sets_target target = {.path = getcwd(cwd, sizeof(cwd)) ? cwd : ""};
	struct sets_query *query = &expansion->query;

	sets_query_start(query, SETS_OP_GUEST_EXPAND, &target);
	sets_msg_put_text(&query->request, spec);
	query->exchange.room = sets_scratch(SETS_PAYLOAD_MAX);
	query->exchange.room_size = SETS_PAYLOAD_MAX;
	query->exchange.part = add_members;
	query->exchange.cause = cause;
	query->exchange.about = NULL;
	if (!query->exchange.room || sets_query_send(query))
		give_up(*cause ? NULL : spec, *cause ? cause : strerror(errno));
	munmap(query->exchange.room, SETS_PAYLOAD_MAX);
}

/* The environment follows, as on the stack: some runtimes look for it there. */
static void expand_arguments(int *argc, char ***argv)
{
	struct expansion expansion = {0};
	struct stat st;
	int failed = add_word(&expansion, **argv);

	for (int i = 1; i < *argc; i++) {
		char *word = (*argv)[i];

		if (!sets_looks_like_a_set(word) || !lstat(word, &st))
			failed |= add_word(&expansion, word);
		else
			expand_one(&expansion,
				   word + (has_prefix(word) ? strlen(SETS_GUEST_PREFIX) : 0));
	}
	*argc = (int)expansion.count;
	failed |= add_word(&expansion, NULL);
	for (char **variable = environ; variable && *variable; variable++)
		failed |= add_word(&expansion, *variable);
	for (int i = 0; i < 3; i++)
		failed |= add_word(&expansion, NULL);
	if (failed)
		give_up(NULL, strerror(errno));
	*argv = expansion.words;
}

/* This is the first handler, so it runs last, after the destructors. */
static void finish(int status, void *unused)
{
	(void)unused;
	if (!HELD_WITH(exit))
		return;
	fcloseall(); /* which only flushes, and unlike fflush waits for no other thread */
	int final = sets_before_exit(status);
	if (final != status)
		REAL(_exit)(final);
}

EXPORT int __libc_start_main(main_fn *main, int argc, char **argv, void (*init)(void),
			     void (*fini)(void), void (*loader_fini)(void), void *stack_end)
{
	const char *holding = take_variable(environ, HOLDING_VARIABLE);
	const char *expand = take_variable(environ, SETS_EXPAND_VARIABLE);
	bool has_set = false;
	int error = errno;

	if (holding)
		sets_hold((unsigned)strtoul(holding, NULL, 10));
	sets_only_watches = getenv(SETS_OBEY_VARIABLE);
	for (int i = 1; i < argc && !has_set && !sets_only_watches; i++)
		has_set = sets_looks_like_a_set(argv[i]);
	if (has_set && (expand ? strtol(expand, NULL, 10) == getpid() : !parent_is_preloaded()))
		expand_arguments(&argc, &argv);
	arguments = argv;
	argument_count = argc;
	on_exit(finish, NULL);
	errno = error;
	return REAL(__libc_start_main)(main, argc, argv, init, fini, loader_fini, stack_end);
}

/* Returns whether there were enough to be worth it. */
static bool expect_from(int first, const struct sets_target *opened, bool content)
{
	char *paths = sets_scratch(SETS_PAYLOAD_MAX), *end = paths;
	struct sets_query query;
	struct sets_route route;
	int count = 0;

	if (!paths)
		return false;
	for (int i = first; i < argument_count && arguments[i]; i++) {
		const struct sets_target *target =
			*arguments[i] == '-' ? NULL
					     : sets_examine(&route, AT_FDCWD, arguments[i], 0);

		if (end + PATH_MAX > paths + SETS_PAYLOAD_MAX)
			break;
		if (target && target->dev == opened->dev && target->ino == opened->ino) {
			end = stpcpy(end, target->path) + 1;
			count++;
		}
	}
	if (count >= EXPECTED_MIN) {
		sets_query_start(&query, SETS_OP_GUEST_EXPECT, opened);
		sets_msg_put(&query.request, content);
		query.exchange.payload = paths;
		query.exchange.payload_length = (size_t)(end - paths);
		sets_query_send(&query);
	}
	munmap(paths, SETS_PAYLOAD_MAX);
	return count >= EXPECTED_MIN;
}

void sets_expect_arguments(const struct sets_target *target, bool content)
{
	static atomic_int attempts[2];
	int error = errno, i = 1;

	if (!target->spelt || attempts[content] >= EXPECT_ATTEMPTS)
		return;
	attempts[content]++;
	while (i < argument_count && arguments[i] && strcmp(arguments[i], target->spelt))
		i++;
	if (i + EXPECTED_MIN < argument_count && expect_from(i + 1, target, content))
		attempts[content] = EXPECT_ATTEMPTS;
	errno = error;
}
