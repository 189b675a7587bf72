# What the tests of shards and queues share.

# make_tree DIR: 60 files of one line each, a link, an empty directory and a private one.
make_tree() {
	local i
	mkdir -p "$1"/{a,b,empty}
	for i in {1..20}; do
		echo "ERROR top $i" >"$1/$i.log"
		echo "ERROR a $i" >"$1/a/$i.log"
		echo "ERROR b $i" >"$1/b/$i.log"
	done
	ln -s a/1.log "$1/link"
	chmod 700 "$1/b"
	touch -d 2020-01-01 "$1/a"
}

# describe DIR: all that a copy keeps.
describe() { (cd "$1" && find . -type l -printf '%p %l\n' -o -printf '%p %m %Ts\n' && grep -r '' .) | sort; }

# job NAME FIELD: of a queue's job.
job() { redis hget "sets:1:queue:{$1}:job" "$2"; }
job_has() { [ "$(job "$1" "$2")" = "$3" ]; }
job_reached() { [ "$(job "$1" "$2")" -ge "$3" ] 2>/dev/null; }

# worker NAME COMMAND...: run it in the background, into NAME.out and NAME.err. Its process id is
# in NAME.pid.
worker() {
	# shellcheck disable=SC2016 # for the inner shell
	start sh -c '"$@" >"$0.out" 2>"$0.err" & echo $! >"$0.pid"; wait $!; echo $? >"$0.status"' "$@"
	eventually test -s "$1.pid"
	stop_later "$(cat "$1.pid")"
}

# ends NAME STATUS: wait for a worker.
ends() {
	eventually test -s "$1.status" && same "$(cat "$1.status")" "$2" && return
	cat "$1.err" >&2
	return 1
}

kill_worker() { kill -KILL "$(cat "$1.pid")" && ends "$1" 137; }
