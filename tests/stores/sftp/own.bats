#!/usr/bin/env bats
# What is particular to SFTP: the user's ssh, links, modes, and logs that grow.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154 # code is expanded where it runs; each test is a subshell

load place

# Serve the test's directory from an sshd of its own, with these options for its SFTP server.
own_server() {
	start_sshd "$store" "$@"
	at=$url view=$(rooted "$url")
}

# An ssh that notes its arguments in `ran`, and then runs this.
fake_ssh() {
	printf '#!/bin/sh\necho "$*" >>"%s/ran"\n%s\n' "$PWD" "$1" >ssh
	chmod +x ssh
	SETS_SSH=./ssh
}

@test "the asker's ssh and its config apply, and one connection serves a whole set" {
	for n in $(seq 300); do echo "$n" >"$store/$n"; done
	printf 'Host alias\nHostName 127.0.0.1\nPort %s\n' "$top_port" | cat "$ssh_dir/config" - >config
	fake_ssh "exec $(command -v ssh) -F config \"\$@\""
	unset SETS_SSH
	same "$(PATH=$PWD:$PATH scat "sftp://$(id -un)@alias$store/*" | sort -n)" "$(seq 300)"
	same "$(wc -l <ran)" 1
	contains "$(cat ran)" "-l $(id -un) -s -- alias sftp"
}

@test "a host or a user can never become an option or a command" {
	fake_ssh 'exit 9'
	for authority in -oProxyCommand=x -l@host 'a b' 'a;b' '$(x)' 'u`x`@host' host:-1 host:22x '\[::1' user:word@host; do
		run -1 scat "/sets/sftp/$authority/f"
		[[ $output =~ 'not a host name'|'not a user name'|'not a number'|'takes no password' && $output != *:word@* ]]
	done
	[ ! -e ran ]
	run -1 scat 'sftp://[::1]:2222/f'
	contains "$output" 'ssh ended with status 9'
	contains "$(cat ran)" '-p 2222 -s -- ::1 sftp'
}

@test "an unknown or changed host key, a wrong key and a missing ssh each say what to do" {
	ssh-keygen -q -t ed25519 -N '' -f other
	SETS_SSH+=' -o UserKnownHostsFile=/dev/null' run -1 scat "$at/f"
	contains "$output" 'Host key verification failed; connect once with ssh'
	echo "tested $(cat other.pub)" >known
	SETS_SSH+=' -o UserKnownHostsFile=known' run -1 scat "$at/f"
	contains "$output" 'remove the old with ssh-keygen -R'
	sed "s|IdentityFile .*|IdentityFile $PWD/other|" "$ssh_dir/config" >config
	SETS_SSH='ssh -F config' run -2 sgrep x "$at/*"
	contains "$output" 'Permission denied (publickey); no password can be asked for here'
	SETS_SSH=no-such-ssh run -1 scat "$at/f"
	contains "$output" 'set SETS_SSH to a command'
}

@test "a failed login is not repeated for each member" {
	fake_ssh 'echo "Permission denied" >&2; exit 255'
	run -1 scat "$at/{1..100}"
	same "${#lines[@]}" 100
	[ "$(wc -l <ran)" -lt 10 ]
}

@test "an ssh that prompts, chatters or says nothing does not hang us" {
	fake_ssh 'read -r word </dev/tty'
	run -1 scat "$at/f"
	contains "$output" /dev/tty
	fake_ssh 'echo Welcome to the host; exec sleep 100'
	run -1 scat "$at/f"
	contains "$output" "start-up files print nothing"
	fake_ssh 'echo $$ >pid; exec sleep 100'
	SETS_TIMEOUT=300ms run -1 scat "$at/f"
	contains "$output" 'the server sent nothing for 0.3 s'
	eventually is_gone "$(cat pid)"
}

@test "without posix-rename, sed -i leaves the new content alone; and on failure, the old" {
	echo old | put f
	own_server -P posix-rename
	inside 'sed -i s/old/new/ f; echo more >>f'
	same "$(got f | xargs), $(all_files)" 'new more, f'
	own_server -P posix-rename,rename
	run ! inside 'sed -i s/new/newer/ f'
	same "$(got f | xargs), $(all_files)" 'new more, f'
}

@test "close reports a refusal, and the write is kept" {
	own_server -R
	echo x >x
	run -1 shim cp x "$view/f"
	contains "$output" 'Permission denied'
	same "$(all_files), $(kept_ids | wc -l)" ', 1'
}

@test "links, modes, times and the home directory" {
	echo x | put d/f
	chmod 600 "$store/d/f"
	ln -s "$store/d" "$store/far"
	inside 'ln -s d/f near; echo y >>near; cp -p far/f g; chmod 751 g; touch -d @1000000000 g'
	same "$(cd "$store" && stat -c '%a %N' d/f near g | xargs)" '600 d/f 777 near -> d/f 751 g'
	same "$(stat -c %Y "$store/g") $(scat "$at/near" "$at/far/*" | xargs)" '1000000000 x y x y'
	same "$(scat "sftp://127.0.0.1:$top_port/~/${store##*/}/g" | xargs)" 'x y'
}

@test "a pipe is refused without holding up the rest, and /proc is read" {
	mkfifo "$store/pipe"
	echo x | put f
	run -1 scat "$at/pipe" "$at/f"
	same "$output" "scat: $at/pipe: not a regular file"$'\nx'
	same "$(scat "sftp://127.0.0.1:$top_port/proc/version")" "$(cat /proc/version)"
}

@test "a log that grows while it is read gives a true beginning of it" {
	seq 500000 | put log
	go_through_relay 5
	start bash -c 'for ((n = 500001; ; n++)); do echo $n; read -rt 0.01 <>"$2"; done >>"$1"' - "$store/log" \
		"$(mkfifo never && echo never)"
	scat "$at/log" >seen
	[ "$(wc -l <seen)" -ge 500000 ]
	cmp -n "$(stat -c %s seen)" seen "$store/log"
}

@test "an append to a big file moves only its end" {
	seq 900000 | put big
	go_through_relay
	inside 'echo end >>big'
	got big | cmp - <(seq 900000; echo end)
	[ $(($(relay_count up) + $(relay_count down))) -lt 1000000 ]
}

@test "an upload that was cut off is not listed, and does not keep its directory" {
	echo half | put d/.sets-upload-0123456789abcdef
	same "$(inside 'ls -A d; rmdir d; ls')" ''
	[ ! -e "$store/d" ]
}
