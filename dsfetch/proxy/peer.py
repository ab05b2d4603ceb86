"""One end of an HTTP/1.1 connection, and a request as the proxy sees it."""

from __future__ import annotations

import socket
import ssl
import struct
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import h11

from dsfetch.transfer.protocols.client import header_table
from dsfetch.transfer.protocols.network.dialer import Origin
from dsfetch.transfer.urls import PORTS

_LONGEST_HEAD = 1 << 18
_READ_SIZE = 1 << 18
_BAD_RECORD = b"\x17\x03\x03\x00\x20" + bytes(32)


class Peer:
    def __init__(self, sock: Any, role: type[h11.CLIENT | h11.SERVER]) -> None:
        self.sock = sock
        self.http = h11.Connection(role, _LONGEST_HEAD)

    def next(self) -> Any:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(self.sock.recv(_READ_SIZE))
        return event

    def send(self, *events: h11.Event) -> None:
        for event in events:
            for piece in self.http.send_with_data_passthrough(event) or ():
                self.sock.sendall(piece)

    def send_data(self, data: Any) -> None:
        if len(data):
            self.send(h11.Data(data))

    def body(self) -> Iterator[h11.Data | h11.EndOfMessage]:
        """The rest of the message that is arriving."""
        while isinstance(event := self.next(), h11.Data):
            yield event
        yield event

    def start_reply(self, status: int, headers: Mapping[str, object]) -> None:
        fields = [(name, str(value)) for name, value in headers.items()]
        self.send(
            h11.Response(status_code=status, reason=HTTPStatus(status).phrase, headers=fields)
        )

    def reply(self, method: str, status: int, text: str, **headers: str) -> None:
        """A short reply of our own. The connection ends with it."""
        body = f"dsfetch: {text}\n".encode()
        fields = {"Content-Type": "text/plain; charset=utf-8", "Content-Length": len(body)}
        fields |= {name.replace("_", "-"): value for name, value in headers.items()}
        self.start_reply(status, fields | {"Connection": "close"})
        self.send_data(b"" if method == "HEAD" else body)
        self.send(h11.EndOfMessage())

    def go_on(self) -> bool:
        """Get ready for another request, if the connection allows one."""
        if self.http.our_state is self.http.their_state is h11.DONE:
            self.http.start_next_cycle()
            return True
        return False

    def reset(self) -> None:
        """Make the close an error. Some clients take a clean close as the end of a file."""
        with suppress(OSError):
            if isinstance(self.sock, ssl.SSLSocket):  # Python's TLS takes even a reset as the end
                socket.socket.send(self.sock, _BAD_RECORD)
            else:
                linger = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)
                self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)


class Asked(NamedTuple):
    request: h11.Request
    origin: Origin
    path: str  # with its query
    headers: dict[str, str]  # names in lower case

    @property
    def method(self) -> str:
        return self.request.method.decode()

    @property
    def url(self) -> str:
        return url_of(self.origin) + self.path


def asked_in(request: h11.Request, inside: Origin | None) -> Asked:
    """`inside` is where a tunnel leads, for a request that came through one. Raises ValueError."""
    target, headers = request.target.decode(), headers_in(request.headers)
    if inside and target.startswith(("/", "*")):
        return Asked(request, inside, target, headers)
    is_tunnel = request.method == b"CONNECT"
    parts = urlsplit(f"https://{target}" if is_tunnel else target)
    if parts.scheme not in PORTS or not parts.hostname:
        raise ValueError(target)
    origin = Origin(parts.scheme, parts.hostname, parts.port or PORTS[parts.scheme])
    path = "" if is_tunnel else target[len(f"{parts.scheme}://{parts.netloc}") :]
    return Asked(request, inside or origin, "/" + path.removeprefix("/"), headers)


def headers_in(fields: Iterable[tuple[bytes, bytes]]) -> dict[str, str]:
    pairs = [(name.decode(), value.decode("latin-1")) for name, value in fields]
    headers, cookies = header_table(pairs)
    return headers | ({"set-cookie": "\n".join(cookies)} if cookies else {})


def url_of(origin: Origin) -> str:
    host = f"[{origin.host}]" if ":" in origin.host else origin.host
    port = "" if origin.port == PORTS.get(origin.scheme) else f":{origin.port}"
    return f"{origin.scheme}://{host}{port}"
