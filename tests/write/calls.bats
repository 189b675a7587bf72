#!/usr/bin/env bats
# System calls have the results that they have in a plain directory. See suite.bash.
# shellcheck disable=SC2016,SC2154 # the code is expanded where it runs; suite.bash sets the names

load place

calls() { alike 'python3 "$suite/calls.py" '"$1"; }

@test "a new file has its name, and keeps its inode, from when it is opened" { calls exclusive; }
@test "O_TMPFILE and mkstemp" { calls temporary; }
@test "an open file follows a rename, of its directory too" { calls renamed; }
@test "an open file outlives its name" { calls unlinked; }
@test "locks exclude other processes, on a big file too" { calls locks; }
@test "shared mappings are stored, of a big file too" { calls mapped; }
@test "a big file is patched, cut and extended" { calls big; }
@test "threads write a big file together" { calls threaded; }
@test "a program without the shim writes through an inherited descriptor" { calls escaping; }

@test "hard links share their content, or are refused" {
	if has links; then calls linked; else inside 'echo x >a; ! ln a b'; fi
}

@test "modes and times are kept, or setting them is harmless" {
	if has modes times; then calls attributes; else inside 'echo x >a; chmod 600 a; touch a'; fi
}

@test "random calls on small files" {
	random_calls 1 600 100000
}

@test "random calls on big files" {
	random_calls 2 200 6000000
}
