"""The server's log: one line for each reply, with the time and the client."""

from __future__ import annotations

import time
import traceback
from functools import lru_cache

from aiohttp import web

from dsfetch import progress
from dsfetch.redaction import only_harmless
from dsfetch.server import clients
from dsfetch.transfer.protocols import gateway
from dsfetch.transfer.urls import encoded

_UNLOGGED = f"/{gateway.HOSTS_PATH}"  # clients ask for it to see whether the server is up


async def reply(request: web.Request, response: web.StreamResponse) -> None:
    # The path alone: a query or a header may hold a secret.
    if (target := request.rel_url.raw_path) == _UNLOGGED:
        return
    # A URL that was refused may be of a private repository.
    if target == f"/{gateway.GET_PATH}" and response.status < 400:
        target = only_harmless(encoded(request.query["url"])).url
    size = "-" if response.content_length is None else response.content_length
    line(clients.address_of(request), f"{request.method} {target} {response.status} {size}")


def line(client: str | None, text: str) -> None:
    progress.note(f"{_date(int(time.time()))} {client} {text}")


def failure(error: BaseException | None) -> None:
    progress.warn(f"{_date(int(time.time()))} Unexpected error: {error!r}")
    progress.detail("".join(traceback.format_exception(error)))


@lru_cache(1)
def _date(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S%z", time.localtime(second))
