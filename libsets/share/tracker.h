/*
 * The tracker: what Redis knows of a file's blocks. A client says and asks all that it has to in
 * one round, which is atomic. docs/share.md describes the keys. Thread-safe.
 */
#ifndef SETS_SHARE_TRACKER_H
#define SETS_SHARE_TRACKER_H

#include "redis/redis.h"
#include "share/secret.h"

#define SETS_ROUND_MAX 256

/* Zero it, and set redis. It must last for ever. */
struct sets_tracker {
	struct sets_redis *redis;
	atomic_bool has_script;
	_Atomic int64_t retry_at; /* not 0 from when a round fails until one succeeds */
	char trouble[SETS_CAUSE_MAX];
};

enum sets_remark {
	SETS_REMARK_HAVE, /* we hold the block, which has this mac */
	SETS_REMARK_KEEP, /* we are still fetching it from the origin */
	SETS_REMARK_DROP, /* we no longer are */
	SETS_REMARK_WANT, /* who holds it? If nobody new does, claim it, while grants last */
	SETS_REMARK_NEED, /* the same, without using up a grant */
};

enum sets_verdict {
	SETS_VERDICT_LATER, /* no grant was left */
	SETS_VERDICT_YOURS,
	SETS_VERDICT_CLAIMED,
	SETS_VERDICT_HELD,
};

struct sets_item {
	enum sets_remark remark;
	uint32_t block;
	uint32_t revision; /* of the list of holders: the one that we know, then the current one */
	int64_t patience;  /* take over a claim that is older than this */

	enum sets_verdict verdict;
	struct sets_mac mac;
	const char *holders; /* if it is held; it lasts until the round is ended */
};

/* One client's dealings over one file. Zero it, and set the first two. */
struct sets_round {
	const char *file; /* its public name */
	const char *own;  /* our address, or "" if we do not serve */
	int64_t patience; /* how long a claim lasts unless it is kept */
	unsigned grants;
	struct sets_item items[SETS_ROUND_MAX];
	size_t count;

	/* Kept from one round to the next. */
	int64_t epoch, heard;

	bool renewed;  /* the tracker has forgotten the file since the last round */
	bool disputed; /* two clients got different bytes from the origin */
	redisReply *reply;
};

/* A failure is logged, and sets retry_at. */
int sets_tracker_ask(struct sets_tracker *tracker, struct sets_round *round);

/* The blocks that got their first holder since the last round, each in turn; then -1. */
int64_t sets_round_news(const struct sets_round *round, size_t index);

/* Empty it for the next. */
void sets_round_end(struct sets_round *round);

void sets_tracker_status(struct sets_tracker *tracker, struct sets_buf *text);

#endif
