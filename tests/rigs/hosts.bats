#!/usr/bin/env bats
# Tests of many machines prove nothing unless hosts are really apart, capped and cut off.
# shellcheck disable=SC2154

load ../lib/common
load ../lib/servers
load ../lib/hosts

setup() {
	common_setup
	need_hosts
	need curl nginx
	mkdir www
	head -c 1M /dev/urandom >www/big
	add_hosts origin client
	serve_on origin start_nginx www
}

@test "a host has its own network and instance, and is the same user" {
	same "$url" "http://$(host_address origin):$port"
	on client curl -sf "$url/big" | cmp - www/big
	not_listening "$port"
	same "$(on client id -u)" "$EUID"
	same "$(on client printenv SETS_HOME)" "$(host_home client)"
	same "$(($(host_sent origin) >> 20)) $(($(host_received client) >> 20))" '1 1'
}

@test "a capped host is slow, and one that is cut off is silent until it is healed" {
	cap_host origin 40mbit
	took=$(on client curl -sf -o copy -w '%{time_total}' "$url/big")
	awk "BEGIN { exit !($took >= 0.18) }"
	cut_host origin
	run -28 on client curl -sf --max-time 0.3 "$url/big"
	heal_host origin
	on client curl -sf "$url/big" | cmp - www/big
}

@test "a host's processes can be killed" {
	same "$(host_processes origin)" "$server_pid"
	kill_host origin
	serve_on origin eventually not_listening "$port"
	run -7 on client curl -sf "$url/big"
}
