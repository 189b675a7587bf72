#!/usr/bin/env bats
# Specifications and walks on local files.
# shellcheck disable=SC2154 # run leaves $stderr

load ../lib/common

# Each file holds its own name.
files() {
	local name
	for name; do
		mkdir -p "$(dirname -- "$name")"
		echo "$name" >"$name"
	done
}

@test "wildcards match what bash matches" {
	python3 "$BATS_TEST_DIRNAME/wildcards.py" 1 60
}

@test "a question mark is one character, in each tool and under the shim" {
	files é ab
	same "$(scat '?')" é
	same "$(sgrep -h . '??')" ab
	same "$(shim cat 'sets:?' 'sets:??')" $'é\nab'
	same "$(LC_ALL=C shim cat 'sets:??')" $'ab\né'
}

@test "a file named by the whole specification wins, and a backslash escapes" {
	files 'x*y' xzy 'a[1]' a1 'p{q,r}'
	same "$(scat 'x*y' 'a[1]' 'p{q,r}')" $'x*y\na[1]\np{q,r}'
	same "$(scat '*\**')" 'x*y'
	same "$(scat --ordered 'x?y')" $'x*y\nxzy'
}

@test "a wildcard that matches nothing is an error, and the rest is still delivered" {
	files a.c
	run -2 --separate-stderr sgrep -h . '*.z' '*.{c,h}' 'gone/*'
	same "$output" a.c
	same "$(sort <<<"$stderr")" $'sgrep: *.z: no match\nsgrep: gone/: No such file or directory'
}

@test "one specification has no duplicates, but two operands may name one file" {
	files a/a/b.c
	same "$(scat '{**/*.c,a/*/b*}')" a/a/b.c
	same "$(scat '**/a/**/*.c')" a/a/b.c
	same "$(sgrep -rh . '**')" a/a/b.c
	same "$(scat a/a/b.c '**/*.c')" $'a/a/b.c\na/a/b.c'
}

@test "a directory that cannot be listed is named" {
	[ "$EUID" -ne 0 ] || skip "root can list anything"
	files open/a shut/a
	chmod 0 shut
	run -2 --separate-stderr sgrep -h . '*/*'
	chmod 700 shut
	same "$output" open/a
	same "$stderr" 'sgrep: shut: Permission denied'
}

@test "specifications past the limits are refused at once" {
	run -2 sls '{1..100}{1..100}{1..100}'
	contains "$output" 'more than 100000 alternatives'
	run -2 sls "$(printf '{%.0s' {1..300})"
	contains "$output" 'more than 256 braces'
	run -2 sls "$(printf '*/%.0s' {1..9000})"
	contains "$output" 'File name too long'
}

@test "an ordered walk is grep's, with links, loops, FIFOs and a large directory" {
	files t/{b,a,c}/{z,y}/f t/.h t/top
	mkdir t/many && (cd t/many && seq 10050 | xargs touch)
	ln -s .. t/a/up && ln -s ../top t/a/link && ln -s nowhere t/a/dangling
	same "$(sgrep --ordered -Rc f t// 2>&1)" "$(grep -Rc f t// 2>&1 | sed 's/^grep/sgrep/')"
	mkfifo t/fifo
	rm -r t/many
	cd t
	same "$(sgrep --ordered -rc f)" "$(grep -rc f)"
	same "$(sgrep -rc f . | sort)" "$(grep -rc f . | sort)"
}

@test "a walk goes deeper than PATH_MAX, with few descriptors" {
	python3 - <<-'END'
		import os
		for level in range(400):
		    os.mkdir("a-directory-name")
		    os.chdir("a-directory-name")
		    open("f", "w").write("x\n")
	END
	same "$(ulimit -n 200 && sgrep -rh x | wc -l)" 400
}

@test "a wildcard enters an archive only where it spells the suffix" {
	files src/a.c 'src/[id].c'
	tar czf x.tgz src && rm -r src
	same "$(sls -d --ordered '*.tgz/**/*.c')" $'x.tgz/src/\\[id].c\nx.tgz/src/a.c'
	same "$(scat "$(sgrep -l id x.tgz)")" 'src/[id].c'
	same "$(scat 'x.tgz/*/a.c')" src/a.c
	run -2 sls '*/src/*.c'
	contains "$output" 'no match'
	run -2 sls '**/*.c'
	echo text >plain.zip
	run -2 sls '*.zip/*'
	contains "$output" 'plain.zip'
}

@test "a local search starts no daemon, loads no SQLite, and needs no thread for one file" {
	need strace
	files a b
	ASAN_OPTIONS=detect_leaks=0 strace -f -o trace sgrep -q zzz a || true
	grep -q 'openat.*"a"' trace
	run -1 grep -E 'clone|socket|sqlite' trace
	sgrep -r a
	[ ! -e "$SETS_HOME" ]
}

@test "files in the page cache come before those on the disk" {
	files f{1..6}
	sync f*
	evict() { for name; do dd if="$name" iflag=nocache count=0 status=none; done; }
	evict f1
	[ "$(fincore -no PAGES f1)" -eq 0 ] || skip "this file system has no disk"
	[ "$(stat -fc %T .)" != overlayfs ] || skip "this file system cannot tell what is cached"
	# A disk that answers before the search looks again has not been waited for.
	cached_first() { evict f1 f3 f5 && [ "$(sgrep -j1 -h f f{1..6} | xargs)" = 'f2 f4 f6 f1 f3 f5' ]; }
	eventually cached_first
}
