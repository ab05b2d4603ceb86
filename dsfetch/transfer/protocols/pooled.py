"""HTTP/1.1: the urllib3 pools of a requests session, over the dialer's sockets.

Requests go straight to the session's pools. Its own steps before that would take as long as a
small file does, and `web.py` has already applied dsfetch's rules for logins and redirects.
"""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import Any
from urllib.parse import urlsplit

import requests
import urllib3
from requests.adapters import HTTPAdapter
from urllib3.connection import HTTPConnection
from urllib3.exceptions import HTTPError, InvalidHeader

from dsfetch.transfer.protocols.client import Control, Reply, Request, header_table
from dsfetch.transfer.protocols.network.dialer import Dialer, Origin, Wire
from dsfetch.transfer.protocols.network.errors import invalid_request, network_fault, proxy_refusal
from dsfetch.transfer.protocols.network.responses import Response
from dsfetch.transfer.replies import Fault, Kind
from dsfetch.transfer.urls import PORTS

_MOST_ORIGINS = 16  # with idle connections
_KEPT_SECONDS, _SWEEP_SECONDS = 60, 1  # after a connection's last request began
_DRAIN_SIZE, _DRAIN_SECONDS = 1 << 16, 1.0
_NO_RETRIES = urllib3.Retry(False)  # the policy decides that


class _Exchange:
    """One try of a request. The connection that the pool chooses fills in the rest."""

    wire: Wire

    def __init__(self, request: Request, control: Control, spare: Wire | None) -> None:
        self.request, self.control, self.spare = request, control, spare
        self.is_on_kept_connection = False


_current: ContextVar[_Exchange] = ContextVar("exchange")


class _Connection(HTTPConnection):
    """The dialer does proxies and TLS, so to urllib3 every connection is a plain one."""

    response_class = Response
    _wire: Wire
    _user: Control | None = None
    used_at = 0.0

    def __init__(self, *, dialer: Dialer, origin: Origin, **options: Any) -> None:
        super().__init__(**options)
        self._dialer, self._origin = dialer, origin

    def request(self, method: str, url: str, body: Any = None, *_: Any, **options: Any) -> None:
        """The headers are made only now, once connected, since the best Range changes."""
        exchange = _current.get()
        request, control = exchange.request, exchange.control
        self._user, self.used_at = control, time.monotonic()
        if self.sock is None:
            self._wire = exchange.spare or self._dialer.dial(self._origin, control)
            self.sock, exchange.spare = self._wire.sock, None
        else:
            exchange.is_on_kept_connection = True
        exchange.wire = wire = self._wire
        control.watch(partial(self._wake, control))
        address, path = request.url.split("/", 3)[2:]
        options["headers"] = {"Host": address, **request.headers()}
        if wire.forwarder:
            options["headers"] |= wire.forwarder.headers
        try:
            super().request(method, request.url if wire.forwarder else f"/{path}", body, **options)
        except ValueError:  # its text quotes the header, which may hold a token
            raise invalid_request() from None

    def _wake(self, control: Control) -> None:
        if self._user is control:  # urllib3 takes a connection back as soon as a body ends
            self._wire.wake()


class _Pool(urllib3.HTTPConnectionPool):
    ConnectionCls = _Connection

    def close_unused(self, since: float) -> None:
        """A closed one keeps its place, and dials again when it is next taken."""
        if idle := self.pool:
            with idle.mutex:
                for connection in filter(None, idle.queue):
                    if connection.used_at < since:
                        connection.close()


class PooledClient:
    def __init__(self, dialer: Dialer, most_connections: int) -> None:
        def new_pool(scheme: str, host: str, port: int, **_: Any) -> _Pool:
            origin = Origin(scheme, host, port)
            pool = _Pool(host, port, dialer.timeout, most_connections, dialer=dialer, origin=origin)
            with self._lock:
                self._made.add(pool)
            return pool

        self._made, self._lock = weakref.WeakSet[_Pool](), threading.Lock()
        self._swept_at = time.monotonic()
        adapter = HTTPAdapter(_MOST_ORIGINS, most_connections)
        makers: Any = {scheme: partial(new_pool, scheme) for scheme in PORTS}
        self._pools = adapter.poolmanager
        self._pools.pool_classes_by_scheme = makers
        self.session = requests.Session()
        self.session.trust_env = False  # it would send the default login in .netrc to any mirror
        for scheme in PORTS:
            self.session.mount(f"{scheme}://", adapter)

    def send(self, request: Request, control: Control, spare: Wire | None = None) -> Reply:
        """`spare` is a new connection to the request's host. It is used or closed."""
        self._sweep()
        while True:
            token = _current.set(exchange := _Exchange(request, control, spare))
            try:
                response = self._open(request)
            except InvalidHeader as exc:
                raise Fault(Kind.REFUSED, "its reply states two different lengths") from exc
            except HTTPError as exc:
                fault = network_fault(exc)
                # A server may have closed a connection while it was idle.
                is_stale = exchange.is_on_kept_connection and fault.kind is Kind.TRANSIENT
                if not is_stale or control.is_cancelled:
                    raise fault from exc
            else:
                if not (exchange.is_on_kept_connection and response.status == 408):  # the same
                    return _reply(response, exchange.wire, control)
                response.close()
            finally:
                _current.reset(token)
                if exchange.spare:
                    exchange.spare.sock.close()
                spare = None

    def close(self) -> None:
        """Close the idle connections. It can be used again."""
        pools = self._all_pools()
        self.session.close()
        for pool in pools:  # urllib3 would leave this to the garbage collector
            pool.close()

    def _sweep(self) -> None:
        """Or a server would keep those of its busiest moment for ever, long after a firewall has
        forgotten them."""
        if (now := time.monotonic()) >= self._swept_at + _SWEEP_SECONDS:
            self._swept_at = now
            for pool in self._all_pools():
                pool.close_unused(since=now - _KEPT_SECONDS)

    def _all_pools(self) -> list[_Pool]:
        with self._lock:
            return list(self._made)

    def _open(self, request: Request) -> Any:
        scheme, host, port = _origin_at("/".join(request.url.split("/", 3)[:3]))
        return self._pools.connection_from_host(host, port, scheme).urlopen(
            request.method,
            "/",  # urllib3 would respell the real target, which breaks signatures, and log its keys
            request.form,
            retries=_NO_RETRIES,
            redirect=False,
            assert_same_host=False,
            preload_content=False,
            decode_content=False,
        )


def _reply(response: urllib3.HTTPResponse, wire: Wire, control: Control) -> Reply:
    def read(size: int) -> Iterator[bytes]:
        try:
            while not response.isclosed() and (chunk := response.read1(size)):
                if response.connection is None:
                    control.release()
                yield chunk
        except HTTPError as exc:
            raise network_fault(exc) from exc

    def close() -> None:
        is_short = response.status >= 300 or response.length_remaining == 0
        if response.connection and is_short and not response.tell():
            _drain(response, wire)
        control.release()
        response.close()

    headers, cookies = header_table(response.headers.iteritems())
    if response.status == 407 and wire.forwarder:
        close()
        raise proxy_refusal(response.status, headers, wire.forwarder)
    return Reply(response.status, headers, read, close, cookies)


def _drain(response: urllib3.HTTPResponse, wire: Wire) -> None:
    """Read the short body of a redirect or an error, which is cheaper than a new connection."""
    length = response.length_remaining
    if response.chunked or (length is not None and length <= _DRAIN_SIZE):
        with suppress(HTTPError, OSError):
            wire.outer.settimeout(_DRAIN_SECONDS)  # urllib3 sets its own for the next request
            while response.tell() <= _DRAIN_SIZE and response.read1(_DRAIN_SIZE):
                pass


@lru_cache(maxsize=64)
def _origin_at(url: str) -> Origin:
    parts = urlsplit(url)
    return Origin(parts.scheme, parts.hostname or "", parts.port or PORTS[parts.scheme])
