#include "config.h"

#include "store/staged.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#define NEW_PREFIX ".sets-upload-"
/* This name is not hidden: after a failure it may hold the only copy. */
#define OLD_PREFIX ".sets-replaced-"
#define DIGITS 16

static const struct sets_stager *stager_of(struct sets_store *store)
{
	return ((struct sets_staged *)store)->stager;
}

bool sets_staged_hides(const char *name, unsigned flags)
{
	size_t length = strlen(NEW_PREFIX);

	return !(flags & SETS_LIST_STAGED) && !strncmp(name, NEW_PREFIX, length) &&
	       strspn(name + length, "0123456789abcdef") == DIGITS && !name[length + DIGITS];
}

char *sets_staged_name(struct sets_call *call, const char *path, const char *prefix)
{
	const char *slash = strrchr(path, '/');
	uint64_t number;
	char *name = getrandom(&number, sizeof(number), 0) < 0
			     ? NULL
			     : sets_format("%.*s%s%0*" PRIx64, slash ? (int)(slash + 1 - path) : 0,
					   path, prefix, DIGITS, number);

	if (!name)
		sets_fail_errno(call, errno);
	return name;
}

/* The old file is set aside, and put back if the new one cannot take its place. */
static int replace_in_steps(struct sets_store *store, struct sets_call *call, const char *from,
			    const char *to)
{
	const struct sets_stager *stager = stager_of(store);
	struct sets_call steady = sets_rule_tidying(call);
	char *old = sets_staged_name(&steady, to, OLD_PREFIX);
	int result = old ? stager->move(store, &steady, to, old, false, false) : -1;

	if (result) {
		sets_fail_as(call, &steady);
	} else if (!(result = stager->move(store, &steady, from, to, false, false))) {
		stager->erase(store, &steady, old, false);
	} else {
		sets_fail_as(call, &steady);
		if (stager->move(store, &steady, old, to, false, false))
			sets_fail(call, EIO, "%s; the old content is now in /%s", call->cause, old);
	}
	free(old);
	return result;
}

static int move_file(struct sets_store *store, struct sets_call *call, const char *from,
		     const char *to, bool replace)
{
	if (!stager_of(store)->move(store, call, from, to, false, replace))
		return 0;
	return replace && call->error == EEXIST ? replace_in_steps(store, call, from, to) : -1;
}

/* Some servers answer a refused or chunked upload by keeping a short file. */
static int check_size(struct sets_call *call, struct sets_file *content, int64_t size)
{
	int64_t back = size > 0;
	char last[2];

	if (content->stat.size == SETS_NO_SIZE && size >= 0) {
		ssize_t got = sets_file_read_all(content, call, last, sizeof(last), size - back);

		if (got < 0 || got == back)
			return got < 0 ? -1 : 0;
	} else if (size == content->stat.size || size == SETS_NO_SIZE) {
		return 0;
	}
	return sets_fail(call, EIO, "the server kept %" PRId64 " bytes, which is not what was sent",
			 size);
}

/* Returns 1 for a failure that changed nothing, and is worth a second try. */
static int commit_once(struct sets_store *store, struct sets_call *call, const char *path,
		       const struct sets_change *change, struct sets_stat *st)
{
	const struct sets_stager *stager = stager_of(store);
	char *temporary = sets_staged_name(call, path, NEW_PREFIX);

	if (!temporary)
		return -1;
	/* There is no old file whose mode or bytes are worth asking about. */
	struct sets_change sent = *change;
	sent.exclusive |= change->own_name;
	bool put = !stager->put(store, call, temporary, path, &sent, st);
	bool failed = !put || check_size(call, change->content, st->size) ||
		      (!change->own_name && sets_rule_commit(store, call, path, change) < 0) ||
		      move_file(store, call, temporary, path, !change->exclusive);
	bool uncreated = false;
	if (failed) {
		struct sets_call tidying = sets_rule_tidying(call);

		uncreated = stager->erase(store, &tidying, temporary, false) && !put;
		if (uncreated)
			sets_rule_explain(store, call, temporary);
	}
	free(temporary);
	/* To FTP a missing directory is a refusal, and someone may have made it since. */
	if (!put && (call->transient ? call->error != EAGAIN : uncreated && call->error == EACCES))
		return 1;
	return failed ? -1 : 0;
}

int sets_staged_commit(struct sets_store *store, struct sets_call *call, const char *path,
		       const struct sets_change *change, struct sets_stat *st)
{
	int result = commit_once(store, call, path, change, st);

	return result < 0 || (result && commit_once(store, call, path, change, st)) ? -1 : 0;
}

static int note_leftover(struct sets_call *call, const char *name, const struct sets_stat *st,
			 void *names)
{
	if (!S_ISREG(st->mode) || !sets_staged_hides(name, 0))
		return sets_fail_errno(call, ENOTEMPTY);
	sets_buf_add(names, name, strlen(name) + 1);
	return 0;
}

/* Uploads that were cut off must not keep a directory that looks empty. */
static int erase_directory(struct sets_store *store, struct sets_call *call, const char *path)
{
	const struct sets_stager *stager = stager_of(store);
	struct sets_buf names = {0};
	int result =
		sets_store_list(store, call, path, NULL, SETS_LIST_STAGED, note_leftover, &names);

	for (size_t at = 0; !result && at < names.length; at += strlen(names.data + at) + 1) {
		char *leftover = sets_path_join(path, names.data + at);

		result = leftover ? stager->erase(store, call, leftover, false)
				  : sets_fail_errno(call, ENOMEM);
		free(leftover);
	}
	sets_buf_free(&names);
	return result ? -1 : stager->erase(store, call, path, true);
}

int sets_staged_remove(struct sets_store *store, struct sets_call *call, const char *path,
		       bool directory)
{
	if (sets_rule_remove(store, call, path, directory))
		return -1;
	return directory ? erase_directory(store, call, path)
			 : stager_of(store)->erase(store, call, path, false);
}

int sets_staged_rename(struct sets_store *store, struct sets_call *call, const char *from,
		       const char *to, unsigned flags)
{
	struct sets_stat moved;
	int exists = sets_rule_rename(store, call, from, to, flags, &moved);

	if (exists < 0 || !strcmp(from, to))
		return exists < 0 ? -1 : 0;
	bool directory = S_ISDIR(moved.mode);
	if (directory && exists && erase_directory(store, call, to))
		return -1;
	return directory ? stager_of(store)->move(store, call, from, to, true, false)
			 : move_file(store, call, from, to, !(flags & SETS_RENAME_NOREPLACE));
}
