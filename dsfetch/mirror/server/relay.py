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
from dsfetch.transfer.stream import OPEN_END

_HEADERS = {"Content-Type": "application/octet-stream", "X-Content-Type-Options": "nosniff"}
_STEP = 128 << 10
_POLL = 0.05
_HOLD = 0.7  # seconds to wait for an early failure; at 1 s, clients start to look elsewhere


def whole(path: Path) -> web.FileResponse:
    return web.FileResponse(path, headers=_HEADERS)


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
        stop = size
        with suppress(ValueError):  # a Range that cannot be read is ignored
            start, stop, _ = request.http_range.indices(size)
            if "Range" in request.headers:
                if start >= stop:
                    unsatisfied = {"Content-Range": f"bytes */{size}"}
                    raise web.HTTPRequestRangeNotSatisfiable(headers=unsatisfied)
                response.set_status(206)
                response.headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
        response.content_length = stop - start
    with suppress(ConnectionError):
        await response.prepare(request)
        is_sent = request.method == "HEAD" or await _copy(response, pull, blobs, start, stop)
        if not is_sent and request.transport:
            request.transport.abort()
    return response


async def _copy(response: web.StreamResponse, pull: Pull, blobs: Blobs, at: int, stop: int) -> bool:
    """The last byte waits for the hash, so a reply that completes is always right."""
    seen = None  # the partial's record; a new one means that bytes we sent were thrown out
    while True:
        has_ended = pull.ended_at is not None
        current = pull.partial.held if pull.partial else None
        if seen is not None and current is not seen:
            return False
        if has_ended:
            break
        if data := await asyncio.to_thread(pull.peek, at, min(_STEP, stop - 1 - at)):
            seen = current
            await response.write(data)
            at += len(data)
        else:
            await asyncio.sleep(_POLL)
    blob = blobs.find(pull.file.pin)
    if blob is None:
        return False
    with open(blob.path, "rb") as stream:
        stream.seek(at)
        while data := await asyncio.to_thread(stream.read, min(_STEP, stop - at)):
            await response.write(data)
            at += len(data)
    return True
