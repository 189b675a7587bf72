#!/usr/bin/env bash
# Searching compressed files, and seeking in them and in archives.
. "$(dirname "$0")/lib.sh"
need ugrep rg hyperfine
BENCH_RUNS=${BENCH_RUNS:-5}

headers_tree headers
find headers -type f -print0 | sort -z | xargs -0 cat >once
while [ "$(stat -c %s text 2>/dev/null || echo 0)" -lt 90000000 ]; do cat once >>text; done
truncate -s 90000000 text
mkdir logs
split -d -n l/100 text logs/
printf '%s\0' logs/* | xargs -0 -n10 -P "$(nproc)" gzip
gzip -1 -k text
tar czf headers.tar.gz headers

table '100 gzip files, 90 MB of text'
for pattern in FUTEX_OWNER_DIED '[A-Z]+_MAGIC\b'; do
	ours=$(quick_seconds "sgrep -rE '$pattern' logs")
	faster "\`$pattern\`: \`ugrep -z\`" "$ours" "$(quick_seconds "ugrep -rz '$pattern' logs")" 1.5
	faster "\`$pattern\`: \`rg -z\`" "$ours" "$(quick_seconds "rg -z '$pattern' logs")" 1.5
done

table 'One gzip file of 90 MB'
whole=$(seconds gzip -dc text.gz)
faster "All of it, with no index: \`gzip -dc\`" "$(seconds -p cold scat text.gz/text)" "$whole" 1.5
sets run tail -n1 text.gz/text >/dev/null
faster "Its last line, with an index: \`gzip -dc\`" "$(seconds -n 9 sets run tail -n1 text.gz/text)" "$whole" 20
at_most 'Peak memory' "$(peak_mb scat text.gz/text)" 20 MB

table 'Every member of a tar.gz, opened by name'
within "\`tar xzO\`" "$(seconds -p cold scat --ordered 'headers.tar.gz/**/*.h')" "$(seconds tar xzOf headers.tar.gz)" 3
