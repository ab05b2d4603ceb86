"""`serve` under /hf: the Hub, for its own clients."""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress
from pathlib import Path

from aiohttp import web

from dsfetch import progress
from dsfetch.catalog.lookup.pin_index import Match
from dsfetch.catalog.registry import ENTRY_FOLDERS, HUBS_FOLDER
from dsfetch.catalog.settings import PROJECT_FILE, Options
from dsfetch.digest import is_hex
from dsfetch.errors import DsfetchError, UnavailableError
from dsfetch.resolving.addresses import BRIEFLY
from dsfetch.resolving.hf_repositories import Lookup, LookupPolicy, Repositories, Repository
from dsfetch.server.site import Site
from dsfetch.server.threads import Threads
from dsfetch.session import Session
from dsfetch.sources import hf_routes, huggingface
from dsfetch.sources.address import Address, HubRefusalError
from dsfetch.transfer.protocols.gateway import NEWEST, WANTS_HEADER
from dsfetch.transfer.protocols.hub_logins import is_at_a_hub

PREFIX = "/hf"
BRANCH_LASTS = 60  # seconds
_BRANCH_LASTS_AT_LEAST = 2  # also for --update, which waits for the rest of that time
_MOST_REPOSITORIES, _MOST_FILES = 200, 100_000  # in memory
_HUB_SECONDS = 20  # of silence. A client must still have the time to try for itself
_MOST_THREADS = 16
_OF_A_FILE = "dsfetch headers of a Hub file"


class NotHere(UnavailableError):
    """The Hub may well have it."""


class HubRoutes:
    _session: Session  # both are made by `_current`
    _repositories: Repositories

    def __init__(self, site: Site) -> None:
        self._site, self._include_gated = site, site.rules.include_gated
        self._may_ask = site.rules.any_repository and not site.session.settings.offline
        self._threads = Threads(_MOST_THREADS)
        self._stamps: dict[str, int] = {}
        self._asked_at: dict[str, float] = {}  # about each branch, oldest first
        if not self._include_gated:
            site.session.credentials.is_withheld = is_at_a_hub

    def add_to(self, app: web.Application) -> None:
        app.router.add_get(PREFIX + "/{path:.+}", self._get)
        app.router.add_post(PREFIX + "/{path:.+}", self._get)
        app.on_response_prepare.append(_describe_file)
        app.on_cleanup.append(self._save)

    async def _save(self, app: web.Application) -> None:
        if self._stamps:
            self._repositories.save()

    async def _get(self, request: web.Request) -> web.StreamResponse:
        if (question := hf_routes.question_in(request.raw_path.removeprefix(PREFIX))) is None:
            raise web.HTTPNotFound
        if request.method == "POST":
            if question.route != "paths":
                raise web.HTTPMethodNotAllowed("POST", ["GET", "HEAD"])
            question = question._replace(paths=hf_routes.paths_in(await request.read()))
        try:
            return await self.answer(request, question)
        except NotHere as error:
            return _response(hf_routes.refusal_reply("missing", error.message))
        except DsfetchError as error:
            progress.warn(error.message)
            raise web.HTTPBadGateway(text="The server could not list this repository.\n") from error

    async def answer(
        self, request: web.Request, question: hf_routes.Question
    ) -> web.StreamResponse:
        wants_newest = NEWEST in request.headers.get(WANTS_HEADER, "").split(",")
        try:
            found = await self._find(question, wants_newest=wants_newest)
        except HubRefusalError as error:
            return _response(hf_routes.refusal_reply(error.problem, error.message))
        if self._site.session.settings.offline and self._lacks(found, question, request.method):
            agent = request.headers.get("User-Agent", "")
            await asyncio.to_thread(self._site.misses.of_hub_question, question, agent)
        if found is None:
            raise NotHere(
                f"This server does not have {question.address}. Its admin can get or add it."
            )
        if found.entry.is_marked_gated and not self._include_gated:
            message = f"{question.address} needs a login, so this server does not share it."
            return _response(hf_routes.refusal_reply("gated", message))
        if question.route == "refs" and self._may_ask and (refs := await self._refs_of(found)):
            return _response(refs)
        if question.route == "file":
            reply = found.reply(question)
        else:
            reply = await asyncio.to_thread(found.reply, question)
        if isinstance(reply, Match):
            return await self._send(request, reply, found.address.revision)
        return _response(reply)

    async def _send(self, request: web.Request, match: Match, commit: str) -> web.StreamResponse:
        headers = hf_routes.file_headers(match.file, commit)
        if request.headers.get("If-None-Match") == headers["etag"]:
            return web.Response(status=304, headers=headers)
        if request.method == "HEAD":
            return web.Response(headers={**headers, "Content-Length": str(match.file.size or 0)})
        request[_OF_A_FILE] = headers
        return await self._site.send(request, match.entry, match.file)

    async def _find(self, question: hf_routes.Question, *, wants_newest: bool) -> Repository | None:
        repositories, address = self._current(), question.address
        if self._may_ask and not is_hex(address.revision, "sha1"):
            await self._keep_up(address, wants_newest=wants_newest)
        is_new = not (lookup := repositories.find(address)).done()
        if found := await _awaited(lookup):
            for closer in repositories.look_closer(found, question):
                is_new |= not closer.done()
                await _awaited(closer)
        if is_new:
            repositories.trim(_MOST_REPOSITORIES, _MOST_FILES)
        return found

    async def _keep_up(self, branch: Address, *, wants_newest: bool) -> None:
        """Ask the Hub again if it is time to. Those who come meanwhile share that request."""
        now, key = time.monotonic(), str(branch)
        while self._asked_at and next(iter(self._asked_at.values())) < now - BRANCH_LASTS:
            del self._asked_at[next(iter(self._asked_at))]
        asked_at = self._asked_at.get(key)
        if asked_at and wants_newest and self._repositories.has_found(branch):
            await asyncio.sleep(asked_at + _BRANCH_LASTS_AT_LEAST - now)
            if self._asked_at.get(key) == asked_at:
                del self._asked_at[key]
        if key not in self._asked_at:
            self._asked_at[key] = time.monotonic()
            self._repositories.forget(branch)

    async def _refs_of(self, found: Repository) -> hf_routes.HubReply | None:
        def ask() -> hf_routes.HubReply | None:
            url = f"{huggingface.ORIGIN}/api/{found.address.repository}/refs?include_prs=1"
            with suppress(UnavailableError):
                refs = self._session.api_client(BRIEFLY).json(url)
                if refs.status == 200 and isinstance(refs.data, dict):
                    return hf_routes.description_reply(refs.data)
            return None

        return await self._threads.run(ask)

    def _lacks(self, found: Repository | None, question: hf_routes.Question, method: str) -> bool:
        if found is None or not found.knows(question):
            return True
        match = found.files.get(question.address.path) if method == "GET" else None
        return bool(match and not any(self._site.session.blobs.candidates(match.file.pin)))

    def _current(self) -> Repositories:
        """So that the admin can get, add or import a repository while the server runs."""
        session = self._site.session
        places = {name: session.cache.home / name for name in ENTRY_FOLDERS}
        places[PROJECT_FILE] = session.settings.project_file or Path(PROJECT_FILE)
        stamps = {name: p.stat().st_mtime_ns if p.exists() else 0 for name, p in places.items()}
        changed = {name for name in stamps if stamps[name] != self._stamps.get(name)}
        self._stamps = stamps
        if changed == {HUBS_FOLDER} and self._may_ask:  # mostly by our own listings
            self._session.reload()
        elif changed:
            # As for --update: when the Hub is next out of reach, a branch must not go back.
            own: Options = {"update": self._may_ask}
            own["timeout"] = session.settings.options.get("timeout") or _HUB_SECONDS
            self._session = fresh = Session(session.settings.options | own)
            fresh.mirrors, fresh.web = session.mirrors, session.web
            fresh.credentials = session.credentials
            fresh.share_cap(session)
            may_ask = self._may_ask
            policy = LookupPolicy(may_ask, may_ask, trusts_bundles=True, file_by_file=may_ask)
            self._repositories = Repositories(fresh, policy)
        return self._repositories


async def _awaited(lookup: Lookup) -> Repository | None:
    return lookup.result() if lookup.done() else await asyncio.wrap_future(lookup)


async def _describe_file(request: web.Request, response: web.StreamResponse) -> None:
    """It has one ETag, the Hub's, whether it is stored or still arriving."""
    if response.status < 400:
        response.headers.update(request.get(_OF_A_FILE, {}))


def _response(reply: hf_routes.HubReply) -> web.Response:
    return web.Response(status=reply.status, headers=reply.headers, body=reply.body)
