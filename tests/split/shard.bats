#!/usr/bin/env bats
# --shard: disjoint parts that together are the set.
# shellcheck disable=SC2016,SC2154 # some $ are literal, and servers leave results in variables

load ../lib/common
load ../lib/servers
load split

# parts COMMAND...: the output of its three shards, sorted.
parts() {
	local i
	for i in 1 2 3; do "$@" --shard "$i/3"; done | sort
}

@test "the hash of a name never changes" {
	# XXH64 by libxxhash, modulo 1,000.
	mkdir logs
	local pair
	for pair in 'a=955' 'logs/a.gz=130' './a=662' 'é b=498' 'logs/a-name-of-more-than-thirty-two-bytes=444'; do
		echo x >"${pair%=*}"
		same "$(scat --shard "${pair#*=}/1000" "${pair%=*}")" x
		same "$(scat --shard "$((${pair#*=} + 1))/1000" "${pair%=*}")" ''
	done
}

@test "shards are disjoint and whole, whether numbered from 0 or from 1" {
	make_tree t
	same "$(parts scat 't/**/*.log')" "$(cat t/*.log t/*/*.log | sort)"
	same "$(scat --shard 0/3 't/*.log' | sort)" "$(scat --shard 3/3 t/*.log | sort)"
	[ "$(scat --shard 0/3 't/**/*.log' | wc -l)" -lt 30 ]
}

@test "a walk's files are split, not its operands" {
	make_tree t
	same "$(parts sgrep -r ERROR t)" "$(grep -r ERROR t | sort)"
	same "$(parts sgrep -r --include='1*' ERROR t)" "$(grep -r --include='1*' ERROR t | sort)"
	same "$(sgrep -rl --shard 1/3 ERROR t | sort)" "$(sgrep -l --shard 1/3 ERROR 't/**/*.log' | sort)"
}

@test "an archive is one member, unless the specification enters it" {
	make_tree t
	tar cf t.tar t
	same "$(for i in 1 2 3; do sgrep --shard "$i/3" ERROR t.tar | wc -l; done | sort -n | xargs)" '0 0 60'
	same "$(parts scat 't.tar/**/*.log')" "$(cat t/*.log t/*/*.log | sort)"
	[ "$(scat --shard 1/3 't.tar/**/*.log' | wc -l)" -lt 30 ]
}

@test "a shard asks only for its own files, and credentials do not change which" {
	local i
	make_tree www
	start_nginx www
	for i in "sgrep --include=*.log ERROR $url/{1..20}.log" "scat $url/*.log" "sets prefetch $url/*.log" \
		"sets cp $url/{1..20}.log out/" "sls -dl $url/{1..20}.log"; do
		: >"$server_log"
		read -ra words <<<"$i"
		"${words[@]}" --shard 1/3 >/dev/null
		sets stop
		same "$(grep -o '/[0-9]*\.log' "$server_log" | sort -u)" \
			"$(sls --shard 1/3 "$url/*.log" | grep -o '/[0-9]*\.log' | sort)"
	done
	same "$(sls --shard 1/3 "http://me:secret@${url#*//}/*.log" | sort)" "$(sls --shard 1/3 "$url/*.log" | sort)"
}

@test "sls splits the entries of directories, and lists each once" {
	make_tree t
	same "$(parts sls t)" "$(sls t | sort)"
	same "$(parts sls -R --json t | grep -o '"name": *"[^"]*"')" "$(sls -R --json t | grep -o '"name": *"[^"]*"' | sort)"
	same "$(parts sls -d 't/*')" "$(printf '%s\n' t/* | sort)"
}

@test "sets cp copies a tree in shards" {
	make_tree t
	sets cp -a --shard 1/3 t out/
	[ "$(find out -type f | wc -l)" -lt 30 ]
	sets cp -a --shard 2/3 t out/
	sets cp -a --shard 3/3 t out/
	same "$(describe out/t)" "$(describe t)"
	run -1 sets cp --shard 1/3 t/1.log file
	contains "$output" 'into a directory'
}

@test "every shard reports a listing that fails, and one a file that does" {
	local i
	for i in 1 2 3; do
		run -1 scat --shard "$i/3" 'gone/*'
		contains "$output" 'gone/: No such file'
	done
	same "$(parts scat missing 2>&1)" 'scat: missing: No such file or directory'
}

@test "a bad --shard, and standard input, are refused" {
	local value
	for value in 3 1/0 /4 1/ -1/4 a/b 1/2/3; do
		run -2 sgrep --shard="$value" x file
		contains "$output" "invalid argument '$value' for --shard"
	done
	run -1 scat --shard 1/2 <<<text
	contains "$output" 'cannot be split'
}
