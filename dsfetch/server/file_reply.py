"""Answering with a file, whether it is whole or not yet verified."""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress
from pathlib import Path

from aiohttp import web

from dsfetch.digest import Pin
from dsfetch.fetching.relay import Arrival, Follower, Rehash, Relay, is_dsfetch
from dsfetch.store.blobs import Blob
from dsfetch.transfer.protocols.body import PULLING_HEADER
from dsfetch.transfer.ranges import OPEN_END

_HEADERS = {"Content-Type": "application/octet-stream", "X-Content-Type-Options": "nosniff"}
TRY_AGAIN = {"Retry-After": "1"}
_STEP = 128 << 10
_POLL = 0.05
_HOLD = 0.7  # seconds to wait for an early failure; at 1 s, dsfetch starts to look elsewhere
_HOLD_FOR_A_CHECK = 5  # the Hub's client gives up at 10
_START_AGAIN = "You were sent wrong bytes of this file. Delete what you have, and start again.\n"


class _StoredFile(web.FileResponse):
    def set_status(self, status: int, reason: str | None = None) -> None:
        """aiohttp says 404 whenever it cannot open a file, as when no descriptor is left."""
        if status == 404:  # a client would take that as final
            status, reason = 503, None
            self.headers.update(TRY_AGAIN)
        super().set_status(status, reason)


def from_memory(request: web.Request, data: bytes) -> web.Response:
    response = web.Response(headers=_HEADERS | {"Accept-Ranges": "bytes"})
    start, stop = _apply_range(request, response, len(data))
    response.body = data[start:stop]
    return response


class FileReply:
    def __init__(self, request: web.Request, relay: Relay, pin: Pin, *, may_be_gated: bool) -> None:
        self._request, self._relay, self._pin = request, relay, pin
        self._may_be_gated = may_be_gated
        checks_for_itself = is_dsfetch(request.headers.get("User-Agent", ""))
        self._client = None if checks_for_itself else request.remote or "unknown"

    async def whole(self, blob: Blob) -> web.StreamResponse:
        start = 0
        with suppress(ValueError, FileNotFoundError):
            start = self._request.http_range.indices(blob.path.stat().st_size)[0]
        allows = self._relay.allows
        if start and not await asyncio.to_thread(allows, self._client, self._pin, blob, start):
            raise web.HTTPConflict(text=_START_AGAIN)
        return _StoredFile(blob.path, headers=_HEADERS)

    async def follow(self, arrival: Arrival) -> web.StreamResponse | None:
        """Pass a file on as it comes, so that no client times out. None if it has failed."""
        request, is_a_check = self._request, isinstance(arrival, Rehash)
        deadline = time.monotonic() + (_HOLD_FOR_A_CHECK if is_a_check and self._client else _HOLD)
        pause = 0.001
        while arrival.ended_at is None and time.monotonic() < deadline:
            await asyncio.sleep(pause := min(2 * pause, _POLL))
        if self._is_withheld(arrival):
            raise web.HTTPNotFound
        if arrival.ended_at is not None:
            blob = await asyncio.to_thread(arrival.blob)
            return await self.whole(blob) if blob else None
        headers = _HEADERS | {PULLING_HEADER: "1", "Accept-Ranges": "bytes"}
        response = web.StreamResponse(headers=headers)
        start, stop, size = 0, OPEN_END, arrival.size
        if size is not None:
            start, stop = _apply_range(request, response, size)
            response.content_length = stop - start
        follower = self._relay.follow(arrival, self._pin, start, self._client)
        with suppress(ConnectionError):
            await response.prepare(request)
            is_sent = request.method == "HEAD" or await self._copy(
                response, arrival, follower, stop
            )
            if not is_sent and request.transport:
                request.transport.abort()
        return response

    def _is_withheld(self, arrival: Arrival) -> bool:
        """It shows only now that the file needs the server's own login."""
        return bool(arrival.access.gate) and not self._may_be_gated

    async def _copy(
        self, response: web.StreamResponse, arrival: Arrival, follower: Follower, stop: int
    ) -> bool:
        """A pull's earlier ranges need not wait for the hash, since they finish no file."""
        kept = b""  # the last byte that is in, which may be the last of all
        while arrival.ended_at is None:
            size = arrival.size
            if follower.at == stop and size and stop < size and not isinstance(arrival, Rehash):
                await response.write(kept)
                return True
            data = await asyncio.to_thread(follower.read, min(_STEP, stop - follower.at))
            if self._is_withheld(arrival) or self._request.transport is None:  # or it has left
                return False
            if data:
                await response.write(kept + data[:-1])
                kept = data[-1:]
            else:
                await asyncio.sleep(_POLL)
        blob = await asyncio.to_thread(follower.verified)
        if blob is None or self._is_withheld(arrival):
            return False
        await response.write(kept)
        await _send_rest(response, blob.path, follower.at, stop)
        return True


async def _send_rest(response: web.StreamResponse, path: Path, at: int, stop: int) -> None:
    with open(path, "rb") as stream:
        stream.seek(at)
        while data := await asyncio.to_thread(stream.read, min(_STEP, stop - at)):
            await response.write(data)
            at += len(data)


def _apply_range(request: web.Request, response: web.StreamResponse, size: int) -> tuple[int, int]:
    """The span to send. A Range that cannot be read is ignored."""
    with suppress(ValueError):
        start, stop, _ = request.http_range.indices(size)
        if "Range" in request.headers:
            if start >= stop:
                raise web.HTTPRequestRangeNotSatisfiable(
                    headers={"Content-Range": f"bytes */{size}"}
                )
            response.set_status(206)
            response.headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
            return start, stop
    return 0, size
