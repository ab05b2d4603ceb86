"""Opening a socket to a host, through its proxy and with TLS as needed."""

from __future__ import annotations

import errno
import itertools
import os
import selectors
import socket
import ssl
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPException
from typing import TYPE_CHECKING, Any, NamedTuple

from dsfetch.transfer.policy.tuning import Tuning
from dsfetch.transfer.protocols.client import Control, header_table
from dsfetch.transfer.protocols.network import errors, tls
from dsfetch.transfer.protocols.network.proxies import ProxyServer, proxy_for
from dsfetch.transfer.protocols.network.responses import TunnelResponse

if TYPE_CHECKING:
    from dsfetch.transfer.protocols.network.allowed_hosts import AllowedHosts

_UNUSABLE = (*errors.NO_ROUTE, errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL)
_HEAD_START = 0.25  # seconds that each address has before the next is tried too
_PENDING = (0, errno.EINPROGRESS, errno.EWOULDBLOCK, getattr(errno, "WSAEWOULDBLOCK", 0))
_ERRORS = (OSError, ValueError, HTTPException)


def connect(
    host: str,
    port: int,
    tuning: Tuning,
    control: Control,
    winners: dict[str, Any],
    allowed: AllowedHosts | None = None,
) -> socket.socket:
    """`winners` remembers the address that worked for each host. It is tried first."""
    addresses = _interleaved(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    if allowed:
        addresses = allowed.among(host, addresses)
    addresses.sort(key=lambda address: address[4] != winners.get(host))
    failures: list[OSError] = []
    next_at = time.monotonic()
    deadline = next_at + min(tuning.connect_timeout, tuning.timeout, control.timeout)
    with tls.new_selector() as attempts:
        try:
            while (addresses or attempts.get_map()) and (now := time.monotonic()) < deadline:
                control.check()
                if addresses and (now >= next_at or not attempts.get_map()):
                    next_at = now + _HEAD_START
                    try:
                        _begin(addresses.pop(0), attempts)
                    except OSError as exc:
                        failures.append(exc)
                        continue
                if not (finished := attempts.select(tuning.long_round_trip)):
                    control.on_slow_connect()
                for key, _ in finished:
                    sock, address = key.data
                    attempts.unregister(sock)
                    if not (code := sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)):
                        winners[host] = address
                        return sock  # type: ignore[no-any-return]
                    sock.close()
                    failures.append(OSError(code, os.strerror(code)))
                    next_at = now
            if attempts.get_map() or not failures:
                raise TimeoutError
            # Many machines have no route for IPv6. That says nothing if IPv4 has one.
            raise min(failures, key=lambda error: error.errno in _UNUSABLE)
        finally:
            for key in attempts.get_map().values():
                key.data[0].close()


def _begin(address: Any, attempts: selectors.BaseSelector) -> None:
    sock = socket.socket(*address[:3])
    try:
        sock.setblocking(False)
        if (code := sock.connect_ex(address[4])) not in _PENDING:
            raise OSError(code, os.strerror(code))
    except BaseException:
        sock.close()
        raise
    attempts.register(sock, selectors.EVENT_WRITE, (sock, address[4]))


def _interleaved(addresses: list[Any]) -> list[Any]:
    """IPv6 and IPv4 in turn, since usually a whole family is broken."""
    first = [address for address in addresses if address[0] == addresses[0][0]]
    others = [address for address in addresses if address[0] != addresses[0][0]]
    return list(filter(None, itertools.chain(*itertools.zip_longest(first, others))))


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int


class Wire(NamedTuple):
    sock: Any  # what to read and write
    outer: socket.socket  # the one that the system knows, under any inner TLS
    forwarder: ProxyServer | None  # a proxy that takes whole URLs, in place of a tunnel

    def wake(self) -> None:
        _shut(self.outer)

    def has_input(self) -> bool:
        """For an idle connection, input means that the server has closed it."""
        return tls.is_ready(self.outer, selectors.EVENT_READ, 0)


class Dialer:
    def __init__(self, tuning: Tuning, allowed: AllowedHosts | None = None) -> None:
        """With `allowed`, it reaches no private address but those that are listed there."""
        self._tuning, self._allowed = tuning, allowed
        # The policy keeps the clock, and wakes a blocked thread by shutting its socket. A timeout
        # would double the system calls, so only Windows has one, where waking is less certain.
        self.timeout = tuning.backstop if sys.platform == "win32" else None
        self._contexts: dict[bool, ssl.SSLContext] = {}
        self._winners: dict[str, Any] = {}
        self._lock = threading.Lock()

    def context(self, *, http2: bool = False) -> ssl.SSLContext:
        with self._lock:
            if http2 not in self._contexts:
                self._contexts[http2] = tls.new_context(["h2"] * http2 + ["http/1.1"])
            return self._contexts[http2]

    def dial(self, origin: Origin, control: Control, *, http2: bool = False) -> Wire:
        return self.dial_through(proxy_for(*origin), origin, control, http2=http2)

    def dial_through(
        self, proxy: ProxyServer | None, origin: Origin, control: Control, *, http2: bool = False
    ) -> Wire:
        """The scheme may also be `tcp`, for a connection that carries the caller's own protocol."""
        sockets: list[socket.socket] = []

        def use(sock: socket.socket) -> socket.socket:
            sockets.append(sock)
            sock.settimeout(self.timeout)
            control.watch(lambda: _shut(sock))
            return sock

        is_through = False  # there is a way to the host, with or without a proxy
        try:
            sock = self._open(origin, proxy, control, use)
            if proxy and not proxy.is_socks:
                if origin.scheme == "http":
                    return Wire(sock, sock, proxy)
                _tunnel(sock, origin, proxy)
            is_through = True
            if origin.scheme != "https":
                return Wire(sock, sock, None)
            context, name = self.context(http2=http2), origin.host.removesuffix(".")
            if isinstance(sock, ssl.SSLSocket):
                from urllib3.util.ssltransport import SSLTransport

                return Wire(SSLTransport(sock, self.context(), server_hostname=name), sock, None)
            sock = _handshake(context, sock, name, use)
            if http2:  # a shared connection cannot be shut for one request
                sock.settimeout(self._tuning.backstop)
            return Wire(sock, sock, None)
        except BaseException as exc:
            control.release()
            for opened in sockets:
                opened.close()
            if not isinstance(exc, _ERRORS):
                raise
            if is_through:
                raise errors.handshake_fault(exc) from exc
            if proxy:
                raise errors.proxy_fault(exc, proxy, is_connected=bool(sockets)) from exc
            raise errors.network_fault(exc, is_connected=False) from exc

    def _open(
        self,
        origin: Origin,
        proxy: ProxyServer | None,
        control: Control,
        use: Callable[[socket.socket], socket.socket],
    ) -> socket.socket:
        _, host, port = (proxy or origin)[:3]
        if proxy and self._allowed:
            self._allowed.check_for_a_proxy(origin.host, origin.port)
        allowed = None if proxy else self._allowed
        sock = use(connect(host, port, self._tuning, control, self._winners, allowed))
        if proxy and proxy.is_socks:
            sock = _through_socks(sock, origin, proxy, use)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if proxy and proxy.scheme == "https":
            return _handshake(self.context(), sock, proxy.host, use)
        return sock


def _handshake(
    context: ssl.SSLContext,
    sock: socket.socket,
    host: str,
    use: Callable[[socket.socket], socket.socket],
) -> socket.socket:
    wrapped = context.wrap_socket(sock, server_hostname=host, do_handshake_on_connect=False)
    use(wrapped)
    tls.shake_hands(wrapped)
    return wrapped


def _through_socks(
    probe: socket.socket,
    origin: Origin,
    proxy: ProxyServer,
    use: Callable[[socket.socket], socket.socket],
) -> socket.socket:
    """PySocks makes its own connection, so `probe` only shows which address of the proxy works."""
    import socks

    with probe:
        family, address = probe.family, probe.getpeername()[0]
    sock = socks.socksocket(family)
    kind = socks.SOCKS5 if "5" in proxy.scheme else socks.SOCKS4
    resolves = proxy.scheme[-1] in "ah"
    sock.set_proxy(kind, address, proxy.port, resolves, proxy.user or None, proxy.password or None)
    use(sock).connect((origin.host, origin.port))
    return sock


def _tunnel(sock: socket.socket, origin: Origin, proxy: ProxyServer) -> None:
    """urllib3's own tunnel does not pass on the headers of a refusal, which say why."""
    target = (f"[{origin.host}]" if ":" in origin.host else origin.host) + f":{origin.port}"
    fields = (f"{name}: {value}\r\n" for name, value in {"Host": target, **proxy.headers}.items())
    sock.sendall(f"CONNECT {target} HTTP/1.1\r\n{''.join(fields)}\r\n".encode())
    with TunnelResponse(sock, method="CONNECT") as reply:
        reply.begin()
    if not 200 <= reply.status < 300:
        raise errors.proxy_refusal(reply.status, header_table(reply.getheaders())[0], proxy)


def _shut(sock: socket.socket) -> None:
    with suppress(OSError):
        socket.socket.shutdown(sock, socket.SHUT_RDWR)  # SSLSocket's own is not safe in threads
