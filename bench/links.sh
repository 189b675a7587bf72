#!/usr/bin/env bash
# How well links are filled and shared.
# Usage: bench/links.sh [thin] [fat] [fair] [five] [change]
# shellcheck source=lib.sh
. "$(dirname "$0")/lib.sh"
need nginx
parts=${*:-thin fat fair five change}

mkdir www
start_nginx www
server=$port

# link RTT_MS MBIT
link() { start_relay "$server" "$1" $(($2 * 125000)); }
# file NAME BYTES
file() { truncate -s "$2" "www/$1" && touch -d 2020-01-01 "www/$1"; }

# fills RTT_MS MBIT BYTES
fills() {
	local share
	link "$1" "$2"
	file big "$3"
	share=$(awk "BEGIN { printf \"%.1f\", 100 * $3 / ($2 * 125000) / $(seconds -n 1 -p cold scat "$url/big") }")
	row "$(($3 / 1000000)) MB at $1 ms and $2 Mbit/s" "$share% of the link" '' '' '90% or more' "$share >= 90"
}

table Link
[[ ! $parts =~ thin ]] || fills 100 6 10000000
[[ ! $parts =~ fat ]] || fills 100 1000 1000000000

# reader NAME CUE: read a file that has no end in sight, into NAME.
reader() {
	file "$1" 4G
	start bash -c "exec scat '$url/$2/$1' >$1"
}

if [[ $parts =~ fair ]]; then
	link 50 100
	for i in 1 2 3 4 5 6 7 8 9 10; do file "small$i" 16K; done
	small() { for i; do seconds -n 1 scat "$url/small$i"; done | median; }
	cold
	idle=$(small 1 2 3 4 5)
	reader rich .Tickets=300
	readers=("$started")
	sleep 1.5
	within 'a small read while another job fills the link' "$(small 6 7 8 9 10)" "$idle" 2

	reader poor .Tickets=100
	readers+=("$started")
	sleep 1.5
	read -r rich poor < <(stat -c %s rich poor | xargs)
	sleep 5
	share=$(ratio $(($(stat -c %s rich) - rich)) $(($(stat -c %s poor) - poor)))
	kill "${readers[@]}"
	row 'two jobs with tickets 3:1' "$share:1" '' '' '2.7 to 3.3' "$share >= 2.7 && $share <= 3.3"
fi
