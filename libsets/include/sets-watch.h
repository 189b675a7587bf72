/*
 * Watchdogs in C; sets-watch(3) is the manual. A handler is a program that calls
 * sets_watch_serve(), and is started by `sets watch PATH -- HANDLER`.
 */
#ifndef SETS_WATCH_H
#define SETS_WATCH_H

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

enum sets_watch_op {
	SETS_WATCH_OPEN = 1 << 0,
	SETS_WATCH_READ = 1 << 1,
	SETS_WATCH_WRITE = 1 << 2,
	SETS_WATCH_LSEEK = 1 << 3,
	SETS_WATCH_CLOSE = 1 << 4,
	SETS_WATCH_STAT = 1 << 5,
	SETS_WATCH_READDIR = 1 << 6,
	SETS_WATCH_TRUNCATE = 1 << 7,
	SETS_WATCH_RENAME = 1 << 8,
	SETS_WATCH_UNLINK = 1 << 9,
	SETS_WATCH_CHANGE = 1 << 10, /* any other: mkdir, chmod and so on */
};

enum sets_watch_number {
	SETS_WATCH_PID,
	SETS_WATCH_HANDLE, /* the same in each request about one open file; otherwise 0 */
	SETS_WATCH_FLAGS,  /* of open(2) */
	SETS_WATCH_OFFSET,
	SETS_WATCH_LENGTH,
	SETS_WATCH_WHENCE,
};

enum sets_watch_text {
	SETS_WATCH_PATH,
	SETS_WATCH_COMMAND,
	SETS_WATCH_TO,	 /* a rename's new path */
	SETS_WATCH_CALL, /* which change it is */
};

/* A request, and all that is got from it, last until the handler returns. */
struct sets_watch_request;

/* It runs on many threads at once. If it gives no verdict, the operation is allowed. */
typedef void sets_watch_fn(struct sets_watch_request *request, void *context);

/*
 * Subscribe to a union of operations and serve them. Returns 0 when the watch has ended and no
 * handler is running, or -1 with errno. It takes over standard input and output; what the program
 * prints afterwards goes to standard error.
 */
int sets_watch_serve(unsigned ops, sets_watch_fn *handler, void *context);

enum sets_watch_op sets_watch_op(const struct sets_watch_request *request);

/* 0 and "" where they do not apply. */
int64_t sets_watch_number(const struct sets_watch_request *request, enum sets_watch_number which);
const char *sets_watch_text(const struct sets_watch_request *request, enum sets_watch_text which);

/* SETS_WATCH_LENGTH bytes: those of a write, or room for those of a read. Otherwise NULL. */
void *sets_watch_bytes(struct sets_watch_request *request);

void sets_watch_deny(struct sets_watch_request *request, int error);

/*
 * Answer in the file's place. The result is the number of bytes read or written, the new offset of
 * an lseek, or the size of the file that an open supplies; otherwise it is ignored.
 */
void sets_watch_answer(struct sets_watch_request *request, int64_t result);

/* Answer an open with the whole content. */
void sets_watch_supply(struct sets_watch_request *request, const void *bytes, size_t length);

/* Answer a stat. mode is S_IFREG or S_IFDIR, with permissions; mtime is in seconds. */
void sets_watch_describe(struct sets_watch_request *request, mode_t mode, int64_t size,
			 int64_t mtime);

/* Answer a readdir: call it for each entry. type is S_IFREG or S_IFDIR. */
void sets_watch_entry(struct sets_watch_request *request, const char *name, mode_t type);

/* Let an allow or a deny stand for this open file: for this operation, or at open for all. */
void sets_watch_stand(struct sets_watch_request *request);

#ifdef __cplusplus
}
#endif

#endif
