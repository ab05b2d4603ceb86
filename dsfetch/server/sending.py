"""Sending a pinned file: from the cache, or as it is pulled."""

from __future__ import annotations

import asyncio
import hashlib
import math
import os
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress

from aiohttp import web

from dsfetch import fs, progress
from dsfetch.digest import Pin
from dsfetch.errors import DsfetchError, NoSpaceError
from dsfetch.fetching.advice import is_out_of_reach
from dsfetch.fetching.cache_status import can_share
from dsfetch.fetching.downloads import tiers_for
from dsfetch.fetching.misses import Misses
from dsfetch.fetching.pull_through import Pull
from dsfetch.fetching.relay import Rehash, Relay
from dsfetch.gating import is_known_as_public
from dsfetch.mirror import contents
from dsfetch.model import Entry, FileSpec
from dsfetch.resolving.modelscope_mirror import with_modelscope_copies
from dsfetch.server import file_reply, log, memory
from dsfetch.server.file_reply import FileReply
from dsfetch.server.offer import Offer, Offered
from dsfetch.server.pulls import Pulls
from dsfetch.server.threads import Threads
from dsfetch.session import Session
from dsfetch.store.blobs import Blob
from dsfetch.store.stamps import NO_STAMP
from dsfetch.transfer.protocols.body import WRONG_UPSTREAM_HEADER

_NO_ROOM = "The server has no room to download this file. Its log says why.\n"


class Sender:
    def __init__(
        self, session: Session, misses: Callable[[], Misses], max_pull: float | None
    ) -> None:
        self.relay = Relay(session, checks_all=True)
        self.pulls = Pulls(session, math.inf if max_pull is None else max_pull)
        self.asked_at = -math.inf  # when a file last was
        self.changed_in_place: deque[str] = deque(maxlen=100)  # the hashes of the latest
        session.cap.start_serving()
        self._session, self._misses = session, misses
        self._quick = Threads(16)  # for what never reads a large file or waits for the network
        self._hashing, self._starting = Threads(64), Threads(16)

    async def tend(self) -> None:
        """For as long as the server runs."""
        await asyncio.gather(
            _repeat(self.pulls.tend, 0.2),
            _repeat(self._tend_cache, 2),
            _repeat(memory.give_back, 5),
        )

    def _tend_cache(self) -> None:
        self.relay.forget_old_checks()
        self._session.blobs.forget()
        self._session.cap.tend()

    def reply(
        self, request: web.Request, pin: Pin, *, may_be_gated: bool, headers: Mapping[str, str] = {}
    ) -> FileReply:
        means = file_reply.Means(self._session, self.relay, self._quick, self._hashing)
        return FileReply(request, means, pin, may_be_gated=may_be_gated, headers=headers)

    async def send_pack(self, request: web.Request, offer: Offer, path: str) -> web.StreamResponse:
        """After a 404 the client asks for each file, and those are pulled."""

        def read() -> bytes | None:
            if (found := offer.pack_at(path)) and offer.allows(found[0], found[1].members):
                for member in found[1].members if request.method == "GET" else ():
                    self._session.cap.mark_used(member.pin.hex)
                return contents.pack_bytes(offer.session, found[1])
            return None

        self.asked_at = time.monotonic()
        if (data := await self._hashing.run(read)) is None:
            raise web.HTTPNotFound
        return file_reply.from_memory(request, data)

    async def send(
        self,
        request: web.Request,
        offer: Offer,
        entry: Entry,
        file: FileSpec,
        is_published: bool = True,
    ) -> web.StreamResponse:
        self.asked_at = time.monotonic()
        if not offer.allows(entry, [file]):
            raise web.HTTPNotFound
        tag = {"ETag": f'"{file.pin.hex}"'} if file.shows_damage else {}
        if not file_reply.is_resuming(request) and (small := self._read_small(file)):
            self._session.cap.mark_used(file.pin.hex)
            return file_reply.from_memory(request, small[0], tag, small[1])
        with self._session.cap.using(file.pin.hex):
            return await self._send_large(request, offer, Offered(entry, file, is_published), tag)

    async def _send_large(
        self, request: web.Request, offer: Offer, offered: Offered, tag: Mapping[str, str]
    ) -> web.StreamResponse:
        """Or a small one that is missing, damaged or asked for in part."""
        entry, file, is_published = offered
        may_be_gated = offer.include_gated or is_known_as_public(entry, [file])
        reply = self.reply(request, file.pin, may_be_gated=may_be_gated, headers=tag)
        blob, check = await self._look_up(file.pin, is_sent=request.method == "GET")
        if blob and not check:
            return await reply.whole(blob)
        if check and (response := await reply.follow(check)) is not None:
            if check.is_damaged and is_published:  # for the client's next try
                await self._hashing.run(self._mend, check, offer.session, entry, file)
            return response
        if not is_published:
            raise web.HTTPNotFound
        return await self._pull(request, reply, offer.session, entry, file)

    def _read_small(self, file: FileSpec) -> tuple[bytes, float] | None:
        """With its time. This is done on the event loop: a change of thread would cost more."""
        pin = file.pin
        if pin.algorithm != "sha256" or file.size is None or file.size > NO_STAMP:
            return None
        for root in self._session.cache.roots:
            try:
                with Blob(root, pin.hex).open() as stream:
                    data, status = stream.read(file.size + 1), os.fstat(stream.fileno())
            except OSError:
                continue
            if hashlib.sha256(data).hexdigest() == pin.hex:
                return data, status.st_mtime
        return None

    async def _look_up(self, pin: Pin, *, is_sent: bool) -> tuple[Blob | None, Rehash | None]:
        """Its blob, or the check that this must first pass."""
        blobs, relay = self._session.blobs, self.relay

        def quickly() -> tuple[Blob | None, Rehash | None] | None:
            found_here = blobs.candidates(pin)
            usable = (b for b in found_here if b.may_change or fs.may(b.location, os.R_OK))
            if (blob := next(usable, None)) is None:
                return None, None
            if blob.may_change:  # it may be on a slow disk, and may need hashing
                return None
            if check := relay.check_of(blob):
                return (None, check) if is_sent else None
            if found := blobs.find(pin):
                return found, relay.check_of(found) if is_sent and found != blob else None
            return None, relay.check_of(blob, is_suspect=True) if is_sent else None

        def slowly() -> tuple[Blob | None, Rehash | None]:
            if (blob := blobs.find(pin)) is None and pin.hex not in self.changed_in_place:
                for lost in blobs.in_place(pin):
                    self.changed_in_place.append(pin.hex)
                    progress.warn(f"{lost.location} {lost.problem()}, so it is not sent.")
            return blob, relay.check_of(blob) if blob and is_sent else None

        try:
            return await self._quick.run(quickly) or await self._hashing.run(slowly)
        except FileNotFoundError:  # it was deleted just now
            return None, None

    def _mend(self, check: Rehash, session: Session, entry: Entry, file: FileSpec) -> None:
        with suppress(NoSpaceError):
            if not check.blob() and tiers_for(session, entry, file):
                self.pulls.start(session, entry, file)

    async def _pull(
        self, request: web.Request, reply: FileReply, session: Session, entry: Entry, file: FileSpec
    ) -> web.StreamResponse:
        def start() -> Pull | None:
            if not tiers_for(session, entry, file):
                self._misses().of_published(entry, file)
                raise web.HTTPNotFound
            if request.method == "HEAD" and file.size is not None:
                self.pulls.check_limit(entry, file)
                return None
            return self.pulls.start(session, entry, *with_modelscope_copies(session, entry, [file]))

        error: Exception | None
        try:
            pull = self.pulls.under_way(file) if request.method == "GET" else None
            if (pull := pull or await self._starting.run(start)) is None:
                headers = {"Content-Length": str(file.size), "Accept-Ranges": "bytes"}
                return web.Response(headers=headers)
            if (response := await reply.follow(pull)) is not None:
                return response
            error = pull.error
        except NoSpaceError as refusal:
            progress.warn(refusal.message)
            pull, error = None, refusal
        # Only its content is here. A 404 sends dsfetch to by-hash for that.
        if file.contents and can_share(session, file.contents):
            raise web.HTTPNotFound
        if pull is None or pull.lacked_space:
            raise web.HTTPInsufficientStorage(text=_NO_ROOM)
        if error is None:  # it came, and has already been dropped
            raise web.HTTPServiceUnavailable(headers=file_reply.TRY_AGAIN)
        if session.settings.offline or is_out_of_reach(error):
            await self._starting.run(self._misses().of_published, entry, file)
        marks = {WRONG_UPSTREAM_HEADER: "1"} if pull.got_wrong_bytes else {}
        raise web.HTTPBadGateway(text="The server could not get this file.\n", headers=marks)


async def _repeat(chore: Callable[[], None], seconds: float) -> None:
    thread = Threads(1)
    while True:
        await asyncio.sleep(seconds)
        try:
            await thread.run(chore)
        except (OSError, DsfetchError) as exc:
            progress.detail(f"Cannot look after the cache: {exc}")
        except Exception as exc:  # the server goes on
            log.failure(exc)
