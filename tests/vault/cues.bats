#!/usr/bin/env bats
# The cues of an opening hold for what a layer fetches afterwards.
# shellcheck disable=SC2154 # servers.bash and `run` leave their results in variables

load ../lib/common
load ../lib/servers

setup() {
	common_setup
	export SETS_TIMEOUT=60
	mkdir www
	head -c 3M /dev/urandom >big
}

make_vault() {
	sets key new ann --no-passphrase
	sets vault init www/team
	sets cp big www/team/.Vault/big
	find www -exec touch -d 2020-02-03 {} +
}

@test "a vault's segments are fetched with the file's tickets, and within its time" {
	make_vault
	start_faulty www --stall 100000 --when "$PWD/stall"
	sets vault join "$url/team" "$(sets vault fingerprint www/team)"
	scat "$url/team/.Vault/.Tickets=7/big" | cmp - big
	sets top -d 10ms >shown
	grep -E ' 3\.. MiB .*, 7 tickets' shown || { cat shown && false; }
	sets cache clear
	touch stall
	run -1 timeout 20 scat "$url/team/.Vault/.MaxTime=1500/big"
	contains "$output" 'the time limit was reached'
}

@test "an archive is read within each asker's own time" {
	echo first >small
	truncate -s 40M big
	tar cf www/a.tar small big
	touch -d 2020-02-03 www/a.tar
	start_faulty www --stall 100000 --when "$PWD/stall"
	same "$(scat "$url/a.tar/small")" first
	touch stall
	run -1 bash -c "timeout 20 scat $url/.MaxTime=1500/a.tar/big >out"
	contains "$output" 'the time limit was reached'
}
