"""The default client: http.client, over connections that are kept for the next request."""

from __future__ import annotations

import http.client
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from dsfetch.transfer.faults import Fault, Kind
from dsfetch.transfer.protocols.client import Control, Reply, Request, header_table
from dsfetch.transfer.protocols.network.dialer import Dialer, Origin, Wire
from dsfetch.transfer.protocols.network.errors import network_fault
from dsfetch.transfer.urls import PORTS

_ERRORS = (OSError, ValueError, http.client.HTTPException)
_MOST_IDLE = 64
_DRAIN_SIZE, _DRAIN_SECONDS = 1 << 16, 1.0


class _Connection(http.client.HTTPConnection):
    auto_open = 0

    def __init__(self, origin: Origin, wire: Wire) -> None:
        super().__init__(origin.host, origin.port)
        self.origin, self.wire, self.sock = origin, wire, wire.sock


class Http1Client:
    def __init__(self, dialer: Dialer) -> None:
        self._dialer = dialer
        self._idle: defaultdict[Origin, list[_Connection]] = defaultdict(list)
        self._lock = threading.Lock()
        self._per_thread = threading.local()

    def send(self, request: Request, control: Control) -> Reply:
        parts = urlsplit(request.url)
        origin = Origin(parts.scheme, parts.hostname or "", parts.port or PORTS[parts.scheme])
        path = (parts.path or "/") + f"?{parts.query}" * bool(parts.query)
        while True:
            kept = self._take_idle(origin)
            connection = kept or _Connection(origin, self._dialer.dial(origin, control))
            try:
                control.watch(connection.wire.wake)
                headers = {"Host": parts.netloc, **request.headers()}
                if forwarder := connection.wire.forwarder:
                    headers |= forwarder.headers
                target = f"http://{parts.netloc}{path}" if forwarder else path
                method = "GET" if request.form is None else "POST"
                connection.request(method, target, request.form, headers)
                return self._reply(connection, connection.getresponse(), control)
            except BaseException as exc:
                control.release()
                connection.close()
                if not isinstance(exc, _ERRORS):
                    raise
                if isinstance(exc, ValueError) and not isinstance(exc, OSError):
                    raise Fault(Kind.REFUSED, "its URL or its token is not valid") from None
                # A server may close an idle connection just as we use it.
                if not kept or isinstance(exc, TimeoutError) or control.is_cancelled:
                    raise network_fault(exc) from exc

    def close(self) -> None:
        with self._lock:
            for connections in self._idle.values():
                while connections:
                    connections.pop().close()

    def _take_idle(self, origin: Origin) -> _Connection | None:
        with self._lock:
            while self._idle[origin]:
                if not (connection := self._idle[origin].pop()).wire.has_input():
                    return connection
                connection.close()
        return None

    def _reply(
        self, connection: _Connection, response: http.client.HTTPResponse, control: Control
    ) -> Reply:
        def read(size: int) -> Iterator[bytes | memoryview]:
            try:
                yield from self._chunks(response, size)
            except _ERRORS as exc:
                raise network_fault(exc) from exc

        def close() -> None:
            is_clean = not response.will_close and _reaches_end(connection, response)
            response.close()
            if control.release() and is_clean:
                with self._lock:
                    if sum(map(len, self._idle.values())) < _MOST_IDLE:
                        self._idle[connection.origin].append(connection)
                        return
            connection.close()

        headers, cookies = header_table(response.getheaders())
        return Reply(response.status, headers, read, close, cookies)

    def _chunks(
        self, response: http.client.HTTPResponse, size: int
    ) -> Iterator[bytes | memoryview]:
        if response.length is None or response.length < size:
            while response.length != 0 and (chunk := response.read1(size)):
                yield chunk
            return
        # The response's own readinto waits for a full buffer, and read1 allocates for each chunk.
        buffer: Any = getattr(self._per_thread, "buffer", b"")
        if len(buffer) != size:
            buffer = self._per_thread.buffer = memoryview(bytearray(size))
        while response.length and (count := response.fp.readinto1(buffer[: response.length])):
            response.length -= count
            yield buffer[:count]


def _reaches_end(connection: _Connection, response: http.client.HTTPResponse) -> bool:
    """Read the short body of a redirect or an error, which is cheaper than a new connection."""
    if response.status >= 300 and (response.length or 0) <= _DRAIN_SIZE:
        sock, usual = connection.wire.outer, connection.wire.outer.gettimeout()
        with suppress(*_ERRORS):
            sock.settimeout(_DRAIN_SECONDS)
            response.read(_DRAIN_SIZE)
            sock.settimeout(usual)
    return response.length == 0 or (response.chunked and response.isclosed())
