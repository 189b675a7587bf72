#!/usr/bin/env bats
# <sets-watch.h>, and the remote file service that is its example.
# shellcheck disable=SC2016,SC2154,SC2030,SC2031

load ../lib/common
load watch

setup_file() {
	build "$BATS_TEST_DIRNAME/../../examples/remote-file.c" "$BATS_FILE_TMPDIR/remote-file"
	build "$BATS_TEST_DIRNAME/rough.c" "$BATS_FILE_TMPDIR/rough"
}

rough() {
	mkdir d && echo text | tee d/{hang,die,long,deny,stand}
	watch "$@" d -- "$BATS_FILE_TMPDIR/rough"
}

bytewise() { shim dd bs=1 status=none "if=$1"; }

# remote [STAGE]: what the server sends is copied to `sent`; what it gets passes through STAGE.
remote() {
	watch data -- "$BATS_FILE_TMPDIR/remote-file" use \
		sh -c "${1:-cat} | \"\$0\" serve far | tee -a sent" "$BATS_FILE_TMPDIR/remote-file"
}

@test "a handler in C allows, denies, stands and supplies" {
	rough
	run -1 bytewise d/deny
	contains "$output" 'Disk quota exceeded'
	same "$(bytewise d/stand)" text
	same "$(said)" 'standing for dd'
	same "$(shim bash -c 'stat -c "%a %s %Y" d/*; od -An -tx1 d/*')" $'640 3 86400\n 61 00 fe'
}

# fault NAME CAUSE
fault() {
	run -1 bytewise "d/$1"
	contains "$output" 'Input/output error'
	eventually has_said "/d/$1: .*$2"
}

@test "its faults give EIO" {
	rough --timeout 1m
	fault long 'bad length'
	fault die 'has ended'
}

@test "and so does its silence" {
	rough --timeout 1
	fault hang 'timed out'
}

@test "or go ahead under --fail-open" {
	rough --timeout 1m --fail-open
	same "$(bytewise d/long && bytewise d/die)" $'text\ntext'
}

@test "the remote file is fetched once, and only where it is read" {
	seq 400000 >far
	remote
	same "$(shim tail -c7 data)" 400000
	[ "$(stat -c%s sent)" -lt 10000 ]
	shim cmp data far
	shim cmp data far
	[ "$(stat -c%s sent)" -lt $(($(stat -c%s far) * 11 / 10)) ]
	echo changed >far
	same "$(shim cat data)" changed
	[ ! -e data ]
}

@test "scattered writes to it match a model, and are complete by close" {
	seq 50000 >far
	remote
	shim python3 -S -c '
import os, random
random.seed(6)
model = bytearray(open("far", "rb").read())
fd = os.open("data", os.O_RDWR)
for _ in range(600):
    at, size, choice = random.randrange(len(model) + 999), random.randrange(1, 5000), random.random()
    assert os.lseek(fd, at - len(model), os.SEEK_END) == at
    if choice < 0.5:
        assert os.read(fd, size) == model[at:at + size]
        continue
    model += bytes(max(0, at - len(model)))
    if choice < 0.51:
        os.ftruncate(fd, at); del model[at:]
    else:
        model[at:at + size] = data = random.randbytes(size)
        assert os.write(fd, data) == size
os.close(fd)
assert open("far", "rb").read() == model'
	shim bash -c 'echo one >data; echo two >>data'
	same "$(cat far)" $'one\ntwo'
}

@test "a write does not wait for the server, and close reports its loss" {
	: >far
	remote '{ dd bs=24 count=1 status=none; until [ -e written ]; do sleep 0.05; done; }'
	run -0 shim perl -MPOSIX -e '$fd = POSIX::open("data", O_WRONLY); print POSIX::write($fd, "text", 4);
		mkdir "written"; POSIX::close($fd) or print " $!"'
	same "$output" '4 Input/output error'
}
