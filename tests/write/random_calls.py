"""Make the same random calls in two directories, and fail where they differ.

Usage: random_calls.py SEED COUNT LARGEST_OFFSET PLAIN VIEW
"""

import errno
import os
import random
import stat
import sys

seed, count, largest = map(int, sys.argv[1:4])
roots = sys.argv[4:6]
lacks = os.environ["lacks"].split()
chance = random.Random(seed)
FILES = ["a", "b", "c", "d/a", "e/a"]
DIRS = ["d", "e"]
opened = []  # pairs of descriptors
history = []


def both(label, function):
    results = []
    for side in 0, 1:
        try:
            results.append(function(side))
        except OSError as error:
            results.append(errno.errorcode[error.errno])
    history.append(label)
    return results


def same(label, function):
    plain, view = both(label, function)
    if plain != view:
        print(*history[-40:], sep="\n", file=sys.stderr)
        sys.exit(f"seed {seed}: {str(view)[:200]}, not {str(plain)[:200]}")


def on_names(function, *names, then=()):
    paths = [[f"{root}/{name}" for name in names] for root in roots]
    same(f"{function.__name__} {names} {then}", lambda side: function(*paths[side], *then))


def on_descriptor(function, *arguments):
    if opened:
        pair = chance.choice(opened)
        shown = [len(a) if isinstance(a, bytes) else a for a in arguments]
        same(f"{function.__name__} {pair} {shown}", lambda side: function(pair[side], *arguments))


def offset():
    edge = chance.choice([0, 4096, 65536, largest // 2, largest]) + chance.randint(-2, 2)
    return max(0, chance.choice([edge, chance.randrange(largest), chance.randrange(9000)]))


def data():
    length = chance.choice([1, 100, 4096, 5000, 70000])
    return chance.choice([chance.randbytes(length), bytes(length), b"t" * length])


def do_open():
    name = chance.choice(FILES)
    flags = chance.choice([os.O_WRONLY, os.O_RDWR, os.O_RDWR])
    for flag, odds in (os.O_CREAT, 0.8), (os.O_TRUNC, 0.15), (os.O_APPEND, 0.25), (os.O_EXCL, 0.1):
        flags |= flag if chance.random() < odds else 0
    pair = both(f"open {name} {flags:o}", lambda i: os.open(f"{roots[i]}/{name}", flags, 0o644))
    if all(isinstance(fd, int) for fd in pair):
        opened.append(pair)
    same(f"  = {pair}", lambda side: isinstance(pair[side], int) or pair[side])


def do_close():
    if opened:
        pair = opened.pop(chance.randrange(len(opened)))
        same(f"close {pair}", lambda side: os.close(pair[side]))


def do_chmod():
    on_names(os.chmod, chance.choice(FILES), then=[chance.choice([0o600, 0o755])])


def content(path):
    with open(path, "rb") as file:
        return file.read()


def facts(path):
    st = os.stat(path)
    return stat.S_ISDIR(st.st_mode) or (st.st_size, st.st_nlink, "modes" in lacks or st.st_mode)


def listing(path):
    return sorted(os.listdir(path))


def size(fd):
    return os.fstat(fd).st_size


def unname(function, *names):
    """Writes to an open file cannot follow it to a hard link that has not been used."""
    path = f"{roots[0]}/{names[-1]}"
    inodes = [os.fstat(fd).st_ino for fd, _ in opened]
    in_use = os.path.exists(path) and os.stat(path).st_ino in inodes
    if not in_use or os.stat(path).st_nlink == 1:
        on_names(function, *names)


ACTIONS = [
    (5, do_open),
    (5, do_close),
    (6, lambda: on_descriptor(os.write, data())),
    (6, lambda: on_descriptor(os.pwrite, data(), offset())),
    (3, lambda: on_descriptor(os.pread, 9000, offset())),
    (2, lambda: on_descriptor(os.read, 5000)),
    (2, lambda: on_descriptor(os.lseek, offset(), os.SEEK_SET)),
    (2, lambda: on_descriptor(os.ftruncate, offset())),
    (2, lambda: on_descriptor(os.fsync)),
    (1, lambda: on_descriptor(size)),
    (2, lambda: on_names(content, chance.choice(FILES))),
    (2, lambda: on_names(facts, chance.choice(FILES))),
    (1, lambda: on_names(listing, chance.choice(DIRS + ["."]))),
    (1, lambda: on_names(os.truncate, chance.choice(FILES), then=[offset()])),
    (1, lambda: unname(os.unlink, chance.choice(FILES))),
    (2, lambda: unname(os.rename, *chance.choices(FILES, k=2))),
    (1, lambda: on_names(os.rename, *chance.sample(DIRS, 2))),
    (1, lambda: on_names(os.mkdir, chance.choice(DIRS))),
    (1, lambda: on_names(os.rmdir, chance.choice(DIRS))),
    ("links" not in lacks, lambda: on_names(os.link, *chance.sample(FILES, 2))),
    ("modes" not in lacks, do_chmod),
]

weights, actions = zip(*ACTIONS)
for action in chance.choices(actions, weights, k=count):
    action()
while opened:
    do_close()
