# The place that the tests in this folder write to: a compressed view of a vault.
# shellcheck shell=bash disable=SC2034 # for suite.bash

load ../../lib/common
load ../../write/suite

make_place() {
	sets key new tester --no-passphrase
	sets vault init team
	store=$PWD/team
	view=/sets/file$store/.Vault/.Compress
}
