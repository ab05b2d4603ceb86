"""Answering with a URL's bytes, under the headers that its host gave."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from functools import partial
from typing import IO

from aiohttp import web

from dsfetch.digest import FIRST_DOWNLOAD, Pin, key_of
from dsfetch.errors import UnavailableError
from dsfetch.fetching import http_caching
from dsfetch.fetching.pull_through import UrlPull
from dsfetch.fetching.relay import Relay
from dsfetch.fetching.url_requests import Opened, Short, Stored, Wanted, as_a_whole, is_a_page
from dsfetch.server.shared_urls import SharedUrls
from dsfetch.transfer.protocols.body import PULLING_HEADER, length_in, range_in
from dsfetch.transfer.protocols.gateway import AGE_HEADER, RELAYED_HEADER
from dsfetch.transfer.ranges import OPEN_END
from dsfetch.transfer.replies import Fault

_STEP = 512 << 10
_POLL = 0.05
_OF_ITS_SERVER = ("x-dsfetch", "x-accel", "alt-svc", "strict-transport", "www-authenticate")


def short(request: web.Request, reply: Short) -> web.Response:
    headers = _passed_on(reply.headers)
    if request.method == "HEAD" and (size := length_in(reply.headers)) is not None:
        headers["content-length"] = str(size)
    return web.Response(status=reply.status, headers=headers, body=reply.body or None)


async def stored(request: web.Request, found: Stored) -> web.StreamResponse:
    copy = found.copy
    with await asyncio.to_thread(found.blob.open) as stream:
        response, span = _head(request, copy.headers or {"etag": f'"{copy.sha256}"'}, copy.size)
        if found.is_stale:
            response.headers[AGE_HEADER] = copy.age
        with suppress(ConnectionError):
            await response.prepare(request)
            await _send_from(stream, response, span)
    return response


async def arriving(request: web.Request, pull: UrlPull, relay: Relay) -> web.StreamResponse:
    """Its last byte waits until all of it has proved to be one version."""
    pause = 0.001
    while not pull.headers and pull.ended_at is None:
        await asyncio.sleep(pause := min(2 * pause, _POLL))
    if pull.ended_at is not None and not pull.blob():
        raise pull.error or UnavailableError("The download was stopped.")
    response, span = _head(request, pull.headers, size := pull.size)
    follower = relay.follow(pull, Pin(FIRST_DOWNLOAD, key_of(pull.file.urls)), span.start, None)
    with suppress(ConnectionError):
        await response.prepare(request)
        kept = b""
        while span and pull.ended_at is None and request.transport:
            if follower.at == span.stop != size:  # such a range finishes no file
                await response.write(kept)
                return response
            if data := await asyncio.to_thread(follower.read, min(_STEP, span.stop - follower.at)):
                await response.write(kept + data[:-1])
                kept, pause = data[-1:], 0.001
            else:
                await asyncio.sleep(pause := min(2 * pause, _POLL))
        if not span:
            return response
        blob = await asyncio.to_thread(follower.verified) if request.transport else None
        if not blob or size not in (None, blob.path.stat().st_size):
            return _cut(request, response)
        with blob.open() as stream:
            await response.write(kept)
            await _send_from(stream, response, range(follower.at, span.stop))
    return response


def takes(request: web.Request, wanted: Wanted, opened: Opened) -> bool:
    """A request for the whole file asks from its start. This client may want another range."""
    found = range_in(opened.reply.headers) if wanted.is_whole else None
    is_all = not found or len(found[0]) == found[1]
    wants_all = request.headers.get("Range", "bytes=0-") == "bytes=0-"
    return (not wanted.is_whole or (is_all and wants_all)) and opened.take()


async def private(
    request: web.Request, opened: Opened, urls: SharedUrls, *, was_whole: bool
) -> web.StreamResponse:
    """A reply that only this client gets, and that never touches the disk."""
    reply = opened.reply
    status, headers = as_a_whole(reply) if was_whole else (reply.status, reply.headers)
    response = web.StreamResponse(status=status, headers=_passed_on(headers))
    response.content_length = length_in(headers)
    if "content-range" in headers:
        response.headers["Content-Range"] = headers["content-range"]
    # With a cookie, a program's next requests would count as logins. Only a page needs that.
    for cookie in reply.cookies if is_a_page(headers) else ():
        response.headers.add("Set-Cookie", cookie)
    read = partial(next, reply.read(_STEP), b"")
    try:
        urls.spend(response.content_length or 0)
        with suppress(ConnectionError, Fault):
            await response.prepare(request)
            while data := await _while_wanted(request, urls.in_a_thread(read)):
                if response.content_length is None and not urls.may_spend(len(data)):
                    break
                await response.write(data)
            else:
                return response
        return _cut(request, response)
    finally:
        opened.control.cancel()
        await urls.in_a_thread(reply.close)


async def _while_wanted(request: web.Request, reading: Awaitable[bytes]) -> bytes:
    """A host that has fallen silent must not cost a thread for ever."""
    task = asyncio.ensure_future(reading)
    try:
        while not (await asyncio.wait([task], timeout=1))[0]:
            if request.transport is None:
                raise ConnectionResetError
        return task.result()
    finally:
        task.cancel()


def _head(
    request: web.Request, headers: Mapping[str, str], size: int | None
) -> tuple[web.StreamResponse, range]:
    """And the bytes that are to follow it."""
    asked = {name.lower(): value for name, value in request.headers.items()}
    response = web.StreamResponse(headers=_passed_on(headers))
    if http_caching.client_has(asked, headers):
        response.set_status(304)
        return response, range(0)
    start, stop = 0, OPEN_END if size is None else size
    is_current = asked.get("if-range") in (None, headers.get("etag"), headers.get("last-modified"))
    if size is not None:
        response.headers["Accept-Ranges"] = "bytes"
        is_all_of_nothing = not size and asked.get("range") == "bytes=0-"  # which is no error
        with suppress(ValueError):
            if is_current and "range" in asked and not is_all_of_nothing:
                start, stop, _ = request.http_range.indices(size)
                sent = f"{start}-{stop - 1}" if start < stop else "*"
                response.set_status(206 if start < stop else 416)
                response.headers["Content-Range"] = f"bytes {sent}/{size}"
        response.content_length = max(0, stop - start)
    return response, range(0) if request.method == "HEAD" else range(start, stop)


def _passed_on(headers: Mapping[str, str]) -> dict[str, str]:
    """They were read as Latin-1, and are written as UTF-8. A client needs only one connection."""
    own = {
        name: value.encode("latin-1", "replace").decode(errors="replace")
        for name, value in headers.items()
        if not (http_caching.is_framing(name) or name.startswith(_OF_ITS_SERVER))
        if value.isprintable() or not value.isascii()
    }
    return own | {RELAYED_HEADER: "1", PULLING_HEADER: "1"}


async def _send_from(stream: IO[bytes], response: web.StreamResponse, span: range) -> None:
    at = stream.seek(span.start)
    while at < span.stop and (
        data := await asyncio.to_thread(stream.read, min(_STEP, span.stop - at))
    ):
        await response.write(data)
        at += len(data)


def _cut(request: web.Request, response: web.StreamResponse) -> web.StreamResponse:
    """So that the client cannot take what it has for the whole."""
    if request.transport:
        request.transport.abort()
    return response
