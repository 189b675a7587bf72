#!/usr/bin/env bats
# What is fetched for each way of reading, and for each structure that a name can give.
# shellcheck disable=SC2154 # servers.bash and `run` leave their results in variables

load ../lib/common
load ../lib/servers

setup_file() {
	mkdir "$BATS_FILE_TMPDIR/www"
	head -c 40M /dev/urandom >"$BATS_FILE_TMPDIR/www/big"
	touch -d 2020-02-03 "$BATS_FILE_TMPDIR/www/big"
}

setup() {
	common_setup
	cp -al "$BATS_FILE_TMPDIR/www" www
	start_faulty www --delay '.=0.01'
	root=/sets/http/127.0.0.1:$port
}

sent() { awk '{ sum += $5 } END { print sum + 0 }' "$server_log"; }
sent_at_least() { [ "$(sent)" -ge "$1" ]; }
requests() { grep -c ^GET "$server_log"; }
hits() { sets top -d 10ms | awk 'NR == 2 { print $(NF - 3) + 0 }'; }

# reads CUE PATTERN...: the same bytes as from the local file.
reads() {
	local script=$BATS_TEST_DIRNAME/../lib/reads.py
	same "$(shim python3 -S "$script" "$root/$1/big" "${@:2}")" "$(python3 -S "$script" www/big "${@:2:4}")"
}

@test "random reads fetch what they read, and nothing ahead" {
	reads . random 300 4096
	[ "$(sent)" -lt $((300 * 4096 * 5 / 4)) ]
}

@test "backward reads are fetched ahead in few requests" {
	reads . backward 500 8192
	[ "$(requests)" -lt 100 ]
	[ "$(sent)" -lt 40000000 ]
}

@test "strided reads are fetched ahead, without the gaps" {
	reads . strided 30 1000 1300000 0.03
	[ "$(sent)" -lt 400000 ]
	[ "$(hits)" -ge 50 ]
}

@test "a slow reader has little fetched ahead of it" {
	reads . forward 40 8192 8192 0.02
	[ "$(sent)" -lt 8000000 ]
}

@test ".As=matrix by columns fetches a band of each row, once" {
	reads .As=matrix,40,131072,8,col columns 40 8 1048576
	[ "$(requests)" -le 200 ]
	[ "$(sent)" -lt 10000000 ]
}

@test ".As=matrix by rows or blocks, or with a wrong shape, still gives the right bytes" {
	for cue in 40,131072,8 40,131072,8,block,16 40,131072,8,COL,7 3,5,1,col 99999,99999,99,block; do
		reads ".As=matrix,$cue" strided 20 5000 2000000
	done
}

@test ".As=fasta fetches the rest of the record that a read begins, and not the file" {
	for i in $(seq 30); do echo ">$i" && yes ACGTACGTA | head -c 1000000; done >www/genes
	shim python3 -S - "$root/.As=fasta/genes" >out <<-'END'
		import os, sys, time
		fd = os.open(sys.argv[1], os.O_RDONLY)
		for step in range(6):
		    print(os.pread(fd, 3, 9000027 + step * 3))
		    time.sleep(0.2)
	END
	contains "$(cat out)" "b'>10'"
	sent_at_least 1000000
	[ "$(sent)" -lt 5000000 ]
}

@test ".As=stream holds a player back only if the link is too slow for it" {
	head -c 3M www/big >www/film
	start_relay "$port" 10 2M
	got() { sets status | sed -n "s|^$url: .*, \([0-9.]*\) \([KM]\)iB fetched.*|\1\2|p" | numfmt --from=iec; }
	same "$(shim head -c 9 "/sets/http/127.0.0.1:$port/.As=stream,8M/film" | wc -c)" 9
	[ "$(got)" -gt 2300000 ]
	sets cache clear && sets stop
	shim head -c 9 "/sets/http/127.0.0.1:$port/.As=stream,50K/film" >/dev/null
	[ "$(got)" -lt 2000000 ]
}

@test ".WholeFile fetches it all for one small read" {
	start env LD_PRELOAD="$SETS_SHIM" bash -c "exec 3<$root/.WholeFile/big && exec sleep 60"
	eventually sent_at_least $((40 << 20))
}

@test "a cue with a bad value says what it takes" {
	for cue in .As=matrix,1,2 .As=pdf .As=stream,0 .As=matrix,9999999999,9999999999,8 .Tickets=0 .MaxTime=soon; do
		run -1 scat "$url/$cue/big"
		contains "$output" "${cue%%=*} takes "
	done
	run -1 scat "$url/.RepLevel=2/big"
	contains "$output" '.RepLevel needs a name under /sets/group'
}
