#!/usr/bin/env bats
# Big files on their way to a server, and what is set aside meanwhile.
# shellcheck disable=SC2016,SC2034,SC2154 # code is expanded where it runs; names are suite.bash's

load ../lib/common
load ../lib/servers
load ../lib/stores
load suite

make_place() {
	need sshd ssh
	mkdir store
	store=$PWD/store
	start_sshd store
	view=$(rooted "$url")
}

text() { yes 'a line of plain text' | head -c 60M; }
export -f text

is_arriving() { [ -n "$(find store -type f -size +40M)" ]; }

spill() { find "/proc/$(daemon_pid)/fd" -lname '*/spill.*' 2>/dev/null; }

has_spilt() { [[ $(stat -Lc %s "$(spill)" 2>/dev/null) -gt 10000000 ]]; }

@test "a big file is sent while it is written, and appears when it is closed" {
	until_pause 'exec 3>big; text >&3; pause; echo end >&3; touch -d @1000000000 big'
	eventually is_arriving
	[ ! -e store/big ]
	eventually uses_at_most 50
	resume
	same "$(cat status output) $(ls -A store) $(stat -c %Y store/big)" '0 big 1000000000'
	cmp store/big <(text; echo end)
}

@test "a writer may go back over what has been sent" {
	until_pause 'exec 3>big; text >&3; pause; printf A 1<>big'
	eventually is_arriving
	resume
	same "$(cat status output) $(ls -A store)" '0 big'
	cmp store/big <(printf A; text | tail -c +2)
}

@test "a big file that is removed while it is sent leaves nothing" {
	until_pause 'exec 3>big; text >&3; pause; rm big'
	eventually is_arriving
	resume
	same "$(cat status output) $(ls -A store)" '0 '
}

@test "what a vault sets aside is encrypted" {
	sets key new tester --no-passphrase
	sets vault init "$url"
	view+=/.Vault
	until_pause 'exec 3>big; text >&3; pause; printf A 1<>big'
	eventually has_spilt
	nowhere 'plain text' "$(spill)" "$SETS_HOME" store
	resume
	same "$(cat status output)" 0
	stored big | cmp - <(printf A; text | tail -c +2)
}
