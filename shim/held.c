/* Our descriptors: the table of kinds, telling them from the program's own, and closing them. */
#include "config.h"

#include "shim/held.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#define MEMOS 16

static const struct sets_kind_ops read_only = {.sync = sets_sync_by_name};

static const struct sets_kind_ops *const kinds[SETS_KINDS] = {
	[SETS_KIND_DIRECTORY] = &read_only,	    [SETS_KIND_COPY] = &read_only,
	[SETS_KIND_STAND_IN] = &sets_kind_stand_in, [SETS_KIND_WATCHED] = &sets_kind_watched,
	[SETS_KIND_WORKING] = &sets_kind_working,   [SETS_KIND_SPARSE] = &sets_kind_sparse,
};

atomic_uint sets_holding;

/* The working directory has been found not to be ours. */
static atomic_bool cwd_is_plain;

/* Most programs fstat a file just after they open it. A memo that is busy is passed over. */
static struct memo {
	atomic_flag busy;
	unsigned long era;
	struct stat raw, st;
} memos[MEMOS];
static atomic_ulong changes;

const struct sets_kind_ops *sets_ops_of(enum sets_kind kind)
{
	static const struct sets_kind_ops native;

	return kinds[kind] ? kinds[kind] : &native;
}

unsigned sets_held_with(size_t operation)
{
	unsigned found = 0;

	for (unsigned kind = 0; kind < SETS_KINDS; kind++) {
		void (*function)(void);

		memcpy(&function, (const char *)sets_ops_of(kind) + operation, sizeof(function));
		found |= function ? 1U << kind : 0;
	}
	return found & sets_holding;
}

void sets_hold(unsigned more)
{
	const unsigned written = 1U << SETS_KIND_WORKING | 1U << SETS_KIND_SPARSE;

	/* A file that is being written turns from either kind into the other. */
	more |= more & written ? written : 0;
	if (!(more & ~sets_holding))
		return;
	sets_holding |= more;
	if (HELD_WITH(read) | HELD_WITH(write) | HELD_WITH(closed))
		sets_stdio_serve();
}

bool sets_identify(int fd, struct sets_held *held)
{
	int error = errno;

	held->fd = fd;
	held->kind = REAL(fstatat)(fd, "", &held->raw, AT_EMPTY_PATH)
			     ? SETS_KIND_NONE
			     : sets_kind_of(held->raw.st_mode, held->raw.st_nlink);
	if (held->kind)
		sets_hold(1U << held->kind);
	errno = error;
	return held->kind;
}

/* A child of vfork shares this memory but not the directory, so a holder always looks. */
bool sets_identify_base(int at, struct sets_held *held)
{
	if (at == AT_FDCWD && cwd_is_plain && !sets_holding)
		return false;
	bool ours = sets_identify(at, held);
	if (at == AT_FDCWD)
		cwd_is_plain = !ours;
	return ours;
}

void sets_forget_cwd(void)
{
	cwd_is_plain = false;
	sets_watch_forget(AT_FDCWD);
}

struct sets_target sets_target_of(const struct sets_held *held)
{
	return (struct sets_target){
		.dev = held->raw.st_dev, .ino = held->raw.st_ino, .path = "", .at = held->fd};
}

unsigned long sets_era(void)
{
	return (unsigned long)time(NULL) + changes;
}

void sets_remember_stat(const struct sets_held *held, const struct stat *st)
{
	if (!held) {
		changes++;
		return;
	}
	struct memo *memo = &memos[held->raw.st_ino % MEMOS];
	if ((held->kind != SETS_KIND_COPY && held->kind != SETS_KIND_STAND_IN) ||
	    atomic_flag_test_and_set(&memo->busy))
		return;
	memo->raw = held->raw;
	memo->era = sets_era();
	memo->st = *st;
	atomic_flag_clear(&memo->busy);
}

static bool is_unchanged(const struct stat *then, const struct stat *now)
{
	return then->st_dev == now->st_dev && then->st_ino == now->st_ino &&
	       then->st_mode == now->st_mode && then->st_size == now->st_size &&
	       !memcmp(&then->st_ctim, &now->st_ctim, sizeof(now->st_ctim));
}

int sets_held_stat(const struct sets_held *held, struct stat *st)
{
	struct memo *memo = &memos[held->raw.st_ino % MEMOS];
	struct sets_target target = sets_target_of(held);

	if (held->kind == SETS_KIND_WATCHED)
		return sets_watch_fstat(held, st);
	if (!atomic_flag_test_and_set(&memo->busy)) {
		bool known = memo->era == sets_era() && is_unchanged(&memo->raw, &held->raw);

		if (known)
			*st = memo->st;
		atomic_flag_clear(&memo->busy);
		if (known)
			return 0;
	}
	if (sets_target_stat(&target, 0, st))
		return -1;
	sets_remember_stat(held, st);
	return 0;
}

int sets_sync_by_name(const struct sets_held *held)
{
	struct sets_target target = sets_target_of(held);
	struct sets_query query;

	sets_query_start(&query, SETS_OP_GUEST_SYNC, &target);
	return sets_query_send(&query);
}

bool sets_before_close(int fd, struct sets_held *held)
{
	int error = errno;

	sets_watch_forget(fd);
	if (!sets_holds(fd, HELD_WITH(closed), held))
		return false;
	bool wanted = !kinds[held->kind]->closing || kinds[held->kind]->closing(held);
	errno = error;
	return wanted;
}

int sets_after_close(const struct sets_held *held, int result)
{
	int error = errno;

	if (sets_ops_of(held->kind)->closed(held))
		return -1;
	errno = error;
	return result;
}

EXPORT int close(int fd)
{
	struct sets_held held;

	if (!sets_before_close(fd, &held))
		return REAL(close)(fd);
	return sets_after_close(&held, REAL(close)(fd));
}
TWIN(close, __close);

int sets_close_fd(int fd)
{
	return close(fd);
}

/* As on a disk, the failure of the close that this implies is not reported. */
static int after_dup(const struct sets_held *replaced, int result)
{
	int error = errno;

	sets_after_close(replaced, 0);
	errno = error;
	return result;
}

EXPORT int dup2(int from, int to)
{
	struct sets_held held;

	if (from == to || !sets_before_close(to, &held))
		return REAL(dup2)(from, to);
	return after_dup(&held, REAL(dup2)(from, to));
}
TWIN(dup2, __dup2);

EXPORT int dup3(int from, int to, int flags)
{
	struct sets_held held;

	if (!sets_before_close(to, &held))
		return REAL(dup3)(from, to, flags);
	return after_dup(&held, REAL(dup3)(from, to, flags));
}

int sets_before_exit(int status)
{
	unsigned waiting = HELD_WITH(exit);
	int (*last)(int) = NULL;

	for (unsigned kind = 0; kind < SETS_KINDS; kind++) {
		int (*tell)(int) = sets_ops_of(kind)->exit;

		if ((waiting & 1U << kind) && tell && tell != last) {
			last = tell;
			status = last(status);
		}
	}
	return status;
}

EXPORT void _exit(int status)
{
	REAL(_exit)(sets_before_exit(status));
	__builtin_unreachable();
}
TWIN(_exit, _Exit);
