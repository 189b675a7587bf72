#!/usr/bin/env bats
# shellcheck disable=SC2154

load ../lib/common
load ../lib/servers

@test "scat agrees with GNU cat on random inputs and options" {
	python3 "$BATS_TEST_DIRNAME/differ.py" cat "${SEED:-1}" "${ROUNDS:-80}"
}

@test "operands keep their order, and --ordered sorts a wildcard" {
	for name in z b1 b2 b3 a; do echo "$name" >"$name"; done
	same "$(scat --ordered z 'b*' a | xargs)" 'z b1 b2 b3 a'
	same "$(scat z 'b*' a | cut -c1 | xargs)" 'z b b b a'
}

@test "a failure is named, the rest is printed, and the status is 1" {
	echo one >a
	run -1 --separate-stderr scat missing '*.none' a
	same "$output" one
	contains "$stderr" 'scat: missing: No such file'
	contains "$stderr" 'scat: *.none: '
	run -1 sh -c 'scat a >/dev/full'
	same "$output" 'scat: write error: No space left on device'
}

@test "--stats counts what goes to a file too" {
	echo one >a
	contains "$(scat --stats a a 2>&1 >out)" '2 members, 8 bytes'
}

@test "a file is not appended to itself" {
	echo one >a
	run -1 sh -c 'scat a >>a'
	same "$output" 'scat: a: input file is output file'
	same "$(cat a)" one
}

@test "standard input is left where it was read to, and files in /proc are whole" {
	printf 'one\ntwo\n' >a
	{ read -r _ && scat && scat; } <a >out
	same "$(cat out)" two
	scat /proc/version >out
	cmp out /proc/version
}

@test "a line is printed before the next one is written" {
	mkfifo pipe
	scat -n pipe >out 3>&- &
	{ echo one && eventually grep -q one out; } >pipe
	wait $!
}

@test "bytes are raw unless --decompress, which gives what is good before an error" {
	seq 50000 >plain
	gzip -k plain
	tar cJf both.tar.xz plain plain.gz
	scat plain.gz | cmp - plain.gz
	scat --decompress plain.gz plain both.tar.xz - < <(gzip <plain) | cmp - <(cat plain{,,,,})
	head -c 50000 plain.gz >cut.gz
	run -1 --separate-stderr scat --decompress cut.gz
	same "${lines[999]}" 1000
	same "${#stderr_lines[@]}" 1
	contains "$stderr" 'scat: cut.gz: '
}

@test "under the name cat, operands are plain paths and our options are errors" {
	ln -s "$(command -v scat)" cat
	echo one >a
	run -1 ./cat 'a*'
	same "$output" "cat: 'a*': No such file or directory"
	run -1 ./cat --decompress a
	same "$(sets cat 'a*')" one
}

@test "remote members are whole, though they arrive together" {
	mkdir www
	for name in a b c d; do yes "$name" | head -c 400000 >"www/$name"; done
	start_faulty www --delay '/a$=0.3'
	same "$(scat "$url/*" | uniq -c | sort -k2 | xargs)" '200000 a 200000 b 200000 c 200000 d'
	scat -n "$url/a" "$url/b" | cmp - <(cat -n www/a www/b)
}
