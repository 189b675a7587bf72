/* What the files of wire/ share. They make raw system calls where the shim wraps libc's. */
#ifndef SETS_WIRE_FRAME_H
#define SETS_WIRE_FRAME_H

#include "wire/wire.h"

#include <sys/uio.h>
#include <sys/un.h>

/* The start of every message. */
struct sets_frame {
	uint32_t op, id, fields, payload;
};

/* Send all the parts, which it changes, and fd unless that is -1. */
int sets_wire_write(int socket, struct iovec *parts, size_t count, int fd);

/* Close, and keep errno. */
void sets_wire_close(int fd);

/* Connect to, or bind to, the socket in an instance's run directory, however long its path. */
int sets_wire_address(int socket, const char *dir, bool listening);

/* The descriptor on which `setsd --ready` sends a NUL when it listens, or why it cannot. */
#define SETS_READY_FD 3

/* Start a daemon and wait until it listens. On failure, cause says why. */
int sets_wire_start_daemon(char *const *env, char *cause, size_t size);

/* Put "what: strerror(errno)" in cause, keep errno, and return -1. */
int sets_wire_explain(char *cause, size_t size, const char *what);

#endif
