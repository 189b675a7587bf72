#!/usr/bin/env bash
# scat and sls beside GNU cat and ls, on local files that are in the page cache.
. "$(dirname "$0")/lib.sh"
need hyperfine

mkdir tree
for copy in {1..13}; do headers_tree "tree/$copy"; done
cat tree/*/*.h >text
for _ in 1 2; do cat text text; done >big
truncate -s 100M big
echo one line >small
sync -f .

# compare LABEL TOOL ARGUMENTS [OUR_ARGUMENTS]
compare() {
	within "$1" "$(quick_seconds "s$2 ${4:-$3}")" "$(quick_seconds "$2 $3")" 1
}

table 'To a pipe'
compare 'cat, 100 MB' cat big
BENCH_RUNS=5 compare 'cat -n, 100 MB' cat '-n big'
BENCH_RUNS=5 compare 'cat -A, 100 MB' cat '-A big'
files=(tree/[1-5]/*.h)
compare "cat, ${#files[@]} operands" cat "${files[*]}"
compare 'cat, the same as a wildcard' cat "${files[*]}" "'tree/[1-5]/*.h'"
BENCH_RUNS=300 compare 'cat, one small file' cat small
compare "ls -lR, $(find tree -type f | wc -l) files" ls '-lR tree'
compare 'ls -R, the same' ls '-R tree'
BENCH_RUNS=100 compare 'ls -l, one directory of 570' ls '-l tree/1'
BENCH_RUNS=300 compare 'ls -l, one file' ls '-l small'

need nginx rclone
start_nginx tree/1
start_relay "$port" 50
table 'The headers tree on nginx, 50 ms, cold'
faster 'sls -lR against rclone lsl' "$(seconds -p cold sls -lR "$url/")" \
	"$(seconds -n 1 rclone -q lsl --http-url "$url" :http:)" 1
faster 'sets cp -r against rclone copy' "$(seconds -p 'cold; rm -rf copy' sets cp -r "$url/" copy)" \
	"$(seconds -n 1 -p 'diff -r copy tree/1 && rm -r copy' \
		rclone -q copy --transfers 64 --checkers 64 --http-no-head --http-url "$url" :http: copy)" 1
