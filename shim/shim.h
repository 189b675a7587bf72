/*
 * The shim's inside; docs/shim.md explains the design.
 *
 * An exported function calls libc's own through REAL(). Paths go through route.c, which says
 * whether one is ours; descriptors through held.c, which finds their kind; and what is ours goes to
 * the daemon through ask.c. Any of it may run before main, in a signal handler or in a child of
 * vfork, so only functions whose libc originals allocate or lock may do so.
 */
#ifndef SETS_SHIM_SHIM_H
#define SETS_SHIM_SHIM_H

/* These would rename, or define inline, the very functions that we define. */
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#undef _TIME_BITS

#include "wire/guest.h"

#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

_Static_assert(sizeof(long) == 8, "each 64-bit twin is an alias of the plain function");

/* Programs do pass NULL where libc's headers say that they will not; and a twin is only a name. */
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wnonnull-compare"
#pragma GCC diagnostic ignored "-Wmissing-attributes"
#endif

#define EXPORT __attribute__((visibility("default")))

/* Export `twin` as another name of a function in this file. */
#define TWIN(name, twin)                                                                           \
	extern __typeof__(name) sets_twin_##twin __asm__(#twin) __attribute__((alias(#name))) EXPORT

/* The next library's function of this name: REAL(close)(fd). */
#define REAL(name)                                                                                 \
	({                                                                                         \
		static void *_Atomic real_memo;                                                    \
		void *real_next = atomic_load_explicit(&real_memo, memory_order_relaxed);          \
		(__typeof__(&(name)))(real_next ? real_next : sets_find_next(#name, &real_memo));  \
	})
void *sets_find_next(const char *name, void *_Atomic *memo);

/* The next library that defines a symbol, or NULL. */
const struct link_map *sets_find_definition(const char *name, void **address);

static inline void *sets_pointer(uintptr_t address)
{
	return (void *)address; /* NOLINT(performance-no-int-to-ptr): the loader's are numbers */
}

/* Zeroed memory to munmap(), or NULL. */
static inline void *sets_scratch(size_t size)
{
	void *memory =
		REAL(mmap)(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	return memory == MAP_FAILED ? NULL : memory;
}

/* Set errno and return -1. */
static inline int sets_refuse(int error)
{
	errno = error;
	return -1;
}

/* Descriptors */

/* One of our descriptors. */
struct sets_held {
	int fd;
	enum sets_kind kind;
	struct stat raw; /* the kernel's */
	int anchor;	 /* for the kind's own use, between `closing` and `closed` */
};

/*
 * What is done for one kind of descriptor. Where a function is NULL, the kernel's result stands.
 * Each returns as the system call does. An offset of -1 means the descriptor's own, to be advanced.
 */
struct sets_kind_ops {
	/* After the kernel has refused to read, with EISDIR or EBADF. stdio comes here too. */
	ssize_t (*read)(const struct sets_held *held, const struct iovec *parts, int count,
			off_t offset);
	/* In place of every write: stdio's, and sendfile or splice into it, too. */
	ssize_t (*write)(const struct sets_held *held, const struct iovec *parts, int count,
			 off_t offset);
	/* In place of lseek with SEEK_END, SEEK_DATA or SEEK_HOLE. */
	off_t (*seek)(const struct sets_held *held, off_t offset, int whence);
	void *(*map)(const struct sets_held *held, void *address, size_t length, int protection,
		     int flags, off_t offset);
	/* fsync and fdatasync. */
	int (*sync)(const struct sets_held *held);
	/* Before it is closed: whether `closed` is to be called, as it then is even if dup2 fails.
	 */
	bool (*closing)(struct sets_held *held);
	/* After close, fclose, freopen or dup2 has closed it; close and fclose return this. */
	int (*closed)(const struct sets_held *held);
	/* Before exec of a program that the shim will not be in. It may dup2 over held->fd. */
	int (*abandon)(const struct sets_held *held);
	/*
	 * At exit, with stdio flushed, and at _exit, if this process has held the kind. Returns the
	 * status to exit with. Kinds that share the function get one call.
	 */
	int (*exit)(int status);
};

extern const struct sets_kind_ops sets_kind_working, sets_kind_sparse, sets_kind_watched;

/* A bit for each kind that this process has held, or has inherited through exec. */
extern atomic_uint sets_holding;

/* Whether fd is ours. It costs an fstat, and leaves errno alone. */
bool sets_identify(int fd, struct sets_held *held);

/* The same, with no system call unless the process has held one of `kinds`, a set of bits. */
static inline bool sets_holds(int fd, unsigned kinds, struct sets_held *held)
{
	return (atomic_load_explicit(&sets_holding, memory_order_relaxed) & kinds) &&
	       sets_identify(fd, held) && (kinds & 1U << held->kind);
}

/* The daemon */

/* One request, on a connection of its own. Zero what is not used. */
struct sets_exchange {
	struct sets_msg *request; /* its fd, if any, is passed and stays the caller's */
	const void *payload;
	size_t payload_length;
	struct sets_msg *reply; /* or NULL; its fd is close-on-exec */
	void *room;		/* for the reply's payload, of reply->payload bytes */
	size_t room_size;
	/* Takes each PART, in reply and room. Returning -1, with errno, ends the exchange. */
	int (*part)(struct sets_exchange *exchange);
	/*
	 * It changes nothing, so it is asked again if the daemon dies, and a handled SIGINT,
	 * SIGQUIT or SIGTERM ends it with EINTR.
	 */
	bool harmless;
	const char *about; /* the name for SETS_DEBUG, or NULL */
	char *cause;	   /* if not NULL, gets the cause of a failure, in SETS_SHIM_CAUSE bytes */
};

#define SETS_SHIM_CAUSE 640

/* Returns 0 with errno unchanged, or -1 with the daemon's errno; EIO if it is gone. */
int sets_exchange(struct sets_exchange *exchange);

/* Write these strings, up to a NULL, on stderr, as one line that starts with "libsets: ". */
void sets_say(const char *text, ...) __attribute__((sentinel));
/* "libsets: NAME: CAUSE", without the name's credentials. */
void sets_say_about(const char *name, const char *cause);

/* open(2) as the program would get it, and the same for close(2). */
int sets_open_at(int at, const char *path, int flags, mode_t mode);
int sets_close_fd(int fd);

#endif
