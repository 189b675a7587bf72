#!/usr/bin/env bats
# Servers that misbehave: the right bytes, or an error that says why.
# shellcheck disable=SC2154 # servers.bash and `run` leave their results in variables

load ../lib/common
load ../lib/servers

setup() {
	common_setup
	mkdir www
	echo needle >www/a.txt
	seq 500000 >www/big
	touch -d 2020-02-03 www/*
}

@test "a big file comes whole, whatever the server makes of ranges, lengths and validators" {
	for fault in --ignore-range --wrong-range --no-length --until-close --no-validators --no-etag \
		--weak-etag --no-head --ignore-conditions --gzip; do
		echo "with $fault"
		start_faulty www "$fault"
		scat "$url/big" | cmp - www/big
		scat "$url/big" | cmp - www/big
		stop_server
	done
}

@test "Content-Encoding is undone, except on a .gz, and no wrong size is given" {
	gzip -k www/a.txt
	start_faulty www --gzip
	scat "$url/a.txt" | cmp - www/a.txt
	scat "$url/a.txt.gz" | cmp - www/a.txt.gz
	sets cache clear
	[[ $(sls -l "$url/a.txt" | awk '{ print $5 }') == [7?] ]]
}

@test "an encoded body that is cut short is an error" {
	start_faulty www --gzip --until-close --cut 5000
	run -1 --separate-stderr scat "$url/big"
	contains "$stderr" "$url/big: the server's gzip stream is cut short"
}

@test "a connection that is cut is resumed" {
	for faults in '--cut 200000' '--cut-once 70000 --ignore-range' '--cut-once 70000 --no-length'; do
		# shellcheck disable=SC2086
		start_faulty www $faults
		scat "$url/big" | cmp - www/big
	done
}

@test "one that cannot be resumed gives what was good, and an error" {
	for faults in '--cut 70000 --ignore-range' '--cut-once 70000 --ignore-range --no-validators'; do
		# shellcheck disable=SC2086
		start_faulty www $faults
		run -1 bash -c "scat $url/big >out"
		contains "$output" "scat: $url/big: "
		head -c 70000 www/big | cmp - out
	done
}

@test "of three hosts, the good one is not held up, and the other two are named" {
	start_faulty www --silent
	silent=$port refusing=$(free_port)
	start_faulty www
	start bash -c "SETS_TIMEOUT=4 sgrep needle 'http://127.0.0.1:{$silent,$refusing,$port}/*.txt' \
		>out 2>err; echo \$? >status"
	eventually test -s out
	[ ! -e status ]
	eventually test -s status
	same "$(cat out status)" "$url/a.txt:needle"$'\n2'
	grep ":$silent.*sent nothing for 4 s" err
	grep ":$refusing.*Connection refused" err
}

@test "a host that falls silent fails all its members in one wait, not one a window" {
	for i in $(seq 200); do : >"www/$i.n"; done
	start_faulty www --silent --only '\.n$'
	SETS_TIMEOUT=1 run -2 sgrep x "$url/*.n"
	same "$(grep -c 'sent nothing' <<<"$output")" 200
	[ "$(sets status | sed -n 's/^http:.*: \([0-9]*\) requests.*/\1/p')" -lt 100 ]
}

@test "a connection that starves while another is served is replaced" {
	seq 20000 >www/b.txt
	touch -d 2020-02-03 www/b.txt
	touch starving
	start_faulty www --stall 1000 --when starving --delay a.txt=3
	SETS_TIMEOUT=600 scat --max-time 60 --ordered "$url/b.txt" "$url/a.txt" >got &
	eventually grep -q b.txt "$server_log"
	rm starving
	wait $!
	cat www/b.txt www/a.txt | cmp - got
	grep -q '^GET /b.txt 206 bytes=1000-' "$server_log"
}

@test "a listing that starves is asked for again after the timeout" {
	mkdir www/dir
	echo needle >www/dir/f
	touch starving
	start_faulty www --silent --only '^/dir/$' --when starving --header-log asked
	SETS_TIMEOUT=5 sgrep -h needle "$url/dir/*" >got &
	eventually test -s asked
	rm starving
	served_again() { scat "$url/a.txt" && sleep 0.2 && [ -s got ]; }
	eventually served_again
	wait $!
	same "$(cat got)" needle
	same "$(grep -c '^GET /dir/ ' asked)" 2
}

@test "a body that stalls is an error" {
	start_faulty www --stall 1000
	SETS_TIMEOUT=1 run -1 --separate-stderr scat "$url/big"
	contains "$stderr" "$url/big: the server sent nothing for 1 s"
}

@test "--max-time bounds the run" {
	start_faulty www --delay big=60
	run -2 --separate-stderr sgrep --max-time 2 needle "$url/*"
	same "$output" "$url/a.txt:needle"
	contains "$stderr" "$url/big: the time limit was reached"
}

@test "every member arrives from a server that takes 8 connections" {
	for i in $(seq 200); do echo "$i" >"www/$i.n"; done
	start_faulty www --max-connections 8 --delay '\.n$=0.02'
	same "$(scat "$url/*.n" | sort -n)" "$(seq 200)"
	grep -q ' 429 ' "$server_log"
}

@test "a 503 is waited out, for as long as the server asks" {
	start_faulty www --unavailable 1 --retry-after 2
	before=$SECONDS
	same "$(scat "$url/a.txt")" needle
	[ $((SECONDS - before)) -ge 2 ]
}

@test "a server that keeps failing is reported with its status" {
	for code in 500 503; do
		start_faulty www --status $code
		SETS_TIMEOUT=0.5 run -1 scat "$url/a.txt"
		contains "$output" "$url/a.txt: the server answered $code"
	done
}

@test "a forbidden directory cannot be listed, and its files can still be read" {
	start_faulty www --forbid-dirs
	run -2 sgrep needle "$url/*"
	contains "$output" 'cannot be listed: the server answered 403'
	same "$(scat "$url/a.txt")" needle
}

@test "a missing file, and a wildcard that matches nothing, are errors" {
	start_faulty www
	run -2 --separate-stderr sgrep -h needle "$url/gone.txt" "$url/a.txt" "$url/*.none"
	same "$output" needle
	contains "$stderr" "$url/gone.txt: No such file or directory"
	contains "$stderr" "$url/*.none: "
}

@test "an index that never ends stops at the depth limit" {
	start_faulty www --loop
	run -2 --separate-stderr sgrep -c needle "$url/**/*.txt"
	contains "$output" "$url/loop/loop/a.txt:1"
	contains "$stderr" 'depth limit'
}

@test "a page that is made to be slow to parse is refused" {
	python3 -c 'print("<b>" * 400000 + "</i>" * 400000)' >page.html
	start_faulty www --index page.html
	run -2 sls "$url/"
	contains "$output" 'the page '
}

@test "a file that changes while it is read is an error, not a mixture" {
	head -c 20M /dev/zero >www/big
	start_faulty www
	change() { head -c 1 && tr '\0' x <www/big >new && mv new www/big && cat; }
	SETS_CACHE_SIZE=1M run -1 bash -c "$(declare -f change); set -o pipefail; scat $url/big | change >out"
	contains "$output" 'changed on the server'
	same "$(tr -d '\0' <out)" ''
}
