"""Answering with a file, whether it is whole or not yet verified."""

from __future__ import annotations

import asyncio
import io
import math
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from aiohttp import web
from aiohttp.abc import AbstractStreamWriter

from dsfetch import progress
from dsfetch.digest import Pin
from dsfetch.errors import DataError
from dsfetch.fetching.pull_through import Arriving
from dsfetch.fetching.relay import Arrival, Follower, Rehash, Relay
from dsfetch.server import clients
from dsfetch.server.threads import Threads
from dsfetch.session import Session
from dsfetch.store.blobs import Blob
from dsfetch.transfer.protocols.body import PULLING_HEADER
from dsfetch.transfer.ranges import OPEN_END

_HEADERS = {
    "Content-Type": "application/octet-stream",
    "X-Content-Type-Options": "nosniff",
    "Accept-Ranges": "bytes",
}
TRY_AGAIN = {"Retry-After": "1"}
_STEP = 256 << 10
_POLL, _HURRY_EVERY = 0.05, 0.5
_HOLD = 0.7  # seconds to wait for an early failure; at 1 s, dsfetch starts to look elsewhere
_HOLD_FOR_A_CHECK = 5  # the Hub's client gives up at 10
_START_AGAIN = "You were sent wrong bytes of this file. Delete what you have, and start again.\n"


class Means(NamedTuple):
    """What all replies share."""

    session: Session
    relay: Relay
    quick: Threads
    slow: Threads  # for what may hash a file, or read the user's disk


def is_resuming(request: web.Request) -> bool:
    """Whether it asks for a range that is not the file's start."""
    return request.headers.get("Range", "bytes=0-")[:8] != "bytes=0-"


def from_memory(
    request: web.Request, data: bytes, headers: Mapping[str, str] = {}, mtime: float | None = None
) -> web.Response:
    response = web.Response(headers={**_HEADERS, **headers})
    response.last_modified = mtime
    start, stop = _span_to_send(request, response, len(data))
    response.body = data[start:stop]
    return response


class _StoredFile(web.StreamResponse):
    """Unlike aiohttp's own, it knows If-Range with an ETag, and files that may change."""

    def __init__(self, blob: Blob, stream: io.FileIO, means: Means) -> None:
        super().__init__(headers=_HEADERS)
        self.span = 0, 0
        self._blob, self._stream, self._means = blob, stream, means

    async def prepare(self, request: web.BaseRequest) -> AbstractStreamWriter | None:
        if self.prepared:
            return await super().prepare(request)
        with self._stream as stream, self._means.session.cap.using(self._blob.sha256):
            writer, (start, stop) = await super().prepare(request), self.span
            if request.method == "HEAD" or start == stop:
                return writer
            if (transport := request.transport) is None or transport.is_closing():
                raise ConnectionResetError
            if self._blob.may_change:  # the system could send its pages after they have changed
                sent = await _copy(self, stream, start, stop, self._means.slow)
            else:
                self._means.session.cap.mark_used(self._blob.sha256)
                loop = asyncio.get_running_loop()
                sent = await loop.sendfile(transport, stream, start, stop - start)
            if sent != stop - start:
                transport.abort()
            return writer


class FileReply:
    def __init__(
        self,
        request: web.Request,
        means: Means,
        pin: Pin,
        *,
        may_be_gated: bool,
        headers: Mapping[str, str] = {},
    ) -> None:
        self._request, self._means, self._pin = request, means, pin
        self._may_be_gated, self._headers = may_be_gated, headers
        self._client = clients.if_unchecking(request)
        self._hurried_at = -math.inf

    async def whole(self, blob: Blob) -> web.StreamResponse:
        means = self._means
        try:
            stream = await (means.slow if blob.may_change else means.quick).run(blob.open)
        except FileNotFoundError as exc:  # a client would take a 404 as final
            raise web.HTTPServiceUnavailable(headers=TRY_AGAIN) from exc
        try:
            response, status = _StoredFile(blob, stream, means), os.fstat(stream.fileno())
            response.etag, response.last_modified = blob.sha256, status.st_mtime
            response.headers.update(self._headers)
            response.span = start, stop = _span_to_send(self._request, response, status.st_size)
            response.content_length = stop - start
            asked = self._client, self._pin, blob, start
            if start and self._client and not await means.slow.run(means.relay.allows, *asked):
                raise web.HTTPConflict(text=_START_AGAIN)
        except BaseException:
            stream.close()
            raise
        return response

    async def follow(self, arrival: Arrival) -> web.StreamResponse | None:
        """Pass a file on as it comes, so that no client times out. None if it has failed."""
        request, is_a_check = self._request, isinstance(arrival, Rehash)
        with suppress(ValueError):
            if arrival.size:
                self._hurry(arrival, request.http_range.indices(arrival.size)[0])
        deadline = time.monotonic() + (_HOLD_FOR_A_CHECK if is_a_check and self._client else _HOLD)
        pause = 0.0005
        while arrival.ended_at is None and time.monotonic() < deadline:
            await asyncio.sleep(pause := min(2 * pause, _POLL))
        if self._is_withheld(arrival):
            raise web.HTTPNotFound
        if arrival.ended_at is not None:
            blob = await self._means.slow.run(arrival.blob)
            return await self.whole(blob) if blob else None
        response = web.StreamResponse(headers={**_HEADERS, PULLING_HEADER: "1"})
        response.headers.update(self._headers)
        start, stop, size = 0, OPEN_END, arrival.size
        if size is not None:
            start, stop = _span_to_send(request, response, size)
            response.content_length = stop - start
        follower = self._means.relay.follow(arrival, self._pin, start, self._client)
        with suppress(ConnectionError):
            await response.prepare(request)
            is_sent = request.method == "HEAD" or await self._pass_on(
                response, arrival, follower, stop
            )
            if not is_sent and request.transport:
                request.transport.abort()
        return response

    def _hurry(self, arrival: Arrival, position: int) -> None:
        """Have a range fetched next. dsfetch asks for one only on its way to the whole file."""
        is_due = self._client and time.monotonic() > self._hurried_at + _HURRY_EVERY
        if is_due and isinstance(arrival, Arriving) and is_resuming(self._request):
            self._hurried_at = time.monotonic()
            arrival.want(position)

    def _is_withheld(self, arrival: Arrival) -> bool:
        """It shows only now that the file needs the server's own login."""
        return bool(arrival.access.gate) and not self._may_be_gated

    async def _pass_on(
        self, response: web.StreamResponse, arrival: Arrival, follower: Follower, stop: int
    ) -> bool:
        """A pull's earlier ranges need not wait for the hash, since they finish no file."""
        kept = b""  # the last byte that is in, which may be the last of all
        threads = self._means.slow
        while arrival.ended_at is None:
            size = arrival.size
            if follower.at == stop and size and stop < size and not isinstance(arrival, Rehash):
                await response.write(kept)
                return True
            data = await threads.run(follower.read, min(_STEP, stop - follower.at))
            if self._is_withheld(arrival) or self._request.transport is None:  # or it has left
                return False
            if data:
                await response.write(kept + data[:-1])
                kept = data[-1:]
            else:
                if follower.at < stop:
                    self._hurry(arrival, follower.at)
                await asyncio.sleep(_POLL)
        try:
            blob = await threads.run(follower.verified)
            if blob is None or self._is_withheld(arrival):
                return False
            with await threads.run(blob.open) as stream:
                await response.write(kept)
                stop = min(stop, os.fstat(stream.fileno()).st_size)
                return (
                    await _copy(response, stream, follower.at, stop, threads) == stop - follower.at
                )
        except (FileNotFoundError, DataError):
            return False


async def _copy(
    response: web.StreamResponse, stream: io.FileIO, start: int, stop: int, threads: Threads
) -> int:
    """Returns how many bytes were sent: too few, if the file has changed."""
    at = stream.seek(start)
    try:
        while at < stop and (data := await threads.run(stream.read, min(_STEP, stop - at))):
            await response.write(data)
            at += len(data)
    except DataError as error:
        progress.warn(f"{error.message} The rest of it was not sent.")
    return at - start


def _span_to_send(request: web.Request, response: web.StreamResponse, size: int) -> tuple[int, int]:
    """A Range that cannot be read is ignored, and so is one of another version of the file."""
    asked, tag = request.headers, response.headers.get("ETag")
    date = response.headers.get("Last-Modified")
    # An equal date, and not a later one: a name may go back to an older file.
    is_same_date = date and asked.get("If-Modified-Since") == date
    if tag and (tag in asked["If-None-Match"] if "If-None-Match" in asked else is_same_date):
        raise web.HTTPNotModified(headers={"ETag": tag})
    if "Range" not in asked or (tag and asked.get("If-Range", tag) not in (tag, date)):
        return 0, size
    try:
        start, stop, _ = request.http_range.indices(size)
    except ValueError:
        return 0, size
    if start >= stop:
        raise web.HTTPRequestRangeNotSatisfiable(headers={"Content-Range": f"bytes */{size}"})
    response.set_status(206)
    response.headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
    return start, stop
