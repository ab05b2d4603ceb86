"""The downloads of URLs with no pin that the scheduler has under way for the program."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from dsfetch.access import OPEN, Access
from dsfetch.digest import key_of
from dsfetch.fetching import http_caching, remembered
from dsfetch.fetching.pull_through import UrlPull
from dsfetch.fetching.urls import name_in
from dsfetch.model import FileSpec, Route, first_download_pin
from dsfetch.proxy.keeper import Asked, Keeper
from dsfetch.proxy.upstream import Reply
from dsfetch.redaction import without_secrets
from dsfetch.session import Session
from dsfetch.store.blobs import SMALL, Blob
from dsfetch.transfer.disk.partial import folders_by_key, partial_key, read_saved
from dsfetch.transfer.protocols.body import length_in, version_in

_NOT_PASSED_ON = ("host", "connection", "keep-alive", "te", "expect", "accept-encoding", "range")


class UrlPulls:
    """Workers that ask for one version of a file share its download. Any thread may use this."""

    def __init__(self, session: Session, keeper: Keeper) -> None:
        self._session, self._keeper = session, keeper
        self._pulls: dict[object, UrlPull] = {}
        self._followers: Counter[UrlPull] = Counter()
        self._lock = threading.Lock()
        self._stack: ExitStack | None = None
        self.is_closed = False

    def is_begun(self, asked: Asked, reply: Reply) -> bool:
        """Here, by another process, or by an earlier run."""
        version, size = version_in(reply.headers), length_in(reply.headers)
        if not version or (size or 0) <= SMALL:
            return False
        if _version_of(asked, reply) in self._pulls:
            return True
        folders = folders_by_key(self._session.cache.home / "partial")
        saved = read_saved(folders.get(partial_key(file_for(asked, reply)), ()))
        return any(one.progress[:2] == (size, version) and one.total for one in saved)

    @contextmanager
    def following(
        self, asked: Asked, reply: Reply | None, others: Sequence[Route]
    ) -> Iterator[UrlPull]:
        """`reply` has come from the best route. A download that nobody follows is stopped."""
        is_shared = reply and version_in(reply.headers) and self.access_for(asked, reply) == OPEN
        key = _version_of(asked, reply) if reply and is_shared else object()
        with self._lock:
            if self.is_closed:
                raise ConnectionAbortedError
            if (pull := self._pulls.get(key)) is None or pull.error:
                pull = self._pulls[key] = self._start(asked, reply, others)
            self._followers[pull] += 1
        try:
            yield pull
        finally:
            with self._lock:
                self._followers[pull] -= 1
                if is_last := not self._followers[pull]:
                    del self._followers[pull]
                    if self._pulls.get(key) is pull:
                        del self._pulls[key]
            if is_last:
                pull.close()

    def access_for(self, asked: Asked, reply: Reply | None) -> Access:
        is_private = asked.has_login or (reply and http_caching.is_private(reply.headers))
        return self._session.cache.gated_access if is_private else OPEN

    def close(self) -> None:
        with self._lock:
            self.is_closed, pulls = True, list(self._followers)
        for action in (UrlPull.cancel, UrlPull.join):
            for pull in pulls:
                action(pull)
        if self._stack:
            self._stack.close()

    def _start(self, asked: Asked, reply: Reply | None, others: Sequence[Route]) -> UrlPull:
        if self._stack is None:
            stack = ExitStack()
            stack.enter_context(self._session.scheduler)
            self._stack = stack
        routes = [as_the_program(reply.request.url, reply.request.headers)] if reply else []
        for route in others:
            if all(route.url != known.url for known in routes):
                is_own = route.url == asked.request.url
                routes.append(as_the_program(route.url, asked.request.headers) if is_own else route)
        routes = [route._replace(is_private=asked.has_login) for route in routes]
        return UrlPull(
            self._session,
            file_for(asked, reply),
            [[route] for route in routes],
            self.access_for(asked, reply),
            keep=partial(self._keeper.keep, asked),
            find=partial(self._stored_meanwhile, asked, reply),
        )

    def _stored_meanwhile(
        self, asked: Asked, reply: Reply | None
    ) -> tuple[Blob, Mapping[str, str]] | None:
        if not reply or asked.recorder or not (found := remembered.find(self._session, asked.url)):
            return None
        copy, blob = found
        is_same = copy.is_confirmed_by(reply.request.url, reply.status, reply.headers)
        return (blob, copy.headers) if is_same else None


def file_for(asked: Asked, reply: Reply | None) -> FileSpec:
    """Its URL names its partial file, as for `get URL`. Each form of a reply has its own."""
    vary = http_caching.vary_of(reply.headers, asked.request.headers) if reply else ()
    url = f"{asked.url}#{key_of(vary)}" if vary else asked.url
    return FileSpec(name_in(asked.url), {}, None, (url,))


def _version_of(asked: Asked, reply: Reply) -> tuple[object, ...]:
    place = without_secrets(reply.request.url).url.partition("?")[0]
    return file_for(asked, reply).urls, place, version_in(reply.headers), length_in(reply.headers)


def described(asked: Asked, headers: Mapping[str, str]) -> FileSpec:
    """Its pin only names the URL, for the record of what a client was sent."""
    pin = first_download_pin(asked.url, None)
    return file_for(asked, None)._replace(hashes=pin, headers=tuple(headers.items()))


def as_the_program(url: str, headers: Mapping[str, str]) -> Route:
    """A host may go by its User-Agent or Referer."""
    own = {
        name: value
        for name, value in headers.items()
        if name not in _NOT_PASSED_ON and not name.startswith(("proxy-", "if-"))
    }
    return Route(url, headers=tuple((own or {"accept": "*/*"}).items()))
