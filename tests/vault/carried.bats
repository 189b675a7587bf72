#!/usr/bin/env bats
# A vault carried by git and by rsync. The recoveries are those of docs/vault.md.
# shellcheck disable=SC2016,SC2154 # code is expanded where it runs; run sets stderr

load team

export GIT_AUTHOR_NAME=t GIT_AUTHOR_EMAIL=t@example.com GIT_COMMITTER_NAME=t GIT_COMMITTER_EMAIL=t@example.com

save() { git -C "$1" add -A && git -C "$1" commit -qm change; }

# alice has `team` and the link `notes`; bob, who has this role, a clone `clone` and the link `his`.
two_clones() {
	need git
	git init -qb main team
	found
	admit bob "$1"
	does alice 'cd notes; mkdir d; echo one >a; echo two >d/b; seq 90000 >big'
	save team
	git clone -q team clone
	join bob clone his
}

pull() { save team && save clone && git -C team pull -q --no-rebase --no-edit ../clone main; }

@test "only what changed gets new ciphertext" {
	two_clones writer
	does alice 'cd notes; cat a big >/dev/null; chmod 644 a; : >>a; rsync -a ./ "$HOME/copy/"; rsync -a "$HOME/copy/" ./
		echo temporary >d/.swp; rm d/.swp'
	same "$(git -C team status --porcelain)" ''
	does alice 'echo X | dd of=notes/big bs=1 seek=300000 conv=notrunc status=none'
	same "$(git -C team status --porcelain | cut -c-7 | sort | xargs)" 'D data M tree ?? data'
	save team
	does alice 'mv notes/d notes/e'
	same "$(git -C team status --porcelain | cut -c-7 | sort | xargs)" 'D tree ?? tree'
}

@test "two members who change different files merge cleanly" {
	two_clones writer
	does alice 'cd notes; sed -i s/one/hers/ a; echo x >d/new; touch 4913; rm 4913; mv d e'
	does bob 'cd his; sed -i s/two/his/ d/b; echo y >d/other; touch 4913; rm 4913; echo end >>big'
	pull
	git -C clone pull -q ../team main
	for side in alice:notes bob:his; do
		same "$(does "${side%:*}" "cd ${side#*:}; cat a e/b e/new e/other; tail -n1 big" | xargs)" 'hers his x y end'
	done
	as alice sets vault verify team
	as bob sets vault verify clone
}

@test "a conflict on one file shows, and either side can be recovered" {
	two_clones writer
	does alice 'echo hers >notes/a; echo hers | dd of=notes/big conv=notrunc status=none'
	does bob 'echo his >his/a; echo his >>his/big'
	run -1 pull
	conflicts=$(git -C team diff --name-only --diff-filter=U)
	same "$(as alice sets vault ls team | grep -F "$conflicts" | cut -f4 | xargs)" 'a big'

	git -C team checkout -q HEAD -- data
	git -C team checkout -q MERGE_HEAD -- data
	same "$(does alice 'cat notes/a; head -n1 notes/big; cp notes/a mine' | xargs)" 'hers hers'
	# shellcheck disable=SC2086 # stored names have no spaces
	git -C team checkout -q --theirs -- $conflicts
	same "$(does alice 'cat notes/a; head -n1 notes/big; tail -n1 notes/big' | xargs)" 'his 1 his'
	contains "$(as alice sets status)" 'concurrent versions seen in vaults: 2'
	run -1 as alice sets vault verify team
	contains "$output" 'team/.Vault/a: concurrent'

	does alice 'cat mine >>notes/a'
	same "$(as alice sets vault accept team)" big
	save team
	git -C clone pull -q ../team main
	same "$(as bob scat his/a | xargs)" 'his hers'
	as bob sets vault verify clone
}

@test "a directory that both made shows as a conflict, and both are kept" {
	two_clones writer
	does alice 'mkdir notes/new; echo hers >notes/new/f'
	does bob 'mkdir -p his/new/sub; echo his >his/new/sub/g'
	run -1 pull
	same "$(as alice sets vault ls team | grep -F "$(git -C team diff --name-only --diff-filter=U)" | cut -f4)" new/
	run -1 as alice sets vault verify team
	contains "$output" 'no name leads to this directory'
	name=$(as alice sets vault verify --adopt team)
	does alice "mv notes/$name/* notes/new/; rmdir notes/$name"
	same "$(as alice scat notes/new/f notes/new/sub/g | xargs)" 'hers his'
	as alice sets vault verify team
}

@test "a file that both renamed is reported, and rekey will not part the two" {
	two_clones writer
	does alice 'mv notes/big notes/x'
	does bob 'mv his/big his/y'
	pull
	run -1 as alice sets vault verify team
	contains "$output" "team/.Vault/y: it shares its segments with 'x'"
	run -1 as alice sets vault rekey team
	does alice 'cp notes/x notes/z; rm notes/x notes/y'
	as alice sets vault verify team
}

@test "a forked group stops writes until an admin merges, and revocations win" {
	two_clones admin
	for name in carol dave; do person "$name"; done
	as alice sets vault add team --reader carol.pub
	save team
	git -C clone pull -q ../team main
	as alice sets vault revoke team carol
	as bob sets vault add clone --writer carol.pub
	as bob sets vault add clone --writer dave.pub
	as bob sets vault rekey clone
	does bob 'echo his >his/new'
	pull
	same "$(as alice scat notes/new)" his
	run -1 does alice 'echo x >notes/a'
	run -1 as alice sets vault add team --reader carol.pub
	contains "$output" "'sets vault merge'"
	run -1 as alice sets vault verify team

	same "$(as alice sets vault merge team | cut -f1,2 | xargs)" 'alice admin bob admin dave writer'
	does alice 'echo merged >notes/a'
	join dave team
	same "$(as dave scat notes/{a,new} | xargs)" 'merged his'
	join carol team
	refused carol a revoked
	run -0 as alice sets vault merge team
	contains "$output" 'has not forked'
}

@test "a file rewritten at the same size within a second is copied by rsync -a" {
	need rsync
	found
	rsync -a team/ copy/
	join alice copy
	for i in 1 2 3 4 5 6; do
		does alice "$( ((i % 3)) || echo 'rm notes/f;') echo $i >notes/f"
		rsync -a team/ copy/
		same "$(as alice scat copy/.Vault/f)" "$i"
	done
}

@test "a git repository and a WAL database in a vault are whole in a clone of its store" {
	need sqlite3
	two_clones writer
	echo '* text eol=crlf' >"$HOME/attributes"
	git config --global core.attributesFile "$HOME/attributes"
	does alice 'cd notes; git init -q repo; cd repo; seq 999 >f; git add f 2>&1; git commit -qm one; git clone -q . ../again
		sqlite3 ../db "pragma journal_mode = wal; create table t as select value from generate_series(1, 50000)"'
	save team
	git -C clone pull -q ../team main
	same "$(does bob 'cd his; git -C repo fsck --strict; git -C again log --format=%s
		sqlite3 db "pragma integrity_check; select count(*) from t"' | xargs)" 'one ok 50000'
}
