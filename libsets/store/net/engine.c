/* The thread that runs every transfer, and the callbacks that it runs. */
#include "config.h"

#include "store/net/engine.h"

#include "base/task.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define CONNECTIONS_KEPT 512L
#define STREAMS_MAX 128L

static CURLM *multi;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static TAILQ_HEAD(, sets_transfer) queue = TAILQ_HEAD_INITIALIZER(queue);

static void note_activity(struct sets_transfer *transfer)
{
	transfer->active = sets_now();
	atomic_store(&transfer->server->heard, transfer->active);
}

static void note_answer(struct sets_transfer *transfer)
{
	long version = 0;

	if (transfer->answered)
		return;
	transfer->answered = true;
	curl_easy_getinfo(transfer->handle, CURLINFO_RESPONSE_CODE, &transfer->status);
	curl_easy_getinfo(transfer->handle, CURLINFO_HTTP_VERSION, &version);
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
	if (status == 429 || status == 503 || transfer->headers.failed ||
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

static int note_socket(void *transfer, curl_socket_t socket, curlsocktype purpose)
{
	(void)purpose;
	set_connecting(transfer, socket);
	return CURL_SOCKOPT_OK;
}

static int note_connected(void *transfer, char *address, char *own_address, int port, int own_port)
{
	(void)address;
	(void)own_address;
	(void)port;
	(void)own_port;
	set_connecting(transfer, -1);
	return CURL_PREREQFUNC_OK;
}

void sets_engine_adopt(struct sets_transfer *transfer)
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
	curl_easy_setopt(handle, CURLOPT_SOCKOPTFUNCTION, note_socket);
	curl_easy_setopt(handle, CURLOPT_SOCKOPTDATA, transfer);
	curl_easy_setopt(handle, CURLOPT_PREREQFUNCTION, note_connected);
	curl_easy_setopt(handle, CURLOPT_PREREQDATA, transfer);
}

static void finish(struct sets_transfer *transfer, CURLcode result)
{
	pthread_mutex_lock(&transfer->lock);
	note_answer(transfer);
	curl_easy_getinfo(transfer->handle, CURLINFO_OS_ERRNO, &transfer->os_error);
	transfer->result = result;
	transfer->done = true;
	pthread_cond_signal(&transfer->changed);
	pthread_mutex_unlock(&transfer->lock);
}

static void attend(struct sets_transfer *transfer, bool abandoned)
{
	if (abandoned) {
		curl_multi_remove_handle(multi, transfer->handle);
		sets_transfer_destroy(transfer);
	} else if (!transfer->added) {
		transfer->added = true;
		if (curl_multi_add_handle(multi, transfer->handle))
			finish(transfer, CURLE_OUT_OF_MEMORY);
	} else if (!transfer->done) {
		curl_easy_pause(transfer->handle, CURLPAUSE_CONT);
	}
}

static void attend_queue(void)
{
	pthread_mutex_lock(&lock);
	for (struct sets_transfer *transfer; (transfer = TAILQ_FIRST(&queue));) {
		bool abandoned = transfer->freeing;

		TAILQ_REMOVE(&queue, transfer, link);
		transfer->queued = false;
		pthread_mutex_unlock(&lock);
		attend(transfer, abandoned);
		pthread_mutex_lock(&lock);
	}
	pthread_mutex_unlock(&lock);
}

static void *drive(void *arg)
{
	for (int count;; curl_multi_poll(multi, NULL, 0, 60000, NULL)) {
		attend_queue();
		curl_multi_perform(multi, &count);
		for (const CURLMsg *message; (message = curl_multi_info_read(multi, &count));) {
			CURLcode result = message->data.result;
			CURL *handle = message->easy_handle;
			char *transfer;

			curl_easy_getinfo(handle, CURLINFO_PRIVATE, &transfer);
			curl_multi_remove_handle(multi, handle);
			finish((struct sets_transfer *)transfer, result);
		}
	}
	return arg;
}

void sets_engine_attend(struct sets_transfer *transfer)
{
	pthread_mutex_lock(&lock);
	bool first = TAILQ_EMPTY(&queue);
	transfer->freeing = transfer->abandoned;
	if (!transfer->queued)
		TAILQ_INSERT_TAIL(&queue, transfer, link);
	transfer->queued = true;
	pthread_mutex_unlock(&lock);
	if (first)
		curl_multi_wakeup(multi);
}

static int start_thread(void)
{
	pthread_t thread;

	if (curl_global_init(CURL_GLOBAL_DEFAULT))
		return ENOMEM;
	multi = curl_multi_init();
	if (!multi)
		return ENOMEM;
	curl_multi_setopt(multi, CURLMOPT_MAXCONNECTS, CONNECTIONS_KEPT);
	curl_multi_setopt(multi, CURLMOPT_MAX_CONCURRENT_STREAMS, STREAMS_MAX);
	int error = sets_thread_start(&thread, drive, NULL);
	if (error) {
		curl_multi_cleanup(multi);
		multi = NULL;
	}
	return error;
}

int sets_engine_start(struct sets_call *call)
{
	pthread_mutex_lock(&lock);
	int error = multi ? 0 : start_thread();
	pthread_mutex_unlock(&lock);
	return error ? sets_fail_errno(call, error) : 0;
}
