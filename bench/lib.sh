# Sourced by every benchmark; see README.md. It leaves the caller in a scratch folder, with its own
# daemon and the staged product first on PATH, and cleans up on exit.
# shellcheck shell=bash disable=SC2034 # results are left in variables
set -euo pipefail

top=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export SETS_BUILD=${SETS_BUILD:-$top/build}
export SETS_SHIM=$SETS_BUILD/stage/lib/libsets.so
export PATH=$SETS_BUILD/stage/bin:$PATH:/usr/sbin LC_ALL=C.UTF-8
unset http_proxy https_proxy all_proxy no_proxy HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY

scratch=$(mktemp -d)
export SETS_HOME=$scratch/instance
cd "$scratch"

scope_dir() { echo "$scratch"; }

# shellcheck source=../tests/lib/processes.bash
. "$top/tests/lib/processes.bash"

# at_exit CODE: run it before the servers stop, as to unmount. The latest runs first.
exit_code=
at_exit() { exit_code="$1; $exit_code"; }

missed=0
finish() {
	local status=$?
	set +e
	eval "$exit_code"
	[ ! -d "$SETS_HOME/run" ] || sets stop
	stop_started "$scratch"
	cd / && rm -rf --one-file-system "$scratch"
	exit $((status ? status : missed > 0))
}
trap finish EXIT

# shellcheck source=../tests/lib/servers.bash
. "$top/tests/lib/servers.bash"

need() {
	local program
	for program; do
		command -v "$program" >/dev/null || { echo "$program is not installed" >&2 && exit 2; }
	done
}

# Forget everything fetched, and stop the daemon.
cold() { sets cache clear && sets stop; } >/dev/null

# headers_tree DIR: the kernel's headers, from Debian's linux-libc-dev.
headers_tree() { cp -rpL /usr/include/linux "$1"; }

median() { sort -g | awk '{ v[NR] = $1 } END { print (v[int((NR + 1) / 2)] + v[int(NR / 2) + 1]) / 2 }'; }

# seconds [-n RUNS] [-p CODE] COMMAND...: the median wall time of a command or function, whose output
# goes to a pipe. CODE runs, untimed, before each run. A failure ends the benchmark.
seconds() {
	local runs=${BENCH_RUNS:-3} prepare=: times=() begin
	while [[ $1 == -[np] ]]; do
		if [ "$1" = -n ]; then runs=$2; else prepare=$2; fi
		shift 2
	done
	while ((runs--)); do
		eval "$prepare" >&2
		begin=${EPOCHREALTIME/./}
		"$@" | cat >/dev/null || { echo "failed: $*" >&2 && exit 2; }
		times+=("$((${EPOCHREALTIME/./} - begin))e-6")
	done
	printf '%s\n' "${times[@]}" | median
}

# quick_seconds 'COMMAND' [HYPERFINE_OPTION...]: the same for a program that takes milliseconds.
quick_seconds() {
	hyperfine --shell=none --output=pipe --style=none --warmup=2 --runs="${BENCH_RUNS:-20}" \
		--export-csv "$scratch/times.csv" "${@:2}" "$1" >/dev/null 2>"$scratch/times.log" ||
		{ cat "$scratch/times.log" >&2 && exit 2; }
	awk -F, 'END { print $(NF - 4) }' "$scratch/times.csv"
}

# peak_mb PROGRAM...: its peak resident memory; daemon_peak_mb: that of the daemon since it started.
peak_mb() {
	/usr/bin/time -f %M -o "$scratch/peak" "$@" >/dev/null || exit 2
	echo $((($(tail -n1 "$scratch/peak") + 1023) / 1024))
}
daemon_peak_mb() {
	awk '/^VmHWM/ { print int(($2 + 1023) / 1024) }' "/proc/$(cat "$SETS_HOME/run/pid")/status"
}

# table TITLE: begin a Markdown table, whose rows the next three print. A miss makes the status 1.
table() { printf '\n| %s | Ours | Peer | Result | Target | Met |\n|---|---|---|---|---|---|\n' "$1"; }

# row LABEL OURS PEER RESULT TARGET CONDITION
row() {
	local met=yes
	awk "BEGIN { exit !($6) }" || { met=no && missed=$((missed + 1)); }
	printf '| %s | %s | %s | %s | %s | %s |\n' "${@:1:5}" "$met"
}

duration() { awk -v s="$1" 'BEGIN { printf s < 1 ? "%.3g ms" : "%.3g s", s < 1 ? s * 1000 : s }'; }
ratio() { awk -v a="$1" -v b="$2" 'BEGIN { printf "%.2f", a / b }'; }

# faster LABEL OUR_SECONDS PEER_SECONDS TIMES: we are at least this many times faster.
faster() {
	row "$1" "$(duration "$2")" "$(duration "$3")" "$(ratio "$3" "$2")× as fast" "$4× or more" \
		"$3 >= $2 * $4"
}

# within LABEL OUR_SECONDS PEER_SECONDS TIMES: we take at most this many times as long.
within() {
	row "$1" "$(duration "$2")" "$(duration "$3")" "$(ratio "$2" "$3")× as long" "$4× or less" \
		"$2 <= $3 * $4"
}

# at_most LABEL VALUE LIMIT UNIT
at_most() { row "$1" "$2 $4" '' '' "$3 $4 or less" "$2 <= $3"; }
