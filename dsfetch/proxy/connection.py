"""One of the child's connections: what is answered, what is passed on, and what is refused."""

from __future__ import annotations

import base64
import hmac
import select
import socket
import ssl
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import NamedTuple

import h11

from dsfetch import progress
from dsfetch.errors import DsfetchError
from dsfetch.fetching.advice import is_out_of_reach
from dsfetch.proxy import redaction, tunnel
from dsfetch.proxy.authority import Authority
from dsfetch.proxy.child.jobs import is_our_wget
from dsfetch.proxy.failures import FOR_GIT, UNREAD, Failures, is_git
from dsfetch.proxy.hub import Hub
from dsfetch.proxy.keeper import Asked
from dsfetch.proxy.onward import Onward
from dsfetch.proxy.peer import Peer, Request, parse_request, url_of
from dsfetch.proxy.pinned import PinnedFiles
from dsfetch.proxy.record.recorder import Recorder
from dsfetch.proxy.summary import Summary
from dsfetch.proxy.unpinned import Unpinned
from dsfetch.proxy.upstream import Upstream, is_direct
from dsfetch.text import quoted
from dsfetch.transfer.protocols.network.dialer import Dialer, Origin
from dsfetch.transfer.replies import Fault

_LOGIN_SECONDS = 60
_FIRST_WORD_SECONDS = 2  # a client that stays silent waits for the server to speak, so is not HTTP
_ONLY_HTTP2 = (b"\x00\x10\x00\x05\x00\x03\x02h2", b"\x08grpc-exp")  # as a TLS hello offers it
_HTTP_STARTS = (b"GET ", b"HEAD ", b"POST ", b"PUT ")


class Services(NamedTuple):
    pinned: PinnedFiles
    hub: Hub
    unpinned: Unpinned
    onward: Onward
    opens: Callable[[Origin], bool]  # whether a host's https is read
    authority: Authority
    dialer: Dialer
    recorder: Recorder | None
    summary: Summary
    failures: Failures
    offline: bool


class Connection:
    def __init__(self, sock: socket.socket, services: Services, login: bytes) -> None:
        self._client = Peer(sock, h11.SERVER)
        self._services, self._login = services, login
        self._upstream = Upstream(services.dialer)
        self._inside: Origin | None = None  # where the tunnel leads, once we have opened it

    def interrupt(self) -> None:
        self._upstream.interrupt()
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

    def serve(self) -> None:
        try:
            self._client.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._client.sock.settimeout(_LOGIN_SECONDS)
            while isinstance(request := self._client.next(), h11.Request) and self._take(request):
                pass
        except (OSError, h11.ProtocolError, Fault) as exc:
            if isinstance(exc, h11.RemoteProtocolError) and self._client.http.our_state is h11.IDLE:
                message = "A program sent a request that dsfetch cannot read. Try --skip HOST."
                self._services.summary.say_once(progress.warn, message)
            progress.detail(f"dsfetch: a connection ended early ({type(exc).__name__}).")
        finally:
            is_cut = self._client.http.our_state in (h11.SEND_BODY, h11.ERROR)
            if is_cut and not self._client.has_refused:
                self._client.reset()
            self._client.sock.close()
            self._upstream.close()

    def _take(self, head: h11.Request) -> bool:
        """Deal with one request. True if another may follow."""
        client, method = self._client, head.method.decode()
        if self._inside is None and not self._has_password(head):
            challenge = {"Proxy-Authenticate": 'Basic realm="dsfetch"', "Content-Length": "0"}
            client.refuse(407, "this needs a password", challenge)
            return False
        client.sock.settimeout(None)
        try:
            request = parse_request(head, self._inside)
        except ValueError:
            client.refuse(400, "this is a proxy for http and https URLs")
            return False
        if method == "CONNECT":
            return self._connect(request)
        self._exchange(self._services.hub.without_refused_token(request))
        return client.go_on()

    def _has_password(self, head: h11.Request) -> bool:
        if not (given := dict(head.headers).get(b"proxy-authorization", b"")):
            return is_our_wget(self._client.sock, base64.b64decode(self._login).decode())
        return hmac.compare_digest(given.rpartition(b" ")[2], self._login)

    def _exchange(self, request: Request) -> None:
        services, is_ours = self._services, not is_direct(request.origin)
        is_seen = is_ours and not services.pinned.skips(url_of(request.origin))
        recorder = services.recorder if is_seen else None
        starts = recorder.starts_of(request) if recorder else set()
        wanted = services.onward.wanted_by(request)
        asked = Asked(request, wanted.url, wanted.has_login, recorder, starts, None)
        with self._reporting(request, lambda: asked.shown, is_a_file=request.only_reads):
            if is_ours:
                self._answer(asked)
            if self._is_unanswered and self._may_pass(request):
                self._pass_on(asked)

    @property
    def _is_unanswered(self) -> bool:
        return self._client.http.our_state is h11.SEND_RESPONSE

    def _answer(self, asked: Asked) -> None:
        services, client, request = self._services, self._client, asked.request
        pinned, recorder = services.pinned, asked.recorder
        if match := pinned.match(request):
            client.drop_body()
            if request.method == "GET" and pinned.may_have_moved(request, match):
                services.unpinned.answer(client, self._upstream, asked._replace(moving=match))
            if self._is_unanswered and (blob := pinned.answer(client, request, match)) and recorder:
                recorder.add_stored(request.url, asked.starts, match.file, blob)
        else:
            services.hub.answer(client, request, recorder)
        if self._is_unanswered and request.only_reads and not pinned.leaves_alone(request):
            services.unpinned.answer(client, self._upstream, asked)
        elif self._is_unanswered and request.only_reads and recorder:
            services.unpinned.from_host(client, self._upstream, asked)

    def _pass_on(self, asked: Asked) -> None:
        request = asked.request
        if asked.recorder:
            asked.recorder.leave_out(asked.starts, f"a {request.method} request cannot be replayed")
        reply = self._upstream.ask(self._client, request)
        self._note_passed(request.origin)
        self._upstream.pass_on(self._client, reply)

    def _note_passed(self, origin: Origin) -> None:
        if not is_direct(origin):
            self._services.summary.passed_on[origin.host] = None

    def _connect(self, request: Request) -> bool:
        """True if the tunnel has been opened, so that its requests follow."""
        client, origin, services = self._client, request.origin, self._services
        client.next()  # the request's end
        if may_open := services.opens(origin):
            client.start_reply(200, {})
            if scheme := self._scheme_spoken(origin.port):
                return self._open(origin._replace(scheme=scheme))
        if not self._may_pass(request):
            return False
        url = request.url + UNREAD
        with self._reporting(request, lambda: url, is_a_file=True), ExitStack() as waiting:
            steps = partial(services.failures.steps_for, url)
            waiting.enter_context(services.summary.waiting(url, steps))
            wire, _ = self._upstream.connect(origin._replace(scheme="tcp"))
            self._note_passed(origin)
            if not may_open:
                client.start_reply(200, {})
                if not (is_direct(origin) or services.pinned.skips(url_of(origin))):
                    services.summary.unread[origin.host] = None
            if origin.port != 443:  # in another protocol, a long silence may be usual
                waiting.close()
            early = bytes(client.http.trailing_data[0])
            tunnel.carry(client.sock, wire.sock, to_server=early, on_answer=waiting.close)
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
                self._services.summary.say_once(progress.warn, message)
            return False
        return True

    def _may_pass(self, request: Request) -> bool:
        """Offline, this refuses the request."""
        if is_direct(request.origin) or not self._services.offline:
            return True
        summary = self._services.summary
        url = redaction.shown(request.url, redaction.secrets_in(request.url, request.headers))
        if request.method == "CONNECT":
            summary.refuse(url + UNREAD, "")
        elif request.only_reads and not is_git(url):
            self._services.failures.note_miss(request)
            summary.refuse(url, self._services.failures.what_it_is(request.url))
        else:
            summary.not_files.add(url)
            other = f"a {request.method} request, which cannot be recorded"
            summary.refuse(url, FOR_GIT if is_git(url) else other)
        self._client.refuse(403, "offline, and this is not cached")
        return False

    @contextmanager
    def _reporting(
        self, request: Request, shown: Callable[[], str], *, is_a_file: bool
    ) -> Iterator[None]:
        try:
            yield
        except (Fault, DsfetchError) as error:
            # Behind a firewall that drops all, the program gives up before we do.
            is_given_up = self._upstream.is_interrupted and self._is_unanswered
            if (is_given_up or is_out_of_reach(error)) and not is_direct(request.origin):
                self._services.failures.note_miss(request)
            if not self._upstream.is_interrupted:
                self._services.failures.add(shown(), error, is_a_file=is_a_file)
                self._client.refuse(502, "the host cannot be reached")
