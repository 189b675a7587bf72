/* Wildcards: glob and wordexp, and those of the shells that take an archive for a directory. */
#include "config.h"

#include "shim/route.h"

#include <dirent.h>
#include <glob.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <wordexp.h>

#define SEEN_BITS (1 << 20)

/*
 * These shells tell a directory by putting a slash after its name, which must not make a directory
 * of every archive. dash tries each entry as it reads it. zsh lists first and tries afterwards, so
 * the names are remembered, as bits, until it blocks SIGCHLD, as it does around each command.
 */
static bool is_dash, is_zsh;
static const struct dirent *last_read;
static unsigned char *seen;
static bool has_seen;

static __attribute__((constructor)) void recognise_shell(void)
{
	const char *name = program_invocation_short_name;

	name += *name == '-';
	is_dash = !strcmp(name, "sh") || !strcmp(name, "dash");
	is_zsh = !strncmp(name, "zsh", 3);
}

static uint32_t bit_of(struct sets_span name)
{
	return sets_short_hash(name) % SEEN_BITS;
}

void sets_wildcard_notice(const struct dirent *entry)
{
	if (is_dash)
		last_read = entry;
	if (!is_zsh || !entry || entry->d_type == DT_DIR ||
	    (!seen && !(seen = sets_scratch(SEEN_BITS / 8))))
		return;
	uint32_t bit = bit_of((struct sets_span){entry->d_name, strlen(entry->d_name)});
	seen[bit / 8] |= 1U << bit % 8;
	has_seen = true;
}

bool sets_is_wildcard_match(struct sets_span name)
{
	if (has_seen)
		return seen[bit_of(name) / 8] & 1U << bit_of(name) % 8;
	return last_read && sets_span_is(name, last_read->d_name);
}

/* A handler, which may run in the middle of a wildcard, blocks every signal. */
EXPORT int sigprocmask(int how, const sigset_t *set, sigset_t *old)
{
	if (has_seen && how == SIG_BLOCK && set && sigismember(set, SIGCHLD) &&
	    !sigismember(set, SIGINT)) {
		memset(seen, 0, SEEN_BITS / 8);
		has_seen = false;
	}
	return REAL(sigprocmask)(how, set, old);
}

static void *glob_opendir(const char *path)
{
	return opendir(path);
}

static struct dirent *glob_readdir(void *dir)
{
	return readdir(dir);
}

static void glob_closedir(void *dir)
{
	closedir(dir);
}

/* The symbol has a version, so that programs which were built for the old glob() keep it. */
EXPORT int glob(const char *pattern, int flags, int (*on_error)(const char *, int), glob_t *found)
{
	if (!found || (flags & GLOB_ALTDIRFUNC))
		return REAL(glob)(pattern, flags, on_error, found);
	found->gl_opendir = glob_opendir;
	found->gl_readdir = glob_readdir;
	found->gl_closedir = glob_closedir;
	found->gl_stat = stat;
	found->gl_lstat = lstat;
	int result = REAL(glob)(pattern, flags | GLOB_ALTDIRFUNC, on_error, found);
	found->gl_flags &= ~GLOB_ALTDIRFUNC;
	return result;
}
TWIN(glob, glob64);

/* Put a word's matches in its place. Returns how many words now stand there, or 0. */
static size_t replace_word(wordexp_t *words, size_t index)
{
	char *pattern = words->we_wordv[index];
	size_t end = words->we_offs + words->we_wordc + 1;
	struct stat st;
	glob_t found = {0};

	if (!strpbrk(pattern, "*?[") || !lstat(pattern, &st))
		return 1;
	int error = glob(pattern, 0, NULL, &found);
	if (error || !sets_is_ours(AT_FDCWD, *found.gl_pathv, ROUTE_NOFOLLOW)) {
		globfree(&found);
		return error != GLOB_NOSPACE;
	}
	size_t count = found.gl_pathc;
	char **all = reallocarray(words->we_wordv, end + count - 1, sizeof(*all));
	if (all) {
		memmove(all + index + count, all + index + 1, (end - index - 1) * sizeof(*all));
		memcpy(all + index, found.gl_pathv, count * sizeof(*all));
		words->we_wordv = all;
		words->we_wordc += count - 1;
		found.gl_pathc = 0;
		free(pattern);
	}
	globfree(&found);
	return all ? count : 0;
}

/*
 * libc lists directories by itself here, and leaves a wildcard that matched nothing as it was. Once
 * the quotes are gone that cannot be told from a literal, so a text with quotes is left to libc.
 */
EXPORT int wordexp(const char *text, wordexp_t *words, int flags)
{
	size_t first = (flags & WRDE_APPEND) && !(flags & WRDE_REUSE) ? words->we_wordc : 0;
	int result = REAL(wordexp)(text, words, flags), error = errno;

	if (result || strpbrk(text, "'\"\\"))
		return result;
	for (size_t count = 1; !result && first < words->we_wordc; first += count)
		if (!(count = replace_word(words, words->we_offs + first)))
			result = WRDE_NOSPACE;
	errno = error;
	return result;
}
