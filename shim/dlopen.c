/*
 * dlopen. The loader makes its own system calls, so a library of ours is given to it as a path in
 * /proc/self/fd.
 */
#include "config.h"

#include "shim/held.h"

#include "wire/frame.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

/*
 * libc looks at its return address to learn whose search path and $ORIGIN apply, so ordinary names
 * must reach it by a jump. Where the compiler cannot be held to that, dlopen is left alone.
 */
#if defined(__x86_64__) || defined(__aarch64__)
#if __has_attribute(musttail)
#define JUMPS
#define JUMP __attribute__((musttail)) return
#elif defined(__OPTIMIZE__) && !defined(__clang__)
#define JUMPS __attribute__((optimize("optimize-sibling-calls")))
#define JUMP return
#endif
#endif

#ifdef JUMPS

#define FD_DIR "/proc/self/fd/"
#define MARK_BITS 64

/*
 * The loader takes two libraries of one name for one, and descriptors' numbers recur. So the name
 * spells a mark of the file, a bit at a time, in components that lead nowhere.
 */
struct name {
	char text[sizeof(FD_DIR) + 2 * (size_t)MARK_BITS + FD_PATH_MAX];
	size_t stem; /* the length before the descriptor's number */
};

static void spell(struct name *name, const struct stat *st, int fd)
{
	uint64_t mark = st->st_ino ^ st->st_dev * UINT64_C(0x9e3779b97f4a7c15);
	char *end = stpcpy(name->text, FD_DIR);

	for (int bit = 0; bit < MARK_BITS; bit++)
		end = stpcpy(end, mark >> bit & 1 ? "./" : "//");
	name->stem = (size_t)(end - name->text);
	sets_put_number(end, (unsigned)fd);
}

static int take_loaded_name(struct dl_phdr_info *object, size_t size, void *arg)
{
	struct name *name = arg;

	(void)size;
	if (strncmp(object->dlpi_name, name->text, name->stem))
		return 0;
	memccpy(name->text, object->dlpi_name, '\0', sizeof(name->text) - 1);
	return 1;
}

/* After a failure of ours, the loader finds nothing either, and sets the message of dlerror(). */
static void *load(const char *path, int flags)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	struct name name = {0};
	struct sets_held held;
	struct stat st;

	if (fd < 0)
		return REAL(dlopen)(path, flags);
	bool is_big = sets_identify(fd, &held) && held.kind == SETS_KIND_STAND_IN;
	int whole = fstat(fd, &st) ? -1 : is_big ? sets_fetch_whole(&held) : fd;
	if (whole >= 0) {
		spell(&name, &st, whole);
		dl_iterate_phdr(take_loaded_name, &name);
	}
	void *library = REAL(dlopen)(whole < 0 ? path : name.text, flags);
	if (whole >= 0 && is_big)
		sets_wire_close(whole);
	sets_wire_close(fd);
	return library;
}

typedef void *dlopen_fn(const char *path, int flags);

static __attribute__((noinline)) dlopen_fn *choose(const char *path)
{
	return path && strchr(path, '/') && sets_is_ours(AT_FDCWD, path, 0) ? load : REAL(dlopen);
}

EXPORT JUMPS void *dlopen(const char *path, int flags)
{
	JUMP choose(path)(path, flags);
}
#endif
