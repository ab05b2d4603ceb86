"""From a route to a Body, past redirects, logins and confirmation pages."""

from __future__ import annotations

import itertools
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import IO, Any
from urllib.parse import urljoin, urlsplit

from dsfetch.digest import CHUNK, Hasher
from dsfetch.errors import UsageError
from dsfetch.model import FileSpec, Route
from dsfetch.text import looks_like_html, without_login
from dsfetch.transfer.faults import Fault, Kind
from dsfetch.transfer.policy.hosts import host_of
from dsfetch.transfer.protocols import buckets
from dsfetch.transfer.protocols.body import Body, body_of, check_status
from dsfetch.transfer.protocols.client import Client, Reply, Request
from dsfetch.transfer.protocols.credentials import Credentials
from dsfetch.transfer.protocols.logins import SITE_LOGINS, Account
from dsfetch.transfer.ranges import Span
from dsfetch.version import __version__

_MOST_HOPS = 12
_AGENT = f"dsfetch/{__version__}"


class Opener:
    def __init__(self, own_client: Any, http2: bool, read_size: int) -> None:
        self._choice = (own_client, http2)
        self._read_size = read_size
        self._client: Client | None = None
        self._lock = threading.Lock()
        self._credentials = Credentials()
        self._accounts: dict[str, Account] = {}

    def prepare(self, url: str) -> None:
        """Load what `url` needs, so that the time this takes is not held against a mirror."""
        if url.lower().startswith(("http:", "https:")):
            self.client()
        elif urlsplit(url).scheme in buckets.SCHEMES:
            buckets.filesystem(url)

    def client(self) -> Client:
        with self._lock:
            self._client = self._client or _choose_client(*self._choice)
            return self._client

    def close(self) -> None:
        if self._client:
            self._client.close()

    def open(self, route: Route, file: FileSpec, span: Span | None) -> Body:
        """Ask for a span of a file, or for all of it. Check the Body for what was given."""
        scheme = urlsplit(route.url).scheme
        if scheme in ("http", "https"):
            return self._open_http(route, file, span)
        if scheme == "file":
            return self._open_local(route.url, span)
        if scheme in buckets.SCHEMES:
            # fsspec reads whole blocks, so a slow link would pass for a silent one.
            return self._from_stream(*buckets.open_object(route.url), span)._replace(pulling=True)
        raise Fault(Kind.REFUSED, f"{scheme}: URLs are not supported")

    def _open_http(self, route: Route, file: FileSpec, span: Span | None) -> Body:
        url = without_login(route.url)
        if url.startswith("https:") and (site := urlsplit(url).netloc) in SITE_LOGINS:
            url = self._account(site).url_of(file.name)
        for _ in range(_MOST_HOPS):
            reply = self.client().send(self._request(route, url, span))
            with ExitStack() as cleanup:
                cleanup.callback(reply.close)
                if reply.status in (301, 302, 303, 307, 308) and "Location" in reply.headers:
                    url = _hop(url, reply.headers["Location"])
                    continue
                check_status(reply, span is not None)
                chunks = reply.read(self._read_size)
                body = body_of(reply, chunks, span is not None)
                is_html = "html" in reply.headers.get("Content-Type", "").lower()
                if is_html and "Content-Disposition" not in reply.headers and not body.start:
                    page, chunks = _take_page(chunks, file)
                    if page:
                        from dsfetch.transfer.protocols import pages

                        url = _hop(url, pages.next_url(page, url))
                        continue
                cleanup.pop_all()
                return body._replace(chunks=chunks)
        raise Fault(Kind.REFUSED, "redirects without end")

    def _account(self, site: str) -> Account:
        def send(url: str, form: Mapping[str, str] | None) -> Reply:
            return self.client().send(self._request(Route(url), url, None)._replace(form=form))

        with self._lock:
            if site not in self._accounts:
                if not (login := self._credentials.login_for(site)):
                    raise Fault(Kind.REFUSED, f"needs {' and '.join(SITE_LOGINS[site].variables)}")
                self._accounts[site] = SITE_LOGINS[site].account(send, login)
            return self._accounts[site]

    def _request(self, route: Route, url: str, span: Span | None) -> Request:
        is_drive = (urlsplit(url).hostname or "").endswith(".google.com")
        headers = {
            "User-Agent": f"Mozilla/5.0 (compatible; {_AGENT})" if is_drive else _AGENT,
            "Accept-Encoding": "identity",
        }
        if span:
            headers["Range"] = f"bytes={span[0]}-{span[1] - 1}"
        if authorization := self._credentials.authorization(route, url):
            headers["Authorization"] = authorization
        return Request(url, headers, foreign=host_of(url) != host_of(route.url))

    def _open_local(self, url: str, span: Span | None) -> Body:
        try:
            stream = open(local_path(url), "rb", buffering=0)  # noqa: SIM115
            return self._from_stream(stream, os.fstat(stream.fileno()).st_size, span)
        except OSError as exc:
            kind = Kind.MISSING if isinstance(exc, FileNotFoundError) else Kind.REFUSED
            raise Fault(kind, str(exc.strerror).lower()) from exc

    def _from_stream(self, stream: IO[bytes], total: int, span: Span | None) -> Body:
        start, stop = (min(edge, total) for edge in span or (0, total))

        def chunks() -> Iterator[bytes]:
            try:
                offset = stream.seek(start)
                while chunk := stream.read(min(self._read_size, stop - offset)):
                    offset += len(chunk)
                    yield chunk
            except Exception as exc:  # an object store's library has its own classes
                raise Fault(Kind.HICCUP, f"cannot be read ({exc})") from exc

        return Body(chunks(), stream.close, start=start, stop=stop, total=total, ranged=True)


def local_path(url: str) -> str:
    from urllib.request import url2pathname

    parts = urlsplit(url)
    share = "" if parts.netloc in ("", "localhost") else f"//{parts.netloc}"
    return url2pathname(share + parts.path)


def _hop(url: str, location: str) -> str:
    try:
        target = without_login(urljoin(url, location))
        host_of(target)
    except ValueError as exc:
        raise Fault(Kind.REFUSED, "redirects to something that is not a URL") from exc
    old, new = urlsplit(url).scheme, urlsplit(target).scheme
    if new not in ("https", old):
        raise Fault(Kind.REFUSED, f"redirects from {old} to {new}, which is not followed")
    return target


def _take_page(chunks: Iterator[bytes], file: FileSpec) -> tuple[bytes, Iterator[bytes]]:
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
        hasher = Hasher(file.hashes)
        hasher.update(head)
        is_file = hasher.digest().meets(file.pin)
    return (b"" if is_file else head), itertools.chain([head], chunks)


def _choose_client(own: Any, http2: bool) -> Client:
    httpx = sys.modules.get("httpx")
    if (own is None and http2) or (httpx and isinstance(own, httpx.Client)):
        from dsfetch.transfer.protocols.httpx_client import HttpxClient

        return HttpxClient(own)

    import requests

    from dsfetch.transfer.protocols.requests_client import RequestsClient

    if own is not None and not isinstance(own, requests.Session):
        raise UsageError(
            f"`client` is a {type(own).__name__}.",
            hint="Pass an httpx.Client or a requests.Session.",
        )
    return RequestsClient(own)
