# What the places in this folder share. Each has a place.bash that loads this and defines `serve`,
# which starts a server for the directory `root`; `needs`; and `store_lacks` (see suite.bash).
# shellcheck shell=bash disable=SC2034,SC2154 # names are shared with the suite and the servers

here=$(dirname "${BASH_SOURCE[0]}")
load "$here/../lib/common"
load "$here/../lib/servers"
load "$here/../lib/stores"
load "$here/../write/suite"

setup_file() {
	cd "$BATS_FILE_TMPDIR" || return
	mkdir root
	# Only a test can be skipped.
	# shellcheck disable=SC2317 # need calls it
	(skip() { exit 1; } && needs) || return 0
	serve
	export top_url=$url top_port=$port top_log=$server_log ssh_dir
}

# $at is the test's own directory as a URL, and $view is its name under /sets.
make_place() {
	needs
	at=$top_url/t$BATS_TEST_NUMBER
	view=$(rooted "$at")
	store=$BATS_FILE_TMPDIR/root/t$BATS_TEST_NUMBER
	lacks="links local $store_lacks"
	make_directory .
}

# From here on, reach the server through a relay, which counts bytes and can be stopped.
go_through_relay() {
	start_relay "$top_port" "${1:-0}"
	AWS_ENDPOINT_URL=${AWS_ENDPOINT_URL/:$top_port/:$port}
	at=${at/:$top_port/:$port}
	view=$(rooted "$at")
}

# These go behind the product's back.

make_directory() { mkdir -p "$store/$1"; }

# Replace a file with standard input.
put() { mkdir -p "$(dirname "$store/$1")" && cat >upload && mv upload "$store/$1"; }

got() { cat "$store/$1"; }

rotate() { mv "$store/$1" "$store/$2"; }

# Every file, hidden ones too.
all_files() { find "$store" -type f -printf '%P\n' | sort; }
