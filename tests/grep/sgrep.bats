#!/usr/bin/env bats
# What sgrep does beyond GNU grep.
# shellcheck disable=SC2154 # run sets stderr

load ../lib/common

sorted() { "$@" | LC_ALL=C sort; }

@test "names are shown unless the one operand names the one file" {
	echo ash >a.txt
	same "$(sgrep ash a.txt)" ash
	same "$(sgrep ash '*.txt')" a.txt:ash
	same "$(sgrep -h ash '*.txt')" ash
	echo ash >'[b]'
	same "$(sgrep ash '[b]')" ash
}

@test "a wildcard that matches nothing is trouble, and the rest is still searched" {
	echo ash >a.txt
	run -2 --separate-stderr sgrep ash '*.none' a.txt
	same "$output" a.txt:ash
	contains "$stderr" '*.none'
}

@test "--help and --version answer, and the manual has every option of --help" {
	contains "$(sgrep --version)" libsets
	manuals=$(cat "$SETS_PREFIX"/share/man/man{1/sgrep.1,7/sets.7})
	for option in $(sgrep --help | grep -oE -e '--[a-z][a-z-]+'); do
		contains "$manuals" "${option#-}"
	done
}

@test "each file's lines stay together and in order, however many there are" {
	for i in {1..12}; do seq $((i % 3 ? 300 : 150000)) >"f$i"; done
	sgrep . 'f*' | cat >out
	same "$(cut -d: -f1 out | uniq | wc -l)" 12
	sort -s -t: -k1,1 out | cmp - <(grep . f* | sort -s -t: -k1,1)
	sgrep --ordered -C1 7 'f*' | cmp - <(grep -C1 7 f*)
}

@test "a line from a pipe is printed before the next arrives" {
	mkfifo in
	start bash -c 'sgrep ash <in | cat >out'
	exec 5>in
	echo ash >&5
	eventually grep -qs ash out
	exec 5>&-
}

@test "a file that shrinks during the search gives whole lines of what it held" {
	seq 2000000 >big
	sgrep '' big | { read -r && truncate -s 0 big && cat; } >out
	same "${PIPESTATUS[0]}" 0
	count=$(wc -l <out)
	[ "$count" -lt 1999999 ]
	head -n -1 out | cmp - <(seq 2 "$count")
}

@test "patterns that would backtrack for ever finish, and miss nothing" {
	run=$(head -c 100000 /dev/zero | tr '\0' a)
	printf '%s\n' "${run}caab" "${run:0:50}caab" "é${run:0:50}caab" "${run}b" >f
	for pattern in '^(a+)+b' '^(a|aa)*b' '(a*)*[^c]aab' '(.*)(.*)(.*)[^c]aab' '^([aé]+\s?)+ab$'; do
		same "$(timeout 60 sgrep -nE "$pattern" f | cut -d: -f1)" 4
	done
	same "$(timeout 60 sgrep -obE '(a|aa)*d|c|ca' f | tr '\n' ' ')" '100000:ca 100055:ca 100112:ca '
}

@test "patterns that would take quadratic time on a long line do not" {
	{ head -c 300000 /dev/zero | sed 's/\x0/ab/g' && printf '\nabcd\n'; } >f
	for pattern in 'a.*b.*c.*[de]' '(a|b)*[cd]' '[ab]*[ab]*[^ab]'; do
		same "$(timeout 60 sgrep -nE "$pattern" f)" 2:abcd
	done
}

@test "backtracking that has no linear way is reported" {
	printf 'aab\n%scaab\n' "$(printf 'a%.0s' {1..60})" >f
	for pattern in '-P ^(a|aa)+b' '-E ^(a|aa)+\1b'; do
		run -2 --separate-stderr sgrep "${pattern% *}" "${pattern#* }" f
		same "$output" aab
		same "$stderr" "sgrep: f: exceeded PCRE's backtracking limit"
	done
}

@test "patterns past the limits are refused" {
	run -2 sgrep -E "$(printf '(%.0s' {1..5000})" /dev/null
	contains "$output" 'nested too deeply'
	run -2 sgrep -E '((a.b){1000}){1000}' /dev/null
	contains "$output" 'too large'
}

@test "long lists of strings and of expressions" {
	seq 100000 3 190000 >plain
	seq 99990 100010 >f
	same "$(sgrep -cFf plain f)" 4
	sed 's/^1/^[1x]+/' plain >expressions
	same "$(sgrep -oEf expressions f | tr '\n' ' ')" '100000 100003 100006 100009 '
}

@test "--json gives lines, matches, counts, names and binary files" {
	printf 'x\n"é" ash\tash\nash\xff\n' >$'a\nb'
	printf 'ash\0' >bin
	same "$(sgrep --json -B1 ash a*)" \
		'{"type":"context","path":"a\u000ab","line":1,"offset":0,"text":"x","matches":[]}
{"type":"match","path":"a\u000ab","line":2,"offset":2,"text":"\"é\" ash\tash","matches":[{"start":5,"end":8,"text":"ash"},{"start":9,"end":12,"text":"ash"}]}
{"type":"match","path":"a\u000ab","line":3,"offset":15,"text":"ash\ufffd","text_hex":"617368ff","matches":[{"start":0,"end":3,"text":"ash"}]}'
	sgrep --json -C1 . a* bin | python3 -m json.tool --json-lines >/dev/null
	same "$(sgrep --json -c ash bin)" '{"type":"count","path":"bin","count":1}'
	same "$(sgrep --json -l ash bin)" '{"type":"file","path":"bin"}'
	same "$(sgrep --json ash bin)" '{"type":"binary","path":"bin"}'
}

@test "--encoding reads UTF-16 in either order, and legacy files" {
	{ seq 30000 && echo 'café 😀'; } >plain
	for order in LE BE; do
		{ printf '\xef\xbb\xbf' && cat plain; } | iconv -f UTF-8 -t "UTF-16$order" >wide
		for name in utf-16 "UTF-16$order"; do
			sgrep --encoding "$name" '' wide | cmp - plain
		done
	done
	same "$(gzip <wide | sgrep -n --encoding UTF-16 é)" '30001:café 😀'
	same "$(printf 'caf\xe9\n' | sgrep --encoding latin1 é)" café
}

@test "--encoding reports an unknown name, and what it cannot convert" {
	run -2 sgrep --encoding klingon a /dev/null
	contains "$output" "unknown encoding 'klingon'"
	printf 'a\0\x00\xd8b\0\n\0c' >f
	run -2 --separate-stderr sgrep --encoding UTF-16LE . f
	same "$output" $'a\xef\xbf\xbdb\n\xef\xbf\xbd'
	same "$stderr" 'sgrep: f: cannot convert from UTF-16LE at byte 2'
}

@test "a UTF-16 byte-order mark gets a hint" {
	echo ash | iconv -t UTF-16 >f
	run -1 sgrep ash f
	contains "$output" 'sgrep: f: starts with a UTF-16 byte-order mark; try --encoding UTF-16'
}

@test "--gitignore skips what git does" {
	need git
	git init -q .
	mkdir -p src/{build,deep/er,docs} build docs/{a,b} logs
	for dir in . src src/{build,deep,deep/er,docs} build docs docs/{a,b} logs; do
		for file in a.c a.o keep.o x.tmp '#1' 'sp ' top; do echo ash >"$dir/$file"; done
	done
	printf '%s\r\n' $'\xef\xbb\xbf*.o' '# note' '' '!keep.o' /top build/ 'docs/**/a.c' 'logs/**' \
		'!logs/top' '\#1' 'sp\ ' '**/er/x.*  ' >.gitignore
	printf '!a.o\n/deep/*.c\n' >src/.gitignore
	echo 'src/x.tmp' >>.git/info/exclude
	kept() { git ls-files -zo --exclude-standard | tr '\0' '\n' | LC_ALL=C sort; }
	same "$(sorted sgrep -rl --gitignore '')" "$(kept)"
	same "$(sorted sgrep -l --gitignore '' '**/*.[co]')" "$(kept | grep '\.[co]$')"
	same "$(sgrep --gitignore ash a.o)" ash
	cd src
	same "$(sorted sgrep -rl --gitignore '')" "$(kept)"
}

@test "--follow searches lines as they are added, and new files" {
	printf 'ash\nelm\nas' >a.log
	start bash -c "exec sgrep --follow -n -B1 ash '*.log' >out"
	eventually grep -qs a.log:1:ash out
	echo 'h tree' >>a.log
	eventually grep -q tree out
	echo ash >b.log
	eventually grep -q b.log out
	same "$(cat out)" $'a.log:1:ash\na.log-2-elm\na.log:3:ash tree\n--\nb.log:1:ash'
}

@test "--follow ends when nothing more is wanted, and refuses what needs an end" {
	printf 'ash\nash\n' >a.log
	run -0 timeout 30 sgrep --follow -m1 ash a.log
	same "$output" ash
	run -0 timeout 30 sgrep --follow -q ash '*.log'
	run -1 sgrep --follow --max-time 0.5 elm a.log
	run -2 sgrep --follow -c ash a.log
}

@test "a file's name cannot drive the terminal" {
	echo ash >$'a\e[2Jb'
	shown=$(python3 -c 'import pty; pty.spawn(["sgrep", "-r", "ash"])' </dev/null)
	same "$shown" $'a\\033[2Jb:ash\r'
	same "$(sgrep -rl ash)" $'a\e[2Jb'
}

@test "a local search loads no network library and starts no daemon" {
	echo ash >f
	LD_DEBUG=files LD_DEBUG_OUTPUT=loaded sgrep -r ash f
	grep -q libpcre2 loaded.*
	run -1 grep -E 'libcurl|libssl|libcrypto|libgnutls|libarchive|libhs' loaded.*
	[ ! -e "$SETS_HOME/run" ]
}

@test "a password is not printed when an address is given for a file of patterns" {
	run -2 sgrep -f http://bob:secret@127.0.0.1:1/patterns /dev/null
	same "$output" 'sgrep: http://127.0.0.1:1/patterns: No such file or directory'
}
