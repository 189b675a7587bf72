/*
 * Accepting clients. The shim makes a connection for each call, so the thread that accepts one also
 * serves it, which saves waking another; and the last to leave the door first calls a relief.
 */
#include "config.h"

#include "daemon/daemon.h"

#include "base/task.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

/* With one, each connection would have to wake its relief. */
#define WAITING_MAX 2

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t deserted = PTHREAD_COND_INITIALIZER;
static int door = -1;
static unsigned waiting;
static bool is_open, used;

static void attend(void *arg);

/* With the lock. */
static void call_relief(void)
{
	if (!waiting && !sets_task_start(attend, NULL))
		waiting++;
}

/* -1 once the door is shut and nobody is left at it. */
static int next_client(void)
{
	int client;

	while ((client = accept4(door, NULL, NULL, SOCK_CLOEXEC)) < 0 && errno != EINVAL) {
		poll(NULL, 0, 10);
		pthread_mutex_lock(&lock);
		bool give_up = !is_open;
		pthread_mutex_unlock(&lock);
		if (give_up)
			break;
	}
	return client;
}

static void attend(void *arg)
{
	(void)arg;
	for (bool stay = true; stay;) {
		int client = next_client();
		struct sets_connection *connection =
			client < 0 ? NULL : sets_connection_new(client);

		pthread_mutex_lock(&lock);
		waiting--;
		used |= client >= 0;
		if (client >= 0)
			call_relief();
		if (!waiting)
			pthread_cond_signal(&deserted);
		pthread_mutex_unlock(&lock);
		if (connection)
			sets_connection_serve(connection);

		pthread_mutex_lock(&lock);
		stay = is_open && waiting < WAITING_MAX;
		waiting += stay;
		pthread_mutex_unlock(&lock);
	}
}

void sets_door_keep(int listener)
{
	pthread_mutex_lock(&lock);
	if (!is_open)
		door = listener;
	is_open = true;
	call_relief();
	pthread_mutex_unlock(&lock);
}

bool sets_door_used(void)
{
	pthread_mutex_lock(&lock);
	bool was = used;
	used = false;
	pthread_mutex_unlock(&lock);
	return was;
}

void sets_door_shut(int listener)
{
	pthread_mutex_lock(&lock);
	is_open = false;
	shutdown(listener, SHUT_RD);
	while (waiting)
		pthread_cond_wait(&deserted, &lock);
	pthread_mutex_unlock(&lock);
}
