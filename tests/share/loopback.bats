#!/usr/bin/env bats
# Settings, origins that cannot be shared, distance, and the protocol: all on one host.
# shellcheck disable=SC2154,SC2030,SC2031 # the rigs leave results in variables

load ../lib/common
load ../lib/servers
load ../lib/redis

setup() {
	common_setup
	need redis-server nginx
	export SETS_SHARE_SECRET='the secret of the tests' SETS_SHARE_ADDRESS=127.0.0.1 SETS_TIMEOUT=480
	mkdir www
	head -c 4M /dev/urandom >www/big
	touch -d '1 hour ago' www/big
	start_redis
	start_faulty www
}

teardown() {
	for home in "$BATS_TEST_TMPDIR"/work/home.*; do
		[ ! -d "$home" ] || SETS_HOME=$home sets stop
	done
	common_teardown
}

reads() { scat "$url/.Hotspot/big" >got && cmp got www/big; }
address() { sets status | sed -n 's/^share: serving at //p'; }
record() { redis keys '*:blocks'; }
is_listed() { [ "$(redis hvals "$(record)" | grep -acE "^[0-9]+ $(address)( |\$)")" = 16 ]; }
seeds() { reads && eventually is_listed; }

@test "with no tracker or no secret, the origin is read and the status says why" {
	SETS_REDIS='' reads
	contains "$(sets status)" 'share: 1 not shared, the last because SETS_REDIS is not set'
	SETS_SHARE_SECRET='' SETS_SHARE_ADDRESS='' reads
	contains "$(sets status)" 'share_secret is not set'
}

@test "a tracker that wants a password is said to" {
	redis config set requirepass hush
	reads
	contains "$(sets status)" 'it needs a password'
}

@test "wrong settings are refused, and the secret is not shown" {
	refused() {
		run -1 env "$1" scat "$url/.Hotspot/big"
		contains "$output" "$2"
		[[ $output != *hush* && $output != *"$SETS_SHARE_SECRET"* ]]
	}
	refused SETS_SHARE_SECRET= 'share_address needs a share_secret'
	refused SETS_SHARE_SECRET=hush '16 characters or more'
	refused SETS_SHARE_ADDRESS=127.0.0.1:70000 'expected HOST, HOST:PORT'
	refused SETS_SHARE_ADDRESS=7400 'expected HOST, HOST:PORT'
	refused SETS_SHARE_ADDRESS="127.0.0.1:$port" 'Address already in use'
	refused SETS_REDIS=http://:hush@127.0.0.1 SETS_REDIS
	SETS_SHARE_SECRET=hush scat "$url/big" | cmp - www/big
}

@test "the address and the secret may be in the config file" {
	mkdir -p "$SETS_HOME"
	printf 'share_address = 127.0.0.1\nshare_secret = %s\n' "$SETS_SHARE_SECRET" >"$SETS_HOME/config"
	SETS_SHARE_SECRET='' SETS_SHARE_ADDRESS='' seeds
	SETS_HOME=$PWD/home.b reads
	contains "$(SETS_HOME=$PWD/home.b sets status)" '4.0 MiB from peers'
}

@test "a line end or quotes around a setting do not part its clients" {
	SETS_REDIS=$SETS_REDIS$'\r' SETS_SHARE_SECRET=$SETS_SHARE_SECRET$'\n' SETS_SHARE_ADDRESS=$'127.0.0.1\r' seeds
	SETS_HOME=$PWD/home.b SETS_SHARE_SECRET="\"$SETS_SHARE_SECRET\"" reads
	contains "$(SETS_HOME=$PWD/home.b sets status)" '4.0 MiB from peers'
}

@test "a file that was written this very second is waited for, and shared" {
	start_nginx www
	run -1 scat "$url/.Hotspot/missing" # starts the daemon
	touch www/big
	seeds
	SETS_HOME=$PWD/home.b reads
	contains "$(SETS_HOME=$PWD/home.b sets status)" '4.0 MiB from peers'
}

@test "a file with no version, or no ranges, is read from its origin" {
	start_faulty www --no-validators
	reads
	contains "$(sets status)" 'no way to tell one version from another'
	start_faulty www --ignore-range
	reads
	contains "$(sets status)" 'does not send parts'
	same "$(redis keys '*')" ''
}

@test "the near peer is preferred" {
	SETS_HOME=$PWD/home.near seeds
	SETS_HOME=$PWD/home.far seeds
	near=$(SETS_HOME=$PWD/home.near address) far=$(SETS_HOME=$PWD/home.far address) origin=$url
	start_relay "${far#*:}" 3000
	for index in {0..15}; do echo "hset $(record) holders:$index '2 127.0.0.1:$port $near'"; done | redis
	url=$origin reads
	contains "$(sets status)" "peer $near: 4.0 MiB fetched"
}

@test "a client written from the documents gets a block, but only with the file's key" {
	need openssl
	seeds
	python3 "$BATS_TEST_DIRNAME/peer.py" "$(address)" "$url" www/big "$redis_dir/socket"
	# What is not TLS at all is hung up on.
	head -c 100 /dev/zero >"/dev/tcp/127.0.0.1/$(address | cut -d: -f2)"
	SETS_HOME=$PWD/home.b reads
	contains "$(SETS_HOME=$PWD/home.b sets status)" '4.0 MiB from peers'
}

@test "a daemon that nobody asks for blocks leaves when it is idle" {
	SETS_IDLE_TIMEOUT=1 reads
	eventually test ! -e "$SETS_HOME/run/socket"
}
