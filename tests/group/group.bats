#!/usr/bin/env bats
# Groups of local directories: placement, quorums, conflicts, repair and the journal.
# shellcheck disable=SC2016 # code is expanded where it runs

load ../lib/common
load group

setup() {
	common_setup
	configure_local "$SETS_HOME"
	configure_local "$SETS_HOME.2"
	echo one >one
	echo two >two
}

teardown() {
	[ ! -d "$SETS_HOME.2/run" ] || elsewhere sets stop
	common_teardown
}

# As on another machine.
elsewhere() { SETS_HOME=$SETS_HOME.2 "$@"; }

@test "the tools, the shim, archives and .Compress work on a group, and copies are plain bytes" {
	seq 100000 >numbers
	tar czf t.tar.gz one
	shim mkdir "$G/dir"
	sets cp numbers t.tar.gz "$G/dir/"
	shim cp numbers "$G/.RepLevel=2/.Compress/dir/packed"
	sets sync
	same "$(holders numbers)" 'a b c'
	same "$(elsewhere sls "$G/dir" | sort)" $'numbers\npacked.zst\nt.tar.gz'
	same "$(elsewhere sgrep -c 99999 "group://g/**/{n,p}*" | sort)" $'group://g/dir/numbers:1\ngroup://g/dir/packed.zst:1'
	same "$(elsewhere scat "$G/dir/t.tar.gz/one")" one
	same "$(find a b c -name 'packed*.data' | wc -l)" 2
}

@test "odd names, links, modes and times are kept" {
	long=$(printf 'n%.0s' {1..255})
	for name in .hidden _under 'x.sets1.0000000000000001.data' $'new\nline é' "$long"; do
		put "$name" <one
		same "$(elsewhere scat "$G/$name")" one
	done
	shim bash -ec "cd $G; mkdir -m 700 .d; ln -s ../_under .d/link; chmod 751 _under; touch -d @86400 _under"
	same "$(elsewhere shim stat -Lc '%a %Y' "$G/.MaxAge=0/.d/link")" '751 86400'
	same "$(elsewhere shim ls -A "$G/.MaxAge=0" | LC_ALL=C sort)" \
		"$(printf '%s\n' .d .hidden _under $'new\nline é' "$long" x.sets1.0000000000000001.data | LC_ALL=C sort)"
	run -1 sets cp one "$G/sets-group.txt"
	contains "$output" 'keeps this name'
}

@test "cues place the copies, and a rewrite keeps their places" {
	for n in 1 2 3 4; do
		for kind in west east spread near together; do echo "$kind $n" >"$kind$n"; done
	done
	sets cp west? "$G/.RepLevel=1/.Site=west/"
	sets cp east? "$G/.RepLevel=2/.Site=East/"
	sets cp spread? "$G/.RepLevel=2/.RepSites=2/"
	sets cp near? "$G/.RepLevel=2/.RepSites=2/.Site=west/.SyncLevel=1/"
	shim mkdir -p "$G/set/sub"
	sets cp together[12] "$G/.RepLevel=1/set/.KeepTogether/"
	sets cp together[34] "$G/.RepLevel=1/set/.KeepTogether/sub/"
	sets cp one "$G/west1"
	sets sync
	for n in 2 3 4; do
		same "$(holders "west$n")/$(holders "east$n")" 'c/a b'
		[[ $(holders "spread$n")/$(holders "near$n") == [ab]\ c/[ab]\ c ]]
		same "$(holders "together$n")" "$(holders together1)"
	done
	same "$(holders one)/$(holders west1)" c/
}

@test "a placement that cannot be is refused, and nothing is written" {
	while read -r cues cause; do
		run -1 sets cp one "$G/$cues/f"
		contains "$output" "$cause"
	done <<-END
		.RepLevel=4 .RepLevel=4, but the group has only 3 stores
		.RepLevel=0 .RepLevel takes a number of copies
		.RepSites=3 .RepSites=3, but the group has only 2 sites
		.RepLevel=1/.RepSites=2 .RepSites=2 is more than .RepLevel=1
		.RepLevel=2/.SyncLevel=3 .SyncLevel=3 is more than .RepLevel=2
		.SyncLevel=4 .SyncLevel=4 is more than the group's 3 stores
		.Site=north no store at the site north
	END
	run -1 shim bash -c "echo x >$G/.RepLevel=4/f"
	same "$(sls "$G")" ''
	run -1 scat /sets/group/other/f
	contains "$output" 'config has no [group other]'
}

@test "one store of three may be away; with two, the newest is not known" {
	put f <one
	unplug c
	put f <two
	same "$(scat "$G/f")" two
	run -1 sets cp one "$G/.SyncLevel=3/g"
	contains "$output" '2 of the 3 copies'
	[ ! -e c ]
	sets stop

	plug c
	unplug a b
	run -1 elsewhere scat "$G/f"
	contains "$output" '1 of 3 stores answered, too few to know the newest version'
	run -2 elsewhere sls "$G"
	run -1 elsewhere sets cp one "$G/g"
	run -0 --separate-stderr elsewhere scat "$G/.EventualConsistency/f"
	same "$output" one
	[ -n "$stderr" ]
	plug b
	same "$(elsewhere scat "$G/f")" two
}

@test "a store that goes while a file is open gets no copy of it" {
	put f <one
	sets sync
	run shim bash -c "exec 3>$G/.RepLevel=1/.Site=west/w; echo two >&3; mv c c.away; exec 3>&-"
	contains "$(sets status)" '0 of the 1 copies'
	[ ! -e c ]
	plug c
	sets sync
	same "$(scat "$G/w")" two

	shim bash -c "exec 3>$G/.RepLevel=2/.RepSites=1/x; echo two >&3; mv a a.away; mkdir a; exec 3>&-"
	same "$(ls a)" ''
	same "$(scat "$G/x")" two
}

@test "a version whose only copy is away is never passed over in silence" {
	put f <one
	unplug a
	sets cp two "$G/.RepLevel=1/.Site=west/f"
	sets stop
	plug a
	unplug c
	run -1 elsewhere scat "$G/f"
	same "$(elsewhere scat "$G/.EventualConsistency/f" 2>/dev/null)" one
}

@test "what was removed or renamed does not come back, and is forgotten once all have heard" {
	shim bash -ec "cd $G; mkdir -p d/e; echo 1 >d/e/f; echo 2 >old; echo 3 >gone"
	sets sync
	unplug c
	shim bash -ec "cd $G; rm -r d gone; mv old new"
	run -1 sets sync
	contains "$output" "$G/gone: a store has yet to hear of it ($PWD/c: "
	contains "$(sets status)" "group g: $PWD/c: it is new, emptied or not mounted"
	configure_local "$SETS_HOME.2" 'keep_removed = 0'
	run -1 elsewhere sets repair g
	contains "$output" "$PWD/c: its directory is missing"
	sets stop

	plug c
	unplug a
	same "$(elsewhere sls "$G")" new
	plug a
	elsewhere sets repair
	same "$(elsewhere sls "$G")" new
	same "$(find a b c -mindepth 1 ! -name 'new.*' ! -name sets-group.txt)" ''
}

@test "of two writers who could not hear each other, the loser is kept and reported" {
	put notes.txt </dev/null
	shim mkdir "$G/d"
	sets sync
	unplug a b
	elsewhere sets cp one "$G/.EventualConsistency/notes.txt"
	elsewhere sets cp one "$G/.EventualConsistency/d/f"
	elsewhere sets stop
	plug a b
	unplug c
	put notes.txt <two
	shim rmdir "$G/d"
	sets stop
	plug c

	run -1 elsewhere sets sync
	kept=$(elsewhere sls "$G/notes.conflict-*.txt")
	contains "$output" "$kept: this version of notes.txt lost a conflict"
	elsewhere sets sync
	same "$(scat "$kept" "$G/notes.txt" | sort)" $'one\ntwo'
	same "$(sls "$G/d")" f
	contains "$(sets repair)" "$kept: this version lost a conflict"
}

@test "no wrong byte is read from damaged copies, and they are replaced" {
	head -c 1M /dev/urandom >big
	sets cp big "$G/"
	sets sync
	damage() { printf '\1\2\3\4' | dd of="$(echo "$1"/big.*.data)" bs=1 seek="$2" conv=notrunc status=none; }
	damage a 1000
	damage b 500000
	truncate -s 900000 c/big.*.data
	scat "$G/big" | cmp - big
	sets sync
	held_by big 'a b c'

	damage b 7
	echo junk >"$(echo a/big.*.f644.*)"
	run -0 sets repair --verify "$G/big"
	contains "$output" "damaged on $PWD/b"
	held_by big 'a b c'
	cmp a/big.*.f644.* b/big.*.f644.*

	for store in a b c; do damage "$store" 700000; done
	run -1 bash -c "scat $G/big >part"
	contains "$output" 'every copy of it is damaged'
	cmp -n "$(stat -c %s part)" part big
}

@test "sets repair fills an emptied store, and says what no store has" {
	put f <one
	sets cp two "$G/.RepLevel=1/.Site=west/lonely"
	sets sync
	rm -r c/* a/f.*.data
	run -1 sets repair
	contains "$output" "$G/lonely: no store has a copy of it"
	contains "$output" 'files: 2, copies made: 2'
	held_by one 'a b c'
	unplug a
	same "$(scat "$G/f")" one
}

@test "stores can be added and taken out" {
	configure "$SETS_HOME" "store = east $PWD/a" 'rep_level = 1'
	put f <one
	sets sync
	configure_local "$SETS_HOME"
	same "$(scat "$G/f")" one
	put g <two
	contains "$(sets status)" "it had 1 stores, and needs all its 3 until 'sets repair'"
	sets repair
	unplug a
	same "$(sls "$G" | sort)" $'f\ng'
	configure "$SETS_HOME" "store = east $PWD/b" "store = west $PWD/c"
	same "$(scat "$G/g")" two
}

@test "plain files show in the union, and go only when they are replaced or removed" {
	mkdir -p a/d b/d c
	cp one a/d/x
	cp two b/d/y
	for store in a b c; do echo mirrored >"$store/m" && touch -d "@100$((++second))" "$store/m"; done
	cp one c/z
	same "$(sgrep -r . "$G" | sort)" "$(printf '%s\n' "$G"/{d/x:one,d/y:two,m:mirrored,z:one})"
	[ ! -e a/sets-group.txt ]

	shim bash -ec "cd $G; echo more >>d/x; mv d/y d/w; rm z; mkdir z; echo in >z/f"
	sets sync
	unplug a
	shim rm "$G/m"
	plug a
	contains "$(sets repair)" "$G/m: hides a plain file on $PWD/"
	same "$(sgrep -r . "$G" | sort)" "$(printf '%s\n' "$G"/{d/w:two,d/x:more,d/x:one,z/f:in})"
	same "$(find a b c -type f ! -name '*sets*' | sort)" $'a/m\nb/m'
}

@test ".SyncLevel=0 needs no store, reads its own writes, and outlasts the daemon" {
	put f <one
	sets sync
	unplug a b c
	shim bash -ec "cd $G/.SyncLevel=0; echo new >g; echo more >>g; mv g h"
	same "$(scat "$G/.SyncLevel=0/h" 2>/dev/null)" $'new\nmore'
	run -1 scat "$G/h"
	kill -KILL "$(daemon_pid)"
	eventually contains_status 'pending in groups: '
	plug a b c

	same "$(scat "$G/h")" $'new\nmore'
	printf 'new\nmore\n' >expected
	eventually held_by expected 'a b c'
	sets sync
	same "$(elsewhere sls "$G" | sort)" $'f\nh'
	same "$(find "$SETS_HOME"/state/{groups,pending} -type f ! -name sets-group.txt)" ''
}

contains_status() { [[ $(sets status 2>&1) == *"$1"* ]]; }

@test "a vault in a group leaves no plaintext in the stores or the journal" {
	sets key new me --no-passphrase
	sets vault init "$G/team" link
	sets sync
	unplug c
	shim bash -ec "echo top-secret-words >$G/.SyncLevel=0/team/.Vault/private-name"
	run -1 grep -rl 'top-secret\|private-name' "$SETS_HOME/state" a b
	same "$(find "$SETS_HOME/state" a b -name '*private*')" ''
	plug c
	sets sync
	sets stop
	unplug a
	same "$(scat "$G/team/.Vault/private-name")" top-secret-words
}

@test "in a vault, the loser of a conflict gets a name, and both versions stay whole" {
	sets key new me --no-passphrase
	sets vault init "$G/team" link
	mkdir -m 700 "$SETS_HOME.2/data" && cp -rp "$SETS_HOME/data/keys" "$SETS_HOME.2/data/"
	elsewhere sets vault join "$G/team" "$(sets vault fingerprint "$G/team")" link2
	V=$G/team/.Vault
	head -c 600K /dev/urandom >big
	sets cp big one "$V/"
	sets sync
	# change DIRECTORY WORD OFFSET
	change='echo $2 >$1/one; mkdir $1/d; echo $2 >$1/d/$2
		echo $2 | dd of=$1/big bs=1 seek=$3 conv=notrunc status=none'
	elsewhere scat "$V/big" >/dev/null
	unplug a b
	elsewhere shim bash -ec "$change" - "$G/.EventualConsistency/team/.Vault" left 0
	elsewhere sets stop
	plug a b
	unplug c
	shim bash -ec "$change" - "$V" right 300000
	sets stop
	plug c
	run -1 elsewhere sets sync
	contains "$output" 'lost a conflict'

	mkdir left right
	cp big left/ && bash -ec "$change" - left left 0
	cp big right/ && bash -ec "$change" - right right 300000
	same "$(scat "$V/one*" | sort)" $'left\nright'
	sums() { cksum "$@" | cut -d' ' -f1 | sort; }
	same "$(shim bash -c "cksum $V/big*" | cut -d' ' -f1 | sort)" "$(sums {left,right}/big)"
	run -1 sets vault verify --prune --adopt "$G/team"
	[[ $output == *big.conflict-????????': this version lost a conflict'*'nothing was pruned'* ]]
	same "$(scat "$V/{d,recovered-*}/*" | sort)" $'left\nright'
	sets vault export "$G/team" out
	same "$(sums out/big*)" "$(sums {left,right}/big)"

	shim bash -ec "cd $V; echo more >>\$(echo one.conflict-*); rm one big; mv big.conflict-* kept"
	same "$(scat "$V/one*" | tail -n1)" more
	shim cmp "$V/kept" out/big.conflict-*
	shim bash -ec "rm $V/one.*"
	same "$(sls "$V" | grep -v recovered | sort)" $'d\nkept'
	sets vault accept "$G/team"
	sets vault verify "$G/team"
}

@test "a group in format 1 is read, and a later format is refused" {
	tar xzmf "$BATS_TEST_DIRNAME/../samples/group/format-1.tar.gz"
	same "$(sgrep -r . "$G" | sort)" "$(printf '%s\n' "$G"/{.dir/hello.txt:hello,changed:new,west:west})"
	same "$(shim stat -c %a "$G/changed") $(shim readlink "$G/link")" '600 .dir/hello.txt'
	scat "$G/zeros" | cmp - <(head -c 131073 /dev/zero | tr '\0' '\n')
	sed -i 's/format 1/format 2/' {a,b,c}/sets-group.txt
	run -1 scat "$G/changed"
	contains "$output" 'later libsets'
}

@test "a config file is read as users write it" {
	deep=$PWD/$(printf 'd%.0s' {1..200})/'with space'
	printf '\xef\xbb\xbf[ GROUP g ]  ; ours\r\n\r\n\tStore: East,  %s/ ; long\r\n store = east "~/b"\r\nREP-LEVEL="2"' \
		"$deep" >"$SETS_HOME/config"
	put .Site=EAST/f <one
	same "$(holders one "$deep" "$HOME/b")" "$deep $HOME/b"
}

@test "a bad config file gets its line and the cause" {
	while IFS='|' read -r text cause; do
		printf '# mine\n[group g]\nstore = east /a\n%b\n' "$text" >"$SETS_HOME/config"
		run -1 scat "$G/f"
		contains "$output" "$SETS_HOME/config:$cause"
		[[ $output != *hunter2* ]]
	done <<-END
		store = /b|4: store takes a site and then an address
		store = ftp://me:hunter2@h/b west|4: store takes a site and then an address
		store = west b|4: a store's address is an absolute path or a URL
		store = west gopher://h/b|4: no such kind of store
		store = west https://h/b|4: a web server cannot be written to
		store = west /a/b|4: this store is, holds or lies in another
		store = west /sets/group/g|4: a group cannot be a store of another
		store = west /b/.Vault|4: a store's address cannot hold a cue
		store = w:st /b|4: a site's name is
		stores = west /b|4: unknown key 'stores'
		cache_size = 1G|4: cache_size must come before the first [group]
		rep_level = all|4: rep_level takes a number from 1 to 32, not 'all'
		rep_level = 2|2: rep_level is more than the group's stores
		[group h]\n[group i]|4: the group has no line 'store = SITE ADDRESS'
		[group G]|4: there is already a group g
		[group]|4: expected [group NAME]
		[groups h]|4: unknown section [groups h]
		# old Mac\rstore = west /b|4: a line ends in CR alone
		[group h|4: expected KEY = VALUE
		store = west /$(printf 'x%.0s' {1..9000})|4: the line is over 8192 bytes
	END
}
