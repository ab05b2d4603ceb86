"""`--record`: storing what the child downloads, under the URL that it asked for."""

from __future__ import annotations

import threading
from contextlib import suppress
from functools import partial
from typing import NamedTuple
from urllib.parse import urljoin

from dsfetch.catalog.file_spec import REPLAYED_HEADERS, is_header_value
from dsfetch.catalog.lookup.signatures import split_secrets
from dsfetch.catalog.lookup.spellings import request_key
from dsfetch.digest import Digest, digest_of
from dsfetch.model import FileSpec
from dsfetch.proxy import secrecy
from dsfetch.proxy.peer import Asked
from dsfetch.proxy.record.capture import Capture
from dsfetch.store.blobs import Blob
from dsfetch.workspace.session import Session

_REDIRECTS = (301, 302, 303, 307, 308)


class Start(NamedTuple):
    """A URL that the child chose itself, and was not redirected to."""

    url: str  # with no secret
    is_gated: bool


class Recorded(NamedTuple):
    start: Start
    digest: Digest
    headers: tuple[tuple[str, str], ...] = ()


class Recorder:
    """Its tables are by `request_key`. Any thread may call it."""

    def __init__(self, session: Session) -> None:
        self.files: dict[str, Recorded] = {}
        self.in_part: dict[str, tuple[Start, int]] = {}  # read only in part; with their sizes
        self.left_out: dict[str, tuple[str, str]] = {}  # a URL, and the reason
        self.changing: set[str] = set()  # URLs that gave different bytes within this run
        self.error: OSError | None = None
        self._session = session
        self._led_to: dict[str, set[Start]] = {}
        self._public_cookies: set[str] = set()
        self._secrets: set[str] = set()
        self._lock = threading.RLock()
        self._is_closed = False

    def close(self) -> None:
        with self._lock:  # which waits for a file that is being stored
            self._is_closed = True

    def starts_of(self, asked: Asked) -> set[Start]:
        secrets = secrecy.secrets_in(asked.url, asked.headers)
        with self._lock:
            cookies = secrecy.cookies_in(asked.headers.get("cookie", ""), ";")
            cookies -= self._public_cookies
            self._secrets.update(secrets, (cookie.partition("=")[2] for cookie in cookies))
            if starts := self._led_to.get(request_key(asked.url)):
                # The host put any signature in this URL itself, so that one is no login.
                is_gated = bool(cookies or secrecy.secrets_in("", asked.headers))
                return {start._replace(is_gated=start.is_gated or is_gated) for start in starts}
        return {Start(split_secrets(asked.url)[0], bool(secrets or cookies))}

    def observe(
        self, asked: Asked, starts: set[Start], status: int, headers: dict[str, str]
    ) -> Capture | None:
        """Take note of a reply. Returns what its body must be given to, if that is wanted."""
        with self._lock:
            if not any(start.is_gated for start in starts):
                self._public_cookies |= secrecy.cookies_in(headers.get("set-cookie", ""), "\n")
            if status in _REDIRECTS and "location" in headers:
                location = headers["location"].encode("latin-1").decode(errors="replace")
                with suppress(ValueError):  # the child will find that it is no URL
                    target = request_key(urljoin(asked.url, location))
                    self._led_to.setdefault(target, set()).update(starts)
                return None
            if status not in (200, 206) or asked.method == "HEAD":
                reason = "it asked only for the headers" if status == 200 else f"HTTP {status}"
                self.leave_out(starts, reason)
                return None
            self.leave_out(starts, "it was not read to its end")
            length, total = headers.get("content-length", ""), _total_in(status, headers)
            if total is not None:  # one with no size may be an endless stream
                self.in_part |= {request_key(start.url): (start, total) for start in starts}
        if status == 206 and length != str(total):
            return None
        return Capture(self._session.cache, partial(self._store, asked, starts, headers))

    def add_stored(self, url: str, starts: set[Start], file: FileSpec, blob: Blob) -> None:
        """A file that is in the cache already."""
        digest = Digest(blob.path.stat().st_size, {"sha256": blob.sha256})
        self._add(url, starts, digest, file.headers)

    def add_json(self, starts: set[Start], data: bytes) -> None:
        """A reply that we made ourselves."""
        with self._lock:
            self._session.blobs.commit_bytes(data, digest := digest_of(data))
            self._add("", starts, digest, (("content-type", "application/json"),))

    def _add(
        self, url: str, starts: set[Start], digest: Digest, headers: tuple[tuple[str, str], ...]
    ) -> None:
        with self._lock:
            self._led_to.pop(request_key(url), None)
            for start in starts if not self._is_closed else ():
                if secrecy.shown(start.url, self._secrets) != start.url:
                    self._refuse({start}, "its URL holds a secret")
                    continue
                earlier = self.files.get(key := request_key(start.url))
                if earlier and earlier.digest.sha256 != digest.sha256:
                    self.changing.add(start.url)
                self.files[key] = Recorded(start, digest, headers)

    def shown(self, url: str) -> str:
        return secrecy.shown(url, self._secrets)

    def _store(
        self, asked: Asked, starts: set[Start], headers: dict[str, str], capture: Capture
    ) -> None:
        with self._lock:
            if self._is_closed or not (capture.is_whole or capture.error):
                return
            if secrecy.holds_a_secret(bytes(capture.memory), self._secrets):
                reason = (
                    "its reply seems to hold a secret; if it does not, pin it with `dsfetch add`"
                )
                self._refuse(starts, reason)
                return
            blobs, digest = self._session.blobs, capture.hasher.digest()
            try:
                if capture.error:
                    raise capture.error
                if capture.path:
                    blobs.commit(capture.path, digest)
                else:
                    blobs.commit_bytes(bytes(capture.memory), digest)
            except OSError as exc:
                self.error = exc
                self._refuse(starts, "it could not be stored")
                return
            self._add(asked.url, starts, digest, self._replayable(headers))

    def _replayable(self, headers: dict[str, str]) -> tuple[tuple[str, str], ...]:
        return tuple(
            (name, value)
            for name in REPLAYED_HEADERS
            if is_header_value(value := headers.get(name, ""))
            and not split_secrets(value)[1]
            and not secrecy.holds_a_secret(value.encode(), self._secrets)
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


def _total_in(status: int, headers: dict[str, str]) -> int | None:
    total = headers.get("content-length" if status == 200 else "content-range", "").rpartition("/")[
        2
    ]
    return int(total) if total.isascii() and total.isdigit() and len(total) < 19 else None
