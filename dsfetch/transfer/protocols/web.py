"""From an http or https route to a Body, past redirects, logins and confirmation pages."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from http.cookiejar import CookieJar
from typing import Any
from urllib.parse import urlencode, urljoin, urlsplit

from dsfetch.digest import CHUNK, Hasher
from dsfetch.model import FileSpec, Route
from dsfetch.redaction import has_a_secret, login_headers_in, without_secrets
from dsfetch.text import looks_like_html
from dsfetch.transfer.policy.tuning import Tuning
from dsfetch.transfer.protocols import user_clients
from dsfetch.transfer.protocols.body import Body, Chunks, answer_in, check_status, codings_in
from dsfetch.transfer.protocols.client import Client, Control, Reply, Request
from dsfetch.transfer.protocols.credentials import Cookies, Credentials
from dsfetch.transfer.protocols.gateway import NO_REDIRECTS, WHOLE_FILE, Gateway
from dsfetch.transfer.protocols.gateways import Gateways, Ways
from dsfetch.transfer.protocols.host_messages import message_in_body
from dsfetch.transfer.protocols.hub_logins import is_at_a_hub
from dsfetch.transfer.protocols.logins import SITE_LOGINS, Account
from dsfetch.transfer.protocols.network.allowed_hosts import AllowedHosts
from dsfetch.transfer.protocols.network.dialer import Dialer
from dsfetch.transfer.protocols.pooled import PooledClient
from dsfetch.transfer.ranges import OPEN_END, Span
from dsfetch.transfer.replies import Cause, Fault, Kind
from dsfetch.transfer.share_links import as_download, is_microsoft_file
from dsfetch.transfer.urls import direct_link, encoded, host_of
from dsfetch.version import __version__

_MOST_HOPS = 12
_MOST_SHORTCUTS = 256
_SUFFIXES = {"br": ".br", "zstd": ".zst", "compress": ".z"}  # for gzip, the policy decides
_AGENT = f"dsfetch/{__version__}"


class Web:
    """All the HTTP of one call: downloads, APIs and tests share its connections and logins."""

    def __init__(
        self,
        dialer: Dialer,
        credentials: Credentials,
        tuning: Tuning,
        *,
        own_client: Any,
        http2: bool,
        read_size: int,
        gateways: Gateways,
        allowed: AllowedHosts | None = None,
    ) -> None:
        """With `allowed`, a redirect is followed only to those hosts."""
        self._gateways, self._allowed = gateways, allowed
        self._dialer, self._credentials, self._read_size = dialer, credentials, read_size
        pooled = PooledClient(dialer, tuning.most_streams)
        self.client: Client = pooled
        if own_client is not None:
            self.client = user_clients.adapt(own_client, tuning.backstop)
        elif http2:
            from dsfetch.transfer.protocols.http2 import Http2Client

            self.client = Http2Client(dialer, pooled)
        self._client_has_login = own_client is not None and user_clients.has_login(own_client)
        self._accounts: dict[str, Account] = {}
        self._cookies = Cookies(pooled.session.cookies)
        # Where a route's redirects last led, and where on the way a login was sent.
        self._shortcuts: dict[str, tuple[str, str]] = {}
        self._lock = threading.Lock()

    def prepare(self, url: str) -> None:
        if url.lower().startswith("https:") and isinstance(self.client, PooledClient):
            self._dialer.context()

    def close(self) -> None:
        self.client.close()

    def open(
        self,
        route: Route,
        file: FileSpec,
        ask: Callable[[], Span | None],
        control: Control,
        *,
        wants: str = WHOLE_FILE,
    ) -> Body:
        """`wants` is for a lab's server. It is empty if only this part is wanted."""
        if shortcut := self._shortcuts.get(route.url):
            try:
                return self._follow(route, *shortcut, file, ask, control, wants)
            except Fault as fault:  # a signed URL expires, and the origin then gives a new one
                control.check()
                self._shortcuts.pop(route.url, None)
                if fault.kind in (Kind.BUSY, Kind.SILENT):
                    raise
        url = encoded(direct_link(route.url))
        is_own = (self._client_has_login and route.gets_callers_login) or self.has_login(route)
        logged_in_at = route.url if is_own or without_secrets(route.url).secrets else ""
        site = url.split("/")[2]
        if url.startswith("https:") and site in SITE_LOGINS and not route.headers:
            url = self._account(site).url_of(file.name, self._sender(control))
        return self._follow(route, url, logged_in_at, file, ask, control, wants)

    def ask(
        self,
        route: Route,
        span: Span | None,
        control: Control,
        *,
        follow: bool,
        anonymously: bool,
        is_head: bool = False,
    ) -> Reply:
        """For an API, whose statuses and headers are the caller's to read."""
        url = encoded(route.url)
        # A cookie may stand for a login. None reaches an anonymous request, or leaves this one.
        cookies = Cookies(CookieJar())
        send = partial(self._send, anonymously=anonymously, is_head=is_head)
        for _ in range(_MOST_HOPS):
            wants = "" if follow else NO_REDIRECTS
            reply = send(route, url, lambda: span, control, cookies, wants=wants)
            if not follow or not _is_a_redirect(reply):
                return reply._replace(url=url)
            reply.close()
            url = self._checked(_redirected(url, reply), route)
        raise Fault(Kind.REFUSED, "redirects without end")

    def body_of(self, reply: Reply, url: str, file: FileSpec, requested_range: bool) -> Body:
        codings = codings_in(reply.headers)
        if codings and file.name.lower().endswith(_SUFFIXES.get(codings[0], ())):
            codings = codings[1:]  # the server means the file's own format
        answer, chunks = answer_in(reply, requested_range, codings), reply.read(self._read_size)
        return Body(answer, chunks, reply.close, reply.headers, url, codings=codings)

    def has_login(self, route: Route) -> bool:
        return self._credentials.can_log_in(route)

    def _follow(
        self,
        route: Route,
        url: str,
        logged_in_at: str,
        file: FileSpec,
        ask: Callable[[], Span | None],
        control: Control,
        wants: str,
    ) -> Body:
        # One request of a program's must not get the cookies of another, which had a login.
        cookies = Cookies(CookieJar()) if route.headers else self._cookies
        for hops in range(_MOST_HOPS):
            if is_microsoft_file(url) and not route.headers:
                # Its redirect sets a cookie that opens only this file, and replaces another's.
                url, cookies = as_download(url), Cookies(CookieJar())
            reply = self._send(route, url, ask, control, cookies, wants=wants)
            try:
                found = self._body_or_next_url(reply, url, file, ask() is not None)
            except BaseException:
                reply.close()
                raise
            if isinstance(found, Body):
                if hops and (route.headers or cookies is self._cookies):
                    self._remember(route.url, (url, logged_in_at))
                return found._replace(logged_in_at=logged_in_at) if logged_in_at else found
            reply.close()
            url = self._checked(found, route)
            logged_in_at = logged_in_at or (url if self._credentials.headers(route, url) else "")
        raise Fault(Kind.REFUSED, "redirects without end")

    def _checked(self, target: str, route: Route) -> str:
        if self._allowed:
            self._allowed.check(target, redirected_from=route.url)
        return target

    def _body_or_next_url(
        self, reply: Reply, url: str, file: FileSpec, requested_range: bool
    ) -> Body | str:
        headers = reply.headers
        if _is_a_redirect(reply):
            return _redirected(url, reply)
        try:
            check_status(reply, requested_range)
        except Fault as fault:
            if reply.status in (400, 401, 403) and (message := message_in_body(reply)):
                fault.reason += f" ({message})"
            raise
        body = self.body_of(reply, url, file, requested_range)
        chunks = body.chunks
        is_html = "html" in headers.get("content-type", "").lower()
        if is_html and "content-disposition" not in headers and not body.answer.start:
            page, chunks = _take_page(chunks, file)
            if page:
                from dsfetch.transfer.protocols import pages

                return _hop(url, pages.next_url(page, url, headers["content-type"]))
        return body._replace(chunks=chunks)

    def _send(
        self,
        route: Route,
        url: str,
        ask: Callable[[], Span | None],
        control: Control,
        cookies: Cookies,
        form: Mapping[str, str] | None = None,
        *,
        anonymously: bool = False,
        is_head: bool = False,
        wants: str = "",
    ) -> Reply:
        anonymously = anonymously or bool(route.headers)

        def headers() -> dict[str, str]:
            host = host_of(url).partition(":")[0]
            is_drive = host.endswith(".google.com")
            login = (
                _programs_headers(route, url)
                if anonymously
                else self._credentials.headers(route, url)
            )
            span = ask()
            last = "" if span is None or span[1] == OPEN_END else span[1] - 1
            values = {
                "User-Agent": f"Mozilla/5.0 (compatible; {_AGENT})" if is_drive else _AGENT,
                "Accept": "*/*",
                "Accept-Encoding": "identity",
                # MS MARCO's large files on Azure need this.
                "X-Ms-Version": host.endswith(".web.core.windows.net") and "2019-12-12",
                "Range": span and f"bytes={span[0]}-{last}",
                **login,
                "Cookie": "; ".join(filter(None, (login.get("Cookie"), cookies.header_for(url)))),
                "Content-Type": form and "application/x-www-form-urlencoded",
            }
            return {name: str(value) for name, value in values.items() if value}

        posted = None if form is None else urlencode(form).encode()
        is_foreign = (
            anonymously or not route.gets_callers_login or host_of(url) != host_of(route.url)
        )
        request = Request(url, headers, posted, is_foreign, is_head)
        if not (gateways := self._gateways):
            reply = self.client.send(request, control)
        elif server := gateways.at(url):
            reply = server.send(request, control, may_cut=False)
        elif self._is_private(route, request):
            gateways.check_direct(url)
            reply = self.client.send(request, control)
        else:
            has_login = not anonymously and self.has_login(route)
            ways = Ways(
                through=partial(self._through, request, control, wants),
                direct=lambda: self.client.send(request, control),
                drop=lambda reply: reply.close(),
                is_final=lambda reply: reply.status < 400 or not has_login,
                is_cancelled=lambda: control.is_cancelled,
            )
            reply = gateways.exchange(url, ways)
        if reply.cookies:
            cookies.take(url, reply.cookies)
        if anonymously or reply.status != 401:
            return reply
        again = partial(self._send, route, url, ask, control, cookies, form, anonymously=True)
        send_without = partial(again, is_head=is_head, wants=wants)
        return self._credentials.or_without_login(route, url, reply, send_without)

    def _is_private(self, route: Route, request: Request) -> bool:
        """Then no server may hear of it. Nor may it hear where a login has led."""
        if route.is_private or request.form or has_a_secret(route.url) or has_a_secret(request.url):
            return True
        if route.headers:
            return bool(login_headers_in(dict(route.headers)))
        if self._client_has_login and route.gets_callers_login:
            return True
        if is_at_a_hub(route.url) and host_of(request.url) == host_of(route.url):
            return False
        return self.has_login(route) or self.has_login(Route(request.url))

    def _through(self, request: Request, control: Control, wants: str, server: Gateway) -> Reply:
        def headers() -> dict[str, str]:
            return self._gateways.headers_for(server, request.headers(), wants)

        url = server.url_for(request.url)
        return server.send(Request(url, headers, is_head=request.is_head), control, may_cut=True)

    def _sender(self, control: Control) -> Callable[[str, Mapping[str, str] | None], Reply]:
        return lambda url, form: self._send(
            Route(url), url, lambda: None, control, self._cookies, form
        )

    def _account(self, site: str) -> Account:
        with self._lock:
            if site not in self._accounts:
                if not (login := self._credentials.login_for(site)):
                    reason = f"needs {' and '.join(SITE_LOGINS[site].variables)}"
                    raise Fault(Kind.REFUSED, reason, cause=Cause.LOGIN)
                self._accounts[site] = SITE_LOGINS[site].account(login)
            return self._accounts[site]

    def _remember(self, start: str, end: tuple[str, str]) -> None:
        with self._lock:
            self._shortcuts[start] = end
            if len(self._shortcuts) > _MOST_SHORTCUTS:
                with suppress(KeyError, RuntimeError):
                    del self._shortcuts[next(iter(self._shortcuts))]


def _programs_headers(route: Route, url: str) -> dict[str, str]:
    """Its logins go only to the host that it sent them to."""
    own = {name.title(): value for name, value in route.headers}
    kept_back = login_headers_in(own) if own and host_of(url) != host_of(route.url) else {}
    return {name: value for name, value in own.items() if name not in kept_back}


def _is_a_redirect(reply: Reply) -> bool:
    return reply.status in (301, 302, 303, 307, 308) and "location" in reply.headers


def _redirected(url: str, reply: Reply) -> str:
    # Servers send raw UTF-8 here. Its bytes are what they expect back.
    return _hop(url, reply.headers["location"].encode("latin-1").decode(errors="surrogateescape"))


def _hop(url: str, location: str) -> str:
    try:
        target = urljoin(url, location.strip())
        old, new = urlsplit(url).scheme, urlsplit(target).scheme
    except ValueError as exc:
        raise Fault(Kind.REFUSED, "redirects to something that is not a URL") from exc
    if new not in ("https", old):
        raise Fault(Kind.REFUSED, f"redirects from {old} to {new}, which is not followed")
    return encoded(target)


def _take_page(chunks: Chunks, file: FileSpec) -> tuple[bytes, Chunks]:
    """The web page that a reply holds or, if it holds the file after all, its chunks.

    The header alone is not enough: some servers call everything text/html.
    """
    from dsfetch.transfer.protocols.pages import is_of_a_folder

    head = b""
    for chunk in chunks:
        head += chunk
        if not file.hashes and is_of_a_folder(head):  # the rest may be long, and shows no more
            break
        if len(head) > CHUNK or (len(head) >= 64 and not looks_like_html(head)):
            break
    is_file = not looks_like_html(head) or file.name.lower().endswith((".html", ".htm"))
    if not is_file and file.hashes:
        hasher = Hasher(file.hashes, len(head))
        hasher.update(head)
        is_file = hasher.digest().meets(file.pin)
    return (b"" if is_file else head), itertools.chain([head] if head else [], chunks)
