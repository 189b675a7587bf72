#!/usr/bin/env bats
# Other tests prove nothing unless the faults and delays that they ask for really happen.
# shellcheck disable=SC2154

load ../lib/common
load ../lib/servers

setup() {
	common_setup
	need curl
	mkdir -p www/dir
	printf abcdefgh >www/a
}

code() { curl -s -o /dev/null -w '%{http_code}' "$@"; }

@test "each real server gives files and an index" {
	need nginx apache2 caddy python3
	for server in nginx apache caddy python faulty; do
		"start_$server" www
		same "$(curl -sf "$url/a")" abcdefgh
		contains "$(curl -sf "$url/")" 'dir/'
		stop_server
	done
}

@test "nginx speaks HTTP/2 under its own authority, and logs ranges" {
	need nginx openssl
	start_nginx www --tls
	same "$(curl -sf --cacert "$ca_file" -r 5-6 "$url/a")" fg
	eventually grep -q '^GET /a 206 bytes=5-6 2 HTTP/2' "$server_log"
}

@test "the faulty server misbehaves only as asked" {
	start_faulty www --when on --ignore-range --cut-once 3 --forbid-dirs --unavailable 1
	same "$(curl -sf -r 5-6 "$url/a")" fg
	touch on
	same "$(code "$url/a")" 503
	run -18 curl -sf "$url/a"
	same "$output" abc
	same "$(curl -sf -r 5-6 "$url/a")" abcdefgh
	same "$(code "$url/dir/")" 403
}

@test "the relay delays, caps, counts and changes nothing" {
	need nginx
	head -c 2M /dev/urandom >www/big
	start_nginx www
	start_relay "$port" 100 10M
	took=$(curl -sf -o copy -w '%{time_total}' "$url/big")
	cmp copy www/big
	awk "BEGIN { exit !($took >= 0.4) }"
	same "$(relay_count connections) $(($(relay_count down) >> 20))" '1 2'
}
