#!/usr/bin/env bats
# Tickets, the cap on bandwidth, and what is shown of them. The ratios themselves are benchmarks.
# shellcheck disable=SC2154 # servers.bash and `run` leave their results in variables

load ../lib/common
load ../lib/servers

setup() {
	common_setup
	mkdir www
	truncate -s 1G www/{a,b}
	head -c 600K /dev/urandom >www/small
	touch -d 2020-02-03 www/*
	start_faulty www
}

bigger() { [ -f "$1" ] && [ "$(stat -c %s "$1")" -gt "$2" ]; }

@test "a job's tickets come from its cue, its option or its nice, and sets top shows them" {
	nice=$(nice)
	scat "$url/.Tickets=7/small" >/dev/null
	scat --tickets 9 "$url/small" >/dev/null
	nice -n $((19 - nice)) scat "$url/small" >/dev/null
	run -0 sets top -d 10ms
	contains "${lines[0]}" 'WINDOW  REQUESTS   LATENCY   THROUGHPUT    FETCHED HITS     WASTED'
	[[ ${lines[1]} == *' 600.0 KiB '*" $url" ]]
	for tickets in 7 9 1; do contains "$output" ", $tickets tickets"; done
}

@test "under a cap, the job with more tickets gets more" {
	export SETS_BWLIMIT=3M
	start bash -c "exec scat $url/.Tickets=1/a >poor"
	eventually test -s poor
	start bash -c "exec scat $url/.Tickets=50/b >rich"
	eventually bigger rich 1000000
	before=$(stat -c %s poor)
	eventually bigger rich 4000000
	[ $(($(stat -c %s poor) - before)) -lt 1000000 ]
}

@test "SETS_BWLIMIT slows a read" {
	before=$SECONDS
	SETS_BWLIMIT=250K scat "$url/small" | cmp - www/small
	[ $((SECONDS - before)) -ge 2 ]
}

@test "a reader that quits has its waste counted" {
	scat "$url/a" | { head -c 3M && sleep 0.5; } >/dev/null
	wasted() { [[ $(sets top -d 10ms | awk 'NR == 2 { print $(NF - 1) }') == [KM]iB ]]; }
	eventually wasted
}

@test "sets explain counts the files and bytes, and predicts a gain" {
	for i in $(seq 100); do echo "$i" >"www/$i.n"; done
	start_relay "$port" 30 4M
	run -0 sets explain "$url/*.n" "$url/small"
	contains "$output" "$url: 101 files (0 cached, 0 of unknown size), 600.3 KiB to fetch"
	contains "$output" 'bandwidth '
	awk '/^with sets/ { with = $3 } /^one file/ { exit !($6 > 3 && with < $6) }' <<<"$output"
	run -1 sets explain "$url/*.none"
}
