# OpenSSH's sshd.
# shellcheck shell=bash disable=SC2034 # for ../place.bash

load ../place

store_lacks='times'

needs() { need sshd ssh; }
serve() { start_sshd root; }
