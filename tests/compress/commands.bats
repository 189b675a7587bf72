#!/usr/bin/env bats
# sets compress, decompress, compact and info.

load ../lib/common

view() { "$SETS_BUILD/bench/view" "$@"; }

# The value on one line of `sets info`.
info() { sets info "$1" | sed -n "s/^  $2: *//p"; }

@test "every layout is read by zstd, and comes back with its mode and time" {
	need zstd
	seq 400000 >original
	for layout in stream blocks chained padded,64K; do
		cp original f
		chmod 640 f
		touch -d '2001-02-03 04:05:06.789' f
		attributes=$(stat -c '%a %y' f)
		sets compress --layout "$layout" f
		same "$(ls -A)" $'f.zst\noriginal'
		same "$(stat -c '%a %y' f.zst)" "$attributes"
		same "$(info f.zst layout)" "${layout%,*}"
		zstd -dc f.zst | cmp - original
		sets decompress f.zst
		same "$(ls -A)" $'f\noriginal'
		same "$(stat -c '%a %y' f)" "$attributes"
		cmp f original
	done
}

@test "an empty file and a read-only one survive" {
	need zstd
	: >empty
	echo text >locked
	chmod 400 locked
	sets compress empty locked
	same "$(zstd -dc empty.zst locked.zst)" text
	sets decompress empty.zst locked.zst
	same "$(stat -c '%s %a' locked) $(stat -c %s empty)" '5 400 0'
}

@test "other formats are converted when named, and left alone in a directory" {
	need zstd xz
	mkdir -p d/sub d/vault
	echo one | gzip >a.gz
	echo two | xz >d/b.xz
	echo three >d/sub/c
	touch d/vault/.Vault d/vault/entry
	ln -s sub/c d/link
	sets compress a.gz d
	same "$(find . ! -type d | sort | xargs)" \
		'./a.zst ./d/b.xz ./d/link ./d/sub/c.zst ./d/vault/.Vault ./d/vault/entry'
	same "$(zstd -dc a.zst)" one
	sets decompress d
	same "$(cat d/b d/link)" $'two\nthree'
}

@test "compressing again changes only the layout that is asked for" {
	seq 1000 >f
	sets compress --layout=padded f
	sets compress f.zst
	same "$(info f.zst layout)" padded
	sets compress --layout chained,8K f.zst
	same "$(info f.zst layout) $(info f.zst 'block size')" 'chained 8192 (8.0 KiB)'
}

@test "zstd refuses a rewritten chained file until it is compacted" {
	need zstd zstdcat
	seq 100000 >f
	sets compress --layout chained,16K f
	view blocks f rewrite 10
	view blocks f read >expected
	run ! zstd -dc f.zst
	run --separate-stderr ! zstdcat f.zst
	same "$output" ''
	contains "$(info f.zst 'zstd -d')" refuses
	[ "$(info f.zst waste)" != '0 (0 B)' ]

	sets compact f.zst
	same "$(info f.zst layout) $(info f.zst waste)" 'chained 0 (0 B)'
	zstd -dc f.zst | cmp - expected
}

@test "compact joins the members that appends gave a gzip file" {
	echo first | gzip >log.gz
	view blocks log append 50
	gzip -dc log.gz >expected
	same "$(wc -l <expected)" 51
	before=$(stat -c %s log.gz)
	sets compact log.gz
	[ "$(stat -c %s log.gz)" -lt $((before / 4)) ]
	gzip -dc log.gz | cmp - expected
}

@test "frames that zstd added to one of our files are read, and can be appended to" {
	need zstd
	echo one >f
	sets compress f
	echo two | zstd >>f.zst
	view blocks f append 1
	same "$(view blocks f read)" $'one\ntwo\na line at byte 8'
}

@test "info shows any format" {
	seq 1000 | gzip >f.gz
	same "$(info f.gz format) $(info f.gz content)" 'gzip 3893 (3.8 KiB)'
	same "$(info f.gz ratio)" "$(awk -v n="$(stat -c %s f.gz)" 'BEGIN { printf "%.2f", 3893 / n }')"
	echo text >plain
	same "$(info plain format)" plain
}

@test "a file that cannot be converted is named and kept, and the rest are done" {
	echo a >a
	echo b >taken
	echo old | gzip >taken.gz
	echo c >linked
	ln linked twin
	ln -s a link
	run --separate-stderr -1 sets compress missing taken linked link a
	# shellcheck disable=SC2154 # set by run
	same "$stderr" "sets: missing: No such file or directory
sets: taken: taken.gz already exists
sets: linked: it has other hard links, and was left as it is
sets: link: not a regular file"
	run -1 sets decompress taken.gz twin
	same "$output" "sets: taken.gz: taken already exists
sets: twin: not a compressed file's name"
	same "$(find . -mindepth 1 | sort | xargs)" './a.zst ./link ./linked ./taken ./taken.gz ./twin'
}

@test "a log that is open for writing is left alone" {
	echo line >log
	exec 8>>log
	run -1 sets compress log
	exec 8>&-
	same "$output $(ls -A)" 'sets: log: it is open for writing, and was left as it is log'
}

@test "compacting reaches every hard link, and keeps the time" {
	seq 100000 >f
	sets compress --layout chained,16K f
	ln f.zst g.zst
	view blocks f rewrite 3
	touch -d 2001-02-03 f.zst
	sets compact f.zst
	same "$(info g.zst waste) $(stat -c '%h %.10y' g.zst)" '0 (0 B) 2 2001-02-03'
	same "$(ls -A)" $'f.zst\ng.zst'
}

@test "a name that is not an ordinary path is refused as such, not called missing" {
	echo text >x
	for name in http://127.0.0.1:1/x "/sets/file$PWD/x" .Compress/x; do
		run -1 sets info "$name"
		contains "$output" 'only ordinary local paths'
	done
}

@test "a damaged file is not replaced" {
	seq 400000 >long
	sets compress long
	truncate -s -200 long.zst
	seq 1000 | gzip | head -c -3 >short.gz
	echo text >fake.gz
	for file in long.zst short.gz fake.gz; do
		run -1 sets decompress "$file"
		contains "$output" "sets: $file: "
	done
	same "$(ls -A)" $'fake.gz\nlong.zst\nshort.gz'
}

@test "a file cut between two frames is noticed, though zstd accepts it" {
	need zstd
	seq 1000 >f
	sets compress f
	truncate -s -$((28 + 8 + 4 * 12 + 9)) f.zst
	zstd -qt f.zst
	run -1 sets info f.zst
	run -1 view blocks f read
	same "${lines[999]}" 1000
}

@test "misuse is explained" {
	run -1 sets compress --layout zigzag f
	contains "$output" "'zigzag' is not a layout"
	run -1 sets compress --layout blocks,1 f
	contains "$output" "'1' is not a block size"
	run -1 sets compact --layout blocks f
	contains "$output" "unknown option '--layout'"
	run -1 sets info
	contains "$output" 'a path is needed'
	run -0 sets compress --help
	contains "$output" padded
}

@test "the samples of format 1 still open" {
	cp "$BATS_TEST_DIRNAME"/../samples/compress/1-*.zst .
	for layout in stream blocks chained padded; do
		same "$(info "1-$layout.zst" layout)" "$layout"
	done
	sets decompress .
	sha256sum --quiet -c "$BATS_TEST_DIRNAME/../samples/compress/1.sha256"
}

@test "the sample of journal format 1 is still applied" {
	cp "$BATS_TEST_DIRNAME/../samples/compress/1-interrupted" log.zst
	cp "$BATS_TEST_DIRNAME/../samples/compress/1-journal" \
		".sets-journal-$(printf %x "$(stat -c %i log.zst)")"
	same "$(view blocks log read)" $'one\na line at byte 4'
	same "$(ls -A)" log.zst
}
