/*
 * stdio, which opens, reads and writes inside libc, where no preload sees it. Streams are opened by
 * wrappers. For the rest we replace the five slots of glibc's jump tables that make system calls,
 * once the process holds a descriptor that needs it, and only if they are where we expect.
 */
#include "config.h"

#include "shim/held.h"

#include "wire/frame.h"

#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#define MODE_MAX 64
#define FIRST_SLOT 14

struct slots {
	ssize_t (*read)(FILE *stream, void *bytes, ssize_t length);
	ssize_t (*write)(FILE *stream, const void *bytes, ssize_t length);
	off_t (*seek)(FILE *stream, off_t offset, int whence);
	int (*close)(FILE *stream);
	int (*stat)(FILE *stream, void *st);
};

static const char *const tables[] = {"_IO_file_jumps", "_IO_wfile_jumps"};
static const char *const slot_names[] = {"_IO_file_read", "_IO_file_write", "_IO_file_seek",
					 "_IO_file_close", "_IO_file_stat"};
static struct slots original;

static ssize_t stream_read(FILE *stream, void *bytes, ssize_t length)
{
	int error = errno;
	ssize_t got = original.read(stream, bytes, length);

	if (got < 0)
		got = sets_read_instead(stream->_fileno, &(struct iovec){bytes, (size_t)length}, 1,
					-1);
	if (got >= 0)
		errno = error;
	return got;
}

static ssize_t stream_write(FILE *stream, const void *bytes, ssize_t length)
{
	struct sets_held held;
	ssize_t done = 0;

	if (!sets_holds(stream->_fileno, HELD_WITH(write), &held))
		return original.write(stream, bytes, length);
	while (done < length) {
		struct iovec part = {(char *)bytes + done, (size_t)(length - done)};
		ssize_t written = sets_ops_of(held.kind)->write(&held, &part, 1, -1);

		if (written < 0) {
			stream->_flags |= _IO_ERR_SEEN;
			break;
		}
		done += written;
	}
	if (stream->_offset >= 0)
		stream->_offset += done;
	return done;
}

static off_t stream_seek(FILE *stream, off_t offset, int whence)
{
	return lseek(stream->_fileno, offset, whence);
}

static int stream_close(FILE *stream)
{
	struct sets_held held;

	if (!sets_before_close(stream->_fileno, &held))
		return original.close(stream);
	return sets_after_close(&held, original.close(stream));
}

static int stream_stat(FILE *stream, void *st)
{
	return fstat(stream->_fileno, st);
}

/* A table's slots, if they hold what they should. */
static void **find_slots(const char *table, const struct link_map **libc)
{
	void *address, *function;

	*libc = sets_find_definition(table, &address);
	if (!*libc)
		return NULL;
	void **slots = (void **)address + FIRST_SLOT;
	for (size_t i = 0; i < sizeof(slot_names) / sizeof(*slot_names); i++)
		if (!sets_find_definition(slot_names[i], &function) || slots[i] != function)
			return NULL;
	return slots;
}

/* Whether the loader made this page read-only. */
static bool is_protected(const struct link_map *object, uintptr_t page, size_t size)
{
	const Elf64_Ehdr *header = sets_pointer(object->l_addr);
	const Elf64_Phdr *segment = sets_pointer(object->l_addr + header->e_phoff);

	for (int i = 0; i < header->e_phnum; i++, segment++) {
		uintptr_t start = object->l_addr + segment->p_vaddr;

		if (segment->p_type == PT_GNU_RELRO)
			return page + size > start && page + size <= start + segment->p_memsz;
	}
	return false;
}

/* One at a time, since other threads may be using the table. */
static bool fill_slot(const struct link_map *libc, void **slot, void *function)
{
	size_t size = (size_t)getpagesize();
	uintptr_t page = (uintptr_t)slot & -size;
	bool protected = is_protected(libc, page, size);

	if (protected && mprotect(sets_pointer(page), size, PROT_READ | PROT_WRITE))
		return false;
	atomic_store((void *_Atomic *)slot, function);
	if (protected)
		mprotect(sets_pointer(page), size, PROT_READ);
	return true;
}

static enum {
	UNKNOWN,
	IMPOSSIBLE,
	POSSIBLE,
	TAKEN
} _Atomic state;

bool sets_stdio_can_serve(void)
{
	const struct link_map *libc;
	__typeof__(state + 0) expected = UNKNOWN;

	if (state == UNKNOWN)
		atomic_compare_exchange_strong(
			&state, &expected,
			find_slots(tables[0], &libc) && find_slots(tables[1], &libc) ? POSSIBLE
										     : IMPOSSIBLE);
	return state != IMPOSSIBLE;
}

void sets_stdio_serve(void)
{
	void *const ours[] = {stream_read, stream_write, stream_seek, stream_close, stream_stat};
	static atomic_flag started = ATOMIC_FLAG_INIT;
	const struct link_map *libc;

	if (!sets_stdio_can_serve() || state == TAKEN)
		return;
	if (atomic_flag_test_and_set(&started)) {
		/* Not for ever: we may have interrupted the thread that is at work. */
		for (int wait = 0; wait < 1000 && state == POSSIBLE; wait++)
			usleep(1000);
		return;
	}
	bool filled = true;
	for (size_t table = 0; table < sizeof(tables) / sizeof(*tables); table++) {
		void **slots = find_slots(tables[table], &libc);

		if (slots && !table)
			memcpy(&original, slots, sizeof(original));
		for (size_t i = 0; i < sizeof(ours) / sizeof(*ours); i++)
			filled = filled && slots && fill_slot(libc, &slots[i], ours[i]);
	}
	state = filled ? TAKEN : IMPOSSIBLE;
}

/* The flags of a mode, or -1. `plain` gets the mode without its x. */
static int parse_mode(const char *mode, char plain[MODE_MAX])
{
	size_t letters = strcspn(mode, ",");
	int flags = *mode == 'r'   ? O_RDONLY
		    : *mode == 'w' ? O_WRONLY | O_CREAT | O_TRUNC
		    : *mode == 'a' ? O_WRONLY | O_CREAT | O_APPEND
				   : -1;

	if (flags < 0 || strlen(mode) >= MODE_MAX)
		return sets_refuse(EINVAL);
	for (size_t i = 0; i < letters; i++) {
		if (mode[i] == '+')
			flags = (flags & ~O_ACCMODE) | O_RDWR;
		flags |= mode[i] == 'x' ? O_EXCL : mode[i] == 'e' ? O_CLOEXEC : 0;
		if (mode[i] != 'x' && mode[i] != 'm')
			*plain++ = mode[i];
	}
	stpcpy(plain, mode + letters);
	return flags;
}

/*
 * libc opens the stream, a new one unless one is given, on /dev/null, and we put our descriptor
 * under it. Unlike fdopen(), that keeps the whole meaning of the mode. With no target, it opens a
 * path that may be watched.
 */
static FILE *open_stream(const struct sets_target *target, const char *path, const char *mode,
			 FILE *old)
{
	char plain[MODE_MAX];
	int flags = parse_mode(mode, plain);

	if (flags < 0)
		return NULL;
	FILE *stream =
		old ? REAL(freopen)("/dev/null", plain, old) : REAL(fopen)("/dev/null", plain);
	if (!stream)
		return NULL;
	/* A reopened stream keeps its number. Otherwise we close no copy: that would drop locks. */
	if (!old)
		sets_wire_close(stream->_fileno);
	int fd = target ? sets_target_open(target, flags, DEFFILEMODE)
			: sets_watch_open(AT_FDCWD, path, flags, DEFFILEMODE);
	bool opened = fd >= 0 && (!old || REAL(dup3)(fd, old->_fileno, flags & O_CLOEXEC) >= 0);
	int error = errno;
	if (!old)
		stream->_fileno = fd;
	else if (fd >= 0)
		sets_wire_close(fd);
	if (opened) {
		stream->_offset = -1;
		if (*mode == 'a' && (flags & O_ACCMODE) == O_WRONLY)
			lseek(stream->_fileno, 0, SEEK_END);
	} else if (old) {
		stream = REAL(freopen)("", plain, old); /* which fails, and leaves it closed */
	} else {
		fclose(stream);
		stream = NULL;
	}
	errno = error;
	return stream;
}

static unsigned route_of(const char *mode)
{
	return *mode == 'r' ? 0 : ROUTE_CREATE | ROUTE_ALTER;
}

EXPORT FILE *fopen(const char *path, const char *mode)
{
	if (MAY_BE_WATCHED(AT_FDCWD, path))
		return open_stream(NULL, path, mode, NULL);
	return ROUTED(AT_FDCWD, path, route_of(mode), REAL(fopen)(path, mode),
		      open_stream(target, path, mode, NULL));
}
TWIN(fopen, fopen64);
TWIN(fopen, _IO_fopen);

/* A failed freopen closes the stream, so it cannot be tried first. */
EXPORT FILE *freopen(const char *path, const char *mode, FILE *stream)
{
	struct sets_route route;
	struct sets_held held;
	struct sets_target *target =
		path ? sets_examine(&route, AT_FDCWD, path, route_of(mode)) : NULL;
	bool closing = sets_before_close(stream->_fileno, &held);

	/* With no path it only changes the mode, and the kernel would let a copy be written. */
	if (!path && *mode != 'r' && sets_holds(stream->_fileno, ~WATCHED_KIND, &held) &&
	    !sets_target_text(SETS_OP_GUEST_NAME, (struct sets_target[]){sets_target_of(&held)},
			      route.text)) {
		route.target = (struct sets_target){.path = route.text};
		target = &route.target;
	}
	if (!path && sets_holds(stream->_fileno, WATCHED_KIND, &held))
		path = sets_fd_path(stream->_fileno, route.text);
	if (MAY_BE_WATCHED(AT_FDCWD, path))
		stream = open_stream(NULL, path, mode, stream);
	else
		stream = target ? open_stream(target, path, mode, stream)
				: REAL(freopen)(path, mode, stream);
	if (closing)
		sets_after_close(&held, 0);
	return stream;
}
TWIN(freopen, freopen64);
