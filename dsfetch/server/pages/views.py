"""From a request to a page. Each shows a bounded number of rows, however much is cached."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple
from urllib.parse import urlencode

import jinja2
from aiohttp import web
from markupsafe import Markup

from dsfetch.catalog.trust import is_shipped
from dsfetch.digest import FIRST_DOWNLOAD
from dsfetch.model import split_name
from dsfetch.redaction import has_a_secret
from dsfetch.server.pages.catalogue import Catalogue, Group, title_of
from dsfetch.server.pages.commands import Commands
from dsfetch.server.pages.file_tree import Folder, url_path
from dsfetch.text import human_size, is_web, plural, printable

_ON_THE_FRONT = 8  # of each group
_PER_PAGE = 50
_LONGEST_QUERY = 100


class Visit(NamedTuple):
    """What a page needs to know of a request."""

    root: str  # the front page, as a relative link, so that any path prefix works
    query: Mapping[str, str]
    commands: Commands

    @property
    def words(self) -> str:
        return self.query.get("q", "").strip()[:_LONGEST_QUERY]

    def link(self, **changes: object) -> str:
        """A query that keeps the variant. Empty if it has nothing to say."""
        values = {"variant": self.query.get("variant")} | changes
        query = urlencode({k: v for k, v in values.items() if v}, errors="replace")
        return f"?{query}" if query else ""


class Slice(NamedTuple):
    items: Sequence[Any]
    total: int
    number: int
    last: int


def front(catalogue: Catalogue, visit: Visit) -> web.Response:
    if "q" in visit.query or "page" in visit.query:
        return _page("search", visit, found=_slice(catalogue.search(visit.words), visit))
    rows = catalogue.rows()
    own, cached = ([row for row in rows if row.group is g] for g in (Group.OWN, Group.CACHED))
    return _page("front", visit, own=own, cached=cached, total=len(rows), most=_ON_THE_FRONT)


def dataset(catalogue: Catalogue, visit: Visit, name: str, path: str) -> web.Response:
    entry, variant = catalogue.entry(name), visit.query.get("variant", "")
    if entry is None or (variant and variant not in entry.variants):
        return not_found(catalogue, visit, name)
    tree, session = catalogue.tree(entry, variant), catalogue.offer.session
    if path not in tree.folders:
        return not_found(catalogue, visit, name)
    if visit.query.get("format") == "links":
        return web.Response(body=tree.links, content_type="text/plain", headers=_headers())
    folder = tree.folders[path]
    has_open_homepage = is_web(entry.homepage) and not has_a_secret(entry.homepage)
    return _page(
        "dataset",
        visit,
        name=name,
        entry=entry,
        title=title_of(entry),
        tree=tree,
        folder=folder,
        found=_slice(tree.matching(path, visit.words) if visit.words else folder.children, visit),
        versions=catalogue.versions(entry.name),
        size_of=catalogue.size_of,
        homepage=entry.homepage if has_open_homepage else "",
        notes=entry.notes if is_shipped(entry.provenance) else "",  # others name hosts and files
        with_dsfetch=visit.commands.with_dsfetch(tree, names_version=bool(split_name(name)[1])),
        is_here=lambda file: any(session.blobs.candidates(file.pin)),
        is_offline=session.settings.offline,
    )


def not_found(catalogue: Catalogue, visit: Visit, name: str) -> web.Response:
    word = split_name(name)[0][:_LONGEST_QUERY]
    response = _page("not_found", visit, similar=catalogue.search(word)[:5] if word else ())
    response.set_status(404)
    return response


def _slice(items: Sequence[Any], visit: Visit) -> Slice:
    last = max(1, -(-len(items) // _PER_PAGE))
    asked = visit.query.get("page", "")[:9]
    number = min(max(int(asked), 1), last) if asked.isdecimal() else 1
    return Slice(items[(number - 1) * _PER_PAGE : number * _PER_PAGE], len(items), number, last)


def _page(template: str, visit: Visit, **values: object) -> web.Response:
    html = _templates().get_template(f"{template}.html").render(visit=visit, **values)
    return web.Response(text=html, content_type="text/html", headers=_headers())


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters.update(url=url_path, size=human_size, plural=plural)
    templates.tests.update(folder=lambda child: isinstance(child, Folder))
    templates.globals.update(
        style=Markup(_asset("style.css")),
        script=Markup(_asset("copy.js")),
        Group=Group,
        FIRST_DOWNLOAD=FIRST_DOWNLOAD,
    )
    return templates


def _visible(value: object) -> object:
    """Marks that reorder text could make one file's name look like another's."""
    if type(value) is not str or value.isprintable():
        return value
    return printable(value.replace("\r\n", "\n").replace("\t", " "))


@cache
def _asset(name: str) -> str:
    return (files(__package__) / "templates" / name).read_text("utf-8")


@cache
def _headers() -> dict[str, str]:
    def source(name: str) -> str:
        digest = hashlib.sha256(_asset(name).encode()).digest()
        return f"'sha256-{base64.b64encode(digest).decode()}'"

    policy = (
        f"default-src 'none'; style-src {source('style.css')}; script-src {source('copy.js')}; "
        "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    )
    return {
        "Content-Security-Policy": policy,
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "no-referrer",
        "Cache-Control": "no-cache",
    }
