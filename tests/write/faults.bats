#!/usr/bin/env bats
# Killed writers and daemons, conflicts, full disks and bounded memory. See suite.bash.
# shellcheck disable=SC2016,SC2034,SC2154 # code is expanded where it runs; names are suite.bash's

load place

@test "a killed writer leaves what it wrote" {
	until_pause 'exec 3>f; echo written >&3; pause'
	kill -KILL "$(cat paused)"
	same "$(inside 'cat f')" written
	eventually is_stored f written
}

@test "nothing is stored before fsync, and all of it after" {
	inside 'echo old >f'
	until_pause 'exec 3<>f; echo new >&3; pause; sync f; pause'
	same "$(stored f)" old
	resume
	same "$(stored f)" new
	kill -KILL "$(cat paused)"
}

@test "what was synced survives the daemon and the writer" {
	run -137 inside 'exec python3 "$suite/calls.py" synced'
	same "$(stored mapped) $(stored direct) $(stored data)" 'msync O_DSYNC fdatasync'
}

@test "a write that bypasses the shim fails, and harms nothing else" {
	same "$(inside 'python3 "$suite/calls.py" bypassing')" $'close EIO\nTrue'
}

@test "a log that stays open is stored by itself, or on a server by sets sync" {
	until_pause 'exec 3>>log; echo one >&3; pause; echo two >&3; pause'
	! has local || eventually is_stored log one
	resume
	sets sync
	same "$(stored log)" $'one\ntwo'
	resume
}

@test "writing a big file takes bounded memory, and so does changing it" {
	until_pause 'exec 3>big; for i in 1 2 3 4 5 6; do head -c 20M /dev/zero; echo $i; done >&3; pause
		exec 3>&-; exec 4<>big 5>>big; echo start >&4; echo end >&5; pause'
	uses_at_most 60
	resume
	eventually uses_at_most 1
	resume
	same "$(stored big | tr -d '\0' | xargs) $(inside 'stat -c %s big')" "start 1 2 3 4 5 6 end $(((120 << 20) + 16))"
}

@test "a new daemon carries on with the files that were open" {
	inside 'seq 900000 >big; echo one >log'
	until_pause 'exec 3>new 4<>big 5>>log; echo a >&3; echo X >&4; echo two >&5; pause
		echo b >&3; echo Y >&4; echo three >&5'
	kill_daemon
	resume
	same "$(cat status output)" 0
	same "$(stored new | xargs), $(stored log | xargs)" 'a b, one two three'
	stored big | cmp - <(printf 'X\nY\n'; seq 3 900000)
}

@test "a file that is closed just after the daemon died is stored" {
	until_pause 'exec 3>f 4>g; echo closed >&3; echo left open >&4; pause; exec 3>&-; pause'
	kill_daemon
	resume
	kill_daemon
	resume
	same "$(cat status output) $(stored f), $(stored g)" '0 closed, left open'
}

@test "no line is lost or repeated, whenever daemons die" {
	has local || return 0
	count=$(inside 'python3 "$suite/calls.py" harried')
	stored log | cmp - <(seq "$count")
}

@test "sets stop stores the files that are open, and their writers go on" {
	until_pause 'exec 3>>f; echo one >&3; pause; echo two >&3'
	sets stop
	same "$(stored f)" one
	resume
	same "$(cat status output) $(stored f | xargs)" '0 one two'
}

@test "writes that die with the daemon and their writer are reported" {
	inside 'echo old >f'
	runner=(sets run)
	until_pause 'exec 3<>f; echo new >&3; pause'
	kill_daemon
	kill -KILL "$(cat paused)"
	eventually test -e status
	contains "$(cat output)" 'its last writes are lost'
	same "$(stored f)" old
}

conflict() {
	until_pause 'exec 3<>f; echo '"$1"' >&3; pause'
	elsewhere 'echo "theirs, and longer" >f'
	resume
}

@test "a file that someone else changed is not overwritten, and the writer's version is kept" {
	inside 'echo first >f'
	conflict mine!
	same "$(cat status)" 1
	contains "$(cat output)" "/f: it was changed by someone else while it was open; kept as $(kept_ids)"
	same "$(inside 'cat f')" 'theirs, and longer'

	sets stop
	contains "$(sets status)" 'kept writes: 1'
	run -1 sets sync
	contains "$output" "/f: it has been changed by someone else; kept as $(kept_ids)"
	run -1 sets sync --to "$view/f" "$(kept_ids)"
	sets sync --to saved "$(kept_ids)"
	same "$(cat saved), $(kept_ids)" 'mine!, '
}

@test "a kept write can be forced or given up" {
	inside 'echo first >f'
	conflict mine!
	sets sync --force "$(kept_ids)"
	same "$(stored f)" 'mine!'
	conflict again
	sets sync --discard "$(kept_ids)"
	same "$(stored f), $(kept_ids)" 'theirs, and longer, '
}

@test "sets run fails if a write did, though its command never knew" {
	inside 'echo first >f'
	runner=(sets run)
	until_pause '{ echo mine; pause; } 1<>f'
	elsewhere 'echo "theirs, and longer" >f'
	resume
	same "$(cat status)" 1
	contains "$(cat output)" '/f: it was changed by someone else'
	sets run true
}

@test "an appender's lines go after those that someone else added" {
	inside 'echo one >log'
	until_pause 'exec 3>>log; pause; echo three >&3; sync log; pause; echo five >&3'
	elsewhere 'echo two >>log'
	resume
	inside 'echo four >>log'
	resume
	same "$(cat status output) $(stored log | xargs)" '0 one two three four five'
}

@test "on a full disk the old version stays, and sets sync stores the new one later" {
	has local || return 0
	need unshare
	unshare -Urm true || skip 'no user namespaces'
	inside 'echo old >f; echo one >log'
	sets stop
	head -c 300k /dev/urandom >noise
	cp -a "$store" copy
	cat >script <<-'EOF'
		mount -t tmpfs -o size=2m tmpfs "$store"
		cp -a copy/. "$store"
		trap 'sets stop' EXIT
		head -c 3m /dev/zero >"$store/filler" || true
		sets run cp noise "$view/f" || echo refused
		sets run sh -c 'cat noise >>"$view/log"' || echo refused
		sets stop
		sets run cat "$view/f" "$view/log"
		sets sync || echo refused
		rm "$store/filler"
		sets sync
		sets run cat "$view/f" | cmp - noise
		sets run cat "$view/log" | cmp - <(echo one; cat noise)
	EOF
	run --separate-stderr -0 unshare -Urm bash -euo pipefail script
	same "$output" $'refused\nrefused\nold\none\nrefused'
	contains "$stderr" '/f: No space left on device'
}

@test "a kept write is private, and a vault's is encrypted" {
	inside 'echo first >f'
	conflict secret-words
	if [[ $view == */.Vault* ]]; then
		run -1 grep -r -e secret-words -e "$view/f" "$SETS_HOME"
	else
		same "$(grep -rl secret-words "$SETS_HOME")" "$SETS_HOME/state/kept/$(kept_ids)"
	fi
	same "$(stat -c %a "$SETS_HOME/state/kept" "$SETS_HOME"/state/kept/*)" $'700\n600'
}

@test "a reader goes on after the daemon has died" {
	inside 'seq 3 >f'
	until_pause 'exec <f; pause; sort -r'
	kill_daemon
	resume
	same "$(cat status output | xargs)" '0 3 2 1'
}
