#!/usr/bin/env bats
# --queue on several hosts, of which one fails in mid-transfer.
# shellcheck disable=SC2154 # servers leave results in variables

load ../lib/common
load ../lib/servers
load ../lib/hosts
load ../lib/redis
load split

setup_file() {
	need redis-server redis-cli nginx
	need_hosts
	add_hosts origin tracker one two
	mkdir "$BATS_FILE_TMPDIR/www"
	head -c 3600000 /dev/urandom | split -b 300000 - "$BATS_FILE_TMPDIR/www/"
}

setup() {
	common_setup
	www=$BATS_FILE_TMPDIR/www
	serve_on origin start_nginx "$www"
	serve_on tracker start_redis --appendonly yes --appendfsync no
	heal_host one
	# A file takes half a minute, so it is in mid-transfer whenever a test acts.
	cap_host origin 80kbit
}

# copier HOST [OPTION...]: a worker that is named as its host.
copier() {
	host_words "$1"
	SETS_HOME=$(host_home "$1") worker "$1" "${host_prefix[@]}" sets cp --queue q "${@:2}" "$url/*" out/
}

is_fetching() { grep -q 'GET /a' "$server_log"; }

start_slowly() {
	copier one "$@"
	eventually job_has q state expanded
	eventually is_fetching
}

workers_are() { [ "$(redis zcard 'sets:1:queue:{q}:workers')" = "$1" ]; }

copied() { same "$(cd out && md5sum -- *)" "$(cd "$www" && md5sum -- *)"; }

@test "a dead worker's members go to another" {
	start_slowly --lease 0.5
	kill_host one
	cap_host origin 1gbit
	copier two
	ends two 0
	copied
}

@test "a worker that is cut off loses its members to another" {
	start_slowly --lease 0.5
	cut_host one
	cap_host origin 1gbit
	copier two
	ends two 0
	copied
	kill_host one
}

@test "workers go on when Redis restarts from its log" {
	start_slowly
	copier two
	eventually workers_are 2
	kill_redis
	listen_port=$redis_port serve_on tracker start_redis --appendonly yes --dir "$redis_dir"
	cap_host origin 1gbit
	ends one 0
	ends two 0
	copied
}

@test "a worker fails when Redis restarts empty, and the job can be run again" {
	start_slowly
	kill_redis
	listen_port=$redis_port serve_on tracker start_redis
	cap_host origin 1gbit
	ends one 1
	contains "$(cat one.err)" 'has lost the job'
	copier two
	ends two 0
	copied
}

@test "a worker fails when Redis stays away" {
	start_slowly --lease 0.3
	kill_redis
	cap_host origin 1gbit
	ends one 1
	contains "$(cat one.err)" "queue q: $SETS_REDIS: Connection refused"
}
