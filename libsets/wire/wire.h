/*
 * Messages between the daemon and its clients; docs/protocol.md describes them. Nothing here
 * allocates, keeps state or is unsafe in a signal handler, so the shim can use it. Functions that
 * return int give -1 and set errno on failure.
 *
 * A connection starts with a HELLO, which is not answered unless it fails. Each request is then
 * answered by any number of PARTs and one DONE or FAIL, with the request's id. Requests with id 0
 * are served one after another; the rest at once. Hanging up cancels them all.
 */
#ifndef SETS_WIRE_WIRE_H
#define SETS_WIRE_WIRE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define SETS_WIRE_VERSION 1
#define SETS_FIELDS_MAX (64 << 10) /* a message's fields */
#define SETS_PAYLOAD_MAX (4 << 20) /* the raw bytes that may follow them */

enum sets_op {
	SETS_OP_HELLO = 1, /* version, flags, cwd; the payload is the environment */
	SETS_OP_DONE,
	SETS_OP_PART,
	SETS_OP_FAIL,	/* errno, cause */
	SETS_OP_CANCEL, /* ends the request with this id */

	/* Each service numbers its own requests from its base, in its own header. */
	SETS_OPS_CONTROL = 0x100,
	SETS_OPS_STORE = 0x200,
	SETS_OPS_GUEST = 0x300,
	SETS_OPS_WRITE = 0x400,
	SETS_OPS_KEYS = 0x500,
	SETS_OPS_WATCH = 0x600,
};

/* Flags of HELLO. */
enum {
	SETS_HELLO_GUEST = 1 /* the client is the shim */
};

/*
 * A message in the caller's memory. Fields are numbers and strings, got in the order in which they
 * were put. Putting past the capacity or getting past the end sets `bad`: check it once, after the
 * last.
 */
struct sets_msg {
	uint32_t op, id;
	int fd; /* passed along with it, or -1; a received one is the receiver's, close-on-exec */
	size_t payload; /* of a received message: how many bytes sets_wire_read() must now take */
	unsigned char *data;
	size_t capacity, length, at;
	bool bad;
};

void sets_msg_init(struct sets_msg *msg, uint32_t op, void *memory, size_t capacity);
void sets_msg_put(struct sets_msg *msg, int64_t number);
void sets_msg_put_text(struct sets_msg *msg, const char *text);
void sets_msg_put_bytes(struct sets_msg *msg, const void *bytes, size_t length);
int64_t sets_msg_get(struct sets_msg *msg);
/* These point into the message. Text is "" when the message is bad. */
const char *sets_msg_get_text(struct sets_msg *msg);
const void *sets_msg_get_bytes(struct sets_msg *msg, size_t *length);
bool sets_msg_more(const struct sets_msg *msg);

/* The sender keeps msg->fd. No SIGPIPE is raised. */
int sets_wire_send(int socket, const struct sets_msg *msg, const void *payload, size_t length);

/*
 * Receive into msg's memory. A hang-up is ECONNRESET. EINTR is returned only before the first
 * byte, so the caller may try again or give up.
 */
int sets_wire_receive(int socket, struct sets_msg *msg);
int sets_wire_read(int socket, void *payload, size_t length);

/* Flags of sets_wire_connect(), beside those of HELLO. */
enum {
	SETS_CONNECT_EXISTING = 0x100 /* start no daemon: fail with ESRCH if none runs */
};

/*
 * Connect to the daemon of env's instance, starting it if need be, and say HELLO. Returns the
 * lowest free descriptor, close-on-exec. On failure, cause says why.
 */
int sets_wire_connect(char *const *env, unsigned flags, char *cause, size_t size);

#endif
