/* Between a transfer's caller (transfer.c) and the thread that runs libcurl (engine.c, route.c). */
#ifndef SETS_STORE_NET_ENGINE_H
#define SETS_STORE_NET_ENGINE_H

#include "store/net/transfer.h"

#include <sys/queue.h>

/* What is known of a server. There is one for each, for as long as the daemon runs. */
struct sets_server {
	_Atomic int64_t heard;	  /* when it last sent anything */
	_Atomic int64_t quickest; /* its shortest time to answer, or 0 */
	_Atomic int64_t crowded;  /* when spares were last asked for */
	atomic_bool multiplexes;
	unsigned sharers; /* under the engines' lock */
	char name[];
};

struct sets_engine {
	CURLM *multi;
	int bell, sockets; /* an eventfd that wakes its thread, and an epoll */
	bool stirred;	   /* a transfer began or received something in this pass */

	/* Under the engines' lock. */
	bool woken;
	TAILQ_HEAD(, sets_transfer) queue;
};

struct sets_transfer {
	/* The caller's. */
	char *url;
	struct sets_server *server;
	struct sets_upload upload;
	struct sets_buf reading;
	struct sets_engine *engine; /* once it has started */
	bool unfit, over;

	/* The engine's, once it has started. */
	CURL *handle;
	struct curl_slist *request_headers;
	bool added, took_spare;
	bool brief;	 /* its reply is so short that the caller is woken only at the end */
	unsigned spares; /* to open, if it has to connect */
	char error_text[CURL_ERROR_SIZE];

	/* Under the engine's lock. */
	TAILQ_ENTRY(sets_transfer) link;
	bool queued, freeing;

	pthread_mutex_t lock; /* of the rest */
	pthread_cond_t changed;
	struct sets_buf arrived, outgoing;
	struct sets_buf headers; /* name, NUL, value, NUL, ...; fixed once `answered` */
	size_t outgoing_taken;
	int64_t sent; /* of the upload, up to the end of `outgoing` */
	unsigned rewinds;
	int64_t began, active;
	int connecting; /* a socket that it opened and has sent nothing on, or -1 */
	long status, os_error;
	CURLcode result;
	bool answered, done, paused, upload_ended, abandoned;
};

/* The caller is told to take what has arrived, or to supply more, in pieces of about this size. */
#define SETS_TRANSFER_PIECE (256 << 10)

/* Route a new transfer's data through its buffers. */
void sets_transfer_route(struct sets_transfer *transfer);

/* Tell its caller that it has ended. */
void sets_transfer_conclude(struct sets_transfer *transfer, CURLcode result);

/* Hand it to a thread. */
int sets_engine_start(struct sets_transfer *transfer, struct sets_call *call);

/* Have its thread resume it, or, if it is abandoned, free it. */
void sets_engine_attend(struct sets_transfer *transfer);

void sets_transfer_destroy(struct sets_transfer *transfer);

#endif
