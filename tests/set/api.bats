#!/usr/bin/env bats
# The installed library, as a program outside the project uses it.
# shellcheck disable=SC2016,SC2154 # some $ are literal, and servers leave results in variables

load ../lib/common
load ../lib/servers

@test "the example in the docs builds with pkg-config, and works" {
	local flags
	sed -n '/^```c$/,/^```$/{/^```/!p}' "$BATS_TEST_DIRNAME/../../docs/api.md" >lines.c
	read -ra flags < <(PKG_CONFIG_PATH=$SETS_PREFIX/lib/pkgconfig pkg-config --cflags --libs sets)
	! ldd "$SETS_PREFIX/lib/libsets-client.so" | grep -q libasan || flags+=('-fsanitize=address,undefined')
	cc -std=c99 -Wall -Wextra -Werror -pedantic lines.c "${flags[@]}" -o lines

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
