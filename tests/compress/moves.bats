#!/usr/bin/env bats
# Moving between a directory and its own view, where both names may be one file.

load ../lib/common

@test "a file that is moved onto its own name in a view is left as it is" {
	mkdir dir
	echo plain | tee file >dir/inner
	echo packed | gzip >old.gz
	run -1 shim mv file .Compress/
	contains "$output" 'same file'
	run -1 shim mv .Compress/file .
	shim mv dir .Compress/
	shim mv old.gz .Compress/old
	shim mv .Compress/old old.gz
	shim mv .Compress/old .Compress=chained/old
	shim python3 -c 'import shutil; shutil.move("file", ".Compress/file")'
	run -1 shim mv .Compress/old old
	run -1 shim mv dir .Compress/dir/below
	same "$(cat file dir/inner; gzip -dc old.gz)" $'plain\nplain\npacked'
	same "$(echo file* old* dir/*)" 'file old.gz dir/inner'
}

@test "a plain file that is copied onto itself through a view is not emptied" {
	seq 1000000 | tee file >expected
	run -1 shim cp .Compress/file .
	contains "$output" 'same file'
	run -1 shim cp file .Compress/
	shim bash -c 'echo more >>.Compress/file'
	echo more >>expected
	cmp expected file
}

@test "an archive is not lost when its own member is moved onto it" {
	echo text >member
	tar cf a.tar member
	run -1 shim mv a.tar/member a.tar
	same "$(tar xOf a.tar)" text
}

@test "other files move into a view and out of it" {
	echo text >a
	echo other >b
	shim mv a .Compress/c
	shim mv b .Compress/c
	[ ! -e a ]
	[ -f c.zst ]
	shim mv .Compress/c "$PWD/d"
	[ ! -e c.zst ]
	same "$(cat d)" other
}
