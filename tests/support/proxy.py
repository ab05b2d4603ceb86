"""Proxies that answer for any host from a loopback mirror, so shipped URLs can be tried."""

import contextlib
import select
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler
from socketserver import StreamRequestHandler
from urllib.parse import urlsplit

from support.mirror import Server

GITHUB_MIRRORS = ["files.m.daocloud.io", "cdn.jsdelivr.net", "fastly.jsdelivr.net"]  # of companies


def tls_for(ca, *hosts):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert(*hosts).configure_cert(context)
    return context


class Proxy(Server):
    """HTTP or SOCKS5. It poses as each host with a certificate from `ca`."""

    def __init__(self, mirror, ca, *, socks=False, blocked=(), tls=None):
        super().__init__(("127.0.0.1", 0), SocksHandler if socks else HttpHandler)
        self.mirror, self.ca, self.blocked = mirror, ca, blocked
        self.hosts, self.logins, self.tls = [], [], tls
        self.start()
        self.url = f"{'socks5h' if socks else 'http'}://127.0.0.1:{self.port}"

    def finish_request(self, request, address):
        with self.tls.wrap_socket(request, server_side=True) if self.tls else request as connection:
            super().finish_request(connection, address)

    def admits(self, host):
        self.hosts.append(host)
        return host not in self.blocked

    def relay(self, client, host, port, first=b""):
        if isinstance(client, ssl.SSLSocket):  # TLS inside TLS needs a plain socket between them
            outer, (client, inner) = client, socket.socketpair()
            threading.Thread(target=self.pump, args=(outer, inner), daemon=True).start()
        if port == 443:
            client = tls_for(self.ca, host).wrap_socket(client, server_side=True)
        with client, socket.create_connection(("127.0.0.1", self.mirror.port)) as upstream:
            upstream.sendall(first)
            self.pump(client, upstream)

    def pump(self, one, other):
        with contextlib.suppress(OSError, ValueError):
            while not self.closed.is_set():
                for source in select.select([one, other], [], [], 0.2)[0]:
                    if not (data := source.recv(1 << 16)):
                        return
                    (other if source is one else one).sendall(data)


class HttpHandler(BaseHTTPRequestHandler):
    rbufsize = 0  # a body must stay in the socket, for the relay

    def log_message(self, *args):
        pass

    def do_CONNECT(self):
        self.server.logins.append(self.headers["Proxy-Authorization"])
        host, _, port = self.path.partition(":")
        admitted = self.server.admits(host)
        self.send_response(200 if admitted else 403)
        self.end_headers()
        if admitted:
            self.server.relay(self.connection, host, int(port))

    def do_GET(self):
        self.server.logins.append(self.headers["Proxy-Authorization"])
        host = urlsplit(self.path).hostname
        if not self.server.admits(host):
            self.send_error(403)
            return
        lines = [self.requestline, *(f"{k}: {v}" for k, v in self.headers.items()), "", ""]
        self.server.relay(self.connection, host, 80, "\r\n".join(lines).encode())

    do_HEAD = do_POST = do_GET


class SocksHandler(StreamRequestHandler):
    def handle(self):
        self.rfile.read(self.rfile.read(2)[1])
        self.wfile.write(b"\5\0")
        assert self.rfile.read(4)[3] == 3, "the client resolved the name itself"
        host = self.rfile.read(self.rfile.read(1)[0]).decode()
        port = int.from_bytes(self.rfile.read(2))
        self.server.admits(host)
        self.wfile.write(b"\5\0\0\1" + bytes(6))
        self.server.relay(self.connection, host, port)
