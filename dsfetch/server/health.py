"""/healthz. It needs no token, so it gives no name or path."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

from aiohttp import web

from dsfetch.fetching.downloads import tiers_for
from dsfetch.model import Entry, FileSpec
from dsfetch.server.changes import own_entries
from dsfetch.server.offer import Offer
from dsfetch.server.site import Site
from dsfetch.server.threads import Threads
from dsfetch.session import Session
from dsfetch.store.blobs import Blob, InPlaceBlob
from dsfetch.store.in_place import stamp_of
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
        if problem := offer.session.cap.problem():
            yield problem
        if sender.pulls.is_at_limit:
            yield "A download was refused, because of --max-pull."
        if damaged := sender.relay.damaged():
            yield f"{plural(len(damaged), 'file')} damaged. Run: dsfetch verify --repair"
        failed = list(sender.changed_in_place)
        if lost := sum(_has_lost_files(offer, entry, failed) for entry in own_entries(offer)):
            yield (
                f"Files of {plural(lost, 'dataset')} are missing or changed, and have no URL. "
                "Run: dsfetch verify"
            )


def _has_lost_files(offer: Offer, entry: Entry, failed: Iterable[str]) -> bool:
    """By a sample, and by the hashes of those that could not be sent."""
    session, hashed = offer.session, offer.datasets[entry.name][0].version.hashed
    sample = list(entry.files[:: max(1, len(entry.files) // _SAMPLE)])
    sample += filter(None, map(hashed.get, failed))
    return any(
        not (file.urls or _is_here(session, file) or tiers_for(session, entry, file))
        for file in sample
    )


def _is_here(session: Session, file: FileSpec) -> bool:
    has_content = bool(file.contents) and all(_is_here(session, part) for part in file.contents)
    return has_content or any(map(_seems_right, session.blobs.candidates(file.pin)))


def _seems_right(blob: Blob) -> bool:
    """With no hashing."""
    if not isinstance(blob, InPlaceBlob):
        return True
    try:
        stamp = stamp_of(os.stat(blob.location))
    except OSError:
        return False
    return stamp[0] == blob.stamp[0] and blob.place.verdict(blob.name, stamp) is not False
