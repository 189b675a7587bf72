/* Messages: their fields, and their passage over a socket. */
#include "config.h"

#include "wire/frame.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

union control {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(sizeof(int))];
};

void sets_msg_init(struct sets_msg *msg, uint32_t op, void *memory, size_t capacity)
{
	*msg = (struct sets_msg){.op = op, .fd = -1, .data = memory, .capacity = capacity};
}

static void put(struct sets_msg *msg, const void *bytes, size_t length)
{
	if (length > msg->capacity - msg->length)
		msg->bad = true;
	if (msg->bad || !length)
		return;
	memcpy(msg->data + msg->length, bytes, length);
	msg->length += length;
}

static const void *take(struct sets_msg *msg, size_t length)
{
	if (length > msg->length - msg->at)
		msg->bad = true;
	if (msg->bad)
		return NULL;
	msg->at += length;
	return msg->data + msg->at - length;
}

void sets_msg_put(struct sets_msg *msg, int64_t number)
{
	put(msg, &number, sizeof(number));
}

void sets_msg_put_bytes(struct sets_msg *msg, const void *bytes, size_t length)
{
	sets_msg_put(msg, (int64_t)length);
	put(msg, bytes, length);
}

void sets_msg_put_text(struct sets_msg *msg, const char *text)
{
	sets_msg_put_bytes(msg, text, strlen(text) + 1);
}

int64_t sets_msg_get(struct sets_msg *msg)
{
	int64_t number = 0;
	const void *bytes = take(msg, sizeof(number));

	if (bytes)
		memcpy(&number, bytes, sizeof(number));
	return number;
}

const void *sets_msg_get_bytes(struct sets_msg *msg, size_t *length)
{
	size_t wanted = (size_t)sets_msg_get(msg);
	const void *bytes = take(msg, wanted);

	*length = bytes ? wanted : 0;
	return bytes ? bytes : "";
}

const char *sets_msg_get_text(struct sets_msg *msg)
{
	size_t length;
	const char *text = sets_msg_get_bytes(msg, &length);

	if (!length || strnlen(text, length) != length - 1)
		msg->bad = true;
	return msg->bad ? "" : text;
}

bool sets_msg_more(const struct sets_msg *msg)
{
	return !msg->bad && msg->at < msg->length;
}

int sets_wire_write(int socket, struct iovec *parts, size_t count, int fd)
{
	struct msghdr out = {.msg_iov = parts, .msg_iovlen = count};
	union control control = {0};

	if (fd >= 0) {
		out.msg_control = &control;
		out.msg_controllen = sizeof(control);
		control.header = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof(fd)),
						  .cmsg_level = SOL_SOCKET,
						  .cmsg_type = SCM_RIGHTS};
		memcpy(control.bytes + CMSG_LEN(0), &fd, sizeof(fd));
	}
	while (out.msg_iovlen) {
		ssize_t sent = TEMP_FAILURE_RETRY(sendmsg(socket, &out, MSG_NOSIGNAL));

		if (sent < 0)
			return -1;
		out.msg_control = NULL;
		out.msg_controllen = 0;
		for (; out.msg_iovlen && (size_t)sent >= out.msg_iov->iov_len; out.msg_iovlen--)
			sent -= (ssize_t)(out.msg_iov++)->iov_len;
		if (out.msg_iovlen) {
			out.msg_iov->iov_base = (char *)out.msg_iov->iov_base + sent;
			out.msg_iov->iov_len -= (size_t)sent;
		}
	}
	return 0;
}

int sets_wire_send(int socket, const struct sets_msg *msg, const void *payload, size_t length)
{
	struct sets_frame frame = {msg->op, msg->id, (uint32_t)msg->length, (uint32_t)length};
	struct iovec parts[] = {
		{&frame, sizeof(frame)}, {msg->data, msg->length}, {(void *)payload, length}};

	if (msg->bad || msg->length > SETS_FIELDS_MAX || length > SETS_PAYLOAD_MAX) {
		errno = EMSGSIZE;
		return -1;
	}
	return sets_wire_write(socket, parts, 3, msg->fd);
}

int sets_wire_read(int socket, void *payload, size_t length)
{
	for (size_t done = 0; done < length;) {
		ssize_t got = TEMP_FAILURE_RETRY(
			recv(socket, (char *)payload + done, length - done, MSG_WAITALL));

		if (!got)
			errno = ECONNRESET;
		if (got <= 0)
			return -1;
		done += (size_t)got;
	}
	return 0;
}

static int receive_rest(int socket, struct sets_msg *msg, struct sets_frame *frame, size_t got)
{
	if (sets_wire_read(socket, (char *)frame + got, sizeof(*frame) - got))
		return -1;
	if (frame->fields > msg->capacity || frame->payload > SETS_PAYLOAD_MAX) {
		errno = EMSGSIZE;
		return -1;
	}
	msg->op = frame->op;
	msg->id = frame->id;
	msg->length = frame->fields;
	msg->payload = frame->payload;
	return sets_wire_read(socket, msg->data, msg->length);
}

int sets_wire_receive(int socket, struct sets_msg *msg)
{
	struct sets_frame frame;
	union control control;
	struct iovec part = {&frame, sizeof(frame)};
	struct msghdr in = {.msg_iov = &part,
			    .msg_iovlen = 1,
			    .msg_control = &control,
			    .msg_controllen = CMSG_LEN(sizeof(int))};

	sets_msg_init(msg, 0, msg->data, msg->capacity);
	ssize_t got = recvmsg(socket, &in, MSG_CMSG_CLOEXEC);
	if (got < 0)
		return -1;
	if (in.msg_controllen && control.header.cmsg_type == SCM_RIGHTS &&
	    control.header.cmsg_len == CMSG_LEN(sizeof(int)))
		memcpy(&msg->fd, control.bytes + CMSG_LEN(0), sizeof(int));
	if (!receive_rest(socket, msg, &frame, (size_t)got))
		return 0;
	if (msg->fd >= 0)
		sets_wire_close(msg->fd);
	msg->fd = -1;
	return -1;
}

void sets_wire_close(int fd)
{
	int cause = errno;

	syscall(SYS_close, fd);
	errno = cause;
}
