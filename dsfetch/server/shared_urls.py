"""One request and one download for all of a server's clients that want a URL at one time."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from dsfetch import progress
from dsfetch.access import OPEN
from dsfetch.digest import key_of
from dsfetch.errors import NoSpaceError
from dsfetch.fetching.pull_through import UrlPull
from dsfetch.fetching.url_requests import (
    OneVersion,
    Opened,
    Short,
    Stored,
    UrlRequests,
    Wanted,
    as_a_whole,
)
from dsfetch.fetching.urls import name_in
from dsfetch.model import FileSpec
from dsfetch.redaction import only_harmless
from dsfetch.server.pulls import Pulls
from dsfetch.server.threads import Threads
from dsfetch.session import Session
from dsfetch.text import human_size
from dsfetch.transfer.protocols.body import length_in

T = TypeVar("T")
_MOST_THREADS = 256
_KEPT_FOR_A_RETRY = 10  # seconds for which a download that nobody follows is not stopped


class Download:
    def __init__(self, pull: UrlPull, first: Opened, spent: int) -> None:
        self.pull, self.first, self.spent = pull, first, spent
        self.left_at, self.followers = time.monotonic(), 0

    @contextmanager
    def followed(self) -> Iterator[UrlPull]:
        self.followers += 1
        try:
            yield self.pull
        finally:
            self.left_at, self.followers = time.monotonic(), self.followers - 1


Outcome = Stored | Short | Opened | Download


class SharedUrls:
    """Use it only in the event loop."""

    def __init__(self, session: Session, requests: UrlRequests, pulls: Pulls) -> None:
        self._session, self._requests, self._pulls = session, requests, pulls
        self._asking: dict[Wanted, asyncio.Task[Outcome]] = {}
        self._downloads: dict[Download, Wanted] = {}
        self._chores: set[asyncio.Future[None]] = set()
        self._threads = Threads(_MOST_THREADS)

    async def in_a_thread(self, work: Callable[[], T]) -> T:
        """For what waits on the network. It must hold up no file, and not the server's exit."""
        return await self._threads.run(work)

    async def get(self, wanted: Wanted) -> Outcome:
        if wanted.is_whole and (download := self._running(wanted)):
            return download
        if (task := self._asking.get(wanted)) is None:
            task = self._asking[wanted] = asyncio.create_task(self._ask(wanted))
        return await asyncio.shield(task)

    async def get_alone(self, wanted: Wanted) -> Stored | Short | Opened:
        return await self.in_a_thread(partial(self._requests.ask, wanted, may_use_copy=False))

    def may_spend(self, count: int) -> bool:
        """If so, it is counted towards --max-pull."""
        if has_room := self._pulls.has_room(count):
            self._pulls.spend(count)
        return has_room

    def spend(self, count: int) -> None:
        if not self.may_spend(count):
            raise NoSpaceError("That would exceed --max-pull.")

    def tidy(self) -> None:
        """Call it often."""
        for download in list(self._downloads):
            pull, spent = download.pull, download.spent
            download.spent = pull.arrived if pull.error else max(spent, pull.arrived)
            self._pulls.spend(download.spent - spent)
            has_grown = download.spent > spent  # so it stated no size
            if has_grown and (not self._pulls.has_room(-1) or self._pulls.is_disk_nearly_full()):
                pull.fail(NoSpaceError("There is no room for the rest."))
            is_left = time.monotonic() > download.left_at + _KEPT_FOR_A_RETRY
            is_over = pull.ended_at is not None and time.monotonic() > pull.ended_at + 1
            if not download.followers and (is_left or is_over):
                del self._downloads[download]
                self._pulls.spend(min(0, pull.arrived - download.spent) if not pull.blob() else 0)
                self._later(download.first.close)
                self._later(pull.close)

    def stop(self) -> None:
        for action in (UrlPull.cancel, UrlPull.close):
            for download in self._downloads:
                action(download.pull)

    def _later(self, work: Callable[[], None]) -> None:
        self._chores.add(task := asyncio.ensure_future(self._threads.run(work)))
        task.add_done_callback(self._chores.discard)

    def _running(self, wanted: Wanted) -> Download | None:
        own = _without_conditions(wanted)
        found = (download for download, other in self._downloads.items() if other == own)
        return next((download for download in found if download.pull.ended_at is None), None)

    async def _ask(self, wanted: Wanted) -> Outcome:
        try:
            outcome = await self.in_a_thread(partial(self._ask_and_make_room, wanted))
        finally:
            del self._asking[wanted]
        if not (isinstance(outcome, Opened) and outcome.is_shared):
            return outcome
        try:
            if running := self._running(wanted):
                self._later(outcome.close)
                return running
            return self._start(_without_conditions(wanted), outcome)
        except BaseException:
            self._later(outcome.close)
            raise

    def _ask_and_make_room(self, wanted: Wanted) -> Stored | Short | Opened:
        outcome = self._requests.ask(wanted)
        if isinstance(outcome, Opened) and outcome.is_shared:
            size = length_in(as_a_whole(outcome.reply)[1]) or 0
            try:
                if self._pulls.is_disk_nearly_full(size):
                    self._session.cap.make_room(size)
                if self._pulls.is_disk_nearly_full(size):
                    raise NoSpaceError("The cache's disk would be nearly full.")
            except BaseException:
                outcome.close()
                raise
        return outcome

    def _start(self, wanted: Wanted, first: Opened) -> Download:
        url, size = wanted.url, length_in(as_a_whole(first.reply)[1])
        self.spend(size or 0)
        progress.note(f"Getting {only_harmless(url).url} ({human_size(size)}).")
        # Its URL names its partial file. Each form of a reply has its own.
        form = f"#{key_of(wanted.headers)}" if wanted.headers else ""
        pull = UrlPull(
            self._session,
            FileSpec(name_in(url), {}, None, (url + form,)),
            [[first.route._replace(opener=OneVersion(self._requests.web, first))]],
            OPEN,
            keep=partial(self._requests.keep, wanted),
            find=lambda: None,
        )
        self._downloads[download := Download(pull, first, size or 0)] = wanted
        return download


def _without_conditions(wanted: Wanted) -> Wanted:
    return wanted._replace(headers=tuple(pair for pair in wanted.headers if pair[0] == "accept"))
