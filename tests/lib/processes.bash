# Starting things and waiting for them, for tests and benchmarks. The caller defines scope_dir.

# Run a command in the background until its scope ends. Its process id is left in $started.
start() {
	"$@" </dev/null >>"$(scope_dir)/started.log" 2>&1 3>&- &
	started=$!
	disown "$started"
	stop_later "$started"
}

# When a process began. Ids are soon used again, and another test's process must not be stopped.
birth_of() {
	local line fields
	read -r line 2>/dev/null <"/proc/$1/stat" || return 0
	read -ra fields <<<"${line##*) }"
	echo "${fields[19]}"
}

stop_later() { echo "$1 $(birth_of "$1")" >>"$(scope_dir)/started"; }

stop_started() {
	local pid birth
	[ -f "$1/started" ] || return 0
	while read -r pid birth; do
		[ -z "$birth" ] || [ "$birth" != "$(birth_of "$pid")" ] || kill "$pid" 2>/dev/null || true
	done <"$1/started"
}

# Retry a command until it succeeds, for up to 20 seconds.
eventually() {
	local end=$((SECONDS + 20))
	until "$@"; do
		[ "$SECONDS" -lt "$end" ] || { echo "never true: $*" >&2 && return 1; }
		sleep 0.02
	done
}
