"""Compare sls with bash on random trees and random wildcards: wildcards.py SEED COUNT."""

import os
import random
import subprocess
import sys

NAMES = ["a", "b", "ab", "a.c", "b.c", "a-b", "B", ".h", ".a", "é", "x*y", "[a]", "a b", "1", "02"]
PIECES = ["*", "*", "?", "a", "b", ".", ".c", "[ab]", "[!a]", "[^.]", "[a-c]", "[[:upper:]]",
          "[]a]", "\\*", "\\[", "é", "{a,b}", "{,.}", "{1..3}", "{a,{b,é}}", "{01..2}",
          "{a}", "\\ "]


def grow(rng, path, depth):
    for name in rng.sample(NAMES, 7):
        child = os.path.join(path, name)
        kind = rng.random()
        if kind < 0.4 and depth < 3:
            os.mkdir(child)
            grow(rng, child, depth + 1)
        elif kind < 0.55:
            os.symlink(rng.choice(["a", "b", "../ab", "nowhere"]), child)
        else:
            open(child, "w").close()


def component(rng):
    if rng.random() < 0.55:
        return rng.choice(["*", "*", "**", "**", "a", "b"])
    return "".join(rng.choices(PIECES, k=rng.randint(1, 3)))


def pattern(rng):
    while True:
        parts = [component(rng) for _ in range(rng.randint(1, 3))]
        text = rng.choice(["", "", "./"]) + "/".join(parts) + rng.choice(["", "", "", "/"])
        # Stay inside the tree, and away from runs of **, whose spelling in bash has no rule.
        bare = text.replace("{,.}", "")
        if not (bare.startswith("/") or "//" in bare or "**/**" in bare or not bare):
            if ".." not in text.replace("{,.}", ".").replace("1..", ""):
                return text


def main():
    rng = random.Random(int(sys.argv[1]))
    grow(rng, ".", 0)
    patterns = [pattern(rng) for _ in range(int(sys.argv[2]))]
    script = "".join(f"printf '%s\\n' {text} ===\n" for text in patterns)
    bash = ["bash", "-O", "globstar", "-O", "nullglob", "-c", script]
    answers = subprocess.check_output(bash, text=True).split("===\n")
    matched = 0
    for text, answer in zip(patterns, answers):
        # A set has no duplicates; and a name that is missing is an error, not a member.
        expected = [name for name in dict.fromkeys(answer.splitlines()) if os.path.lexists(name)]
        if os.path.lexists(text):
            expected = [text]
        for order in ["--ordered"], []:
            command = ["sls", "-dU", *order, "--", text]
            ours = subprocess.run(command, capture_output=True, text=True)
            got = ours.stdout.splitlines()
            if got != expected if order else sorted(got) != sorted(expected):
                sys.exit(f"{text!r} {order}: got {got}, expected {expected}\n{ours.stderr}")
        matched += bool(expected)
    assert matched > len(patterns) / 5, matched


main()
