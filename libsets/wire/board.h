/*
 * The board: memory in which the daemon posts its answers to the requests that a program is about
 * to make, so that a walk needs few of them (docs/shim.md). Its descriptor comes in a PART, before
 * the DONE of a request that was answered ahead. A shim may ignore it.
 *
 * The daemon may withdraw a sheet and use it again at any moment. So a reader checks each offset,
 * and trusts what it has copied only if the sheet's serial number is still the same.
 */
#ifndef SETS_WIRE_BOARD_H
#define SETS_WIRE_BOARD_H

#include <stdatomic.h>
#include <stdint.h>

#define SETS_BOARD_FORMAT 1
#define SETS_SHEETS 32
#define SETS_ANSWERS_MAX 128
#define SETS_SHEET_BYTES (60 << 10)

/* How long after it was posted a sheet may be used, in nanoseconds. */
#define SETS_SHEET_LIFE 10000000

struct sets_posting {
	uint32_t at;		 /* in the sheet's bytes: the request's fields, then the reply's */
	uint16_t request, reply; /* their lengths */
	int32_t fd, flags;	 /* a copy that the daemon holds open, or -1; its status flags */
	uint64_t dev, ino;	 /* that copy's identity */
};

struct sets_sheet {
	_Atomic uint64_t serial; /* 0 while it is withdrawn; never used twice */
	int64_t posted;		 /* by CLOCK_MONOTONIC */
	int32_t pid;		 /* for whom */
	uint32_t op, count;
};

struct sets_board {
	uint32_t format;
	int32_t daemon; /* its process id */
	struct sets_sheet sheets[SETS_SHEETS];
	struct sets_postings {
		struct sets_posting each[SETS_ANSWERS_MAX];
		unsigned char bytes[SETS_SHEET_BYTES];
	} answers[SETS_SHEETS];
};

#endif
