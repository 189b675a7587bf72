/* The threads that run every transfer. */
#include "config.h"

#include "store/net/engine.h"

#include "base/task.h"
#include "store/net/spare.h"

#include <errno.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define CONNECTIONS_KEPT 512L
#define SHARED_CONNECTIONS 4L
#define STREAMS_MAX 128L
#define QUIET (5 * SETS_SECOND)
#define BUSY_POLL_MS 100

/*
 * When a connection's streams are all taken, libcurl opens another for every waiting transfer,
 * unless it has a cap; and a cap is for all of its hosts. So there are two engines.
 */
static struct sets_engine sharing, spreading;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void finish(struct sets_transfer *transfer, CURLcode result)
{
	curl_multi_remove_handle(transfer->engine->multi, transfer->handle);
	sets_transfer_conclude(transfer, result);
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

static void finish_ended(struct sets_engine *engine)
{
	int left;

	for (const CURLMsg *message; (message = curl_multi_info_read(engine->multi, &left));) {
		char *transfer;

		curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &transfer);
		finish((struct sets_transfer *)transfer, message->data.result);
	}
}

static int idle_ms(void)
{
	return sets_spares_expire(false) ? 500 : 60000;
}

/*
 * One stream reads the socket for all that share it, and libcurl 7.88 can lose its note to attend
 * to the others: when a transfer starts later in the same pass, or when a stream's buffer fills.
 * The socket is then silent. So a pass that did anything is followed by another.
 */
static void *drive_shared(void *arg)
{
	struct sets_engine *engine = arg;

	curl_multi_setopt(engine->multi, CURLMOPT_MAX_HOST_CONNECTIONS, SHARED_CONNECTIONS);
	for (;;) {
		struct curl_waitfd bell = {.fd = engine->bell, .events = CURL_WAIT_POLLIN};
		eventfd_t rings;
		int running;

		engine->stirred = false;
		attend_queue(engine);
		curl_multi_perform(engine->multi, &running);
		finish_ended(engine);
		int patience = !running ? idle_ms() : engine->stirred ? 0 : BUSY_POLL_MS;
		curl_multi_poll(engine->multi, &bell, 1, patience, NULL);
		if (bell.revents)
			eventfd_read(engine->bell, &rings);
	}
	return NULL;
}

static int watch_socket(CURL *handle, curl_socket_t socket, int what, void *arg, void *known)
{
	const struct sets_engine *engine = arg;
	struct epoll_event event = {.events = (what & CURL_POLL_IN ? EPOLLIN : 0) |
					      (what & CURL_POLL_OUT ? EPOLLOUT : 0),
				    .data.fd = socket};

	(void)handle;
	(void)known;
	if (!event.events)
		epoll_ctl(engine->sockets, EPOLL_CTL_DEL, socket, NULL);
	else if (epoll_ctl(engine->sockets, EPOLL_CTL_ADD, socket, &event))
		epoll_ctl(engine->sockets, EPOLL_CTL_MOD, socket, &event);
	return 0;
}

/* With a socket each, only the transfers that have news are looked at. */
static void *drive_spread(void *arg)
{
	struct sets_engine *engine = arg;
	struct epoll_event events[64];
	int running;

	curl_multi_setopt(engine->multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
	curl_multi_setopt(engine->multi, CURLMOPT_SOCKETDATA, engine);
	watch_socket(NULL, engine->bell, CURL_POLL_IN, engine, NULL);
	for (;;) {
		long due_ms = -1, patience = idle_ms();
		eventfd_t rings;

		attend_queue(engine);
		curl_multi_socket_action(engine->multi, CURL_SOCKET_TIMEOUT, 0, &running);
		finish_ended(engine);
		curl_multi_timeout(engine->multi, &due_ms);
		int count = epoll_wait(engine->sockets, events, SETS_COUNT(events),
				       (int)(due_ms >= 0 && due_ms < patience ? due_ms : patience));
		for (int i = 0; i < count; i++) {
			uint32_t news = events[i].events;

			/* A failure is found by reading, after the bytes that came before it. */
			if (events[i].data.fd == engine->bell)
				eventfd_read(engine->bell, &rings);
			else
				curl_multi_socket_action(
					engine->multi, events[i].data.fd,
					(news & ~EPOLLOUT ? CURL_CSELECT_IN : 0) |
						(news & ~EPOLLIN ? CURL_CSELECT_OUT : 0),
					&running);
		}
		finish_ended(engine);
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
		eventfd_write(engine->bell, 1);
}

static int start_thread(struct sets_engine *engine)
{
	pthread_t thread;

	TAILQ_INIT(&engine->queue);
	engine->multi = curl_multi_init();
	engine->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	engine->sockets = epoll_create1(EPOLL_CLOEXEC);
	int error = !engine->multi ? ENOMEM : engine->bell < 0 || engine->sockets < 0 ? errno : 0;
	if (!error) {
		curl_multi_setopt(engine->multi, CURLMOPT_MAXCONNECTS, CONNECTIONS_KEPT);
		curl_multi_setopt(engine->multi, CURLMOPT_MAX_CONCURRENT_STREAMS, STREAMS_MAX);
		error = sets_thread_start(&thread, engine == &sharing ? drive_shared : drive_spread,
					  engine);
	}
	if (error) {
		curl_multi_cleanup(engine->multi);
		engine->multi = NULL;
		close(engine->bell);
		close(engine->sockets);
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
