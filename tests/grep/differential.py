"""Compare sgrep with the installed GNU grep on generated patterns, options and inputs.

Usage: differential.py KIND SEED CASES, in an empty directory. KIND is a key of KINDS.
"""

import os
import random
import shlex
import shutil
import subprocess
import sys

GNU = shutil.which("grep")
OURS = shutil.which("sgrep")
ASCII = ["a", "a", "b", "b", "c", "ab", "A", "B", "s", "i", "_", "0", "1", " ", " ", "-", "."]
WIDE = ["é", "É", "ж", "Ж", "ſ", "ı", "中", "😀", "—"]
# No letters in Latin-1, as which glibc would read them when it looks for a word's edge.
INVALID = [b"\x80", b"\xbf", b"\xd7", b"\xf7", b"\x9f\x98"]
SETS = [".", ".", "[ab]", "[^a]", "[a-c]", "[^a-c ]", "[[:alpha:]]", "[[:upper:]]", "[0-9]", "[]a]",
        "[^[:alnum:]]", "[[:space:][:punct:]]", r"\w", r"\W", r"\s", r"\S", "[éb]", "[^ж]", "[a-]"]
ANCHORS = ["^", "$", r"\b", r"\B", r"\<", r"\>"]
COLORS = ["sl=1:cx=2", "mt=4:ne", "rv:sl=1:cx=2:mc=", "fn=:ln=7:bn=8:se=", "ms=3:bad=x:ln=1"]


class Case:
    def __init__(self, rng):
        self.rng = rng
        self.utf8 = rng.random() < 0.6
        self.wide = rng.random() < 0.5
        self.invalid = rng.random() < 0.2
        self.env = {"LC_ALL": "C.UTF-8" if self.utf8 else "C"}
        self.words = rng.random() < 0.2 and not self.invalid
        self.spans = False
        self.args = []
        self.files = {}
        self.stdin = b""

    def maybe(self, chance, *args):
        if self.rng.random() < chance:
            self.args += args

    def letter(self):
        return self.rng.choice(WIDE if self.wide and self.rng.random() < 0.2 else ASCII)

    def word(self, most=4):
        return "".join(self.letter() for _ in range(self.rng.randint(1, most)))

    def line(self):
        parts = [self.letter().encode() for _ in range(self.rng.choice([0, 1, 2, 3, 5, 8, 20]))]
        if self.invalid and self.rng.random() < 0.2:
            parts.insert(self.rng.randint(0, len(parts)), self.rng.choice(INVALID))
        return b"".join(parts)

    def text(self, lines, ends=(b"\n",)):
        text = b"".join(self.line() + self.rng.choice(ends) for _ in range(lines))
        return text[:-1] if self.rng.random() < 0.2 else text

    def atom(self, dialect, depth):
        roll = self.rng.random()
        if roll < 0.2 and depth < 2:
            inside = self.expression(dialect, depth + 1)
            return r"\(" + inside + r"\)" if dialect == "G" else "(" + inside + ")"
        if roll < 0.45:
            return self.rng.choice(SETS)
        return self.letter().replace(".", r"\.")

    def piece(self, dialect, depth):
        # glibc's matcher is known to err on anchors inside repeated groups.
        if depth == 0 and self.rng.random() < 0.15:
            return self.rng.choice(ANCHORS[:4] if dialect == "P" else ANCHORS)
        repeat = self.rng.choice([""] * 9 + ["*", "*", "+", "?", "{2}", "{1,2}", "{2,}", "{0,3}"])
        if dialect == "G":
            repeat = "".join("\\" + c if c in "+?{}" else c for c in repeat)
        return self.atom(dialect, depth) + repeat

    def expression(self, dialect, depth=0):
        branches = ["".join(self.piece(dialect, depth) for _ in range(self.rng.randint(1, 3)))
                    for _ in range(self.rng.choice([1, 1, 1, 2, 3]))]
        # With -w, GNU finds empty matches inside characters, and misses some that are shorter than
        # the longest: empty ones in UTF-8, and with -o or colours those after a line's first.
        if self.words and (self.utf8 or self.spans) and depth == 0:
            branches = [branch + self.rng.choice("ab") for branch in branches]
        return (r"\|" if dialect == "G" else "|").join(branches)

    def pattern(self, dialect):
        if dialect == "F":
            empty = self.rng.random() < 0.03 and not (self.words and self.utf8)
            return "" if empty else self.word(3)
        if self.rng.random() < 0.08:
            group = self.rng.choice(["[ab]", "a*b", r"\w", "ab*", "."])
            group = r"\(" + group + r"\)" if dialect == "G" else "(" + group + ")"
            return group + self.rng.choice(["", "b*", " "]) + r"\1"
        return self.expression(dialect)

    def output_options(self):
        for flag in "-n", "-b", "-H", "-v", "-o", "--color=always":
            self.maybe(0.2, flag)
        for flag in "-c", "-l", "-L", "-q", "-h", "-Z", "-T", "-a", "-I", "-s", "-2":
            self.maybe(0.05, flag)
        for flag in "-A", "-B", "-C", "-m":
            self.maybe(0.15, flag + str(self.rng.choice([0, 1, 1, 2, 3, 7])))
        self.maybe(0.05, self.rng.choice(["--no-group-separator", "--group-separator=::"]))
        self.maybe(0.05, "--label=in")
        if self.rng.random() < 0.4:
            self.env["GREP_COLORS"] = self.rng.choice(COLORS)


def patterns(case):
    """What matches, and where."""
    rng = case.rng
    dialect = rng.choice("GGEEEFP")
    shown = rng.choice([["-n"], ["-ob"], ["-ob"], ["--color=always"], ["-vc"]])
    case.spans = shown[0] not in ("-n", "-vc")
    case.args.append("-" + dialect)
    for _ in range(1 if dialect == "P" else rng.choice([1, 1, 1, 2, 3])):
        case.args += ["-e", case.pattern(dialect)]
    case.maybe(0.25, "-i")
    case.maybe(case.words, "-w")
    case.maybe(0.3 if case.words else 0.1, "-x")
    case.args += shown
    case.maybe(0.5, "-a")
    case.files["f"] = case.text(60)
    if rng.random() < 0.2:
        case.files["f"] += b"\n" + b"=" * rng.randint(0, 700) + case.text(100, [b""])
    case.args.append("f")


def lists(case):
    """Many strings or simple expressions at once."""
    rng = case.rng
    dialect = rng.choice("FE")
    items = [case.word(6) + case.word(2) for _ in range(rng.choice([2, 9, 45, 300]))]
    if dialect == "E":
        items = [item.replace("-", "b+") for item in items]
    case.files["p"] = "\n".join(items).encode()
    case.files["f"] = case.text(300)
    for flag in "-i", "-w", "-x", "-v", "-ob":
        case.maybe(0.25, flag)
    case.args += ["-" + dialect, "-n", "-f", "p", "f"]


def syntax(case):
    """Patterns that are mostly malformed."""
    rng = case.rng
    signs = list("ab()[]{}*+?|^$.,-12:") + ["\\" + c for c in "(){}|+?1.["] + ["[:alpha:]", "{1}"]
    # GNU's two engines read a stray repetition differently, and the locale picks the engine.
    case.env["LC_ALL"] = "C"
    pattern = "".join(rng.choice(signs) for _ in range(rng.randint(1, 5)))
    case.files["f"] = "".join(
        "".join(rng.choice(signs)[-1] for _ in range(rng.randint(0, 3))) + "\n" for _ in range(300)
    ).encode()
    case.args += [rng.choice(["-G", "-E"]), "-n", "-e", pattern, "f"]


def options(case):
    """What is printed, for several files."""
    rng = case.rng
    ends = [b"\n"] * 20 + [b"\r\n"]
    if rng.random() < 0.15:
        case.args.append("-z")
        ends += [b"\0"] * 20
    for name in "f", "g", "d/h.c", "d/e/i.h":
        case.files[name] = case.text(rng.choice([0, 3, 30]), ends + [b"\0"] * (rng.random() < 0.15))
    case.stdin = case.text(10, ends)
    case.output_options()
    case.maybe(0.3, rng.choice(["-r", "-R", "-dskip"]))
    for _ in range(2):
        case.maybe(0.15, rng.choice(["--include=", "--exclude=", "--exclude-dir="])
                   + rng.choice(["*.c", "[fg]", "e", "d/", "d/*", "*"]))
    case.args += ["-e", rng.choice(["a", "b*", "ab", "^$", "c$", r"\<.", "a b"])]
    case.args += rng.choices(["f", "g", "d", "d/h.c", "./d/", "-", "none"], k=rng.randint(0, 3))
    case.maybe(0.1, rng.choice(["-1", "-12", "-102", "-1n2"]))


def big(case):
    """Files of many blocks, with long lines, and NULs far from the start."""
    rng = case.rng
    case.invalid = False
    filler = case.text(200).replace(b"c", b"d") + b"\n"
    parts = []
    for _ in range(rng.choice([20, 200])):
        parts.append(filler * rng.randint(0, 25))
        parts.append(b"cab\n" * rng.randint(0, 2))
        if rng.random() < 0.02:
            parts.append(b"x" * rng.choice([3000, 700000]) + b"cab\n")
    # GNU's reads shift after a long line, and with them the place where a file turns binary.
    if rng.random() < 0.3:
        parts = [part for part in parts if not part.startswith(b"x")]
        parts.insert(rng.randrange(len(parts)), b"\0")
        case.args += rng.choice([["-n"], ["-c"], ["-I"], ["-l", "-I"], ["-v"], ["-a"]])
    else:
        case.output_options()
        case.maybe(0.2, "-B" + rng.choice(["500", "60000"]))
    case.files["f"] = b"".join(parts)
    case.args += ["-e", rng.choice(["cab", "c.b$", "[c-c][^c]"]), "f"]


KINDS = {kind.__name__: kind for kind in (patterns, lists, syntax, options, big)}


def outcome(case, program, name, extra=(), timeout=60):
    done = subprocess.run([name, *extra, *case.args], executable=program, input=case.stdin,
                          env={**os.environ, **case.env}, capture_output=True, timeout=timeout)
    return done.returncode, done.stdout, done.stderr.replace(name.encode() + b":", b"grep:")


def first_difference(ours, theirs):
    at = len(os.path.commonprefix([ours, theirs]))
    start = max(ours.rfind(b"\n", 0, at) + 1, at - 200)
    return f"ours {ours[start:at + 100]!r}\n   GNU  {theirs[start:at + 100]!r}"


def main(kind, seed, count):
    failures = selected = 0
    os.makedirs("d/e", exist_ok=True)
    for number in range(int(seed), int(seed) + int(count)):
        case = Case(random.Random(number))
        KINDS[kind](case)
        for name, content in case.files.items():
            with open(name, "wb") as file:
                file.write(content)
        try:
            theirs = outcome(case, GNU, "grep", timeout=10)
        except subprocess.TimeoutExpired:
            print(f"seed {number}: GNU grep does not finish")
            continue
        if number % 2:
            ours = outcome(case, OURS, "grep")
        else:
            ours = outcome(case, OURS, "sgrep", ["--ordered", "--no-decompress"])
        selected += theirs[0] == 0
        if ours != theirs:
            failures += 1
            print(f"seed {number}: {case.env} {shlex.join(case.args)}: {ours[0]}, GNU {theirs[0]}")
            for stream in 1, 2:
                if ours[stream] != theirs[stream]:
                    print("  ", first_difference(ours[stream], theirs[stream]))
    print(f"{failures} of {count} cases differ; GNU grep selected lines in {selected}")
    return failures > 0 or selected == 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
