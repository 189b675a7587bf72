# What the shim fetches, and what a program gets when the server or the daemon fails.
# shellcheck disable=SC2016,SC2154

load ../lib/common
load ../lib/pause
load ../lib/servers
load tree

setup_file() {
	export www=$BATS_FILE_TMPDIR/www
	make_tree "$www"
	mkdir -p "$www"/many/{a,b,c}/d
	for file in "$www"/many/{a,b,c}/{,d/}{1..8}; do echo "$file" >"$file"; done
}

# serve FLAG...: a server of this test's own, in $remote.
serve() {
	start_faulty "$www" "$@"
	remote=$(rooted)
}

fetched() { [ "$(grep -c "^GET $1" "$server_log")" -eq "$2" ]; }
kill_daemon() {
	local pid
	pid=$(daemon_pid) && kill -9 "$pid" && eventually test ! -e "/proc/$pid/fd/0"
}

# Run a script under the shim until it calls `pause`.
paused() { start_pausing "exec 2>errors; $1" env LD_PRELOAD="$SETS_SHIM" bash -c; }

# finish STATUS: let it run to its end, and expect that status.
finish() { resume && same "$(cat status)" "$1"; }

@test "a big file is fetched only where it is read" {
	mkdir big && head -c 30M /dev/zero >big/zeros && echo end >>big/zeros
	zip -qj0 big/pack.zip big/zeros "$www/small.txt"
	sqlite3 big/data.db "create table t(id integer primary key, v);
		insert into t select value, zeroblob(1000) from generate_series(1, 20000)"
	www=big serve
	same "$(shim tail -c4 "$remote/zeros")" end
	same "$(shim unzip -p "$remote/pack.zip" small.txt | wc -l)" 4
	same "$(shim sqlite3 "$remote/data.db" 'select length(v) from t where id = 12345')" 1000
	[ "$(bytes_sent)" -lt 1500000 ]

	before=$(requests GET)
	shim cmp "$remote/zeros" big/zeros
	[ "$(($(requests GET) - before))" -lt 120 ] # without read-ahead there would be 480
}

@test "servers that ignore Range, send no length or give no version" {
	for flags in --ignore-range '--no-length --ignore-range' '--until-close --no-head' --no-validators; do
		# shellcheck disable=SC2086
		serve $flags
		same "$(shim tail -n1 "$remote/big.txt")" 700000
		same "$(shim stat -c %s "$remote"/{big,small}.txt)" "$(stat -c %s "$www"/{big,small}.txt)"
		shim cmp "$remote/big.txt" "$www/big.txt"
		stop_server
	done
}

@test "a file that changes while it is open gives its old bytes or an error" {
	mkdir own && seq 1 3000000 >own/file
	www=own serve
	paused "exec <$remote/file; head -n1; pause; tail -n1"
	tr 0-9 a-j <own/file >new && touch -d tomorrow new && mv new own/file
	finish 1
	same "$(cat output)" 1
	contains "$(cat errors)" 'Stale file handle'
}

@test "a server that dies in the middle gives an error" {
	mkdir own && seq 1 3000000 >own/file
	www=own serve
	paused "exec <$remote/file; head -c100; pause; export SETS_TIMEOUT=1; env test -e $remote/file; cat"
	stop_server
	finish 1
	cmp -n "$(stat -c %s output)" output own/file
	[ "$(stat -c %s output)" -lt "$(stat -c %s own/file)" ]
}

@test "descriptors and the working directory outlive the daemon" {
	serve
	paused "cd $remote/sub; exec 5<../big.txt 6<../small.txt 7<deep; head -n1 <&5
		stat -Lc '%d %i %s' /dev/fd/[567] . >\$outside/before; pause
		stat -Lc '%d %i %s' /dev/fd/[567] . >\$outside/after
		/bin/pwd; ls /dev/fd/7/; cat one.h; tail -n1 <&5; tail -n1 <&6"
	kill_daemon
	finish 0
	same "$(xargs <output)" "1 $remote/sub 5% off.txt #define TREE elm 700000 yew"
	diff before after
	same "$(cat after)" "$(shim stat -c '%d %i %s' "$remote"/{big.txt,small.txt,sub/deep,sub})"
}

@test "a daemon that is killed in the middle of a read is replaced" {
	touch slow
	serve --stall 1000000 --when slow
	shim timeout 120 cat "$remote/big.txt" >output 3>&- &
	eventually test -s output
	rm slow
	kill_daemon
	wait $!
	cmp output "$www/big.txt"
}

@test "a file that changed while no daemon ran is not mixed with the new one" {
	mkdir own && seq 1 3000000 >own/file
	www=own serve
	paused "exec <$remote/file; head -n1; pause; tail -n1"
	kill_daemon
	tr 0-9 a-j <own/file >new && touch -d tomorrow new && mv new own/file
	finish 1
	contains "$(cat errors)" 'Stale file handle'
}

@test "Ctrl-C ends a wait for the server, with or without a handler" {
	serve --stall 300000
	cat >interrupt.py <<-'END'
		import os, signal, subprocess, sys, time
		signal.signal(signal.SIGINT, signal.default_int_handler)
		child = subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
		os.read(child.stdout.fileno(), 1)
		os.set_blocking(child.stdout.fileno(), False)
		while not any("poll" in line for line in open(f"/proc/{child.pid}/wchan")):
		    child.stdout.read()
		    time.sleep(0.01)
		while child.poll() is None:
		    child.send_signal(signal.SIGINT)
		    child.stdout.read()
		    time.sleep(0.1)
		print(child.returncode)
	END
	export SETS_TIMEOUT=600
	same "$(shim timeout 60 python3 -S interrupt.py cat "$remote/big.txt")" -2
	same "$(shim timeout 60 python3 -S interrupt.py python3 -Suc \
		'import sys; file = open(sys.argv[1]); print(); file.read()' "$remote/big.txt")" -2
}

@test "one file, listed or not, brings none of its neighbours" {
	serve
	shim cat "$remote/many/a/1"
	shim python3 -S -c 'import os, sys; os.listdir(sys.argv[1]); open(sys.argv[1] + "/2").read()' \
		"$remote/many/a"
	shim cp "$remote/many/a/3" copy
	shim find "$remote/many" -name none
	shim ls -l "$remote/many/b"
	sets stop
	fetched '/many/[^ ]*[0-9] ' 3
}

@test "a walker that has read two files finds the rest fetched, and each only once" {
	serve
	cat >walk.py <<-'END'
		import os, sys, time
		top = sys.argv[1]
		for path in "", "/a":
		    os.listdir(top + path)
		for name in "/a/1", "/a/2":
		    open(top + name).read()
		time.sleep(600)
	END
	start env LD_PRELOAD="$SETS_SHIM" python3 -S walk.py "$remote/many"
	eventually fetched '/many/[^ ]*[0-9] ' 48
	fetched '/many/[^ ]*/ ' 6
	same "$(shim grep -r / "$remote/many" | wc -l)" 48
	fetched '/many/[^ ]*[0-9] 20[06]' 48
}

@test "a program that was given many names finds the later ones fetched" {
	serve
	mkfifo wait
	start env LD_PRELOAD="$SETS_SHIM" cat "$remote/many/a/1" wait "$remote"/many/b/{1..8}
	eventually fetched '/many/b/[0-9] ' 8
	start env LD_PRELOAD="$SETS_SHIM" sh -c 'cd "$1" && exec cat 1 "$2" [2-8]' - "$remote/many/c" "$PWD/wait"
	eventually fetched '/many/c/[0-9] ' 8
	start env LD_PRELOAD="$SETS_SHIM" cat "$remote/small.txt" wait "sets:$url/many/*/d/*"
	eventually fetched '/many/./d/[0-9] ' 24
}

@test "ls -l asks about its files in parallel" {
	serve --delay '/a/3$=600'
	start env LD_PRELOAD="$SETS_SHIM" ls -l "$remote/many/a"
	eventually grep -qE '^(HEAD|GET) /many/a/8 ' "$server_log"
	kill -0 "$started"
}

@test "a walk of an index without an end stops at the depth limit" {
	mkdir -p own/sub && touch own/sub/file
	www=own serve --loop
	run --separate-stderr -1 shim timeout 120 find "$remote" -name file
	contains "$stderr" "$remote$(printf '/loop%.0s' {1..101})"
	contains "$stderr" 'Too many levels of symbolic links'
	contains "$output" "$remote/sub/file"
	run -1 grep "$(printf '/loop%.0s' {1..102})" "$server_log"
}

@test "a directory that is renamed takes its descriptors along" {
	mkdir -p logs/old/sub && echo text | gzip >logs/old/sub/file.gz
	same "$(shim bash -c 'top=$PWD; cd logs/.Compress/old/sub; mv $top/logs/.Compress/{old,new}
		cat file; /bin/pwd' | xargs)" "text /sets/file$PWD/logs/.Compress/new/sub"
}

@test "the daemon lets go of what programs have closed" {
	serve
	held() { find "/proc/$(daemon_pid)/fdinfo" -type f -exec cat {} + 2>/dev/null | grep -c '^inotify'; }
	none_held() { [ "$(held)" -eq 0 ]; }
	paused "exec 5<$remote/big.txt 6<$remote/small.txt 7<$remote; pause"
	[ "$(held)" -ge 3 ]
	finish 0
	eventually none_held
}

@test "a reader of a big local file sees what is appended, as tail -f must" {
	mkdir logs && zstd -q "$www/big.txt" -o logs/big.zst
	paused 'exec <logs/.Compress/big; tail -n1; pause; cat'
	shim sh -c 'echo more >>logs/.Compress/big'
	finish 0
	same "$(xargs <output)" '700000 more'
}
