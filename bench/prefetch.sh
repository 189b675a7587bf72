#!/usr/bin/env bash
# Prefetch for a program's own pattern and pace, and the accuracy of sets explain.
# Usage: bench/prefetch.sh [programs] [explain]
# shellcheck source=lib.sh
. "$(dirname "$0")/lib.sh"
need nginx python3
parts=${*:-programs explain}

headers_tree www
truncate -s 400M www/big
truncate -s 20M www/medium
touch -d 2020-01-01 www/{big,medium}
start_nginx www
server=$port
start_relay "$server" 50 12500000

reads() { LD_PRELOAD=$SETS_SHIM python3 -S "$top/tests/lib/reads.py" "$@"; }
remote() { reads "/sets/http/127.0.0.1:$port/$1/big" "${@:2}"; }

# moved COMMAND...: the bytes that it causes to cross the link.
moved() {
	local before
	cold
	before=$(relay_count down)
	"$@" >/dev/null
	sleep 0.3
	echo $(($(relay_count down) - before))
}

table '50 ms, 100 Mbit/s, cold'
if [[ $parts =~ programs ]]; then
	reading=$(seconds -n 1 -p cold remote . forward 384 262144)
	pause=$(awk "BEGIN { print $reading / 384 }")
	working=$(seconds -n 1 reads www/big forward 384 262144 262144 "$pause")
	both=$(seconds -n 1 -p cold remote . forward 384 262144 262144 "$pause")
	hidden=$(awk "BEGIN { printf \"%.1f\", 100 * (1 - ($both - $working) / $reading) }")
	row 'a program that computes as long as it reads' "$hidden% hidden" '' '' '90% or more' "$hidden >= 90"

	columns=(columns 100 8 4194304)
	faster '40 columns of a 100 × 524,288 matrix, beside no cue' \
		"$(seconds -n 1 -p cold remote .As=matrix,100,524288,8,col "${columns[@]}")" \
		"$(seconds -n 1 -p cold remote . "${columns[@]}")" 10

	at_most '100 random reads of 16 KiB: bytes moved, over bytes needed' \
		"$(ratio "$(moved remote . random 100 16384)" 1638400)" 1.25 ×

	quit() { { scat "$url/big" || true; } | head -c 30M; }
	wasted=$(($(moved quit) - (30 << 20)))
	window=$(sets top -d 10ms | awk 'NR == 2 { print $1 substr($2, 1, 1) }' | numfmt --from=iec)
	at_most 'a reader that quits after 30 MiB: waste, in windows' "$(ratio "$wasted" "$window")" 1 ×
fi

# predicts LABEL SPEC
predicts() {
	local said took error
	cold
	said=$(sets explain "$2" | awk '/^with sets/ { print $3 }')
	took=$(seconds -n 1 -p cold scat "$2")
	error=$(awk "BEGIN { printf \"%+.1f\", 100 * ($said / $took - 1) }")
	row "\`sets explain\`, $1" "$(duration "$said")" "$(duration "$took")" "$error%" 'within 10%' \
		"$error >= -10 && $error <= 10"
}

if [[ $parts =~ explain ]]; then
	predicts 'the headers tree' "$url/**/*.h"
	predicts 'one file of 20 MiB' "$url/medium"
fi
