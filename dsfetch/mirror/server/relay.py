"""Answering with a file, whether it is whole or still arriving."""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress
from pathlib import Path

from aiohttp import web

from dsfetch.mirror.server.pulls import Pull
from dsfetch.store.blobs import Blobs
from dsfetch.transfer.protocols.body import PULLING_HEADER
from dsfetch.transfer.ranges import OPEN_END

_HEADERS = {"Content-Type": "application/octet-stream", "X-Content-Type-Options": "nosniff"}
TRY_AGAIN = {"Retry-After": "1"}
_STEP = 128 << 10
_POLL = 0.05
_HOLD = 0.7  # seconds to wait for an early failure; at 1 s, clients start to look elsewhere


class _StoredFile(web.FileResponse):
    def set_status(self, status: int, reason: str | None = None) -> None:
        """aiohttp says 404 whenever it cannot open a file, as when no descriptor is left."""
        if status == 404:  # a client would take that as final
            status, reason = 503, None
            self.headers.update(TRY_AGAIN)
        super().set_status(status, reason)


def whole(path: Path) -> web.FileResponse:
    return _StoredFile(path, headers=_HEADERS)


def from_memory(request: web.Request, data: bytes) -> web.Response:
    response = web.Response(headers=_HEADERS | {"Accept-Ranges": "bytes"})
    start, stop = _apply_range(request, response, len(data))
    response.body = data[start:stop]
    return response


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


async def follow(request: web.Request, pull: Pull, blobs: Blobs) -> web.StreamResponse | None:
    """Pass a file on as it arrives, so that no client times out. None if the pull has failed."""
    deadline = time.monotonic() + _HOLD
    while pull.ended_at is None and time.monotonic() < deadline:
        await asyncio.sleep(_POLL)
    if pull.ended_at is not None:
        blob = blobs.find(pull.file.pin)
        return whole(blob.path) if blob else None
    headers = _HEADERS | {PULLING_HEADER: "1", "Accept-Ranges": "bytes"}
    response = web.StreamResponse(headers=headers)
    start, stop, size = 0, OPEN_END, pull.size
    if size is not None:
        start, stop = _apply_range(request, response, size)
        response.content_length = stop - start
    with suppress(ConnectionError):
        await response.prepare(request)
        is_sent = request.method == "HEAD" or await _copy(
            request, response, pull, blobs, start, stop
        )
        if not is_sent and request.transport:
            request.transport.abort()
    return response


async def _copy(
    request: web.Request, response: web.StreamResponse, pull: Pull, blobs: Blobs, at: int, stop: int
) -> bool:
    """The file's last byte waits for the hash, so a whole file that arrives is always right."""
    seen = None  # the spool's record; a new one means that bytes we sent were thrown out
    while at < stop or not stop:
        has_ended, spool = pull.ended_at is not None, pull.spool
        current = spool.written if spool else None
        if seen is not None and current is not seen:
            return False
        if has_ended:
            break
        ready = (
            min(stop, pull.size - 1)
            if pull.size is not None
            else (current.prefix - 1 if current else 0)
        )
        if spool and (data := await asyncio.to_thread(spool.read, at, min(_STEP, ready - at))):
            seen = current
            await response.write(data)
            at += len(data)
        elif request.transport is None:  # the client has left
            return False
        else:
            await asyncio.sleep(_POLL)
    else:
        return True
    blob = blobs.find(pull.file.pin)
    if blob is None:
        return False
    with open(blob.path, "rb") as stream:
        stream.seek(at)
        while data := await asyncio.to_thread(stream.read, min(_STEP, stop - at)):
            await response.write(data)
            at += len(data)
    return True
