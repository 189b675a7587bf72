#!/usr/bin/env bats
# Sets on web servers: what is asked for, and in what order it comes.
# shellcheck disable=SC2016,SC2154 # some $ are literal, and servers leave results in variables

load ../lib/common
load ../lib/servers

files() {
	local name
	for name; do
		mkdir -p "www/$(dirname -- "$name")"
		echo "$name" >"www/$name"
	done
}

requests() { cut -d' ' -f1,2 "$server_log" | sort | xargs; }

@test "only the directories that a wildcard needs are listed, each once" {
	files a/x/1.c a/x/2.h a/x/3.o a/y/4.c b/x/5.c
	start_faulty www
	same "$(scat --ordered "$url/a/x*/*.{c,h}")" $'a/x/1.c\na/x/2.h'
	same "$(requests)" 'GET /a/ GET /a/x/ GET /a/x/1.c GET /a/x/2.h'
}

@test "a tree on a server is the same set as on the disk" {
	files {a,b,.h}/{c,d}/{e.c,f.h} top.c a/c.c
	start_python www
	for spec in '**' '**/*.c' '*/c/' '*/*/e.c' 'a/**/' '{b,a}/*/[ef].*' '.*/*'; do
		same "$(sls -dU --ordered "$url/$spec" | sed "s|^$url/||")" \
			"$(sls -dU --ordered "www/$spec" | sed 's|^www/||')"
	done
	same "$(sgrep -rh . "$url/a" | sort)" "$(grep -rh . www/a | sort)"
}

@test "printed names open again, and hold no credentials" {
	files 'x*y' xzy 'a b?#%.txt' '{p,q}' 'sql:(1)'
	start_faulty www --auth me:secret
	printf 'machine 127.0.0.1 login me password secret\n' >"$HOME/.netrc"
	for root in "${url/\/\//\/\/me:secret@}" "/sets/http/me:secret@127.0.0.1:$port"; do
		sgrep -l . "$root/*" >names
		run -1 grep secret names
		same "$(xargs -d'\n' scat <names | sort)" "$(sort www/*)"
		same "$(scat --from names | sort)" "$(sort www/*)"
		run -2 sgrep . "$root/*.none" "$root/none/*" "$root/none"
		[[ $output != *secret* ]]
	done
}

@test "members come as they arrive, unless an order is asked for" {
	files a b1 b2 c
	start_faulty www --delay '/(a|b1)$=1'
	same "$(sgrep -h . "$url/{b1,b2}" | xargs)" 'b2 b1'
	same "$(scat "$url/a" "$url/b*" "$url/c" | sed 's/b./b/' | xargs)" 'a b b c'
	same "$(scat --ordered "$url/b*" www/c "$url/a" | xargs)" 'b1 b2 c a'
}

@test "the classic order still fetches ahead" {
	files {1..9}
	start_faulty www --only /1 --silent
	start scat --ordered "$url/*" "$url/9"
	eventually grep -q 'GET /9' "$server_log"
}

@test "cached members come first" {
	files {1..6}
	start_faulty www
	scat "$url/5"
	same "$(scat -j1 "$url/*" | head -1)" 5
}

@test "fetching stays a bounded distance ahead of the reader" {
	mkdir www && (cd www && seq 1500 | split -l1 -a4 && head -c 1M /dev/zero >a)
	start_nginx www
	mkfifo pipe
	exec 5<>pipe
	start sh -c "exec scat --ordered '$url/*' >pipe"
	asked() { [ "$(wc -l <"$server_log")" -ge "$1" ]; }
	eventually asked 500
	sleep 0.5
	run ! asked 600
	exec 5>&-
}

@test "a silent host and a refusing one delay no other, and are named" {
	files f{1..20}
	start_faulty www --silent
	local silent=$url refusing
	refusing=http://127.0.0.1:$(free_port)
	start_faulty www
	start sh -c "exec sgrep -h . '$silent/g{1..600}' '$refusing/*' '$url/*' >out 2>err"
	all_there() { [ "$(wc -l <out)" -eq 20 ] && grep -q "$refusing" err; }
	eventually all_there 2>/dev/null
	run -1 grep "$silent" err
	kill "$started"

	run -2 --separate-stderr sgrep -h --max-time 2 . "$silent/*" www/f1
	same "$output" f1
	contains "$stderr" "$silent/: the time limit was reached"
}

@test "a failed listing is a member with an error, not an empty directory" {
	files a/1 b/2
	start_faulty www --only '^/b/$' --status 403
	run -2 --separate-stderr sgrep -h . "$url/*/*"
	same "$output" a/1
	contains "$stderr" "sgrep: $url/b: "
	[[ $stderr != *'no match'* ]]
}

@test "links that lead round for ever end at the depth limit" {
	files top sub/below
	ln -s . www/loop && ln -s . www/again
	# Without rewriting, the server's own limit on links would end it first.
	start_nginx www --server 'rewrite ^(/(loop|again))+(/.*)$ $3 break;'
	run -2 --separate-stderr sls -j2 -d "$url/**/below"
	grep -qx "$url/sub/below" <<<"$output"
	same "$(grep -c 'depth limit of 100' <<<"$stderr")" 1
}

@test "a link into /sets is followed" {
	files d/a d/b
	start_faulty www
	sets link "$url/d" far
	same "$(scat --ordered 'far/*' 'f*/a' far/b | xargs)" 'd/a d/b d/a d/b'
	same "$(sgrep -r . far | sort | xargs)" 'far/a:d/a far/b:d/b'
}

@test "a page is the set of its links, on any host" {
	files other/c.pdf
	start_faulty www/other
	local other=$url
	files a.pdf deep/b%.pdf deep/d.txt unlinked.pdf
	cat >www/papers.html <<-END
		<a href=a.pdf>1</a> <a href="a.pdf#page=2">1</a> <a href="deep/b%25.pdf">2</a>
		<a href="$other/c.pdf">3</a> <a href="deep/">4</a> <a href="file://$PWD/www/unlinked.pdf">5</a>
		<a href="/.Compress/unlinked.pdf">6</a>
	END
	start_python www
	same "$(sls -d "$url/papers.html/*.pdf" | sort)" \
		"$(printf '%s\n' "$url/a.pdf" "$url/deep/b%25.pdf" "$other/c.pdf" | sort)"
	same "$(scat "$url/*.html/[ac].pdf" | sort | xargs)" 'a.pdf other/c.pdf'
	same "$(scat "$url/papers.html/d*/*.txt")" deep/d.txt
	run -2 sls "$url/papers.html/**/*.txt"
	contains "$output" 'no match'
}

@test "with no more threads to be had, the reader fetches for itself" {
	files {a,b}/{1..9}
	start_faulty www
	scat "$url/a/1"
	same "$("$SETS_BUILD/tests/set/few_threads" "$url/*/*")" 18
}

@test "a stale copy is reported once by each tool, and is no trouble" {
	files a
	start_faulty www
	local root=$url/.EventualConsistency
	scat "$root/*"
	stop_server
	for tool in scat 'sgrep -h .' 'sgrep -rh .'; do
		# shellcheck disable=SC2086 # a tool and its options
		run -0 --separate-stderr $tool "$root/a"
		same "$output" a
		same "${stderr#*: }" "$root/a: the server does not answer, so this is the cached copy, which may be stale"
	done
	run -0 --separate-stderr sls "$root/"
	same "$output" a
	contains "$stderr" "$root/: the server does not answer"
}

@test "a slow reader comes to have fewer members fetched ahead of it" {
	mkdir www && truncate -s 128K www/{1000..1999}
	start_nginx www
	# Without slowing down, all of them would have been asked for by the 500th.
	{ scat "$url/*" || true; } | python3 -c 'import sys, time
for _ in range(500):
    sys.stdin.buffer.read(128 << 10)
    time.sleep(0.008)'
	[ "$(cut -d' ' -f2 "$server_log" | sort -u | wc -l)" -lt 950 ]
}
