#!/usr/bin/env bats
# Sharing a file when nothing goes wrong.
# shellcheck disable=SC2154,SC2030,SC2031 # the rigs leave results in variables

load share
load ../lib/stores

origin_bytes() { awk '{ n += $5 } END { print n + 0 }' "$server_log"; }
origin_sent() { [ "$(origin_bytes)" = "$1" ]; }

@test "the first client fetches in random order, and the next from it" {
	seeds a
	eventually origin_sent $((opening + size))
	run -1 sort -nc <(sed 's/.*bytes=//' "$server_log")
	reads b
	eventually origin_sent $((2 * opening + size))
	shows b 'share: 4.0 MiB from peers, 0 B from origins'
	shows b "peer $(host_address a):7400: 4.0 MiB fetched"
	eventually says a '0 B from peers, 4.0 MiB from origins, 4.0 MiB served'
	for key in $(redis keys '*'); do
		[[ $key == sets:1:hot:* ]]
		[ "$(redis ttl "$key")" -gt 0 ]
	done
}

@test "clients that start together fetch each block from the origin once" {
	for host in a b c; do
		reads "$host" 3>&- &
		readers+=($!)
	done
	for reader in "${readers[@]}"; do wait "$reader"; done
	eventually origin_sent $((3 * opening + size))
}

@test "with no address a client takes from peers, and neither listens nor is listed" {
	seeds a
	run -1 on b env SETS_SHARE_ADDRESS="$(host_address c)" scat "$url/.Hotspot/big"
	contains "$output" 'not an address of this machine'
	SETS_SHARE_ADDRESS='' reads b
	shows b '4.0 MiB from peers'
	same "$(on b ss -Hlt)" ''
	holds b 0
}

@test "what was fetched without .Hotspot is not served" {
	on a scat "$url/big" | cmp - www/big
	reads a
	same "$(redis keys '*')" ''
	reads b
	shows b '0 B from peers'
}

@test "under the shim, a small read fetches only its block, and a whole one the rest" {
	hot=$(rooted "$url")/.Hotspot/big
	on a env LD_PRELOAD="$SETS_SHIM" tail -c 100 "$hot" | cmp - <(tail -c 100 www/big)
	eventually holds a 1
	eventually origin_sent $((opening + 1000))
	seeds a
	on b env LD_PRELOAD="$SETS_SHIM" cmp "$hot" www/big
	shows b '4.0 MiB from peers, 0 B from origins'
}

@test "a prefetch and an archive's member come from peers, and are cached under the plain name" {
	(cd www && zip -q0 big.zip big && settle big.zip)
	on a sets prefetch "$url/.Hotspot/big.zip"
	eventually holds a 17
	on b scat "$url/.Hotspot/big.zip/big" | cmp - www/big
	shows b '4.0 MiB from peers, 0 B from origins'
	serve_on origin stop_server
	on b scat "$url/.EventualConsistency/big.zip" | cmp - www/big.zip
}

@test "a file that is larger than the cache is read all the same" {
	seeds a
	SETS_CACHE_SIZE=1M reads b
	on a sets cache clear
	SETS_CACHE_SIZE=1M reads c
}

@test "a client that the origin refuses gets nothing from peers" {
	echo 'ann:{PLAIN}right' >passwords
	serve_on origin start_nginx www --server "auth_basic x; auth_basic_user_file $PWD/passwords;"
	url=${url/\/\//\/\/ann:right@}
	seeds a
	run -1 on b scat "${url/right/wrong}/.Hotspot/big"
	contains "$output" 401
	shows a '0 B served'
	reads b
	shows b '4.0 MiB from peers'
}

has_news() { [ -n "$(redis keys '*:news')" ]; }

@test "a vault is shared as ciphertext" {
	seq -f 'confidential %g' 100000 >plain
	mkdir -m 777 served
	serve_on origin start_dav served
	on a sets key new --no-passphrase ann
	on a sets vault init "$url/team"
	on a sets cp plain "$url/team/.Vault/plain"
	on a sets cache clear
	on a sets stop
	cp -r "$(host_home a)" "$(host_home b)"
	find served -type f -exec touch -d '1 hour ago' {} +
	on a scat "$url/team/.Vault/.Hotspot/plain" | cmp - plain
	eventually has_news
	on b scat "$url/.Hotspot/team/.Vault/plain" | cmp - plain
	run -1 says b 'share: 0 B from peers'
	on a sets stop
	run -1 grep -rD skip confidential "$(host_home a)" "$(host_home b)"
}

shared_on_store() {
	seeds a
	reads b
	shows b '4.0 MiB from peers, 0 B from origins'
}

@test "on S3" {
	need minio
	serve_on origin start_minio
	serve_on origin s3_curl bucket/big -T www/big
	shared_on_store
}

@test "on SFTP" {
	need sshd ssh
	serve_on origin start_sshd www
	shared_on_store
}

@test "on FTP" {
	need vsftpd
	serve_on origin start_vsftpd www
	shared_on_store
}
