"""/healthz. It needs no token, so it gives no name or path."""

from __future__ import annotations

import os
from collections.abc import Iterator

from aiohttp import web

from dsfetch.fetching.downloads import tiers_for
from dsfetch.model import Entry, FileSpec
from dsfetch.server.changes import own_entries
from dsfetch.server.site import Site
from dsfetch.server.threads import Threads
from dsfetch.session import Session
from dsfetch.text import plural

HEALTH_PATH = "/healthz"
_SAMPLE = 16  # files of each dataset


class HealthRoutes:
    def __init__(self, site: Site) -> None:
        self._site, self._thread = site, Threads(1)

    def add_to(self, app: web.Application) -> None:
        app.router.add_get(HEALTH_PATH, self._health)

    async def _health(self, request: web.Request) -> web.Response:
        await self._site.refresh()
        problems = await self._thread.run(lambda: list(self._problems()))
        text = "".join(f"{line}\n" for line in problems or ["ok"])
        return web.Response(status=503 if problems else 200, text=text)

    def _problems(self) -> Iterator[str]:
        offer, sender = self._site.offer, self._site.sender
        if not offer.session.cache.exists:
            yield "The cache has been emptied or removed, or its disk is not mounted."
        elif sender.pulls.is_disk_nearly_full():
            yield "The disk is nearly full, so nothing is downloaded. Free space, or set max_size."
        if sender.pulls.is_at_limit:
            yield "A download was refused, because of --max-pull."
        if damaged := sender.relay.damaged():
            yield f"{plural(len(damaged), 'file')} damaged. Run: dsfetch verify --repair"
        if lost := sum(_has_lost_files(offer.session, entry) for entry in own_entries(offer)):
            yield (
                f"Files of {plural(lost, 'dataset')} are missing or changed, and have no URL. "
                "Run: dsfetch verify"
            )


def _has_lost_files(session: Session, entry: Entry) -> bool:
    sample = entry.files[:: max(1, len(entry.files) // _SAMPLE)]
    return any(
        not (file.urls or _is_here(session, file) or tiers_for(session, entry, file))
        for file in sample
    )


def _is_here(session: Session, file: FileSpec) -> bool:
    has_content = bool(file.contents) and all(_is_here(session, part) for part in file.contents)
    found = session.blobs.candidates(file.pin)
    return has_content or any(file.size in (None, _size_of(blob.location)) for blob in found)


def _size_of(path: str) -> int:
    try:
        return os.path.getsize(path)
    except OSError:
        return -1
