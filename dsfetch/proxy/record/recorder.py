"""`--record`: storing what the child downloads, under the URL that it asked for."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urljoin

from dsfetch.access import OPEN, Access
from dsfetch.catalog.file_spec import REPLAYED_HEADERS, is_header_value
from dsfetch.catalog.lookup.url_normalisation import request_key
from dsfetch.digest import FIRST_DOWNLOAD, Digest, digest_file, digest_of
from dsfetch.error_replies import in_place_of
from dsfetch.errors import DataError
from dsfetch.fetching.http_caching import HeaderPairs, Headers, is_private, varied_by, vary_of
from dsfetch.fetching.pull_through import Received
from dsfetch.fetching.remembered import Copy
from dsfetch.fetching.urls import name_in
from dsfetch.model import FileSpec
from dsfetch.proxy import redaction
from dsfetch.proxy.child.library_caches import vouched_copy
from dsfetch.proxy.peer import REDIRECTS, Request
from dsfetch.redaction import only_harmless
from dsfetch.session import Session
from dsfetch.store.blobs import SMALL, Blob
from dsfetch.transfer.urls import name_given

_LATEST_SECRETS = 128  # each reply is searched for these. A login that is in use stays among them


class Start(NamedTuple):
    """A URL that the child chose itself, and was not redirected to."""

    url: str  # with no secret
    is_gated: bool
    as_sent: str = ""  # this is never stored


class Recorded(NamedTuple):
    start: Start
    digest: Digest
    headers: HeaderPairs = ()
    vary: HeaderPairs = ()  # the request's values for the headers that its reply named in Vary
    accept: HeaderPairs = ()  # some hosts go by this one, and do not say so


class Recorder:
    """Its tables are by `request_key`. Any thread may call it."""

    def __init__(self, session: Session) -> None:
        self.files: dict[str, dict[HeaderPairs, Recorded]] = {}  # with each form that a URL gave
        self.in_part: dict[str, tuple[Start, int]] = {}  # read only in part; with their sizes
        self.left_out: dict[str, tuple[str, str]] = {}  # a URL, and the reason
        self.changing: set[str] = set()  # URLs that gave different bytes within this run
        self.error: Exception | None = None
        self._session = session
        self._led_to: dict[str, set[Start]] = {}
        self._public_cookies: set[str] = set()
        self._secrets: dict[str, None] = {}  # the newest is last
        self._lock = threading.RLock()
        self._is_closed = False

    def close(self) -> None:
        with self._lock:  # which waits for a file that is being stored
            self._is_closed = True

    def starts_of(self, request: Request) -> set[Start]:
        secrets = redaction.secrets_in(request.url, request.headers)
        with self._lock:
            cookies = redaction.cookies_in(request.headers.get("cookie", ""), ";")
            cookies -= self._public_cookies
            self._note_secrets([*secrets, *(cookie.partition("=")[2] for cookie in cookies)])
            if starts := self._led_to.get(request_key(request.url)):
                # The host put any signature in this URL itself, so that one is no login.
                is_gated = bool(cookies or redaction.secrets_in("", request.headers))
                return {start._replace(is_gated=start.is_gated or is_gated) for start in starts}
        return {Start(only_harmless(request.url).url, bool(secrets or cookies), request.url)}

    def observe(
        self, request: Request, starts: set[Start], status: int, headers: dict[str, str]
    ) -> set[Start] | None:
        """Take note of a reply. If its body is wanted, returns the starts to `store` it with."""
        with self._lock:
            if not any(start.is_gated for start in starts):
                self._public_cookies |= redaction.cookies_in(headers.get("set-cookie", ""), "\n")
            if status in REDIRECTS and "location" in headers:
                location = headers["location"].encode("latin-1").decode(errors="replace")
                with suppress(ValueError):  # the child will find that it is no URL
                    target = request_key(urljoin(request.url, location))
                    self._led_to.setdefault(target, set()).update(starts)
                return None
            if status not in (200, 206) or request.method == "HEAD":
                reason = "it asked only for the headers" if status == 200 else f"HTTP {status}"
                self.leave_out(starts, reason)
                return None
            if is_private(headers):
                starts = {start._replace(is_gated=True) for start in starts}
            self.leave_out(starts, "it was not read to its end")
            length, total = headers.get("content-length", ""), _total_in(status, headers)
            if total is not None:  # one with no size may be an endless stream
                self.in_part |= {request_key(start.url): (start, total) for start in starts}
        return None if status == 206 and length != str(total) else starts

    def add_copy(self, request: Request, starts: set[Start], copy: Copy) -> None:
        """A remembered URL, which its host or the user has vouched for."""
        digest, accept = Digest(copy.size, {"sha256": copy.sha256}), _accept_of(request)
        with self._lock:
            headers = self._replayable(copy.headers)
            self._add(request.url, starts, digest, headers, copy.vary, accept)

    def add_stored(self, url: str, starts: set[Start], file: FileSpec, blob: Blob) -> None:
        """A file that is in the cache already."""
        digest = Digest(blob.path.stat().st_size, {"sha256": blob.sha256})
        self._session.lease.add([blob.sha256])
        self._add(url, starts, digest, file.headers, file.vary)

    def take_from_libraries(self, url: str, file: FileSpec | None) -> Blob | None:
        """The program was given empty caches. What its real ones have need not be downloaded."""
        if not (path := vouched_copy(url, file)):
            return None
        digest = digest_file(path, file.hashes if file else ())
        if file and file.pin.algorithm == FIRST_DOWNLOAD:
            digest.hashes[FIRST_DOWNLOAD] = file.pin.hex
        with self._lock, suppress(OSError, DataError):
            self._session.blobs.commit_copy(path, digest, is_original=False)
            self._session.blobs.flush()
            return Blob(self._session.cache.home, digest.sha256)
        return None

    def add_json(self, starts: set[Start], data: bytes) -> None:
        """A reply that we made ourselves."""
        with self._lock:
            digest = digest_of(data)
            self._session.blobs.commit_bytes(data, digest, self._access_for(starts))
            self._add("", starts, digest, (("content-type", "application/json"),))

    def _access_for(self, starts: set[Start]) -> Access:
        return self._session.cache.gated_access if any(s.is_gated for s in starts) else OPEN

    def _add(
        self,
        url: str,
        starts: set[Start],
        digest: Digest,
        headers: HeaderPairs,
        vary: HeaderPairs = (),
        accept: HeaderPairs = (),
    ) -> None:
        with self._lock:
            self._led_to.pop(request_key(url), None)
            for start in starts if not self._is_closed else ():
                if redaction.shown(start.url, self._secrets) != start.url:
                    self._refuse({start}, "its URL holds a secret")
                    continue
                forms = self.files.setdefault(request_key(start.url), {})
                earlier = forms.get(vary + accept)
                if earlier and earlier.digest.sha256 != digest.sha256:
                    self.changing.add(start.url)
                forms[vary + accept] = Recorded(start, digest, headers, vary, accept)

    def shown(self, url: str) -> str:
        with self._lock:
            return redaction.shown(url, self._secrets)

    def store(self, request: Request, starts: set[Start], received: Received) -> Blob | None:
        """A small reply is searched for secrets before it touches the disk."""
        data, digest, headers = received.data, received.digest, received.headers
        head, blobs = received.head(SMALL), self._session.blobs
        with self._lock:
            if self._is_closed:
                return None
            if redaction.holds_a_secret(head, self._secrets):
                reason = (
                    "its reply seems to hold a secret; if it does not, pin it with `dsfetch add`"
                )
                self._refuse(starts, reason)
                return None
            if what := _in_place_of_the_file(starts, headers, head, digest.size):
                self._refuse(starts, f"the host gave {what} in its place")
                return None
            if is_private(headers):
                starts = {start._replace(is_gated=True) for start in starts}
            access = self._access_for(starts)
            if isinstance(data, Path):
                blobs.commit(data, digest, access)
            else:
                blobs.commit_bytes(bytes(data), digest, access)
            vary, accept = vary_of(headers, request.headers), _accept_of(request)
            self._add(request.url, starts, digest, self._replayable(headers), vary, accept)
        return Blob(self._session.cache.home, digest.sha256)

    def cannot_store(self, starts: set[Start], error: Exception) -> None:
        with self._lock:
            self.error = error
            self._refuse(starts, "it could not be stored")

    def _note_secrets(self, secrets: Iterable[str]) -> None:
        for secret in secrets:
            self._secrets.pop(secret, None)
            self._secrets[secret] = None
            if len(self._secrets) > _LATEST_SECRETS:
                del self._secrets[next(iter(self._secrets))]

    def _replayable(self, headers: Headers) -> HeaderPairs:
        # The child follows such a link to the next page, whose pin has its URL in the same form.
        link = re.sub(r"<([^>]*)>", lambda url: f"<{_fit_link(url[1])}>", headers.get("link", ""))
        values = {"content-type": "application/octet-stream", **headers, "link": link}
        return tuple(
            (name, value)
            for name in REPLAYED_HEADERS
            if is_header_value(value := values.get(name, ""))
            and not redaction.holds_a_secret(value.encode(), self._secrets)
        )

    def leave_out(self, starts: set[Start], reason: str) -> None:
        """Unless another request records the same URL."""
        with self._lock:
            for start in starts:
                self.left_out[request_key(start.url)] = start.url, reason

    def _refuse(self, starts: set[Start], reason: str) -> None:
        self.leave_out(starts, reason)
        for start in starts:
            self.in_part.pop(request_key(start.url), None)


def _fit_link(url: str) -> str:
    start = "" if "://" in url.partition("?")[0] else "http://host/"  # it may be relative
    return only_harmless(start + url).url.removeprefix(start)


def _accept_of(request: Request) -> HeaderPairs:
    return varied_by(["accept"], request.headers)


def _in_place_of_the_file(starts: set[Start], headers: Headers, head: bytes, size: int) -> str:
    names = [name_given(headers.get("content-disposition", "")), *(name_in(s.url) for s in starts)]
    head = head[: 1 << 16]
    found = (in_place_of(name, head, size, may_be_a_page=True) for name in filter(None, names))
    return next(filter(None, found), "")


def _total_in(status: int, headers: dict[str, str]) -> int | None:
    total = headers.get("content-length" if status == 200 else "content-range", "").rpartition("/")[
        2
    ]
    return int(total) if total.isascii() and total.isdigit() and len(total) < 19 else None
