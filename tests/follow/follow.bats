#!/usr/bin/env bats
# shellcheck disable=SC2154

load ../lib/common
load ../lib/servers

setup() {
	common_setup
	mkdir logs
	echo one >logs/app.log
}

follow() {
	start sh -c 'exec "$@" >out 2>errors' - "$@"
	follower=$started
}

is() { [ "$(xargs <out)" = "$1" ]; }
shows() { eventually is "$1" || { cat out errors && false; }; }
says() { eventually grep -qs "$1" errors; }

# Make several changes look like one.
between_polls() {
	kill -STOP "$follower"
	eval "$1"
	kill -CONT "$follower"
}

rotate() { echo two >>logs/app.log && mv logs/app.log{,.1} && echo three >logs/app.log; }

@test "growth and new members are printed, and lines are never mixed" {
	follow scat --follow 'logs/*.log'
	shows one
	echo two >logs/new.log
	shows 'one two'
	printf thr >>logs/app.log
	echo four >>logs/new.log
	shows 'one two four'
	echo ee >>logs/app.log
	shows 'one two four three'
	[ ! -s errors ]
}

@test "a rotated log is finished first, and still heard while its writer has it open" {
	follow scat --follow logs/app.log
	shows one
	between_polls rotate
	shows 'one two three'
	echo late >>logs/app.log.1
	shows 'one two three late'
	[ ! -s errors ]
}

@test "a log that is rotated to another member's name is not printed again" {
	follow scat --follow 'logs/*'
	shows one
	between_polls rotate
	shows 'one two three'
	between_polls 'mv logs/app.log.{1,2}; mv logs/app.log{,.1}; echo four >logs/app.log'
	shows 'one two three four'
	[ ! -s errors ]
}

@test "a log that is copied and truncated loses nothing" {
	follow scat --follow logs/app.log
	shows one
	between_polls 'echo two >>logs/app.log; cp logs/app.log{,.1}; echo a longer third >logs/app.log'
	shows 'one two a longer third'
	[ ! -s errors ]
}

@test "what may have been missed is reported" {
	follow scat --follow logs/app.log
	shows one
	between_polls 'echo other >logs/app.log'
	says 'app.log: truncated or replaced; whatever followed its first 4 bytes was missed'
	shows 'one other'
	between_polls 'mv logs/app.log{,.2}; echo unseen >logs/app.log.1; echo last >logs/app.log'
	says 'app.log.1: may have been written and rotated'
	shows 'one other last'
}

@test "--max-time ends it, with status 1 if a member is still missing" {
	printf part >>logs/app.log
	run -0 scat --follow --max-time 1 logs/app.log
	same "$output" $'one\npart'
	run -1 scat --follow --max-time 1 missing
	same "$output" 'scat: missing: No such file or directory; still trying'
	run -1 scat --follow </dev/null
}

@test "on a server it survives rotation and an outage" {
	need nginx
	start_nginx logs
	follow scat --follow "$url/*.log"
	shows one
	between_polls rotate
	shows 'one two three'
	[ ! -s errors ]
	stop_server
	says 'still trying'
	echo four >>logs/app.log
	listen_port=$port start_nginx logs
	shows 'one two three four'
	run -1 grep missed errors
}

@test "on a server only the end of a big log is fetched again" {
	need nginx
	seq 1000000 >logs/app.log
	start_nginx logs
	follow scat --follow "$url/app.log"
	eventually cmp -s out logs/app.log
	: >"$server_log"
	echo more >>logs/app.log
	eventually cmp -s out logs/app.log
	cat "$server_log"
	[ "$(awk '{ sum += $5 } END { print sum }' "$server_log")" -lt 600000 ]
}
