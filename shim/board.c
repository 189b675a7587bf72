/* Taking answers that the daemon has posted ahead (wire/board.h). */
#include "config.h"

#include "shim/route.h"

#include "wire/board.h"
#include "wire/frame.h"
#include "wire/write.h"

#include <string.h>
#include <time.h>

/* Another thread may be reading it, so it is never unmapped: a new daemon's takes its place. */
static const struct sets_board *_Atomic mapped;
static _Atomic ino_t mapped_ino;

void sets_board_take(int fd)
{
	const struct sets_board *old = mapped;
	struct stat st;

	if (REAL(fstat)(fd, &st) || st.st_size != sizeof(*old) || (old && st.st_ino == mapped_ino))
		return;
	void *memory = REAL(mmap)((void *)old, sizeof(*old), PROT_READ,
				  MAP_SHARED | (old ? MAP_FIXED : 0), fd, 0);
	if (memory == MAP_FAILED) {
		mapped = NULL;
		return;
	}
	madvise(memory, sizeof(*old), MADV_DONTDUMP);
	mapped_ino = st.st_ino;
	if (!old && !atomic_compare_exchange_strong(&mapped, &old, memory))
		munmap(memory, sizeof(*old));
}

static bool is_young(const struct sets_sheet *sheet)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec - (uint64_t)sheet->posted <
	       SETS_SHEET_LIFE;
}

/* Find the request among a sheet's answers, and copy out the reply's fields. */
static bool look_up(const struct sets_postings *answers, uint32_t count, struct sets_query *query,
		    struct sets_posting *found)
{
	for (uint32_t i = 0; i < count && i < SETS_ANSWERS_MAX; i++) {
		*found = *(const volatile struct sets_posting *)&answers->each[i];
		if (found->request != query->request.length ||
		    found->reply > query->reply.capacity ||
		    (size_t)found->at + found->request + found->reply > SETS_SHEET_BYTES ||
		    memcmp(answers->bytes + found->at, query->request.data, found->request))
			continue;
		memcpy(query->reply.data, answers->bytes + found->at + found->request,
		       found->reply);
		return true;
	}
	return false;
}

/*
 * The daemon's number may mean another file by now, and to open and close that could block, or drop
 * the program's locks on it. O_PATH does neither. It then moves up, to leave the lowest number
 * free.
 */
static int open_copy(int32_t daemon, const struct sets_posting *answer)
{
	struct flock mark = {.l_type = F_RDLCK, .l_start = SETS_WRITE_MARK, .l_len = 1};
	char path[2 * FD_PATH_MAX];
	struct stat st;
	int fd = -1;

	char *end = sets_put_number(stpcpy(path, "/proc/"), (uint32_t)daemon);
	sets_put_number(stpcpy(end, "/fd/"), (uint32_t)answer->fd);
	int low = REAL(openat)(AT_FDCWD, path, O_PATH | O_CLOEXEC);
	if (low < 0)
		return -1;
	int anchor = REAL(fcntl)(low, F_DUPFD_CLOEXEC, low);
	sets_wire_close(low);
	if (anchor < 0)
		return -1;
	if (!REAL(fstat)(anchor, &st) && st.st_dev == answer->dev && st.st_ino == answer->ino)
		fd = REAL(openat)(AT_FDCWD, sets_fd_path(anchor, path), answer->flags | O_CLOEXEC);
	sets_wire_close(anchor);
	if (fd < 0 || !REAL(fcntl)(fd, F_OFD_SETLK, &mark))
		return fd;
	sets_wire_close(fd);
	return -1;
}

static bool consult(const struct sets_board *board, size_t index, struct sets_query *query)
{
	const struct sets_sheet *sheet = &board->sheets[index];
	uint64_t serial = sheet->serial;
	struct sets_posting answer;

	if (!serial || sheet->op != query->request.op || !is_young(sheet) ||
	    !look_up(&board->answers[index], sheet->count, query, &answer) ||
	    sheet->pid != getpid())
		return false;
	int fd = answer.fd < 0 ? -1 : open_copy(board->daemon, &answer);
	/* While the sheet stands the daemon holds the copy, so our mark was not too late. */
	atomic_thread_fence(memory_order_acquire);
	if (sheet->serial != serial || (answer.fd >= 0 && fd < 0)) {
		if (fd >= 0)
			sets_wire_close(fd);
		return false;
	}
	query->reply.length = answer.reply;
	query->reply.fd = fd;
	return true;
}

bool sets_board_answers(struct sets_query *query)
{
	const struct sets_board *board = mapped;
	int error = errno;
	bool answered = false;

	if (board && board->format == SETS_BOARD_FORMAT)
		for (size_t i = 0; i < SETS_SHEETS && !answered; i++)
			answered = consult(board, i, query);
	errno = error;
	return answered;
}
