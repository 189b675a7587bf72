"""differ.py cat|ls SEED ROUNDS: compare our tool with GNU's, on random files and options.

Run it in an empty directory. The output and status must be equal, and under the classic name the
messages too, in any order.
"""

import fcntl
import os
import pty
import random
import shutil
import socket
import struct
import subprocess
import sys
import termios
import time

tool, rng, rounds = sys.argv[1], random.Random(int(sys.argv[2])), int(sys.argv[3])
theirs, ours = shutil.which(tool), shutil.which("s" + tool)


def some(choices, most):
    return [rng.choice(choices) for _ in range(rng.randint(0, most))]


def in_order(messages):
    return b"\n".join(sorted(messages.split(b"\n")))


def run(program, arguments, env, output, stdin):
    """output is "pipe", "file" or the width of a terminal."""
    common = dict(executable=program, env={**os.environ, **env}, stderr=subprocess.PIPE,
                  input=stdin, timeout=60)
    if output == "pipe":
        done = subprocess.run(arguments, stdout=subprocess.PIPE, **common)
        return done.stdout, done.returncode, in_order(done.stderr)
    if output == "file":
        with open("../output", "wb+") as file:
            done = subprocess.run(arguments, stdout=file, **common)
            file.seek(0)
            return file.read(), done.returncode, in_order(done.stderr)
    master, slave = pty.openpty()
    fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 24, output, 0, 0))
    child = subprocess.Popen(arguments, executable=program, env=common["env"], stdout=slave,
                             stderr=subprocess.PIPE)
    os.close(slave)
    shown = b""
    try:
        while piece := os.read(master, 65536):
            shown += piece
    except OSError:
        pass
    os.close(master)
    errors = child.communicate()[1]
    return shown, child.returncode, in_order(errors)


def compare(flags, operands, env, output, stdin=b""):
    arguments = [*flags, "--", *operands]
    expected = run(theirs, [tool, *arguments], env, output, stdin)
    got = run(ours, [tool, *arguments], env, output, stdin)
    if got == expected and not any(set(os.fsencode(o)) & set(b"*?[{\\") for o in operands):
        arguments.insert(0, "--ordered")
        got = run(ours, ["s" + tool, *arguments], env, output, stdin)[:2] + expected[2:]
    if got == expected:
        return
    print(f"differs: {env} {arguments} to {output}; status {got[1]}, expected {expected[1]}")
    for part in 0, 2:
        pairs = zip(got[part].split(b"\n") + [None], expected[part].split(b"\n") + [None])
        for mine, right in [pair for pair in pairs if pair[0] != pair[1]][:3]:
            print(f"got      {mine!r:.400}\nexpected {right!r:.400}")
    sys.exit(1)


def check_cat():
    pieces = [b"\n"] * 6 + [b"\r", b"\r\n", b"\t", b"word ", b"\0", b"\x7f", b"\x89", b"\x8a",
                            b"\xff", "é".encode(), b"\x1b[0m"]
    names = ["a", "b", "it's", "c d", "e:f"]
    flags = ["-" + c for c in "AbeEnstTuv"] + ["--number", "--number-nonblank", "--squeeze",
                                               "--show-all", "--show-ends", "--show-tabs",
                                               "--show-nonprinting"]
    os.mkdir("dir")
    for _ in range(rounds):
        for name in names:
            parts = some(pieces, 12)
            if rng.random() < 0.05:
                parts.insert(0, rng.choice(pieces) * rng.choice([16383, 16384, 262143, 262144]))
            with open(name, "wb") as file:
                file.write(b"".join(parts))
        operands = some(names * 3 + ["-", "dir", "no such", "no\nsuch", "a/", "", "é"], 4)
        compare(some(flags, 3), operands, {}, rng.choice(["pipe", "file"]),
                b"".join(some(pieces, 9)))


def new_name(directory):
    words = [b"a", b"B", b"lib", b"1", b"02", b"10", b"0", b".", b"-", b"_", b"~", b".tar", b".gz",
             b".TAR", b".c", b"long-part-of-a-name"]
    odd = [bytes([c]) for c in b" '\"$#@:*{}=\\\n\t\x1b\xff"] + [c.encode() for c in "é漢\x9b"]
    name = b"".join(some(words * 4 + odd, 4) or [b"x"])
    # GNU ls 9.1 misquotes a name that has an apostrophe and ends in an unprintable byte.
    return name + b"x" if b"'" in directory + name or name in (b".", b"..", b"-") else name


def make_tree(directory, depth, paths):
    count = rng.choice([0, 3, 9, 25]) if depth else 30
    names = sorted({new_name(directory) for _ in range(count)})
    for name in names:
        path = os.path.join(directory, name)
        kind = rng.choice("fffffdllhps" if depth < 2 else "fl")
        if kind == "d":
            os.mkdir(path)
            make_tree(path, depth + 1, paths)
            os.chmod(path, rng.choice([0o755, 0o755, 0o777, 0o1777, 0o1755, 0o2750, 0o644, 0]))
        elif kind == "l":
            os.symlink(rng.choice(names + [b"nowhere", b".", b"/dev/null"]), path)
        elif kind == "p":
            os.mkfifo(path)
        elif kind == "s" and len(path) < 100:
            socket.socket(socket.AF_UNIX).bind(path)
        else:
            with open(path, "wb") as file:
                file.write(b"x" * rng.choice([0, 5, 5000]))
                if rng.random() < 0.5:
                    file.truncate(rng.choice([1, 10, 1023, 1024]) * 1024 ** rng.randint(0, 2)
                                  + rng.randint(-1, 1))
            os.chmod(path, rng.choice([0o644, 0o644, 0o755, 0o4755, 0o2644, 0o1600]))
            if kind == "h":
                os.link(path, path + b".link")
            if os.geteuid() == 0 and rng.random() < 0.2:
                os.chown(path, rng.choice([1, 54321]), rng.choice([65534, 777]))
        when = int(time.time()) - 86400 * rng.choice([0, 1, 1, 170, 200, 4000, 25000, -30])
        os.utime(path, ns=(when * 10**9, when * 10**9 + rng.choice([0, 0, 123456789])),
                 follow_symlinks=False)
        paths.append(path)


def check_ls():
    paths = []
    os.mkdir("tree")
    os.chdir("tree")
    make_tree(b"", 0, paths)
    paths += [p + b"/" for p in paths if os.path.isdir(p)] * 2
    paths += [b".", b"./", b"missing", b"/dev/null", b"/dev/zero"] * 2
    flags = ["-" + c for c in "aAlllhdRR1CCFinLtSrUvgoGpXNqHc"] + [
        "--color", "--color", "--color=auto", "--color=never", "--classify=auto", "--full-time",
        "--group-directories-first", "--sort=size", "--time=status", "-w0", "-w33",
        "--show-control-chars", "--quoting-style=shell-escape", "--time-style=iso",
        "--quoting-style=shell-escape-always", "--time-style=long-iso", "--time-style=posix-iso",
        "--time-style=+%s.%3N %:z%%N\n%a %N", "--time-style=+"]
    colors = [subprocess.check_output(["sh", "-c", 'eval "$(TERM=xterm dircolors -b)"; '
                                       'printf %s "$LS_COLORS"'], text=True),
              "", "ln=target:or=31:mi=05:*.c=33:*.C=34:mh=44:fi=2", "no=7:ex=00:ow=:di=1",
              r"lc=\e(:rc=^G\_:ec=\x3e\075:*\072=9", "ln=target:ex=0", "zz=1"]
    settings = {"LC_ALL": ["C", "C.UTF-8", "C.UTF-8"], "TZ": ["UTC0", "ABC3:30DEF"],
                "LS_COLORS": colors, "TERM": ["xterm", "dumb"], "COLUMNS": ["", "20", "131"],
                "COLORTERM": [""]}
    for _ in range(rounds):
        env = {name: rng.choice(values) for name, values in settings.items()}
        if env["LS_COLORS"] == "zz=1":
            env["LC_ALL"] = "C"
        compare(some(flags, 6), some(paths, rng.choice([0, 1, 6])), env,
                rng.choice(["pipe", "pipe", 80, 47]))


os.mkdir("files")
os.chdir("files")
try:
    {"cat": check_cat, "ls": check_ls}[tool]()
finally:
    subprocess.run(["chmod", "-R", "u+rwx", "."])
