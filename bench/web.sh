#!/usr/bin/env bash
# sgrep on a distant web server, beside rclone; and memory and time as sets and members grow.
# Usage: bench/web.sh [tree] [defaults] [scale]
# shellcheck source=lib.sh
. "$(dirname "$0")/lib.sh"
need nginx rclone
parts=${*:-tree defaults scale}

search() { sgrep -c EINVAL "$url/**/*.h"; }
peer() { rclone --config /dev/null copy "$@" --http-url "$url" :http: copy && grep -rc EINVAL copy; }
tuned() { seconds -p 'rm -rf copy' peer --transfers 64 --checkers 64 --http-no-head; }
bodies() { awk '$2 !~ /\/$/ { sum += $5 } END { print sum + 0 }' "$server_log"; }

first_match() {
	local begin
	cold
	begin=${EPOCHREALTIME/./}
	{ sgrep EINVAL "$url/**/*.h" || true; } | { read -r _ && echo "$((${EPOCHREALTIME/./} - begin))e-6"; }
}

if [[ $parts =~ tree|defaults ]]; then
	headers_tree www
	start_nginx www
	start_relay "$port" 50
	table "The headers tree ($(find www -type f | wc -l) files), 50 ms, cold"
	ours=$(seconds -p cold search)
fi
if [[ $parts =~ defaults ]]; then
	faster "\`rclone copy\`, then grep" "$ours" "$(seconds -n 1 -p 'rm -rf copy' peer)" 12
fi
if [[ $parts =~ tree ]]; then
	faster 'the same, tuned' "$ours" "$(tuned)" 1
	before=$(bodies)
	search >/dev/null
	at_most 'bodies sent for the same run again' $(($(bodies) - before)) 0 bytes
	at_most 'first match' "$(ratio "$(for _ in 1 2 3 4 5; do first_match; done | median)" 0.05)" 4 'round trips'

	start_nginx www --tls
	start_relay "$port" 50
	export SSL_CERT_FILE=$ca_file
	faster 'tuned, over HTTP/2' "$(seconds -p cold search)" "$(tuned)" 2
fi

# grows LABEL SMALL BIG FACTOR: BIG is FACTOR times the work of SMALL.
grows() {
	local small begin tool
	small=$(seconds -n 1 -p cold sgrep -c 7 "$url/$2")
	cold
	begin=${EPOCHREALTIME/./}
	tool=$(peak_mb sgrep -c 7 "$url/$3")
	within "$1: time, beside $4 × that of a part" "$((${EPOCHREALTIME/./} - begin))e-6" \
		"$(awk "BEGIN { print $small * $4 }")" 1.5
	at_most "$1: tool and daemon" $((tool + $(daemon_peak_mb))) 200 MB
}

if [[ $parts =~ scale ]]; then
	mkdir -p many/{part,all}
	seq 10000 | (cd many/part && split -l1 -a6)
	seq 100000 | (cd many/all && split -l1 -a6)
	seq 1000000 >lines
	for _ in $(seq 78); do cat lines; done >many/tenth
	for _ in $(seq 10); do cat many/tenth; done >many/whole
	start_nginx many
	table 'On loopback, cold'
	grows '100,000 members' 'part/*' 'all/*' 10
	grows 'one of 5 GB' tenth whole 10
fi
