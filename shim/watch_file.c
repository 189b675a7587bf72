/*
 * Stand-ins for watched files. The stand-in keeps the offset, `sets watch` keeps the real file, and
 * the file's card says which operations must be asked about.
 */
#include "config.h"

#include "shim/watch.h"

#include "shim/held.h"

#include <dirent.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/file.h>
#include <sys/param.h>

#define CARDS 16
#define SLICE 50000000
#define GRACE INT64_C(2000000000)

/* The cards that are mapped. One that is busy is passed over, and mapped afresh. */
static struct kept {
	atomic_flag busy;
	struct timespec label;
	struct sets_card *card;
} cards[CARDS];

/* A stand-in, during one call. */
struct file {
	int fd;
	struct timespec label;
	struct sets_card *card;
	struct kept *kept; /* or NULL */
};

static int ask(const struct file *file, struct sets_question *question)
{
	const struct sets_card *card = file->card;

	question->handle = file->label.tv_nsec;
	if (sets_watch_ask(file->label.tv_sec, card ? 2 * card->timeout + GRACE : 0, question))
		return errno == ESRCH ? sets_refuse(EIO) : -1;
	return question->verdict == SETS_DENY ? sets_refuse((int)question->number) : 0;
}

static int ask_for_descriptor(const struct file *file, uint32_t message, off_t offset)
{
	struct sets_question question = {.message = message, .offset = offset};

	if (ask(file, &question))
		return -1;
	return question.fd < 0 ? sets_refuse(EMFILE) : question.fd;
}

static void put_back(const struct file *file)
{
	if (file->kept)
		atomic_flag_clear(&file->kept->busy);
	else if (file->card)
		munmap(file->card, sizeof(*file->card));
}

static bool take(struct file *file, int fd, const struct stat *raw)
{
	struct kept *kept = &cards[raw->st_mtim.tv_nsec % CARDS];

	*file = (struct file){.fd = fd, .label = raw->st_mtim};
	if (!atomic_flag_test_and_set(&kept->busy)) {
		file->kept = kept;
		if (kept->card && !memcmp(&kept->label, &file->label, sizeof(file->label))) {
			file->card = kept->card;
			return true;
		}
	}
	int card = ask_for_descriptor(file, SETS_OP_WATCH_CARD, 0);
	void *memory = card < 0 ? MAP_FAILED
				: REAL(mmap)(NULL, sizeof(*file->card), PROT_READ | PROT_WRITE,
					     MAP_SHARED, card, 0);
	if (card >= 0)
		sets_wire_close(card);
	if (memory == MAP_FAILED) {
		put_back(file);
		return false;
	}
	file->card = memory;
	if (file->kept) {
		if (kept->card)
			munmap(kept->card, sizeof(*kept->card));
		kept->card = memory;
		kept->label = file->label;
	}
	return true;
}

/* The value of `use`, in which `file` is the stand-in; or `failure`. */
#define WITH_FILE(fd, raw, failure, use)                                                           \
	({                                                                                         \
		struct file taken, *file = &taken;                                                 \
		__typeof__(use) used = failure;                                                    \
		if (take(file, fd, raw)) {                                                         \
			used = use;                                                                \
			put_back(file);                                                            \
		}                                                                                  \
		used;                                                                              \
	})
#define WITH_HELD(held, use) WITH_FILE((held)->fd, &(held)->raw, -1, use)

static bool is_wanted(const struct file *file, unsigned ops)
{
	return (file->card->asked | file->card->seen) & ops;
}

static int standing_denial(const struct file *file, unsigned op)
{
	return file->card->denied[sets_watch_index(op)];
}

static bool is_guarded(const struct file *file, unsigned op)
{
	return is_wanted(file, op) || standing_denial(file, op);
}

/* Once nothing is left to ask, the real file takes the stand-in's place. */
static bool release(const struct file *file)
{
	bool writable = file->card->flags & O_ACCMODE;

	for (unsigned op = 1; op & SETS_WATCH_ALL; op <<= 1)
		if ((op & (SETS_WATCH_IO | (writable ? SETS_WATCH_CLOSE : 0))) &&
		    is_guarded(file, op))
			return false;
	if (file->card->supplied)
		return false;
	int real =
		ask_for_descriptor(file, SETS_OP_WATCH_RELEASE, REAL(lseek)(file->fd, 0, SEEK_CUR));
	if (real < 0)
		return false;
	int flags = REAL(fcntl)(file->fd, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0;
	bool released = REAL(dup3)(real, file->fd, flags) >= 0;
	sets_wire_close(real);
	return released;
}

/* The real file, for reading only. Through /proc is much quicker than asking. */
static int reopen(const struct file *file)
{
	const struct sets_card *card = file->card;
	char path[64];
	struct stat st;

	sets_put_number(
		stpcpy(sets_put_number(stpcpy(path, "/proc/"), (unsigned)card->keeper), "/fd/"),
		(unsigned)card->real);
	int error = errno;
	int fd = card->real < 0 || card->supplied
			 ? -1
			 : REAL(openat)(AT_FDCWD, path,
					O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	if (fd >= 0 && !REAL(fstat)(fd, &st) && st.st_dev == card->st.st_dev &&
	    st.st_ino == card->st.st_ino)
		return fd;
	if (fd >= 0)
		sets_wire_close(fd);
	errno = error;
	return ask_for_descriptor(file, SETS_OP_WATCH_BORROW, 0);
}

/* Returns 0, or an errno. */
static int await_lane(struct sets_card *card, unsigned turn)
{
	struct sets_lane *lane = &card->lane;
	sigset_t before, during;
	int error = 0;

	if (sets_signal_spin(&lane->answered, turn - 1))
		return 0;
	sets_watch_mask(&before, &during);
	for (int64_t waited = 0; !error && lane->answered.count != turn; waited += SLICE) {
		pthread_sigmask(SIG_SETMASK, &during, NULL);
		if (!lane->ops || waited >= card->timeout)
			error = ETIMEDOUT;
		else if (sets_signal_sleep(&lane->answered, turn - 1, SLICE) && errno == EINTR)
			error = EINTR;
		pthread_sigmask(SIG_SETMASK, &before, NULL);
	}
	return error;
}

/* As ask(), by the lane, which we have taken. One that we give up on stays taken for good. */
static int ask_by_lane(const struct file *file, struct sets_question *question)
{
	struct sets_lane *lane = &file->card->lane;
	size_t length = (size_t)question->length;
	unsigned turn = lane->asked.count + 1;
	int kept = errno;

	lane->op = question->op;
	lane->pid = getpid();
	lane->processor = sched_getcpu();
	lane->offset = question->offset;
	lane->number = question->length;
	memccpy(lane->command, program_invocation_short_name, '\0', sizeof(lane->command) - 1);
	if (question->op == SETS_WATCH_WRITE)
		memcpy(lane->bytes, question->bytes, length);
	sets_signal_raise(&lane->asked, turn);

	int error = await_lane(file->card, turn);
	errno = kept;
	if (error == EINTR)
		return sets_refuse(EINTR);
	if (error || (lane->verdict == SETS_ANSWER && (uint64_t)lane->number > length)) {
		question->message = SETS_OP_WATCH_STALLED;
		question->bytes = NULL;
		question->flags = error;
		return ask(file, question);
	}
	question->verdict = lane->verdict;
	question->number = lane->number;
	if (question->verdict == SETS_ANSWER && question->op == SETS_WATCH_READ)
		memcpy(question->bytes, lane->bytes, (size_t)question->number);
	atomic_flag_clear(&lane->taken);
	return question->verdict == SETS_DENY ? sets_refuse((int)question->number) : 0;
}

/* As ask(), if the operation is one to ask about. */
static int judge(const struct file *file, struct sets_question *question)
{
	struct sets_card *card = file->card;
	unsigned op = question->op;

	question->fd = -1;
	if (standing_denial(file, op) && !(card->seen & op))
		return sets_refuse(standing_denial(file, op));
	if (!is_wanted(file, op))
		return 0;
	if ((card->lane.ops & op) && !atomic_flag_test_and_set(&card->lane.taken))
		return ask_by_lane(file, question);
	return ask(file, question);
}

static int describe(const struct file *file, struct stat *st)
{
	struct sets_question question = {.op = SETS_WATCH_STAT};

	if (judge(file, &question))
		return -1;
	if (question.verdict == SETS_ANSWER) {
		*st = question.st;
	} else if (file->card->supplied) {
		*st = file->card->st;
		st->st_size = file->card->size;
		st->st_blocks = (st->st_size + 511) / 512;
	} else {
		int real = reopen(file), result = real < 0 ? -1 : fstat(real, st);

		if (real >= 0)
			sets_wire_close(real);
		return result;
	}
	return 0;
}

static ssize_t move_piece(const struct file *file, unsigned op, char *bytes, size_t length,
			  off_t offset)
{
	struct sets_question question = {
		.op = op, .offset = offset, .length = (int64_t)length, .bytes = bytes};
	bool reading = op == SETS_WATCH_READ;

	if (judge(file, &question))
		return -1;
	if (question.verdict == SETS_ANSWER) {
		for (int64_t size = file->card->size, end = offset + question.number;
		     !reading && size < end &&
		     !atomic_compare_exchange_weak(&file->card->size, &size, end);)
			;
		return question.number;
	}
	int real = question.fd >= 0 ? question.fd
		   : reading	    ? reopen(file)
				    : ask_for_descriptor(file, SETS_OP_WATCH_BORROW, 0);
	if (real < 0)
		return -1;
	struct sets_held nested;
	if (file->card->real < 0)
		sets_identify(real, &nested);
	ssize_t done =
		reading ? pread(real, bytes, length, offset) : pwrite(real, bytes, length, offset);
	sets_wire_close(real);
	return done;
}

static ssize_t move_parts(const struct file *file, unsigned op, const struct iovec *parts,
			  int count, off_t offset)
{
	ssize_t done = 0;

	for (int i = 0; i < count; i++) {
		for (size_t at = 0, length; at < parts[i].iov_len; at += length) {
			length = MIN(parts[i].iov_len - at, SETS_WATCH_PIECE);
			ssize_t moved = move_piece(file, op, (char *)parts[i].iov_base + at, length,
						   offset + done);
			if (moved < 0)
				return done ? done : -1;
			done += moved;
			if ((size_t)moved < length)
				return done;
		}
	}
	return done;
}

static ssize_t transfer(const struct file *file, unsigned op, const struct iovec *parts, int count,
			off_t offset)
{
	bool reading = op == SETS_WATCH_READ;
	off_t length = 0;
	struct stat st;

	if (S_ISDIR(file->card->st.st_mode))
		return sets_refuse(reading ? EISDIR : EBADF);
	if ((file->card->flags & O_ACCMODE) == (reading ? O_WRONLY : O_RDONLY))
		return sets_refuse(EBADF);
	if (release(file))
		return (reading ? preadv2 : pwritev2)(file->fd, parts, count, offset, 0);
	if (offset >= 0)
		return move_parts(file, op, parts, count, offset);
	if (!reading && (file->card->flags & O_APPEND) &&
	    (describe(file, &st) || REAL(lseek)(file->fd, st.st_size, SEEK_SET) < 0))
		return -1;

	/* Claiming the bytes first keeps two users of one descriptor from getting the same. */
	for (int i = 0; i < count; i++)
		length += (off_t)parts[i].iov_len;
	off_t end = REAL(lseek)(file->fd, length, SEEK_CUR);
	if (end < 0)
		return -1;
	ssize_t done = move_parts(file, op, parts, count, end - length);
	if (done < length)
		REAL(lseek)(file->fd, MAX(done, 0) - length, SEEK_CUR);
	return done;
}

static ssize_t watched_read(const struct sets_held *held, const struct iovec *parts, int count,
			    off_t offset)
{
	return WITH_HELD(held, transfer(file, SETS_WATCH_READ, parts, count, offset));
}

static ssize_t watched_write(const struct sets_held *held, const struct iovec *parts, int count,
			     off_t offset)
{
	return WITH_HELD(held, transfer(file, SETS_WATCH_WRITE, parts, count, offset));
}

static off_t seek(const struct file *file, off_t offset, int whence)
{
	struct sets_question question = {
		.op = SETS_WATCH_LSEEK, .offset = offset, .length = whence};
	struct stat st;

	if (release(file))
		return lseek(file->fd, offset, whence);
	if (judge(file, &question))
		return -1;
	if (question.verdict == SETS_ANSWER)
		return REAL(lseek)(file->fd, question.number, SEEK_SET);
	if (whence != SEEK_END && whence != SEEK_DATA && whence != SEEK_HOLE)
		return REAL(lseek)(file->fd, offset, whence);
	if (describe(file, &st))
		return -1;
	if (whence != SEEK_END && (offset < 0 || offset >= st.st_size))
		return sets_refuse(ENXIO);
	if (whence == SEEK_END && __builtin_add_overflow(offset, st.st_size, &offset))
		return sets_refuse(EINVAL);
	return REAL(lseek)(file->fd, whence == SEEK_HOLE ? st.st_size : offset, SEEK_SET);
}

/* One that holds its content needs no watch to be used, and outlives it. */
static bool is_whole(const struct sets_held *held)
{
	return (REAL(fcntl)(held->fd, F_GETFL) & O_ACCMODE) == O_RDONLY;
}

static off_t watched_seek(const struct sets_held *held, off_t offset, int whence)
{
	return is_whole(held) ? REAL(lseek)(held->fd, offset, whence)
			      : WITH_HELD(held, seek(file, offset, whence));
}

/* A private copy of what reading gives. It is never shared, so it cannot be written back. */
static void *map_copy(const struct file *file, void *address, size_t length, int protection,
		      int flags, off_t offset)
{
	int copy = memfd_create("sets-mapped", MFD_CLOEXEC);
	char *bytes = copy < 0 || REAL(ftruncate)(copy, (off_t)length)
			      ? MAP_FAILED
			      : REAL(mmap)(NULL, length, PROT_WRITE, MAP_SHARED, copy, 0);
	ssize_t got = bytes == MAP_FAILED ? -1 : 1;

	for (size_t done = 0; got > 0 && done < length; done += (size_t)got)
		got = move_piece(file, SETS_WATCH_READ, bytes + done,
				 MIN(length - done, SETS_WATCH_PIECE), offset + (off_t)done);
	if (bytes != MAP_FAILED)
		munmap(bytes, length);
	address = got < 0 ? MAP_FAILED
			  : REAL(mmap)(address, length, protection,
				       (flags & ~MAP_TYPE) | MAP_PRIVATE, copy, 0);
	if (copy >= 0)
		sets_wire_close(copy);
	return address;
}

static void *map(const struct file *file, void *address, size_t length, int protection, int flags,
		 off_t offset)
{
	bool reads = is_guarded(file, SETS_WATCH_READ), writes = is_guarded(file, SETS_WATCH_WRITE);
	bool shared = (flags & MAP_TYPE) != MAP_PRIVATE;
	int access = file->card->flags & O_ACCMODE;

	errno = access == O_WRONLY || (shared && (protection & PROT_WRITE) && access != O_RDWR)
			? EACCES
		: S_ISDIR(file->card->st.st_mode) ||
				(shared && access == O_RDWR &&
				 (reads || (writes && (protection & PROT_WRITE))))
			? ENODEV
			: 0;
	if (errno)
		return MAP_FAILED;
	if (reads)
		return map_copy(file, address, length, protection, flags, offset);
	int real = writes ? reopen(file) : ask_for_descriptor(file, SETS_OP_WATCH_BORROW, 0);
	if (real < 0)
		return MAP_FAILED;
	address = mmap(address, length, protection, flags, real, offset);
	sets_wire_close(real);
	return address;
}

static void *watched_map(const struct sets_held *held, void *address, size_t length, int protection,
			 int flags, off_t offset)
{
	if (is_whole(held))
		return REAL(mmap)(address, length, protection, flags, held->fd, offset);
	return WITH_FILE(held->fd, &held->raw, MAP_FAILED,
			 map(file, address, length, protection, flags, offset));
}

int sets_watch_borrow(const struct sets_held *held)
{
	return ask_for_descriptor(&(struct file){.label = held->raw.st_mtim}, SETS_OP_WATCH_BORROW,
				  0);
}

static int watched_sync(const struct sets_held *held)
{
	int fd;

	return BORROWED(held, fd, fsync(fd));
}

static bool watched_closing(struct sets_held *held)
{
	sets_watch_forget(held->fd);
	return !is_whole(held) &&
	       WITH_FILE(held->fd, &held->raw, false, is_wanted(file, SETS_WATCH_CLOSE));
}

static int watched_closed(const struct sets_held *held)
{
	return ask(&(struct file){.label = held->raw.st_mtim},
		   &(struct sets_question){.message = SETS_OP_WATCH_CLOSED});
}

const struct sets_kind_ops sets_kind_watched = {
	.read = watched_read,
	.write = watched_write,
	.seek = watched_seek,
	.map = watched_map,
	.sync = watched_sync,
	.closing = watched_closing,
	.closed = watched_closed,
};

int sets_watch_path_of(const struct stat *raw, char *path)
{
	return WITH_FILE(-1, raw, -1, !memccpy(path, file->card->path, '\0', PATH_MAX) * -1);
}

int sets_watch_fstat(const struct sets_held *held, struct stat *st)
{
	int error = errno;

	if (!WITH_HELD(held, describe(file, st)))
		return 0;
	if (errno != EIO || !is_whole(held))
		return -1;
	*st = held->raw;
	st->st_mode = S_IFREG | S_IRUSR;
	errno = error;
	return 0;
}

static int resize(const struct file *file, off_t size)
{
	struct sets_question question = {.op = SETS_WATCH_TRUNCATE, .length = size};

	if (size < 0 || !(file->card->flags & O_ACCMODE))
		return sets_refuse(EINVAL);
	if (judge(file, &question))
		return -1;
	if (question.verdict == SETS_ANSWER) {
		file->card->size = size;
		return 0;
	}
	int real =
		question.fd >= 0 ? question.fd : ask_for_descriptor(file, SETS_OP_WATCH_BORROW, 0);
	int result = real < 0 ? -1 : ftruncate(real, size);
	if (real >= 0)
		sets_wire_close(real);
	return result;
}

int sets_watch_resize(const struct sets_held *held, off_t size)
{
	return WITH_HELD(held, resize(file, size));
}

/* A process's lock would go with the borrowed descriptor, so the open file takes it instead. */
static int lock(const struct sets_held *held, int command, struct flock *asked)
{
	struct flock range = *asked;
	int fd;

	range.l_pid = 0;
	if (range.l_whence == SEEK_CUR) {
		range.l_whence = SEEK_SET;
		range.l_start += REAL(lseek)(held->fd, 0, SEEK_CUR);
	}
	command = command == F_GETLK	? F_OFD_GETLK
		  : command == F_SETLK	? F_OFD_SETLK
		  : command == F_SETLKW ? F_OFD_SETLKW
					: command;
	int result = BORROWED(held, fd, fcntl(fd, command, &range));
	if (!result && command == F_OFD_GETLK)
		*asked = range;
	return result;
}

int sets_watch_fcntl(const struct sets_held *held, int command, void *argument)
{
	if (command != F_GETFL)
		return lock(held, command, argument);
	int flags = REAL(fcntl)(held->fd, F_GETFL);
	return is_whole(held)
		       ? flags
		       : WITH_HELD(held, (flags & ~O_ACCMODE) | (file->card->flags & O_ACCMODE));
}

EXPORT int flock(int fd, int operation)
{
	struct sets_held held;

	if (!sets_holds(fd, WATCHED_KIND, &held))
		return REAL(flock)(fd, operation);
	return BORROWED(&held, fd, flock(fd, operation));
}

bool sets_watch_is_directory(const struct sets_held *held)
{
	return WITH_FILE(held->fd, &held->raw, false, S_ISDIR(file->card->st.st_mode));
}

/* The real file of a supplied directory holds its records, and the offset is one into that. */
ssize_t sets_watch_list(const struct sets_held *held, void *records, size_t size)
{
	off_t offset = REAL(lseek)(held->fd, 0, SEEK_CUR);
	size_t length = 0;
	int fd;

	if (!sets_watch_is_directory(held))
		return sets_refuse(ENOTDIR);
	ssize_t got = BORROWED(held, fd, REAL(pread)(fd, records, size, offset));
	if (got <= 0)
		return got;
	while (length + offsetof(struct dirent, d_name) < (size_t)got) {
		size_t more = ((const struct dirent *)(void *)((char *)records + length))->d_reclen;

		if (!more || length + more > (size_t)got)
			break;
		length += more;
	}
	REAL(lseek)(held->fd, (off_t)length, SEEK_CUR);
	return length ? (ssize_t)length : sets_refuse(EINVAL);
}
