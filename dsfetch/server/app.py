"""`serve`: the cache over HTTP, in a mirror's layout."""

from __future__ import annotations

import asyncio
import base64
import hmac
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress

from aiohttp import web
from aiohttp.typedefs import Handler

from dsfetch import fs
from dsfetch.server import file_reply, log
from dsfetch.server.connections import Connections
from dsfetch.server.files import FileRoutes
from dsfetch.server.health import HEALTH_PATH, HealthRoutes
from dsfetch.server.indexes import IndexRoutes
from dsfetch.server.pages.routes import PageRoutes
from dsfetch.server.site import Site
from dsfetch.server.urls import UrlRoutes
from dsfetch.transfer.protocols.gateway import TOKEN_CHALLENGE

# Seconds. A busy thread makes the event loop wait this long after each of its system calls.
_THREAD_TURN = 0.0002


class Server:
    def __init__(self, site: Site, file_limit: int) -> None:
        self._site, self._token = site, site.rules.token
        self._connections = Connections(file_limit)
        self._indexes = IndexRoutes(site)

    async def run(self, listeners: Sequence[socket.socket], stop: asyncio.Event) -> None:
        site = self._site
        sys.setswitchinterval(_THREAD_TURN)
        asyncio.get_running_loop().set_exception_handler(
            lambda _, context: log.failure(context.get("exception"))
        )
        runner = web.AppRunner(self._application(), shutdown_timeout=0.25)
        with site.session.scheduler:  # one for all pulls, so that they share limits
            await runner.setup()
            assert runner.server
            self._indexes.prepare()
            try:
                async with asyncio.TaskGroup() as group:
                    chores = (
                        self._connections.serve(listeners, runner.server),
                        site.follow_changes(self._indexes.prepare),
                        site.sender.tend(),
                    )
                    tasks = list(map(group.create_task, chores))
                    await stop.wait()
                    for task in tasks:
                        task.cancel()
            finally:
                for listener in listeners:
                    listener.close()
                await runner.cleanup()
                site.sender.pulls.stop()

    def _application(self) -> web.Application:
        app = web.Application(middlewares=[self._gate])
        HealthRoutes(self._site).add_to(app)
        self._indexes.add_to(app)
        UrlRoutes(self._site).add_to(app)
        PageRoutes(self._site).add_to(app)
        FileRoutes(self._site).add_to(app)
        app.on_response_prepare.append(log.reply)
        return app

    @web.middleware
    async def _gate(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.content.is_eof():  # or else the time for it to arrive goes on
            self._connections.mark_busy(request.protocol)
        if self._token and request.path != HEALTH_PATH:
            scheme, _, given = request.headers.get("Authorization", "").partition(" ")
            offered = given.encode(errors="replace")
            if scheme.lower() == "basic":  # for browsers and wget: any name, and the token
                with suppress(ValueError):
                    offered = base64.b64decode(offered).partition(b":")[2]
            if not hmac.compare_digest(offered, self._token.encode()):
                raise web.HTTPUnauthorized(headers={"WWW-Authenticate": TOKEN_CHALLENGE})
        try:
            return await handler(request)
        except OSError as exc:
            if not fs.is_shortage(exc):
                raise
            raise web.HTTPServiceUnavailable(headers=file_reply.TRY_AGAIN) from exc
