#!/usr/bin/env bash
# How well links are filled and shared.
# Usage: bench/links.sh [thin] [fat] [fair] [near] [far] [change]
# shellcheck source=lib.sh
. "$(dirname "$0")/lib.sh"
need nginx
parts=${*:-thin fat fair near far change}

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

# versus LABEL BYTES 'FIXED_WINDOWS' RELAY_ARGUMENT...
versus() {
	local window times=()
	file big "$2"
	for window in 0 $3; do
		start_relay "$server" "${@:4}"
		times+=("$(SETS_WINDOW=$window seconds -n 1 -p cold scat "$url/big")")
		stop_server "$server_pid"
	done
	within "$1, beside the best of $3" "${times[0]}" "$(printf '%s\n' "${times[@]:1}" | sort -g | head -n1)" 1.1
}

if [[ $parts =~ near ]]; then
	versus '1 ms, 1,000 Mbit/s' 150M '1M 16M' 1 125000000
	versus '20 ms, 100 Mbit/s' 20M '512K 8M' 20 12500000
	versus '100 ms, 10 Mbit/s' 2M '256K 4M' 100 1250000
fi
if [[ $parts =~ far ]]; then
	versus '300 ms, 1 Mbit/s' 400K '128K 2M' 300 125000
	versus '300 ms, 500 Mbit/s' 250M '24M 64M' 300 62500000
fi
[[ ! $parts =~ change ]] ||
	versus '10 ms and 50 Mbit/s, then 100 ms and 400' 300M '8M 32M' 10 6250000 2.5 100 50000000
