"""HTTP/1.1 on the wire, for GET, POST and CONNECT.

http.client parses each reply's headers as an email, which takes a fifth of a small file's time,
and it cannot read what has arrived into a buffer that is used again.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from dsfetch.transfer.faults import Fault, Kind
from dsfetch.transfer.protocols.client import header_table

_LONGEST_LINE = 1 << 16
_MOST_LINES = 500
_STATUS = re.compile(rb"HTTP/1\.([01]) +([1-9]\d\d)\b")
_CHUNK_SIZE = re.compile(rb"([0-9a-fA-F]{1,15})[ \t]*(;.*)?\r?\n")
_LENGTH = re.compile(r"([0-9]{1,18})(\s*,\s*\1)*")
_SPACE = " \t"
_LINE_BREAK = re.compile("[\r\n\0]")


def request_bytes(
    method: str, target: str, headers: Mapping[str, str], body: bytes | None
) -> bytes:
    lines = [
        f"{method} {target} HTTP/1.1",
        *(f"{name}: {value}" for name, value in headers.items()),
    ]
    if body is not None:
        lines.append(f"Content-Length: {len(body)}")
    if _LINE_BREAK.search("".join(lines)):
        raise Fault(Kind.REFUSED, "its URL or its token is not valid")
    return "\r\n".join([*lines, "", ""]).encode(errors="surrogateescape") + (body or b"")


class Incoming:
    """A socket's bytes, by lines or as they arrive."""

    def __init__(self, sock: Any) -> None:
        self._sock = sock
        self._data, self._at = b"", 0

    @property
    def has_unread(self) -> bool:
        return self._at < len(self._data)

    def line(self) -> bytes:
        """With its line end, unless it is too long or the connection has ended."""
        while (stop := self._data.find(b"\n", self._at) + 1) == 0:
            is_too_long = len(self._data) - self._at >= _LONGEST_LINE
            if is_too_long or not (more := self._sock.recv(_LONGEST_LINE)):
                stop = len(self._data)
                break
            self._data, self._at = self._data[self._at :] + more, 0
        line, self._at = self._data[self._at : stop], stop
        return line

    def read(self, buffer: memoryview) -> memoryview:
        """At most as much as `buffer` holds. It waits only if nothing has arrived."""
        if not self.has_unread:
            return buffer[: self._sock.recv_into(buffer, len(buffer))]
        piece = memoryview(self._data)[self._at : self._at + len(buffer)]
        self._at += len(piece)
        return piece


class Response:
    """Reads the head at once. A connection that ends too early raises ConnectionError."""

    def __init__(self, stream: Incoming) -> None:
        self._stream = stream
        lines_left = iter(range(_MOST_LINES))
        self.status = 0
        while self.status < 200:  # past any "100 Continue" or "103 Early Hints"
            if not (found := _STATUS.match(self._line(lines_left, may_be_blank=False))):
                raise Fault(Kind.HICCUP, "its reply is not HTTP")
            self.status, is_modern = int(found[2]), found[1] == b"1"
            self.headers, self.cookies = header_table(self._fields(lines_left))
        wishes = self.headers.get("connection", "").lower()
        coding = self.headers.get("transfer-encoding", "").lower()
        stated = None if coding else _LENGTH.fullmatch(self.headers.get("content-length", ""))
        self.length = 0 if self.status in (204, 304) else int(stated[1]) if stated else None
        self._is_chunked = self.length is None and coding.endswith("chunked")
        self._is_finished = self.length == 0
        self._stays_open = "close" not in wishes and (is_modern or "keep-alive" in wishes)

    @property
    def has_an_end(self) -> bool:
        """Other than the end of the connection."""
        return self._is_chunked or self.length is not None

    @property
    def leaves_connection_ready(self) -> bool:
        return self._is_finished and self._stays_open and not self._stream.has_unread

    def body(self, buffer: memoryview) -> Iterator[memoryview]:
        """The body as it arrives. Each piece is valid until the next is taken."""
        if self._is_chunked:
            while size := self._chunk_size():
                yield from self._exactly(size, buffer)
                self._stream.line()
            self._fields(iter(range(_MOST_LINES)))
        elif self.length is not None:
            yield from self._exactly(self.length, buffer)
        else:
            while piece := self._stream.read(buffer):
                yield piece
            return
        self._is_finished = True

    def _exactly(self, left: int, buffer: memoryview) -> Iterator[memoryview]:
        while left:
            if not (piece := self._stream.read(buffer[:left])):
                raise ConnectionError
            left -= len(piece)
            self._is_finished = not left and not self._is_chunked
            yield piece

    def _chunk_size(self) -> int:
        if not (found := _CHUNK_SIZE.fullmatch(self._stream.line())):
            raise ConnectionError
        return int(found[1], 16)

    def _fields(self, lines_left: Iterator[int]) -> list[tuple[str, str]]:
        fields: list[tuple[str, str]] = []
        while line := self._line(lines_left, may_be_blank=True).decode("latin-1"):
            if line[0] in " \t" and fields:  # an old way to go on with the line above
                fields[-1] = fields[-1][0], f"{fields[-1][1]} {line.strip(_SPACE)}"
            else:
                name, _, value = line.partition(":")
                fields.append((name.strip(_SPACE), value.strip(_SPACE)))
        return fields

    def _line(self, lines_left: Iterator[int], *, may_be_blank: bool) -> bytes:
        for _ in lines_left:
            line = self._stream.line()
            if len(line) >= _LONGEST_LINE:
                break
            if not line.endswith(b"\n"):
                raise ConnectionError
            if (line := line.rstrip(b"\r\n")) or may_be_blank:
                return line
        raise Fault(Kind.REFUSED, "its reply has too many headers")
