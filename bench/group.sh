#!/usr/bin/env bash
# How long close takes in a group of three servers, beside writing one copy.
# Usage: bench/group.sh [dav] [s3] [sftp]
# shellcheck source=lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=../tests/lib/stores.bash
. "$top/tests/lib/stores.bash"
PATH+=:$top/build-tools/bin
need python3 minio nginx sshd

# closing DIRECTORY BYTES: the median time of close on a new file, each begun with nothing pending.
closing() {
	for _ in $(seq "${BENCH_RUNS:-5}"); do
		LD_PRELOAD=$SETS_SHIM python3 -Sc 'import os, sys, time
data = os.urandom(int(sys.argv[2]))
fd = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
os.write(fd, data)
began = time.perf_counter()
os.close(fd)
print(time.perf_counter() - began)' "$1/f$RANDOM$RANDOM" "$2" || exit 2
		sets sync || exit 2
	done | median
}

# Leave in $url a new store of this kind, behind its own link of 20 ms and 100 Mbit/s.
add_store() {
	local path=
	mkdir "$1$2"
	case $1 in
	dav) start_dav "$1$2" ;;
	sftp) start_sshd "$1$2" && path=$PWD/$1$2 ;;
	s3) # One endpoint serves all the buckets of a process, so these share a link.
		[ "$2" -gt 1 ] || { start_minio && start_relay "$port" 20 12500K; }
		AWS_ENDPOINT_URL=http://127.0.0.1:$port url=s3://bucket/$2
		return
		;;
	esac
	start_relay "$port" 20 12500K
	url+=$path
}

mkdir -p "$SETS_HOME"
[ $# -gt 0 ] || set -- dav s3 sftp
for kind; do
	echo "[group $kind]" >>"$SETS_HOME/config"
	for n in 1 2 3; do
		add_store "$kind" "$n"
		echo "store = site$n $url" >>"$SETS_HOME/config"
	done
	sets repair "$kind" >/dev/null
	group=/sets/group/$kind
	table "\`close\` with \`.RepLevel=3/.SyncLevel=1\`, $kind"
	for size in 4K 4M; do
		bytes=$(numfmt --from=iec "$size")
		ours=$(closing "$group/.RepLevel=3/.SyncLevel=1" "$bytes")
		within "$size; \`.RepLevel=1\`" "$ours" "$(closing "$group/.RepLevel=1" "$bytes")" 1.2
		within "$size; one store, with no group" "$ours" "$(closing "$(rooted "$url")" "$bytes")" 1.2
	done
done
