#!/usr/bin/env bats
# shellcheck disable=SC2154,SC2012

load ../lib/common
load ../lib/servers

# The values of some keys, from each line of JSON.
fields() {
	python3 -c 'import json, sys
for line in sys.stdin:
    print(*(json.loads(line).get(key) for key in sys.argv[1:]))' "$@"
}

@test "sls agrees with GNU ls on random trees, options and terminals" {
	[[ $(ls --version) == *' 9.1'$'\n'* ]] || skip 'the comparison is with coreutils 9.1'
	python3 "$BATS_TEST_DIRNAME/differ.py" ls "${SEED:-1}" "${ROUNDS:-150}"
}

@test "a big tree is listed in ls's order by many threads" {
	sls -j 8 -lR /usr/include/linux /usr/include/openssl >ours
	ls -lR /usr/include/linux /usr/include/openssl | cmp - ours
}

@test "an option that we lack, or a bad value, is an error" {
	for option in -s -m --hyperlink --block-size=1 -lw-1; do
		run -2 --separate-stderr sls "$option"
		same "$output" ''
	done
	run -2 sls -l --time-style=nonsense
	run -1 sls --color=perhaps
	contains "$output" "invalid argument 'perhaps' for '--color'"
	run -2 sh -c 'sls / >/dev/full'
}

@test "-u shows and sorts by the time of access" {
	touch -a -d 2001-01-01 a && touch -a -d 2002-02-02 b
	same "$(sls -u | xargs)" 'b a'
	same "$(sls -lu)" "$(ls -lu)"
}

@test "a file with an ACL is marked as by ls" {
	touch a b
	python3 -c 'import os, struct
rules = [(1, 6, -1), (2, 4, 1), (4, 4, -1), (16, 4, -1), (32, 4, -1)]
acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *rule) for rule in rules)
os.setxattr("a", "system.posix_acl_access", acl)' || skip 'this file system has no ACLs'
	contains "$(sls -l)" 'r--+ '
	same "$(sls -l)" "$(ls -l)"
}

@test "a name cannot drive the terminal" {
	touch $'a\e[2Jb\xc2\x9bc'
	for options in '' -l -N --json "'*' \$'no\\\\033'"; do
		SHELL=bash script -qc "sls $options" /dev/null >../shown </dev/null || true
		contains "$(cat ../shown)" '[2Jb'
		run -1 grep -q $'\e\\[2J\\|\xc2\x9b' ../shown
	done
}

@test "--json gives whole names, and the bytes of those that are not UTF-8" {
	mkdir -p d/e
	printf 12345 >d/e/$'"q"\n'
	touch -d 2020-01-02T03:04:05.5Z d/$'\xff'
	ln -s e d/link
	run -0 fields name name_hex type target < <(sls -aR --json d)
	same "$output" 'd/e None directory None
d/link None link e
d/\377 642fff file None
d/e/"q"
 None file None'
	same "$(sls --json d/e | fields size mode)" "5 0$(stat -c %a d/e/*)"
	same "$(sls --json d/$'\xff' | fields mtime)" 2020-01-02T03:04:05.500000000Z
}

@test "set options filter and rank a directory's entries" {
	mkdir d
	truncate -s 1K d/small && truncate -s 3M d/big && truncate -s 2M d/middle
	same "$(sls --larger 1M --prefer smallest d | xargs)" 'middle big'
	same "$(sls --without 'd/*i*' d)" small
}

@test "an archive is listed as a directory when a slash follows it" {
	mkdir -p d/e && echo one >d/e/f && tar czf d.tgz d
	same "$(sls d.tgz)" d.tgz
	same "$(sls -R d.tgz/d/ | xargs)" 'd.tgz/d/: e d.tgz/d/e: f'
}

@test "a remote tree has true sizes, and no file is fetched" {
	need nginx
	mkdir -p www/d/e && printf 12345 >'www/d/a b' && truncate -s 3M www/d/e/big
	start_nginx www
	run -0 sls -lhRa "$url/"
	contains "$output" "$url/d/e:"
	[[ $output =~ \ 5\ [^$'\n']*\ a\ b && $output =~ \ 3\.0M\ [^$'\n']*\ big ]]
	same "$(sls --json "$url/d/a*" | fields name size)" "$url/d/a%20b 5"
	run -1 grep -E '^GET [^ ]*[^/] ' "$server_log"
}

@test "names come while a slow listing is awaited" {
	mkdir -p www/{fast,slow} && touch www/fast/a www/slow/b
	start_faulty www --only slow --silent
	SETS_TIMEOUT=60 sls -l "$url/*/*" >out 3>&- &
	eventually grep -q fast/a out
	kill $!
}

@test "a directory that cannot be listed, or has no end, is trouble" {
	mkdir -p www/{open,shut} && touch www/open/a
	start_faulty www --only shut --forbid-dirs
	run -2 --separate-stderr sls -R "$url/"
	contains "$output" $'open:\na'
	contains "$stderr" "cannot open directory '$url/shut'"
	start_faulty www/open --loop
	run -2 --separate-stderr sls -R "$url/"
	contains "$stderr" 100
}
