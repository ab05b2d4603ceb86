"""`serve`: the cache over HTTP, in a mirror's layout."""

from __future__ import annotations

import asyncio
import base64
import hmac
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress

from aiohttp import web

from dsfetch import fs, progress
from dsfetch.catalog.index import INDEX_FILE, SUMS_FILE
from dsfetch.server import file_reply
from dsfetch.server.hub import HubRoutes
from dsfetch.server.pages.routes import PageRoutes
from dsfetch.server.site import Routes, Rules, Site
from dsfetch.session import Session
from dsfetch.text import plural

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
_GROUPS: list[type[Routes]] = [
    HubRoutes,
    PageRoutes,
]


class Server:
    def __init__(self, session: Session, rules: Rules) -> None:
        self._site, self._token = Site(session, rules), rules.token

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._gate])
        app.router.add_get("/healthz", self._health)
        app.router.add_get(f"/{INDEX_FILE}", self._index)
        app.router.add_get(f"/{SUMS_FILE}", self._index)
        for group in _GROUPS:
            group(self._site).add_to(app)
        app.router.add_get("/{path:.+}", self._file)
        app.on_response_prepare.append(_log)
        app.cleanup_ctx.append(self._watch_pulls)
        return app

    async def _watch_pulls(self, app: web.Application) -> AsyncIterator[None]:
        async def watch() -> None:
            while True:
                self._site.sender.pulls.enforce_cap()
                await asyncio.sleep(0.1)

        with self._site.session.scheduler:  # one for all pulls, so that they share limits
            watcher = asyncio.create_task(watch())
            yield
            watcher.cancel()
            self._site.sender.pulls.stop()

    @web.middleware
    async def _gate(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if self._token and request.path != "/healthz":
            scheme, _, given = request.headers.get("Authorization", "").partition(" ")
            offered = given.encode(errors="replace")
            if scheme.lower() == "basic":  # for browsers and wget: any name, and the token
                with suppress(ValueError):
                    offered = base64.b64decode(offered).partition(b":")[2]
            if not hmac.compare_digest(offered, self._token.encode()):
                raise web.HTTPUnauthorized(headers={"WWW-Authenticate": 'Basic realm="dsfetch"'})
        try:
            return await handler(request)
        except OSError as exc:
            if not fs.is_shortage(exc):
                raise
            raise web.HTTPServiceUnavailable(headers=file_reply.TRY_AGAIN) from exc

    async def _health(self, request: web.Request) -> web.Response:
        if damaged := self._site.sender.relay.damaged():
            text = f"{plural(len(damaged), 'file')} damaged. Run: dsfetch verify --repair\n"
            return web.Response(status=503, text=text)
        return web.Response(text="ok\n")

    async def _index(self, request: web.Request) -> web.Response:
        index = await asyncio.to_thread(self._site.offer.index)
        if request.path.endswith(SUMS_FILE):
            return web.Response(body=index.to_sums(), content_type="text/plain", charset="utf-8")
        return web.Response(body=index.to_json(), content_type="application/json")

    async def _file(self, request: web.Request) -> web.StreamResponse:
        if packed := self._site.offer.pack_at(request.match_info["path"]):
            data = await asyncio.to_thread(self._site.offer.bytes_of, *packed)
            if data is None:  # the client then asks for each file, and those are pulled
                raise web.HTTPNotFound
            return file_reply.from_memory(request, data)
        if found := self._site.offer.file_at(request.match_info["path"]):
            return await self._site.sender.send(request, self._site.offer, *found)
        raise web.HTTPNotFound


async def _log(request: web.Request, response: web.StreamResponse) -> None:
    # The path alone: a query or a header may hold a secret.
    fields = (request.method, request.rel_url.raw_path, response.status, response.content_length)
    progress.note(f"{request.remote} " + " ".join("-" if f is None else str(f) for f in fields))
