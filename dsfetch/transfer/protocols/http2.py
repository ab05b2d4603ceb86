"""HTTP/2: httpx, over the dialer's sockets. A host that does not offer it is left to the pools."""

from __future__ import annotations

import ssl
import threading
import weakref
from collections.abc import Iterator
from typing import Any

import httpcore
import httpx

from dsfetch.errors import DsfetchError
from dsfetch.transfer.protocols.client import Control, Reply, Request, header_table
from dsfetch.transfer.protocols.network.dialer import Dialer, Origin, Wire
from dsfetch.transfer.protocols.network.errors import network_fault
from dsfetch.transfer.protocols.pooled import PooledClient


class _NotOfferedError(Exception):
    def __init__(self, wire: Wire | None) -> None:
        self.wire = wire  # the connection that has shown it


class Http2Client:
    def __init__(self, dialer: Dialer, plain: PooledClient) -> None:
        self._plain = plain
        self._network = _Network(dialer)
        self._transport = _Transport(dialer.context(http2=True), self._network)

    def send(self, request: Request, control: Control) -> Reply:
        scheme, _, address, path = request.url.split("/", 3)
        if scheme != "https:" or address in self._network.without_http2:
            return self._plain.send(request, control)
        self._network.current.control, self._network.current.address = control, address
        # httpx lets the errors of h2 through as they are, hence the wide nets.
        try:
            built = httpx.Request(
                request.method,
                f"https://{address}/",
                headers=request.headers(),
                content=request.form,
                extensions={"target": f"/{path}".encode()},  # as it is spelled, for signed URLs
            )
            response = self._transport.handle_request(built)
        except _NotOfferedError as refusal:
            wire = refusal.wire
        except DsfetchError:
            raise
        except Exception as exc:
            raise network_fault(exc) from exc
        else:
            return _reply(response)
        return self._plain.send(request, control, wire)

    def close(self) -> None:
        self._plain.close()
        for socket in list(self._network.sockets):
            socket.wire.wake()
        self._transport.close()


def _reply(response: httpx.Response) -> Reply:
    def read(size: int) -> Iterator[bytes]:
        try:
            yield from response.iter_raw()
        except Exception as exc:
            raise network_fault(exc) from exc

    pairs = ((k.decode("latin-1"), v.decode("latin-1")) for k, v in response.headers.raw)
    headers, cookies = header_table(pairs)
    return Reply(response.status_code, headers, read, response.close, cookies, multiplexed=True)


class _Transport(httpx.HTTPTransport):
    """httpx has no argument for where its sockets come from, but the pool inside it has."""

    def __init__(self, context: ssl.SSLContext, network: _Network) -> None:
        self._pool = httpcore.ConnectionPool(
            context, max_connections=None, http1=False, http2=True, network_backend=network
        )


class _Network(httpcore.NetworkBackend):
    def __init__(self, dialer: Dialer) -> None:
        self.current = threading.local()  # the control and the address of this thread's request
        self.sockets: weakref.WeakSet[_Socket] = weakref.WeakSet()
        self.without_http2: set[str] = set()
        self._dialer = dialer

    def connect_tcp(self, host: str, port: int, *_: Any, **__: Any) -> httpcore.NetworkStream:
        control, address = self.current.control, self.current.address
        if address in self.without_http2:  # this request has waited for another's connection
            raise _NotOfferedError(None)
        wire = self._dialer.dial(Origin("https", host, port), control, http2=True)
        if wire.sock.selected_alpn_protocol() != "h2":
            self.without_http2.add(address)
            raise _NotOfferedError(wire)
        control.release()  # a shared connection cannot be shut for one request
        self.sockets.add(socket := _Socket(wire))
        return socket


class _Socket(httpcore.NetworkStream):
    def __init__(self, wire: Wire) -> None:
        self.wire = wire

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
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
