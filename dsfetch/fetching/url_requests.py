"""A server's requests for its clients' URLs. They reach only the hosts that are allowed."""

from __future__ import annotations

import copy
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from dsfetch.access import OPEN
from dsfetch.error_replies import in_place_of
from dsfetch.fetching import http_caching, remembered
from dsfetch.fetching.holding import hold_blobs
from dsfetch.fetching.http_caching import HeaderPairs
from dsfetch.fetching.pull_through import Received
from dsfetch.fetching.relay import Relay
from dsfetch.fetching.remembered import Copy
from dsfetch.fetching.urls import name_in
from dsfetch.model import UNREGISTERED, FileSpec, Route
from dsfetch.redaction import has_a_secret
from dsfetch.retention.holds import Holder
from dsfetch.retention.leases import Lease
from dsfetch.session import Session
from dsfetch.store import gates
from dsfetch.store.blobs import Blob
from dsfetch.text import is_web
from dsfetch.transfer.protocols.body import Body, range_in, version_in
from dsfetch.transfer.protocols.client import Control, Reply
from dsfetch.transfer.protocols.hub_logins import is_at_a_hub
from dsfetch.transfer.protocols.network.allowed_hosts import AllowedHosts
from dsfetch.transfer.protocols.network.dialer import Dialer
from dsfetch.transfer.protocols.web import Web
from dsfetch.transfer.ranges import OPEN_END, Span
from dsfetch.transfer.replies import Cause, Fault, Kind
from dsfetch.transfer.urls import host_of
from dsfetch.transfer_setup import limiter_in, tuning_in

_ANSWER_SECONDS, _WITH_A_COPY = 30, 4  # the Hub's client gives up at 10, and ours may at 5
_SILENCE_REMEMBERED = 30
_MOST_TRIES = 3
_SHORT = 1 << 16
_TAKES_NO_RANGE = (400, 406, 416, 501)


class Wanted(NamedTuple):
    """Clients that want the same at one time share a request."""

    url: str
    headers: HeaderPairs  # to pass on, with names in lower case
    is_head: bool = False
    follows: bool = True  # redirects
    is_exact: bool = False  # just this request is to be sent, for one client

    @property
    def is_whole(self) -> bool:
        is_plain = self.follows and not (self.is_head or self.is_exact)
        return is_plain and "range" not in dict(self.headers)


class Stored(NamedTuple):
    copy: Copy
    blob: Blob
    is_stale: bool = False  # its host could not be asked


class Short(NamedTuple):
    """A whole reply, such as an error."""

    status: int
    headers: Mapping[str, str]
    body: bytes = b""


class Opened:
    """A reply whose body is yet to be read, by the first who takes it."""

    def __init__(self, route: Route, reply: Reply, control: Control, *, is_shared: bool) -> None:
        self.route, self.reply, self.control, self.is_shared = route, reply, control, is_shared
        self._free = threading.Lock()

    def take(self) -> bool:
        return self._free.acquire(blocking=False)

    def close(self) -> None:
        if self.take():
            self.reply.close()


class UrlRequests:
    """Any thread may use it."""

    def __init__(
        self, session: Session, relay: Relay, allowed: AllowedHosts, *, include_gated: bool
    ) -> None:
        self._session, self._relay, self._allowed = session, relay, allowed
        self._include_gated = include_gated
        self._silent_until: dict[str, float] = {}

    @cached_property
    def web(self) -> Web:
        """Its own, so that no connection that was dialled with no check is used again here."""
        session, options = self._session, self._session.settings.options
        return Web(
            Dialer(tuning := tuning_in(options), self._allowed),
            session.credentials,
            tuning,
            own_client=None,
            http2=False,
            read_size=limiter_in(options).read_size,
            gateways=session.gateways,
            allowed=self._allowed,
        )

    def ask(self, wanted: Wanted, *, may_use_copy: bool = True) -> Stored | Short | Opened:
        """Raises a Fault if there is no answer, and no copy."""
        stored = self._stored(wanted) if may_use_copy and wanted.follows else None
        if stored and stored.copy.is_imported:
            return stored
        try:
            opened = self._open(wanted, stored and stored.copy)
        except Fault as fault:
            if stored and fault.kind is not Kind.REFUSED:
                return stored._replace(is_stale=True)
            raise
        reply = opened.reply
        if stored and (reply.status >= 500 or reply.status == 429):
            opened.close()
            return stored._replace(is_stale=True)
        if stored and stored.copy.is_confirmed_by(reply.url, *as_a_whole(reply)):
            opened.close()
            with suppress(OSError):
                remembered.save(self._session, [remembered.confirmed(stored.copy)])
            return stored
        if stored and reply.status == 304:  # about another file than ours
            opened.close()
            return self.ask(wanted, may_use_copy=False)
        is_moved = opened.route.url == wanted.url != reply.url and not has_a_secret(reply.url)
        if is_moved and is_a_page(reply.headers) and reply.status < 300:
            opened.close()  # its links mean something only at its own address
            return Short(302, {"location": reply.url})
        if wanted.is_head or reply.status >= 300:
            with closing(opened), opened.control.within(_ANSWER_SECONDS):
                return Short(reply.status, reply.headers, _start_of(reply))
        return opened

    def keep(self, wanted: Wanted, received: Received) -> Blob | None:
        """Remember a download, if a shared cache may."""
        data, digest, source, headers, access = received
        head, name = received.head(_SHORT), name_in(wanted.url)
        is_fit = access == OPEN and http_caching.may_keep(headers)
        if not is_fit or in_place_of(name, head, digest.size, may_be_a_page=True):
            return None
        request = dict(wanted.headers)
        new = remembered.fetched_copy(
            wanted.url, digest, source=source, reply=headers, request=request
        )
        with self._briefly() as session:
            hold_blobs(session, [(Holder(UNREGISTERED, new.key), digest.sha256)])
            if isinstance(data, Path):
                session.blobs.commit(data, digest)
            else:
                session.blobs.commit_group([(data, digest, OPEN)])
            if not remembered.is_imported(session, wanted.url):
                remembered.save(session, [new])
        return Blob(session.cache.home, digest.sha256)

    def _stored(self, wanted: Wanted) -> Stored | None:
        """No client can check it. So none gets a byte until it has been hashed here."""
        accept = {name: value for name, value in wanted.headers if name == "accept"}
        with self._briefly() as session:
            if not (found := remembered.find(session, wanted.url, accept)):
                return None
            if not self._include_gated and gates.gate_of(session.cache, found[0].sha256):
                return None
            if check := self._relay.check_of(found[1]):
                check.wait(threading.TIMEOUT_MAX)
            blob = check.blob() if check else found[1]
        return Stored(found[0], blob) if blob else None

    @contextmanager
    def _briefly(self) -> Iterator[Session]:
        """With a lease of its own. The server's would keep each file for as long as it runs."""
        _ = self._session.blobs
        session = copy.copy(self._session)
        with Lease(session.cache) as session.lease:
            yield session

    def _open(self, wanted: Wanted, known: Copy | None) -> Opened:
        session = self._session
        routes = [] if session.settings.offline else session.mirrors.with_no_pin(wanted.url)
        if not (routes := [route for route in routes if is_web(route.url)]):
            reason = "it is offline" if session.settings.offline else "it may not ask that host"
            raise Fault(Kind.UNREACHABLE, reason, cause=Cause.NO_NETWORK)
        for route in routes[:-1]:
            with suppress(Fault):
                opened = self._open_at(route, wanted, known)
                # A mirror may just lack the file.
                if opened.reply.status < (500 if route.url == wanted.url else 400):
                    return opened
                opened.close()
        return self._open_at(routes[-1], wanted, known)

    def _open_at(self, route: Route, wanted: Wanted, known: Copy | None) -> Opened:
        """With headers of its own, a route gets no login and no cookie but those among them."""
        is_a_mirror = route.url != wanted.url
        # A hub's token would let a client read the account, and not only the data.
        may_log_in = is_a_mirror or (self._include_gated and not is_at_a_hub(route.url))
        login = self._session.credentials.headers(route, route.url) if may_log_in else {}
        headers = {"accept": "*/*", **dict(wanted.headers), **login}
        plain = {k: v for k, v in headers.items() if k != "range" and not k.startswith("if-")}
        if known:
            headers = {k: v for k, v in headers.items() if k in plain or k.endswith("range")}
            headers |= http_caching.conditions_for(known.headers)
        asking = route._replace(headers=tuple(headers.items()))
        seconds = _WITH_A_COPY if known else _ANSWER_SECONDS
        # As the scheduler would ask, which may then use more connections.
        reply, control = self._send(asking, wanted, wanted.is_whole, seconds)
        if wanted.is_whole and reply.status in _TAKES_NO_RANGE:
            reply.close()
            reply, control = self._send(asking, wanted, False, seconds)
        is_private = bool(login and not is_a_mirror) or not http_caching.may_share(reply.headers)
        is_private |= bool(reply.cookies) and is_a_page(reply.headers)
        is_shared = wanted.is_whole and reply.status in (200, 206) and not is_private
        route = route._replace(headers=tuple(plain.items()))
        return Opened(route, reply, control, is_shared=is_shared)

    def _send(
        self, route: Route, wanted: Wanted, from_zero: bool, seconds: float
    ) -> tuple[Reply, Control]:
        host, span, tries = f"{host_of(route.url)} {seconds}", (0, OPEN_END), 0
        if time.monotonic() < self._silent_until.get(host, 0):
            raise Fault(Kind.SILENT, "it was silent a moment ago")
        while True:
            try:
                with (control := Control()).within(seconds):
                    reply = self.web.ask(
                        route,
                        span if from_zero else None,
                        control,
                        follow=wanted.follows,
                        anonymously=True,
                        is_head=wanted.is_head,
                    )
                    return reply, control
            except Fault as fault:
                if fault.kind is Kind.SILENT:
                    now, known = time.monotonic(), list(self._silent_until.items())
                    self._silent_until = {name: until for name, until in known if until > now}
                    self._silent_until[host] = now + _SILENCE_REMEMBERED
                if fault.kind is not Kind.TRANSIENT or (tries := tries + 1) == _MOST_TRIES:
                    raise


class OneVersion:
    """For the scheduler: the reply that is open already, and then more of just that version."""

    def __init__(self, web: Web, first: Opened) -> None:
        self._web, self._first = web, first

    def open(
        self, route: Route, file: FileSpec, ask: Callable[[], Span | None], control: Control
    ) -> Body:
        first, span = self._first, ask()
        if not (span and span[0]) and first.take():
            try:
                control.watch(first.control.cancel)
                return self._web.body_of(first.reply, first.reply.url, file, span is not None)
            except BaseException:
                first.reply.close()
                raise
        first.close()
        body = self._web.open(route, file, ask, control)
        if version_in(body.headers) != version_in(first.reply.headers):
            body.close()
            raise Fault(Kind.REFUSED, "it has changed during the download")
        return body


def as_a_whole(reply: Reply) -> tuple[int, Mapping[str, str]]:
    """The status and the headers that a request with no range would have had."""
    if reply.status != 206 or not (found := range_in(reply.headers)):
        return reply.status, reply.headers
    headers = {k: v for k, v in reply.headers.items() if not http_caching.is_framing(k)}
    return 200, headers | ({} if found[1] is None else {"content-length": str(found[1])})


def is_a_page(headers: Mapping[str, str]) -> bool:
    return (
        "html" in headers.get("content-type", "").lower() and "content-disposition" not in headers
    )


def _start_of(reply: Reply) -> bytes:
    body = b""
    for chunk in reply.read(_SHORT):
        if len(body := body + chunk) > _SHORT:
            return b""
    return body
