"""Opening a socket to a host, through its proxy and with TLS as needed."""

from __future__ import annotations

import selectors
import socket
import ssl
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from dsfetch.transfer.faults import Fault, Kind
from dsfetch.transfer.policy.tuning import Tuning
from dsfetch.transfer.protocols.client import Control
from dsfetch.transfer.protocols.network import eyeballs
from dsfetch.transfer.protocols.network.errors import network_fault
from dsfetch.transfer.protocols.network.messages import Incoming, Response, request_bytes
from dsfetch.transfer.protocols.network.proxies import ProxyServer, proxy_for
from dsfetch.transfer.protocols.network.tls import tls_context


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
        with getattr(selectors, "PollSelector", selectors.SelectSelector)() as selector:
            selector.register(self.outer, selectors.EVENT_READ)
            return bool(selector.select(0))


class Dialer:
    def __init__(self, tuning: Tuning) -> None:
        self._tuning = tuning
        # The policy keeps the clock, and wakes a blocked thread by shutting its socket. A timeout
        # would double the system calls, so only Windows has one, where waking is less certain.
        self._timeout = tuning.backstop if sys.platform == "win32" else None
        self._contexts: dict[bool, ssl.SSLContext] = {}
        self._winners: dict[str, Any] = {}
        self._lock = threading.Lock()

    def context(self, *, http2: bool = False) -> ssl.SSLContext:
        with self._lock:
            if http2 not in self._contexts:
                self._contexts[http2] = tls_context(["h2"] * http2 + ["http/1.1"])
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
            sock.settimeout(self._timeout)
            control.watch(lambda: _shut(sock))
            return sock

        via = "the proxy: " if proxy else ""
        try:
            sock = self._open(origin, proxy, control, use)
            if proxy and not proxy.is_socks:
                if origin.scheme == "http":
                    return Wire(sock, sock, proxy)
                _tunnel(sock, origin, proxy)
            via = ""
            if origin.scheme != "https":
                return Wire(sock, sock, None)
            if isinstance(sock, ssl.SSLSocket):
                from urllib3.util.ssltransport import SSLTransport

                inner = SSLTransport(sock, self.context(), server_hostname=origin.host)
                return Wire(inner, sock, None)
            sock = _handshake(self.context(http2=http2), sock, origin.host, use)
            if http2:  # a shared connection cannot be shut for one request
                sock.settimeout(self._tuning.backstop)
            return Wire(sock, sock, None)
        except BaseException as exc:
            control.release()
            for opened in sockets:
                opened.close()
            if isinstance(exc, OSError | ValueError):
                raise network_fault(exc, is_connected=bool(sockets), via=via) from exc
            raise

    def _open(
        self,
        origin: Origin,
        proxy: ProxyServer | None,
        control: Control,
        use: Callable[[socket.socket], socket.socket],
    ) -> socket.socket:
        _, host, port = (proxy or origin)[:3]
        sock = use(eyeballs.connect(host, port, self._tuning, control, self._winners))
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
    wrapped.do_handshake()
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
    target = f"[{origin.host}]" if ":" in origin.host else origin.host
    headers = {"Host": f"{target}:{origin.port}", **proxy.headers}
    sock.sendall(request_bytes("CONNECT", headers["Host"], headers, None))
    reply = Response(Incoming(sock))
    if not 200 <= reply.status < 300:
        advice = "; check the user name and password in HTTPS_PROXY" * (reply.status == 407)
        kind = Kind.INTERCEPTED if reply.status < 500 else Kind.UNREACHABLE
        raise Fault(kind, f"the proxy answered HTTP {reply.status}{advice}")


def _shut(sock: socket.socket) -> None:
    with suppress(OSError):
        socket.socket.shutdown(sock, socket.SHUT_RDWR)  # SSLSocket's own is not safe in threads
