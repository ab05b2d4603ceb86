"""Passing on the reply to a GET, with a copy. If it is cut or slow, the scheduler takes over.

So an API call or a quick download is still one request, and a link that works once still works.
"""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack

import h11

from dsfetch.access import Access
from dsfetch.errors import DsfetchError, NoSpaceError
from dsfetch.fetching.pull_through import Received, UrlPull
from dsfetch.fetching.relay import NO_PREFIX
from dsfetch.proxy.answer import KeptBack
from dsfetch.proxy.keeper import Asked, Keeper
from dsfetch.proxy.peer import QUIET, Peer
from dsfetch.proxy.upstream import Reply, Upstream, send_head
from dsfetch.proxy.url_pulls import file_for
from dsfetch.session import Session
from dsfetch.store.blobs import SMALL
from dsfetch.text import human_size
from dsfetch.transfer.disk.spool import Spool
from dsfetch.transfer.policy.tuning import Tuning
from dsfetch.transfer.protocols.body import length_in, version_in
from dsfetch.transfer.replies import Fault

_FIRST_LOOK = 0.4  # seconds spent waiting for the host, before its speed is judged
_WORTH_SHARING = 2.0  # seconds left
_STALLED = 3.0
_TRICKLED_FROM = 1 << 16  # the end of a larger file is kept back, to be sent during an outage
_SPACE_CHECK_EVERY = 8 << 20


class Passing:
    """One reply. After `send`, the program has all of it, or `pull` must give the rest."""

    def __init__(
        self, session: Session, keeper: Keeper, client: Peer, asked: Asked, reply: Reply
    ) -> None:
        self.size = length_in(reply.headers)
        self.had = NO_PREFIX  # what has arrived. `out` may still have the end of it
        self.out = KeptBack(client, is_kept=(self.size or 0) > _TRICKLED_FROM)
        self._session, self._keeper, self._client = session, keeper, client
        self._asked, self._reply = asked, reply
        self._version, self._is_kept = version_in(reply.headers), asked.wants(reply.headers)
        self._spool: Spool | None = None
        self._access: Access | None = None
        self._waited = self._silence = 0.0
        self._pull: UrlPull | None = None
        self._seeded = 0

    @property
    def arrived(self) -> int:
        return self._pull.arrived if self._pull and self._spool is None else self.had.size

    @property
    def is_left_to_resume(self) -> bool:
        return self._is_kept and self._can_resume and self.arrived > SMALL

    def start_a_copy(self, access: Access) -> bool:
        """False if the cache cannot take it."""
        try:
            self._check_space(self.size or 0)
            partials = self._session.cache.folder("") / "partial"
        except (OSError, DsfetchError) as error:
            self._cannot_store(error)
            return False
        self._spool, self._access = (
            Spool(partials, file_for(self._asked, self._reply), SMALL),
            access,
        )
        self._spool.size, self._spool.version = self.size, self._version
        self._spool.restrict(access)
        return True

    def send(
        self,
        upstream: Upstream,
        stack: ExitStack,
        follow: Callable[[], AbstractContextManager[UrlPull]] | None,
        early: list[h11.Data],
    ) -> UrlPull | None:
        """`follow` starts the scheduler, if that may be used. `early` has been read already."""
        try:
            send_head(self._client, self._reply)
            for event in early:
                self._take(event.data)
            try:
                if self._copy(upstream, stack, follow):
                    return None
            except Fault:
                if not (follow and self._spool) or upstream.is_interrupted:
                    raise
                if self._pull is None or self._pull.error:
                    self._leave_spool(is_wanted=self._can_resume)  # the scheduler takes it over
                    self._pull = stack.enter_context(follow())
            upstream.close()
            self._leave_spool(is_wanted=False)
            return self._pull
        finally:
            if self._spool:
                self._keeper.only_passed_on(self._asked)
            self._leave_spool(is_wanted=self.is_left_to_resume and not self._pull)

    @property
    def _can_resume(self) -> bool:
        return bool(self._version) and self.size is not None

    def _copy(
        self,
        upstream: Upstream,
        stack: ExitStack,
        follow: Callable[[], AbstractContextManager[UrlPull]] | None,
    ) -> bool:
        """False once the scheduler has shown that it gets the same file."""
        since = time.monotonic()
        for event in upstream.body(QUIET):
            self._waited += (waited := time.monotonic() - since)
            self._silence = 0 if event else self._silence + waited
            if isinstance(event, h11.EndOfMessage):
                self._finish(event)
                break
            self._take(event.data if event else b"")
            if pull := self._pull:
                if pull.arrived > self._seeded and version_in(pull.headers) == self._version:
                    return False
            elif follow and self._spool and self._is_slow():
                try:
                    self._spool.save()
                    self._seeded, self._pull = self.had.size, stack.enter_context(follow())
                except (OSError, DsfetchError):
                    follow = None
            since = time.monotonic()
        return True

    def _is_slow(self) -> bool:
        if not self._can_resume or self._reply.headers.get("accept-ranges") == "none":
            return False
        left = (self.size or 0) - self.had.size
        is_long = left * self._waited > _WORTH_SHARING * self.had.size and left > _TRICKLED_FROM
        return self._silence >= _STALLED or (self._waited >= _FIRST_LOOK and is_long)

    def _take(self, data: bytes) -> None:
        at, self.had = self.had.size, self.had.then(data)
        if self._spool and data:
            try:
                if (
                    self.size is None
                    and at // _SPACE_CHECK_EVERY < self.had.size // _SPACE_CHECK_EVERY
                ):
                    self._check_space(at)
                with self._spool.lock:
                    self._spool.write(at, memoryview(data))
            except (OSError, DsfetchError) as error:
                self._leave_spool(is_wanted=False)
                self._cannot_store(error)
        if self.had.size == self.size:  # with its last byte, the program may end
            self._hand_to_keeper()
        self.out.send(data)

    def _finish(self, end: h11.EndOfMessage) -> None:
        # A reply with no length and no chunks looks the same when it is cut.
        if (
            self.size is not None
            or "transfer-encoding" in self._reply.headers
            or self._asked.recorder
        ):
            self._hand_to_keeper()
        self.out.flush()
        self._client.send(end)

    def _hand_to_keeper(self) -> None:
        spool, access = self._spool, self._access
        if spool is None or access is None or not self._is_kept:
            return
        self._spool = None
        source, headers = self._reply.request.url, self._reply.headers

        def finish(stack: ExitStack) -> Received:
            stack.callback(spool.remove)
            digest = spool.digest(lambda: False)
            assert digest
            return Received(spool.finish(), digest, source, headers, access)

        self._keeper.keep_later(self._asked, finish)

    def _cannot_store(self, error: Exception) -> None:
        if self._is_kept:
            self._keeper.cannot_store(self._asked, error)
        else:
            self._keeper.only_passed_on(self._asked)

    def _leave_spool(self, *, is_wanted: bool) -> None:
        spool, self._spool = self._spool, None
        if spool:
            spool.release() if is_wanted else spool.remove()

    def _check_space(self, size: int) -> None:
        """The program will save a copy of its own, perhaps on the same disk."""
        if size <= SMALL or not self._session.settings.options.get("space_check", True):
            return
        folder, shown = self._session.cache.folder(""), self._asked.shown
        if self.size is None and size > Tuning().most_unsized:
            raise NoSpaceError(f"{shown} gives no size, and is past {human_size(size)}.")
        if self.size is not None:
            self._session.cap.make_room(size)
        if 2 * size > (free := shutil.disk_usage(folder).free):
            raise NoSpaceError(f"{shown} is too large for the {human_size(free)} free in {folder}.")
