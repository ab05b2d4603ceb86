"""Sending a pinned file: from the cache, or as it is pulled."""

from __future__ import annotations

import asyncio
import math

from aiohttp import web

from dsfetch import progress
from dsfetch.digest import Pin
from dsfetch.fetching.advice import is_out_of_reach
from dsfetch.fetching.cache_status import can_share
from dsfetch.fetching.downloads import tiers_for
from dsfetch.fetching.misses import Misses
from dsfetch.fetching.pull_through import Pulls
from dsfetch.fetching.relay import Rehash, Relay
from dsfetch.gating import is_known_as_public
from dsfetch.model import Entry, FileSpec
from dsfetch.resolving.modelscope_mirror import with_modelscope_copies
from dsfetch.server.file_reply import FileReply
from dsfetch.server.offer import Offer
from dsfetch.session import Session
from dsfetch.store.blobs import Blob
from dsfetch.transfer.protocols.body import WRONG_UPSTREAM_HEADER


class Sender:
    def __init__(self, session: Session, misses: Misses, max_pull: float | None) -> None:
        self.relay = Relay(session, checks_all=True)
        self.pulls = Pulls(session, math.inf if max_pull is None else max_pull)
        self._misses = misses

    def reply(self, request: web.Request, pin: Pin, *, may_be_gated: bool) -> FileReply:
        return FileReply(request, self.relay, pin, may_be_gated=may_be_gated)

    async def send(
        self,
        request: web.Request,
        offer: Offer,
        entry: Entry,
        file: FileSpec,
        is_published: bool = True,
    ) -> web.StreamResponse:
        is_allowed, blob, check = await asyncio.to_thread(
            self._look_up, request, offer, entry, file
        )
        if not is_allowed:
            raise web.HTTPNotFound
        may_be_gated = offer.include_gated or is_known_as_public(entry, [file])
        reply = self.reply(request, file.pin, may_be_gated=may_be_gated)
        if blob and not check:
            return await reply.whole(blob)
        if check and (response := await reply.follow(check)) is not None:
            if check.is_damaged and is_published and not check.blob():
                self.pulls.follow(entry, file)  # for the client's next try
            return response
        if not is_published:
            raise web.HTTPNotFound
        if not tiers_for(offer.session, entry, file):
            await asyncio.to_thread(self._misses.of_published, entry, file)
            raise web.HTTPNotFound
        if request.method == "HEAD" and file.size is not None and self.pulls.has_room(file.size):
            return web.Response(
                headers={"Content-Length": str(file.size), "Accept-Ranges": "bytes"}
            )
        [file] = await asyncio.to_thread(with_modelscope_copies, offer.session, entry, [file])
        pull = self.pulls.follow(entry, file)
        if pull and (response := await reply.follow(pull)) is not None:
            return response
        # Only its content is here. A 404 sends dsfetch to by-hash for that.
        if file.contents and can_share(offer.session, file.contents):
            raise web.HTTPNotFound
        if pull is None:
            progress.warn(
                f"Not fetching {file.name} of {entry.name}: that would exceed --max-pull."
            )
            raise web.HTTPInsufficientStorage(text="This would exceed the server's --max-pull.\n")
        if offer.session.settings.offline or is_out_of_reach(pull.error):
            await asyncio.to_thread(self._misses.of_published, entry, file)
        marks = {WRONG_UPSTREAM_HEADER: "1"} if pull.got_wrong_bytes else {}
        raise web.HTTPBadGateway(text="The server could not get this file.\n", headers=marks)

    def _look_up(
        self, request: web.Request, offer: Offer, entry: Entry, file: FileSpec
    ) -> tuple[bool, Blob | None, Rehash | None]:
        """Whether it may be shared; its blob; and the check that this must first pass."""
        if not offer.allows(entry, [file]):
            return False, None, None
        blob = offer.session.blobs.find(file.pin)
        return True, blob, self.relay.check_of(blob) if blob and request.method == "GET" else None
