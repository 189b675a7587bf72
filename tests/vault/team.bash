# Several users on one machine, each with an instance of their own.
# shellcheck shell=bash

load ../lib/common
load ../lib/pause

teardown() {
	local home
	for home in "$BATS_TEST_TMPDIR"/users/*; do
		[ ! -d "$home/run" ] || SETS_HOME=$home sets stop
	done
	common_teardown
}

# as USER COMMAND...
as() { SETS_HOME=$BATS_TEST_TMPDIR/users/$1 "${@:2}"; }

# does USER CODE: run shell code under the shim.
does() { as "$1" shim bash -euo pipefail -c "$2"; }

# Give a user a key, whose public half is in USER.pub.
person() {
	as "$1" sets key new "$1" --no-passphrase
	as "$1" sets key show >"$1.pub"
}

# alice makes the vault `team`, and the link `notes` to its plaintext.
found() {
	person alice
	as alice sets vault init team notes
}

# join USER DIR [LINK], with alice's fingerprint.
join() { as "$1" sets vault join "$2" "$(as alice sets vault fingerprint team)" "${@:3}"; }

# admit USER ROLE
admit() {
	person "$1"
	as alice sets vault add team "--$2" "$1.pub"
	join "$1" team
}

# The stored file of a path, which ends in a slash if it is a directory: head_of PATH [DIR]
head_of() {
	as alice sets vault ls "${2:-team}" |
		awk -F'\t' -v path="$1" -v dir="${2:-team}" '$4 == path { print dir "/" $3; found = 1 } END { exit !found }'
}

members() { as "$1" sets vault members "${2:-team}" | cut -f1,2 | xargs; }

checksums() { (cd "$1" && find . -name .git -prune -o -type f -exec cksum {} + | sort -k3); }

# refused USER PATH CAUSE: each way to read it gives no byte, and an error that names it.
# shellcheck disable=SC2154 # run sets output and stderr
refused() {
	run --separate-stderr -1 as "$1" scat "team/.Vault/$2"
	same "$output" ''
	contains "$stderr" "team/.Vault/$2: "
	contains "$stderr" "$3"
	run --separate-stderr -1 as "$1" shim cat "notes/$2"
	same "$output" ''
	contains "$stderr" "notes/$2: "
	run -1 as "$1" sets vault verify team
	contains "$output" "$3"
}
