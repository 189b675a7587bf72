/*
 * A line between two peers: TLS 1.3, keyed by the shared secret, and the messages that
 * docs/share.md describes. One task uses it at a time, and it waits as sets_work_poll() does.
 */
#ifndef SETS_SHARE_LINE_H
#define SETS_SHARE_LINE_H

#include "share/secret.h"

#define SETS_SHARE_BLOCK_MAX (1 << 20)

/* Numbers in messages are big-endian. */
struct sets_line_request {
	uint32_t op, block;
	char file[SETS_SHARE_NAME];
	struct sets_mac proof;
};

struct sets_line_reply {
	uint32_t status, length;
};

enum {
	SETS_LINE_PING,
	SETS_LINE_GET,
};

enum {
	SETS_LINE_OK,
	SETS_LINE_ABSENT,
	SETS_LINE_UNKNOWN_OP,
};

struct sets_line;

/* The secret that has this name, which lasts for ever; or NULL. */
typedef const struct sets_secret *sets_secret_fn(const char *name, void *arg);

/* Each takes the socket, on failure too. */
struct sets_line *sets_line_dial(struct sets_call *call, int fd, const struct sets_secret *secret);
struct sets_line *sets_line_answer(struct sets_call *call, int fd, sets_secret_fn *find, void *arg);
void sets_line_close(struct sets_line *line); /* takes NULL */

const struct sets_secret *sets_line_secret(const struct sets_line *line);

/* What shows, on this line and no other, that its caller knows a file's key. */
int sets_line_prove(const struct sets_line *line, const struct sets_mac *key,
		    struct sets_mac *proof);

/* Exactly so many bytes. */
int sets_line_send(struct sets_line *line, struct sets_call *call, const void *bytes,
		   size_t length);
int sets_line_receive(struct sets_line *line, struct sets_call *call, void *bytes, size_t length);

#endif
