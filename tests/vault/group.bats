#!/usr/bin/env bats
# Making, joining and managing a vault, and getting everything out of one.
# shellcheck disable=SC2016,SC2154 # code is expanded where it runs; run sets stderr

load team
load ../lib/servers

sample=$BATS_TEST_DIRNAME/../samples/vault

describe() { (cd "$1" && find . -mindepth 1 -printf '%y %m %Ts %p %l\n' -type f -printf '%n %p\n' | sort && checksums .); }

@test "init makes a link that dangles without the shim, and refuses what would stay plain" {
	found
	same "$(readlink notes)" "/sets/file$(pwd -P)/team/.Vault"
	run ! cp alice.pub notes/
	run ! cp alice.pub team/.Vault/
	run ! mkdir team/.Vault
	run -1 as alice sets vault init team
	contains "$output" 'already holds a vault'
	mkdir full && touch full/secret
	run -1 as alice sets vault init full
	contains "$output" 'it holds secret'
	run -1 as alice sets vault init other notes
	contains "$output" 'cannot make the link notes: File exists'
	git init -q other
	as alice sets vault init other
	same "$(as alice sets vault fingerprint notes/ 2>&1)" "$(as alice sets vault fingerprint ./team/../team/.Vault)"
}

@test "a new member reads old files at once, and adding them changes no file" {
	found
	does alice 'mkdir notes/d; echo old >notes/d/f; seq 90000 >notes/big; : >notes/empty'
	before=$(checksums team)
	admit bob reader
	same "$(checksums team | grep -v group/000002)" "$before"
	same "$(does bob 'cat notes/d/f; tail -n1 notes/big; cp notes/empty .; stat -c %s empty notes/empty' | xargs)" 'old 90000 0 0'
	same "$(as bob sgrep -r -e old -e '^90000' team/.Vault | sort | xargs)" 'team/.Vault/big:90000 team/.Vault/d/f:old'
	same "$(as bob sls notes/ | sort | xargs), $(as bob scat 'team/.Vault/*/f')" 'big d empty, old'
}

@test "a reader's every write fails with EACCES, and only an admin changes the group" {
	found
	does alice 'mkdir notes/d; echo old >notes/f'
	admit bob reader
	before=$(checksums team)
	for code in 'echo x >f' 'echo x >>f' 'touch new' 'mkdir e' 'rmdir d' 'rm -f f' 'mv f g' 'ln -s f l' 'ln f l' 'chmod 600 f'; do
		run -1 does bob "cd notes; $code"
		contains "$output" 'Permission denied'
	done
	run -1 as bob sets vault add team --admin bob.pub
	contains "$output" 'bob is only a reader'
	same "$(checksums team)" "$before"
	as alice sets vault add team --writer bob.pub
	does bob 'echo new >notes/f'
	run -1 as bob sets vault revoke team alice
	same "$(as alice sets vault ls team | cut -f1,2,4 | xargs)" 'alice 1 ./ alice 1 d/ bob 1 f'
	same "$(as alice sets vault add team --reader bob.pub) $(as bob scat notes/f)" 'f new'
}

@test "a vault is refused until it is joined at that place, with the right fingerprint" {
	found
	does alice 'echo words >notes/f'
	cp -a team copy
	rm copy/.Vault
	run -1 as alice scat copy/.Vault/f
	contains "$output" 'not pinned'
	run -1 as alice sets vault fingerprint copy
	as alice sets vault init other
	run -1 as alice sets vault join copy "$(as alice sets vault fingerprint other)"
	contains "$output" 'not the vault that has that fingerprint'
	run -1 as alice sets vault join copy 1234
	run -1 as alice scat copy/.Vault/f
	as alice sets vault join copy "$(as alice sets vault fingerprint team | tr a-f A-F | sed 's/..../& /g')"$'\r' link
	same "$(does alice 'cat link/f')" words
	cmp team/.Vault copy/.Vault
	person mallory
	join mallory team
	run -1 as mallory scat team/.Vault/f
	contains "$output" 'no key of yours is a member'
}

@test "revoking lists and keeps the member's files, and shuts them out of what follows" {
	found
	admit bob writer
	does bob 'mkdir notes/his; echo one >notes/his/f; ln -s his notes/l'
	does alice 'echo hers >notes/g'
	hers=$(cksum "$(head_of g)")
	cp -a team stale
	same "$(as alice sets vault revoke team bob | xargs)" 'his his/f l'
	same "$(members alice), $(cksum "$(head_of g)")" "alice admin, $hers"
	does alice 'echo later >notes/since'
	same "$(as alice sets vault ls team | grep since | cut -f1,2 | xargs), $(as alice scat notes/l/f)" 'alice 2, one'
	refused bob since 'the key bob was revoked'
	run -1 as alice sets vault revoke team bob
	contains "$output" 'no member is named bob'

	# He keeps the old group, and copies files to and from the real store.
	as bob sets vault join stale "$(cut -c-32 <(as alice sets vault fingerprint team))" old
	rsync -a --ignore-existing team/tree stale/
	run -1 as bob scat stale/.Vault/since
	contains "$output" 'no key of yours opens it'
	does bob 'echo forged >old/late'
	rsync -a --ignore-existing stale/tree team/
	refused alice late 'signed by bob, who was revoked'

	person carol
	run -1 join carol stale
	contains "$output" 'older than the fingerprint'
}

@test "the last admin cannot be removed" {
	found
	run -1 as alice sets vault revoke team alice
	contains "$output" 'the last admin cannot be removed'
	run -1 as alice sets vault add team --writer alice.pub
	contains "$output" 'the last admin cannot be removed'
	admit bob admin
	run -1 as alice sets vault revoke team alice
	contains "$output" 'another admin'
	same "$(as bob sets vault revoke team alice)" .
	same "$(members bob)" 'bob admin'
	as bob sets vault verify team
}

@test "init --like copies the group, but no key" {
	found
	admit bob writer
	admit carol reader
	as alice sets vault revoke team carol
	as bob sets vault init --like team second
	as alice sets vault join second "$(as bob sets vault fingerprint second)"
	same "$(members alice second)" 'alice admin bob admin'
	does alice 'echo shared >/sets/file$PWD/second/.Vault/f'
	same "$(as bob scat second/.Vault/f)" shared
	[ "$(as bob sets vault fingerprint second | cut -c-32)" != "$(as bob sets vault fingerprint team | cut -c-32)" ]
}

@test "rekey replaces every stored name and byte, and export gives all back with no daemon" {
	found
	admit bob reader
	mkdir -p tree/{sub/deep,empty} && cd tree
	seq 90000 >sub/big
	echo a >$'new\nline \xff' && echo b >"sub/deep/$(printf 'n%.0s' {1..255})" && echo c >./-dash && : >zero
	ln -s ../-dash sub/link && ln -s /etc outside && ln sub/big sub/hard
	chmod 750 sub && chmod 400 ./-dash && touch -hd 2001-02-03 sub/* sub
	cd ..
	does alice 'cp -a tree/. notes/'
	as bob sets vault verify team
	find team/tree team/data -type f -exec cksum {} + >before
	as alice sets vault rekey team
	find team/tree team/data -type f -exec cksum {} + >after
	same "$(wc -l <after)" "$(wc -l <before)"
	same "$(cut -d' ' -f1 before after | sort | uniq -d)" ''
	same "$(awk '{ print $3 }' before after | sort | uniq -d | grep -vc "tree/0\{32\}/")" 0
	same "$(as alice sets vault ls team | cut -f2 | sort -u)" 2

	run -0 as bob sets vault export team out
	same "$output" ''
	same "$(describe out)" "$(describe tree)"
	[ ! -d "$BATS_TEST_TMPDIR/users/bob/run" ]
	run -0 as bob sets vault verify team
	same "$output" ''
	run -1 as bob sets vault export team out
	contains "$output" 'out is not empty'
	run -1 as bob sets vault export team team/plain
	[ ! -e team/plain ]
}

@test "the copy that an interrupted rekey leaves can be adopted and removed" {
	need strace
	found
	does alice 'cd notes; mkdir sub; seq 90000 >sub/big; echo one >a; ln a sub/b'
	# Its first rename would point the root at the copies of its entries.
	ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0 run ! as alice strace -fo trace -e trace=/^rename \
		-e inject=/^rename:signal=KILL sets vault rekey team
	run -1 as alice sets vault verify team
	contains "$output" 'no name leads to this directory'
	does alice "rm -r notes/$(as alice sets vault verify --adopt team); rm notes/a"
	as alice sets vault rekey team
	as alice sets vault verify team
	same "$(does alice 'cat notes/sub/b; tail -n1 notes/sub/big' | xargs)" 'one 90000'
}

@test "verify finds what is unused, and prunes it when it is old" {
	found
	does alice 'seq 90000 >notes/big'
	cp -a team/data earlier
	does alice 'seq 2 90000 >notes/big'
	cp -a earlier/. team/data/
	echo oops >team/plain.txt
	run -0 as alice sets vault verify --prune team
	contains "$output" 'plain.txt is no part of the vault'
	contains "$output" '3 stored files are unused'
	rm team/plain.txt
	find team/data -exec touch -d '2 hours ago' {} +
	run -0 as alice sets vault verify --prune team
	same "$output$(find team/data -mindepth 1 | wc -l)" 4
	as alice scat notes/big | cmp - <(seq 2 90000)
}

@test "a vault on a web server is read in place, and only ciphertext is cached" {
	found
	does alice 'mkdir notes/confidential; seq -f "confidential %g" 50000 >notes/confidential/big'
	start_nginx "$PWD"
	run -1 as alice scat "$url/team/.Vault/confidential/big"
	contains "$output" 'not pinned'
	join alice "$url/team/" web
	same "$(as alice sgrep -hc confidential "$url/.MaxAge=0/team/.Vault/*/big")" 50000
	same "$(does alice 'tail -n1 web/confidential/big')" 'confidential 50000'
	run -1 does alice 'echo >web/new'
	contains "$output" 'Read-only file system'
	as alice sets vault verify "$url/team"
	nowhere confidential "$BATS_TEST_TMPDIR/users" "$server_log"
	[ -n "$(find "$BATS_TEST_TMPDIR/users/alice/cache" -type f -size +100k)" ]
}

@test "the sample of format 1 opens, with its key and its ledger" {
	mkdir -p "$SETS_HOME/data/keys"
	cp "$sample/alice.key" "$SETS_HOME/data/keys/"
	cp -R "$sample/store" team
	sets vault join team "$(cat "$sample/fingerprint")"
	sets key unlock --passphrase-file <(echo sample)
	sets vault verify team
	sets vault export team out
	same "$(describe out)" "$(cat "$sample/contents")"
	same "$(sets vault members team | cut -f1,2 | xargs)" 'alice admin carol admin dave reader'

	ledger=$(echo "$SETS_HOME"/data/vaults/*.db)
	rm "$ledger"
	sqlite3 "$ledger" <"$sample/ledger.sql"
	sets vault verify team
	rm "team/$(sets vault ls team | awk '$4 == "hello.txt" { print $3 }')"
	rm "$ledger" && sqlite3 "$ledger" <"$sample/ledger.sql"
	run -1 sets vault verify team
	contains "$output" 'hello.txt: gone since you saw it'
}

@test "a second reader, written from docs/vault-format.md, reads the sample and a new vault" {
	python3 -c 'import cryptography' || need python3-cryptography
	python3 "$BATS_TEST_DIRNAME/reader.py" "$sample/store" "$sample/alice.key" sample "$(cat "$sample/fingerprint")" out
	same "$(describe out)" "$(cat "$sample/contents")"
	found
	does alice 'cp -a out/. notes/; mv notes/big notes/docs/moved'
	python3 "$BATS_TEST_DIRNAME/reader.py" team "$BATS_TEST_TMPDIR/users/alice/data/keys/alice.key" '' \
		"$(as alice sets vault fingerprint team)" new
	mv out/big out/docs/moved
	same "$(checksums new)" "$(checksums out)"
}
