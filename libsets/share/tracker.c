#include "config.h"

#include "share/tracker.h"

#include "daemon/service.h"
#include "share/work.h"

#include <errno.h>
#include <inttypes.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define RETRY_AFTER (2 * SETS_SECOND)
#define HOLDERS_TEXT_MAX 2048

/* Times are in milliseconds, on the tracker's clock, so that clients' clocks need not agree. */
static const char script[] =
	"local blocks, news, own = KEYS[1], KEYS[2], ARGV[1]\n"
	"local lease, grants = tonumber(ARGV[2]), tonumber(ARGV[3])\n"
	"local time = redis.call('TIME')\n"
	"local now = time[1] * 1000 + math.floor(time[2] / 1000)\n"
	"local epoch = redis.call('HGET', blocks, 'epoch')\n"
	"if not epoch then\n"
	" epoch = string.format('%d', now)\n"
	" redis.call('HSET', blocks, 'epoch', epoch)\n"
	" redis.call('DEL', news)\n"
	"end\n"
	"local answers = {}\n"
	"for i = 6, #ARGV, 4 do\n"
	" local remark, n, first, second = unpack(ARGV, i, i + 3)\n"
	" local mac, holders, claim = unpack(redis.call('HMGET', blocks,\n"
	"  'mac:' .. n, 'holders:' .. n, 'claim:' .. n))\n"
	" local revision, list = string.match(holders or '0', '^(%d+)(.*)')\n"
	" local began, ends, claimer = string.match(claim or '0 0 -', '(%d+) (%d+) (.*)')\n"
	" local function lay_claim(since)\n"
	"  redis.call('HSET', blocks, 'claim:' .. n,\n"
	"   string.format('%d %d %s', since, now + lease, own))\n"
	" end\n"
	" local answer = 0\n"
	" if remark == 'want' or remark == 'need' then\n"
	"  if mac and holders and revision ~= first then\n"
	"   answer = {tonumber(revision), mac, list}\n"
	"  elseif claimer ~= own and now < tonumber(ends) and now < began + second then\n"
	"   answer = 2\n"
	"  elseif remark == 'need' or grants > 0 then\n"
	"   answer = 1\n"
	"   if remark == 'want' then grants = grants - 1 end\n"
	"   if own ~= '' then lay_claim(now) end\n"
	"  end\n"
	" elseif claimer == own then\n"
	"  if remark == 'keep' then lay_claim(began)\n"
	"  else redis.call('HDEL', blocks, 'claim:' .. n) end\n"
	" end\n"
	" if remark == 'have' then\n"
	"  if not mac then redis.call('HSET', blocks, 'mac:' .. n, first) end\n"
	"  if mac and mac ~= first then\n"
	"   redis.call('HSET', blocks, 'disputed', n)\n"
	"  elseif own ~= '' then\n"
	"   local newest = {revision + 1, own}\n"
	"   for holder in string.gmatch(list, '%S+') do\n"
	"    if holder ~= own and #newest <= 16 then newest[#newest + 1] = holder end\n"
	"   end\n"
	"   redis.call('HSET', blocks, 'holders:' .. n, table.concat(newest, ' '))\n"
	"   if not holders then redis.call('RPUSH', news, n) end\n"
	"  end\n"
	" end\n"
	" answers[#answers + 1] = answer\n"
	"end\n"
	"redis.call('EXPIRE', blocks, 3600)\n"
	"redis.call('EXPIRE', news, 3600)\n"
	"local heard = epoch == ARGV[4] and ARGV[5] or 0\n"
	"return {tonumber(epoch), redis.call('HEXISTS', blocks, 'disputed'),\n"
	" redis.call('LRANGE', news, heard, heard + 4095), answers}\n";

enum {
	EPOCH,
	DISPUTED,
	NEWS,
	ANSWERS,
	PARTS
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* of `trouble` */
static char script_name[2 * SHA_DIGEST_LENGTH + 1];

static void name_script(void)
{
	unsigned char digest[SHA_DIGEST_LENGTH] = {0};

	SHA1((const unsigned char *)script, strlen(script), digest);
	for (size_t i = 0; i < sizeof(digest); i++)
		snprintf(script_name + 2 * i, 3, "%02x", digest[i]);
}

static redisReply *send_round(struct sets_tracker *tracker, struct sets_call *call,
			      const struct sets_round *round, bool by_name)
{
	static const char *const remarks[] = {"have", "keep", "drop", "want", "need"};
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct sets_redis_batch batch = {0};

	pthread_once(&once, name_script);
	sets_redis_command(&batch, by_name ? "EVALSHA" : "EVAL");
	sets_redis_text(&batch, by_name ? script_name : script);
	sets_redis_text(&batch, "2");
	sets_redis_printf(&batch, "sets:1:hot:{%s}:blocks", round->file);
	sets_redis_printf(&batch, "sets:1:hot:{%s}:news", round->file);
	sets_redis_text(&batch, round->own);
	sets_redis_printf(&batch, "%" PRId64, round->patience / SETS_MS);
	sets_redis_printf(&batch, "%u", round->grants);
	sets_redis_printf(&batch, "%" PRId64, round->epoch);
	sets_redis_printf(&batch, "%" PRId64, round->heard);
	for (const struct sets_item *item = round->items; item < round->items + round->count;
	     item++) {
		sets_redis_text(&batch, remarks[item->remark]);
		sets_redis_printf(&batch, "%" PRIu32, item->block);
		if (item->remark == SETS_REMARK_HAVE)
			sets_redis_bytes(&batch, &item->mac, sizeof(item->mac));
		else
			sets_redis_printf(&batch, "%" PRIu32, item->revision);
		sets_redis_printf(&batch, "%" PRId64, item->patience / SETS_MS);
	}
	return sets_redis_run(tracker->redis, call, &batch);
}

static bool is_array(const redisReply *reply, size_t length)
{
	return reply->type == REDIS_REPLY_ARRAY && reply->elements == length;
}

static bool read_answer(const redisReply *answer, struct sets_item *item)
{
	if (answer->type == REDIS_REPLY_INTEGER) {
		item->verdict = (enum sets_verdict)answer->integer;
		return answer->integer >= 0 && answer->integer < SETS_VERDICT_HELD;
	}
	if (!is_array(answer, 3))
		return false;
	const redisReply *mac = answer->element[1], *holders = answer->element[2];
	if (mac->type != REDIS_REPLY_STRING || mac->len != sizeof(item->mac) ||
	    holders->type != REDIS_REPLY_STRING || holders->len > HOLDERS_TEXT_MAX)
		return false;
	item->verdict = SETS_VERDICT_HELD;
	item->revision = (uint32_t)answer->element[0]->integer;
	memcpy(&item->mac, mac->str, sizeof(item->mac));
	item->holders = holders->str;
	return true;
}

static bool read_reply(struct sets_round *round)
{
	if (!is_array(round->reply, PARTS))
		return false;
	redisReply *const *parts = round->reply->element;
	if (parts[NEWS]->type != REDIS_REPLY_ARRAY || !is_array(parts[ANSWERS], round->count))
		return false;
	for (size_t i = 0; i < round->count; i++)
		if (!read_answer(parts[ANSWERS]->element[i], &round->items[i]))
			return false;
	round->renewed = round->epoch && round->epoch != parts[EPOCH]->integer;
	round->epoch = parts[EPOCH]->integer;
	round->heard = (round->renewed ? 0 : round->heard) + (int64_t)parts[NEWS]->elements;
	round->disputed = parts[DISPUTED]->integer;
	return true;
}

static int run_round(struct sets_tracker *tracker, struct sets_call *call, struct sets_round *round)
{
	bool by_name = tracker->has_script;

	round->reply = send_round(tracker, call, round, by_name);
	if (!round->reply && by_name && strstr(call->cause, "NOSCRIPT"))
		round->reply = send_round(tracker, call, round, false);
	if (!round->reply)
		return -1;
	tracker->has_script = true;
	return read_reply(round) ? 0
				 : sets_fail(call, EPROTO, "%s: its record of a file is damaged",
					     sets_redis_name(tracker->redis));
}

int sets_tracker_ask(struct sets_tracker *tracker, struct sets_round *round)
{
	struct sets_call call = sets_work_call();

	call.deadline = sets_now() + round->patience / 2;
	call.timeout = round->patience;
	int result = run_round(tracker, &call, round);
	if (result && call.error == ECANCELED)
		return -1;
	if (result && call.error == ETIMEDOUT)
		sets_fail(&call, ETIMEDOUT, "%s: it is too slow, or does not answer",
			  sets_redis_name(tracker->redis));
	pthread_mutex_lock(&lock);
	if (result && !tracker->retry_at)
		sets_daemon_log("reading from origins, because the tracker failed: %s", call.cause);
	if (result)
		memcpy(tracker->trouble, call.cause, sizeof(tracker->trouble));
	tracker->retry_at = result ? sets_now() + RETRY_AFTER : 0;
	pthread_mutex_unlock(&lock);
	return result;
}

int64_t sets_round_news(const struct sets_round *round, size_t index)
{
	const redisReply *news = round->reply->element[NEWS];

	if (index >= news->elements || news->element[index]->type != REDIS_REPLY_STRING)
		return -1;
	return strtoll(news->element[index]->str, NULL, 10);
}

void sets_round_end(struct sets_round *round)
{
	sets_redis_free(round->reply);
	round->reply = NULL;
	round->count = round->grants = 0;
}

void sets_tracker_status(struct sets_tracker *tracker, struct sets_buf *text)
{
	pthread_mutex_lock(&lock);
	if (tracker->retry_at)
		sets_buf_printf(text, "share: the tracker failed: %s\n", tracker->trouble);
	pthread_mutex_unlock(&lock);
}
