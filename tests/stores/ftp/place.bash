# vsftpd.
# shellcheck shell=bash disable=SC2034 # for ../place.bash

load ../place

store_lacks='symlinks modes times'

needs() { need vsftpd; }
serve() { start_vsftpd root; }
