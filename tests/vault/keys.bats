#!/usr/bin/env bats
# sets key, and the daemon's keyring.
# shellcheck disable=SC2154 # run sets stderr

load team

locked_vault() {
	echo 'open sesame' >pass
	sets key new alice --passphrase-file pass
	sets key unlock --passphrase-file pass
	sets vault init team notes </dev/null
	shim sh -c 'echo words >notes/f'
}

@test "a new key is private, shows as one line, and is never overwritten" {
	run -1 sets key show
	contains "$output" 'sets key new'
	sets key new zoë@example.org --no-passphrase
	same "$(stat -c %a "$SETS_HOME"/data/keys{,/zoë@example.org.key} | xargs)" '700 600'
	line=$(sets key show 2>&1)
	[[ $line =~ ^sets-key-1\ zoë@example.org\ [A-Za-z0-9+/]{92}$ ]]
	run -1 sets key new zoë@example.org --no-passphrase
	same "$(sets key show)" "$line"
	for name in ../up 'two words' .hidden $'esc\e'; do
		run -1 sets key new --no-passphrase -- "$name"
	done
	sets key new second --no-passphrase
	run -1 sets key show
	contains "$output" 'you have 2 keys'
	same "$(sets key show zoë@example.org)" "$line"
	same "$(sets key list)" $'second\tno passphrase\nzoë@example.org\tno passphrase'
	run -1 sets vault init team
	contains "$output" '--as NAME'
	[ ! -e team ]
	sets vault init --as second team
	same "$(sets vault members team | cut -f1,2)" $'second\tadmin'
	[ ! -d "$SETS_HOME/run" ]
}

@test "a passphrase is asked for on the terminal, twice and unseen" {
	cat >type.py <<-'EOF'
		import os, pty, sys, termios, time
		pid, terminal = pty.fork()
		if not pid:
		    os.execvp("sets", ["sets", "key", "new", "alice"])
		shown = b""
		for count, answer in enumerate(sys.argv[1:], 1):
		    while shown.count(b"for alice: ") < count:
		        shown += os.read(terminal, 1)
		    while termios.tcgetattr(terminal)[3] & termios.ECHO:
		        time.sleep(0.01)
		    os.write(terminal, answer.encode() + b"\n")
		status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
		print(shown.decode())
		sys.exit(status)
	EOF
	run -1 timeout 60 python3 type.py sesame sesamy
	run -0 timeout 60 python3 type.py sesame sesame
	[[ $output != *sesame* ]]
	same "$(sets key list)" $'alice\tlocked'
	printf '\xef\xbb\xbfsesame\r\n\r\n' | sets key unlock --passphrase-file -
	same "$(sets key list)" $'alice\tunlocked'
}

@test "a vault opens while its key is unlocked, and not after lock, stop or the time is up" {
	locked_vault
	same "$(scat team/.Vault/f)" words
	contains "$(sets status)" 'key alice: unlocked'
	sets key lock
	run -1 scat team/.Vault/f
	contains "$output" "the key alice is locked: run 'sets key unlock alice'"
	run -1 shim cat notes/f
	run -1 sets key unlock --passphrase-file <(echo wrong)
	contains "$output" 'wrong passphrase'
	run -1 setsid -w sets vault ls team </dev/null
	contains "$output" 'the key alice is locked'

	sets key unlock --passphrase-file pass --for 300ms
	eventually eval '! shim cat notes/f'
	same "$(sets key list)" $'alice\tlocked'
	sets stop
	sets vault export --passphrase-file pass team out
	same "$(cat out/f)" words
	contains "$(sets status)" 'not running'
}

@test "a write that a lock overtakes is kept as ciphertext, and stored after unlock" {
	locked_vault
	run shim bash -c 'exec 3>notes/late; echo confidential >&3; sets key lock'
	contains "$(sets status)" 'a kept write: the key alice is locked'
	run -1 sets sync
	nowhere confidential "$SETS_HOME" team
	sets stop
	sets key unlock --passphrase-file pass
	sets sync
	same "$(scat notes/late)" confidential
}

@test "a daemon that holds a key dumps no core, and does not exit when idle" {
	export SETS_IDLE_TIMEOUT=100ms
	locked_vault
	pid=$(daemon_pid)
	same "$(cat "/proc/$pid/coredump_filter")" 00000000
	grep -E '^Max core file size +0 +0 ' "/proc/$pid/limits"
	sleep 2.5
	same "$(scat team/.Vault/f) $(daemon_pid)" "words $pid"
	sets key lock alice
	eventually test ! -e "/proc/$pid/fd/0"
}

@test "passwd adds, and takes away, a passphrase" {
	sets key new alice --no-passphrase
	sets vault init team notes
	shim sh -c 'echo words >notes/f'
	line=$(sets key show)
	run -1 sets key passwd --new-passphrase-file /dev/null
	contains "$output" 'the passphrase is empty'
	sets key passwd --new-passphrase-file <(echo first)
	run -1 scat team/.Vault/f
	sets key passwd --passphrase-file <(echo first) --no-passphrase
	same "$(scat team/.Vault/f) $(sets key show)" "words $line"
}

@test "a public key is taken as editors and mail leave it, and nothing else is" {
	found
	person bob
	printf '\xef\xbb\xbf\r\n  %s \r\n\r\n' "$(cat bob.pub)" >windows.pub
	as alice sets vault add team --reader windows.pub
	sed 's/bob /bob\n/' bob.pub | as alice sets vault add --writer team -
	same "$(members alice)" 'alice admin bob writer'

	iconv -t UTF-16 bob.pub >bad.1
	cut -c-80 bob.pub >bad.2
	cat bob.pub alice.pub >bad.3
	cp "$BATS_TEST_TMPDIR/users/bob/data/keys/bob.key" bad.4
	: >bad.5
	causes=('' UTF-16 'cut short' 'one key a file' 'secret key' 'not a public key' 'No such file')
	for n in 1 2 3 4 5 6; do
		run -1 as alice sets vault add team --admin "bad.$n"
		contains "$output" "bad.$n: "
		contains "$output" "${causes[n]}"
	done
	person carol
	run -1 as alice sets vault add team --reader <(sed s/carol/bob/ carol.pub)
	contains "$output" 'another key is named bob'
	same "$(members alice)" 'alice admin bob writer'
}
