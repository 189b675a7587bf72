# Starting things and waiting for them, for tests and benchmarks. The caller defines scope_dir.

# Run a command in the background until its scope ends. Its process id is left in $started.
start() {
	"$@" </dev/null >>"$(scope_dir)/started.log" 2>&1 3>&- &
	started=$!
	disown "$started"
	echo "$started" >>"$(scope_dir)/started"
}

stop_started() {
	[ ! -f "$1/started" ] || xargs kill <"$1/started" 2>/dev/null || true
}

# Retry a command until it succeeds, for up to 20 seconds.
eventually() {
	local end=$((SECONDS + 20))
	until "$@"; do
		[ "$SECONDS" -lt "$end" ] || { echo "never true: $*" >&2 && return 1; }
		sleep 0.02
	done
}
