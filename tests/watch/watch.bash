# What the tests of watchdogs share.

listed() { sets watch --list | grep -q "^$1"$'\t'; }

# Start `sets watch` and wait until it holds. Its process id is left in $watcher.
watch() {
	start sets watch "$@"
	# shellcheck disable=SC2154 # start sets it
	watcher=$started
	eventually listed "$watcher" || { said >&2 && return 1; }
}

gone() { ! grep -qs '^State:.[^Z]' "/proc/$1/status"; }

unwatch() { kill "$watcher" && eventually gone "$watcher"; }

said() { cat "$(scope_dir)/started.log"; }

has_said() { grep -q "$1" "$(scope_dir)/started.log"; }

# watch_with OPS [ARG...] <CODE: a handler whose CODE, in Python, defines rule(request). Each
# request gets a thread, and is added to the file `asked`.
watch_with() {
	local code
	code=$(cat)
	watch "${@:2}" -- python3 -S "$BATS_TEST_DIRNAME/handler.py" "$1" "$code"
}

# fields FILE KEY...: those of each line of JSON, with the test's directory taken off.
fields() {
	python3 -S -c '
import json, sys
for line in open(sys.argv[1]):
    entry = json.loads(line)
    print(*(entry[key] for key in sys.argv[2:] if key in entry))' "$@" | sed "s|$(pwd -P)/||g"
}

# Build a handler in C as a user would.
build() {
	local flags
	read -ra flags < <(PKG_CONFIG_PATH=$SETS_PREFIX/lib/pkgconfig pkg-config --cflags --libs sets-watch)
	! ldd "$SETS_PREFIX/lib/libsets-watch.so" | grep -q libasan || flags+=('-fsanitize=address,undefined')
	cc -std=c11 -Wall -Wextra -Werror "$1" "${flags[@]}" -pthread -o "$2"
}
