/* What the tests of codecs and archives share: a scratch directory, and a store that counts. */
#ifndef SETS_TESTS_PACKING_H
#define SETS_TESTS_PACKING_H

#include "codec/stream.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

/* Group fixtures: make a directory the current one and the instance's home, and remove it. */
int enter_scratch(void **state);
int leave_scratch(void **state);

/* Run a shell script, which must succeed. */
void shell(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Write seeded text that compresses about threefold. */
void write_text(const char *path, size_t length);
struct sets_buf load(const char *path);

/* Append a stream to buf, `step` bytes at a time. Returns the last read's result. */
ssize_t gather(struct sets_stream *stream, struct sets_call *call, size_t step,
	       struct sets_buf *buf);
void assert_same(const struct sets_buf *got, const struct sets_buf *expected);

/* The current directory as a store. Every new one has its own id, and so shares no index. */
struct sets_store *counting_store(struct sets_call *call);
extern _Atomic int64_t bytes_read;
extern atomic_bool store_down; /* its reads fail while this is set */

#endif
