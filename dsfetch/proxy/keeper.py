"""Storing the replies that have no pin, as remembered URLs or in a recording."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable
from contextlib import ExitStack
from queue import Queue
from typing import NamedTuple
from urllib.parse import urlsplit

from dsfetch import fs, progress
from dsfetch.access import OPEN
from dsfetch.catalog.lookup.pin_index import Match
from dsfetch.digest import Digest, Hasher
from dsfetch.error_replies import in_place_of
from dsfetch.errors import DsfetchError
from dsfetch.fetching import http_caching, remembered
from dsfetch.fetching.holding import hold_blobs
from dsfetch.fetching.pull_through import Received
from dsfetch.fetching.urls import moved_on, name_in
from dsfetch.model import UNREGISTERED
from dsfetch.proxy import redaction
from dsfetch.proxy.peer import Request
from dsfetch.proxy.record.recorder import Recorder, Start
from dsfetch.proxy.summary import Summary
from dsfetch.retention.holds import Holder
from dsfetch.session import Session
from dsfetch.store.blobs import SMALL, Blob

_BACKLOG = 64  # replies, of which each may be in memory
_HASH_IN_NAME = re.compile(r"-([0-9a-f]{8,64})\.pth?$")  # as PyTorch names its weights


class Asked(NamedTuple):
    """A request, and what is to become of its reply."""

    request: Request
    url: str  # that the program chose itself, before any redirect
    has_login: bool
    recorder: Recorder | None
    starts: set[Start]  # for the recorder
    moving: Match | None  # a shipped pin that its reply may have left

    @property
    def shown(self) -> str:
        return redaction.shown(self.url, redaction.secrets_in(self.url, self.request.headers))

    @property
    def lasting_urls(self) -> list[str]:
        """Where a redirect has led counts too, unless that is signed."""
        last = self.request.url
        return list(dict.fromkeys([self.url, last] if "?" not in last else [self.url]))

    def wants(self, headers: http_caching.Headers) -> bool:
        """Whether the keeper should be given such a reply."""
        return bool(self.recorder or self.moving) or self.may_remember(headers)

    def may_remember(self, headers: http_caching.Headers) -> bool:
        is_private = self.has_login or http_caching.is_private(self.request.headers)
        return not is_private and http_caching.may_keep(headers)


Finish = Callable[[ExitStack], Received]  # its file lasts until the stack is closed


class Keeper:
    """It has a thread of its own, so that a slow disk does not delay the program."""

    def __init__(self, session: Session, summary: Summary) -> None:
        self._session, self._summary = session, summary
        self._queue: Queue[tuple[Asked, Finish, threading.Event] | None] = Queue(_BACKLOG)
        self._unwritten: dict[str, threading.Event] = {}  # by URL
        self._thread = threading.Thread(target=self._work, name="dsfetch keeper", daemon=True)
        self._thread.start()

    def keep_later(self, asked: Asked, finish: Finish) -> None:
        self._unwritten[asked.url] = written = threading.Event()
        self._queue.put((asked, finish, written))

    def wait_for(self, url: str) -> None:
        if written := self._unwritten.get(url):
            written.wait()

    def keep(self, asked: Asked, received: Received) -> Blob | None:
        """None if it is not to be stored. Its file is then where it was."""
        return self._keep_all([(asked, received)])[0]

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join()

    def _work(self) -> None:
        is_last = False
        while not is_last:
            waiting = [self._queue.get() for _ in range(max(1, self._queue.qsize()))]
            tasks, is_last = list(filter(None, waiting)), None in waiting
            try:
                with ExitStack() as stack:
                    self._keep_all([(asked, finish(stack)) for asked, finish, _ in tasks])
            except Exception as error:  # with no thread, the program would wait for ever
                for asked, _, _ in tasks:
                    self.cannot_store(asked, error)
            finally:
                for asked, _, written in tasks:
                    if self._unwritten.get(asked.url) is written:
                        del self._unwritten[asked.url]
                    written.set()

    def only_passed_on(self, asked: Asked) -> None:
        self._summary.passed_on[asked.request.origin.host] = None

    def cannot_store(self, asked: Asked, error: Exception) -> None:
        """The program gets its reply all the same."""
        self.only_passed_on(asked)
        if asked.recorder:
            asked.recorder.cannot_store(asked.starts, error)
        else:
            reason = error.message if isinstance(error, DsfetchError) else _in_words(error)
            self._summary.say_once(progress.warn, f"dsfetch cannot keep a download: {reason}")

    def _keep_all(self, replies: list[tuple[Asked, Received]]) -> list[Blob | None]:
        blobs: list[Blob | None] = []
        wanted = []
        for asked, received in replies:
            if asked.moving:  # so that it is stored under the pin's kind of hash too
                received = received._replace(digest=_digest_for(asked.moving, received))
            is_pinned = bool(asked.moving and received.digest.meets(asked.moving.file.pin))
            is_fit = self._is_fit(asked, received)
            if asked.recorder:
                blobs.append(asked.recorder.store(asked.request, asked.starts, received))
                if blobs[-1] and is_fit:
                    self._save(_copies_of(asked, received))
            elif is_fit:
                blobs.append(Blob(self._session.cache.home, received.digest.sha256))
                wanted.append((asked, received))
            else:
                blobs.append(None)
            self._count(asked, received.digest, is_pinned=is_pinned, is_kept=bool(blobs[-1]))
        if wanted:
            self._remember(wanted)
        return blobs

    def _remember(self, replies: list[tuple[Asked, Received]]) -> None:
        session, small = self._session, []
        copies = [copy for reply in replies for copy in _copies_of(*reply)]
        hold_blobs(session, [(Holder(UNREGISTERED, copy.key), copy.sha256) for copy in copies])
        for _, (data, digest, *_) in replies:
            if isinstance(data, bytearray):
                small.append((data, digest, OPEN))
            else:
                session.blobs.commit(data, digest)
        if small:
            session.blobs.commit_group(small)
        self._save(copies)

    def _save(self, copies: list[remembered.Copy]) -> None:
        """The user may have imported a file for it meanwhile."""
        session = self._session
        remembered.save(session, [c for c in copies if not remembered.is_imported(session, c.url)])

    def _is_fit(self, asked: Asked, received: Received) -> bool:
        if received.access != OPEN or not asked.may_remember(received.headers):
            return False
        head, name, digest = received.head(SMALL), name_in(asked.url), received.digest
        if (found := _HASH_IN_NAME.search(name)) and not digest.sha256.startswith(found[1]):
            progress.warn(f"{asked.shown} lacks the hash that its name states. It may be damaged.")
            return False
        is_wrong = in_place_of(name, head[: 1 << 16], digest.size, may_be_a_page=True)
        return not (is_wrong or redaction.holds_a_secret(head, ()))

    def _count(self, asked: Asked, digest: Digest, *, is_pinned: bool, is_kept: bool) -> None:
        summary, host = self._summary, urlsplit(asked.url).hostname or ""
        if asked.moving and is_pinned:
            summary.fetched[digest.sha256] = asked.moving.entry.full_name, digest.size
            return
        if asked.moving:
            summary.say_once(progress.warn, moved_on(asked.url, asked.moving))
        if is_kept:
            summary.fetched_unverified[asked.url] = host, digest.size
        else:
            summary.passed_on[host] = None


def _copies_of(asked: Asked, got: Received) -> list[remembered.Copy]:
    request = asked.request.headers
    copies = (
        remembered.fetched_copy(
            url, got.digest, source=got.source, reply=got.headers, request=request
        )
        for url in asked.lasting_urls
    )
    return [copy._replace(is_recorded=bool(asked.recorder)) for copy in copies]


def _digest_for(match: Match, received: Received) -> Digest:
    hasher = Hasher(match.file.hashes, received.digest.size)
    with fs.open_data(received.data) as stream:
        for chunk in fs.chunks_of(stream):
            hasher.update(chunk)
    return hasher.digest()


def _in_words(error: Exception) -> str:
    where, why = getattr(error, "filename", None), getattr(error, "strerror", None) or error
    return f"{where}: {why}." if where else f"{why}."
