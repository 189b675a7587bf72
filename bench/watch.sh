#!/usr/bin/env bash
# Watchdogs: what they cost other files, and reads through a handler in C beside FUSE's.
# shellcheck disable=SC2317,SC2329 # functions are run by name
. "$(dirname "$0")/lib.sh"
need cc pkg-config hyperfine fusermount3

# The peer is libfuse's own example of a file system that passes everything through.
peer=/usr/share/doc/libfuse3-dev/examples
[ -f $peer/passthrough_ll.c ] || need libfuse3-dev
export PKG_CONFIG_PATH=$SETS_BUILD/stage/lib/pkgconfig
read -ra flags < <(pkg-config --cflags --libs sets-watch)
cc -O2 "$top/bench/watchdog.c" "${flags[@]}" -o watchdog
read -ra flags < <(pkg-config --cflags --libs fuse3)
cc -O2 -w $peer/passthrough_ll.c "${flags[@]}" -o passthrough

mkdir data read other mount
head -c 256M /dev/urandom >data/big
for name in read/{standing,allowed,answered} other/unsubscribed; do ln data/big "$name"; done
for copy in 1 2 3 4 5 6; do headers_tree "data/tree$copy"; done
sync data/big

watches() { [ "$(sets watch --list | wc -l)" -eq "$1" ]; }
start sets watch read -- ./watchdog data/big
start sets watch other -- ./watchdog
for number in {1..98}; do start sets watch --deny read,write "data/watched$number"; done
eventually watches 100

# pair 'OURS' 'THEIRS': each one's quickest run, taken in turn. They are left in $ours and $theirs.
pair() {
	for _ in $(seq "${BENCH_RUNS:-9}"); do
		hyperfine --shell=none --output=./out --style=none --runs=1 --export-csv pair.csv "$@" 2>/dev/null
		awk -F, 'NR > 1 { print NR, $NF }' pair.csv
	done >pair.times
	ours=$(awk '$1 == 2 { print $2 }' pair.times | sort -g | sed -n 1p)
	theirs=$(awk '$1 == 3 { print $2 }' pair.times | sort -g | sed -n 1p)
}
shimmed="env LD_PRELOAD=$SETS_SHIM"

table 'Other files, with 100 watches and with none'
for command in 'grep -rc EINVAL data --include=*.h' 'tar cf - --exclude=big data' "find data -name *.h -exec cat {} +"; do
	pair "$shimmed $command" "$shimmed SETS_HOME=$scratch/none $command"
	within "\`${command%% *}\` over 6 header trees" "$ours" "$theirs" 1.05
done

table 'Reading 256 MiB, beside no shim'
reads() {
	pair "$shimmed dd if=$2 of=/dev/null bs=$3" "env dd if=data/big of=/dev/null bs=$3"
	within "$1, $3 a read" "$ours" "$theirs" "$4"
}
reads 'Not subscribed' other/unsubscribed 4K 1.1
reads 'Under a standing verdict' read/standing 4K 1.1
reads 'Each allowed by the handler' read/allowed 128K 2
reads 'Each answered by the handler' read/answered 128K 2

# cache=never makes it open every file with direct_io.
./passthrough -o "source=$scratch/data,cache=never" mount
at_exit 'fusermount3 -uq mount'
table '20,000 reads of 1 byte, beside FUSE with direct_io'
for verdict in answered allowed; do
	pair "$shimmed dd if=read/$verdict of=/dev/null bs=1 count=20000" \
		'env dd if=mount/big of=/dev/null bs=1 count=20000'
	faster "Each $verdict by the handler" "$ours" "$theirs" 1
done
