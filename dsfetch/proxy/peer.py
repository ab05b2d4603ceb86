"""One end of an HTTP/1.1 connection, and a request as the proxy sees it."""

from __future__ import annotations

import re
import socket
import ssl
import struct
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import h11

from dsfetch.redaction import login_headers_in
from dsfetch.transfer.protocols.client import header_table
from dsfetch.transfer.protocols.network.dialer import Origin
from dsfetch.transfer.urls import PORTS

REDIRECTS = (301, 302, 303, 307, 308)
QUIET = 0.5  # the most seconds for which a waiting client hears nothing
_MOST_INTERIM = 95
# Node's fetch fails at the first interim reply that it did not ask for, and Go at the sixth.
_SKIPS_INTERIM = re.compile(rb"(?i)python|curl/|wget|git/|hf_hub|huggingface|torch|pooch|dsfetch")
_LONGEST_HEAD = 1 << 18
_READ_SIZE = 1 << 18
_BAD_RECORD = b"\x17\x03\x03\x00\x20" + bytes(32)


class Peer:
    def __init__(self, sock: Any, role: type[h11.CLIENT | h11.SERVER]) -> None:
        self.sock = sock
        self.http = h11.Connection(role, _LONGEST_HEAD)
        self.has_refused = False
        self.skips_interim = False
        self._interim_at, self._interim_count = 0.0, 0

    def next(self) -> Any:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            data = self.sock.recv(_READ_SIZE)
            is_a_head = self.http.their_state in (h11.IDLE, h11.SEND_RESPONSE)
            is_new = is_a_head and not self.http.trailing_data[0]
            self.http.receive_data(_tidied(data) if is_new else data)
        if isinstance(event, h11.Request):
            self.skips_interim = _skips_interim(event)
        return event

    def send(self, *events: h11.Event) -> None:
        self.send_all(events)

    def send_all(self, events: Iterable[h11.Event]) -> None:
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

    def start_reply(self, status: int, headers: Mapping[str, object], reason: str = "") -> None:
        """A header that is sent several times has a line for each."""
        fields = [
            (name.encode(), line.encode("latin-1"))
            for name, value in headers.items()
            for line in str(value).split("\n")
        ]
        reason = reason or HTTPStatus(status).phrase
        self.send(h11.Response(status_code=status, reason=reason, headers=fields))

    def refuse(self, status: int, reason: str, headers: Mapping[str, str] = {}) -> None:
        """Answer with an error, if nothing has been sent yet. The connection ends with it.

        The reply's body never comes. So a client that ignores the status fails too, and does not
        save an error page as its file.
        """
        if self.http.our_state is h11.SEND_RESPONSE:
            fields = {"Content-Length": "1", "Connection": "close", **headers}
            self.start_reply(status, fields, f"dsfetch: {reason}")
            self.has_refused = True

    def show_life(self) -> None:
        """Call this often while a reply cannot begin, so that the client's timeout does not fire.

        Interim replies are sent less and less often, since some clients take only 100.
        """
        now, count = time.monotonic(), self._interim_count
        self._interim_at = self._interim_at or now
        is_due = now >= self._interim_at + QUIET + max(0, count - 20) / 5
        if is_due and count < _MOST_INTERIM and self.skips_interim:
            self.send(h11.InformationalResponse(status_code=100, reason="Continue", headers=[]))
            self._interim_at, self._interim_count = now, count + 1

    def drop_body(self) -> None:
        while self.http.their_state is h11.SEND_BODY:
            self.next()

    def go_on(self) -> bool:
        """Get ready for another request, if the connection allows one."""
        if self.http.our_state is self.http.their_state is h11.DONE:
            self.http.start_next_cycle()
            self._interim_at, self._interim_count = 0.0, 0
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


def _skips_interim(request: h11.Request) -> bool:
    """Under any other name, Python's http.client shows by the coding that it asks for."""
    headers = dict(request.headers)
    agent = headers.get(b"user-agent", b"")
    is_http_client = headers.get(b"accept-encoding") == b"identity" and not agent.startswith(
        (b"node", b"undici", b"Go-")
    )
    return request.http_version == b"1.1" and bool(is_http_client or _SKIPS_INTERIM.search(agent))


def _tidied(data: bytes) -> bytes:
    """Fix what other programs let pass in a head: raw UTF-8 in a URL, a space before a colon."""
    head, gap, rest = data.partition(b"\r\n\r\n")
    first, line_end, fields = head.partition(b"\n")
    first = re.sub(rb"[\x80-\xff]", lambda byte: b"%%%02X" % ord(byte[0]), first)
    if b"\n\n" not in head:  # where lines end in LF alone, this would reach into the body
        fields = re.sub(rb"(?m)^([^\s:]+)[ \t]+:", rb"\1:", fields)
    return first + line_end + fields + gap + rest


class Request(NamedTuple):
    head: h11.Request
    origin: Origin
    path: str  # with its query
    headers: dict[str, str]  # names in lower case

    @property
    def method(self) -> str:
        return self.head.method.decode()

    @property
    def url(self) -> str:
        return url_of(self.origin) + self.path

    @property
    def has_body(self) -> bool:
        return "transfer-encoding" in self.headers or self.headers.get("content-length", "0") != "0"

    @property
    def only_reads(self) -> bool:
        """Then it may be sent again, or to a mirror."""
        return self.method in ("GET", "HEAD") and not (self.has_body or "upgrade" in self.headers)

    def with_headers(self, changes: Mapping[str, str]) -> Request:
        """Names are in lower case. An empty value removes its header."""
        if not changes:
            return self
        fields = [f for f in self.head.headers.raw_items() if f[0].decode().lower() not in changes]
        fields += ((k.title().encode(), v.encode("latin-1")) for k, v in changes.items() if v)
        head = h11.Request(method=self.method, target="/", headers=fields, http_version="1.0")
        return self._replace(head=head, headers=headers_in(head.headers))

    def sent_to(self, url: str) -> Request:
        """For a mirror or a redirect. Logins stay with their host. Raises ValueError."""
        origin, path = _split(url)
        logins = login_headers_in(self.headers) if origin != self.origin else {}
        changes = dict.fromkeys(logins, "") | {"host": url_of(origin).partition("//")[2]}
        return self.with_headers(changes)._replace(origin=origin, path=path)


def parse_request(request: h11.Request, inside: Origin | None) -> Request:
    """`inside` is where a tunnel leads, for a request that came through one. Raises ValueError."""
    target, headers = request.target.decode(), headers_in(request.headers)
    if inside and target.startswith(("/", "*")):
        return Request(request, inside, target, headers)
    origin, path = _split(f"https://{target}" if request.method == b"CONNECT" else target)
    return Request(request, inside or origin, path, headers)


def _split(url: str) -> tuple[Origin, str]:
    parts = urlsplit(url)
    if parts.scheme not in PORTS or not parts.hostname:
        raise ValueError(url)
    origin = Origin(parts.scheme, parts.hostname, parts.port or PORTS[parts.scheme])
    return origin, "/" + url[len(f"{parts.scheme}://{parts.netloc}") :].removeprefix("/")


def headers_in(fields: Iterable[tuple[bytes, bytes]]) -> dict[str, str]:
    pairs = [(name.decode(), value.decode("latin-1")) for name, value in fields]
    headers, cookies = header_table(pairs)
    return headers | ({"set-cookie": "\n".join(cookies)} if cookies else {})


def url_of(origin: Origin) -> str:
    host = f"[{origin.host}]" if ":" in origin.host else origin.host
    port = "" if origin.port == PORTS.get(origin.scheme) else f":{origin.port}"
    return f"{origin.scheme}://{host}{port}"
