#!/usr/bin/env bats
# sgrep beside the installed GNU grep.
# shellcheck disable=SC2016 # the commands are for another shell

load ../lib/common

setup() {
	common_setup
	grep --version | grep -q 'GNU grep) 3\.8$' || skip 'GNU grep 3.8 is not the installed grep'
	mkdir ../bin
	ln -s "$SETS_PREFIX/bin/sgrep" ../bin/grep
	printf 'ash\nbirch\ncedar\nash tree\n' >f
}

# SEED=N CASES=N tries others, or more.
differential() { python3 "$BATS_TEST_DIRNAME/differential.py" "$1" "${SEED:-0}" "${CASES:-$2}"; }

outcome() {
	local status=0
	bash -c "$1" </dev/null 2>&1 || status=$?
	echo "status $status"
}

# Each command line prints the same, and ends the same, with ours first on PATH as `grep`.
agree() {
	local command
	for command; do
		echo "$command"
		same "$(PATH=$BATS_TEST_TMPDIR/bin:$PATH outcome "$command" | cat -v)" \
			"$(outcome "$command" | cat -v)"
	done
}

@test "generated patterns match the same text" { differential patterns 250; }
@test "generated lists of patterns match the same text" { differential lists 40; }
@test "generated malformed patterns get the same messages" { differential syntax 100; }
@test "generated options print the same" { differential options 200; }
@test "generated big files print the same" { differential big 12; }

@test "mistakes on the command line get the same messages" {
	agree 'grep' 'grep --nope a f' 'grep -j2 a f' 'grep --json a f' 'grep -e' 'grep --no a f' \
		'grep -A x a f' 'grep -C-1 a f' 'grep -m 1k a f' 'grep -EF a f' 'grep -d no a f' \
		'grep -d re a f' 'LC_ALL=C grep -d no a f' 'grep -D no a f' 'grep -X no a f' \
		'grep --binary-files=no a f' 'grep -f none f' 'grep -f . f' 'grep --exclude-from=none a f' \
		'grep -P -e a -e b f' 'grep -P "(" f' 'printf "a\n[\n\\\\(\n" >p; grep -f p f' \
		'grep "[:space:]" f' 'grep -E "a{99999}" f'
}

@test "rare spellings of options mean the same" {
	seq 40 >n
	agree 'grep -y ASH f' 'grep -i --no-ignore-case ASH f' 'grep -uU ash f' 'grep -X egrep "a|b" f' \
		'grep --fixed-regexp . f' 'grep --silent ash f' 'grep --colour=YES ash f' 'grep -12 20 n' \
		'grep -1 -2 20 n' 'grep -1n2 20 n' 'grep -m-1 1 n' 'grep -d rec -h 40 .' \
		'grep -m 99999999999999999999 1 n' 'GREP_COLOR=1 grep --color=always ash f' \
		'POSIXLY_CORRECT=1 grep ash f -n' 'grep -e ash -e ash -P f' 'grep -cl ash f n' \
		'grep -f /dev/null f' 'grep -vc -f /dev/null f' 'grep -L -m0 a f' 'echo ash | grep -f - f' \
		'echo "f " >x; grep --exclude-from=x -c . f n'
}

@test "standard input is left where grep leaves it" {
	seq 100000 >n
	agree '{ grep -m1 birch; cat; } <f' '{ grep -m1 -A1 birch; cat; } <f' '{ grep -l ash; cat; } <f' \
		'{ read -r; grep -b ash; } <f' 'grep ash - - <f' '{ grep -vm2 ash; cat; } <f' \
		'yes | grep -l y' 'set -o pipefail; cat n | grep 1 >/dev/null' \
		'yes | grep -m2 y' 'yes | grep -q y' 'grep a <.'
}

@test "links, devices and unreadable files are treated the same" {
	mkdir -p t/sub
	cp f t/sub/
	ln -s ../f t/link
	ln -s .. t/sub/up
	ln -s nowhere t/dangling
	mkfifo fifo
	cp f secret && chmod 0 secret
	agree 'grep -r ash t' 'grep -R ash t' 'grep -Rs ash t' 'grep -r ash t/link' 'grep -rl ash' \
		'grep -D skip ash fifo f' 'grep -c ash secret t f' 'grep -q ash none f' 'grep -q ash f none' \
		'grep ash <(cat f)' 'grep -r ash t// t/sub/' 'grep ash "t/*" "" https://x/y' \
		'grep -R --include=f ash t' 'grep -c "" /proc/self/comm'
}

@test "trouble with the output is reported the same" {
	agree 'grep ash f >/dev/full' 'cp f g; grep ash g >>g; cat g' 'cp f g; grep -c ash g >>g; cat g' \
		'seq 1000000 | grep 1 | head -n1' 'grep ash f >&-' 'grep -c ash none f >/dev/null'
}

@test "a file with a hole is binary from its start" {
	seq 100000 >sparse
	truncate -s 10M sparse
	agree 'grep -m1 7 sparse' 'grep -c 7 sparse' 'grep -Ic 7 sparse'
}

@test "hard patterns match the same" {
	printf '%s\n' abcd xyxyxz aaaa "$(printf 'é%.0s' {1..1200})" 'a b' $'caf\xe9' >g
	agree 'grep -oE "a|ab|abc" g' 'grep -oE "(a|ab)(c|bcd)?" g' 'grep -oE "(x|xy)(y?x)*\1?" g' \
		'grep -cE "^.{1200}$" g' 'grep -ow -e a -e "a b" g' 'grep -oP "a\Kb|(?<=x)y" g' \
		'grep -a "$(printf "\xe9")" g' 'grep caf g' 'grep -c "caf.$" g' 'grep -z "^xy" g' \
		'grep -oP "(?i)AB" g' 'grep -cxF -e "" -e aaaa g' 'grep -c "[[=a=]][[.b.]]" g'
}

@test "long searches with no literal, which change engine midway, match the same" {
	python3 -c 'import random
random.seed(1)
words = "a of the tree birch cedars Ash é ſſſſſ _ 12 , \n \n".split(" ")
print(*random.choices(words, k=20000))' >part
	for _ in {1..20}; do cat part; done >g
	for options in '\w{5}\s+\w{5}\s+\w{5}' '-w [a-z]+\W[a-z]{5}\W[a-z]+\W[a-z]' '-i ^.(\w+.){3}[^a-z]*$' \
		'(\w+\s){2}\<[a-z]{6}\>.{30}'; do
		read -ra words <<<"$options"
		# GNU grep is slow at these, so it reads one part.
		grep -E "${words[@]}" part >expected
		sgrep -E "${words[@]}" g | cmp - <(for _ in {1..20}; do cat expected; done)
	done
}
