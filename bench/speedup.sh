#!/usr/bin/env bash
# The gain over fetching one file at a time, by latency and by the number of servers.
# Usage: bench/speedup.sh [FOLDER], where it draws the two plots that the docs show.
plots=$(realpath "${1:-${TMPDIR:-/tmp}}")
# shellcheck source=lib.sh
. "$(dirname "$0")/lib.sh"
need nginx curl

mkdir www
for i in $(seq 40); do head -c 8K /dev/urandom >"www/$i"; done
touch -d 2020-01-01 www/*
start_nginx www
server=$port

# gain RTT_MS SERVERS FILES_ON_EACH: over curl, which keeps its connections.
gain() {
	local ports=()
	while [ ${#ports[@]} -lt "$2" ]; do
		start_relay "$server" "$1"
		ports+=("$port")
	done
	local hosts=("${ports[@]/#/http://127.0.0.1:}")
	ratio "$(seconds -n 1 curl -sf "${hosts[@]/%//[1-$3]}")" \
		"$(seconds -p cold sgrep -c '' "${hosts[@]/%//{1..$3\}}")"
}

# plot NAME LABEL: "x y" lines on standard input become a table, and NAME.svg.
plot() {
	awk -v file="$plots/$1.svg" -v label="$2" '
		{ x[NR] = $1; y[NR] = $2; if ($2 > most) most = $2 }
		END {
			printf "\n| %s | Speed-up |\n|---|---|\n", label
			print "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 480 260\" width=\"480\"" \
				" font-family=\"sans-serif\" font-size=\"13\" text-anchor=\"middle\">" \
				"<rect width=\"480\" height=\"260\" fill=\"white\"/>" \
				"<path d=\"M40 20V210H460\" fill=\"none\" stroke=\"gray\"/>" \
				"<text x=\"250\" y=\"250\">" label "</text>" \
				"<text transform=\"translate(22 115) rotate(-90)\">Speed-up</text>" >file
			for (i = 1; i <= NR; i++) {
				px = 60 + 380 * x[i] / x[NR]
				py = 210 - 175 * y[i] / most
				points = points " " px "," py
				printf "| %s | %.1f× |\n", x[i], y[i]
				printf "<circle cx=\"%d\" cy=\"%d\" r=\"3\"/><text x=\"%d\" y=\"%d\">%.1f×</text>" \
					"<text x=\"%d\" y=\"228\">%s</text>\n", px, py, px, py - 9, y[i], px, x[i] >file
			}
			print "<polyline points=\"" points "\" fill=\"none\" stroke=\"steelblue\"/></svg>" >file
		}'
}

for rtt in 1 10 25 50 100; do echo "$rtt $(gain $rtt 1 40)"; done | plot latency 'Round trip (ms)'
for servers in 1 2 4 8; do echo "$servers $(gain 25 $servers 10)"; done | plot servers Servers
