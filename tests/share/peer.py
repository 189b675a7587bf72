"""Version 1 of sharing, from docs/share.md alone: peer.py ADDRESS ORIGIN FILE REDIS_SOCKET."""

import hashlib
import hmac
import os
import struct
import subprocess
import sys
import urllib.request

address, origin, path, redis = sys.argv[1:]
with open(path, "rb") as file:
    content = file.read()


def derive(key, label, data=b""):
    return hmac.digest(key, label.encode() + b"\0" + hashlib.sha256(data).digest(), "sha256")


def name(key):
    return derive(key, "name")[:16].hex()


head = urllib.request.urlopen(urllib.request.Request(origin + "/big", method="HEAD"))
version = f"{len(content)} E{head.headers['ETag']}"
fields = ["http", "", origin.split("//")[1], "big", "", version, str(len(content))]
root = derive(bytes(32), "sets-share/1", os.environ["SETS_SHARE_SECRET"].encode())
description = "".join(field + "\0" for field in fields).encode() + content[:16384]
key = derive(derive(root, "files"), "file", description)
block = content[3 << 18:4 << 18]

record = "sets:1:hot:{" + name(key) + "}:blocks"
mac = subprocess.check_output(["redis-cli", "-s", redis, "hget", record, "mac:3"])
assert mac == derive(key, "block 3", block) + b"\n"

client = subprocess.Popen(
    ["stdbuf", "-o0", "openssl", "s_client", "-connect", address, "-tls1_3", "-nocommands",
     "-ciphersuites", "TLS_AES_128_GCM_SHA256", "-alpn", "sets-share/1",
     "-psk_identity", name(root), "-psk", derive(root, "tls").hex(),
     "-keymatexport", "EXPORTER-sets-share/1", "-keymatexportlen", "32"],
    stdin=subprocess.PIPE, stdout=subprocess.PIPE)
assert client.stdin and client.stdout
requests, replies = client.stdin, client.stdout
binding = next(line for line in replies if b"Keying material:" in line).split()[-1]
assert replies.readline() == b"---\n"
proof = derive(key, "proof", bytes.fromhex(binding.decode()))


def ask(op, index, shown):
    requests.write(struct.pack(">II32s32s", op, index, name(key).encode(), shown))
    requests.flush()
    status, length = struct.unpack(">II", replies.read(8))
    return status, replies.read(length)


assert ask(0, 0, b"") == (0, b"")
assert ask(1, 3, proof) == (0, block)
assert ask(1, 3, derive(key, "proof", b"another connection")) == (1, b"")
assert ask(1, 16, proof) == (1, b"")
assert ask(1, 0xFFFFFFFF, proof) == (1, b"")
assert ask(99, 3, proof) == (2, b"")
requests.close()
client.wait()
