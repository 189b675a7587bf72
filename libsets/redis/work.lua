-- Every change to a queue. Redis runs a script whole, so any state that it saves or replicates is
-- a consistent one. docs/split.md describes the keys, and work.c the arguments.
local job, members, workers, seen, failed = unpack(KEYS)
local operation, id, me = unpack(ARGV, 1, 3)
local call = redis.call
local GROUP, RETURNED, SUSPECT = 'workers', 'returned', 'suspect'
local KEPT_SECONDS, FAILURES_KEPT, ALL = 7 * 24 * 3600, 100000, 100000
local SHARED_TRIES, REAPED_AT_ONCE = 2, 8

local argument = 3
local function text()
	argument = argument + 1
	return ARGV[argument]
end
local function number()
	return tonumber(text())
end

local function keep()
	for _, key in ipairs(KEYS) do
		call('EXPIRE', key, KEPT_SECONDS)
	end
end

if operation == 'join' then
	if call('EXISTS', job) == 0 then
		call('UNLINK', members, workers, seen, failed)
		call('XGROUP', 'CREATE', members, GROUP, 0, 'MKSTREAM')
		call('HSET', job, 'id', me, 'digest', text(), 'state', 'expanding',
			'added', 0, 'done', 0, 'failed', 0)
		keep()
	end
	return call('HMGET', job, 'id', 'digest')
end

local its_id, digest, state, expander, added, done, failures, kept_at, heard_at, calm_until, last_turn =
	unpack(call('HMGET', job, 'id', 'digest', 'state', 'expander', 'added', 'done', 'failed',
		'kept', 'heard', 'calm', 'turn:' .. me))
added, done, failures = tonumber(added), tonumber(done), tonumber(failures)
if its_id ~= id or (state ~= 'done' and call('XLEN', members) ~= added - done) then
	return false
end

if operation == 'add' then
	local sent, last = number(), number()
	if state ~= 'expanding' or expander ~= me then
		return 0
	end
	-- The server has gone back to an older state, which lacks some of what was sent.
	if sent > (tonumber(call('HGET', job, 'sent')) or 0) then
		return 0
	end
	while argument < #ARGV do
		local spec, name, kind, depth, errno, cause = text(), text(), text(), text(), text(), text()
		if call('SADD', seen, redis.sha1hex(spec .. ' ' .. errno .. ' ' .. name):sub(1, 28)) == 1 then
			call('XADD', members, '*', 'spec', spec, 'name', name, 'type', kind, 'depth', depth,
				'errno', errno, 'cause', cause)
			added = added + 1
		end
		sent = sent + 1
	end
	call('HSET', job, 'sent', sent, 'added', added)
	if last == 1 then
		call('HSET', job, 'state', 'expanded')
		call('UNLINK', seen)
	end
	keep()
	return 1
end

local turn, lease, held, wanted, leaving = text(), number(), number(), number(), number()
local drawn = {}
local function reply()
	return {state, expander == me and 1 or 0, added, done, failures, call('ZCARD', workers), drawn}
end
if state == 'done' then
	return reply()
end
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function pending(consumer, count)
	return call('XPENDING', members, GROUP, '-', '+', count, consumer) or {}
end

local function put_back(entry, tries)
	call('XCLAIM', members, GROUP, tries < SHARED_TRIES and RETURNED or SUSPECT, 0, entry,
		'RETRYCOUNT', tries, 'JUSTID')
end

-- Only a worker that dies counts as a try of what it held.
local function dismiss(worker, died)
	for _, entry in ipairs(pending(worker, ALL)) do
		put_back(entry[1], died and entry[4] or entry[4] - 1)
	end
	call('XGROUP', 'DELCONSUMER', members, GROUP, worker)
	call('ZREM', workers, worker)
	call('HDEL', job, 'turn:' .. worker)
	if expander == worker then
		expander = false
		call('HDEL', job, 'expander')
	end
end

local function draw(entry, tries)
	drawn[#drawn + 1] = {entry[1], tries, entry[2]}
end

local function claim(consumer, count)
	for _, entry in ipairs(pending(consumer, count)) do
		local tries = entry[4] + (consumer == me and 0 or 1)
		draw(call('XCLAIM', members, GROUP, me, 0, entry[1], 'RETRYCOUNT', tries)[1], tries)
	end
end

local finished = {}
while argument < #ARGV do
	local entry, outcome = text(), text()
	local cause = outcome == 'failed' and text()
	-- A worker that was cut off may have failed for that reason what others have by now.
	local mine = outcome ~= 'done' and call('XPENDING', members, GROUP, entry, entry, 1, me)[1]
	if outcome == 'done' then
		finished[#finished + 1] = entry
	elseif mine and not cause then
		put_back(entry, mine[4])
	elseif mine then
		finished[#finished + 1] = entry
		failures = call('HINCRBY', job, 'failed', 1)
		if failures <= FAILURES_KEPT then
			call('HSET', failed, call('XRANGE', members, entry, entry)[1][2][4], cause)
			call('EXPIRE', failed, KEPT_SECONDS)
		end
	end
end
if #finished > 0 then
	call('XACK', members, GROUP, unpack(finished))
	done = call('HINCRBY', job, 'done', call('XDEL', members, unpack(finished)))
end

if state == 'expanded' and done == added then
	state = 'done'
	call('UNLINK', members, workers, job)
	call('HSET', job, 'id', id, 'digest', digest, 'state', state, 'added', added, 'done', done,
		'failed', failures)
	keep()
	return reply()
end
if leaving == 1 then
	dismiss(me, false)
	return reply()
end

call('ZADD', workers, now + lease, me)
call('HSET', job, 'turn:' .. me, turn + 1, 'heard', now)
if now - (tonumber(kept_at) or 0) > 60000 then
	call('HSET', job, 'kept', now)
	keep()
end
-- If even a live worker has not been heard, the server was away: the others get time to come back.
calm_until = tonumber(calm_until) or 0
if last_turn and now - heard_at > lease / 2 and now > calm_until + lease then
	call('HSET', job, 'calm', now + lease)
elseif now > calm_until then
	for _, worker in ipairs(call('ZRANGEBYSCORE', workers, '-inf', now, 'LIMIT', 0, REAPED_AT_ONCE)) do
		dismiss(worker, true)
	end
end
if state == 'expanding' and not expander then
	expander = me
	call('HSET', job, 'expander', me)
end

if last_turn and last_turn ~= turn then
	-- A reply was lost, or the server has gone back: say again what the worker holds.
	claim(me, ALL)
elseif wanted > 0 then
	claim(RETURNED, wanted)
	local fresh = #drawn < wanted and
		call('XREADGROUP', 'GROUP', GROUP, me, 'COUNT', wanted - #drawn, 'STREAMS', members, '>')
	for _, entry in ipairs(fresh and fresh[1][2] or {}) do
		draw(entry, 1)
	end
	-- What may have killed its workers is tried alone, so that nothing else shares the blame.
	if #drawn == 0 and held == 0 then
		claim(SUSPECT, 1)
	end
end
return reply()
