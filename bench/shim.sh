#!/usr/bin/env bash
# Unmodified programs under the shim. The arguments choose parts: walk, ranges, whole, ordinary.
# shellcheck disable=SC2317 # the parts are called by name
. "$(dirname "$0")/lib.sh"
need nginx rclone fusermount3 rg curl sqlite3 zip unzip hyperfine gcc

shim() { LD_PRELOAD=$SETS_SHIM "$@"; }

# Leave the name of a link with this delay to the server in $remote, and its address in $url.
serve() {
	mkdir -p www
	start_nginx www
	start_relay "$port" "$1" 100M
	remote=/sets/http/${url#http://}
}

unmount() { ! mountpoint -q mnt || fusermount3 -uz mnt; }
at_exit unmount

# A new mount, so that nothing is cached. rclone's start is not timed, though setsd's is.
remount() {
	unmount
	mkdir -p mnt
	start rclone mount --config /dev/null --read-only --http-url "$url" :http: mnt
	eventually mountpoint -q mnt
}

walk() {
	serve 50
	headers_tree www/linux
	local ours
	ours=$(seconds -p cold shim grep -rc EINVAL "$remote/linux")
	table 'grep -r on the headers tree, 50 ms, cold'
	faster 'rclone mount, rg -j64' "$ours" "$(seconds -n 1 -p remount rg -j64 -c EINVAL mnt/linux)" 1
	within sgrep "$ours" "$(seconds -p cold sgrep -rc EINVAL "$url/linux/")" 1.5
}

# point LABEL COMMAND...: DIR in the command is the directory.
point() {
	local label=$1 ours before
	shift
	cold
	before=$(relay_count down)
	shim "${@/#DIR/$remote}" >/dev/null
	at_most "$label: moved" $((($(relay_count down) - before) / 1024)) 1024 KiB
	ours=$(seconds -p cold shim "${@/#DIR/$remote}")
	faster "$label: rclone mount" "$ours" "$(seconds -p remount "${@/#DIR/mnt}")" 1
}

ranges() {
	serve 100
	head -c 75M /dev/urandom | base64 >www/text
	mkdir parts && split -b 1M www/text parts/ && zip -qr0 www/parts.zip parts
	sqlite3 www/data.db "create table t(id integer primary key, v);
		insert into t select value, randomblob(1000) from generate_series(1, 100000)"
	table '100 MB files, 100 ms, cold'
	point tail tail DIR/text
	point 'unzip -l' unzip -l DIR/parts.zip
	point 'SQLite point query' sqlite3 DIR/data.db 'select length(v) from t where id = 54321'
}

whole() {
	serve 100
	head -c 100M /dev/urandom >www/whole
	table 'A whole 100 MB file, 100 ms, 100 MB/s, cold'
	within 'cat, against curl' "$(seconds -p cold shim cat "$remote/whole")" \
		"$(seconds curl -sf "$url/whole")" 1.1
}

# In turns, so that a drift in the machine's speed falls on both. Leaves $with and $without.
both() {
	local round runs=$1
	shift
	for round in 1 2 3 4 5; do
		BENCH_RUNS=$runs quick_seconds "env LD_PRELOAD=$SETS_SHIM $*" >"with.$round"
		BENCH_RUNS=$runs quick_seconds "env LD_PRELOAD= $*" >"without.$round"
	done
	with=$(cat with.? | median) without=$(cat without.? | median)
}

ordinary() {
	local with without
	table 'Ordinary files, with the shim and without'
	both 7 find /usr/include /usr/share/doc -size +100k
	within find "$with" "$without" 1.03
	both 5 tar -C /usr -cf - include
	within tar "$with" "$without" 1.03
	both 3 gcc -O2 -c -o /dev/null -I"$SETS_BUILD" -I"$top" -I"$top/libsets" \
		"$top/libsets/daemon/guest/given.c"
	within 'a compile' "$with" "$without" 1.03
	both 200 /bin/true
	at_most 'starting /bin/true: more' "$(awk "BEGIN { printf \"%.2f\", ($with - $without) * 1000 }")" 0.3 ms
}

[ $# -gt 0 ] || set -- walk ranges whole ordinary
for part; do "$part"; done
