/*
 * One libcurl transfer, as blocking calls. Two threads drive them all, so that they share
 * connections; the caller's thread does the rest, and may take its time.
 */
#ifndef SETS_STORE_NET_TRANSFER_H
#define SETS_STORE_NET_TRANSFER_H

#include "store/net/handle.h"

struct sets_transfer;

/* What to send: `length` bytes of a file from `offset`, or all the rest if it is SETS_NO_SIZE. */
struct sets_upload {
	struct sets_file *file;
	int64_t offset, length;
};

/* With the asker's proxy, certificate authorities and .netrc. The URL holds no credentials. */
struct sets_transfer *sets_transfer_new(struct sets_call *call, const char *url);

/* To set options on, before the start. */
CURL *sets_transfer_handle(struct sets_transfer *transfer);

/* Each of these is checked when the transfer starts. user is user[:password], escaped. */
void sets_transfer_add_header(struct sets_transfer *transfer, const char *line);
void sets_transfer_set_user(struct sets_transfer *transfer, const char *user);
void sets_transfer_set_upload(struct sets_transfer *transfer, const struct sets_upload *upload);

/* Run it until the reply's body begins, or it ends. */
int sets_transfer_start(struct sets_transfer *transfer, struct sets_call *call);

/* The next bytes of the body, which last until the next call; 0 at its true end. */
ssize_t sets_transfer_read(struct sets_transfer *transfer, struct sets_call *call,
			   const void **bytes);

/* After the start: the HTTP status or the last FTP code, and a header's first value or NULL. */
long sets_transfer_status(const struct sets_transfer *transfer);
const char *sets_transfer_header(const struct sets_transfer *transfer, const char *name);
const char *sets_transfer_url(const struct sets_transfer *transfer);

/* Go on as if the reply lacked this header. */
void sets_transfer_hide_header(struct sets_transfer *transfer, const char *name);

/* At any point. Takes NULL. */
void sets_transfer_free(struct sets_transfer *transfer);

#endif
