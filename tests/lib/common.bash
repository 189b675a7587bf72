# Loaded by every bats file. tests/run sets SETS_BUILD, and puts its staged product first on PATH.

bats_require_minimum_version 1.5.0

export SETS_PREFIX="$SETS_BUILD/stage"
export SETS_SHIM="$SETS_PREFIX/lib/libsets.so"

# Give the test its own directory, home and daemon.
common_setup() {
	export HOME="$BATS_TEST_TMPDIR/home" SETS_HOME="$BATS_TEST_TMPDIR/instance" LC_ALL=C.UTF-8
	umask 022
	mkdir -p "$HOME" "$BATS_TEST_TMPDIR/work"
	cd "$BATS_TEST_TMPDIR/work" || return
}

common_teardown() {
	[ ! -d "$SETS_HOME/run" ] || sets stop
	stop_started "$BATS_TEST_TMPDIR"
}

setup() { common_setup; }
teardown() { common_teardown; }
teardown_file() { stop_started "$BATS_FILE_TMPDIR"; }

# The folder that lasts as long as the caller: the test, or the file when in setup_file.
scope_dir() { echo "${BATS_TEST_TMPDIR:-$BATS_FILE_TMPDIR}"; }

# shellcheck source=processes.bash
. "$(dirname "${BASH_SOURCE[0]}")/processes.bash"

# Fail, showing both, unless two strings are equal.
same() {
	[ "$1" = "$2" ] || { printf 'got:\n%s\nexpected:\n%s\n' "$1" "$2" >&2 && return 1; }
}

# Fail, showing both, unless the first string contains the second.
contains() {
	[[ $1 == *"$2"* ]] || { printf 'got:\n%s\nwhich lacks:\n%s\n' "$1" "$2" >&2 && return 1; }
}

# Skip the test unless these programs are installed. In CI, fail instead.
need() {
	local program
	for program; do
		command -v "$program" >/dev/null && continue
		[ -z "${CI:-}" ] || { echo "$program is not installed" >&2 && return 1; }
		skip "$program is not installed"
	done
}

shim() { LD_PRELOAD="$SETS_SHIM" "$@"; }

daemon_pid() { cat "$SETS_HOME/run/pid"; }
