"""`serve` under /hf: the Hub, for its own clients."""

from __future__ import annotations

import asyncio

from aiohttp import web

from dsfetch import progress
from dsfetch.catalog.lookup.pin_index import Match
from dsfetch.errors import DsfetchError
from dsfetch.hubs import stand_in
from dsfetch.hubs.address import HubRefusalError
from dsfetch.workspace.hub.repositories import Outlook, Repositories
from dsfetch.workspace.session import Session

PREFIX = "/hf"


class HubRoutes:
    def __init__(self, session: Session, *, include_gated: bool, any_repository: bool) -> None:
        may_ask = any_repository and not session.settings.offline
        wants_newest = bool(session.settings.options.get("update"))
        self._repositories = Repositories(session, Outlook(may_ask, wants_newest, True))
        self._include_gated = include_gated

    async def answer(self, request: web.Request) -> web.Response | tuple[Match, dict[str, str]]:
        """A whole reply; or a file to send, and its headers."""
        target = request.raw_path.removeprefix(PREFIX)
        if (question := stand_in.question_in(target)) is None:
            raise web.HTTPNotFound
        try:
            found = await asyncio.to_thread(self._repositories.find, question.address)
        except HubRefusalError as error:
            return _response(stand_in.refusal_reply(error.problem, error.message))
        except DsfetchError as error:
            progress.warn(error.message)
            raise web.HTTPBadGateway(text="The server could not list this repository.\n") from error
        if found is None:
            message = f"This server does not have {question.address}. Its admin can get or add it."
            return _response(stand_in.refusal_reply("missing", message))
        if found.entry.manual and not self._include_gated:
            message = f"{question.address} needs a login, so this server does not share it."
            return _response(stand_in.refusal_reply("gated", message))
        reply = await asyncio.to_thread(found.reply, question)
        if isinstance(reply, Match):
            return reply, stand_in.file_headers(reply.file, found.address.revision)
        return _response(reply)


def _response(reply: stand_in.HubReply) -> web.Response:
    return web.Response(status=reply.status, headers=reply.headers, body=reply.body)
