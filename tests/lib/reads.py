"""Read a file in a pattern, with pread, and print a digest of what was read.

Usage: reads.py FILE PATTERN COUNT SIZE [STRIDE] [PAUSE]
PATTERN is forward, backward, strided, random, or columns (COUNT rows of STRIDE bytes, of which the
first 40 columns of SIZE bytes are read). PAUSE is the seconds of work after each read.
"""
import hashlib
import os
import random
import sys
import time

name, pattern, count, size = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
stride = int(sys.argv[5]) if len(sys.argv) > 5 else size
pause = float(sys.argv[6]) if len(sys.argv) > 6 else 0
fd = os.open(name, os.O_RDONLY)
length = os.fstat(fd).st_size
random.seed(1)
offsets = {
    "forward": (i * size for i in range(count)),
    "backward": (length - (i + 1) * size for i in range(count)),
    "strided": (i * stride for i in range(count)),
    "random": (random.randrange(length - size) for _ in range(count)),
    "columns": (row * stride + column * size for column in range(40) for row in range(count)),
}[pattern]
digest = hashlib.blake2b(digest_size=8)
for offset in offsets:
    digest.update(os.pread(fd, size, offset))
    if pause:
        time.sleep(pause)
print(digest.hexdigest())
