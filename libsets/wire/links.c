#include "config.h"

#include "wire/links.h"

#include <string.h>

/* Both structs are rows of numbers, to which later versions may add. */
static void get_row(struct sets_msg *msg, void *row, size_t size)
{
	size_t length;
	const void *bytes = sets_msg_get_bytes(msg, &length);

	memcpy(memset(row, 0, size), bytes, length < size ? length : size);
}

void sets_msg_put_link(struct sets_msg *msg, const char *host, const struct sets_link *link,
		       const struct sets_usage *usage)
{
	sets_msg_put_text(msg, host);
	sets_msg_put_bytes(msg, link, sizeof(*link));
	sets_msg_put_bytes(msg, usage, sizeof(*usage));
}

const char *sets_msg_get_link(struct sets_msg *msg, struct sets_link *link,
			      struct sets_usage *usage)
{
	const char *host = sets_msg_get_text(msg);

	get_row(msg, link, sizeof(*link));
	get_row(msg, usage, sizeof(*usage));
	return host;
}
