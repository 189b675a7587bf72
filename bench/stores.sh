#!/usr/bin/env bash
# Searching S3 and SFTP from afar, beside s5cmd and sshfs; and copying a big object.
# Usage: bench/stores.sh [s3] [sftp] [sshfs] [copy]
# shellcheck source=lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=../tests/lib/stores.bash
. "$top/tests/lib/stores.bash"
PATH+=:$top/build-tools/bin
parts=${*:-s3 sftp sshfs copy}

search() { sgrep -rc EINVAL "$1"; }
s5() { s5cmd --endpoint-url "$AWS_ENDPOINT_URL" --log error "$@"; }

headers_tree tree
label="The headers tree ($(find tree -type f | wc -l) files), cold"

if [[ $parts =~ s3|copy ]]; then
	need minio s5cmd
	start_minio
	export AWS_REGION=us-east-1
	minio=$port
fi

if [[ $parts =~ s3 ]]; then
	s5 cp tree/ s3://bucket/tree/
	start_relay "$minio" 50
	AWS_ENDPOINT_URL=http://127.0.0.1:$port
	peer() { s5 cp 's3://bucket/tree/*' copy/ && grep -rc EINVAL copy; }
	table "$label, S3 at 50 ms"
	faster "\`sgrep\`; \`s5cmd cp\`, then grep" "$(seconds -p cold search s3://bucket/tree)" \
		"$(seconds -p 'rm -rf copy' peer)" 1.3
fi

if [[ $parts =~ sftp|sshfs ]]; then
	need sshd sshfs rg
	start_sshd tree
	start_relay "$port" 10
	url+=$PWD/tree
	mkdir mount
	at_exit 'fusermount3 -qu mount'
	remount() {
		fusermount3 -qu mount || true
		sshfs -F "$ssh_dir/config" -p "$port" "127.0.0.1:$PWD/tree" mount
	}
	table "$label, SFTP at 10 ms"
	ours=$(seconds -p cold search "$url")
fi
if [[ $parts =~ sftp ]]; then
	faster "\`sgrep\`; \`rg -j64\` on sshfs" "$ours" "$(seconds -p remount rg -j64 -c EINVAL mount)" 3
fi
if [[ $parts =~ sshfs ]]; then
	plain=$(seconds -n 1 -p remount grep -rc EINVAL mount)
	faster "\`sgrep\`; \`grep -r\` on sshfs" "$ours" "$plain" 25
	faster "\`grep -r\` under the shim; on sshfs" \
		"$(seconds -p cold env LD_PRELOAD="$SETS_SHIM" grep -rc EINVAL "$(rooted "$url")")" "$plain" 15
fi

# copies LABEL FROM TO
copies() {
	local ours
	ours=$(seconds -p 'rm -f back; cold' /usr/bin/time -f %M -o peak sets cp "$2" "$3")
	at_most "$1: tool and daemon" $(($(cat peak) / 1024 + $(daemon_peak_mb))) 300 MB
	within "$1: \`sets cp\`; \`s5cmd cp\`" "$ours" "$(seconds -p 'rm -f back' s5 cp "$2" "$3")" 1
}

if [[ $parts =~ copy ]]; then
	AWS_ENDPOINT_URL=http://127.0.0.1:$minio
	head -c 100M /dev/urandom >tenth
	for _ in $(seq 10); do cat tenth; done >big
	table '1 GB, S3 on loopback'
	copies 'To S3' big s3://bucket/big
	copies 'From S3' s3://bucket/big back
fi
