#!/usr/bin/env bats
# The installed library, as a program outside the project uses it.
# shellcheck disable=SC2016,SC2154 # some $ are literal, and servers leave results in variables

load ../lib/common
load ../lib/servers
load ../lib/stores

# build NAME.c: make ./NAME.
build() {
	local flags
	read -ra flags < <(PKG_CONFIG_PATH=$SETS_PREFIX/lib/pkgconfig pkg-config --cflags --libs sets)
	! ldd "$SETS_PREFIX/lib/libsets-client.so" | grep -q libasan || flags+=('-fsanitize=address,undefined')
	cc -std=c99 -Wall -Wextra -Werror -pedantic "$1" "${flags[@]}" -o "$(basename "$1" .c)"
}

@test "the example in the docs builds with pkg-config, and works" {
	sed -n '/^```c$/,/^```$/{/^```/!p}' "$BATS_TEST_DIRNAME/../../docs/api.md" >lines.c
	build lines.c

	mkdir -p www/d && seq 3 >www/a.log && seq 100000 >www/d/b.log && seq 9 >www/d/old.log
	start_faulty www
	same "$(PATH=/usr/bin:/bin ./lines "$url/**/*.log" "$url/*/old*" | sort -n)" \
		"3 $url/a.log"$'\n'"100000 $url/d/b.log"
	run -1 ./lines 'www/{a,gone}.log' 'www/*.none'
	contains "$output" 'www/gone.log: No such file or directory'
}

@test "the library exports the functions of its header, and nothing else" {
	same "$(nm -D --defined-only "$SETS_PREFIX/lib/libsets-client.so" | grep -oP ' T \K\w+' | sort)" \
		"$(grep -v typedef "$SETS_PREFIX/include/sets.h" | grep -oP '^[a-z].*?\b\Ksets_\w+(?=\()' | sort)"
}

@test "objects are read from a server, by an argument or by a cue" {
	local cue=.As=matrix,500,400,8,block,48
	build "$BATS_TEST_DIRNAME/copy_objects.c"
	mkdir www && head -c 1600000 /dev/urandom >www/m
	start_faulty www
	./copy_objects "$url/m" by-argument matrix,500,400,8,col </dev/null
	cmp www/m by-argument
	./copy_objects "$url/$cue/m" "$cue/by-cue" </dev/null
	cmp www/m by-cue
	run -1 ./copy_objects "$url/gone" out fasta </dev/null
	contains "$output" "$url/gone: No such file"
	run -1 ./copy_objects www/m "$url/new" stream,1M </dev/null
	contains "$output" "$url/new: Read-only"
}

@test "objects are sent while their writer goes on, and appear when it closes" {
	build "$BATS_TEST_DIRNAME/copy_objects.c"
	mkdir store && head -c 4000000 /dev/urandom >m
	start_dav store
	start_relay "$port" 1
	mkfifo computing
	exec 5<>computing
	start sh -c "exec ./copy_objects m dav://127.0.0.1:$port/m matrix,1000,500,8 <computing 5>&-"
	sent() { [ "$(relay_count up)" -gt 2000000 ]; }
	eventually sent
	[ ! -e store/m ]
	exec 5>&-
	eventually cmp m store/m
}
