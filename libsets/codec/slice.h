/* A part of a file, as a file: how an archive's members are cut out and checked. */
#ifndef SETS_CODEC_SLICE_H
#define SETS_CODEC_SLICE_H

#include "codec/stream.h"

#define SETS_SLICE_WRAP_MAX 10

struct sets_slice {
	struct sets_file *file;
	bool takes;		  /* the file, on failure too; otherwise it is borrowed */
	struct sets_store *keeps; /* optional: held for as long as the slice is open */
	int64_t offset;
	int64_t length;	    /* or SETS_NO_SIZE, for all that follows */
	const char *format; /* to blame if the file ends before the slice does */

	/*
	 * A reader that knows the size never asks for the byte after it. So when one of these
	 * checks fails, the last byte is withheld, and reading it gives the error.
	 */
	bool exact;   /* the file ends, without an error, where the slice does */
	bool checked; /* the bytes have this CRC-32, if they are read in order */
	uint32_t crc;
	const struct sets_call *doubt; /* optional: a failure to give in any case */

	/* Bytes to put around it. */
	unsigned char before[SETS_SLICE_WRAP_MAX], after[SETS_SLICE_WRAP_MAX];
	unsigned char before_length, after_length;
};

/* It has the file's stat, with its own size. A NULL file is a failure already in the call. */
struct sets_file *sets_slice_open(struct sets_call *call, const struct sets_slice *slice);

/* All of a file, which is borrowed, for a function that takes its argument. */
struct sets_file *sets_file_lend(struct sets_call *call, struct sets_file *file);

#endif
