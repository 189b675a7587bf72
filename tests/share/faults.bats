#!/usr/bin/env bats
# Peers, trackers and origins that fail, fall silent or lie.
# shellcheck disable=SC2154,SC2030,SC2031 # the rigs leave results in variables

load share

# harm cap_host|cut_host HOST...: until the test ends.
harm() {
	harmed+=("$2")
	"$@"
}

teardown() {
	for host in "${harmed[@]}"; do heal_host "$host" && uncap_host "$host"; done
	stop_hosts && common_teardown
}

# Slow a host's link, begin a read on b, and wait until that has had a block's worth.
begin_read() {
	local enough=$(($(host_received b) + opening + block))
	harm cap_host "$1" 2mbit
	reads b 3>&- &
	reader=$!
	eventually has_received "$enough"
}

has_received() { [ "$(host_received b)" -ge "$1" ]; }

@test "a peer is killed in mid-transfer" {
	seeds a
	begin_read a
	kill -KILL "$(host_daemon_pid a)"
	uncap_host a
	wait "$reader"
	shows b 'passed over'
}

@test "a peer falls silent in mid-transfer" {
	seeds a
	SETS_TIMEOUT=30 begin_read a
	cut_host a
	wait "$reader"
}

# At this rate the file would take longer than a test may.
@test "a slow peer is passed over" {
	seeds a
	harm cap_host a 100kbit
	SETS_TIMEOUT=15 reads b
}

@test "the tracker is killed in mid-transfer, and is told everything when it is back" {
	begin_read origin
	serve_on tracker kill_redis
	uncap_host origin
	wait "$reader"
	eventually says b 'share: the tracker failed: redis://'
	listen_port=$redis_port serve_on tracker start_redis
	is_listed() { reads b && ! holds b 0; }
	eventually is_listed
	run -1 says b 'tracker failed'
	reads a
	run -1 says a 'share: 0 B from peers'
}

@test "the tracker is silent" {
	harm cut_host tracker
	SETS_TIMEOUT=15 reads a
	shows a 'does not answer'
}

@test "a claim lapses when its client dies" {
	harm cap_host b 200kbit
	SETS_TIMEOUT=60 start_on b scat "$url/.Hotspot/big"
	has_claimed() { [ "$(recorded claim:)" -gt 0 ]; }
	eventually has_claimed
	kill_host b
	# With this patience, it would never take the claim over.
	SETS_TIMEOUT=1d reads a
}

@test "a peer that sends a wrong block is dropped and reported" {
	seeds a
	cached=$(find "$(host_home a)/cache" -size +4000k)
	printf 'a fault of the disk' | dd of="$cached" bs=1 seek=$((5 * block)) conv=notrunc
	reads b
	shows b 'dropped: it sent a wrong block'
	grep -r "peer $(host_address a):7400 is dropped" "$(host_home b)/state"
}

@test "clients with different secrets share nothing, even if the tracker lists one for the other" {
	seeds a
	theirs=$(redis keys '*:blocks')
	SETS_SHARE_SECRET='another secret entirely' reads b
	shows b '0 B from peers'
	on b sets cache clear
	on b sets stop
	redis hset "$(redis keys '*:blocks' | grep -vxF "$theirs")" holders:0 "1 $(host_address a):7400"
	SETS_SHARE_SECRET='another secret entirely' reads b
	shows b 'passed over: it has another share_secret'
	shows a '0 B served'
}

@test "a new version on the origin is never made of the old one's blocks" {
	seeds a
	printf 'new words' | dd of=www/big bs=1 seek=$((9 * block)) conv=notrunc
	settle www/big '10 minutes ago'
	reads b
	shows b '0 B from peers'
	reads a
	shows a '4.0 MiB from peers'
}

@test "a file that changes in mid-transfer fails its reader" {
	begin_read origin
	head -c "$size" /dev/urandom >new
	cp www/big old
	mv new www/big
	uncap_host origin
	run -0 tail -f /dev/null --pid="$reader"
	head -c "$(stat -c %s got.b)" old | cmp - got.b
	[ "$(stat -c %s got.b)" -lt "$size" ]
	reads b
}

@test "when the origin gives two contents as one version, what came from peers is thrown away" {
	seeds a
	touch -r www/big stamp
	for index in 3 9; do
		printf 'new words' | dd of=www/big bs=1 seek=$((index * block)) conv=notrunc
	done
	touch -r stamp www/big
	first=$(redis --no-raw hget "$(redis keys '*:blocks')" mac:9)
	redis hdel "$(redis keys '*:blocks')" holders:9
	on b env LD_PRELOAD="$SETS_SHIM" python3 -c '
import errno, os, sys, time
fd = os.open(sys.argv[1], os.O_RDONLY)
os.pread(fd, 1, 3 << 18)
try:
    while True:
        os.pread(fd, 1, 9 << 18)
        time.sleep(0.02)
except OSError as error:
    sys.exit(error.errno != errno.ESTALE)' "/sets/http/${url#*//}/.Hotspot/big"
	shows b 'two clients different bytes'
	same "$(redis --no-raw hget "$(redis keys '*:blocks')" mac:9)" "$first"
	reads b
	reads c
	shows c '0 B from peers'
}

@test "a damaged record on the tracker costs only the sharing" {
	seeds a
	redis hset "$(redis keys '*:blocks')" holders:1 '1 [ x.y 1.2:3:4'
	reads b
	shows b '256.0 KiB from origins'
	redis hset "$(redis keys '*:blocks')" mac:0 short
	reads c
	shows c 'its record of a file is damaged'
}
