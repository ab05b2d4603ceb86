"""The standard library's reply, with the checks on its head that it lacks."""

from __future__ import annotations

import http.client
import io
import ssl
from typing import Any

from dsfetch.transfer.replies import Fault, Kind

_MOST_INTERIM = 100
_RECORD = 1 << 14  # the most that one read of TLS gives


class _Records(io.RawIOBase):
    """Reads all the TLS records that have arrived. One at a time would take twice as long."""

    def __init__(self, raw: Any, sock: ssl.SSLSocket) -> None:
        self._raw, self._sock = raw, sock
        self._error: OSError | None = None  # it waits until the bytes before it are taken

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._error:
            raise self._error
        count: int = self._raw.readinto(buffer)
        if count and len(buffer) > _RECORD:
            view, timeout = memoryview(buffer), self._sock.gettimeout()
            self._sock.setblocking(False)
            try:
                while count < len(view) and (more := self._sock.recv_into(view[count:])):
                    count += more
            except (ssl.SSLWantReadError, ssl.SSLWantWriteError):
                pass
            except OSError as exc:
                self._error = exc
            self._sock.settimeout(timeout)
        return count

    def close(self) -> None:
        self._raw.close()
        super().close()


class _Reader(io.BufferedReader):
    is_in_head = True

    def readline(self, size: Any = -1, /) -> bytes:
        line = super().readline(size)
        # http.client takes a cut for the end of the head, and what follows for an empty file.
        if self.is_in_head and not line.endswith(b"\n") and len(line) != size:
            raise ConnectionResetError
        return line


class Response(http.client.HTTPResponse):
    buffer_size = _RECORD  # a small file arrives with its head, in one read

    def __init__(self, sock: Any, *arguments: Any, **keywords: Any) -> None:
        super().__init__(sock, *arguments, **keywords)
        raw: Any = self.fp.detach()
        raw = _Records(raw, sock) if isinstance(sock, ssl.SSLSocket) else raw
        self.fp = self._reader = _Reader(raw, self.buffer_size)

    def begin(self) -> None:
        for _ in range(_MOST_INTERIM):
            super().begin()
            if self.status >= 200:
                break
            self.headers = None  # type: ignore[assignment]  # go on past "103 Early Hints"
        else:
            raise Fault(Kind.REFUSED, "its reply has too many headers")
        self._reader.is_in_head = False
        if not self.chunked and self.headers.get("transfer-encoding", "identity") != "identity":
            raise Fault(Kind.REFUSED, "its reply has a Transfer-Encoding that cannot be read")


class TunnelResponse(Response):
    buffer_size = 1  # what follows the head is not the proxy's
