"""The lists of what a server has. Each is made once for an offer, and not for each request."""

from __future__ import annotations

import asyncio
import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from aiohttp import web

from dsfetch.catalog.index import INDEX_FILE, SUMS_FILE, Index, Listed, compressed
from dsfetch.catalog.lab_names import ENTRIES_PATH, NAMES_PATH, name_files
from dsfetch.mirror import contents
from dsfetch.model import Entry, FileSpec, Provenance
from dsfetch.server.offer import Offer
from dsfetch.server.site import Site
from dsfetch.server.threads import Threads
from dsfetch.session import Session

_JSON = "application/json"
_INDEX_PATIENCE, _NAMES_PATIENCE = 4.0, 1.0  # seconds; then the last one is sent


class _Document(NamedTuple):
    packed: bytes  # with gzip
    data: bytes
    tag: str
    kind: str

    @classmethod
    def of(cls, data: bytes, kind: str) -> _Document:
        return cls(compressed(data), data, hashlib.sha256(data).hexdigest()[:32], kind)

    def reply_to(self, request: web.Request) -> web.Response:
        headers = {
            "ETag": f'W/"{self.tag}"',
            "Cache-Control": "no-cache",
            "Vary": "Accept-Encoding",
        }
        if any(tag.value == self.tag for tag in request.if_none_match or ()):
            return web.Response(status=304, headers=headers)
        headers["Content-Type"] = self.kind
        if "gzip" in request.headers.get("Accept-Encoding", "").lower():
            return web.Response(body=self.packed, headers=headers | {"Content-Encoding": "gzip"})
        return web.Response(body=self.data, headers=headers)


_Documents = dict[str, _Document]


class _Kept:
    """Documents that are made again, in a thread of their own, when the offer has changed."""

    def __init__(self, site: Site, make: Callable[[Offer], _Documents]) -> None:
        self._site, self._make, self._thread = site, make, Threads(1)
        self._documents: _Documents = {}
        self._offer: Offer | None = None
        self._update: asyncio.Task[None] | None = None

    def update(self) -> asyncio.Task[None]:
        if self._update is None or self._update.done():
            self._update = asyncio.create_task(self._catch_up())
        return self._update

    async def latest(self, patience: float) -> _Documents:
        await self._site.refresh(patience)
        with suppress(TimeoutError):
            async with asyncio.timeout(patience if self._documents else None):
                for _ in range(2):  # the first may have begun before the change
                    if self._offer is not self._site.offer:
                        await asyncio.shield(self.update())
        return self._documents

    async def _catch_up(self) -> None:
        offer = self._site.offer
        self._documents, self._offer = await self._thread.run(self._make, offer), offer


class IndexRoutes:
    def __init__(self, site: Site) -> None:
        self._indexes, self._names = _Kept(site, self._make_indexes), _Kept(site, self._make_names)
        self._last_index: tuple[Index | None, _Documents] = None, {}
        self._last_names: tuple[list[Entry] | None, _Documents] = None, {}

    def add_to(self, app: web.Application) -> None:
        for path in (INDEX_FILE, SUMS_FILE):
            app.router.add_get(f"/{path}", self._index)
        for path in (NAMES_PATH, ENTRIES_PATH + "{key}"):
            app.router.add_get(f"/{path}", self._name_file)

    def prepare(self) -> None:
        """Clients do not wait long for the names."""
        self._names.update()

    async def _index(self, request: web.Request) -> web.Response:
        return (await self._indexes.latest(_INDEX_PATIENCE))[request.path[1:]].reply_to(request)

    async def _name_file(self, request: web.Request) -> web.Response:
        if document := (await self._names.latest(_NAMES_PATIENCE)).get(request.path[1:]):
            return document.reply_to(request)
        raise web.HTTPNotFound

    def _make_indexes(self, offer: Offer) -> _Documents:
        index = replace(offer.entries(), files=dict(_stored_files(offer)))
        if index != self._last_index[0]:
            documents = {
                INDEX_FILE: _Document.of(index.to_json(indent=None), _JSON),
                SUMS_FILE: _Document.of(index.to_sums(), "text/plain; charset=utf-8"),
            }
            self._last_index = index, documents
        return self._last_index[1]

    def _make_names(self, offer: Offer) -> _Documents:
        index = offer.entries()
        named = [entry for entry in index.entries if entry.provenance is not Provenance.HUB]
        if named != self._last_names[0]:
            files = name_files(index)
            self._last_names = named, {path: _Document.of(files[path], _JSON) for path in files}
        return self._last_names[1]


def _stored_files(offer: Offer) -> Iterator[tuple[str, Listed]]:
    """By their names alone. Each is checked when it is sent."""
    index = offer.entries()
    for entry in index.entries:
        named = contents.by_name(index, entry)
        for file in entry.files:
            if listed := _listed(offer.session, entry, file):
                is_named = file.name in named
                paths = [contents.named_path(entry.name, file)]
                yield from (
                    (p, listed) for p in (paths if is_named else contents.hash_paths(listed))
                )
                continue
            parts = [_listed(offer.session, entry, part) for part in file.contents]
            for part in filter(None, parts if all(parts) else ()):
                yield from ((path, part) for path in contents.hash_paths(part))


def _listed(session: Session, entry: Entry, file: FileSpec) -> Listed | None:
    for blob in session.blobs.candidates(file.pin):
        with suppress(OSError):
            return Listed(
                blob.sha256, os.path.getsize(blob.location), entry.name, file.pin.hex[:64]
            )
    return None
