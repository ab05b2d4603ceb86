"""A real HTTP server on loopback that misbehaves to order."""

import contextlib
import gzip
import re
import socket
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import MappingProxyType
from urllib.parse import unquote, urlsplit

LOGIN_PAGE = b"<!DOCTYPE html><html><body><form>Sign in to use this network</form></body></html>"


@dataclass
class Faults:
    status: int = 0
    retry_after: str = ""
    times: int = -1  # how many requests get `status`; all by default
    stall: bool = False
    stall_after: int = 0  # bytes of each reply
    rate: float = 0  # bytes a second, for each connection
    total_rate: float = 0
    redirect: str = ""  # "loop", or a base URL
    login_page: bool = False
    endless: bool = False
    wrong: bool = False
    cut_after: int = 0  # bytes of each reply
    die_after: int = 0  # bytes in all; then it refuses everything
    ignore_range: bool = False
    short_range: int = 0
    early_range: int = 0  # starts this much before the byte asked for, and says so
    lying_range: bool = False  # sends from byte 0 while claiming the range
    part_as_200: bool = False
    no_content_range: bool = False
    picky_agent: bool = False
    no_length: bool = False
    most_connections: int = 0
    gzip_label: bool = False
    compress: bool = False
    content_type: str = "application/octet-stream"
    authorization: str = ""
    etag: str = ""


@dataclass
class Seen:
    method: str
    host: str
    path: str
    headers: object

    @property
    def range_start(self):
        return int(re.search(r"\d+", self.headers.get("Range", "0"))[0])


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, address):
        """Clients hang up on purpose here."""

    def start(self):
        self.port = self.server_address[1]
        self.closed = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        if not self.closed.is_set():
            self.closed.set()
            self.shutdown()
            self.server_close()


class Mirror(Server):
    """Serves `files` by path or, failing that, by base name."""

    def __init__(self, files=(), *, tls=None, hook=None, **faults):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files = dict(files)
        self.faults = Faults(**faults)
        self.hook = hook  # hook(handler) returns true if it has answered
        self.tls = tls
        self.requests = []
        self.sent = self.connections = self.outages = 0
        self.outage = ""
        self.active = self.peak = 0
        self.lock = threading.Lock()
        self.free_at = 0.0
        self.start()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}/"

    def go_out(self, kind, seconds):
        """Be `down`, `silent` or answer `503` for a while. Open replies never go on."""
        self.outage = kind
        self.outages += 1
        if kind == "down":
            self.shutdown()
            self.socket.close()
        time.sleep(seconds)
        if kind == "down":
            self.socket = socket.create_server(("127.0.0.1", self.port))
            threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        self.outage = ""

    def finish_request(self, request, address):
        self.connections += 1
        with self.tls.wrap_socket(request, server_side=True) if self.tls else request as connection:
            super().finish_request(connection, address)

    @contextlib.contextmanager
    def holding_replies(self):
        """No reply starts until the block ends. It gives an event that a request sets."""
        asked, released = threading.Event(), threading.Event()

        def hold(handler):
            asked.set()
            released.wait()

        self.hook = hold
        try:
            yield asked
        finally:
            released.set()

    def wait_until_sent(self, count, timeout=60):
        deadline = time.time() + timeout  # which `fast_clock` leaves alone
        while self.sent < count:
            assert time.time() < deadline, f"only {self.sent} of {count} bytes were sent"
            time.sleep(0.005)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    extra = MappingProxyType({})  # more headers for a file, which a hook may set

    def log_message(self, *args):
        pass

    def do_HEAD(self):
        if not (self.server.hook and self.server.hook(self)):
            self.reply(405)

    def do_GET(self):
        server = self.server
        with server.lock:
            server.requests.append(
                Seen(self.command, self.headers["Host"], self.path, self.headers)
            )
            server.active += 1
            server.peak = max(server.peak, server.active)
            is_crowded = 0 < server.faults.most_connections < server.active
        try:
            if is_crowded:
                self.reply(429)
            elif not (server.hook and server.hook(self)) and not self.misbehave(server.faults):
                self.send_file(server.faults)
        finally:
            with server.lock:
                server.active -= 1

    do_POST = do_GET

    def reply(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)
        return True

    def misbehave(self, faults):
        outage = self.server.outage
        if outage == "503":
            return self.reply(503)
        if faults.stall or outage == "silent":
            self.server.closed.wait(3600)
        if faults.stall or outage or 0 < faults.die_after <= self.server.sent:
            self.close_connection = True
            return True
        if faults.status and faults.times:
            faults.times -= 1
            wait = {"Retry-After": faults.retry_after} if faults.retry_after else {}
            return self.reply(faults.status, b"no", wait)
        if faults.picky_agent and re.search(
            "python|urllib|httpx", self.headers["User-Agent"], re.I
        ):
            return self.reply(403)
        if faults.authorization and self.headers["Authorization"] != faults.authorization:
            return self.reply(401)
        if faults.redirect:
            base = "/" if faults.redirect == "loop" else faults.redirect
            return self.reply(302, b"moved", {"Location": base + self.path.lstrip("/")})
        return faults.login_page and self.reply(200, LOGIN_PAGE, {"Content-Type": "text/html"})

    def send_file(self, faults):
        path = unquote(urlsplit(self.path).path).lstrip("/")
        data = self.server.files.get(path, self.server.files.get(path.rpartition("/")[2]))
        if data is None:
            self.reply(404)
            return
        if faults.etag and self.headers["If-None-Match"] == faults.etag:
            self.send_response(304)
            self.send_header("ETag", faults.etag)
            self.end_headers()
            return
        if faults.compress:
            data = gzip.compress(data, 1, mtime=0)
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        start, stop, status = 0, len(data), 200
        headers = {"Content-Type": faults.content_type, **self.extra}
        if asked and not (faults.ignore_range or faults.endless):
            start, stop = int(asked[1]), min(int(asked[2] or len(data)) + 1, len(data))
            if start >= len(data):
                self.reply(416, headers={"Content-Range": f"bytes */{len(data)}"})
                return
            stop = min(stop, start + (faults.short_range or stop))
            start = max(0, start - faults.early_range)
            status = 200 if faults.part_as_200 else 206
            if not faults.no_content_range:
                headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(data)}"
            if faults.lying_range:
                start, stop = 0, stop - start
        if faults.no_length or faults.endless:
            headers["Connection"] = "close"
        else:
            headers["Content-Length"] = stop - start
        if faults.gzip_label or faults.compress:
            headers["Content-Encoding"] = "gzip"
        if faults.etag:
            headers["ETag"] = faults.etag
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if faults.endless:
            while self.send_body(memoryview(bytes(1 << 20)), faults):
                pass
        elif not self.send_body(memoryview(data)[start:stop], faults):
            self.close_connection = True
            with contextlib.suppress(OSError):
                self.connection.shutdown(socket.SHUT_WR)

    def send_body(self, body, faults):
        server, due, outages = self.server, time.monotonic(), self.server.outages
        rate = faults.rate or faults.total_rate
        step = int(min(1 << 16, max(256, rate / 50))) if rate else 1 << 16
        end = min(len(body), faults.cut_after or faults.stall_after or len(body))
        for offset in range(0, end, step):
            chunk = bytes(body[offset : min(offset + step, end)])
            if faults.rate:
                due += len(chunk) / faults.rate
            if faults.total_rate:
                with server.lock:
                    due = max(server.free_at, time.monotonic() - 0.05) + len(chunk) / rate
                    server.free_at = due
            if server.closed.wait(due - time.monotonic()) or 0 < faults.die_after <= server.sent:
                return False
            if server.outages != outages:
                server.closed.wait(3600 * (server.outage == "silent"))
                return False
            self.wfile.write(chunk[::-1] if faults.wrong else chunk)
            with server.lock:
                server.sent += len(chunk)
        if faults.stall_after and end < len(body):
            server.closed.wait(120)
        return end == len(body)


def unused_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Refusing:
    """A port that refuses connections. It stays bound, so no other test can take it."""

    sent = 0

    def __init__(self):
        self._socket = socket.socket()
        self._socket.bind(("127.0.0.1", 0))
        self.port = self._socket.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/"
        self.close = self._socket.close


def with_headers(**headers):
    """A hook that adds these to each file's reply."""
    return lambda handler: setattr(handler, "extra", headers)
