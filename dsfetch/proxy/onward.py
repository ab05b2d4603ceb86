"""Who gives the reply to a request that no pin answers: the user's mirrors, or its own host."""

from __future__ import annotations

import re
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple
from urllib.parse import urljoin

import h11

from dsfetch import progress
from dsfetch.catalog.lookup.url_normalisation import request_key
from dsfetch.fetching.remembered import Copy
from dsfetch.fetching.urls import ASKING_SECONDS
from dsfetch.model import Route
from dsfetch.proxy import redaction
from dsfetch.proxy.peer import REDIRECTS, Peer, Request, headers_in
from dsfetch.proxy.upstream import Reply, Upstream
from dsfetch.redaction import has_a_secret, login_headers_in, only_harmless
from dsfetch.session import Session
from dsfetch.sources import hf_routes
from dsfetch.text import is_web
from dsfetch.transfer.replies import Fault, Kind
from dsfetch.transfer.urls import encoded, host_of

_MOST_HOPS = 10
_MOST_TRIES = 3  # of a request that is cut before its reply begins
_DOWN_FOR = 120  # seconds, in which a host that did not answer is not waited for again
# Other clients may want to see a redirect, or have a cookie for the host that it leads to.
_ALWAYS_FOLLOWS = re.compile(r"Python-urllib/|torch\.hub|pytorch/|Wget/")
_MOST_REDIRECTS_KEPT = 4096


class Wanted(NamedTuple):
    """A URL that the program chose itself, and was not redirected to."""

    url: str
    has_login: bool
    is_pinned: bool = False  # so the program is sent the file, and no redirect


class Onward:
    """Any thread may use it."""

    def __init__(self, session: Session, admit: Callable[[Request], bool]) -> None:
        """`admit` is told where a redirect leads. False if the proxy cannot see that request."""
        self._session, self._admit = session, admit
        self._led_to: dict[str, Wanted] = {}
        self._down: dict[str, tuple[float, Fault]] = {}
        self._lock = threading.Lock()

    def wanted_by(self, request: Request) -> Wanted:
        with self._lock:
            first = self._led_to.pop(request_key(request.url), None)
        has_login = bool(login_headers_in(request.headers))
        if first:  # the host put any signature in this URL itself, so that one is no login
            return first._replace(has_login=first.has_login or has_login)
        return Wanted(request.url, has_login or _holds_a_secret(request.url))

    def routes(self, url: str, *, has_login: bool = False) -> list[Route]:
        """A mirror comes first, unless the program logs in: without that, it may get less."""
        routes = [] if _holds_a_secret(url) else self._session.mirrors.with_no_pin(url)
        mirrors = [route for route in routes if route.url != url]
        if mirrors == routes and not self._session.mirrors.fallback and routes:
            return mirrors
        return [Route(url), *mirrors] if has_login else [*mirrors, Route(url)]

    def ask(
        self,
        upstream: Upstream,
        client: Peer,
        request: Request,
        wanted: Wanted,
        copy: Copy | None,
        seconds: float | None,
    ) -> Reply:
        """A host is asked whether `copy` has changed. With `seconds`, none is waited for longer."""
        routes = self.routes(request.url, has_login=wanted.has_login)
        *others, last = [route for route in routes if is_web(route.url)] or [Route(request.url)]
        ask_route = partial(self._ask_route, upstream, client, request, wanted, copy)
        for route in others:
            try:
                reply = ask_route(route, seconds or ASKING_SECONDS)
            except Fault as fault:
                progress.detail(f"dsfetch: {host_of(route.url)}: {fault.reason}")
                continue
            # What the program's own host says is the answer. A mirror may just lack the file.
            if reply.status < (500 if route.url == request.url else 400):
                break
            upstream.skip_body(reply)
        else:
            reply = ask_route(last, seconds)
        if target := _target_of(reply):
            with self._lock:
                self._led_to[request_key(target.url)] = wanted
                if len(self._led_to) > _MOST_REDIRECTS_KEPT:
                    del self._led_to[next(iter(self._led_to))]
        return reply

    def _ask_route(
        self,
        upstream: Upstream,
        client: Peer,
        request: Request,
        wanted: Wanted,
        copy: Copy | None,
        route: Route,
        seconds: float | None,
    ) -> Reply:
        def ask(request: Request) -> Reply:
            asking = request.with_headers(copy.conditions_at(request.url) if copy else {})
            direct = partial(self._ask_host, upstream, client, asking, seconds)
            if not self._session.mirrors.servers or self._is_private(asking, wanted):
                return direct()._replace(request=request)
            from dsfetch.proxy.through_server import ask_through

            reply = ask_through(self._session.gateways, upstream, client, asking, seconds, direct)
            return reply._replace(request=request)

        def followed(reply: Reply) -> Reply:
            for _ in range(_MOST_HOPS):
                if not (target := _target_of(reply)):
                    break
                upstream.skip_body(reply)
                reply = ask(target)
            return reply

        if route.url != request.url:
            logins = self._session.credentials.headers(route, route.url)
            request = request.sent_to(encoded(route.url))
            request = request.with_headers({name.lower(): value for name, value in logins.items()})
            return followed(ask(request))
        first = ask(request)
        if not self._must_follow(first, wanted):
            return first
        try:
            if not is_a_page(last := followed(first)):
                return last
        except Fault:
            if copy or upstream.is_interrupted:
                raise
        upstream.close()
        return _with_no_body(first)

    def _is_private(self, request: Request, wanted: Wanted) -> bool:
        """The Hub's libraries send their token with each request, also for what is public."""
        if _holds_a_secret(request.url) or _holds_a_secret(wanted.url):
            return True
        has_login = wanted.has_login or bool(login_headers_in(request.headers))
        return has_login and not hf_routes.is_of_a_repository(request.url)

    def _must_follow(self, reply: Reply, wanted: Wanted) -> bool:
        """A file is often on another host, whose https the program would not let us read."""
        if not (target := _target_of(reply)) or reply.request.method != "GET":
            return False
        if wanted.is_pinned or self._admit(target):
            return wanted.is_pinned
        headers = reply.request.headers
        is_plain = not ("range" in headers or wanted.has_login or "set-cookie" in reply.headers)
        return is_plain and bool(_ALWAYS_FOLLOWS.match(headers.get("user-agent", "")))

    def _ask_host(
        self, upstream: Upstream, client: Peer, request: Request, seconds: float | None
    ) -> Reply:
        since, fault = self._down.get(host := host_of(request.url), (0, None))
        if seconds and fault and time.monotonic() < since + _DOWN_FOR:
            raise fault
        tries = 0
        while True:
            try:
                return upstream.ask(client, request, seconds)
            except Fault as fault:
                tries += 1
                if fault.kind in (Kind.SILENT, Kind.UNREACHABLE):
                    self._down[host] = time.monotonic(), fault
                if fault.kind is not Kind.TRANSIENT or tries == _MOST_TRIES:
                    raise


def is_a_page(reply: Reply) -> bool:
    is_html = "html" in reply.headers.get("content-type", "").lower()
    return is_html and "content-disposition" not in reply.headers


def _holds_a_secret(url: str) -> bool:
    harmless = only_harmless(url)
    return bool(harmless.secrets) or has_a_secret(url) or redaction.shown(url) != harmless.url


def _target_of(reply: Reply) -> Request | None:
    if reply.status not in REDIRECTS or "location" not in reply.headers:
        return None
    location = reply.headers["location"].encode("latin-1").decode(errors="surrogateescape")
    try:
        target = reply.request.sent_to(encoded(urljoin(reply.request.url, location.strip())))
    except (ValueError, Fault):  # the program will find that it is no URL
        return None
    return target if target.origin.scheme in ("https", reply.request.origin.scheme) else None


def _with_no_body(reply: Reply) -> Reply:
    framing = b"content-length", b"transfer-encoding", b"content-encoding"
    fields = [pair for pair in reply.head.headers.raw_items() if pair[0].lower() not in framing]
    fields.append((b"Content-Length", b"0"))
    head = h11.Response(status_code=reply.status, reason=reply.head.reason, headers=fields)
    return reply._replace(head=head, headers=headers_in(head.headers))
