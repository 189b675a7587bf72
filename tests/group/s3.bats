#!/usr/bin/env bats
# A group with a bucket in it, whose credentials are only ever in a caller's environment.
# shellcheck disable=SC2154 # the rigs set names

load ../lib/common
load ../lib/servers
load ../lib/stores
load group

in_bucket() { s3_curl 'bucket?list-type=2' | grep -q "<Key>g/d/$1.sets1.[0-9a-f]*.data<"; }

@test "pending copies resume with the credentials of the next caller, and none is on disk" {
	need minio curl
	start_minio
	configure "$SETS_HOME" "store = here $PWD/a" "store = here $PWD/b" 'store = cloud s3://bucket/g'
	seq 100000 >numbers
	shim mkdir "$G/d"
	sets cp numbers "$G/.RepLevel=1/.Site=cloud/d/far"
	scat "$G/d/far" | cmp - numbers
	same "$(holders numbers a b)" ''

	kill -STOP "$server_pid"
	sets cp numbers "$G/.SyncLevel=1/.Site=here/d/late"
	kill -KILL "$(daemon_pid)"
	kill -CONT "$server_pid"
	run -1 grep -r "$AWS_SECRET_ACCESS_KEY" "$SETS_HOME"
	run -1 env AWS_SECRET_ACCESS_KEY=wrong sets sync
	contains "$output" "$G/d/late: "
	run -1 in_bucket late
	sls "$G"
	eventually in_bucket late
}
