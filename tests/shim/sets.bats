# Sets in arguments, sets run, sets link, and the names that only the shim has.
# shellcheck disable=SC2016,SC2154

load ../lib/common
load ../lib/servers
load tree

setup_file() { serve_tree; }

words() { shim /usr/bin/printf '%s\n' "$@"; }

@test "sets:SPEC and wildcards under /sets become their members, in order" {
	mkdir -p a/b && touch a/b/z.c a/y.c x.c ./-n.c 'sets:w.c' x.h
	same "$(words first 'sets:**/*.c' last | xargs)" 'first ./-n.c a/b/z.c a/y.c ./sets:w.c x.c last'
	same "$(words "$remote/sub/one.*")" "$remote/sub/one.c"$'\n'"$remote/sub/one.h"
	same "$(words "sets:$url/**/5*")" "$remote/sub/deep/5% off.txt"
	same "$(shim wc -l "sets:$url/{small,big}.txt" | awk 'END { print $1 }')" 700004
	same "$(shim bash -c 'cd "$1" && sets run cat "sets:*.h"' - "$remote/sub")" '#define TREE "elm"'
}

@test "other runtimes see the new arguments" {
	touch a.c b.c
	same "$(shim python3 -S -c 'import sys; print(*sys.argv[1:])' 'sets:*.c')" 'a.c b.c'
	echo text | tee a.c >b.c
	need rg
	same "$(shim rg --sort path -c text 'sets:*.c' | xargs)" 'a.c:1 b.c:1'
}

@test "many members fit, though no command line would hold them" {
	mkdir d && (cd d && seq -f "%0200g" 12000 | xargs touch)
	same "$(words 'sets:d/*' | wc -l)" 12000
}

@test "a file with the literal name wins" {
	touch a.c 'sets:*.c' 'b[1]' b1
	same "$(words 'sets:*.c' "/sets/file$PWD/b[1]")" "sets:*.c"$'\n'"/sets/file$PWD/b[1]"
}

@test "a failed or empty expansion stops the program" {
	for spec in 'sets:*.none' "$remote/none/*" 'sets:exec:(touch ran)' 'sets:' 'sets:http:///*'; do
		run -2 --separate-stderr shim touch ran "$spec"
		contains "$stderr" 'libsets: '
		[ ! -e ran ]
	done
	run -2 shim cat 'sets:*.none'
	contains "$output" '*.none'
}

@test "a set's login is in no member's path, and still serves the program and its children" {
	start_faulty "$www" --auth me:secret
	local at=${url#http://} bare
	bare=$(rooted)
	same "$(words "sets:http://me:secret@$at/sub/*.h")" "$bare/sub/one.h"
	same "$(shim grep -c TREE "/sets/http/me:secret@$at/sub/one.?" | xargs)" "$bare/sub/one.c:1 $bare/sub/one.h:1"
	same "$(sets run sh -c 'sets stop; cat "$1"; scat "$1"; realpath "$1"' - "sets:http://me:secret@$at/s*.txt" | xargs)" \
		"ash elm oak yew ash elm oak yew $bare/small.txt"
	run -1 shim cat "$bare/small.txt"
	SETS_LOGINS="/sets/http/me:secret@${at}0" run -1 shim cat "$bare/small.txt"
}

@test "wordexp matches our names, and is libc's on others" {
	cat >words.c <<-'END'
		#include <stdio.h>
		#include <wordexp.h>
		int main(int argc, char **argv)
		{
			wordexp_t words = {.we_offs = 2};
			for (int i = 1; i < argc; i++)
				if (wordexp(argv[i] + 1, &words, WRDE_DOOFFS | (i > 1 ? WRDE_APPEND : 0)))
					return 1;
			for (char **word = words.we_wordv + 2; *word; word++)
				puts(*word);
			wordfree(&words);
		}
	END
	cc words.c -o expander
	same "$(shim ./expander " a $remote/sub/one.* z" " $remote/*.none" " '$remote/*'" " $remote/s*/*.h")" \
		"$(printf '%s\n' a "$remote"/sub/one.{c,h} z "$remote/*.none" "$remote/*" "$remote/sub/one.h")"
	export wild='*.c'
	same "$(shim ./expander ' *.c $wild *.none')" "$(./expander ' *.c $wild *.none')"
}

@test "dlopen loads our libraries, each once, and still searches its caller's path" {
	mkdir lib
	for n in 1 2 3; do
		echo "char big[$((n == 2 ? 5000000 : 1))] = {1}; int n = $n; int next(void) { return n += 10; }" |
			cc -shared -fPIC -xc - -o "lib/$n.so"
	done
	zip -qj0 libs.zip lib/[12].so
	cat >load.c <<-'END'
		#include <dlfcn.h>
		#include <stdio.h>
		int main(int argc, char **argv)
		{
			while (*++argv) {
				void *library = dlopen(*argv, RTLD_NOW);
				if (library)
					printf("%d\n", ((int (*)(void))dlsym(library, "next"))());
				else
					puts(dlerror());
			}
		}
	END
	cc load.c -Wl,--enable-new-dtags,-rpath,'$ORIGIN/lib' -o load
	same "$(shim ./load libs.zip/{1,2,1,2}.so 3.so '$ORIGIN/lib/3.so' | xargs)" '11 12 21 22 13 23'
	contains "$(shim ./load libs.zip/none.so)" 'libs.zip/none.so: cannot open'
}

@test "nothing else is expanded" {
	touch a.c
	same "$(words '*.c' 'x=sets:*.c')" $'*.c\nx=sets:*.c'
	same "$(echo 'sets:*.c' | shim xargs /bin/echo)" 'sets:*.c'
	same "$(shim sh -c 'exec /bin/echo "sets:*.c"')" 'sets:*.c'
	same "$(shim perl -e 'system "/bin/echo", "sets:*.c"')" 'sets:*.c'
	same "$(shim python3 -S -c 'import os; os.system("/bin/echo sets:\\*.c")')" 'sets:*.c'
	same "$(shim sh -c 'env -u X sh -c env - "sets:*.c"' | grep -c '^SETS_EXPAND')" 0
	run -1 shim bash -c 'cat <"$1/sub/*.h"' - "$remote"
	need busybox
	same "$(echo 'sets:*.c' | shim busybox xargs /bin/echo)" 'sets:*.c'
}

@test "sets run passes on input, status and signals, and keeps another preload" {
	touch a.c
	same "$(sets run cat "$remote/small.txt" - <<<more | xargs)" 'ash elm oak yew more'
	same "$(sets run -- /bin/echo 'sets:*.c')" a.c
	same "$(echo "wc -l <$remote/small.txt" | SHELL=/bin/sh sets run)" 4
	same "$(LD_PRELOAD=libm.so.6 sets run printenv LD_PRELOAD)" "libm.so.6:$(realpath "$SETS_SHIM")"
	run -7 sets run sh -c 'exit 7'
	run -143 sets run sh -c 'kill $$'
	run -127 sets run no-such-program
	contains "$output" 'no-such-program: No such file'
	run -1 sets run --frobnicate

	start sets run sh -c 'trap "touch stopped; exit" TERM; touch ready; while sleep 0.05; do :; done'
	eventually test -e ready
	kill "$started"
	eventually test -e stopped
}

@test "sets run says when the shim cannot reach a program" {
	echo 'int main(void) { return 3; }' >static.c
	gcc -static -o static static.c
	printf '#!%s\n' "$PWD/static" >script && chmod +x script
	for program in ./static ./script; do
		run -3 sets run "$program"
		contains "$output" "$program: warning: it is static"
	done
	run -0 sets run true
	same "$output" ''
}

@test "sets link makes a name that works under the shim, and dangles without it" {
	mkdir -p logs other && echo text | gzip >logs/app.gz
	sets link "$url/sub" web
	sets link logs/.Compress other/view
	sets link "$url/sub/deep/5%25%20off.txt" file
	same "$(readlink web other/view)" "$remote/sub"$'\n'"/sets/file$PWD/logs/.Compress"
	ln -s other/view/../../web/deep chain
	same "$(shim cat web/one.h other/view/app file chain/5* 2>&1 | head -n3 | xargs)" '#define TREE elm text five'
	same "$(shim bash -c 'cd web/deep && pwd && pwd -P && cat ../../small.txt | wc -l')" \
		"$PWD/web/deep"$'\n'"$remote/sub/deep"$'\n4'
	same "$(shim find web/ -name '*.h')" web/one.h
	same "$(shim stat -c %F web web/ | xargs)" 'symbolic link directory'
	run -1 touch web/new

	run -1 sets link "$url" web
	contains "$output" 'web: File exists'
	run -1 sets link "http://me:secret@host/" leak
	[[ $output != *secret* && ! -L leak ]]
	run -1 sets link /sets/gopher/host hole
	run -1 sets link one
}

@test "/sets/file is the local tree, and /sets is never created" {
	echo text >file
	same "$(shim stat -c '%d %i' "/sets/file$PWD/file" "/sets/file$PWD/." | xargs)" \
		"$(stat -c '%d %i' file . | xargs)"
	run -1 shim cp file "/sets/file$PWD/file"
	shim sh -c 'mkdir -p "/sets/file$PWD/a/b" && cd "/sets/file$PWD/a" && echo new >b/c && mv b/c d'
	same "$(cat a/d file | xargs)" 'new text'
	same "$(shim sh -c 'cd / && mkdir -p sets/file && cat "sets/file$1" "//sets/file$1"' - "$PWD/file" | xargs)" 'text text'
	[ ! -e /sets ]
}

@test "the top of /sets can be listed and climbed, and no walk of it reaches the local tree" {
	shim ls -la /sets /sets/http "$remote" >/dev/null
	same "$(shim find /sets /sets/. /sets/http/.. -maxdepth 1 -name 'file' -o -name http | xargs)" \
		'/sets/http /sets/./http /sets/http/../http'
	same "$(shim realpath /sets/./http/. /sets/http/.. "/sets/..$PWD" | xargs)" "/sets/http /sets $PWD"
	same "$(shim sh -c 'cd "$1" && cd -P .. && /bin/pwd && cd -P .. && /bin/pwd' - "$remote" | xargs)" \
		'/sets/http /sets'
}

@test "making a cue makes nothing, and .Vault on an ordinary path is never sent" {
	mkdir logs
	shim mkdir -p logs/.Compress/new
	run -1 shim bash -c ': >logs/.Compress'
	same "$(ls -A logs)" new
	sets stop
	rm -r "$SETS_HOME"
	ln -s logs/.Vault door
	for path in logs/.Vault/x door/x logs/.Compress/../.Vault/x logs/.Vault/.Compress/x; do
		run -1 shim cat "$path"
		contains "$output" 'No such file'
	done
	[ ! -e "$SETS_HOME" ]
}

@test "a vault's directories outlive the daemon, and their names reach no disk" {
	sets key new --no-passphrase me >/dev/null
	sets vault init team >/dev/null
	sets link team/.Vault notes
	same "$(shim bash -c 'mkdir notes/hidden && cd notes/hidden && echo text >file && sets stop &&
		cat file && env -u LD_PRELOAD readlink /proc/self/cwd >"$1"' - "$PWD/handle")" text
	[[ $(<handle) == /dev/shm/*' (deleted)' && $(<handle) != *hidden* ]]
	run -1 grep -r hidden team "$SETS_HOME"
}

@test ".Query is the query string" {
	same "$(shim wc -l <"$www/small.txt")" "$(shim cat "$remote/.Query=key=a%2Fb&c/small.txt" | wc -l)"
	grep -qE '^GET /small.txt\?key=a(/|%2F)b&c ' "$server_log"
}

@test "what cannot be written says so" {
	for command in 'echo >small.txt' 'echo >new' 'mkdir new' 'rm -f small.txt' 'mv small.txt new' \
		'chmod 600 small.txt' 'ln -s a b' 'mktemp -p .'; do
		run ! shim bash -c "cd $remote && $command"
		contains "$output" 'Read-only file system'
	done
	run -1 shim env test -w "$remote/small.txt"
	shim mkdir -p "$remote/sub/deep"
}

@test "SETS_DEBUG=1 explains a failure, without credentials" {
	name=/sets/http/me:secret@${url#http://}/missing
	run -1 shim env test -e "$name"
	same "$output" ''
	SETS_DEBUG=1 run -1 shim env test -e "$name"
	contains "$output" "libsets: $remote/missing: "
	SETS_DEBUG=1 run -1 shim env test -e "/sets/https/${url#http://}/small.txt"
	[[ ${output,,} == *ssl* || ${output,,} == *tls* ]]
	SETS_DEBUG=1 run -1 shim env test -e /sets/gopher/host
	contains "$output" 'no such kind of store'
}

@test "the bare name works once the loader's cache has it" {
	PATH=$PATH:/sbin
	ldconfig -X -C cache -f /dev/null "$SETS_PREFIX/lib"
	contains "$(ldconfig -C cache -p | grep -w libsets.so)" "=> $SETS_SHIM"
	same "$(LD_LIBRARY_PATH=$SETS_PREFIX/lib LD_PRELOAD=libsets.so head -n1 "$remote/small.txt")" ash
}
