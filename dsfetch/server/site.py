"""What each group of routes is given."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Protocol, TypeVar

from aiohttp import web

from dsfetch.fetching.misses import Misses
from dsfetch.model import Entry, FileSpec
from dsfetch.server import clients
from dsfetch.server.offer import Offer
from dsfetch.server.sending import Sender
from dsfetch.session import Session

T = TypeVar("T")


class Rules(NamedTuple):
    """What the administrator allows."""

    include_gated: bool = False
    any_repository: bool = True
    allowed_hosts: tuple[str, ...] = ()  # patterns, such as *.example.org
    max_pull: float | None = None
    token: str = ""


class Routes(Protocol):
    def __init__(self, site: Site) -> None: ...

    def add_to(self, app: web.Application) -> None: ...


class Site:
    def __init__(self, session: Session, rules: Rules) -> None:
        self.rules = rules
        self.misses = Misses(session)
        self.offer = Offer(session, include_gated=rules.include_gated)  # replaced at each change
        self.sender = Sender(session, self.misses, rules.max_pull)
        self._page_thread = ThreadPoolExecutor(1, "dsfetch pages")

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
        """For pages. They are made one at a time, in a thread that no file needs."""
        return await asyncio.get_running_loop().run_in_executor(self._page_thread, work, *args)
