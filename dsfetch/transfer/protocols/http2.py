"""The client for --http2: httpx's own core, over the same sockets as the default client."""

from __future__ import annotations

import ssl
import threading
import weakref
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import httpcore

from dsfetch.errors import DsfetchError
from dsfetch.transfer.protocols.client import Control, Reply, Request, header_table
from dsfetch.transfer.protocols.http1 import Http1Client
from dsfetch.transfer.protocols.network.dialer import Dialer, Origin, Wire
from dsfetch.transfer.protocols.network.errors import network_fault


class Http2Client:
    def __init__(self, dialer: Dialer) -> None:
        self._plain = Http1Client(dialer)  # servers offer HTTP/2 only over TLS
        self._network = _Network(dialer)
        self._pool = httpcore.ConnectionPool(
            dialer.context(http2=True),
            max_connections=None,
            http2=True,
            network_backend=self._network,
        )

    def send(self, request: Request, control: Control) -> Reply:
        if not request.url.startswith("https:"):
            return self._plain.send(request, control)
        self._network.current.control = control
        headers: Any = {"Host": urlsplit(request.url).netloc, **request.headers()}
        if request.form is not None:
            headers["Content-Length"] = str(len(request.form))
        method = "GET" if request.form is None else "POST"
        # httpcore lets the errors of h2 through as they are, hence the wide nets.
        try:
            built = httpcore.Request(method, request.url, headers=headers, content=request.form)
            response = self._pool.handle_request(built)
        except DsfetchError:
            raise
        except Exception as exc:
            raise network_fault(exc) from exc

        def read(size: int) -> Iterator[bytes]:
            try:
                yield from response.iter_stream()
            except Exception as exc:
                raise network_fault(exc) from exc

        def close() -> None:
            control.release()
            response.close()

        pairs = [
            (name.decode("latin-1"), value.decode("latin-1")) for name, value in response.headers
        ]
        table, cookies = header_table(pairs)
        is_multiplexed = response.extensions["http_version"] == b"HTTP/2"
        return Reply(response.status, table, read, close, cookies, is_multiplexed)

    def close(self) -> None:
        self._plain.close()
        for socket in list(self._network.sockets):
            socket.wire.wake()
        self._pool.close()


class _Network(httpcore.NetworkBackend):
    def __init__(self, dialer: Dialer) -> None:
        self.current = threading.local()  # the Control of this thread's request
        self.sockets: weakref.WeakSet[_Socket] = weakref.WeakSet()
        self._dialer = dialer

    def connect_tcp(self, host: str, port: int, *_: Any, **__: Any) -> httpcore.NetworkStream:
        wire = self._dialer.dial(Origin("https", host, port), self.current.control, http2=True)
        self.current.control.release()
        self.sockets.add(socket := _Socket(wire, self.current))
        return socket


class _Socket(httpcore.NetworkStream):
    def __init__(self, wire: Wire, current: threading.local) -> None:
        self.wire = wire
        self._current = current
        self._is_shared = wire.sock.selected_alpn_protocol() == "h2"

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        if not self._is_shared:  # one that also carries other requests cannot be shut
            self._current.control.watch(self.wire.wake)
        try:
            return bytes(self.wire.sock.recv(max_bytes))
        except OSError as exc:
            raise httpcore.ReadError(exc) from exc

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        try:
            self.wire.sock.sendall(buffer)
        except OSError as exc:
            raise httpcore.WriteError(exc) from exc

    def close(self) -> None:
        self.wire.sock.close()

    def start_tls(self, ssl_context: ssl.SSLContext, *_: Any, **__: Any) -> httpcore.NetworkStream:
        return self  # the dialer has done it

    def get_extra_info(self, info: str) -> Any:
        if info == "is_readable":
            return self.wire.has_input()
        return self.wire.sock if info == "ssl_object" else None
