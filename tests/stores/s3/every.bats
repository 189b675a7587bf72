#!/usr/bin/env bats
# What every store does, against its real server. The other stores' folders link to this.
# shellcheck disable=SC2016,SC2154 # code is expanded where it runs; place.bash sets the names

load place

@test "wildcards, in each tool" {
	echo 'one ERROR' | put a.log
	echo 'two ERROR' | put old/b.log
	echo 'three ERROR' | gzip | put old/deep/c.log.gz
	put empty </dev/null
	same "$(scat "$at/*.log")" 'one ERROR'
	same "$(sgrep --ordered ERROR "$at/**/*.log")" "$at/a.log:one ERROR"$'\n'"$at/old/b.log:two ERROR"
	same "$(sgrep -rh ERROR "$at" | sort | xargs)" 'one ERROR three ERROR two ERROR'
	same "$(sls "$at" | sort | xargs)" 'a.log empty old'
	same "$(sls --larger 5 "$at/{a*,e*}")" "$at/a.log"
	same "$(scat "$at/empty" "$view/old/b.log")" 'two ERROR'
}

@test "odd names are read, listed, written and renamed, and can be pasted back" {
	names=('5% off' 'a+b c' 'n#1?' 'café' 'x*y' xzy '-rf' ' lead' "q'\"&<;\$(x)" '%41' 'b\s')
	for name in "${names[@]}"; do echo "$name" | put "d/$name"; done
	expected=$(printf '%s\n' "${names[@]}" | sort)
	same "$(scat "$at/d/*" | sort)" "$expected"
	same "$(scat "$at/d/x\*y")" 'x*y'
	sgrep -l '' "$at/d/*" >printed
	same "$(scat --from printed | sort)" "$expected"
	inside 'mkdir "e %+"; cd d; for name in *; do cp -- "$name" "../e %+/$name~"; mv "../e %+/$name"{~,}; done'
	for name in "${names[@]}"; do same "$(got "e %+/$name")" "$name"; done
}

@test "what is missing, or of the other kind, says so" {
	echo x | put d/f
	run -1 scat "$at/nothing" "$at/d" "$at/no/thing"
	contains "$output" "$at/nothing: No such file or directory"
	contains "$output" "$at/d: Is a directory"
	contains "$output" "$at/no/thing: No such file or directory"
	run -2 sls "$at/nothing/"
	contains "$output" 'No such file or directory'
	alike_errors='mkdir d e; echo x >d/f; for try in "mkdir d" "mkdir d/f" "mkdir no/d" "rmdir d" \
		"rmdir d/f" "unlink d" "unlink no" "mv -T e d" "mv d/f no/f" "ls d/f/"; do $try 2>&1 || true; done'
	inside 'rm -r d'
	alike "$alike_errors"
}

@test "a change on the server is seen at once, even of the same length" {
	for text in one two six; do
		echo "$text" | put f
		same "$(scat "$at/f")" "$text"
	done
}

@test "a big file is read whole, and in parts" {
	seq 900000 | tee big | put big
	inside 'tail -c 100000 big | cksum; dd if=big bs=1000 skip=3001 count=700 status=none | cksum' >parts
	same "$(cat parts)" "$(tail -c 100000 big | cksum; dd if=big bs=1000 skip=3001 count=700 status=none | cksum)"
	scat "$at/big" | cmp - big
	sets cache clear
	scat "$at/big" | cmp - big
}

@test "a file that changes while it is open is never mixed" {
	seq 900000 | put big
	until_pause 'exec 3<big; dd bs=10 count=1 status=none <&3 >/dev/null; pause; cat <&3 >"$outside/rest"'
	seq 900001 | tr 1 2 | put big
	resume
	contains "$(cat output)" 'Stale file handle'
	cmp -n "$(stat -c %s rest)" rest <(seq 900000 | tail -c +11)
}

@test "create, overwrite, append, rename, remove and mkdir leave just what they should" {
	inside 'mkdir -p a/b gone; echo one >a/f; echo two >a/f; echo three >>a/f; echo g >a/b/g; echo old >h
		mv a c; mv c/b/g h; sed -i s/two/2/ c/f; echo x >x; rm x; rmdir gone'
	same "$(all_files | xargs), $(got c/f | xargs), $(got h)" 'c/f h, 2 three, g'
	sets stop
	same "$(inside 'find . | sort | xargs')" '. ./c ./c/b ./c/f ./h'
}

@test "a file has the same size and time after close, in a listing, and later" {
	first=$(inside 'echo words >f; stat -c "%s %Y" f')
	sets stop
	same "$(inside 'stat -c "%s %Y" f')" "$first"
	sets stop
	same "$(inside 'find . -name f -printf "%s %Ts"')" "$first"
	[ "${first#* }" -gt $((EPOCHSECONDS - 100)) ]
}

@test "rmdir loses no file that starts with a dot" {
	echo precious | put d/.hidden
	if has dots; then
		run -1 inside 'rmdir d'
		same "$(inside 'ls -A d')" .hidden
	else
		inside 'rmdir d; [ ! -e d ]'
	fi
	same "$(got "$(all_files)")" precious
}

@test "the upload overlaps the writing, and nobody sees half of the file" {
	echo old | put f
	go_through_relay
	until_pause 'exec 3>f; head -c 60M /dev/zero >&3; pause; echo end >&3'
	# FTP's data does not pass through the relay.
	has_sent() { [ "$(relay_count up)" -gt $((15 << 20)) ] || [ -n "$(find "$store" -size +15M)" ]; }
	eventually has_sent
	same "$(got f), $(elsewhere 'ls -A')" 'old, f'
	resume
	same "$(cat status output), $(all_files)" '0, f'
	got f | cmp - <(head -c 60M /dev/zero; echo end)
	[ "$(relay_count up)" -lt $((65 << 20)) ]
}

@test "a file that someone else changed, made or removed meanwhile is left so, and ours is kept" {
	echo first | put f
	echo first | put removed
	until_pause 'exec 3<>f 4>new 5<>removed; for fd in 3 4 5; do echo mine >&$fd; done; pause'
	echo 'theirs, and longer' | put f
	echo theirs | put new
	rotate removed away
	resume
	contains "$(cat output)" '/f: it was changed by someone else'
	same "$(got f), $(got new), $(all_files | xargs)" 'theirs, and longer, theirs, away f new'
	same "$(kept_ids | wc -l)" 3
}

@test "sets cp copies a tree there, within, and back" {
	mkdir -p src/a/b
	seq 10 >src/a/small
	seq 2500000 >src/a/b/big
	: >'src/no thing'
	sets cp 'src/**/*' "$at/one/"
	got one/a/b/big | cmp - src/a/b/big
	sets cp "$at/one/**/*" "$at/two/"
	sets cp "$at/two/**/*" back/
	diff -r src back
}

@test "archives are read in place" {
	need zip
	mkdir src
	seq 200000 >src/numbers
	echo needle >src/note
	tar cz src | put a.tar.gz
	zip -qr packed.zip src
	put a.zip <packed.zip
	same "$(sgrep --ordered -l needle "$at/a.{tar.gz,zip}/**/n*e")" "$at/a.tar.gz/src/note"$'\n'"$at/a.zip/src/note"
	inside 'cat a.zip/src/numbers' | cmp - src/numbers
}

@test "an archive that is rewritten at the same size, within a second, is read anew" {
	for text in aaa bbb ccc ddd; do
		echo $text >note
		tar cf $text.tar note
	done
	for text in aaa bbb ccc ddd; do
		sets cp $text.tar "$at/same.tar"
		same "$(scat "$at/same.tar/note")" $text
	done
}

@test "a compressed view" {
	need zstd
	echo one | gzip | put old.gz
	inside 'cd .Compress; echo two >>old; seq 100000 >new; echo end >>new; sed -i 1d new
		for word in ash elm oak; do echo $word >tree; [ "$(cat tree)" = $word ]; done'
	same "$(all_files | xargs), $(got old.gz | gzip -d | xargs)" 'new.zst old.gz tree.zst, one two'
	got new.zst | zstd -d | cmp - <(seq 2 100000; echo end)
}

@test "a vault" {
	sets key new tester --no-passphrase
	sets vault init "$at/team"
	inside 'cd team/.Vault; mkdir d; echo secret-words >d/f; seq 300000 >big; mv d e; echo more >>e/f
		echo x >gone; rm gone; for word in ash elm oak; do echo $word >tree; [ "$(cat tree)" = $word ]; done'
	sets stop
	same "$(scat "$at/team/.Vault/e/f" | xargs), $(sls "$at/team/.Vault" | sort | xargs)" 'secret-words more, big e tree'
	scat "$at/team/.Vault/big" | cmp - <(seq 300000)
	sets vault verify "$at/team"
	run -1 sgrep -r secret-words "$at/team"
}

@test "--follow hears growth, new members and a rotation" {
	shows() { [ "$(xargs <out)" = "$1" ]; }
	echo one | put app.log
	start sh -c 'exec "$@" >out 2>errors' - scat --follow "$at/*.log"
	eventually shows one
	printf 'one\ntwo\n' | put app.log
	eventually shows 'one two'
	echo three | put new.log
	eventually shows 'one two three'
	kill -STOP "$started"
	printf 'one\ntwo\nfour\n' | put app.log
	rotate app.log app.log.1
	echo five | put app.log
	kill -CONT "$started"
	eventually shows 'one two three four five'
	same "$(cat errors)" ''
}

@test "a lost connection is made again, and a server that has gone is an error" {
	echo one | put f
	go_through_relay
	same "$(scat "$at/f")" one
	stop_server
	run -1 scat "$at/f"
	contains "$output" 'Connection refused'
	listen_port=$port start_relay "$top_port" 0
	echo two >two
	sets cp two "$at/f"
	same "$(scat "$at/f")" two
}
