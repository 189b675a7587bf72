/*
 * A file, readable anywhere and from many threads, over content that can only be produced in order.
 *
 * It keeps a few streams where their last readers left them, and the last few blocks. Once seeking
 * has wasted as much work as a whole pass, every block that is produced also goes to a spool. So
 * reads in any order cost a few passes in all, even where there is no restart point.
 */
#ifndef SETS_CODEC_SEEKER_H
#define SETS_CODEC_SEEKER_H

#include "codec/stream.h"

/* An implementation embeds this first in its own struct. */
struct sets_producer {
	/* A new stream that begins at or before *offset, which it sets to where that is. */
	struct sets_stream *(*start)(struct sets_producer *producer, struct sets_call *call,
				     int64_t *offset);
	/* Optional: where start would begin. Without it, at 0. */
	int64_t (*nearest)(struct sets_producer *producer, int64_t offset);
	void (*close)(struct sets_producer *producer);
	bool secret; /* its content must not go to a disk */
	bool once;   /* it cannot start again, so everything is spooled */
};

/* Takes the producer, on failure too. The file has a default stat, for the caller to fill. */
struct sets_file *sets_seeker_open(struct sets_call *call, struct sets_producer *producer);

/* A file over the rest of a stream, which it borrows. */
struct sets_file *sets_seeker_of_stream(struct sets_call *call, struct sets_stream *stream,
					bool secret);

#endif
