/*
 * Gathering a swarm's blocks. One task does it, for as long as any are wanted. It asks the tracker
 * about a few blocks at a time. One that somebody holds goes to a task that fetches it from a peer;
 * one that nobody does is claimed, so that others wait for it, and pulled from the origin.
 *
 * Everything here runs with the node's lock, but where it is said to be let go.
 */
#include "config.h"

#include "share/swarm.h"

#include "daemon/service.h"
#include "fetch/limit.h"
#include "layer/space.h"
#include "share/work.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#define ERRANDS_MAX 6
/* Lists of holders grow old, so few are asked for before their turn. */
#define LOCATED_MAX 16
#define CLAIMS_LEAST 2
#define CLAIMS_MOST 48
#define CLAIMS_MAX 64 /* with those that readers wait for */
#define NEEDS_MAX 32
#define WANTS_SEEN 1024
/* How often the tracker is asked for news: soon after some, and less often while there is none. */
#define POLL_LEAST (10 * SETS_MS)
#define POLL_MOST (160 * SETS_MS)
#define STRANGER_POLL (2 * SETS_MS)

struct claim {
	uint32_t block;
	struct sets_pull *pull; /* NULL once it has come to nothing */
	int64_t began, kept;
};

struct gatherer {
	struct sets_swarm *swarm;
	struct sets_round round;
	struct claim claims[CLAIMS_MAX];
	unsigned claim_count, width, errands;
	int64_t best_time; /* that the origin has taken over a block */
	struct sets_pace origin_time;
	int64_t asked_at, poll;
	bool pressing; /* others may be waiting for what we have to tell */
	bool calling;  /* a block waits for a stranger to answer */
	char bytes[];  /* a block's */
};

struct errand {
	struct gatherer *gatherer;
	struct sets_peer *peer;
	struct sets_call call;
	struct sets_errand what;
	char bytes[];
};

static void set_state(struct sets_block *block, enum sets_block_state state)
{
	free(block->holders);
	block->holders = NULL;
	block->state = state;
}

static void tell(struct sets_swarm *swarm, uint32_t index)
{
	struct sets_block *block = &swarm->blocks[index];

	block->held = true;
	if (!block->told)
		swarm->tells.at[swarm->tells.count++] = index;
	block->told = true;
}

static bool is_working(const struct sets_swarm *swarm)
{
	return !LIST_EMPTY(&swarm->readers) && !sets_swarm_declines(swarm);
}

/* From peers. */

static void strike_out(char *holders, const char *address)
{
	size_t length = strlen(address);

	for (char *at = holders; (at = strstr(at, address)); at += length)
		if ((at == holders || at[-1] == ' ') && (!at[length] || at[length] == ' '))
			memset(at, ' ', length);
}

static void run_errand(void *arg)
{
	struct errand *errand = arg;
	struct sets_swarm *swarm = errand->gatherer->swarm;
	uint32_t index = errand->what.block;
	struct sets_block *block = &swarm->blocks[index];
	size_t length = errand->what.length;
	bool fetched = !sets_peer_fetch(errand->peer, &errand->what) &&
		       !sets_limit_spend(&errand->call, (int64_t)length);

	pthread_mutex_lock(&swarm->node->lock);
	if (!fetched || swarm->disputed) {
		strike_out(block->holders, sets_peer_address(errand->peer));
		block->state = SETS_BLOCK_LOCATED;
	} else if (sets_body_write(swarm->body, &errand->call, errand->bytes, length,
				   sets_swarm_range(swarm, index).start)) {
		set_state(block, SETS_BLOCK_FAILED);
	} else {
		set_state(block, SETS_BLOCK_ARRIVED);
		swarm->borrowed = true;
		sets_share_counts.from_peers += (int64_t)length;
		tell(swarm, index);
		if (sets_entry_is_whole(swarm->body->entry))
			sets_entry_save(swarm->body->entry);
	}
	sets_peer_leave(errand->peer);
	errand->gatherer->errands--;
	pthread_cond_broadcast(&swarm->node->news);
	pthread_mutex_unlock(&swarm->node->lock);
	free(errand);
}

static int start_errand(struct gatherer *self, uint32_t index, struct sets_peer *peer)
{
	struct sets_swarm *swarm = self->swarm;
	const struct sets_call *asker = LIST_FIRST(&swarm->readers)->source->call;
	struct sets_range range = sets_swarm_range(swarm, index);
	size_t length = (size_t)(range.end - range.start);
	struct errand *errand = malloc(sizeof(*errand) + length);

	if (!errand)
		return -1;
	*errand = (struct errand){self,
				  peer,
				  sets_work_call(),
				  {swarm->name, &swarm->key, index, swarm->blocks[index].mac,
				   errand->bytes, length, swarm->patience}};
	errand->call.job = asker->job;
	errand->call.tickets = asker->tickets;
	int result = sets_work_start(run_errand, errand);
	if (result)
		free(errand);
	return result;
}

/* A peer is too slow if it is slow outright, and the origin is not known to be about as slow. */
static int64_t slowest(const struct gatherer *self)
{
	double unit_time = self->origin_time.mean / MAX(self->width, 1) * SETS_SHARE_UNIT /
			   (double)self->swarm->block_size;

	return MAX(self->swarm->patience / 8, 2 * (int64_t)unit_time);
}

static void send_for(struct gatherer *self, uint32_t index)
{
	struct sets_swarm *swarm = self->swarm;
	struct sets_block *block = &swarm->blocks[index];
	struct sets_choice choice = {block->holders, swarm->circle->own, swarm->patience,
				     .slowest = slowest(self)};
	struct sets_peer *peer = sets_peers_choose(&swarm->circle->peers, &choice);

	if (peer && !start_errand(self, index, peer)) {
		block->state = SETS_BLOCK_COMING;
		self->errands++;
	} else if (choice.soon) {
		self->calling = true;
	} else {
		if (peer)
			sets_peer_leave(peer);
		set_state(block, SETS_BLOCK_IDLE);
		block->ask_at = 0;
	}
}

static void send_errands(struct gatherer *self, const struct sets_blocks *list, unsigned most)
{
	for (uint32_t i = 0; i < MIN(list->count, WANTS_SEEN) && self->errands < most; i++)
		if (self->swarm->blocks[list->at[i]].state == SETS_BLOCK_LOCATED)
			send_for(self, list->at[i]);
}

/* From the origin. */

static void start_claim(struct gatherer *self, uint32_t index, bool needed)
{
	struct sets_swarm *swarm = self->swarm;
	struct claim *claim = &self->claims[self->claim_count++];
	struct sets_call unheard;

	*claim = (struct claim){index, NULL, sets_now(), sets_now()};
	if (!is_working(swarm))
		return;
	struct sets_source *source = LIST_FIRST(&swarm->readers)->source;
	claim->pull = sets_pull_start(source, &unheard, swarm->body, sets_swarm_range(swarm, index),
				      needed ? source->call->urgency : SETS_PREFETCH, false);
	swarm->blocks[index].state = claim->pull ? SETS_BLOCK_COMING : SETS_BLOCK_FAILED;
}

/* More claims at once, until they only make each other slower. */
static void note_origin_time(struct gatherer *self, int64_t time)
{
	if (!self->best_time || time < self->best_time)
		self->best_time = time;
	sets_pace_add(&self->origin_time, (double)time);
	if (time <= self->best_time + self->best_time / 2)
		self->width = MIN(self->width + 1, CLAIMS_MOST);
	else
		self->width = MAX(self->width, CLAIMS_LEAST + 1) - 1;
}

/* Returns whether the block is now held. It lets go of the lock. */
static bool take_block(struct gatherer *self, const struct claim *claim)
{
	struct sets_swarm *swarm = self->swarm;
	size_t length = sets_swarm_read(swarm, swarm->body, claim->block, self->bytes);
	struct sets_mac mac;

	if (!length)
		return false;
	if ((int64_t)length == swarm->block_size)
		note_origin_time(self, sets_now() - claim->began);
	sets_share_counts.from_origins += (int64_t)length;
	pthread_mutex_unlock(&swarm->node->lock);
	int result = sets_mac_block(&swarm->key, claim->block, self->bytes, length, &mac);
	pthread_mutex_lock(&swarm->node->lock);
	if (result)
		return false;
	swarm->blocks[claim->block].mac = mac;
	tell(swarm, claim->block);
	return self->pressing = true;
}

/* Returns whether any has ended. */
static bool end_claims(struct gatherer *self)
{
	struct sets_swarm *swarm = self->swarm;
	bool ended = false;

	for (struct claim *claim = self->claims; claim < self->claims + self->claim_count;) {
		struct sets_pull *pull = claim->pull;

		/* A server that has begun to send the whole file goes on at its reader's pace. */
		if (!pull || (!pull->done && !swarm->body->streams && !sets_work_stopping())) {
			claim++;
			continue;
		}
		bool whole = pull->done && pull->call.error != EPROTO &&
			     pull->next == sets_swarm_range(swarm, claim->block).end;
		bool failed = pull->done && !whole && !pull->stop;
		bool held = whole && take_block(self, claim);
		swarm->blocks[claim->block].state = whole    ? SETS_BLOCK_ARRIVED
						    : failed ? SETS_BLOCK_FAILED
							     : SETS_BLOCK_IDLE;
		sets_pull_release(pull);
		claim->pull = NULL;
		if (held)
			*claim = self->claims[--self->claim_count];
		if (failed) {
			/* The rest would most likely fail too, so only needs go on. */
			self->width = 0;
			pthread_cond_broadcast(&swarm->node->news);
		}
		ended = true;
	}
	return ended;
}

/* The lists. */

static bool is_settled(const struct sets_swarm *swarm, uint32_t index)
{
	struct sets_range range = sets_swarm_range(swarm, index);

	return swarm->blocks[index].state == SETS_BLOCK_ARRIVED ||
	       swarm->blocks[index].state == SETS_BLOCK_FAILED ||
	       sets_ranges_reach(&swarm->body->entry->have, range.start) >= range.end;
}

/* Strike off what has arrived; or everything, if there is no work to be done. */
static void prune(struct sets_swarm *swarm, struct sets_blocks *list)
{
	bool all = !is_working(swarm);

	for (uint32_t i = 0; i < list->count && (all || i < WANTS_SEEN);) {
		struct sets_block *block = &swarm->blocks[list->at[i]];

		/* An errand that fails puts its block back. */
		if (block->state == SETS_BLOCK_COMING ||
		    (!all && !is_settled(swarm, list->at[i]))) {
			i++;
			continue;
		}
		*(list == &swarm->wants ? &block->wanted : &block->needed) = false;
		if (block->state == SETS_BLOCK_LOCATED)
			set_state(block, SETS_BLOCK_IDLE);
		list->at[i] = list->at[--list->count];
	}
}

/* Planning a round. */

static struct sets_item *add_item(struct gatherer *self, enum sets_remark remark, uint32_t index)
{
	const struct sets_block *block = &self->swarm->blocks[index];
	struct sets_item *item = &self->round.items[self->round.count++];

	*item = (struct sets_item){remark, index, block->revision, .mac = block->mac};
	return item;
}

/* How long a reader waits for another client's claim, which may be on a much slower link. */
static int64_t claim_patience(const struct gatherer *self)
{
	int64_t patience = self->swarm->patience;

	if (self->swarm->wants.count <= CLAIMS_LEAST && !self->origin_time.samples)
		return patience / 2;
	return MIN(MAX(4 * (int64_t)self->origin_time.mean, patience), 4 * patience);
}

/* These return whether what they added is worth a round of its own. */

static bool plan_needs(struct gatherer *self, int64_t now)
{
	struct sets_swarm *swarm = self->swarm;
	unsigned room = MIN(NEEDS_MAX, CLAIMS_MAX - self->claim_count);
	bool due = false;

	for (uint32_t i = 0; i < swarm->needs.count && self->round.count < room; i++) {
		const struct sets_block *block = &swarm->blocks[swarm->needs.at[i]];

		if (block->state != SETS_BLOCK_IDLE)
			continue;
		add_item(self, SETS_REMARK_NEED, swarm->needs.at[i])->patience =
			claim_patience(self);
		due |= block->offered || block->ask_at <= now;
	}
	return due;
}

static bool plan_wants(struct gatherer *self, int64_t now)
{
	struct sets_swarm *swarm = self->swarm;
	unsigned taken = self->claim_count + (unsigned)self->round.count;
	unsigned grants = self->width > self->claim_count && taken < CLAIMS_MAX
				  ? MIN(self->width - self->claim_count, CLAIMS_MAX - taken)
				  : 0;
	uint32_t seen = MIN(swarm->wants.count, WANTS_SEEN);
	unsigned located = 0, offers = 0, tries = 0;

	for (uint32_t i = 0; i < seen; i++)
		located += swarm->blocks[swarm->wants.at[i]].state == SETS_BLOCK_LOCATED;
	for (uint32_t i = 0; i < seen; i++) {
		uint32_t index = swarm->wants.at[i];
		const struct sets_block *block = &swarm->blocks[index];

		if (block->state != SETS_BLOCK_IDLE || block->needed ||
		    (block->offered ? located + offers >= LOCATED_MAX
				    : !grants || tries >= grants + 2 || block->ask_at > now) ||
		    sets_supply_bringing(swarm->body, sets_swarm_range(swarm, index).end - 1))
			continue;
		*(block->offered ? &offers : &tries) += 1;
		add_item(self, SETS_REMARK_WANT, index)->patience = 8 * swarm->patience;
	}
	self->round.grants = grants;
	/* When the last tries met only claims, the next can wait for a poll. */
	return (tries && self->poll == POLL_LEAST) || (offers && located <= LOCATED_MAX / 4);
}

static bool plan_claims(struct gatherer *self, int64_t now)
{
	bool due = false;

	for (unsigned i = 0; i < self->claim_count; i++) {
		const struct claim *claim = &self->claims[i];

		if (claim->pull && now - claim->kept < self->swarm->patience / 4)
			continue;
		add_item(self, claim->pull ? SETS_REMARK_KEEP : SETS_REMARK_DROP, claim->block);
		due = true;
	}
	return due;
}

static bool plan_tells(struct gatherer *self)
{
	const struct sets_swarm *swarm = self->swarm;
	uint32_t count = MIN(swarm->tells.count, SETS_ROUND_MAX - (uint32_t)self->round.count);

	for (uint32_t i = 1; i <= count; i++)
		add_item(self, SETS_REMARK_HAVE, swarm->tells.at[swarm->tells.count - i]);
	return count && (self->pressing || !swarm->wants.count || count >= LOCATED_MAX);
}

/* Returns whether it is time for the round. */
static bool plan_round(struct gatherer *self, int64_t now)
{
	const struct sets_swarm *swarm = self->swarm;
	bool due = swarm->greet;

	sets_round_end(&self->round);
	if (sets_swarm_declines(swarm))
		return due && !swarm->disputed && now >= swarm->circle->tracker.retry_at;
	if (is_working(swarm)) {
		due |= plan_needs(self, now);
		due |= plan_wants(self, now);
		due |= (swarm->wants.count || swarm->needs.count) &&
		       now >= self->asked_at + self->poll;
	}
	due |= plan_claims(self, now);
	return plan_tells(self) || due;
}

/* A round's outcome. */

/* The origin has no one content under this version, so what came from peers may not be its. */
static void dispute(struct sets_swarm *swarm)
{
	struct sets_node *node = swarm->node;

	swarm->disputed = true;
	sets_share_note("its server gave two clients different bytes as one version");
	if (!swarm->borrowed)
		return;
	if (node->body == swarm->body) {
		sets_cache_remove(node->name);
		node->body = NULL;
	}
	/* An archive that is attached keeps its file open. */
	pthread_mutex_unlock(&node->lock);
	sets_space_forget(sets_daemon_space());
	pthread_mutex_lock(&node->lock);
}

static void start_afresh(struct sets_swarm *swarm)
{
	for (uint32_t index = 0; index < swarm->block_count; index++) {
		struct sets_block *block = &swarm->blocks[index];

		block->revision = 0;
		block->offered = false;
		if (block->held)
			tell(swarm, index);
	}
}

/* Returns whether it brought us any nearer. */
static bool heed_answer(struct gatherer *self, const struct sets_item *item, int64_t now)
{
	struct sets_block *block = &self->swarm->blocks[item->block];

	block->offered = false;
	switch (item->verdict) {
	case SETS_VERDICT_HELD:
		block->revision = item->revision;
		block->mac = item->mac;
		block->held = false;
		block->holders = strdup(item->holders);
		block->state = block->holders ? SETS_BLOCK_LOCATED : SETS_BLOCK_IDLE;
		return true;
	case SETS_VERDICT_YOURS:
		start_claim(self, item->block, item->remark == SETS_REMARK_NEED);
		return true;
	case SETS_VERDICT_CLAIMED:
		block->ask_at = now + self->swarm->patience / 2;
		return false;
	default:
		return false;
	}
}

/* What we say counts as said even if the round fails: then claims lapse, and tells are renewed. */
static void note_said(struct gatherer *self, int64_t now)
{
	struct sets_swarm *swarm = self->swarm;

	for (size_t i = 0; i < self->round.count; i++)
		if (self->round.items[i].remark == SETS_REMARK_HAVE)
			swarm->blocks[swarm->tells.at[--swarm->tells.count]].told = false;
	for (struct claim *claim = self->claims; claim < self->claims + self->claim_count;) {
		if (now - claim->kept >= swarm->patience / 4)
			claim->kept = now;
		if (claim->pull)
			claim++;
		else
			*claim = self->claims[--self->claim_count];
	}
	swarm->greet = self->pressing = false;
}

/* It lets go of the lock. */
static void hold_round(struct gatherer *self, int64_t now)
{
	struct sets_swarm *swarm = self->swarm;
	struct sets_round *round = &self->round;
	bool progress = false;

	note_said(self, now);
	round->patience = swarm->patience;
	round->epoch = swarm->epoch;
	round->heard = swarm->heard;
	pthread_mutex_unlock(&swarm->node->lock);
	int result = sets_tracker_ask(&swarm->circle->tracker, round);
	pthread_mutex_lock(&swarm->node->lock);
	self->asked_at = now = sets_now();
	/* No tracker has this epoch, so the next round that succeeds starts afresh. */
	swarm->epoch = result ? -1 : round->epoch;
	swarm->heard = round->heard;
	if (!result && round->disputed)
		dispute(swarm);
	if (result || round->disputed) {
		pthread_cond_broadcast(&swarm->node->news);
		return;
	}
	if (round->renewed)
		start_afresh(swarm);
	int64_t index;
	for (size_t i = 0; (index = sets_round_news(round, i)) >= 0; i++)
		if (index < swarm->block_count && !swarm->blocks[index].revision)
			progress = swarm->blocks[index].offered = true;
	unsigned grants = round->grants;
	for (struct sets_item *item = round->items; item < round->items + round->count; item++) {
		if (item->remark == SETS_REMARK_WANT && item->verdict == SETS_VERDICT_YOURS &&
		    !grants--)
			break;
		if (item->remark == SETS_REMARK_WANT || item->remark == SETS_REMARK_NEED)
			progress |= heed_answer(self, item, now);
	}
	self->poll = progress ? POLL_LEAST : MIN(2 * self->poll, POLL_MOST);
}

/* The task. */

static bool is_done(struct gatherer *self)
{
	const struct sets_swarm *swarm = self->swarm;

	for (unsigned i = 0; i < self->claim_count; i++)
		if (self->claims[i].pull)
			return false;
	return !self->errands && !swarm->wants.count && !swarm->needs.count;
}

static void pause_until(struct sets_node *node, int64_t until)
{
	struct timespec time = {until / SETS_SECOND, until % SETS_SECOND};

	pthread_cond_clockwait(&node->news, &node->lock, CLOCK_MONOTONIC, &time);
}

static void gather(void *arg)
{
	struct gatherer *self = arg;
	struct sets_swarm *swarm = self->swarm;

	pthread_mutex_lock(&swarm->node->lock);
	for (;;) {
		if (end_claims(self))
			continue;
		prune(swarm, &swarm->needs);
		prune(swarm, &swarm->wants);
		self->calling = false;
		if (is_working(swarm)) {
			send_errands(self, &swarm->needs, ERRANDS_MAX + NEEDS_MAX);
			send_errands(self, &swarm->wants, ERRANDS_MAX);
		}
		int64_t now = sets_now(), next = self->asked_at + self->poll;
		if (plan_round(self, now))
			hold_round(self, now);
		else if (is_done(self))
			break;
		else
			pause_until(swarm->node, self->calling ? now + STRANGER_POLL
						 : next > now  ? next
							       : now + POLL_MOST);
	}
	swarm->gathering = swarm->greet = false;
	sets_swarm_rest(swarm);
	pthread_mutex_unlock(&swarm->node->lock);
	sets_round_end(&self->round);
	sets_swarm_release(swarm);
	free(self);
}

int sets_gather_start(struct sets_swarm *swarm)
{
	if (swarm->gathering) {
		pthread_cond_broadcast(&swarm->node->news);
		return 0;
	}
	struct gatherer *self = malloc(sizeof(*self) + (size_t)swarm->block_size);
	if (!self)
		return -1;
	*self = (struct gatherer){.swarm = swarm,
				  .round = {swarm->name, swarm->circle->own},
				  .width = CLAIMS_LEAST,
				  .poll = POLL_LEAST};
	if (sets_work_start(gather, self)) {
		free(self);
		return -1;
	}
	swarm->gathering = true;
	swarm->references++;
	return 0;
}
