"""What each group of routes is given."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar

from aiohttp import web

from dsfetch import progress
from dsfetch.fetching.misses import Misses
from dsfetch.model import Entry, FileSpec
from dsfetch.server import clients
from dsfetch.server.changes import Changes
from dsfetch.server.sending import Sender
from dsfetch.server.threads import Threads
from dsfetch.session import Session

T = TypeVar("T")
_LOOK_EVERY = 1.0  # seconds
_FILES_COME_FIRST = 1.0  # for so many seconds after one is asked for
_REST_PER_WORK, _SHORTEST_REST, _LONGEST_REST = 4, 0.002, 0.1


class Rules(NamedTuple):
    """What the administrator allows."""

    include_gated: bool = False
    any_repository: bool = True
    allowed_hosts: tuple[str, ...] = ()  # patterns, such as *.example.org
    max_pull: float | None = None
    token: str = ""


class Site:
    def __init__(self, session: Session, rules: Rules, own_names: set[str], port: int) -> None:
        """`own_names` and `port` are the server's own address, which is never its mirror."""
        self.rules = rules
        self._first, self._own_address = session, (own_names, port)
        self._changes = Changes(self._new_session, include_gated=rules.include_gated)
        self.offer = self._changes.offer  # replaced at each change
        self.misses = Misses(self.session)
        self.sender = Sender(session, lambda: self.misses, rules.max_pull)
        self._page_thread, self._page_turn = Threads(1), asyncio.Lock()
        self._should_look, self._next_look = asyncio.Event(), asyncio.Event()
        self._should_start_afresh = False

    @property
    def session(self) -> Session:
        """It has the entries of the current offer. Its connections and scheduler never change."""
        return self.offer.session

    def base_url(self, request: web.Request) -> str:
        """The server's address as this client sees it. It ends with a slash."""
        return clients.base_url(request)

    async def send(self, request: web.Request, entry: Entry, file: FileSpec) -> web.StreamResponse:
        """A pinned file: from the cache, or as it is pulled."""
        return await self.sender.send(request, self.offer, entry, file)

    async def after_files(self, work: Callable[..., T], *args: object) -> T:
        """For pages. They are made one at a time, with rests while files are being asked for.

        A thread alone would not do, since Python runs only one at a time.
        """
        async with self._page_turn:
            began = time.monotonic()
            result = await self._page_thread.run(work, *args)
            if (now := time.monotonic()) < self.sender.asked_at + _FILES_COME_FIRST:
                rest = _SHORTEST_REST + _REST_PER_WORK * (now - began)
                await asyncio.sleep(min(rest, _LONGEST_REST))
            return result

    async def refresh(self, patience: float = 1.0) -> None:
        """Wait until the offer has all that was done before this call, but not for long."""
        self._should_look.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._next_look.wait(), patience)

    def reload(self) -> None:
        self._should_start_afresh = True
        self._should_look.set()

    async def follow_changes(self, on_change: Callable[[], None]) -> None:
        thread, failure = Threads(1), ""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_EVERY):
                    await self._should_look.wait()
            self._should_look.clear()
            this_look, self._next_look = self._next_look, asyncio.Event()
            afresh, self._should_start_afresh = self._should_start_afresh, False
            try:
                offer = await thread.run(self._changes.follow, afresh)
            except Exception as exc:  # whatever it is, the last offer is better than none
                if failure != (failure := repr(exc)):
                    progress.warn(f"Cannot follow the changes to the datasets: {exc}")
            else:
                if offer.session is not self.session:
                    self.misses = Misses(offer.session)
                if offer is not self.offer:
                    self.offer, failure = offer, ""
                    on_change()
                if afresh:
                    progress.note("Reloaded.")
            this_look.set()

    def _new_session(self) -> Session:
        first = self._first
        session = Session(first.settings.options)
        for shared in ("cache", "blobs", "credentials", "dialer", "web", "scheduler"):
            setattr(session, shared, getattr(first, shared))
        first.cap.max_size = session.cap.max_size  # it may have been edited
        session.share_cap(first)
        session.mirrors.exclude(*self._own_address)
        return session
