"""The pages' routes."""

from __future__ import annotations

from collections.abc import Callable

from aiohttp import web
from aiohttp.typedefs import Handler

from dsfetch.server.pages import views
from dsfetch.server.pages.catalogue import Catalogue
from dsfetch.server.pages.commands import Commands
from dsfetch.server.pages.file_tree import url_path
from dsfetch.server.pages.views import Visit
from dsfetch.server.site import Site


class PageRoutes:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._catalogue: Catalogue | None = None

    def add_to(self, app: web.Application) -> None:
        app.router.add_get("/", self._front)
        app.router.add_get(r"/{name}/{folder:(?:[\s\S]+/)?}", self._dataset)
        app.middlewares.append(self._explain_missing)

    async def _front(self, request: web.Request) -> web.Response:
        return await self._show(request, views.front)

    async def _dataset(self, request: web.Request) -> web.Response:
        name, folder = request.match_info["name"], request.match_info["folder"]
        return await self._show(request, views.dataset, name, folder)

    @web.middleware
    async def _explain_missing(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            return await handler(request)
        except web.HTTPNotFound:
            if "text/html" not in request.headers.get("Accept", ""):
                raise
        name, slash, _ = request.path[1:].partition("/")
        return await self._show(request, views.not_found if slash else _with_a_slash, name)

    async def _show(
        self, request: web.Request, view: Callable[..., web.Response], *arguments: str
    ) -> web.Response:
        site = self._site
        root = "../" * (request.rel_url.raw_path.count("/") - 1) or "./"
        commands = Commands(site.base_url(request), has_token=bool(site.rules.token))
        visit = Visit(root, request.query, commands)

        def make() -> web.Response:
            if self._catalogue is None or self._catalogue.offer is not site.offer:
                self._catalogue = Catalogue(site.offer, self._catalogue)
            return view(self._catalogue, visit, *arguments)

        return await site.after_files(make)


def _with_a_slash(catalogue: Catalogue, visit: Visit, name: str) -> web.Response:
    if catalogue.entry(name):
        return web.Response(status=302, headers={"Location": f"./{url_path(name)}/"})
    return views.not_found(catalogue, visit, name)
