#!/usr/bin/env bats
# How the daemon starts, is configured, and goes.
# shellcheck disable=SC2154 # servers.bash and `run` leave their results in variables
# shellcheck disable=SC2030,SC2031 # each test has its own SETS_HOME

load ../lib/common
load ../lib/servers

setup_file() {
	mkdir "$BATS_FILE_TMPDIR/www"
	echo text >"$BATS_FILE_TMPDIR/www/a"
	start_faulty "$BATS_FILE_TMPDIR/www"
	export url
}

stopped() { [ "$(sets status)" = 'setsd: not running' ]; }

@test "status, stop and cache clear succeed with no daemon, and leave none" {
	sets stop
	sets cache clear
	stopped
}

@test "local files start no daemon" {
	echo text >a
	sgrep text '*' && scat '*' && sls -l '*'
	stopped
}

@test "many first clients at once get one daemon" {
	seq 12 | xargs -P12 -I{} scat "$url/a" >out
	same "$(uniq -c out | xargs)" '12 text'
	contains "$(sets status)" "process $(daemon_pid),"
	contains "$(sets status)" "$url: "
}

@test "it keeps none of its starter's descriptors, directory or preload, and its socket is private" {
	LD_PRELOAD=libm.so.6 scat "$url/a" 7>held | cat
	run -1 grep -aF LD_PRELOAD "/proc/$(daemon_pid)/environ"
	[[ $(readlink "/proc/$(daemon_pid)"/fd/*) != *held* ]]
	same "$(readlink "/proc/$(daemon_pid)/cwd")" /
	same "$(stat -c %a "$SETS_HOME/run")" 700
}

@test "it exits when idle, and another takes its place" {
	SETS_IDLE_TIMEOUT=0 scat "$url/a"
	eventually test ! -e "$SETS_HOME/run/socket"
	same "$(scat "$url/a")" text
}

@test "it is replaced after kill -9" {
	scat "$url/a"
	kill -9 "$(daemon_pid)"
	same "$(scat "$url/a")" text
}

@test "SETS_HOME may be relative, or longer than a socket's name can be" {
	SETS_HOME=$(printf 'd%.0s' {1..150})
	same "$(scat "$url/a")" text
	SETS_HOME=$PWD/$SETS_HOME
	contains "$(sets status)" "in $SETS_HOME/cache"
}

@test "without SETS_HOME it follows the XDG directories" {
	mkdir -p run conf/sets
	echo cache_size=7M >conf/sets/config
	xdg() { env -u SETS_HOME -u XDG_STATE_HOME XDG_RUNTIME_DIR="$PWD/run" XDG_CONFIG_HOME="$PWD/conf" XDG_CACHE_HOME= "$@"; }
	xdg scat "$url/a"
	run -0 xdg sets status
	[ -S run/sets/socket ]
	xdg sets stop
	contains "$output" "of 7.0 MiB, in $HOME/.cache/sets"
}

@test "a moved installation finds its own daemon" {
	cp -a "$SETS_PREFIX" moved
	moved/bin/scat "$url/a"
	same "$(tr -d '\0' <"/proc/$(daemon_pid)/cmdline")" setsd--ready
	grep -qF "$PWD/moved/bin/setsd" "/proc/$(daemon_pid)/maps"
}

@test "settings may be saved with a BOM, CRLF, indents and capitals; a variable wins, then a flag" {
	mkdir "$SETS_HOME"
	printf '\xef\xbb\xbf# mine\r\n\r\ntimeout: 20s\r\n  Cache-Size = 5 mb ; small\r\n' >"$SETS_HOME/config"
	scat "$url/a"
	contains "$(sets status)" 'of 5.0 MiB'
	SETS_CACHE_SIZE=6M scat "$url/a"
	contains "$(sets status)" 'of 6.0 MiB'
	sets stop
	start setsd --cache-size=8M
	eventually test -S "$SETS_HOME/run/socket"
	SETS_CACHE_SIZE=6M scat "$url/a"
	contains "$(sets status)" 'of 8.0 MiB'
}

@test "a bad setting is named with its line, whether or not the daemon is running" {
	scat "$url/a"
	printf '\ncache_sise = 1G\n' >"$SETS_HOME/config"
	run -1 scat "$url/a"
	contains "$output" "config:2: unknown key 'cache_sise'"
	sets stop
	echo 'cache_size = lots' >"$SETS_HOME/config"
	run -1 scat "$url/a"
	contains "$output" "config:1: cache_size takes a size"
	echo 'cache_size' >"$SETS_HOME/config"
	run -1 sets status
	contains "$output" 'config:1: expected KEY = VALUE'
}

@test "a client of another protocol is told both versions, and nonsense ends only its connection" {
	scat "$url/a"
	pid=$(daemon_pid)
	cd "$SETS_HOME/run"
	run -0 python3 - <<-'END'
		import random, socket, struct
		def exchange(data):
		    with socket.socket(socket.AF_UNIX) as s:
		        s.connect("socket")
		        s.sendall(data)
		        s.shutdown(socket.SHUT_WR)
		        try:
		            return s.recv(4096)
		        except ConnectionResetError:
		            return b""
		def frame(op, fields):
		    return struct.pack("4I", op, 0, len(fields), 0) + fields
		print(exchange(frame(1, struct.pack("q", 99))))
		hello = frame(1, struct.pack("3q", 1, 0, 2) + b"/\0")
		random.seed(1)
		for op in range(0x200, 0x212):
		    for size in (0, 7, 40, 200):
		        exchange(hello + frame(op, random.randbytes(size)))
		        exchange(random.randbytes(size))
	END
	contains "$output" 'speaks protocol 99, and the running setsd'
	same "$(scat "$url/a")" text
	same "$(daemon_pid)" "$pid"
}

@test "an open that is cancelled just after it succeeded closes its file" {
	seq 100000 >big
	scat "$url/a"
	run -0 python3 - "$PWD/big" <<-'END'
		import os, socket, struct, sys
		HELLO, CANCEL, OPEN, READ = 1, 5, 0x203, 0x204
		os.chdir(os.environ["SETS_HOME"] + "/run")
		link = socket.socket(socket.AF_UNIX)
		link.connect("socket")
		def send(op, number, *fields):
		    data = b"".join(struct.pack("q", f) if isinstance(f, int) else
		                    struct.pack("q", len(f) + 1) + f + b"\0" for f in fields)
		    link.sendall(struct.pack("4I", op, number, len(data), 0) + data)
		def ask(op, number, *fields):
		    send(op, number, *[0] * 5, *fields)
		    op, _, length, payload = struct.unpack("4I", link.recv(16, socket.MSG_WAITALL))
		    print({2: "done", 4: "failed"}[op], end=" ")
		    return link.recv(length + payload, socket.MSG_WAITALL)
		send(HELLO, 0, 1, 0, b"/")
		handle, = struct.unpack_from("q", ask(OPEN, 7, sys.argv[1].encode(), 0))
		ask(READ, 8, handle, 0, 1)
		send(CANCEL, 7)
		ask(READ, 9, handle, 0, 1)
	END
	same "$output" 'done done failed '
}

@test "every program answers --help and --version" {
	for program in sgrep scat sls sets setsd; do
		contains "$("$program" --help)" "Usage: $program"
		contains "$("$program" --version)" "$program (libsets) "
	done
	run -1 sets frobnicate
	contains "$output" "unknown command 'frobnicate'"
}
