# What the tests of writing share. They run on any place that can be written: make a folder with
# symbolic links to programs.bats, calls.bats and faults.bats, and a place.bash that loads
# lib/common and this file, and defines
#
#   make_place   set $view to the /sets name of a new, empty directory, and $store to the local
#                directory that holds its files; and $lacks to any of these that the place lacks:
#                links symlinks modes times local
# shellcheck shell=bash disable=SC2016,SC2154 # code is expanded where it runs; make_place sets names

suite=$(dirname "${BASH_SOURCE[0]}")
load "$suite/../lib/pause"

setup() {
	common_setup
	lacks='' runner=(env LD_PRELOAD="$SETS_SHIM")
	make_place
	mkdir plain
	export view store suite lacks outside=$PWD
	export GIT_AUTHOR_NAME=t GIT_AUTHOR_EMAIL=t@example.com GIT_AUTHOR_DATE='2001-02-03T04:05:06Z'
	export GIT_COMMITTER_NAME=t GIT_COMMITTER_EMAIL=t@example.com GIT_COMMITTER_DATE=$GIT_AUTHOR_DATE
}

# Whether the place has all of these.
has() {
	local feature
	for feature; do
		[[ " $lacks " != *" $feature "* ]] || return 1
	done
}

# Run shell code in the view, under the shim.
inside() { shim bash -euo pipefail -c "cd \"\$view\"; $1"; }

# The same in the background; its process id is left in $started.
start_inside() { start env LD_PRELOAD="$SETS_SHIM" bash -euc "cd \"\$view\"; $1"; }

# What the store has for a file, whatever a daemon may still hold.
stored() { SETS_HOME=$(second_instance) scat "$view/$1"; }

# Another instance, with the same keys, as on another machine.
second_instance() {
	if [ ! -d "$SETS_HOME.2" ]; then
		mkdir -p "$SETS_HOME.2"
		[ ! -d "$SETS_HOME/data" ] || cp -a "$SETS_HOME/data" "$SETS_HOME.2"
	fi
	echo "$SETS_HOME.2"
}

teardown() {
	[ ! -d "$SETS_HOME.2/run" ] || SETS_HOME=$SETS_HOME.2 sets stop
	common_teardown
}

describe_tree() {
	local format='%y %p'
	! has modes || format+=' %m'
	find . -mindepth 1 \( -type f -printf "$format %s %n\n" -o -printf "$format %l\n" \) | sort
	find . -type f -exec cksum {} + | sort -k3
}

# Fail unless a new daemon finds in the view just what is in the plain directory.
same_trees() {
	sets stop
	same "$(inside "$(declare -f has describe_tree); describe_tree")" "$(cd plain && describe_tree)"
}

# Run shell code in the plain directory and in the view. It must print and leave the same.
alike() {
	local got expected
	expected=$(cd plain && bash -euo pipefail -c "$1")
	got=$(inside "$1")
	same "$got" "$expected"
	same_trees
}

kill_daemon() {
	local pid
	pid=$(daemon_pid)
	kill -KILL "$pid"
	eventually is_gone "$pid"
}

is_gone() { [[ $(ps -o stat= -p "$1") != [^Z]* ]]; }

# The id of each kept write.
kept_ids() { sets status | sed -n 's/^kept \([0-9]*\): .*/\1/p'; }

# random_calls SEED COUNT LARGEST_OFFSET. Set SEED in the environment to try others.
random_calls() {
	shim python3 "$suite/random_calls.py" "${SEED:-$1}" "$2" "$3" "$PWD/plain" "$view"
	same_trees
}

# Start shell code in the view, and return when it calls `pause`. See lib/pause.bash.
until_pause() { start_pausing 'cd "$view"; '"$1" "${runner[@]}" bash -euc; }

# Whether the store has this for a file.
is_stored() { [ "$(stored "$1" 2>/dev/null)" = "$2" ]; }

# Run shell code in the view from another instance.
elsewhere() { SETS_HOME=$(second_instance) inside "$1"; }

# The memory that the working copies use, in MiB.
memory_used() {
	local pid
	pid=$(daemon_pid)
	find "/proc/$pid/fd" -lname '/memfd:*' -exec stat -Lc '%i %b' {} + 2>/dev/null | sort -u |
		awk '{ sum += $2 } END { print int(sum / 2048) }'
}

uses_at_most() { [ "$(memory_used)" -le "$1" ]; }

# Kill the daemon at each call that changes a file, in turn, while shell code runs. `f` must
# then be as it was or as the code leaves it. The store must be local.
kill_at_each_step() {
	local call step old new kills=0
	need strace
	old=$(inside 'cksum <f')
	sets stop
	cp -a "$store" before
	cp -a "$SETS_HOME" instance-before
	new=$(inside "$1; cksum <f")
	for call in pwrite64 ftruncate renameat2 unlinkat; do
		for ((step = 1; ; step++)); do
			sets stop
			rm -rf "$store" "$SETS_HOME"
			cp -a before "$store"
			cp -a instance-before "$SETS_HOME"
			ASAN_OPTIONS=${ASAN_OPTIONS:-}:detect_leaks=0 start strace -fqq -o trace \
				-e "trace=$call" -e "inject=$call:signal=KILL:when=$step" setsd
			eventually is_settled "$started"
			inside "$1" 2>/dev/null || true
			sets stop
			eventually is_gone "$started"
			[[ $(inside 'cksum <f') =~ ^($old|$new)$ ]] || { echo "torn at $call $step" && return 1; }
			grep -q 'killed by SIGKILL' trace || break
			kills=$((kills + 1))
		done
	done
	[ "$kills" -ge 3 ]
}

is_settled() { is_gone "$1" || [[ $(sets status) != *'not running'* ]]; }
