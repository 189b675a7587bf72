# The place that the tests in this folder write to: a compressed view.
# shellcheck shell=bash disable=SC2034 # for suite.bash

load ../lib/common
load suite

make_place() {
	mkdir store
	store=$PWD/store
	view=/sets/file$store/.Compress
}
