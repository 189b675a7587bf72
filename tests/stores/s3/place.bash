# MinIO.
# shellcheck shell=bash disable=SC2034,SC2154 # for and from ../place.bash

load ../place

store_lacks='symlinks modes times'

needs() { need minio curl; }
serve() { start_minio; }

key() { echo "bucket/t$BATS_TEST_NUMBER/$(escape "$1")"; }

make_directory() { s3_curl "$(key "$1/" | sed 's|/\./$|/|')" -X PUT; }
put() { cat >upload && s3_curl "$(key "$1")" -T upload; }
got() { s3_curl "$(key "$1")"; }
rotate() { got "$1" | put "$2" && s3_curl "$(key "$1")" -X DELETE; }

all_files() {
	s3_curl "bucket?list-type=2&prefix=t$BATS_TEST_NUMBER%2F" | grep -Po '<Key>[^/]*/\K[^<]*[^/<](?=<)' | sort
}
