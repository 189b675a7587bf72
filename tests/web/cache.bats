#!/usr/bin/env bats
# What is fetched, when, and what is kept.
# shellcheck disable=SC2154 # servers.bash and `run` leave their results in variables

load ../lib/common
load ../lib/servers

setup() {
	common_setup
	mkdir www
	echo first >www/a.txt
	seq 300000 >www/big
	touch -d 2020-02-03 www/*
}

sent() { awk '$1 == "GET" && $2 !~ /\/$/ { sum += $5 } END { print sum + 0 }' "$server_log"; }
cache_kb() { du -sk "$SETS_HOME/cache" | cut -f1; }
cache_is_within() { [ "$(cache_kb)" -le "$1" ]; }
idle() { sets status | grep -q ', 0 in flight'; }

@test "no body is sent twice, even to a new daemon, with a tag or only a date" {
	for flags in '' --no-etag; do
		start_faulty www $flags
		scat "$url/*" >/dev/null
		same "$(sent)" "$(cat www/* | wc -c)"
		scat --ordered "$url/*" | cmp - <(cat www/*)
		sets stop
		scat --ordered "$url/*" | cmp - <(cat www/*)
		same "$(sent)" "$(cat www/* | wc -c)"
	done
}

@test "a change of the same length, within the same second, is seen" {
	need nginx
	for server in start_nginx start_python; do
		$server www
		for text in aaa bbb ccc ddd; do
			echo $text >www/a.txt
			same "$(scat "$url/a.txt")" $text
		done
	done
}

@test "a file that an older one has replaced is seen" {
	start_python www
	scat "$url/a.txt"
	echo older >www/a.txt
	touch -d 2019-01-01 www/a.txt
	same "$(scat "$url/a.txt")" older
}

@test "a cached file is not served when its server is gone, unless .MaxAge allows it" {
	start_faulty www
	scat "$url/a.txt"
	stop_server
	run -1 scat "$url/a.txt"
	contains "$output" 'Connection refused'
	sets stop
	same "$(scat "$url/.MaxAge=1000/a.txt")" first
}

@test "cached members come first" {
	for i in $(seq 10 40); do echo "$i" >"www/$i.n"; done
	touch -d 2020-02-03 www/*
	start_faulty www --delay '\.n$=0.01'
	scat "$url/37.n"
	same "$(scat -j1 "$url/*.n" | head -n3 | grep 37)" 37
}

@test "the cache keeps to its size, with many files or one huge one" {
	for i in $(seq 40); do head -c 300K /dev/urandom >"www/$i.n"; done
	head -c 40M /dev/urandom >www/big
	mkdir "$SETS_HOME"
	echo 'cache_size = 4M' >"$SETS_HOME/config"
	for flags in '' --ignore-range; do
		start_faulty www $flags
		scat --ordered "$url/*.n" | cmp - <(cat www/*.n)
		eventually cache_is_within 4200
		scat "$url/big" | { head -c 30M && cache_kb >during && cat; } | cmp - www/big
		[ "$(cat during)" -le 12000 ]
		eventually idle
		sets stop
		[ "$(cache_kb)" -le 4200 ]
	done
}

@test "the cache survives kill -9 in mid-transfer" {
	start_faulty www --rate 300000 --when "$PWD/slow"
	scat "$url/a.txt"
	touch slow
	start bash -c "scat $url/big >out; echo \$? >status"
	eventually test -s out
	kill -9 "$(daemon_pid)"
	eventually test -s status
	same "$(cat status)" 1
	rm slow
	scat "$url/big" | cmp - www/big
	same "$(scat "$url/a.txt")" first
	same "$(grep -c '^GET /a.txt 20' "$server_log")" 1
}

@test "a cache that was in use when the machine went down is not trusted" {
	start_faulty www
	scat "$url/a.txt"
	kill -9 "$(daemon_pid)"
	dir=$(echo "$SETS_HOME"/cache/files-*)
	printf another-boot | dd of="$dir/state" conv=notrunc status=none
	for data in "$dir"/????????????????????????????????; do head -c 6 /dev/zero >"$data"; done
	same "$(scat "$url/a.txt")" first
}

@test "a damaged record, a shortened file and a deleted cache cost only a fetch" {
	start_faulty www
	scat "$url/big" >/dev/null
	for damage in 'truncate -s 100 ./*/*.r' 'truncate -s 9 ./*/????????????????????????????????' 'rm -r ./*'; do
		eventually idle
		(cd "$SETS_HOME/cache" && eval "$damage")
		scat "$url/big" | cmp - www/big
	done
}

@test "sets cache clear empties it" {
	start_faulty www
	scat "$url/big" >/dev/null
	sets cache clear
	[ "$(cache_kb)" -lt 100 ]
	scat "$url/big" | cmp - www/big
	same "$(sent)" $((2 * $(wc -c <www/big)))
}

@test "a reader that stops, stops the fetching" {
	for i in $(seq 600); do ln www/big "www/$i.n"; done
	start_faulty www --rate 200000
	same "$(scat "$url/*.n" | head -n1)" 1
	eventually idle
	[ "$(wc -l <"$server_log")" -lt 300 ]
}

@test "-j fixes how many requests a server gets at once" {
	for i in $(seq 30); do echo "$i" >"www/$i.n"; done
	start_faulty www --max-connections 2 --delay '\.n$=0.02'
	same "$(scat -j2 "$url/*.n" | sort -n)" "$(seq 30)"
	run -1 grep ' 429 ' "$server_log"
}

@test "two readers of one file share its transfer" {
	start_faulty www --rate 2000000
	scat "$url/big" >one &
	scat "$url/big" >two
	wait $!
	cmp one www/big
	cmp two www/big
	[ "$(sent)" -lt $((3 * $(wc -c <www/big) / 2)) ]
}
