#!/usr/bin/env bats
# Queries, programs, lists of names, and the options that narrow a set.
# shellcheck disable=SC2016,SC2154 # some $ are literal, and servers leave results in variables

load ../lib/common
load ../lib/servers

files() {
	local name
	for name; do
		mkdir -p "$(dirname -- "$name")"
		echo "$name" >"$name"
	done
}

catalog() {
	need sqlite3
	files data/{r1,r2,r3}/{a.csv,b.txt} 'data/x*' data/xy
	sqlite3 data/catalog.db "pragma journal_mode = wal; create table runs (dir, ok);
		insert into runs values ('r3', 1), ('r2', 0), ('r1', 1), ('r1', 1), (null, 1)" >/dev/null
}

@test "a query gives names beside its database, and a suffix applies to each" {
	catalog
	same "$(scat --ordered 'data/catalog.db/sql:(select dir from runs where ok)/*.csv' | xargs)" \
		'data/r3/a.csv data/r1/a.csv'
	same "$(scat "*/*.db/sql:(select dir || '/b.txt' from runs where dir in ('r2', '{a,b})'))")" \
		data/r2/b.txt
	same "$(scat "data/catalog.db/sql:(select 'x*')")" 'data/x*'
	same "$(scat "data/catalog.db/sql:(select '$PWD/data/xy')")" data/xy
}

@test "a query only reads" {
	catalog
	cp data/catalog.db before
	for sql in 'delete from runs' "attach 'new.db' as n" "vacuum into 'new.db'" \
		'select 1; drop table runs' 'pragma user_version = 3' "select load_extension('x')"; do
		run -2 sls "data/catalog.db/sql:($sql)"
		contains "$output" query
	done
	cmp before data/catalog.db
	[ ! -e new.db ]
}

@test "a bad query or database is named with its cause" {
	catalog
	run -2 sls 'data/catalog.db/sql:(select x from gone)'
	contains "$output" "'data/catalog.db': query failed: no such table: gone"
	run -2 sls 'data/xy/sql:(select * from runs)'
	contains "$output" 'not a database'
	run -2 sls 'gone.db/sql:(select 1)'
	contains "$output" 'No such file'
	run -2 sls 'data/catalog.db/sql:(select dir from runs where 0)'
	contains "$output" 'no match'
	run -2 sls "data/catalog.db/sql:(select 'a)"
	contains "$output" 'must be closed'
	run -2 sls --max-time 200ms \
		'data/catalog.db/sql:(with n as (select 1 union all select 1 from n) select max(1) from n)'
	contains "$output" 'time limit'
}

@test "a remote database names only files on its own store" {
	catalog
	files secret
	start_faulty data
	same "$(scat "$url/catalog.db/sql:(select dir from runs where ok and 1 in (?, 1))/*.csv" | sort | xargs)" \
		'data/r1/a.csv data/r3/a.csv'
	same "$(scat "$url/catalog.db/sql:(values ('/xy'), ('$url/x%2A'))" | sort | xargs)" 'data/x* data/xy'
	for name in "$PWD/secret" "file://$PWD/secret" "/sets/file$PWD/secret" ../secret \
		"http://localhost:$port/xy" .Compress/xy; do
		run -1 --separate-stderr scat "$url/catalog.db/sql:(select '$name')"
		same "$output" ''
	done
	tar cf data.tar data
	same "$(scat "data.tar/data/catalog.db/sql:(select 'xy')")" data/xy
	run -1 scat "data.tar/data/catalog.db/sql:(select '../../secret')"
}

@test "a program's lines are names, in its directory, and only with --allow-exec" {
	files repo/a 'repo/b c' repo/d/e 'repo/*'
	run -1 scat 'repo/exec:(touch ran)'
	contains "$output" --allow-exec
	[ ! -e repo/ran ]
	same "$(scat --allow-exec --ordered 'repo/exec:(printf "%s\r\n" "b c" a "" a *)')" \
		$'repo/b c\nrepo/a\nrepo/*'
	same "$(scat --allow-exec 'r*/exec:(printf d)/*')" repo/d/e
	run -1 scat --allow-exec 'repo/exec:(echo $HOME; touch ran)'
	contains "$output" 'repo/$HOME; touch ran: No such file'
}

@test "a program that fails is reported, after what it gave" {
	files a
	run -1 --separate-stderr scat --allow-exec 'exec:(sh -c "echo a; exit 3")'
	same "$output" a
	contains "$stderr" 'sh exited with status 3'
	run -1 scat --allow-exec 'exec:(no-such-program)'
	contains "$output" 'cannot run no-such-program'
}

@test "a listed name is never a program" {
	files 'd/exec:(touch ran)'
	same "$(scat --allow-exec 'd/*' 'd/exec:(ls)' | uniq)" 'd/exec:(touch ran)'
	echo 'exec:(touch ran)' | run -1 scat --allow-exec --from -
	[ ! -e ran ] && [ ! -e d/ran ]
}

@test "--from takes lists as editors save them" {
	files a 'b c' 'x*' xy ./- é
	local expected=$'a\nb c\nx*\n./-\né' list=$'a\r\n\r\n  \r\nb c\r\nx*\r\na\r\n-\r\né'
	printf '\xef\xbb\xbf%s' "$list" >list
	same "$(scat --from list)" "$expected"
	same "$(iconv -t UTF-16 <<<"$list" | scat --from -)" "$expected"
	same "$(scat --from /dev/null <<<unread)" ''
	files $'new\nline'
	printf 'new\nline\0a\0' >list
	same "$(scat --null-names --from list xy)" $'xy\nnew\nline\na'
	run -1 scat --from list
	contains "$output" --null-names
	run -1 scat --from gone
	same "$output" 'scat: gone: No such file or directory'
}

@test "--within and --without" {
	files a.c b.c b.h vendor/v.c
	same "$(scat --ordered --within './b*' '*.c')" b.c
	same "$(sls --ordered -d --without "$PWD/b*" --without '*.none' --without none '*.?')" a.c
	same "$(sgrep -rh --without vendor --within '**/*.c' . | sort | xargs)" 'a.c b.c'
	run -2 sgrep --within '*.none' . a.c
	same "$output" 'sgrep: *.none: no match'
}

@test "times and sizes filter without fetching" {
	mkdir www
	head -c 10 /dev/zero >www/small && touch -d '2020-06-01 12:00 UTC' www/small
	head -c 2048 /dev/zero >www/medium && touch -d '3 days ago' www/medium
	head -c 9000 /dev/zero >www/large
	start_faulty www
	selected() { sls -dU --ordered "$@" "$root/*" | sed 's|.*/||' | xargs; }
	for root in www "$url"; do
		same "$(selected --newer 1d)" large
		same "$(selected --older 1d --newer 2021-01-01)" medium
		same "$(selected --older 2020-06-01T14:00:01+02:00)" small
		same "$(TZ=UTC-2 selected --older '2020-06-01 14:00')" ''
		same "$(selected --larger 2K)" large
		same "$(selected --larger 10 --smaller 8k)" medium
	done
	same "$(scat --smaller 1K "$url/*" | wc -c)" 10
	same "$(grep -c '^GET /[a-z]' "$server_log")" 1
}

@test "--prefer ranks" {
	mkdir www
	echo 22 >www/a && echo 1 >www/b && echo 333 >www/c && touch -d 2020-01-01 www/b && touch -d 2021-01-01 www/c
	start_faulty www
	for root in www "$url"; do
		same "$(scat -j1 --prefer smallest "$root/*" | head -1)" 1
		same "$(scat -j1 --prefer newest "$root/*" | head -1)" 22
	done
	same "$(sgrep -j1 -rh --prefer largest . www | xargs)" '333 22 1'
}

@test "a bad value is refused with what would do" {
	for option in -j0 --max-time=soon --newer=2026-02-30 --older=2026-01-01T25:00 --larger=big --prefer=best; do
		run -2 sgrep "$option" x /dev/null
		contains "$output" 'invalid argument'
		contains "$output" ': give '
	done
}

@test "--stats counts members and bytes" {
	files a bb
	run -0 --separate-stderr sgrep --stats -h . a bb
	[[ $stderr == 'sgrep: 2 members, 5 bytes, '[0-2]' cache hits, 0.'*' s waited' ]]
}

@test "--max-time ends a wait for input" {
	mkfifo never
	run -1 scat --max-time 100ms never
	contains "$output" 'time limit'
}

@test "a terminal gets progress, and no control characters from a name" {
	need script
	start_faulty . --silent
	TERM=xterm script -qec "scat --max-time 2.5 '$url/x' 'a$(printf '\033')[31m'" screen >/dev/null || true
	contains "$(cat screen)" 'scat: 0 of 2 files'
	contains "$(cat screen)" 'scat: a\033[31m: '
	run -1 scat --max-time 1.5 "$url/x"
	[[ $output != *files* ]]
}
