#include "config.h"

#include "share/address.h"

#include "base/value.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define STREAM (SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK)

static struct addrinfo *look_up(struct sets_call *call, const char *host, const char *port,
				const struct addrinfo *hints)
{
	struct addrinfo *found;
	int error = getaddrinfo(host, port, hints, &found);

	if (!error)
		return found;
	sets_fail(call, EINVAL, "%s: %s", host, gai_strerror(error));
	call->transient = error == EAI_AGAIN;
	return NULL;
}

static struct addrinfo *resolve(struct sets_call *call, const char *text, int flags)
{
	char copy[NI_MAXHOST], *host = copy;
	int64_t number = 0;

	snprintf(copy, sizeof(copy), "%s", text);
	char *end = *copy == '[' ? strchr(host++, ']') : NULL;
	if (end)
		*end++ = '\0';
	else
		end = host + strcspn(host, ":");
	const char *port = *end ? end + 1 : "0";
	/* To the resolver a lone number is an address, and 0 is every interface. */
	bool lone = end > host && host + strspn(host, "0123456789") == end;
	if (lone || (*end && *end != ':') || sets_parse_number(port, 0, UINT16_MAX, &number)) {
		sets_fail(call, EINVAL, "expected HOST, HOST:PORT, [IPV6]:PORT or :PORT");
		return NULL;
	}
	*end = '\0';
	return look_up(call, *host ? host : "0.0.0.0", port,
		       &(struct addrinfo){.ai_socktype = SOCK_STREAM, .ai_flags = flags});
}

static int name_socket(struct sets_call *call, int fd, char host[INET6_ADDRSTRLEN], char port[8])
{
	struct sockaddr_storage own;
	socklen_t length = sizeof(own);

	if (getsockname(fd, (struct sockaddr *)&own, &length))
		return sets_fail_errno(call, errno);
	int error = getnameinfo((struct sockaddr *)&own, length, host, INET6_ADDRSTRLEN, port, 8,
				NI_NUMERICHOST | NI_NUMERICSERV);
	return error ? sets_fail(call, EINVAL, "%s", gai_strerror(error)) : 0;
}

/* Connecting a datagram socket sends nothing, but chooses a route. */
static int find_facing(struct sets_call *call, int family, const char *facing,
		       char host[INET6_ADDRSTRLEN])
{
	char port[8];
	int result = -1;

	if (!*facing)
		return sets_fail(call, EINVAL, "with a tracker on a Unix socket, it needs a host");
	struct addrinfo *found =
		look_up(call, facing, "1", &(struct addrinfo){.ai_family = family});
	if (found) {
		int fd = socket(family, SOCK_DGRAM | SOCK_CLOEXEC, 0);

		result = fd < 0 || connect(fd, found->ai_addr, found->ai_addrlen)
				 ? sets_fail_errno(call, errno)
				 : name_socket(call, fd, host, port);
		if (fd >= 0)
			close(fd);
		freeaddrinfo(found);
	}
	/* The tracker may come back. */
	call->transient = result;
	return result;
}

static int announce(struct sets_call *call, int fd, int family, const char *facing,
		    char announced[SETS_PEER_ADDRESS_MAX])
{
	char host[INET6_ADDRSTRLEN] = "", port[8] = "";

	if (name_socket(call, fd, host, port) ||
	    ((!strcmp(host, "0.0.0.0") || !strcmp(host, "::")) &&
	     find_facing(call, family, facing, host)))
		return -1;
	snprintf(announced, SETS_PEER_ADDRESS_MAX, family == AF_INET6 ? "[%s]:%s" : "%s:%s", host,
		 port);
	return 0;
}

int sets_address_listen(struct sets_call *call, const char *text, const char *facing,
			char announced[SETS_PEER_ADDRESS_MAX])
{
	struct addrinfo *found = resolve(call, text, 0);
	int result;

	if (!found)
		return -1;
	int fd = socket(found->ai_family, STREAM, 0);
	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) ||
	    bind(fd, found->ai_addr, found->ai_addrlen) || listen(fd, SOMAXCONN))
		result = errno == EADDRNOTAVAIL
				 ? sets_fail(call, errno, "it is not an address of this machine")
				 : sets_fail_errno(call, errno);
	else
		result = announce(call, fd, found->ai_family, facing, announced);
	freeaddrinfo(found);
	if (result && fd >= 0)
		close(fd);
	return result ? -1 : fd;
}

int sets_address_connect(struct sets_call *call, const char *announced)
{
	struct addrinfo *found = resolve(call, announced, AI_NUMERICHOST);

	if (!found)
		return -1;
	int fd = socket(found->ai_family, STREAM, 0);
	if (fd < 0 || (connect(fd, found->ai_addr, found->ai_addrlen) && errno != EINPROGRESS)) {
		sets_fail_errno(call, errno);
		if (fd >= 0)
			close(fd);
		fd = -1;
	}
	freeaddrinfo(found);
	return fd;
}
