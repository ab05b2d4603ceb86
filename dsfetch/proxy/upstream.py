"""Passing a request on to its real host, through the user's own proxy."""

from __future__ import annotations

import ipaddress
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from typing import NamedTuple

import h11

from dsfetch.proxy import tunnel
from dsfetch.proxy.peer import Peer, Request, headers_in, url_of
from dsfetch.transfer.protocols.client import Control
from dsfetch.transfer.protocols.network.dialer import Dialer, Origin, Wire
from dsfetch.transfer.protocols.network.errors import network_fault
from dsfetch.transfer.protocols.network.proxies import hosts_excluded, is_among, proxy_for
from dsfetch.transfer.replies import Fault, Kind

_FOR_THE_PROXY = {b"proxy-authorization", b"proxy-connection", b"expect"}
_BROKEN = (OSError, h11.RemoteProtocolError)
_POLL = 0.1


class Reply(NamedTuple):
    """Its head. The `Upstream` that gave it has the rest."""

    request: Request  # as it was sent
    head: h11.Response | h11.InformationalResponse  # only a change of protocol is informational
    headers: dict[str, str]

    @property
    def status(self) -> int:
        return self.head.status_code


def is_direct(origin: Origin) -> bool:
    """Loopback and NO_PROXY hosts are none of our business, and are reached even offline."""
    with suppress(ValueError):
        address = ipaddress.ip_address(origin.host)
        if address.is_loopback or address.is_unspecified:
            return True
    is_local = f".{origin.host}".endswith(".localhost")
    return is_local or is_among(origin.host, origin.port, hosts_excluded())


@contextmanager
def limited(control: Control, seconds: float, client: Peer) -> Iterator[Callable[[], None]]:
    """End a request that stays silent, and keep the client waiting meanwhile.

    The block calls the yielded function whenever something arrives, and before it sends.
    """
    is_over, lock = threading.Event(), threading.Lock()
    heard_at, may_send = time.monotonic(), True

    def heard() -> None:
        nonlocal heard_at, may_send
        with lock:
            heard_at, may_send = time.monotonic(), False

    def watch() -> None:
        while not is_over.wait(_POLL) and time.monotonic() < heard_at + seconds:
            with lock, suppress(OSError):
                if may_send and client.http.our_state is h11.SEND_RESPONSE:
                    client.show_life()
        with lock:
            if not is_over.is_set():
                control.cancel()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield heard
    except Fault:
        if time.monotonic() >= heard_at + seconds:
            raise Fault(Kind.SILENT, f"no answer for {seconds:.0f} s") from None
        raise
    finally:
        heard()
        with lock:
            is_over.set()


class Upstream:
    """The onward connection of one of the child's connections. A failure to reach it is a Fault."""

    def __init__(self, dialer: Dialer) -> None:
        self.is_waiting = False  # for a reply to begin
        self.is_interrupted = False
        self._control = Control()
        self._dialer = dialer
        self._kept: tuple[Origin, Wire, Peer] | None = None

    def interrupt(self) -> None:
        self.is_interrupted = True
        self._control.cancel()

    def cut(self) -> None:
        """End the present request, from another thread. Others may follow."""
        self._control.cancel()

    def connect(self, origin: Origin) -> tuple[Wire, Peer]:
        self.close()
        scheme = "http" if origin.scheme == "http" else "https"
        proxy = None if is_direct(origin) else proxy_for(scheme, origin.host, origin.port)
        wire = self._dialer.dial_through(proxy, origin, self._control)
        wire.outer.settimeout(None)  # the child keeps its own time
        self._kept = origin, wire, Peer(wire.sock, h11.CLIENT)
        return self._kept[1:]

    def close(self) -> None:
        if self._kept:
            self._control.release()
            self._kept[1].sock.close()
            self._kept = None

    def ask(self, client: Peer, request: Request, seconds: float | None = None) -> Reply:
        """Send the request. With `seconds`, give up if no reply has begun by then."""
        if self._control.is_cancelled and not self.is_interrupted:  # an earlier one ran out of time
            self.close()
            self._control = Control()
        if seconds is None:
            return self._send(client, request)
        client.drop_body()
        with limited(self._control, seconds, client):
            return self._send(client, request)

    def body(self, silence: float | None = None) -> Iterator[h11.Data | h11.EndOfMessage | None]:
        """The rest of the reply, with a None after each `silence`. A cut is a Fault."""
        if self._kept is None or self._kept[2].http.their_state is h11.IDLE:  # it has been read
            yield h11.EndOfMessage()
            return
        _, wire, server = self._kept
        wire.outer.settimeout(silence)
        while server.http.their_state is h11.SEND_BODY:
            try:
                event = server.next()
            except _BROKEN as exc:
                if not isinstance(exc, TimeoutError) or exc.errno:
                    self.close()
                    raise Fault(Kind.TRANSIENT, "the connection was cut") from exc
                event = None
            if isinstance(event, h11.EndOfMessage):
                wire.outer.settimeout(None)
                if not server.go_on():
                    self.close()
            yield event

    def skip_body(self, reply: Reply) -> None:
        """Reading a short one is cheaper than a new connection."""
        length = reply.headers.get("content-length", "")
        if reply.status == 304 or (length.isdecimal() and len(length) < 5):
            with suppress(Fault):
                if all(self.body(_POLL)):
                    return
        self.close()

    def pass_on(self, client: Peer, reply: Reply) -> None:
        send_head(client, reply)
        if reply.status == 101 and self._kept:
            server = self._kept[2]
            early = (bytes(peer.http.trailing_data[0]) for peer in (server, client))
            tunnel.carry(client.sock, server.sock, to_client=next(early), to_server=next(early))
        else:
            client.send_all(filter(None, self.body()))

    def _send(self, client: Peer, request: Request) -> Reply:
        if client.http.they_are_waiting_for_100_continue:
            client.send(h11.InformationalResponse(status_code=100, reason="Continue", headers=[]))
        body: Iterable[h11.Event] = client.body()
        if not request.has_body or client.http.their_state is not h11.SEND_BODY:
            client.drop_body()
            body = [h11.EndOfMessage()]
        while True:
            # A host may close an idle connection just as it is used. Only a GET can be sent again.
            kept = self._kept if request.only_reads else None
            is_reused = kept is not None and kept[0] == request.origin and _is_idle(*kept[1:])
            wire, server = kept[1:] if kept and is_reused else self.connect(request.origin)
            for event in chain([_request_for(request, wire)], body):
                try:
                    server.send(event)
                except OSError:  # a host that refuses an upload may have said why
                    server.http.send_failed()
                    break
            try:
                self.is_waiting = True
                while (head := server.next()).status_code < 200 and head.status_code != 101:
                    pass
                return Reply(request, head, headers_in(head.headers))
            except _BROKEN as exc:
                self.close()
                if not is_reused:
                    raise network_fault(exc) from exc
            finally:
                self.is_waiting = False


def send_head(client: Peer, reply: Reply) -> None:
    head = reply.head
    client.send(type(head)(status_code=reply.status, reason=head.reason, headers=head.headers))


def _is_idle(wire: Wire, server: Peer) -> bool:
    return server.http.our_state is h11.IDLE and not wire.has_input()


def _request_for(request: Request, wire: Wire) -> h11.Request:
    fields = [f for f in request.head.headers.raw_items() if f[0].lower() not in _FOR_THE_PROXY]
    added = {} if "host" in request.headers else {"Host": url_of(request.origin).partition("//")[2]}
    added |= wire.forwarder.headers if wire.forwarder else {}
    fields += ((name.encode(), value.encode()) for name, value in added.items())
    target = request.url if wire.forwarder else request.path
    return h11.Request(method=request.method, target=target, headers=fields)
