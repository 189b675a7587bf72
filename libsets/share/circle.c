/* Circles, and the daemon's service that keeps them. */
#include "config.h"

#include "share/circle.h"

#include "base/settings.h"
#include "base/value.h"
#include "daemon/service.h"
#include "redis/address.h"
#include "share/swarm.h"
#include "share/work.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Whoever overhears a handshake can try guesses at leisure. */
#define SECRET_LEAST 16
#define CIRCLES_MAX 64

struct kept {
	struct sets_circle circle;
	char *redis, *address; /* as they were given */
	char announced[SETS_PEER_ADDRESS_MAX];
};

struct sets_share_counts sets_share_counts;

/* Only additions take the lock. */
static pthread_mutex_t circles_lock = PTHREAD_MUTEX_INITIALIZER;
static struct kept *circles[CIRCLES_MAX];
static atomic_size_t circle_count;

static pthread_mutex_t note_lock = PTHREAD_MUTEX_INITIALIZER;
static char last_reason[SETS_CAUSE_MAX];
static uint64_t unshared;

void sets_share_note(const char *reason)
{
	pthread_mutex_lock(&note_lock);
	if (strcmp(reason, last_reason))
		sets_daemon_log(".Hotspot reads from the origin alone: %s", reason);
	snprintf(last_reason, sizeof(last_reason), "%s", reason);
	unshared++;
	pthread_mutex_unlock(&note_lock);
}

/* Circles that were given one address share its listener. */
static int serve(struct kept *self, struct sets_call *call)
{
	struct sets_redis_address tracker;

	for (size_t i = 0; i < circle_count; i++)
		if (!strcmp(circles[i]->address, self->address)) {
			self->circle.own = circles[i]->circle.own;
			return 0;
		}
	self->circle.own = self->announced;
	if (!*self->address)
		return 0;
	if (sets_redis_parse(call, self->redis, &tracker))
		return -1;
	int listener = sets_address_listen(call, self->address, tracker.host, self->announced);
	if (listener >= 0 && !sets_serve_start(call, listener, self->announced))
		return 0;
	if (listener >= 0)
		close(listener);
	bool transient = call->transient;
	sets_fail(call, EINVAL, "cannot serve at share_address '%s': %s", self->address,
		  call->cause);
	call->transient = transient;
	return -1;
}

static int set_up(struct kept *self, struct sets_call *call, const char *redis, const char *address)
{
	if (circle_count == CIRCLES_MAX)
		return sets_fail(call, EMFILE,
				 "setsd has been given %d different trackers, secrets and "
				 "addresses; run `sets stop`",
				 CIRCLES_MAX);
	if (!(self->redis = strdup(redis)) || !(self->address = strdup(address)))
		return sets_fail_errno(call, ENOMEM);
	self->circle.peers.secret = &self->circle.secret;
	self->circle.tracker.redis = sets_redis_open(call);
	return self->circle.tracker.redis ? serve(self, call) : -1;
}

static struct kept *find(struct sets_call *call, const char *redis, const char *address,
			 const struct sets_secret *secret)
{
	for (size_t i = 0; i < circle_count; i++)
		if (!strcmp(circles[i]->redis, redis) && !strcmp(circles[i]->address, address) &&
		    !strcmp(circles[i]->circle.secret.name, secret->name))
			return circles[i];

	struct kept *self = calloc(1, sizeof(*self));
	if (!self) {
		sets_fail_errno(call, ENOMEM);
		return NULL;
	}
	self->circle.secret = *secret;
	if (!set_up(self, call, redis, address)) {
		circles[circle_count] = self;
		circle_count++;
		return self;
	}
	sets_redis_close(self->circle.tracker.redis);
	free(self->redis);
	free(self->address);
	free(self);
	return NULL;
}

int sets_circle_find(struct sets_call *call, struct sets_circle **circle)
{
	const char *redis = sets_call_getenv(call, "SETS_REDIS");
	struct sets_settings settings;
	struct sets_secret secret;

	*circle = NULL;
	if (sets_settings_load(call, &settings))
		return -1;
	sets_setting_trim(settings.share_secret);
	sets_setting_trim(settings.share_address);
	size_t length = strlen(settings.share_secret);
	if (length < SECRET_LEAST && (length || *settings.share_address))
		return sets_fail(call, EINVAL,
				 "%s a share_secret of %d characters or more, such as "
				 "`openssl rand -hex 32` makes",
				 length ? "sharing needs" : "share_address needs", SECRET_LEAST);
	if (!redis || !length) {
		sets_share_note(redis ? "share_secret is not set" : "SETS_REDIS is not set");
		return 0;
	}
	if (sets_secret_init(&secret, settings.share_secret))
		return sets_fail_errno(call, ENOMEM);

	pthread_mutex_lock(&circles_lock);
	struct kept *found = find(call, redis, settings.share_address, &secret);
	pthread_mutex_unlock(&circles_lock);
	if (found)
		*circle = &found->circle;
	else if (call->transient)
		sets_share_note(call->cause);
	return found || call->transient ? 0 : -1;
}

struct sets_circle *sets_circle_next(const char *own, const char *name, size_t *cursor)
{
	while (*cursor < circle_count) {
		struct sets_circle *circle = &circles[(*cursor)++]->circle;

		if (circle->own == own && !strcmp(circle->secret.name, name))
			return circle;
	}
	return NULL;
}

static void add_status(struct sets_buf *text)
{
	char sizes[3][SETS_SIZE_TEXT];

	if (circle_count)
		sets_buf_printf(text, "share: %s from peers, %s from origins, %s served\n",
				sets_size_text(sets_share_counts.from_peers, sizes[0]),
				sets_size_text(sets_share_counts.from_origins, sizes[1]),
				sets_size_text(sets_share_counts.served, sizes[2]));
	pthread_mutex_lock(&note_lock);
	if (unshared)
		sets_buf_printf(text, "share: %" PRIu64 " not shared, the last because %s\n",
				unshared, last_reason);
	pthread_mutex_unlock(&note_lock);
	for (size_t i = 0; i < circle_count; i++) {
		if (*circles[i]->announced)
			sets_buf_printf(text, "share: serving at %s\n", circles[i]->announced);
		sets_tracker_status(&circles[i]->circle.tracker, text);
		sets_peers_status(&circles[i]->circle.peers, text);
	}
}

/* Serving a block is use, so the daemon leaves idle_timeout after the last. */
static bool has_served(void)
{
	static int64_t before;
	int64_t served = sets_share_counts.served;
	bool more = served != before;

	before = served;
	return more;
}

const struct sets_service sets_service_share = {
	.handlers = (const struct sets_handler[]){{0}},
	.busy = has_served,
	.clear = sets_swarms_forget,
	.status = add_status,
	.stop = sets_work_stop,
};
