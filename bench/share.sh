#!/usr/bin/env bash
# Many clients, each a host of its own, read one file from an origin whose link is capped.
# CLIENTS sets how many. ONLY_SHARED=1 leaves out the run without .Hotspot, which takes a minute.
# shellcheck disable=SC2154 # the rigs leave results in variables
. "$(dirname "$0")/lib.sh"
# shellcheck source=../tests/lib/hosts.bash
. "$top/tests/lib/hosts.bash"
# shellcheck source=../tests/lib/redis.bash
. "$top/tests/lib/redis.bash"
need nginx redis-server
need_hosts

count=${CLIENTS:-16} size=50000000
blocks=$(((size + 262143) / 262144))
mapfile -t clients < <(seq -f 'client%g' "$count")
mkdir www
head -c "$size" /dev/urandom >www/big
touch -d '1 minute ago' www/big
add_hosts origin tracker "${clients[@]}"
cap_host origin 100mbit
serve_on origin start_nginx www
serve_on tracker start_redis
SETS_SHARE_SECRET=$(openssl rand -hex 32)
export SETS_SHARE_SECRET SETS_SHARE_ADDRESS=:7400

# Each client checks every byte.
read_all() {
	local client readers=()
	for client in "${clients[@]}"; do
		on "$client" scat "$1" | cmp - www/big &
		readers+=($!)
	done
	for client in "${readers[@]}"; do wait "$client" || return; done
}

cool_all() {
	local client
	for client in "${clients[@]}"; do
		[ ! -d "$(host_home "$client")" ] || on "$client" sets stop
	done
	rm -rf on
	redis flushall >/dev/null
}

tracker_figure() { redis info all | sed -En "s/^$1([0-9.]+).*/\1/p" | awk '{ n += $1 } END { print n + 0 }'; }
daemons_cpu() {
	local client
	for client in "${clients[@]}"; do cat "/proc/$(host_daemon_pid "$client")/stat"; done |
		awk -v hz="$(getconf CLK_TCK)" '{ n += $14 + $15 } END { print n / hz }'
}

# A line for each run: seconds, the origin's bytes, the daemons' CPU, and the tracker's rounds,
# commands, bytes in, bytes out, CPU and memory.
shared_run() {
	local sent cpu time
	cool_all
	redis config resetstat >/dev/null
	sent=$(host_sent origin) cpu=$(tracker_figure 'used_cpu_[a-z]+:')
	time=$(seconds -n 1 read_all "$url/.Hotspot/big")
	echo "$time $(($(host_sent origin) - sent)) $(daemons_cpu)" \
		"$(tracker_figure 'cmdstat_eval[sha]*:calls=') $(tracker_figure total_commands_processed:)" \
		"$(tracker_figure total_net_input_bytes:) $(tracker_figure total_net_output_bytes:)" \
		"$(awk "BEGIN { print $(tracker_figure 'used_cpu_[a-z]+:') - $cpu }")" \
		"$(redis memory usage "$(redis keys '*:blocks')" samples 0)"
}

for ((run = 0; run < ${BENCH_RUNS:-3}; run++)); do shared_run; done >runs
figure() { cut -d' ' -f"$1" runs | median; }

table "$count clients, 50 MB, origin at 100 Mbit/s"
if [ -n "${ONLY_SHARED:-}" ]; then
	row 'Time' "$(duration "$(figure 1)")" '' '' '' 1
else
	faster 'Time, beside the same without .Hotspot' "$(figure 1)" \
		"$(seconds -n 1 -p cool_all read_all "$url/big")" 5
fi
row 'Sent by the origin, with headers' "$(ratio "$(figure 2)" "$size") copies" '' '' 'under 2' \
	"$(figure 2) < 2 * $size"

printf '\n| Load | In all | A client | A block of a client |\n|---|---|---|---|\n'
load() {
	awk -v label="$1" -v all="$(figure "$2")" -v scale="$3" -v clients="$count" -v blocks="$blocks" 'BEGIN {
		all *= scale
		printf "| %s | %.0f | %.1f | %.3f |\n", label, all, all / clients, all / clients / blocks }'
}
load "Clients' daemons: CPU, ms" 3 1000
load 'Tracker: rounds' 4 1
load "Tracker: commands, with the script's own" 5 1
load 'Tracker: kB received' 6 0.001
load 'Tracker: kB sent' 7 0.001
load 'Tracker: CPU, ms' 8 1000
load 'Tracker: memory for the blocks, kB' 9 0.001
