"""Passing a request on to its real host, through the user's own proxy."""

from __future__ import annotations

import ipaddress
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain

import h11

from dsfetch.proxy import tunnel
from dsfetch.proxy.peer import Asked, Peer, headers_in, url_of
from dsfetch.proxy.record.capture import Capture
from dsfetch.transfer.protocols.client import Control
from dsfetch.transfer.protocols.network.dialer import Dialer, Origin, Wire
from dsfetch.transfer.protocols.network.errors import network_fault
from dsfetch.transfer.protocols.network.proxies import is_excluded, proxy_for

_FOR_THE_PROXY = {b"proxy-authorization", b"proxy-connection", b"expect"}
# A recording needs the file as it is, and also where the child has a copy already.
_NOT_WHEN_RECORDING = {b"accept-encoding", b"if-none-match", b"if-modified-since"}
_BROKEN = (OSError, h11.RemoteProtocolError)

Observer = Callable[[int, dict[str, str]], Capture | None]  # is told a reply's status and headers


def is_direct(origin: Origin) -> bool:
    """Loopback and NO_PROXY hosts are none of our business, and are reached even offline."""
    with suppress(ValueError):
        address = ipaddress.ip_address(origin.host)
        if address.is_loopback or address.is_unspecified:
            return True
    return f".{origin.host}".endswith(".localhost") or is_excluded(origin.host, origin.port)


class Upstream:
    """The onward connection of one of the child's connections. A failure to reach it is a Fault."""

    def __init__(self, dialer: Dialer) -> None:
        self.control = Control()
        self.is_waiting = False  # for a reply to begin
        self._dialer = dialer
        self._kept: tuple[Origin, Wire, Peer] | None = None

    def connect(self, origin: Origin) -> tuple[Wire, Peer]:
        self.close()
        scheme = "http" if origin.scheme == "http" else "https"
        proxy = None if is_direct(origin) else proxy_for(scheme, origin.host, origin.port)
        wire = self._dialer.dial_through(proxy, origin, self.control)
        wire.outer.settimeout(None)  # the child keeps its own time
        self._kept = origin, wire, Peer(wire.sock, h11.CLIENT)
        return self._kept[1:]

    def close(self) -> None:
        if self._kept:
            self.control.release()
            self._kept[1].sock.close()
            self._kept = None

    def pass_on(self, client: Peer, asked: Asked, observer: Observer | None) -> None:
        server, head = self._send(client, asked, is_recorded=observer is not None)
        while isinstance(head, h11.InformationalResponse):
            if head.status_code == 101:
                client.send(head)
                early = (bytes(peer.http.trailing_data[0]) for peer in (server, client))
                tunnel.carry(client.sock, server.sock, to_client=next(early), to_server=next(early))
                return
            head = server.next()
        capture = observer(head.status_code, headers_in(head.headers)) if observer else None
        try:
            client.send(
                h11.Response(status_code=head.status_code, reason=head.reason, headers=head.headers)
            )
            for event in server.body():
                if capture:
                    capture.take(event.data if isinstance(event, h11.Data) else None)
                client.send(event)
        finally:
            if capture:
                capture.close()
        if not server.go_on():
            self.close()

    def _send(self, client: Peer, asked: Asked, *, is_recorded: bool) -> tuple[Peer, h11.Response]:
        """Send the request, and return the first head of its reply."""
        has_body = (
            "transfer-encoding" in asked.headers or asked.headers.get("content-length", "0") != "0"
        )
        if client.http.they_are_waiting_for_100_continue:
            client.send(h11.InformationalResponse(status_code=100, reason="Continue", headers=[]))
        body: Iterable[h11.Event] = client.body()
        if not has_body or client.http.their_state is not h11.SEND_BODY:
            client.drop_body()
            body = [h11.EndOfMessage()]
        while True:
            # A host may close an idle connection just as it is used. Only a GET can be sent again.
            kept = self._kept if asked.method in ("GET", "HEAD") and not has_body else None
            is_reused = kept is not None and kept[0] == asked.origin and not kept[1].has_input()
            wire, server = kept[1:] if kept and is_reused else self.connect(asked.origin)
            for event in chain([_request_for(asked, wire, is_recorded)], body):
                try:
                    server.send(event)
                except OSError:  # a host that refuses an upload may have said why
                    server.http.send_failed()
                    break
            try:
                self.is_waiting = True
                return server, server.next()
            except _BROKEN as exc:
                self.close()
                if not is_reused:
                    raise network_fault(exc) from exc
            finally:
                self.is_waiting = False


def _request_for(asked: Asked, wire: Wire, is_recorded: bool) -> h11.Request:
    dropped = _FOR_THE_PROXY | (_NOT_WHEN_RECORDING if is_recorded else set())
    fields = [pair for pair in asked.request.headers.raw_items() if pair[0].lower() not in dropped]
    added = {"Accept-Encoding": "identity"} if is_recorded else {}
    if "host" not in asked.headers:
        added["Host"] = url_of(asked.origin).partition("//")[2]
    added |= wire.forwarder.headers if wire.forwarder else {}
    fields += ((name.encode(), value.encode()) for name, value in added.items())
    target = asked.url if wire.forwarder else asked.path
    return h11.Request(method=asked.method, target=target, headers=fields)
