# Shell code that runs in the background, and stops at each `pause` until the test lets it go on.
# Load common.bash first.
#
# Both sides open the FIFO for reading and writing. So neither waits in open for the other, and a
# `pause` cannot take the end of the last `resume`, which may be slow to close it, for its own turn.
# shellcheck disable=SC2016 # code is expanded where it runs

# start_pausing CODE COMMAND...: run `COMMAND... CODE`, and return when it pauses. Its shell's process
# id is then in the file `paused`. When it ends, its status and output are in `status` and `output`.
start_pausing() {
	rm -f paused status go
	mkfifo go
	start env "outside=$PWD" bash -c '"$@" >output 2>&1; echo $? >status.new; mv status.new status' - \
		"${@:2}" 'pause() { { echo $$ >"$outside/paused"; read -rt 180; } <>"$outside/go"; }; '"$1"
	await_pause
	[ -s paused ] || { echo "it ended before its first pause: $(cat output)" >&2 && return 1; }
}

# A step may move many megabytes, so it gets more time than one `eventually`.
await_pause() {
	local try
	for try in 1 2 3 4; do
		! eventually test -s paused -o -e status 2>/dev/null || return 0
	done
	echo "it neither paused nor ended in $try tries: $(cat output)" >&2
	return 1
}

# nowhere TEXT PATH...: no file has the text. The daemon is still at work, so files may come and go.
nowhere() {
	ls -d "${@:2}" >/dev/null
	same "$(grep -rlsD skip "$@")" ''
}

# Let it go on to its next pause, or its end.
resume() {
	rm paused
	echo 1<>go
	await_pause
}
