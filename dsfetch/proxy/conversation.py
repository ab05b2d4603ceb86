"""One of the child's connections: what is answered, what is passed on, and what is refused."""

from __future__ import annotations

import hmac
import select
import socket
import ssl
import sys
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import h11

from dsfetch import progress
from dsfetch.errors import DsfetchError
from dsfetch.proxy import secrecy, tunnel
from dsfetch.proxy.authority import Authority
from dsfetch.proxy.hub import Hub
from dsfetch.proxy.peer import Asked, Peer, asked_in, url_of
from dsfetch.proxy.pinned import PinnedFiles
from dsfetch.proxy.record.recorder import Recorder
from dsfetch.proxy.tally import Tally
from dsfetch.proxy.upstream import Upstream, is_direct
from dsfetch.text import quoted
from dsfetch.transfer.faults import Fault
from dsfetch.transfer.protocols.network.dialer import Dialer, Origin

_LOGIN_SECONDS = 60
_FIRST_WORD_SECONDS = 2  # a client that stays silent waits for the server to speak, so is not HTTP
_ONLY_HTTP2 = (b"\x00\x10\x00\x05\x00\x03\x02h2", b"\x08grpc-exp")  # as a TLS hello offers it
_HTTP_STARTS = (b"GET ", b"HEAD ", b"POST ", b"PUT ")


class Services(NamedTuple):
    pinned: PinnedFiles
    hub: Hub
    authority: Authority
    dialer: Dialer
    recorder: Recorder | None
    tally: Tally
    offline: bool


class Conversation:
    def __init__(self, sock: socket.socket, services: Services, login: bytes) -> None:
        self._client = Peer(sock, h11.SERVER)
        self._services, self._login = services, login
        self._upstream = Upstream(services.dialer)
        self._inside: Origin | None = None  # where the tunnel leads, once we have opened it

    def interrupt(self) -> None:
        self._upstream.control.cancel()
        with suppress(OSError):
            socket.socket.shutdown(self._client.sock, socket.SHUT_RDWR)

    def end_if_abandoned(self) -> None:
        """A child that has given up on a silent host must not cost a thread for ever."""
        if sys.platform == "linux" and self._upstream.is_waiting:
            poller = select.poll()
            with suppress(OSError, ValueError):
                poller.register(self._client.sock, select.POLLRDHUP)
                if poller.poll(0):
                    self.interrupt()

    def hold(self) -> None:
        try:
            self._client.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._client.sock.settimeout(_LOGIN_SECONDS)
            while isinstance(request := self._client.next(), h11.Request) and self._take(request):
                pass
        except (OSError, h11.ProtocolError, Fault) as exc:
            if isinstance(exc, h11.RemoteProtocolError) and self._client.http.our_state is h11.IDLE:
                message = "A program sent a request that dsfetch cannot read. Try --skip HOST."
                self._services.tally.say_once(progress.warn, message)
            progress.detail(f"dsfetch: a connection ended early ({type(exc).__name__}).")
        finally:
            is_cut = self._client.http.our_state in (h11.SEND_BODY, h11.ERROR)
            if is_cut and not self._client.has_refused:
                self._client.reset()
            self._client.sock.close()
            self._upstream.close()

    def _take(self, request: h11.Request) -> bool:
        """Deal with one request. True if another may follow."""
        client, method = self._client, request.method.decode()
        if self._inside is None and not self._has_password(request):
            challenge = {"Proxy-Authenticate": 'Basic realm="dsfetch"', "Content-Length": "0"}
            client.refuse(407, "this needs a password", challenge)
            return False
        client.sock.settimeout(None)
        try:
            asked = asked_in(request, self._inside)
        except ValueError:
            client.refuse(400, "this is a proxy for http and https URLs")
            return False
        try:
            if method == "CONNECT":
                return self._connect(asked)
            self._exchange(asked)
        except (Fault, DsfetchError) as error:
            self._fail(asked, error)
        return client.go_on()

    def _has_password(self, request: h11.Request) -> bool:
        given = dict(request.headers).get(b"proxy-authorization", b"")
        return hmac.compare_digest(given.rpartition(b" ")[2], self._login)

    def _exchange(self, asked: Asked) -> None:
        pinned, recorder = self._services.pinned, self._services.recorder
        is_ours = not is_direct(asked.origin)
        if not is_ours or pinned.skips(url_of(asked.origin)):
            recorder = None
        starts = recorder.starts_of(asked) if recorder else set()
        if is_ours and (match := pinned.match(asked)):
            self._client.drop_body()
            if (blob := pinned.answer(self._client, asked, match)) and recorder:
                recorder.add_stored(asked.url, starts, match.file, blob)
        elif is_ours:
            self._services.hub.answer(self._client, asked, recorder)
        if self._client.http.our_state is h11.SEND_RESPONSE and self._may_pass(asked):
            if recorder and asked.method not in ("GET", "HEAD"):
                recorder.leave_out(starts, f"a {asked.method} request cannot be replayed")
                recorder = None
            observer = partial(recorder.observe, asked, starts) if recorder else None
            self._upstream.pass_on(self._client, asked, observer)

    def _connect(self, asked: Asked) -> bool:
        """True if the tunnel has been opened, so that its requests follow."""
        client, origin, services = self._client, asked.origin, self._services
        client.next()  # the request's end
        is_wanted = services.pinned.lists(origin) or (services.recorder and not services.offline)
        may_open = is_wanted and not is_direct(origin) and not services.pinned.skips(url_of(origin))
        if may_open:
            client.start_reply(200, {})
            if scheme := self._scheme_spoken(origin.port):
                return self._open(origin._replace(scheme=scheme))
        if self._may_pass(asked):
            wire, _ = self._upstream.connect(origin._replace(scheme="tcp"))
            if not may_open:
                client.start_reply(200, {})
            tunnel.carry(client.sock, wire.sock, to_server=bytes(client.http.trailing_data[0]))
        return False

    def _scheme_spoken(self, port: int) -> str:
        """Empty for what is not HTTP/1, such as SSH or gRPC."""
        if self._client.http.trailing_data[0]:
            return ""
        self._client.sock.settimeout(None if port in (80, 443) else _FIRST_WORD_SECONDS)
        try:
            first = self._client.sock.recv(1 << 14, socket.MSG_PEEK)
        except TimeoutError:
            return ""
        self._client.sock.settimeout(None)
        if first.startswith(b"\x16\x03"):
            return "" if any(offer in first for offer in _ONLY_HTTP2) else "https"
        return "http" if first.startswith(_HTTP_STARTS) else ""

    def _open(self, origin: Origin) -> bool:
        sock = self._client.sock
        if origin.scheme == "https":
            context = self._services.authority.context_for(origin.host)
            sock = context.wrap_socket(sock, server_side=True, do_handshake_on_connect=False)
        self._client, self._inside = Peer(sock, h11.SERVER), origin
        try:
            if isinstance(sock, ssl.SSLSocket):
                sock.do_handshake()
        except ssl.SSLError as exc:
            if "ALERT" in str(exc.reason):
                message = f"A program did not accept dsfetch's certificate for {origin.host}. "
                message += f"To leave that host alone, add: --skip {quoted(origin.host)}"
                self._services.tally.say_once(progress.warn, message)
            return False
        return True

    def _may_pass(self, asked: Asked) -> bool:
        """Offline, this refuses the request."""
        if is_direct(asked.origin):
            return True
        tally = self._services.tally
        if not self._services.offline:
            tally.passed_on[asked.origin.host] = None
            return True
        url = secrecy.shown(asked.url, secrecy.secrets_in(asked.url, asked.headers))
        labels = {"GET": url, "HEAD": url, "CONNECT": f"{url}..."}
        other = f"{url} (a {asked.method} request, which cannot be recorded)"
        tally.refused[labels.get(asked.method, other)] = None
        self._client.refuse(403, "offline, and this is not cached")
        return False

    def _fail(self, asked: Asked, error: Fault | DsfetchError) -> None:
        if self._upstream.control.is_cancelled:
            return
        reason = error.reason if isinstance(error, Fault) else error.message
        message = f"Cannot reach {asked.origin.host}: {reason.rstrip('.')}."
        self._services.tally.say_once(progress.warn, message)
        self._client.refuse(502, "the host cannot be reached")
