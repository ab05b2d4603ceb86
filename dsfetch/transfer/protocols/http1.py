"""The default client: HTTP/1.1, over connections that are kept for the next request."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from urllib.parse import urlsplit

from dsfetch.transfer.faults import Fault
from dsfetch.transfer.protocols.client import Control, Reply, Request
from dsfetch.transfer.protocols.network.dialer import Dialer, Origin, Wire
from dsfetch.transfer.protocols.network.errors import network_fault
from dsfetch.transfer.protocols.network.messages import Incoming, Response, request_bytes
from dsfetch.transfer.urls import PORTS

_ERRORS = (OSError, ValueError)
_MOST_ORIGINS = 16  # with idle connections
_DRAIN_SIZE, _DRAIN_SECONDS = 1 << 16, 1.0


class Http1Client:
    def __init__(self, dialer: Dialer) -> None:
        self._dialer = dialer
        self._idle: defaultdict[Origin, list[Wire]] = defaultdict(list)
        self._per_thread = threading.local()

    def send(self, request: Request, control: Control) -> Reply:
        scheme, _, address, path = request.url.split("/", 3)
        origin = _origin_at(f"{scheme}//{address}")
        while True:
            kept = self._pop_idle(origin)
            wire = kept or self._dialer.dial(origin, control)
            try:
                control.watch(wire.wake)
                headers = {"Host": address, **request.headers()}
                if wire.forwarder:
                    headers |= wire.forwarder.headers
                method = "GET" if request.form is None else "POST"
                target = request.url if wire.forwarder else f"/{path}"
                wire.sock.sendall(request_bytes(method, target, headers, request.form))
                response = Response(Incoming(wire.sock))
                if kept and response.status == 408:  # how some servers close an idle connection
                    raise ConnectionError
                return self._reply(origin, wire, response, control)
            except BaseException as exc:
                control.release()
                wire.sock.close()
                if not isinstance(exc, _ERRORS):
                    raise
                # A server may have closed a connection while it was idle.
                if not kept or isinstance(exc, TimeoutError) or control.is_cancelled:
                    raise network_fault(exc) from exc

    def close(self) -> None:
        for origin in list(self._idle):
            while wire := self._pop_idle(origin):
                wire.sock.close()

    def _reply(self, origin: Origin, wire: Wire, response: Response, control: Control) -> Reply:
        is_begun = False

        def read(size: int) -> Iterator[memoryview]:
            nonlocal is_begun
            is_begun = True
            try:
                yield from response.body(self._buffer(size))
            except _ERRORS as exc:
                raise network_fault(exc) from exc

        def close() -> None:
            if response.status >= 300 and not is_begun:
                _drain(wire, response)
            if control.release() and response.leaves_connection_ready:
                self._keep_idle(origin, wire)
            else:
                wire.sock.close()

        return Reply(response.status, response.headers, read, close, response.cookies)

    def _buffer(self, size: int) -> memoryview:
        buffer: memoryview | None = getattr(self._per_thread, "buffer", None)
        if buffer is None or len(buffer) != size:
            buffer = self._per_thread.buffer = memoryview(bytearray(size))
        return buffer

    def _pop_idle(self, origin: Origin) -> Wire | None:
        try:
            return self._idle[origin].pop()  # a list's own methods are safe among threads
        except IndexError:
            return None

    def _keep_idle(self, origin: Origin, wire: Wire) -> None:
        self._idle[origin].append(wire)
        if len(self._idle) > _MOST_ORIGINS:
            oldest = self._idle.pop(next(iter(list(self._idle))), [])
            with suppress(IndexError):
                while True:
                    oldest.pop().sock.close()


@lru_cache(maxsize=64)
def _origin_at(url: str) -> Origin:
    parts = urlsplit(url)
    return Origin(parts.scheme, parts.hostname or "", parts.port or PORTS[parts.scheme])


def _drain(wire: Wire, response: Response) -> None:
    """Read the short body of a redirect or an error, which is cheaper than a new connection."""
    left, usual = _DRAIN_SIZE, wire.outer.gettimeout()
    with suppress(*_ERRORS, Fault):
        if response.has_an_end and (response.length or 0) <= left:
            wire.outer.settimeout(_DRAIN_SECONDS)
            for piece in response.body(memoryview(bytearray(4096))):
                if (left := left - len(piece)) < 0:
                    break
            wire.outer.settimeout(usual)
