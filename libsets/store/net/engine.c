/* The threads that run every transfer, and the callbacks that they run. */
#include "config.h"

#include "store/net/engine.h"

#include "base/task.h"
#include "store/net/spare.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define CONNECTIONS_KEPT 512L
#define SHARED_CONNECTIONS 4
#define STREAMS_MAX 128L
#define QUIET (5 * SETS_SECOND)
#define BUSY_POLL_MS 100

struct sets_engine {
	long host_connections; /* or 0 for no cap */
	CURLM *multi;
	bool woken;
	bool stirred; /* a transfer began or received something in this pass */
	TAILQ_HEAD(, sets_transfer) queue;
};

/*
 * When a connection's streams are all taken, libcurl opens another for every waiting transfer,
 * unless it has a cap; and a cap is for all of its hosts. So there are two engines.
 */
static struct sets_engine sharing = {.host_connections = SHARED_CONNECTIONS}, spreading;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void note_activity(struct sets_transfer *transfer)
{
	transfer->engine->stirred = true;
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
	curl_easy_setopt(handle, CURLOPT_OPENSOCKETFUNCTION, open_socket);
	curl_easy_setopt(handle, CURLOPT_OPENSOCKETDATA, transfer);
	curl_easy_setopt(handle, CURLOPT_SOCKOPTFUNCTION, note_socket);
	curl_easy_setopt(handle, CURLOPT_SOCKOPTDATA, transfer);
	curl_easy_setopt(handle, CURLOPT_PREREQFUNCTION, note_connected);
	curl_easy_setopt(handle, CURLOPT_PREREQDATA, transfer);
}

static void finish(struct sets_transfer *transfer, CURLcode result)
{
	curl_multi_remove_handle(transfer->engine->multi, transfer->handle);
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
	CURLM *multi = transfer->engine->multi;

	if (abandoned) {
		/* libcurl 7.88 leaks what a paused stream holds if its connection stays in use. */
		if (!transfer->done && transfer->added)
			curl_easy_pause(transfer->handle, CURLPAUSE_CONT);
		curl_multi_remove_handle(multi, transfer->handle);
		sets_transfer_destroy(transfer);
	} else if (!transfer->added) {
		transfer->added = true;
		if (curl_multi_add_handle(multi, transfer->handle))
			finish(transfer, CURLE_OUT_OF_MEMORY);
	} else if (!transfer->done) {
		CURLcode result = curl_easy_pause(transfer->handle, CURLPAUSE_CONT);

		if (result)
			finish(transfer, result);
	}
}

static void attend_queue(struct sets_engine *engine)
{
	pthread_mutex_lock(&lock);
	for (struct sets_transfer *transfer; (transfer = TAILQ_FIRST(&engine->queue));) {
		bool abandoned = transfer->freeing;

		TAILQ_REMOVE(&engine->queue, transfer, link);
		transfer->queued = false;
		pthread_mutex_unlock(&lock);
		attend(transfer, abandoned);
		pthread_mutex_lock(&lock);
	}
	engine->woken = false;
	pthread_mutex_unlock(&lock);
}

/*
 * One stream reads the socket for all that share it, and libcurl 7.88 can lose its note to attend
 * to the others: when a transfer starts later in the same pass, or when a stream's buffer fills.
 * The socket is then silent. So a pass that did anything is followed by another.
 */
static int patience_ms(const struct sets_engine *engine, int running)
{
	if (engine == &sharing && running)
		return engine->stirred ? 0 : BUSY_POLL_MS;
	return sets_spares_expire(false) ? 500 : 60000;
}

static void *drive(void *arg)
{
	struct sets_engine *engine = arg;

	for (int running, left;;
	     curl_multi_poll(engine->multi, NULL, 0, patience_ms(engine, running), NULL)) {
		engine->stirred = false;
		attend_queue(engine);
		curl_multi_perform(engine->multi, &running);
		for (const CURLMsg *message;
		     (message = curl_multi_info_read(engine->multi, &left));) {
			char *transfer;

			curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &transfer);
			finish((struct sets_transfer *)transfer, message->data.result);
		}
	}
	return NULL;
}

void sets_engine_attend(struct sets_transfer *transfer)
{
	struct sets_engine *engine = transfer->engine;

	pthread_mutex_lock(&lock);
	/* Freeing one that is over can wait until the thread wakes for something else. */
	bool wake = !engine->woken && !(transfer->abandoned && transfer->over);
	engine->woken |= wake;
	transfer->freeing = transfer->abandoned;
	transfer->server->sharers -= transfer->freeing && engine == &sharing;
	if (!transfer->queued)
		TAILQ_INSERT_TAIL(&engine->queue, transfer, link);
	transfer->queued = true;
	pthread_mutex_unlock(&lock);
	if (wake)
		curl_multi_wakeup(engine->multi);
}

static int start_thread(struct sets_engine *engine)
{
	pthread_t thread;

	engine->multi = curl_multi_init();
	if (!engine->multi)
		return ENOMEM;
	TAILQ_INIT(&engine->queue);
	curl_multi_setopt(engine->multi, CURLMOPT_MAXCONNECTS, CONNECTIONS_KEPT);
	curl_multi_setopt(engine->multi, CURLMOPT_MAX_HOST_CONNECTIONS, engine->host_connections);
	curl_multi_setopt(engine->multi, CURLMOPT_MAX_CONCURRENT_STREAMS, STREAMS_MAX);
	int error = sets_thread_start(&thread, drive, engine);
	if (error) {
		curl_multi_cleanup(engine->multi);
		engine->multi = NULL;
	}
	return error;
}

int sets_engine_start(struct sets_transfer *transfer, struct sets_call *call)
{
	struct sets_server *server = transfer->server;

	pthread_mutex_lock(&lock);
	/* Only TLS can offer HTTP/2. A server that turns out not to still uses the first few there.
	 */
	bool shares =
		!strncmp(transfer->url, "https:", 6) &&
		(server->multiplexes || !server->quickest || server->sharers < SHARED_CONNECTIONS);
	struct sets_engine *engine = shares ? &sharing : &spreading;
	int error = engine->multi ? 0 : start_thread(engine);
	server->sharers += shares && !error;
	pthread_mutex_unlock(&lock);
	if (error)
		return sets_fail_errno(call, error);
	/* Only the first of a crowd opens them. */
	int64_t now = sets_now();
	if (transfer->spares && (shares || now - server->heard < QUIET ||
				 now - atomic_exchange(&server->crowded, now) < QUIET))
		transfer->spares = 0;
	curl_easy_setopt(transfer->handle, CURLOPT_PIPEWAIT, (long)shares);
	transfer->engine = engine;
	sets_engine_attend(transfer);
	return 0;
}
