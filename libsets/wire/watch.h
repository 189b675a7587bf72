/*
 * What programs, `sets watch` and handlers in C share; docs/watch.md explains the design. All of it
 * is as safe as wire/wire.h.
 */
#ifndef SETS_WIRE_WATCH_H
#define SETS_WIRE_WATCH_H

#include "wire/wire.h"

#include <limits.h>
#include <sets-watch.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <sys/un.h>

/* A process with this in its environment is subject to no watch. */
#define SETS_UNWATCHED_VARIABLE "SETS_UNWATCHED"
/* A tool has put itself under the shim for the watches' sake. The value is its old LD_PRELOAD. */
#define SETS_OBEY_VARIABLE "SETS_ONLY_WATCHES"

#define SETS_WATCH_OPS 11
#define SETS_WATCH_ALL ((1U << SETS_WATCH_OPS) - 1)
/* Those that a descriptor must be a stand-in for. */
#define SETS_WATCH_IO (SETS_WATCH_READ | SETS_WATCH_WRITE | SETS_WATCH_LSEEK | SETS_WATCH_TRUNCATE)
#define SETS_WATCH_PIECE (1 << 20) /* the longest read or write */

static inline int sets_watch_index(unsigned op)
{
	return __builtin_ctz(op);
}

/* The registry: a file that every program maps. */

#define SETS_WATCHES_MAX 500
#define SETS_WATCH_FILTER_WORDS 1024

struct sets_watch_slot {
	_Atomic int64_t token; /* names the watch's socket; 0 if the slot is free */
	int64_t patience;      /* how long to wait for `sets watch` itself; 0 for ever */
	pid_t pid;
	/* What to ask about. OPEN means every open, and WRITE one that could change the file. */
	unsigned ops;
	bool fail_open;
	char patterns[PATH_MAX]; /* absolute, each with a NUL, and then an empty one */
	char summary[512];	 /* for --list */
};

struct sets_watch_registry {
	atomic_uint ops;   /* of all slots; 0 when nothing is watched */
	atomic_uint used;  /* no later slot is */
	atomic_uint moves; /* counts changes that may have given a directory another path */
	atomic_bool ripe;  /* it is old enough for every program to have it */
	/* A bit for the hash of the part of each pattern that is before its wildcards. */
	_Atomic uint64_t filter[SETS_WATCH_FILTER_WORDS];
	struct sets_watch_slot slots[SETS_WATCHES_MAX];
};

/*
 * Only `sets watch` makes the registry. A program that has found none looks again at its first call
 * after this many nanoseconds, and a new registry takes no watch until that long has passed.
 */
#define SETS_REGISTRY_RETRY 100000000

/* This instance's registry: a close-on-exec descriptor, or -1. */
int sets_registry_open(bool create);
struct sets_watch_registry *sets_registry_map(int fd);

/*
 * Drop the watches whose processes are gone, and add one unless it is NULL. That one lasts until fd
 * is closed. Returns -1 with errno on failure.
 */
int sets_registry_update(int fd, struct sets_watch_registry *registry,
			 const struct sets_watch_slot *added);

/* false if no watch covers this absolute path, which has no links, dots or doubled slashes. */
bool sets_registry_may_cover(const struct sets_watch_registry *registry, const char *path);

/* Whether the path is, or is below, one that the watch names; with `above`, or leads to one. */
bool sets_watch_covers(const struct sets_watch_slot *slot, const char *path, bool above);

/* The watch's socket, which is abstract. Returns the address's length. */
unsigned sets_watch_address(int64_t token, struct sockaddr_un *address);

/* The process at the other end, or -1 if it is another user's. */
pid_t sets_watch_peer(int socket);

/*
 * Messages. Each connection has one request, with these fields: the operation, handle, flags,
 * offset, length, command, path, and other text. Its reply has: the verdict, a number, a sequel,
 * and perhaps the bytes of a struct stat.
 */
enum {
	/* The payloads are what is written and read. An answered open brings its descriptor; an
	 * allowed read, write or truncate brings the real file's. */
	SETS_OP_WATCH_ASK = SETS_OPS_WATCH,
	/* After a reply with a sequel: errno or 0, and for an open the descriptor, its access to a
	 * stand-in (see `nested`) and its struct stat -> perhaps a stand-in to put in its place */
	SETS_OP_WATCH_OUTCOME,
	SETS_OP_WATCH_CARD,    /* -> the descriptor of the open file's card */
	SETS_OP_WATCH_BORROW,  /* -> the real file's descriptor */
	SETS_OP_WATCH_RELEASE, /* the same, at this offset, to replace the stand-in */
	SETS_OP_WATCH_CLOSED,  /* a copy of the stand-in was closed -> the verdict, if the last */
	SETS_OP_WATCH_STALLED, /* the lane gave no answer -> the verdict for a fault */
};

enum sets_verdict {
	SETS_ALLOW,
	SETS_DENY, /* the number is the errno */
	SETS_ANSWER,
};

/*
 * A stand-in is a sealed memfd of SETS_KIND_WATCHED. Its mtime is its label: the seconds are the
 * watch's token, and the nanoseconds the handle.
 */
#define SETS_WATCH_HANDLES 1000000000

/* The way of reads and writes to a handler in C, for one asker at a time. */
struct sets_lane {
	atomic_flag taken;
	atomic_uint ops; /* that may take it; 0 once it has ended */
	/* `asked` is raised for a request, and `answered` to the same for its reply. */
	_Alignas(64) struct sets_signal {
		atomic_uint count, sleeping;
	} asked, answered;
	unsigned op, verdict;
	pid_t pid;
	int processor;		/* that the asker is on, or -1 */
	int64_t offset, number; /* the length, and then the result */
	char command[64];
	_Alignas(4096) char bytes[SETS_WATCH_PIECE];
};

void sets_signal_raise(struct sets_signal *signal, unsigned count);

/* Spin briefly for the count to leave `old`. */
bool sets_signal_spin(const struct sets_signal *signal, unsigned old);

/* Sleep until it may have, or for a duration unless that is 0. Returns -1 with errno if early. */
int sets_signal_sleep(struct sets_signal *signal, unsigned old, int64_t duration);

/* What is known of a file that has a stand-in, in shared memory. */
struct sets_card {
	atomic_uint asked;		   /* operations that go to the handler */
	atomic_uint seen;		   /* operations that go to `sets watch` regardless */
	atomic_int denied[SETS_WATCH_OPS]; /* the errno of a standing denial */
	atomic_bool ended;
	int flags;
	bool supplied; /* the file is the handler's own, and `st` describes it */
	pid_t keeper;  /* `sets watch` */
	int real;      /* its descriptor of the real file; -1 if that is `nested`, one of ours */
	int64_t timeout;
	struct stat st;
	_Atomic int64_t size; /* of a supplied file */
	char path[PATH_MAX];
	struct sets_lane lane;
};

/* Record a standing verdict. */
static inline void sets_card_stand(struct sets_card *card, unsigned op, int error)
{
	card->denied[sets_watch_index(op)] = error;
	card->asked &= ~op;
}

#endif
