/* What a part of the daemon implements to serve a range of the protocol's requests. */
#ifndef SETS_DAEMON_SERVICE_H
#define SETS_DAEMON_SERVICE_H

#include "store/store.h"
#include "wire/wire.h"

struct sets_connection;

/* A request in progress. All of it, call.env included, is gone when its handler returns. */
struct sets_request {
	struct sets_call call; /* the asker's; a guest's trusts the cache for 10 s */
	struct sets_msg in;    /* to keep in.fd, set it to -1 */
	const void *payload;   /* in.payload bytes */
	struct sets_msg out;   /* the reply's fields; out.fd is closed once it is sent */
	struct sets_buf out_payload;
	pid_t pid; /* of the asker */
	struct sets_connection *connection;
	/* If set, called once the reply is sent and out.fd is closed, on failure too. */
	void (*after)(void *arg);
	void *after_arg;
};

/* Send what is in out and out_payload as a PART, and empty them. */
int sets_request_part(struct sets_request *request);

/* After the last field is got: fail with EPROTO if the request was malformed. */
int sets_request_check(struct sets_request *request);

/* Take over the socket of a request with id 0. Nothing more is sent on it or read from it. */
int sets_request_take_socket(struct sets_request *request);

struct sets_handler {
	uint32_t op;
	/* It has a thread to itself. Returning 0 sends out as the DONE; -1 sends the call's error.
	 */
	int (*serve)(struct sets_request *request);
};

/* All but handlers are optional. */
struct sets_service {
	const struct sets_handler *handlers; /* ends with a NULL serve */
	/* Before the first request. */
	int (*start)(struct sets_call *call);
	/* A store to put between the requests and the space, holding its own reference to that. */
	struct sets_store *(*wrap)(struct sets_call *call, struct sets_store *space);
	/* Asked about once a second: whether it has a reason to keep an idle daemon running. */
	bool (*busy)(void);
	/* For `sets cache clear`: forget what can be fetched or computed again. */
	void (*clear)(void);
	/* Add whole lines to `sets status`. */
	void (*status)(struct sets_buf *text);
	/* Before the daemon exits, with requests cancelled: store what would be lost. */
	void (*stop)(void);
};

extern const struct sets_service sets_service_control;
extern const struct sets_service sets_service_store;
extern const struct sets_service sets_service_guest;
extern const struct sets_service sets_service_write;
extern const struct sets_service sets_service_keys;
extern const struct sets_service sets_service_share;
extern const struct sets_service sets_service_groups;

/* Ends with NULL. Services start and wrap in this order, and stop in the reverse. */
extern const struct sets_service *const sets_services[];

/* The daemon's space (layer/space.h); and the same as requests must see it, with every wrap. */
struct sets_store *sets_daemon_space(void);
struct sets_store *sets_daemon_view(void);

/*
 * Around whatever may change a file or who can read it, so that no answer given ahead outlives the
 * change (guest/board.c). It is done for every request that is not known only to read.
 */
bool sets_board_is_threatened(uint32_t op);
void sets_board_begin_change(void);
void sets_board_end_change(void);

/* A line in the daemon's log. Never a secret store's names, nor credentials. */
void sets_daemon_log(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
