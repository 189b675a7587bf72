/*
 * Growing bytes. A zeroed struct is an empty buffer. When memory runs out, `failed` is set and
 * later additions do nothing, so check once at the end.
 */
#ifndef SETS_BASE_BUF_H
#define SETS_BASE_BUF_H

#include <stdbool.h>
#include <stddef.h>

struct sets_buf {
	char *data; /* NULL until something is added; then always followed by a NUL */
	size_t length;
	size_t capacity;
	bool failed;
};

/* Room for `more` bytes at data + length, which the caller may fill and add to length; or NULL. */
char *sets_buf_room(struct sets_buf *buf, size_t more);
void sets_buf_add(struct sets_buf *buf, const void *bytes, size_t length);
void sets_buf_puts(struct sets_buf *buf, const char *text);
void sets_buf_printf(struct sets_buf *buf, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
void sets_buf_truncate(struct sets_buf *buf, size_t length);

/* The contents as a string that the caller frees, or NULL after a failure. buf is left empty. */
char *sets_buf_take(struct sets_buf *buf);
void sets_buf_free(struct sets_buf *buf);

/* A new formatted string, or NULL. */
char *sets_format(const char *format, ...) __attribute__((format(printf, 1, 2), malloc));

#endif
