#!/usr/bin/env bash
# The four layouts, through the compress layer alone (view.c), beside zstd.
. "$(dirname "$0")/lib.sh"
need zstd hyperfine

view=$SETS_BUILD/bench/view
layouts=(stream blocks chained padded)
declare -A write read size append rewrite grown

# The kernel's headers repeat, further apart than zstd looks.
find /usr/include/linux -name '*.h' -print0 | sort -z | xargs -0 cat >headers
until [ "$(stat -c %s text 2>/dev/null || echo 0)" -ge $((100 << 20)) ]; do cat headers >>text; done
truncate -s 100M text

pack() { zstd -qc <text >peer.zst; }
put() { "$view" "$1" "$1" write <text; }
percent() { awk -v a="$(stat -c %s "$1")" -v b="$(stat -c %s peer.zst)" 'BEGIN { printf "%.1f", 100 * a / b }'; }
each() { awk -v s="$1" -v n="$2" 'BEGIN { print s / n }'; }

pack_time=$(seconds -p 'rm -f peer.zst' pack)
unpack_time=$(seconds zstd -dc peer.zst)
for layout in "${layouts[@]}"; do
	write[$layout]=$(seconds -p "rm -f $layout.zst" put "$layout")
	read[$layout]=$(seconds "$view" "$layout" "$layout" read)
	size[$layout]=$(percent "$layout.zst")
	sync "$layout.zst"
	append[$layout]=$(each "$(seconds -n 1 "$view" "$layout" "$layout" append 200)" 200)
	# Every rewrite of a stream costs the same, so a few stand for all.
	case $layout in stream) count=5 ;; blocks) count=50 ;; *) count=1000 ;; esac
	rewrite[$layout]=$(each "$(seconds -n 1 "$view" "$layout" "$layout" rewrite "$count")" "$count")
	grown[$layout]="$(percent "$layout.zst")% after $count"
done

printf '\n| 100 MiB | Write | Read | Size (zstd: 100%%) | Append a line | Rewrite 4 KiB | Size then |\n'
printf '|---|---|---|---|---|---|---|\n'
for layout in "${layouts[@]}"; do
	printf '| %s | %s | %s | %s%% | %s | %s | %s |\n' "$layout" "$(duration "${write[$layout]}")" \
		"$(duration "${read[$layout]}")" "${size[$layout]}" "$(duration "${append[$layout]}")" \
		"$(duration "${rewrite[$layout]}")" "${grown[$layout]}"
done

table '100 MiB'
within 'write blocks; zstd' "${write[blocks]}" "$pack_time" 1.3
within 'read blocks; zstd -d' "${read[blocks]}" "$unpack_time" 1.3
at_most 'size of blocks, against zstd' "${size[blocks]}" 110 %
faster 'rewrite chained; stream' "${rewrite[chained]}" "${rewrite[stream]}" 20
faster 'rewrite padded; stream' "${rewrite[padded]}" "${rewrite[stream]}" 20

"$view" blocks small write <text
for _ in {1..10}; do cat text; done >big-text
"$view" blocks big write <big-text
rm big-text
sync big.zst small.zst
unpack_time=$(seconds -n 1 zstd -dc big.zst)
table '1,000 MiB in blocks, a process each time'
for job in 'read 1K' 'append 1'; do
	big=$(quick_seconds "$view blocks big $job")
	faster "$job; zstd -d" "$big" "$unpack_time" 50
	within "$job; the same in 100 MiB" "$big" "$(quick_seconds "$view blocks small $job")" 1.5
done
