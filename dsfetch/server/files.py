"""The route of a mirror's files: by name, by hash, and in packs."""

from __future__ import annotations

import time
from collections import OrderedDict

from aiohttp import web

from dsfetch.catalog.packs import FOLDER as PACKS
from dsfetch.server import clients, file_reply
from dsfetch.server.offer import Offered
from dsfetch.server.site import Site
from dsfetch.store.stamps import NO_STAMP

_BEGUN_SECONDS, _MOST_BEGUN = 3600, 10_000


class FileRoutes:
    """Its route takes any path, so it is added last."""

    def __init__(self, site: Site) -> None:
        self._site = site
        # By client and path: the hash of the file that it has begun, and when.
        self._begun: OrderedDict[tuple[str, str], tuple[str, float]] = OrderedDict()

    def add_to(self, app: web.Application) -> None:
        app.router.add_get("/{path:.+}", self._get)

    async def _get(self, request: web.Request) -> web.StreamResponse:
        site, path = self._site, request.match_info["path"]
        if path.startswith(f"by-hash/{PACKS}"):
            return await site.sender.send_pack(request, site.offer, path)
        if not (found := site.offer.file_at(path)):
            await site.refresh()  # it may have been added a moment ago
            if not (found := site.offer.file_at(path)):
                raise web.HTTPNotFound
        found = self._as_begun(request, path, found)
        return await site.sender.send(request, site.offer, *found)

    def _as_begun(self, request: web.Request, path: str, found: Offered) -> Offered:
        """A client that resumes by name gets the rest of the same file, if the name has moved."""
        client, now = clients.if_unchecking(request), time.monotonic()
        if client is None or "If-Range" in request.headers:
            return found
        key, pin = (client, path), found.file.pin.hex
        if not file_reply.is_resuming(request):
            self._begun.pop(key, None)
            if found.file.size is None or found.file.size > NO_STAMP:
                self._begun[key] = pin, now
                if len(self._begun) > _MOST_BEGUN:
                    self._begun.popitem(last=False)
            return found
        begun, since = self._begun.get(key, (pin, now))
        if begun == pin or now > since + _BEGUN_SECONDS:
            return found
        if earlier := self._site.offer.with_hash(begun):
            return earlier
        raise web.HTTPConflict(text="This file has changed. Delete your part, and start again.\n")
