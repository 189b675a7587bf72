#!/usr/bin/env bats
# Compressed files, through the tools and the shim.
# shellcheck disable=SC2154 # run sets $stderr

load ../lib/common

flip() { # FILE OFFSET
	python3 -c 'import sys
with open(sys.argv[1], "r+b") as f:
    at = int(sys.argv[2]); f.seek(at); byte = f.read(1)[0]; f.seek(at); f.write(bytes([byte ^ 16]))' "$@"
}

@test "every codec is searched, printed and entered" {
	need xz bzip2 zstd lz4 compress
	seq 50000 >plain
	for pair in gzip:gz zstd:zst xz:xz bzip2:bz2 lz4:lz4 compress:Z; do
		file=n.${pair#*:}
		"${pair%:*}" -c <plain >"$file"
		same "$(sgrep -Hn '^49999$' "$file")" "$file:49999:49999"
		scat "$file" | cmp - "$file"
		scat --decompress "$file" | cmp - plain
		scat --decompress <"$file" | cmp - plain
		scat "$file/n" | cmp - plain
		same "$(sls "$file/")" n
	done
}

@test "two gzip members are one file, of their joint size" {
	{ echo ash | gzip && echo elm | gzip; } >two.gz
	same "$(sgrep -n elm two.gz)" 2:elm
	same "$(shim stat -c %s two.gz/two)" 8
	same "$(shim stat -c %s .Compress/two)" 8
}

@test "a gzip file with no suffix is searched, and holds a file of its own name" {
	echo elm | gzip >rot-007
	same "$(sgrep elm rot-007)" elm
	same "$(scat rot-007/rot-007)" elm
}

@test "text is searched as it is, whatever its name or its first letters" {
	echo elm >x.gz
	echo 'BZh91AY&SY elm' >bz
	printf '!<arch>\nelm\n' >./ar
	printf '070707%080d elm\n' 0 >./cpio
	same "$(sgrep -c elm x.gz bz ar cpio | sort)" "$(grep -c elm x.gz bz ar cpio | sort)"
}

@test "--no-decompress searches the raw bytes" {
	seq 1000 | gzip >n.gz
	run -1 sgrep --no-decompress '^999$' n.gz
}

@test "binary content is treated as grep treats it" {
	printf 'a\n\0\nelm\n' | xz >b.xz
	run -0 sgrep elm b.xz
	contains "$output" 'b.xz: binary file matches'
}

@test "a flipped byte and a cut are errors that name the file, after the good lines" {
	seq 200000 | gzip >flipped.gz
	head -c 200000 flipped.gz >cut.gz
	flip flipped.gz 200000
	for file in flipped.gz cut.gz; do
		run -2 --separate-stderr sgrep '^5000$' "$file"
		same "${lines[0]}" 5000
		contains "$stderr" "$file"
		run -1 --separate-stderr scat "$file/${file%.gz}"
		same "${lines[4999]}" 5000
		run ! shim cat "$file/${file%.gz}"
	done
	run -2 sgrep absent cut.gz
	contains "$output" truncated
}

@test "under the shim a cut file gives its good bytes, and is never taken for a whole one" {
	need xz zstd
	seq 1000000 >whole
	for pair in gzip:gz xz:xz zstd:zst; do
		stored=cut-${pair%:*}.${pair#*:}
		"${pair%:*}" -1 <whole | head -c -5000 >"$stored"
		run -1 bash -c "scat --decompress $stored >good"
		[ -s good ]
		for name in ".Compress/${stored%.*}" "$stored/${stored%.*}"; do
			run -1 shim bash -c "cat $name >got"
			cmp good got
			same "$(shim stat -c %s "$name")" $(($(wc -c <good) + 1))
			run ! shim tar cf out.tar "$name"
		done
		run -1 shim bash -c "echo more >>.Compress/${stored%.*}"
		contains "$output" 'Input/output error'
	done
	echo plain >fake.gz
	run ! shim tar cf out.tar .Compress/fake
}

@test "one of our own zstd files, cut between frames, is an error" {
	seq 300000 >n
	sets compress --layout blocks n
	at=$(LC_ALL=C grep -obUaP '\x28\xb5\x2f\xfd' n.zst | tail -n1 | cut -d: -f1)
	head -c "$at" n.zst >cut.zst
	zstd -qt cut.zst
	run -2 sgrep -c 1 cut.zst
	contains "$output" truncated
	run -1 --separate-stderr scat cut.zst/cut
	run -1 --separate-stderr bash -c 'cat cut.zst | scat --decompress'
	contains "$stderr" truncated
}

@test "a gzip file of more than 4 GiB has its true size, and is read in bounded memory" {
	need /usr/bin/time
	head -c 16M /dev/zero | gzip >part
	{ for _ in {1..256}; do cat part; done && head -c 3 /dev/zero | gzip; } >big.gz
	same "$(shim stat -c %s big.gz/big)" 4294967299
	same "$(shim wc -c big.gz/big)" '4294967299 big.gz/big'
	same "$(shim tail -c 5 big.gz/big | od -An -tx1)" ' 00 00 00 00 00'
	head -c $(($(wc -c <part) * 32)) big.gz >some.gz
	same "$(/usr/bin/time -f %M -o peak scat some.gz/some | wc -c)" $((512 << 20))
	[ "$(cat peak)" -lt 100000 ]
}

@test "the index outlives its process, and neither a stale nor a damaged one is believed" {
	need strace
	seq 2000000 | tee plain | gzip -1 >n.gz
	size_by_stat() { sls -l n.gz/n | awk '{ print $5 }'; }
	same "$(size_by_stat)" "$(wc -c <plain)"
	ASAN_OPTIONS=detect_leaks=0 strace -f -e trace=pread64 -o trace sls -l n.gz/n
	[ "$(awk '{ sum += $NF } END { print sum }' trace)" -lt 500000 ]
	shim tail -c 100000 n.gz/n | cmp - <(tail -c 100000 plain)

	sets stop
	for record in "$SETS_HOME"/cache/index/*; do flip "$record" $(($(wc -c <"$record") - 6)); done
	same "$(size_by_stat)" "$(wc -c <plain)"
	shim tail -c 100000 n.gz/n | cmp - <(tail -c 100000 plain)

	seq 7 1000000 | tee plain | gzip -1 >n.gz
	same "$(size_by_stat)" "$(wc -c <plain)"
}

@test "a search of plain or gzip files loads no other codec" {
	echo elm | tee plain | gzip >g.gz
	tar cf t.tar plain
	run -0 env LD_DEBUG=files sgrep elm plain g.gz
	[[ $output != *libarchive* && $output != *liblzma* ]]
	run -0 env LD_DEBUG=files sgrep elm t.tar
	contains "$output" libarchive
}
