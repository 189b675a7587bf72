#!/usr/bin/env bats
# sgrep inside compressed files and archives.
# shellcheck disable=SC2154 # run sets stderr

load ../lib/common

@test "every codec is searched by default, and known by its content" {
	need gzip zstd xz bzip2 lz4
	for codec in gzip zstd xz bzip2 lz4; do
		seq 100000 | "$codec" -1 >rot-007
		same "$(sgrep -Hn '^99999$' rot-007)" rot-007:99999:99999
		same "$(sgrep -c . <rot-007)" 100000
	done
}

@test "--no-decompress, and the name grep, search the bytes as they are" {
	seq 1000 | gzip >n.gz
	run -1 sgrep --no-decompress '^999$' n.gz
	ln -s "$SETS_PREFIX/bin/sgrep" grep
	run -1 ./grep '^999$' n.gz
}

@test "gzip members in a row are one file" {
	{ echo ash | gzip && echo elm | gzip; } >f.gz
	same "$(sgrep -n elm f.gz)" 2:elm
}

@test "plain text named .gz is searched as it is" {
	echo ash >x.gz
	same "$(sgrep ash x.gz)" ash
}

@test "compressed binary data is binary" {
	printf 'a\n\0\nelm\n' | xz >f.xz
	run -0 --separate-stderr sgrep elm f.xz
	same "$output" ''
	same "$stderr" 'sgrep: f.xz: binary file matches'
}

@test "a damaged file gives what was good, then trouble" {
	seq 100000 | gzip >good.gz
	head -c 100000 good.gz >cut.gz
	cp good.gz flipped.gz
	printf X | dd of=flipped.gz bs=1 seek=150000 conv=notrunc status=none
	for file in cut.gz flipped.gz; do
		run -2 --separate-stderr sgrep -x 7 "$file" good.gz --ordered
		same "$output" "$file:7"$'\ngood.gz:7'
		contains "$stderr" "sgrep: $file: "
		run -2 --separate-stderr sgrep -c 7 "$file"
		same "$output" ''
		run -2 bash -c "sgrep 7 $file >/dev/null"
	done
}

@test "files in archives are printed by names that open again" {
	need zip
	mkdir old
	echo ash | gzip >old/a.log.gz
	echo 'ash tree' >b.txt
	zip -q old/in.zip b.txt
	tar czf x.tar.gz old/a.log.gz old/in.zip
	same "$(sgrep ash x.tar.gz)" $'x.tar.gz/old/a.log.gz:ash\nx.tar.gz/old/in.zip/b.txt:ash tree'
	mapfile -t names < <(sgrep -l ash x.tar.gz)
	same "$(sgrep --ordered -h ash "${names[@]}")" $'ash\nash tree'
	same "$(sgrep -c tree --label=in <x.tar.gz)" $'in/old/a.log.gz:0\nin/old/in.zip/b.txt:1'
}

@test "--include and its kin apply inside archives" {
	mkdir -p src/test out
	echo ash | tee src/{a.c,a.h,test/b.c} >/dev/null
	tar czf out/x.tar.gz src/{a.c,a.h,test/b.c}
	echo ash | gzip >out/y.gz
	same "$(sgrep -rl --include='*.c' --exclude-dir=test ash out)" out/x.tar.gz/src/a.c
	same "$(sgrep -rl --include='x.*' --exclude='*.c' ash out)" out/x.tar.gz/src/a.h
	same "$(sgrep -rl --exclude='*.tar.gz' ash out)" out/y.gz
}
