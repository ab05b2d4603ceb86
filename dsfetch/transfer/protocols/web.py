"""From an http or https route to a Body, past redirects, logins and confirmation pages."""

from __future__ import annotations

import itertools
import re
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode, urljoin, urlsplit, urlunsplit

from dsfetch.digest import CHUNK, Hasher
from dsfetch.extras import require
from dsfetch.model import FileSpec, Route
from dsfetch.text import looks_like_html
from dsfetch.transfer.faults import Fault, Kind
from dsfetch.transfer.policy.tuning import Tuning
from dsfetch.transfer.protocols import callers
from dsfetch.transfer.protocols.body import Body, Chunks, answer_in, check_status
from dsfetch.transfer.protocols.client import Client, Control, Reply, Request
from dsfetch.transfer.protocols.credentials import Credentials
from dsfetch.transfer.protocols.http1 import Http1Client
from dsfetch.transfer.protocols.logins import SITE_LOGINS, Account
from dsfetch.transfer.protocols.network.dialer import Dialer
from dsfetch.transfer.protocols.share_links import direct_link
from dsfetch.transfer.ranges import OPEN_END, Span
from dsfetch.transfer.urls import host_of
from dsfetch.version import __version__

if TYPE_CHECKING:
    from dsfetch.transfer.protocols.cookies import Cookies

_MOST_HOPS = 12
_MOST_SHORTCUTS = 256
_AGENT = f"dsfetch/{__version__}"
_PLAIN_URL = re.compile(
    r"https?://[a-z0-9][a-z0-9.-]*(:[1-5]?\d{1,4})?(/[\w~+-][\w.~+-]*)+", re.ASCII
)


class Web:
    def __init__(self, tuning: Tuning, own_client: Any, http2: bool, read_size: int) -> None:
        self._dialer = Dialer(tuning)
        self._client = _choose_client(self._dialer, tuning, own_client, http2)
        self._read_size = read_size
        self._credentials = Credentials()
        self._accounts: dict[str, Account] = {}
        self._cookies: Cookies | None = None
        self._shortcuts: dict[str, str] = {}  # where a route's redirects last led
        self._lock = threading.Lock()

    def prepare(self, url: str) -> None:
        if url.lower().startswith("https:") and isinstance(self._client, Http1Client):
            self._dialer.context()

    def close(self) -> None:
        self._client.close()

    def open(
        self, route: Route, file: FileSpec, ask: Callable[[], Span | None], control: Control
    ) -> Body:
        if shortcut := self._shortcuts.get(route.url):
            try:
                return self._follow(route, shortcut, file, ask, control)
            except Fault as fault:  # a signed URL expires, and the origin then gives a new one
                control.check()
                self._shortcuts.pop(route.url, None)
                if fault.kind in (Kind.BUSY, Kind.SILENT):
                    raise
        url = _encoded(direct_link(route.url))
        if url.startswith("https:") and (site := url.split("/")[2]) in SITE_LOGINS:
            url = self._account(site).url_of(file.name, self._sender(control))
        return self._follow(route, url, file, ask, control)

    def ask(
        self, route: Route, span: Span | None, control: Control, *, follow: bool, anonymously: bool
    ) -> Reply:
        """For an API, whose statuses and headers are the caller's to read."""
        url = _encoded(route.url)
        for _ in range(_MOST_HOPS):
            reply = self._send(route, url, lambda: span, control, anonymously=anonymously)
            if not follow or not _is_a_redirect(reply):
                return reply
            reply.close()
            url = _redirected(url, reply)
        raise Fault(Kind.REFUSED, "redirects without end")

    def has_login(self, route: Route) -> bool:
        return self._credentials.can_log_in(route)

    def _follow(
        self,
        route: Route,
        url: str,
        file: FileSpec,
        ask: Callable[[], Span | None],
        control: Control,
    ) -> Body:
        for hops in range(_MOST_HOPS):
            reply = self._send(route, url, ask, control)
            try:
                found = self._body_or_next_url(reply, url, file, ask() is not None)
            except BaseException:
                reply.close()
                raise
            if isinstance(found, Body):
                if hops:
                    self._remember(route.url, url)
                return found
            reply.close()
            url = found
        raise Fault(Kind.REFUSED, "redirects without end")

    def _body_or_next_url(
        self, reply: Reply, url: str, file: FileSpec, asked_range: bool
    ) -> Body | str:
        headers = reply.headers
        if _is_a_redirect(reply):
            return _redirected(url, reply)
        check_status(reply, asked_range)
        answer, chunks = answer_in(reply, asked_range), reply.read(self._read_size)
        is_html = "html" in headers.get("content-type", "").lower()
        if is_html and "content-disposition" not in headers and not answer.start:
            page, chunks = _take_page(chunks, file)
            if page:
                from dsfetch.transfer.protocols import pages

                return _hop(url, pages.next_url(page, url, headers["content-type"]))
        return Body(answer, chunks, reply.close, headers.get("content-disposition", ""))

    def _send(
        self,
        route: Route,
        url: str,
        ask: Callable[[], Span | None],
        control: Control,
        form: Mapping[str, str] | None = None,
        *,
        anonymously: bool = False,
    ) -> Reply:
        def headers() -> dict[str, str]:
            host = host_of(url).partition(":")[0]
            is_drive = host.endswith(".google.com")
            login = {} if anonymously else self._credentials.headers(route, url)
            cookies = (login.get("Cookie"), self._cookies.header_for(url) if self._cookies else "")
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
                "Cookie": "; ".join(filter(None, cookies)),
                "Content-Type": form and "application/x-www-form-urlencoded",
            }
            return {name: str(value) for name, value in values.items() if value}

        posted = None if form is None else urlencode(form).encode()
        is_foreign = host_of(url) != host_of(route.url)
        reply = self._client.send(Request(url, headers, posted, is_foreign), control)
        if reply.cookies:
            from dsfetch.transfer.protocols.cookies import Cookies

            with self._lock:
                self._cookies = self._cookies or Cookies()
            self._cookies.take(url, reply.cookies)
        return reply

    def _sender(self, control: Control) -> Callable[[str, Mapping[str, str] | None], Reply]:
        return lambda url, form: self._send(Route(url), url, lambda: None, control, form)

    def _account(self, site: str) -> Account:
        with self._lock:
            if site not in self._accounts:
                if not (login := self._credentials.login_for(site)):
                    raise Fault(Kind.REFUSED, f"needs {' and '.join(SITE_LOGINS[site].variables)}")
                self._accounts[site] = SITE_LOGINS[site].account(login)
            return self._accounts[site]

    def _remember(self, start: str, end: str) -> None:
        with self._lock:
            self._shortcuts[start] = end
            if len(self._shortcuts) > _MOST_SHORTCUTS:
                with suppress(KeyError, RuntimeError):
                    del self._shortcuts[next(iter(self._shortcuts))]


def _choose_client(dialer: Dialer, tuning: Tuning, own: Any, http2: bool) -> Client:
    if own is not None:
        return callers.adapt(own, tuning.backstop)
    if not http2:
        return Http1Client(dialer)
    for module in ("httpcore", "h2"):
        require(module, extra="http2", purpose="HTTP/2")
    from dsfetch.transfer.protocols.http2 import Http2Client

    return Http2Client(dialer)


def _encoded(url: str) -> str:
    """A URL as it is sent: in ASCII, with no login. What is already escaped stays as it is."""
    if _PLAIN_URL.fullmatch(url):
        return url

    def escaped(text: str) -> str:
        text = re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", text)
        return quote(text, safe="%/:=&?~+!$,;'@()*[]", errors="surrogateescape")

    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna").decode()
        address = (f"[{host}]" if ":" in host else host) + f":{parts.port}" * bool(parts.port)
        if not host or re.search(r"[\x00-\x20\x7f]", host):
            raise ValueError(host)
    except ValueError as exc:
        raise Fault(Kind.REFUSED, "its URL, or one that it redirects to, is not valid") from exc
    path = (
        urlsplit(urljoin("http://host/", "./" + parts.path[1:])).path
        if "/." in parts.path
        else parts.path
    )
    return urlunsplit((parts.scheme, address, escaped(path or "/"), escaped(parts.query), ""))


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
    return _encoded(target)


def _take_page(chunks: Chunks, file: FileSpec) -> tuple[bytes, Chunks]:
    """The web page that a reply holds or, if it holds the file after all, its chunks.

    The header alone is not enough: some servers call everything text/html.
    """
    head = b""
    for chunk in chunks:
        head += chunk
        if len(head) > CHUNK or (len(head) >= 64 and not looks_like_html(head)):
            break
    is_file = not looks_like_html(head) or file.name.lower().endswith((".html", ".htm"))
    if not is_file and file.hashes:
        hasher = Hasher(file.hashes, len(head))
        hasher.update(head)
        is_file = hasher.digest().meets(file.pin)
    return (b"" if is_file else head), itertools.chain([head] if head else [], chunks)
