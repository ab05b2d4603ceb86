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
from dsfetch.fetching.advice import is_out_of_reach
from dsfetch.fetching.cache_status import can_share
from dsfetch.fetching.downloads import tiers_for
from dsfetch.fetching.misses import Misses
from dsfetch.fetching.pull_through import Pulls
from dsfetch.fetching.relay import Rehash, Relay
from dsfetch.gating import is_known_as_public
from dsfetch.model import Entry, FileSpec
from dsfetch.resolving.modelscope_mirror import with_modelscope_copies
from dsfetch.server import file_reply, page
from dsfetch.server.file_reply import FileReply
from dsfetch.server.hub import PREFIX, HubRoutes
from dsfetch.server.offer import Offer
from dsfetch.session import Session
from dsfetch.store.blobs import Blob
from dsfetch.text import plural
from dsfetch.transfer.protocols.body import WRONG_UPSTREAM_HEADER

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
_PAGE_POLICY = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'"}


class Server:
    def __init__(
        self,
        session: Session,
        *,
        include_gated: bool,
        any_repository: bool,
        max_pull: float,
        token: str,
    ):
        self._session = session
        self._token, self._include_gated = token, include_gated
        self._relay = Relay(session, checks_all=True)
        self._pulls = Pulls(session, max_pull)
        self._misses = Misses(session)
        self._hub = HubRoutes(
            session, self._misses, include_gated=include_gated, any_repository=any_repository
        )
        self._offer = Offer(session, include_gated=include_gated)

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._gate])
        app.router.add_get("/", self._page)
        app.router.add_get("/healthz", self._health)
        app.router.add_get(f"/{INDEX_FILE}", self._index)
        app.router.add_get(f"/{SUMS_FILE}", self._index)
        app.router.add_get("/{path:.+}", self._file)
        app.on_response_prepare.append(_log)
        app.cleanup_ctx.append(self._watch_pulls)
        return app

    async def _watch_pulls(self, app: web.Application) -> AsyncIterator[None]:
        async def watch() -> None:
            while True:
                self._pulls.enforce_cap()
                await asyncio.sleep(0.1)

        with self._session.scheduler:  # one for all pulls, so they share limits and connections
            watcher = asyncio.create_task(watch())
            yield
            watcher.cancel()
            self._pulls.stop()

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
        if damaged := self._relay.damaged():
            text = f"{plural(len(damaged), 'file')} damaged. Run: dsfetch verify --repair\n"
            return web.Response(status=503, text=text)
        return web.Response(text="ok\n")

    async def _page(self, request: web.Request) -> web.Response:
        base = f"{request.scheme}://{request.host}/"
        index = await asyncio.to_thread(self._offer.entries)
        datasets = list(index.datasets.values())
        html = await asyncio.to_thread(page.render, self._session, datasets, base)
        return web.Response(text=html, content_type="text/html", headers=_PAGE_POLICY)

    async def _index(self, request: web.Request) -> web.Response:
        index = await asyncio.to_thread(self._offer.index)
        if request.path.endswith(SUMS_FILE):
            return web.Response(body=index.to_sums(), content_type="text/plain", charset="utf-8")
        return web.Response(body=index.to_json(), content_type="application/json")

    async def _file(self, request: web.Request) -> web.StreamResponse:
        if packed := self._offer.pack_at(request.match_info["path"]):
            data = await asyncio.to_thread(self._offer.bytes_of, *packed)
            if data is None:  # the client then asks for each file, and those are pulled
                raise web.HTTPNotFound
            return file_reply.from_memory(request, data)
        if found := self._offer.file_at(request.match_info["path"]):
            return await self._send(request, *found)
        if not request.path.startswith(f"{PREFIX}/"):
            raise web.HTTPNotFound
        if isinstance(reply := await self._hub.answer(request), web.Response):
            return reply
        match, headers = reply
        if request.method == "HEAD":
            return web.Response(headers={**headers, "Content-Length": str(match.file.size or 0)})
        return await self._send(request, match.entry, match.file, is_published=True)

    async def _send(
        self, request: web.Request, entry: Entry, file: FileSpec, is_published: bool
    ) -> web.StreamResponse:
        is_allowed, blob, check = await asyncio.to_thread(self._look_up, request, entry, file)
        if not is_allowed:
            raise web.HTTPNotFound
        may_be_gated = self._include_gated or is_known_as_public(entry, [file])
        reply = FileReply(request, self._relay, file.pin, may_be_gated=may_be_gated)
        if blob and not check:
            return await reply.whole(blob)
        if check and (response := await reply.follow(check)) is not None:
            if check.is_damaged and is_published and not check.blob():
                self._pulls.follow(entry, file)  # for the client's next try
            return response
        if not is_published:
            raise web.HTTPNotFound
        if not tiers_for(self._session, entry, file):
            await asyncio.to_thread(self._misses.of_published, entry, file)
            raise web.HTTPNotFound
        if request.method == "HEAD" and file.size is not None and self._pulls.has_room(file.size):
            return web.Response(
                headers={"Content-Length": str(file.size), "Accept-Ranges": "bytes"}
            )
        [file] = await asyncio.to_thread(with_modelscope_copies, self._session, entry, [file])
        pull = self._pulls.follow(entry, file)
        if pull and (response := await reply.follow(pull)) is not None:
            return response
        # Only its content is here. A 404 sends dsfetch to by-hash for that.
        if file.contents and can_share(self._session, file.contents):
            raise web.HTTPNotFound
        if pull is None:
            progress.warn(
                f"Not fetching {file.name} of {entry.name}: that would exceed --max-pull."
            )
            raise web.HTTPInsufficientStorage(text="This would exceed the server's --max-pull.\n")
        if self._session.settings.offline or is_out_of_reach(pull.error):
            await asyncio.to_thread(self._misses.of_published, entry, file)
        marks = {WRONG_UPSTREAM_HEADER: "1"} if pull.got_wrong_bytes else {}
        raise web.HTTPBadGateway(text="The server could not get this file.\n", headers=marks)

    def _look_up(
        self, request: web.Request, entry: Entry, file: FileSpec
    ) -> tuple[bool, Blob | None, Rehash | None]:
        """Whether it may be shared; its blob; and the check that this must first pass."""
        if not self._offer.allows(entry, [file]):
            return False, None, None
        blob = self._session.blobs.find(file.pin)
        return True, blob, self._relay.check_of(blob) if blob and request.method == "GET" else None


async def _log(request: web.Request, response: web.StreamResponse) -> None:
    # The path alone: a query or a header may hold a secret.
    fields = (request.method, request.rel_url.raw_path, response.status, response.content_length)
    progress.note(f"{request.remote} " + " ".join("-" if f is None else str(f) for f in fields))
