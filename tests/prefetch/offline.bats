#!/usr/bin/env bats
# Time limits, stale copies and pins.
# shellcheck disable=SC2154 # servers.bash and `run` leave their results in variables

load ../lib/common
load ../lib/servers

setup() {
	common_setup
	mkdir -p www/sub
	echo one >www/a.txt
	echo two >www/sub/b.txt
	seq 200000 >www/big
	find www -exec touch -d 2020-02-03 {} +
	start_faulty www --silent --when "$PWD/silent"
	root=/sets/http/127.0.0.1:$port
}

@test ".MaxTime fails with ETIMEDOUT, in the tools and under the shim" {
	touch silent
	run -1 scat "$url/.MaxTime=200/a.txt"
	contains "$output" 'the time limit was reached'
	run -1 shim cat "$root/.MaxTime=200/a.txt"
	contains "$output" 'timed out'
}

@test ".MaxTime bounds a read in mid-file too" {
	start_faulty www --stall 100000
	run -1 bash -c "scat $url/.MaxTime=1500/big >out"
	contains "$output" 'the time limit was reached'
	[ -s out ]
}

@test ".MaxAge=0 makes the shim ask the server again" {
	same "$(shim cat "$root/a.txt")" one
	echo new >www/a.txt
	same "$(shim cat "$root/a.txt")" one
	same "$(shim cat "$root/.MaxAge=0/a.txt")" new
}

@test ".EventualConsistency serves what is cached, and says so" {
	sgrep o "$url/**/*.txt"
	sets stop
	touch silent
	cues=.MaxTime=200/.EventualConsistency
	run -0 --separate-stderr sgrep --ordered -h o "$url/$cues/**/*.txt"
	same "$output" $'one\ntwo'
	contains "$stderr" stale
	same "$(shim cat "$root/$cues/sub/b.txt")" two
	contains "$(sets status)" 'stale: '
	run -1 scat "$url/$cues/big"
	contains "$output" 'the time limit was reached'
}

@test ".EventualConsistency does not hide a change or a removal that the server reports" {
	scat "$url/**/*.txt"
	echo new >www/a.txt
	rm www/sub/b.txt
	same "$(scat "$url/.EventualConsistency/a.txt" 2>&1)" new
	run -1 scat "$url/.EventualConsistency/sub/b.txt"
}

@test "sets prefetch warms the cache, and reports what it could not fetch" {
	run -1 sets prefetch "$url/" "$url/gone"
	contains "$output" "$url/gone: No such file"
	: >"$server_log"
	scat "$url/big" | cmp - www/big
	same "$(awk '{ sum += $5 } END { print sum }' "$server_log")" 0
}

@test "a pinned set outlasts a small cache, a clearing and a power cut, until it is unpinned" {
	export SETS_CACHE_SIZE=200K
	sets prefetch --pin "$url/**"
	contains "$(sets status)" "pinned: $url/**"
	sets cache clear
	kill -9 "$(daemon_pid)"
	printf another-boot | dd of="$(echo "$SETS_HOME"/cache/files-*)/state" conv=notrunc status=none
	stop_server
	scat "$url/big" | cmp - www/big
	same "$(sgrep --ordered -h o "$url/**/*.txt" 2>/dev/null)" $'one\ntwo'
	shim diff -r "$root" www

	sets prefetch --unpin "$url/**"
	run -1 scat "$url/big"
	run -1 sets prefetch --unpin "$url/**"
	contains "$output" 'not pinned'
}

@test "pinning a member of an archive keeps the archive" {
	need zip
	head -c 2M /dev/urandom >www/noise
	(cd www && zip -q pack.zip noise a.txt big)
	sets prefetch --pin "$url/pack.zip/a.txt"
	sets stop
	stop_server
	scat "$url/pack.zip/noise" | cmp - www/noise
}
