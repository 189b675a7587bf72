#include "config.h"

#include "store/net/spare.h"

#include "base/call.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#define SPARES_MAX 1024
#define LIFE (2 * SETS_SECOND)

struct spare {
	int fd;
	socklen_t length;
	struct sockaddr_storage peer;
	int64_t opened;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* Oldest first, which is the order in which a server with one thread will attend to them. */
static struct spare spares[SPARES_MAX];
static size_t count;

static int take(size_t index)
{
	int fd = spares[index].fd;

	memmove(&spares[index], &spares[index + 1], (--count - index) * sizeof(*spares));
	return fd;
}

void sets_spares_open(int like, unsigned wanted)
{
	struct spare spare = {.length = sizeof(spare.peer), .opened = sets_now()};
	struct sockaddr *peer = (struct sockaddr *)&spare.peer;

	if (getpeername(like, peer, &spare.length))
		return;
	pthread_mutex_lock(&lock);
	for (; wanted && count < SPARES_MAX; wanted--) {
		spare.fd = socket(peer->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
		if (spare.fd < 0)
			break;
		if (!connect(spare.fd, peer, spare.length) || errno == EINPROGRESS)
			spares[count++] = spare;
		else
			close(spare.fd);
	}
	pthread_mutex_unlock(&lock);
}

/* It has connected, and the server has neither spoken nor hung up. */
static bool is_ready(int fd)
{
	struct pollfd state = {.fd = fd, .events = POLLIN | POLLOUT};

	return poll(&state, 1, 0) == 1 && state.revents == POLLOUT;
}

int sets_spares_take(const struct curl_sockaddr *address)
{
	int fd = -1;

	pthread_mutex_lock(&lock);
	for (size_t i = 0; i < count && fd < 0; i++)
		if (spares[i].length == address->addrlen &&
		    !memcmp(&spares[i].peer, &address->addr, spares[i].length) &&
		    is_ready(spares[i].fd))
			fd = take(i);
	pthread_mutex_unlock(&lock);
	return fd;
}

bool sets_spares_expire(bool all)
{
	pthread_mutex_lock(&lock);
	while (count && (all || sets_now() - spares[0].opened > LIFE))
		close(take(0));
	bool left = count;
	pthread_mutex_unlock(&lock);
	return left;
}
