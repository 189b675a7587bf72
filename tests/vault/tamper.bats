#!/usr/bin/env bats
# What the storage may do, seen through the tools and the shim with a daemon that has already read
# the files. tests/unit/vault_trust.c has every byte, and the forgeries that need a member's keys.
# shellcheck disable=SC2016,SC2154 # code is expanded where it runs; run sets stderr

load team

setup() {
	common_setup
	found
	does alice 'cd notes; mkdir d e; echo one >a; echo two >b; echo three >d/f; echo four >e/f; seq 90000 >big
		cat a b d/f e/f big >/dev/null'
	cp -a team good
}

restore() {
	rsync -a --delete --checksum good/ team/
	as alice sets vault verify team
}

# flip FILE OFFSET, in place. A negative offset counts from the end.
flip() {
	perl -e 'open F, "+<", $ARGV[0] or die; seek F, $ARGV[1], $ARGV[1] < 0 ? 2 : 0; read F, $_, 1;
		seek F, -1, 1; print F $_ ^ "\x10"' -- "$1" "$2"
}

swap() { mv "$1" swapped && mv "$2" "$1" && mv swapped "$2"; }

@test "a flipped bit, in a head, its content, a segment or a group file" {
	flip "$(head_of a)" 60
	refused alice a 'does not decrypt'
	restore
	flip "$(head_of a)" -1
	refused alice a 'not the one that was signed'
	same "$(as alice scat notes/b)" two
	restore
	for segment in team/data/*/*; do flip "$segment" 300; done
	refused alice big 'not the one that was signed'
	restore
	flip team/group/* 50
	refused alice a 'the group file group/000001'
}

@test "a truncated or extended file" {
	truncate -s -1 "$(head_of a)"
	refused alice a 'cut short or extended'
	restore
	echo >>"$(head_of a)"
	refused alice a 'cut short or extended'
	restore
	truncate -s +1 team/data/*/*
	refused alice big 'cut short or extended'
	rm team/data/*/*
	refused alice big 'not yet synced'
}

@test "two files, or two directories, swapped" {
	swap "$(head_of a)" "$(head_of b)"
	refused alice a 'moved from another name'
	restore
	swap "$(head_of d/)" "$(head_of e/)"
	refused alice d/f 'moved from another name'
	restore
	first=$(head_of d/f) second=$(head_of e/f)
	swap "$first" "$second"
	refused alice d/f 'moved from another name'
	restore
	swap "${first%/*}" "${second%/*}"
	refused alice e/f ''
	run -2 as alice sgrep -r . notes/e
	contains "$output" 'notes/e/damaged-'
}

@test "a file moved in from another vault, or the vault replaced by another" {
	as alice sets vault init --like team other
	does alice 'echo foreign >/sets/file$PWD/other/.Vault/a'
	cp "$(head_of a other)" "$(head_of a)"
	refused alice a 'no key of yours opens it'
	restore
	rm -r team && cp -a other team
	refused alice a 'another vault than the one that was pinned'
	run -1 does alice 'echo secret >notes/new'
	same "$(checksums team)" "$(checksums other)"
	as alice sets vault join team "$(as alice sets vault fingerprint other)"
	same "$(as alice scat notes/a)" foreign
}

@test "an older file put back is refused, by whoever saw the newer, until it is accepted" {
	admit bob reader
	does alice 'echo newer >notes/a; echo newer >notes/d/f; rm notes/b'
	same "$(as bob scat notes/a)" newer
	cp -a good/tree team/
	as alice sets stop
	refused alice a "you have seen a newer version. If that was meant, run 'sets vault accept'"
	refused alice b 'it was removed'
	refused bob a 'rolled back'
	same "$(as alice sets vault accept team ./a)" a
	same "$(as alice scat notes/a)" one
	refused alice d/f 'rolled back'
	same "$(as alice sets vault accept team | xargs)" 'b d/f'
	does alice 'echo newest >notes/a'
	same "$(as bob scat notes/{a,b,d/f} | xargs)" 'newest two three'
	as alice sets vault verify team
}

@test "an older group put back is refused, and nothing is written under it" {
	admit bob reader
	as alice sets vault revoke team bob
	rm team/group/000003-*
	refused alice a 'the group was rolled back'
	run -1 does alice 'echo secret >notes/new'
	run -0 as alice sets vault accept team
	contains "$output" 'an older group was accepted'
	same "$(as alice scat notes/a), $(members alice)" 'one, alice admin bob reader'
}

@test "a file that the storage removed is named by verify, and one that a member moved is not" {
	admit bob writer
	does bob 'mv notes/a notes/d/moved'
	as alice sets vault verify team
	rm "$(head_of b)"
	run -1 as alice sets vault verify team
	contains "$output" 'team/.Vault/b: gone since you saw it'
	same "$(as alice sets vault accept team b)" b
	as alice sets vault verify team
}

@test "a stored file or folder replaced by a symbolic link" {
	head=$(head_of a) folder=$(dirname "$(head_of d/f)")
	ln -sf "$PWD/good/${head#team/}" "$head"
	refused alice a 'replaced by a link'
	echo precious >victim
	ln -sf "$PWD/victim" "$head"
	run -1 does alice 'echo secret >notes/a'
	same "$(cat victim)" precious
	restore
	for segment in team/data/*/*; do ln -sf "$PWD/good/${segment#team/}" "$segment"; done
	refused alice big 'replaced by a link'
	restore
	rm -r "$folder" && ln -s "$PWD/good/${folder#team/}" "$folder"
	refused alice d/f 'not a directory'
	before=$(checksums good)
	run -1 does alice 'echo secret >notes/d/new'
	run -1 does alice 'rm notes/d/f'
	same "$(checksums good)" "$before"
}

@test "what is damaged can be removed, and export saves the rest" {
	flip "$(head_of a)" -1
	flip "$(head_of d/)" 60
	run -1 as alice sets vault export team out
	contains "$output" 'team/.Vault/a: damaged'
	same "$(cat out/b out/e/f out/recovered-*/f | xargs)" 'two four three'
	[ ! -e out/a ]
	does alice 'rm -f notes/a notes/damaged-*'
	name=$(as alice sets vault verify --adopt team)
	does alice "mv notes/$name notes/d"
	same "$(as alice scat notes/d/f)" three
	as alice sets vault verify team
}

@test "with a directory planted at .Vault, no plaintext reaches the store or leaves it" {
	need git rsync
	rm team/.Vault && mkdir team/.Vault && echo planted >team/.Vault/a
	does alice 'echo confidential >notes/new; cat notes/a >seen; rsync -a team/ copy/
		git init -q team; git -C team add .; git -C team -c user.name=t -c user.email=t@example.com commit -qm store
		git clone -q team clone; git -C team grep -I . >tracked
		rm team/.Vault/a; git -C team checkout -q .; rsync -a --delete clone/.Vault team/'
	same "$(cat seen) $(as alice scat team/.Vault/{a,new} | xargs)" 'one one confidential'
	same "$(ls copy/.Vault) $(cat {team,copy,clone}/.Vault/a | xargs)" 'a planted planted planted'
	nowhere confidential team copy clone tracked
	run -1 as alice sets vault verify team
	contains "$output" '.Vault is not a plain file'
}

@test "a path that climbs out of the plaintext does not land in the store" {
	does alice 'cd notes; cp a ../first; tar cf ../second.tar d; cd d; cat f >../../third; cp f /sets/file"$HOME"/../work/team/.Vault/../fourth'
	same "$(cat first third fourth | xargs) $(tar tf second.tar | xargs)" 'one three three d/ d/f'
	same "$(checksums team)" "$(checksums good)"
}

@test "no plaintext name or content is on any disk, during a write or after it" {
	export TMPDIR=$BATS_TEST_TMPDIR/tmp
	mkdir "$TMPDIR"
	as alice sets stop
	# The words are put together here, so that this test's own files do not have them.
	export word=classi
	word+=fied
	as alice start_pausing 'cd notes; mkdir $word; cd $word; ln -s $word-target $word-link
		exec 3>$word-open 4>$word-unlinked 5>>.Compress/$word-log; rm $word-unlinked
		for fd in 3 4 5; do head -c 20M <(yes $word) >&$fd; done
		echo $word >$word-small; echo $word | gzip >$word.gz; cat .Compress/$word $word.gz/$word >/dev/null
		tar cf $word.tar $word-small; cat $word.tar/$word-small >/dev/null
		pause' env LD_PRELOAD="$SETS_SHIM" bash -euo pipefail -c
	search() {
		nowhere "$word" "$BATS_TEST_TMPDIR"
		same "$(find "$BATS_TEST_TMPDIR" -name "*$word*" -o -lname "*$word*")" ''
	}
	search
	# Files without a name, too.
	for fd in "/proc/$(cat "$BATS_TEST_TMPDIR/users/alice/run/pid")"/fd/*; do
		[[ -f $fd && $(readlink "$fd") != /memfd:* ]] || continue
		run ! grep -qs "$word" "$fd"
	done
	resume
	same "$(cat status output)" 0
	same "$(as alice sgrep -c "^$word\$" "notes/$word/.Compress/$word-log")" $(((20 << 20) / 11))
	as alice sets vault verify team
	search
	as alice sets stop
	search
}
