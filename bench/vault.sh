#!/usr/bin/env bash
# A vault under the shim, beside gocryptfs on the same disk. Operands choose among: tree big patch add.
# shellcheck disable=SC2016 # code is expanded where it runs
# shellcheck source=lib.sh
. "$(dirname "$0")/lib.sh"
need gocryptfs fusermount strace

shim() { LD_PRELOAD=$SETS_SHIM "$@"; }
remount() {
	! mountpoint -q theirs || fusermount -u theirs
	gocryptfs -q -nosyslog -passfile password cipher theirs >/dev/null 2>>started.log
}
restart() { sets stop && shim ls ours/ >/dev/null; }
evict() { find "$1" -type f -print0 | xargs -0 python3 -c 'import os, sys
for name in sys.argv[1:]:
    fd = os.open(name, os.O_RDONLY)
    os.fdatasync(fd)
    os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
    os.close(fd)'; }

sets key new bench --no-passphrase
sets vault init team ours
echo password >password
mkdir cipher theirs
gocryptfs -q -init -scryptn 10 -passfile password cipher
at_exit 'fusermount -u theirs'
remount
restart

# A member who has yet to check any signature.
as_newcomer() {
	local fingerprint
	fingerprint=$(sets vault fingerprint team)
	sets stop
	rm -r "$SETS_HOME/data/vaults"
	sets vault join team "$fingerprint"
	restart
}

tree() {
	local ours theirs command BENCH_RUNS=${BENCH_RUNS:-7}
	headers_tree linux
	tar cf linux.tar linux
	table "The headers tree, $(find linux -type f | wc -l) files"
	ours=$(seconds -p 'shim rm -rf ours/linux' shim tar xf linux.tar -C ours)
	theirs=$(seconds -p 'rm -rf theirs/linux' tar xf linux.tar -C theirs)
	faster 'tar x' "$ours" "$theirs" 1.5
	shim diff -r linux ours/linux
	for command in 'grep -r EINVAL' 'ls -lR'; do
		# shellcheck disable=SC2086 # the command is several words
		{
			theirs=$(seconds $command theirs/linux)
			faster "$command, again" "$(seconds shim $command ours/linux)" "$theirs" 1.5
			theirs=$(seconds -p remount $command theirs/linux)
			faster "$command, new daemon and mount" \
				"$(seconds -p restart shim $command ours/linux)" "$theirs" 1.5
			faster "$command, a new member's first" \
				"$(seconds -n 3 -p as_newcomer shim $command ours/linux)" "$theirs" 1.5
		}
	done
}

big() {
	local ours theirs BENCH_RUNS=${BENCH_RUNS:-5}
	head -c 100M /dev/urandom >noise
	table '100 MB'
	ours=$(seconds -p 'shim rm -f ours/big' shim cp noise ours/big)
	theirs=$(seconds -p 'rm -f theirs/big' cp noise theirs/big)
	within 'write, with cp' "$ours" "$theirs" 1
	ours=$(seconds -p 'shim rm ours/big' shim dd status=none if=noise of=ours/big bs=1M conv=fsync)
	theirs=$(seconds -p 'rm theirs/big' dd status=none if=noise of=theirs/big bs=1M conv=fsync)
	within 'write and fsync, with dd' "$ours" "$theirs" 1
	ours=$(seconds -p 'restart; evict team/data' shim cat ours/big)
	theirs=$(seconds -p 'remount; evict cipher/' cat theirs/big)
	within 'read cold, with cat' "$ours" "$theirs" 1
	shim cmp noise ours/big
}

# The bytes that a new daemon reads and writes in the store for a command, and its peak memory.
touched() {
	sets stop
	rm -f trace.*
	start strace -ff -qq -y -s0 -o trace -e trace=read,pread64,write,pwrite64 setsd
	eventually sh -c '! sets status | grep -q "not running"'
	shim "${@:2}" >/dev/null
	at_most "$1: memory" "$(daemon_peak_mb)" 100 MB
	sets stop
	at_most "$1: store touched" \
		"$(cat trace.* | awk '/\/team\// { sum += $NF } END { print int(sum / 1000) }')" 1000 kB
}

patch() {
	head -c 1G /dev/zero | shim dd status=none of=ours/huge bs=1M iflag=fullblock conv=fsync
	table '4 KB in a 1 GB file'
	touched read dd status=none if=ours/huge bs=4K skip=123456 count=1
	touched rewrite dd status=none if=/dev/urandom of=ours/huge bs=4K seek=123456 count=1 conv=notrunc
	shim rm ours/huge
}

add() {
	local count times=()
	for count in 10 10000; do
		sets vault init "of$count" "in$count"
		shim sh -c 'cd "$1" && seq "$2" | xargs touch' - "in$count" "$count"
	done
	sets stop
	sync
	for count in 10 10000; do
		times+=("$(seconds -n 15 -p newcomer sets vault add "of$count" --reader newcomer.pub)")
	done
	table 'Adding a member'
	within '10,000 files, beside 10' "${times[1]}" "${times[0]}" 1.2
}

newcomer() {
	local SETS_HOME=$scratch/newcomer
	rm -rf "$SETS_HOME"
	sets key new "member$RANDOM$RANDOM" --no-passphrase
	sets key show >newcomer.pub
}

[ $# -gt 0 ] || set -- tree big patch add
for part; do "$part"; done
