#!/usr/bin/env bats
# Answers that the daemon gives ahead to a program that walks a directory.
# shellcheck disable=SC2016,SC2154

load team

setup() {
	common_setup
	found
	mkdir -p plain/{a,m/deep}
	for name in plain/f{100..139} plain/{a,m,m/deep}/f{100..104}; do echo "$name" >"$name"; done
	seq 100000 >plain/f120 && : >plain/f121 && ln -s f100 plain/f110l && ln plain/f105 plain/f106h
	as alice shim cp -a plain notes/t
}

# walk CODE: run Python, in the vault's tree, after it has begun a walk there with each call.
walk() {
	as alice shim python3 -S -c 'import fcntl, os
os.chdir("notes/t")
names = sorted(os.listdir())
def begin():
    for name in names[1:4]:
        os.stat(name), open(name).read()
'"$1"
}

@test "a walk gets what single requests get" {
	list() { find "$1" ! -type d -printf '%P %y %s %m %n %T@ %l\n' | sort; }
	same "$(does alice "$(declare -f list); list notes/t")" "$(list plain)"
	same "$(does alice 'cd notes/t; grep -r . | sort | cksum')" "$(cd plain && grep -r . | sort | cksum)"
	same "$(does alice 'ls notes/t >/dev/null; stat -Lc "%n %d %i %s %f %y" notes/t/*')" \
		"$(does alice 'printf "%s\n" notes/t/* | tac | xargs stat -Lc "%n %d %i %s %f %y" | tac')"
}

@test "and needs fewer of them" {
	# Answers expire, so on a busy machine it may take more than one walk to see any used.
	uses_answers() {
		walk 'def switches():
    return int(open("/proc/self/status").read().split("\nvoluntary_ctxt_switches:")[1].split()[0])
for call in os.stat, lambda name: os.close(os.open(name, os.O_RDONLY)):
    before = switches()
    for name in names[1:-1]:
        call(name)
    assert switches() - before < 30
assert "sets-board" in open("/proc/self/maps").read()'
	}
	eventually uses_answers
}

@test "a change by the walker, or by another program, is seen at once" {
	walk 'asks, tells = os.pipe(), os.pipe()
if not os.fork():
    os.close(asks[1])
    while os.read(asks[0], 1):
        with open("f104", "a") as file:
            file.write("x")
        os.write(tells[1], b".")
    os._exit(0)
size = os.stat("f104").st_size
for turn in range(1, 11):
    begin()
    os.write(asks[1], b"."), os.read(tells[0], 1)
    assert os.stat("f104").st_size == len(open("f104").read()) == size + turn
begin()
os.unlink("f104")
assert not os.path.exists("f104")
with open("f107", "a", buffering=1) as log:
    begin()
    log.write("more\n")
    assert os.stat("f107").st_size == size + 5'
}

@test "a file that was opened ahead is like any other: lowest number, later writes, locks" {
	walk 'import time
begin()
free = os.open("/dev/null", os.O_RDONLY)
os.close(free)
fd = os.open("f103", os.O_RDONLY)
assert fd == free and os.fstat(fd).st_ino == os.stat("f103").st_ino
fcntl.flock(fd, fcntl.LOCK_EX)
time.sleep(0.2)
with open("f103", "a") as other:
    other.write("more\n")
    try:
        fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
        assert False
    except BlockingIOError:
        pass
assert os.read(fd, 99) == b"plain/f103\nmore\n"'
}

@test "beside a link are its own neighbours, not its target's" {
	walk 'for name in "f100", "f101":
    os.unlink("a/" + name), os.symlink("../" + name, "a/" + name)
os.unlink("a/f103")
for _ in range(5):
    os.listdir()
    got = [open("a/" + name).read() for name in ("f100", "f101", "f102")]
    assert got == ["plain/f100\n", "plain/f101\n", "plain/a/f102\n"], got
    assert [os.path.exists("a/" + name) for name in names[1:5]] == [True, True, True, False]'
}

@test "a damaged file in a walk fails alone" {
	printf x >>"$(head_of t/f115)"
	run --separate-stderr -2 does alice 'cd notes/t; grep -r plain'
	same "$stderr" 'grep: f115: Input/output error'
	same "${#lines[@]}" 53
}

@test "a link that no longer leads into /sets is the kernel's again" {
	same "$(as alice shim python3 -S -c 'import os
print(os.path.exists("notes/t/f100"), os.path.exists("notes/f100"))
os.unlink("notes"), os.symlink("plain", "notes")
print(os.path.exists("notes/t/f100"), os.path.exists("notes/f100"))' | xargs)" 'True False False True'
}
