/*
 * `sets watch`; docs/watch.md explains the design. watch.c has the options and the socket. Each
 * request is decided in watch_judge.c, on a thread of its own, from watch_builtin.c and
 * watch_handler.c; watch_opens.c keeps the files that are open.
 */
#ifndef SETS_BIN_WATCH_H
#define SETS_BIN_WATCH_H

#include "base/call.h"
#include "watch/lines.h"

#include <fcntl.h>

#define CHANGES (SETS_WATCH_TRUNCATE | SETS_WATCH_RENAME | SETS_WATCH_UNLINK | SETS_WATCH_CHANGE)

extern struct watch {
	struct sets_watch_slot slot;
	int64_t timeout;
	int log;	 /* or -1 */
	unsigned logged; /* operations; likewise the next two */
	unsigned denied;
	unsigned asked;
	char **filter, **on_change;
	const char *versions;
} sets_watch;

struct request {
	unsigned op;
	int64_t handle, flags, offset, length; /* an lseek's whence is its length */
	pid_t pid;
	const char *command, *path, *other;
	const void *bytes; /* of a write */
	bool changed;	   /* of a close: the file was written */
};

/* Zeroed, it allows. Free `data`. */
struct ruling {
	enum sets_verdict verdict;
	int64_t number; /* an errno or a result */
	bool standing;
	bool has_data;
	struct sets_buf data; /* what is read; an open's content; a directory's records */
	struct stat st;	      /* of an answered open, stat or readdir */
};

static inline bool opens_to_change(int64_t flags)
{
	return flags & (O_ACCMODE | O_TRUNC);
}

/* Print "sets: PATH: …". */
void watch_say(const char *path, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Say why a request has no proper ruling, and give it the one for a fault. */
void watch_fault(const struct request *request, struct ruling *ruling, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

/* Serve a connection, whose descriptor is the argument, and close it. */
void watch_serve(void *socket);

/* The built-ins' ruling, and then the handler's if the operation is among `asked`. */
void watch_judge(const struct request *request, unsigned asked, struct ruling *ruling);

/* The handler */

/* Start a command that ends with us. Descriptors of -1 mean /dev/null and our own output. */
pid_t watch_spawn(char *const *argv, const char *last, int in, int out);

/* "exited with status 1" and the like. */
const char *watch_ending(int status, char text[64]);

/* Start it, and set sets_watch.asked from its greeting. */
int handler_start(struct sets_call *call, char *const *argv);
void handler_ask(const struct request *request, struct ruling *ruling);
void handler_offer_lane(int64_t handle, int card);
void handler_stop(void);

json_t *watch_describe(const struct request *request);

/* What stat would say of the path if it were of this type, or of whichever it is if that is 0. */
void watch_stat(const char *path, mode_t type, struct stat *st);

/* The built-ins */

void builtin_log(const struct request *request, const struct ruling *ruling, int error);
bool builtin_denies(const struct request *request);
void builtin_keep_version(const struct request *request, struct ruling *ruling);

/* Answer a reader's open, or a stat, of a regular file. An open's content is returned; else -1. */
int builtin_filter(const struct request *request, struct ruling *ruling);

/* The file was saved; or is being removed, so that its saves no longer matter. */
void builtin_changed(const char *path);
void builtin_removed(const char *path);
void builtin_finish(void);

/* Open files */

struct open {
	struct open *next;
	struct request request; /* as it was opened */
	unsigned asked;		/* until there is a card */
	int users;		/* the list is one */
	int wd;			/* inotify's, of the stand-in or else of the real file */
	bool closing, released;
	bool saves; /* its close is one for --on-change */
	struct stat st;
	int real, card_fd;	/* of a stand-in; else -1 */
	struct sets_card *card; /* likewise */
	char texts[];
};

int64_t opens_new_handle(void);

/*
 * A stand-in for `real`, which it takes, or -1. With `whole`, real is a memfd that becomes the
 * stand-in.
 */
int opens_stand_in(const struct request *request, unsigned asked, int real, const struct stat *st,
		   unsigned traits);
enum {
	OPEN_SUPPLIED = 1,
	OPEN_WHOLE = 2,
	OPEN_NESTED = 4,
};

/* Notice when a file that the program uses natively is closed: as a close, or as a save. */
void opens_track(const struct request *request, unsigned asked, int fd, const struct stat *st,
		 bool saves);

/* A stand-in's file, to put back; or NULL. */
struct open *opens_get(int64_t handle);
void opens_put(struct open *open);

/* From now on the real file's offset is the one, starting here. */
void opens_release(struct open *open, off_t offset);

/*
 * Finish the closes that have happened to a path, or else to a handle, or else to all. Returns the
 * errno of the handle's.
 */
int opens_settle(const char *path, int64_t handle);

/* No lane will be answered again. */
void opens_end_lanes(void);

#endif
