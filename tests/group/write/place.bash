# The shared tests of writing, on a group of three directories.
# shellcheck shell=bash disable=SC2034 # for suite.bash

load ../../lib/common
load ../../write/suite
load ../group

make_place() {
	mkdir stores
	store=$PWD/stores view=$G lacks='links local'
	(cd stores && configure_local "$SETS_HOME" && configure_local "$SETS_HOME.2")
}
