#!/usr/bin/env bats
# --queue, on one machine. faults.bats has what needs several.
# shellcheck disable=SC2016,SC2154 # some $ are literal, and servers leave results in variables

load ../lib/common
load ../lib/servers
load ../lib/redis
load split

setup() {
	need redis-server redis-cli
	common_setup
	start_redis
	make_tree t
}

# together COMMAND...: the sorted output of three workers, none of which has trouble. Their lease is
# long, so that none is taken for dead.
together() {
	local i
	for i in 1 2 3; do worker "w$i" "$@" --lease 1h; done
	for i in 1 2 3; do
		eventually test -s "w$i.status"
		[ "$(cat "w$i.status")" = 0 ] || { [ "$1" = sgrep ] && ends "w$i" 1; } || { cat "w$i.err" >&2 && return 1; }
	done
	sort w?.out
	rm w?.*
}

# Wait until somebody reads a FIFO, and keep it open as descriptor 8.
hold() { exec 8>"$1"; }

@test "workers do each member once, in every tool" {
	start_nginx t
	same "$(together sgrep -r --queue a ERROR t)" "$(grep -r ERROR t | sort)"
	same "$(cd t && sgrep -r --include='1*' --queue b ERROR | sort)" "$(cd t && grep -r --include='1*' ERROR | sort)"
	same "$(together scat --queue c "$url/**/*.log")" "$(cat t/*.log t/*/*.log | sort)"
	same "$(together sls --queue d 't/**/*.log')" "$(find t -name '*.log' | sort)"
	same "$(sls --queue e 't/[ab]' | grep -c log)" 40
	together sets prefetch --queue f "$url/"
	same "$(job f 'done')" 61
}

@test "sets cp deals out the files, links and directories of a tree" {
	together sets cp -a --queue a t out/
	same "$(describe out/t)" "$(describe t)"
	same "$(job a 'done')" 65
	(cd t/a && sets cp -r --queue b .. ../../up/ && sets cp -r --queue c '../[ab]' ../../some/)
	diff -r --no-dereference t up
	diff -r t/b some/b
	same "$(stat -c %a some/b)" 700
	run -1 sets cp -r --queue d t t/empty/
	contains "$output" 'into itself'
}

@test "the recipes for GNU parallel work as they are written" {
	need parallel
	start_nginx t
	sed -n '/^```sh$/,/^```$/{/^```/!p}' "$BATS_TEST_DIRNAME/../../docs/split.md" >recipes
	SPEC="$url/**/*.log" bash -e recipes
	same "$(cut -d: -f4 by-shard | sort)" "$(cat t/*.log t/*/*.log | sort)"
	same "$(sort -u by-queue)" "$(sort by-shard)"
}

@test "a late worker finds the job done, until the job is removed or expires" {
	same "$(scat --queue q 't/*.log' | wc -l)" 20
	run -0 scat --queue q 't/*.log'
	same "$output" 'scat: queue q: other workers have done the job'
	same "$(redis keys '*')" 'sets:1:queue:{q}:job'
	[ "$(redis ttl 'sets:1:queue:{q}:job')" -gt 600000 ]
	redis del 'sets:1:queue:{q}:job'
	same "$(scat --queue q 't/*.log' | wc -l)" 20
}

@test "a queue refuses another job" {
	sgrep --queue q ERROR 't/*.log'
	run -2 sgrep --queue q ERROR 't/a/*.log'
	contains "$output" 'queue q: it holds another job'
	run -2 sgrep --queue q WARNING 't/*.log'
	for other in --include='1*' --exclude='1*' --exclude-dir=a -F --larger=1 --newer=1h --without=t/1.log; do
		run -2 sgrep --queue q "$other" ERROR 't/*.log'
		contains "$output" 'another job'
	done
	sgrep --queue recent --newer 1h ERROR 't/*.log'
	run -1 sgrep --queue recent --newer 1h ERROR 't/*.log'
	run -1 scat --queue q 't/*.log'
	run -1 sgrep --queue q -j1 ERROR 't/*.log'
}

@test "a member that failed is trouble for every worker, however late" {
	head -c 30 <(seq 1000 | gzip) >cut.gz
	run -2 sgrep --queue q ERROR t/1.log missing 'gone/*' cut.gz
	contains "$output" 't/1.log:ERROR top 1'
	contains "$output" 'missing: No such file'
	contains "$output" 'gone/: No such file'
	run -2 sgrep --queue q ERROR t/1.log missing 'gone/*' cut.gz
	contains "$output" 'queue q: 3 of its 4 members failed'
	same "$(redis hkeys 'sets:1:queue:{q}:failed' | sort | xargs)" 'cut.gz gone/ missing'

	mkdir -p out/1.log
	run -1 sets cp --queue c 't/*.log' out/
	same "$(job c failed)" 1
	run -2 sls --queue l missing
	same "$(job l failed)" 1
}

@test "a member whose output was not written is left to others" {
	local tool
	for tool in scat sls 'sgrep ERROR'; do
		run bash -c "$tool --queue '$tool' --lease 0.2 t/1.log >/dev/full"
		contains "$output" 'write error'
		# shellcheck disable=SC2086 # it is two words
		same "$($tool --queue "$tool" t/1.log)" "$($tool t/1.log)"
	done
}

@test "a worker that is stuck on one member keeps it, and leaves the rest to others" {
	mkfifo slow
	worker stuck scat --queue q --lease 3 slow 't/**/*.log'
	hold slow
	worker other scat --queue q slow 't/**/*.log' 8>&-
	eventually job_reached q 'done' 58
	local turn
	turn=turn:$(redis zrange 'sets:1:queue:{q}:workers' 0 -1 | grep ":$(cat stuck.pid):")
	# It renews its lease five times in each.
	eventually job_reached q "$turn" $(($(job q "$turn") + 7))
	echo last >&8 && exec 8>&-
	ends stuck 0
	ends other 0
	same "$(sort stuck.out other.out)" "$(cat t/*.log t/*/*.log - <<<last | sort)"
	grep -x last stuck.out
}

@test "a worker that stops early gives back what it holds" {
	sgrep -q --queue q --lease 1h ERROR 't/**/*.log'
	same "$(sgrep --queue q ERROR 't/**/*.log' | wc -l)" 60

	start_faulty t --silent --when "$PWD/down"
	touch down
	run -1 scat --queue r --lease 1h --max-time 1 "$url/{1..20}.log"
	contains "$output" 'time limit'
	rm down
	sets stop
	[ "$(job r failed)" = 0 ] && [ "$(job r 'done')" = 0 ]
}

@test "a member that kills its workers is given up, and no other with it" {
	local i
	mkfifo poison
	for i in 1 2 3 4; do
		worker "w$i" scat --queue q --lease 0.3 poison 't/*.log'
		hold poison
		kill_worker "w$i"
		exec 8>&-
	done
	run -1 scat --queue q poison 't/*.log'
	contains "$output" 'poison: given up'
	same "$(job q failed)" 1
	same "$(sort -u w?.out - <<<"$output" | grep ERROR)" "$(sort t/*.log)"
}

@test "when the expander dies, another adds what is missing and nothing twice" {
	printf '#!/bin/sh\nls t/*.log\nmkdir first 2>/dev/null && exec tail -f /dev/null --pid=$PPID\nls t/a/*.log\n' >list
	chmod +x list
	worker one scat --queue q --lease 0.5 --allow-exec 'exec:(./list)'
	eventually job_has q 'done' 20
	eventually test -d first
	kill_worker one
	same "$(scat --queue q --allow-exec 'exec:(./list)' | sort)" "$(sort t/a/*.log)"
	same "$(job q added)" 40
}

@test "workers go on when Redis returns with an older state, even during the expansion" {
	mkfifo more
	printf '#!/bin/sh\nls t/*.log\nmkdir first 2>/dev/null && cat more || ls t/a/*.log\nls t/b/*.log\n' >list
	chmod +x list
	worker one scat --queue q --allow-exec 'exec:(./list)'
	eventually job_has q 'done' 20
	redis save
	hold more
	ls t/a/*.log >&8
	eventually job_has q 'done' 40
	kill_redis
	listen_port=$redis_port start_redis --dir "$redis_dir" 8>&-
	exec 8>&-
	ends one 0
	same "$(sort -u one.out)" "$(sort t/*.log t/*/*.log)"
	same "$(job q 'done')" 60
}

@test "a pause of Redis makes nobody seem dead" {
	local i
	mkfifo slow
	worker one scat --queue q --lease 3 slow 't/*.log'
	hold slow
	worker two scat --queue q --lease 3 slow 't/*.log' 8>&-
	eventually job_reached q 'done' 18
	redis hdel 'sets:1:queue:{q}:job' calm
	kill -STOP "$redis_pid"
	sleep 3.5
	kill -CONT "$redis_pid"
	eventually job_reached q calm 1
	exec 8>&-
	for i in one two; do ends "$i" 0; done
	same "$(sort one.out two.out)" "$(sort t/*.log)"
}

turns_of() { job q "$(redis hkeys 'sets:1:queue:{q}:job' | grep "^turn:.*:$(cat "$1.pid"):")"; }
has_taken_turns() { [ "$(turns_of "$1")" -ge "$2" ] 2>/dev/null; }

@test "a worker that has lost its lease cannot fail what another has taken over" {
	mkdir one two
	mkfifo {one,two}/slow.gz
	worker one env -C one sgrep --queue q --lease 500ms ERROR slow.gz
	hold one/slow.gz
	exec 7>&8
	kill -STOP "$(cat one.pid)"
	worker two env -C two sgrep --queue q --lease 1h ERROR slow.gz 7>&- 8>&-
	hold two/slow.gz
	kill -CONT "$(cat one.pid)"
	head -c 30 <(seq 1000 | gzip) >&7
	exec 7>&-
	eventually test -s one.err
	eventually has_taken_turns one 1
	eventually has_taken_turns one $(($(turns_of one) + 3))
	echo ERROR | gzip >&8
	exec 8>&-
	ends two 0
	ends one 2
	same "$(cat two.out) $(job q failed)" 'ERROR 0'
}

@test "a job that Redis has lost, in whole or in part, is trouble" {
	local key
	mkfifo slow
	for key in job members; do
		worker "$key" scat --queue "$key" slow 't/*.log'
		hold slow
		redis del "sets:1:queue:{$key}:$key"
		exec 8>&-
		ends "$key" 1
		contains "$(cat "$key.err")" 'has lost the job'
	done
}

@test "names from the queue stay data" {
	local name names=("$PWD/secret" secret t/../secret t/.Compress/z 'exec:(touch ran)' 't/*.log' /sets/file/etc/hostname tt/x)
	echo hidden | tee secret | gzip >t/z.gz
	mkfifo t/slow
	worker one scat --queue q --allow-exec 't/slo?'
	hold t/slow
	eventually job_has q state expanded
	for name in "${names[@]}"; do
		printf '%s\n' multi "xadd sets:1:queue:{q}:members * spec 0 name '$name' type 0 depth 0 errno 0 cause ''" \
			'hincrby sets:1:queue:{q}:job added 1' exec | redis
	done
	exec 8>&-
	ends one 1
	same "$(cat one.out)" ''
	same "$(grep -c 'cannot name it' one.err)" 7
	contains "$(cat one.err)" 't/*.log: No such file'
	[ ! -e ran ]
}

@test "odd names, typed cues and a page's links pass through a queue" {
	mkdir -p odd/.Compress odd/d
	echo 1 >'odd/*' && echo 2 >$'odd/a\nb' && echo 3 >odd/.Compress/x && echo 4 >'odd/a %41#?' && echo 5 >$'odd/\xff'
	same "$(sgrep -rh --queue a . odd | sort | xargs)" '1 2 3 4 5'
	echo 6 | gzip >odd/d/z.gz
	same "$(scat --queue b 'odd/[d]/.Compress/z' 'odd/[d]/../a %*' | sort | xargs)" '4 6'
	start_nginx odd
	local other=$url
	echo "<a href='$other/a%20%2541%23%3F'>x</a>" >t/page.html
	start_nginx t
	same "$(scat --queue c "$url/page.html/a*" "/sets/http/${other#*//}/a *" | xargs)" '4 4'
}

@test "Redis never sees a store's password" {
	start_faulty t --auth me:hunter2
	start sh -c "exec redis-cli -p $redis_port monitor >monitor"
	eventually test -s monitor
	same "$(scat --queue q "http://me:hunter2@${url#*//}/a/*.log" | sort)" "$(sort t/a/*.log)"
	eventually grep -q 20.log monitor
	run -1 grep hunter2 monitor
}

@test "blanks, a line end and quotes around SETS_REDIS are ignored" {
	local address i=0
	for address in "$SETS_REDIS"$'\r' " $SETS_REDIS/2"$'\r\n' "\"$SETS_REDIS\" "; do
		i=$((i + 1))
		same "$(SETS_REDIS=$address scat --queue "q$i" t/1.log)" 'ERROR top 1'
	done
}

@test "SETS_REDIS takes a login, a database and a socket, and no message shows the password" {
	start_redis --requirepass 'p@ss/w' --user ann on '>other' '~sets:*' '+@all'
	local at=127.0.0.1:$redis_port address i=0
	for address in "redis://:p%40ss%2Fw@$at/3" "redis://p@ss/w@$at" "REDIS://ann:other@$at/" \
		"unix://ann:other@$redis_dir/socket?db=2"; do
		same "$(SETS_REDIS=$address scat --queue "q$i" t/1.log)" 'ERROR top 1'
		i=$((i + 1))
	done
	same "$(REDISCLI_AUTH=p@ss/w redis -n 3 keys '*')" 'sets:1:queue:{q0}:job'

	refused() {
		SETS_REDIS=$1 run -1 scat --queue q t/1.log
		contains "$output" "$2" && [[ $output != *hunter2* ]]
	}
	refused "redis://:hunter2@$at" "redis://$at: WRONGPASS"
	refused "redis://$at" 'needs a password'
	refused "rediss://:hunter2@$at" '(TLS) is not supported'
	refused "redis://:hunter2@$at/x" 'SETS_REDIS is neither'
	refused "hunter2@$at" 'SETS_REDIS is neither'
	refused '' 'SETS_REDIS is not set'
	kill_redis
	refused "redis://:hunter2@$at" "redis://$at: Connection refused"
	start_nginx t
	refused "redis://${url#*//}" 'does not answer as Redis does'
}

@test "what cannot work with a queue is refused" {
	run -2 sgrep --queue q --ordered ERROR t/1.log
	contains "$output" 'cannot be used with --ordered'
	run -1 scat --queue q --follow t/1.log
	contains "$output" 'cannot be used with --follow'
	run -1 scat --queue '' t/1.log
	contains "$output" 'from 1 to 200 bytes'
	run -1 scat --queue q <<<text
	contains "$output" 'cannot be split'
}

@test "a program returns members, and its checkpoint comes before they count" {
	local program=$SETS_BUILD/tests/split/draw
	same "$("$program" again 't/1.log' return 2 | xargs)" 'returned returned t/1.log'
	run -1 "$program" never 't/1.log' return 99
	contains "$output" 'given up'
	run -1 "$program" unsaved 't/*.log' unsaved 0
	contains "$output" 'could not be saved: No space'
	same "$(job unsaved 'done')" 0
	same "$("$program" unsaved 't/*.log' return 0 | wc -l)" 20
}
