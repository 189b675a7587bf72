#include "config.h"

#include "share/peers.h"

#include "base/pace.h"
#include "base/value.h"
#include "daemon/service.h"
#include "share/address.h"
#include "share/line.h"
#include "share/work.h"

#include <endian.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define KNOWN_MAX 4096
#define CALLS_MAX 32
#define SPARE_MAX 64
/* The other end hangs up at twice this. */
#define SPARE_LIFE (5 * SETS_SECOND)
#define FIRST_REST (2 * SETS_SECOND)
#define REST_DOUBLINGS 7
/* A peer that was too slow gets another chance after so many times our patience. */
#define SLOWNESS_LASTS 8
/* No stranger could be enough nearer than this to repay a handshake. */
#define NEAR_ENOUGH SETS_MS
#define SHOWN_MAX 32

struct sets_peer {
	char address[SETS_PEER_ADDRESS_MAX];
	const struct sets_secret *secret;
	enum {
		STRANGER,
		GOOD,
		RESTING,
		DROPPED
	} standing;
	unsigned active; /* errands and calls */
	unsigned failures;
	int64_t since;	  /* it was last called, timed or failed */
	int64_t patience; /* of a call */
	int64_t latency, dial_time;
	struct sets_pace unit_time;
	int64_t bytes;
	char trouble[128];
};

/* An open line that nobody is using. */
struct spare {
	struct sets_peer *peer;
	struct sets_line *line;
	int64_t since;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct spare spares[SPARE_MAX];
static unsigned calls;

static struct sets_line *take_spare(struct sets_peer *peer)
{
	int64_t now = sets_now();

	for (struct spare *spare = spares; spare < spares + SPARE_MAX; spare++) {
		if (spare->peer != peer)
			continue;
		struct spare found = *spare;
		*spare = (struct spare){0};
		if (now - found.since < SPARE_LIFE)
			return found.line;
		sets_line_close(found.line);
	}
	return NULL;
}

static void keep_spare(struct sets_peer *peer, struct sets_line *line)
{
	struct spare *oldest = spares;

	for (struct spare *spare = spares; spare < spares + SPARE_MAX; spare++)
		if (spare->since < oldest->since)
			oldest = spare;
	sets_line_close(oldest->line);
	*oldest = (struct spare){peer, line, sets_now()};
}

/* One request and its reply. `errand` is NULL for a ping. */
struct talk {
	struct sets_call call;
	const struct sets_errand *errand;
	struct sets_line *line;
	int64_t dial_time, asked, answered;
	bool absent;
};

static int exchange(struct talk *talk)
{
	const struct sets_errand *errand = talk->errand;
	struct sets_line_request request = {.op = htobe32(errand ? SETS_LINE_GET : SETS_LINE_PING)};
	struct sets_line_reply reply;

	if (errand) {
		request.block = htobe32(errand->block);
		memcpy(request.file, errand->file, sizeof(request.file));
		if (sets_line_prove(talk->line, errand->key, &request.proof))
			return sets_fail_errno(&talk->call, ENOMEM);
	}
	talk->asked = sets_now();
	if (sets_line_send(talk->line, &talk->call, &request, sizeof(request)) ||
	    sets_line_receive(talk->line, &talk->call, &reply, sizeof(reply)))
		return -1;
	talk->answered = sets_now();
	talk->absent = be32toh(reply.status) != SETS_LINE_OK;
	size_t length = errand && !talk->absent ? errand->length : 0;
	if (be32toh(reply.length) != length)
		return sets_fail(&talk->call, EBADMSG, "it sent a block of the wrong length");
	return length ? sets_line_receive(talk->line, &talk->call, errand->bytes, length) : 0;
}

static int talk_to(struct sets_peer *peer, struct talk *talk, int64_t patience)
{
	talk->call = sets_work_call();
	talk->call.timeout = patience / 2;
	talk->call.deadline = sets_now() + patience;
	pthread_mutex_lock(&lock);
	talk->line = take_spare(peer);
	pthread_mutex_unlock(&lock);
	if (talk->line) {
		int result = exchange(talk);

		/* The peer may only have been restarted since the line was last used. */
		if (!result || (talk->call.error != ECONNRESET && talk->call.error != EPIPE))
			return result;
		sets_line_close(talk->line);
	}
	int64_t began = sets_now();
	int fd = sets_address_connect(&talk->call, peer->address);
	talk->line = fd < 0 ? NULL : sets_line_dial(&talk->call, fd, peer->secret);
	talk->dial_time = sets_now() - began;
	return talk->line ? exchange(talk) : -1;
}

/* The next three need the lock. */

static void note_failure(struct sets_peer *peer, const struct sets_call *call)
{
	bool wrong = call->error == EBADMSG;

	if (peer->standing == DROPPED || call->error == ECANCELED)
		return;
	if (wrong || !peer->failures)
		sets_daemon_log("peer %s%s: %s", peer->address, wrong ? " is dropped" : "",
				call->cause);
	/* Errands that fail together count once. */
	peer->failures += !peer->failures || sets_now() - peer->since >= FIRST_REST;
	peer->standing = wrong ? DROPPED : RESTING;
	peer->since = sets_now();
	snprintf(peer->trouble, sizeof(peer->trouble), "%.127s", call->cause);
}

static void note_talk(struct sets_peer *peer, struct talk *talk, int result)
{
	if (result) {
		sets_line_close(talk->line);
		note_failure(peer, &talk->call);
		return;
	}
	keep_spare(peer, talk->line);
	if (talk->dial_time)
		peer->dial_time = talk->dial_time;
	if (!peer->latency || talk->answered - talk->asked < peer->latency)
		peer->latency = talk->answered - talk->asked;
}

static void note_block(struct sets_peer *peer, size_t length, int64_t time)
{
	peer->bytes += (int64_t)length;
	if (peer->standing != GOOD || length < SETS_SHARE_UNIT)
		return;
	peer->failures = 0;
	peer->since = sets_now();
	sets_pace_add(&peer->unit_time, (double)time * SETS_SHARE_UNIT / (double)length);
}

int sets_peer_fetch(struct sets_peer *peer, const struct sets_errand *errand)
{
	struct talk talk = {.errand = errand};
	struct sets_mac mac;

	pthread_mutex_lock(&lock);
	unsigned alongside = peer->active;
	pthread_mutex_unlock(&lock);
	int result = talk_to(peer, &talk, errand->patience);
	int64_t time = sets_now() - talk.asked;
	if (!result && !talk.absent) {
		if (sets_mac_block(errand->key, errand->block, errand->bytes, errand->length, &mac))
			result = sets_fail_errno(&talk.call, ENOMEM);
		else if (!sets_mac_equal(&mac, &errand->expected))
			result = sets_fail(&talk.call, EBADMSG, "it sent a wrong block");
	}

	pthread_mutex_lock(&lock);
	note_talk(peer, &talk, result);
	if (!result && !talk.absent)
		note_block(peer, errand->length, time / MAX(alongside, peer->active));
	pthread_mutex_unlock(&lock);
	return result || talk.absent ? -1 : 0;
}

static void ping(void *arg)
{
	struct sets_peer *peer = arg;
	struct talk talk = {0};
	int result = talk_to(peer, &talk, peer->patience);

	pthread_mutex_lock(&lock);
	note_talk(peer, &talk, result);
	if (!result && peer->standing != DROPPED)
		peer->standing = GOOD;
	peer->active--;
	calls--;
	pthread_mutex_unlock(&lock);
}

/* The rest need the lock, up to sets_peers_choose(). */

/* Find out, in the background, whether a peer is there and how near. */
static void call_peer(struct sets_peer *peer, int64_t patience)
{
	if (peer->active || calls >= CALLS_MAX)
		return;
	peer->patience = patience;
	if (sets_work_start(ping, peer))
		return;
	peer->since = sets_now();
	peer->active++;
	calls++;
}

static void forget_one(struct sets_peers *peers)
{
	struct sets_peer *oldest = NULL;
	size_t cursor = 0;

	for (struct sets_peer *peer; (peer = sets_map_next(&peers->known, &cursor));)
		if (!peer->active && peer->standing != DROPPED &&
		    (!oldest || peer->since < oldest->since))
			oldest = peer;
	if (!oldest)
		return;
	for (struct sets_line *line; (line = take_spare(oldest));)
		sets_line_close(line);
	free(sets_map_remove(&peers->known, oldest->address));
}

static struct sets_peer *find(struct sets_peers *peers, const char *address)
{
	struct sets_peer *peer = sets_map_get(&peers->known, address);

	if (peer || peers->known.count >= 2 * KNOWN_MAX || !(peer = calloc(1, sizeof(*peer))))
		return peer;
	snprintf(peer->address, sizeof(peer->address), "%s", address);
	peer->secret = peers->secret;
	if (!sets_map_put(&peers->known, peer->address, peer))
		return peer;
	free(peer);
	return NULL;
}

/* The next of a list of holders, or NULL. What could not be an address is passed over. */
static struct sets_peer *next_holder(struct sets_peers *peers, const char **rest, const char *own)
{
	while (*(*rest += strspn(*rest, " "))) {
		char address[SETS_PEER_ADDRESS_MAX];
		size_t length = strcspn(*rest, " ");
		bool plain =
			length < sizeof(address) && strspn(*rest, "0123456789abcdef.:[]") == length;
		struct sets_peer *peer;

		snprintf(address, sizeof(address), "%.*s", (int)length, *rest);
		*rest += length;
		if (plain && strcmp(address, own) && (peer = find(peers, address)))
			return peer;
	}
	return NULL;
}

/* When a block that is asked for now should be here. */
static double cost(const struct sets_peer *peer)
{
	int64_t dial_time = peer->dial_time;

	for (const struct spare *spare = spares; spare < spares + SPARE_MAX; spare++)
		if (spare->peer == peer)
			dial_time = 0;
	return (double)(dial_time + peer->latency) +
	       (peer->active + 1) * MAX(peer->unit_time.mean, (double)peer->latency);
}

static bool is_usable(struct sets_peer *peer, const struct sets_choice *choice, int64_t now)
{
	if (peer->standing == RESTING &&
	    now - peer->since >= FIRST_REST << MIN(peer->failures - 1, REST_DOUBLINGS))
		call_peer(peer, choice->patience);
	if (now - peer->since >= SLOWNESS_LASTS * choice->patience)
		peer->unit_time = (struct sets_pace){0};
	return peer->standing == GOOD && peer->unit_time.mean <= (double)choice->slowest;
}

/* The nearest will answer first. With a peer in hand, one more for each block is enough. */
static void call_strangers(struct sets_peers *peers, struct sets_choice *choice, bool in_hand)
{
	const char *rest = choice->holders;

	for (struct sets_peer *peer; (peer = next_holder(peers, &rest, choice->own));) {
		if (peer->standing != STRANGER)
			continue;
		bool called = peer->active;
		call_peer(peer, choice->patience);
		choice->soon |=
			!in_hand && peer->active && sets_now() - peer->since < choice->patience / 4;
		if (in_hand && !called)
			return;
	}
}

struct sets_peer *sets_peers_choose(struct sets_peers *peers, struct sets_choice *choice)
{
	struct sets_peer *best = NULL;
	int64_t now = sets_now();
	const char *rest = choice->holders;

	pthread_mutex_lock(&lock);
	if (peers->known.count >= KNOWN_MAX)
		forget_one(peers);
	for (struct sets_peer *peer; (peer = next_holder(peers, &rest, choice->own));)
		if (is_usable(peer, choice, now) && (!best || cost(peer) < cost(best)))
			best = peer;
	choice->soon = false;
	if (!best || best->active || best->latency > NEAR_ENOUGH)
		call_strangers(peers, choice, best);
	if (best)
		best->active++;
	pthread_mutex_unlock(&lock);
	return best;
}

void sets_peer_leave(struct sets_peer *peer)
{
	pthread_mutex_lock(&lock);
	peer->active--;
	pthread_mutex_unlock(&lock);
}

const char *sets_peer_address(const struct sets_peer *peer)
{
	return peer->address;
}

void sets_peers_status(struct sets_peers *peers, struct sets_buf *text)
{
	char size[SETS_SIZE_TEXT];
	size_t cursor = 0, shown = 0;

	pthread_mutex_lock(&lock);
	for (const struct sets_peer *peer; (peer = sets_map_next(&peers->known, &cursor));) {
		if (peer->standing != DROPPED &&
		    ((!peer->bytes && peer->standing != RESTING) || shown++ >= SHOWN_MAX))
			continue;
		sets_buf_printf(text, "peer %s: %s fetched, ", peer->address,
				sets_size_text(peer->bytes, size));
		if (peer->standing == GOOD)
			sets_buf_printf(text, "%.2f ms away\n", (double)peer->latency / SETS_MS);
		else
			sets_buf_printf(text, "%s: %s\n",
					peer->standing == DROPPED ? "dropped" : "passed over",
					peer->trouble);
	}
	if (shown > SHOWN_MAX)
		sets_buf_printf(text, "peers: %zu more\n", shown - SHOWN_MAX);
	pthread_mutex_unlock(&lock);
}
