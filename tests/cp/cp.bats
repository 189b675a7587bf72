#!/usr/bin/env bats
# shellcheck disable=SC2154

load ../lib/common
load ../lib/servers

setup() {
	common_setup
	umask 022
	mkdir -p src/{a/deep,b,empty} out
	echo one >src/a/x.c
	echo two >src/b/x.c
	echo three >'src/a/deep/5% off.txt'
	: >src/nothing
	head -c 3000000 /dev/urandom >src/b/big
}

files() { find "$1" -type f -printf '%P\n' | sort | paste -sd,; }
described() { find "$1" ! -type l -printf '%P %m %T@\n' | sort; }

@test "one file may go to a file, and several need a directory" {
	sets cp src/b/big copy
	cmp copy src/b/big
	sets cp src/a/x.c src/nothing out
	same "$(files out)" nothing,x.c
	run -1 sets cp 'src/*/x.c' new
	contains "$output" 'new: not a directory'
	[ ! -e new ]
	sets cp 'src/*/x.c' new/
	same "$(files new)" a/x.c,b/x.c
}

@test "members keep their path below the first wildcard" {
	sets cp 'src/a/**/*.txt' 'src/{a,b}/x.c' 'src/b/b*' out
	same "$(files out)" 'a/x.c,b/x.c,big,deep/5% off.txt'
	for options in -v -r; do
		sets cp "$options" 'src/**' "all$options/"
		diff -r src "all$options"
	done
}

@test "two members with one destination are an error, and neither is mixed with the other" {
	run -1 sets cp src/a/x.c src/b/x.c out
	contains "$output" 'out/x.c is also the destination of another member'
	[[ $(cat out/x.c) =~ ^(one|two)$ ]]
}

@test "-a copies a tree with its links, empty directories, permissions and times" {
	ln -s a/x.c src/link && ln -s nowhere src/dangling
	chmod 700 src/a/x.c && chmod 750 src/b
	touch -d 2020-01-01 src/a src/b/x.c
	run -1 sets cp src copy
	contains "$output" 'needs -r'
	sets cp -a src copy
	sets cp -a src/. copy
	diff -r --no-dereference src copy
	same "$(described copy)" "$(described src)"
}

@test "a new file takes its source's permissions, an old one keeps its own, and -n keeps it all" {
	chmod 777 src/a/x.c
	sets cp src/a/x.c new
	install -m 600 src/b/x.c old
	sets cp -n src/a/x.c old
	same "$(cat old)" two
	sets cp src/a/x.c old
	same "$(stat -c %a new old | xargs) $(cat old)" '755 600 one'
}

@test "what would never end or would destroy its source is refused" {
	run -1 sets cp -r src src/a
	contains "$output" 'into itself'
	run -1 sets cp src/a/x.c src/a
	contains "$output" 'its own destination'
	ln -s src/a/x.c link
	run -1 sets cp -r link src/a/x.c
	same "$(cat src/a/x.c)" one
	ln -s .. src/b/up
	run -1 sets cp -rL src out
	contains "$output" 'src/b/up: a link leads back'
}

@test "a failure is named and the rest is copied" {
	mkfifo src/a/pipe
	touch src/a/.Compress
	run -1 sets cp -r missing src/a out
	contains "$output" 'missing: No such file'
	contains "$output" 'pipe: not a regular file'
	contains "$output" '.Compress: not copied'
	same "$(files out)" 'a/deep/5% off.txt,a/x.c'
}

@test "a remote tree arrives whole, under its decoded names" {
	need nginx
	start_nginx src
	sets cp -r "$url/" copy
	diff -r src copy
	sets cp "$url/**/*.txt" out
	same "$(files out)" 'a/deep/5% off.txt'
}

@test "a download that breaks leaves the old file, and one of unknown length is whole" {
	echo old >out/big
	start_faulty src --cut 100000 --ignore-range
	run -1 sets cp "$url/b/big" out
	contains "$output" "$url/b/big: "
	same "$(files out) $(cat out/big)" 'big old'
	start_faulty src --no-length --ignore-range
	sets cp "$url/b/big" out
	cmp out/big src/b/big
}

# 70 MB, in which no two blocks are alike.
make_huge() {
	head -c 70000000 /dev/urandom >src/huge
	touch -d 2020-01-01 src/huge
}

@test "a huge download passes the cache by, and is resumed where it breaks" {
	make_huge
	start_faulty src --cut-once 200000
	sets cp "$url/huge" out
	cmp out/huge src/huge
	[ "$(du -sk "$SETS_HOME/cache" | cut -f1)" -lt 1000 ]

	start_faulty src --ignore-range
	sets cp "$url/huge" again
	cmp again src/huge
}

@test "a huge download that changes midway leaves the old file" {
	need nginx
	make_huge
	echo old >out/huge
	start_nginx src
	SETS_BWLIMIT=2M sets cp "$url/huge" out 2>said &
	under_way() { [ "$(wc -l <"$server_log")" -ge 3 ]; }
	eventually under_way
	touch -d 2021-01-01 src/huge
	status=0
	wait $! || status=$?
	same $status 1
	contains "$(cat said)" "$url/huge: the file changed on the server"
	same "$(files out) $(cat out/huge)" 'huge old'
}

@test "it copies out of an archive and into a layer" {
	need zstd
	tar czf src.tgz src
	sets cp 'src.tgz/src/b/*' out/.Compress
	zstd -dc out/big.zst | cmp - src/b/big
	sets cp 'out/.Compress/*' back/
	diff -r back src/b
}
