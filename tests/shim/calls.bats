# libc's calls give the same on our names as on an ordinary copy.
# shellcheck disable=SC2154

load ../lib/common
load ../lib/servers
load tree

setup_file() { serve_tree; }

# as_on_a_copy CASE [FILTER]: on a server, in an archive, through a link, and on the copy itself.
as_on_a_copy() {
	local calls=$SETS_BUILD/tests/shim/calls filter=${2:-cat} root
	ln -s "$remote" link
	mkdir -p outer && cp -r "$www" outer/tree && tar -C outer -cf tree.tar tree
	"$calls" "$1" "$www" >raw
	"$filter" raw >expected
	[ "$(wc -l <expected)" -gt 10 ]
	for root in "$remote" "$PWD/tree.tar/tree" "$PWD/link/." "/sets/file$www" "$www"; do
		echo "in $root"
		shim "$calls" "$1" "$root" >raw
		"$filter" raw | diff expected -
	done
}

@test "every form of open and fopen" { as_on_a_copy opens; }
@test "every form of stat agrees, and so do access, realpath and getcwd" { as_on_a_copy stats; }
@test "reading, seeking, mapping and copying" { as_on_a_copy reads; }
@test "readdir, getdents, scandir and glob" { as_on_a_copy listings; }
@test "ftw and nftw" { as_on_a_copy walks sort; }
@test "fts" { as_on_a_copy traversals; }
@test "descriptors pass through fork, vfork, exec, system and posix_spawn" { as_on_a_copy children; }

@test "every function of libc that takes a path is wrapped or excused" {
	need dpkg nm python3
	run -0 python3 "$BATS_TEST_DIRNAME/symbols.py" "$SETS_SHIM" "$BATS_TEST_DIRNAME/excuses.txt"
	same "$output" ''
	run -0 python3 "$BATS_TEST_DIRNAME/symbols.py" "$SETS_SHIM" /dev/null
	contains "$output" 'neither wrapped nor excused: chroot'
}
