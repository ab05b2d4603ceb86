"""Answering with a file, whether it is whole or still arriving."""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress
from pathlib import Path

from aiohttp import web

from dsfetch.transfer.protocols.body import PULLING_HEADER
from dsfetch.transfer.ranges import OPEN_END
from dsfetch.workspace.pulls import Follower, Pull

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


async def follow(request: web.Request, pull: Pull) -> web.StreamResponse | None:
    """Pass a file on as it arrives, so that no client times out. None if the pull has failed."""
    deadline = time.monotonic() + _HOLD
    while pull.ended_at is None and time.monotonic() < deadline:
        await asyncio.sleep(_POLL)
    if pull.ended_at is not None:
        blob = pull.blob()
        return whole(blob.path) if blob else None
    headers = _HEADERS | {PULLING_HEADER: "1", "Accept-Ranges": "bytes"}
    response = web.StreamResponse(headers=headers)
    start, stop, size = 0, OPEN_END, pull.size
    if size is not None:
        start, stop = _apply_range(request, response, size)
        response.content_length = stop - start
    with suppress(ConnectionError):
        await response.prepare(request)
        is_sent = request.method == "HEAD" or await _copy(request, response, pull, start, stop)
        if not is_sent and request.transport:
            request.transport.abort()
    return response


async def _copy(
    request: web.Request, response: web.StreamResponse, pull: Pull, start: int, stop: int
) -> bool:
    """The file's last byte waits for the hash, so a whole file that arrives is always right."""
    follower = Follower(pull, start)
    while pull.ended_at is None:
        if follower.at == stop > 0:
            return True
        size, spool = pull.size, pull.spool
        known = size if size is not None else spool.written.prefix if spool else 0
        most = min(_STEP, min(stop, known - 1) - follower.at)
        if data := await asyncio.to_thread(follower.read, most):
            await response.write(data)
        elif request.transport is None:  # the client has left
            return False
        else:
            await asyncio.sleep(_POLL)
    blob = pull.blob()
    if blob is None or not await asyncio.to_thread(follower.agrees_with, blob):
        return False
    at = follower.at
    with open(blob.path, "rb") as stream:
        stream.seek(at)
        while data := await asyncio.to_thread(stream.read, min(_STEP, stop - at)):
            await response.write(data)
            at += len(data)
    return True
