"""Sequences of system calls, run in the current directory. Each prints what it sees."""

import concurrent.futures
import contextlib
import ctypes
import errno
import fcntl
import hashlib
import mmap
import os
import struct
import subprocess
import sys
import tempfile
import threading
import time

MB = 1 << 20
libc = ctypes.CDLL(None, use_errno=True)


def attempt(function, *arguments, **options):
    try:
        result = function(*arguments, **options)
    except OSError as error:
        result = errno.errorcode[error.errno]
    print(function.__name__, result)


def pattern(size, word=b"line"):
    block = b"".join(b"%s %d\n" % (word, n) for n in range(9973))
    return (block * (size // len(block) + 1))[:size]


def put(name, data):
    with open(name, "wb") as file:
        file.write(data)


def show(name):
    with open(name, "rb") as file:
        data = file.read()
    print(name, len(data), hashlib.md5(data).hexdigest())


def in_child(function):
    sys.stdout.flush()
    if not os.fork():
        function()
        sys.stdout.flush()
        os._exit(0)
    os.wait()


def exclusive():
    fd = os.open("f", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
    attempt(os.open, "f", os.O_WRONLY | os.O_CREAT | os.O_EXCL)
    attempt(os.mkdir, "f")
    attempt(os.readlink, "f")
    print(os.listdir("."), os.path.samestat(os.stat("f"), os.fstat(fd)))
    inode = os.fstat(fd).st_ino
    os.write(fd, b"text")
    os.close(fd)
    print(os.stat("f").st_ino == inode)
    attempt(os.open, "f", os.O_WRONLY | os.O_CREAT | os.O_EXCL)
    os.mkdir("d")
    fd = os.open("d/pending", os.O_WRONLY | os.O_CREAT, 0o644)
    attempt(os.rmdir, "d")
    attempt(os.read, fd, 1)
    os.close(fd)
    fd = os.open("f", os.O_RDONLY)
    attempt(os.write, fd, b"x")
    attempt(os.ftruncate, fd, 0)


def temporary():
    fd = os.open(".", os.O_TMPFILE | os.O_RDWR, 0o644)
    os.write(fd, b"before ")
    print(os.listdir("."), os.fstat(fd).st_nlink, os.pread(fd, 9, 0))
    put("taken", b"x")
    for name in b"taken", b"named":
        print(libc.linkat(-100, b"/proc/self/fd/%d" % fd, -100, name, 0x400))
    os.write(fd, b"after")
    os.close(fd)
    show("named")
    with tempfile.TemporaryFile(dir=".") as file:
        for _ in range(70):
            file.write(pattern(MB))
        file.seek(5)
        file.write(b"patch")
        file.seek(0)
        print(hashlib.md5(file.read()).hexdigest())
    fd, name = tempfile.mkstemp(dir=".")
    os.write(fd, b"kept")
    os.lseek(fd, 1, os.SEEK_SET)
    print(os.read(fd, 100), os.lseek(fd, 0, os.SEEK_CUR))
    print(fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE)
    libc.fdopen.restype = ctypes.c_void_p
    stream = ctypes.c_void_p(libc.fdopen(fd, b"r+"))
    libc.rewind(stream)
    print(libc.fgetc(stream), libc.fclose(stream))
    os.chmod(name, 0o644)
    os.rename(name, "made")


def renamed():
    os.mkdir("d")
    put("d/old", b"old ")
    put("victim", b"victim ")
    flags = os.O_RDWR | os.O_CREAT | os.O_APPEND
    old, new, victim = (os.open(n, flags, 0o644) for n in ("d/old", "d/new", "victim"))
    os.write(new, b"new ")
    os.rename("d", "e")
    os.rename("e/new", "victim")
    for fd in old, new, victim:
        os.write(fd, b"later")
        print(os.pread(fd, 100, 0), os.fstat(fd).st_nlink)
        os.close(fd)


def unlinked():
    for size in 10, 5 * MB:
        put("f", pattern(size))
        fd = os.open("f", os.O_RDWR)
        os.unlink("f")
        put("f", b"another")
        os.pwrite(fd, b"patch", 3)
        os.fsync(fd)
        print(os.pread(fd, 20, 0), os.pread(fd, 5, size // 2), os.fstat(fd).st_nlink)
        os.close(fd)
        show("f")


def linked():
    fd = os.open("a", os.O_WRONLY | os.O_CREAT, 0o644)
    os.write(fd, b"one ")
    os.link("a", "b")
    os.unlink("a")
    os.write(fd, b"two ")
    os.close(fd)
    os.link("b", "c")
    first, second = (os.open(name, os.O_WRONLY | os.O_APPEND) for name in "bc")
    os.write(first, b"three ")
    os.write(second, b"four")
    print(os.stat("b").st_size, os.stat("c").st_nlink)
    os.close(first)
    os.close(second)
    show("c")


def attributes():
    os.umask(0o027)
    fd = os.open("f", os.O_WRONLY | os.O_CREAT, 0o666)
    print(oct(os.fstat(fd).st_mode))
    os.write(fd, b"text")
    os.fchmod(fd, 0o604)
    os.fchown(fd, os.geteuid(), os.getegid())
    os.utime(fd, (5, 1000000000))
    os.close(fd)
    print(oct(os.stat("f").st_mode), os.stat("f").st_mtime)
    os.close(os.open("f", os.O_RDWR))
    print(os.stat("f").st_mtime)
    fd = os.open("f", os.O_WRONLY)
    os.chmod("f", 0o600)
    os.write(fd, b"T")
    os.close(fd)
    print(os.stat("f").st_mtime > 1000000000)
    fd = os.open("locked", os.O_WRONLY | os.O_CREAT, 0o444)
    for _ in range(2):
        os.write(fd, b"text")
        os.fsync(fd)
    os.close(fd)
    attempt(lambda: os.close(os.open("locked", os.O_WRONLY)))


def locks():
    def probe():
        fd = os.open("f", os.O_RDWR)
        attempt(fcntl.lockf, fd, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, 7)
        attempt(fcntl.flock, fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        asked = struct.pack("hhqqi", fcntl.F_WRLCK, 0, 0, 0, 0)
        print(struct.unpack("hhqqi", fcntl.fcntl(fd, fcntl.F_GETLK, asked))[:4])

    for size in 10, 5 * MB:
        put("f", pattern(size))
        fd = os.open("f", os.O_RDWR)
        fcntl.lockf(fd, fcntl.LOCK_SH, 0, 5)
        os.stat("f")
        other = os.open("f", os.O_RDONLY)
        fcntl.flock(other, fcntl.LOCK_SH)
        in_child(probe)
        fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.close(other)
        in_child(probe)
        os.close(fd)


def mapped():
    for size in 10000, 5 * MB:
        put("f", pattern(size))
        shares = size < MB and "local" not in os.environ["lacks"]
        reader = os.open("f", os.O_RDONLY) if shares else None
        fd = os.open("f", os.O_RDWR)
        with mmap.mmap(fd, size) as memory:
            memory[5000:5003] = b"one"
            os.fsync(fd)
            in_child(lambda: memory.__setitem__(slice(0, 3), b"two"))
            os.pwrite(fd, b"three", 9000)
            print(memory[:5], memory[9000:9010], reader and os.pread(reader, 5, 0))
        os.close(fd)
        show("f")
        os.rename("f", f"f{size}")


def big():
    with open("f", "wb") as file:
        for n in range(20):
            file.write(pattern(MB + 1, b"%d" % n))
        file.seek(10)
        file.write(b"header")
    fd = os.open("f", os.O_RDWR)
    os.pwrite(fd, b"across a page", 3 * MB - 5)
    print(os.pread(fd, 30, 3 * MB - 10), os.lseek(fd, 0, os.SEEK_DATA))
    show("f")
    os.ftruncate(fd, 9 * MB + 7)
    os.posix_fallocate(fd, 0, 10 * MB)
    os.lseek(fd, 100, os.SEEK_END)
    os.writev(fd, [b"past ", b"the end"])
    os.close(fd)
    os.truncate("f", 10 * MB + 105)


def escaping():
    put("f", pattern(6 * MB))
    plain = {k: v for k, v in os.environ.items() if k != "LD_PRELOAD"}
    with open("f", "r+b") as file:
        command = ["dd", "bs=1", "seek=5000", "conv=notrunc", "status=none"]
        subprocess.run(command, input=b"raw", stdout=file, env=plain, check=True)
    with open("f", "ab") as file:
        subprocess.run(["echo", "raw"], stdout=file, env=plain, check=True)


def synced():
    """Sync files in each way, and then kill the daemon and this process."""
    fd = os.open("mapped", os.O_RDWR | os.O_CREAT, 0o644)
    os.ftruncate(fd, 6)
    memory = mmap.mmap(fd, 6)
    memory[:] = b"msync\n"
    memory.flush()
    os.write(os.open("direct", os.O_WRONLY | os.O_CREAT | os.O_DSYNC, 0o644), b"O_DSYNC\n")
    fd = os.open("data", os.O_WRONLY | os.O_CREAT, 0o644)
    os.write(fd, b"fdatasync\n")
    os.fdatasync(fd)
    with open(os.environ["SETS_HOME"] + "/run/pid") as pid:
        os.kill(int(pid.read()), 9)
    os.kill(os.getpid(), 9)


def harried():
    """Append and sync, while daemon after daemon is killed at any moment."""
    fd = os.open("log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    lines, killed = 0, []

    def kill_daemons():
        end = time.monotonic() + 120
        while len(killed) < 8 and time.monotonic() < end:
            time.sleep(0.003 * len(killed) + 0.02)
            with contextlib.suppress(OSError, ValueError):
                with open(os.environ["SETS_HOME"] + "/run/pid") as file:
                    pid = int(file.read())
                if pid not in killed:
                    killed.append(pid)
                    os.kill(pid, 9)

    killer = threading.Thread(target=kill_daemons)
    killer.start()
    while killer.is_alive():
        with contextlib.suppress(OSError):
            os.write(fd, b"%d\n" % (lines + 1))
            lines += 1
            os.fsync(fd)
    assert len(killed) == 8, killed
    os.close(fd)
    print(lines)


def threaded():
    """Threads fill a growing file in pieces that share pages."""
    data = pattern(24 * MB)
    fd = os.open("f", os.O_WRONLY | os.O_CREAT, 0o644)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        starts = range(0, len(data), 100003)
        print(sum(pool.map(lambda at: os.pwrite(fd, data[at:at + 100003], at), starts)))
    os.close(fd)


def bypassing():
    """Write to a page that is not there, straight through libc."""
    put("f", pattern(6 * MB))
    fd = os.open("f", os.O_WRONLY)
    os.write(fd, b"seen")
    ctypes.CDLL("libc.so.6").pwrite(fd, b"unseen", ctypes.c_size_t(6), ctypes.c_long(MB))
    attempt(os.close, fd)
    with open("f", "rb") as file:
        print(file.read() == b"seen" + pattern(6 * MB)[4:])


globals()[sys.argv[1]]()
