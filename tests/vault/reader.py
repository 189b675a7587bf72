"""Export a vault with nothing but docs/vault-format.md, to show that the page is enough.

Usage: reader.py STORE KEY_FILE PASSPHRASE FINGERPRINT OUT. It stops at the first fault, and reads
only a group that is not forked now.
"""
import base64
import hashlib
import hmac
import io
import os
import stat
import sys
from pathlib import Path
from types import SimpleNamespace

from cryptography.hazmat.primitives.asymmetric import ed25519, x25519
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

BLOCK = 65536
ZERO = bytes(16)


class Fields(io.BytesIO):
    def number(self, size: int) -> int:
        return int.from_bytes(self.read(size), "big")


def sha(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def derive(key: bytes, label: str, data: bytes) -> bytes:
    return hmac.digest(key, label.encode() + b"\0" + data, "sha256")


def decrypt(key: bytes, counter: int, data: bytes) -> bytes:
    return AESGCM(key).decrypt(counter.to_bytes(12, "big"), data, None)


def verify(signer: bytes, signature: bytes, data: bytes) -> None:
    ed25519.Ed25519PublicKey.from_public_bytes(signer).verify(signature, sha(data))


def read_key(path: str, passphrase: str) -> tuple[bytes, bytes]:
    _, _, public, _, cost, secret = Path(path).read_text().split()
    salt, sealed = base64.b64decode(secret)[:16], base64.b64decode(secret)[16:]
    key = sha(salt)
    if int(cost):
        key = hashlib.scrypt(passphrase.encode(), salt=salt, n=1 << int(cost), r=8, p=1,
                             dklen=32, maxmem=1 << 30)
    return base64.b64decode(public)[:64], decrypt(key, 0, sealed)


def read_version(path: Path) -> SimpleNamespace:
    data = path.read_bytes()
    f = Fields(data)
    assert f.read(4) == b"SVG\1"
    v = SimpleNamespace(hash=sha(data), number=f.number(4), roles={}, wrapped={})
    v.parents = [f.read(32) for _ in range(f.number(1))]
    v.signer, v.sender, v.epoch, _ = f.read(32), f.read(32), f.read(16), f.number(4)
    v.older = [(f.read(16), f.number(4), f.read(48)) for _ in range(f.number(2))]
    for _ in range(f.number(2)):
        keys, role = f.read(64), f.number(1)
        f.read(f.number(1))
        v.roles[keys[:32]] = role
        v.wrapped[keys] = f.read(48) if role else None
    verify(v.signer, f.read(), b"sets vault group\0" + data[:-64])
    assert path.name == f"{v.number:06}-{v.hash[:16].hex()}"
    return v


class Vault:
    def __init__(self, store: str, public: bytes, secret: bytes, fingerprint: str) -> None:
        self.store, self.id = Path(store), bytes.fromhex(fingerprint[:32])
        versions = {v.hash: v for v in map(read_version, (self.store / "group").iterdir())}
        for v in versions.values():
            assert v.parents or v.hash[:16] == self.id
            assert all(versions[p].roles[v.signer] == 3 for p in v.parents or [v.hash])
        (self.tip,) = (v for h, v in versions.items()
                       if not any(h in other.parents for other in versions.values()))
        shared = x25519.X25519PrivateKey.from_private_bytes(secret[32:]).exchange(
            x25519.X25519PublicKey.from_public_bytes(self.tip.sender))
        key = decrypt(derive(shared, "wrap", self.tip.sender + public[32:]), 0,
                      self.tip.wrapped[public])
        self.epochs = {i: decrypt(derive(key, "older", i), 0, w) for i, _, w in self.tip.older}
        self.epochs[self.tip.epoch] = key
        assert all(derive(k, "epoch", b"")[:16] == i for i, k in self.epochs.items())
        self.exported: dict[bytes, bytes] = {}

    def head(self, slot: bytes) -> SimpleNamespace:
        data = (self.store / "tree" / slot[:16].hex() / slot[16:].hex()).read_bytes()
        f = Fields(data)
        assert f.read(4) == b"SVH\1"
        length, epoch, salt = f.number(2), f.read(16), f.read(16)
        g = Fields(decrypt(derive(self.epochs[epoch], "head", salt + slot), 0, f.read(length + 16)))
        signer, signed = g.read(32), data[:f.tell()]
        verify(signer, f.read(64), b"sets vault head\0" + self.id + slot + signed)
        assert self.tip.roles[signer] >= 2
        h = SimpleNamespace(kind=g.number(1), shift=g.number(1), mode=g.number(4),
                            links=g.number(4),
                            inode=g.number(8), size=g.number(8), mtime=g.number(8), id=g.read(16),
                            hash=g.read(32), move=g.number(1), body=f.read())
        assert h.move != 1, "an interrupted rename"
        g.read(40 if h.move else 0)
        g.read(16 * g.number(1))
        h.name = g.read(g.number(1))
        assert not any(g.read())
        return h

    def segment(self, data: bytes, expected: bytes, size: int) -> bytes:
        f = Fields(data)
        assert f.read(4) == b"SVS\1"
        key = derive(self.epochs[f.read(16)], "data", f.read(16))
        hashes = [f.read(32) for _ in range(0, size, BLOCK)]
        assert sha(data[:f.tell()]) == expected
        blocks = [f.read(BLOCK + 16) for _ in hashes]
        assert list(map(sha, blocks)) == hashes and not f.read()
        return b"".join(decrypt(key, i, block) for i, block in enumerate(blocks))

    def content(self, h: SimpleNamespace) -> bytes:
        if h.kind == 0:
            return self.segment(h.body, h.hash, h.size)
        assert sha(h.body) == h.hash
        f, step = Fields(h.body), 1 << h.shift
        return b"".join(
            self.segment((self.store / "data" / h.id.hex() / name[:16].hex()).read_bytes(), name,
                         min(step, h.size - start))
            for start in range(0, h.size, step) for name in [f.read(32)])

    def export(self, h: SimpleNamespace, out: bytes) -> None:
        if h.kind == 3:
            if self.exported.setdefault(h.id, out) != out:
                return os.link(self.exported[h.id], out)
            h = self.head(ZERO + h.id)
        if h.kind == 2:
            os.mkdir(out)
            for path in (self.store / "tree" / h.id.hex()).glob("*"):
                tag = bytes.fromhex(path.name)
                entry = self.head(h.id + tag)
                assert derive(self.epochs[h.hash[:16]], "name", h.id + entry.name)[:16] == tag
                self.export(entry, out + b"/" + entry.name)
        elif stat.S_ISLNK(h.mode):
            os.symlink(self.content(h), out)
        else:
            Path(os.fsdecode(out)).write_bytes(self.content(h))
        if not stat.S_ISLNK(h.mode):
            os.chmod(out, stat.S_IMODE(h.mode))
        os.utime(out, ns=(h.mtime, h.mtime), follow_symlinks=False)


vault = Vault(sys.argv[1], *read_key(sys.argv[2], sys.argv[3]), sys.argv[4])
vault.export(vault.head(ZERO + ZERO), os.fsencode(sys.argv[5]))
