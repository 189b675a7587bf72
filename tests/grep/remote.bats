#!/usr/bin/env bats
# sgrep on servers that are slow or fail.
# shellcheck disable=SC2154 # run and the servers leave variables

load ../lib/common
load ../lib/servers

setup() {
	common_setup
	mkdir www
	echo ash >www/a.txt
	{ echo 'ash tree' && seq 200000; } >www/big.txt
}

@test "a remote tree gives what the same local one does" {
	mkdir www/sub
	seq 100 | gzip >www/sub/n.gz
	echo '*.txt' >www/.gitignore
	start_python www
	same "$(sgrep -rn -e ash -e '^77$' "$url/" | sed "s|^$url|www|" | sort)" \
		"$(sgrep -rn -e ash -e '^77$' www | sort)"
	same "$(sgrep -rl --include='a.*' ash "$url/")" "$url/a.txt"
	same "$(sgrep -rl --gitignore 77 "$url/")" "$url/sub/n.gz"
	same "$(sgrep ash "$url/a.txt")" ash
}

@test "a match reaches a pipe while other members keep it waiting" {
	for i in $(seq $(($(nproc) + 1))); do cp www/big.txt "www/big$i.txt"; done
	start_faulty www --stall 300000 --only big --delay 'a.txt=0.5'
	start bash -c "SETS_TIMEOUT=100 sgrep --max-time 25 ash '$url/*.txt' | cat >out"
	eventually grep -qsx "$url/a.txt:ash" out
}

@test "a match in a lone member reaches a pipe before the rest has come" {
	start_faulty www --stall 300000
	start bash -c "SETS_TIMEOUT=100 sgrep --max-time 25 ash '$url/big.txt' | cat >out"
	eventually grep -qsx 'ash tree' out
}

@test "a member that is cut short is trouble, and has no count" {
	start_faulty www --cut 1000 --ignore-range --only big
	run -2 --separate-stderr sgrep -c ash "$url/*.txt"
	same "$output" "$url/a.txt:1"
	contains "$stderr" "sgrep: $url/big.txt: "
	run -2 sgrep -s -L ash "$url/none"
	same "$output" ''
}

@test "-q ends at the first match, whatever is still to come" {
	start_faulty www --silent --only big
	SETS_TIMEOUT=100 run -0 timeout 30 sgrep -q ash "$url/big.txt" "$url/a.txt"
}
