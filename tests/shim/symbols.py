"""Print the functions of the installed libc that take a path and that nothing accounts for.

Usage: symbols.py SHIM EXCUSES
"""
import fnmatch
import re
import subprocess
import sys

# Every header is read, so that a function in a new one is not missed.
PATH_WORDS = ("path|pathname|file|filename|file_name|dir|template|from|to|old|new|pattern|name"
              "|special_file|new_root|put_old|directory|dirname|words")
PARAMETER = re.compile(r"char\s*\*\s*(?:const\s*)?(?:__restrict\s+)?_*(%s)\b" % PATH_WORDS)
DECLARATION = re.compile(r"\b(\w+)\s*(?=\(((?:[^;{}()]|\([^;{}()]*\))*)\))")


def output(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def exported(library):
    rows = (line.split() for line in output("nm", "-D", "--defined-only", library).splitlines())
    return {row[2].split("@")[0] for row in rows if row[1] in "TWi" and "PRIVATE" not in row[2]}


def declared_with_a_path():
    names = set()
    for header in output("dpkg", "-L", "libc6-dev").split():
        if header.endswith(".h"):
            with open(header, errors="replace") as file:
                text = re.sub(r"/\*.*?\*/", "", file.read(), flags=re.S)
            names |= {name for name, parameters in DECLARATION.findall(text)
                      if PARAMETER.search(parameters)}
    return names


def stem(name):
    """The function that this one is the 64-bit, fortified or old twin of."""
    name = re.sub(r"^__(f|l|)x(stat|mknod)", r"\1\2", name)
    return re.sub(r"^_+|64|_chk$|_2$", "", name)


def main(shim, excuses_file):
    libc = exported(re.search(r"libc\.so\S* => (\S+)", output("ldd", shim)).group(1))
    wrapped = exported(shim)
    with open(excuses_file) as file:
        excuses = [pattern for line in file if ":" in line and not line.startswith("#")
                   for pattern in line.split(":")[0].split()]
    takes_path = declared_with_a_path() & libc
    assert {"open", "rename", "mkdtemp", "glob", "getxattr", "chroot"} <= takes_path
    stems = {stem(name) for name in takes_path | wrapped}
    for name in sorted(libc - wrapped):
        if stem(name) in stems and not any(
                fnmatch.fnmatchcase(stem(name), pattern) for pattern in excuses):
            print("neither wrapped nor excused:", name)
    for name in sorted(wrapped - libc):
        print("exported, but not libc's:", name)


main(*sys.argv[1:])
