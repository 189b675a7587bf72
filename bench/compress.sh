#!/usr/bin/env bash
# Ordinary programs in a compressed view, through the shim, beside zstd.
# BENCH_PARTS picks among: sequential ends layouts.
. "$(dirname "$0")/lib.sh"
need zstd hyperfine python3

# The kernel's headers repeat, further apart than zstd looks.
find /usr/include/linux -name '*.h' -print0 | sort -z | xargs -0 cat >headers
until [ "$(stat -c %s text 2>/dev/null || echo 0)" -ge $((100 << 20)) ]; do cat headers >>text; done
truncate -s 100M text
zstd -q text -o peer.zst
sync text

shim() { LD_PRELOAD=$SETS_SHIM "$@"; }
put() { shim dd if=text of=".Compress=$1/$1" bs=128K status=none; }
percent() { awk -v a="$(stat -c %s "$1")" -v b="$(stat -c %s peer.zst)" 'BEGIN { printf "%.1f", 100 * a / b }'; }

sequential() {
	local ours theirs
	# shellcheck disable=SC2002,SC2317 # the pipe is the peer, and seconds calls it
	pack() { cat text | zstd -q >piped.zst; }
	table '100 MiB, with the daemon running'
	put blocks
	ours=$(seconds -n 5 -p 'rm -f blocks.zst' put blocks)
	theirs=$(seconds -n 5 -p 'rm -f piped.zst' pack)
	within 'dd into the view; cat into zstd' "$ours" "$theirs" 1.3
	ours=$(seconds -n 15 shim cat .Compress/blocks)
	theirs=$(seconds -n 15 zstd -dc piped.zst)
	within 'cat from the view; zstd -d' "$ours" "$theirs" 1.3
	at_most 'size, against zstd' "$(percent blocks.zst)" 110 %
}

ends() {
	local big unpack job
	for _ in {1..10}; do cat text; done | shim dd of=.Compress/big bs=128K status=none
	shim cp text .Compress/small
	sync big.zst small.zst
	unpack=$(seconds -n 1 zstd -dc big.zst)
	table '1,000 MiB, a process each time'
	for job in 'tail FILE' "sh -c 'echo a line >>FILE'"; do
		big=$(quick_seconds "env LD_PRELOAD=$SETS_SHIM ${job/FILE/.Compress/big}")
		faster "$job; zstd -d" "$big" "$unpack" 50
		within 'the same in 100 MiB' "$big" \
			"$(quick_seconds "env LD_PRELOAD=$SETS_SHIM ${job/FILE/.Compress/small}")" 1.5
	done
}

# each_seconds FILE COUNT append|rewrite: the mean time of one, synced, through one descriptor.
each_seconds() {
	shim python3 - "$@" <<-'EOF'
		import os, random, sys, time
		name, count, job = sys.argv[1], int(sys.argv[2]), sys.argv[3]
		fd = os.open(name, os.O_WRONLY | os.O_APPEND if job == "append" else os.O_RDWR)
		text, chance, start = open("headers", "rb").read(), random.Random(1), time.monotonic()
		for _ in range(count):
		    at = chance.randrange(len(text) - 4096)
		    os.pwrite(fd, text[at : at + (80 if job == "append" else 4096)], chance.randrange(25600) * 4096)
		    os.fsync(fd)
		print((time.monotonic() - start) / count)
	EOF
}

layouts() {
	local layout write read size append count
	local -A rewrite
	printf '\n| 100 MiB | Write | Read | Size (zstd: 100%%) | Append a line | Rewrite 4 KiB | Size then |\n'
	printf '|---|---|---|---|---|---|---|\n'
	for layout in stream blocks chained padded; do
		write=$(seconds -p "rm -f $layout.zst" put "$layout")
		read=$(seconds shim cat ".Compress/$layout")
		size=$(percent "$layout.zst")
		sync "$layout.zst"
		append=$(each_seconds ".Compress/$layout" 200 append)
		# Every rewrite of a stream costs the same, so a few stand for all.
		case $layout in stream) count=5 ;; blocks) count=50 ;; *) count=1000 ;; esac
		rewrite[$layout]=$(each_seconds ".Compress/$layout" "$count" rewrite)
		printf '| %s | %s | %s | %s%% | %s | %s | %s%% after %s |\n' "$layout" "$(duration "$write")" \
			"$(duration "$read")" "$size" "$(duration "$append")" \
			"$(duration "${rewrite[$layout]}")" "$(percent "$layout.zst")" "$count"
	done
	table 'A synced rewrite of 4 KiB'
	faster 'chained; stream' "${rewrite[chained]}" "${rewrite[stream]}" 20
	faster 'padded; stream' "${rewrite[padded]}" "${rewrite[stream]}" 20
}

for part in ${BENCH_PARTS:-sequential ends layouts}; do "$part"; done
