"""`serve` under /_url: the URLs of other hosts, for dsfetch's own clients."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator

from aiohttp import web

from dsfetch import progress
from dsfetch.errors import DsfetchError, NoSpaceError
from dsfetch.fetching.advice import is_out_of_reach
from dsfetch.fetching.url_requests import Opened, Short, Stored, UrlRequests, Wanted
from dsfetch.redaction import has_a_secret, only_harmless
from dsfetch.server import url_reply
from dsfetch.server.hub import HubRoutes, NotHere
from dsfetch.server.shared_urls import Download, SharedUrls
from dsfetch.server.site import Site
from dsfetch.sources import hf_routes
from dsfetch.text import is_web
from dsfetch.transfer.protocols import gateway
from dsfetch.transfer.protocols.network.allowed_hosts import AllowedHosts, NotAllowed
from dsfetch.transfer.replies import Fault
from dsfetch.transfer.urls import encoded

_HUB_HOSTS = ("huggingface.co:443", "hf.co:443", "hf-mirror.com:443")
_HAS_BEGUN = "dsfetch has begun its reply"


class UrlRoutes:
    """With those under /hf, which answer for the Hub's URLs here too."""

    def __init__(self, site: Site) -> None:
        rules, self._site = site.rules, site
        self._allowed = AllowedHosts(rules.allowed_hosts)
        self._offered = AllowedHosts((*rules.allowed_hosts, *_HUB_HOSTS))
        reached = self._offered if rules.any_repository else self._allowed
        requests = UrlRequests(
            site.session, site.sender.relay, reached, include_gated=rules.include_gated
        )
        self._urls = SharedUrls(site.session, requests, site.sender.pulls)
        self._hub = HubRoutes(site)

    def add_to(self, app: web.Application) -> None:
        self._hub.add_to(app)
        app.router.add_get(f"/{gateway.HOSTS_PATH}", self._hosts)
        app.router.add_get(f"/{gateway.GET_PATH}", self._get)
        app.on_response_prepare.append(_mark)
        app.cleanup_ctx.append(self._tidy)

    async def _tidy(self, app: web.Application) -> AsyncIterator[None]:
        async def tidy() -> None:
            while True:
                self._urls.tidy()
                await asyncio.sleep(0.1)

        task = asyncio.create_task(tidy())
        yield
        task.cancel()
        self._urls.stop()

    async def _hosts(self, request: web.Request) -> web.Response:
        hosts = self._offered.patterns
        return web.json_response({"hosts": hosts}, headers={"Cache-Control": "no-store"})

    async def _get(self, request: web.Request) -> web.StreamResponse:
        url = request.query.get("url", "")
        # No link can set a header. So a browser never shows another host's page as one of ours.
        if request.headers.get(gateway.ASKER_HEADER) in (None, gateway.this_process()):
            return _refusal(400, "it takes such requests only from another dsfetch.")
        if not is_web(url) or has_a_secret(url):
            return _refusal(400, "it takes only web URLs that have no login and no key.")
        try:
            return await self._answer(request, encoded(url))
        except NotHere as error:
            return _refusal(404, error.message)
        except (Fault, DsfetchError, OSError) as error:
            if request.get(_HAS_BEGUN):
                raise
            reason = _in_words(error)
            in_full = error.message if isinstance(error, DsfetchError) else reason
            progress.warn(f"This server cannot help with {only_harmless(url).url}: {in_full}")
            if isinstance(error, NotAllowed):
                return _refusal(403, reason)
            if is_out_of_reach(error):
                await asyncio.to_thread(
                    self._site.misses.of_programs_url, url, only_harmless(url).url
                )
            return _refusal(507 if isinstance(error, NoSpaceError) else 502, reason)

    async def _answer(self, request: web.Request, url: str) -> web.StreamResponse:
        is_the_hubs = hf_routes.is_of_a_repository(url)
        question = hf_routes.question_in("/" + url.split("/", 3)[3]) if is_the_hubs else None
        may_ask = self._allowed.allows(url) or (is_the_hubs and self._site.rules.any_repository)
        if question and (question.is_of_the_listing or question.route == "access" or not may_ask):
            try:
                return await self._hub.answer(request, question)
            except NotHere:
                if not self._allowed.allows(url):
                    raise
        if not may_ask:
            self._allowed.check(url)
        try:
            return await self._from_its_host(request, url)
        except Fault:
            if question and not question.is_of_the_listing:  # the listing has most of it
                return await self._hub.answer(request, question)
            raise

    async def _from_its_host(self, request: web.Request, url: str) -> web.StreamResponse:
        wants = request.headers.get(gateway.WANTS_HEADER, "").split(",")
        pairs = ((name, request.headers.get(name, "")) for name in gateway.FORWARDED)
        headers = tuple((name, value) for name, value in pairs if value not in ("", "*/*"))
        exact = Wanted(url, headers, request.method == "HEAD", gateway.NO_REDIRECTS not in wants)
        wanted = exact._replace(is_exact=gateway.NO_STORE in wants)
        if gateway.WHOLE_FILE in wants:
            wanted = exact._replace(headers=tuple(p for p in headers if not p[0].endswith("range")))
        outcome = await self._urls.get(wanted)
        if isinstance(outcome, Download):
            with outcome.followed() as pull:
                return await url_reply.arriving(request, pull, self._site.sender.relay)
        if isinstance(outcome, Opened) and not url_reply.takes(request, wanted, outcome):
            await self._urls.in_a_thread(outcome.close)
            wanted = exact._replace(is_exact=True)
            outcome = await self._urls.get_alone(wanted)
        if isinstance(outcome, Stored):
            return await url_reply.stored(request, outcome)
        if isinstance(outcome, Short):
            return url_reply.short(request, outcome)
        return await url_reply.private(request, outcome, self._urls, was_whole=wanted.is_whole)


async def _mark(request: web.Request, response: web.StreamResponse) -> None:
    """A client must be able to tell the Hub's own refusal from a failure of ours."""
    if request.path == f"/{gateway.GET_PATH}":
        request[_HAS_BEGUN] = True
        if response.status < 400 or response.status == 416 or "X-Error-Code" in response.headers:
            response.headers[gateway.RELAYED_HEADER] = "1"
        elif gateway.RELAYED_HEADER not in response.headers:
            reason = f"it could not get that (HTTP {response.status})."
            response.headers.setdefault(gateway.REFUSED_HEADER, reason)


def _refusal(status: int, reason: str) -> web.Response:
    line = hf_routes.as_header(reason)[:400]
    return web.Response(status=status, text=f"{line}\n", headers={gateway.REFUSED_HEADER: line})


def _in_words(error: Fault | DsfetchError | OSError) -> str:
    """With no path of the server's."""
    if isinstance(error, NotAllowed):
        return error.reason
    if isinstance(error, Fault):
        return f"it cannot get that either ({error.reason})."
    if isinstance(error, NoSpaceError):
        return "it has no room for that, on its disk or within its --max-pull."
    return "it cannot get that either. Its log says why."
