/* libarchive, over our streams and files: an archive's members in stored order. */
#ifndef SETS_CODEC_READER_H
#define SETS_CODEC_READER_H

#include "codec/format.h"

struct sets_reader;

/*
 * Both borrow their source. 7z needs a file. A zip is read by its local headers, not by its
 * directory, so reading may begin at any member, as it may in a tar.
 */
struct sets_reader *sets_reader_of_stream(struct sets_call *call, enum sets_format format,
					  struct sets_stream *source);
struct sets_reader *sets_reader_of_file(struct sets_call *call, enum sets_format format,
					struct sets_file *file, int64_t offset);

/*
 * 1 with the next member, valid until the next call; 0 at the end; or -1. Where a tar is damaged
 * the members after it still come, as with tar itself, and the failure is last.
 */
int sets_reader_next(struct sets_reader *reader, struct sets_call *call, struct sets_entry *entry);

/* The bytes of the member that came last. Closing this stream frees the reader. */
struct sets_stream *sets_reader_content(struct sets_reader *reader);

void sets_reader_free(struct sets_reader *reader); /* takes NULL */

#endif
