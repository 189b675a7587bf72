/* The lines between `sets watch` and a handler, which docs/watch.md specifies. */
#ifndef SETS_WATCH_LINES_H
#define SETS_WATCH_LINES_H

#include "base/buf.h"
#include "wire/watch.h"

#include <jansson.h>

#define SETS_LINES_VERSION 1
#define SETS_LINE_MAX (256 << 20)

const char *sets_lines_op_name(unsigned op);

/* 0 if there is no such operation. */
unsigned sets_lines_op(const char *name, size_t length);

/* Set `key` to the bytes, or, unless they are UTF-8, to a likeness; and then KEY_base64 too. */
void sets_lines_put_text(json_t *object, const char *key, const char *text);

/* Set data_base64; with `readable`, also data if the bytes are UTF-8 with no NUL. */
void sets_lines_put_data(json_t *object, const void *bytes, size_t length, bool readable);

/* Add KEY_base64, or else `key`, to out. Returns 1, or 0 if there is neither, or -1 if it is bad.
 */
int sets_lines_get(const json_t *object, const char *key, struct sets_buf *out);

/* Add the object, which it releases, and a newline. */
void sets_lines_add(struct sets_buf *out, json_t *object);

struct sets_lines {
	int fd;
	struct sets_buf buf;
	size_t taken;
};

/*
 * The next line that is not blank, valid until the next call; or NULL with errno: EPIPE at the end,
 * EMSGSIZE, or ETIMEDOUT at the deadline, a sets_now(), unless that is 0.
 */
char *sets_lines_next(struct sets_lines *lines, int64_t deadline);

#endif
