#!/usr/bin/env bats
# The files of kept writes, and the mistakes that can be made with sets sync.

load ../lib/common

samples=$BATS_TEST_DIRNAME/../samples/kept

# Keep standard input as the write with this id.
keep() { mkdir -p "$SETS_HOME/state/kept" && cat >"$SETS_HOME/state/kept/$1"; }

@test "a write kept in format 1 is still delivered" {
	keep 1 <"$samples/1-plain"
	sets sync --to plain 1
	seq 15000 | cmp - plain
	same "$(stat -c '%a %Y' plain)" '640 1000000000'
}

@test "a sealed one is delivered once its key is unlocked, and not if it was altered" {
	mkdir -p "$SETS_HOME/data/keys"
	cp "$samples/../vault/alice.key" "$SETS_HOME/data/keys"
	keep 1 <"$samples/1-sealed"
	{ head -c 5000 "$samples/1-sealed" && printf altered && tail -c +5008 "$samples/1-sealed"; } | keep 2
	run -1 sets sync --to plain 1
	contains "$output" unlock
	sets key unlock --passphrase-file <(echo sample)
	run -1 sets sync --to plain 2
	same "$output" 'sets: 2: the kept write is damaged'
	sets sync --to plain 1
	seq 15000 | cmp - plain
}

@test "a damaged kept write is reported, and stays" {
	for length in 0 20 40 100 70000; do
		head -c "$length" "$samples/1-plain" | keep 1
		run -1 sets sync --to out 1
		same "$output" 'sets: 1: the kept write is damaged'
		[ ! -e out ]
	done
	{ printf 'setskept\2' && tail -c +10 "$samples/1-plain"; } | keep 1
	run -1 sets sync
	contains "$output" 'kept by a later release, in format 2; kept as 1'
	sets sync --discard 1
	sets sync
}

@test "sets sync refuses what it cannot do" {
	keep 1 <"$samples/1-plain"
	for id in 2 ../kept/1 ''; do
		run -1 sets sync --discard "$id"
		contains "$output" 'no such write is kept'
	done
	for arguments in --force '--to x' '--to x 1 1' '--force --discard 1' --to --other; do
		# shellcheck disable=SC2086 # several words
		run -1 sets sync $arguments
		contains "$output" "Try 'sets sync --help'"
	done
	[ -f "$SETS_HOME/state/kept/1" ]
}
