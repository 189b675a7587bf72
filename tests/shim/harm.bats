# On ordinary files the shim changes nothing; on ours, it is a safe guest.
# shellcheck disable=SC2016,SC2154

load ../lib/common
load ../lib/servers
load tree

setup_file() { serve_tree; }

rough() { shim "$SETS_BUILD/tests/shim/rough" "$@"; }
no_daemon() { [ ! -e "$SETS_HOME" ]; }

@test "the shim needs only libc, and exports nothing of its own" {
	need readelf nm
	same "$(readelf -d "$SETS_SHIM" | awk '/NEEDED/ && !/ld-linux/ { print $NF }')" '[libc.so.6]'
	run -1 grep -i sets_ <(nm -D --defined-only "$SETS_SHIM")
}

@test "errno, dlerror and a small signal stack are left alone" {
	rough ordinary "$www/big.txt" "$www/big.txt"
	no_daemon
}

@test "failures on ordinary paths are the kernel's, and start no daemon" {
	mkdir dir .MaxAge=1 && echo text >plain && echo real >.MaxAge=1/file && echo no >.Vault
	ln -s nowhere dangling && ln -s loop loop && ln -s plain good && gzip -k plain
	script='for path in missing dir/missing/x plain/ plain/x good/ dangling dangling/x loop/x \
			.MaxAge=1/file .MaxAge=1/none dir/.Vault dir/.Vault/x .Vault/x dir/sets /settings; do
			cat "$path"; stat -c %F "$path"; ls "$path"; realpath -e "$path"; rmdir "$path"
			mv "$path/y" z; ln "$path/y" z; nice "./$path/y"; (cd "$path")
		done; echo */ */*; env | grep -c ^SETS_; mkdir dir/sets dir/.Vault; rmdir dir/sets dir/.Vault'
	for shell in bash sh; do
		same "$(shim "$shell" -c "$script" 2>&1)" "$("$shell" -c "$script" 2>&1)"
	done
	no_daemon
}

@test "no shell's wildcard takes an archive for a directory, and a typed name still does" {
	need zsh zip
	mkdir dir && echo text | tee dir/x x >plain && zip -q a.zip x && ln -s a.zip link && cp a.zip dir/b.zip
	for shell in zsh sh bash; do
		script='echo */; echo */* */x; echo */*/ */'
		[ "$shell" != zsh ] || script="setopt nonomatch; $script"
		same "$(shim "$shell" -c "$script")" "$("$shell" -c "$script")"
	done
	no_daemon
	same "$(shim zsh -fc 'all=(*); echo a.zip/*; cd a.zip/ && cat x' | xargs)" 'a.zip/x text'
}

@test "ordinary compressed files and archives stay raw" {
	need rsync
	cp "$www/big.txt" a && gzip -k a && tar -czf a.tgz a && zip -q a.zip a && mkdir copy
	same "$(shim sha256sum a.gz a.tgz a.zip)" "$(sha256sum a.gz a.tgz a.zip)"
	shim rsync -a a.gz a.tgz a.zip copy/
	shim cp a.zip copy/a.zip
	shim bash -c 'cd copy && gzip -d a.gz && cmp a ../a && rm a && tar xzf a.tgz && mv a.tgz a.zip'
	cmp a copy/a
	cmp a.tgz copy/a.zip
	no_daemon
}

@test "on an ordinary file there is no socket, thread or other extra call" {
	need strace file
	echo text >plain.txt
	strace -fo calls -E "LD_PRELOAD=$SETS_SHIM" -e trace=%net,%ipc,clone,clone3,fork,vfork file plain.txt
	run -1 grep '(' calls

	after_loading() { sed -n '/run\/watches/d; /plain.txt", O_RDONLY/,$s/(.*//p' "$1"; }
	strace -o without cat plain.txt plain.txt >/dev/null
	strace -o with -E "LD_PRELOAD=$SETS_SHIM" cat plain.txt plain.txt >/dev/null
	contains "$(after_loading with)" read
	same "$(after_loading with)" "$(after_loading without)"
}

@test "threads, and children forked among them" {
	rough threads "$remote/big.txt" "$www/big.txt"
}

@test "signal handlers may read, and no other signal interrupts a read" {
	rough signals "$remote/big.txt" "$www/big.txt"
}

@test "a program may close every descriptor, or have none to spare" {
	rough closing "$remote/big.txt" "$www/big.txt"
	[ ! -s own ]
	same "$(shim bash -c 'cat "$1" >/dev/null; read -r <"$1"; ls /proc/$$/fd; :' - "$remote/big.txt")" \
		"$(bash -c 'ls /proc/$$/fd; :')"
}

@test "beside jemalloc, before it or after" {
	jemalloc=$(PATH=$PATH:/sbin ldconfig -p | awk '/libjemalloc.so.2/ { print $NF; exit }')
	[ -n "$jemalloc" ] || need libjemalloc2
	for preload in "$jemalloc $SETS_SHIM" "$SETS_SHIM $jemalloc"; do
		same "$(LD_PRELOAD=$preload ls "$www")" "$(ls "$www")"
		same "$(LD_PRELOAD=$preload ls "$remote")" "$(ls "$www")"
		same "$(LD_PRELOAD=$preload sed -n '$p' "sets:$remote/b*")" 700000
	done
}

@test "in a program with AddressSanitizer, which calls us before it is ready" {
	echo '#include <stdio.h>
		int main(int n, char **v) { return putchar(getc(fopen(v[n - 1], "r"))) < 0; }' >first.c
	gcc -fsanitize=address -o first first.c
	export ASAN_OPTIONS=log_path=$PWD/logs/new/report:verify_asan_link_order=0
	same "$(shim ./first "$remote/big.txt")" 1
}

@test "beside another preload that wraps the same functions" {
	cat >other.c <<-'END'
		#define _GNU_SOURCE
		#include <dlfcn.h>
		#include <unistd.h>
		int access(const char *path, int mode) {
			write(1, "seen\n", 5);
			return ((int (*)(const char *, int))dlsym(RTLD_NEXT, "access"))(path, mode);
		}
	END
	gcc -w -shared -fPIC -o other.so other.c
	check='use POSIX; print access($_, R_OK) ? "yes\n" : "no\n" for @ARGV'
	same "$(LD_PRELOAD="$SETS_SHIM $PWD/other.so" perl -e "$check" other.c)" $'seen\nyes'
	same "$(LD_PRELOAD="$PWD/other.so $SETS_SHIM" perl -e "$check" "$remote")" $'seen\nyes'
}

@test "this project's own build runs under it, and makes a shim that works" {
	shim "$BATS_TEST_DIRNAME/../../configure" -q --disable-dependency-tracking CFLAGS=-O0
	shim make -s -j2 libsets.la
	no_daemon
	shim ls "$remote"
	same "$(LD_PRELOAD=$PWD/.libs/libsets.so tail -n1 "$remote/big.txt")" 700000
}

@test "a program without the shim gets right bytes or an error, and creates nothing" {
	need busybox
	same "$(shim bash -c 'env -i /bin/busybox sha1sum <"$1"' - "$remote/big.txt")" \
		"$(sha1sum <"$www/big.txt")"
	run shim bash -c 'cd "$1"; unset LD_PRELOAD; ls -A . .. ../..; cat one.c; touch new ../new; mkdir ../../new' \
		- "$remote/sub"
	same "$(grep -c 'No such file or directory' <<<"$output")" 4
	same "$(grep -vc -e 'No such file' -e ':$' -e '^$' <<<"$output")" 0
}
