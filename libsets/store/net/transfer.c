/* The caller's side of a transfer: its options, its waits, and what its failures mean. */
#include "config.h"

#include "store/net/engine.h"

#include "base/map.h"
#include "store/remote.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* One stream of a busy connection may wait this many timeouts for its turn. */
#define STREAM_PATIENCE 8
#define STARVED (2 * SETS_SECOND)
#define SPARES 63

static struct sets_server *find_server(const char *url)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static struct sets_map servers;
	const char *slashes = strstr(url, "//");
	size_t length = slashes ? (size_t)(strchrnul(slashes + 2, '/') - url) : 0;
	struct sets_server *new = calloc(1, sizeof(*new) + length + 1);

	if (!new)
		return NULL;
	memcpy(new->name, url, length);
	pthread_mutex_lock(&lock);
	struct sets_server *server = sets_map_get(&servers, new->name);
	if (!server && !sets_map_put(&servers, new->name, new))
		server = new;
	pthread_mutex_unlock(&lock);
	if (server != new)
		free(new);
	return server;
}

struct sets_transfer *sets_transfer_new(struct sets_call *call, const char *url)
{
	struct sets_transfer *transfer = malloc(sizeof(*transfer));
	if (transfer)
		*transfer = (struct sets_transfer){.url = strdup(url),
						   .server = find_server(url),
						   .handle = sets_curl_new(call, url),
						   .lock = PTHREAD_MUTEX_INITIALIZER,
						   .changed = PTHREAD_COND_INITIALIZER,
						   .connecting = -1};
	if (!transfer || !transfer->url || !transfer->server || !transfer->handle) {
		sets_transfer_free(transfer);
		sets_fail_errno(call, ENOMEM);
		return NULL;
	}
	sets_transfer_route(transfer);
	return transfer;
}

CURL *sets_transfer_handle(struct sets_transfer *transfer)
{
	return transfer->handle;
}

void sets_transfer_add_header(struct sets_transfer *transfer, const char *line)
{
	struct curl_slist *headers = line && !strpbrk(line, "\r\n")
					     ? curl_slist_append(transfer->request_headers, line)
					     : NULL;

	if (headers)
		transfer->request_headers = headers;
	transfer->unfit |= !headers;
}

void sets_transfer_set_user(struct sets_transfer *transfer, const char *user)
{
	transfer->unfit |= !sets_curl_set_user(transfer->handle, user);
}

void sets_transfer_set_upload(struct sets_transfer *transfer, const struct sets_upload *upload)
{
	transfer->upload = *upload;
	curl_easy_setopt(transfer->handle, CURLOPT_UPLOAD, 1L);
	curl_easy_setopt(transfer->handle, CURLOPT_UPLOAD_BUFFERSIZE, (long)SETS_TRANSFER_PIECE);
	curl_easy_setopt(transfer->handle, CURLOPT_INFILESIZE_LARGE, (curl_off_t)upload->length);
}

/* The rest are called with the transfer's lock held. */

static void resume(struct sets_transfer *transfer)
{
	if (!transfer->paused)
		return;
	transfer->paused = false;
	transfer->active = sets_now();
	sets_engine_attend(transfer);
}

static int supply(struct sets_transfer *transfer, struct sets_call *call)
{
	const struct sets_upload *upload = &transfer->upload;
	struct sets_buf piece = transfer->outgoing;
	int64_t at = transfer->sent, length = 4 * SETS_TRANSFER_PIECE;
	unsigned rewinds = transfer->rewinds;

	if (upload->length != SETS_NO_SIZE && length > upload->length - at)
		length = upload->length - at;
	transfer->outgoing = (struct sets_buf){0};
	transfer->outgoing_taken = piece.length = 0;
	pthread_mutex_unlock(&transfer->lock);
	char *room = sets_buf_room(&piece, (size_t)length);
	ssize_t got =
		room ? sets_file_read(upload->file, call, room, (size_t)length, upload->offset + at)
		     : sets_fail_errno(call, ENOMEM);
	pthread_mutex_lock(&transfer->lock);
	transfer->outgoing = piece;
	if (!got && length && upload->length != SETS_NO_SIZE)
		got = sets_fail(call, EIO, "the content ended before its stated size");
	if (got < 0)
		return -1;
	if (rewinds == transfer->rewinds) {
		transfer->outgoing.length = (size_t)got;
		transfer->sent += got;
		transfer->upload_ended = !got || transfer->sent == upload->length;
	}
	transfer->active = sets_now();
	resume(transfer);
	return 0;
}

/*
 * A server whose queue of new connections is full ignores the next, and the kernel waits a whole
 * second before it knocks again.
 */
static bool is_left_at_the_door(const struct sets_transfer *transfer, int64_t now)
{
	int64_t quickest = transfer->server->quickest;
	struct tcp_info info;
	socklen_t length = sizeof(info);

	return transfer->connecting >= 0 && quickest &&
	       transfer->server->heard > transfer->began - SETS_SECOND &&
	       now - transfer->began > 50 * SETS_MS + 3 * quickest &&
	       !getsockopt(transfer->connecting, IPPROTO_TCP, TCP_INFO, &info, &length) &&
	       info.tcpi_state == TCP_SYN_SENT;
}

/*
 * On a crowded link one connection can lose packets until its sender waits for half a minute
 * between tries, while the others go on.
 */
static bool is_starved(const struct sets_transfer *transfer, int64_t now)
{
	return !transfer->server->multiplexes &&
	       transfer->server->heard > transfer->active + SETS_SECOND &&
	       now - transfer->active > STARVED + 8 * transfer->server->quickest;
}

static int await_change(struct sets_transfer *transfer, struct sets_call *call)
{
	if (transfer->upload.file && !transfer->upload_ended &&
	    transfer->outgoing_taken == transfer->outgoing.length)
		return supply(transfer, call);

	int64_t now = sets_now(), quiet = now - transfer->active;
	bool sharing =
		transfer->server->multiplexes && now - transfer->server->heard < call->timeout;
	if (call->timeout && quiet >= call->timeout * (sharing ? STREAM_PATIENCE : 1)) {
		sets_fail(call, ETIMEDOUT, "the server sent nothing for %g s",
			  (double)call->timeout / SETS_SECOND);
		call->transient = is_starved(transfer, now);
		return -1;
	}
	if (call->restartable && is_starved(transfer, now))
		return sets_fail_for_now(call, EIO, "the connection fell silent");
	if (is_left_at_the_door(transfer, now))
		return sets_fail_for_now(call, EAGAIN, "the server takes no more connections");
	return sets_call_wait(call, &transfer->changed, &transfer->lock);
}

static int fail_as_curl(const struct sets_transfer *transfer, struct sets_call *call)
{
	return sets_curl_fail(call, transfer->result, transfer->error_text, transfer->os_error);
}

int sets_transfer_start(struct sets_transfer *transfer, struct sets_call *call)
{
	if (transfer->unfit)
		return sets_fail(call, EINVAL, "cannot compose the request");
	curl_easy_setopt(transfer->handle, CURLOPT_HTTPHEADER, transfer->request_headers);
	pthread_mutex_lock(&transfer->lock);
	transfer->began = transfer->active = sets_now();
	if (call->urgency == SETS_LISTING && !strncmp(transfer->url, "http:", 5))
		transfer->spares = call->width && call->width <= SPARES ? call->width - 1 : SPARES;
	int result = sets_engine_start(transfer, call);
	while (!transfer->answered && !result)
		result = await_change(transfer, call);
	bool turned_away = transfer->status == 429 || transfer->status == 503;
	if (!result && transfer->done && transfer->result && !transfer->arrived.length &&
	    !turned_away)
		result = fail_as_curl(transfer, call);
	pthread_mutex_unlock(&transfer->lock);
	call->multiplexed = transfer->server->multiplexes;
	return result;
}

ssize_t sets_transfer_read(struct sets_transfer *transfer, struct sets_call *call,
			   const void **bytes)
{
	struct sets_buf emptied = transfer->reading;
	int result = sets_call_check(call);

	pthread_mutex_lock(&transfer->lock);
	while (!transfer->arrived.length && !transfer->done && !result)
		result = await_change(transfer, call);
	if (!result && !transfer->arrived.length && transfer->result)
		result = fail_as_curl(transfer, call);
	if (!result) {
		emptied.length = 0;
		transfer->reading = transfer->arrived;
		transfer->arrived = emptied;
		resume(transfer);
	}
	pthread_mutex_unlock(&transfer->lock);
	*bytes = transfer->reading.data;
	return result ? -1 : (ssize_t)transfer->reading.length;
}

long sets_transfer_status(const struct sets_transfer *transfer)
{
	return transfer->status;
}

const char *sets_transfer_url(const struct sets_transfer *transfer)
{
	return transfer->url;
}

const char *sets_transfer_header(const struct sets_transfer *transfer, const char *name)
{
	for (size_t at = 0; at < transfer->headers.length;) {
		const char *found = transfer->headers.data + at, *value = found + strlen(found) + 1;

		if (!strcasecmp(found, name))
			return value;
		at += strlen(found) + strlen(value) + 2;
	}
	return NULL;
}

void sets_transfer_hide_header(struct sets_transfer *transfer, const char *name)
{
	/* No header's name ends in a colon. */
	for (const char *value; (value = sets_transfer_header(transfer, name));)
		transfer->headers.data[value - transfer->headers.data - 2] = ':';
}

void sets_transfer_destroy(struct sets_transfer *transfer)
{
	curl_easy_cleanup(transfer->handle);
	curl_slist_free_all(transfer->request_headers);
	sets_buf_free(&transfer->reading);
	sets_buf_free(&transfer->arrived);
	sets_buf_free(&transfer->outgoing);
	sets_buf_free(&transfer->headers);
	free(transfer->url);
	free(transfer);
}

void sets_transfer_free(struct sets_transfer *transfer)
{
	if (!transfer)
		return;
	if (!transfer->engine) {
		sets_transfer_destroy(transfer);
		return;
	}
	pthread_mutex_lock(&transfer->lock);
	transfer->abandoned = true;
	transfer->over = transfer->done;
	pthread_mutex_unlock(&transfer->lock);
	sets_engine_attend(transfer);
}
