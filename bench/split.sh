#!/usr/bin/env bash
# --shard and --queue on eight hosts with capped links, and the load that a queue puts on Redis.
# Usage: bench/split.sh [links] [redis]
# shellcheck disable=SC2154 # servers leave results in variables
. "$(dirname "$0")/lib.sh"
. "$top/tests/lib/hosts.bash"
. "$top/tests/lib/redis.bash"
need nginx redis-server redis-cli ip tc

files=${BENCH_FILES:-4000} size=100000 kbit=40000
workers=(w{1..8})

# search HOST OPTION...: one worker. Its counts go to a file.
search() { on "$1" sgrep -c "${@:2}" e "$url/*" >"counts.$1" || [ $? = 1 ]; }

# job shard|queue HOST...: every file must have been searched once.
job() {
	local mode=$1 name=$SRANDOM host pid pids=() i=0
	shift
	for host; do
		i=$((i + 1))
		if [ "$mode" = shard ]; then
			search "$host" --shard "$i/$#" &
		else
			search "$host" --queue "$name" &
		fi
		pids+=($!)
	done
	for pid in "${pids[@]}"; do wait "$pid" || return; done
	[ "$(sort -u counts.* | wc -l) $(cat counts.* | wc -l)" = "$files $files" ]
}

cold_hosts() {
	local host
	rm -f counts.*
	for host in "${workers[@]}"; do
		SETS_HOME=$(host_home "$host") sets stop
		rm -rf "$(host_home "$host")"
	done
}

links() {
	local host one ideal
	mkdir www
	head -c $((files * size)) <(base64 /dev/urandom) | split -b "$size" -d -a4 - www/
	sync -f www
	add_hosts origin "${workers[@]}"
	serve_on origin start_nginx www
	serve_on origin start_redis
	for host in "${workers[@]}"; do cap_host "$host" "${kbit}kbit"; done

	one=$(seconds -n 1 -p cold_hosts job shard w1)
	table "$files files of $((size / 1000)) kB, $((kbit / 1000)) Mbit/s a worker"
	faster '8 shards, beside one worker' "$(seconds -p cold_hosts job shard "${workers[@]}")" "$one" 7
	faster '8 workers on a queue, beside one' "$(seconds -p cold_hosts job queue "${workers[@]}")" "$one" 7
	cap_host w8 "$((kbit / 10))kbit"
	ideal=$(awk -v one="$one" 'BEGIN { print one / 7.1 }')
	within 'one of them ten times slower, beside the ideal' \
		"$(seconds -p cold_hosts job queue "${workers[@]}")" "$ideal" 1.15
}

# Redis's CPU seconds, calls of the script, and bytes in and out, so far.
load() {
	redis info everything | awk -F'[:=,]' '/^used_cpu_(sys|user):/ { cpu += $2 }
		/^cmdstat_evalsha:/ { calls = $3 } /^total_net_(in|out)put_bytes:/ { bytes += $2 }
		END { print cpu, calls + 0, bytes }'
}

# measure LABEL UNITS COMMAND...: the load of a command, for each of so many units.
measure() {
	local before
	before=$(load)
	"${@:3}" >/dev/null
	echo "$before $(load)" | awk -v label="$1" -v n="$2" '{
		printf "| %s | %.1f µs | %.3g | %.0f |\n", label, ($4 - $1) / n * 1e6, ($5 - $2) / n, ($6 - $3) / n }'
}

memory() { redis info memory | awk -F: '/^used_memory:/ { print $2 + 0 }'; }
has() { [ "$(redis hget "sets:1:queue:{$1}:job" "$2")" = "$3" ]; }
has_workers() { [ "$(redis zcard 'sets:1:queue:{held}:workers')" = "$1" ]; }
slowly() { "$@" | while [ "$(head -c 100000 | wc -c)" -gt 0 ]; do sleep 0.02; done; }

redis_load() {
	local dir=logs/2026-12-25/web01 before i
	start_redis --maxclients 1000
	mkdir -p $dir big
	(cd $dir && seq -f 'access-%06g.log' 100000 | xargs touch)
	head -c 40000000 <(base64 /dev/urandom) | split -b 100000 - big/
	printf '\n| Load on Redis | CPU | Calls | Bytes |\n|---|---|---|---|\n'
	measure 'a member, drawn in large batches' 100000 scat --queue small "$dir/*"
	measure 'a member, drawn one or two at a time' 400 slowly scat --queue big 'big/*'

	# The first worker stays on a FIFO, so that the job neither moves nor ends.
	mkfifo fifo
	before=$(memory)
	start scat --queue stuck fifo "$dir/*"
	eventually has stuck state expanded
	before=$((($(memory) - before) / 100000))
	kill "$started"
	for i in {1..100}; do start scat --queue held fifo; done
	eventually has_workers 100
	sleep 1
	measure 'a second of 100 workers that wait for the end' 3 sleep 3
	printf '\nA waiting member with a name of %d bytes takes %d bytes.\n' $((${#dir} + 18)) "$before"
}

[ $# -gt 0 ] || set -- links redis
for part; do
	if [ "$part" = links ]; then links; else redis_load; fi
done
