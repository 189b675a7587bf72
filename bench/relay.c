/*
 * relay PORT TARGET_PORT RTT_MS BYTES_A_SECOND COUNTERS: a distant link between two loopback ports.
 *
 * Each direction is one link, shared by all connections. Bytes are read when the link has room,
 * take their turn on it, and are written half a round trip later. A new connection first waits out
 * its handshake. The file COUNTERS always holds the totals. There is no loss and no slow start.
 */
#include "config.h"

#include "base/call.h"
#include "base/value.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <sys/resource.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define PACKET_MAX (256 << 10)
#define UNCAPPED_WINDOW (32 << 20)
/* How far ahead a link is booked: enough to keep it busy while this process waits for a core. */
#define BACKLOG (8 * SETS_MS)
#define COUNTERS_SIZE 99
#define NEVER INT64_MAX

enum direction {
	UP,
	DOWN
};

struct packet {
	STAILQ_ENTRY(packet) next;
	int64_t due;
	size_t length, sent; /* a length of 0 is the end of the stream */
	char bytes[];
};

/* A socket, and what has been read from it and not yet written to the other. */
struct end {
	int fd;
	bool readable, writable, ended, reset;
	int64_t opens; /* nothing leaves it before this */
	int64_t queued;
	STAILQ_HEAD(, packet) packets;
};

struct connection {
	TAILQ_ENTRY(connection) next;
	struct end ends[2]; /* by the direction of what they send: the client, then the server */
	bool broken;
};

static TAILQ_HEAD(, connection) connections = TAILQ_HEAD_INITIALIZER(connections);
static int64_t rtt, rate, window = UNCAPPED_WINDOW, packet_size = PACKET_MAX;
static int64_t busy_until[2], carried[2], accepted;
static int64_t now, wake;
static int poller;

static int must(int result, const char *what)
{
	if (result < 0)
		err(1, "%s", what);
	return result;
}

static void *allocate(size_t size)
{
	void *memory = malloc(size);
	if (!memory)
		err(1, "malloc");
	return memory;
}

static int64_t later(int64_t a, int64_t b)
{
	return a > b ? a : b;
}

static void wake_at(int64_t time)
{
	if (time < wake)
		wake = time;
}

static void watch(int fd, uint32_t events, struct end *end)
{
	struct epoll_event event = {.events = events | EPOLLET, .data.ptr = end};
	must(epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event), "epoll_ctl");
}

static void set_option(int fd, int level, int option, int value)
{
	must(setsockopt(fd, level, option, &value, sizeof(value)), "setsockopt");
}

/* Its small receive buffer keeps a sender from running far ahead of the link. */
static int new_socket(void)
{
	int fd = must(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), "socket");
	set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	if (rate)
		set_option(fd, SOL_SOCKET, SO_RCVBUF, PACKET_MAX);
	return fd;
}

static void open_connection(int client, const struct sockaddr_in *target)
{
	struct connection *connection = allocate(sizeof(*connection));
	int server = new_socket();

	/* The client may send after one round trip; the server learns of it half of one later. */
	*connection = (struct connection){.ends = {{.fd = client, .opens = now + rtt},
						   {.fd = server, .opens = now + rtt * 3 / 2}}};
	connection->broken = connect(server, (const struct sockaddr *)target, sizeof(*target)) &&
			     errno != EINPROGRESS;
	for (struct end *end = connection->ends; end < connection->ends + 2; end++) {
		STAILQ_INIT(&end->packets);
		watch(end->fd, EPOLLIN | EPOLLOUT, end);
	}
	TAILQ_INSERT_HEAD(&connections, connection, next);
	accepted++;
}

static void drop_packet(struct end *end)
{
	struct packet *packet = STAILQ_FIRST(&end->packets);
	STAILQ_REMOVE_HEAD(&end->packets, next);
	end->queued -= packet->length;
	free(packet);
}

static void close_connection(struct connection *connection)
{
	for (struct end *end = connection->ends; end < connection->ends + 2; end++) {
		struct linger reset = {.l_onoff = connection->broken};
		setsockopt(end->fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
		close(end->fd);
		while (!STAILQ_EMPTY(&end->packets))
			drop_packet(end);
	}
	free(connection);
}

/* Put one packet on the link, if there is one and room for it. */
static bool take(struct end *from, enum direction direction)
{
	static char bytes[PACKET_MAX];

	if (!from->readable || from->ended || from->queued >= window)
		return false;
	if (now < from->opens || busy_until[direction] > now + BACKLOG) {
		wake_at(later(from->opens, busy_until[direction] - BACKLOG * 3 / 4));
		return false;
	}
	ssize_t got = read(from->fd, bytes, packet_size);
	if (got < 0 && errno == EAGAIN)
		return from->readable = false;
	from->ended = got <= 0;
	from->reset = got < 0;

	int64_t length = later(got, 0);
	struct packet *packet = allocate(sizeof(*packet) + length);
	busy_until[direction] =
		later(now, busy_until[direction]) + (rate ? length * SETS_SECOND / rate : 0);
	*packet = (struct packet){.due = busy_until[direction] + rtt / 2, .length = length};
	memcpy(packet->bytes, bytes, length);
	STAILQ_INSERT_TAIL(&from->packets, packet, next);
	from->queued += length;
	carried[direction] += length;
	return true;
}

/* Write what has arrived. False if the connection is broken. */
static bool deliver(struct end *from, struct end *to)
{
	struct packet *packet;

	while ((packet = STAILQ_FIRST(&from->packets)) && to->writable) {
		if (packet->due > now) {
			wake_at(packet->due);
			break;
		}
		if (!packet->length && (from->reset || shutdown(to->fd, SHUT_WR)))
			return false;
		if (packet->length) {
			ssize_t sent = send(to->fd, packet->bytes + packet->sent,
					    packet->length - packet->sent, MSG_NOSIGNAL);
			if (sent < 0 && errno != EAGAIN)
				return false;
			to->writable = sent > 0;
			packet->sent += later(sent, 0);
		}
		if (packet->sent == packet->length)
			drop_packet(from);
	}
	return true;
}

static bool drained(const struct end *end)
{
	return end->ended && STAILQ_EMPTY(&end->packets);
}

/* Give each connection a turn. Those that used the link go to the back, so that it is shared. */
static void turn(void)
{
	TAILQ_HEAD(, connection) served = TAILQ_HEAD_INITIALIZER(served);
	struct connection *following;

	for (struct connection *at = TAILQ_FIRST(&connections); at; at = following) {
		struct end *ends = at->ends;
		following = TAILQ_NEXT(at, next);
		at->broken = at->broken || !deliver(&ends[UP], &ends[DOWN]) ||
			     !deliver(&ends[DOWN], &ends[UP]);
		if (at->broken || (drained(&ends[UP]) && drained(&ends[DOWN]))) {
			TAILQ_REMOVE(&connections, at, next);
			close_connection(at);
		} else if (take(&ends[UP], UP) + take(&ends[DOWN], DOWN)) {
			TAILQ_REMOVE(&connections, at, next);
			TAILQ_INSERT_TAIL(&served, at, next);
			wake_at(now);
		}
	}
	TAILQ_CONCAT(&connections, &served, next);
}

static void await(int timer)
{
	struct epoll_event events[256];
	bool due = wake <= now;

	if (!due) {
		struct itimerspec when = {.it_value = {wake / SETS_SECOND, wake % SETS_SECOND}};
		must(timerfd_settime(timer, TFD_TIMER_ABSTIME, &when, NULL), "timerfd_settime");
	}
	int count = epoll_wait(poller, events, SETS_COUNT(events), due ? 0 : -1);
	for (int i = 0; i < count; i++) {
		struct end *end = events[i].data.ptr;
		if (!end)
			continue;
		end->readable |= !!(events[i].events & ~EPOLLOUT);
		end->writable |= !!(events[i].events & ~EPOLLIN);
	}
}

static struct sockaddr_in loopback(const char *text)
{
	int64_t port;
	if (sets_parse_number(text, 1, UINT16_MAX, &port))
		errx(2, "not a port: %s", text);
	return (struct sockaddr_in){.sin_family = AF_INET,
				    .sin_port = htons(port),
				    .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

static char *map_counters(const char *path)
{
	int fd = must(open(path, O_RDWR | O_CREAT | O_TRUNC, 0644), path);
	must(ftruncate(fd, COUNTERS_SIZE), path);
	char *text = mmap(NULL, COUNTERS_SIZE + 1, PROT_WRITE, MAP_SHARED, fd, 0);
	if (text == MAP_FAILED)
		err(1, "%s", path);
	close(fd);
	return text;
}

static void show_counters(char *text)
{
	snprintf(text, COUNTERS_SIZE + 1,
		 "up          %20" PRId64 "\ndown        %20" PRId64 "\nconnections %20" PRId64
		 "\n",
		 carried[UP], carried[DOWN], accepted);
}

static void set_link(char **words)
{
	if (sets_parse_number(words[0], 0, 60000, &rtt) || sets_parse_size(words[1], &rate))
		errx(2, "bad round-trip time or rate");
	rtt *= SETS_MS;
	if (rate) {
		window = later(rate * ((rtt + 2 * BACKLOG) / SETS_MS) / 1000, 64 << 10);
		packet_size = rate / 1000 < PACKET_MAX ? later(rate / 1000, 1460) : PACKET_MAX;
	}
}

int main(int argc, char **argv)
{
	int64_t change_after = 0, change_at = 0;

	if (argc != 6 && (argc != 9 || sets_parse_duration(argv[6], &change_after)))
		errx(2, "usage: relay PORT TARGET_PORT RTT_MS BYTES_A_SECOND COUNTERS "
			"[SECONDS_IN NEW_RTT_MS NEW_BYTES_A_SECOND]");
	set_link(argv + 3);
	struct rlimit files;
	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);

	struct sockaddr_in here = loopback(argv[1]), target = loopback(argv[2]);
	char *counters = map_counters(argv[5]);
	int listener = new_socket(), timer = must(timerfd_create(CLOCK_MONOTONIC, 0), "timerfd");
	show_counters(counters);
	set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);
	must(bind(listener, (struct sockaddr *)&here, sizeof(here)), "bind");
	must(listen(listener, SOMAXCONN), "listen");
	poller = must(epoll_create1(0), "epoll_create1");
	watch(listener, EPOLLIN, NULL);
	watch(timer, EPOLLIN, NULL);

	for (;;) {
		now = sets_now();
		wake = NEVER;
		for (int client; (client = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0;) {
			open_connection(client, &target);
			change_at = change_at ? change_at : now + change_after;
		}
		if (change_after && change_at && now >= change_at) {
			set_link(argv + 7);
			change_after = 0;
		}
		turn();
		show_counters(counters);
		await(timer);
	}
}
