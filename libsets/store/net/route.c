/* What libcurl calls, on an engine's thread, to move a transfer's data through its buffers. */
#include "config.h"

#include "store/net/engine.h"

#include "store/net/spare.h"

#include <string.h>

/* A longer reply is timed as it arrives, for a first idea of the link. */
#define BRIEF_MAX (24 << 10)

static void note_activity(struct sets_transfer *transfer)
{
	transfer->engine->stirred = true;
	transfer->active = sets_now();
	atomic_store(&transfer->server->heard, transfer->active);
}

static void note_answer(struct sets_transfer *transfer)
{
	long version = 0;
	curl_off_t length = -1;

	if (transfer->answered)
		return;
	transfer->answered = true;
	curl_easy_getinfo(transfer->handle, CURLINFO_RESPONSE_CODE, &transfer->status);
	curl_easy_getinfo(transfer->handle, CURLINFO_HTTP_VERSION, &version);
	curl_easy_getinfo(transfer->handle, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
	transfer->brief = length >= 0 && length <= BRIEF_MAX;
	if (version)
		atomic_store(&transfer->server->multiplexes, version >= CURL_HTTP_VERSION_2_0);

	int64_t took = sets_now() - transfer->began, quickest = transfer->server->quickest;
	if (transfer->status && (!quickest || took < quickest))
		atomic_store(&transfer->server->quickest, took);
}

static size_t take_body(char *bytes, size_t size, size_t count, void *arg)
{
	struct sets_transfer *transfer = arg;
	size_t length = size * count;

	pthread_mutex_lock(&transfer->lock);
	note_activity(transfer);
	note_answer(transfer);
	if (transfer->arrived.length >= SETS_TRANSFER_PIECE && !transfer->abandoned) {
		transfer->paused = true;
		length = CURL_WRITEFUNC_PAUSE;
	} else {
		sets_buf_add(&transfer->arrived, bytes, length);
		if (transfer->arrived.failed || transfer->abandoned)
			length = 0;
	}
	pthread_mutex_unlock(&transfer->lock);
	if (!transfer->brief)
		pthread_cond_signal(&transfer->changed);
	return length;
}

static void keep_header(struct sets_buf *headers, const char *line, size_t length)
{
	const char *colon = memchr(line, ':', length), *end = line + length;

	if (length > 5 && !memcmp(line, "HTTP/", 5)) {
		sets_buf_truncate(headers, 0);
	} else if (colon && !memchr(line, '\0', length)) {
		const char *value = colon + 1;

		while (value < end && strchr(" \t", *value))
			value++;
		while (end > value && strchr(" \t\r\n", end[-1]))
			end--;
		sets_buf_printf(headers, "%.*s%c%.*s%c", (int)(colon - line), line, 0,
				(int)(end - value), value, 0);
	}
}

static size_t take_header(char *line, size_t size, size_t count, void *arg)
{
	struct sets_transfer *transfer = arg;
	size_t length = size * count;
	long status = 0;

	pthread_mutex_lock(&transfer->lock);
	note_activity(transfer);
	if (!transfer->answered)
		keep_header(&transfer->headers, line, length);
	if (length <= 2)
		curl_easy_getinfo(transfer->handle, CURLINFO_RESPONSE_CODE, &status);
	/* A server may be counting connections, so one that it turned away is not kept. */
	bool turned_away = status == 429 || status == 503;
	if (turned_away)
		sets_spares_expire(true);
	if (turned_away || transfer->headers.failed ||
	    transfer->headers.length > SETS_TRANSFER_PIECE)
		length = 0;
	pthread_mutex_unlock(&transfer->lock);
	return length;
}

static size_t give_body(char *bytes, size_t size, size_t count, void *arg)
{
	struct sets_transfer *transfer = arg;

	pthread_mutex_lock(&transfer->lock);
	size_t length = transfer->outgoing.length - transfer->outgoing_taken;
	transfer->active = sets_now();
	if (length > size * count)
		length = size * count;
	if (transfer->abandoned) {
		length = CURL_READFUNC_ABORT;
	} else if (length) {
		memcpy(bytes, transfer->outgoing.data + transfer->outgoing_taken, length);
		transfer->outgoing_taken += length;
	} else if (!transfer->upload_ended) {
		transfer->paused = true;
		length = CURL_READFUNC_PAUSE;
	}
	if (transfer->outgoing_taken == transfer->outgoing.length)
		pthread_cond_signal(&transfer->changed);
	pthread_mutex_unlock(&transfer->lock);
	return length;
}

static int rewind_body(void *arg, curl_off_t offset, int origin)
{
	struct sets_transfer *transfer = arg;

	pthread_mutex_lock(&transfer->lock);
	transfer->sent = offset;
	transfer->rewinds++;
	transfer->outgoing.length = transfer->outgoing_taken = 0;
	transfer->upload_ended = false;
	pthread_mutex_unlock(&transfer->lock);
	return origin == SEEK_SET ? CURL_SEEKFUNC_OK : CURL_SEEKFUNC_CANTSEEK;
}

static void set_connecting(struct sets_transfer *transfer, int socket)
{
	pthread_mutex_lock(&transfer->lock);
	transfer->connecting = socket;
	pthread_mutex_unlock(&transfer->lock);
}

static curl_socket_t open_socket(void *arg, curlsocktype purpose, struct curl_sockaddr *address)
{
	struct sets_transfer *transfer = arg;
	int fd = sets_spares_take(address);

	(void)purpose;
	transfer->took_spare = fd >= 0;
	if (fd < 0)
		fd = socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
	set_connecting(transfer, transfer->took_spare ? -1 : fd);
	return fd;
}

static int note_socket(void *transfer, curl_socket_t socket, curlsocktype purpose)
{
	(void)socket;
	(void)purpose;
	return ((struct sets_transfer *)transfer)->took_spare ? CURL_SOCKOPT_ALREADY_CONNECTED
							      : CURL_SOCKOPT_OK;
}

static int note_connected(void *arg, char *address, char *own_address, int port, int own_port)
{
	struct sets_transfer *transfer = arg;

	(void)address;
	(void)own_address;
	(void)port;
	(void)own_port;
	if (transfer->connecting >= 0)
		sets_spares_open(transfer->connecting, transfer->spares);
	transfer->spares = 0;
	transfer->engine->stirred = true;
	set_connecting(transfer, -1);
	return CURL_PREREQFUNC_OK;
}

void sets_transfer_route(struct sets_transfer *transfer)
{
	CURL *handle = transfer->handle;

	curl_easy_setopt(handle, CURLOPT_PRIVATE, transfer);
	curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, transfer->error_text);
	curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, take_body);
	curl_easy_setopt(handle, CURLOPT_WRITEDATA, transfer);
	curl_easy_setopt(handle, CURLOPT_HEADERFUNCTION, take_header);
	curl_easy_setopt(handle, CURLOPT_HEADERDATA, transfer);
	curl_easy_setopt(handle, CURLOPT_READFUNCTION, give_body);
	curl_easy_setopt(handle, CURLOPT_READDATA, transfer);
	curl_easy_setopt(handle, CURLOPT_SEEKFUNCTION, rewind_body);
	curl_easy_setopt(handle, CURLOPT_SEEKDATA, transfer);
	curl_easy_setopt(handle, CURLOPT_OPENSOCKETFUNCTION, open_socket);
	curl_easy_setopt(handle, CURLOPT_OPENSOCKETDATA, transfer);
	curl_easy_setopt(handle, CURLOPT_SOCKOPTFUNCTION, note_socket);
	curl_easy_setopt(handle, CURLOPT_SOCKOPTDATA, transfer);
	curl_easy_setopt(handle, CURLOPT_PREREQFUNCTION, note_connected);
	curl_easy_setopt(handle, CURLOPT_PREREQDATA, transfer);
}

void sets_transfer_conclude(struct sets_transfer *transfer, CURLcode result)
{
	pthread_mutex_lock(&transfer->lock);
	note_answer(transfer);
	curl_easy_getinfo(transfer->handle, CURLINFO_OS_ERRNO, &transfer->os_error);
	transfer->result = result;
	transfer->done = true;
	pthread_mutex_unlock(&transfer->lock);
	pthread_cond_signal(&transfer->changed);
}
