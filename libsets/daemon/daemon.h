/* What the files of the daemon's core share. */
#ifndef SETS_DAEMON_DAEMON_H
#define SETS_DAEMON_DAEMON_H

#include "daemon/service.h"

/*
 * Become the instance's daemon, and serve until idle or told to stop. ready() is called once
 * clients can connect, to this daemon or to another that was there first.
 */
int sets_daemon_run(struct sets_call *call, void (*ready)(void));

/* Begin to stop. The socket, unless it is -1, gets a DONE with this id when that is over. */
void sets_daemon_stop(int socket, uint32_t id);

int64_t sets_daemon_started(void);

/* Have threads accept and serve a blocking listener's clients. Call it again now and then. */
void sets_door_keep(int listener);

/* Whether a client has come since this was last asked. */
bool sets_door_used(void);

/* Refuse new clients, and return when those who were waiting have their connections. */
void sets_door_shut(int listener);

/* It takes the socket. NULL if the client is refused. */
struct sets_connection *sets_connection_new(int socket);

/* Serve a connection on this thread until it ends, and free it. */
void sets_connection_serve(struct sets_connection *connection);

size_t sets_connection_count(void);

/* Hang up on every client, and wait a few seconds for their requests to end. */
void sets_connections_end(void);

/* The files that a connection holds open. They are closed with it. */
struct sets_handles;
struct sets_handles *sets_connection_handles(struct sets_connection *connection);
struct sets_handles *sets_handles_new(void);
void sets_handles_free(struct sets_handles *handles);

/* Takes the file, on failure too. Returns a handle above 0, or -1. */
int64_t sets_handles_add(struct sets_handles *handles, struct sets_call *call,
			 struct sets_file *file, uint32_t request_id);

/* Close the file of a request that was cancelled, whose client will never learn its handle. */
void sets_handles_revoke(struct sets_handles *handles, uint32_t request_id);

/* Each successful borrow is matched by a drop; one more drop, with `closing`, closes the file. */
struct sets_file *sets_handles_borrow(struct sets_handles *handles, struct sets_call *call,
				      int64_t handle);
void sets_handles_drop(struct sets_handles *handles, int64_t handle, bool closing);

#endif
