#!/usr/bin/env bash
# sgrep on local files, against ripgrep, ugrep and GNU grep. See docs/benchmarks/search.md.
# Usage: bench/grep.sh [tree] [file] [small] [gzip] [sshfs] [cache] [memory]
# shellcheck disable=SC2016 # backquotes are Markdown
# shellcheck source=lib.sh
. "$(dirname "$0")/lib.sh"
need rg ugrep hyperfine

# Inputs are made here, unless BENCH_INPUTS names a folder in which to keep them.
inputs=${BENCH_INPUTS:-$scratch/inputs}

# About 10,000 files of C, C++, Python and Perl, from the system's packages.
make_tree() {
	mkdir tree
	find /usr/include /usr/lib/python3* /usr/share/perl* -type f -size -1000k \
		\( -path '/usr/include/*' -o -name '*.py' -o -name '*.pm' \) -print0 | sort -z |
		sed -zn 1,10000p | xargs -0 cp --parents -t tree
}

# The tree's text, repeated if need be, without what is not UTF-8.
make_file() {
	find tree -type f -print0 | sort -z | xargs -0 cat | tr -d '\0' | iconv -cf UTF-8 -t UTF-8 >all || true
	while [ "$(stat -c %s all)" -lt 100000000 ]; do cat all all >twice && mv twice all; done
	head -c 100000000 all | sed '$d' >file
	rm all
}

# 1,000 of the text's identifiers, evenly spaced in sorted order.
make_words() {
	LC_ALL=C grep -oE '\b[A-Za-z_]{6,20}\b' file | LC_ALL=C sort -u >all
	awk -v step=$(($(wc -l <all) / 1000)) 'NR % step == 0 && n++ < 1000' all >words
	rm all
}

make_gzip() {
	mkdir gzip
	head -c 90000000 file | sed '$d' >all
	split -n l/100 -d --filter='gzip >"$FILE.gz"' all gzip/
	rm all
}

mkdir -p "$inputs"
cd "$inputs"
for input in tree file words gzip; do [ -e "$input" ] || "make_$input"; done

cases=(
	'rare literal' '-e EOWNERDEAD'
	'common literal' '-e return'
	'`-i`' '-i -e timeout'
	'`-w`' '-w -e size'
	'alternation' "-e 'EINVAL|ENOMEM|EAGAIN|EPERM|ENOENT'"
	'class, then literal' "-e '[A-Z][a-z]+Error\\b'"
	'no literal' "-e '[A-Z]{2}[a-z]{3,}[0-9]'"
	'1,000 strings' '-F -f words'
)

# against_both INPUT FLAGS: every case. A peer that disagrees on the number of lines ends the run.
against_both() {
	local i pattern ours rg ugrep best product=1 dialect lines
	for ((i = 0; i < ${#cases[@]}; i += 2)); do
		pattern=${cases[i + 1]} dialect=-E
		[[ $pattern != -F* ]] || dialect=
		ours="sgrep $dialect $2 -n $pattern $1"
		rg="rg -uuu -n $pattern $1"
		ugrep="ugrep $2 -n $pattern $1"
		lines=$(eval "$ours" | wc -l)
		[ "$lines" = "$(eval "$rg" | wc -l)" ] || { echo "ripgrep disagrees: $ours" >&2 && exit 2; }
		ours=$(quick_seconds "$ours") rg=$(quick_seconds "$rg") ugrep=$(quick_seconds "$ugrep")
		best=$(printf '%s\n' "$rg ripgrep" "$ugrep ugrep" | sort -g | sed -n 1p)
		within "${cases[i]}, $lines lines; ${best#* }" "$ours" "${best% *}" 1.1
		product=$(awk "BEGIN { print $product * ${best% *} / $ours }")
	done
	product=$(awk "BEGIN { printf \"%.2f\", $product ^ (2 / ${#cases[@]}) }")
	row 'geometric mean' '' '' "$product× as fast" '1.25× or more' "$product >= 1.25"
}

bench_tree() {
	table "A tree of $(find tree -type f | wc -l) files, $(du -sm --apparent-size tree | cut -f1) MB"
	against_both tree -r
}

bench_file() {
	table 'One file of 100 MB'
	against_both file ''
}

bench_small() {
	local pattern file=/usr/include/stdio.h
	table 'One small file, against GNU grep'
	for pattern in printf "-E '^extern [a-z]+ f'"; do
		within "\`$pattern\`" "$(BENCH_RUNS=500 quick_seconds "sgrep $pattern $file")" \
			"$(BENCH_RUNS=500 quick_seconds "grep $pattern $file")" 1.3
	done
}

bench_gzip() {
	local ours
	ours=$(quick_seconds 'sgrep -r EINVAL gzip')
	table '100 gzip files, 90 MB of text'
	faster '`ugrep -z`' "$ours" "$(quick_seconds 'ugrep -z -r EINVAL gzip')" 1.5
	faster '`rg -z`' "$ours" "$(quick_seconds 'rg -uuu -z EINVAL gzip')" 1.5
}

# sshfs speaks SFTP straight to the port, so the link carries just what ssh would, unencrypted.
bench_sshfs() {
	need sshfs fusermount3 python3
	local ours remount
	cd "$scratch"
	headers_tree headers
	mkdir mount
	prepare_server
	launch_server python3 -c 'import socket, subprocess, sys
with socket.create_server(("127.0.0.1", int(sys.argv[1]))) as server:
    while True:
        with server.accept()[0] as peer:
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            subprocess.Popen("/usr/lib/openssh/sftp-server", stdin=peer, stdout=peer)' "$port"
	start_relay "$port" 10
	at_exit "fusermount3 -uq $scratch/mount"
	remount="fusermount3 -uq mount || true; sshfs -o directport=$port 127.0.0.1:$scratch/headers mount"
	ours=$(seconds -n 5 -p "$remount" sgrep -r EINVAL mount)
	table 'The headers tree on sshfs, 10 ms'
	faster '`grep -r`' "$ours" "$(seconds -n 1 -p "$remount" grep -r EINVAL mount)" 8
	faster '`rg -j64`' "$ours" "$(seconds -n 5 -p "$remount" rg -uuu -j64 EINVAL mount)" 1
	cd "$inputs"
}

# Every second file is dropped from the page cache. -c prints each file when it has been searched.
bench_cache() {
	need python3
	find tree -type f -size +0 | sort | sed -n 'n;p' >"$scratch/dropped"
	find tree -type f -print0 | xargs -0 cat >/dev/null
	sync -f tree
	python3 -c 'import os, sys
for name in sys.stdin:
    fd = os.open(name[:-1], os.O_RDONLY)
    os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
    os.close(fd)' <"$scratch/dropped"
	sgrep -rc EINVAL tree | sed 's/:[0-9]*$//' >"$scratch/order"
	table 'The tree, half in the page cache'
	# The threads may each be finishing a cached file when the first other one ends.
	at_most 'dropped files searched before the last cached one' "$(awk '
		NR == FNR { dropped[$0]; next }
		$0 in dropped { seen++; next }
		{ early = seen }
		END { print early + 0 }' "$scratch/dropped" "$scratch/order")" "$(nproc)" files
}

bench_memory() {
	local peak
	seq 1000000 | zstd -q >"$scratch/part.zst"
	for _ in {1..726}; do cat "$scratch/part.zst"; done >"$scratch/huge.zst"
	peak=$(peak_mb bash -o pipefail -c "sgrep 7 '$scratch/huge.zst' | cat")
	table 'Peak memory'
	at_most 'a compressed member of 5 GB, half of it printed' "$peak" 200 MB
}

[ $# -gt 0 ] || set -- tree file small gzip sshfs cache memory
for part; do "bench_$part"; done
