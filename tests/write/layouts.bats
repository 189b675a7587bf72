#!/usr/bin/env bats
# What is particular to writing in a compressed view: its layouts, and other programs' formats.
# shellcheck disable=SC2016,SC2154 # the code is expanded where it runs; suite.bash sets the names

load place

check_layout() {
	view+="=$1"
	random_calls "$2" 300 200000
	inside 'rm -rf ./*; seq 20000 >f'
	contains "$(sets info "$store/f.zst")" "${1%,*}"
	kill_at_each_step '{ echo X; seq 30000 | tail -c +3 | tr 7 8; } 1<>f'
}

@test "stream: random calls, and a daemon killed at each step" { check_layout stream 3; }
@test "blocks: random calls, and a daemon killed at each step" { check_layout blocks,64K 4; }
@test "chained: random calls, and a daemon killed at each step" { check_layout chained,64K 5; }
@test "padded: random calls, and a daemon killed at each step" { check_layout padded,64K 6; }

@test "the next command sees a write, even one without the shim" {
	need zstd
	for n in 1 2 3 4 5; do
		inside "seq $n >>f"
		same "$(zstd -dc "$store/f.zst" | wc -l)" $((n * (n + 1) / 2))
	done
	cd "$store"
	shim sh -c 'echo relative >.Compress/g'
	same "$(zstd -dc g.zst)" relative
}

@test "an append to a big file leaves its frames alone" {
	seq 2000000 | inside 'cat >f'
	cp "$store/f.zst" before
	inside 'echo end >>f'
	cmp -n $(($(stat -c %s before) * 9 / 10)) before "$store/f.zst"
	same "$(inside 'tail -n2 f')" $'2000000\nend'
}

@test "a file keeps its format when it is appended to or edited" {
	need xz bzip2 lz4
	for tool in gzip:gz xz:xz bzip2:bz2 lz4:lz4; do
		file=$store/f.${tool#*:}
		seq 3 | "${tool%:*}" >"$file"
		inside 'echo 4 >>f; sed -i 1d f; echo 5 >>f'
		same "$("${tool%:*}" -dc "$file" | xargs) $(ls -A "$store")" "2 3 4 5 ${file##*/}"
		rm "$file"
	done
}

@test "what cannot be written is refused at open" {
	printf '\x1f\x9d\x90\x61\x14\x00' >"$store/old.Z"
	tar cf "$store/../a.tar" -C "$store" old.Z
	for name in old "$outside/a.tar/old.Z" "$outside/a.tar/new"; do
		run -1 inside "echo x >>'$name'"
		contains "$output" 'Read-only file system'
	done
	same "$(inside 'cat old')" a
}

@test "tail -f follows a log, small or big" {
	inside 'seq 3 >small; seq 900000 >big'
	start_inside 'exec tail -qf -n1 -s0.05 small big >"$outside/followed"'
	eventually grep -qs 900000 followed
	inside 'echo more >>small; echo later >>big'
	eventually grep -q later followed
	eventually grep -q more followed
}
