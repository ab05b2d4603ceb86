"""`serve` under /hf: the Hub, for its own clients."""

from __future__ import annotations

import asyncio
from pathlib import Path

from aiohttp import web

from dsfetch import progress
from dsfetch.catalog.lookup.pin_index import Match
from dsfetch.catalog.registry import ENTRY_FOLDERS
from dsfetch.catalog.settings import PROJECT_FILE
from dsfetch.errors import DsfetchError
from dsfetch.resolving.hf_repositories import LookupPolicy, Repositories, Repository
from dsfetch.server.site import Site
from dsfetch.session import Session
from dsfetch.sources import hf_routes
from dsfetch.sources.address import HubRefusalError

PREFIX = "/hf"


class HubRoutes:
    def __init__(self, site: Site) -> None:
        session, any_repository = site.session, site.rules.any_repository
        self._site, self._misses = site, site.misses
        may_ask = any_repository and not session.settings.offline
        self._session, self._lookup_policy = (
            session,
            LookupPolicy(may_ask, wants_newest=False, trusts_bundles=True),
        )
        self._include_gated = site.rules.include_gated
        self._stamp: list[int] | None = None

    def add_to(self, app: web.Application) -> None:
        app.router.add_get(PREFIX + "/{path:.+}", self._get)

    async def _get(self, request: web.Request) -> web.StreamResponse:
        if isinstance(reply := await self.answer(request), web.Response):
            return reply
        match, headers = reply
        if request.method == "HEAD":
            return web.Response(headers={**headers, "Content-Length": str(match.file.size or 0)})
        return await self._site.send(request, match.entry, match.file)

    async def answer(self, request: web.Request) -> web.Response | tuple[Match, dict[str, str]]:
        """A whole reply; or a file to send, and its headers."""
        target = request.raw_path.removeprefix(PREFIX)
        if (question := hf_routes.question_in(target)) is None:
            raise web.HTTPNotFound
        try:
            lookup = self._current().find(question.address)
            found = lookup.result() if lookup.done() else await asyncio.wrap_future(lookup)
        except HubRefusalError as error:
            return _response(hf_routes.refusal_reply(error.problem, error.message))
        except DsfetchError as error:
            progress.warn(error.message)
            raise web.HTTPBadGateway(text="The server could not list this repository.\n") from error
        if self._session.settings.offline and self._lacks(found, question, request.method):
            agent = request.headers.get("User-Agent", "")
            await asyncio.to_thread(self._misses.of_hub_question, question, agent)
        if found is None:
            message = f"This server does not have {question.address}. Its admin can get or add it."
            return _response(hf_routes.refusal_reply("missing", message))
        if found.entry.is_marked_gated and not self._include_gated:
            message = f"{question.address} needs a login, so this server does not share it."
            return _response(hf_routes.refusal_reply("gated", message))
        reply = await asyncio.to_thread(found.reply, question)
        if isinstance(reply, Match):
            return reply, hf_routes.file_headers(reply.file, found.address.revision)
        return _response(reply)

    def _lacks(self, found: Repository | None, question: hf_routes.Question, method: str) -> bool:
        if found is None or not found.knows(question):
            return True
        match = found.files.get(question.address.path) if method == "GET" else None
        return bool(match and not any(self._session.blobs.candidates(match.file.pin)))

    def _current(self) -> Repositories:
        """So that the admin can get, add or import a repository while the server runs."""
        session = self._session
        places = [session.cache.home / name for name in ENTRY_FOLDERS]
        places.append(session.settings.project_file or Path(PROJECT_FILE))
        stamp = [path.stat().st_mtime_ns if path.exists() else 0 for path in places]
        if stamp != self._stamp:
            fresh = Session(session.settings.options)
            fresh.mirrors, fresh.web = session.mirrors, session.web
            self._stamp, self._repositories = stamp, Repositories(fresh, self._lookup_policy)
        return self._repositories


def _response(reply: hf_routes.HubReply) -> web.Response:
    return web.Response(status=reply.status, headers=reply.headers, body=reply.body)
