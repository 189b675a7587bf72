"""An HTTP/1.1 server over a folder, on loopback, whose faults are chosen by flags.

The log has a line a request: METHOD PATH STATUS RANGE BODY_BYTES. It is written before the
reply, so a client that has its answer can count on it; BODY_BYTES is what the server means to send.
"""

import argparse
import base64
import email.utils
import gzip
import html
import http.server
import io
import os
import re
import socket
import sys
import threading
import time
import urllib.parse


def parse_flags():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root")
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--log", default=os.devnull)

    def flag(name, text, value=None, kind=str):
        if value:
            parser.add_argument(name, help=text, metavar=value, type=kind)
        else:
            parser.add_argument(name, help=text, action="store_true")

    flag("--header-log", "append every request's headers to this file", "FILE")
    flag("--only", "the faults apply only to request paths in which this is found", "REGEX")
    flag("--when", "the faults apply only while this file exists", "FILE")
    flag("--ignore-range", "answer a Range with the whole file")
    flag("--wrong-range", "answer a Range with as many bytes from offset 0, and say so")
    flag("--no-length", "send bodies in chunks, with no Content-Length")
    flag("--until-close", "no Content-Length and no chunks: closing ends the body")
    flag("--no-validators", "no ETag and no Last-Modified")
    flag("--no-etag", "only Last-Modified")
    flag("--weak-etag", "ETags start with W/")
    flag("--ignore-conditions", "heed no If-* header")
    flag("--no-head", "answer HEAD with 405")
    flag("--gzip", "Content-Encoding: gzip on every file; a .gz is sent as it is, others packed")
    flag("--cut", "close the connection after N bytes of each longer file body", "N", int)
    flag("--cut-once", "the same, once for each path", "N", int)
    flag("--stall", "send N bytes of each longer file body, then nothing", "N", int)
    flag("--silent", "accept, and say nothing")
    flag("--max-connections", "429 on a connection beyond the first N that are open", "N", int)
    flag("--unavailable", "503 to the first N requests", "N", int)
    flag("--retry-after", "the Retry-After of a 429 or 503", "SECONDS")
    flag("--status", "answer everything with this status", "CODE", int)
    flag("--forbid-dirs", "403 on directories")
    flag("--loop", "every index also links to loop/, which is the same directory")
    flag("--redirect", "302 to this URL; if it ends in /, the request's path is added", "URL")
    flag("--auth", "demand basic authentication", "USER:PASSWORD")
    flag("--rate", "send each body at this many bytes a second", "N", int)
    flag("--index", "send this file as the root's index", "FILE")
    parser.add_argument("--delay", action="append", metavar="REGEX=SECONDS",
                        help="wait before answering these paths; may be repeated")
    return parser.parse_args()


flags = parse_flags()
no_faults = argparse.Namespace(**dict.fromkeys(vars(flags)))
lock = threading.Lock()
admitted = set()
already_cut = set()
refusals = 0


def append(path, text):
    with lock, open(path, "a", encoding="latin-1") as log:
        log.write(text)


def hang():
    threading.Event().wait()


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def finish(self):
        admitted.discard(self)
        super().finish()

    def do_GET(self):
        active = (re.search(flags.only or "", self.path)
                  and (not flags.when or os.path.exists(flags.when)))
        self.faults = flags if active else no_faults
        if flags.header_log:
            append(flags.header_log, f"{self.requestline}\n{self.headers}")
        if self.faults.silent:
            hang()
        for rule in self.faults.delay or []:
            pattern, seconds = rule.rsplit("=", 1)
            if re.search(pattern, self.path):
                time.sleep(float(seconds))
        refusal = self.refusal()
        if refusal:
            self.reply(*refusal)
        else:
            self.serve()

    do_HEAD = do_GET

    def refusal(self):
        global refusals
        faults = self.faults
        later = {"Retry-After": faults.retry_after} if faults.retry_after else {}
        with lock:
            if faults.max_connections and self not in admitted:
                if len(admitted) >= faults.max_connections:
                    return 429, {**later, "Connection": "close"}
                admitted.add(self)
            if refusals < (faults.unavailable or 0):
                refusals += 1
                return 503, later
        if faults.status:
            return faults.status, {}
        if faults.auth:
            wanted = "Basic " + base64.b64encode(faults.auth.encode()).decode()
            if self.headers["Authorization"] != wanted:
                return 401, {"WWW-Authenticate": 'Basic realm="test"'}
        if faults.redirect:
            rest = self.path[1:] if faults.redirect.endswith("/") else ""
            return 302, {"Location": faults.redirect + rest}
        if faults.no_head and self.command == "HEAD":
            return 405, {}
        return None

    def serve(self):
        address = self.path.split("?")[0]
        parts = urllib.parse.unquote(address, errors="surrogateescape").split("/")
        parts = [p for p in parts if p and not (self.faults.loop and p == "loop")]
        path = os.path.join(flags.root, *parts)
        if ".." in parts or not os.path.exists(path):
            self.reply(404, {})
        elif not os.path.isdir(path):
            if address.endswith("/"):
                self.reply(404, {})
            else:
                with open(path, "rb") as file:
                    self.send_file(path, file)
        elif not address.endswith("/"):
            self.reply(301, {"Location": address + "/"})
        elif self.faults.forbid_dirs:
            self.reply(403, {})
        else:
            page = self.index(path, not parts)
            self.reply(200, {"Content-Type": "text/html"}, io.BytesIO(page), len(page))

    def index(self, path, is_root):
        if is_root and self.faults.index:
            with open(self.faults.index, "rb") as file:
                return file.read()
        names = sorted(entry.name + "/" * entry.is_dir() for entry in os.scandir(path))
        links = (f'<a href="{urllib.parse.quote(os.fsencode(name))}">{html.escape(name)}</a>\n'
                 for name in ["../"] + names + ["loop/"] * bool(self.faults.loop))
        return os.fsencode("<html><body><pre>" + "".join(links) + "</pre></body></html>")

    def send_file(self, path, file):
        faults = self.faults
        info = os.fstat(file.fileno())
        size = info.st_size
        headers = {"Content-Type": "text/html" if path.endswith(".html") else "text/plain"}
        if not faults.no_validators:
            headers["Last-Modified"] = email.utils.formatdate(info.st_mtime, usegmt=True)
            if not faults.no_etag:
                weak = "W/" if faults.weak_etag else ""
                headers["ETag"] = f'{weak}"{info.st_ino:x}-{info.st_ctime_ns:x}-{size:x}"'
        if faults.gzip:
            headers["Content-Encoding"] = "gzip"
            if path.endswith(".gz"):
                headers["Content-Type"] = "application/gzip"
            else:
                packed = gzip.compress(file.read(), mtime=0)
                file, size = io.BytesIO(packed), len(packed)

        status, ranged = self.conditions(headers)
        if status:
            return self.reply(status, headers)
        status, length = 200, size
        asked = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers["Range"] or "")
        if asked and ranged and not faults.ignore_range:
            first = int(asked[1]) if asked[1] else max(0, size - int(asked[2]))
            end = min(size, int(asked[2]) + 1) if asked[1] and asked[2] else size
            if first >= end:
                return self.reply(416, {**headers, "Content-Range": f"bytes */{size}"})
            status, length = 206, end - first
            if faults.wrong_range:
                first = 0
            headers["Content-Range"] = f"bytes {first}-{first + length - 1}/{size}"
            file.seek(first)
        self.reply(status, headers, file, length, self.break_point(length))

    def conditions(self, headers):
        """The status that the If-* headers call for, if any, and whether a Range still holds."""
        if self.faults.ignore_conditions:
            return None, True
        asked, tag, date = self.headers, headers.get("ETag"), headers.get("Last-Modified")
        strong = None if self.faults.weak_etag else tag
        if asked["If-Match"] not in (None, "*", strong):
            return 412, False
        if date and asked["If-Unmodified-Since"] not in (None, date):
            return 412, False
        if asked["If-None-Match"]:
            if asked["If-None-Match"] == tag:
                return 304, False
        elif date and asked["If-Modified-Since"] == date:
            return 304, False
        return None, asked["If-Range"] in (None, strong, date)

    def break_point(self, length):
        if self.command == "HEAD":
            return None
        for limit in self.faults.cut, self.faults.stall:
            if limit is not None and limit < length:
                return limit
        with lock:
            limit = self.faults.cut_once
            if limit is not None and limit < length and self.path not in already_cut:
                already_cut.add(self.path)
                return limit
        return None

    def reply(self, status, headers, body=None, length=0, break_at=None):
        faults = self.faults
        chunked = body and faults.no_length
        sending = 0 if self.command == "HEAD" else length if break_at is None else break_at
        asked = self.headers["Range"] or "-"
        append(flags.log, f"{self.command} {self.path} {status} {asked} {sending}\n")

        self.send_response(status)
        if chunked:
            self.send_header("Transfer-Encoding", "chunked")
        elif body and faults.until_close:
            self.send_header("Connection", "close")
        elif status != 304:
            self.send_header("Content-Length", str(length))
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "HEAD":
            return

        step = max(1, faults.rate // 20) if faults.rate else 1 << 18
        while sending:
            piece = body.read(min(step, sending))
            if not piece:
                break
            sending -= len(piece)
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece) if chunked else piece)
            if faults.rate:
                time.sleep(len(piece) / faults.rate)
        if break_at is not None and faults.stall is not None:
            hang()
        if break_at is not None or sending:
            self.close_connection = True
        elif chunked:
            self.wfile.write(b"0\r\n\r\n")


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = socket.SOMAXCONN

    def handle_error(self, request, client_address):
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(request, client_address)


Server(("127.0.0.1", flags.port), Handler).serve_forever()
