# The tree that the shim's tests read, and a server for it.
# shellcheck disable=SC2016,SC2154 # servers.bash leaves its results in variables

# big.txt is too big to be copied whole, so it gets a stand-in.
make_tree() {
	mkdir -p "$1"/{sub/deep,empty}
	printf 'ash\nelm\noak\nyew\n' >"$1/small.txt"
	seq 1 700000 >"$1/big.txt"
	: >"$1/sub/nothing"
	printf 'five\n' >"$1/sub/deep/5% off.txt"
	printf '#define TREE "elm"\n' >"$1/sub/one.h"
	printf '#include "one.h"\nint puts(const char *);\nint main(void) { return !puts(TREE); }\n' \
		>"$1/sub/one.c"
	printf 'all: one.c one.h\n\t@cat $^ $(wildcard deep/../*.h)\n' >"$1/sub/Makefile"
	find "$1" -exec touch -d '2020-02-03 04:05:06' {} +
}

# The form under /sets of the server that was started last.
rooted() { echo "/sets/${url/:\/\//\/}"; }

# For setup_file: leave the tree in $www, and its name on nginx in $remote.
serve_tree() {
	export www=$BATS_FILE_TMPDIR/www remote server_log url port
	make_tree "$www"
	start_nginx "$www"
	remote=$(rooted)
}

# requests METHOD: how many the server has had.
requests() { grep -c "^$1" "$server_log" || true; }

# The bytes of bodies that the server has sent.
bytes_sent() { awk '{ sum += $5 } END { print sum + 0 }' "$server_log"; }
